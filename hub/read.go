package hub

import (
	"io"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
)

// These states say what an MQTT session's reader goroutine is blocked on, which determines the
// timeout that checkTimeouts applies.
const (
	waitingForPacket      = iota // the reader awaits the peer's next packet
	waitingForPacketBody         // the reader awaits the remainder of a packet
	waitingOnBackpressure        // backpressure: the reader waits for the hub to accept a packet
	waitStateCount
)

// setReaderWaitState stores state and the current uptime, packed into one integer, so that
// checkTimeouts can read both atomically.
func (s *mqttSession) setReaderWaitState(state int64) {
	s.packedReaderWaitState.Store(int64(getUptime())/waitStateCount*waitStateCount + state)
}

func (s *mqttSession) getReaderWaitStartUptime() time.Duration {
	return time.Duration(s.packedReaderWaitState.Load())
}

// checkTimeouts returns the reason to close s if a timeout has expired, or nil. The keepalive
// timeout does not apply while the hub is applying backpressure.
func (s *mqttSession) checkTimeouts(currentUptime time.Duration) *disconnectReason {
	limits := &s.hub.limits
	since := s.getReaderWaitStartUptime()
	state, waited := since%waitStateCount, currentUptime-since
	switch {
	case state == waitingForPacket && waited > time.Duration(s.idleTimeoutNanos.Load()):
		return errIdleTimeout
	case state == waitingForPacketBody && waited > limits.partialReadTimeout:
		return errPacketStalled
	case s.acks.expireWaveformAcks(currentUptime):
		return errMessageNotDurable
	case state == waitingOnBackpressure && waited > limits.mqttDurabilityTimeout, s.acks.getOldestAckAge(currentUptime) > limits.mqttDurabilityTimeout:
		if s.outputBuffer.isWriteBlocked(currentUptime, limits.mqttDurabilityTimeout/2) {
			return errPeerNotReading
		}
		return errMessageNotDurable
	}
	return nil
}

// processNextPacket reads and handles one MQTT packet. It needs no bufio.Reader, because the TLS
// connection already buffers each TLS record.
func (s *mqttSession) processNextPacket() error {
	s.setReaderWaitState(waitingForPacket)
	header, err := s.readFixedHeader()
	if err != nil {
		return err
	}
	if header.Remaining > maxPacketBytes || header.Type != packets.Publish && header.Remaining > maxControlPacketBytes {
		s.hub.broker.publishErrors(ingest.Message{Device: s.device, ReceivedAt: vitals.Now()}, ingest.Receipt{RejectedEntryCount: 1, RejectReasons: []string{errMessageTooLarge.message}})
		return errMessageTooLarge
	}

	if header.Remaining > maxSmallMessageBytes {
		s.setReaderWaitState(waitingOnBackpressure)
	}
	body, err := s.hub.messageBufferPool.acquire(s.ctx, s.device, header.Remaining)
	if err != nil {
		return err
	}
	defer body.release()
	for rest := body.bytes; len(rest) > 0; {
		if len(body.bytes) > maxSmallMessageBytes {
			s.setReaderWaitState(waitingForPacketBody)
		}
		n, err := io.ReadFull(s.conn, rest[:min(len(rest), maxSmallMessageBytes)])
		if err != nil {
			return err
		}
		rest = rest[n:]
	}
	s.setReaderWaitState(waitingOnBackpressure)
	return s.handlePacket(header, body.bytes)
}

func (s *mqttSession) readFixedHeader() (header packets.FixedHeader, err error) {
	if _, err := io.ReadFull(s.conn, s.headerBuffer[:]); err != nil {
		return header, err
	}
	if header.Decode(s.headerBuffer[0]) != nil {
		return header, newProtocolError(packets.ErrMalformedFlags)
	}
	s.setReaderWaitState(waitingForPacketBody)
	// The Remaining Length field is decoded here to enforce its limit of four bytes. The mochi
	// library's DecodeLength would read continuation bytes indefinitely.
	for shift := 0; shift < 4*7; shift += 7 {
		if _, err := io.ReadFull(s.conn, s.headerBuffer[:]); err != nil {
			return header, err
		}
		header.Remaining |= int(s.headerBuffer[0]&0x7f) << shift
		if s.headerBuffer[0] < 0x80 {
			return header, nil
		}
	}
	return header, newProtocolError(packets.ErrMalformedVariableByteInteger)
}
