package rabbit

import (
	"context"
	"crypto/rand"
	"iter"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// Broadcast publishes body to the listeners of topic, without waiting for a publisher confirm.
func (b *Broker) Broadcast(ctx context.Context, topic string, body []byte) error {
	return b.eventChannelPool.publishUnconfirmed(ctx, newEventRoute(topic), false, amqp.Publishing{Body: body})
}

// Listen returns a channel of the events broadcast on topic, and drops events while the channel is
// full. It is closed when ctx ends or the connection is lost.
func (b *Broker) Listen(ctx context.Context, topic string) (<-chan []byte, error) {
	sub, _, err := b.subscribeToRoute(ctx, newEventRoute(topic))
	if err != nil {
		return nil, err
	}
	events := make(chan []byte, queue.ListenerBufferSize)
	go func() {
		defer sub.Close()
		defer close(events)
		for d := range iterateDeliveries(ctx, sub.deliveries) {
			select {
			case events <- d.Body:
			default:
			}
		}
	}()
	return events, nil
}

// subscribeToRoute creates a queue, binds it to the route source, and returns a subscription to the
// queue and its name. The queue is bounded and is deleted with its consumer, so a dead consumer
// uses little server memory.
func (b *Broker) subscribeToRoute(ctx context.Context, source route) (sub amqpSubscription, queueName string, err error) {
	if err := source.validate(); err != nil {
		return sub, "", err
	}
	queueName = source.routingKey + "." + rand.Text()
	sub, err = b.eventAndRPCListenConnection.openSubscription(ctx, queueName, true, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queueName, false, true, true, false, amqp.Table{
			amqp.QueueTypeArg:        amqp.QueueTypeClassic,
			amqp.QueueMaxLenArg:      queue.MaxLossyQueueMessages,
			amqp.QueueMaxLenBytesArg: queue.MaxLossyQueueBytes,
		})
		if err != nil {
			return err
		}
		return ch.QueueBind(queueName, source.routingKey, source.exchange, false, nil)
	})
	return sub, queueName, err
}

// iterateDeliveries yields from deliveries until the channel is closed or ctx ends.
func iterateDeliveries(ctx context.Context, deliveries <-chan amqp.Delivery) iter.Seq[amqp.Delivery] {
	return func(yield func(amqp.Delivery) bool) {
		for {
			select {
			case d, open := <-deliveries:
				if !open || !yield(d) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}
