package simulator

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/vitals"
)

// defaultReportingIntervals lists the measures that a simulated patient reports, and how often.
var defaultReportingIntervals = device.Intervals{
	vitals.HeartRate:       30 * time.Second,
	vitals.SpO2:            30 * time.Second,
	vitals.RespiratoryRate: 30 * time.Second,
	vitals.Systolic:        5 * time.Minute,
	vitals.Temperature:     time.Hour,
}

// overrideIntervals returns a copy of base with the positive intervals in changes applied. Measures
// that are not in base are ignored.
func overrideIntervals(base, changes device.Intervals) device.Intervals {
	intervals := maps.Clone(base)
	for measure := range base {
		if changes[measure] > 0 {
			intervals[measure] = changes[measure]
		}
	}
	return intervals
}

// findNextDueMeasures returns the first simulated time after elapsed at which intervals makes any
// measure due, and the measures that are due then. Each patient has a different phase, which
// spreads the load.
func (p Patient) findNextDueMeasures(elapsed time.Duration, intervals device.Intervals) (dueOffset time.Duration, dueMeasures []string) {
	phase := time.Duration(p.seed % uint64(24*time.Hour))
	dueOffset = math.MaxInt64
	for measure, interval := range intervals {
		sinceLast := ((elapsed+phase)%interval + interval) % interval
		switch moment := elapsed - sinceLast + interval; {
		case moment < dueOffset:
			dueOffset, dueMeasures = moment, append(dueMeasures[:0], measure)
		case moment == dueOffset:
			dueMeasures = append(dueMeasures, measure)
		}
	}
	return dueOffset, dueMeasures
}

// GenerateHistory returns p's readings for the period that ends at endTime, oldest first. intervals
// overrides defaultReportingIntervals, and may be nil.
func (p Patient) GenerateHistory(endTime time.Time, period time.Duration, intervals device.Intervals) ReadingBatch {
	intervals = overrideIntervals(defaultReportingIntervals, intervals)
	var past ReadingBatch
	for at, due := p.findNextDueMeasures(-period, intervals); at < 0; at, due = p.findNextDueMeasures(at, intervals) {
		past = append(past, p.generateReading(endTime.Add(at), at, due))
	}
	return past
}

func (p Patient) sendReadings(ctx context.Context, conn *bedConnection) error {
	start, configured := time.Now(), overrideIntervals(defaultReportingIntervals, conn.cfg.Intervals)
	intervals := configured
	// Every measure is sent at the start, so that no value on the board is blank.
	last, at, due := start, time.Duration(0), slices.Collect(maps.Keys(configured))
	for ; ; at, due = p.findNextDueMeasures(at, intervals) {
		// Readings are at least 1 ms apart, or the hub could treat two as duplicates.
		wait := max(time.Until(start.Add(conn.toRealDuration(at))), time.Until(last.Add(time.Millisecond)))
		if at > 0 {
			select {
			case <-time.After(wait):
			case update := <-conn.intervalUpdates:
				intervals = overrideIntervals(configured, update)
				at = min(at-1, time.Duration(float64(time.Since(start))*conn.cfg.SpeedMultiplier))
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := conn.setOffline(ctx, p.isOffline(at)); err != nil {
			return err
		}
		last = time.Now()
		readings := ReadingBatch{p.generateReading(last, at, due)}
		if at == 0 {
			readings = append(readings, p.GenerateHistory(start, conn.cfg.HistoryDuration, configured)...)
		}
		if err := conn.send(ctx, readings); err != nil {
			return err
		}
	}
}
