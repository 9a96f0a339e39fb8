// Package queuetest holds the contract tests that every queue back end must pass, and helpers for a
// back end's own tests.
package queuetest

import (
	"context"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// These are the queues on which the contract tests and each back end's own tests publish and
// consume.
var (
	DurableQueue       = queue.Spec{Name: "plain"}
	SecondDurableQueue = queue.Spec{Name: "other"}
	LossyQueue         = queue.Spec{Name: "lossy", IsLossy: true, SingleActiveConsumer: true}
)

// BrokerFactory creates empty storage for queues, and returns a function that opens a broker on it.
// The broker is ready, and is closed when the test ends.
type BrokerFactory func(t *testing.T) (open func() queue.Broker)

// RunContractTests runs every contract test against the brokers that newBackEnd provides.
func RunContractTests(t *testing.T, newBackEnd BrokerFactory) {
	for name, test := range map[string]func(*testing.T, queue.Broker){
		"bodies arrive whole and in order":               testBodiesArriveIntactAndInOrder,
		"prefetch bounds what is unacknowledged":         testPrefetchLimitsUnackedMessages,
		"unacknowledged messages are redelivered":        testUnackedMessagesAreRedelivered,
		"an old delivery cannot acknowledge a new one":   testStaleDeliveryCannotBeAcked,
		"a message outlasts 25 failed consumers":         testMessageSurvivesFailedConsumers,
		"consumers share a queue with no repeats":        testConsumersShareQueue,
		"a standby takes over a single queue":            testStandbyConsumerTakesOver,
		"only a lossy queue drops its oldest":            testOnlyLossyQueueDropsOldest,
		"peeking changes nothing":                        testPeekDoesNotConsume,
		"a subscription outlasts its call's context":     testSubscriptionSurvivesContextCancellation,
		"an oversized body is refused and harms nothing": testOversizedBodyIsRejected,
		"an ended context fails every call":              testCancelledContextFailsEveryMethod,
		"closing ends every subscription":                testCloseEndsSubscriptions,
		"events reach every listener in order":           testEventsReachEveryListener,
		"a stalled listener does not block others":       testStalledListenerDoesNotBlockOthers,
		"each caller gets its own reply":                 testEachCallerGetsOwnReply,
		"a call with no worker fails":                    testCallWithoutWorkerFails,
		"a late reply is dropped":                        testLateReplyIsDropped,
		"a worker keeps to its concurrency and drains":   testWorkerLimitsConcurrencyAndDrains,
		"a handler's context ends with the caller's":     testHandlerIsCancelledWithCaller,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newBackEnd(t)())
		})
	}
	t.Run("messages survive a broker restart", func(t *testing.T) {
		t.Parallel()
		testMessagesSurviveBrokerRestart(t, newBackEnd(t))
	})
}

// NewTestContext returns a context that is cancelled when the test ends, or after
// testenv.WaitTimeout.
func NewTestContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.WaitTimeout)
	t.Cleanup(cancel)
	return ctx
}

// Publish publishes bodies to q in order, and fails the test on an error.
func Publish(t testing.TB, b queue.Broker, q queue.Spec, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		must.NoError(t, b.Publish(NewTestContext(t), q, []byte(body)))
	}
}

// Consume subscribes to q until the test ends.
func Consume(t testing.TB, b queue.Broker, q queue.Spec, prefetch int) queue.Consumer {
	t.Helper()
	c, err := b.Consume(NewTestContext(t), q, prefetch)
	must.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// Receive returns the next value from ch, and fails the test if ch is closed or the wait times out.
func Receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	select {
	case v, open := <-ch:
		if !open {
			t.Fatal("the channel was closed")
		}
		return v
	case <-time.After(testenv.WaitTimeout):
		t.Fatal("timed out waiting for a value on the channel")
		panic("unreachable")
	}
}

// ExpectDeliveries requires that the next deliveries of c have these bodies, and returns the last
// delivery.
func ExpectDeliveries(t testing.TB, c queue.Consumer, bodies ...string) (last queue.Delivery) {
	t.Helper()
	for _, expected := range bodies {
		last = Receive(t, c.Deliveries())
		if string(last.Body) != expected {
			t.Fatalf("received %.40q, expected %.40q", last.Body, expected)
		}
	}
	return last
}

// WaitForQueueDepth waits until q has the expected number of waiting messages.
func WaitForQueueDepth(t testing.TB, b queue.Broker, q queue.Spec, expected int) {
	t.Helper()
	ctx := NewTestContext(t)
	testenv.WaitUntil(t, "the queue's depth", func() bool {
		load, err := b.GetStats(ctx, q)
		return err == nil && load.WaitingMessageCount == expected
	})
}

// WaitUntilClosed discards values from ch until it is closed, and fails the test on a timeout.
func WaitUntilClosed[T any](t testing.TB, ch <-chan T) {
	t.Helper()
	for timeout := time.After(testenv.WaitTimeout); ; {
		select {
		case _, open := <-ch:
			if !open {
				return
			}
		case <-timeout:
			t.Fatal("the channel stayed open")
		}
	}
}

// StartRPCWorker serves name with h in a goroutine, and waits until it is ready. The returned channel
// receives the result of Serve.
func StartRPCWorker(ctx context.Context, t testing.TB, b queue.Broker, name string, concurrency int, h queue.RequestHandler) <-chan error {
	t.Helper()
	ready, result := make(chan struct{}), make(chan error, 1)
	go func() { result <- b.Serve(ctx, name, concurrency, h, func() { close(ready) }) }()
	select {
	case <-ready:
	case err := <-result:
		t.Fatalf("the worker ended before it was ready: %v", err)
	}
	return result
}

// EchoHandler is an RPC handler that returns the request as the reply.
func EchoHandler(_ context.Context, request []byte) []byte { return request }

// ExpectEcho calls the RPC method name with request, and fails the test unless the reply equals
// request.
func ExpectEcho(t testing.TB, b queue.Broker, name, request string) {
	t.Helper()
	if reply, err := b.Call(NewTestContext(t), name, []byte(request)); err != nil || string(reply) != request {
		t.Errorf("asked %q, and got %q with error %v", request, reply, err)
	}
}
