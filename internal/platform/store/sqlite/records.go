package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"iter"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	selectRecordsSQL    = "SELECT " + recordColumns + " FROM records "
	selectRecordByIDSQL = selectRecordsSQL + "WHERE collection = ? AND id = ?"

	// limitClause hides its parameter from the query planner. With a bare parameter, SQLite prepares
	// the statement again each time that the parameter is bound.
	limitClause = " LIMIT CAST(? AS INTEGER)"
)

// Get returns the records of collection that have the given ids. An id with no record is skipped.
func (s *Store) Get(ctx context.Context, collection string, ids ...string) ([]store.Record, error) {
	refs := make([]store.RecordRef, len(ids))
	for i, id := range slices.Sorted(slices.Values(ids)) {
		refs[i] = store.RecordRef{Collection: collection, ID: id}
	}
	return s.Load(ctx, refs...)
}

// Load returns the records in refs that exist, from one read transaction.
func (s *Store) Load(ctx context.Context, refs ...store.RecordRef) (records []store.Record, err error) {
	isSeen := make(map[store.RecordRef]bool, len(refs))
	err = s.readDetectingCorruption(ctx, func(t *transaction) error {
		for _, ref := range refs {
			if isSeen[ref] {
				continue
			}
			isSeen[ref] = true
			found, err := s.findRecord(t, ref.Collection, ref.ID)
			if err != nil {
				return err
			}
			records = append(records, found...)
		}
		return nil
	})
	return records, err
}

// findRecord returns the record of collection with id, or no record if its index's mirror agrees
// that there is none.
func (s *Store) findRecord(t *transaction, collection, id string) ([]store.Record, error) {
	found, err := queryAll(t, scanRecord, selectRecordByIDSQL, collection, id)
	if err != nil || len(found) > 0 {
		return found, err
	}
	return nil, s.verifyAgainstMirror(t, nil, selectMirroredIDsSQL+"collection = ? AND id = ?", collection, id)
}

// Scan returns the index entries of collection in r, with their verified records.
func (s *Store) Scan(ctx context.Context, collection string, r store.IndexRange) (entries []store.IndexEntry, err error) {
	// The LEFT JOIN gives NULL columns for an index entry whose record is missing, so that
	// scanIndexEntry reports corruption instead of omitting the entry.
	selection := "collection = ? AND cursor >= ? AND cursor < ? ORDER BY cursor " + formatSortDirection(r.Reverse) + limitClause
	query := "SELECT " + recordColumns + ", cursor FROM entries LEFT JOIN records USING (collection, id) WHERE " + selection
	from, to := r.CursorBounds()
	err = s.readDetectingCorruption(ctx, func(t *transaction) (err error) {
		entries, err = queryAll(t, scanIndexEntry, query, collection, from, to, toSQLLimit(r.Limit))
		if err != nil {
			return err
		}
		cursors := make([]string, len(entries))
		for i, entry := range entries {
			cursors[i] = entry.Cursor
		}
		return s.verifyAgainstMirror(t, cursors, selectMirroredCursorsSQL+selection, collection, from, to, toSQLLimit(r.Limit))
	})
	return entries, err
}

func formatSortDirection(reverse bool) string {
	if reverse {
		return "DESC"
	}
	return "ASC"
}

// List returns up to limit records of collection whose ids are greater than afterID, in order of
// id.
func (s *Store) List(ctx context.Context, collection, afterID string, limit int) (records []store.Record, err error) {
	err = s.readDetectingCorruption(ctx, func(t *transaction) (err error) {
		const selection = "collection = ? AND id > ? ORDER BY id" + limitClause
		records, err = queryAll(t, scanRecord, selectRecordsSQL+"WHERE "+selection, collection, afterID, toSQLLimit(limit))
		if err != nil {
			return err
		}
		ids := make([]string, len(records))
		for i, record := range records {
			ids[i] = record.ID
		}
		return s.verifyAgainstMirror(t, ids, selectMirroredIDsSQL+selection, collection, afterID, toSQLLimit(limit))
	})
	return records, err
}

// ListCollections returns the sorted names of the collections that hold records.
func (s *Store) ListCollections(ctx context.Context) (names []string, err error) {
	err = s.readDetectingCorruption(ctx, func(t *transaction) (err error) {
		names, err = t.listDistinctValues("SELECT min(collection) FROM records WHERE collection > ?1", "", 0)
		return err
	})
	return names, err
}

// listDistinctValues returns up to limit distinct values greater than after, in order. query must
// select the smallest value greater than its first parameter, or NULL. This costs one seek per
// value, whereas SELECT DISTINCT may read every row.
func (t *transaction) listDistinctValues(query, after string, limit int, args ...any) (values []string, err error) {
	for limit <= 0 || len(values) < limit {
		var next sql.NullString
		if err := t.scanRow(query, append([]any{after}, args...), &next); err != nil || !next.Valid {
			return values, err
		}
		values, after = append(values, next.String), next.String
	}
	return values, nil
}

// Snapshot yields every record, ordered by collection and id, from one read transaction.
func (s *Store) Snapshot(ctx context.Context) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		more := true
		err := s.readDetectingCorruption(ctx, func(t *transaction) error {
			recordCount := 0
			err := t.forEachRow(selectRecordsSQL+"ORDER BY collection, id", nil, func(rows *sql.Rows) (bool, error) {
				r, err := scanRecord(rows)
				if err == nil {
					recordCount++
					more = yield(r, nil)
				}
				return more, err
			})
			if err != nil || !more {
				return err
			}
			return t.verifyRecordCount(recordCount)
		})
		if err != nil && more {
			yield(store.Record{}, err)
		}
	}
}

// Commit applies writes and appends them to the change log in one transaction. It returns
// store.ErrConflict if a record's version differs.
func (s *Store) Commit(ctx context.Context, writes []store.Record) error {
	if err := store.ValidateWrites(writes); err != nil || len(writes) == 0 {
		return err
	}
	defer s.commitSignal.NotifyAll()
	return s.runWriteTransaction(ctx, func(t *transaction) error {
		var changes []store.Record
		for _, w := range writes {
			if err := s.putRecord(t, w); err != nil {
				return err
			}
			if w.Body != nil || w.Version > 0 {
				changes = append(changes, w)
			}
		}
		return t.appendToChangeLog(changes, s.retainedChangeCount)
	})
}

func (s *Store) putRecord(t *transaction, w store.Record) error {
	stored, err := s.findRecord(t, w.Collection, w.ID)
	if err != nil {
		return err
	}
	var old store.Record
	if len(stored) > 0 {
		old = stored[0]
	}
	if old.Version != w.Version {
		return store.ErrConflict
	}
	if err := t.updateIndexEntries(old, w); err != nil {
		return err
	}
	if w.Body == nil {
		return t.execStatement("DELETE FROM records WHERE collection = ? AND id = ?", w.Collection, w.ID)
	}
	return t.execStatement(`INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)
		ON CONFLICT DO UPDATE SET version = excluded.version, body = excluded.body, keys = excluded.keys, checksum = excluded.checksum`, buildRecordColumnValues(w)...)
}

func (t *transaction) updateIndexEntries(old, r store.Record) error {
	removed, added := store.DiffIndexEntries(old, r)
	for _, cursor := range removed {
		if err := t.execStatement("DELETE FROM entries WHERE collection = ? AND cursor = ?", r.Collection, cursor); err != nil {
			return err
		}
	}
	for _, cursor := range added {
		if err := t.execStatement("INSERT INTO entries VALUES (?, ?, ?)", r.Collection, cursor, r.ID); err != nil {
			return err
		}
	}
	return nil
}

// buildRecordColumnValues returns the values of recordColumns that a record has after the write w.
func buildRecordColumnValues(w store.Record) []any {
	if w.Body == nil {
		return []any{w.Collection, w.ID, 0, nil, "null", ComputeRecordChecksum(w.Collection, w.ID, 0, nil, []byte("null"))}
	}
	keys := []byte("null")
	if len(w.Keys) > 0 {
		keys, _ = json.Marshal(w.Keys) // marshalling strings cannot fail
	}
	version := w.Version + 1
	return []any{w.Collection, w.ID, version, string(w.Body), string(keys), ComputeRecordChecksum(w.Collection, w.ID, version, w.Body, keys)}
}
