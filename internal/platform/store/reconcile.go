package store

import (
	"context"
	"errors"
)

// reconcilePageSize is the number of records that Reconcile lists at a time.
const reconcilePageSize = 1000

// A ReconcileResult counts the records that Collection.Reconcile changed, and those that it skipped
// as damaged.
type ReconcileResult struct {
	ChangedRecordCount        int
	SkippedCorruptRecordCount int // the other store's copy is corrupt
}

// Add returns the sum of r and other.
func (r ReconcileResult) Add(other ReconcileResult) ReconcileResult {
	return ReconcileResult{ChangedRecordCount: r.ChangedRecordCount + other.ChangedRecordCount, SkippedCorruptRecordCount: r.SkippedCorruptRecordCount + other.SkippedCorruptRecordCount}
}

// Reconcile calls reconcileItem for each item of c in db, passing the item with the same id in
// otherStore, or nil if there is none. reconcileItem reports whether it changed db. An item whose
// copy in otherStore is corrupt is skipped and counted.
func (c Collection[T]) Reconcile(ctx context.Context, db RecordStore, otherStore RecordGetter, reconcileItem func(item T, counterpart *T) (bool, error)) (result ReconcileResult, err error) {
	for after := ""; ; {
		page, err := c.List(ctx, db, after, reconcilePageSize)
		if err != nil {
			return result, err
		}
		for _, item := range page.Items {
			found, err := c.Get(ctx, otherStore, c.GetID(item))
			counterpart := &found
			switch {
			case errors.Is(err, ErrDamaged):
				result.SkippedCorruptRecordCount++
				continue
			case errors.Is(err, ErrNotFound):
				counterpart = nil
			case err != nil:
				return result, err
			}
			isChanged, err := reconcileItem(item, counterpart)
			if err != nil {
				return result, err
			}
			if isChanged {
				result.ChangedRecordCount++
			}
		}
		if page.NextCursor == "" {
			return result, nil
		}
		after = page.NextCursor
	}
}
