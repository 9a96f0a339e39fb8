package writer

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/pipeline/watermark"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/internal/platform/queue/rabbit"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func runOnEmbeddedAndRabbitBrokers(t *testing.T, test func(*testing.T, queue.Broker)) {
	run := func(t *testing.T, b queue.Broker, err error) {
		must.NoError(t, err)
		t.Cleanup(func() { b.Close() })
		testenv.WaitUntil(t, "the queue", func() bool { return b.Ready() == nil })
		test(t, b)
	}
	t.Run("embedded", func(t *testing.T) {
		b, err := embedded.Open(filepath.Join(t.TempDir(), "queue.db"), testenv.NewLogger(t))
		run(t, b, err)
	})
	t.Run("rabbit", func(t *testing.T) {
		b, err := rabbit.Open([]string{testenv.NewAMQPVirtualHost(t)}, testenv.NewLogger(t))
		run(t, b, err)
	})
}

func TestStoreQueueFlush_WaitsForUnacknowledgedOlderMessage(t *testing.T) {
	runOnEmbeddedAndRabbitBrokers(t, func(t *testing.T, b queue.Broker) {
		db, now := storetest.OpenSQLite(t), vitals.Now()
		reading := vitals.Reading{Device: "held", Time: now, ReceivedAt: now, Values: []vitals.Value{{Measure: vitals.HeartRate, Number: 70}}}
		stalledConsumer := qt.Consume(t, b, topology.StoreQueue, 1)
		must.NoError(t, b.Publish(t.Context(), topology.StoreQueue, envelope.Envelope{Readings: []vitals.Reading{reading}}.Encode()))
		qt.Receive(t, stalledConsumer.Deliveries())

		ctx, stop := context.WithCancel(qt.NewTestContext(t))
		var writers sync.WaitGroup
		defer writers.Wait()
		defer stop()
		for range 2 {
			w := New(Config{Broker: b, Store: db, Log: testenv.NewLogger(t), MetricsRegistry: prometheus.NewRegistry()})
			writers.Go(func() { _ = w.Run(ctx) })
		}
		replies, err := b.Listen(ctx, topology.FlushMarkerReplyTopic)
		must.NoError(t, err)
		flushed := make(chan error, 1)
		go func() { flushed <- watermark.FlushStoreQueue(ctx, b) }()
		for range 30 { // the two running writers keep replying to markers
			select {
			case <-replies:
			case err := <-flushed:
				t.Fatalf("the flush ended while a message was held: %v", err)
			}
		}

		must.NoError(t, stalledConsumer.Close())
		must.NoError(t, qt.Receive(t, flushed))
		chunks, err := db.ReadChunks(ctx, store.ChunkQuery{Device: "held", HourStartRange: vitals.AllTime})
		if len(chunks) == 0 {
			t.Errorf("the flush ended before the reading was stored: %v", err)
		}
	})
}

func TestStoreQueueFlush_FailsWhenNoWriterIsRunning(t *testing.T) {
	b, err := embedded.Open(filepath.Join(t.TempDir(), "queue.db"), testenv.NewLogger(t))
	must.NoError(t, err)
	defer b.Close()
	testenv.WaitUntil(t, "Flush to report that no writer is running", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		err := watermark.FlushStoreQueue(ctx, b)
		if err == nil {
			t.Fatal("the flush succeeded")
		}
		return strings.Contains(err.Error(), "no writer")
	})
}

func TestBrokerPeek_ReturnsParkedMessagesWithoutRemovingThem(t *testing.T) {
	runOnEmbeddedAndRabbitBrokers(t, func(t *testing.T, b queue.Broker) {
		expected := []string{"a", "", "c"}
		qt.Publish(t, b, topology.ParkedQueue, expected...)
		var got []string
		must.NoError(t, b.Peek(t.Context(), topology.ParkedQueue, func(body []byte) error {
			got = append(got, string(body))
			return nil
		}))
		if !slices.Equal(got, expected) {
			t.Errorf("Peek returned %q", got)
		}
		testenv.WaitUntil(t, "the messages to be back", func() bool {
			load, _ := b.GetStats(t.Context(), topology.ParkedQueue)
			return load == queue.Stats{WaitingMessageCount: len(expected)}
		})
		qt.ExpectDeliveries(t, qt.Consume(t, b, topology.ParkedQueue, len(expected)), expected...)
	})
}
