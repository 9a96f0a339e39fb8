// Package rabbit is the queue back end for RabbitMQ 4. docs/queue.md describes
// its exchanges and queues for other languages.
package rabbit

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// maxInflightPublishes is the number of messages that may await a confirm on one connection.
const maxInflightPublishes = 32

// A Broker is a queue.Broker on a RabbitMQ node or cluster.
type Broker struct {
	shutdownCtx       context.Context
	cancelShutdownCtx context.CancelCauseFunc
	backgroundTasks   sync.WaitGroup

	// RabbitMQ throttles or blocks a publisher by not reading from its whole connection. Each kind
	// of traffic therefore has its own connection, so that one blocked kind does not block the
	// others.
	durablePublishConnection    *managedConnection // publishes to the non-lossy queues
	bulkPublishConnection       *managedConnection // publishes to the bulk queues
	lossyAndRPCConnection       *managedConnection // publishes lossy messages, events and RPC
	externalCopyConnection      *managedConnection // publishes copies for external consumers
	queueConsumerConnection     *managedConnection // consumes from the durable queues
	eventAndRPCListenConnection *managedConnection // receives events and RPC requests

	durableChannelPool, lossyChannelPool, statsChannelPool *channelPool
	bulkChannelPool                                        *channelPool
	eventChannelPool, callChannelPool, replyChannelPool    *channelPool // one channel each, which preserves order

	pendingExternalCopies chan externalMessageCopy
	pendingCalls          sync.Map // correlation id to the waiting call's chan amqp.Delivery
	existenceByQueue      sync.Map // keyed by queue name; see getQueueExistence
	lastPublishFailure    atomic.Pointer[publishFailure]
}

var _ queue.Broker = (*Broker)(nil)

// Open returns a Broker for the cluster whose nodes are at urls, and fails only if a URL is
// invalid. The Broker connects in the background, and Ready returns an error until it has
// connected. predeclaredQueues are declared immediately, so that they are older than
// minQueueAgeToPublish by their first message.
func Open(urls []string, log *slog.Logger, predeclaredQueues ...queue.Spec) (*Broker, error) {
	nodes, err := parseNodeURLs(urls)
	if err != nil {
		return nil, err
	}
	shutdownCtx, shutdown := context.WithCancelCause(context.Background())
	b := &Broker{shutdownCtx: shutdownCtx, cancelShutdownCtx: shutdown, pendingExternalCopies: make(chan externalMessageCopy, maxPendingExternalCopies)}
	connect := func(name string) *managedConnection {
		l := newManagedConnection(shutdownCtx, name, nodes, log)
		b.backgroundTasks.Go(l.runReconnectLoop)
		return l
	}
	b.durablePublishConnection = connect("store")
	b.bulkPublishConnection = connect("bulk")
	b.lossyAndRPCConnection = connect("live")
	b.externalCopyConnection = connect("copying")
	b.queueConsumerConnection = connect("consume")
	b.eventAndRPCListenConnection = connect("listen")

	b.durableChannelPool = newChannelPool(b.durablePublishConnection, maxInflightPublishes, enablePublisherConfirms)
	b.bulkChannelPool = newChannelPool(b.bulkPublishConnection, maxInflightPublishes, enablePublisherConfirms)
	b.lossyChannelPool = newChannelPool(b.lossyAndRPCConnection, maxInflightPublishes, enablePublisherConfirms)
	b.statsChannelPool = newChannelPool(b.queueConsumerConnection, 1, nil)
	b.eventChannelPool = newChannelPool(b.lossyAndRPCConnection, 1, nil)
	b.callChannelPool = newChannelPool(b.lossyAndRPCConnection, 1, b.consumeResponses)
	b.replyChannelPool = newChannelPool(b.lossyAndRPCConnection, 1, nil)
	b.backgroundTasks.Go(func() { b.runExternalCopyPublisher(shutdownCtx) })
	for _, q := range predeclaredQueues {
		b.backgroundTasks.Go(func() { _, _ = b.GetStats(shutdownCtx, q) })
	}
	return b, nil
}

// Ready returns an error while a connection is down, the server has an alarm, or the server rejects
// messages. The server reports an alarm only after something is published.
func (b *Broker) Ready() error {
	for _, l := range []*managedConnection{b.durablePublishConnection, b.lossyAndRPCConnection, b.queueConsumerConnection, b.eventAndRPCListenConnection} {
		if err := l.getUnavailableError(); err != nil {
			return err
		}
	}
	return b.lastPublishFailure.Load().getErrorIfRecent()
}

// Close ends all of the Broker's subscriptions and connections, and waits for its background
// goroutines to exit.
func (b *Broker) Close() error {
	b.cancelShutdownCtx(queue.ErrClosed)
	b.backgroundTasks.Wait()
	return nil
}
