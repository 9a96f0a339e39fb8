package bridge

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
)

// NewSubmitter returns a Submitter for the messages of one connection.
func (b *Bridge) NewSubmitter() ingest.Submitter { return &connectionQueue{bridge: b} }

type connectionQueue struct {
	bridge         *Bridge
	reservedBytes  atomic.Int64 // bytes that this connection's pending messages have reserved
	rejectThrottle rejectThrottle

	reservedWaveformBytes atomic.Int64 // like reservedBytes, in the waveformPublisher's limiter
	hasSubmittedReadings  atomic.Bool  // a message without IsWaveform has been submitted

	lastBatteryByDevice map[string]devicealarms.BatteryLevel // the last level that was queued

	// fairQueue.mu guards head, tail and nextInRoundRobin.
	head, tail       *pendingMessage  // messages not yet entirely in a batch
	nextInRoundRobin *connectionQueue // nil for the last queue
}

// Submit decodes m and enqueues the result for publishing, blocking while the connection is
// throttled or too many bytes are pending. onDurable is called once the store queue confirms the
// message.
func (l *connectionQueue) Submit(ctx context.Context, m ingest.Message, onDurable func()) (ingest.Receipt, error) {
	if m.IsWaveform {
		return l.submitWaveforms(ctx, m, onDurable)
	}
	b, arrived := l.bridge, time.Now()
	l.hasSubmittedReadings.Store(true)

	if err := l.rejectThrottle.wait(ctx, b.rejectRateLimiter); err != nil {
		return ingest.Receipt{}, err
	}
	// Reserve the message's bytes in the limiter before decoding, so that a blocked sender holds no
	// decoded data in memory.
	reserved, err := b.pendingBytesLimiter.acquire(ctx, &l.reservedBytes, len(m.Payload)+len(m.Topic))
	if err != nil {
		return ingest.Receipt{}, err
	}
	var result payload.DecodeResult
	if len(m.Payload) > 0 || len(m.StoreEntries)+len(m.DeviceReportEntries) == 0 {
		result = payload.Decode(m, payload.DecodeOptions{Profile: b.cfg.Profiles.GetPayloadProfile(m.Device), Catalog: b.cfg.Profiles.GetCatalog()})
	}
	if result.Reject != nil {
		result.Reject.ID = rand.Text()
		l.rejectThrottle.recordReject(len(result.Reject.Payload), arrived)
	}
	if b.cfg.OnMessageDecoded != nil {
		b.cfg.OnMessageDecoded(m.Device, m.ReceivedAt, result.Readings, result.Reject != nil)
	}

	pending := &pendingMessage{
		readings: result.Readings, reject: result.Reject, storeEntries: m.StoreEntries, monitorEntries: m.MonitorEntries,
		reportEntries: append(l.buildDeviceReportEntries(result), m.DeviceReportEntries...),
		arrivedAt:     arrived, reservation: reserved, onDurable: onDurable,
	}
	if !b.pendingMessages.addUnlessClosed(l, pending) {
		b.pendingBytesLimiter.release(reserved)
		return ingest.Receipt{}, ErrStopped
	}
	return ingest.Receipt{AcceptedReadingCount: len(result.Readings), RejectedEntryCount: result.RejectedEntryCount, RejectReasons: result.RejectReasons, DoubtReasons: result.DoubtReasons}, nil
}
