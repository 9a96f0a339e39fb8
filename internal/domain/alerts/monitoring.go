package alerts

import "github.com/wardwire/wardwire/internal/vitals"

// ReportFrozenValues raises a ValuesFrozen alert for deviceID, none of whose continuous measures
// has changed since unchangedSince.
func (c *StayAlertState) ReportFrozenValues(deviceID string, unchangedSince, now vitals.Time) {
	c.raiseTechnicalAlert(Alert{Condition: ValuesFrozen, DeviceID: deviceID, ConditionStartTime: unchangedSince}, now)
}

// EndFrozenValuesAlert ends the ValuesFrozen alert of deviceID, if one is open. Call it when one of
// the device's values changes.
func (c *StayAlertState) EndFrozenValuesAlert(deviceID string, now vitals.Time) {
	c.resolveAlertByCondition(ValuesFrozen, deviceID, now)
}

// SetUnmonitoredSince sets c.UnmonitoredSince to since, the time at which the patient lost a device
// link. Each new non-zero value raises one Unmonitored alert, even if the patient is away. A value
// of 0 ends that alert.
func (c *StayAlertState) SetUnmonitoredSince(since, now vitals.Time) {
	if since == c.UnmonitoredSince {
		return
	}
	c.UnmonitoredSince = since
	c.hasUnsavedChanges = true
	c.resolveAlertByCondition(Unmonitored, "", now)
	if since != 0 {
		c.raiseAlert(c.addEpisode(Alert{Condition: Unmonitored, ConditionStartTime: since}), now)
	}
}

// ObserveWithoutPatient evaluates o as Observe does, for a device that has no patient. Only the
// high-priority limits apply, and a null or doubtful value raises no alert.
func (c *StayAlertState) ObserveWithoutPatient(o Observation, limits Limits, now vitals.Time) {
	highLimits := Limits{o.Measure: limits.findHighPriorityLimits(o.Measure)}
	if other := GetOtherCardiacRateMeasure(o.Measure); other != "" {
		highLimits[other] = limits.findHighPriorityLimits(other)
	}
	o = highLimits.markUsableIfComparatorBreaches(o)
	if !o.IsUsable() {
		c.cancelRecoveryTimer(c.findActiveEpisode(Breach, o.Measure, ""))
		return
	}
	c.Observe(o, highLimits, now)
}

// findHighPriorityLimits returns the limits of measure, which may be a channel, without the medium ones.
func (l Limits) findHighPriorityLimits(measure string) MeasureLimits {
	limits, _ := l.find(measure)
	limits.MediumPriority = Thresholds{}
	return limits
}

// EndAllAlerts ends every open alert with reason, and deletes every episode.
func (c *StayAlertState) EndAllAlerts(reason EndReason, now vitals.Time) {
	c.endMatchingAlerts(reason, now, (*Episode).isOpen)
	c.Episodes = nil
}

// IsHighPriorityBreach reports whether o, which may be an inequality such as "<30", reaches a
// high-priority limit of l.
func (l Limits) IsHighPriorityBreach(o Observation) bool {
	o = l.markUsableIfComparatorBreaches(o)
	return o.IsUsable() && l.classifyValue(o.Measure, o.Number).Priority == PriorityHigh
}
