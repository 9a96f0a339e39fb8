package bridge

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A sender cannot send readings while unacknowledged waveform messages fill its inflight window.
// During a stall, a message with MayBlockReadings is therefore made durable as a reject, through
// the store queue. It can then be acknowledged, and replayed later.

const (
	stallRejectReason  = "waveforms were not being stored, so this message was kept as refused to let the readings behind it through; replay it to store its samples"
	stallCheckInterval = 250 * time.Millisecond

	// maxProbeBytesPerDevice limits a device's stall rejects from connections that have sent no
	// reading. It frees the inflight window for long enough to receive a first reading, and is far
	// below the device's quota of rejects, so a waveform backlog cannot evict them.
	maxProbeBytesPerDevice = 2 << 20

	// payloadBytesPerReservedByte bounds the payload copies of watchForStall, relative to the pools
	// of the waveformPublisher's limiter.
	payloadBytesPerReservedByte = 8
)

// A probeQuota enforces maxProbeBytesPerDevice. The zero value is ready to use.
type probeQuota struct {
	mu                sync.Mutex
	usedBytesByDevice map[string]int
}

func (q *probeQuota) tryAcquire(device string, byteCount int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	usedBytes := q.usedBytesByDevice[device] + byteCount + messageOverheadBytes
	if usedBytes > maxProbeBytesPerDevice {
		return false
	}
	if q.usedBytesByDevice == nil {
		q.usedBytesByDevice = map[string]int{}
	}
	q.usedBytesByDevice[device] = usedBytes
	return true
}

// isOnlyWaveformQueueStalled reports whether the store queue has confirmed a batch since the
// waveform queue stalled. If both are down, a reject would not become durable either.
func (b *Bridge) isOnlyWaveformQueueStalled() bool {
	startedAt := b.waveformPublisher.publishStartedAt.Load()
	confirmedAt := b.lastBatchConfirmedAt.Load()
	return startedAt != nil && confirmedAt != nil && confirmedAt.Sub(*startedAt) > waveformStallThreshold
}

// tryBuildStallReject returns the reject that must replace m, or nil if m must wait for the
// waveform queue. It is safe for concurrent use.
func (l *connectionQueue) tryBuildStallReject(m ingest.Message) *vitals.Reject {
	b := l.bridge
	if !m.MayBlockReadings || !b.isOnlyWaveformQueueStalled() || !l.hasSubmittedReadings.Load() && !b.waveformPublisher.probeQuota.tryAcquire(m.Device, len(m.Payload)) {
		return nil
	}
	return &vitals.Reject{Device: m.Device, ReceivedAt: m.ReceivedAt, Topic: m.Topic, Reason: stallRejectReason, Payload: bytes.Clone(m.Payload)}
}

// watchForStall queues a stall reject for m, with the callback onDurable, if a stall is detected
// before stop is called.
func (l *connectionQueue) watchForStall(m ingest.Message, onDurable func()) (stop func()) {
	m.Payload = bytes.Clone(m.Payload)
	shutdownCtx := l.bridge.shutdownCtx
	var isStopped atomic.Bool
	var checkStall func()
	checkStall = func() {
		if isStopped.Load() || shutdownCtx.Err() != nil {
			return
		}
		if reject := l.tryBuildStallReject(m); reject != nil {
			_ = l.enqueueWaveformReject(shutdownCtx, reject, onDurable) // fails only at shutdown, and the sender then resends m
		} else {
			time.AfterFunc(stallCheckInterval, checkStall)
		}
	}
	timer := time.AfterFunc(waveformStallThreshold, checkStall)
	return func() {
		isStopped.Store(true)
		timer.Stop()
	}
}
