// Package devicealarms holds what devices report about their own alarms and batteries: the reports,
// the known alarm codes, the Log that orders one device's reports, and their storage. Like a
// reading, a report names no patient.
package devicealarms

import (
	"cmp"
	"slices"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
)

// MaxAlarmsPerReport is the most alarms that one Report holds.
const MaxAlarmsPerReport = 64

// A Priority is the urgency that a device gives an alarm.
type Priority string

// The alarm priorities, which are spelled as the priorities of alerts.
const (
	PriorityLow    Priority = "low"
	PriorityMedium Priority = "medium"
	PriorityHigh   Priority = "high"
)

// Rank returns 3 for PriorityHigh, 2 for PriorityMedium, 1 for PriorityLow and otherwise 0.
func (p Priority) Rank() int {
	return slices.Index([]Priority{PriorityLow, PriorityMedium, PriorityHigh}, p) + 1
}

// An Alarm is one alarm of a device, as of one Report.
type Alarm struct {
	Code        string   `json:"code"`
	Text        string   `json:"text"`
	Priority    Priority `json:"priority"`
	IsTechnical bool     `json:"technical,omitempty"`
	IsSilenced  bool     `json:"silenced,omitempty"` // someone has silenced it on the device

	// Source distinguishes two alarms of one device that have the same Code.
	Source string `json:"source,omitempty"`
	// EventID is the sender's identifier of the event that started the alarm, or "". If
	// IsFollowUp is true, it identifies the alarm even if Code has changed.
	EventID    string `json:"event,omitempty"`
	IsFollowUp bool   `json:"follow_up,omitempty"`

	HasEnded bool `json:"ended,omitempty"`
	// IsExpiring is true if the device may never report the alarm's end. Such an alarm ends
	// expiringAlarmDuration after its last report.
	IsExpiring bool `json:"expiring,omitempty"`
}

// FormatKey returns the string that identifies a among the alarms of one device.
func (a Alarm) FormatKey() string { return vitals.NormalizeFieldName(a.Code) + "/" + a.Source }

// A Report is what one device said about its alarms, or its battery, at one instant.
type Report struct {
	DeviceID   string      `json:"device"`
	Time       vitals.Time `json:"time"`
	ReceivedAt vitals.Time `json:"received"`
	// IsTimeUncertain is true if the device's timestamp was invalid, so that Time is from the hub's clock.
	IsTimeUncertain bool `json:"time_uncertain,omitempty"`

	Alarms []Alarm `json:"alarms,omitempty"`
	// IsCompleteList is true if every alarm that is not in Alarms has ended.
	IsCompleteList bool `json:"complete,omitempty"`
	// IsRoutineRepeat is true if the list repeats the device's previous one at the device's usual
	// interval. Any other list is always stored, because a backlog of older lists may follow it.
	IsRoutineRepeat bool `json:"repeat,omitempty"`

	BatteryPercent *float64 `json:"battery,omitempty"`
}

// ToEntry returns r as an entry for the store and monitor queues.
func (r Report) ToEntry() envelope.Entry { return envelope.NewEntry(envelope.DeviceReportEntryKind, r) }

// HasSameAlarms reports whether r and other differ at most in their times.
func (r Report) HasSameAlarms(other Report) bool {
	return r.IsCompleteList == other.IsCompleteList && slices.Equal(r.Alarms, other.Alarms)
}

// NormalizeList sorts alarms by key, and keeps the most urgent of those that share a key. If more
// than MaxAlarmsPerReport remain, it returns the most urgent of them and false.
func NormalizeList(alarms []Alarm) (normalized []Alarm, isComplete bool) {
	compareUrgency := func(a, b Alarm) int { return cmp.Compare(b.Priority.Rank(), a.Priority.Rank()) }
	slices.SortStableFunc(alarms, func(a, b Alarm) int { return cmp.Or(cmp.Compare(a.FormatKey(), b.FormatKey()), compareUrgency(a, b)) })
	alarms = slices.CompactFunc(alarms, func(a, b Alarm) bool { return a.FormatKey() == b.FormatKey() })
	if len(alarms) <= MaxAlarmsPerReport {
		return alarms, true
	}
	slices.SortStableFunc(alarms, compareUrgency)
	return alarms[:MaxAlarmsPerReport], false
}

// KeepUnverifiedHighAlarms returns the part of r that may alert although r's message was refused
// or parked: its active high alarms, as expiring alarms. Such a report ends no alarm. The bool is
// false if r has no such alarm.
func (r Report) KeepUnverifiedHighAlarms() (Report, bool) {
	r.Alarms = slices.DeleteFunc(slices.Clone(r.Alarms), func(a Alarm) bool { return a.Priority != PriorityHigh || a.HasEnded })
	for i := range r.Alarms {
		r.Alarms[i].IsExpiring = true
	}
	r.IsCompleteList = false
	return r, len(r.Alarms) > 0
}

// The battery levels, in percent, at or below which a battery alerts.
const (
	lowBatteryPercent     = 10
	veryLowBatteryPercent = 5
)

// GetBatteryPriority returns the priority of the alert for a battery at percent, or "" for none.
func GetBatteryPriority(percent float64) Priority {
	switch {
	case percent <= veryLowBatteryPercent:
		return PriorityMedium
	case percent <= lowBatteryPercent:
		return PriorityLow
	}
	return ""
}

// A BatteryLevel is a device's battery charge, and when the device reported it.
type BatteryLevel struct {
	Percent    float64     `json:"percent"`
	ReportedAt vitals.Time `json:"time"`
}
