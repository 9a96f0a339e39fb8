package alerts

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// RenameArterialAlerts moves each active alert that has a cuff pressure's name, but is about an
// arterial pressure, to the arterial measure. Release 1.0 raised such alerts.
//
// isArterial reports whether an observation with a cuff pressure's name is from an arterial line. It
// is applied to a breach's last observation. For a ProbeOff or DoubtfulValue alert it is applied to
// the result of getNewestObservation for the alert's device and measure.
func (c *StayAlertState) RenameArterialAlerts(isArterial func(Observation) bool, getNewestObservation func(deviceID, measure string) Observation, now vitals.Time) {
	for _, e := range c.Episodes {
		isArterialBreach := e.Condition == Breach && isArterial(e.LastObservation)
		isArterialSignalAlert := e.isSignalQualityAlert() && isArterial(getNewestObservation(e.DeviceID, e.Measure))
		if e.EndedAt != 0 || !isArterialBreach && !isArterialSignalAlert {
			continue
		}
		e.setMeasure(vitals.GetArterialMeasure(e.Measure))
		c.hasUnsavedChanges = true
		isDuplicate := slices.ContainsFunc(c.Episodes, func(other *Episode) bool { return other != e && other.coversAlert(e) })
		if e.isOpen() && isDuplicate {
			c.endAlert(e, EndReasonMerged, now)
		} else if e.isOpen() {
			c.recordRevision(e)
		}
	}
}

// coversAlert reports whether e is open, and reports the same finding as other at no lower a priority.
func (e *Episode) coversAlert(other *Episode) bool {
	return e.isOpen() && e.Condition == other.Condition && e.Measure == other.Measure && e.DeviceID == other.DeviceID &&
		e.IsAboveLimit == other.IsAboveLimit && e.Priority.Rank() >= other.Priority.Rank()
}

// setMeasure changes the measure of e, its messages and its observations to measure, which is built in.
func (e *Episode) setMeasure(measure string) {
	for _, a := range []*Alert{&e.Alert, e.WorstAlert} {
		if a != nil {
			a.Measure = measure
			a.Description = newDescription(a.Code, measure)
		}
	}
	if e.Condition == Breach {
		for _, o := range e.listFirstWorstLastObservations() {
			o.Measure = measure
		}
	}
}
