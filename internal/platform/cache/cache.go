// Package cache keeps records in memory by following the store's change log, so that a running
// process continues to work during a store outage.
package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// ErrLoading means that the cache has not yet read the store. apperr.IsOutage reports true for this
// error.
var ErrLoading = apperr.MarkOutage(errors.New("waiting for a first read of the store"))

// Cache updates any number of tables from one subscription to the change log. Add the tables and
// observers, then call Run.
type Cache struct {
	db  store.RecordStore
	log *slog.Logger

	tablesByCollection map[string][]untypedTable
	commitObservers    []func()
	initialLoadDone    chan struct{}
	lastSyncAt         atomic.Pointer[time.Time]

	// mu is held for writing while a commit is applied, so that a reader never sees a partial
	// commit.
	mu sync.RWMutex

	syncCoordinator syncCoordinator
}

// untypedTable is the non-generic interface of a Table. The methods that change the table return
// observer notifications, which the cache runs after unlocking Cache.mu.
type untypedTable interface {
	readAllRecords(ctx context.Context, db store.RecordStore) ([]store.Record, error)
	replaceAll(records []store.Record) []func()
	applyChange(r store.Record) []func()
	evictOutOfRange() []func()
}

// New returns a Cache of the records in db. The cache has no tables until NewTable adds them, and
// reads nothing until Run is called.
func New(db store.RecordStore, log *slog.Logger) *Cache {
	return &Cache{db: db, log: log, tablesByCollection: map[string][]untypedTable{}, initialLoadDone: make(chan struct{})}
}

// AddCommitObserver registers observer to be called after each commit that changed a table, once
// the tables' own observers have run. observer must not block.
func (c *Cache) AddCommitObserver(observer func()) {
	c.commitObservers = append(c.commitObservers, observer)
}

// Loaded returns a channel that is closed once every table has been loaded.
func (c *Cache) Loaded() <-chan struct{} { return c.initialLoadDone }

// Ready returns ErrLoading until every table has been filled.
func (c *Cache) Ready() error {
	select {
	case <-c.initialLoadDone:
		return nil
	default:
		return ErrLoading
	}
}

// LastSyncTime returns the time of the cache's last contact with the store, which normally occurs
// about once a second. ok is false until the cache has loaded.
func (c *Cache) LastSyncTime() (syncedAt time.Time, ok bool) {
	if t := c.lastSyncAt.Load(); t != nil {
		return *t, true
	}
	return time.Time{}, false
}

// Run fills the tables and keeps them current until ctx ends.
func (c *Cache) Run(ctx context.Context) error {
	collections := append(slices.Collect(maps.Keys(c.tablesByCollection)), syncBarrierCollection.Name)
	var position store.ChangePosition
	return retry.Do(ctx, c.log, "follow the store", func() (err error) {
		if position == "" {
			if position, err = c.loadSnapshot(ctx, collections); err != nil {
				return err
			}
		}
		err = c.db.FollowChanges(ctx, position, collections, func(changes []store.Record, next store.ChangePosition) error {
			c.applyCommit(changes)
			position = next
			return nil
		})
		if errors.Is(err, store.ErrPositionLost) {
			position = ""
		}
		return err
	})
}

// loadSnapshot fills the tables with a consistent snapshot of the store. The paged reads may see a
// partial commit or miss a record that moves between pages, so the changes committed during the
// reads are applied before any table is updated.
func (c *Cache) loadSnapshot(ctx context.Context, collections []string) (store.ChangePosition, error) {
	position, err := c.db.GetHeadPosition(ctx)
	if err != nil {
		return "", err
	}
	contents := map[untypedTable][]store.Record{}
	for _, tables := range c.tablesByCollection {
		for _, t := range tables {
			contents[t], err = t.readAllRecords(ctx, c.db)
			if err != nil {
				return "", err
			}
		}
	}
	changes, position, err := c.readChangesSince(ctx, position, collections)
	if err != nil {
		return "", err
	}
	for _, r := range changes {
		for _, t := range c.tablesByCollection[r.Collection] {
			contents[t] = append(contents[t], r)
		}
	}
	c.updateTablesAndNotifyObservers(func() (notifications []func()) {
		for t, records := range contents {
			notifications = append(notifications, t.replaceAll(records)...)
		}
		return notifications
	})
	if c.Ready() != nil {
		close(c.initialLoadDone)
	}
	c.syncCoordinator.signalIfBarrierApplied(changes)
	return position, nil
}

// readChangesSince returns every change to collections from startPosition up to the present, and
// the change log position after the last change.
func (c *Cache) readChangesSince(ctx context.Context, startPosition store.ChangePosition, collections []string) (all []store.Record, endPosition store.ChangePosition, err error) {
	end := syncBarrier{Nonce: rand.Text()}
	if err := end.writeToStore(ctx, c.db); err != nil {
		return nil, "", err
	}
	errBarrierReached := errors.New("reached the barrier")
	err = c.db.FollowChanges(ctx, startPosition, collections, func(changes []store.Record, next store.ChangePosition) error {
		all, endPosition = append(all, changes...), next
		if end.isInChanges(changes) {
			return errBarrierReached
		}
		return nil
	})
	if errors.Is(err, errBarrierReached) {
		err = nil
	}
	return all, endPosition, err
}

func (c *Cache) applyCommit(changes []store.Record) {
	c.updateTablesAndNotifyObservers(func() (notifications []func()) {
		for _, r := range changes {
			for _, t := range c.tablesByCollection[r.Collection] {
				notifications = append(notifications, t.applyChange(r)...)
			}
		}
		for _, tables := range c.tablesByCollection {
			for _, t := range tables {
				notifications = append(notifications, t.evictOutOfRange()...)
			}
		}
		return notifications
	})
	c.syncCoordinator.signalIfBarrierApplied(changes)
}

func (c *Cache) updateTablesAndNotifyObservers(edit func() (notifications []func())) {
	c.mu.Lock()
	notifications := edit()
	c.mu.Unlock()
	c.lastSyncAt.Store(new(time.Now()))
	if len(notifications) == 0 {
		return
	}
	for _, notify := range notifications {
		notify()
	}
	for _, notify := range c.commitObservers {
		notify()
	}
}
