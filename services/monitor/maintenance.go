package monitor

import (
	"cmp"
	"context"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/state"
)

const (
	stayLimitsArchiveInterval = time.Hour
	maintenancePollInterval   = time.Second
)

// archiveStayLimitsPeriodically archives the limits of past stays, so that they do not accumulate in
// every monitor's cache.
func (s *leaderSession) archiveStayLimitsPeriodically(ctx context.Context) error {
	for {
		var failure error
		for _, setting := range s.stateDependencies.AlertSettings.All() {
			p, _ := s.Census.AdmittedPatients.Get(setting.PatientID)
			if stay := p.OpenStay(); stay == nil || stay.ID != setting.StayID { // skipping open stays avoids most store reads
				failure = cmp.Or(s.Alerts.ArchiveExpiredSetting(ctx, setting, s.RetentionClock.Now()), failure)
			}
		}
		if failure != nil && ctx.Err() == nil {
			s.Log.Warn("cannot archive the limits of past stays; trying again in an hour", "error", failure)
		}
		if err := retry.Sleep(ctx, stayLimitsArchiveInterval); err != nil {
			return err
		}
	}
}

// endAlertsMissingFromJournal ends the stored open alerts that were not recovered from the journal. It first
// waits for the writers, which may still store such an alert.
func (s *leaderSession) endAlertsMissingFromJournal(ctx context.Context) error {
	for s.getWriterWatermark() < s.sessionStartedAt {
		if err := retry.Sleep(ctx, maintenancePollInterval); err != nil {
			return err
		}
	}
	return retry.Do(ctx, s.Log, "end the alerts that were lost", func() error { return s.Alerts.EndLostAlerts(ctx, s.sessionStartedAt, s.recoveredAlertIDs) })
}

// reportMisdatedLinksPeriodically reports, once each, the link starts and ends that a backward
// clock step has put in the future. It runs until ctx ends.
func (s *leaderSession) reportMisdatedLinksPeriodically(ctx context.Context) error {
	reported := map[state.MisdatedLinkBoundary]bool{}
	for retry.Sleep(ctx, maintenancePollInterval) == nil {
		// The error is ignored, because retry.Do fails only when ctx ends, which also ends this
		// loop.
		_ = retry.Do(ctx, s.Log, "report the links that a fast clock dated", func() (failure error) {
			var edges []state.MisdatedLinkBoundary
			s.WithLock(func(live *state.State) { edges = live.ListMisdatedLinkBoundaries(s.lastClockSample.wallTime) })
			for _, edge := range edges {
				if !reported[edge] {
					err := s.reportMisdatedLinkBoundary(ctx, edge)
					reported[edge] = err == nil
					failure = cmp.Or(err, failure)
				}
			}
			return failure
		})
	}
	return ctx.Err()
}

// reportMisdatedLinkBoundary raises the alerts for boundary. If boundary is a link's end, it first
// stores a hold on the readings that may be attributed to the wrong patient.
func (s *leaderSession) reportMisdatedLinkBoundary(ctx context.Context, boundary state.MisdatedLinkBoundary) error {
	if h, hasHold := boundary.BuildReadingHold(); hasHold {
		if err := hold.SaveHolds(ctx, s.Store, []hold.Hold{h}); err != nil {
			return err
		}
	}
	s.Update(ctx, func(live *state.State, now vitals.Time) { live.RaiseMisdatedLinkAlerts(boundary, now) })
	return nil
}
