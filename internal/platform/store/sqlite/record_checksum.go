package sqlite

import (
	"context"
	"database/sql"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	// recordColumns are the columns that scanRecordRow reads, in records and changes alike.
	recordColumns = "collection, id, version, body, keys, checksum"

	// migrationBatchSize is the number of rows that addRecordChecksums holds in memory.
	migrationBatchSize = 500
)

var castagnoliTable = crc32.MakeTable(crc32.Castagnoli)

// ComputeRecordChecksum returns the checksum column of a record's row, given the
// other columns. docs/storage.md specifies the input.
func ComputeRecordChecksum(collection, id string, version int64, body, keys []byte) int64 {
	header := binary.LittleEndian.AppendUint64(nil, uint64(version))
	for _, length := range []int{len(collection), len(id), len(body), len(keys)} {
		header = binary.LittleEndian.AppendUint64(header, uint64(length))
	}
	header = append(append(header, collection...), id...)
	checksum := crc32.Checksum(header, castagnoliTable)
	checksum = crc32.Update(checksum, castagnoliTable, body)
	return int64(crc32.Update(checksum, castagnoliTable, keys))
}

// A recordRow is a record as it is stored, before it is verified.
type recordRow struct {
	store.Record
	keysJSON []byte
	checksum int64
}

// scanRecordRow reads recordColumns, and any columns after them into extraColumns.
func scanRecordRow(rows *sql.Rows, extraColumns ...any) (row recordRow, err error) {
	columns := []any{&row.Collection, &row.ID, &row.Version, (*[]byte)(&row.Body), &row.keysJSON, &row.checksum}
	if err := rows.Scan(append(columns, extraColumns...)...); err != nil {
		// Discard the driver's scan error, because its text may quote a column value that contains
		// patient data.
		return row, newCorruptRecordError(row.Collection, "is missing, or has a column of the wrong type")
	}
	return row, nil
}

func (row recordRow) computeChecksum() int64 {
	return ComputeRecordChecksum(row.Collection, row.ID, row.Version, row.Body, row.keysJSON)
}

// scanRecord returns the record in the current row of rows, or store.ErrDamaged if the record does
// not match its checksum.
func scanRecord(rows *sql.Rows) (store.Record, error) { return scanRecordAndExtraColumns(rows) }

func scanRecordAndExtraColumns(rows *sql.Rows, extraColumns ...any) (store.Record, error) {
	row, err := scanRecordRow(rows, extraColumns...)
	if err != nil {
		return store.Record{}, err
	}
	if row.computeChecksum() != row.checksum {
		return store.Record{}, newCorruptRecordError(row.Collection, "does not match its checksum")
	}
	err = json.Unmarshal(row.keysJSON, &row.Keys)
	return row.Record, err
}

// scanIndexEntry reads an index entry, and verifies it against its record's keys,
// which the checksum covers.
func scanIndexEntry(rows *sql.Rows) (entry store.IndexEntry, err error) {
	entry.Record, err = scanRecordAndExtraColumns(rows, &entry.Cursor)
	if err != nil {
		return store.IndexEntry{}, err
	}
	matchesCursor := func(key string) bool { return store.EncodeCursor(key, entry.Record.ID) == entry.Cursor }
	if !slices.ContainsFunc(entry.Record.Keys, matchesCursor) {
		return store.IndexEntry{}, newCorruptRecordError(entry.Record.Collection, "does not match its index entry")
	}
	return entry, nil
}

// newCorruptRecordError returns a store.ErrDamaged that names collection and problem. It omits the
// record's id, which may be a patient's number.
func newCorruptRecordError(collection, problem string) error {
	return fmt.Errorf("%w: a record in the collection %.40q %s; check the disk, and restore a backup", store.ErrDamaged, collection, problem)
}

// readDetectingCorruption runs operation in a read-only transaction, and wraps an error from a
// corrupt database page in store.ErrDamaged.
func (s *Store) readDetectingCorruption(ctx context.Context, operation func(*transaction) error) error {
	err := s.runReadTransaction(ctx, operation)
	if isCorrupt(err) {
		return fmt.Errorf("%w: %w", store.ErrDamaged, err)
	}
	return err
}

// addRecordChecksums adds the checksum column to a table of format 1, and fills it.
func (t *transaction) addRecordChecksums(table string) error {
	if err := t.execStatement("ALTER TABLE " + table + " ADD COLUMN checksum INTEGER NOT NULL DEFAULT 0"); err != nil {
		return err
	}
	var lastRowID int64
	scanUpdateArgs := func(rows *sql.Rows) ([]any, error) {
		row, err := scanRecordRow(rows, &lastRowID)
		return []any{row.computeChecksum(), lastRowID}, err
	}
	for {
		batch, err := queryAll(t, scanUpdateArgs,
			"SELECT "+recordColumns+", rowid FROM "+table+" WHERE rowid > ? ORDER BY rowid LIMIT ?", lastRowID, migrationBatchSize)
		if err != nil || len(batch) == 0 {
			return err
		}
		for _, args := range batch {
			if err := t.execStatement("UPDATE "+table+" SET checksum = ? WHERE rowid = ?", args...); err != nil {
				return err
			}
		}
	}
}
