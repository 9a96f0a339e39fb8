package alerts

import (
	"cmp"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/vitals"
)

// An Observation is the input to the alert rules: one value of a reading, with its device,
// measurement and arrival times, and reporting interval.
type Observation struct {
	vitals.Value
	DeviceID          string        `json:"Device"`
	MeasuredAt        vitals.Time   `json:"At"`
	ReceivedAt        vitals.Time   `json:"Received"`
	ReportingInterval time.Duration `json:"Interval,omitempty"` // expected reporting interval; 0 for a spot check

	Comparator      vitals.Comparator `json:"Comparator,omitempty"`      // < or >, if the device gave an inequality such as "<30"
	HasOtherSensors bool              `json:"HasOtherSensors,omitempty"` // the reading lists further values of this measure, from other sensors

	HasNewerValue     bool `json:"-"`                   // the patient has a newer value of this measure
	IsTimeUncertain   bool `json:"Uncertain,omitempty"` // MeasuredAt is corrected for a slow device clock
	IsBreachConfirmed bool `json:"Confirmed,omitempty"` // it has already raised an alert, on the wrong patient or in a ReplayEvaluator

	BreachedLimit BreachedLimit `json:"Finding,omitzero"` // the limit that the value reached; set by Observe
	// BreachStartTime, if not 0, becomes the ConditionStartTime of an alert that this observation
	// raises. EndReassignedAlerts sets it when the observation continues another patient's alert.
	BreachStartTime vitals.Time `json:"-"`

	siteDefinition *vitals.MeasureDefinition // set by Observe, if the site defined the measure
}

func (o Observation) getDefinition() *vitals.MeasureDefinition {
	if o.siteDefinition != nil {
		return o.siteDefinition
	}
	return vitals.BuiltinCatalog.FindOrDefault(o.Measure)
}

// describe returns the Description for code, naming o's measure.
func (o Observation) describe(code MessageCode) Description {
	return newLabelledDescription(code, o.Measure, o.getDefinition().DisplayName)
}

// GetStaleTime returns when a value measured at measuredAt goes stale: after 3 intervals, or never
// if interval is 0.
func GetStaleTime(measuredAt vitals.Time, interval time.Duration) vitals.Time {
	if interval == 0 {
		return vitals.Forever
	}
	return measuredAt.Add(3 * interval)
}

// getStaleTime returns the time at which o goes stale, which is normally counted from o.MeasuredAt.
// It is counted from o.ReceivedAt instead if o would be stale on arrival but is at most
// MaxOnTimeArrivalDelay late, so that a slightly slow device clock does not make every reading
// stale.
func (o Observation) getStaleTime() vitals.Time {
	stale := GetStaleTime(o.MeasuredAt, o.ReportingInterval)
	if o.ReceivedAt >= stale && o.ReceivedAt <= o.MeasuredAt.Add(MaxOnTimeArrivalDelay) {
		return GetStaleTime(o.ReceivedAt, o.ReportingInterval)
	}
	return stale
}

func (o Observation) isStaleOnArrival() bool { return o.ReceivedAt >= o.getStaleTime() }

// IsContinuous reports whether o's measure is monitored continuously: it is neither a spot check
// nor a cuff pressure.
func (o Observation) IsContinuous() bool { return o.ReportingInterval != 0 && !o.isCuffPressure() }

// hasPrecedenceOverOtherDevice reports whether o is a continuously monitored value that was not yet
// stale when another device measured later. If so, later cannot start the recovery of o's breach.
func (o Observation) hasPrecedenceOverOtherDevice(later Observation) bool {
	return o.DeviceID != later.DeviceID && o.IsContinuous() && later.MeasuredAt < o.getStaleTime()
}

func (o Observation) isCuffPressure() bool {
	return slices.Contains(vitals.CuffPanel.Measures[:], vitals.TrimChannelSuffix(o.Measure))
}

// Observe evaluates o against limits, and raises, updates or ends alerts. It is idempotent. If
// o.HasNewerValue is true, the caller must then observe the newest value again, so that an alert
// raised by o can recover.
func (c *StayAlertState) Observe(o Observation, limits Limits, now vitals.Time) {
	late := o.isStaleOnArrival()
	if !late && !o.HasNewerValue {
		c.checkSignalQuality(o, limits, now)
	}
	o = limits.markUsableIfComparatorBreaches(o)
	if !o.IsUsable() {
		return
	}
	breachedLimit := limits.classifyValue(o.Measure, o.Number)
	o.BreachedLimit = breachedLimit
	if breachedLimit.Priority != "" {
		if _, definition := limits.find(o.Measure); definition.IsSiteDefined {
			o.siteDefinition = definition
		}
	}
	switch {
	case breachedLimit.Priority == "":
		if !o.HasNewerValue {
			c.recordInRangeValue(o, now) // even if stale on arrival, so that a relapse sounds again
			c.startOtherCardiacRateRecovery(o, limits, now)
		}
	case c.isBreachAlreadyReported(o, breachedLimit), c.isOutdatedBreach(o, breachedLimit, now):
	case late:
		if e := c.findActiveEpisode(Breach, o.Measure, ""); e != nil && o.MeasuredAt >= e.InRangeSince && !e.hasRecoveredBefore(o) {
			c.cancelRecoveryTimer(e)
		}
		c.recordLateBreach(o, breachedLimit, now)
	case o.HasNewerValue && o.ReportingInterval == 0 && breachedLimit.Priority != PriorityHigh && !o.IsBreachConfirmed:
		c.recordLateBreach(o, breachedLimit, now)
	default:
		c.recordBreach(o, breachedLimit, now)
	}
}

// isBreachAlreadyReported reports whether an open or ended alert already covers the breach o.
func (c *StayAlertState) isBreachAlreadyReported(o Observation, breachedLimit BreachedLimit) bool {
	return slices.ContainsFunc(c.Episodes, func(e *Episode) bool {
		if e.ID == "" || o.MeasuredAt < min(e.FirstObservation.MeasuredAt, e.ConditionStartTime) || o.MeasuredAt > e.LastObservation.MeasuredAt {
			return false
		}
		if e.Condition == LateBreach {
			return e.EndedAt != 0 && e.DeviceID == o.DeviceID && breachedLimit.Priority.Rank() <= e.PeakPriority.Rank() && (o.isStaleOnArrival() || o.HasNewerValue && breachedLimit.Priority != PriorityHigh)
		}
		if breachedLimit.Priority == PriorityHigh && o.MeasuredAt > e.LastMeasuredAtByBreachCategory[getBreachCategory(o, PriorityHigh, breachedLimit.IsUpperLimit)] {
			return false // e's priority may have been lowered by then
		}
		if e.Condition != Breach || e.Measure != o.Measure || e.isOpen() && e.exceedsByWorseningStep(o, breachedLimit, *e.getWorstAlert().Value) {
			return false
		}
		return (e.EndedAt != 0 || o.HasNewerValue || o.isStaleOnArrival()) && !e.isWorsenedBy(o, breachedLimit, e.PeakPriority)
	})
}

// isOutdatedBreach reports whether o must be ignored because an episode already has an equally new
// or newer breach of o's category, and the active alert displays another category. This stops a
// backfill from reverting the alert to an old value. An alert raised at now is exempt, so that it
// can still display the newest value.
func (c *StayAlertState) isOutdatedBreach(o Observation, breachedLimit BreachedLimit, now vitals.Time) bool {
	category, current := getBreachCategory(o, breachedLimit.Priority, breachedLimit.IsUpperLimit), c.findActiveEpisode(Breach, o.Measure, "")
	if current != nil && (current.RaisedAt == now || category == getBreachCategory(current.WorstObservation, current.Priority, current.IsAboveLimit)) {
		return false
	}
	return slices.ContainsFunc(c.Episodes, func(e *Episode) bool {
		return e.ID != "" && e.Measure == o.Measure && e.FirstObservation.MeasuredAt <= o.MeasuredAt && o.MeasuredAt <= e.LastMeasuredAtByBreachCategory[category]
	})
}

// getBreachCategory returns the key of a breach in Episode.LastMeasuredAtByBreachCategory: priority
// followed by " above" or " below", or "no beat" for a heart rate or pulse of 0. An alert describes
// each category differently.
func getBreachCategory(o Observation, priority Priority, isAboveLimit bool) string {
	switch {
	case isZeroHeartRateOrPulse(o.Measure, o.Number):
		return "no beat"
	case isAboveLimit:
		return string(priority) + " above"
	default:
		return string(priority) + " below"
	}
}

// isWorsenedBy reports whether the breach o is worse than what e has reported: its priority exceeds
// reportedPriority or, at the same priority, it breaches the opposite limit or is a new heart rate
// or pulse of 0.
func (e *Episode) isWorsenedBy(o Observation, breachedLimit BreachedLimit, reportedPriority Priority) bool {
	switch {
	case breachedLimit.Priority.Rank() != reportedPriority.Rank():
		return breachedLimit.Priority.Rank() > reportedPriority.Rank()
	case breachedLimit.IsUpperLimit != e.IsAboveLimit:
		return true
	default:
		return isZeroHeartRateOrPulse(o.Measure, o.Number) && !isZeroHeartRateOrPulse(e.WorstObservation.Measure, e.WorstObservation.Number)
	}
}

// hasRecoveredBefore reports whether e's measure had been back in range for
// minInRangeDurationToRecover when o was measured.
func (e *Episode) hasRecoveredBefore(o Observation) bool {
	return e.RecoveryDeadline != 0 && e.InRangeSince.Add(minInRangeDurationToRecover) <= min(o.MeasuredAt, e.InRangeValueStaleAt)
}

// recordInRangeValue applies the in-range value o to every active breach episode of o's measure.
// There can be two such episodes after a patient merge.
func (c *StayAlertState) recordInRangeValue(o Observation, now vitals.Time) {
	for _, e := range slices.Backward(c.Episodes) { // backwards, because an episode may be deleted
		if e.EndedAt == 0 && e.Condition == Breach && e.Measure == o.Measure {
			c.applyInRangeValueToEpisode(e, o, now)
		}
	}
}

func (c *StayAlertState) applyInRangeValueToEpisode(e *Episode, o Observation, now vitals.Time) {
	switch {
	case o.MeasuredAt < e.LastObservation.MeasuredAt || e.LastObservation.hasPrecedenceOverOtherDevice(o):
	case e.ID == "" && (o.ReceivedAt < e.ConfirmationDeadline || o.MeasuredAt == e.LastObservation.MeasuredAt):
		c.deleteEpisodes(func(other *Episode) bool { return other == e })
	default:
		if e.ID == "" {
			c.raiseAlert(e, now) // its confirmation deadline passed during a backlog, when RunTimers is not called
		}
		if o.MeasuredAt == e.LastObservation.MeasuredAt {
			e.PeakPriority = ""
			e.LastMeasuredAtByBreachCategory = nil // the limits have changed, and may change back
		}
		c.startRecoveryTimer(e, o.MeasuredAt, o.getStaleTime(), now)
	}
}

func (c *StayAlertState) recordBreach(o Observation, breachedLimit BreachedLimit, now vitals.Time) {
	immediate := breachedLimit.Priority == PriorityHigh || !o.IsContinuous() || o.IsBreachConfirmed
	if o.HasNewerValue && !immediate {
		return
	}
	e := c.findActiveEpisode(Breach, o.Measure, "")
	if e != nil && e.AcknowledgedAt != 0 && e.hasRecoveredBefore(o) {
		c.endAlert(e, EndReasonResolved, now) // e recovered during a backlog, and must not silence a new episode
		e = nil
	}
	if e == nil {
		e = c.addEpisode(Alert{Condition: Breach, Measure: o.Measure, ConditionStartTime: cmp.Or(o.BreachStartTime, o.MeasuredAt)})
		e.FirstObservation = o
		e.HasNoPatient = c.OrphanedDeviceID != ""
	}
	e.extendObservedPeriod(o)
	e.HasManuallyEnteredValue = e.HasManuallyEnteredValue || observations.IsManualDevice(o.DeviceID)
	if e.LastMeasuredAtByBreachCategory == nil {
		e.LastMeasuredAtByBreachCategory = map[string]vitals.Time{}
	}
	category := getBreachCategory(o, breachedLimit.Priority, breachedLimit.IsUpperLimit)
	e.LastMeasuredAtByBreachCategory[category] = max(e.LastMeasuredAtByBreachCategory[category], o.MeasuredAt)
	if breachedLimit.Priority == PriorityHigh && (isZeroHeartRateOrPulse(o.Measure, o.Number) || !isZeroHeartRateOrPulse(e.WorstObservation.Measure, e.WorstObservation.Number)) {
		e.LastHighPriorityBreachAt = max(e.LastHighPriorityBreachAt, o.MeasuredAt)
	}
	recovered := e.RecoveredAt != 0
	e.RecoveryDeadline = 0
	e.RecoveredAt = 0
	c.hasUnsavedChanges = true

	switch {
	case e.ID == "":
		e.updateDisplayedValue(o, breachedLimit)
		delay := breachedLimit.getConfirmationDelay()
		// The deadline allows 1.5 reporting intervals for the next reading, so that ordinary jitter
		// does not raise the unconfirmed breach early.
		e.ConfirmationDeadline = max(o.ReceivedAt.Add(o.ReportingInterval*3/2), e.FirstObservation.ReceivedAt.Add(delay))
		if immediate || o.MeasuredAt.Sub(e.FirstObservation.MeasuredAt) >= delay {
			c.raiseAlert(e, now)
		}
	case e.isWorsenedBy(o, breachedLimit, e.Priority), e.AcknowledgedAt != 0 && breachedLimit.IsUpperLimit != e.IsAboveLimit, e.triggersReminder(o, breachedLimit):
		e.updateDisplayedValue(o, breachedLimit)
		c.raiseAlert(e, now)
	case e.hasWorsenedByStep(o, breachedLimit):
		c.reportWorsening(e, o, breachedLimit, now)
	case e.AcknowledgedAt != 0 && e.Priority == PriorityHigh && o.MeasuredAt.Sub(e.LastHighPriorityBreachAt) >= minInRangeDurationToRecover:
		// The value has been less severe for minInRangeDurationToRecover. Display it, so that a
		// return to the high-priority limit, or to a rate of 0, sounds the alert again.
		e.updateDisplayedValue(o, breachedLimit)
		e.LastHighPriorityBreachAt = o.MeasuredAt
		if breachedLimit.Priority == PriorityHigh {
			e.WorseningBaseline = nil // the baseline was 0, and no value can be lower
		}
		c.recordRevision(e)
	case recovered:
		c.recordRevision(e)
	}
	e.recordWorstValue(o, breachedLimit)
}

// recordLateBreach adds o to the LateBreach alert of o's device, raising that alert if necessary. A
// device has one such alert, which displays its most urgent late value.
func (c *StayAlertState) recordLateBreach(o Observation, breachedLimit BreachedLimit, now vitals.Time) {
	e := c.findActiveEpisode(LateBreach, "", o.DeviceID)
	if e == nil {
		e = c.addEpisode(Alert{Condition: LateBreach})
		e.FirstObservation = o
	}
	e.extendObservedPeriod(o)
	worse := breachedLimit.Priority.Rank() > e.PeakPriority.Rank()
	if worse {
		e.setDisplayedValue(o, breachedLimit)
		e.Priority = conditionRules[LateBreach].priority
		e.Measure = o.Measure
		e.Description = o.describe(lateBreachCodePrefix + e.Code)
	}
	if !worse && e.ConditionStartTime == e.FirstObservation.MeasuredAt && e.ConditionEndTime == e.LastObservation.MeasuredAt {
		return
	}
	e.ConditionStartTime = e.FirstObservation.MeasuredAt
	e.ConditionEndTime = e.LastObservation.MeasuredAt
	if e.ID == "" {
		c.raiseAlert(e, now)
		return
	}
	// Each reading of a backlog extends the alert's period, so drop the alert's earlier pending
	// revisions and keep only the newest.
	c.pendingRevisions = slices.DeleteFunc(c.pendingRevisions, func(a Alert) bool { return a.ID == e.ID })
	c.recordRevision(e)
}

func (e *Episode) extendObservedPeriod(o Observation) {
	if o.MeasuredAt < e.FirstObservation.MeasuredAt {
		e.FirstObservation = o
	}
	if o.MeasuredAt >= e.LastObservation.MeasuredAt {
		e.LastObservation = o
	}
}

func (e *Episode) setDisplayedValue(o Observation, breachedLimit BreachedLimit) {
	e.WorstObservation = o
	e.MeasuredAt = o.MeasuredAt
	e.IsAboveLimit = breachedLimit.IsUpperLimit
	e.Priority = breachedLimit.Priority
	e.DeviceID = o.DeviceID
	e.Value = new(o.Number)
	e.BreachedLimit = new(breachedLimit.Threshold)
	e.IsTimeUncertain = o.IsTimeUncertain
	e.Comparator = o.Comparator
	if breachedLimit.Priority.Rank() > e.PeakPriority.Rank() {
		e.PeakPriority = breachedLimit.Priority
	}
	code := codeValueLow
	switch {
	case isZeroHeartRateOrPulse(o.Measure, o.Number):
		code = codeZeroHeartRateOrPulse
	case breachedLimit.IsUpperLimit:
		code = codeValueHigh
	}
	if e.HasNoPatient {
		code = noPatientCodePrefix + code
	}
	e.Description = o.describe(code)
}

// getWorstAlert returns e's alert with the priority, message and value of its worst observation.
func (e *Episode) getWorstAlert() Alert {
	a, worst := e.Alert, e.WorstAlert
	if worst != nil && isWorseBreach(*worst, a) {
		a.Priority = worst.Priority
		a.Description = worst.Description
		a.Value = worst.Value
		a.BreachedLimit = worst.BreachedLimit
		a.DeviceID = worst.DeviceID
		a.MeasuredAt = worst.MeasuredAt
		a.IsTimeUncertain = worst.IsTimeUncertain
		a.Comparator = worst.Comparator
	}
	return a
}
