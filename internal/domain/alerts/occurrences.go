package alerts

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// backfillPageSize is the number of alerts that one call of BackfillOccurrences reads.
const backfillPageSize = 200

// A Cause is what an alert was about. Alerts with equal causes share a row of a report.
type Cause struct {
	Condition Condition   `json:"condition" cbor:"1,keyasint"`
	Code      MessageCode `json:"code" cbor:"2,keyasint"`
	Measure   string      `json:"measure,omitempty" cbor:"3,keyasint"`
	Message   string      `json:"message" cbor:"4,keyasint"`
}

// CompareCauses orders causes by message, and returns 0 only if a equals b.
func CompareCauses(a, b Cause) int {
	return cmp.Or(cmp.Compare(a.Message, b.Message), cmp.Compare(a.Condition, b.Condition), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Measure, b.Measure))
}

// GetCause returns the cause of a. A device alarm has the standard text of its code, because the
// device's own text may hold a value or a name.
func (a Alert) GetCause() Cause {
	a.fillMissingCode(a.Measure)
	if a.Condition == DeviceAlarm {
		a.Message = devicealarms.NewAlarm(string(a.Code), "", "", "").Text
	}
	return Cause{Condition: a.Condition, Code: a.Code, Measure: a.Measure, Message: a.Message}
}

// An Occurrence is what one alert contributes to reports. It names no patient.
type Occurrence struct {
	WardID            string      `json:"ward"`
	Bed               string      `json:"bed"`
	RaisedAt          vitals.Time `json:"raised"` // when the alert first sounded
	Cause             Cause       `json:"cause"`
	Priority          Priority    `json:"priority"`
	SoundingCount     int         `json:"soundings"`
	IsAnswered        bool        `json:"answered,omitempty"` // accepted or acknowledged
	AnswerDelayMillis int64       `json:"answer_ms,omitempty"`
	HasEscalated      bool        `json:"escalated,omitempty"`
}

// An OccurrenceChange adds an occurrence to the reports, or removes one that an earlier change added.
type OccurrenceChange struct {
	Occurrence
	Weight int `json:"weight"` // 1 to add, or -1 to remove
}

// An OccurrenceBatch holds the changes of one transaction on the alert history. It is stored in that
// transaction, so a redelivered revision, which changes no alert, adds no batch.
type OccurrenceBatch struct {
	ID      string             `json:"id"` // begins with the time of creation
	Changes []OccurrenceChange `json:"changes"`
}

// PendingOccurrences holds the batches that are not yet in the reports' summaries. Each batch is a
// new record, so that writers never conflict over it.
var PendingOccurrences = store.Collection[OccurrenceBatch]{Name: "alert_changes", GetID: func(b OccurrenceBatch) string { return b.ID }}

// A storedAlert is the record of an alert. Origin is the zero value until the alert's occurrence has
// been put in an OccurrenceBatch.
type storedAlert struct {
	Alert
	Origin alertOrigin `json:"origin,omitzero"`
}

// An alertOrigin is the location in the earliest known revision of an alert. An open alert follows
// its patient, but is reported where it first sounded.
type alertOrigin struct {
	IsSet    bool   `json:"set"`
	Revision int64  `json:"revision"`
	WardID   string `json:"ward"`
	Bed      string `json:"bed,omitempty"`
}

// storedAlertRecords is the view of alertRecords through which every alert is written.
var storedAlertRecords = store.Collection[storedAlert]{
	Name:         alertRecords.Name,
	GetID:        func(s storedAlert) string { return s.ID },
	GetIndexKeys: func(s storedAlert) []string { return alertRecords.GetIndexKeys(s.Alert) },
}

// applyRevision merges revision into s, and reports whether s changed. The result does not depend
// on the order in which an alert's revisions are applied.
func (s *storedAlert) applyRevision(revision Alert) (hasChanged bool) {
	if s.ID != "" && !s.Origin.IsSet {
		s.Origin = newAlertOrigin(s.Alert)
		hasChanged = true
	}
	if !s.Origin.IsSet || revision.Revision < s.Origin.Revision {
		s.Origin = newAlertOrigin(revision)
		hasChanged = true
	}
	if s.ID == "" || revision.Revision > s.Revision {
		s.Alert = revision
		hasChanged = true
	}
	return hasChanged
}

func newAlertOrigin(a Alert) alertOrigin {
	return alertOrigin{IsSet: true, Revision: a.Revision, WardID: a.WardID, Bed: a.Bed}
}

// getOccurrence returns the occurrence that s contributes, or the zero value if it has none. An
// alert that was merged into a device alarm has none, since that alarm is counted.
func (s storedAlert) getOccurrence() Occurrence {
	if !s.Origin.IsSet || s.EndReason == EndReasonMerged {
		return Occurrence{}
	}
	o := Occurrence{
		WardID: s.Origin.WardID, Bed: s.Origin.Bed, RaisedAt: cmp.Or(s.FirstRaisedAt, s.RaisedAt), Cause: s.GetCause(), Priority: s.Priority,
		SoundingCount: max(s.RaiseCount, 1), HasEscalated: s.HasEscalated || s.EscalatedAt != 0,
	}
	if answeredAt := cmp.Or(s.FirstAnsweredAt, s.AcknowledgedAt); answeredAt != 0 {
		o.IsAnswered = true
		o.AnswerDelayMillis = int64(max(answeredAt-o.RaisedAt, 0))
	}
	return o
}

// saveRevisionBatch applies revisions to the stored alerts, and stores the resulting changes of
// their occurrences.
func saveRevisionBatch(ctx context.Context, tx *store.Tx, revisions []Alert) error {
	ids := make([]string, len(revisions))
	for i, a := range revisions {
		ids[i] = a.ID
	}
	stored, err := storedAlertRecords.GetMany(ctx, tx, ids...)
	if err != nil {
		return err
	}
	recordsByID := make(map[string]storedAlert, len(revisions))
	for _, s := range stored {
		recordsByID[s.ID] = s
	}
	oldOccurrencesByID := map[string]Occurrence{}
	var changedIDs []string
	for _, a := range revisions {
		record := recordsByID[a.ID]
		old := record.getOccurrence()
		if !record.applyRevision(a) {
			continue
		}
		recordsByID[a.ID] = record
		if _, isListed := oldOccurrencesByID[a.ID]; !isListed {
			oldOccurrencesByID[a.ID] = old
			changedIDs = append(changedIDs, a.ID)
		}
	}
	var batch OccurrenceBatch
	for _, id := range changedIDs {
		storedAlertRecords.Put(tx, recordsByID[id])
		batch.addReplacement(oldOccurrencesByID[id], recordsByID[id].getOccurrence())
	}
	if len(batch.Changes) > 0 {
		batch.ID = store.FormatTimeKeyPart(vitals.Now()) + rand.Text()
		PendingOccurrences.Put(tx, batch)
	}
	return nil
}

// addReplacement appends the changes that replace before with after. Either may be the zero value.
func (b *OccurrenceBatch) addReplacement(before, after Occurrence) {
	if before == after {
		return
	}
	if before != (Occurrence{}) {
		b.Changes = append(b.Changes, OccurrenceChange{Occurrence: before, Weight: -1})
	}
	if after != (Occurrence{}) {
		b.Changes = append(b.Changes, OccurrenceChange{Occurrence: after, Weight: 1})
	}
}

type backfillProgress struct {
	Cursor     string `json:"cursor,omitempty"`
	IsComplete bool   `json:"complete,omitempty"`
}

const backfillProgressID = "site"

var backfillProgressRecords = store.Collection[backfillProgress]{Name: "alert_backfill", GetID: func(backfillProgress) string { return backfillProgressID }}

// BackfillOccurrences adds to PendingOccurrences the next page of alerts that were stored without
// an occurrence, as in store format 1. It reports whether every alert has now been read. Several
// processes may call it concurrently.
func (s *Service) BackfillOccurrences(ctx context.Context) (isComplete bool, err error) {
	err = store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		progress, err := backfillProgressRecords.GetOrZero(ctx, tx, backfillProgressID)
		isComplete = progress.IsComplete
		if err != nil || isComplete {
			return err
		}
		// In the order of this index, consecutive alerts share their ward and day, and so a summary.
		keys := store.NewKeyRange("patient")
		keys.AfterCursor = progress.Cursor
		keys.Limit = backfillPageSize
		page, err := alertRecords.Scan(ctx, s.db, keys)
		if err != nil {
			return err
		}
		isComplete = page.NextCursor == ""
		backfillProgressRecords.Put(tx, backfillProgress{Cursor: page.NextCursor, IsComplete: isComplete})
		return saveRevisionBatch(ctx, tx, page.Items)
	})
	if err != nil {
		return false, fmt.Errorf("add old alerts to the reports: %w", err)
	}
	return isComplete, nil
}
