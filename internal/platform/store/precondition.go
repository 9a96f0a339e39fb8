package store

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
)

type (
	preconditionKey struct{}
	transactionKey  struct{}
)

type transactionPrecondition struct {
	check       func(context.Context) error
	isCommitted atomic.Bool
}

// WithPrecondition returns a context that makes each attempt of RunTransaction call check first,
// and fail with any error from check. Records that check gets by id, using the context passed to
// it, are read through the transaction. A write to such a record therefore commits only if the
// record is unchanged since check read it.
//
// After such a write has been committed, check is no longer called.
func WithPrecondition(ctx context.Context, check func(context.Context) error) context.Context {
	return context.WithValue(ctx, preconditionKey{}, &transactionPrecondition{check: check})
}

// checkPrecondition runs the precondition of ctx, if it has one. It returns the
// function to call after tx has committed.
func (tx *Tx) checkPrecondition(ctx context.Context) (onCommit func(), err error) {
	p, exists := ctx.Value(preconditionKey{}).(*transactionPrecondition)
	if !exists || p.isCommitted.Load() {
		return func() {}, nil
	}
	if err := p.check(context.WithValue(ctx, transactionKey{}, tx)); err != nil {
		return nil, err
	}
	checkedRefs := slices.Collect(maps.Keys(tx.cachedRecords))
	return func() {
		if slices.ContainsFunc(checkedRefs, func(ref RecordRef) bool { return tx.dirtyRefs[ref] }) {
			p.isCommitted.Store(true)
		}
	}, nil
}

// getPreconditionTxOrDefault returns the current transaction if ctx is the context passed to a
// precondition's check function. Otherwise it returns defaultGetter.
func getPreconditionTxOrDefault(ctx context.Context, defaultGetter RecordGetter) RecordGetter {
	if tx, exists := ctx.Value(transactionKey{}).(*Tx); exists {
		return tx
	}
	return defaultGetter
}
