package hub

import (
	"errors"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
)

// Acks are sent in order, so a waveform message that is not durable delays the acks of the readings
// behind it, and fills its sender's inflight window. MQTT 5 can refuse such a message with the code
// Quota Exceeded. MQTT 3.1.1 cannot, so the bridge stores the message as a reject if readings may be
// waiting for it. Otherwise the session keeps submitting what it reads, stops acknowledging if it
// must, and is closed later so that the device resends.

// waveformClientIDSuffix ends the client id of a connection that carries no readings.
const waveformClientIDSuffix = "-waveforms"

// waveformState is the progress of one waveform message. ackQueue.mu guards it.
type waveformState uint8

const (
	waveformPending waveformState = iota
	waveformDurable
	waveformRefused // its ack has the code Quota Exceeded
)

// handleWaveformPublish submits the waveform message m, and queues ack unless qos is 0. A resent
// QoS 2 message is submitted again, because repeated samples are stored once.
func (s *mqttSession) handleWaveformPublish(m ingest.Message, qos byte, ack pendingAck) error {
	canRefuse := s.getProtocolVersion() == 5
	m.IsWaveform = true
	m.FailsIfStalled = canRefuse && qos > 0
	m.MayBlockReadings = !canRefuse && qos > 0 && !s.isWaveformConnection
	state := new(waveformState)
	ack.waveformState = state
	ack.payloadByteCount = 0 // the bridge limits the size of pending waveforms
	receipt, err := s.submitter.Submit(s.ctx, m, func() { s.acks.markWaveformDurable(state) })
	switch {
	case err != nil && !errors.Is(err, ingest.ErrWaveformsBusy):
		return errMessageNotDurable
	case err != nil && qos == 0:
		s.hub.broker.publishErrors(m, ingest.Receipt{RejectedEntryCount: 1, RejectReasons: []string{err.Error()}})
	case err != nil && canRefuse:
		*state = waveformRefused
	case err != nil:
		s.acks.stopAcknowledging()
	case len(receipt.RejectReasons) > 0:
		s.reportRejectsAndDoubts(m, receipt)
		if canRefuse {
			ack.rejectReason = &receipt.RejectReasons[0]
		}
	}
	if qos == 0 {
		return nil
	}
	ack.isRefusable = canRefuse
	return s.acks.push(ack)
}

func (q *ackQueue) markWaveformDurable(state *waveformState) {
	q.mu.Lock()
	defer q.mu.Unlock()
	*state = waveformDurable
	q.isWaveformStalled = false
	q.scheduleSendIfReady()
}

// stopAcknowledging makes q discard every further ack, since none may be sent before one that cannot be.
func (q *ackQueue) stopAcknowledging() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.isWaveformStalled = true
	if q.stoppedAtUptime == 0 {
		q.stoppedAtUptime = getUptime()
	}
}

// expireWaveformAcks refuses the waveform messages that have exceeded waveformAckTimeout, or notes
// the stall if they cannot be refused. It reports whether the session has stopped acknowledging and
// must now close. It must after mqttDurabilityTimeout, or once its acks are sent if waveforms are
// durable again or it also carries readings.
func (q *ackQueue) expireWaveformAcks(currentUptime time.Duration) (mustClose bool) {
	limits := &q.session.hub.limits
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := 0; i < len(q.pendingAcks) && currentUptime-q.pendingAcks[i].arrivedAtUptime > limits.waveformAckTimeout; i++ {
		switch ack := &q.pendingAcks[i]; {
		case !ack.isWaveformPending():
		case ack.isRefusable:
			*ack.waveformState = waveformRefused
		default:
			q.isWaveformStalled = true
			q.acksSentSignal.Send() // wakes a reader that is blocked in push
		}
	}
	q.scheduleSendIfReady()
	isReconnectUseful := !q.isWaveformStalled || q.durableMessageCount > 0
	return q.stoppedAtUptime != 0 && (isReconnectUseful && len(q.pendingAcks) == 0 || currentUptime-q.stoppedAtUptime > limits.mqttDurabilityTimeout)
}

func (a *pendingAck) isWaveformPending() bool {
	return a.waveformState != nil && *a.waveformState == waveformPending
}

// getFailure returns the reason code and text of a's refusal. reason is "" if a is a success.
func (a *pendingAck) getFailure() (code byte, reason string) {
	switch {
	case a.waveformState != nil && *a.waveformState == waveformRefused:
		return packets.ErrQuotaExceeded.Code, ingest.ErrWaveformsBusy.Error()
	case a.rejectReason != nil:
		return packets.ErrPayloadFormatInvalid.Code, *a.rejectReason
	}
	return 0, ""
}
