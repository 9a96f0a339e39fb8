package embedded

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

// queueState is the in-memory state of one queue: its read position in the file, and its consumers.
// Its size does not grow with the backlog.
type queueState struct {
	spec queue.Spec
	file *queueFile

	// waitingCount and waitingBytes are the number and total size of the undelivered messages. They
	// are atomic instead of guarded by mu, so that a commit never waits for a consumer's read.
	waitingCount, waitingBytes atomic.Int64
	changeSignal               wakeup.Broadcaster

	mu                sync.Mutex
	lastDequeuedRowID int64        // every message up to this id has been dequeued
	requeuedMessages  []messageRef // delivered but never acknowledged, oldest first
	consumers         []*consumer
}

func (l *queueState) adjustWaitingTotals(countDelta, bytesDelta int64) {
	l.waitingBytes.Add(bytesDelta)
	l.waitingCount.Add(countDelta)
}

// recordPublishedMessage adds a committed message of sizeBytes bytes to the waiting totals,
// enforces the limits of a lossy queue, and notifies the consumers.
func (l *queueState) recordPublishedMessage(sizeBytes int64) {
	l.adjustWaitingTotals(1, sizeBytes)
	if l.spec.IsLossy {
		l.dropOldestOverLimit()
	}
	l.changeSignal.NotifyAll()
}

func (l *queueState) dropOldestOverLimit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.waitingCount.Load() > queue.MaxLossyQueueMessages || l.waitingBytes.Load() > queue.MaxLossyQueueBytes {
		m, _, err := l.dequeueMessage()
		if err != nil {
			l.file.log.Error("cannot drop the oldest message", "queue", l.spec.Name, "error", err)
			return
		}
		l.file.scheduleDelete(m)
	}
}

// dequeueMessage returns the oldest waiting message and its body. The queue must not be empty, and
// mu must be held.
func (l *queueState) dequeueMessage() (messageRef, []byte, error) {
	after := l.lastDequeuedRowID
	if len(l.requeuedMessages) > 0 {
		after = l.requeuedMessages[0].rowID - 1
	}
	m, body, err := l.file.readNextMessage(l.spec.Name, after)
	if err != nil {
		return m, nil, err
	}
	if len(l.requeuedMessages) > 0 {
		l.requeuedMessages = l.requeuedMessages[1:]
	} else {
		l.lastDequeuedRowID = m.rowID
	}
	l.adjustWaitingTotals(-1, -m.bodyBytes)
	return m, body, nil
}

func (l *queueState) addConsumer(shutdownCtx context.Context, prefetch int) *consumer {
	c := &consumer{sourceQueue: l, deliveries: make(chan queue.Delivery, prefetch), stopped: make(chan struct{})}
	c.shutdownCtx, c.cancel = context.WithCancel(shutdownCtx)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.consumers = append(l.consumers, c)
	return c
}

type consumer struct {
	sourceQueue *queueState
	deliveries  chan queue.Delivery // its capacity is the prefetch count
	shutdownCtx context.Context
	cancel      context.CancelFunc
	stopped     chan struct{}

	unacked queue.UnackedTracker[messageRef] // guarded by sourceQueue.mu
}

func (c *consumer) Deliveries() <-chan queue.Delivery { return c.deliveries }

func (c *consumer) Ack(d queue.Delivery) error {
	c.sourceQueue.mu.Lock()
	defer c.sourceQueue.mu.Unlock()
	if c.shutdownCtx.Err() != nil {
		return queue.ErrClosed
	}
	acked, err := c.unacked.AckUpTo(d.AckTag)
	c.sourceQueue.file.scheduleDelete(acked...)
	c.sourceQueue.changeSignal.NotifyAll()
	return err
}

func (c *consumer) Close() error {
	c.cancel()
	<-c.stopped
	return nil
}

// runDeliveryLoop delivers messages until the subscription ends.
func (c *consumer) runDeliveryLoop() error {
	defer c.stopAndRequeue()
	for c.shutdownCtx.Err() == nil {
		changed := c.sourceQueue.changeSignal.Subscribe()
		delivered, err := c.tryDeliverNextMessage()
		if err != nil {
			return err
		}
		if !delivered {
			select {
			case <-changed:
			case <-c.shutdownCtx.Done():
			}
		}
	}
	return nil
}

func (c *consumer) tryDeliverNextMessage() (bool, error) {
	l := c.sourceQueue
	l.mu.Lock()
	defer l.mu.Unlock()
	isStandby := l.spec.SingleActiveConsumer && l.consumers[0] != c
	if isStandby || l.waitingCount.Load() == 0 || len(c.unacked.Unacked()) == cap(c.deliveries) {
		return false, nil
	}
	m, body, err := l.dequeueMessage()
	if err != nil {
		return false, err
	}
	c.deliveries <- queue.Delivery{AckTag: c.unacked.Add(m), Body: body}
	return true, nil
}

// stopAndRequeue removes the consumer from its queue, and requeues the messages that it has not
// acknowledged.
func (c *consumer) stopAndRequeue() {
	defer close(c.stopped)
	c.cancel()
	queue.CloseAndDrain(c.deliveries)

	l := c.sourceQueue
	l.mu.Lock()
	defer l.mu.Unlock()
	l.consumers = slices.DeleteFunc(l.consumers, func(other *consumer) bool { return other == c })
	for _, m := range c.unacked.Unacked() {
		l.requeuedMessages = append(l.requeuedMessages, m)
		l.adjustWaitingTotals(1, m.bodyBytes)
	}
	slices.SortFunc(l.requeuedMessages, func(a, b messageRef) int { return cmp.Compare(a.rowID, b.rowID) })
	l.changeSignal.NotifyAll()
}
