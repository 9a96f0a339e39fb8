package writer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/internal/domain/retention"
	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/pipeline/watermark"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/metrics"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	maxBlocksPerInsert     = 2000
	diskSpaceCheckInterval = time.Second
)

// WaveformConfig holds a WaveformWriter's dependencies and settings.
type WaveformConfig struct {
	Broker queue.Broker
	Store  store.WaveformStore

	// RetentionPeriod is how long any sample is kept, and UnretainedPeriod how long one is kept that
	// ListRetainedSpans does not list. 0 sets no limit.
	RetentionPeriod, UnretainedPeriod time.Duration
	ListRetainedSpans                 wavehistory.RetainedSpanLister // may be nil
	RetentionClock                    *retention.Clock

	Log             *slog.Logger
	MetricsRegistry prometheus.Registerer
}

// A WaveformWriter moves the waveform queue into the store, and merges and expires the stored blocks.
// It runs beside a Writer and shares nothing with it, so that waveforms cannot delay readings.
type WaveformWriter struct {
	cfg                               WaveformConfig
	sampleCounter, mergedBlockCounter prometheus.Counter
	diskSpaceCheckedAt                time.Time
	isWaitingForDiskSpace             bool // the last check failed, so subscribing would only cause a redelivery
}

// NewWaveformWriter returns a WaveformWriter, which does nothing until Run is called.
func NewWaveformWriter(cfg WaveformConfig) *WaveformWriter {
	return &WaveformWriter{
		cfg:                cfg,
		sampleCounter:      metrics.NewCounter(cfg.MetricsRegistry, "wardwire_writer_waveform_samples_total", "Samples of waveforms stored, repeats included."),
		mergedBlockCounter: metrics.NewCounter(cfg.MetricsRegistry, "wardwire_writer_waveform_merges_total", "Merged blocks of waveforms written."),
	}
}

// Ready returns nil, because a process must keep receiving readings while it cannot store waveforms.
func (w *WaveformWriter) Ready() error { return nil }

// Run consumes the waveform queue until ctx ends, and retries through any outage. Messages that are
// not stored by then are redelivered.
func (w *WaveformWriter) Run(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { w.runMaintenance(ctx) })
	_ = retry.Do(ctx, w.cfg.Log, "store waveforms", func() error { // fails only when ctx ends
		err := w.consumeQueue(ctx)
		if errors.Is(err, waveblock.ErrNewerFormat) {
			_ = retry.Sleep(ctx, newerFormatResubscribeDelay)
		}
		return err
	})
	return nil
}

// consumeQueue runs one subscription until ctx ends or a batch cannot be stored. The queue then
// redelivers that batch, perhaps to a writer that can store it.
func (w *WaveformWriter) consumeQueue(ctx context.Context) error {
	if w.isWaitingForDiskSpace {
		if err := w.checkDiskSpace(ctx); err != nil {
			return err
		}
	}
	consumer, err := w.cfg.Broker.Consume(ctx, topology.WaveformQueue, maxWaveformBatchMessages)
	if err != nil {
		return err
	}
	defer consumer.Close()
	progress := watermark.NewWriterProgressReporter(w.cfg.Broker, false)
	for {
		batch, err := collectWaveformBatch(ctx, consumer.Deliveries())
		if err != nil {
			return err
		}
		if err := w.storeBatch(ctx, batch); err != nil {
			return err
		}
		if err := consumer.Ack(batch.deliveries[len(batch.deliveries)-1]); err != nil {
			return fmt.Errorf("acknowledge a batch: %w", err)
		}
		for _, delivery := range batch.deliveries {
			progress.ReplyToFlushMarker(ctx, delivery.Body)
		}
	}
}

func (w *WaveformWriter) checkDiskSpace(ctx context.Context) error {
	if time.Since(w.diskSpaceCheckedAt) < diskSpaceCheckInterval {
		return nil
	}
	err := wavehistory.CheckSpaceToStore(ctx, w.cfg.Store)
	w.isWaitingForDiskSpace = err != nil
	if err == nil {
		w.diskSpaceCheckedAt = time.Now()
	}
	return err
}

// storeBatch stores the blocks in batch, and parks each message that is damaged.
func (w *WaveformWriter) storeBatch(ctx context.Context, batch *waveformBatch) error {
	for combined := range slices.Chunk(wavehistory.CombineBlocks(batch.blocks), maxBlocksPerInsert) {
		if err := w.checkDiskSpace(ctx); err != nil {
			return err
		}
		if err := w.cfg.Store.InsertWaveformBlocks(ctx, combined); err != nil {
			return err
		}
	}
	for _, block := range batch.blocks {
		w.sampleCounter.Add(float64(block.SampleCount))
	}
	for _, message := range batch.damagedMessages {
		if err := w.cfg.Broker.Publish(ctx, topology.ParkedQueue, message); err != nil {
			return fmt.Errorf("park a damaged message: %w", err)
		}
		w.cfg.Log.Error("parked a damaged message from the waveform queue", "bytes", len(message))
	}
	return nil
}
