package alerts

import (
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// maxPostOutageGracePeriod is the longest time that a device has to send a reading after an outage
// before it counts as silent.
const maxPostOutageGracePeriod = time.Minute

// GetNoDataDeadline returns the time at which a device counts as silent, given its last reading's
// arrival at lastReceivedAt and its reporting interval. resumedAt is when delivery from the hubs
// last resumed; the device gets a grace period from then.
func GetNoDataDeadline(lastReceivedAt, resumedAt vitals.Time, interval time.Duration) vitals.Time {
	return max(GetStaleTime(lastReceivedAt, interval), resumedAt.Add(min(3*interval, maxPostOutageGracePeriod)))
}

// isLinkedDeviceAlert reports whether e is a technical alert that applies only while its device is
// linked. SyncDeviceAlarms applies the corresponding rules to a DeviceAlarm.
func (e *Episode) isLinkedDeviceAlert() bool {
	return e.Kind == KindTechnical && e.Condition != DeviceAlarm && !conditionRules[e.Condition].isAboutPatientAttribution
}

// isSignalQualityAlert reports whether e says that a device gives no usable value of e.Measure.
func (e *Episode) isSignalQualityAlert() bool {
	return e.Condition == ProbeOff || e.Condition == DoubtfulValue
}

// raiseTechnicalAlert raises the technical alert a, unless the patient is away. If an alert with
// the same condition, measure and device is open, that alert's recovery timer is cancelled instead.
func (c *StayAlertState) raiseTechnicalAlert(a Alert, now vitals.Time) {
	if c.Away != nil && now < c.Away.ExpiresAt {
		return
	}
	if e := c.findActiveEpisode(a.Condition, a.Measure, a.DeviceID); e != nil {
		c.cancelRecoveryTimer(e)
		return
	}
	if c.mergeOximeterProbeOff(a, now) {
		return
	}
	c.raiseAlert(c.addEpisode(a), now)
}

// cancelRecoveryTimer clears e.RecoveryDeadline, so that the alert does not recover. It does
// nothing if e is nil.
func (c *StayAlertState) cancelRecoveryTimer(e *Episode) {
	if e != nil && e.RecoveryDeadline != 0 {
		e.RecoveryDeadline = 0
		c.hasUnsavedChanges = true
	}
}

func (c *StayAlertState) resolveAlertByCondition(condition Condition, deviceID string, now vitals.Time) {
	if e := c.findActiveEpisode(condition, "", deviceID); e != nil {
		c.endAlert(e, EndReasonResolved, now)
	}
}

// checkSignalQuality raises a ProbeOff alert if o is null, or a DoubtfulValue alert if o is
// doubtful. If o is usable, it starts the recovery timers of those alerts.
func (c *StayAlertState) checkSignalQuality(o Observation, limits Limits, now vitals.Time) {
	if c.updateRemovedSensors(&o) {
		return
	}
	if o.IsUsable() {
		if e := c.findProbeOffCoveringNullPulse(o.Measure, o.DeviceID); e != nil {
			e.IsPulseNull = false
			c.hasUnsavedChanges = true
		}
		c.startRecoveryTimer(c.findActiveEpisode(ProbeOff, o.Measure, o.DeviceID), o.MeasuredAt, o.getStaleTime(), now)
		c.startRecoveryTimer(c.findActiveEpisode(DoubtfulValue, o.Measure, o.DeviceID), o.MeasuredAt, o.getStaleTime(), now)
		return
	}
	if e := c.findActiveEpisode(Breach, o.Measure, ""); e != nil && e.LastObservation.DeviceID == o.DeviceID {
		c.cancelRecoveryTimer(e)
	}
	a := Alert{Condition: ProbeOff, Measure: o.Measure, DeviceID: o.DeviceID, ConditionStartTime: o.MeasuredAt, IsTimeUncertain: o.IsTimeUncertain}
	if o.IsDoubtful {
		a.Condition = DoubtfulValue
	}
	_, definition := limits.find(o.Measure)
	a.Description = newLabelledDescription(MessageCode(a.Condition), o.Measure, definition.DisplayName)
	c.raiseTechnicalAlert(a, now)
}

// ReportSilentDevice raises a DeviceSilent alert for the linked device deviceID, which has sent no
// reading since silentSince.
func (c *StayAlertState) ReportSilentDevice(deviceID string, silentSince, now vitals.Time) {
	c.raiseTechnicalAlert(Alert{Condition: DeviceSilent, DeviceID: deviceID, ConditionStartTime: silentSince}, now)
}

// ReportRefusedMessage raises a MessageRefused alert for the linked device deviceID, whose message
// was rejected at rejectedAt.
func (c *StayAlertState) ReportRefusedMessage(deviceID string, rejectedAt, now vitals.Time) {
	c.raiseTechnicalAlert(Alert{Condition: MessageRefused, DeviceID: deviceID, ConditionStartTime: rejectedAt}, now)
}

// ReportReadingReceived ends the device's DeviceSilent alert, and starts the recovery of its alerts
// for rejected messages.
func (c *StayAlertState) ReportReadingReceived(deviceID string, now vitals.Time) {
	c.resolveAlertByCondition(DeviceSilent, deviceID, now)
	c.startRecoveryTimer(c.findActiveEpisode(MessageRefused, "", deviceID), now, vitals.Forever, now)
	c.startRecoveryTimer(c.findInvalidTimestampAlert(deviceID), now, vitals.Forever, now)
}

// ReportSlowClock raises ClockWrong for a linked device whose clock is slow by lag.
func (c *StayAlertState) ReportSlowClock(deviceID string, lag time.Duration, now vitals.Time) {
	seconds := int64(lag.Round(time.Second).Seconds())
	c.raiseTechnicalAlert(Alert{Condition: ClockWrong, DeviceID: deviceID, ConditionStartTime: now, ClockLagSeconds: seconds}, now)
}

// ReportCorrectClock ends the slow-clock alert of a linked device whose reading arrived on time.
func (c *StayAlertState) ReportCorrectClock(deviceID string, now vitals.Time) {
	if c.findInvalidTimestampAlert(deviceID) == nil {
		c.resolveAlertByCondition(ClockWrong, deviceID, now)
	}
}

// GetMaxClockLag returns the largest clock lag among the device's open and recently ended alerts.
func (c *StayAlertState) GetMaxClockLag(deviceID string) (lag time.Duration) {
	for _, e := range c.Episodes {
		if e.DeviceID == deviceID {
			lag = max(lag, time.Duration(e.ClockLagSeconds)*time.Second)
		}
	}
	return lag
}

// ReportUncertainPatient raises a PatientUncertain alert for deviceID, which was linked to a
// different patient at changedAt. The device's clock is slow by lag, so the readings timestamped
// within lag before changedAt may be attributed to the wrong patient. It reports whether the alert
// is new.
func (c *StayAlertState) ReportUncertainPatient(deviceID string, changedAt vitals.Time, lag time.Duration, now vitals.Time) bool {
	return c.raiseUncertainPatientAlert(vitals.DevicePeriod{Device: deviceID, From: changedAt.Add(-lag), To: changedAt}, lag, now)
}

// ReportRepeatedClockPeriod raises one PatientUncertain alert for period, which occurs twice
// because the server's clock stepped back, and in which the device changed patient.
func (c *StayAlertState) ReportRepeatedClockPeriod(period vitals.DevicePeriod, now vitals.Time) {
	c.raiseUncertainPatientAlert(period, 0, now)
}

func (c *StayAlertState) raiseUncertainPatientAlert(period vitals.DevicePeriod, lag time.Duration, now vitals.Time) bool {
	if slices.ContainsFunc(c.Episodes, func(e *Episode) bool {
		return e.Condition == PatientUncertain && e.DeviceID == period.Device && e.ConditionEndTime == period.To
	}) {
		return false
	}
	c.raiseAlert(c.addEpisode(Alert{
		Condition: PatientUncertain, DeviceID: period.Device,
		ConditionStartTime: period.From, ConditionEndTime: period.To, ClockLagSeconds: int64(lag.Seconds()), IsTimeUncertain: true,
	}), now)
	return true
}

// EndAlertsOfUnlinkedDevices ends, with EndReasonDeviceUnlinked, the technical alerts and
// acknowledged breaches of each device for which isLinked is false. Only readings from that device
// could otherwise end them.
func (c *StayAlertState) EndAlertsOfUnlinkedDevices(isLinked func(deviceID string) bool, now vitals.Time) {
	c.endMatchingAlerts(EndReasonDeviceUnlinked, now, func(e *Episode) bool {
		isAcknowledgedBreach := e.Condition == Breach && e.AcknowledgedAt != 0
		return e.isLinkedDeviceAlert() && !isLinked(e.DeviceID) || isAcknowledgedBreach && !isLinked(e.LastObservation.DeviceID)
	})
}

// RaisePatientMismatch raises a PatientMismatch alert: since mismatchSince, messages from deviceID
// have named a patient other than the linked one. c's patient is either the named or the linked
// patient. The alert stays open, even if acknowledged, until EndPatientMismatch.
func (c *StayAlertState) RaisePatientMismatch(deviceID string, mismatchSince, now vitals.Time) {
	if c.findActiveEpisode(PatientMismatch, "", deviceID) == nil {
		c.raiseAlert(c.addEpisode(Alert{Condition: PatientMismatch, DeviceID: deviceID, ConditionStartTime: mismatchSince}), now)
	}
}

// EndPatientMismatch ends the open PatientMismatch alert of deviceID if isResolved returns true for
// the alert's ConditionStartTime.
func (c *StayAlertState) EndPatientMismatch(deviceID string, now vitals.Time, isResolved func(from vitals.Time) bool) {
	if e := c.findActiveEpisode(PatientMismatch, "", deviceID); e != nil && isResolved(e.ConditionStartTime) {
		c.endAlert(e, EndReasonResolved, now)
	}
}
