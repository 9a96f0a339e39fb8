package hub

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type hubMetrics struct {
	mqttConnections, httpsConnections, unauthenticatedConnections prometheus.Gauge
	rejections                                                    *prometheus.CounterVec
	ackLatency                                                    prometheus.Histogram
}

func newMetrics(r prometheus.Registerer) hubMetrics {
	factory := promauto.With(r)
	connections := factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "wardwire_hub_connections",
		Help: "Open connections on the device ports.",
	}, []string{"kind"})
	return hubMetrics{
		mqttConnections:            connections.WithLabelValues("mqtt"),
		httpsConnections:           connections.WithLabelValues("https"),
		unauthenticatedConnections: connections.WithLabelValues("unidentified"),
		rejections: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "wardwire_hub_turned_away_total",
			Help: "Connections, subscriptions and requests refused or cut off.",
		}, []string{"reason"}),
		ackLatency: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "wardwire_hub_ack_seconds",
			Help:    "Time from a message's arrival to its acknowledgement.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 2, 16),
		}),
	}
}
