package rabbit

import (
	"context"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
)

// RabbitMQ 4.2 persists a new quorum queue's name up to a second after creating the queue. A node
// that is killed before then restarts without the messages that it had confirmed. Nothing is
// therefore published to a non-lossy queue that may be younger than minQueueAgeToPublish.
const (
	minQueueAgeToPublish = 1500 * time.Millisecond

	// deletedQueueRedeclareDelay is the wait before a deleted queue is declared again. Each hub
	// publishes every second, so every hub detects the deletion during the wait and applies
	// minQueueAgeToPublish to the new queue.
	deletedQueueRedeclareDelay = 1500 * time.Millisecond
)

// queueExistence records whether a queue exists, and when this process first observed that state.
type queueExistence struct {
	exists     bool
	observedAt time.Time
}

func (b *Broker) getQueueExistence(q queue.Spec) *atomic.Pointer[queueExistence] {
	existence, _ := b.existenceByQueue.LoadOrStore(q.Name, new(atomic.Pointer[queueExistence]))
	return existence.(*atomic.Pointer[queueExistence])
}

func (b *Broker) recordQueueDeleted(q queue.Spec) {
	b.getQueueExistence(q).Store(&queueExistence{observedAt: time.Now()})
}

// declareQueue creates the queue q if it does not exist. If q was deleted and is not lossy,
// declareQueue first waits for deletedQueueRedeclareDelay.
func (b *Broker) declareQueue(ch *amqp.Channel, q queue.Spec) (amqp.Queue, error) {
	existence := b.getQueueExistence(q)
	last := existence.Load()
	isDeleted := last != nil && !last.exists
	if isDeleted && !q.IsLossy {
		b.sleepUntil(last.observedAt.Add(deletedQueueRedeclareDelay))
	}
	found, err := ch.QueueDeclare(amqpNamePrefix+q.Name, true, false, false, false, buildQueueArguments(q))
	if err == nil && (last == nil || isDeleted) {
		existence.CompareAndSwap(last, &queueExistence{exists: true, observedAt: time.Now()})
	}
	return found, err
}

// waitUntilQueuePublishable declares q unless it is known to exist. If q is not lossy, it then
// waits until q has been known to exist for minQueueAgeToPublish.
func (b *Broker) waitUntilQueuePublishable(ch *amqp.Channel, q queue.Spec) error {
	for {
		if last := b.getQueueExistence(q).Load(); last != nil && last.exists {
			if !q.IsLossy {
				b.sleepUntil(last.observedAt.Add(minQueueAgeToPublish))
			}
			return context.Cause(b.shutdownCtx)
		}
		if _, err := b.declareQueue(ch, q); err != nil {
			return err
		}
	}
}

func (b *Broker) sleepUntil(t time.Time) {
	if wait := time.Until(t); wait > 0 {
		_ = retry.Sleep(b.shutdownCtx, wait) // a shutdown only ends the wait early
	}
}

func buildQueueArguments(q queue.Spec) amqp.Table {
	args := amqp.Table{
		amqp.QueueTypeArg: amqp.QueueTypeQuorum,
		// Disable the delivery limit. By default RabbitMQ drops a message after 20 deliveries, and
		// each consumer crash counts as a delivery.
		"x-delivery-limit": -1,
		// If an operator sets a length limit, the default overflow mode would drop the oldest
		// message.
		amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish,
	}
	if q.IsLossy {
		args[amqp.QueueOverflowArg] = amqp.QueueOverflowDropHead
		args[amqp.QueueMaxLenArg] = queue.MaxLossyQueueMessages
		args[amqp.QueueMaxLenBytesArg] = queue.MaxLossyQueueBytes
	}
	if q.IsBulk {
		args[amqp.QueueMaxLenBytesArg] = queue.MaxBulkQueueBytes
	}
	if q.SingleActiveConsumer {
		args[amqp.SingleActiveConsumerArg] = true
	}
	return args
}
