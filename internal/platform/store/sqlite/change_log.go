package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	// defaultRetainedChangeLogEntries is the number of change log entries retained in addition to those
	// of the latest commit.
	defaultRetainedChangeLogEntries = 20_000
	// changesPerCallback is the approximate number of changes that FollowChanges passes to one
	// callback.
	changesPerCallback        = 1000
	followChangesIdleInterval = time.Second
)

// selectHeadSequenceSQL selects the highest sequence number in the change log. Sequence numbers
// have no gaps, and the highest is never trimmed.
const selectHeadSequenceSQL = "SELECT coalesce(max(seq), 0) FROM changes"

func (t *transaction) appendToChangeLog(writes []store.Record, retainedCount int64) error {
	var head int64
	if err := t.scanRow(selectHeadSequenceSQL, nil, &head); err != nil {
		return err
	}
	for _, w := range writes {
		err := t.execStatement("INSERT INTO changes ("+recordColumns+", last_seq) VALUES (?, ?, ?, ?, ?, ?, ?)",
			append(buildRecordColumnValues(w), head+int64(len(writes)))...)
		if err != nil {
			return err
		}
	}
	return t.execStatement("DELETE FROM changes WHERE seq <= ?", head-retainedCount)
}

// GetHeadPosition returns the position of the newest entry in the change log.
func (s *Store) GetHeadPosition(ctx context.Context) (store.ChangePosition, error) {
	var head int64
	err := s.runReadTransaction(ctx, func(t *transaction) error { return t.scanRow(selectHeadSequenceSQL, nil, &head) })
	return formatChangePosition(head), err
}

func formatChangePosition(seq int64) store.ChangePosition {
	return store.ChangePosition(strconv.FormatInt(seq, 10))
}

// FollowChanges implements store.RecordStore. It is notified of this Store's own commits at once,
// and polls every second for those of other processes.
func (s *Store) FollowChanges(ctx context.Context, from store.ChangePosition, collections []string, apply func([]store.Record, store.ChangePosition) error) error {
	seq, err := strconv.ParseInt(string(from), 10, 64)
	if err != nil {
		return store.ErrPositionLost
	}
	idleTicks := time.Tick(followChangesIdleInterval)
	for isIdleCallbackDue := false; ; {
		committed := s.commitSignal.Subscribe() // taken before the read, so that no commit is missed
		changes, next, err := s.readChangesAfter(ctx, seq, collections)
		if err != nil {
			return err
		}
		if len(changes) > 0 || isIdleCallbackDue {
			if err := apply(changes, formatChangePosition(next)); err != nil {
				return err
			}
		}
		hasBacklog := next-seq >= changesPerCallback
		seq = next
		isIdleCallbackDue = false
		if hasBacklog {
			continue
		}
		select {
		case <-committed:
		case <-idleTicks:
			isIdleCallbackDue = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// readChangesAfter returns the changes to collections after the sequence number seq, and the
// sequence number to resume from. It reads to the end of the log, or to the end of the commit that
// reaches changesPerCallback.
func (s *Store) readChangesAfter(ctx context.Context, seq int64, collections []string) (changes []store.Record, next int64, err error) {
	err = s.runReadTransaction(ctx, func(t *transaction) error {
		var oldest, head int64
		err := t.scanRow(`SELECT coalesce((SELECT min(seq) FROM changes), 1), (`+selectHeadSequenceSQL+`),
			coalesce((SELECT last_seq FROM changes WHERE seq = ?), (`+selectHeadSequenceSQL+`))`,
			[]any{seq + changesPerCallback}, &oldest, &head, &next)
		if err != nil {
			return err
		}
		if seq < oldest-1 || seq > head {
			return store.ErrPositionLost
		}
		return t.forEachRow("SELECT "+recordColumns+" FROM changes WHERE seq > ? AND seq <= ? ORDER BY seq",
			[]any{seq, next}, func(rows *sql.Rows) (bool, error) {
				r, err := scanRecord(rows)
				if slices.Contains(collections, r.Collection) {
					changes = append(changes, r)
				}
				return true, err
			})
	})
	if errors.Is(err, store.ErrDamaged) {
		// Report a corrupt change log as store.ErrPositionLost, so that the caller reloads from the
		// records table, which holds a separate copy of each record.
		return nil, 0, fmt.Errorf("%w: %w", store.ErrPositionLost, err)
	}
	return changes, next, err
}
