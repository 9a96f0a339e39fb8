package sqlite

import (
	"database/sql"
	"fmt"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// A corrupt B-tree page can hide a row from a lookup, and no checksum of the row can show that. So
// each of the two primary keys by which records are found has a mirror: a second index, in other
// pages, that SQLite maintains. A read fails if the two disagree.
//
// The mirrors are partial indexes whose condition every row meets. The query planner therefore uses
// them only for a query that repeats the condition, as these prefixes do.
const (
	createIndexMirrorsSQL = `CREATE INDEX IF NOT EXISTS entries_mirror ON entries (collection, cursor) WHERE length(collection) >= 0;
		CREATE INDEX IF NOT EXISTS records_mirror ON records (collection, id) WHERE length(collection) >= 0;`

	selectMirroredCursorsSQL = "SELECT cursor FROM entries INDEXED BY entries_mirror WHERE length(collection) >= 0 AND "
	selectMirroredIDsSQL     = "SELECT id FROM records INDEXED BY records_mirror WHERE length(collection) >= 0 AND "
)

func createIndexMirrors(t *transaction) error {
	_, err := t.tx.ExecContext(t.ctx, createIndexMirrorsSQL)
	return err
}

// verifyAgainstMirror returns store.ErrDamaged unless mirrorQuery, with collection and then args as
// its parameters, selects exactly foundKeys. It does nothing in a store from OpenReadOnly, which may
// have no mirrors.
func (s *Store) verifyAgainstMirror(t *transaction, foundKeys []string, mirrorQuery, collection string, args ...any) error {
	if !s.hasIndexMirrors {
		return nil
	}
	mirroredKeys, err := queryAll(t, func(rows *sql.Rows) (string, error) {
		var key sql.NullString
		err := rows.Scan(&key)
		return key.String, err
	}, mirrorQuery, append([]any{collection}, args...)...)
	if err == nil && !slices.Equal(foundKeys, mirroredKeys) {
		return newCorruptRecordError(collection, "is in only one of the two copies of an index")
	}
	return err
}

// verifyRecordCount returns store.ErrDamaged unless the records table has indexedCount rows.
func (t *transaction) verifyRecordCount(indexedCount int) error {
	var rowCount int
	if err := t.scanRow("SELECT count(*) FROM records NOT INDEXED", nil, &rowCount); err != nil || rowCount == indexedCount {
		return err
	}
	return fmt.Errorf("%w: the records table has %d rows, and its index has %d; check the disk, and restore a backup", store.ErrDamaged, rowCount, indexedCount)
}
