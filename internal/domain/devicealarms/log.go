package devicealarms

import (
	"cmp"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// OccurrenceRetention is how long a Log keeps an ended occurrence after its last report arrived.
	OccurrenceRetention = 30 * time.Minute
	// maxOccurrences is the most occurrences that Prune leaves in a Log.
	maxOccurrences = 256
	// expiringAlarmDuration is how long an alarm with IsExpiring stays active after its last report.
	expiringAlarmDuration = time.Minute
)

// An Occurrence is one continuous period in which one alarm was active.
type Occurrence struct {
	Alarm `json:"alarm"` // as last reported
	Key   string         `json:"key"` // Alarm.FormatKey of its first report

	PeakAlarm Alarm       `json:"peak"`       // the first report at its highest priority
	PeakTime  vitals.Time `json:"peak_since"` // the time of that report

	// These three times are by the device's clock. LastActiveTime is 0 if only the end has been
	// reported, and EndTime is 0 while the alarm is active.
	StartTime      vitals.Time `json:"start"`
	LastActiveTime vitals.Time `json:"last_active,omitzero"`
	EndTime        vitals.Time `json:"end,omitzero"`
	// ClockOffset converts the device's clock to the server's.
	ClockOffset     time.Duration `json:"clock_offset,omitempty"`
	IsTimeUncertain bool          `json:"time_uncertain,omitempty"`

	FirstReceivedAt vitals.Time `json:"first_received"`
	LastReceivedAt  vitals.Time `json:"last_received"`

	// AssumedActiveAt is a time, by the server's clock, at which the alarm is assumed to have been
	// active although no report has that time, or 0.
	AssumedActiveAt vitals.Time `json:"assumed_active,omitzero"`
	// These flags record the alerts that must be raised only once.
	HasAlertedWithoutPatient bool `json:"alerted_without_patient,omitempty"`
	IsRecordedForEndedStay   bool `json:"recorded_for_ended_stay,omitempty"`
}

// IsActive reports whether o has not ended.
func (o *Occurrence) IsActive() bool { return o.EndTime == 0 }

// GetReportedSpan returns the period, by the server's clock, in which o is known to have been
// active. It is empty if only o's end has been reported.
func (o *Occurrence) GetReportedSpan() vitals.Span {
	if o.LastActiveTime == 0 {
		return vitals.Span{}
	}
	return vitals.Span{From: o.StartTime.Add(o.ClockOffset), To: max(o.LastActiveTime.Add(o.ClockOffset), o.AssumedActiveAt) + 1}
}

// GetSpan returns the period from o's start to its end by the server's clock, which includes
// GetReportedSpan. It runs to vitals.Forever if o is active.
func (o *Occurrence) GetSpan() vitals.Span {
	span := o.GetReportedSpan()
	if o.IsActive() {
		span.To = vitals.Forever
	} else {
		span.To = max(span.To, o.EndTime.Add(o.ClockOffset))
	}
	return span
}

// A Log turns one device's reports, which may be repeated and in any order, into occurrences. It
// reads no clock, and can be encoded as JSON. The zero Log is empty.
type Log struct {
	Occurrences []*Occurrence `json:"occurrences,omitempty"` // sorted by StartTime
	// KnownUntil is a time by the device's clock. An earlier report of an alarm that belongs to no
	// occurrence is of an alarm that had ended by then.
	KnownUntil vitals.Time  `json:"known_until,omitzero"`
	Battery    BatteryLevel `json:"battery,omitzero"`
}

// IsEmpty reports whether no report has been applied to l.
func (l *Log) IsEmpty() bool {
	return l.KnownUntil == 0 && l.Battery.ReportedAt == 0 && len(l.Occurrences) == 0
}

// Apply adds r, from a device whose clock is slow by clockLag, to l. It reports whether anything
// changed other than the time of an alarm's latest report. It is idempotent.
func (l *Log) Apply(r Report, clockLag time.Duration) (hasChanged bool) {
	if at := min(r.Time, r.ReceivedAt); r.BatteryPercent != nil && at >= l.Battery.ReportedAt {
		l.Battery = BatteryLevel{Percent: *r.BatteryPercent, ReportedAt: at}
		hasChanged = true
	}
	listedKeys := make([]string, len(r.Alarms))
	for i, a := range r.Alarms {
		listedKeys[i] = l.resolveKey(a)
		if a.HasEnded {
			hasChanged = l.recordEnd(listedKeys[i], a, r) || hasChanged
		} else {
			hasChanged = l.recordActiveAlarm(listedKeys[i], a, r, clockLag) || hasChanged
		}
	}
	if r.IsCompleteList {
		hasChanged = l.endOccurrences(r, func(key string) bool { return !slices.Contains(listedKeys, key) }) || hasChanged
		l.KnownUntil = max(l.KnownUntil, r.Time)
	}
	if hasChanged {
		slices.SortStableFunc(l.Occurrences, func(a, b *Occurrence) int { return cmp.Compare(a.StartTime, b.StartTime) })
	}
	return hasChanged
}

// resolveKey returns the key of the occurrences that a belongs to. Some senders give all their
// alarms one event id, so the id overrides the code only in a follow-up, in an end that matches no
// occurrence by its code, or in a start that arrives after its follow-up.
func (l *Log) resolveKey(a Alarm) string {
	key := a.FormatKey()
	hasKey := func(o *Occurrence) bool { return o.Key == key && (!a.IsFollowUp || o.EventID == a.EventID) }
	if a.EventID == "" || slices.ContainsFunc(l.Occurrences, hasKey) {
		return key
	}
	for _, o := range slices.Backward(l.Occurrences) {
		if o.EventID == a.EventID && (a.IsFollowUp || a.HasEnded || o.IsFollowUp && o.LastActiveTime == 0) {
			return o.Key
		}
	}
	return key
}

func (l *Log) recordActiveAlarm(key string, a Alarm, r Report, clockLag time.Duration) (hasChanged bool) {
	var endTime vitals.Time
	if r.Time < l.KnownUntil {
		endTime = l.KnownUntil
	}
	for _, o := range l.Occurrences {
		if o.Key != key {
			continue
		}
		if o.StartTime <= r.Time && (o.IsActive() || r.Time < o.EndTime || r.Time == o.LastActiveTime) {
			return o.update(a, r)
		}
		if o.StartTime >= r.Time {
			endTime = min(cmp.Or(endTime, o.StartTime), o.StartTime)
		}
	}
	l.Occurrences = append(l.Occurrences, &Occurrence{
		Alarm: a, Key: key, PeakAlarm: a, PeakTime: r.Time, StartTime: r.Time, LastActiveTime: r.Time, EndTime: endTime,
		ClockOffset: min(clockLag, r.ReceivedAt.Sub(r.Time)), IsTimeUncertain: r.IsTimeUncertain || clockLag != 0,
		FirstReceivedAt: r.ReceivedAt, LastReceivedAt: r.ReceivedAt,
	})
	return true
}

// update applies a, which r reports as active within o, and reports whether o's alarm changed.
func (o *Occurrence) update(a Alarm, r Report) (hasChanged bool) {
	if a.Priority.Rank() > o.PeakAlarm.Priority.Rank() {
		o.PeakAlarm = a
		o.PeakTime = r.Time
		hasChanged = true
	}
	if r.Time < o.LastActiveTime || r.Time == o.LastActiveTime && r.ReceivedAt < o.LastReceivedAt {
		return hasChanged
	}
	a.IsExpiring = a.IsExpiring && o.IsExpiring
	hasChanged = hasChanged || a != o.Alarm
	o.Alarm = a
	o.LastActiveTime = r.Time
	o.LastReceivedAt = max(o.LastReceivedAt, r.ReceivedAt)
	return hasChanged
}

// recordEnd applies a, an alarm that r reports as ended. If its start has not arrived, it adds an
// occurrence that only bounds the one that the start will create.
func (l *Log) recordEnd(key string, a Alarm, r Report) (hasChanged bool) {
	if l.endOccurrences(r, func(other string) bool { return other == key }) {
		return true
	}
	if slices.ContainsFunc(l.Occurrences, func(o *Occurrence) bool { return o.Key == key && o.EndTime == r.Time }) {
		return false
	}
	l.Occurrences = append(l.Occurrences, &Occurrence{Alarm: a, Key: key, StartTime: r.Time, EndTime: r.Time, FirstReceivedAt: r.ReceivedAt, LastReceivedAt: r.ReceivedAt})
	return true
}

// endOccurrences ends, at r.Time, each occurrence that includes that time and for whose key
// isInactive is true. An occurrence that was reported again later is split in two.
func (l *Log) endOccurrences(r Report, isInactive func(key string) bool) (hasChanged bool) {
	for _, o := range l.Occurrences { // a range evaluates its operand once, so it omits appended occurrences
		if r.Time < o.StartTime || !o.IsActive() && r.Time >= o.EndTime || !isInactive(o.Key) {
			continue
		}
		// Of two reports with one timestamp, the one that arrived later is the newer.
		if r.Time == o.LastActiveTime && r.ReceivedAt < o.LastReceivedAt || r.Time == o.StartTime && r.Time < o.LastActiveTime {
			continue
		}
		if r.Time < o.LastActiveTime {
			l.Occurrences = append(l.Occurrences, o.splitAt(r.Time))
		}
		o.EndTime = r.Time
		o.LastReceivedAt = max(o.LastReceivedAt, r.ReceivedAt)
		hasChanged = true
	}
	return hasChanged
}

// splitAt removes o's latest report, which is after inactiveAt, and returns the occurrence that
// starts with that report.
func (o *Occurrence) splitAt(inactiveAt vitals.Time) *Occurrence {
	later := *o
	later.StartTime = o.LastActiveTime
	later.FirstReceivedAt = o.LastReceivedAt
	if o.PeakTime < inactiveAt {
		later.PeakAlarm = o.Alarm
		later.PeakTime = o.LastActiveTime
	}
	o.LastActiveTime = inactiveAt - 1
	o.AssumedActiveAt = 0
	return &later
}

// EndExpiredAlarms ends the active occurrences with IsExpiring whose last report arrived at least
// expiringAlarmDuration before now, and reports whether there were any.
func (l *Log) EndExpiredAlarms(now vitals.Time) (hasChanged bool) {
	for _, o := range l.Occurrences {
		if o.IsActive() && o.IsExpiring && now >= o.LastReceivedAt.Add(expiringAlarmDuration) {
			o.EndTime = o.LastActiveTime + 1
			hasChanged = true
		}
	}
	return hasChanged
}

// Prune deletes the ended occurrences whose last report arrived at least OccurrenceRetention before
// now. Beyond maxOccurrences it also deletes the oldest, ended ones first.
func (l *Log) Prune(now vitals.Time) {
	excessCount := len(l.Occurrences) - maxOccurrences
	l.Occurrences = slices.DeleteFunc(l.Occurrences, func(o *Occurrence) bool {
		if o.IsActive() || excessCount <= 0 && now < o.LastReceivedAt.Add(OccurrenceRetention) {
			return false
		}
		excessCount--
		l.KnownUntil = max(l.KnownUntil, o.EndTime)
		return true
	})
	for _, o := range l.Occurrences[:max(0, excessCount)] {
		o.EndTime = o.LastActiveTime + 1 // the next call deletes it, after the caller has ended its alert
	}
}

// ClampTimes passes each time in l through clamp, which maps a time by the server's clock to one
// that is not in the future after a backward step of that clock.
func (l *Log) ClampTimes(clamp func(vitals.Time) vitals.Time) {
	l.KnownUntil = clamp(l.KnownUntil)
	l.Battery.ReportedAt = clamp(l.Battery.ReportedAt)
	for _, o := range l.Occurrences {
		for _, t := range []*vitals.Time{&o.StartTime, &o.PeakTime, &o.LastActiveTime, &o.EndTime} {
			*t = clamp(t.Add(o.ClockOffset)).Add(-o.ClockOffset)
		}
		for _, t := range []*vitals.Time{&o.FirstReceivedAt, &o.LastReceivedAt, &o.AssumedActiveAt} {
			*t = clamp(*t)
		}
	}
}
