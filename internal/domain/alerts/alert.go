// Package alerts holds the rules that turn a patient's readings into alerts, the limits that they
// apply and the alert history. The rules (StayAlertState and ClockLagDetector) read no clock and do
// no I/O. docs/alerts.md describes them.
package alerts

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A Kind says whether an alert is about the patient or the equipment.
type Kind string

// The values of Alert.Kind: a physiological alert is about the patient's vital signs, and a
// technical alert is about a device or its link.
const (
	KindPhysiological Kind = "physiological"
	KindTechnical     Kind = "technical"
)

// A Priority says how urgent an alert is.
type Priority string

// The alert priorities. The zero Priority means no alert.
const (
	PriorityLow    Priority = "low"
	PriorityMedium Priority = "medium"
	PriorityHigh   Priority = "high"
)

// Rank returns 3 for PriorityHigh, 2 for PriorityMedium, 1 for PriorityLow and otherwise 0, so that
// priorities can be compared.
func (p Priority) Rank() int {
	return slices.Index([]Priority{PriorityLow, PriorityMedium, PriorityHigh}, p) + 1
}

// A Condition is the problem that an alert reports.
type Condition string

// The conditions of physiological alerts, which are about the patient's vital signs.
const (
	Breach         Condition = "breach"      // a value is outside its limits
	LateBreach     Condition = "late_breach" // a value that was stale on arrival was outside its limits
	ScoreThreshold Condition = "score"       // the early warning score has reached a threshold
)

// The conditions of technical alerts, which are about a device, its data or its link to the
// patient.
const (
	DeviceSilent     Condition = "silent"           // a linked device has stopped reporting
	ProbeOff         Condition = "probe_off"        // the device reports no value
	DoubtfulValue    Condition = "doubtful"         // the device reports an impossible value
	MessageRefused   Condition = "refused"          // one of the device's messages was rejected
	ClockWrong       Condition = "clock_wrong"      // the device's clock is over a minute slow, or its timestamps are rejected
	PatientUncertain Condition = "owner_uncertain"  // a device with a slow clock changed patient, so recent readings may be the other patient's
	ValuesFrozen     Condition = "frozen"           // a device's continuous measures have all stopped changing
	Unmonitored      Condition = "unmonitored"      // a link ended although no one unlinked the device or moved the patient
	BatteryLow       Condition = "battery_low"      // the device's battery is nearly empty
	PatientMismatch  Condition = "patient_mismatch" // a reading names another patient than the linked one
)

// DeviceAlarm is the condition of an alarm that a device has raised itself. The device decides the
// alert's kind, priority, code and message.
const DeviceAlarm Condition = "device_alarm"

// An EndReason says why an alert ended.
type EndReason string

// The values of Alert.EndReason, which say why an alert ended.
const (
	EndReasonResolved       EndReason = "resolved"   // the condition cleared, or a person resolved it
	EndReasonDischarged     EndReason = "discharged" // the stay ended
	EndReasonReassigned     EndReason = "reassigned" // the alert's readings proved to be another patient's
	EndReasonDeviceUnlinked EndReason = "unlinked"   // the device, or its optional sensor, was taken off the patient
	EndReasonPatientAway    EndReason = "away"       // the patient was marked as away
	EndReasonValueWithdrawn EndReason = "withdrawn"  // the alert's value was corrected or withdrawn
	EndReasonMerged         EndReason = "merged"     // another alert for the same finding, such as the device's own, replaced it
	EndReasonStateLost      EndReason = "lost"       // no monitor recovered the alert, as after a restore from a backup
)

// An Alert is one episode of one condition in one stay.
//
// A screen sounds an alert while AcknowledgedAt is 0 and PausedUntil is 0 or in the past. When an
// alert worsens both are cleared, so it sounds again.
type Alert struct {
	ID        string `json:"id"`
	Revision  int64  `json:"revision" doc:"Grows with each change."`
	PatientID string `json:"patient"`
	StayID    string `json:"stay"`
	WardID    string `json:"ward"`
	Bed       string `json:"bed,omitempty"`

	Kind      Kind      `json:"kind" enum:"physiological,technical"`
	Condition Condition `json:"condition" enum:"breach,late_breach,score,silent,probe_off,doubtful,refused,clock_wrong,owner_uncertain,frozen,unmonitored,patient_mismatch,battery_low,device_alarm"`
	Priority  Priority  `json:"priority" enum:"high,medium,low"`
	Measure   string    `json:"measure" doc:"Empty if the alert is about a whole device."`
	DeviceID  string    `json:"device"`
	Description

	Value              *float64          `json:"value,omitempty" doc:"The value that raised the alert, or last made it worse."`
	Comparator         vitals.Comparator `json:"comparator,omitempty" doc:"< or >, if the device gave only a bound: the true value lies on that side of value."`
	BreachedLimit      *float64          `json:"limit,omitempty" doc:"The limit that the value reached."`
	MeasuredAt         vitals.Time       `json:"measured,omitzero" doc:"When that value was measured."`
	ConditionStartTime vitals.Time       `json:"from" doc:"When the condition was first measured."`
	ConditionEndTime   vitals.Time       `json:"to,omitzero" doc:"With from, the period of a late_breach, an owner_uncertain or an ended device_alarm."`
	ClockLagSeconds    int64             `json:"lag_seconds,omitempty" doc:"How slow the clock of a clock_wrong is. Absent if the device's times are refused."`
	IsSilencedAtDevice bool              `json:"silenced,omitempty" doc:"Someone has silenced the device_alarm on the device. It still sounds on the board."`
	IsTimeUncertain    bool              `json:"time_uncertain,omitempty" doc:"The device's clock is wrong, so its reading was taken to be of the patient linked when it arrived."`

	RaisedAt                vitals.Time `json:"raised" doc:"When the alert began to sound, or last sounded afresh."`
	RecoveredAt             vitals.Time `json:"recovered,omitzero" doc:"Present when the value is back in range or the device has ended its alarm, and the alert stays only until it is acknowledged."`
	AcknowledgedAt          vitals.Time `json:"acknowledged,omitzero"`
	AcknowledgedBy          string      `json:"acknowledged_by,omitempty"`
	PausedUntil             vitals.Time `json:"paused_until,omitzero"`
	PausedBy                string      `json:"paused_by,omitempty"`
	EscalatedAt             vitals.Time `json:"escalated,omitzero" doc:"When it had gone unacknowledged for too long."`
	EndedAt                 vitals.Time `json:"ended,omitzero" doc:"Absent while the alert is open."`
	EndReason               EndReason   `json:"outcome,omitempty" enum:"resolved,discharged,reassigned,unlinked,away,withdrawn,merged,lost"`
	IsMovedFromOtherPatient bool        `json:"moved,omitempty" doc:"It sounded for another patient record, at that ward and bed, before the link was corrected."`

	ResponseRecord

	FirstValue *AlertValue `json:"first_value,omitempty" doc:"The first value of a breach that has ended, unless that is value."`
	LastValue  *AlertValue `json:"last_value,omitempty" doc:"Likewise its last."`
}

// AwayStatus records that a patient is deliberately disconnected from their devices, when that
// status expires, and which user set it.
type AwayStatus struct {
	ExpiresAt    vitals.Time `json:"until"`
	MarkedAwayBy string      `json:"by"`
}
