package state

import (
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

// evaluateInvalidTimeValues applies the alert rules to the values of r, a message rejected for its
// timestamp, for the patient of the link l, as if they were measured on arrival. discoveredAt is
// when the monitor could first have evaluated r. The evaluated values are also shown on the tile,
// unless r.IsAlertOnly.
func (state *State) evaluateInvalidTimeValues(l *deviceLink, r *vitals.Reject, discoveredAt, now vitals.Time) {
	p := l.patient
	reading := vitals.Reading{Device: r.Device, Time: r.ReceivedAt, ReceivedAt: r.ReceivedAt}
	for _, value := range p.alertState.SelectValuesWithInvalidTime(state.nullRejectOximetryIfProbeOff(r), p.alertPolicy.EffectiveLimits) {
		n := deviceSample{sample: newSample(&reading, value), measure: value.Measure, device: l.device}
		if !r.IsAlertOnly() {
			var isDuplicate bool
			n.sample, isDuplicate = l.device.addSample(value.Measure, n.sample)
			if state.updateLatestSample(p, n, isDuplicate) {
				p.needsRedraw = true
			}
		}
		o := state.buildSampleObservation(&n)
		p.alertState.AddAlertedSpanAtArrivalTime(o, p.alertPolicy.EffectiveLimits)
		o.IsTimeUncertain = true
		o.ReceivedAt = discoveredAt
		state.evaluateObservation(p, o, now)
	}
	for _, o := range state.listInequalityObservations(r) {
		o.ReceivedAt = discoveredAt
		state.evaluateObservation(p, o, now)
	}
	state.markPatientChanged(p)
}

// listInequalityObservations returns r's inequality values, such as "<30", as observations measured
// on arrival.
func (state *State) listInequalityObservations(r *vitals.Reject) (observations []alerts.Observation) {
	for _, bound := range r.OffScaleValues {
		observations = append(observations, alerts.Observation{
			Value:      vitals.Value{Measure: bound.MeasureName, Number: bound.Number, IsNull: true, IsDoubtful: true},
			Comparator: bound.Comparator, DeviceID: r.Device, MeasuredAt: r.ReceivedAt, ReceivedAt: r.ReceivedAt,
			ReportingInterval: state.getExpectedInterval(r.Device, bound.MeasureName), IsTimeUncertain: true,
		})
	}
	return observations
}

// shouldRaiseMessageRefusedAlert reports whether the rejected message r raises
// alerts.MessageRefused. An unconfirmed reject with no payload does not: it only carries the values
// of a parked HL7 message. A retained MQTT message does only if it has a spot check that differs
// from d's newest; its other values are copies, or will be replaced by the next reading.
func (state *State) shouldRaiseMessageRefusedAlert(d *deviceState, r *vitals.Reject) bool {
	if !r.IsRetained() {
		return !r.HasUnverifiedValues || len(r.Payload) > 0
	}
	return slices.ContainsFunc(r.InvalidTimeValues, func(v vitals.Value) bool {
		x := d.findSeries(v.Measure)
		return state.getExpectedInterval(d.id, v.Measure) == 0 && (x == nil || x.samples[len(x.samples)-1].toValue(v.Measure) != v)
	})
}
