package state

import (
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

// SelectEffectiveStoredValues returns the values of r that the tile and the alert rules use, for a
// reading from the history or the journal. It omits the values that amendments have since
// superseded, and then applies selectEffectiveValues.
func (state *State) SelectEffectiveStoredValues(r *vitals.Reading) *vitals.Reading {
	return state.selectEffectiveValues(state.omitSupersededValues(r))
}

// selectEffectiveValues returns r, or a copy with the values that the tile and the rules use:
// nullOximetryIfProbeOff is applied, and of several values for one measure the worst breach is
// kept.
func (state *State) selectEffectiveValues(r *vitals.Reading) *vitals.Reading {
	if r.IsFromAdditionalSensor() {
		empty := *r
		empty.Values = nil
		return &empty
	}
	r = state.nullOximetryIfProbeOff(r)
	if !r.HasCandidateValues() {
		return r
	}
	var limits alerts.Limits
	d := state.getOrCreateDevice(r.Device)
	if owner := d.findLinkAt(r.AttributionTime()); owner != nil {
		limits = owner.patient.alertPolicy.GetLimitsAt(r.AttributionTime())
	} else if bedside := d.findLinkAt(r.ReceivedAt); bedside != nil {
		limits = bedside.patient.alertPolicy.EffectiveLimits
	} else {
		limits = state.getUnlinkedDeviceLimits(d)
	}
	return new(limits.SelectWorstSensorValues(*r))
}

// NeedsEffectiveValueSelection reports whether r has a zero pulse and SpO2, or values from several
// sensors. Otherwise selectEffectiveValues would return r unchanged.
func NeedsEffectiveValueSelection(r *vitals.Reading) bool {
	return alerts.HasZeroOximetry(r.Values) || r.HasCandidateValues() || r.IsFromAdditionalSensor()
}
