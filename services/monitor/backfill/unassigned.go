package backfill

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/state"
)

// maxUnassignedDevicesPerRound limits how many devices runUnassignedBackfills evaluates for one
// range, so that a large fleet does not delay the patients' backfills.
const maxUnassignedDevicesPerRound = 1000

// runUnassignedBackfills evaluates each of ranges for its next registered devices, and completes a
// range when it has no device left. It returns the first error. A device that fails is retried
// after the others.
func (s *Scheduler) runUnassignedBackfills(ctx context.Context, ranges []alerts.BackfillRange) (firstErr error) {
	maps.DeleteFunc(s.pendingDeviceIDsByRange, func(r alerts.BackfillRange, _ []string) bool { return !slices.Contains(ranges, r) })
	for _, r := range ranges {
		pending, isStarted := s.pendingDeviceIDsByRange[r]
		if !isStarted {
			pending = s.ListDeviceIDs()
		}
		for range min(len(pending), maxUnassignedDevicesPerRound) {
			job := state.BackfillJob{BackfillRange: r}
			job.Device = pending[0]
			pending = pending[1:]
			if err := s.evaluateUnassignedDevice(ctx, job); err != nil {
				pending = append(pending, job.Device)
				firstErr = cmp.Or(firstErr, err)
			}
		}
		s.pendingDeviceIDsByRange[r] = pending
		if len(pending) == 0 {
			s.State.WithLock(func(live *state.State) { live.CompleteUnassignedBackfill(r) })
		}
	}
	return firstErr
}

// evaluateUnassignedDevice evaluates job's stored messages, unless its device is linked or orphaned
// and so has backfills of its own.
func (s *Scheduler) evaluateUnassignedDevice(ctx context.Context, job state.BackfillJob) error {
	var isUnassigned bool
	s.State.Update(ctx, func(live *state.State, now vitals.Time) { isUnassigned = live.IsDeviceUnassigned(job.Device, now) })
	if !isUnassigned {
		return nil
	}
	return cmp.Or(s.evaluateStoredDeviceReports(ctx, job), s.evaluateOrphanedDeviceReadings(ctx, job), s.evaluateStoredRejects(ctx, job))
}
