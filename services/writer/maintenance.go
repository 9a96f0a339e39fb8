package writer

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	meanMaintenanceRoundInterval = time.Minute
	chunkCompactionInterval      = 5 * time.Minute
	expiredDataDeletionInterval  = time.Hour
	// hourlyChunkMergeDelay is how long after an hour ends that hour's chunks are merged. The delay
	// lets the hour's last readings pass through the queue, so that most hours are merged only
	// once.
	hourlyChunkMergeDelay = 2 * time.Minute
)

// A maintenanceTask is a periodic background job on the stored history.
type maintenanceTask struct {
	description string
	interval    time.Duration // 0 to run in every maintenance round
	run         func(context.Context) error
	nextRunAt   time.Time
}

// runMaintenance runs the maintenance tasks sequentially until ctx ends. After each unit of work, a
// task sleeps for as long as that unit took, so that it cannot starve ingest.
func (w *Writer) runMaintenance(ctx context.Context) {
	tasks := []maintenanceTask{
		{description: "merge finished hours", run: w.mergeChunksOfFinishedHours},
		{description: "compact small chunks", interval: chunkCompactionInterval, run: w.compactSmallChunks, nextRunAt: time.Now().Add(chunkCompactionInterval)},
		{description: "delete expired history", interval: expiredDataDeletionInterval, run: w.deleteExpiredData},
		{description: "add checksums to old history", run: w.backfillChecksums},
		{description: "update the alert summaries", run: w.updateAlertSummaries},
	}
	// The interval is randomized, so that writers that start together do not stay synchronized.
	for retry.Sleep(ctx, meanMaintenanceRoundInterval/2+rand.N(meanMaintenanceRoundInterval)) == nil {
		for i, task := range tasks {
			if time.Now().Before(task.nextRunAt) {
				continue
			}
			tasks[i].nextRunAt = time.Now().Add(task.interval)
			if err := task.run(ctx); err != nil && ctx.Err() == nil {
				w.cfg.Log.Warn("cannot "+task.description+"; will try again later", "error", err)
			}
		}
	}
}

func (w *Writer) mergeChunksOfFinishedHours(ctx context.Context) error {
	n, err := w.readingHistory.MergeHours(ctx, vitals.Now().Add(-hourlyChunkMergeDelay), retry.Sleep)
	w.metrics.mergedDeviceHoursCounter.Add(float64(n))
	return err
}

func (w *Writer) compactSmallChunks(ctx context.Context) error {
	_, err := w.readingHistory.CompactSmallChunks(ctx, retry.Sleep)
	return err
}

// deleteExpiredData deletes the readings and rejected messages that are older than
// Config.RetentionPeriod, and logs how much it deleted.
func (w *Writer) deleteExpiredData(ctx context.Context) error {
	if w.cfg.RetentionPeriod <= 0 {
		return nil
	}
	before := w.cfg.RetentionClock.Now().Add(-w.cfg.RetentionPeriod)
	chunkCounts, historyErr := w.readingHistory.DeleteExpired(ctx, before, retry.Sleep)
	rejectCount, rejectsErr := w.rejectedMessageStore.DeleteBefore(ctx, before)
	chunkCount := 0
	for _, count := range chunkCounts {
		chunkCount += count
	}
	if chunkCount+rejectCount > 0 {
		w.cfg.Log.Info("deleted readings and refused messages that are past their retention",
			"before", before, "devices", len(chunkCounts), "chunks", chunkCount, "refused_messages", rejectCount)
	}
	if err := errors.Join(historyErr, rejectsErr); err != nil {
		return err
	}
	// Amendments and reading holds must be kept for as long as the readings that they apply to.
	// Readings are deleted in whole hours, so the cutoff is rounded down to the hour.
	cutoff := before.TruncateToHour().Add(-vitals.MaxDeviceClockLead)
	return errors.Join(amendment.DeleteBefore(ctx, w.cfg.Store, cutoff), hold.DeleteBefore(ctx, w.cfg.Store, cutoff), devicealarms.DeleteBefore(ctx, w.cfg.Store, cutoff))
}
