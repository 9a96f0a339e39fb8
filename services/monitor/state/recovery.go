package state

import (
	"cmp"
	"encoding/json"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A JournalRecovery rebuilds a new State from the journal messages that earlier monitors saved from
// BuildCheckpoint.
type JournalRecovery struct {
	// RecoveredAlertIDs is the set of ids of the alerts in the journal messages applied so far.
	RecoveredAlertIDs map[string]bool

	state                 *State
	startedAt             vitals.Time
	alertStatesByStay     map[string]*alerts.StayAlertState // by patient id and stay id
	hasReadJournalEntries bool
	lastMessageSavedAt    vitals.Time // when the last message was saved
}

// StartRecovery loads the census into a new State. The caller passes each journal message to the
// result's ApplyJournalMessage, and then calls Finish.
func (state *State) StartRecovery(now vitals.Time) *JournalRecovery {
	var ids []string
	for _, p := range state.Census.AdmittedPatients.All() {
		ids = append(ids, p.ID)
	}
	state.applyStoredAmendments(now) // so that no superseded value is recovered
	state.refreshPatients(ids, now)
	return &JournalRecovery{RecoveredAlertIDs: map[string]bool{}, state: state, startedAt: now, alertStatesByStay: map[string]*alerts.StayAlertState{}}
}

// ApplyJournalMessage restores the readings and alert states in the journal message e, and returns
// the kinds of the entries that it skipped as unreadable.
func (r *JournalRecovery) ApplyJournalMessage(e envelope.Envelope) (unreadableEntryKinds []string) {
	r.lastMessageSavedAt = cmp.Or(r.state.recoverClockStepJournalEntries(e, r.startedAt), r.lastMessageSavedAt)
	r.hasReadJournalEntries = r.hasReadJournalEntries || len(e.Entries) > 0
	for i := range e.Readings {
		r.state.restoreReading(&e.Readings[i])
	}
	for _, entry := range e.Entries {
		if r.applyJournalEntry(entry) != nil {
			unreadableEntryKinds = append(unreadableEntryKinds, entry.Kind)
		}
	}
	return unreadableEntryKinds
}

func (r *JournalRecovery) applyJournalEntry(entry envelope.Entry) error {
	switch entry.Kind {
	case alertStateEntryKind, orphanStateEntryKind:
		var c alerts.StayAlertState
		if err := json.Unmarshal(entry.Body, &c); err != nil {
			return err
		}
		if entry.Kind == orphanStateEntryKind {
			r.state.orphanedDevices[c.OrphanedDeviceID] = &orphanedDeviceState{alertState: &c}
		} else {
			r.alertStatesByStay[c.PatientID+"/"+c.StayID] = &c // a merge can pass a stay to another record
		}
		for _, e := range c.Episodes {
			r.RecoveredAlertIDs[e.ID] = true
		}
	case dismissalEntryKind:
		return r.state.recoverDismissal(entry.Body)
	case unassignedBackfillsEntryKind:
		r.state.unassignedBackfills.ranges = nil
		return json.Unmarshal(entry.Body, &r.state.unassignedBackfills.ranges)
	case alarmLogEntryKind:
		return r.state.recoverAlarmLog(entry.Body)
	case evaluatedUntilEntryKind:
		var evaluatedUntil vitals.Time
		if err := json.Unmarshal(entry.Body, &evaluatedUntil); err != nil {
			return err
		}
		r.state.Watermark.RestoreEvaluationWatermark(evaluatedUntil)
	}
	return nil
}

// Finish installs the recovered alert states. If the journal was saved later than now, the clock
// has stepped back: Finish first applies that step, and returns it. Otherwise it returns the zero
// step.
func (r *JournalRecovery) Finish(now vitals.Time) (step alerts.ClockStep) {
	if r.lastMessageSavedAt.Sub(now) >= MinClockStep {
		step = alerts.ClockStep{OldClockTime: r.lastMessageSavedAt, NewClockTime: now}
		r.state.applyClockStep(step, r.alertStatesByStay)
	}
	r.state.installRecoveredAlertStates(r.alertStatesByStay, r.hasReadJournalEntries, now)
	for _, d := range r.state.devices {
		r.state.updateDismissalFromLinks(d, now)
	}
	r.state.refreshAllOrphanedDevices(now)
	r.state.applyStoredAmendments(now) // again, for the recovered alerts
	return step
}

// installRecoveredAlertStates gives each patient their alert state from recovered, and applies the
// census changes made since the journal was saved. If hasJournal is false, the monitor cannot tell
// which links are new, and assumes that past readings have been evaluated.
func (state *State) installRecoveredAlertStates(recovered map[string]*alerts.StayAlertState, hasJournal bool, now vitals.Time) {
	previousLinks := make(map[*patientState][]*deviceLink, len(state.admittedPatientsByID))
	for _, p := range state.admittedPatientsByID {
		p.alertState.BackfillRanges = nil
		if hasJournal {
			p.alertState.DeviceLinks = nil // every link is new, unless a recovered or merged state has it
		}
	}
	for _, c := range recovered {
		if p := state.admittedPatientsByID[c.PatientID]; p != nil && p.alertState.StayID == c.StayID {
			c.SetLocation(p.alertState.WardID, p.alertState.Bed)
			p.alertState = c
		} else {
			previousLinks[&patientState{alertState: c}] = nil
		}
	}
	for id, p := range state.admittedPatientsByID {
		previousLinks[p] = p.links
		if len(p.links) > 0 {
			state.patientIDsToRestore = append(state.patientIDsToRestore, id)
		}
	}
	state.reconcileLinkChanges(previousLinks, now)
}
