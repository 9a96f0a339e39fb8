package alerts

import (
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A ClockStep is a jump of the server's wall clock. OldClockTime and NewClockTime are the same
// instant, as read before and after the jump.
type ClockStep struct {
	OldClockTime vitals.Time `json:"before"`
	NewClockTime vitals.Time `json:"after"`
}

// Offset returns NewClockTime minus OldClockTime, which is negative if the clock moved back.
func (s ClockStep) Offset() time.Duration { return s.NewClockTime.Sub(s.OldClockTime) }

// ShiftTimes adds s.Offset() to each of times, except 0 and vitals.Forever.
func (s ClockStep) ShiftTimes(times ...*vitals.Time) {
	for _, t := range times {
		if *t != 0 && *t != vitals.Forever {
			*t += s.NewClockTime - s.OldClockTime
		}
	}
}

// IsRepeatedTime reports whether the backward step s makes the clock pass t a second time: t is
// after NewClockTime and not after OldClockTime.
func (s ClockStep) IsRepeatedTime(t vitals.Time) bool {
	return s.NewClockTime < t && t <= s.OldClockTime
}

// A TimeClampFunc maps a timestamp to one that is not in the future, after the clock has stepped
// back. It preserves the order of timestamps, and keeps each within its device link.
type TimeClampFunc func(vitals.Time) vitals.Time

// ApplyClockStep shifts c's timers by step, so that each keeps its remaining duration. After a
// backward step it also passes the stored measurement times through clamp, so that none is newer
// than an observation that arrives later.
func (c *StayAlertState) ApplyClockStep(step ClockStep, clamp TimeClampFunc) {
	for _, e := range c.Episodes {
		e.ClockAdjustedLastMeasuredAt = e.getShiftedLastObservation().MeasuredAt
		step.ShiftTimes(&e.ClockAdjustedLastMeasuredAt)
	}
	if step.Offset() < 0 {
		c.clampMeasurementTimes(step, clamp)
	}
	if c.Away != nil {
		c.Away = new(*c.Away) // a snapshot may share the old value
		step.ShiftTimes(&c.Away.ExpiresAt)
	}
	timers := &c.ScoreState.Timers
	step.ShiftTimes(&timers.MediumRiskSince, &timers.HighRiskSince, &timers.BelowThresholdSince, &timers.BelowRecoveryMarginSince, &timers.BelowBaselineSince)
	for _, e := range c.Episodes {
		step.ShiftTimes(&e.RaisedAt, &e.RecoveredAt, &e.AcknowledgedAt, &e.PausedUntil, &e.EscalatedAt, &e.EndedAt)
		step.ShiftTimes(&e.ConfirmationDeadline, &e.RecoveryDeadline, &e.InRangeValueStaleAt, &e.reminderDueAt)
		step.ShiftTimes(&e.Merge.CopiedSilenceTime)
		step.ShiftTimes(&e.AcceptedAt, &e.FirstRaisedAt, &e.FirstAnsweredAt)
		step.ShiftTimes(&e.FirstObservation.ReceivedAt, &e.WorstObservation.ReceivedAt, &e.LastObservation.ReceivedAt)
		if e.isOpen() {
			c.recordRevision(e)
		}
	}
	c.hasUnsavedChanges = true
}

// getShiftedLastObservation returns e.LastObservation with MeasuredAt adjusted for clock steps, so
// that a forward step does not make the observation appear stale or older than the acknowledgement.
func (e *Episode) getShiftedLastObservation() Observation {
	last := e.LastObservation
	last.MeasuredAt = max(last.MeasuredAt, e.ClockAdjustedLastMeasuredAt)
	return last
}

func (c *StayAlertState) clampMeasurementTimes(step ClockStep, clamp TimeClampFunc) {
	apply := func(times ...*vitals.Time) {
		for _, t := range times {
			*t = clamp(*t)
		}
	}
	// Drop the score inputs that are now in the future: their samples get new timestamps, so the
	// inputs would wrongly appear to be withdrawn.
	c.ScoreState.Inputs = slices.DeleteFunc(c.ScoreState.Inputs, func(in ScoreInput) bool { return in.MeasuredAt > step.NewClockTime })
	// End each alerted span at the new clock time, because a span that reaches into the future
	// would suppress alerts for new breaches.
	for i := range c.AlertedSpans {
		c.AlertedSpans[i].To = min(c.AlertedSpans[i].Span().To, step.NewClockTime+1)
	}
	for _, e := range c.Episodes {
		if conditionRules[e.Condition].isAboutPatientAttribution {
			continue // the alert's times identify a stored period
		}
		apply(&e.ConditionStartTime, &e.ConditionEndTime, &e.MeasuredAt, &e.LastHighPriorityBreachAt, &e.InRangeSince, &e.FirstObservation.MeasuredAt, &e.WorstObservation.MeasuredAt, &e.LastObservation.MeasuredAt)
		apply(&e.DeviceAlarm.LastRestartTime)
		for kind, t := range e.LastMeasuredAtByBreachCategory {
			e.LastMeasuredAtByBreachCategory[kind] = clamp(t)
		}
		if e.WorstAlert != nil {
			apply(&e.WorstAlert.MeasuredAt)
		}
	}
	for i := range c.DeviceLinks {
		for _, edge := range []*vitals.Time{&c.DeviceLinks[i].From, &c.DeviceLinks[i].To} {
			if step.IsRepeatedTime(*edge) {
				apply(edge)
			}
		}
	}
	for i := range c.BackfillRanges {
		backfill := &c.BackfillRanges[i]
		apply(&backfill.From, &backfill.To)
		backfill.DiscoveredAt = min(backfill.DiscoveredAt, step.NewClockTime)
		step.ShiftTimes(&backfill.MinHubReceiptTime)
	}
}
