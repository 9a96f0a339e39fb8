// Package monitor elects the active monitor, and connects its state to the broker, the cache and the
// clock. Any number of monitors may run. The single active consumer of the monitor queue is the
// active monitor, and the rest are standbys.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/retention"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/pipeline/watermark"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/metrics"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/backfill"
	"github.com/wardwire/wardwire/services/monitor/state"
)

const (
	monitorQueuePrefetchCount = 1024
	leadershipProbeEntryKind  = "nudge"

	// leadershipProbeInterval is how long a monitor waits for a delivery before it publishes a
	// probe, to find out whether it is the queue's active consumer.
	leadershipProbeInterval = 1500 * time.Millisecond
	// leadershipTimeout is how long the active monitor may receive nothing from the monitor queue,
	// not even its own probes, before it ends its leader session.
	leadershipTimeout = 5 * time.Second
)

var errNotConsuming = errors.New("the monitor is not yet reading its queue")

// Config holds a monitor's dependencies.
type Config struct {
	Broker             queue.Broker
	Cache              *cache.Cache // must not be running until New has returned
	Census             *ward.Census // must be built on Cache
	ReportingIntervals state.ReportingIntervalProvider
	History            backfill.HistoryReader
	Rejects            *rejects.Store
	FlushWriters       func(context.Context) error // returns once every message that was in the store queue is in History
	Alerts             *alerts.Service
	Store              store.RecordStore // stores the reading holds that a step of the server's clock causes
	Log                *slog.Logger
	Metrics            prometheus.Registerer

	TimeZone         *time.Location // the zone in which a birthday begins; nil for the host's
	RetentionClock   *retention.Clock
	EscalationDelays alerts.EscalationDelays // nil for the defaults
	// HasEscalationWebhook is true if this process was given --escalate-url, which the active
	// notifier must then have too.
	HasEscalationWebhook bool
	Devices              DeviceRegistry
	// ToWallTime converts the result of time.Now to wall-clock time. The default is
	// vitals.FromTime; tests replace it to simulate a clock step.
	ToWallTime func(time.Time) vitals.Time
}

// A DeviceRegistry gives the registered devices from a cache. *fleet.Directory implements it.
type DeviceRegistry interface {
	// GetHomeWard returns the id of the ward that device is registered to, which may be "", and
	// whether device is registered.
	GetHomeWard(device string) (wardID string, isRegistered bool)
	ListDeviceIDs() []string
	// OnDeviceChanged registers callback to be called after any change to a device.
	OnDeviceChanged(callback func(device string))
}

// A Monitor evaluates readings and serves the boards while it is active, and otherwise stands by.
type Monitor struct {
	Config
	stateDependencies state.Dependencies
	startedAt         vitals.Time

	sessionCacheChanges atomic.Pointer[pendingCacheChanges] // the current leaderSession's pending changes, or nil
	writerWatermark     atomic.Int64                        // the newest hub tick that a writer has stored
	isReady             atomic.Bool

	isActiveGauge, tickLagGauge, unstoredAgeGauge, pagingFailingGauge prometheus.Gauge
	readingCounter, unreadableMessageCounter                          prometheus.Counter
}

// New returns a Monitor, and registers the tables that it reads, such as alert limits and
// observation charts, with c.Cache.
func New(c Config) *Monitor {
	if c.ToWallTime == nil {
		c.ToWallTime = vitals.FromTime
	}
	newGauge := func(name, help string) prometheus.Gauge {
		return promauto.With(c.Metrics).NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	m := &Monitor{
		Config:                   c,
		isActiveGauge:            newGauge("wardwire_monitor_active", "1 if this is the active monitor."),
		tickLagGauge:             newGauge("wardwire_monitor_lag_seconds", "The age of the last hub tick when the monitor read it."),
		unstoredAgeGauge:         newGauge("wardwire_monitor_oldest_unstored_seconds", "How far the newest hub tick that a writer has stored is behind the newest one sent."),
		pagingFailingGauge:       newGauge("wardwire_monitor_paging_failing", "1 while a notification channel is failing, or no notifier is active."),
		readingCounter:           metrics.NewCounter(c.Metrics, "wardwire_monitor_readings_total", "Readings that the monitor has read."),
		unreadableMessageCounter: metrics.NewCounter(c.Metrics, "wardwire_monitor_unreadable_total", "Queue messages that the monitor could not read."),
	}
	m.subscribeToCacheChanges()
	return m
}

// Ready returns nil if m is active, or could take over.
func (m *Monitor) Ready() error {
	if err := m.Cache.Ready(); err != nil {
		return err
	}
	if !m.isReady.Load() {
		return errNotConsuming
	}
	return m.Broker.Ready()
}

// Run runs m until ctx ends: as the active monitor while the monitor queue delivers to m, and
// otherwise as a standby. It returns an error only if a later release has saved alerts in a format
// that this release cannot read.
func (m *Monitor) Run(ctx context.Context) error {
	select {
	case <-m.Cache.Loaded():
	case <-ctx.Done():
		return nil
	}
	m.startedAt = m.readClock().wallTime
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return retry.Do(groupCtx, m.Log, "track the writers' watermark", func() error { return m.trackWriterWatermark(groupCtx) })
	})
	group.Go(func() (fatal error) {
		stopped := retry.Do(groupCtx, m.Log, "run the monitor", func() error {
			err := m.consumeMonitorQueue(groupCtx)
			if errors.Is(err, envelope.ErrNewerFormat) {
				fatal, err = err, nil
			}
			return err
		})
		return errors.Join(stopped, fatal)
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// consumeMonitorQueue subscribes to the monitor queue, waits as a standby for the first delivery,
// and then runs a leaderSession. It returns the error that ended the subscription.
func (m *Monitor) consumeMonitorQueue(ctx context.Context) error {
	consumer, err := m.Broker.Consume(ctx, topology.MonitorQueue, monitorQueuePrefetchCount)
	if err != nil {
		return fmt.Errorf("subscribe: %w", err)
	}
	defer consumer.Close()
	defer m.isReady.Store(false)
	for {
		if err := m.publishLeadershipProbe(ctx); err != nil {
			return err
		}
		select {
		case first, ok := <-consumer.Deliveries():
			if !ok {
				return errSubscriptionLost
			}
			return m.runLeaderSession(ctx, consumer, first)
		case <-time.After(leadershipProbeInterval):
			m.isReady.Store(true)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *Monitor) publishLeadershipProbe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, leadershipTimeout-leadershipProbeInterval)
	defer cancel()
	probe := envelope.Envelope{Entries: []envelope.Entry{envelope.NewEntry(leadershipProbeEntryKind, m.readClock().wallTime)}}
	if err := publisher.SendToMonitor(ctx, m.Broker, probe); err != nil {
		return fmt.Errorf("publish a probe to the monitor queue: %w", err)
	}
	return nil
}

func (m *Monitor) trackWriterWatermark(ctx context.Context) error {
	return watermark.FollowStoredTicks(ctx, m.Broker, func(tick vitals.Time) {
		m.writerWatermark.Store(min(max(m.writerWatermark.Load(), int64(tick)), int64(m.readClock().wallTime)))
	})
}

func (m *Monitor) getWriterWatermark() vitals.Time { return vitals.Time(m.writerWatermark.Load()) }
