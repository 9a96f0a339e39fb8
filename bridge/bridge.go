// Package bridge makes device messages durable. It decodes each message, groups the results into
// batches and publishes those to the queue.
//
// Batching is opportunistic: whatever arrives while one batch is being confirmed becomes the next.
// An idle bridge adds no delay, and a busy one needs one confirmation for thousands of readings.
package bridge

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	heartbeatTickInterval = time.Second
	// readinessTimeout is how long the broker may go without confirming any batch, including an
	// empty heartbeat batch, before Ready returns an error.
	readinessTimeout = 3 * heartbeatTickInterval
	// shutdownDrainTimeout is how long shutdown waits for the broker to confirm the pending messages.
	shutdownDrainTimeout = 5 * time.Second
)

// ErrStopped means that the bridge is shutting down and accepts no more messages.
var ErrStopped = errors.New("the bridge has stopped")

// PayloadProfileSource supplies the profile and site measures needed to decode a device's messages.
// Its methods are called for each message, so they must not do I/O, and must not modify a value
// that they have returned.
type PayloadProfileSource interface {
	// GetPayloadProfile returns the payload decoding profile of the device's model, or nil if there
	// is no profile.
	GetPayloadProfile(device string) *profile.Profile
	// GetCatalog returns the site's measure catalog.
	GetCatalog() *vitals.Catalog
}

// Config holds the dependencies and options that New needs to create a Bridge.
type Config struct {
	Broker   publisher.Broker
	Profiles PayloadProfileSource
	Log      *slog.Logger
	Metrics  prometheus.Registerer

	// OmitHeartbeat leaves Envelope.HeartbeatTickTime unset. Set it in a process that devices cannot connect to,
	// so that the process sends no heartbeat to the dashboards.
	OmitHeartbeat bool

	// OnMessageDecoded, if set, is called after each device message is decoded; refused is true if
	// any part was rejected. The callback must not block or retain readings.
	OnMessageDecoded func(device string, received vitals.Time, readings []vitals.Reading, refused bool)
	// OnBatteryLevel, if set, is called for each message that gives a battery level. It must not block.
	OnBatteryLevel func(device string, level devicealarms.BatteryLevel)

	// OnWaveformsAccepted, if set, is called with each valid waveform message before it is queued, and
	// also if it then cannot be. The callback must not block or modify segments, but may retain them.
	OnWaveformsAccepted func(device string, receivedAt vitals.Time, segments []waveform.Segment)
	// CheckWaveformDiskSpace, if set, stalls the publishing of waveforms while it returns an error.
	CheckWaveformDiskSpace func(context.Context) error
}

// Bridge batches the messages from any number of submitters and publishes them to the queue.
type Bridge struct {
	cfg                 Config
	metrics             *bridgeMetrics
	pendingBytesLimiter *pendingBytesLimiter
	rejectRateLimiter   *rate.Limiter
	pendingMessages     *fairQueue
	monitorPublisher    *monitorPublisher
	waveformPublisher   *waveformPublisher

	shutdownCtx          context.Context // cancelled when shutdown begins
	beginShutdown        context.CancelFunc
	lastBatchConfirmedAt atomic.Pointer[time.Time] // when the queue last confirmed a batch

	alarmRepeats alarmRepeatDetector
}

// New returns a Bridge that publishes to c.Broker. Submitted messages are not published until Run
// is called.
func New(c Config) *Bridge {
	m := newMetrics(c.Metrics)
	shutdownCtx, stop := context.WithCancel(context.Background())
	return &Bridge{
		cfg: c, metrics: m,
		rejectRateLimiter:   rate.NewLimiter(maxRejectsPerSecond, maxRejectBurst),
		pendingBytesLimiter: newPendingBytesLimiter(shutdownCtx, m.pendingBytes),
		pendingMessages:     newFairQueue(),
		waveformPublisher:   newWaveformPublisher(shutdownCtx, c),
		monitorPublisher:    &monitorPublisher{broker: c.Broker, log: c.Log, droppedReadings: m.droppedMonitorReadings, rateLimiter: rate.NewLimiter(maxMonitorMessagesPerSecond, maxMonitorMessagesPerSecond)},
		shutdownCtx:         shutdownCtx, beginShutdown: stop,
	}
}

// Ready returns nil if the broker has confirmed a batch within readinessTimeout and shutdown has
// not begun.
func (b *Bridge) Ready() error {
	if b.shutdownCtx.Err() != nil {
		return ErrStopped
	}
	if last := b.lastBatchConfirmedAt.Load(); last == nil || time.Since(*last) > readinessTimeout {
		return errors.New("the queue is not confirming messages; check that it is running and has disk space")
	}
	return nil
}

// Run publishes batches until ctx ends. The bridge then rejects new messages, and waits up to five
// seconds for the broker to confirm the pending messages. Run must be called at most once.
func (b *Bridge) Run(ctx context.Context) error {
	publishCtx, cancelPublish := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelPublish()
	context.AfterFunc(ctx, func() {
		b.beginShutdown()
		b.pendingMessages.close()
		b.waveformPublisher.close()
		select {
		case <-time.After(shutdownDrainTimeout):
			cancelPublish()
		case <-publishCtx.Done():
		}
	})

	var waveformPublishing sync.WaitGroup
	defer waveformPublishing.Wait()
	waveformPublishing.Go(func() { b.waveformPublisher.run(publishCtx) })

	if !b.runPublishLoop(publishCtx) {
		b.cfg.Log.Warn("stopping before the queue took everything; the rest was not acknowledged, so devices will resend it")
	}
	b.monitorPublisher.publishGoroutines.Wait()
	return nil
}

// runPublishLoop publishes batches of pending messages, and a heartbeat every
// heartbeatTickInterval. It returns true once the fairQueue is closed and empty, or false if ctx
// ends first.
func (b *Bridge) runPublishLoop(ctx context.Context) bool {
	// A ticker buffers at most one tick, so ticks do not accumulate during an outage.
	ticker := time.NewTicker(heartbeatTickInterval)
	defer ticker.Stop()

	bridgeID, sent := rand.Text()[:12], int64(0)
	var sentReportCount int64
	for tick := true; ; {
		next, closed := b.pendingMessages.takeBatch()
		switch {
		case tick || next.sizeBytes > 0:
			if tick && !b.cfg.OmitHeartbeat {
				next.HeartbeatTickTime = vitals.Now()
			}
			next.BridgeID, next.PreviouslySentReadingCount, sent = bridgeID, sent, sent+int64(len(next.Readings))
			next.PreviouslySentReportCount = sentReportCount
			sentReportCount += next.CountDeviceReports()
			startedAt := time.Now()
			if b.publishBatch(ctx, next) != nil {
				return false
			}
			tick = false
			time.Sleep(next.computeMinBatchInterval() - time.Since(startedAt))
			select {
			case <-ticker.C:
				tick = true
			default:
			}
		case closed:
			return true
		default:
			select {
			case <-ticker.C:
				tick = true
			case <-b.pendingMessages.nonEmptyOrClosedSignal:
			}
		}
	}
}

// publishBatch sends outgoing to the monitor and store queues, retrying until the store queue
// confirms or ctx ends. After confirmation it calls onDurable for each message that outgoing
// completes.
func (b *Bridge) publishBatch(ctx context.Context, outgoing envelopeBatch) error {
	body := outgoing.Encode()
	b.monitorPublisher.send(ctx, outgoing.Envelope, body)
	if len(outgoing.storeEntries) > 0 {
		outgoing.Entries = slices.Concat(outgoing.storeEntries, outgoing.reportEntries)
		body = outgoing.Encode()
	}
	if err := publisher.SendUntilConfirmed(ctx, b.cfg.Broker, topology.StoreQueue, body, b.cfg.Log, "hand readings to the queue"); err != nil {
		return err
	}

	now := time.Now()
	b.lastBatchConfirmedAt.Store(&now)
	b.metrics.recordBatch(outgoing.Envelope)
	for _, p := range outgoing.completedMessages {
		b.pendingBytesLimiter.release(p.reservation)
		b.metrics.arrivalToDurableSeconds.Observe(now.Sub(p.arrivedAt).Seconds())
		p.onDurable()
	}
	return nil
}
