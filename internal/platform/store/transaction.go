package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// maxTransactionAttempts limits how many times RunTransaction tries a transaction that conflicts.
// The backoff delays total six seconds, which is longer than a crashed process holds its locks.
const maxTransactionAttempts = 70

// RecordGetter reads records by id. Both Store and Tx implement it.
type RecordGetter interface {
	Get(ctx context.Context, collection string, ids ...string) ([]Record, error)
}

// Tx is an optimistic transaction, which buffers writes and commits them atomically.
//
// Only the records that a Tx writes are checked for conflicts at commit. To require that a record
// is unchanged since it was read, write it back with Put. To protect the result of a scan, first
// read a guard record that every writer to the scanned range also writes, and write the guard
// record back.
type Tx struct {
	db            RecordStore
	cachedRecords map[RecordRef]Record // includes buffered writes; Version is the stored version
	writeOrder    []RecordRef
	dirtyRefs     map[RecordRef]bool
	encodeErr     error
}

// RunTransaction calls transactionFunc with a new Tx and commits the buffered writes. After a
// conflict it calls transactionFunc again, so transactionFunc must have no other side effects.
func RunTransaction(ctx context.Context, db RecordStore, transactionFunc func(*Tx) error) error {
	retryBackoff := backoff.NewExponentialBackOff()
	retryBackoff.InitialInterval = time.Millisecond
	retryBackoff.MaxInterval = 100 * time.Millisecond

	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		tx := &Tx{db: db, cachedRecords: map[RecordRef]Record{}, dirtyRefs: map[RecordRef]bool{}}
		onCommit, err := tx.checkPrecondition(ctx)
		if err != nil {
			return struct{}{}, backoff.Permanent(err)
		}
		if err := transactionFunc(tx); err != nil {
			return struct{}{}, backoff.Permanent(err)
		}
		err = tx.commit(ctx)
		if err == nil {
			onCommit()
		} else if !errors.Is(err, ErrConflict) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(retryBackoff), backoff.WithMaxTries(maxTransactionAttempts))
	return err
}

// Get implements RecordGetter. It queries the store only for records that tx has not cached, so one
// call with many ids saves later round trips.
func (tx *Tx) Get(ctx context.Context, collection string, ids ...string) ([]Record, error) {
	var uncached []string
	for _, id := range ids {
		if _, ok := tx.cachedRecords[RecordRef{collection, id}]; !ok {
			uncached = append(uncached, id)
		}
	}
	if len(uncached) > 0 {
		stored, err := tx.db.Get(ctx, collection, uncached...)
		if err != nil {
			return nil, err
		}
		for _, id := range uncached {
			tx.cachedRecords[RecordRef{collection, id}] = Record{}
		}
		for _, r := range stored {
			tx.cachedRecords[RecordRef{collection, r.ID}] = r
		}
	}
	var records []Record
	for _, id := range ids {
		if r := tx.cachedRecords[RecordRef{collection, id}]; r.Body != nil {
			records = append(records, r)
		}
	}
	return records, nil
}

// Prefetch reads the records in refs, from any collections, into the cache of tx in one round trip.
// Records that are already cached are left unchanged.
func (tx *Tx) Prefetch(ctx context.Context, refs ...RecordRef) error {
	uncached := slices.DeleteFunc(slices.Clone(refs), func(ref RecordRef) bool {
		_, isCached := tx.cachedRecords[ref]
		return isCached
	})
	if len(uncached) == 0 {
		return nil
	}
	stored, err := tx.db.Load(ctx, uncached...)
	if err != nil {
		return fmt.Errorf("read records: %w", err)
	}
	for _, ref := range uncached {
		tx.cachedRecords[ref] = Record{}
	}
	for _, r := range stored {
		tx.cachedRecords[RecordRef{r.Collection, r.ID}] = r
	}
	return nil
}

// Scan returns the committed records of c that have a key in r, and marks them as read, so that tx
// can replace or delete them. For a record that tx has already read or written, it returns the
// transaction's version.
func Scan[T any](ctx context.Context, tx *Tx, c Collection[T], r IndexRange) ([]T, error) {
	entries, err := tx.db.Scan(ctx, c.Name, r)
	if err != nil {
		return nil, fmt.Errorf("scan %s: %w", c.Name, err)
	}
	ids := make([]string, len(entries))
	for i, e := range entries {
		ids[i] = e.Record.ID
		id := RecordRef{c.Name, e.Record.ID}
		if _, isCached := tx.cachedRecords[id]; !isCached {
			tx.cachedRecords[id] = e.Record
		}
	}
	return c.GetMany(ctx, tx, ids...)
}

func (tx *Tx) bufferWrite(r Record) {
	id := RecordRef{r.Collection, r.ID}
	r.Version = tx.cachedRecords[id].Version
	tx.cachedRecords[id] = r
	if !tx.dirtyRefs[id] {
		tx.dirtyRefs[id] = true
		tx.writeOrder = append(tx.writeOrder, id)
	}
}

func (tx *Tx) commit(ctx context.Context) error {
	if tx.encodeErr != nil {
		return tx.encodeErr
	}
	if len(tx.writeOrder) == 0 {
		return nil
	}
	writes := make([]Record, len(tx.writeOrder))
	for i, id := range tx.writeOrder {
		writes[i] = tx.cachedRecords[id]
	}
	return tx.db.Commit(ctx, writes)
}
