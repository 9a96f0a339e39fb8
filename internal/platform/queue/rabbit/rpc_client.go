package rabbit

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// These are the AMQP message types of the RPC protocol. A call takes two round trips: the caller
// asks every worker for an offer, then sends its request to the first worker that made one. A queue
// shared by the workers would take one round trip, but a classic queue is lost with its node, and a
// quorum queue writes each search to disk and keeps requests whose callers have gone.
const (
	// An RPC caller sends the following four message types to workers.
	messageTypeWorkerDiscovery = "ask"     // asks every free worker for an offer
	messageTypeRequest         = "request" // carries the request body
	messageTypeKeepalive       = "waiting" // the caller still waits for the reply
	messageTypeCancel          = "give-up" // the caller no longer waits

	// An RPC worker sends the following five message types to callers.
	messageTypeWorkerOffer          = "offer"     // the worker is free; reply_to is its queue
	messageTypeReply                = "reply"     // carries the handler's result
	messageTypeReplyTooLarge        = "too-large" // the result exceeds the size limit
	messageTypeRequestDeclined      = "declined"  // the worker is stopping and has not started; ask again
	messageTypeUnknownCorrelationID = "unknown"   // the request or its reply was lost

	// unroutableTypePrefix is prepended to the type of a message that the server returned as
	// unroutable.
	unroutableTypePrefix = "returned "
)

const (
	// directReplyToQueue is the pseudo-queue of RabbitMQ's direct reply-to feature, which delivers
	// a reply to the channel that sent the request.
	directReplyToQueue = "amq.rabbitmq.reply-to"

	// callKeepaliveInterval is how often a waiting caller sends a keepalive, which also detects
	// that its worker has gone.
	callKeepaliveInterval = 250 * time.Millisecond
)

// Call sends body to a free worker that serves methodName, and returns the worker's reply. The
// request is retried on another worker only if the first worker's handler never started.
func (b *Broker) Call(ctx context.Context, methodName string, body []byte) ([]byte, error) {
	if len(body) > queue.MaxBodyBytes {
		return nil, queue.ErrTooLarge
	}
	for {
		worker, err := b.findFreeWorkerQueue(ctx, methodName)
		if err != nil {
			return nil, err
		}
		response, err := b.sendAndAwaitResponse(ctx, newQueueRoute(worker), messageTypeRequest, body, messageTypeKeepalive)
		if err != nil {
			return nil, err
		}
		switch response.Type {
		case messageTypeReply:
			return response.Body, nil
		case messageTypeRequestDeclined, unroutableTypePrefix + messageTypeRequest:
			continue // the handler never started, so another worker can take the request
		case messageTypeReplyTooLarge:
			return nil, queue.ErrTooLarge
		case unroutableTypePrefix + messageTypeKeepalive:
			return nil, fmt.Errorf("the worker went during the call: %w", queue.ErrNoWorker)
		default:
			return nil, errors.New("the request or its reply was lost on the way")
		}
	}
}

// findFreeWorkerQueue returns the queue name of a free worker that serves methodName.
func (b *Broker) findFreeWorkerQueue(ctx context.Context, methodName string) (string, error) {
	response, err := b.sendAndAwaitResponse(ctx, newRPCRoute(methodName), messageTypeWorkerDiscovery, nil, messageTypeWorkerDiscovery)
	if err == nil && response.Type != messageTypeWorkerOffer {
		err = queue.ErrNoWorker
	}
	return response.ReplyTo, err
}

// sendAndAwaitResponse sends a message of messageType, then a message of keepaliveType at every
// callKeepaliveInterval, until a response with its correlation id arrives.
func (b *Broker) sendAndAwaitResponse(ctx context.Context, destination route, messageType string, body []byte, keepaliveType string) (amqp.Delivery, error) {
	id, responses := rand.Text(), make(chan amqp.Delivery, 1)
	b.pendingCalls.Store(id, responses)
	defer b.pendingCalls.Delete(id)
	send := func(ctx context.Context, messageType string, body []byte) error {
		return b.callChannelPool.publishUnconfirmed(ctx, destination, true, amqp.Publishing{Type: messageType, CorrelationId: id, ReplyTo: directReplyToQueue, Body: body})
	}

	keepaliveTicks := time.Tick(callKeepaliveInterval)
	err := send(ctx, messageType, body)
	for err == nil {
		select {
		case response := <-responses:
			return response, nil
		case <-keepaliveTicks:
			err = send(ctx, keepaliveType, nil)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	go func() {
		ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), peerSilenceTimeout)
		defer stop()
		_ = send(ctx, messageTypeCancel, nil) // if this fails, the worker times out without keepalives
	}()
	return amqp.Delivery{}, err
}

// consumeResponses starts dispatching the responses and returned messages on ch to the waiting
// callers. Each correlation id is random and accepts one response, so a late or unknown response is
// dropped.
func (b *Broker) consumeResponses(ch *pooledChannel) error {
	responses, err := ch.Consume(directReplyToQueue, amqpConsumerTag, true, false, false, false, nil)
	if err != nil {
		return err
	}
	dispatch := func(d amqp.Delivery) {
		if caller, ok := b.pendingCalls.LoadAndDelete(d.CorrelationId); ok {
			caller.(chan amqp.Delivery) <- d
		}
	}
	returns := ch.NotifyReturn(make(chan amqp.Return, 1))
	go func() {
		for r := range returns {
			dispatch(amqp.Delivery{CorrelationId: r.CorrelationId, Type: unroutableTypePrefix + r.Type})
		}
	}()
	go func() {
		for d := range responses {
			dispatch(d)
		}
	}()
	return nil
}
