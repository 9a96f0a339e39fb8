package store

import "context"

// maxDeletesPerTransaction is how many records DeleteRange deletes in one transaction.
const maxDeletesPerTransaction = 200

// DeleteRange deletes every record of c that has an index key in the range r, using as many
// transactions as needed. deletedCount is valid even when err is not nil.
func (c Collection[T]) DeleteRange(ctx context.Context, db RecordStore, r IndexRange) (deletedCount int, err error) {
	r.Limit = maxDeletesPerTransaction
	for batchCount := r.Limit; batchCount == r.Limit; deletedCount += batchCount {
		err := RunTransaction(ctx, db, func(tx *Tx) error {
			items, err := Scan(ctx, tx, c, r)
			for _, item := range items {
				c.Delete(tx, c.GetID(item))
			}
			batchCount = len(items)
			return err
		})
		if err != nil {
			return deletedCount, err
		}
	}
	return deletedCount, nil
}
