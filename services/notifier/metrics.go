package notifier

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/wardwire/wardwire/internal/platform/metrics"
)

type notifierMetrics struct {
	isActive, unattendedAlerts   prometheus.Gauge
	isChannelFailing             *prometheus.GaugeVec
	sentMessages, failedAttempts *prometheus.CounterVec
	failedEscalations            prometheus.Counter
}

func newNotifierMetrics(registry prometheus.Registerer) notifierMetrics {
	factory := promauto.With(registry)
	byChannel := []string{"channel"}
	return notifierMetrics{
		isActive:         factory.NewGauge(prometheus.GaugeOpts{Name: "wardwire_notifier_active", Help: "1 if this is the active notifier."}),
		unattendedAlerts: factory.NewGauge(prometheus.GaugeOpts{Name: "wardwire_notifier_unattended_alerts", Help: "Unanswered high and medium alerts that reach no board, phone or channel."}),
		isChannelFailing: factory.NewGaugeVec(prometheus.GaugeOpts{Name: "wardwire_notifier_channel_failing", Help: "1 while a channel is not delivering."}, byChannel),
		sentMessages:     factory.NewCounterVec(prometheus.CounterOpts{Name: "wardwire_notifier_messages_total", Help: "Messages that a channel has taken."}, byChannel),
		failedAttempts:   factory.NewCounterVec(prometheus.CounterOpts{Name: "wardwire_notifier_failed_attempts_total", Help: "Attempts to send over a channel that failed."}, byChannel),
		// The name is released, and sites have alerting rules on it.
		failedEscalations: metrics.NewCounter(registry, "wardwire_monitor_failed_escalations_total", "Attempts to call the escalation webhook that failed."),
	}
}

// createChannelSeries exports the series of channelID before its first message, because Prometheus
// sees no increase in a counter that first appears at 1.
func (m notifierMetrics) createChannelSeries(channelID string) {
	m.isChannelFailing.WithLabelValues(channelID)
	m.sentMessages.WithLabelValues(channelID)
	m.failedAttempts.WithLabelValues(channelID)
}

// resetGauges clears the gauges that only the active notifier reports.
func (m notifierMetrics) resetGauges() {
	m.isActive.Set(0)
	m.unattendedAlerts.Set(0)
	m.isChannelFailing.Reset()
}
