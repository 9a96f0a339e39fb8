package embedded

import (
	"context"
	"fmt"
	"time"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

const (
	// maintenanceInterval is how often an idle file deletes acknowledged messages, and how often a
	// file with a write error probes the disk.
	maintenanceInterval = 250 * time.Millisecond

	// maxDeletesPerCommit limits the acknowledged messages that one commit deletes, which bounds
	// the delay that deletions add to a publish.
	maxDeletesPerCommit = 4096

	// diskProbeRowID is the id of the row that is written to test whether a failed disk accepts
	// writes again. The row belongs to no queue.
	diskProbeRowID = 0
)

type publishRequest struct {
	targetQueue  *queueState
	body         []byte
	commitResult chan error
}

// runWriteLoop commits publish requests until ctx ends. Requests that arrive during one commit are
// batched into the next. Pending deletions are included in the same commits, and so need no sync of
// their own.
func (f *queueFile) runWriteLoop(ctx context.Context) {
	maintenanceTicks := time.Tick(maintenanceInterval)
	var failedBatchSize int // size in bytes of the last batch that failed
	for {
		select {
		case first := <-f.publishRequests:
			batch, size := f.collectPublishBatch(first)
			if err := f.commitPublishBatch(batch); err != nil {
				failedBatchSize = size
			}
		case <-maintenanceTicks:
			f.flushPendingDeletes()
			if f.getWriteError() != nil {
				f.probeDiskWritable(failedBatchSize)
			}
		case <-ctx.Done():
			for f.flushPendingDeletes() {
				continue
			}
			return
		}
	}
}

func (f *queueFile) collectPublishBatch(first publishRequest) (batch []publishRequest, sizeBytes int) {
	batch, sizeBytes = []publishRequest{first}, len(first.body)
	for sizeBytes < queue.MaxBodyBytes {
		select {
		case p := <-f.publishRequests:
			batch, sizeBytes = append(batch, p), sizeBytes+len(p.body)
		default:
			return batch, sizeBytes
		}
	}
	return batch, sizeBytes
}

func (f *queueFile) commitPublishBatch(batch []publishRequest) error {
	rows := make([]messageRow, len(batch))
	for i, p := range batch {
		f.lastRowID++
		rows[i] = messageRow{f.lastRowID, p.targetQueue.spec.Name, p.body}
	}
	err := f.commitRowsAndPendingDeletes(rows...)
	f.setWriteError(err)
	for _, p := range batch {
		if err == nil {
			p.targetQueue.recordPublishedMessage(int64(len(p.body)))
		}
		p.commitResult <- err
	}
	return err
}

// flushPendingDeletes commits pending deletions, and reports whether it deleted anything. A failed
// deletion is retried later; at worst the message is redelivered after a restart.
func (f *queueFile) flushPendingDeletes() bool {
	return len(f.peekPendingDeletes()) > 0 && f.commitRowsAndPendingDeletes() == nil
}

// probeDiskWritable writes a row of sizeBytes bytes, and clears the file's write error if the write
// succeeds, so that Broker.Ready can recover while nothing is published.
func (f *queueFile) probeDiskWritable(sizeBytes int) {
	if f.commitRowsAndPendingDeletes(messageRow{diskProbeRowID, "", make([]byte, sizeBytes)}) == nil {
		f.scheduleDelete(messageRef{rowID: diskProbeRowID})
		f.setWriteError(nil)
	}
}

func (f *queueFile) peekPendingDeletes() []int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pendingDeleteIDs[:min(len(f.pendingDeleteIDs), maxDeletesPerCommit)]
}

type messageRow struct {
	id        int64
	queueName string
	body      []byte
}

func (f *queueFile) commitRowsAndPendingDeletes(rows ...messageRow) error {
	ids := f.peekPendingDeletes()
	if err := f.deleteAndInsertRows(ids, rows); err != nil {
		return fmt.Errorf("write to the queue (check the disk and its free space): %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pendingDeleteIDs = f.pendingDeleteIDs[len(ids):]
	return nil
}

// deleteAndInsertRows deletes the messages with deleteIDs and inserts rows, in one SQLite
// transaction. The deletions come first, so that the new rows can reuse the space.
func (f *queueFile) deleteAndInsertRows(deleteIDs []int64, rows []messageRow) error {
	tx, err := f.db.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // after a commit it has nothing to do
	remove, insert := tx.Stmt(f.deleteStatement), tx.Stmt(f.insertStatement)
	for _, id := range deleteIDs {
		if _, err := remove.Exec(id); err != nil {
			return err
		}
	}
	for _, r := range rows {
		if _, err := insert.Exec(r.id, r.queueName, r.body); err != nil {
			return err
		}
	}
	return tx.Commit()
}
