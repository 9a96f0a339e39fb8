package queuetest

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func testBodiesArriveIntactAndInOrder(t *testing.T, b queue.Broker) {
	bodies := []string{"first", "", "\x00\xff\x00", strings.Repeat("large", 300_000), "last"}
	Publish(t, b, SecondDurableQueue, "elsewhere")
	Publish(t, b, DurableQueue, bodies...)
	WaitForQueueDepth(t, b, DurableQueue, len(bodies))
	ExpectDeliveries(t, Consume(t, b, DurableQueue, 10), bodies...)
	WaitForQueueDepth(t, b, DurableQueue, 0)
	WaitForQueueDepth(t, b, SecondDurableQueue, 1)
}

func testPrefetchLimitsUnackedMessages(t *testing.T, b queue.Broker) {
	c := Consume(t, b, DurableQueue, 2)
	Publish(t, b, DurableQueue, "a", "b", "c", "d", "e")
	last := ExpectDeliveries(t, c, "a", "b")
	WaitForQueueDepth(t, b, DurableQueue, 3)
	must.NoError(t, c.Ack(last))
	ExpectDeliveries(t, c, "c", "d")
	WaitForQueueDepth(t, b, DurableQueue, 1)
}

func testUnackedMessagesAreRedelivered(t *testing.T, b queue.Broker) {
	Publish(t, b, DurableQueue, "a", "b", "c", "d", "e")
	c := Consume(t, b, DurableQueue, 4)
	second := ExpectDeliveries(t, c, "a", "b")
	ExpectDeliveries(t, c, "c")
	must.NoError(t, c.Ack(second))
	must.NoError(t, c.Ack(second)) // a repeated Ack has no effect
	must.NoError(t, c.Close())
	WaitUntilClosed(t, c.Deliveries())
	WaitForQueueDepth(t, b, DurableQueue, 3)
	ExpectDeliveries(t, Consume(t, b, DurableQueue, 4), "c", "d", "e")
}

func testStaleDeliveryCannotBeAcked(t *testing.T, b queue.Broker) {
	Publish(t, b, DurableQueue, "a")
	first := Consume(t, b, DurableQueue, 1)
	old := ExpectDeliveries(t, first, "a")
	must.NoError(t, first.Close())
	second := Consume(t, b, DurableQueue, 1)
	ExpectDeliveries(t, second, "a")
	if first.Ack(old) == nil || second.Ack(old) == nil {
		t.Error("an old delivery was acknowledged")
	}
	must.NoError(t, second.Close())
	WaitForQueueDepth(t, b, DurableQueue, 1)
}

func testMessageSurvivesFailedConsumers(t *testing.T, b queue.Broker) {
	Publish(t, b, DurableQueue, "hard")
	for range 26 {
		c := Consume(t, b, DurableQueue, 1)
		ExpectDeliveries(t, c, "hard")
		must.NoError(t, c.Close())
	}
}

func testConsumersShareQueue(t *testing.T, b queue.Broker) {
	const publishers, messagesPerPublisher = 20, 10
	ctx := NewTestContext(t)
	received := make(chan string, 2*publishers*messagesPerPublisher)
	for range 3 {
		c := Consume(t, b, DurableQueue, 5)
		go func() {
			for d := range c.Deliveries() {
				if c.Ack(d) == nil {
					received <- string(d.Body)
				}
			}
		}()
	}
	var publishing sync.WaitGroup
	for p := range publishers {
		publishing.Go(func() {
			for i := range messagesPerPublisher {
				if err := b.Publish(ctx, DurableQueue, []byte(strconv.Itoa(p*messagesPerPublisher+i))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	publishing.Wait()
	seen := map[string]bool{}
	for range publishers * messagesPerPublisher {
		seen[Receive(t, received)] = true
	}
	if len(seen) != publishers*messagesPerPublisher {
		t.Errorf("%d different messages arrived, expected %d", len(seen), publishers*messagesPerPublisher)
	}
}

func testStandbyConsumerTakesOver(t *testing.T, b queue.Broker) {
	active := Consume(t, b, LossyQueue, 2)
	Publish(t, b, LossyQueue, "a")
	must.NoError(t, active.Ack(ExpectDeliveries(t, active, "a")))
	standby := Consume(t, b, LossyQueue, 2)
	Publish(t, b, LossyQueue, "b", "c", "d")
	ExpectDeliveries(t, active, "b", "c")
	WaitForQueueDepth(t, b, LossyQueue, 1)
	must.NoError(t, active.Close())
	must.NoError(t, standby.Ack(ExpectDeliveries(t, standby, "b", "c")))
	ExpectDeliveries(t, standby, "d")
}

func testOnlyLossyQueueDropsOldest(t *testing.T, b queue.Broker) {
	const size = 4 << 20
	const maxMessageCount = queue.MaxLossyQueueBytes / size
	body := make([]byte, size)
	for i := range byte(maxMessageCount + 2) {
		body[0] = i
		must.NoError(t, b.Publish(NewTestContext(t), LossyQueue, body))
		must.NoError(t, b.Publish(NewTestContext(t), DurableQueue, body))
	}
	WaitForQueueDepth(t, b, LossyQueue, maxMessageCount)
	WaitForQueueDepth(t, b, DurableQueue, maxMessageCount+2)
	for q, expected := range map[queue.Spec]byte{LossyQueue: 2, DurableQueue: 0} {
		if got := Receive(t, Consume(t, b, q, 1).Deliveries()).Body[0]; got != expected {
			t.Errorf("the %s queue begins at message %d, expected %d", q.Name, got, expected)
		}
	}
}

func testPeekDoesNotConsume(t *testing.T, b queue.Broker) {
	Publish(t, b, SecondDurableQueue, "a", "b", "c")
	var seen string
	must.NoError(t, b.Peek(NewTestContext(t), SecondDurableQueue, func(body []byte) error {
		seen += string(body)
		return nil
	}))
	if seen != "abc" {
		t.Errorf("Peek visited %q", seen)
	}
	WaitForQueueDepth(t, b, SecondDurableQueue, 3)
	ExpectDeliveries(t, Consume(t, b, SecondDurableQueue, 2), "a", "b")
	if load, err := b.GetStats(NewTestContext(t), SecondDurableQueue); err != nil || load != (queue.Stats{WaitingMessageCount: 1, ConsumerCount: 1}) {
		t.Errorf("the load is %+v, with error %v", load, err)
	}
}

func testSubscriptionSurvivesContextCancellation(t *testing.T, b queue.Broker) {
	ctx, cancel := context.WithCancel(NewTestContext(t))
	c, err := b.Consume(ctx, DurableQueue, 1)
	cancel()
	must.NoError(t, err)
	Publish(t, b, DurableQueue, "a")
	must.NoError(t, c.Ack(ExpectDeliveries(t, c, "a")))
}

func testMessagesSurviveBrokerRestart(t *testing.T, open func() queue.Broker) {
	b := open()
	for _, q := range []queue.Spec{DurableQueue, LossyQueue} {
		Publish(t, b, q, "a", "b", "c")
		c := Consume(t, b, q, 3)
		first := ExpectDeliveries(t, c, "a")
		ExpectDeliveries(t, c, "b", "c")
		must.NoError(t, c.Ack(first))
	}
	must.NoError(t, b.Close())

	b = open()
	for _, q := range []queue.Spec{DurableQueue, LossyQueue} {
		WaitForQueueDepth(t, b, q, 2)
		Publish(t, b, q, "d")
		ExpectDeliveries(t, Consume(t, b, q, 3), "b", "c", "d")
	}
}

// callEverySendMethod calls each method of b that sends a body, and returns the errors by method
// name.
func callEverySendMethod(ctx context.Context, b queue.Broker, body []byte) map[string]error {
	_, callErr := b.Call(ctx, "echo", body)
	return map[string]error{
		"Publish":   b.Publish(ctx, DurableQueue, body),
		"Broadcast": b.Broadcast(ctx, "news", body),
		"Call":      callErr,
	}
}

// callEveryMethod is like callEverySendMethod, but also calls the methods that send no body.
func callEveryMethod(ctx context.Context, b queue.Broker) map[string]error {
	errs := callEverySendMethod(ctx, b, []byte("a"))
	_, errs["Consume"] = b.Consume(ctx, DurableQueue, 1)
	_, errs["Load"] = b.GetStats(ctx, DurableQueue)
	_, errs["Listen"] = b.Listen(ctx, "news")
	errs["Serve"] = b.Serve(ctx, "echo", 1, EchoHandler, func() {})
	return errs
}

func expectErrors(t *testing.T, errs map[string]error, expected error) {
	t.Helper()
	for call, err := range errs {
		if !errors.Is(err, expected) {
			t.Errorf("%s returned %v, expected %v", call, err, expected)
		}
	}
}

func testOversizedBodyIsRejected(t *testing.T, b queue.Broker) {
	ctx, huge := NewTestContext(t), make([]byte, queue.MaxBodyBytes+1)
	StartRPCWorker(ctx, t, b, "huge", 1, func(context.Context, []byte) []byte { return huge })
	errs := callEverySendMethod(ctx, b, huge)
	_, errs["a reply"] = b.Call(ctx, "huge", nil)
	expectErrors(t, errs, queue.ErrTooLarge)
	must.NoError(t, b.Publish(ctx, DurableQueue, huge[:queue.MaxBodyBytes]))
	WaitForQueueDepth(t, b, DurableQueue, 1)
}

func testCancelledContextFailsEveryMethod(t *testing.T, b queue.Broker) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	expectErrors(t, callEveryMethod(ctx, b), context.Canceled)
}

func testCloseEndsSubscriptions(t *testing.T, b queue.Broker) {
	ctx := NewTestContext(t)
	c := Consume(t, b, DurableQueue, 1)
	events, err := b.Listen(ctx, "news")
	must.NoError(t, err)
	served := StartRPCWorker(ctx, t, b, "echo", 1, EchoHandler)
	must.NoError(t, b.Close())

	WaitUntilClosed(t, c.Deliveries())
	WaitUntilClosed(t, events)
	if Receive(t, served) == nil {
		t.Error("the worker did not report its end")
	}
	testenv.WaitUntil(t, "Ready to fail", func() bool { return b.Ready() != nil })
	expectErrors(t, callEveryMethod(ctx, b), queue.ErrClosed)
}
