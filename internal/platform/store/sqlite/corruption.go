package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// errForceRollback forces a rollback after a successful read, since SQLite refuses to commit a
// transaction in which a statement has read a corrupt page.
var errForceRollback = errors.New("roll back the transaction")

// isCorrupt reports whether err is SQLITE_CORRUPT or one of its extended codes.
func isCorrupt(err error) bool {
	sqliteErr, ok := errors.AsType[*sqlite.Error](err)
	return ok && sqliteErr.Code()&0xff == sqlite3.SQLITE_CORRUPT
}

// readChunksIndividually runs q with one statement per chunk, so that a corrupt database page marks
// only the chunks on that page as damaged. It returns store.ErrDamaged if the keys themselves
// cannot be read.
func (s *Store) readChunksIndividually(ctx context.Context, q store.ChunkQuery) ([]store.Chunk, error) {
	query := `SELECT hour, NULL, serial FROM merged_chunks WHERE device = ?1 AND hour >= ?2 AND hour < ?3
		UNION ALL SELECT hour, run, serial FROM runs CROSS JOIN fresh_chunks USING (run)
			WHERE device = ?1 AND hour >= ?2 AND hour < ?3
		ORDER BY hour ` + formatSortDirection(q.NewestFirst)
	var chunks []store.Chunk
	seen := map[store.ChunkKey]bool{}
	err := s.readDetectingCorruption(ctx, func(t *transaction) error {
		err := t.forEachRow(query, []any{q.Device, q.HourStartRange.From, q.HourStartRange.To}, func(rows *sql.Rows) (bool, error) {
			row, run, err := scanChunkRow(rows, q.Device, false)
			if err != nil || q.IsLimitReached(chunks, row.ChunkKey) {
				return false, err
			}
			if seen[row.ChunkKey] {
				return true, nil
			}
			seen[row.ChunkKey] = true
			chunk, err := t.readChunk(row, run, q.SummariesOnly)
			chunks = append(chunks, chunk)
			return true, err
		})
		return cmp.Or(err, errForceRollback)
	})
	if errors.Is(err, errForceRollback) {
		return chunks, nil
	}
	return nil, err
}

// readChunk loads and decodes the blobs of the chunk that has row's key.
func (t *transaction) readChunk(row chunkRow, run int64, summariesOnly bool) (store.Chunk, error) {
	query := "SELECT summaries, arrays FROM fresh_chunks WHERE run = ? AND device = ? AND serial = ?"
	args := []any{run, row.Device, row.RandomSerial}
	if row.IsMerged {
		query = "SELECT summaries, iif(?, NULL, arrays) FROM merged_chunks WHERE device = ? AND hour = ? AND serial = ?"
		args = []any{summariesOnly, row.Device, row.Hour, row.RandomSerial}
	}
	err := t.scanRow(query, args, &row.summariesBlob, &row.arraysBlob)
	if isCorrupt(err) || errors.Is(err, sql.ErrNoRows) {
		return store.NewDamagedChunk(row.ChunkKey), nil
	}
	return row.decodeAndVerify(summariesOnly), err
}
