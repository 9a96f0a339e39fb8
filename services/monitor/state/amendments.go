package state

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
)

// amendmentPruneInterval is how often expired amendments are removed from memory.
const amendmentPruneInterval = time.Hour

// A trackedAmendment is an amendment together with the values that the monitor has seen for its
// target: one device, time and measure.
type trackedAmendment struct {
	amendment.Amendment
	reportedValues []amendment.ReportedValue
}

// addReportedValue records added as a value that was reported for the amendment's target. A value
// that is already recorded keeps its earliest arrival time.
func (a *trackedAmendment) addReportedValue(added amendment.ReportedValue) {
	i := a.findReportedValueIndex(added.Value)
	if i < 0 {
		a.reportedValues = append(a.reportedValues, added)
		return
	}
	known := &a.reportedValues[i]
	known.ReceivedAt = min(known.ReceivedAt, added.ReceivedAt)
	known.HasOtherSensors = known.HasOtherSensors || added.HasOtherSensors
}

func (a *trackedAmendment) findReportedValueIndex(value vitals.Value) int {
	return slices.IndexFunc(a.reportedValues, func(c amendment.ReportedValue) bool { return c.Value == value })
}

// supersedesValue reports whether value was reported for the amendment's target, and the amendment
// replaces or withdraws it.
func (a *trackedAmendment) supersedesValue(value vitals.Value) bool {
	i := a.findReportedValueIndex(value)
	return i >= 0 && a.SupersedesValue(a.reportedValues[i], a.reportedValues)
}

func (a *trackedAmendment) targetsSample(n deviceSample) bool {
	return a.ValueKey == amendment.ValueKey{DeviceID: n.device.id, MeasuredAt: n.getMeasuredTime(), Measure: n.measure}
}

// supersedesObservation reports whether the amendment replaces or withdraws the value of o. o is
// matched by MeasuredAt or by ReceivedAt, because MeasuredAt differs from the reading's timestamp
// when the device's clock is wrong.
func (a *trackedAmendment) supersedesObservation(o alerts.Observation) bool {
	i := a.findReportedValueIndex(o.Value)
	return i >= 0 && o.DeviceID == a.DeviceID && (o.MeasuredAt == a.MeasuredAt || o.ReceivedAt == a.reportedValues[i].ReceivedAt) && a.supersedesValue(o.Value)
}

// applyAmendmentAndHoldEntries applies the amendments and reading holds among entries, and skips
// any that cannot be decoded. Call it before processing the readings of the same message.
func (state *State) applyAmendmentAndHoldEntries(entries []envelope.Entry, now vitals.Time) {
	for _, entry := range entries {
		var a amendment.Amendment
		var h hold.Hold
		switch {
		case entry.Kind == amendment.QueueEntryKind && json.Unmarshal(entry.Body, &a) == nil:
			state.applyAmendment(a, now)
		case entry.Kind == hold.MonitorQueueEntryKind && json.Unmarshal(entry.Body, &h) == nil:
			state.addUnstoredReadingHold(h, now)
		}
	}
}

// applyStoredAmendments applies every amendment in the cache to the tiles, scores and alerts, so
// that a recovered state holds no superseded value.
func (state *State) applyStoredAmendments(now vitals.Time) {
	for _, a := range state.Amendments.All() {
		state.applyAmendment(a, now)
	}
}

// applyAmendment removes the values that newAmendment supersedes from tiles and scores, and ends
// the alerts that those values raised. It is idempotent.
func (state *State) applyAmendment(newAmendment amendment.Amendment, now vitals.Time) {
	state.pruneAmendments(now)
	a := state.amendmentsByTarget[newAmendment.ValueKey]
	if a == nil {
		a = &trackedAmendment{}
		state.amendmentsByTarget[newAmendment.ValueKey] = a
	}
	a.Amendment = newAmendment.MergeChanges(a.Changes)

	d := state.getOrCreateDevice(a.DeviceID)
	var patients []*patientState
	for _, l := range d.links {
		if !slices.Contains(patients, l.patient) {
			patients = append(patients, l.patient)
		}
	}
	a.collectReportedValues(d, patients)

	isSuperseded := func(n deviceSample) bool { return a.targetsSample(n) && a.supersedesValue(n.toValue(n.measure)) }
	removedCount := d.removeSamples(a.Measure, isSuperseded)
	for _, p := range patients {
		valueCount := len(p.latestSamples)
		p.latestSamples = slices.DeleteFunc(p.latestSamples, isSuperseded)
		wasCurrent := p.deleteLastUsableSamples(isSuperseded) || len(p.latestSamples) < valueCount
		remaining := p.alertState.EndWithdrawnAlerts(a.supersedesObservation, now)
		state.markPatientChanged(p)
		if !wasCurrent && removedCount == 0 && len(remaining) == 0 {
			continue
		}
		p.needsRedraw = true
		state.patientIDsToRestore = append(state.patientIDsToRestore, p.identity.ID) // the previous value may be only in the history
		state.recomputeLatestSamples(p)
		for _, o := range remaining {
			state.evaluateObservation(p, o, now)
		}
		// Only a withdrawal makes the remaining values be evaluated again. A correction's
		// replacement reading is about to be evaluated instead.
		if wasCurrent && slices.ContainsFunc(newAmendment.Changes, func(c amendment.Change) bool { return c.IsWithdrawal }) {
			p.alertState.UndoRecoveryFromWithdrawnValue(a.Measure, a.MeasuredAt)
			state.reevaluateLatestSamples(p, now)
		}
	}
}

// collectReportedValues records each value of the amendment's target that is still held in d's
// series, or in the samples or alerts of patients.
func (a *trackedAmendment) collectReportedValues(d *deviceState, patients []*patientState) {
	var samples []deviceSample
	if x := d.findSeries(a.Measure); x != nil {
		for _, s := range x.samples {
			samples = append(samples, deviceSample{sample: s, measure: a.Measure, device: d})
		}
	}
	var observations []alerts.Observation
	for _, p := range patients {
		if source := p.findLastUsableSample(d, a.Measure); source != nil {
			samples = append(samples, source.deviceSample)
		}
		observations = append(observations, p.alertState.ListObservations(a.DeviceID, a.Measure)...)
	}
	for _, n := range samples {
		if a.targetsSample(n) {
			a.addReportedValue(amendment.ReportedValue{Value: n.toValue(n.measure), ReceivedAt: n.getReceivedTime(), HasOtherSensors: n.hasValuesFromOtherSensors})
		}
	}
	// An alert keeps its observations after their samples are dropped.
	for _, o := range observations {
		hasSample := slices.ContainsFunc(samples, func(n deviceSample) bool { return n.attributionTime == o.MeasuredAt && n.toValue(n.measure) == o.Value })
		if o.MeasuredAt == a.MeasuredAt && !hasSample {
			a.addReportedValue(amendment.ReportedValue{Value: o.Value, ReceivedAt: o.ReceivedAt, HasOtherSensors: o.HasOtherSensors})
		}
	}
}

// removeSamples removes d's samples of measure that match, and returns their count.
func (d *deviceState) removeSamples(measure string, match func(deviceSample) bool) int {
	x := d.findSeries(measure)
	if x == nil {
		return 0
	}
	count := len(x.samples)
	x.samples = slices.DeleteFunc(x.samples, func(s sample) bool { return match(deviceSample{sample: s, measure: measure, device: d}) })
	count -= len(x.samples)
	d.series = slices.DeleteFunc(d.series, func(x sampleSeries) bool { return len(x.samples) == 0 })
	return count
}

// omitSupersededValues returns r without the values that have been replaced or
// withdrawn, as when the original message is resent. It does not change r.
func (state *State) omitSupersededValues(r *vitals.Reading) *vitals.Reading {
	if len(state.amendmentsByTarget) == 0 {
		return r
	}
	filtered := r
	for _, v := range r.Values {
		if a := state.amendmentsByTarget[amendment.NewValueKey(r, v.Measure)]; a != nil {
			filtered = a.applyToReading(*filtered, v)
		}
	}
	return filtered
}

// applyToReading returns a copy of r with the amendment applied to v, one of r's values. If several
// sensors reported the amendment's target, the result lists all their remaining values as
// candidates, so that a correction in range does not displace another sensor's breach.
func (a *trackedAmendment) applyToReading(r vitals.Reading, v vitals.Value) *vitals.Reading {
	a.addReportedValue(amendment.NewReportedValue(&r, v))
	var bounds, remaining []vitals.Bound
	for _, listed := range r.ListCandidateValues(v.Measure) {
		if listed.Comparator == "" {
			a.addReportedValue(amendment.NewReportedValue(&r, vitals.Value{Measure: v.Measure, Number: listed.Number}))
		} else {
			bounds = append(bounds, listed)
		}
	}
	if a.HasSeveralSensors(a.reportedValues) {
		for _, change := range a.Changes { // a correction's own reading may be restored after r
			if !change.IsWithdrawal && change.StatedValue != nil {
				a.addReportedValue(amendment.ReportedValue{Value: vitals.Value{Measure: v.Measure, Number: *change.StatedValue}, ReceivedAt: change.ReceivedAt})
			}
		}
		for _, c := range a.reportedValues {
			if c.IsUsable() && !a.supersedesValue(c.Value) {
				remaining = append(remaining, vitals.Bound{MeasureName: c.Measure, Number: c.Number})
			}
		}
		r.SetCandidateValues(v.Measure, slices.Concat(remaining, bounds))
	}
	if a.supersedesValue(v) {
		index := slices.Index(r.Values, v)
		r.Values = slices.Delete(slices.Clone(r.Values), index, index+1)
		if len(remaining) > 0 {
			r.Values = slices.Insert(r.Values, index, vitals.Value{Measure: v.Measure, Number: remaining[0].Number})
		}
	}
	return &r
}

// isObservationSuperseded reports whether an amendment has replaced or withdrawn o's value. The
// check is needed because the history returns such a value until a writer has stored the amendment.
func (state *State) isObservationSuperseded(o alerts.Observation) bool {
	if len(state.amendmentsByTarget) == 0 {
		return false
	}
	a := state.amendmentsByTarget[amendment.ValueKey{DeviceID: o.DeviceID, MeasuredAt: o.MeasuredAt, Measure: o.Measure}]
	return a != nil && a.supersedesObservation(o)
}

func (state *State) pruneAmendments(now vitals.Time) {
	if now.Sub(state.amendmentsPrunedAt).Abs() < amendmentPruneInterval {
		return
	}
	state.amendmentsPrunedAt = now
	maps.DeleteFunc(state.amendmentsByTarget, func(target amendment.ValueKey, _ *trackedAmendment) bool {
		return target.MeasuredAt < now.Add(-amendment.CacheRetention)
	})
}
