package writer

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/metrics"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/vitals"
)

// queueDepthQueryTimeout limits how long a metrics scrape waits for an unreachable queue.
const queueDepthQueryTimeout = time.Second

type writerMetrics struct {
	storedReadingsCounter, parkedMessagesCounter, mergedDeviceHoursCounter prometheus.Counter
	queueLostReadingsCounter                                               prometheus.Counter
	batchStoreDurationSeconds                                              prometheus.Histogram

	// oldestUnstoredArrivalUnixMillis is the arrival time of the first reading in the batch being
	// stored, or 0 if there is no such reading. The queue delivers oldest first, so no queued
	// reading is older.
	oldestUnstoredArrivalUnixMillis atomic.Int64
}

func newWriterMetrics(registry prometheus.Registerer, queues queue.DurableQueues) *writerMetrics {
	factory := promauto.With(registry)
	m := &writerMetrics{
		storedReadingsCounter:    metrics.NewCounter(registry, "wardwire_writer_readings_stored_total", "Readings written to the store, repeats included."),
		parkedMessagesCounter:    metrics.NewCounter(registry, "wardwire_writer_messages_parked_total", "Queue messages parked because they could not be read or stored."),
		mergedDeviceHoursCounter: metrics.NewCounter(registry, "wardwire_writer_hours_merged_total", "Device-hours merged."),
		queueLostReadingsCounter: metrics.NewCounter(registry, "wardwire_writer_readings_lost_total", "Acknowledged readings that the store queue dropped before any writer took them."),
		batchStoreDurationSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "wardwire_writer_batch_seconds", Help: "Time taken to store a batch, retries included.",
		}),
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "wardwire_writer_oldest_unstored_seconds",
		Help: "Time since the arrival of the oldest reading that this writer has taken and not yet stored.",
	}, func() float64 {
		if oldest := vitals.Time(m.oldestUnstoredArrivalUnixMillis.Load()); oldest != 0 {
			return max(0, vitals.Now().Sub(oldest).Seconds())
		}
		return 0
	})
	for _, q := range []queue.Spec{topology.StoreQueue, topology.WaveformQueue, topology.ParkedQueue} {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "wardwire_queue_depth",
			Help:        "Messages that wait for a consumer; NaN while the queue is out of reach.",
			ConstLabels: prometheus.Labels{"queue": q.Name},
		}, func() float64 {
			ctx, cancel := context.WithTimeout(context.Background(), queueDepthQueryTimeout)
			defer cancel()
			load, err := queues.GetStats(ctx, q)
			if err != nil {
				return math.NaN()
			}
			return float64(load.WaitingMessageCount)
		})
	}
	return m
}
