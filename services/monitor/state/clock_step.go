package state

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// MinClockStep is the least difference between the wall clock's progress and the
	// monotonic clock's that counts as a step.
	MinClockStep = 2 * time.Second
	// clockStepNoticeDuration is how long after a step of the server's clock the board heartbeats
	// report that step.
	clockStepNoticeDuration = 15 * time.Minute

	// maxRepeatedClockPeriodCount and maxRepeatedClockPeriodDuration limit the number and length of
	// clockStepHistory.RepeatedClockPeriods. A truncated period keeps its end, which holds the
	// newest values from before the clock step.
	maxRepeatedClockPeriodCount    = 8
	maxRepeatedClockPeriodDuration = time.Hour

	// These are the kinds of the journal entries that hold, in order, the time at which a message
	// was saved and the clockStepHistory.
	savedAtEntryKind      = "saved_at"
	clockHistoryEntryKind = "clock_history"
)

// clockStepHistory records the steps of the server's clock, and the link start and end times that
// were adjusted because of them.
type clockStepHistory struct {
	LastStep           alerts.ClockStep          `json:"last_step,omitzero"`
	AdjustedLinkTimes  adjustedLinkTimesByDevice `json:"moved_edges,omitempty"`
	AdjustedOpenLinks  []clockAdjustedOpenLink   `json:"moved_links,omitempty"`
	AdjustedEndedLinks []clockAdjustedEndedLink  `json:"moved_ends,omitempty"`
	// RepeatedClockPeriods holds the periods that the clock passes through twice because of the
	// latest backward steps. In such a period, the history cannot distinguish a reading from before
	// the step from one after it.
	RepeatedClockPeriods []vitals.Span `json:"repeated,omitempty"`

	isUnsaved bool
}

// ApplyClockStep shifts the state's timers, samples and links by step, a step of the server's wall
// clock, so that every timer follows the monotonic clock.
func (state *State) ApplyClockStep(step alerts.ClockStep) { state.applyClockStep(step, nil) }

// applyClockStep implements ApplyClockStep, and also shifts recoveredAlertStates, which were read
// from the journal and are not yet installed in the State.
func (state *State) applyClockStep(step alerts.ClockStep, recoveredAlertStates map[string]*alerts.StayAlertState) {
	state.clockStepHistory.recordStep(step)

	redate := state.newClockStepWithLinkTimes(step, slices.Collect(maps.Keys(state.devices))...)
	for _, c := range recoveredAlertStates {
		c.ApplyClockStep(step, redate.clampToTimeAfterStep)
	}
	for _, o := range state.orphanedDevices {
		o.alertState.ApplyClockStep(step, redate.clampToTimeAfterStep)
		state.markOrphanedDeviceChanged(o)
	}
	for _, p := range state.admittedPatientsByID {
		p.alertState.ApplyClockStep(step, redate.clampToTimeAfterStep)
		if step.Offset() < 0 {
			state.shiftPatientSamplesForClockStep(p, redate)
		}
	}
	for _, d := range state.devices {
		step.ShiftTimes(&d.lastReceivedAt, &d.clockLastCorrectAt, &d.frozenValueDetector.valuesUnchangedSince)
		state.shiftDismissalForClockStep(d, step)
		d.lastReceivedAt = min(d.lastReceivedAt, step.NewClockTime)
		for _, l := range d.links {
			step.ShiftTimes(&l.loadedAt, &l.nextNoDataCheckAt)
		}
		if step.Offset() < 0 {
			state.shiftDeviceSamplesForClockStep(d, redate)
			state.clampAlarmLog(d, redate)
			state.adjustLinkTimesForClockStep(d.id, redate)
		}
	}
	state.Boards.ApplyClockStep(step)
	state.Watermark.ApplyClockStep(step)
	step.ShiftTimes(&state.lastHeartbeatAt, &state.devicesPrunedAt)
	state.refreshPatients(slices.Collect(maps.Keys(state.admittedPatientsByID)), step.NewClockTime)
}

func (h *clockStepHistory) recordStep(step alerts.ClockStep) {
	h.LastStep = step
	h.isUnsaved = true
	if step.Offset() < 0 {
		period := vitals.Span{From: max(step.NewClockTime, step.OldClockTime.Add(-maxRepeatedClockPeriodDuration)) + 1, To: step.OldClockTime + 1}
		h.RepeatedClockPeriods = append(h.RepeatedClockPeriods[max(0, len(h.RepeatedClockPeriods)+1-maxRepeatedClockPeriodCount):], period)
	}
}

// omitRepeatedPeriodReadings deletes from readings those that arrived in one of
// h.RepeatedClockPeriods, because a reading from before the clock step would appear newer than
// later arrivals.
func (h *clockStepHistory) omitRepeatedPeriodReadings(readings []vitals.Reading) []vitals.Reading {
	return slices.DeleteFunc(readings, func(r vitals.Reading) bool { return h.isInRepeatedPeriod(r.ReceivedAt) })
}

func (h *clockStepHistory) isInRepeatedPeriod(t vitals.Time) bool {
	return slices.ContainsFunc(h.RepeatedClockPeriods, func(period vitals.Span) bool { return period.Contains(t) })
}

// getRecentStepTimeAndOffset returns the time and the offset in seconds of the last clock step, for
// a heartbeat. It returns zeros once clockStepNoticeDuration has passed.
func (h *clockStepHistory) getRecentStepTimeAndOffset(now vitals.Time) (steppedAt vitals.Time, offsetSeconds int64) {
	if now >= h.LastStep.NewClockTime.Add(clockStepNoticeDuration) {
		return 0, 0
	}
	return h.LastStep.NewClockTime, int64(h.LastStep.Offset().Round(time.Second).Seconds())
}

// addClockStepJournalEntries adds the save time and the clockStepHistory to the first of messages,
// if there is one. These entries must precede the readings, because a reading's patient depends on
// the adjusted link times.
func (state *State) addClockStepJournalEntries(messages checkpointMessages, isFull bool, now vitals.Time) {
	if len(messages) == 0 {
		return
	}
	first := &messages[0]
	first.Entries = append(first.Entries, envelope.NewEntry(savedAtEntryKind, now))
	if isFull {
		state.pruneAdjustedLinkTimes()
	}
	if isFull || state.clockStepHistory.isUnsaved {
		first.Entries = append(first.Entries, envelope.NewEntry(clockHistoryEntryKind, state.clockStepHistory))
		state.clockStepHistory.isUnsaved = false
	}
}

// recoverClockStepJournalEntries reads the entries that addClockStepJournalEntries added to the
// journal message e, and returns when e was saved, or 0 if e has no save time. Call it before
// restoring e's readings.
func (state *State) recoverClockStepJournalEntries(e envelope.Envelope, now vitals.Time) (savedAt vitals.Time) {
	for _, entry := range e.Entries {
		var history clockStepHistory
		var t vitals.Time
		switch {
		case (entry.Kind == savedAtEntryKind || entry.Kind == evaluatedUntilEntryKind) && json.Unmarshal(entry.Body, &t) == nil:
			savedAt = max(savedAt, t)
		case entry.Kind == clockHistoryEntryKind && json.Unmarshal(entry.Body, &history) == nil:
			if history.LastStep != state.clockStepHistory.LastStep {
				state.deleteFutureDatedSamples(history.LastStep) // e holds time-shifted copies of the dropped samples
			}
			needsRelink := len(history.AdjustedLinkTimes)+len(history.AdjustedOpenLinks)+len(state.clockStepHistory.AdjustedLinkTimes) > 0
			state.clockStepHistory = history
			if needsRelink {
				state.refreshPatients(slices.Collect(maps.Keys(state.admittedPatientsByID)), now)
			}
		}
	}
	return savedAt
}
