package state

import (
	"testing"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/checkpoint"
	"github.com/wardwire/wardwire/test/testenv/golden"
)

// The journal format must stay stable, because after an upgrade the next release reads the journal
// that this release left in the queue.
func TestJournalMessage_MatchesGoldenFile(t *testing.T) {
	golden.CompareJSON(t, "journal.golden.json", []envelope.Entry{
		envelope.NewEntry(checkpoint.HeaderEntryKind, golden.NewWithNonZeroFields[checkpoint.JournalHeader]()),
		envelope.NewEntry(alertStateEntryKind, golden.NewWithNonZeroFields[alerts.StayAlertState]()),
		envelope.NewEntry(orphanStateEntryKind, alerts.StayAlertState{OrphanedDeviceID: "m1"}),
		envelope.NewEntry(dismissalEntryKind, golden.NewWithNonZeroFields[dismissalJournalEntry]()),
		envelope.NewEntry(unassignedBackfillsEntryKind, golden.NewWithNonZeroFields[[]alerts.BackfillRange]()),
		envelope.NewEntry(alarmLogEntryKind, golden.NewWithNonZeroFields[alarmLogJournalEntry]()),
		envelope.NewEntry(alerts.QueueEntryKind, golden.NewWithNonZeroFields[alerts.Alert]()),
		envelope.NewEntry(evaluatedUntilEntryKind, vitals.Time(1)),
		envelope.NewEntry(savedAtEntryKind, vitals.Time(1)),
		envelope.NewEntry(clockHistoryEntryKind, golden.NewWithNonZeroFields[clockStepHistory]()),
	})
}
