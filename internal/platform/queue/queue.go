// Package queue defines messaging between processes: durable queues, broadcast events
// and RPC. Its back ends are subpackages, and queuetest holds their contract tests.
package queue

import (
	"context"
	"errors"
)

// Spec gives the name and the delivery options of a durable queue.
type Spec struct {
	Name string

	// IsLossy bounds the queue by dropping its oldest messages; a lossy queue may also lose its
	// newest messages in a power failure. A queue without IsLossy never drops a message: when such
	// a queue is full, Publish fails.
	IsLossy bool

	// IsBulk isolates a queue of large, less urgent messages, so that it cannot delay the others or
	// fill their disk. Publish fails while about MaxBulkQueueBytes are waiting, and a failed publish
	// does not affect Broker.Ready.
	IsBulk bool

	// SingleActiveConsumer delivers to one consumer at a time. The other consumers are standbys,
	// and one of them takes over when the active one ends.
	SingleActiveConsumer bool
}

// Every queue back end enforces these limits on message size, lossy queue length and listener
// buffering.
const (
	// MaxBodyBytes is the size of the largest message, event, request or reply. It equals
	// RabbitMQ's default max_message_size.
	MaxBodyBytes = 16 << 20

	// MaxLossyQueueMessages and MaxLossyQueueBytes limit the number and total size of the messages
	// waiting in a queue with Spec.IsLossy set.
	MaxLossyQueueMessages = 100_000
	MaxLossyQueueBytes    = 64 << 20

	// MaxBulkQueueBytes limits the size of the messages waiting in a queue with Spec.IsBulk set.
	MaxBulkQueueBytes = 1 << 30

	// ListenerBufferSize is the number of unread events that a listener can buffer before events
	// are dropped.
	ListenerBufferSize = 1024
)

var (
	// ErrNoWorker means that no worker serves the RPC name that was called.
	ErrNoWorker = errors.New("no worker is running")
	// ErrTooLarge means that a body exceeds MaxBodyBytes. A retry will not help.
	ErrTooLarge = errors.New("the message is over the queue's limit of 16 MiB")
	// ErrClosed means that the broker or the consumer has been closed.
	ErrClosed = errors.New("the queue is closed")
)

// Broker is a queue back end. It is safe for concurrent use, reconnects automatically, and returns
// from every call promptly once the call's context ends. It does not retain a body slice after the
// call that received it has returned.
type Broker interface {
	DurableQueues
	EventBus
	RPCTransport

	// Ready returns nil if the broker is connected and accepting messages.
	Ready() error
	Close() error
}

// DurableQueues stores messages on disk until a consumer acknowledges them. A queue is created when
// it is first used, and again if it has been deleted.
type DurableQueues interface {
	// Publish appends body to queue q, and returns nil only once body is on disk. After an error
	// the message may or may not be in the queue.
	Publish(ctx context.Context, q Spec, body []byte) error

	// Consume subscribes to q. Messages are delivered oldest first, with at most prefetch of them
	// unacknowledged. ctx bounds only the call: the subscription lasts until it is closed or lost,
	// so that a consumer can drain.
	Consume(ctx context.Context, q Spec, prefetch int) (Consumer, error)

	// GetStats returns the message and consumer counts of q at one instant. A queue that is briefly
	// unreachable may give the zero Stats.
	GetStats(ctx context.Context, q Spec) (Stats, error)

	// Peek calls visit with each waiting message of q, oldest first, without removing any. q must
	// not have SingleActiveConsumer set.
	Peek(ctx context.Context, q Spec, visit func(body []byte) error) error
}

// Stats holds a queue's number of waiting messages and number of consumers. Each message either
// waits or is held unacknowledged by one of the consumers.
type Stats struct{ WaitingMessageCount, ConsumerCount int }

// A Consumer is one subscription to a queue. When it ends, for whatever
// reason, the messages it has not acknowledged are delivered again.
type Consumer interface {
	// Deliveries returns the channel of messages. It is closed when the subscription is lost, and
	// the caller must then call Consume again.
	Deliveries() <-chan Delivery

	// Ack removes d, and every message that this consumer received before d, from the queue. Ack
	// does not wait for the disk, so those messages may be redelivered after a crash.
	Ack(d Delivery) error
	Close() error
}

// Delivery is a message received from a queue. AckTag is valid only for the consumer that delivered
// the message.
type Delivery struct {
	AckTag uint64
	Body   []byte
}

// EventBus broadcasts events to the current listeners, at most once. A listener that must detect a
// gap needs sequence numbers in the bodies.
type EventBus interface {
	// Broadcast sends body to topic's listeners, and never waits for them.
	// Broadcasts made one after another arrive in that order.
	Broadcast(ctx context.Context, topic string, body []byte) error

	// Listen returns a channel of the events that are broadcast on topic after Listen returns. The
	// channel is closed when ctx ends or the subscription is lost. A listener that falls far behind
	// misses events. The listener must not modify the event bodies.
	Listen(ctx context.Context, topic string) (<-chan []byte, error)
}

// RequestHandler returns the reply to one RPC request. ctx is cancelled when the caller stops
// waiting.
type RequestHandler func(ctx context.Context, request []byte) (reply []byte)

// RPCTransport delivers each request to one of any number of workers, at most once, and returns its
// reply.
type RPCTransport interface {
	// Call sends request to a worker that serves the RPC method name, and returns the reply to that
	// request only. If there is no worker, Call promptly returns ErrNoWorker.
	Call(ctx context.Context, name string, request []byte) ([]byte, error)

	// Serve handles calls to the RPC method name with handler h, up to concurrency at once, until
	// ctx ends or the subscription is lost. Serve calls ready once calls can be received, and
	// finishes the calls in progress before returning.
	Serve(ctx context.Context, name string, concurrency int, h RequestHandler, ready func()) error
}
