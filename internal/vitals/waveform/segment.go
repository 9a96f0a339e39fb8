// Package waveform defines sampled signals, such as an ECG lead, and their limits.
package waveform

import (
	"iter"
	"math"
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// NoSample is the element of Segment.Samples for an instant at which the device had no sample.
const NoSample int32 = math.MinInt32

// KnownSignalNames lists the names that have a defined meaning, in display order. Any other valid
// name is stored and shown too.
var KnownSignalNames = []string{
	"ecg_i", "ecg_ii", "ecg_iii", "ecg_avr", "ecg_avl", "ecg_avf", "ecg_v",
	"ecg_v1", "ecg_v2", "ecg_v3", "ecg_v4", "ecg_v5", "ecg_v6", "pleth", "abp", "cvp", "resp", "co2",
}

// A Signal describes how a series of samples was taken. A sample's value, in Unit, is
// Offset + Scale*sample.
type Signal struct {
	Name   string  `json:"name"`
	Rate   float64 `json:"rate"` // samples per second
	Unit   string  `json:"unit"`
	Scale  float64 `json:"scale"`
	Offset float64 `json:"offset"`
}

// ConvertSample returns the value of sample in s.Unit.
func (s Signal) ConvertSample(sample int32) float64 { return s.Offset + s.Scale*float64(sample) }

// GetDuration returns the time from one sample to the sample that is sampleCount later.
func (s Signal) GetDuration(sampleCount int) Time {
	return Time(math.Round(float64(sampleCount) * float64(Second) / s.Rate))
}

// CountSamplesWithin returns how many samples of an unbounded series are less than duration after
// its first sample. It returns at most maxCount.
func (s Signal) CountSamplesWithin(duration Time, maxCount int) int {
	count := int(max(0, min(float64(duration)*s.Rate/float64(Second), float64(maxCount))))
	for count < maxCount && s.GetDuration(count) < duration {
		count++
	}
	return count
}

// A Segment is a series of evenly spaced samples of one signal.
type Segment struct {
	Signal
	Start   Time    `json:"time"` // the time of Samples[0]
	Samples []int32 `json:"samples"`
}

// GetSampleTime returns the time of s.Samples[index].
func (s Segment) GetSampleTime(index int) Time { return s.Start + s.GetDuration(index) }

// GetEnd returns the time of the sample that would follow the last sample of s.
func (s Segment) GetEnd() Time { return s.GetSampleTime(len(s.Samples)) }

// CountSamplesBefore returns the number of samples of s that are earlier than t.
func (s Segment) CountSamplesBefore(t Time) int {
	return s.CountSamplesWithin(t-s.Start, len(s.Samples))
}

// Slice returns the segment of s.Samples[from:to], which shares memory with s.
func (s Segment) Slice(from, to int) Segment {
	return Segment{Signal: s.Signal, Start: s.GetSampleTime(from), Samples: s.Samples[from:to:to]}
}

// Clip returns the part of s in span, which may have no samples. It shares memory with s.
func (s Segment) Clip(span vitals.Span) Segment {
	from := s.CountSamplesBefore(FromMillis(span.From))
	return s.Slice(from, max(from, s.CountSamplesBefore(FromMillis(span.To))))
}

// SplitAtGaps yields the longest parts of s that contain no NoSample. They share memory with s.
func (s Segment) SplitAtGaps() iter.Seq[Segment] {
	return func(yield func(Segment) bool) {
		for from := 0; from < len(s.Samples); from++ {
			count := slices.Index(s.Samples[from:], NoSample)
			if count < 0 {
				count = len(s.Samples) - from
			}
			if count > 0 && !yield(s.Slice(from, from+count)) {
				return
			}
			from += count
		}
	}
}

// A Run is a stored segment of one device. It contains no NoSample.
type Run struct {
	Device string `json:"device"`
	Segment
	// IsOnHold means that the samples may be another patient's, so exports must omit them.
	IsOnHold bool `json:"held,omitempty"`
}
