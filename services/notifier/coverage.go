package notifier

import (
	"cmp"
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	statusInterval       = time.Second
	minBroadcastInterval = 20 * time.Millisecond

	// unattendedDelay is how long after it is raised an alert can first count as unattended, so
	// that a first delivery has time to finish.
	unattendedDelay          = 5 * time.Second
	maxListedUnattendedWards = 100
)

// broadcastStatus broadcasts the site's status every statusInterval, and the coverage of each ward
// that has a screen whenever it changes, until ctx ends. Errors are ignored, because screens also
// get the coverage with each presence report, and the monitor detects a missing status.
func (s *session) broadcastStatus(ctx context.Context) error {
	broadcast := func(topic string, data any) {
		body, _ := json.Marshal(data) // cannot fail: data holds only strings, integers and times
		_ = s.Broker.Broadcast(ctx, topic, body)
	}
	ticks := time.Tick(statusInterval)
	previousByWardID := map[string]notifierapi.Coverage{}
	for isStatusDue := true; ; {
		var status notifierapi.Status
		coverageByWardID := map[string]notifierapi.Coverage{}
		s.withLock(func(now time.Time) {
			if isStatusDue {
				s.updateStatus(now)
			}
			status = s.status
			for wardID := range s.presence {
				coverageByWardID[wardID] = s.buildCoverage(wardID, now)
			}
		})
		for wardID, coverage := range coverageByWardID {
			if !reflect.DeepEqual(coverage, previousByWardID[wardID]) {
				broadcast(topology.FormatCoverageTopic(wardID), coverage)
			}
		}
		previousByWardID = coverageByWardID
		if isStatusDue {
			broadcast(topology.NotifierStatusTopic, status)
		}
		if err := retry.Sleep(ctx, minBroadcastInterval); err != nil {
			return err
		}
		select {
		case <-ticks:
			isStatusDue = true
		case <-s.broadcastSignal:
			isStatusDue = false
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// updateStatus recomputes s.status and the gauges, and logs each ward that has become unattended.
func (s *session) updateStatus(now time.Time) {
	s.presence.deleteExpiredWards(now)
	unattendedWards := s.listUnattendedWards(now)
	alertCount := 0
	for index, w := range unattendedWards {
		alertCount += w.AlertCount
		isSameWard := func(previous notifierapi.UnattendedWard) bool { return previous.WardID == w.WardID }
		if index < maxListedUnattendedWards && !slices.ContainsFunc(s.status.UnattendedWards, isSameWard) {
			s.Log.Warn("alerts are reaching no board, phone or channel", "ward", w.WardID)
		}
	}
	s.metrics.unattendedAlerts.Set(float64(alertCount))
	for _, channel := range s.Tables.Channels.All() {
		s.metrics.createChannelSeries(channel.ID)
	}
	s.status = notifierapi.Status{
		FailingChannels:      s.listFailingChannels(now),
		UnattendedWards:      unattendedWards[:min(len(unattendedWards), maxListedUnattendedWards)],
		HasEscalationWebhook: s.EscalationChannel != nil,
	}
}

// listFailingChannels returns the failing channels in order of id, and sets each channel's gauge.
func (s *session) listFailingChannels(now time.Time) []notifierapi.FailingChannel {
	failing := []notifierapi.FailingChannel{}
	for channelID, o := range s.outboxesByID {
		if !o.isFailing(now) {
			s.metrics.isChannelFailing.WithLabelValues(channelID).Set(0)
			continue
		}
		s.metrics.isChannelFailing.WithLabelValues(channelID).Set(1)
		failing = append(failing, notifierapi.FailingChannel{
			ChannelID: channelID, ErrorMessage: o.lastErrorMessage, AffectsAllWards: channelID == notifications.EscalationChannelID,
			WardIDs: s.Tables.ListWardsNamingTarget(notifications.NewChannelTarget(channelID)),
		})
	}
	slices.SortFunc(failing, func(a, b notifierapi.FailingChannel) int { return cmp.Compare(a.ChannelID, b.ChannelID) })
	return failing
}

// listUnattendedWards returns the wards that have no live board and an unattended alert, those with
// a high one first. Early in a session it returns none, because screens have yet to report.
func (s *session) listUnattendedWards(now time.Time) []notifierapi.UnattendedWard {
	var highWards, otherWards []notifierapi.UnattendedWard
	for wardID, chains := range s.chainsByWardID {
		if now.Sub(s.startedAt) < presenceTimeout || s.presence.isBoardLive(wardID, now) {
			continue
		}
		w := notifierapi.UnattendedWard{WardID: wardID, WardName: s.getWardName(wardID)}
		for c := range chains {
			if s.isUnattended(c, now) {
				w.AlertCount++
				w.HasHigh = w.HasHigh || c.Alert.Priority == alerts.PriorityHigh
			}
		}
		if w.HasHigh {
			highWards = append(highWards, w)
		} else if w.AlertCount > 0 {
			otherWards = append(otherWards, w)
		}
	}
	all := []notifierapi.UnattendedWard{}
	for _, wards := range [][]notifierapi.UnattendedWard{highWards, otherWards} {
		slices.SortFunc(wards, func(a, b notifierapi.UnattendedWard) int { return cmp.Compare(a.WardID, b.WardID) })
		all = append(all, wards...)
	}
	return all
}

// isUnattended reports whether c's alert is high or medium, awaits a response, and has reached
// neither a live phone nor a channel.
func (s *session) isUnattended(c *chain, now time.Time) bool {
	hasArrived := func(d *delivery) bool {
		return d.isRequired && d.State == notifications.StateDelivered && s.isReachingRecipient(d, now)
	}
	return c.Alert.IsAwaitingResponse() && c.Alert.Priority != alerts.PriorityLow && now.Sub(c.raisedAt) >= unattendedDelay &&
		!slices.ContainsFunc(c.Deliveries, hasArrived)
}

func (s *session) buildCoverage(wardID string, now time.Time) notifierapi.Coverage {
	assignments := s.Tables.GetAssignments(wardID, vitals.FromTime(now))
	coverage := notifierapi.Coverage{
		ShiftEndsAt: assignments.EndsAt, NurseIDsByBed: assignments.NurseIDsByBed, ChargeNurseID: assignments.ChargeNurseID,
		NursesByID: map[string]notifierapi.Nurse{}, PhoneNotifications: []notifierapi.PhoneNotification{},
		FailingChannelIDs: s.status.ListFailingChannelIDs(wardID), UnattendedWards: s.status.UnattendedWards,
	}
	for id, name := range assignments.NamesByNurseID {
		coverage.NursesByID[id] = notifierapi.Nurse{
			Name: name, IsPhoneLive: s.presence.isPhoneLive(wardID, id, now),
			IsOnBreak: slices.Contains(assignments.OnBreakNurseIDs, id), ResponsibleNurseID: assignments.FindResponsibleNurse(id),
		}
	}
	for c := range s.chainsByWardID[wardID] {
		for _, d := range c.Deliveries {
			if d.isOnPhone() {
				coverage.PhoneNotifications = append(coverage.PhoneNotifications, notifierapi.PhoneNotification{DeliveryID: d.ID, AlertID: d.AlertID, UserID: d.Target.GetUserID()})
			}
		}
	}
	slices.SortFunc(coverage.PhoneNotifications, func(a, b notifierapi.PhoneNotification) int { return cmp.Compare(a.DeliveryID, b.DeliveryID) })
	return coverage
}
