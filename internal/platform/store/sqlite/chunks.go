package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// defaultMaxChunksPerSortedRun is the number of unmerged chunks that a run holds before a new run starts.
//
// In a single B-tree ordered by device, each chunk of a batch would dirty a separate page. An
// hour's unmerged chunks are therefore stored in runs, each ordered by device, and only the newest
// run is written to. A read costs one seek per run.
//
// An insert does not search older runs for its key, so a duplicate may be stored twice: a read
// returns the first copy, and a removal deletes all copies.
const defaultMaxChunksPerSortedRun = 8192

// InsertChunks inserts chunks in one transaction. Inserting the same key again does not change what
// a read returns.
func (s *Store) InsertChunks(ctx context.Context, chunks []store.Chunk) error {
	rows, err := encodeChunks(chunks)
	if err != nil || len(rows) == 0 {
		return err
	}
	return s.runWriteTransaction(ctx, func(t *transaction) error { return t.insertChunks(rows, s.maxChunksPerSortedRun) })
}

// chunkRow is a chunk encoded as a table row. Encoding is done before the write lock is taken.
type chunkRow struct {
	store.ChunkKey
	summariesBlob, arraysBlob []byte
}

// encodeChunks validates and encodes chunks, and returns the rows sorted by hour and then device.
func encodeChunks(chunks []store.Chunk) ([]chunkRow, error) {
	if err := store.ValidateChunks(chunks); err != nil {
		return nil, err
	}
	rows := make([]chunkRow, len(chunks))
	for i := range chunks {
		rows[i] = encodeChunkRow(&chunks[i])
	}
	slices.SortFunc(rows, func(a, b chunkRow) int {
		return cmp.Or(cmp.Compare(a.Hour, b.Hour), strings.Compare(a.Device, b.Device))
	})
	return rows, nil
}

func (t *transaction) insertChunks(rows []chunkRow, maxChunksPerRun int) (err error) {
	unmergedCounts := map[vitals.Time]int{}
	for _, r := range rows {
		if !r.IsMerged {
			unmergedCounts[r.Hour]++
		}
	}
	runs := map[vitals.Time]int64{}
	for hour, n := range unmergedCounts {
		runs[hour], err = t.reserveSpaceInSortedRun(hour, n, maxChunksPerRun)
		if err != nil {
			return err
		}
	}
	for _, r := range rows {
		if r.IsMerged {
			err = t.execStatement("INSERT OR IGNORE INTO merged_chunks VALUES (?, ?, ?, ?, ?)", r.Device, int64(r.Hour), r.RandomSerial, r.summariesBlob, r.arraysBlob)
		} else {
			err = t.execStatement("INSERT OR IGNORE INTO fresh_chunks VALUES (?, ?, ?, ?, ?)", runs[r.Hour], r.Device, r.RandomSerial, r.summariesBlob, r.arraysBlob)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reserveSpaceInSortedRun returns the id of the sorted run (a group of unmerged chunks ordered by
// device) in which to insert chunkCount more chunks of hour. It starts a new one if the newest
// would exceed maxChunksPerRun.
func (t *transaction) reserveSpaceInSortedRun(hour vitals.Time, chunkCount, maxChunksPerRun int) (run int64, err error) {
	err = t.scanRow(`UPDATE runs SET length = length + ?1
		WHERE run = (SELECT max(run) FROM runs WHERE hour = ?2) AND length + ?1 <= ?3 RETURNING run`,
		[]any{chunkCount, hour, maxChunksPerRun}, &run)
	if errors.Is(err, sql.ErrNoRows) {
		err = t.scanRow("INSERT INTO runs (hour, length) VALUES (?, ?) RETURNING run", []any{hour, chunkCount}, &run)
	}
	return run, err
}

// ReadChunks returns the distinct chunks that match q, in order of hour. If the query reaches a
// corrupt database page, it is repeated with one statement per chunk.
func (s *Store) ReadChunks(ctx context.Context, q store.ChunkQuery) (chunks []store.Chunk, err error) {
	// Both sides of the UNION are read in index order, so SQLite merges them incrementally and
	// reads only the rows that are requested.
	query := `SELECT hour, NULL, serial, summaries, iif(?4, NULL, arrays) FROM merged_chunks
			WHERE device = ?1 AND hour >= ?2 AND hour < ?3
		UNION ALL SELECT hour, run, serial, summaries, arrays FROM runs CROSS JOIN fresh_chunks USING (run)
			WHERE device = ?1 AND hour >= ?2 AND hour < ?3
		ORDER BY hour ` + formatSortDirection(q.NewestFirst)
	type chunkCopy struct {
		index int
		run   int64
	}
	seen := map[store.ChunkKey]chunkCopy{}
	err = s.runReadTransaction(ctx, func(t *transaction) error {
		return t.forEachRow(query, []any{q.Device, q.HourStartRange.From, q.HourStartRange.To, q.SummariesOnly}, func(rows *sql.Rows) (bool, error) {
			row, run, err := scanChunkRow(rows, q.Device, true)
			if err != nil {
				return false, err
			}
			c := row.decodeAndVerify(q.SummariesOnly)
			if q.IsLimitReached(chunks, c.ChunkKey) {
				return false, nil
			}
			if other, isDuplicate := seen[c.ChunkKey]; !isDuplicate {
				seen[c.ChunkKey] = chunkCopy{len(chunks), run}
				chunks = append(chunks, c)
			} else if run < other.run {
				seen[c.ChunkKey] = chunkCopy{other.index, run}
				chunks[other.index] = c
			}
			return true, nil
		})
	})
	if isCorrupt(err) {
		return s.readChunksIndividually(ctx, q)
	}
	return chunks, err
}

// scanChunkRow reads the columns hour, run and serial, and then both blobs if
// withBlobs is set. The run of a merged chunk is 0.
func scanChunkRow(rows *sql.Rows, device string, withBlobs bool) (chunkRow, int64, error) {
	var row chunkRow
	var run sql.NullInt64
	columns := []any{(*int64)(&row.Hour), &run, &row.RandomSerial, &row.summariesBlob, &row.arraysBlob}
	if !withBlobs {
		columns = columns[:3]
	}
	err := rows.Scan(columns...)
	row.Device = device
	row.IsMerged = !run.Valid
	return row, run.Int64, err
}

// ReplaceChunks deletes remove and inserts add in one transaction. It returns store.ErrConflict if
// a chunk to delete is missing, or one to insert exists.
func (s *Store) ReplaceChunks(ctx context.Context, remove []store.ChunkKey, add []store.Chunk) error {
	rows, err := encodeChunks(add)
	if err != nil {
		return err
	}
	return s.runWriteTransaction(ctx, func(t *transaction) error {
		locator := chunkRunLocator{transaction: t, searchedHours: map[store.DeviceHour]bool{}, sortedRunIDsByKey: map[store.ChunkKey][]int64{}}
		for _, key := range remove {
			if err := locator.deleteChunk(key); err != nil {
				return err
			}
		}
		for _, r := range rows {
			runs, err := locator.findSortedRunIDs(r.ChunkKey)
			if err != nil {
				return err
			}
			if len(runs) > 0 {
				return store.ErrConflict
			}
		}
		if err := t.insertChunks(rows, s.maxChunksPerSortedRun); err != nil {
			return err
		}
		return locator.dropEmptySortedRuns()
	})
}

// chunkRunLocator finds which sorted runs (groups of unmerged chunks, ordered by device) contain a
// given chunk key. It caches the results, so that each device-hour is queried once per transaction.
type chunkRunLocator struct {
	*transaction
	searchedHours             map[store.DeviceHour]bool
	sortedRunIDsByKey         map[store.ChunkKey][]int64 // the id is 0 for a merged chunk
	sortedRunIDsWithDeletions []int64
}

func (p *chunkRunLocator) findSortedRunIDs(key store.ChunkKey) (runs []int64, err error) {
	if hour := (store.DeviceHour{Device: key.Device, Hour: key.Hour}); !p.searchedHours[hour] {
		p.searchedHours[hour] = true
		err = p.forEachRow(`SELECT 0, serial FROM merged_chunks WHERE device = ?1 AND hour = ?2
			UNION ALL SELECT run, serial FROM runs CROSS JOIN fresh_chunks USING (run) WHERE device = ?1 AND hour = ?2`,
			[]any{key.Device, key.Hour}, func(rows *sql.Rows) (bool, error) {
				var run int64
				found := key
				err := rows.Scan(&run, &found.RandomSerial)
				found.IsMerged = run == 0
				p.sortedRunIDsByKey[found] = append(p.sortedRunIDsByKey[found], run)
				return true, err
			})
	}
	return p.sortedRunIDsByKey[key], err
}

func (p *chunkRunLocator) deleteChunk(key store.ChunkKey) error {
	runs, err := p.findSortedRunIDs(key)
	if err != nil {
		return err
	}
	if len(runs) == 0 {
		return store.ErrConflict
	}
	delete(p.sortedRunIDsByKey, key)
	if key.IsMerged {
		return p.execStatement("DELETE FROM merged_chunks WHERE device = ? AND hour = ? AND serial = ?", key.Device, key.Hour, key.RandomSerial)
	}
	for _, run := range runs {
		if err := p.execStatement("DELETE FROM fresh_chunks WHERE run = ? AND device = ? AND serial = ?", run, key.Device, key.RandomSerial); err != nil {
			return err
		}
	}
	p.sortedRunIDsWithDeletions = append(p.sortedRunIDsWithDeletions, runs...)
	return nil
}

const deleteEmptySortedRunsSQL = "DELETE FROM runs WHERE NOT EXISTS (SELECT 1 FROM fresh_chunks WHERE run = runs.run) AND "

func (p *chunkRunLocator) dropEmptySortedRuns() error {
	slices.Sort(p.sortedRunIDsWithDeletions)
	for _, run := range slices.Compact(p.sortedRunIDsWithDeletions) {
		if err := p.execStatement(deleteEmptySortedRunsSQL+"run = ?", run); err != nil {
			return err
		}
	}
	return nil
}

// selectNextUnmergedDeviceSQL selects the smallest device id greater than ?1 that has an unmerged
// chunk.
const selectNextUnmergedDeviceSQL = "SELECT min((SELECT min(device) FROM fresh_chunks WHERE run = runs.run AND device > ?1)) AS device FROM runs"

// ListUnmergedHours implements store.ChunkStore. The results are sorted by hour and then device.
func (s *Store) ListUnmergedHours(ctx context.Context, before vitals.Time, after store.DeviceHour, limit int) (hours []store.DeviceHour, err error) {
	err = s.runReadTransaction(ctx, func(t *transaction) error {
		for after.Hour < before && (limit <= 0 || len(hours) < limit) {
			devices, err := t.listDistinctValues(selectNextUnmergedDeviceSQL+" WHERE hour = ?2", after.Device, limit-len(hours), after.Hour)
			if err != nil {
				return err
			}
			for _, device := range devices {
				hours = append(hours, store.DeviceHour{Device: device, Hour: after.Hour})
			}
			after.Device = ""
			if err := t.scanRow("SELECT coalesce(min(hour), ?) FROM runs WHERE hour > ?", []any{before, after.Hour}, &after.Hour); err != nil {
				return err
			}
		}
		return nil
	})
	return hours, err
}

// ListChunkDevices returns up to limit sorted ids, greater than after, of the devices that have
// chunks.
func (s *Store) ListChunkDevices(ctx context.Context, after string, limit int) (devices []string, err error) {
	err = s.runReadTransaction(ctx, func(t *transaction) (err error) {
		devices, err = t.listDistinctValues("SELECT min(device) FROM ("+selectNextUnmergedDeviceSQL+
			" UNION ALL SELECT min(device) FROM merged_chunks WHERE device > ?1)", after, limit)
		return err
	})
	return devices, err
}

// DeleteChunks deletes the chunks of device whose hour starts earlier than before, and returns how
// many it deleted.
func (s *Store) DeleteChunks(ctx context.Context, device string, before vitals.Time) (int, error) {
	var deletedCount int64
	err := s.runWriteTransaction(ctx, func(t *transaction) error {
		for _, statement := range []string{
			"DELETE FROM merged_chunks WHERE device = ? AND hour < ?",
			"DELETE FROM fresh_chunks WHERE device = ? AND run IN (SELECT run FROM runs WHERE hour < ?)",
		} {
			rowCount, err := t.execAndCountRows(statement, device, before)
			if err != nil {
				return err
			}
			deletedCount += rowCount
		}
		return t.execStatement(deleteEmptySortedRunsSQL+"hour < ?", before)
	})
	if err != nil {
		return 0, err
	}
	return int(deletedCount), nil
}
