package alerts

import (
	"cmp"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// An AlertValue is the first, displayed or last measured value of an alert, with the limit,
// priority and message that apply to that value.
type AlertValue struct {
	DeviceID      string      `json:"device"`
	Measure       string      `json:"measure"`
	MeasuredAt    vitals.Time `json:"measured"`
	Value         *float64    `json:"value,omitempty"`
	BreachedLimit *float64    `json:"limit,omitempty"`
	Priority      Priority    `json:"priority" enum:"high,medium,low"`
	Description
}

// getDisplayedValue returns the value that alert a shows, with its device, time, limit, priority
// and message, as an AlertValue.
func (a Alert) getDisplayedValue() AlertValue {
	return AlertValue{DeviceID: a.DeviceID, Measure: a.Measure, MeasuredAt: a.getPatientAttributionTime(), Value: a.Value, BreachedLimit: a.BreachedLimit, Priority: a.Priority, Description: a.Description}
}

// recordFirstAndLastValues sets e.FirstValue and e.LastValue from the episode's first and last
// observations. Either is nil if its observation is the displayed one.
func (e *Episode) recordFirstAndLastValues() {
	describe := func(o Observation) *AlertValue {
		if !e.isBreach() || o.MeasuredAt == e.MeasuredAt && o.DeviceID == e.DeviceID {
			return nil
		}
		described := *e
		described.replaceDisplayedValue(o)
		return new(described.getDisplayedValue())
	}
	e.FirstValue = describe(e.FirstObservation)
	e.LastValue = describe(e.LastObservation)
}

// listAttributionValues returns a's first, displayed and last values, whose devices and times
// determine which patient the alert belongs to. A resolved technical alert also gets a value at its
// end time.
func (a Alert) listAttributionValues() []AlertValue {
	values := []AlertValue{a.getDisplayedValue()}
	if a.FirstValue != nil {
		values = slices.Insert(values, 0, *a.FirstValue)
	}
	if a.LastValue != nil {
		values = append(values, *a.LastValue)
	}
	if a.Kind == KindTechnical && a.isAttributedByLinks() && a.EndReason == EndReasonResolved && a.EndedAt > a.ConditionStartTime {
		end := a.getDisplayedValue()
		end.MeasuredAt = a.EndedAt - 1
		values = append(values, end)
	}
	return values
}

// clipToPatientLinks returns the part of the ended alert a that falls within links, which are one
// patient's device links. The bool is false if none of a's values is within links.
func (a Alert) clipToPatientLinks(links []ward.Link) (Alert, bool) {
	values := a.listAttributionValues()
	var owned []AlertValue
	var spans []vitals.Span // spans[i] is the span of the link that contains owned[i]
	for _, value := range values {
		index := slices.IndexFunc(links, func(l ward.Link) bool { return l.DeviceID == value.DeviceID && l.Span().Contains(value.MeasuredAt) })
		if index >= 0 {
			owned = append(owned, value)
			spans = append(spans, links[index].Span())
		}
	}
	if len(owned) == 0 {
		return a, false
	}
	if a.IsMovedFromOtherPatient || owned[0] != values[0] {
		a.ConditionStartTime = max(a.ConditionStartTime, spans[0].From)
	}
	if len(owned) == len(values) {
		return a, true
	}
	if last := len(owned) - 1; owned[last] != values[len(values)-1] {
		a.EndedAt = min(a.EndedAt, spans[last].To)
		a.ConditionEndTime = min(a.ConditionEndTime, spans[last].To)
	}
	if a.isBreach() && !slices.Contains(owned, a.getDisplayedValue()) {
		shown := slices.MaxFunc(owned, func(x, y AlertValue) int { return cmp.Compare(x.Priority.Rank(), y.Priority.Rank()) })
		a.DeviceID = shown.DeviceID
		a.Measure = shown.Measure
		a.MeasuredAt = shown.MeasuredAt
		a.Value = shown.Value
		a.BreachedLimit = shown.BreachedLimit
		a.Priority = shown.Priority
		a.Description = shown.Description
	}
	a.FirstValue = nil // either may be the other patient's
	a.LastValue = nil
	return a, true
}
