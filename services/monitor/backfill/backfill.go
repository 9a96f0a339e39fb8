package backfill

import (
	"context"
	"errors"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/state"
)

// rejectPageSize is how many rejected messages a backfill reads from the store at a time. It bounds
// memory use, because each message can be 1 MiB.
const rejectPageSize = 100

// maxBackfillLookback is how far before a backfill's start to search for readings that arrived out
// of order.
const maxBackfillLookback = time.Hour

// runBackfill evaluates the stored readings and rejected messages in backfill's period, and then
// marks backfill as complete in the state. It is idempotent.
func (s *Scheduler) runBackfill(ctx context.Context, backfill state.BackfillJob) error {
	evaluateReadings := s.evaluatePatientReadings
	if backfill.PatientID == "" {
		evaluateReadings = s.evaluateOrphanedDeviceReadings
	}
	if err := errors.Join(s.evaluateStoredDeviceReports(ctx, backfill), evaluateReadings(ctx, backfill), s.evaluateStoredRejects(ctx, backfill)); err != nil {
		return err
	}
	s.State.Update(ctx, func(live *state.State, _ vitals.Time) { live.CompleteBackfill(backfill) })
	return nil
}

func (s *Scheduler) evaluatePatientReadings(ctx context.Context, backfill state.BackfillJob) error {
	var evaluator *state.BackfillEvaluator
	s.State.WithLock(func(live *state.State) { evaluator = live.NewBackfillEvaluator(backfill) })
	if backfill.MinHubReceiptTime == 0 { // a corrected link may bring breaches that were already acknowledged
		spans, err := s.Alerts.ListAlertedSpans(ctx, backfill.DevicePeriod)
		if err != nil {
			return err
		}
		evaluator.AddAlertedSpans(spans)
	}
	err := s.forEachStoredReading(ctx, backfill, evaluator.KnownClockLag, func(r *vitals.Reading) {
		if state.NeedsEffectiveValueSelection(r) {
			s.State.WithLock(func(live *state.State) { r = live.SelectEffectiveStoredValues(r) })
		}
		evaluator.AddStoredReading(r)
	})
	if err == nil {
		s.State.Update(ctx, func(live *state.State, now vitals.Time) { live.ApplyBackfillResults(evaluator, now) })
	}
	return err
}

func (s *Scheduler) evaluateOrphanedDeviceReadings(ctx context.Context, backfill state.BackfillJob) error {
	return s.forEachStoredReading(ctx, backfill, 0, func(r *vitals.Reading) {
		if backfill.IncludesArrivalTime(r.ReceivedAt) {
			s.State.Update(ctx, func(live *state.State, now vitals.Time) { live.EvaluateStoredOrphanReading(backfill, r, now) })
		}
	})
}

func (s *Scheduler) evaluateStoredRejects(ctx context.Context, backfill state.BackfillJob) error {
	query := rejects.Query{DeviceID: backfill.Device, ArrivalSpan: vitals.Span{From: backfill.GetEarliestArrivalTime(), To: backfill.To}, PageSize: rejectPageSize}
	for {
		page, err := s.Rejects.List(ctx, query)
		if err != nil || len(page.Items) == 0 {
			return err
		}
		s.State.Update(ctx, func(live *state.State, now vitals.Time) { live.EvaluateStoredRejects(backfill, page.Items, now) })
		if page.NextCursor == "" {
			return nil
		}
		query.PageCursor = page.NextCursor
	}
}

// forEachStoredReading calls visit, oldest first, with each stored reading of backfill's device
// from findHistoryReadStartTime to backfill.To. visit may also receive readings that arrived
// outside backfill's period.
func (s *Scheduler) forEachStoredReading(ctx context.Context, backfill state.BackfillJob, clockLag time.Duration, visit func(*vitals.Reading)) error {
	from, err := s.findHistoryReadStartTime(ctx, backfill, clockLag)
	if err != nil {
		return err
	}
	source := history.DeviceSpan{Device: backfill.Device, Span: vitals.Span{From: from, To: backfill.To}}
	for r, err := range s.History.IterateReadings(ctx, history.Query{DeviceSpans: []history.DeviceSpan{source}, MeasurementSpan: vitals.AllTime}) {
		if err != nil {
			return err
		}
		visit(&r)
	}
	return nil
}

// findHistoryReadStartTime returns the time from which to read the history so as to include every
// reading that arrived during backfill's period. Such a reading has an earlier timestamp if it was
// in a backlog, or if the device's clock is slow by clockLag.
func (s *Scheduler) findHistoryReadStartTime(ctx context.Context, backfill state.BackfillJob, clockLag time.Duration) (vitals.Time, error) {
	since := backfill.GetEarliestArrivalTime()
	earlier := history.DeviceSpan{Device: backfill.Device, Span: vitals.Span{To: min(since, backfill.To)}}
	from := since
	found := false
	for r, err := range s.History.IterateReadings(ctx, history.Query{DeviceSpans: []history.DeviceSpan{earlier}, MeasurementSpan: vitals.AllTime, NewestFirst: true}) {
		if err != nil {
			return 0, err
		}
		from = min(from, r.AttributionTime())
		found = found || r.ReceivedAt >= since
		if r.ReceivedAt < since.Add(-maxBackfillLookback) && r.Time < since.Add(-maxBackfillLookback-clockLag) {
			break
		}
	}
	if !found {
		return since, nil
	}
	return from, nil
}
