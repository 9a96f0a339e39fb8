package backfill

import (
	"context"
	"errors"
	"sync"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/state"
)

// A latestValueRestoreQueue lists the patients whose latest values must be read from the history.
// Each patient's values are read immediately, and again once the writers have stored everything
// that was in the store queue at the time of the request.
type latestValueRestoreQueue struct {
	requestSignal wakeup.Signal

	mu                          sync.Mutex
	requestTimeByPatientID      map[string]vitals.Time // by patient id, when the restore was requested
	pendingPatientIDs           []string               // a stack: the last is restored first
	awaitedWatermarkByPatientID map[string]vitals.Time // by patient id, the writer watermark to wait for
}

// RequestLatestValueRestores queues a reload from the history of the latest values of patientIDs,
// with now as the request time. It does not block.
func (s *Scheduler) RequestLatestValueRestores(patientIDs []string, now vitals.Time) {
	if len(patientIDs) == 0 {
		return
	}
	r := &s.restoreQueue
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range patientIDs {
		if _, listed := r.requestTimeByPatientID[id]; !listed {
			r.pendingPatientIDs = append(r.pendingPatientIDs, id)
		}
		r.requestTimeByPatientID[id] = now
	}
	r.requestSignal.Send()
}

// PrioritizeRestoresForBoard moves the patients shown in snapshot to the front of the restore
// queue, so that a board being viewed gets its values first.
func (s *Scheduler) PrioritizeRestoresForBoard(snapshot monitorapi.BoardSnapshot) {
	r := &s.restoreQueue
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, tile := range snapshot.Beds {
		if tile.Patient != nil && r.requestTimeByPatientID[tile.Patient.ID] != 0 {
			r.pendingPatientIDs = append(r.pendingPatientIDs, tile.Patient.ID)
		}
	}
}

// dequeuePatientID returns the id of the next patient whose values are due to be restored, or "" if
// there is none. A patient's second read is due once writerWatermark reaches the request time.
func (r *latestValueRestoreQueue) dequeuePatientID(writerWatermark vitals.Time) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.pendingPatientIDs) > 0 {
		id := r.pendingPatientIDs[len(r.pendingPatientIDs)-1]
		r.pendingPatientIDs = r.pendingPatientIDs[:len(r.pendingPatientIDs)-1]
		if since, listed := r.requestTimeByPatientID[id]; listed {
			delete(r.requestTimeByPatientID, id)
			if writerWatermark < since {
				r.awaitedWatermarkByPatientID[id] = since
			}
			return id
		}
	}
	for id, since := range r.awaitedWatermarkByPatientID {
		if writerWatermark >= since {
			delete(r.awaitedWatermarkByPatientID, id)
			return id
		}
	}
	return ""
}

// restoreValuesOfQueuedPatients restores the latest values of each patient who is due, and returns
// the last error. A patient whose restore fails is queued again, and does not block the others.
func (s *Scheduler) restoreValuesOfQueuedPatients(ctx context.Context) (lastErr error) {
	var failedIDs []string
	for ctx.Err() == nil {
		id := s.restoreQueue.dequeuePatientID(s.GetWriterWatermark())
		if id == "" {
			break
		}
		if err := s.restorePatientValues(ctx, id); err != nil {
			failedIDs = append(failedIDs, id)
			lastErr = err
		}
	}
	s.RequestLatestValueRestores(failedIDs, s.GetCurrentTime())
	return lastErr
}

// restorePatientValues loads patientID's latest values from the history. It then evaluates the
// readings stored so far for the patient's backdated links; runDueBackfills completes those
// backfills later.
func (s *Scheduler) restorePatientValues(ctx context.Context, patientID string) (err error) {
	var periods []vitals.DevicePeriod
	s.State.WithLock(func(live *state.State) { periods = live.ListLinkedPeriods(patientID) })
	for _, period := range periods {
		err = errors.Join(err, s.restoreLatestValuesInPeriod(ctx, patientID, period))
	}
	var backfills []state.BackfillJob
	s.State.WithLock(func(live *state.State) { backfills = live.ListLinkChangeBackfills(patientID) })
	for _, backfill := range backfills {
		err = errors.Join(err, s.evaluatePatientReadings(ctx, backfill))
	}
	return err
}

func (s *Scheduler) restoreLatestValuesInPeriod(ctx context.Context, patientID string, period vitals.DevicePeriod) error {
	queryCtx, cancel := context.WithTimeout(ctx, flushAndQueryTimeout)
	defer cancel()
	readings, err := s.History.ReadLatestReadings(queryCtx, history.DeviceSpan{Device: period.Device, Span: period.Span()}, s.GetCurrentTime())
	if err == nil {
		s.State.Update(ctx, func(live *state.State, now vitals.Time) { live.RestorePatientReadings(patientID, readings, now) })
	}
	return err
}
