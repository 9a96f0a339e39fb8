package alerts

import (
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// maxAlertedSpans is the maximum length of StayAlertState.AlertedSpans. The oldest span is
	// dropped first, which can cause a duplicate alert but never a missed one.
	maxAlertedSpans = 64
	// maxBreachGapWithinAlertedSpan is the longest time between two breaches that share an AlertedSpan.
	maxBreachGapWithinAlertedSpan = 2 * time.Minute
)

// An AlertedSpan is a period of one device whose breaches must not alert again, because they have
// already alerted under another timestamp or on another patient. An empty Measure matches every
// measure, and a nil IsAboveLimit matches both directions.
type AlertedSpan struct {
	vitals.DevicePeriod
	Measure         string   `json:"measure,omitempty"`
	Priority        Priority `json:"priority"` // the highest priority that alerted
	IsAboveLimit    *bool    `json:"above,omitempty"`
	UsesArrivalTime bool     `json:"by_arrival,omitempty"` // the period holds arrival times, not measurement times
}

// CoversBreach reports whether o breaches limits, and matches s in device, time, measure and
// direction with a priority no higher than s.Priority.
func (s AlertedSpan) CoversBreach(o Observation, limits Limits) bool {
	at := o.MeasuredAt
	if s.UsesArrivalTime {
		at = o.ReceivedAt
	}
	if o.DeviceID != s.Device || !s.Span().Contains(at) || !o.IsUsable() || s.Measure != "" && s.Measure != o.Measure {
		return false
	}
	f := limits.classifyValue(o.Measure, o.Number)
	return f.Priority != "" && f.Priority.Rank() <= s.Priority.Rank() && (s.IsAboveLimit == nil || *s.IsAboveLimit == f.IsUpperLimit)
}

// HasAlreadyAlertedOn reports whether o is a breach of limits that one of c.AlertedSpans covers.
// o.ReceivedAt must be the time at which the hub received the reading.
func (c *StayAlertState) HasAlreadyAlertedOn(o Observation, limits Limits) bool {
	return slices.ContainsFunc(c.AlertedSpans, func(s AlertedSpan) bool { return s.CoversBreach(o, limits) })
}

// AddAlertedSpan appends s to c.AlertedSpans, and drops the oldest spans beyond maxAlertedSpans.
func (c *StayAlertState) AddAlertedSpan(s AlertedSpan) {
	c.AlertedSpans = append(c.AlertedSpans[max(0, len(c.AlertedSpans)+1-maxAlertedSpans):], s)
	c.hasUnsavedChanges = true
}

// SelectValuesWithInvalidTime returns the values of r, a message rejected for its timestamp, that
// the alert rules may evaluate, at most one for each measure. The values' age is unknown, so an
// in-range value is included only if it can end a breach whose own time was uncertain.
func (c *StayAlertState) SelectValuesWithInvalidTime(r *vitals.Reject, limits Limits) (selected []vitals.Value) {
	getRank := func(v vitals.Value) int { return limits.classifyValue(v.Measure, v.Number).Priority.Rank() }
	for _, value := range r.InvalidTimeValues {
		e := c.findActiveEpisode(Breach, value.Measure, "")
		if getRank(value) == 0 && (r.IsAlertOnly() || e == nil || !e.LastObservation.IsTimeUncertain || e.LastObservation.DeviceID != r.Device) {
			continue
		}
		if last := len(selected) - 1; last < 0 || selected[last].Measure != value.Measure {
			selected = append(selected, value)
		} else if getRank(value) > getRank(selected[last]) {
			selected[last] = value
		}
	}
	return selected
}

// AddAlertedSpanAtArrivalTime adds o.ReceivedAt to c.AlertedSpans if o breaches limits, so that a
// later replay of o's rejected message raises no second alert.
func (c *StayAlertState) AddAlertedSpanAtArrivalTime(o Observation, limits Limits) {
	f := limits.classifyValue(o.Measure, o.Number)
	if f.Priority == "" || c.HasAlreadyAlertedOn(o, limits) {
		return
	}
	for i, s := range slices.Backward(c.AlertedSpans) {
		sameKind := s.UsesArrivalTime && s.Device == o.DeviceID && s.Measure == o.Measure && s.Priority == f.Priority && *s.IsAboveLimit == f.IsUpperLimit
		if sameKind && s.To <= o.ReceivedAt && o.ReceivedAt < s.To.Add(maxBreachGapWithinAlertedSpan) {
			c.AlertedSpans[i].To = o.ReceivedAt + 1
			c.hasUnsavedChanges = true
			return
		}
	}
	c.AddAlertedSpan(AlertedSpan{
		DevicePeriod: vitals.DevicePeriod{Device: o.DeviceID, From: o.ReceivedAt, To: o.ReceivedAt + 1},
		Measure:      o.Measure, Priority: f.Priority, IsAboveLimit: &f.IsUpperLimit, UsesArrivalTime: true,
	})
}

// ReportInvalidTimestamp raises a ClockWrong alert for device, whose message received at receivedAt
// was rejected for its timestamp. The alert has no ClockLagSeconds, and starts to recover when a
// valid reading arrives.
func (c *StayAlertState) ReportInvalidTimestamp(device string, receivedAt, now vitals.Time) {
	c.raiseTechnicalAlert(Alert{Condition: ClockWrong, DeviceID: device, ConditionStartTime: receivedAt}, now)
}

// findInvalidTimestampAlert returns device's open ClockWrong alert for a message that was rejected
// for its timestamp, or nil.
func (c *StayAlertState) findInvalidTimestampAlert(device string) *Episode {
	if e := c.findActiveEpisode(ClockWrong, "", device); e != nil && e.ClockLagSeconds == 0 {
		return e
	}
	return nil
}
