package hubapi

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	hubAnnouncementInterval = time.Second
	// stoppedAnnouncementPrefix precedes the name in a hub's last broadcast, to distinguish a shutdown from a
	// pause or a network failure.
	stoppedAnnouncementPrefix = "stopped:"

	// spotCheckFreshnessDuration is how long a value of a measure with no reporting interval counts as fresh.
	spotCheckFreshnessDuration = time.Hour
)

// DeviceTrackerConfig holds the broker, the logger and the hub's callbacks that a DeviceTracker
// uses.
type DeviceTrackerConfig struct {
	Broker queue.Broker
	// GetReportingInterval returns how often device should report measure, or 0 if the measure is a
	// spot check with no interval.
	GetReportingInterval func(device, measure string) time.Duration
	// SyncCache returns once the hub has applied every change committed before the call.
	SyncCache func(context.Context) error
	// GetLastSyncTime returns the time of the hub's last contact with the store, or false if there
	// has been none.
	GetLastSyncTime func() (time.Time, bool)
	// AddPendingRevocation makes the hub enforce a revocation until release is called.
	AddPendingRevocation func(fleet.Revocation) (release func())
	Log                  *slog.Logger
}

// DeviceTracker records, in memory, the connection and message activity of each registered device that
// one hub has observed, and serves it to the API.
type DeviceTracker struct {
	cfg DeviceTrackerConfig

	mu               sync.Mutex
	statesByDeviceID map[string]*deviceState

	revocationTasks sync.WaitGroup
}

type deviceState struct {
	DeviceStatus
	latestByMeasure []latestMeasureTimes // one element for each measure

	// getStatus sets ClockOffsetMillis from these fields, so that RecordMessage does not allocate.
	lastClockOffsetMillis int64
	hasClockOffset        bool
}

type latestMeasureTimes struct {
	measure           string
	lastNonDoubtfulAt vitals.Time // time of the newest value that is not doubtful

	lastDoubtfulAt vitals.Time // time of the newest doubtful value
}

// NewDeviceTracker returns a DeviceTracker with no recorded devices. The tracker serves requests
// once Run is called.
func NewDeviceTracker(c DeviceTrackerConfig) *DeviceTracker {
	return &DeviceTracker{cfg: c, statesByDeviceID: map[string]*deviceState{}}
}

// OnConnect records that device opened a connection from address.
func (t *DeviceTracker) OnConnect(device, address string) {
	t.updateDeviceState(device, func(r *deviceState) {
		r.ConnectionCount++
		r.ConnectedAt = vitals.Now()
		r.LastRemoteAddress = address
	})
}

// OnDisconnect records that one of device's connections ended.
func (t *DeviceTracker) OnDisconnect(device string) {
	t.updateDeviceState(device, func(r *deviceState) {
		r.ConnectionCount--
		r.DisconnectedAt = vitals.Now()
	})
}

// OnConnectionRejected records that the hub rejected or disconnected device, and the reason.
func (t *DeviceTracker) OnConnectionRejected(device, reason string) {
	t.updateDeviceState(device, func(r *deviceState) {
		r.ConnectionRejectedAt = vitals.Now()
		r.RejectionReason = reason
	})
}

// RecordMessage records a message from device: its arrival time, its readings, and whether any part
// of it was rejected.
func (t *DeviceTracker) RecordMessage(device string, receivedAt vitals.Time, readings []vitals.Reading, hasRejects bool) {
	t.updateDeviceState(device, func(r *deviceState) {
		r.LastMessageAt = receivedAt
		if hasRejects {
			r.LastMessageRejectedAt = receivedAt
		}
		var newestDeviceTime vitals.Time
		for i := range readings {
			if !readings[i].IsHubTimestamped {
				newestDeviceTime = max(newestDeviceTime, readings[i].Time)
			}
			for _, v := range readings[i].Values {
				r.recordValue(v, readings[i].AttributionTime())
			}
		}
		if newestDeviceTime != 0 {
			r.lastClockOffsetMillis = int64(newestDeviceTime - receivedAt)
			r.hasClockOffset = true
		}
	})
}

// RecordBatteryLevel records level as device's battery level, unless a newer one is recorded.
func (t *DeviceTracker) RecordBatteryLevel(device string, level devicealarms.BatteryLevel) {
	t.updateDeviceState(device, func(r *deviceState) {
		if level.ReportedAt >= r.BatteryReportedAt {
			r.BatteryPercent = &level.Percent
			r.BatteryReportedAt = level.ReportedAt
		}
	})
}

func (r *deviceState) recordValue(v vitals.Value, at vitals.Time) {
	i := slices.IndexFunc(r.latestByMeasure, func(old latestMeasureTimes) bool { return old.measure == v.Measure })
	if i < 0 {
		i = len(r.latestByMeasure)
		r.latestByMeasure = append(r.latestByMeasure, latestMeasureTimes{measure: v.Measure})
	}
	if newest := &r.latestByMeasure[i]; v.IsDoubtful {
		newest.lastDoubtfulAt = max(newest.lastDoubtfulAt, at)
	} else {
		newest.lastNonDoubtfulAt = max(newest.lastNonDoubtfulAt, at)
	}
}

func (t *DeviceTracker) updateDeviceState(device string, change func(*deviceState)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.statesByDeviceID[device]
	if r == nil {
		r = &deviceState{}
		t.statesByDeviceID[device] = r
	}
	change(r)
}

// getStatus returns device's status, or false if it is unknown. Freshness is computed on each call,
// so a changed interval takes effect immediately.
func (t *DeviceTracker) getStatus(device string, now vitals.Time) (DeviceStatus, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.statesByDeviceID[device]
	if r == nil {
		return DeviceStatus{}, false
	}
	s := r.DeviceStatus
	if r.hasClockOffset {
		s.ClockOffsetMillis = new(r.lastClockOffsetMillis)
	}
	for _, newest := range r.latestByMeasure {
		s.HasFreshValue = s.HasFreshValue || t.isValueFresh(device, newest.measure, newest.lastNonDoubtfulAt, now)
		if newest.lastDoubtfulAt > newest.lastNonDoubtfulAt && t.isValueFresh(device, newest.measure, newest.lastDoubtfulAt, now) {
			s.DoubtfulMeasures = append(s.DoubtfulMeasures, newest.measure)
		}
	}
	return s, true
}

func (t *DeviceTracker) isValueFresh(device, measure string, measuredAt, now vitals.Time) bool {
	if interval := t.cfg.GetReportingInterval(device, measure); interval > 0 {
		return now < alerts.GetStaleTime(measuredAt, interval)
	}
	return now < measuredAt.Add(spotCheckFreshnessDuration)
}

// Run announces the hub and serves the API's requests until ctx ends.
func (t *DeviceTracker) Run(ctx context.Context) error {
	defer t.revocationTasks.Wait()
	t.revocationTasks.Go(func() { t.pollRevocations(ctx) })
	name := "presence." + rand.Text()
	config := rpc.ServerConfig{Transport: t.cfg.Broker, Log: t.cfg.Log, Concurrency: 32, OnSubscribe: func(ctx context.Context) {
		t.runAnnouncements(ctx, name)
	}}
	newHubRPCMethod(name).Serve(ctx, config, func(callCtx context.Context, request hubRequest) (hubResponse, error) {
		return t.handleRequest(ctx, callCtx, request), nil
	})
	t.announceShutdown(ctx, name)
	return nil
}

func (t *DeviceTracker) runAnnouncements(ctx context.Context, hubName string) {
	announce := func() { _ = t.cfg.Broker.Broadcast(ctx, topology.HubDiscoveryTopic, []byte(hubName)) } // a failure is retried at the next tick
	announce()
	for range wakeup.IterateTicks(ctx, hubAnnouncementInterval) {
		announce()
	}
}

func (t *DeviceTracker) announceShutdown(ctx context.Context, hubName string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hubAnnouncementInterval)
	defer cancel()
	_ = t.cfg.Broker.Broadcast(ctx, topology.HubDiscoveryTopic, []byte(stoppedAnnouncementPrefix+hubName)) // on failure, the hub is treated as silent
}

func (t *DeviceTracker) handleRequest(shutdownCtx, ctx context.Context, q hubRequest) hubResponse {
	a := hubResponse{StatusesByDeviceID: map[string]DeviceStatus{}, DevicesByActivity: map[DeviceActivityLevel][]string{}}
	if q.ShouldSyncCache {
		_ = t.cfg.SyncCache(ctx) // on failure, the changes apply when the store recovers
	}
	if q.Revocation != nil {
		select {
		case <-t.applyPendingRevocation(shutdownCtx, *q.Revocation): // so that a later reinstatement is not masked by the pending revocation
		case <-time.After(rpcTimeout / 4):
		}
		a.RevocationApplied = true
	}
	now := vitals.Now()
	for _, id := range q.StatusDeviceIDs {
		if s, ok := t.getStatus(id, now); ok {
			a.StatusesByDeviceID[id] = s
		}
	}
	if q.ShouldListActiveDevices {
		t.mu.Lock()
		all := slices.Collect(maps.Keys(t.statesByDeviceID))
		t.mu.Unlock()
		for _, id := range all {
			if s, _ := t.getStatus(id, now); s.GetActivityLevel() != Offline {
				a.DevicesByActivity[s.GetActivityLevel()] = append(a.DevicesByActivity[s.GetActivityLevel()], id)
			}
		}
	}
	return a
}
