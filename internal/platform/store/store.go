// Package store persists Wardwire's data. A back end supplies versioned records, chunks of reading
// history and blocks of waveforms, and all domain rules are implemented on top of them. The back ends are
// subpackages, and storetest holds their contract tests.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
)

var (
	// ErrNotFound means that no record has the requested id.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that a concurrent writer changed the data first.
	ErrConflict = errors.New("changed by someone else")
	// ErrPositionLost means that the requested position is no longer in the change log.
	ErrPositionLost = errors.New("position is no longer in the change log")
	// ErrUnstorable means that the data is invalid or too large to write, so a retry will not help.
	ErrUnstorable = errors.New("cannot be stored")
	// ErrDamaged means that the store's internal structure is corrupt, so a retry will not help.
	ErrDamaged = errors.New("the store is damaged")
	// ErrUnusable means that the store is misconfigured or has a newer format, so a retry will not
	// help.
	ErrUnusable = errors.New("cannot use this store")
)

// FormatVersion is the version of the stored formats that this program writes.
const FormatVersion = 2

// Store is a storage back end. It is safe for concurrent use. A write that returns nil is durable
// on disk. After any error other than ErrConflict and ErrUnstorable, the write may or may not have
// been applied.
type Store interface {
	RecordStore
	ChunkStore
	WaveformStore

	// Ping returns nil if the store can be reached.
	Ping(ctx context.Context) error
	Close() error
}

// A Record is one versioned JSON document in a collection, with the index keys under which Scan
// finds it.
type Record struct {
	Collection string
	ID         string
	Version    int64           // 1 when created, incremented by each write
	Body       json.RawMessage // a JSON object
	Keys       []string        // keys in the collection's index, built with BuildIndexKey
}

// RecordRef identifies a record by collection and id.
type RecordRef struct{ Collection, ID string }

// ChangePosition is an opaque position in the change log. Only the back end that issued it can
// interpret it.
type ChangePosition string

// RecordStore stores small, mutable, versioned documents, such as devices, patients, links and
// users.
type RecordStore interface {
	// Get returns the records of collection that have the given ids, in any order. An id with no
	// record is skipped.
	Get(ctx context.Context, collection string, ids ...string) ([]Record, error)

	// Load returns the records in refs that exist, in any order, from one consistent snapshot. It
	// is meant for a small number of refs.
	Load(ctx context.Context, refs ...RecordRef) ([]Record, error)

	// Scan returns the index entries in r with their records, ordered by the
	// bytes of the key and then of the id.
	Scan(ctx context.Context, collection string, r IndexRange) ([]IndexEntry, error)

	// List returns up to limit records whose ids are greater than after, in order of id. A limit of
	// 0 means no limit.
	List(ctx context.Context, collection, after string, limit int) ([]Record, error)

	// ListCollections returns the names of the collections that hold records.
	ListCollections(ctx context.Context) ([]string, error)

	// Commit applies writes atomically. Each write gives the expected current Version, or 0 if the
	// record must not exist, and a nil Body deletes the record. If any record has another version,
	// Commit returns ErrConflict. Versions restart after a deletion, so an id should not be reused
	// where that matters.
	Commit(ctx context.Context, writes []Record) error

	// GetHeadPosition returns a position from which FollowChanges delivers every change that is
	// committed after GetHeadPosition returns.
	GetHeadPosition(ctx context.Context) (ChangePosition, error)

	// FollowChanges calls apply with each change to collections after the position from, in commit
	// order and never with part of a commit, until ctx ends or an error occurs. A deleted record
	// has only its Collection and ID. The position passed to apply resumes after those changes.
	// While nothing changes, apply is still called about once a second, with no records.
	FollowChanges(ctx context.Context, from ChangePosition, collections []string, apply func([]Record, ChangePosition) error) error

	// Snapshot yields every record from one consistent snapshot.
	Snapshot(ctx context.Context) iter.Seq2[Record, error]
}

// IndexRange selects the index entries with From <= key < To.
type IndexRange struct {
	From, To    string
	Reverse     bool
	AfterCursor string // Cursor of the last entry of the previous page
	Limit       int    // 0 for no limit
}

// IndexEntry is one entry of a collection's index, with the record that it refers to.
type IndexEntry struct {
	Cursor string // the same on every back end; see EncodeCursor
	Record Record
}
