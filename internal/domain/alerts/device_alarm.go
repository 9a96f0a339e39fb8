package alerts

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/vitals"
)

// An AlarmPeriod is the part of an occurrence of a device's alarm that belongs to one stay.
type AlarmPeriod struct {
	*devicealarms.Occurrence
	Span vitals.Span // ends at vitals.Forever while the alarm is active and its device is linked

	// EndsWithLink is true if Span ends because the link does, before the alarm.
	EndsWithLink bool
	// IsUpdateOnly is true if the period may update an open alert, but must not raise one.
	IsUpdateOnly bool
}

func (p AlarmPeriod) isOngoing() bool { return p.Span.To == vitals.Forever }

// DeviceAlarmState is the part of an Episode that only a DeviceAlarm has.
type DeviceAlarmState struct {
	Key     string               `json:"key"` // devicealarms.Occurrence.Key
	Finding devicealarms.Finding `json:"finding,omitempty"`
	// MergedPriority is the highest priority among the alerts that are merged into this one.
	MergedPriority Priority `json:"merged_priority,omitempty"`
	// LastRestartTime is the start of the newest AlarmPeriod that the alert has reported.
	LastRestartTime vitals.Time `json:"restarted,omitzero"`
}

// getAlarmSpan returns the period of e's alarm. It starts at e.MeasuredAt, which unlike
// e.ConditionStartTime does not move when a backlog shows an earlier start.
func (e *Episode) getAlarmSpan() vitals.Span {
	if e.ConditionEndTime == 0 {
		return vitals.Span{From: e.MeasuredAt, To: vitals.Forever}
	}
	return vitals.Span{From: e.MeasuredAt, To: max(e.ConditionEndTime, e.MeasuredAt+1)}
}

// isActiveDeviceAlarm reports whether e is an open alert for an alarm that its device has not ended.
func (e *Episode) isActiveDeviceAlarm() bool {
	return e.Condition == DeviceAlarm && e.isOpen() && e.ConditionEndTime == 0
}

// SyncDeviceAlarms raises, updates and ends the DeviceAlarm alerts of deviceID to match periods,
// which are all the recent periods of that device that belong to c, oldest first. It is idempotent.
func (c *StayAlertState) SyncDeviceAlarms(deviceID string, periods []AlarmPeriod, now vitals.Time) {
	for _, e := range c.applyAlarmPeriods(deviceID, periods, now) {
		if c.OrphanedDeviceID == "" && (e.ConditionEndTime == 0 || !c.WasDeviceLinkedAt(deviceID, e.MeasuredAt)) {
			c.discardDeviceAlarm(e, EndReasonReassigned, now)
		}
	}
}

// RecordPastDeviceAlarms raises alerts for those of periods, which are ended periods of deviceID,
// that no alert covers. It leaves every other alert as it is.
func (c *StayAlertState) RecordPastDeviceAlarms(deviceID string, periods []AlarmPeriod, now vitals.Time) {
	for _, p := range periods {
		if slices.ContainsFunc(c.listDeviceAlarms(deviceID), func(e *Episode) bool { return e.coversAlarmPeriod(p) }) {
			continue
		}
		// A recurrence of a high alarm extends the open alert, so that one acknowledgement ends it.
		if last := c.findOpenDeviceAlarm(deviceID, p.Key); last != nil && last.ConditionEndTime != 0 && last.ConditionEndTime <= p.Span.From {
			c.updateDeviceAlarm(last, []AlarmPeriod{{Occurrence: p.Occurrence, Span: vitals.Span{From: last.MeasuredAt, To: p.Span.To}}}, now)
		} else {
			c.updateDeviceAlarm(c.addDeviceAlarm(deviceID, p), []AlarmPeriod{p}, now)
		}
	}
}

// applyAlarmPeriods assigns each of periods to an alert of deviceID, and updates those alerts. It
// returns the device's open alerts that have no period.
func (c *StayAlertState) applyAlarmPeriods(deviceID string, periods []AlarmPeriod, now vitals.Time) (unmatched []*Episode) {
	episodes := c.listDeviceAlarms(deviceID)
	periodsByEpisode := make(map[*Episode][]AlarmPeriod, len(episodes))
	for _, p := range periods {
		e := selectEpisodeForPeriod(episodes, periodsByEpisode, p)
		if e == nil && !p.IsUpdateOnly && !c.isAlarmSuppressedWhileAway(p.PeakAlarm.IsTechnical, Priority(p.PeakAlarm.Priority), now) {
			e = c.addDeviceAlarm(deviceID, p)
			episodes = append(episodes, e)
		}
		if e != nil {
			periodsByEpisode[e] = append(periodsByEpisode[e], p)
		}
	}
	for _, e := range episodes {
		switch matched := periodsByEpisode[e]; {
		case len(matched) == 0:
			if e.isOpen() {
				unmatched = append(unmatched, e)
			}
		case e.EndedAt == 0:
			c.updateDeviceAlarm(e, matched, now)
		case matched[len(matched)-1].Span.To < e.ConditionEndTime: // a backlog has shown an earlier end
			e.ConditionEndTime = matched[len(matched)-1].Span.To
			c.recordRevision(e)
		}
	}
	return unmatched
}

// selectEpisodeForPeriod returns the one of episodes that p belongs to, or nil. In order of
// preference, that is an open alert that overlaps p, an ended alert that covers p, or an open alert
// that p continues: one that starts where p ends, or an earlier one that awaits acknowledgement.
// periodsByEpisode holds the periods that are already assigned.
func selectEpisodeForPeriod(episodes []*Episode, periodsByEpisode map[*Episode][]AlarmPeriod, p AlarmPeriod) *Episode {
	var ended, continued *Episode
	for _, e := range episodes {
		switch span := e.getAlarmSpan(); {
		case e.DeviceAlarm.Key != p.Key:
		case e.EndedAt != 0:
			if e.coversAlarmPeriod(p) && !p.isOngoing() {
				ended = e
			}
		case span.Overlaps(p.Span):
			// An alarm that is not high ends with its first period, so a later period gets its own alert.
			if earlier := periodsByEpisode[e]; len(earlier) == 0 || e.isLatching(earlier) || p.Span.From <= max(e.DeviceAlarm.LastRestartTime, e.AcknowledgedAt) || earlier[len(earlier)-1].Span.To >= p.Span.From {
				return e
			}
		case p.Span.To == span.From, p.Span.From >= span.To && e.isLatching(periodsByEpisode[e]):
			continued = e
		}
	}
	if ended != nil {
		return ended
	}
	return continued
}

// isLatching reports whether e, with periods, stays open after its alarm ends.
func (e *Episode) isLatching(periods []AlarmPeriod) bool {
	isHigh := func(p AlarmPeriod) bool { return p.PeakAlarm.Priority == devicealarms.PriorityHigh }
	return e.AcknowledgedAt == 0 && (e.Priority == PriorityHigh || slices.ContainsFunc(periods, isHigh))
}

// coversAlarmPeriod reports whether e has already reported p. It has not if p is a restart that a
// backlog has revealed, and that came after e's acknowledgement.
func (e *Episode) coversAlarmPeriod(p AlarmPeriod) bool {
	if e.AcknowledgedAt != 0 && p.Span.From > max(e.AcknowledgedAt, e.DeviceAlarm.LastRestartTime) {
		return false
	}
	span := vitals.Span{From: min(e.ConditionStartTime, e.MeasuredAt), To: e.getAlarmSpan().To}
	return e.DeviceAlarm.Key == p.Key && span.Overlaps(p.Span) && e.PeakPriority.Rank() >= p.PeakAlarm.Priority.Rank()
}

func (c *StayAlertState) listDeviceAlarms(deviceID string) (episodes []*Episode) {
	for _, e := range c.Episodes {
		if e.Condition == DeviceAlarm && e.DeviceID == deviceID {
			episodes = append(episodes, e)
		}
	}
	return episodes
}

func (c *StayAlertState) findOpenDeviceAlarm(deviceID, key string) *Episode {
	for _, e := range slices.Backward(c.listDeviceAlarms(deviceID)) {
		if e.isOpen() && e.DeviceAlarm.Key == key {
			return e
		}
	}
	return nil
}

// ListDevicesWithAlarmAlerts returns the ids of the devices that have an open DeviceAlarm or
// BatteryLow alert. An id may be repeated.
func (c *StayAlertState) ListDevicesWithAlarmAlerts() (deviceIDs []string) {
	for _, e := range c.Episodes {
		if e.isOpen() && (e.Condition == DeviceAlarm || e.Condition == BatteryLow) {
			deviceIDs = append(deviceIDs, e.DeviceID)
		}
	}
	return deviceIDs
}

// addDeviceAlarm appends an episode for p, which updateDeviceAlarm then raises.
func (c *StayAlertState) addDeviceAlarm(deviceID string, p AlarmPeriod) *Episode {
	e := c.addEpisode(Alert{Condition: DeviceAlarm, DeviceID: deviceID, ConditionStartTime: p.Span.From, MeasuredAt: p.Span.From})
	e.DeviceAlarm = DeviceAlarmState{Key: p.Key, LastRestartTime: p.Span.From}
	if !p.isOngoing() {
		e.ConditionEndTime = p.Span.To
	}
	if c.StayID == "" && c.OrphanedDeviceID == "" {
		// The state of an ended stay is temporary and counts no alerts, so the id depends only on the alarm.
		e.ID = fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendln(nil, c.PatientID, deviceID, p.Key, p.Span.From)))
		e.PatientID = c.PatientID
	}
	return e
}

// updateDeviceAlarm makes e, a new or open alert, report periods, which are oldest first.
func (c *StayAlertState) updateDeviceAlarm(e *Episode, periods []AlarmPeriod, now vitals.Time) {
	before := e.Alert
	last := periods[len(periods)-1]
	shouldSound := e.updateAlarmPriority(periods)
	if last.Span.From > e.DeviceAlarm.LastRestartTime {
		// A restart cancels a pause, but keeps RaisedAt, so that it does not delay escalation.
		e.DeviceAlarm.LastRestartTime = last.Span.From
		e.PausedUntil = 0
		e.PausedBy = ""
		shouldSound = shouldSound || e.AcknowledgedAt != 0 && last.Span.From > e.AcknowledgedAt
	}
	// The alert's first periods may have been pruned from the device's log, or moved to another patient.
	if start := periods[0].Span.From; start <= e.MeasuredAt || c.OrphanedDeviceID == "" && !c.WasDeviceLinkedAt(e.DeviceID, e.MeasuredAt) {
		e.ConditionStartTime = start
		e.MeasuredAt = max(e.MeasuredAt, start)
	}
	e.IsSilencedAtDevice = last.isOngoing() && last.IsSilenced
	e.IsTimeUncertain = last.IsTimeUncertain
	if last.isOngoing() {
		e.ConditionEndTime = 0
		e.RecoveredAt = 0
	} else {
		e.ConditionEndTime = last.Span.To
	}
	if shouldSound {
		c.raiseAlert(e, now)
		before = e.Alert
	}
	switch {
	case last.isOngoing() && c.isAlarmSuppressedWhileAway(e.Kind == KindTechnical, e.Priority, now):
		c.discardDeviceAlarm(e, EndReasonPatientAway, now)
	case !last.isOngoing() && !e.isLatching(nil):
		e.Priority = e.PeakPriority // the history keeps the highest priority
		if last.EndsWithLink {
			c.endAlert(e, EndReasonDeviceUnlinked, now)
		} else {
			c.endAlert(e, EndReasonResolved, now)
		}
	case !last.isOngoing() && e.RecoveredAt == 0:
		e.RecoveredAt = now
		c.recordRevision(e)
	case !reflect.DeepEqual(e.Alert, before):
		c.recordRevision(e)
	}
}

// updateAlarmPriority sets e's priority and text from periods, and reports whether the priority has
// risen. An unacknowledged high alert keeps its priority when the device lowers the alarm's.
func (e *Episode) updateAlarmPriority(periods []AlarmPeriod) (hasRisen bool) {
	for _, p := range periods {
		if p.PeakAlarm.Priority.Rank() > e.PeakPriority.Rank() {
			e.setDisplayedAlarm(p.PeakAlarm)
			e.PeakPriority = e.Priority
			hasRisen = true
		}
	}
	last := periods[len(periods)-1]
	change := max(last.Priority.Rank(), e.DeviceAlarm.MergedPriority.Rank()) - e.Priority.Rank()
	if last.isOngoing() && last.Priority.Rank() >= e.DeviceAlarm.MergedPriority.Rank() && (change > 0 || change < 0 && !e.isLatching(nil)) {
		e.setDisplayedAlarm(last.Alarm)
		return hasRisen || change > 0
	}
	return hasRisen
}

func (e *Episode) setDisplayedAlarm(a devicealarms.Alarm) {
	subject := devicealarms.FindSubject(a.Code)
	e.Measure = subject.Measure
	e.DeviceAlarm.Finding = subject.Finding
	e.Priority = Priority(a.Priority)
	e.Description = Description{Code: MessageCode(a.Code), Message: a.Text}
	e.Kind = KindPhysiological
	if a.IsTechnical {
		e.Kind = KindTechnical
	}
}

func (c *StayAlertState) isAlarmSuppressedWhileAway(isTechnical bool, priority Priority, now vitals.Time) bool {
	return isTechnical && priority != PriorityHigh && c.Away != nil && now < c.Away.ExpiresAt
}

// discardDeviceAlarm ends e with reason and deletes it, so that its alarm can alert again.
func (c *StayAlertState) discardDeviceAlarm(e *Episode, reason EndReason, now vitals.Time) {
	c.endAlert(e, reason, now)
	c.deleteEpisodes(func(other *Episode) bool { return other == e })
}

// runDeviceAlarmReminders raises again each acknowledged high or medium device alarm that is still
// active after its delay in reminders. A silent device has an alert of its own, and a technical alarm
// reminds only if it is high.
func (c *StayAlertState) runDeviceAlarmReminders(reminders ReminderDelays, now vitals.Time) {
	for _, e := range c.Episodes {
		canRemind := e.Priority == PriorityHigh || e.Priority == PriorityMedium && e.Kind == KindPhysiological
		if e.isActiveDeviceAlarm() && canRemind && e.AcknowledgedAt != 0 && now >= e.AcknowledgedAt.Add(reminders.getDelay(e.Priority)) && c.findActiveEpisode(DeviceSilent, "", e.DeviceID) == nil {
			c.raiseAlert(e, now)
		}
	}
}
