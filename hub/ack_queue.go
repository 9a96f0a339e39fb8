package hub

import (
	"slices"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

// pendingAck is a PUBACK, PUBREC or PUBCOMP that has not yet been sent.
type pendingAck struct {
	requiredDurableMessageCount uint64         // how many of the session's messages must be durable first
	rejectReason                *string        // set if the message was rejected; MQTT 5 only
	waveformState               *waveformState // set for a waveform message, which must also be durable or refused
	arrivedAtUptime             time.Duration
	payloadByteCount            int32
	messageHash                 uint32 // hash of topic and payload, to detect a retransmission
	packetID                    uint16
	packetType                  byte
	isRefusable                 bool // a stalled waveform message may be refused; MQTT 5 only
}

// ackQueue sends a session's acknowledgements in the order of their messages [MQTT-4.6.0-2], each
// once its message is durable. It has a goroutine only while it writes, so a peer that does not
// read blocks no other session.
type ackQueue struct {
	session               *mqttSession
	onMessageDurable      func() // the markNextMessageDurable method value, stored once so that passing it does not allocate
	acksSentSignal        wakeup.Signal
	submittedMessageCount uint64 // messages submitted; accessed only by the reader goroutine

	mu                  sync.Mutex
	durableMessageCount uint64 // submitted messages that are durable
	pendingAcks         []pendingAck
	unackedPayloadBytes int
	isSending           bool      // queued in the ackScheduler, or sendReadyAcks is running
	nextScheduledQueue  *ackQueue // the next queue in the ackScheduler's list; guarded by ackScheduler.mu

	isWaveformStalled bool          // a waveform message that cannot be refused is overdue or was not accepted
	stoppedAtUptime   time.Duration // when q began to discard acks, or 0
}

func (q *ackQueue) init(s *mqttSession) {
	q.session = s
	q.onMessageDurable = q.markNextMessageDurable
	q.acksSentSignal = wakeup.NewSignal()
}

// push queues ack to be sent once every message submitted so far is durable. It then blocks while
// maxPendingAcks or maxUnackedPayloadBytes is exceeded.
func (q *ackQueue) push(ack pendingAck) error {
	ack.requiredDurableMessageCount = q.submittedMessageCount
	q.mu.Lock()
	if q.stoppedAtUptime != 0 {
		q.mu.Unlock()
		return nil
	}
	q.pendingAcks = append(q.pendingAcks, ack)
	q.unackedPayloadBytes += int(ack.payloadByteCount)
	q.scheduleSendIfReady()
	// A client that respects the MQTT 5 Receive Maximum never exceeds maxPendingAcks, so the reader
	// keeps answering the client's pings during a queue outage.
	for len(q.pendingAcks) > maxPendingAcks || q.unackedPayloadBytes > maxUnackedPayloadBytes {
		if q.isWaveformStalled { // readings must still be read
			q.mu.Unlock()
			q.stopAcknowledging()
			return nil
		}
		q.mu.Unlock()
		select {
		case <-q.acksSentSignal:
		case <-q.session.ctx.Done():
			return errPeerClosed
		}
		q.mu.Lock()
	}
	q.mu.Unlock()
	return nil
}

// isDuplicateOfPending reports whether an acknowledgement with the same packet id, packet type and
// message hash as ack is already queued, which means that the message is a retransmission.
func (q *ackQueue) isDuplicateOfPending(ack pendingAck) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.pendingAcks, func(pending pendingAck) bool {
		return pending.packetID == ack.packetID && pending.packetType == ack.packetType && pending.messageHash == ack.messageHash
	})
}

// markNextMessageDurable records that the next submitted message is durable, and schedules any ack that is now
// ready.
func (q *ackQueue) markNextMessageDurable() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.durableMessageCount++
	q.scheduleSendIfReady()
}

// isAckSendable reports whether q.pendingAcks[i] exists and all messages submitted before it are
// durable. q.mu must be held.
func (q *ackQueue) isAckSendable(i int) bool {
	return i < len(q.pendingAcks) && q.pendingAcks[i].requiredDurableMessageCount <= q.durableMessageCount && !q.pendingAcks[i].isWaveformPending()
}

// scheduleSendIfReady adds q to the ackScheduler if q's first ack is sendable and no send is in
// progress. q.mu must be held.
func (q *ackQueue) scheduleSendIfReady() {
	if !q.isSending && q.isAckSendable(0) {
		q.isSending = true
		q.session.hub.ackScheduler.add(q)
	}
}

// sendReadyAcks writes the acks of durable messages to the connection in batches, until no pending
// ack is sendable.
func (q *ackQueue) sendReadyAcks() {
	s := q.session
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.isAckSendable(0) {
		q.encodeReadyAcks()
		q.mu.Unlock()
		if s.outputBuffer.flush() != nil {
			s.requestClose(errPeerClosed)
		}
		q.mu.Lock()
		q.acksSentSignal.Send()
	}
	q.isSending = false
}

// encodeReadyAcks moves the ready acks from the front of the queue to the session's write buffer.
func (q *ackQueue) encodeReadyAcks() {
	s, now := q.session, getUptime()
	var n int
	for ; q.isAckSendable(n); n++ {
		a := &q.pendingAcks[n]
		q.unackedPayloadBytes -= int(a.payloadByteCount)
		if code, reason := a.getFailure(); reason == "" {
			s.outputBuffer.appendBytes(a.packetType<<4, 2, byte(a.packetID>>8), byte(a.packetID)) // a success ack has this form in every MQTT version
		} else {
			s.writeRejectionAck(a, code, reason)
		}
		if a.packetType != packets.Pubcomp && a.waveformState == nil {
			s.hub.metrics.ackLatency.Observe((now - a.arrivedAtUptime).Seconds())
		}
	}
	q.pendingAcks = slices.Delete(q.pendingAcks, 0, n)
	if len(q.pendingAcks) == 0 && cap(q.pendingAcks) > 128 {
		q.pendingAcks = nil // free the slice that a backlog enlarged
	}
}

// writeRejectionAck writes ack with a failure code and its reason string. The reason string is
// omitted if the packet would exceed the client's maximum packet size.
func (s *mqttSession) writeRejectionAck(ack *pendingAck, code byte, reason string) {
	err := s.brokerClient.WritePacket(packets.Packet{
		FixedHeader: packets.FixedHeader{Type: ack.packetType},
		PacketID:    ack.packetID,
		ReasonCode:  code,
		Properties:  packets.Properties{ReasonString: sanitizeReason(reason)},
	})
	if err != nil {
		s.outputBuffer.appendBytes(ack.packetType<<4, 3, byte(ack.packetID>>8), byte(ack.packetID), code)
	}
}

// getOldestAckAge returns the age of the oldest pending ack, or 0 if there is none.
func (q *ackQueue) getOldestAckAge(currentUptime time.Duration) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pendingAcks) == 0 {
		return 0
	}
	return currentUptime - q.pendingAcks[0].arrivedAtUptime
}

// waitUntilAcksSent waits until all pending acks are sent, or maxWait elapses. Only the session's
// reader goroutine may call it.
func (q *ackQueue) waitUntilAcksSent(maxWait time.Duration) {
	timeout := time.After(maxWait)
	for {
		q.mu.Lock()
		busy := q.isSending || len(q.pendingAcks) > 0
		q.mu.Unlock()
		if !busy {
			return
		}
		select {
		case <-q.acksSentSignal:
		case <-timeout:
			return
		}
	}
}

// discardPendingAcks drops the unsent acks of a closing session. The device will resend the
// unacknowledged messages.
func (q *ackQueue) discardPendingAcks() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pendingAcks = nil
}

// ackScheduler is a FIFO list of the ackQueues that have acks ready to send.
//
// One durable batch makes hundreds of sessions ready at once, and starting a goroutine for each
// simultaneously would need as many new stacks. Instead, each sending goroutine starts the next one
// before it writes, so a peer that blocks a write delays no other session.
type ackScheduler struct {
	mu         sync.Mutex
	head, tail *ackQueue
}

func (c *ackScheduler) add(q *ackQueue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.head == nil {
		c.head = q
		go c.sendNextSessionAcks()
	} else {
		c.tail.nextScheduledQueue = q
	}
	c.tail = q
}

// sendNextSessionAcks removes the first ackQueue and sends its ready acks. It runs in a new goroutine for each
// ackQueue that reaches the head of the list.
func (c *ackScheduler) sendNextSessionAcks() {
	c.mu.Lock()
	q := c.head
	c.head = q.nextScheduledQueue
	q.nextScheduledQueue = nil
	if c.head != nil {
		go c.sendNextSessionAcks()
	} else {
		c.tail = nil
	}
	c.mu.Unlock()
	q.sendReadyAcks()
}
