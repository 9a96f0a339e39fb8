package bridge

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/metrics"
)

type bridgeMetrics struct {
	readings, doubtfulValues, rejects, batches, droppedMonitorReadings prometheus.Counter

	arrivalToDurableSeconds prometheus.Histogram
	pendingBytes            prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) *bridgeMetrics {
	factory := promauto.With(registry)
	return &bridgeMetrics{
		readings:               metrics.NewCounter(registry, "wardwire_bridge_readings_total", "Readings made durable."),
		doubtfulValues:         metrics.NewCounter(registry, "wardwire_bridge_doubts_total", "Values made durable as doubtful."),
		rejects:                metrics.NewCounter(registry, "wardwire_bridge_refusals_total", "Messages refused, in whole or in part, and kept."),
		batches:                metrics.NewCounter(registry, "wardwire_bridge_batches_total", "Messages confirmed by the store's queue, ticks included."),
		droppedMonitorReadings: metrics.NewCounter(registry, "wardwire_bridge_unmonitored_readings_total", "Readings not passed to the monitor because its queue was too far behind."),
		arrivalToDurableSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "wardwire_bridge_durable_seconds",
			Help:    "Time from a message's arrival until it is durable.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 2, 16),
		}),
		pendingBytes: factory.NewGauge(prometheus.GaugeOpts{
			Name: "wardwire_bridge_pending_bytes",
			Help: "Size of the messages accepted and not yet durable.",
		}),
	}
}

// recordBatch updates the counters for a batch that has become durable.
func (m *bridgeMetrics) recordBatch(e envelope.Envelope) {
	doubts := 0
	for i := range e.Readings {
		for _, v := range e.Readings[i].Values {
			if v.IsDoubtful {
				doubts++
			}
		}
	}
	m.batches.Inc()
	m.readings.Add(float64(len(e.Readings)))
	m.doubtfulValues.Add(float64(doubts))
	m.rejects.Add(float64(len(e.Rejects)))
}
