package rabbit

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// maxPendingRPCJobsPerWorker limits the unanswered calls that one worker holds. At the limit the
// worker accepts no new calls, and callers keep repeating their discovery messages.
const maxPendingRPCJobsPerWorker = 4096

// Serve handles calls to methodName with handler, up to concurrency at once, until ctx ends or the
// connection is lost. It finishes the calls in progress before it returns.
func (b *Broker) Serve(ctx context.Context, methodName string, concurrency int, handler queue.RequestHandler, onSubscribed func()) error {
	from := newRPCRoute(methodName)
	sub, queueName, err := b.subscribeToRoute(ctx, from)
	if err != nil {
		return err
	}
	defer sub.Close()
	w := &rpcWorker{
		replyChannelPool: b.replyChannelPool, queueName: queueName, deliveries: sub.deliveries, handler: handler,
		semaphore:           make(chan struct{}, max(concurrency, 1)),
		jobsByCorrelationID: map[string]rpcJob{},
		finishedJobIDs:      make(chan string),
	}
	var stop context.CancelFunc
	w.acceptCallsCtx, stop = context.WithCancel(ctx)
	defer stop()
	onSubscribed()
	for w.deliveries != nil && ctx.Err() == nil {
		w.processNextEvent(ctx.Done())
	}
	stop()

	// Unbind the worker's queue to stop new calls, but do not delete it, so that calls in progress
	// can still reach the worker. An unbind error means that the queue no longer exists, and is
	// ignored.
	_ = sub.QueueUnbind(queueName, from.routingKey, from.exchange, nil)
	for len(w.jobsByCorrelationID) > 0 {
		w.processNextEvent(nil)
	}
	_ = sub.Cancel(amqpConsumerTag, false)
	for w.deliveries != nil {
		w.processNextEvent(nil)
	}
	if ctx.Err() == nil {
		return fmt.Errorf("serve %s: %w", methodName, errConnectionLost)
	}
	return nil
}

// rpcWorker holds the state of one call to Broker.Serve. Only the goroutine that runs Serve
// accesses deliveries and jobsByCorrelationID.
type rpcWorker struct {
	replyChannelPool *channelPool
	queueName        string
	handler          queue.RequestHandler
	acceptCallsCtx   context.Context // cancelled when no more calls may start
	semaphore        chan struct{}

	deliveries          <-chan amqp.Delivery // nil once the subscription has ended
	jobsByCorrelationID map[string]rpcJob    // keyed by correlation id
	finishedJobIDs      chan string
}

// rpcJob is an RPC request or a worker discovery message that a worker has received and not yet
// answered.
type rpcJob struct {
	cancel         context.CancelFunc
	keepaliveTimer *time.Timer // cancels the job if the caller's keepalives stop
}

// processNextEvent waits for and handles one delivery or one finished job, or returns when stop is
// closed.
func (w *rpcWorker) processNextEvent(stop <-chan struct{}) {
	select {
	case d, open := <-w.deliveries:
		if open {
			w.handleDelivery(d)
		} else {
			w.deliveries = nil
		}
	case id := <-w.finishedJobIDs:
		delete(w.jobsByCorrelationID, id)
	case <-stop:
	}
}

func (w *rpcWorker) handleDelivery(d amqp.Delivery) {
	j, known := w.jobsByCorrelationID[d.CorrelationId]
	switch {
	case known && d.Type == messageTypeCancel:
		j.cancel()
	case known:
		j.keepaliveTimer.Reset(peerSilenceTimeout)
	case d.Type == messageTypeKeepalive:
		w.sendResponse(d, messageTypeUnknownCorrelationID, nil)
	case d.Type != messageTypeWorkerDiscovery && d.Type != messageTypeRequest:
	case w.acceptCallsCtx.Err() != nil || len(w.jobsByCorrelationID) >= maxPendingRPCJobsPerWorker:
		w.declineRequest(d)
	default:
		ctx, cancel := context.WithCancel(context.WithoutCancel(w.acceptCallsCtx))
		j = rpcJob{cancel, time.AfterFunc(peerSilenceTimeout, cancel)}
		w.jobsByCorrelationID[d.CorrelationId] = j
		go func() {
			w.runJob(ctx, d)
			j.keepaliveTimer.Stop()
			cancel()
			w.finishedJobIDs <- d.CorrelationId
		}()
	}
}

// runJob waits for a free concurrency slot and then responds to the delivery d. A worker discovery
// message gets an offer, and a request gets the handler's result.
func (w *rpcWorker) runJob(ctx context.Context, d amqp.Delivery) {
	select {
	case w.semaphore <- struct{}{}:
	case <-w.acceptCallsCtx.Done():
		w.declineRequest(d)
		return
	case <-ctx.Done():
		return
	}
	messageType, result := messageTypeWorkerOffer, []byte(nil)
	if d.Type == messageTypeRequest {
		messageType, result = messageTypeReply, w.handler(ctx, d.Body)
	}
	<-w.semaphore
	switch {
	case ctx.Err() != nil: // the handler may have been cancelled
	case len(result) > queue.MaxBodyBytes:
		w.sendResponse(d, messageTypeReplyTooLarge, nil)
	default:
		w.sendResponse(d, messageType, result)
	}
}

// declineRequest responds with messageTypeRequestDeclined if the delivery d is a request. A worker
// discovery message gets no response, since another worker may still send an offer.
func (w *rpcWorker) declineRequest(d amqp.Delivery) {
	if d.Type == messageTypeRequest {
		w.sendResponse(d, messageTypeRequestDeclined, nil)
	}
}

// sendResponse publishes a response to the sender of delivery. It does not retry: the caller's next
// keepalive detects a lost response.
func (w *rpcWorker) sendResponse(delivery amqp.Delivery, messageType string, body []byte) {
	ctx, cancel := context.WithTimeout(context.Background(), peerSilenceTimeout)
	defer cancel()
	m := amqp.Publishing{Type: messageType, CorrelationId: delivery.CorrelationId, ReplyTo: w.queueName, Body: body}
	_ = w.replyChannelPool.publishUnconfirmed(ctx, newQueueRoute(delivery.ReplyTo), false, m)
}
