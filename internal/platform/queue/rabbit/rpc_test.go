package rabbit

import (
	"context"
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/queue"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// fakeWorker is an RPC worker that sends only the messages that the test specifies.
type fakeWorker struct {
	t          *testing.T
	ch         *amqp.Channel
	queueName  string
	deliveries <-chan amqp.Delivery
}

func newFakeWorker(t *testing.T, url string) fakeWorker {
	ch := openExternalChannel(t, url)
	name := bindExternalQueue(t, ch, newRPCRoute("echo"), nil)
	return fakeWorker{t, ch, name, consumeQueue(t, ch, name)}
}

func (p fakeWorker) sendResponse(request amqp.Delivery, messageType, body string) {
	m := amqp.Publishing{Type: messageType, CorrelationId: request.CorrelationId, ReplyTo: p.queueName, Body: []byte(body)}
	must.NoError(p.t, p.ch.Publish("", request.ReplyTo, false, false, m))
}

// waitForRequest answers each worker discovery message with an offer until an RPC request arrives,
// and returns the request.
func (p fakeWorker) waitForRequest() amqp.Delivery {
	for {
		switch d := qt.Receive(p.t, p.deliveries); d.Type {
		case messageTypeWorkerDiscovery:
			p.sendResponse(d, messageTypeWorkerOffer, "")
		case messageTypeRequest:
			return d
		}
	}
}

type callResult struct {
	reply string
	err   error
}

func startEchoCall(ctx context.Context, b *Broker) <-chan callResult {
	done := make(chan callResult, 1)
	go func() {
		reply, err := b.Call(ctx, "echo", []byte("question"))
		done <- callResult{string(reply), err}
	}()
	return done
}

func TestCall_IgnoresLateOrUnknownReply(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	b, worker := openReadyBroker(t, url), newFakeWorker(t, url)
	ctx, cancel := context.WithCancel(qt.NewTestContext(t))
	first := startEchoCall(ctx, b)
	late := worker.waitForRequest()
	cancel()
	qt.Receive(t, first)

	second := startEchoCall(qt.NewTestContext(t), b)
	current := worker.waitForRequest()
	worker.sendResponse(late, messageTypeReply, "late")
	worker.sendResponse(amqp.Delivery{ReplyTo: current.ReplyTo, CorrelationId: "another"}, messageTypeReply, "foreign")
	worker.sendResponse(amqp.Delivery{ReplyTo: current.ReplyTo}, messageTypeReply, "nameless")
	worker.sendResponse(current, messageTypeReply, "right")
	worker.sendResponse(current, messageTypeReply, "repeated")
	if got := qt.Receive(t, second); got != (callResult{reply: "right"}) {
		t.Errorf("got %+v", got)
	}
}

func TestCall_RetriesDeclinedRequest(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	b, worker := openReadyBroker(t, url), newFakeWorker(t, url)
	done := startEchoCall(qt.NewTestContext(t), b)
	worker.sendResponse(worker.waitForRequest(), messageTypeRequestDeclined, "")
	again := worker.waitForRequest()
	worker.sendResponse(again, messageTypeReply, string(again.Body))
	if got := qt.Receive(t, done); got != (callResult{reply: "question"}) {
		t.Errorf("got %+v", got)
	}
}

func TestCall_FailsWithoutRetryWhenWorkerDies(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	b, worker := openReadyBroker(t, url), newFakeWorker(t, url)
	done := startEchoCall(qt.NewTestContext(t), b)
	worker.waitForRequest()
	qt.StartRPCWorker(t.Context(), t, b, "echo", 1, qt.EchoHandler)
	must.NoError(t, worker.ch.Close())
	if got := qt.Receive(t, done); !errors.Is(got.err, queue.ErrNoWorker) {
		t.Errorf("got %+v, expected ErrNoWorker", got)
	}
}

func TestCall_FailsWhenReplyIsLost(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	b, ctx := openReadyBroker(t, url), qt.NewTestContext(t)
	qt.StartRPCWorker(ctx, t, openReadyBroker(t, url), "echo", 1, func(context.Context, []byte) []byte {
		_ = b.callChannelPool.runWithChannel(ctx, nil, func(ch *pooledChannel, _ []byte) error { return ch.Close() }) // closing the channel invalidates the reply-to address
		return nil
	})
	if got := qt.Receive(t, startEchoCall(ctx, b)); got.err == nil || ctx.Err() != nil {
		t.Errorf("got %+v, expected a prompt failure", got)
	}
}

func TestCall_SkipsUnresponsiveWorker(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	newFakeWorker(t, url) // this worker never makes an offer
	b := openReadyBroker(t, url)
	qt.StartRPCWorker(t.Context(), t, b, "echo", 1, qt.EchoHandler)
	for range 10 {
		qt.ExpectEcho(t, b, "echo", "hello")
	}
}
