// Package waveblock encodes waveforms for the queue and the store, and joins their segments.
//
// A block holds some of one device's samples from one window of WindowDuration. It is a
// concatenation of checksummed parts, so a writer combines blocks without decoding them.
// docs/formats.md specifies the formats.
package waveblock

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// WindowDuration is the length of a window, in milliseconds. Windows start at its multiples.
const WindowDuration vitals.Time = 120_000

// GetWindowStart returns the start of the window that contains t.
func GetWindowStart(t vitals.Time) vitals.Time { return t - t%WindowDuration }

// A Key identifies the device and the window of a block. The checksum of a block covers its key, so
// a block that is stored under another key fails verification.
type Key struct {
	Device      string
	WindowStart vitals.Time
}

// A Series is a segment with no waveform.NoSample, and what is known of the messages it came from.
type Series struct {
	waveform.Segment

	// MinSkew and MaxSkew bound the time that a message gave a sample, minus the sample's time in Segment.
	MinSkew, MaxSkew waveform.Time
	LastReceivedAt   vitals.Time
	EarlyArrivals    []EarlyArrival
}

// An EarlyArrival records that Samples[From:To] arrived at ReceivedAt, which is before their own
// times because the device's clock was fast.
type EarlyArrival struct {
	From, To   int
	ReceivedAt vitals.Time
}

// newSeries returns the Series of a segment that arrived at receivedAt and has no waveform.NoSample.
func newSeries(segment waveform.Segment, receivedAt vitals.Time) Series {
	s := Series{Segment: segment, LastReceivedAt: receivedAt}
	if onTimeCount := segment.CountSamplesBefore(waveform.FromMillis(receivedAt + 1)); onTimeCount < len(segment.Samples) {
		s.EarlyArrivals = []EarlyArrival{{From: onTimeCount, To: len(segment.Samples), ReceivedAt: receivedAt}}
	}
	return s
}

// sliceSeries returns the series of s.Samples[from:to], which shares its samples with s.
func (s Series) sliceSeries(from, to int) Series {
	s.Segment = s.Slice(from, to)
	s.EarlyArrivals = appendShiftedArrivals(nil, s.EarlyArrivals, -from, to-from)
	return s
}

// appendShiftedArrivals appends arrivals to shifted, with offset added to their indexes, which are
// then clamped to the range 0 to sampleCount.
func appendShiftedArrivals(shifted, arrivals []EarlyArrival, offset, sampleCount int) []EarlyArrival {
	for _, arrival := range arrivals {
		arrival.From = max(arrival.From+offset, 0)
		arrival.To = min(arrival.To+offset, sampleCount)
		if arrival.From < arrival.To {
			shifted = append(shifted, arrival)
		}
	}
	return shifted
}

// SelectAttributed returns the parts of s whose attribution time is in span. As for a reading, a
// sample's attribution time is the earlier of its own time and its first arrival.
func (s Series) SelectAttributed(span vitals.Span) []Series {
	from := s.CountSamplesBefore(waveform.FromMillis(span.From))
	to := max(from, s.CountSamplesBefore(waveform.FromMillis(span.To)))
	if !slices.ContainsFunc(s.EarlyArrivals, func(a EarlyArrival) bool { return a.ReceivedAt < span.From || a.ReceivedAt < span.To && a.To > to }) {
		if from == to {
			return nil
		}
		return []Series{s.sliceSeries(from, to)}
	}

	isSelected := make([]bool, len(s.Samples)+1) // the last element ends the last part
	setSelected := func(from, to int, value bool) {
		for i := from; i < to; i++ {
			isSelected[i] = value
		}
	}
	setSelected(from, to, true)
	for _, arrival := range s.EarlyArrivals {
		if span.Contains(arrival.ReceivedAt) {
			setSelected(max(from, arrival.From), arrival.To, true)
		}
	}
	for _, arrival := range s.EarlyArrivals {
		if arrival.ReceivedAt < span.From {
			setSelected(arrival.From, arrival.To, false)
		}
	}
	var parts []Series
	for start := 0; start < len(s.Samples); start++ {
		if count := slices.Index(isSelected[start:], false); count > 0 {
			parts = append(parts, s.sliceSeries(start, start+count))
			start += count
		}
	}
	return parts
}
