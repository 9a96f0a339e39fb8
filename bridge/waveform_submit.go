package bridge

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/vitals"
)

// submitWaveforms is Submit for a message with IsWaveform set.
func (l *connectionQueue) submitWaveforms(ctx context.Context, m ingest.Message, onDurable func()) (ingest.Receipt, error) {
	b := l.bridge
	result := payload.DecodeWaveforms(m, payload.DecodeOptions{Profile: b.cfg.Profiles.GetPayloadProfile(m.Device)})
	if b.cfg.OnMessageDecoded != nil {
		b.cfg.OnMessageDecoded(m.Device, m.ReceivedAt, nil, result.Reject != nil)
	}
	if result.Reject != nil {
		return l.submitWaveformReject(ctx, result.Reject, onDurable)
	}
	if b.cfg.OnWaveformsAccepted != nil && !m.IsOnHold {
		b.cfg.OnWaveformsAccepted(m.Device, m.ReceivedAt, result.Segments)
	}
	if reject := l.tryBuildStallReject(m); reject != nil {
		b.waveformPublisher.busyCounter.Inc()
		return l.submitWaveformReject(ctx, reject, onDurable)
	}

	var receipt ingest.Receipt
	err := ingest.ErrWaveformsBusy
	if !m.FailsIfStalled || !b.waveformPublisher.isStalled() {
		blocks := waveblock.EncodeMessage(m.Device, m.ReceivedAt, result.Segments)
		for _, block := range blocks {
			receipt.AcceptedSampleCount += block.SampleCount
		}
		err = l.enqueueWaveformBlocks(ctx, m, blocks, onDurable)
	}
	if errors.Is(err, ingest.ErrWaveformsBusy) {
		b.waveformPublisher.busyCounter.Inc()
	}
	if err != nil {
		return ingest.Receipt{}, err
	}
	return receipt, nil
}

// enqueueWaveformBlocks buffers blocks, which hold the samples of m. It calls onDurable once, when
// either they or a stall reject of m are durable.
func (l *connectionQueue) enqueueWaveformBlocks(ctx context.Context, m ingest.Message, blocks []waveblock.Block, onDurable func()) error {
	publisher := l.bridge.waveformPublisher
	byteCount := estimateBatchBytes(blocks)
	if !m.MayBlockReadings {
		return publisher.enqueue(ctx, &l.reservedWaveformBytes, byteCount, blocks, onDurable)
	}
	onDurable = sync.OnceFunc(onDurable)
	stopWatching := l.watchForStall(m, onDurable)
	err := publisher.enqueue(ctx, &l.reservedWaveformBytes, max(byteCount, len(m.Payload)/payloadBytesPerReservedByte), blocks, func() {
		stopWatching()
		onDurable()
	})
	if err != nil {
		stopWatching()
	}
	return err
}

// submitWaveformReject queues reject for the store queue, like the reject of a reading.
func (l *connectionQueue) submitWaveformReject(ctx context.Context, reject *vitals.Reject, onDurable func()) (ingest.Receipt, error) {
	if err := l.rejectThrottle.wait(ctx, l.bridge.rejectRateLimiter); err != nil {
		return ingest.Receipt{}, err
	}
	l.rejectThrottle.recordReject(len(reject.Payload), time.Now())
	return ingest.Receipt{RejectedEntryCount: 1, RejectReasons: []string{reject.Reason}}, l.enqueueWaveformReject(ctx, reject, onDurable)
}

// enqueueWaveformReject is submitWaveformReject without the throttle. It is safe for concurrent use.
func (l *connectionQueue) enqueueWaveformReject(ctx context.Context, reject *vitals.Reject, onDurable func()) error {
	b := l.bridge
	reject.ID = rand.Text()
	reservation, err := b.pendingBytesLimiter.acquire(ctx, &l.reservedBytes, len(reject.Payload))
	if err != nil {
		return err
	}
	if !b.pendingMessages.addUnlessClosed(l, &pendingMessage{reject: reject, arrivedAt: time.Now(), reservation: reservation, onDurable: onDurable}) {
		b.pendingBytesLimiter.release(reservation)
		return ErrStopped
	}
	return nil
}

// decodeWaveformReject is DecodeReject for a message that was sent on a waveforms topic.
func (p RejectReplayer) decodeWaveformReject(reject vitals.Reject, options payload.DecodeOptions) rejects.DecodeResult {
	m := ingest.Message{Device: reject.Device, Topic: reject.Topic, Payload: reject.Payload, ReceivedAt: reject.ReceivedAt, HasUnknownAge: reject.IsRetained(), IsWaveform: true}
	result := payload.DecodeWaveforms(m, options)
	if result.Reject != nil {
		return rejects.DecodeResult{DeviceID: m.Device, RefusedRemainder: result.Reject}
	}
	waveforms := &rejects.DecodedWaveforms{Publish: func(ctx context.Context) error {
		return p.Broker.Publish(ctx, topology.WaveformQueue, waveblock.EncodeBatch(waveblock.EncodeMessage(m.Device, m.ReceivedAt, result.Segments)))
	}}
	for _, segment := range result.Segments {
		for _, index := range []int{0, max(0, len(segment.Samples)-1)} {
			waveforms.Endpoints = append(waveforms.Endpoints, vitals.Reading{Device: m.Device, Time: segment.GetSampleTime(index).ToMillis(), ReceivedAt: m.ReceivedAt})
		}
	}
	return rejects.DecodeResult{DeviceID: m.Device, Waveforms: waveforms}
}
