package state

import (
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

// findLinkedPatientAlertState returns the alert state of the admitted patient who was linked to
// device at the time at, or nil.
func (state *State) findLinkedPatientAlertState(device string, at vitals.Time) *alerts.StayAlertState {
	if l := state.getOrCreateDevice(device).findLinkAt(at); l != nil {
		return l.patient.alertState
	}
	return nil
}

// evaluateReassignedObservations applies the alert rules to reassigned, the observations from
// EndReassignedAlerts, for the patients whose links now cover them. A breach that began under the
// previous patient starts at the start of the new link. If the new patient's stay has ended, the
// alert goes directly into the alert history.
func (state *State) evaluateReassignedObservations(reassigned []alerts.Observation, now vitals.Time) {
	endedStays := map[string]*alerts.StayAlertState{}
	for _, o := range reassigned {
		if l := state.getOrCreateDevice(o.DeviceID).findLinkAt(o.MeasuredAt); l != nil {
			o.ClampBreachStart(l.span.From)
			state.evaluateObservation(l.patient, o, now)
			state.markPatientChanged(l.patient)
			continue
		}
		for _, l := range state.Census.ListDeviceLinks(o.DeviceID) {
			if span := state.getClockAdjustedSpan(l); span.Contains(o.MeasuredAt) && o.IsBreachConfirmed {
				if endedStays[l.PatientID] == nil {
					endedStays[l.PatientID] = &alerts.StayAlertState{PatientID: l.PatientID}
				}
				o.ClampBreachStart(span.From)
				endedStays[l.PatientID].RecordReassignedBreach(o, now)
			}
		}
	}
	for _, c := range endedStays {
		c.EndAlertsOnDischarge(now)
		state.markPatientChanged(&patientState{alertState: c})
	}
}
