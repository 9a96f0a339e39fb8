// Package retention supplies the time that decides when old data is deleted. This retention time
// follows the system clock, except across a forward jump, which would otherwise expire all data at
// once.
package retention

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// maxCatchUpRate is how many times faster than monotonic time the retention time may advance. A
	// system clock that is wrong for some duration therefore deletes data early by at most that
	// duration, and catching up after downtime takes as long as the downtime.
	maxCatchUpRate = 2
	// clockJumpThreshold is the largest difference between the system clock's advance and the
	// elapsed monotonic time that does not count as a clock jump.
	clockJumpThreshold = time.Hour
	// systemClockTrustDelay is the running time without a jump after which the system
	// clock is accepted, however far it is from retention time.
	systemClockTrustDelay = 30 * 24 * time.Hour

	stateSaveInterval  = 5 * time.Minute
	clockStateRecordID = "site"
)

// clockState is the persistent state with which a Clock detects a system clock jump across a
// restart. Each process advances its own copy, so running more processes does not advance retention
// time faster.
type clockState struct {
	RetentionTime         vitals.Time   `json:"retention_time"`
	LastSampledSystemTime vitals.Time   `json:"system_time"` // at the last sample
	TimeSinceLastJump     time.Duration `json:"since_last_jump_ns"`
}

var clockStateCollection = store.Collection[clockState]{Name: "retention_clock", GetID: func(clockState) string { return clockStateRecordID }}

// applySample advances the state to a system clock sample, systemTime. elapsed is the monotonic
// time since the previous sample.
func (s *clockState) applySample(systemTime vitals.Time, elapsed time.Duration) {
	s.TimeSinceLastJump += elapsed
	if systemTime.Sub(s.LastSampledSystemTime.Add(elapsed)).Abs() > clockJumpThreshold {
		s.TimeSinceLastJump = 0
	}
	s.LastSampledSystemTime = systemTime
	if s.TimeSinceLastJump >= systemClockTrustDelay {
		s.RetentionTime = systemTime
		return
	}
	// RetentionTime does not follow the system clock backward, because the later correction of that
	// backward jump would then be treated as a forward jump.
	s.RetentionTime = max(s.RetentionTime, min(systemTime, s.RetentionTime.Add(maxCatchUpRate*elapsed)))
}

// ClockConfig holds the store, logger and metrics registry of a retention Clock, and the source of
// its initial time.
type ClockConfig struct {
	DB store.RecordStore
	// GetLastActivityTime returns the last time at which the site is known to have run, or 0 for a
	// new site. LoadClock calls it only if DB has no saved clock state.
	GetLastActivityTime func(context.Context) (vitals.Time, error)

	Log             *slog.Logger
	MetricsRegistry prometheus.Registerer
}

// A Clock gives the time from which retention periods are computed: the system time, except that it
// catches up gradually after a forward jump. It is safe for concurrent use. A nil Clock gives the
// system time.
type Clock struct {
	config            ClockConfig
	getSystemTime     func() vitals.Time
	lagWarningLimiter rate.Sometimes

	mu            sync.Mutex
	state         clockState
	lastSampledAt time.Time // used for its monotonic reading
}

// LoadClock returns a Clock that continues from the state in config.DB.
func LoadClock(ctx context.Context, config ClockConfig) (*Clock, error) {
	state, err := clockStateCollection.Get(ctx, config.DB, clockStateRecordID)
	if errors.Is(err, store.ErrNotFound) {
		state, err = createClockState(ctx, config)
	}
	if err != nil {
		return nil, fmt.Errorf("load the retention clock: %w", err)
	}
	c := &Clock{
		config: config, getSystemTime: vitals.Now, lagWarningLimiter: rate.Sometimes{Interval: time.Hour},
		state: state, lastSampledAt: time.Now(),
	}
	promauto.With(config.MetricsRegistry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "wardwire_retention_clock_lag_seconds",
		Help: "How far the time by which old data is deleted is behind the system clock, after a jump or downtime.",
	}, func() float64 {
		retentionTime, systemTime := c.sampleSystemClock()
		return systemTime.Sub(retentionTime).Seconds()
	})
	return c, nil
}

func createClockState(ctx context.Context, config ClockConfig) (clockState, error) {
	lastActivity, err := config.GetLastActivityTime(ctx)
	if err != nil {
		return clockState{}, err
	}
	start := vitals.Now()
	if lastActivity != 0 {
		start = min(start, lastActivity)
	}
	state := clockState{RetentionTime: start, LastSampledSystemTime: start}
	return state, saveClockState(ctx, config.DB, state)
}

func saveClockState(ctx context.Context, db store.RecordStore, state clockState) error {
	return store.RunTransaction(ctx, db, func(tx *store.Tx) error {
		return clockStateCollection.Overwrite(ctx, tx, state)
	})
}

// Now returns the time from which to compute the age of data that may be
// deleted. It is never later than the system time.
func (c *Clock) Now() vitals.Time {
	if c == nil {
		return vitals.Now()
	}
	retentionTime, systemTime := c.sampleSystemClock()
	if systemTime.Sub(retentionTime) > clockJumpThreshold {
		c.lagWarningLimiter.Do(func() {
			c.config.Log.Warn("the system clock has jumped forward, or the site was stopped; old data is deleted by retention_time until that catches up",
				"system_time", systemTime, "retention_time", retentionTime)
		})
	}
	return retentionTime
}

func (c *Clock) sampleSystemClock() (retentionTime, systemTime vitals.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	systemTime = c.getSystemTime()
	c.state.applySample(systemTime, now.Sub(c.lastSampledAt))
	c.lastSampledAt = now
	return min(c.state.RetentionTime, systemTime), systemTime
}

// Run saves the clock's state every stateSaveInterval until ctx ends.
func (c *Clock) Run(ctx context.Context) error {
	for c.Now(); retry.Sleep(ctx, stateSaveInterval) == nil; {
		c.Now()
		c.mu.Lock()
		state := c.state
		c.mu.Unlock()
		// A failed save is only logged: the stored state is then older, which delays deletion but
		// loses no data.
		if err := saveClockState(ctx, c.config.DB, state); err != nil && ctx.Err() == nil {
			c.config.Log.Warn("cannot save the retention clock; will try again later", "error", err)
		}
	}
	return nil
}
