package alerts

import (
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// MaxOnTimeArrivalDelay is the longest delay from measurement to arrival at which a reading shows that
	// its device's clock is correct.
	MaxOnTimeArrivalDelay = time.Minute

	minReadingsToDetectSlowClock = 3
	// maxArrivalGapWithinBurst is the gap between arrival times below which two readings count as
	// sent together in one burst.
	maxArrivalGapWithinBurst = 250 * time.Millisecond
	// maxTrackedLateReadings is the most late readings that a ClockLagDetector remembers.
	maxTrackedLateReadings = 64
)

// A ClockLagDetector distinguishes a device's slow clock from a backlog: a backlog catches up,
// while a slow clock's readings arrive at the rate at which they were measured. The zero value
// assumes a correct clock.
type ClockLagDetector struct {
	lateReadings []lateReading // the late readings since the last one that was on time
	lag          time.Duration

	lastReusedTimestamp  vitals.Time // the last timestamp that was reused for a new value
	isDeviceClockStopped bool        // lastReusedTimestamp has been reused twice
}

type lateReading struct {
	measuredAt, receivedAt vitals.Time
	realTimeRunLength      int // readings that arrived at their measurement rate, ending with this one
}

// RecordReusedTimestamp records that the device has sent a new value with the already used
// timestamp measuredAt. One reuse may be a correction; a second reuse means that the device's clock
// has stopped.
func (c *ClockLagDetector) RecordReusedTimestamp(measuredAt vitals.Time) {
	c.lastReusedTimestamp, c.isDeviceClockStopped = measuredAt, measuredAt == c.lastReusedTimestamp
}

// GetLag returns the result of the last call of UpdateLag.
func (c *ClockLagDetector) GetLag() time.Duration { return c.lag }

// UpdateLag records the device's next reading, and returns how far the device's clock is behind, or
// 0 if it is not known to be slow. The late readings that show a slow clock need not be
// consecutive, because devices mix new readings with repeated and older ones.
func (c *ClockLagDetector) UpdateLag(measuredAt, receivedAt vitals.Time) time.Duration {
	if receivedAt <= measuredAt.Add(MaxOnTimeArrivalDelay) {
		*c = ClockLagDetector{}
		return 0
	}
	if c.isDeviceClockStopped && measuredAt == c.lastReusedTimestamp {
		c.lag = receivedAt.Sub(measuredAt)
	}
	runLength := 1
	for _, a := range c.lateReadings {
		if a.measuredAt == measuredAt {
			return c.lag
		}
		if arrivalInterval := receivedAt.Sub(a.receivedAt); arrivalInterval >= maxArrivalGapWithinBurst && (measuredAt.Sub(a.measuredAt)-arrivalInterval).Abs() <= arrivalInterval/4 {
			runLength = max(runLength, a.realTimeRunLength+1)
		}
	}
	if len(c.lateReadings) == maxTrackedLateReadings {
		dropIndex := 0
		if receivedAt.Sub(c.lateReadings[maxTrackedLateReadings/2].receivedAt) < maxArrivalGapWithinBurst {
			dropIndex = maxTrackedLateReadings / 2 // a long burst must not evict the previous burst
		}
		c.lateReadings = slices.Delete(c.lateReadings, dropIndex, dropIndex+1)
	}
	c.lateReadings = append(c.lateReadings, lateReading{measuredAt, receivedAt, runLength})
	if runLength >= minReadingsToDetectSlowClock {
		c.lag = receivedAt.Sub(measuredAt)
	}
	return c.lag
}
