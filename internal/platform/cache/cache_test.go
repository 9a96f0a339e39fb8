package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
)

type testBed struct {
	ID, Ward string
	Until    vitals.Time
}

var bedCollection = store.Collection[testBed]{
	Name:  "beds",
	GetID: func(b testBed) string { return b.ID },
	GetIndexKeys: func(b testBed) []string {
		return []string{store.BuildIndexKey("ward", b.Ward), store.BuildIndexKey("until", store.FormatTimeKeyPart(b.Until))}
	},
}

// putBeds commits items in one transaction. An item with an empty Ward is deleted.
func putBeds(t *testing.T, db store.RecordStore, items ...testBed) {
	t.Helper()
	err := store.RunTransaction(t.Context(), db, func(tx *store.Tx) error {
		for _, b := range items {
			if _, err := bedCollection.GetMany(t.Context(), tx, b.ID); err != nil {
				return err
			}
			if bedCollection.Put(tx, b); b.Ward == "" {
				bedCollection.Delete(tx, b.ID)
			}
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func startCache(t *testing.T, c *Cache) {
	var running sync.WaitGroup
	running.Go(func() { _ = c.Run(t.Context()) })
	t.Cleanup(running.Wait)
}

// waitForSync retries Sync until it succeeds, since one call can time out on a busy machine.
func waitForSync(t *testing.T, c *Cache) {
	t.Helper()
	testenv.WaitUntil(t, "the cache to catch up", func() bool { return c.Sync(t.Context()) == nil })
}

func assertBeds(t *testing.T, got []testBed, expected string) {
	t.Helper()
	if text := formatBeds(got); text != expected {
		t.Fatalf("got %q, expected %q", text, expected)
	}
}

func formatBeds(items []testBed) string {
	var names []string
	for _, b := range items {
		names = append(names, b.ID+b.Ward)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// changeRecorder records the notifications that a table sends to its observers.
type changeRecorder struct {
	mu               sync.Mutex
	formattedChanges []string
}

func recordChanges(table *Table[testBed]) *changeRecorder {
	w := &changeRecorder{}
	name := func(b *testBed) string {
		if b == nil {
			return ""
		}
		return b.ID + b.Ward
	}
	table.AddObserver(func(before, after *testBed) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.formattedChanges = append(w.formattedChanges, name(before)+">"+name(after))
	})
	return w
}

// assertChanges checks that the notifications recorded since the previous assertChanges call,
// sorted and joined by spaces, equal expected.
func (w *changeRecorder) assertChanges(t *testing.T, expected string) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	slices.Sort(w.formattedChanges)
	if got := strings.Join(w.formattedChanges, " "); got != expected {
		t.Fatalf("observers received %q, expected %q", got, expected)
	}
	w.formattedChanges = nil
}

// storeWithHooks wraps a store, and calls hooks after each List and before FollowChanges applies each
// set of changes.
type storeWithHooks struct {
	store.RecordStore
	afterListHook   func()
	beforeApplyHook func([]store.Record) error
}

func (m storeWithHooks) List(ctx context.Context, collection, after string, limit int) ([]store.Record, error) {
	if m.afterListHook != nil {
		defer m.afterListHook()
	}
	return m.RecordStore.List(ctx, collection, after, limit)
}

func (m storeWithHooks) FollowChanges(ctx context.Context, from store.ChangePosition, collections []string, apply func([]store.Record, store.ChangePosition) error) error {
	return m.RecordStore.FollowChanges(ctx, from, collections, func(changes []store.Record, next store.ChangePosition) error {
		if m.beforeApplyHook != nil {
			if err := m.beforeApplyHook(changes); err != nil {
				return err
			}
		}
		return apply(changes, next)
	})
}

func TestCache_LoadsThenFollowsChanges(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		putBeds(t, db, testBed{ID: "1", Ward: "a"}, testBed{ID: "2", Ward: "b"})
		c := New(db, testenv.NewLogger(t))
		all := NewTable(c, bedCollection, TableOptions[testBed]{GetGroupNames: func(b testBed) []string { return []string{b.Ward} }})
		onA := NewTable(c, bedCollection, TableOptions[testBed]{GetKeyRange: func() store.IndexRange { return store.NewKeyRange("ward", "a") }})
		recorder := recordChanges(onA)
		if err := c.Ready(); !errors.Is(err, ErrLoading) {
			t.Fatalf("before loading, Ready gave %v", err)
		}
		startCache(t, c)
		testenv.WaitUntil(t, "the cache to load", func() bool { return c.Ready() == nil })
		<-c.Loaded()
		assertBeds(t, all.All(), "1a 2b")
		recorder.assertChanges(t, ">1a")

		putBeds(t, db, testBed{ID: "1", Ward: "b"}, testBed{ID: "3", Ward: "a"})
		putBeds(t, db, testBed{ID: "2"})
		putBeds(t, db, testBed{ID: "2", Ward: "c"})
		waitForSync(t, c)
		assertBeds(t, all.ListGroup("a"), "3a")
		assertBeds(t, all.ListGroup("b"), "1b")
		assertBeds(t, onA.All(), "3a")
		recorder.assertChanges(t, "1a> >3a")
		if b, ok := all.Get("2"); !ok || b.Ward != "c" {
			t.Fatalf("the bed that was made again is %v, %v", b, ok)
		}
	})
}

func TestLoad_ReadsAllPages(t *testing.T) {
	db := storetest.OpenSQLite(t)
	writes := make([]store.Record, loadPageSize+1)
	for i := range writes {
		writes[i] = store.Record{Collection: bedCollection.Name, ID: fmt.Sprint(i), Body: []byte(`{}`), Keys: []string{store.BuildIndexKey("k")}}
	}
	if err := db.Commit(t.Context(), writes); err != nil {
		t.Fatal(err)
	}
	c := New(db, testenv.NewLogger(t))
	listed := NewTable(c, bedCollection, TableOptions[testBed]{})
	scanned := NewTable(c, bedCollection, TableOptions[testBed]{GetKeyRange: func() store.IndexRange { return store.NewKeyRange("k") }})
	startCache(t, c)
	waitForSync(t, c)
	if a, b := listed.Len(), scanned.Len(); a != len(writes) || b != len(writes) {
		t.Fatalf("loaded %d and %d of %d", a, b, len(writes))
	}
}

func TestLoad_PublishesConsistentSnapshot(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		putBeds(t, db, testBed{ID: "1", Ward: "a"})
		c := New(storeWithHooks{RecordStore: db, afterListHook: sync.OnceFunc(func() {
			putBeds(t, db, testBed{ID: "1", Ward: "b"}, testBed{ID: "2", Ward: "b"})
			putBeds(t, db, testBed{ID: "2"})
		})}, testenv.NewLogger(t))
		first, second := recordChanges(NewTable(c, bedCollection, TableOptions[testBed]{})), recordChanges(NewTable(c, bedCollection, TableOptions[testBed]{}))
		startCache(t, c)
		waitForSync(t, c)
		first.assertChanges(t, ">1b")
		second.assertChanges(t, ">1b")
	})
}

func TestAddObserver_SeesWholeCommitBeforeCommitObserver(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		c := New(db, testenv.NewLogger(t))
		table := NewTable(c, bedCollection, TableOptions[testBed]{})
		var calls []string
		table.AddObserver(func(_, _ *testBed) { calls = append(calls, formatBeds(table.All())) })
		c.AddCommitObserver(func() { calls = append(calls, "after") })
		startCache(t, c)
		waitForSync(t, c)
		putBeds(t, db, testBed{ID: "1", Ward: "a"}, testBed{ID: "2", Ward: "a"})
		waitForSync(t, c)
		if expected := []string{"1a 2a", "1a 2a", "after"}; !slices.Equal(calls, expected) {
			t.Fatalf("got %q, expected %q", calls, expected)
		}
	})
}

func TestSync_ConcurrentCallersSeeOwnWrites(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		var callers sync.WaitGroup
		for process := range 2 {
			c := New(db, testenv.NewLogger(t))
			table := NewTable(c, bedCollection, TableOptions[testBed]{})
			startCache(t, c)
			for caller := range 8 {
				callers.Go(func() {
					id := fmt.Sprint(process, "/", caller)
					putBeds(t, db, testBed{ID: id, Ward: "a"})
					waitForSync(t, c)
					if _, ok := table.Get(id); !ok {
						t.Errorf("bed %s is missing after Sync", id)
					}
				})
			}
		}
		callers.Wait()
	})
}

func TestRun_LostPositionReloadsAndNotifiesOnlyDifferences(t *testing.T) {
	db := storetest.OpenSQLite(t)
	putBeds(t, db, testBed{ID: "1", Ward: "a"}, testBed{ID: "2", Ward: "a"}, testBed{ID: "3", Ward: "a"})
	var lose atomic.Bool
	c := New(storeWithHooks{RecordStore: db, beforeApplyHook: func(changes []store.Record) error {
		if slices.ContainsFunc(changes, func(r store.Record) bool { return r.Collection == bedCollection.Name }) && lose.Load() {
			return store.ErrPositionLost
		}
		return nil
	}}, testenv.NewLogger(t))
	recorder := recordChanges(NewTable(c, bedCollection, TableOptions[testBed]{}))
	startCache(t, c)
	waitForSync(t, c)
	recorder.assertChanges(t, ">1a >2a >3a")

	lose.Store(true)
	putBeds(t, db, testBed{ID: "2", Ward: "b"}, testBed{ID: "3"}, testBed{ID: "4", Ward: "a"})
	waitForSync(t, c)
	recorder.assertChanges(t, "2a>2b 3a> >4a")
}

func TestTable_RemovesUnreadableRecord(t *testing.T) {
	db := storetest.OpenSQLite(t)
	putBeds(t, db, testBed{ID: "1", Ward: "a"}, testBed{ID: "2", Ward: "a"})
	c := New(db, testenv.NewLogger(t))
	table := NewTable(c, bedCollection, TableOptions[testBed]{})
	startCache(t, c)
	waitForSync(t, c)
	if err := db.Commit(t.Context(), []store.Record{{Collection: bedCollection.Name, ID: "1", Version: 1, Body: []byte(`{"Ward":7}`)}}); err != nil {
		t.Fatal(err)
	}
	waitForSync(t, c)
	assertBeds(t, table.All(), "2a")
}

func TestTable_EvictsItemsOutsideMovingRange(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		db := storetest.OpenSQLite(t)
		putBeds(t, db, testBed{"1", "a", vitals.Now().Add(time.Minute)}, testBed{"2", "a", vitals.Now().Add(time.Hour)})
		c := New(db, testenv.NewLogger(t))
		recorder := recordChanges(NewTable(c, bedCollection, TableOptions[testBed]{GetKeyRange: func() store.IndexRange {
			return store.NewTimeKeyRange(vitals.Span{From: vitals.Now(), To: vitals.Forever}, "until")
		}}))
		startCache(t, c)
		<-c.Loaded()
		recorder.assertChanges(t, ">1a >2a")
		time.Sleep(evictionInterval + 2*time.Second)
		recorder.assertChanges(t, "1a>")
	})
}

func TestCache_ServesDuringOutageAndRecovers(t *testing.T) {
	url := testenv.NewMongoDatabase(t)
	proxy, proxied := testenv.NewProxyForURL(t, url)
	direct := storetest.OpenMongo(t, url)
	putBeds(t, direct, testBed{ID: "1", Ward: "a"})
	c := New(storetest.OpenMongo(t, proxied), testenv.NewLogger(t))
	table := NewTable(c, bedCollection, TableOptions[testBed]{})
	recorder := recordChanges(table)
	startCache(t, c)
	waitForSync(t, c)
	recorder.assertChanges(t, ">1a")

	proxy.RefuseConnections()
	putBeds(t, direct, testBed{ID: "1", Ward: "b"})
	putBeds(t, direct, testBed{ID: "1", Ward: "c"})
	if c.Sync(t.Context()) == nil || c.Ready() != nil {
		t.Fatal("in an outage, Sync must fail and the cache stay ready")
	}
	assertBeds(t, table.All(), "1a")

	proxy.ClearFaults()
	waitForSync(t, c)
	recorder.assertChanges(t, "1a>1b 1b>1c")
}
