package embedded

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"sync"

	_ "modernc.org/sqlite" // the driver
)

// fileFormatVersion is the version of the file's layout, stored in PRAGMA user_version.
const fileFormatVersion = 1

// schemaSQL creates the messages table. SQLite puts the pages of deleted rows on a free list, and
// reuses those first.
const schemaSQL = `
	CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, queue TEXT NOT NULL, body BLOB);
	CREATE INDEX IF NOT EXISTS messages_by_queue ON messages (queue);`

// queueFile is a SQLite database of messages. Only one goroutine writes to it.
type queueFile struct {
	db                               *sql.DB
	insertStatement, deleteStatement *sql.Stmt
	selectNextStatement              *sql.Stmt
	log                              *slog.Logger

	publishRequests chan publishRequest
	lastRowID       int64 // never reused while the file is open, unlike SQLite's rowids

	mu               sync.Mutex
	pendingDeleteIDs []int64 // ids of the messages that the next commit deletes
	lastWriteErr     error
}

// messageRef holds the row id and body size of a stored message.
type messageRef struct{ rowID, bodyBytes int64 }

func openQueueFile(path, synchronousPragma string, log *slog.Logger) (*queueFile, error) {
	// Create the file with mode 0600 before SQLite opens it, since SQLite's default mode lets every
	// user read the file. SQLite's auxiliary files inherit the mode.
	created, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the queue: %w", err)
	}
	created.Close()

	settings := url.Values{"_pragma": {
		"busy_timeout(5000)",
		"journal_size_limit(33554432)",
		"synchronous(" + synchronousPragma + ")",
		"fullfsync(1)", // on macOS a plain fsync does not flush to the disk
	}}
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+"?"+settings.Encode())
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(4)
	f := &queueFile{db: db, log: log.With("file", path), publishRequests: make(chan publishRequest)}
	if err := f.initializeDatabase(); err != nil {
		return nil, errors.Join(fmt.Errorf("open the queue %s: %w", path, err), db.Close())
	}
	return f, nil
}

func (f *queueFile) initializeDatabase() error {
	var storedVersion int
	if err := f.db.QueryRow(`PRAGMA user_version`).Scan(&storedVersion); err != nil {
		return err
	}
	if storedVersion > fileFormatVersion {
		return fmt.Errorf("it has format %d and this release reads format %d; run the newer release that wrote it", storedVersion, fileFormatVersion)
	}
	if storedVersion == 0 {
		const create = `PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; %s PRAGMA user_version = %d`
		if _, err := f.db.Exec(fmt.Sprintf(create, schemaSQL, fileFormatVersion)); err != nil {
			return err
		}
	}
	var errs [4]error
	f.insertStatement, errs[0] = f.db.Prepare(`INSERT OR REPLACE INTO messages VALUES (?, ?, ?)`)
	f.deleteStatement, errs[1] = f.db.Prepare(`DELETE FROM messages WHERE id = ?`)
	f.selectNextStatement, errs[2] = f.db.Prepare(`SELECT id, body FROM messages WHERE queue = ? AND id > ? ORDER BY id LIMIT 1`)
	errs[3] = f.db.QueryRow(`SELECT coalesce(max(id), 0) FROM messages`).Scan(&f.lastRowID)
	return errors.Join(errs[:]...)
}

// countMessagesAndBytes returns the number of messages in queueName, and their total size in bytes.
func (f *queueFile) countMessagesAndBytes(ctx context.Context, queueName string) (count, size int64, err error) {
	const query = `SELECT count(*), coalesce(sum(length(body)), 0) FROM messages WHERE queue = ?`
	err = f.db.QueryRowContext(ctx, query, queueName).Scan(&count, &size)
	return count, size, err
}

// readNextMessage returns the first message of queueName whose row id is greater than afterRowID.
func (f *queueFile) readNextMessage(queueName string, afterRowID int64) (messageRef, []byte, error) {
	var body []byte
	err := f.selectNextStatement.QueryRow(queueName, afterRowID).Scan(&afterRowID, &body)
	return messageRef{afterRowID, int64(len(body))}, body, err
}

// scheduleDelete marks messages for deletion by a later commit.
func (f *queueFile) scheduleDelete(messages ...messageRef) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range messages {
		f.pendingDeleteIDs = append(f.pendingDeleteIDs, m.rowID)
	}
}

func (f *queueFile) getWriteError() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lastWriteErr
}

func (f *queueFile) setWriteError(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil && f.lastWriteErr != nil {
		f.log.Info("the queue can be written again")
	}
	f.lastWriteErr = err
}
