package cache

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// syncTimeout limits the wait for one sync barrier to be written and applied, so that Sync fails
// promptly while the store is down.
const syncTimeout = 2 * time.Second

// syncBarrier is a marker record that a cache writes to the store. Once the marker appears in the
// change log, every earlier commit has been delivered to the cache.
type syncBarrier struct {
	Nonce string `json:"nonce"`
}

// syncBarrierCollection stores the sync barriers. The first character of a barrier's nonce selects
// one of 32 record ids, so that processes seldom conflict.
var syncBarrierCollection = store.Collection[syncBarrier]{Name: "barriers", GetID: func(b syncBarrier) string { return b.Nonce[:1] }}

func (b syncBarrier) writeToStore(ctx context.Context, db store.RecordStore) error {
	return store.RunTransaction(ctx, db, func(tx *store.Tx) error { return syncBarrierCollection.Overwrite(ctx, tx, b) })
}

func (b syncBarrier) isInChanges(changes []store.Record) bool {
	return slices.ContainsFunc(changes, func(r store.Record) bool {
		if r.Collection != syncBarrierCollection.Name {
			return false
		}
		decoded, err := syncBarrierCollection.Decode(r)
		return err == nil && decoded == b
	})
}

// syncCoordinator lets concurrent Sync calls share one barrier write.
type syncCoordinator struct {
	mu             sync.Mutex
	currentRequest *sharedSyncRequest // the request whose barrier is written, or being written
	nextRequest    *sharedSyncRequest // shared by the callers that arrived after currentRequest began
}

type sharedSyncRequest struct {
	syncBarrier
	barrierApplied chan struct{}
	done           chan struct{}
	syncErr        error
}

// Sync returns once the tables and their observers have seen everything that
// was committed before the call. It costs a write to the store, shared between
// concurrent callers, and fails within a few seconds if the store is down.
func (c *Cache) Sync(ctx context.Context) error {
	b := &c.syncCoordinator
	b.mu.Lock()
	if b.nextRequest == nil {
		b.nextRequest = &sharedSyncRequest{syncBarrier: syncBarrier{Nonce: rand.Text()}, barrierApplied: make(chan struct{}), done: make(chan struct{})}
	}
	r := b.nextRequest
	if b.currentRequest == nil {
		b.currentRequest = r
		b.nextRequest = nil
		go c.runSyncRequests(context.WithoutCancel(ctx), r)
	}
	b.mu.Unlock()

	if err := waitUntilClosed(ctx, r.done); err != nil {
		return err
	}
	return r.syncErr
}

func (c *Cache) runSyncRequests(ctx context.Context, r *sharedSyncRequest) {
	b := &c.syncCoordinator
	for r != nil {
		if err := c.writeAndAwaitBarrier(ctx, r); err != nil {
			r.syncErr = fmt.Errorf("catch up with the store: %w", err)
		}
		close(r.done)

		b.mu.Lock()
		r = b.nextRequest
		b.currentRequest = b.nextRequest
		b.nextRequest = nil
		b.mu.Unlock()
	}
}

func (c *Cache) writeAndAwaitBarrier(ctx context.Context, r *sharedSyncRequest) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	if err := waitUntilClosed(ctx, c.initialLoadDone); err != nil {
		return err
	}
	if err := r.writeToStore(ctx, c.db); err != nil {
		return err
	}
	return waitUntilClosed(ctx, r.barrierApplied)
}

func waitUntilClosed(ctx context.Context, closed <-chan struct{}) error {
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// signalIfBarrierApplied closes currentRequest.barrierApplied if changes contain that request's
// barrier record.
func (b *syncCoordinator) signalIfBarrierApplied(changes []store.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.currentRequest != nil && b.currentRequest.isInChanges(changes) {
		close(b.currentRequest.barrierApplied)
	}
}
