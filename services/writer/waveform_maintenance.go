package writer

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	meanWaveformMaintenanceInterval = 20 * time.Second
	// waveformMergeDelay is how long after a window ends its blocks are merged. It lets the window's
	// last samples pass through the queue, so that most windows are merged once.
	waveformMergeDelay = 15 * time.Second
)

// runMaintenance merges and expires blocks until ctx ends.
func (w *WaveformWriter) runMaintenance(ctx context.Context) {
	logFailure := func(action string, err error) {
		if err != nil && ctx.Err() == nil {
			w.cfg.Log.Warn("cannot "+action+"; will try again later", "error", err)
		}
	}
	var lastExpiryAt time.Time
	// The interval is randomized, so that writers that start together do not stay synchronized.
	for retry.Sleep(ctx, meanWaveformMaintenanceInterval/2+rand.N(meanWaveformMaintenanceInterval)) == nil {
		if time.Since(lastExpiryAt) >= expiredDataDeletionInterval {
			lastExpiryAt = time.Now()
			logFailure("delete expired waveforms", w.deleteExpiredBlocks(ctx))
		}
		mergedCount, err := wavehistory.MergeWindows(ctx, w.cfg.Store, vitals.Now().Add(-waveformMergeDelay))
		w.mergedBlockCounter.Add(float64(mergedCount))
		logFailure("merge waveforms", err)
		logFailure("release the space of deleted waveforms", w.cfg.Store.ReleaseWaveformSpace(ctx))
	}
}

func (w *WaveformWriter) deleteExpiredBlocks(ctx context.Context) error {
	if w.cfg.RetentionPeriod <= 0 && w.cfg.UnretainedPeriod <= 0 {
		return nil
	}
	computeCutoff := func(period time.Duration) vitals.Time {
		if period <= 0 {
			return 0
		}
		return max(0, w.cfg.RetentionClock.Now().Add(-period))
	}
	expiry := wavehistory.Expiry{AllBefore: computeCutoff(w.cfg.RetentionPeriod), UnretainedBefore: computeCutoff(w.cfg.UnretainedPeriod), ListRetainedSpans: w.cfg.ListRetainedSpans}
	deletedCount, err := wavehistory.DeleteExpired(ctx, w.cfg.Store, expiry)
	if deletedCount > 0 {
		w.cfg.Log.Info("deleted waveforms that are past their retention", "before", max(expiry.AllBefore, expiry.UnretainedBefore), "blocks", deletedCount)
	}
	return err
}
