package faults

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/internal/platform/queue/rabbit"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/mongo"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/writer"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func connectToRabbitMQ(b *testing.B, url string) queue.Broker {
	broker, err := rabbit.Open([]string{url}, testenv.NewLogger(b), topology.StoreQueue)
	must.NoError(b, err)
	b.Cleanup(func() { broker.Close() })
	return broker
}

// encodeReadingsMessage returns the nth queue message of a series, with readingCount readings
// assigned round-robin to 100 devices.
func encodeReadingsMessage(n, readingCount int) []byte {
	var e envelope.Envelope
	for i := n * readingCount; i < (n+1)*readingCount; i++ {
		at := vitals.Now().TruncateToHour() + vitals.Time(i/100)
		e.Readings = append(e.Readings, vitals.Reading{
			Device: fmt.Sprint("bed-", i%100), Time: at, ReceivedAt: at, Values: []vitals.Value{{Measure: vitals.HeartRate, Number: generateNormalHeartRate()}},
		})
	}
	return e.Encode()
}

func publishToStoreQueue(b *testing.B, broker queue.Broker, messageCount int, encodeBody func(n int) []byte) {
	var publishing errgroup.Group
	publishing.SetLimit(16)
	for n := range messageCount {
		publishing.Go(func() error { return broker.Publish(b.Context(), topology.StoreQueue, encodeBody(n)) })
	}
	must.NoError(b, publishing.Wait())
}

// A readingCountingStore wraps a store, and adds the number of readings in each successful insert
// to readingCount.
type readingCountingStore struct {
	store.Store
	readingCount *atomic.Int64
}

func (s readingCountingStore) InsertChunks(ctx context.Context, chunks []store.Chunk) error {
	err := s.Store.InsertChunks(ctx, chunks)
	for i := 0; err == nil && i < len(chunks); i++ {
		s.readingCount.Add(int64(len(chunks[i].TimeOffsetsMillis)))
	}
	return err
}

// BenchmarkWriters_ScaleOut compares one writer with four. It throttles each writer's connection to
// MongoDB, so that the writer is the bottleneck instead of the machine's CPU.
func BenchmarkWriters_ScaleOut(b *testing.B) {
	for b.Loop() {
		one, four := measureQueueDrainTime(b, 1), measureQueueDrainTime(b, 4)
		b.ReportMetric(one.Seconds(), "s/one-writer")
		b.ReportMetric(four.Seconds(), "s/four-writers")
		b.ReportMetric(float64(one)/float64(four), "times-as-fast")
		if one < 3*four {
			b.Errorf("one writer took %v, and four took %v", one, four)
		}
	}
}

func measureQueueDrainTime(b *testing.B, writerCount int) time.Duration {
	const messages, perMessage, bytesPerSecond = 8192, 10, 80_000
	amqpURL, mongoURL := testenv.NewAMQPVirtualHost(b), testenv.NewMongoDatabase(b)
	publishToStoreQueue(b, connectToRabbitMQ(b, amqpURL), messages, func(n int) []byte { return encodeReadingsMessage(n, perMessage) })

	var stored atomic.Int64
	var idle []*writer.Writer
	for range writerCount {
		storeProxy, url := testenv.NewProxyForURL(b, mongoURL)
		db, err := mongo.Open(b.Context(), url, testenv.NewLogger(b))
		must.NoError(b, err)
		defer db.Close()
		storeProxy.Throttle(bytesPerSecond)
		idle = append(idle, writer.New(writer.Config{
			Broker: connectToRabbitMQ(b, amqpURL), Store: readingCountingStore{db, &stored}, Log: testenv.NewLogger(b), MetricsRegistry: prometheus.NewRegistry(),
		}))
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	startTime := time.Now()
	for _, w := range idle {
		running.Go(func() { _ = w.Run(ctx) }) // Run never returns an error
	}
	for last := int64(0); last < messages*perMessage; last = stored.Load() {
		testenv.WaitUntil(b, "a batch to be stored", func() bool { return stored.Load() > last })
	}
	return time.Since(startTime)
}

// BenchmarkStoreQueue_Throughput measures the throughput of the store queue when the consumer
// stores nothing.
func BenchmarkStoreQueue_Throughput(b *testing.B) {
	for _, readings := range []int{1, 100, 1000} {
		b.Run(fmt.Sprint(readings, " readings a message"), func(b *testing.B) {
			broker, body := connectToRabbitMQ(b, testenv.NewAMQPVirtualHost(b)), encodeReadingsMessage(0, readings)
			c := qt.Consume(b, broker, topology.StoreQueue, 256)
			publishAndConsume := func(messages int) {
				var consuming errgroup.Group
				consuming.Go(func() (err error) {
					for n := 0; n < messages && err == nil; n++ {
						err = c.Ack(<-c.Deliveries())
					}
					return err
				})
				publishToStoreQueue(b, broker, messages, func(int) []byte { return body })
				must.NoError(b, consuming.Wait())
			}
			const messages = 200
			publishAndConsume(1) // warm-up, since a new queue is slow at first
			for b.Loop() {
				publishAndConsume(messages)
			}
			b.ReportMetric(float64(b.N*messages*readings)/b.Elapsed().Seconds(), "readings/s")
		})
	}
}
