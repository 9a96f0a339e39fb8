package alerts

import (
	"cmp"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// ReminderDelays holds, for each priority, the minutes after acknowledgement at which a continuing
// breach sounds again. A field that is 0 uses its default.
type ReminderDelays struct {
	HighPriorityMinutes   int `json:"high_minutes,omitempty" minimum:"1" maximum:"60" doc:"For a high alert. By default, 3."`
	MediumPriorityMinutes int `json:"medium_minutes,omitempty" minimum:"1" maximum:"240" doc:"For a medium alert. By default, 30."`
}

func (r ReminderDelays) getDelay(priority Priority) time.Duration {
	if priority == PriorityHigh {
		return time.Duration(cmp.Or(r.HighPriorityMinutes, 3)) * time.Minute
	}
	return time.Duration(cmp.Or(r.MediumPriorityMinutes, 30)) * time.Minute
}

// RunReminders raises again each acknowledged breach that still continues and whose delay in
// reminders has elapsed at now. Call it only after every received reading has been passed to
// Observe.
func (c *StayAlertState) RunReminders(reminders ReminderDelays, now vitals.Time) {
	c.expireAcceptances(reminders, now)
	c.runDeviceAlarmReminders(reminders, now)
	for _, e := range c.Episodes {
		if !e.isOpen() || e.Condition != Breach || e.AcknowledgedAt == 0 {
			continue
		}
		due := e.AcknowledgedAt.Add(reminders.getDelay(e.Priority))
		earliest := e.AcknowledgedAt + 1
		if e.LastObservation.ReportingInterval == 0 {
			earliest = due // a spot check never goes stale, so only a new one shows that the breach lasts
		}
		e.reminderDueAt = due
		if now >= due && e.getShiftedLastObservation().MeasuredAt >= earliest && c.isStillBreaching(e, now) {
			e.updateDisplayedValue(e.LastObservation, BreachedLimit{Priority: e.Priority, Threshold: *e.BreachedLimit, IsUpperLimit: e.IsAboveLimit})
			c.raiseAlert(e, now)
		}
	}
}

// triggersReminder reports whether o was measured after e's reminder became due, and is of the
// breach category that e displays. RunReminders alone would miss the reminder if a milder breach
// always arrived between such a value and its next run.
func (e *Episode) triggersReminder(o Observation, breachedLimit BreachedLimit) bool {
	isDue := e.reminderDueAt != 0 && o.MeasuredAt >= e.reminderDueAt
	return isDue && !o.HasNewerValue && getBreachCategory(o, breachedLimit.Priority, breachedLimit.IsUpperLimit) == getBreachCategory(e.WorstObservation, e.Priority, e.IsAboveLimit)
}

// isStillBreaching reports whether e's breach continues at now: e.LastObservation is not stale, has
// the breach category that e displays, and no in-range, null or doubtful value has followed it.
func (c *StayAlertState) isStillBreaching(e *Episode, now vitals.Time) bool {
	for _, condition := range []Condition{ProbeOff, DoubtfulValue} {
		if signal := c.findActiveEpisode(condition, e.Measure, e.LastObservation.DeviceID); signal != nil && signal.RecoveryDeadline == 0 {
			return false
		}
	}
	if c.findProbeOffCoveringNullPulse(e.Measure, e.LastObservation.DeviceID) != nil {
		return false
	}
	return e.RecoveryDeadline == 0 && now < e.getShiftedLastObservation().getStaleTime() && e.LastMeasuredAtByBreachCategory[getBreachCategory(e.WorstObservation, e.Priority, e.IsAboveLimit)] == e.LastObservation.MeasuredAt
}

// computeWorseningAmount returns how much more extreme o is than reference, in the direction
// of e's breach, with both rounded to display precision. The result is negative if o is less
// extreme.
func (e *Episode) computeWorseningAmount(o Observation, reference float64) float64 {
	definition := o.getDefinition()
	difference := definition.RoundForDisplay(o.Number) - definition.RoundForDisplay(reference)
	if !e.IsAboveLimit {
		difference = -difference
	}
	return definition.RoundForDisplay(difference)
}

// exceedsByWorseningStep reports whether the breach o has e's priority and direction, and is more
// extreme than reference by at least its measure's worsening step.
func (e *Episode) exceedsByWorseningStep(o Observation, breachedLimit BreachedLimit, reference float64) bool {
	steps := o.getDefinition().WorseningSteps
	step := steps.Down
	if e.IsAboveLimit {
		step = steps.Up
	}
	return breachedLimit.Priority == e.Priority && breachedLimit.IsUpperLimit == e.IsAboveLimit && e.computeWorseningAmount(o, reference) >= step
}

// setWorseningBaseline sets e.WorseningBaseline to the worse of the displayed value and the newest
// value. It is called when the alert is acknowledged or paused.
func (e *Episode) setWorseningBaseline() {
	if e.Condition != Breach {
		return
	}
	e.WorseningBaseline = e.Value
	if e.computeWorseningAmount(e.LastObservation, *e.Value) > 0 {
		e.WorseningBaseline = new(e.LastObservation.Number)
	}
}

// hasWorsenedByStep reports whether o exceeds e.WorseningBaseline, or the displayed value if there
// is no baseline, by the measure's worsening step. If o is older than the displayed value it may be
// a resent reading, so it must also exceed the worst value so far by that step.
func (e *Episode) hasWorsenedByStep(o Observation, breachedLimit BreachedLimit) bool {
	if o.MeasuredAt < e.MeasuredAt && !e.exceedsByWorseningStep(o, breachedLimit, *e.getWorstAlert().Value) {
		return false
	}
	return e.exceedsByWorseningStep(o, breachedLimit, *cmp.Or(e.WorseningBaseline, e.Value))
}

// reportWorsening makes alert e display the worse observation o, and cancels the alert's
// acknowledgement or pause so that it sounds again.
func (c *StayAlertState) reportWorsening(e *Episode, o Observation, breachedLimit BreachedLimit, now vitals.Time) {
	e.updateDisplayedValue(o, breachedLimit)
	c.cancelAcknowledgementOrPause(e, now)
}

// cancelAcknowledgementOrPause ends e's acknowledgement, acceptance or pause. An unanswered alert keeps its RaisedAt, so
// that worsening never delays escalation.
func (c *StayAlertState) cancelAcknowledgementOrPause(e *Episode, now vitals.Time) {
	if e.AcknowledgedAt != 0 || e.AcceptedAt != 0 {
		c.raiseAlert(e, now)
		return
	}
	e.WorseningBaseline = nil
	e.PausedUntil = 0
	e.PausedBy = ""
	c.recordRevision(e)
}

// updateDisplayedValue sets e's displayed value, priority and message from o, and keeps the worst
// earlier value in e.WorstAlert.
func (e *Episode) updateDisplayedValue(o Observation, breachedLimit BreachedLimit) {
	if e.Value != nil {
		e.WorstAlert = new(e.getWorstAlert())
	}
	e.setDisplayedValue(o, breachedLimit)
}

// recordWorstValue keeps o in e.WorstAlert if it is the worst value that e has had.
func (e *Episode) recordWorstValue(o Observation, breachedLimit BreachedLimit) {
	candidate := Episode{Alert: e.Alert, HasNoPatient: e.HasNoPatient}
	candidate.setDisplayedValue(o, breachedLimit)
	if isWorseBreach(candidate.Alert, e.getWorstAlert()) {
		e.WorstAlert = new(candidate.Alert)
	}
}

// isWorseBreach reports whether breach a is worse than breach b of the same measure. Of
// two at one priority on opposite sides of the range, neither is worse.
func isWorseBreach(a, b Alert) bool {
	switch {
	case a.Priority != b.Priority:
		return a.Priority.Rank() > b.Priority.Rank()
	case isZeroHeartRateOrPulse(a.Measure, *a.Value) || isZeroHeartRateOrPulse(b.Measure, *b.Value):
		return !isZeroHeartRateOrPulse(b.Measure, *b.Value)
	case a.Code != b.Code:
		return false
	case a.Code.isBelowLimit():
		return *a.Value < *b.Value
	default:
		return *a.Value > *b.Value
	}
}
