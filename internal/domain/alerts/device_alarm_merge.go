package alerts

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/vitals"
)

// alarmEndTolerance is how long after a device alarm's end a breaching value may be measured and
// still count as part of that alarm, since a device sends its alarms and values separately.
const alarmEndTolerance = 5 * time.Second

// MergeState is the part of an Episode that applies while a device alarm stands for its alert. The
// rules keep updating such an episode, but it is not published.
type MergeState struct {
	IsMerged bool `json:"merged,omitempty"`
	// CopiedSilenceTime is the device alarm's getSilenceTime when its acknowledgement or pause was
	// last copied to the episode.
	CopiedSilenceTime vitals.Time `json:"copied_silence,omitzero"`
}

// getSilenceTime returns a time that changes whenever a is acknowledged, accepted, paused or raised again.
func (a Alert) getSilenceTime() vitals.Time {
	return max(a.AcknowledgedAt, a.AcceptedAt, a.PausedUntil)
}

// MergeDuplicatesIntoDeviceAlarms withdraws each alert that reports the same finding as an alarm of
// the same device, and publishes it again if it outlasts that alarm. The device alarm takes the higher
// priority, and sounds again whenever the merged alert would. Call it before DrainRevisions.
func (c *StayAlertState) MergeDuplicatesIntoDeviceAlarms(now vitals.Time) {
	if !slices.ContainsFunc(c.Episodes, func(e *Episode) bool { return e.Condition == DeviceAlarm || e.Merge.IsMerged }) {
		return
	}
	for _, e := range c.Episodes {
		e.DeviceAlarm.MergedPriority = ""
	}
	for _, e := range c.Episodes {
		if !e.isOpen() || e.Condition == DeviceAlarm {
			continue
		}
		if alarm := c.findDuplicateAlarm(e, now); alarm != nil {
			c.mergeIntoAlarm(e, alarm, now)
		} else if e.Merge.IsMerged {
			// The alert gets a new id, because its earlier one may have been published as ended.
			e.Merge = MergeState{}
			e.ID = fmt.Sprintf("%.12x", sha256.Sum256([]byte(e.ID)))
			c.recordRevision(e)
		}
	}
}

// findDuplicateAlarm returns the device alarm that stands for the open alert e, or nil. It prefers
// an active alarm, and then the most urgent.
func (c *StayAlertState) findDuplicateAlarm(e *Episode, now vitals.Time) (found *Episode) {
	getRank := func(alarm *Episode) int {
		if alarm.isActiveDeviceAlarm() {
			return PriorityHigh.Rank() + alarm.Priority.Rank()
		}
		return alarm.Priority.Rank()
	}
	for _, alarm := range c.Episodes {
		if alarm.hasSameFindingAs(e) && (alarm.isActiveDeviceAlarm() || alarm.hasEndedWith(e, now)) && (found == nil || getRank(alarm) > getRank(found)) {
			found = alarm
		}
	}
	return found
}

// hasSameFindingAs reports whether e is a device alarm that says what the alert other does.
func (e *Episode) hasSameFindingAs(other *Episode) bool {
	if e.Condition != DeviceAlarm || e.DeviceID != other.DeviceID {
		return false
	}
	finding := e.DeviceAlarm.Finding
	hasSameMeasure := e.Measure == other.Measure || e.Measure == GetOtherCardiacRateMeasure(other.Measure)
	switch other.Condition {
	case Breach:
		return hasSameMeasure && (finding == devicealarms.FindingLowOrHigh || finding == devicealarms.FindingHigh && other.IsAboveLimit || finding == devicealarms.FindingLow && !other.IsAboveLimit)
	case ProbeOff:
		return e.Measure == other.Measure && finding == devicealarms.FindingNoSignal
	default:
		return other.Condition == BatteryLow && finding == devicealarms.FindingBatteryLow
	}
}

// hasEndedWith reports whether e, a device alarm that is no longer active, still stands for the
// alert other, because other's condition may have ended at the same time.
func (e *Episode) hasEndedWith(other *Episode, now vitals.Time) bool {
	lastBreachAt := other.LastObservation.MeasuredAt
	isSameEvent := other.Merge.IsMerged || other.Condition == Breach && other.ConditionStartTime >= e.ConditionStartTime.Add(-alarmEndTolerance)
	if !isSameEvent || lastBreachAt > e.ConditionEndTime.Add(alarmEndTolerance) || other.Priority.Rank() > e.Priority.Rank() {
		return false
	}
	if e.isOpen() {
		return true
	}
	hasWorsened := e.AcknowledgedAt != 0 && other.Merge.CopiedSilenceTime == e.getSilenceTime() && other.AcknowledgedAt == 0
	isRecovering := other.RecoveryDeadline != 0 || other.RecoveredAt != 0
	return other.Merge.IsMerged && e.EndReason == EndReasonResolved && !hasWorsened && (isRecovering || now < e.EndedAt.Add(alarmEndTolerance))
}

// mergeIntoAlarm makes alarm stand for the open alert e, and copies alarm's acknowledgement or pause
// to e.
func (c *StayAlertState) mergeIntoAlarm(e, alarm *Episode, now vitals.Time) {
	silenceTime := alarm.getSilenceTime()
	hasWorsened := e.getSilenceTime() == 0 && silenceTime != 0 && silenceTime == e.Merge.CopiedSilenceTime
	isNewMerge := !e.Merge.IsMerged
	if isNewMerge {
		answeredAt := max(alarm.AcknowledgedAt, alarm.AcceptedAt)
		hasWorsened = e.Priority == PriorityHigh && e.AcknowledgedAt == 0 && answeredAt != 0 && e.ConditionStartTime > answeredAt
		c.withdrawMergedAlert(e, now)
	}
	if alarm.isOpen() {
		if e.Priority.Rank() > alarm.DeviceAlarm.MergedPriority.Rank() {
			alarm.DeviceAlarm.MergedPriority = e.Priority
		}
		if e.Priority.Rank() > alarm.Priority.Rank() {
			alarm.Priority = e.Priority
			if e.Priority.Rank() > alarm.PeakPriority.Rank() {
				alarm.PeakPriority = e.Priority
			}
			c.raiseAlert(alarm, now)
		} else if hasWorsened {
			c.cancelAcknowledgementOrPause(alarm, now)
		}
		// The alarm continues the wait of the alert that it replaces, so a merge never delays escalation.
		if isNewMerge && e.IsAwaitingResponse() && alarm.IsAwaitingResponse() && e.Priority == alarm.Priority && e.RaisedAt < alarm.RaisedAt {
			alarm.RaisedAt = e.RaisedAt
			alarm.FirstRaisedAt = min(alarm.FirstRaisedAt, e.RaisedAt)
			c.recordRevision(alarm)
		}
	}
	if silenceTime = alarm.getSilenceTime(); silenceTime != e.Merge.CopiedSilenceTime || silenceTime != e.getSilenceTime() {
		c.copySilence(alarm, e, now)
	}
}

// withdrawMergedAlert stops publishing e. If an earlier call of DrainRevisions has returned e, it
// adds a revision that ends e with EndReasonMerged.
func (c *StayAlertState) withdrawMergedAlert(e *Episode, now vitals.Time) {
	isOwnRevision := func(a Alert) bool { return a.ID == e.ID }
	first := slices.IndexFunc(c.pendingRevisions, isOwnRevision)
	wasPublished := first < 0 || c.pendingRevisions[first].Revision > 1
	c.pendingRevisions = slices.DeleteFunc(c.pendingRevisions, isOwnRevision)
	if wasPublished {
		ended := *e
		c.endAlert(&ended, EndReasonMerged, now)
	}
	e.Merge.IsMerged = true
	c.hasUnsavedChanges = true
}

// copySilence gives the merged alert e the acknowledgement, acceptance and pause of alarm.
func (c *StayAlertState) copySilence(alarm, e *Episode, now vitals.Time) {
	e.Merge.CopiedSilenceTime = alarm.getSilenceTime()
	e.AcknowledgedAt = alarm.AcknowledgedAt
	e.AcknowledgedBy = alarm.AcknowledgedBy
	e.AcceptedAt = alarm.AcceptedAt
	e.AcceptedBy = alarm.AcceptedBy
	e.PausedUntil = alarm.PausedUntil
	e.PausedBy = alarm.PausedBy
	e.WorseningBaseline = nil
	e.reminderDueAt = 0
	c.hasUnsavedChanges = true
	if e.getSilenceTime() != 0 {
		e.setWorseningBaseline()
	}
	if e.AcknowledgedAt != 0 && e.RecoveredAt != 0 {
		c.endAlert(e, EndReasonResolved, now)
	}
}
