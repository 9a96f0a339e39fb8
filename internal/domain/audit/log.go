package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// maxEntriesPerCommit limits a transaction's size, and so how long one writer blocks the others.
const maxEntriesPerCommit = 256

// headCollection holds the checkpoint of the last entry. Every append writes it, which serializes
// concurrent writers.
var headCollection = store.Collection[Checkpoint]{Name: "audit-head", GetID: func(Checkpoint) string { return headRecordID }}

const headRecordID = "head"

// A Log is the append-only audit log in a store.
type Log struct{ db store.RecordStore }

// NewLog returns a Log that reads and appends audit entries in db.
func NewLog(db store.RecordStore) *Log { return &Log{db: db} }

// appendEvents appends the JSON-encoded events whose ids are not in the log yet. It returns the
// checkpoint of the last entry that it added, or the zero value.
func (l *Log) appendEvents(ctx context.Context, events []json.RawMessage) (last Checkpoint, err error) {
	var all []Entry
	for _, encoded := range events {
		var e Event
		if err := json.Unmarshal(encoded, &e); err != nil {
			return last, fmt.Errorf("an audit event %w: %w", store.ErrUnstorable, err)
		}
		all = append(all, splitIntoEntries(e)...)
	}
	for batch := range slices.Chunk(all, maxEntriesPerCommit) {
		var added Checkpoint
		err := store.RunTransaction(ctx, l.db, func(tx *store.Tx) (err error) {
			added, err = appendToChain(ctx, tx, batch)
			return err
		})
		if err != nil {
			return last, err
		}
		if added.Seq > 0 {
			last = added
		}
	}
	return last, nil
}

// appendToChain stores in tx each element of entries that is not stored yet, assigning its sequence
// number and hash. It returns the checkpoint of the last entry added, or the zero Checkpoint if
// none was added.
func appendToChain(ctx context.Context, tx *store.Tx, entries []Entry) (Checkpoint, error) {
	newEntries, err := entryCollection.FilterItemsNotYetStored(ctx, tx, entries)
	if err != nil || len(newEntries) == 0 {
		return Checkpoint{}, err
	}
	head, err := readHeadCheckpoint(ctx, tx) // read last, to shorten the window for a conflict
	if err != nil {
		return Checkpoint{}, err
	}
	for _, e := range newEntries {
		e.Seq = head.Seq + 1
		e.Hash = e.computeHash(head.Hash)
		entryCollection.Put(tx, e)
		head = e.toCheckpoint()
	}
	headCollection.Put(tx, head)
	return head, nil
}

// readHeadCheckpoint returns the head record, which is the checkpoint of the log's last entry. An
// undecodable head record is treated as an empty log, because an error would block the writers
// permanently; Verify reports the corruption.
func readHeadCheckpoint(ctx context.Context, from store.RecordGetter) (Checkpoint, error) {
	records, err := from.Get(ctx, headCollection.Name, headRecordID)
	if err != nil || len(records) == 0 {
		return Checkpoint{}, err
	}
	head, _ := headCollection.Decode(records[0])
	return head, nil
}

// readLastCheckpoint returns the checkpoint of the last entry in the sequence index.
func (l *Log) readLastCheckpoint(ctx context.Context) (Checkpoint, error) {
	r := store.NewKeyRange("seq")
	r.Reverse = true
	r.Limit = 1
	found, err := l.db.Scan(ctx, entryCollection.Name, r)
	if err != nil || len(found) == 0 {
		return Checkpoint{}, err
	}
	e, _ := entryCollection.Decode(found[0].Record) // the next chain verification reports a decode failure
	return e.toCheckpoint(), nil
}

// IsContinuationOf reports whether l contains the last entry of earlierLog. Because the hashes are
// chained, true means that l belongs to the same site and is at least as recent. It returns false
// if earlierLog is empty.
func (l *Log) IsContinuationOf(ctx context.Context, earlierLog *Log) (bool, error) {
	last, err := earlierLog.readLastCheckpoint(ctx)
	if err != nil || last.Seq == 0 {
		return false, err
	}
	page, err := entryCollection.Scan(ctx, l.db, store.NewKeyRange("seq", formatSeqKey(last.Seq)))
	return len(page.Items) == 1 && page.Items[0].Hash == last.Hash, err
}
