package notifier

import (
	"context"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	reconciliationInterval   = 30 * time.Second
	openAlertsPageSize       = 2000
	escalationReportInterval = time.Second
)

// reconcileWithMonitor compares the chains with the monitor's open alerts, at once and then every
// reconciliationInterval. This covers what the queue cannot: alerts that were open before an
// upgrade, a deleted queue, and alerts that a monitor has lost.
func (s *session) reconcileWithMonitor(ctx context.Context) error {
	for {
		requestedAt := time.Now()
		delay := time.Second
		// The error is not logged, because boards and metrics already report a missing monitor.
		if openAlerts, err := s.listOpenAlerts(ctx); err == nil {
			s.withLock(func(now time.Time) { s.applyOpenAlerts(openAlerts, requestedAt, now) })
			delay = reconciliationInterval
		}
		if err := retry.Sleep(ctx, delay); err != nil {
			return err
		}
	}
}

func (s *session) listOpenAlerts(ctx context.Context) (map[string]alerts.Alert, error) {
	alertsByID := map[string]alerts.Alert{}
	for query := (monitorapi.AlertQuery{Limit: openAlertsPageSize}); ; {
		page, err := s.Monitor.ListOpenAlerts(ctx, query)
		for _, a := range page {
			alertsByID[a.ID] = a
		}
		if err != nil || len(page) < query.Limit {
			return alertsByID, err
		}
		query.AfterSortKey = page[len(page)-1].UrgencySortKey()
	}
}

// applyOpenAlerts makes the chains match openAlerts, the monitor's answer to a request made at
// requestedAt, except those that the queue has updated since. An alert ends only once two lists in
// a row lack it, since one that changes between two pages can be missed.
func (s *session) applyOpenAlerts(openAlerts map[string]alerts.Alert, requestedAt, now time.Time) {
	for id, c := range s.chainsByAlertID {
		switch listed, isListed := openAlerts[id]; {
		case !c.updatedAt.Before(requestedAt):
		case isListed:
			s.replaceAlert(listed, now)
		case c.Alert.EndedAt == 0 && c.isMissingFromMonitor:
			ended := c.Alert
			ended.EndedAt = vitals.FromTime(now)
			ended.EndReason = alerts.EndReasonStateLost
			s.replaceAlert(ended, now)
		default:
			c.isMissingFromMonitor = true
		}
	}
	for _, a := range openAlerts {
		s.applyAlertRevision(a, now)
	}
}

// reportEscalations tells the monitor of each alert whose chain has escalated, until a revision of
// the alert shows that the monitor has recorded it.
func (s *session) reportEscalations(ctx context.Context) error {
	for range wakeup.IterateTicks(ctx, escalationReportInterval) {
		var alertIDs []string
		s.withLock(func(time.Time) {
			for id, c := range s.chainsByAlertID {
				if c.HasEscalated && !c.Alert.HasEscalated {
					alertIDs = append(alertIDs, id)
				}
			}
		})
		if len(alertIDs) > 0 {
			_ = s.Monitor.MarkAlertsEscalated(ctx, alertIDs) // the next tick retries
		}
	}
	return ctx.Err()
}
