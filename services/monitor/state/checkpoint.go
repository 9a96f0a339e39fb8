package state

import (
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// These are the kinds of the journal entries that hold, in order, the alert state of a stay,
	// the alert state of an orphaned device, and the time from watermark.InputLagTracker.GetEvaluationWatermark.
	alertStateEntryKind     = "case"
	orphanStateEntryKind    = "orphan_case"
	evaluatedUntilEntryKind = "judged"

	// maxItemsPerJournalMessage keeps a journal message to about a megabyte. A reading counts as
	// one item, and an entry as itemCountPerJournalEntry items.
	maxItemsPerJournalMessage = 10_000
	itemCountPerJournalEntry  = 10
)

// checkpointMessages are the journal messages of one checkpoint.
type checkpointMessages []envelope.Envelope

// IsCheckpointDue reports whether an alert has changed since the last BuildCheckpoint.
func (state *State) IsCheckpointDue() bool {
	return len(state.unsavedAlertRevisions) > 0
}

// BuildCheckpoint returns journal messages that hold unpublishedRevisions and the unsaved changes,
// or the entire state if isFull. It marks those changes as saved, and also returns the alert
// revisions made since the previous call.
func (state *State) BuildCheckpoint(isFull bool, unpublishedRevisions []alerts.Alert, now vitals.Time) ([]envelope.Envelope, []alerts.Alert) {
	revisions := state.unsavedAlertRevisions
	state.unsavedAlertRevisions = nil
	var messages checkpointMessages
	if isFull {
		messages = checkpointMessages{{}} // even an empty state records its leader epoch
		for _, p := range state.admittedPatientsByID {
			state.unsavedPatients[p] = struct{}{}
		}
	}
	for _, a := range slices.Concat(unpublishedRevisions, revisions) {
		messages.addEntry(alerts.QueueEntryKind, a)
	}
	state.addAlarmLogEntries(&messages, isFull) // first, so that no alert is saved without its alarm
	// A cancelled discharge gives a stay two alert states, an ended one and an admitted one.
	// Recovery keeps the last one saved, so admitted patients are written last.
	for _, admitted := range []bool{false, true} {
		for p := range state.unsavedPatients {
			if state.isAdmitted(p) == admitted {
				p.addToCheckpoint(messages.getOrAppendNonFullMessage(), isFull)
			}
		}
	}
	clear(state.unsavedPatients)
	state.addOrphanedDeviceEntries(&messages, isFull)
	state.addDismissalEntries(&messages, isFull)
	state.unassignedBackfills.addJournalEntry(&messages, isFull)
	state.addClockStepJournalEntries(messages, isFull, now)
	if evaluatedUntil := state.Watermark.GetEvaluationWatermark(); evaluatedUntil != 0 && len(messages) > 0 {
		messages.addEntry(evaluatedUntilEntryKind, evaluatedUntil) // last, so that it is saved only if the rest is
	}
	return messages, revisions
}

// getOrAppendNonFullMessage returns m's last message. If m is empty, or its last message has
// maxItemsPerJournalMessage items, it first appends an empty message.
func (m *checkpointMessages) getOrAppendNonFullMessage() *envelope.Envelope {
	if last := len(*m) - 1; last < 0 || len((*m)[last].Readings)+itemCountPerJournalEntry*len((*m)[last].Entries) >= maxItemsPerJournalMessage {
		*m = append(*m, envelope.Envelope{})
	}
	return &(*m)[len(*m)-1]
}

func (m *checkpointMessages) addEntry(kind string, body any) {
	e := m.getOrAppendNonFullMessage()
	e.Entries = append(e.Entries, envelope.NewEntry(kind, body))
}

func (p *patientState) addToCheckpoint(e *envelope.Envelope, isFull bool) {
	if c := p.alertState; p.isAlertStateUnsaved || isFull && (c.RaisedAlertCount > 0 || len(c.Episodes)+len(c.DeviceLinks) > 0 || c.Away != nil) {
		e.Entries = append(e.Entries, envelope.NewEntry(alertStateEntryKind, c))
	}
	p.isAlertStateUnsaved = false
	p.addLastUsableSamplesToCheckpoint(e, isFull)
	for i := range p.latestSamples {
		if n := &p.latestSamples[i]; isFull || !n.isInJournal {
			n.isInJournal = true
			e.Readings = append(e.Readings, n.toReading())
		}
	}
}

func (n deviceSample) toReading() vitals.Reading {
	r := vitals.Reading{Device: n.device.id, Time: n.getMeasuredTime(), ReceivedAt: n.getReceivedTime(), Values: []vitals.Value{n.toValue(n.measure)}}
	if n.hasValuesFromOtherSensors {
		r.SetCandidateValues(n.measure, nil)
	}
	return r
}
