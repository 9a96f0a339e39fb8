package cache

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	loadPageSize     = 1000
	evictionInterval = 10 * time.Minute
)

// TableOptions select which records of a collection a Table holds, and how the records are indexed.
// The zero value holds all records, indexed only by id.
type TableOptions[T any] struct {
	// GetKeyRange, if set, limits the table to records with a key in the returned range. The range
	// may move over time: records that leave the range are evicted, but a record that enters the
	// range is not loaded until the record is next written.
	GetKeyRange func() store.IndexRange

	// GetGroupNames returns the secondary index keys of an item: the names under which
	// Table.ListGroup finds the item.
	GetGroupNames func(T) []string
}

// A Table is the cached part of one collection. It is safe for concurrent use.
// The items it returns are shared, and must not be changed.
type Table[T any] struct {
	cache      *Cache
	collection store.Collection[T]
	options    TableOptions[T]
	observers  []func(before, after *T)

	itemsByID        map[string]*T
	itemsByGroupName map[string]map[string]*T
	lastEvictionAt   time.Time
}

// NewTable returns a Table that caches the records of collection that options select, and registers
// the table with c. c must not be running yet.
func NewTable[T any](c *Cache, collection store.Collection[T], options TableOptions[T]) *Table[T] {
	if options.GetGroupNames == nil {
		options.GetGroupNames = func(T) []string { return nil }
	}
	t := &Table[T]{
		cache: c, collection: collection, options: options,
		itemsByID: map[string]*T{}, itemsByGroupName: map[string]map[string]*T{}, lastEvictionAt: time.Now(),
	}
	c.tablesByCollection[collection.Name] = append(c.tablesByCollection[collection.Name], t)
	return t
}

// AddObserver registers observer to be called when an item enters the table (before is nil),
// changes, or leaves the table (after is nil). Calls come from the cache's goroutine once the whole
// commit is visible. observer may read tables, and must not block. Call AddObserver before the
// cache runs.
func (t *Table[T]) AddObserver(observer func(before, after *T)) {
	t.observers = append(t.observers, observer)
}

// Get returns the cached item whose record id is id. ok is false if the table has no such item.
func (t *Table[T]) Get(id string) (item T, ok bool) {
	t.cache.mu.RLock()
	defer t.cache.mu.RUnlock()
	if r := t.itemsByID[id]; r != nil {
		return *r, true
	}
	return item, false
}

// ListGroup returns, in no particular order, the items for which TableOptions.GetGroupNames returns
// groupName.
func (t *Table[T]) ListGroup(groupName string) []T {
	t.cache.mu.RLock()
	defer t.cache.mu.RUnlock()
	return copyItemsToSlice(t.itemsByGroupName[groupName])
}

// All returns every item in the table, in no particular order.
func (t *Table[T]) All() []T {
	t.cache.mu.RLock()
	defer t.cache.mu.RUnlock()
	return copyItemsToSlice(t.itemsByID)
}

// Len returns the number of items in the table.
func (t *Table[T]) Len() int {
	t.cache.mu.RLock()
	defer t.cache.mu.RUnlock()
	return len(t.itemsByID)
}

func copyItemsToSlice[T any](itemsByID map[string]*T) []T {
	items := make([]T, 0, len(itemsByID))
	for _, r := range itemsByID {
		items = append(items, *r)
	}
	return items
}

func (t *Table[T]) readAllRecords(ctx context.Context, db store.RecordStore) (all []store.Record, err error) {
	for after := ""; ; {
		var page []store.Record
		if page, after, err = t.readPage(ctx, db, after); err != nil {
			return nil, err
		}
		all = append(all, page...)
		if len(page) < loadPageSize {
			return all, nil
		}
	}
}

func (t *Table[T]) readPage(ctx context.Context, db store.RecordStore, cursor string) (page []store.Record, nextCursor string, err error) {
	if t.options.GetKeyRange == nil {
		page, err = db.List(ctx, t.collection.Name, cursor, loadPageSize)
		if len(page) > 0 {
			nextCursor = page[len(page)-1].ID
		}
		return page, nextCursor, err
	}
	r := t.options.GetKeyRange()
	r.AfterCursor = cursor
	r.Limit = loadPageSize
	entries, err := db.Scan(ctx, t.collection.Name, r)
	for _, e := range entries {
		page, nextCursor = append(page, e.Record), e.Cursor
	}
	return page, nextCursor, err
}

// replaceAll replaces the table's contents with records; the last record for each id wins. It
// returns notifications only for items that differ.
func (t *Table[T]) replaceAll(records []store.Record) (notifications []func()) {
	latest := make(map[string]bool, len(records))
	for _, r := range slices.Backward(records) {
		if latest[r.ID] {
			continue
		}
		latest[r.ID] = true
		if item := t.decodeItem(r); !reflect.DeepEqual(item, t.itemsByID[r.ID]) {
			notifications = append(notifications, t.setOrDeleteItem(r.ID, item)...)
		}
	}
	for id := range t.itemsByID {
		if !latest[id] {
			notifications = append(notifications, t.setOrDeleteItem(id, nil)...)
		}
	}
	return notifications
}

func (t *Table[T]) applyChange(r store.Record) []func() {
	return t.setOrDeleteItem(r.ID, t.decodeItem(r))
}

// decodeItem returns the item to cache for r, or nil if r is deleted, out of range or unreadable.
func (t *Table[T]) decodeItem(r store.Record) *T {
	if r.Body == nil || !t.hasKeyInRange(r.Keys) {
		return nil
	}
	item, err := t.collection.Decode(r)
	if err != nil {
		// Returning nil also removes the previously cached version of the record, since stale data
		// could be worse than no data.
		t.cache.log.Error("ignoring an unreadable record", slog.String("collection", r.Collection), slog.String("id", r.ID))
		return nil
	}
	return &item
}

// evictOutOfRange removes the items whose keys are no longer within TableOptions.GetKeyRange, at
// most once every evictionInterval.
func (t *Table[T]) evictOutOfRange() (notifications []func()) {
	if t.options.GetKeyRange == nil || time.Since(t.lastEvictionAt) < evictionInterval {
		return nil
	}
	t.lastEvictionAt = time.Now()
	for id, r := range t.itemsByID {
		if !t.hasKeyInRange(t.collection.GetIndexKeys(*r)) {
			notifications = append(notifications, t.setOrDeleteItem(id, nil)...)
		}
	}
	return notifications
}

func (t *Table[T]) hasKeyInRange(keys []string) bool {
	return t.options.GetKeyRange == nil || slices.ContainsFunc(keys, t.options.GetKeyRange().Contains)
}

func (t *Table[T]) setOrDeleteItem(id string, newItem *T) []func() {
	before := t.itemsByID[id]
	if before != nil {
		delete(t.itemsByID, id)
		for _, name := range t.options.GetGroupNames(*before) {
			if delete(t.itemsByGroupName[name], id); len(t.itemsByGroupName[name]) == 0 {
				delete(t.itemsByGroupName, name)
			}
		}
	}
	if newItem != nil {
		t.itemsByID[id] = newItem
		for _, name := range t.options.GetGroupNames(*newItem) {
			if t.itemsByGroupName[name] == nil {
				t.itemsByGroupName[name] = map[string]*T{}
			}
			t.itemsByGroupName[name][id] = newItem
		}
	}
	if before == nil && newItem == nil {
		return nil
	}
	return []func(){func() {
		for _, observe := range t.observers {
			observe(before, newItem)
		}
	}}
}
