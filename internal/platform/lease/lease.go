// Package lease provides mutual exclusion between processes, for a limited time, through one record
// in the store.
package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// Config identifies a lease and sets its timing. Every process that competes for the lease must use
// the same values.
type Config struct {
	CollectionName, RecordID string // identify the lease's record in the store

	// HoldDuration is how long the holder may act on the lease, measured from the start of the
	// holder's last acquisition or renewal.
	HoldDuration time.Duration
	// TakeoverMargin is how much longer than HoldDuration another process waits before taking over
	// an unrenewed lease.
	TakeoverMargin time.Duration
	// UsesStoredExpiryTime selects how a process decides that the lease has expired. If true, the
	// process compares a stored expiry time with its wall clock, so TakeoverMargin must exceed the
	// clock skew. If false, the process measures on its monotonic clock how long the record has
	// been unchanged, and so must call TryAcquire repeatedly on the same Lease.
	UsesStoredExpiryTime bool
	ReleaseTimeout       time.Duration

	// OnRecordMissing, unless nil, is called inside any transaction that finds that the lease's
	// record does not exist.
	OnRecordMissing func(context.Context, *store.Tx) error
}

type leaseRecord struct {
	HolderID  string      `json:"holder,omitempty"` // empty once released
	RenewedAt vitals.Time `json:"beat"`
	ExpiresAt vitals.Time `json:"expires,omitzero"`
}

// A Lease is one process's handle on a lease that several processes compete for. Only Deadline and
// IsHeld are safe for concurrent use.
type Lease struct {
	config           Config
	db               store.RecordStore
	recordCollection store.Collection[leaseRecord]
	holderID         string
	deadline         atomic.Pointer[time.Time]

	lastObservedRecord    leaseRecord // the record as TryAcquire last read it
	recordFirstObservedAt time.Time
}

// New returns a handle on the lease that config identifies in db. The handle does not hold the
// lease until TryAcquire succeeds.
func New(db store.RecordStore, config Config) *Lease {
	records := store.Collection[leaseRecord]{Name: config.CollectionName, GetID: func(leaseRecord) string { return config.RecordID }}
	l := &Lease{config: config, db: db, recordCollection: records, holderID: rand.Text()}
	l.deadline.Store(&time.Time{})
	return l
}

// TryAcquire acquires the lease unless another process holds it, and reports whether the lease was
// acquired.
func (l *Lease) TryAcquire(ctx context.Context) (bool, error) {
	return l.extendDeadlineIfAllowed(ctx, func(current leaseRecord) bool {
		if current != l.lastObservedRecord {
			l.lastObservedRecord = current
			l.recordFirstObservedAt = time.Now()
		}
		switch {
		case current.HolderID == "" || l.isHolder(current):
			return true
		case l.config.UsesStoredExpiryTime:
			return current.ExpiresAt <= vitals.Now()
		}
		return time.Since(l.recordFirstObservedAt) > l.config.HoldDuration+l.config.TakeoverMargin
	})
}

// Renew extends the deadline. It returns false, with no error, if l is no longer the holder.
func (l *Lease) Renew(ctx context.Context) (bool, error) {
	return l.extendDeadlineIfAllowed(ctx, l.isHolder)
}

// Release frees the lease if l is the holder. The store write is attempted for up to
// Config.ReleaseTimeout, even if ctx has ended.
func (l *Lease) Release(ctx context.Context) {
	l.deadline.Store(&time.Time{})
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.config.ReleaseTimeout)
	defer cancel()
	_, _ = l.writeRecordIfAllowed(ctx, leaseRecord{}, l.isHolder) // after a failure, the lease expires
}

// Deadline returns the time at which the holder must stop acting, unless it renews the lease.
func (l *Lease) Deadline() time.Time { return *l.deadline.Load() }

// IsHeld reports whether l holds the lease now, which is true until Deadline.
func (l *Lease) IsHeld() bool { return time.Now().Before(l.Deadline()) }

// PreviousRenewalTime returns the renewal time that the latest TryAcquire call read from the
// lease's record, or 0 if there was none. After a takeover, this is the previous holder's last
// write.
func (l *Lease) PreviousRenewalTime() vitals.Time { return l.lastObservedRecord.RenewedAt }

func (l *Lease) isHolder(r leaseRecord) bool { return r.HolderID == l.holderID }

func (l *Lease) extendDeadlineIfAllowed(ctx context.Context, isAllowed func(current leaseRecord) bool) (bool, error) {
	deadline := time.Now().Add(l.config.HoldDuration) // measured before the commit, which may be slow
	next := leaseRecord{HolderID: l.holderID}
	if l.config.UsesStoredExpiryTime {
		next.ExpiresAt = vitals.FromTime(deadline.Add(l.config.TakeoverMargin))
	}
	isWritten, err := l.writeRecordIfAllowed(ctx, next, isAllowed)
	if isWritten {
		l.deadline.Store(&deadline)
	}
	return isWritten, err
}

func (l *Lease) writeRecordIfAllowed(ctx context.Context, next leaseRecord, isAllowed func(current leaseRecord) bool) (isWritten bool, err error) {
	err = store.RunTransaction(ctx, l.db, func(tx *store.Tx) error {
		current, err := l.recordCollection.Get(ctx, tx, l.config.RecordID)
		if errors.Is(err, store.ErrNotFound) {
			err = nil
			if l.config.OnRecordMissing != nil {
				err = l.config.OnRecordMissing(ctx, tx)
			}
		}
		isWritten = err == nil && isAllowed(current)
		if isWritten {
			next.RenewedAt = vitals.Now()
			l.recordCollection.Put(tx, next)
		}
		return err
	})
	return isWritten && err == nil, err
}
