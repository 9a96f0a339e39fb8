package alerts

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

func (e *Episode) listFirstWorstLastObservations() []*Observation {
	return []*Observation{&e.FirstObservation, &e.WorstObservation, &e.LastObservation}
}

// ListObservations returns the first, worst and last observations of c's episodes that are from
// device and of measure.
func (c *StayAlertState) ListObservations(device, measure string) (observations []Observation) {
	for _, e := range c.Episodes {
		for _, o := range e.listFirstWorstLastObservations() {
			if o.DeviceID == device && o.Measure == measure {
				observations = append(observations, *o)
			}
		}
	}
	return observations
}

// EndWithdrawnAlerts ends each alert whose displayed observation was corrected or withdrawn, as
// reported by isSuperseded, and adds backfill ranges for its period. It returns those alerts'
// remaining observations, which the caller should pass to Observe again.
func (c *StayAlertState) EndWithdrawnAlerts(isSuperseded func(Observation) bool, now vitals.Time) (remaining []Observation) {
	c.deleteEpisodes(func(e *Episode) bool {
		if e.Kind != KindPhysiological {
			return false
		}
		if worst := e.WorstAlert; worst != nil && isSuperseded(worst.toObservation()) {
			e.WorstAlert = nil
			e.WorseningBaseline = nil // the baseline may be the withdrawn value, which would hide a worsening
			c.hasUnsavedChanges = true
		}
		if !isSuperseded(e.WorstObservation) {
			for _, o := range e.listFirstWorstLastObservations() {
				if isSuperseded(*o) {
					*o = e.WorstObservation
					c.hasUnsavedChanges = true
				}
			}
			return false
		}
		if e.EndedAt == 0 {
			remaining = append(remaining, slices.DeleteFunc([]Observation{e.FirstObservation, e.LastObservation}, isSuperseded)...)
		}
		if e.isOpen() {
			c.endAlert(e, EndReasonValueWithdrawn, now)
			c.addBackfillsForLinkedDevices(vitals.Span{From: e.FirstObservation.MeasuredAt, To: e.LastObservation.MeasuredAt + 1}, now)
		}
		return true
	})
	return remaining
}

// UndoRecoveryFromWithdrawnValue handles the withdrawal of measure's value that was measured at
// measuredAt. If that value resolved a breach, the ended episode is deleted, so that the breach can
// alert again.
func (c *StayAlertState) UndoRecoveryFromWithdrawnValue(measure string, measuredAt vitals.Time) {
	c.deleteEpisodes(func(e *Episode) bool {
		return e.Condition == Breach && e.EndReason == EndReasonResolved && e.Measure == measure && e.InRangeSince == measuredAt
	})
}

// toObservation converts the displayed value of the physiological alert a to an Observation.
// a.Value must not be nil.
func (a Alert) toObservation() Observation {
	return Observation{Value: vitals.Value{Measure: a.Measure, Number: *a.Value}, DeviceID: a.DeviceID, MeasuredAt: a.MeasuredAt}
}
