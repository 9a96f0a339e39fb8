package state

import (
	"math"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	maxSparklinePoints = 24
	// fullResolutionSampleCount is how many of a series' newest samples are exempt from
	// downsampling. Older samples are reduced to the first of each minute, for each link.
	fullResolutionSampleCount = 4

	maxSeriesLengthForLinkedDevice   = maxSparklinePoints + fullResolutionSampleCount
	maxSeriesLengthForUnlinkedDevice = 3 // enough for a link that is made just after a reading
)

// A sample is one value of a reading. It takes 24 bytes and holds no pointer.
type sample struct {
	attributionTime           vitals.Time
	numericValue              float64
	arrivalDelayMillis        int32 // from measurement to arrival; negative if the device's clock is fast
	isNull, isDoubtful        bool
	hasValuesFromOtherSensors bool // the reading lists further values of this measure, from other sensors
}

func newSample(r *vitals.Reading, v vitals.Value) sample {
	delay := max(min(r.ReceivedAt-r.Time, math.MaxInt32), math.MinInt32)
	return sample{
		attributionTime: r.AttributionTime(), numericValue: v.Number, arrivalDelayMillis: int32(delay), isNull: v.IsNull, isDoubtful: v.IsDoubtful,
		hasValuesFromOtherSensors: r.HasCandidatesFor(v.Measure),
	}
}

func (s sample) getMeasuredTime() vitals.Time {
	return s.attributionTime - vitals.Time(min(s.arrivalDelayMillis, 0))
}
func (s sample) getReceivedTime() vitals.Time {
	return s.attributionTime + vitals.Time(max(s.arrivalDelayMillis, 0))
}
func (s sample) getUnixMinute() int64 { return int64(s.attributionTime) / time.Minute.Milliseconds() }

func (s sample) toValue(measure string) vitals.Value {
	return vitals.Value{Measure: measure, Number: s.numericValue, IsNull: s.isNull, IsDoubtful: s.isDoubtful}
}

// getDisplayedNumber returns s's number, or nil if s is null or doubtful.
func (s sample) getDisplayedNumber() *float64 {
	if s.isNull || s.isDoubtful {
		return nil
	}
	return &s.numericValue
}

func (s sample) isBefore(o sample) bool {
	return s.attributionTime < o.attributionTime || s.attributionTime == o.attributionTime && s.getMeasuredTime() < o.getMeasuredTime()
}

// isDuplicateOf reports whether the samples s and o have the same measurement time, number and null
// and doubtful flags, as a resent value does.
func (s sample) isDuplicateOf(o sample) bool {
	return s.getMeasuredTime() == o.getMeasuredTime() && s.numericValue == o.numericValue && s.isNull == o.isNull && s.isDoubtful == o.isDoubtful
}

// A sampleSeries is a device's recent samples of one measure, oldest first.
type sampleSeries struct {
	measure string
	samples []sample
}

// add inserts the sample s in time order into x, a series of the device d, and then downsamples and
// truncates x. It returns s, or the copy that arrived first and true if s is a duplicate.
func (x *sampleSeries) add(s sample, d *deviceState) (first sample, isDuplicate bool) {
	insertIndex := len(x.samples)
	// The search for a duplicate can stop early: the attributionTime of an earlier copy of s is at
	// most vitals.MaxDeviceClockLead before the measurement time of s.
	for i := insertIndex - 1; i >= 0 && x.samples[i].attributionTime >= s.getMeasuredTime().Add(-vitals.MaxDeviceClockLead); i-- {
		if x.samples[i].isDuplicateOf(s) {
			return x.samples[i], true
		}
		if s.isBefore(x.samples[i]) {
			insertIndex = i
		}
	}
	x.samples = slices.Insert(x.samples, insertIndex, s)

	thinned := len(x.samples) - fullResolutionSampleCount
	for i := max(min(insertIndex, thinned-1), 1); i < min(insertIndex+2, thinned); i++ {
		if a, b := x.samples[i-1], x.samples[i]; a.getUnixMinute() == b.getUnixMinute() && d.findLinkAt(a.attributionTime) == d.findLinkAt(b.attributionTime) {
			x.samples = slices.Delete(x.samples, i, i+1)
			break
		}
	}
	maxCount := maxSeriesLengthForLinkedDevice
	if len(d.links) == 0 {
		maxCount = maxSeriesLengthForUnlinkedDevice
	}
	if extra := len(x.samples) - maxCount; extra > 0 {
		x.samples = slices.Delete(x.samples, 0, extra)
	}
	return s, false
}
