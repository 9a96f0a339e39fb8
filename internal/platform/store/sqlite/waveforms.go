package sqlite

import (
	"context"
	"database/sql"
	_ "embed" // for the schema
	"errors"
	"fmt"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// waveformFileSuffix follows the store's path in the name of the file of waveform blocks. They
	// have their own file because SQLite allows one writer a file, and readings must not wait for them.
	waveformFileSuffix = "-waveforms"

	// These limit the work of one transaction, so that inserts wait only briefly for maintenance.
	maxBlockDeletesPerTransaction = 256
	maxReleasedPagesPerStatement  = 1024
	// retainedPagesPerFreshBlock is how many free pages ReleaseWaveformSpace keeps for each unmerged
	// block, since the blocks that follow will need them.
	retainedPagesPerFreshBlock = 4
)

//go:embed waveform_schema.sql
var waveformSchemaSQL string

// waveformFile implements store.WaveformStore.
type waveformFile struct {
	path  string
	pools connectionPools
}

func openWaveformFile(path string) (waveformFile, error) {
	// auto_vacuum takes effect only if it is set before the file's first page is written.
	pools, err := openConnectionPools(path, "&_pragma=auto_vacuum(INCREMENTAL)")
	if err != nil {
		return waveformFile{}, err
	}
	err = runTransaction(context.Background(), pools.writerPool, func(t *transaction) error {
		_, err := t.tx.ExecContext(t.ctx, waveformSchemaSQL)
		return err
	})
	if err != nil {
		return waveformFile{}, errors.Join(fmt.Errorf("open %s: %w", path, err), pools.close())
	}
	return waveformFile{path, pools}, nil
}

// runBlockTransaction runs operation in a transaction on pool, and maps corruption to store.ErrDamaged.
func runBlockTransaction(ctx context.Context, pool *sql.DB, operation func(*transaction) error) error {
	if pool == nil {
		return errors.New("a store that is opened read-only has no waveforms")
	}
	err := runTransaction(ctx, pool, operation)
	if isCorrupt(err) {
		return fmt.Errorf("%w: %w", store.ErrDamaged, err)
	}
	return err
}

func getBlockTable(isMerged bool) string {
	if isMerged {
		return "merged_blocks"
	}
	return "fresh_blocks"
}

// InsertWaveformBlocks implements store.WaveformStore, in one transaction.
func (f waveformFile) InsertWaveformBlocks(ctx context.Context, blocks []store.WaveformBlock) error {
	return f.ReplaceWaveformBlocks(ctx, nil, blocks)
}

// ReplaceWaveformBlocks implements store.WaveformStore.
func (f waveformFile) ReplaceWaveformBlocks(ctx context.Context, remove []store.WaveformBlockKey, add []store.WaveformBlock) error {
	if err := store.ValidateWaveformBlocks(add); err != nil {
		return err
	}
	return runBlockTransaction(ctx, f.pools.writerPool, func(t *transaction) error {
		for _, key := range remove {
			count, err := t.execAndCountRows("DELETE FROM "+getBlockTable(key.IsMerged)+" WHERE device = ? AND start = ? AND serial = ?", key.Device, int64(key.WindowStart), key.RandomSerial)
			if err != nil {
				return err
			}
			if count == 0 {
				return store.ErrConflict
			}
		}
		for _, b := range add {
			if err := t.execStatement("INSERT OR IGNORE INTO "+getBlockTable(b.IsMerged)+" VALUES (?, ?, ?, ?, ?)", b.Device, int64(b.WindowStart), b.RandomSerial, b.Summary, b.Data); err != nil {
				return err
			}
		}
		return nil
	})
}

// ReadWaveformBlocks implements store.WaveformStore.
func (f waveformFile) ReadWaveformBlocks(ctx context.Context, q store.WaveformQuery) (blocks []store.WaveformBlock, err error) {
	const query = `SELECT start, 1, serial, summary, iif(?4, NULL, data) FROM merged_blocks WHERE device = ?1 AND start >= ?2 AND start < ?3
		UNION ALL SELECT start, 0, serial, NULL, data FROM fresh_blocks WHERE device = ?1 AND start >= ?2 AND start < ?3 ORDER BY start`
	err = runBlockTransaction(ctx, f.pools.readerPool, func(t *transaction) error {
		return t.forEachRow(query, []any{q.Device, q.WindowStartRange.From, q.WindowStartRange.To, q.SummariesOnly}, func(rows *sql.Rows) (bool, error) {
			var b store.WaveformBlock
			b.Device = q.Device
			if err := rows.Scan((*int64)(&b.WindowStart), &b.IsMerged, &b.RandomSerial, &b.Summary, &b.Data); err != nil || q.IsLimitReached(blocks, b.WindowStart) {
				return false, err
			}
			blocks = append(blocks, b)
			return true, nil
		})
	})
	return blocks, err
}

// ListUnmergedWaveformWindows implements store.WaveformStore.
func (f waveformFile) ListUnmergedWaveformWindows(ctx context.Context, before vitals.Time, after store.WaveformWindow, limit int) (windows []store.WaveformWindow, err error) {
	const query = `SELECT DISTINCT device, start FROM fresh_blocks WHERE (device, start) > (?, ?) AND start < ? ORDER BY device, start LIMIT ?`
	err = runBlockTransaction(ctx, f.pools.readerPool, func(t *transaction) (err error) {
		windows, err = queryAll(t, func(rows *sql.Rows) (w store.WaveformWindow, err error) {
			err = rows.Scan(&w.Device, &w.WindowStart)
			return w, err
		}, query, after.Device, after.WindowStart, before, limit)
		return err
	})
	return windows, err
}

// ListWaveformDevices implements store.WaveformStore, with one index seek for each device.
func (f waveformFile) ListWaveformDevices(ctx context.Context, after string, limit int) (devices []string, err error) {
	const query = `SELECT min(device) FROM (SELECT min(device) AS device FROM merged_blocks WHERE device > ?1
		UNION ALL SELECT min(device) FROM fresh_blocks WHERE device > ?1)`
	err = runBlockTransaction(ctx, f.pools.readerPool, func(t *transaction) error {
		for len(devices) < limit {
			var next sql.NullString
			if err := t.scanRow(query, []any{after}, &next); err != nil || !next.Valid {
				return err
			}
			after = next.String
			devices = append(devices, after)
		}
		return nil
	})
	return slices.Clip(devices), err
}

// DeleteWaveformBlocks implements store.WaveformStore.
func (f waveformFile) DeleteWaveformBlocks(ctx context.Context, device string, windowStartRange vitals.Span) (deletedCount int, err error) {
	for _, isMerged := range []bool{false, true} {
		query := fmt.Sprintf("DELETE FROM %[1]s WHERE rowid IN (SELECT rowid FROM %[1]s WHERE device = ? AND start >= ? AND start < ? LIMIT ?)", getBlockTable(isMerged))
		for count := int64(maxBlockDeletesPerTransaction); count == maxBlockDeletesPerTransaction; deletedCount += int(count) {
			err := runBlockTransaction(ctx, f.pools.writerPool, func(t *transaction) (err error) {
				count, err = t.execAndCountRows(query, device, windowStartRange.From, windowStartRange.To, maxBlockDeletesPerTransaction)
				return err
			})
			if err != nil {
				return deletedCount, err
			}
		}
	}
	return deletedCount, nil
}

// ReleaseWaveformSpace implements store.WaveformStore. The file shrinks at its next checkpoint, which
// runs at once if any page was released.
func (f waveformFile) ReleaseWaveformSpace(ctx context.Context) error {
	var excessPageCount int
	err := runBlockTransaction(ctx, f.pools.readerPool, func(t *transaction) error {
		return t.scanRow("SELECT freelist_count - ? * (SELECT count(*) FROM fresh_blocks) FROM pragma_freelist_count", []any{retainedPagesPerFreshBlock}, &excessPageCount)
	})
	if err != nil || excessPageCount <= 0 {
		return err
	}
	for ; excessPageCount > 0; excessPageCount -= maxReleasedPagesPerStatement {
		err := runBlockTransaction(ctx, f.pools.writerPool, func(t *transaction) error {
			// The statement releases one page for each row that is read from it.
			statement := fmt.Sprintf("PRAGMA incremental_vacuum(%d)", min(excessPageCount, maxReleasedPagesPerStatement))
			return t.forEachRow(statement, nil, func(*sql.Rows) (bool, error) { return true, nil })
		})
		if err != nil {
			return err
		}
	}
	_, err = f.pools.writerPool.ExecContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)")
	return err
}
