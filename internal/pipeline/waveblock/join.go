package waveblock

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	// maxSkew is the most by which joining may change a sample's time. It allows for timestamps in
	// whole milliseconds, and leaves a margin below 1 ms for rounding.
	maxSkew = waveform.Millisecond - 3
	// maxOverlappingSeries is how many earlier series of a signal each series is compared with.
	maxOverlappingSeries = 8
)

// CompareSignals orders signals by name, and then by their other fields.
func CompareSignals(a, b waveform.Signal) int {
	if a.Name != b.Name {
		return strings.Compare(a.Name, b.Name)
	}
	return cmp.Or(cmp.Compare(a.Rate, b.Rate), cmp.Compare(a.Scale, b.Scale), cmp.Compare(a.Offset, b.Offset), strings.Compare(a.Unit, b.Unit))
}

// Join removes the samples that all repeats, and concatenates the series that continue one another.
// A repeat has the same signal, time and value. Series that overlap with different values are all
// kept. The result is sorted by signal and then by time. Join reorders all, and modifies no samples.
func Join(all []Series) []Series {
	slices.SortFunc(all, func(a, b Series) int {
		if a.Signal != b.Signal {
			return CompareSignals(a.Signal, b.Signal)
		}
		if a.Start != b.Start {
			return cmp.Compare(a.Start, b.Start)
		}
		if len(a.Samples) != len(b.Samples) {
			return cmp.Compare(len(b.Samples), len(a.Samples))
		}
		return slices.Compare(a.Samples, b.Samples)
	})
	var joined []Series
	for _, next := range all {
		for i := len(joined) - 1; i >= max(0, len(joined)-maxOverlappingSeries) && joined[i].Signal == next.Signal && len(next.Samples) > 0; i-- {
			next = joined[i].removeRepeats(next)
		}
		for i := len(joined) - 1; i >= max(0, len(joined)-maxOverlappingSeries) && joined[i].Signal == next.Signal && len(next.Samples) > 0; i-- {
			if joined[i].appendIfContinuous(next) {
				next.Samples = nil
			}
		}
		if len(next.Samples) > 0 {
			next.Samples = slices.Clip(next.Samples) // so that appending copies
			next.EarlyArrivals = slices.Clone(next.EarlyArrivals)
			joined = append(joined, next)
		}
	}
	for i := range joined {
		joined[i].EarlyArrivals = removeRedundantArrivals(joined[i].EarlyArrivals)
	}
	return joined
}

// removeRepeats returns next without its leading samples that s already holds.
func (s *Series) removeRepeats(next Series) Series {
	nearest := int(math.Round(float64(next.Start-s.Start) * s.Rate / float64(waveform.Second)))
	// Above 1,000 samples a second, the rounding of a timestamp can look like an overlap. Within
	// maxSkew of the end of s, a repeat cannot be told from new samples of a flat signal, so next is kept.
	if nearest >= len(s.Samples) || nearest+len(next.Samples) > len(s.Samples) && (next.Start-s.GetEnd()) >= -maxSkew {
		return next
	}
	tolerance := maxSkew + max(-next.MinSkew, next.MaxSkew)
	maxDistance := s.CountSamplesWithin(tolerance, math.MaxInt32)
	for attempt := range 2*maxDistance + 1 {
		index := nearest + (attempt+1)/2*(1-attempt%2*2) // nearest, then alternately before and after it
		if index < 0 || index >= len(s.Samples) {
			continue
		}
		skew := next.Start - s.GetSampleTime(index)
		overlapCount := min(len(s.Samples)-index, len(next.Samples))
		if max(skew, -skew) <= tolerance && slices.Equal(s.Samples[index:index+overlapCount], next.Samples[:overlapCount]) {
			s.EarlyArrivals = appendShiftedArrivals(s.EarlyArrivals, next.EarlyArrivals, index, len(s.Samples))
			s.LastReceivedAt = max(s.LastReceivedAt, next.LastReceivedAt)
			return next.sliceSeries(overlapCount, len(next.Samples))
		}
	}
	return next
}

// appendIfContinuous appends next to s if that moves no sample by more than maxSkew from the time
// that its message gave it, and reports whether it did.
func (s *Series) appendIfContinuous(next Series) bool {
	skew := next.Start - s.GetEnd()
	if skew+next.MinSkew < -maxSkew || skew+next.MaxSkew > maxSkew {
		return false
	}
	s.MinSkew = min(s.MinSkew, skew+next.MinSkew)
	s.MaxSkew = max(s.MaxSkew, skew+next.MaxSkew)
	s.LastReceivedAt = max(s.LastReceivedAt, next.LastReceivedAt)
	s.EarlyArrivals = appendShiftedArrivals(s.EarlyArrivals, next.EarlyArrivals, len(s.Samples), math.MaxInt)
	s.Samples = append(s.Samples, next.Samples...)
	return true
}

// removeRedundantArrivals sorts arrivals, and removes each that the previous one covers with an
// arrival time that is no later.
func removeRedundantArrivals(arrivals []EarlyArrival) []EarlyArrival {
	slices.SortFunc(arrivals, func(a, b EarlyArrival) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.ReceivedAt, b.ReceivedAt))
	})
	kept := arrivals[:0]
	for _, arrival := range arrivals {
		if last := len(kept) - 1; last < 0 || arrival.To > kept[last].To || arrival.ReceivedAt < kept[last].ReceivedAt {
			kept = append(kept, arrival)
		}
	}
	return kept
}
