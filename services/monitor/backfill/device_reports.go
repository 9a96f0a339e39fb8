package backfill

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/state"
)

// evaluateStoredDeviceReports applies the stored alarm and battery reports that backfill needs. It
// reads up to the present, so that an alarm's start is never applied without its end.
func (s *Scheduler) evaluateStoredDeviceReports(ctx context.Context, backfill state.BackfillJob) error {
	queryCtx, cancel := context.WithTimeout(ctx, flushAndQueryTimeout)
	defer cancel()
	reports, err := devicealarms.ListReceivedSince(queryCtx, s.Store, backfill.Device, backfill.GetEarliestReportArrivalTime())
	if err == nil && len(reports) > 0 {
		s.State.Update(ctx, func(live *state.State, now vitals.Time) { live.ApplyStoredDeviceReports(backfill, reports, now) })
	}
	return err
}
