package writer

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errStoreDown = errors.New("the store is down")

// A faultyStore wraps a store to inject errors. Ping and InsertChunks return errStoreDown while
// isDown is set, and InsertChunks returns store.ErrUnstorable for chunks of the device with the id
// "poison".
type faultyStore struct {
	store.Store
	isDown                                  atomic.Bool
	successfulInsertCount, outageErrorCount atomic.Int64
}

func (s *faultyStore) Ping(context.Context) error {
	if s.isDown.Load() {
		s.outageErrorCount.Add(1)
		return errStoreDown
	}
	return nil
}

func (s *faultyStore) InsertChunks(ctx context.Context, chunks []store.Chunk) error {
	if err := s.Ping(ctx); err != nil {
		return err
	}
	if slices.ContainsFunc(chunks, func(c store.Chunk) bool { return c.Device == "poison" }) {
		return store.ErrUnstorable
	}
	s.successfulInsertCount.Add(1)
	return s.Store.InsertChunks(ctx, chunks)
}

// A spyBroker counts acknowledgements, and records its most recent consumer.
type spyBroker struct {
	queue.Broker
	ackCount       atomic.Int64
	latestConsumer atomic.Pointer[spyConsumer]
}

type spyConsumer struct {
	queue.Consumer
	ackCount *atomic.Int64
}

func (b *spyBroker) Consume(ctx context.Context, q queue.Spec, prefetch int) (queue.Consumer, error) {
	c, err := b.Broker.Consume(ctx, q, prefetch)
	if err != nil {
		return nil, err
	}
	watched := &spyConsumer{c, &b.ackCount}
	b.latestConsumer.Store(watched)
	return watched, nil
}

func (c *spyConsumer) Ack(d queue.Delivery) error {
	defer c.ackCount.Add(1)
	return c.Consumer.Ack(d)
}

// A writerFixture holds the embedded queue and the fault-injecting store that are shared by every
// Writer that one test starts.
type writerFixture struct {
	t             *testing.T
	broker        *spyBroker
	db            *faultyStore
	entryHandlers map[string]EntryHandler
	metrics       *prometheus.Registry // of the most recently started writer
}

func newWriterFixture(t *testing.T, db store.Store) *writerFixture {
	broker, err := embedded.Open(filepath.Join(t.TempDir(), "queue.db"), testenv.NewLogger(t))
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, broker.Close()) })
	return &writerFixture{t: t, broker: &spyBroker{Broker: broker}, db: &faultyStore{Store: db}}
}

// startWriter runs a writer until stop is called or the test ends.
func (r *writerFixture) startWriter() (w *Writer, stop func()) {
	r.metrics = prometheus.NewRegistry()
	w = New(Config{Broker: r.broker, Store: r.db, EntryHandlersByKind: r.entryHandlers, Log: testenv.NewLogger(r.t), MetricsRegistry: r.metrics})
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- w.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must.NoError(r.t, qt.Receive(r.t, done))
	})
	r.t.Cleanup(stop)
	return w, stop
}

func (r *writerFixture) publishEnvelopes(envelopes ...envelope.Envelope) {
	for _, e := range envelopes {
		qt.Publish(r.t, r.broker, topology.StoreQueue, string(e.Encode()))
	}
}

var baseReadingTime = vitals.Now().TruncateToHour() - 1_800_000

func newHeartRateReading(deviceID string, offsetSeconds int) vitals.Reading {
	at := baseReadingTime + vitals.Time(1000*offsetSeconds)
	return vitals.Reading{Device: deviceID, Time: at, ReceivedAt: at, Values: []vitals.Value{{Measure: vitals.HeartRate, Number: 72}}}
}

func newEnvelope(readings ...vitals.Reading) envelope.Envelope {
	return envelope.Envelope{Readings: readings}
}

// countStoredReadings counts the readings in the history of the device "d".
func (r *writerFixture) countStoredReadings() int {
	page, err := history.New(r.db).ReadPage(r.t.Context(), history.Query{
		DeviceSpans: []history.DeviceSpan{{Device: "d", Span: vitals.AllTime}}, MeasurementSpan: vitals.AllTime,
	})
	must.NoError(r.t, err)
	return len(page.Items)
}

func (r *writerFixture) waitUntil(description string, done func() bool) {
	r.t.Helper()
	testenv.WaitUntil(r.t, description, done)
}

// sumMetricSeries returns the total of all series of the counter or gauge metricName, for the most
// recently started writer.
func (r *writerFixture) sumMetricSeries(metricName string) (sum float64) {
	families, err := r.metrics.Gather()
	must.NoError(r.t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == metricName {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return sum
}
