// Package backfill reads from the store the readings that the monitor has not applied to a patient.
// A restore loads a patient's latest values. A backfill evaluates every reading of a period in
// which the monitor queue may have dropped messages, or that a backdated link covers.
package backfill

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/state"
)

const (
	// flushAndQueryTimeout limits one Config.FlushWriters call, and one history query for latest
	// values.
	flushAndQueryTimeout = 10 * time.Second
	// watermarkPollInterval is how often the Scheduler checks whether the writers have stored the
	// readings that a restore or backfill needs.
	watermarkPollInterval = time.Second
)

// A HistoryReader reads stored readings, such as those from before a monitor became active.
type HistoryReader interface {
	ReadLatestReadings(ctx context.Context, source history.DeviceSpan, now vitals.Time) ([]vitals.Reading, error)
	IterateReadings(ctx context.Context, q history.Query) iter.Seq2[vitals.Reading, error]
}

// Config holds a Scheduler's dependencies.
type Config struct {
	State   state.SynchronizedAccessor
	History HistoryReader
	Store   store.RecordStore // holds the device reports
	Rejects *rejects.Store
	Alerts  *alerts.Service
	Log     *slog.Logger

	FlushWriters       func(context.Context) error
	GetWriterWatermark func() vitals.Time // the newest hub tick that a writer has stored
	GetCurrentTime     func() vitals.Time
	ListDeviceIDs      func() []string // the registered devices
}

// A Scheduler runs the restores and backfills of one leader session.
type Scheduler struct {
	Config
	restoreQueue latestValueRestoreQueue
	// pendingDeviceIDsByRange holds the devices that each unassigned backfill has still to evaluate.
	pendingDeviceIDsByRange map[alerts.BackfillRange][]string
}

// NewScheduler returns a Scheduler with no restore queued.
func NewScheduler(c Config) *Scheduler {
	return &Scheduler{Config: c, pendingDeviceIDsByRange: map[alerts.BackfillRange][]string{}, restoreQueue: latestValueRestoreQueue{
		requestSignal: wakeup.NewSignal(), requestTimeByPatientID: map[string]vitals.Time{}, awaitedWatermarkByPatientID: map[string]vitals.Time{},
	}}
}

// Run runs the due restores and backfills until ctx ends. Restores have their own goroutine, so
// that a backdated link raises its alerts immediately, even while a backfill waits for the writers.
func (s *Scheduler) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	workers.Go(func() {
		s.runWorker(ctx, "restore values from the history", s.restoreQueue.requestSignal, s.restoreValuesOfQueuedPatients)
	})
	workers.Go(func() {
		s.runWorker(ctx, "evaluate the readings that the monitor may have missed", nil, s.runDueBackfills)
	})
	workers.Wait()
	return ctx.Err()
}

// runWorker calls work after each wakeupSignal and each watermarkPollInterval, until ctx ends. It
// retries a failed call, and logs the failure with logDescription.
func (s *Scheduler) runWorker(ctx context.Context, logDescription string, wakeupSignal wakeup.Signal, work func(context.Context) error) {
	for {
		select {
		case <-wakeupSignal:
		case <-time.After(watermarkPollInterval):
		case <-ctx.Done():
			return
		}
		// The error is ignored, because retry.Do fails only when ctx ends, which also ends this
		// loop.
		_ = retry.Do(ctx, s.Log, logDescription, func() error { return work(ctx) })
	}
}

// runDueBackfills evaluates and completes the backfills that are due, and returns the last error. A
// backfill that fails does not block the others.
func (s *Scheduler) runDueBackfills(ctx context.Context) (lastErr error) {
	var due []state.BackfillJob
	var unassignedRanges []alerts.BackfillRange
	s.State.Update(ctx, func(live *state.State, now vitals.Time) {
		due = live.CollectDueBackfills(s.GetWriterWatermark(), now)
		unassignedRanges = live.ListUnassignedBackfills()
	})
	if len(due)+len(unassignedRanges) == 0 {
		return nil
	}
	// All writers are flushed first, because one writer's watermark does not cover a batch that
	// another writer has not yet stored.
	flushCtx, cancel := context.WithTimeout(ctx, flushAndQueryTimeout)
	defer cancel()
	if err := s.FlushWriters(flushCtx); err != nil {
		return fmt.Errorf("wait for the writers: %w", err)
	}
	for _, backfill := range due {
		lastErr = cmp.Or(s.runBackfill(ctx, backfill), lastErr)
	}
	return cmp.Or(s.runUnassignedBackfills(ctx, unassignedRanges), lastErr)
}
