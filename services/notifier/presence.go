package notifier

import (
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
)

// presenceTimeout is how long a screen counts as live after its last report. Screens report every
// four seconds.
const presenceTimeout = 12 * time.Second

// A presenceTable holds the screens that have reported recently, by ward id.
type presenceTable map[string]*wardPresence

type wardPresence struct {
	lastReportAt          time.Time // from any screen, including one that cannot sound
	lastBoardReportAt     time.Time
	phoneReportAtByUserID map[string]time.Time
}

func isRecent(reportedAt, now time.Time) bool { return now.Sub(reportedAt) < presenceTimeout }

func (t presenceTable) isPhoneLive(wardID, userID string, now time.Time) bool {
	return t[wardID] != nil && isRecent(t[wardID].phoneReportAtByUserID[userID], now)
}

// isBoardLive reports whether a live board shows the alerts of wardID. Every board shows those of
// the empty wardID.
func (t presenceTable) isBoardLive(wardID string, now time.Time) bool {
	hasLiveBoard := func(p *wardPresence) bool { return p != nil && isRecent(p.lastBoardReportAt, now) }
	if wardID == "" {
		return slices.ContainsFunc(slices.Collect(maps.Values(t)), hasLiveBoard)
	}
	return hasLiveBoard(t[wardID])
}

func (t presenceTable) recordReport(report notifierapi.Presence, now time.Time) {
	if t[report.WardID] == nil {
		t[report.WardID] = &wardPresence{phoneReportAtByUserID: map[string]time.Time{}}
	}
	p := t[report.WardID]
	p.lastReportAt = now
	if report.IsBoard {
		p.lastBoardReportAt = now
	}
	if report.PhoneUserID != "" {
		p.phoneReportAtByUserID[report.PhoneUserID] = now
	}
}

func (t presenceTable) deleteExpiredWards(now time.Time) {
	maps.DeleteFunc(t, func(_ string, p *wardPresence) bool { return !isRecent(p.lastReportAt, now) })
}

// recordPresence records report, and marks as delivered the notifications that its phone shows.
func (s *session) recordPresence(report notifierapi.Presence, now time.Time) {
	s.presence.recordReport(report, now)
	if len(report.ReceivedDeliveryIDs) == 0 {
		return
	}
	isReceived := map[string]bool{}
	for _, id := range report.ReceivedDeliveryIDs {
		isReceived[id] = true
	}
	target := notifications.NewUserTarget(report.PhoneUserID)
	for c := range s.chainsByWardID[report.WardID] {
		for _, d := range c.Deliveries {
			if d.Target == target && d.State != notifications.StateDelivered && isReceived[d.ID] {
				d.markDelivered(now)
				s.recordDeliveryChange(d)
			}
		}
	}
}
