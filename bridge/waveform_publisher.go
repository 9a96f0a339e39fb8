package bridge

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/metrics"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

const (
	targetWaveformBatchBytes = 2 << 20
	// waveformBatchDelayPerMessage and maxWaveformBatchInterval space the batches of many senders,
	// so that their disk writes seldom delay those of readings.
	waveformBatchDelayPerMessage = 500 * time.Microsecond
	maxWaveformBatchInterval     = 50 * time.Millisecond

	// maxWaveformBackpressure is how long a connection, and so its readings, may wait for buffer space.
	maxWaveformBackpressure = 500 * time.Millisecond
	// waveformStallThreshold is how long one publish may take before the queue counts as stalled.
	waveformStallThreshold = 2 * time.Second
)

// pendingWaveforms is one message's blocks, which are not yet durable.
type pendingWaveforms struct {
	blocks      []waveblock.Block
	reservation byteReservation
	onDurable   func()
}

// A waveformPublisher batches blocks into the waveform queue. It shares no buffer, lock or goroutine
// with the publishing of readings.
type waveformPublisher struct {
	broker         publisher.Broker
	checkDiskSpace func(context.Context) error // may be nil
	log            *slog.Logger
	limiter        *pendingBytesLimiter
	probeQuota     probeQuota

	sampleCounter, busyCounter prometheus.Counter

	publishStartedAt atomic.Pointer[time.Time] // nil unless a publish is in progress
	pendingSignal    wakeup.Signal

	mu       sync.Mutex
	pending  []pendingWaveforms
	isClosed bool
}

func newWaveformPublisher(shutdownCtx context.Context, c Config) *waveformPublisher {
	pendingBytesGauge := promauto.With(c.Metrics).NewGauge(prometheus.GaugeOpts{
		Name: "wardwire_bridge_waveform_pending_bytes",
		Help: "Compressed size of the waveforms accepted and not yet durable.",
	})
	return &waveformPublisher{
		broker: c.Broker, checkDiskSpace: c.CheckWaveformDiskSpace, log: c.Log,
		limiter:       newPendingBytesLimiter(shutdownCtx, pendingBytesGauge),
		sampleCounter: metrics.NewCounter(c.Metrics, "wardwire_bridge_waveform_samples_total", "Samples of waveforms made durable."),
		busyCounter:   metrics.NewCounter(c.Metrics, "wardwire_bridge_waveform_busy_total", "Waveform messages not accepted because their queue was stalled or overloaded."),
		pendingSignal: wakeup.NewSignal(),
	}
}

func (p *waveformPublisher) isStalled() bool {
	startedAt := p.publishStartedAt.Load()
	return startedAt != nil && time.Since(*startedAt) > waveformStallThreshold
}

// enqueue buffers blocks, and arranges that onDurable is called once they are durable.
// It adds byteCount to connectionBytes, the total of the sending connection's reservations.
func (p *waveformPublisher) enqueue(ctx context.Context, connectionBytes *atomic.Int64, byteCount int, blocks []waveblock.Block, onDurable func()) error {
	timeout := maxWaveformBackpressure
	if p.isStalled() {
		timeout = 0
	}
	acquireCtx, cancel := context.WithTimeoutCause(ctx, timeout, ingest.ErrWaveformsBusy)
	defer cancel()
	reservation, err := p.limiter.acquire(acquireCtx, connectionBytes, byteCount)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed {
		p.limiter.release(reservation)
		return ErrStopped
	}
	p.pending = append(p.pending, pendingWaveforms{blocks, reservation, onDurable})
	p.pendingSignal.Send()
	return nil
}

func estimateBatchBytes(blocks []waveblock.Block) (byteCount int) {
	for _, block := range blocks {
		byteCount += block.EstimateBatchBytes()
	}
	return byteCount
}

func (p *waveformPublisher) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isClosed = true
	p.pendingSignal.Send()
}

// takeBatch removes the oldest pending messages. hasMore is true if others remain.
func (p *waveformPublisher) takeBatch() (batch []pendingWaveforms, hasMore, isClosed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := 0
	for byteCount := 0; count < len(p.pending) && byteCount < targetWaveformBatchBytes; count++ {
		byteCount += estimateBatchBytes(p.pending[count].blocks)
	}
	batch = slices.Clone(p.pending[:count])
	p.pending = slices.Delete(p.pending, 0, count)
	return batch, len(p.pending) > 0, p.isClosed
}

// run publishes batches until p is closed and empty, or ctx ends.
func (p *waveformPublisher) run(ctx context.Context) {
	for {
		batch, hasMore, isClosed := p.takeBatch()
		if len(batch) == 0 {
			if isClosed {
				return
			}
			<-p.pendingSignal
			continue
		}
		startedAt := time.Now()
		if p.publishBatch(ctx, batch) != nil {
			return
		}
		if !hasMore && len(batch) >= minSendersForBatchDelay {
			time.Sleep(min(time.Duration(len(batch))*waveformBatchDelayPerMessage, maxWaveformBatchInterval) - time.Since(startedAt))
		}
	}
}

func (p *waveformPublisher) publishBatch(ctx context.Context, batch []pendingWaveforms) error {
	blocks := make([]waveblock.Block, 0, len(batch))
	for _, message := range batch {
		blocks = append(blocks, message.blocks...)
	}
	body := waveblock.EncodeBatch(blocks)
	p.publishStartedAt.Store(new(time.Now()))
	defer p.publishStartedAt.Store(nil)
	err := retry.Do(ctx, p.log, "hand waveforms to their queue", func() error {
		if p.checkDiskSpace != nil {
			if err := p.checkDiskSpace(ctx); err != nil {
				return err
			}
		}
		return p.broker.Publish(ctx, topology.WaveformQueue, body)
	})
	if err != nil {
		return err
	}
	for _, block := range blocks {
		p.sampleCounter.Add(float64(block.SampleCount))
	}
	for _, message := range batch {
		p.limiter.release(message.reservation)
		message.onDurable()
	}
	return nil
}
