package testenv

import (
	"slices"
	"time"
)

// PercentileMillis returns the percentile of durations at fraction (0 to 1), in milliseconds.
func PercentileMillis(durations []time.Duration, fraction float64) float64 {
	return slices.Sorted(slices.Values(durations))[int(fraction*float64(len(durations)-1))].Seconds() * 1000
}
