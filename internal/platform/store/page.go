package store

import (
	"context"
	"fmt"
)

// MaxPageBytes bounds the data in one page of a list. A page always holds its
// first item, whatever that item's size.
const MaxPageBytes = 4 << 20

// scanPageFetchSize is the number of records that ScanPage requests at a time.
const scanPageFetchSize = 100

// ScanPage is like Scan, for records that may be large. If r.Limit is set, it also ends the page at
// MaxPageBytes, so a page with fewer than r.Limit items may still have a NextCursor.
func (c Collection[T]) ScanPage(ctx context.Context, db RecordStore, r IndexRange) (Page[T], error) {
	limit := r.Limit
	if limit <= 0 {
		return c.Scan(ctx, db, r)
	}
	page := Page[T]{Items: []T{}}
	byteCount := 0
	for {
		r.Limit = min(scanPageFetchSize, limit+1-len(page.Items))
		entries, err := db.Scan(ctx, c.Name, r)
		if err != nil {
			return Page[T]{}, fmt.Errorf("scan %s: %w", c.Name, err)
		}
		for _, entry := range entries {
			byteCount += len(entry.Record.Body)
			if len(page.Items) == limit || len(page.Items) > 0 && byteCount > MaxPageBytes {
				page.NextCursor = r.AfterCursor
				return page, nil
			}
			item, err := c.Decode(entry.Record)
			if err != nil {
				return Page[T]{}, err
			}
			page.Items = append(page.Items, item)
			r.AfterCursor = entry.Cursor
		}
		if len(entries) < r.Limit {
			return page, nil
		}
	}
}
