package monitor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/backfill"
	"github.com/wardwire/wardwire/services/monitor/checkpoint"
	"github.com/wardwire/wardwire/services/monitor/state"
)

const (
	stateTimersRunInterval   = time.Second
	maxConcurrentRPCRequests = 32
)

var (
	errSubscriptionLost = errors.New("the subscription was lost")
	errDeliveryTimeout  = errors.New("the monitor queue has stopped delivering")
)

// A leaderSession holds the state and goroutines that exist while this process is the single active
// consumer of the monitor queue. It starts from the journal alone, and any failure ends it, so
// every failure has the same recovery path.
type leaderSession struct {
	*Monitor
	consumer           queue.Consumer
	cacheChanges       *pendingCacheChanges
	checkpointWriter   *checkpoint.Writer
	backfillScheduler  *backfill.Scheduler
	deliverySignal     wakeup.Signal // signalled on each delivery from the monitor queue
	probeRequestSignal wakeup.Signal // requests a probe, because the hubs' ticks look old

	sessionStartedAt  vitals.Time
	recoveredAlertIDs map[string]bool // the alerts that the journal held at sessionStartedAt

	mu                   sync.Mutex
	liveState            *state.State
	lastClockSample      clockSample    // the clock reading at the last change to liveState
	lastDelivery         queue.Delivery // the last queue delivery applied to liveState
	unackedDeliveryCount int
	lastBroadcastDone    chan struct{} // closed once the last update's events have been broadcast
}

// runLeaderSession makes m the active monitor: it recovers the state, then processes firstDelivery
// and the rest of consumer's deliveries. It returns the error that ended the session.
func (m *Monitor) runLeaderSession(ctx context.Context, consumer queue.Consumer, firstDelivery queue.Delivery) error {
	clock := m.readClock()
	now := clock.wallTime
	m.startedAt = min(m.startedAt, now) // the clock may have moved back while m was a standby
	s := &leaderSession{
		Monitor:            m,
		consumer:           consumer,
		cacheChanges:       &pendingCacheChanges{changeSignal: wakeup.NewSignal()},
		deliverySignal:     wakeup.NewSignal(),
		probeRequestSignal: wakeup.NewSignal(),
		sessionStartedAt:   now,
		liveState:          state.New(m.stateDependencies, now),
		lastClockSample:    clock,
	}
	s.checkpointWriter = checkpoint.NewWriter(m.Broker, m.Log, s.buildCheckpoint)
	s.backfillScheduler = backfill.NewScheduler(backfill.Config{
		State: s, History: m.History, Store: m.Store, Rejects: m.Rejects, Alerts: m.Alerts, Log: m.Log, FlushWriters: m.FlushWriters, ListDeviceIDs: m.Devices.ListDeviceIDs,
		GetWriterWatermark: m.getWriterWatermark, GetCurrentTime: func() vitals.Time { return m.readClock().wallTime },
	})
	m.sessionCacheChanges.Store(s.cacheChanges) // before the census is read, so that no change is missed
	defer m.sessionCacheChanges.Store(nil)
	if err := s.recoverState(ctx); err != nil {
		return fmt.Errorf("take over: %w", err)
	}
	m.Log.Info("this monitor is now active")
	m.isActiveGauge.Set(1)
	defer m.isActiveGauge.Set(0)
	defer m.unstoredAgeGauge.Set(0)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.runEventLoop(ctx, firstDelivery) })
	for _, job := range []func(context.Context) error{
		s.runLeadershipWatchdog, s.serveRPCRequests, s.consumeReplayQueue, s.checkpointWriter.Run, s.checkpointWriter.PublishAlertRevisions, s.trackPagingStatus, s.backfillScheduler.Run,
		s.archiveStayLimitsPeriodically, s.endAlertsMissingFromJournal, s.reportMisdatedLinksPeriodically,
	} {
		group.Go(func() error { return job(ctx) })
	}
	return group.Wait()
}

// runEventLoop applies queue deliveries, cache changes and timer ticks to the state until ctx
// ends or the subscription is lost.
func (s *leaderSession) runEventLoop(ctx context.Context, firstDelivery queue.Delivery) error {
	s.processDelivery(ctx, firstDelivery)
	for ticks := time.Tick(stateTimersRunInterval); ; {
		select {
		case d, ok := <-s.consumer.Deliveries():
			if !ok {
				return errSubscriptionLost
			}
			s.processDelivery(ctx, d)
		case <-s.cacheChanges.changeSignal:
			s.Update(ctx, func(*state.State, vitals.Time) {})
		case <-ticks:
			s.Update(ctx, (*state.State).RunTimers)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *leaderSession) processDelivery(ctx context.Context, d queue.Delivery) {
	s.deliverySignal.Send()
	e, err := envelope.Decode(d.Body)
	if err != nil {
		// The message can be skipped here, because a writer parks the store queue's copy for an
		// operator.
		s.Log.Error("skipping an unreadable message in the monitor queue", "error", err)
		s.unreadableMessageCounter.Inc()
		e = envelope.Envelope{}
	}
	s.readingCounter.Add(float64(len(e.Readings)))
	s.Update(ctx, func(live *state.State, now vitals.Time) {
		// A monitor that has just started has not yet received a writer's watermark, so its start
		// time is the lower bound.
		stored := max(s.getWriterWatermark(), s.startedAt)
		live.ProcessEnvelope(e, stored, now)
		if e.HeartbeatTickTime != 0 {
			s.tickLagGauge.Set(now.Sub(e.HeartbeatTickTime).Seconds())
			s.unstoredAgeGauge.Set(max(0, live.Watermark.GetLatestHubTickTime().Sub(stored).Seconds()))
			if live.Watermark.ShouldSendQueueLatencyProbe(now) {
				s.probeRequestSignal.Send()
			}
		}
		for _, entry := range e.Entries {
			var sent vitals.Time
			if entry.Kind == leadershipProbeEntryKind && json.Unmarshal(entry.Body, &sent) == nil {
				live.Watermark.RecordQueueProbeArrival(sent, now)
			}
		}
		s.lastDelivery = queue.Delivery{AckTag: d.AckTag}
		s.unackedDeliveryCount++
	})
}

// runLeadershipWatchdog publishes probes while the queue is idle, and returns errDeliveryTimeout once
// there has been no delivery for leadershipTimeout.
func (s *leaderSession) runLeadershipWatchdog(ctx context.Context) error {
	for last := time.Now(); ; {
		select {
		case <-s.deliverySignal:
			last = time.Now()
			continue
		case <-s.probeRequestSignal:
		case <-time.After(leadershipProbeInterval):
			if time.Since(last) >= leadershipTimeout {
				return errDeliveryTimeout
			}
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := s.publishLeadershipProbe(ctx); err != nil {
			return err
		}
	}
}

// consumeReplayQueue evaluates the readings in the replay queue until ctx ends, because the monitor
// queue may have dropped its copies of them. Evaluating a reading twice is harmless.
func (s *leaderSession) consumeReplayQueue(ctx context.Context) error {
	consumer, err := s.Broker.Consume(ctx, topology.ReplayedReadingsQueue, 1)
	if err != nil {
		return fmt.Errorf("subscribe to replays: %w", err)
	}
	defer consumer.Close()
	for {
		select {
		case d, ok := <-consumer.Deliveries():
			if !ok {
				return errSubscriptionLost
			}
			if err := s.processReplayQueueMessage(ctx, d.Body); err != nil {
				return err
			}
			if err := consumer.Ack(d); err != nil {
				return fmt.Errorf("acknowledge a replay: %w", err)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// processReplayQueueMessage evaluates the readings and alarms in body, an encoded envelope, and returns once
// the resulting state changes are in the journal.
func (s *leaderSession) processReplayQueueMessage(ctx context.Context, body []byte) error {
	e, err := envelope.Decode(body)
	if err != nil {
		s.Log.Error("skipping an unreadable replay", "error", err)
		s.unreadableMessageCounter.Inc()
		return nil
	}
	return s.updateStateAndWaitForJournal(ctx, func(live *state.State, now vitals.Time) error {
		live.ProcessEnvelope(envelope.Envelope{Readings: e.Readings, Entries: e.Entries, IsReplayed: true}, 0, now)
		return nil
	})
}
