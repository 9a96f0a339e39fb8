package writer

import (
	"context"
	"errors"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	// maxChecksumBackfillDuration limits one run of backfillChecksums, which delays the other
	// maintenance tasks while it runs.
	maxChecksumBackfillDuration    = 20 * time.Second
	checksumBackfillCursorRecordID = "site"
)

var checksumBackfillCursorCollection = store.Collection[history.ChecksumBackfillCursor]{
	Name:  "checksum_backfill",
	GetID: func(history.ChecksumBackfillCursor) string { return checksumBackfillCursorRecordID },
}

// backfillChecksums adds checksums to the chunks that were written in store format 1, for up to
// maxChecksumBackfillDuration per call. Each call resumes from a stored cursor, so the site's
// history is scanned only once.
func (w *Writer) backfillChecksums(ctx context.Context) error {
	cursor, err := checksumBackfillCursorCollection.GetOrZero(ctx, w.cfg.Store, checksumBackfillCursorRecordID)
	if err != nil || cursor.IsComplete {
		return err
	}
	var backfillErr error
	for deadline := time.Now().Add(maxChecksumBackfillDuration); backfillErr == nil && !cursor.IsComplete && time.Now().Before(deadline); {
		startedAt := time.Now()
		cursor, backfillErr = w.readingHistory.AddChecksums(ctx, cursor)
		backfillErr = errors.Join(backfillErr, retry.Sleep(ctx, time.Since(startedAt)))
	}
	// The cursor is saved unconditionally: overwriting another writer's cursor at worst causes some
	// chunks to be read again.
	saveErr := store.RunTransaction(ctx, w.cfg.Store, func(tx *store.Tx) error {
		return checksumBackfillCursorCollection.Overwrite(ctx, tx, cursor)
	})
	if cursor.IsComplete {
		w.cfg.Log.Info("finished adding checksums to the stored history")
	}
	return errors.Join(backfillErr, saveErr)
}
