package alerts

import (
	"cmp"
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// getBreachedLimit returns the limit that o, an observation of episode e, reached. If o was saved
// without its BreachedLimit, it returns the episode's limit.
func (e *Episode) getBreachedLimit(o Observation) BreachedLimit {
	if o.BreachedLimit.Priority == "" {
		return BreachedLimit{Priority: cmp.Or(e.PeakPriority, PriorityMedium), Threshold: *e.BreachedLimit, IsUpperLimit: e.IsAboveLimit}
	}
	return o.BreachedLimit
}

// isBreach reports whether a's condition is Breach or LateBreach.
func (a Alert) isBreach() bool { return a.Condition == Breach || a.Condition == LateBreach }

// replaceDisplayedValue sets e's displayed value, priority and message from o, one of e's
// observations, even if the value displayed before was worse.
func (e *Episode) replaceDisplayedValue(o Observation) {
	f := e.getBreachedLimit(o)
	e.PeakPriority = ""
	e.setDisplayedValue(o, f)
	if e.Condition == LateBreach {
		e.Priority = conditionRules[LateBreach].priority
		e.Measure = o.Measure
		e.Description = o.describe(lateBreachCodePrefix + e.Code)
	}
}

// EndReassignedAlerts updates the breach alerts after a change of device links. Each alert keeps
// only the observations for which isLinkedAt is true, and an alert left with none ends with
// EndReasonReassigned. It returns the removed observations, to be evaluated for the patients now
// linked to their devices. Call UpdateLinks first.
func (c *StayAlertState) EndReassignedAlerts(isLinkedAt func(deviceID string, at vitals.Time) bool, now vitals.Time) (reassigned []Observation) {
	c.deleteEpisodes(func(e *Episode) bool {
		if !e.isBreach() {
			return false
		}
		if worst := e.WorstAlert; worst != nil && !isLinkedAt(worst.DeviceID, worst.MeasuredAt) {
			e.WorstAlert = nil
			e.WorseningBaseline = nil // the baseline may be the other patient's value, which would hide a worsening
		}
		var kept []Observation
		for _, o := range []Observation{e.FirstObservation, e.WorstObservation, e.LastObservation} {
			if isLinkedAt(o.DeviceID, o.MeasuredAt) {
				kept = append(kept, o)
			} else if e.EndedAt == 0 {
				o.IsBreachConfirmed = e.ID != ""
				if o.DeviceID == e.FirstObservation.DeviceID {
					o.BreachStartTime = e.ConditionStartTime
				}
				reassigned = append(reassigned, o)
			}
		}
		span := vitals.Span{From: e.FirstObservation.MeasuredAt, To: e.LastObservation.MeasuredAt + 1}
		switch {
		case len(kept) == 0 && e.isOpen():
			c.endAlert(e, EndReasonReassigned, now)
			c.addBackfillsForLinkedDevices(span, now)
		case len(kept) > 0 && len(kept) < 3:
			c.trimEpisodeToObservations(e, kept, now)
		}
		return len(kept) == 0
	})
	return reassigned
}

// trimEpisodeToObservations reduces e to kept, which holds the episode's first, worst and last
// observations, in that order, without those that now belong to another patient. An open alert
// keeps its acknowledgement.
func (c *StayAlertState) trimEpisodeToObservations(e *Episode, kept []Observation, now vitals.Time) {
	span := vitals.Span{From: e.FirstObservation.MeasuredAt, To: e.LastObservation.MeasuredAt + 1}
	first := kept[0]
	last := kept[len(kept)-1]
	c.hasUnsavedChanges = true
	if e.EndedAt != 0 { // the stored alert is final; ListPatientAlerts clips it
		e.FirstObservation = first
		e.LastObservation = last
		return
	}
	if first != e.FirstObservation {
		e.ConditionStartTime = first.MeasuredAt
		if index := c.findLinkIndex(first.DeviceID, first.MeasuredAt); index >= 0 {
			e.ConditionStartTime = max(e.FirstObservation.MeasuredAt, c.DeviceLinks[index].From)
		}
	}
	if last != e.LastObservation {
		e.RecoveryDeadline = 0 // the values back in range may be the other patient's
		e.ConditionEndTime = min(e.ConditionEndTime, last.MeasuredAt)
	}
	e.FirstObservation = first
	e.LastObservation = last
	if !slices.Contains(kept, e.WorstObservation) {
		e.replaceDisplayedValue(slices.MaxFunc([]Observation{last, first}, func(a, b Observation) int {
			return cmp.Compare(e.getBreachedLimit(a).Priority.Rank(), e.getBreachedLimit(b).Priority.Rank())
		}))
		e.WorseningBaseline = nil
		e.LastMeasuredAtByBreachCategory = map[string]vitals.Time{getBreachCategory(e.WorstObservation, e.PeakPriority, e.IsAboveLimit): e.WorstObservation.MeasuredAt}
		if e.isOpen() {
			// The stored readings may include a value of this patient that is more urgent than the
			// kept observations, so evaluate the period again.
			c.addBackfillsForLinkedDevices(span, now)
			c.AddAlertedSpan(AlertedSpan{DevicePeriod: vitals.DevicePeriod{Device: e.DeviceID, From: span.From, To: span.To}, Measure: e.Measure, Priority: e.PeakPriority, IsAboveLimit: new(e.IsAboveLimit)})
		}
	}
	if e.isOpen() {
		c.recordRevision(e)
	}
}

func (c *StayAlertState) findLinkIndex(deviceID string, at vitals.Time) int {
	return slices.IndexFunc(c.DeviceLinks, func(l vitals.DevicePeriod) bool { return l.Device == deviceID && l.Span().Contains(at) })
}

// listAlertedSpans returns an AlertedSpan for each device that contributed a value to a. It returns
// nil unless a is an acknowledged, ended breach that was neither reassigned nor withdrawn.
func (a Alert) listAlertedSpans() (spans []AlertedSpan) {
	if !a.isBreach() || a.EndedAt == 0 || a.AcknowledgedAt == 0 || a.EndReason == EndReasonReassigned || a.EndReason == EndReasonValueWithdrawn {
		return nil
	}
	values := a.listAttributionValues()
	for _, value := range values {
		span := AlertedSpan{DevicePeriod: vitals.DevicePeriod{Device: value.DeviceID, From: a.ConditionStartTime, To: values[len(values)-1].MeasuredAt + 1}, Measure: a.Measure, Priority: a.Priority}
		if a.Condition == LateBreach { // a LateBreach covers every measure and priority
			span.Measure = ""
			span.Priority = PriorityHigh
		}
		spans = append(spans, span)
	}
	return slices.Compact(spans)
}

// CopyAlertedSpansToOtherStays prevents c's acknowledged, ended breaches from alerting again after
// a link correction, by copying their spans to each other stay that one of their values now belongs
// to. findLinkedStay returns nil for an unlinked reading. Call it before EndReassignedAlerts.
func (c *StayAlertState) CopyAlertedSpansToOtherStays(findLinkedStay func(deviceID string, at vitals.Time) *StayAlertState) {
	for _, e := range c.Episodes {
		for _, span := range e.listAlertedSpans() {
			for _, value := range e.listAttributionValues() {
				if owner := findLinkedStay(value.DeviceID, value.MeasuredAt); owner != nil && owner != c && !slices.Contains(owner.AlertedSpans, span) {
					owner.AddAlertedSpan(span)
				}
			}
		}
	}
}

// ListAlertedSpans returns the spans of the stored breach alerts that are acknowledged and ended,
// and whose first, worst or last value is in period.
func (s *Service) ListAlertedSpans(ctx context.Context, period vitals.DevicePeriod) (spans []AlertedSpan, err error) {
	page, err := alertRecords.Scan(ctx, s.db, store.NewTimeKeyRange(period.Span(), "device", period.Device))
	for _, a := range page.Items {
		spans = append(spans, a.listAlertedSpans()...)
	}
	return spans, err
}

// ClampBreachStart raises o.BreachStartTime to linkStart if it is earlier, so that an alert does
// not start before the device was linked. A BreachStartTime of 0 is left unchanged.
func (o *Observation) ClampBreachStart(linkStart vitals.Time) {
	if o.BreachStartTime != 0 {
		o.BreachStartTime = max(o.BreachStartTime, linkStart)
	}
}

// RecordReassignedBreach records the breach o, which EndReassignedAlerts removed from another stay.
// It uses the limit that o originally reached, not this stay's limits.
func (c *StayAlertState) RecordReassignedBreach(o Observation, now vitals.Time) {
	if o.BreachedLimit.Priority != "" {
		c.recordBreach(o, o.BreachedLimit, now)
	}
}
