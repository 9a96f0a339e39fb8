package rabbit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// maxPendingExternalCopies is the number of message copies for external consumers that may wait to
// be sent. Further copies are dropped.
const maxPendingExternalCopies = 64

var (
	errPublishRejected = errors.New("RabbitMQ refused the message; if the queue is full, start a consumer or raise its limit")
	errUnroutable      = errors.New("the queue does not exist")
)

// Publish implements queue.DurableQueues. It publishes through the default exchange, to which
// nothing else can be bound, so a missing queue is always detected.
func (b *Broker) Publish(ctx context.Context, q queue.Spec, body []byte) error {
	channels := b.durableChannelPool
	if q.IsLossy {
		channels = b.lossyChannelPool
	} else if q.IsBulk {
		channels = b.bulkChannelPool
	}
	err := channels.runWithChannel(ctx, body, func(ch *pooledChannel, body []byte) error {
		err := b.publishConfirmed(ch, q, body)
		if errors.Is(err, errUnroutable) {
			channels.connection.log.Error("a queue was deleted, with whatever it held; declaring it again", "queue", amqpNamePrefix+q.Name)
			b.recordQueueDeleted(q)
			err = b.publishConfirmed(ch, q, body)
		}
		return err
	})
	switch {
	case q.IsBulk: // its failures do not affect readiness
	case err == nil && q.IsLossy:
		b.enqueueExternalCopy(q, body)
	case err == nil:
		b.lastPublishFailure.Store(nil)
	case !q.IsLossy && (errors.Is(err, errPublishRejected) || errors.Is(err, errNodeStalled)):
		b.lastPublishFailure.Store(&publishFailure{err, time.Now()})
	}
	if err != nil {
		return fmt.Errorf("publish to %s: %w", amqpNamePrefix+q.Name, err)
	}
	return nil
}

func enablePublisherConfirms(ch *pooledChannel) error {
	ch.returnedMessages = ch.NotifyReturn(make(chan amqp.Return, 1))
	return ch.Confirm(false)
}

// publishConfirmed publishes body to the queue q and waits for the publisher confirm. No other
// goroutine uses ch meanwhile, so a message that the server returns on ch is the one just
// published.
func (b *Broker) publishConfirmed(ch *pooledChannel, q queue.Spec, body []byte) error {
	if err := b.waitUntilQueuePublishable(ch.Channel, q); err != nil {
		return err
	}
	confirm, err := ch.PublishWithDeferredConfirm("", amqpNamePrefix+q.Name, true, false, newPersistentMessage(body))
	if err != nil {
		return err
	}
	acked := confirm.Wait()
	// RabbitMQ returns an unroutable message and then confirms it anyway, so a confirm alone does
	// not show that the message was queued.
	if len(ch.returnedMessages) > 0 {
		<-ch.returnedMessages
		return errUnroutable
	}
	switch {
	case acked:
		return nil
	case ch.IsClosed():
		return errors.New("the channel closed before RabbitMQ confirmed the message")
	default:
		return errPublishRejected
	}
}

func newPersistentMessage(body []byte) amqp.Publishing {
	return amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}
}

// publishFailure records the latest publish that a connected server rejected or left unanswered.
type publishFailure struct {
	err      error
	failedAt time.Time
}

// getErrorIfRecent returns r.err, or nil if r is nil or so old that an active publisher would have
// failed again since. Without this expiry, an unready process that receives no traffic would never
// become ready.
func (r *publishFailure) getErrorIfRecent() error {
	if r == nil || time.Since(r.failedAt) > nodeStallTimeout+peerSilenceTimeout {
		return nil
	}
	return r.err
}

// externalMessageCopy is a copy of a lossy queue's message for external consumers. It is sent unconfirmed
// on a separate connection, so that their queues can neither reject nor delay Wardwire's own
// messages.
type externalMessageCopy struct {
	destination route
	body        []byte
}

func (b *Broker) enqueueExternalCopy(q queue.Spec, body []byte) {
	select {
	case b.pendingExternalCopies <- externalMessageCopy{newExternalCopyRoute(q), bytes.Clone(body)}:
	default:
	}
}

func (b *Broker) runExternalCopyPublisher(ctx context.Context) {
	channels := newChannelPool(b.externalCopyConnection, 1, nil)
	for {
		select {
		case c := <-b.pendingExternalCopies:
			_ = channels.publishUnconfirmed(ctx, c.destination, false, newPersistentMessage(c.body)) // the connection logs its own outages
		case <-ctx.Done():
			return
		}
	}
}
