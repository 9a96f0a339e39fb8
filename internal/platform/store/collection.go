package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// A Collection is a typed view of the records with one collection name.
type Collection[T any] struct {
	Name         string
	GetID        func(T) string
	GetIndexKeys func(T) []string // returns an item's index keys; nil if the collection has no index
}

// Page is one page of a paginated list. NextCursor is the cursor of the following page, or "" on
// the last page.
type Page[T any] struct {
	Items      []T
	NextCursor string
}

// NewRecordRef returns the RecordRef of the record id in c, for use with Tx.Prefetch.
func (c Collection[T]) NewRecordRef(id string) RecordRef { return RecordRef{c.Name, id} }

// Get returns the item with this id, or ErrNotFound. If getter is a Tx, the transaction's own
// writes are visible.
func (c Collection[T]) Get(ctx context.Context, getter RecordGetter, id string) (T, error) {
	items, err := c.GetMany(ctx, getter, id)
	if err == nil && len(items) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		var zero T
		return zero, err
	}
	return items[0], nil
}

// GetOrZero is like Get, but returns the zero value if no item has this id.
func (c Collection[T]) GetOrZero(ctx context.Context, getter RecordGetter, id string) (T, error) {
	item, err := c.Get(ctx, getter, id)
	if errors.Is(err, ErrNotFound) {
		err = nil
	}
	return item, err
}

// FilterItemsNotYetStored returns the items whose ids have no record in c, keeping only the first
// item with each id. Stored records are not decoded, so an undecodable record counts as stored.
func (c Collection[T]) FilterItemsNotYetStored(ctx context.Context, tx *Tx, items []T) (newItems []T, err error) {
	ids := make([]string, len(items))
	for i, item := range items {
		ids[i] = c.GetID(item)
	}
	stored, err := tx.Get(ctx, c.Name, ids...)
	if err != nil {
		return nil, err
	}
	isKnown := make(map[string]bool, len(ids))
	for _, record := range stored {
		isKnown[record.ID] = true
	}
	for i, id := range ids {
		if !isKnown[id] {
			isKnown[id] = true
			newItems = append(newItems, items[i])
		}
	}
	return newItems, nil
}

// Upsert applies edit to item id, or to the zero T if there is none, and stores the result in one
// transaction. After a conflict, edit runs again. If edit returns an error, nothing is stored.
func (c Collection[T]) Upsert(ctx context.Context, db RecordStore, id string, edit func(*T) error) (item T, err error) {
	err = RunTransaction(ctx, db, func(tx *Tx) (err error) {
		item, err = c.GetOrZero(ctx, tx, id)
		if err != nil {
			return err
		}
		if err := edit(&item); err != nil {
			return err
		}
		c.Put(tx, item)
		return nil
	})
	return item, err
}

// GetMany returns the items of c that have the given ids, in any order. An id with no record is
// skipped.
func (c Collection[T]) GetMany(ctx context.Context, getter RecordGetter, ids ...string) ([]T, error) {
	records, err := getPreconditionTxOrDefault(ctx, getter).Get(ctx, c.Name, ids...)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", c.Name, err)
	}
	return c.decodeAll(records)
}

// Scan returns a page of the items of c that have an index key in the range r. An item appears once
// for each of its keys in r.
func (c Collection[T]) Scan(ctx context.Context, db RecordStore, r IndexRange) (Page[T], error) {
	limit := r.Limit
	r.Limit = addLookaheadRowToLimit(limit)
	entries, err := db.Scan(ctx, c.Name, r)
	if err != nil {
		return Page[T]{}, fmt.Errorf("scan %s: %w", c.Name, err)
	}
	var page Page[T]
	if limit > 0 && len(entries) > limit {
		entries = entries[:limit]
		page.NextCursor = entries[limit-1].Cursor
	}
	page.Items, err = c.decodeAll(extractRecords(entries))
	return page, err
}

// List returns up to limit items whose ids are greater than after, in order of id. A limit of 0
// means no limit.
func (c Collection[T]) List(ctx context.Context, db RecordStore, after string, limit int) (Page[T], error) {
	records, err := db.List(ctx, c.Name, after, addLookaheadRowToLimit(limit))
	if err != nil {
		return Page[T]{}, fmt.Errorf("list %s: %w", c.Name, err)
	}
	var page Page[T]
	if limit > 0 && len(records) > limit {
		records = records[:limit]
		page.NextCursor = records[limit-1].ID
	}
	page.Items, err = c.decodeAll(records)
	return page, err
}

// addLookaheadRowToLimit returns limit+1, so that the extra row shows whether another page exists. It
// returns 0 (no limit) if limit is not positive.
func addLookaheadRowToLimit(limit int) int {
	if limit <= 0 {
		return 0
	}
	return limit + 1
}

// Put writes item when tx commits. It replaces a record that tx has read, and otherwise creates
// one, so overwriting a record that tx has not read is a conflict.
func (c Collection[T]) Put(tx *Tx, item T) {
	body, err := json.Marshal(item)
	if err != nil {
		tx.encodeErr = fmt.Errorf("encode %s: %w", c.Name, err)
		return
	}
	record := Record{Collection: c.Name, ID: c.GetID(item), Body: body}
	if c.GetIndexKeys != nil {
		record.Keys = c.GetIndexKeys(item)
	}
	tx.bufferWrite(record)
}

// Overwrite is like Put, but first reads any record with item's id, so that item replaces it.
func (c Collection[T]) Overwrite(ctx context.Context, tx *Tx, item T) error {
	_, err := c.GetMany(ctx, tx, c.GetID(item))
	c.Put(tx, item)
	return err
}

// Delete removes a record when tx commits. As with Put, it is a conflict if
// the record exists and tx has not read it.
func (c Collection[T]) Delete(tx *Tx, id string) {
	tx.bufferWrite(Record{Collection: c.Name, ID: id})
}

// Decode returns the item that a record of this collection holds.
func (c Collection[T]) Decode(r Record) (T, error) {
	var item T
	if err := json.Unmarshal(r.Body, &item); err != nil {
		return item, fmt.Errorf("decode %s %q: %w", c.Name, r.ID, err)
	}
	return item, nil
}

func (c Collection[T]) decodeAll(records []Record) ([]T, error) {
	items := make([]T, len(records))
	for i, r := range records {
		var err error
		items[i], err = c.Decode(r)
		if err != nil {
			return nil, err
		}
	}
	return items, nil
}

func extractRecords(entries []IndexEntry) []Record {
	records := make([]Record, len(entries))
	for i, e := range entries {
		records[i] = e.Record
	}
	return records
}
