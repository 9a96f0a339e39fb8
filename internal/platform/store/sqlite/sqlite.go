// Package sqlite implements the embedded store in SQLite files, with no server.
package sqlite

import (
	"context"
	"database/sql"
	_ "embed" // for the schema
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"

	"modernc.org/sqlite"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

const readerConnectionCount = 8

//go:embed schema.sql
var schemaSQL string

// Store implements store.Store on a SQLite database file, with a second file for waveforms.
type Store struct {
	connectionPools
	waveformFile

	hasIndexMirrors       bool
	retainedChangeCount   int64
	maxChunksPerSortedRun int

	commitSignal wakeup.Broadcaster // wakes FollowChanges after each commit
}

// Open opens the store in the file at path, and creates the file if it does not exist.
func Open(path string, log *slog.Logger) (*Store, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		log.Debug("making a new store", "path", path)
	}
	pools, err := openConnectionPools(path, "")
	if err != nil {
		return nil, err
	}
	s := &Store{connectionPools: pools, hasIndexMirrors: true, retainedChangeCount: defaultRetainedChangeLogEntries, maxChunksPerSortedRun: defaultMaxChunksPerSortedRun}
	err = s.runWriteTransaction(context.Background(), func(t *transaction) error {
		if err := migrateSchema(t); err != nil {
			return err
		}
		return createIndexMirrors(t)
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), pools.close())
	}
	s.waveformFile, err = openWaveformFile(path + waveformFileSuffix)
	if err != nil {
		return nil, errors.Join(err, pools.close())
	}
	return s, nil
}

// connectionPools holds the connections to one database file. Both are nil if the file is not open.
type connectionPools struct {
	writerPool *sql.DB // one connection, since SQLite allows one writer at a time
	readerPool *sql.DB
}

// openConnectionPools opens the file at path, and creates it if it does not exist. writerParameters
// is added to the writer's data source name.
func openConnectionPools(path, writerParameters string) (pools connectionPools, err error) {
	// Create the file with mode 0600, since SQLite's default mode lets other users read it. The
	// write-ahead log inherits the mode.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return pools, fmt.Errorf("open the store: %w", err)
	}
	dataSourceName := "file:" + url.PathEscape(path) + "?_pragma=busy_timeout(10000)"
	pools.writerPool, err = openConnectionPool(dataSourceName+writerParameters+"&_txlock=immediate&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)"+
		"&_pragma=cache_size(-16384)&_pragma=wal_autocheckpoint(4096)&_pragma=journal_size_limit(67108864)", 1)
	if err != nil {
		return pools, err
	}
	pools.readerPool, err = openConnectionPool(dataSourceName+"&_pragma=query_only(true)", readerConnectionCount)
	if err != nil {
		return pools, errors.Join(err, pools.writerPool.Close())
	}
	return pools, nil
}

func (p connectionPools) close() error {
	if p.writerPool == nil {
		return nil
	}
	return errors.Join(p.readerPool.Close(), p.writerPool.Close())
}

func openConnectionPool(dataSourceName string, connectionCount int) (*sql.DB, error) {
	connector, err := sqlite.NewConnector(dataSourceName)
	if err != nil {
		return nil, fmt.Errorf("open the store: %w", err)
	}
	db := sql.OpenDB(cachingConnector{connector})
	db.SetMaxOpenConns(connectionCount)
	db.SetMaxIdleConns(connectionCount)
	return db, nil
}

func migrateSchema(t *transaction) error {
	var format int
	if err := t.scanRow("PRAGMA user_version", nil, &format); err != nil {
		return err
	}
	if format >= store.FormatVersion {
		return store.CheckFormatVersion(format)
	}
	if format == 1 { // only records need migrating; format 1 chunks stay readable
		for _, table := range []string{"records", "changes"} {
			if err := t.addRecordChecksums(table); err != nil {
				return fmt.Errorf("add checksums to the table %s: %w", table, err)
			}
		}
	}
	statements := fmt.Sprintf("PRAGMA user_version = %d;", store.FormatVersion)
	if format == 0 {
		statements = schemaSQL + statements
	}
	_, err := t.tx.ExecContext(t.ctx, statements)
	return err
}

// Ping returns nil if a read connection to the database file works.
func (s *Store) Ping(ctx context.Context) error { return s.readerPool.PingContext(ctx) }

// Close closes the reader and writer connection pools.
func (s *Store) Close() error { return errors.Join(s.close(), s.pools.close()) }

// OpenReadOnly opens the store at path without creating or changing it. Every write fails, and
// only records can be read from a store of an older format.
func OpenReadOnly(ctx context.Context, path string) (*Store, error) {
	// Use a single connection, because the temporary table created below is visible only to the
	// connection that creates it.
	db, err := openConnectionPool("file:"+url.PathEscape(path)+"?mode=ro&_pragma=busy_timeout(10000)", 1)
	if err != nil {
		return nil, err
	}
	err = runTransaction(ctx, db, func(t *transaction) error {
		var format int
		if err := t.scanRow("PRAGMA user_version", nil, &format); err != nil {
			return err
		}
		if format != 1 {
			return store.CheckFormatVersion(format)
		}
		// Copy the format 1 records to a temporary table, to which checksums can be added. Queries
		// then use the copy, because SQLite resolves a table name in the temporary schema first.
		_, err := t.tx.ExecContext(ctx, `CREATE TEMP TABLE records AS SELECT * FROM main.records;
			CREATE UNIQUE INDEX temp.records_by_id ON records (collection, id)`)
		if err != nil {
			return err
		}
		return t.addRecordChecksums("records")
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), db.Close())
	}
	return &Store{connectionPools: connectionPools{db, db}}, nil
}
