package rabbit

import (
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/queue"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// openExternalChannel opens an AMQP channel on a separate connection, as an external program would.
func openExternalChannel(t *testing.T, url string) *amqp.Channel {
	conn, err := amqp.Dial(url)
	must.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	must.NoError(t, err)
	return ch
}

// bindExternalQueue declares a temporary queue with args, binds it to the route source, and returns
// the queue's name.
func bindExternalQueue(t *testing.T, ch *amqp.Channel, source route, args amqp.Table) string {
	pooled := pooledChannel{Channel: ch, declaredExchanges: map[string]bool{}}
	must.NoError(t, pooled.declareExchange(source.exchange))
	q, err := ch.QueueDeclare("", false, true, true, false, args)
	must.NoError(t, err)
	must.NoError(t, ch.QueueBind(q.Name, source.routingKey, source.exchange, false, nil))
	return q.Name
}

func consumeQueue(t *testing.T, ch *amqp.Channel, name string) <-chan amqp.Delivery {
	deliveries, err := ch.Consume(name, "", true, false, false, false, nil)
	must.NoError(t, err)
	return deliveries
}

func TestPublish_RedeclaresDeletedQueueWithoutLosingConfirmedMessages(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	b, other, ctx := openReadyBroker(t, url), openExternalChannel(t, url), qt.NewTestContext(t)
	bindExternalQueue(t, other, newExternalCopyRoute(qt.LossyQueue), nil)
	log := testenv.NewLogger(t)
	const publishers = 16
	for _, q := range []queue.Spec{qt.DurableQueue, qt.LossyQueue} {
		for range 2 { // in the second iteration, the queue is cached as existing
			var publishing sync.WaitGroup
			for range publishers {
				publishing.Go(func() {
					// Retry, because RabbitMQ rejects messages while another channel is declaring
					// the queue.
					if err := retry.Do(ctx, log, "publish", func() error { return b.Publish(ctx, q, []byte("a")) }); err != nil {
						t.Error(err)
					}
				})
			}
			publishing.Wait()
			messageCount, err := other.QueueDelete(amqpNamePrefix+q.Name, false, false, false)
			if err != nil || messageCount < publishers {
				t.Fatalf("%s held %d of %d confirmed messages; error %v", q.Name, messageCount, publishers, err)
			}
		}
	}
}

func TestConsume_EndsWhenQueueIsDeleted(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	b := openReadyBroker(t, url)
	c := qt.Consume(t, b, qt.DurableQueue, 1)
	_, err := openExternalChannel(t, url).QueueDelete(amqpNamePrefix+qt.DurableQueue.Name, false, false, false)
	must.NoError(t, err)
	qt.WaitUntilClosed(t, c.Deliveries())
	c = qt.Consume(t, b, qt.DurableQueue, 1)
	qt.Publish(t, b, qt.DurableQueue, "a")
	qt.ExpectDeliveries(t, c, "a")
}

func TestPublish_FullStoreQueueRejectsWithoutDropping(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	testenv.CallRabbitAdminAPI(t, http.MethodPut, "policies/"+path.Base(url)+"/limit", `{"pattern":"plain","definition":{"max-length":3}}`)
	b := openReadyBroker(t, url)
	var confirmed []string
	var err error
	for err == nil && len(confirmed) < 100 {
		body := strconv.Itoa(len(confirmed))
		if err = b.Publish(qt.NewTestContext(t), qt.DurableQueue, []byte(body)); err == nil {
			confirmed = append(confirmed, body)
		}
	}
	if !errors.Is(err, errPublishRejected) || !errors.Is(b.Ready(), errPublishRejected) {
		t.Fatalf("Publish returned %v and Ready %v", err, b.Ready())
	}
	c := qt.Consume(t, b, qt.DurableQueue, 100)
	must.NoError(t, c.Ack(qt.ExpectDeliveries(t, c, confirmed...)))
	testenv.WaitUntil(t, "the queue to accept a message", func() bool { return b.Publish(t.Context(), qt.DurableQueue, nil) == nil })
	must.NoError(t, b.Ready())
}

func TestPublish_SendsCopiesAndIgnoresFullExternalQueue(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	b, other := openReadyBroker(t, url), openExternalChannel(t, url)
	bindExternalQueue(t, other, newExternalCopyRoute(qt.LossyQueue), amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	copies := consumeQueue(t, other, bindExternalQueue(t, other, newExternalCopyRoute(qt.LossyQueue), nil))
	qt.Publish(t, b, qt.LossyQueue, "a", "b")
	for _, expected := range []string{"a", "b"} {
		if got := qt.Receive(t, copies).Body; string(got) != expected {
			t.Errorf("the copy is %q, expected %q", got, expected)
		}
	}
	qt.ExpectDeliveries(t, qt.Consume(t, b, qt.LossyQueue, 2), "a", "b")
}

func TestQueues_ArePrefixedAndEitherReplicatedOrBounded(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	b := openReadyBroker(t, url)
	for _, q := range []queue.Spec{qt.DurableQueue, qt.LossyQueue, qt.SecondDurableQueue} {
		qt.Publish(t, b, q, "a")
	}
	_, err := b.Listen(t.Context(), "news")
	must.NoError(t, err)
	qt.StartRPCWorker(t.Context(), t, b, "echo", 1, qt.EchoHandler)

	var queues []struct {
		Name, Type         string
		Durable, Exclusive bool
		Arguments          map[string]any
	}
	must.NoError(t, json.Unmarshal(testenv.CallRabbitAdminAPI(t, http.MethodGet, "queues/"+path.Base(url), ""), &queues))
	if len(queues) != 5 {
		t.Errorf("found %d queues, expected 5", len(queues))
	}
	for _, q := range queues {
		kept := q.Type == "quorum" && q.Durable && q.Arguments["x-delivery-limit"] == -1.0 && q.Arguments["x-message-ttl"] == nil
		live := q.Exclusive && q.Arguments["x-max-length-bytes"] != nil
		if !strings.HasPrefix(q.Name, "wardwire.") || kept == live {
			t.Errorf("found %+v", q)
		}
	}
}

func TestRoute_InvalidNameIsRejectedWithoutEndingSubscriptions(t *testing.T) {
	t.Parallel()
	b, ctx := openReadyBroker(t, testenv.NewAMQPVirtualHost(t)), qt.NewTestContext(t)
	longest := strings.Repeat("é", 100)
	events, err := b.Listen(ctx, longest)
	must.NoError(t, err)
	for _, name := range []string{longest + longest, "two\nlines", "\xff"} {
		_, listenErr := b.Listen(ctx, name)
		_, callErr := b.Call(ctx, name, nil)
		if listenErr == nil || callErr == nil || b.Broadcast(ctx, name, nil) == nil {
			t.Errorf("%.20q was accepted", name)
		}
	}
	must.NoError(t, b.Broadcast(ctx, longest, nil))
	qt.Receive(t, events)
}

func TestDeclareQueue_RedeclarationWaitsForDelayAndMinAge(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	writer, hub := openReadyBroker(t, url), openReadyBroker(t, url)
	c := qt.Consume(t, writer, qt.DurableQueue, 1)
	qt.Publish(t, hub, qt.DurableQueue, "a")
	startTime := time.Now()
	_, err := openExternalChannel(t, url).QueueDelete(amqpNamePrefix+qt.DurableQueue.Name, false, false, false)
	must.NoError(t, err)
	for open := true; open; { // until the subscription ends
		_, open = <-c.Deliveries()
	}
	qt.Consume(t, writer, qt.DurableQueue, 1)
	if elapsed := time.Since(startTime); elapsed < deletedQueueRedeclareDelay {
		t.Errorf("the queue was back after %v, before a hub could miss it", elapsed)
	}

	_, err = openExternalChannel(t, url).QueueDelete(amqpNamePrefix+qt.DurableQueue.Name, false, false, false)
	must.NoError(t, err)
	startTime = time.Now()
	qt.Publish(t, hub, qt.DurableQueue, "b")
	if elapsed := time.Since(startTime); elapsed < deletedQueueRedeclareDelay+minQueueAgeToPublish {
		t.Errorf("a message was confirmed after only %v", elapsed)
	}
}

func TestDirectExchange_CannotBeDeleted(t *testing.T) {
	t.Parallel()
	url := testenv.NewAMQPVirtualHost(t)
	b := openReadyBroker(t, url)
	events, err := b.Listen(t.Context(), "news")
	must.NoError(t, err)
	qt.StartRPCWorker(t.Context(), t, b, "echo", 1, qt.EchoHandler)
	for _, r := range []route{newEventRoute("news"), newRPCRoute("echo")} {
		if openExternalChannel(t, url).ExchangeDelete(r.exchange, false, false) == nil {
			t.Errorf("%s was deleted", r.exchange)
		}
	}
	must.NoError(t, b.Broadcast(t.Context(), "news", nil))
	qt.Receive(t, events)
	_, err = b.Call(qt.NewTestContext(t), "echo", nil)
	must.NoError(t, err)
}
