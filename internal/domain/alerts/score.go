package alerts

import (
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// scoreAlertConfirmationDelay is how long the score's total must stay at or above a threshold
	// before an alert is raised.
	scoreAlertConfirmationDelay = time.Minute
	// scoreRecoveryDelay is how long the score's total must stay below the threshold before another
	// rise can alert, so that a total that oscillates around the threshold raises only one alert.
	scoreRecoveryDelay = 30 * time.Minute
	// scoreFastRecoveryDelay replaces scoreRecoveryDelay while the total is
	// scoreRecoveryMarginPoints or more points below the threshold.
	scoreFastRecoveryDelay    = 5 * time.Minute
	scoreRecoveryMarginPoints = 3
	// scoreWorseningStepPoints is how many points the total must rise above a high alert's
	// baseline for it to sound again.
	scoreWorseningStepPoints = 3
)

// ScoreState is the state that the rule for ScoreThreshold alerts keeps between observations.
type ScoreState struct {
	TableID string       `json:"table,omitempty"` // the table that the timers and the open alert are for; "" for NEWS2
	Timers  ScoreTimers  `json:"timers,omitzero"`
	Inputs  []ScoreInput `json:"inputs,omitempty"` // the inputs that scored points when the open alert was raised
}

// ScoreTimers holds, for each score state that must persist before an alert changes, the time at
// which the total entered that state, or 0 if it is not in that state.
type ScoreTimers struct {
	MediumRiskSince          vitals.Time `json:"medium_since,omitzero"`    // the total is at the medium threshold, with no alert for that
	HighRiskSince            vitals.Time `json:"high_since,omitzero"`      // the total is at the high threshold, or a step above a high alert's baseline
	BelowThresholdSince      vitals.Time `json:"below_since,omitzero"`     // the total is below the open alert's threshold
	BelowRecoveryMarginSince vitals.Time `json:"far_below_since,omitzero"` // the total is scoreRecoveryMarginPoints or more below that threshold
	BelowBaselineSince       vitals.Time `json:"improved_since,omitzero"`  // the total is scoreWorseningStepPoints or more below a high alert's baseline
}

// A ScoreInput is one value that contributed points to a score alert, recorded so that its later
// withdrawal or reassignment can be detected.
type ScoreInput struct {
	Parameter  scores.Parameter `json:"parameter"`
	Measure    string           `json:"measure,omitempty"` // "" for a manually entered value
	DeviceID   string           `json:"device,omitempty"`
	MeasuredAt vitals.Time      `json:"at"`
	Value      float64          `json:"value"`
}

// HasRunningScoreTimer reports whether a score timer is running, in which case ObserveScore must be
// called again even if no input changes.
func (c *StayAlertState) HasRunningScoreTimer() bool { return c.ScoreState.Timers != ScoreTimers{} }

// ObserveScore calculates patient's score at now, and raises, updates or ends the ScoreThreshold
// alert. A rise starts only from inputs that are not stale, and a fall is measured on the last known
// values, so missing data neither cancels a pending alert nor ends an open one. A change of table
// ends the previous table's alert.
func (c *StayAlertState) ObserveScore(patient scores.Patient, now vitals.Time) {
	if patient.NotApplicableReason != "" {
		c.EndScoreAlert(now)
		return
	}
	score := newScoreEvaluation(patient, now)
	if c.ScoreState.TableID != score.getStoredTableID() {
		c.EndScoreAlert(now)
	}
	before := c.ScoreState.Timers
	if e := c.findActiveEpisode(ScoreThreshold, "", ""); e != nil {
		c.applyScoreFall(e, score, now)
	}
	c.applyScoreRise(score, now)
	c.ScoreState.TableID = score.getStoredTableID()
	c.hasUnsavedChanges = c.hasUnsavedChanges || c.ScoreState.Timers != before
}

// EndScoreAlert ends any open ScoreThreshold alert and resets the score state. It is for a patient
// to whom score alerts do not apply.
func (c *StayAlertState) EndScoreAlert(now vitals.Time) {
	c.endMatchingAlerts(EndReasonResolved, now, func(e *Episode) bool { return e.Condition == ScoreThreshold })
	c.hasUnsavedChanges = c.hasUnsavedChanges || c.HasRunningScoreTimer()
	c.ScoreState = ScoreState{}
}

// updateConditionTimer sets *since to now when isConditionMet becomes true, and to 0 when it is
// false. It reports whether the condition has held for at least delay. A *since in the future is
// reset to now.
func updateConditionTimer(since *vitals.Time, isConditionMet bool, delay time.Duration, now vitals.Time) bool {
	switch {
	case !isConditionMet:
		*since = 0
	case *since == 0 || *since > now:
		*since = now
	}
	return isConditionMet && now >= since.Add(delay)
}

func (c *StayAlertState) applyScoreRise(score *scoreEvaluation, now vitals.Time) {
	e := c.findActiveEpisode(ScoreThreshold, "", "")
	var alerted Priority
	if e != nil && e.RecoveredAt == 0 {
		alerted = e.Priority
	}
	timers := &c.ScoreState.Timers
	highThreshold := score.getThreshold(PriorityHigh)
	if alerted == PriorityHigh {
		highThreshold = score.getWorseningThreshold(c.updateScoreBaseline(e, score, now))
	} else {
		timers.BelowBaselineSince = 0
	}
	hasRisen := func(applies bool, threshold int, since *vitals.Time) bool {
		total := score.effectiveTotal
		if *since != 0 {
			total = score.lastKnownEffectiveTotal
		}
		return updateConditionTimer(since, applies && total >= threshold, scoreAlertConfirmationDelay, now)
	}
	medium := hasRisen(alerted == "", score.getThreshold(PriorityMedium), &timers.MediumRiskSince)
	high := hasRisen(true, highThreshold, &timers.HighRiskSince)
	switch {
	case high && alerted == PriorityHigh:
		c.reportScoreWorsening(e, score, now)
		*timers = ScoreTimers{}
	case high:
		c.raiseScoreAlert(e, PriorityHigh, timers.HighRiskSince, score, now)
		*timers = ScoreTimers{}
	case medium && e != nil:
		e.RecoveredAt = 0 // a high alert that still waits to be acknowledged
		c.recordRevision(e)
		timers.MediumRiskSince = 0
	case medium:
		c.raiseScoreAlert(nil, PriorityMedium, timers.MediumRiskSince, score, now)
		timers.MediumRiskSince = 0
	case alerted != "" && score.TotalPoints > int(*e.Value):
		e.Value = new(float64(score.TotalPoints))
		c.recordRevision(e)
	}
}

// raiseScoreAlert raises the score alert e at priority, displaying the last known total. If e is
// nil it creates an alert whose condition began at startTime.
func (c *StayAlertState) raiseScoreAlert(e *Episode, priority Priority, startTime vitals.Time, score *scoreEvaluation, now vitals.Time) {
	if e == nil {
		e = c.addEpisode(Alert{Condition: ScoreThreshold, ConditionStartTime: startTime})
	}
	e.RecoveredAt = 0
	e.setDisplayedScore(priority, score.LastKnownTotal, score)
	c.recordScoreInputs(e, score.patient)
	c.raiseAlert(e, now)
	e.WorseningBaseline = new(float64(score.lastKnownEffectiveTotal))
}

// updateScoreBaseline updates and returns the effective total against which worsening of the
// high-priority alert e is measured. The baseline is the total at the alert's last rise, and drops
// to the last known total once an improvement has lasted scoreFastRecoveryDelay.
func (c *StayAlertState) updateScoreBaseline(e *Episode, score *scoreEvaluation, now vitals.Time) int {
	highThreshold := score.getThreshold(PriorityHigh)
	baseline := highThreshold
	if e.WorseningBaseline != nil {
		baseline = int(*e.WorseningBaseline)
	}
	isImproved := baseline > highThreshold && score.lastKnownEffectiveTotal <= baseline-scoreWorseningStepPoints
	if updateConditionTimer(&c.ScoreState.Timers.BelowBaselineSince, isImproved, scoreFastRecoveryDelay, now) {
		baseline = max(score.lastKnownEffectiveTotal, highThreshold)
		e.WorseningBaseline = new(float64(baseline))
		c.ScoreState.Timers.BelowBaselineSince = 0
	}
	return baseline
}

// reportScoreWorsening makes the high-priority score alert e sound again by cancelling its
// acknowledgement or pause, and sets its worsening baseline to the last known effective total.
func (c *StayAlertState) reportScoreWorsening(e *Episode, score *scoreEvaluation, now vitals.Time) {
	e.setDisplayedScore(PriorityHigh, max(int(*e.Value), score.LastKnownTotal), score)
	c.recordScoreInputs(e, score.patient)
	c.cancelAcknowledgementOrPause(e, now)
	e.WorseningBaseline = new(float64(score.lastKnownEffectiveTotal))
}

// setDisplayedScore sets e's priority, message and value. The alert has no limit if a trigger, and
// not total, reached its risk.
func (e *Episode) setDisplayedScore(priority Priority, total int, score *scoreEvaluation) {
	risk := score.getAlertRisk(priority)
	e.Priority = priority
	e.Description = newScoreDescription(score.patient.Table, risk)
	e.Value = new(float64(total))
	e.BreachedLimit = nil
	if threshold := score.patient.Table.GetMinTotal(risk); total >= threshold {
		e.BreachedLimit = new(float64(threshold))
	}
}

// recordScoreInputs stores in c the inputs that contribute points to patient's score. The newest
// input sets e.DeviceID and e.MeasuredAt, by which the alert history follows a corrected link.
func (c *StayAlertState) recordScoreInputs(e *Episode, patient scores.Patient) {
	c.ScoreState.Inputs = nil
	c.hasUnsavedChanges = true
	var newest vitals.Time
	for _, in := range scores.ListScoringInputs(patient) {
		c.ScoreState.Inputs = append(c.ScoreState.Inputs, ScoreInput{in.Parameter, in.Measure, in.Device, in.MeasuredAt, in.Value})
		if in.Device != "" && in.MeasuredAt > newest {
			newest = in.MeasuredAt
			e.DeviceID = in.Device
			e.MeasuredAt = in.MeasuredAt
		}
	}
}

// applyScoreFall ends the score alert e, or lowers its priority, once the total has been below
// the alert's threshold for the recovery delay. There is no delay if one of the alert's inputs has been
// withdrawn.
func (c *StayAlertState) applyScoreFall(e *Episode, score *scoreEvaluation, now vitals.Time) {
	patient := score.patient
	total := score.lastKnownEffectiveTotal
	mediumThreshold := score.getThreshold(PriorityMedium)
	shortfall := score.getThreshold(e.Priority) - total
	timers := &c.ScoreState.Timers
	if slices.ContainsFunc(c.ScoreState.Inputs, func(in ScoreInput) bool { return c.isScoreInputWithdrawn(in, patient, now) }) {
		if shortfall > 0 {
			c.endAlert(e, EndReasonValueWithdrawn, now)
			c.ScoreState = ScoreState{}
			return
		}
		e.WorseningBaseline = nil // the baseline may include the withdrawn input, which would hide a worsening
		c.recordScoreInputs(e, patient)
	} else if len(c.ScoreState.Inputs) == 0 && shortfall <= 0 {
		c.recordScoreInputs(e, patient) // e came from a merged record
	}
	// An unacknowledged high-priority alert is not lowered to medium. It recovers only when the
	// total is below the medium threshold too.
	stepsDown := e.Priority == PriorityHigh && e.AcknowledgedAt != 0
	if !stepsDown {
		shortfall = mediumThreshold - total
	}
	below := updateConditionTimer(&timers.BelowThresholdSince, e.RecoveredAt == 0 && shortfall > 0, scoreRecoveryDelay, now)
	farBelow := updateConditionTimer(&timers.BelowRecoveryMarginSince, e.RecoveredAt == 0 && shortfall >= scoreRecoveryMarginPoints, scoreFastRecoveryDelay, now)
	if !below && !farBelow {
		return
	}
	timers.BelowThresholdSince = 0
	timers.BelowRecoveryMarginSince = 0
	if stepsDown && total > mediumThreshold-scoreRecoveryMarginPoints {
		e.WorstAlert = new(e.getWorstAlert())
		e.setDisplayedScore(PriorityMedium, score.getStepDownTotal(), score)
		c.recordRevision(e)
		c.applyScoreFall(e, score, now) // starts the timers for the medium threshold
		return
	}
	c.completeRecovery(e, now)
}

// isScoreInputWithdrawn reports whether input's device is no longer linked to the patient at its
// measurement time, or patient.Inputs has neither that value nor a newer one from the same source.
// It returns false for an input older than ward.EndedLinkRetention, whose link is no longer known.
func (c *StayAlertState) isScoreInputWithdrawn(input ScoreInput, patient scores.Patient, now vitals.Time) bool {
	if now >= input.MeasuredAt.Add(ward.EndedLinkRetention) {
		return false
	}
	if input.DeviceID != "" && !c.WasDeviceLinkedAt(input.DeviceID, input.MeasuredAt) {
		return true
	}
	return !slices.ContainsFunc(patient.Inputs, func(in scores.Input) bool {
		sameSource := in.Parameter == input.Parameter && in.Measure == input.Measure && (in.Measure == "" || in.Device == input.DeviceID)
		return sameSource && (in.MeasuredAt > input.MeasuredAt || in.MeasuredAt == input.MeasuredAt && in.Value == input.Value)
	})
}
