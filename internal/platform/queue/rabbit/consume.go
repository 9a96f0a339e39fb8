package rabbit

import (
	"context"
	"fmt"
	"math"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// Consume declares q and subscribes to it with manual acknowledgements, with at most prefetch
// deliveries unacknowledged.
func (b *Broker) Consume(ctx context.Context, q queue.Spec, prefetch int) (queue.Consumer, error) {
	prefetch = min(max(prefetch, 1), math.MaxUint16)
	cancels := make(chan string, 1) // the server cancels the consumer when the queue is deleted
	sub, err := b.queueConsumerConnection.openSubscription(ctx, amqpNamePrefix+q.Name, false, func(ch *amqp.Channel) error {
		if _, err := b.declareQueue(ch, q); err != nil {
			return err
		}
		ch.NotifyCancel(cancels)
		return ch.Qos(prefetch, 0, false)
	})
	if err != nil {
		return nil, err
	}
	c := &consumer{subscription: sub, deliveries: make(chan queue.Delivery, prefetch), deliveryLoopDone: make(chan struct{})}
	c.shutdownCtx, c.cancel = context.WithCancel(context.Background())
	go c.runDeliveryLoop(cancels, func() { b.recordQueueDeleted(q) })
	return c, nil
}

type consumer struct {
	subscription     amqpSubscription
	deliveries       chan queue.Delivery // its capacity is the prefetch count
	shutdownCtx      context.Context
	cancel           context.CancelFunc
	deliveryLoopDone chan struct{}

	mu      sync.Mutex
	unacked queue.UnackedTracker[uint64] // holds the AMQP channel's delivery tags
}

func (c *consumer) Deliveries() <-chan queue.Delivery { return c.deliveries }

func (c *consumer) Ack(d queue.Delivery) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shutdownCtx.Err() != nil {
		return queue.ErrClosed
	}
	tags, err := c.unacked.AckUpTo(d.AckTag)
	if len(tags) == 0 {
		return err
	}
	return c.subscription.Ack(tags[len(tags)-1], true)
}

func (c *consumer) Close() error {
	c.cancel()
	<-c.deliveryLoopDone
	return nil
}

// runDeliveryLoop forwards deliveries until the consumer is closed, the connection is lost, or the
// server ends the subscription, which it does when the queue is deleted or an acknowledgement times
// out.
func (c *consumer) runDeliveryLoop(serverCancellations <-chan string, onQueueDeleted func()) {
	defer close(c.deliveryLoopDone)
	for d := range iterateDeliveries(c.shutdownCtx, c.subscription.deliveries) {
		c.mu.Lock()
		tag := c.unacked.Add(d.DeliveryTag)
		c.mu.Unlock()
		c.deliveries <- queue.Delivery{AckTag: tag, Body: d.Body}
	}
	if len(serverCancellations) > 0 {
		onQueueDeleted()
	}
	c.cancel()
	queue.CloseAndDrain(c.deliveries)
	c.subscription.Close()
}

// GetStats returns the number of waiting messages and of consumers of the queue q. It declares q if
// q does not exist.
func (b *Broker) GetStats(ctx context.Context, q queue.Spec) (queue.Stats, error) {
	var found amqp.Queue
	err := b.statsChannelPool.runWithChannel(ctx, nil, func(ch *pooledChannel, _ []byte) (err error) {
		found, err = b.declareQueue(ch.Channel, q)
		return err
	})
	if err != nil {
		return queue.Stats{}, fmt.Errorf("measure %s: %w", amqpNamePrefix+q.Name, err)
	}
	return queue.Stats{WaitingMessageCount: found.Messages, ConsumerCount: found.Consumers}, nil
}

// Peek calls visit with the body of each message waiting in q, without removing any. The messages
// are never acknowledged, so the server requeues them when the channel closes.
func (b *Broker) Peek(ctx context.Context, q queue.Spec, visit func([]byte) error) error {
	s, ch, err := b.queueConsumerConnection.openChannel(ctx, func(ch *amqp.Channel) error {
		_, err := b.declareQueue(ch, q)
		return err
	})
	if err != nil {
		return fmt.Errorf("read %s: %w", amqpNamePrefix+q.Name, err)
	}
	defer ch.Close()
	for ctx.Err() == nil {
		// Each ch.Get has its own nodeStallTimeout, so that a long queue is not mistaken for a
		// stalled node. The call ignores the cancellation of ctx, so that the deferred ch.Close
		// cannot race with ch.Get.
		var d amqp.Delivery
		var found bool
		err := s.runInterruptibly(context.WithoutCancel(ctx), func() (err error) {
			d, found, err = ch.Get(amqpNamePrefix+q.Name, false)
			return err
		})
		if err != nil {
			return fmt.Errorf("read %s: %w", amqpNamePrefix+q.Name, err)
		}
		if !found {
			return nil
		}
		if err := visit(d.Body); err != nil {
			return err
		}
	}
	return ctx.Err()
}
