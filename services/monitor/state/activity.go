package state

import (
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/watermark"
)

// A device's values are frozen once minFrozenReadingCount or more readings, over
// minFrozenValuesDuration, have left every one of frozenValueCheckMeasures unchanged.
const (
	minFrozenValuesDuration = 10 * time.Minute
	minFrozenReadingCount   = 5
)

// frozenValueCheckMeasures are the measures that vary continually in a living patient, so that
// constant values indicate a frozen device. Heart rate and pulse come first.
var frozenValueCheckMeasures = [...]string{vitals.HeartRate, vitals.Pulse, vitals.RespiratoryRate, vitals.SpO2}

// A frozenValueDetector holds the recent values used to detect a device that keeps sending readings
// but has stopped measuring.
type frozenValueDetector struct {
	lastReadingTimestamp  vitals.Time                           // the timestamp of the reading that arrived last
	lastSamples           [len(frozenValueCheckMeasures)]sample // zero for a measure that has not been reported
	valuesUnchangedSince  vitals.Time                           // the arrival time of the last changed value
	unchangedReadingCount int                                   // the number of readings since valuesUnchangedSince
}

// isResentReading reports whether r is a copy of a reading that arrived earlier. It must be
// called before r's values are added to d's series.
func (d *deviceState) isResentReading(r *vitals.Reading) bool {
	hasPreviousTime := r.Time == d.frozenValueDetector.lastReadingTimestamp
	if r.IsHubTimestamped || len(r.Values) == 0 {
		return !r.IsHubTimestamped && hasPreviousTime
	}
	for _, v := range r.Values {
		x := d.findSeries(v.Measure)
		if x == nil {
			return false
		}
		newestTime := x.samples[len(x.samples)-1].getMeasuredTime()
		if r.Time > newestTime {
			return false
		}
		s := newSample(r, v)
		isCopy := func(earlier sample) bool {
			return earlier.isDuplicateOf(s) && earlier.getReceivedTime() < s.getReceivedTime()
		}
		// Downsampling may have removed the original of an older reading from the series, so an
		// older reading that repeats the previous timestamp counts as a copy without a match.
		if isOlderCopy := hasPreviousTime && r.Time < newestTime; !isOlderCopy && !slices.ContainsFunc(x.samples, isCopy) {
			return false
		}
	}
	return true
}

// recordReadingArrival records the reading r, which must not be a resent copy, as evidence that the
// device d is working. arrivalLink is d's link when r arrived, or nil.
func (state *State) recordReadingArrival(d *deviceState, arrivalLink *deviceLink, r *vitals.Reading, isReplayed bool, now vitals.Time) {
	d.lastReceivedAt = max(d.lastReceivedAt, r.ReceivedAt)
	if isReplayed {
		return
	}
	state.recordReadingUsage(d, r)
	if state.Watermark.IsInputUpToDate(now) {
		d.lastReceivedAt = max(d.lastReceivedAt, min(now, r.ReceivedAt.Add(watermark.MaxHubClockSkew))) // the hub's clock may be slow
	}
	if arrivalLink != nil {
		arrivalLink.patient.alertState.ReportReadingReceived(r.Device, now)
		state.checkFrozenValues(arrivalLink, r, now)
	}
}

// recordReading stores the values of r, and reports whether any of frozenValueCheckMeasures differs
// from its previous value.
func (a *frozenValueDetector) recordReading(r *vitals.Reading) (hasChanged bool) {
	var isCounted bool
	for _, v := range r.Values {
		i := slices.Index(frozenValueCheckMeasures[:], v.Measure)
		if i < 0 {
			continue
		}
		last := a.lastSamples[i]
		if last.attributionTime == 0 || last.toValue(v.Measure) != v {
			hasChanged = hasChanged || last.attributionTime != 0
			a.valuesUnchangedSince = r.ReceivedAt
			a.unchangedReadingCount = 0
		}
		a.lastSamples[i] = newSample(r, v)
		isCounted = true
	}
	if isCounted {
		a.unchangedReadingCount++
	}
	return hasChanged
}

// checkFrozenValues raises or ends the ValuesFrozen alert of l's device, given its new reading r.
func (state *State) checkFrozenValues(l *deviceLink, r *vitals.Reading, now vitals.Time) {
	a := &l.device.frozenValueDetector
	if a.recordReading(r) {
		l.patient.alertState.EndFrozenValuesAlert(r.Device, now)
	}
	since := max(a.valuesUnchangedSince, l.span.From)
	if a.unchangedReadingCount < minFrozenReadingCount || r.ReceivedAt < since.Add(minFrozenValuesDuration) {
		return
	}
	var measures []string
	for i, s := range a.lastSamples {
		measure := frozenValueCheckMeasures[i]
		interval := state.getExpectedInterval(r.Device, measure)
		// A pacemaker keeps both heart rate and pulse constant, so the two count as one unchanged
		// measure.
		isSecondRate := slices.Contains(measures, alerts.GetOtherCardiacRateMeasure(measure))
		if s.getDisplayedNumber() != nil && interval != 0 && r.ReceivedAt < alerts.GetStaleTime(s.getReceivedTime(), interval) && !isSecondRate {
			measures = append(measures, measure)
		}
	}
	if len(measures) > 1 {
		l.patient.alertState.ReportFrozenValues(r.Device, since, now)
	}
}
