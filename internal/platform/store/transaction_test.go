package store_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv/bubble"
)

type noteRecord struct {
	ID string
	N  float64
}

var noteCollection = store.Collection[noteRecord]{
	Name:         "notes",
	GetID:        func(n noteRecord) string { return n.ID },
	GetIndexKeys: func(noteRecord) []string { return []string{store.BuildIndexKey("all")} },
}

func createNotes(t *testing.T, db store.RecordStore, items ...noteRecord) {
	t.Helper()
	err := store.RunTransaction(t.Context(), db, func(tx *store.Tx) error {
		for _, n := range items {
			noteCollection.Put(tx, n)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func expectStoredNotes(t *testing.T, db store.RecordStore, expected ...noteRecord) {
	t.Helper()
	if page, err := noteCollection.List(t.Context(), db, "", 0); err != nil || !slices.Equal(page.Items, expected) {
		t.Fatalf("got %v, %v; expected %v", page.Items, err, expected)
	}
}

func TestCollection_OnlyLastPageHasNoNextCursor(t *testing.T) {
	db, all := storetest.OpenSQLite(t), []noteRecord{{"a", 1}, {"b", 2}, {"c", 3}, {"d", 4}}
	createNotes(t, db, all...)
	for name, read := range map[string]func(string, int) (store.Page[noteRecord], error){
		"list": func(after string, limit int) (store.Page[noteRecord], error) {
			return noteCollection.List(t.Context(), db, after, limit)
		},
		"scan": func(after string, limit int) (store.Page[noteRecord], error) {
			r := store.NewKeyRange("all")
			r.AfterCursor = after
			r.Limit = limit
			return noteCollection.Scan(t.Context(), db, r)
		},
	} {
		for limit := 1; limit <= 5; limit++ {
			after := ""
			for expected := range slices.Chunk(all, limit) {
				page, err := read(after, limit)
				if last := slices.Contains(expected, all[3]); err != nil || !slices.Equal(page.Items, expected) || (page.NextCursor == "") != last {
					t.Fatalf("%s by %d after %q: got %v, %v", name, limit, after, page, err)
				}
				after = page.NextCursor
			}
		}
	}
}

func TestTx_ReadsOwnWrites(t *testing.T) {
	db, ctx := storetest.OpenSQLite(t), t.Context()
	createNotes(t, db, noteRecord{"a", 1}, noteRecord{"b", 1})
	err := store.RunTransaction(ctx, db, func(tx *store.Tx) error {
		if _, err := store.Scan(ctx, tx, noteCollection, store.NewKeyRange("all")); err != nil {
			return err
		}
		noteCollection.Put(tx, noteRecord{"a", 2})
		noteCollection.Put(tx, noteRecord{"a", 3})
		noteCollection.Delete(tx, "b")
		noteCollection.Put(tx, noteRecord{"c", 1})
		noteCollection.Delete(tx, "c")
		if _, err := noteCollection.Get(ctx, tx, "b"); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("reading a deleted note gave %v", err)
		}
		got, err := store.Scan(ctx, tx, noteCollection, store.NewKeyRange("all"))
		if !slices.Equal(got, []noteRecord{{"a", 3}}) {
			t.Errorf("a scan gave %v", got)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	expectStoredNotes(t, db, noteRecord{"a", 3})
}

func TestRunTransaction_WriteWithoutReadConflicts(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		db := storetest.OpenSQLite(t)
		createNotes(t, db, noteRecord{"a", 1})
		for name, write := range map[string]func(*store.Tx){
			"put":    func(tx *store.Tx) { noteCollection.Put(tx, noteRecord{"a", 2}) },
			"delete": func(tx *store.Tx) { noteCollection.Delete(tx, "a") },
		} {
			if err := store.RunTransaction(t.Context(), db, func(tx *store.Tx) error { write(tx); return nil }); !errors.Is(err, store.ErrConflict) {
				t.Errorf("a blind %s gave %v", name, err)
			}
		}
		expectStoredNotes(t, db, noteRecord{"a", 1})
	})
}

func TestScan_DoesNotAllowOverwriteOfRecordReadAsAbsent(t *testing.T) {
	db, ctx := storetest.OpenSQLite(t), t.Context()
	err := store.RunTransaction(ctx, db, func(tx *store.Tx) error {
		if _, err := noteCollection.Get(ctx, tx, "a"); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		createNotes(t, db, noteRecord{"a", 1})
		_, err := store.Scan(ctx, tx, noteCollection, store.NewKeyRange("all"))
		noteCollection.Put(tx, noteRecord{"a", 2})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	expectStoredNotes(t, db, noteRecord{"a", 1})
}

func TestRunTransaction_FailedCallbackWritesNothing(t *testing.T) {
	db, errRejected := storetest.OpenSQLite(t), errors.New("refused")
	err := store.RunTransaction(t.Context(), db, func(tx *store.Tx) error {
		noteCollection.Put(tx, noteRecord{"a", 1})
		return errRejected
	})
	if !errors.Is(err, errRejected) {
		t.Errorf("Update returned %v, expected the error from the change function", err)
	}
	err = store.RunTransaction(t.Context(), db, func(tx *store.Tx) error {
		noteCollection.Put(tx, noteRecord{"has no JSON", math.NaN()})
		noteCollection.Put(tx, noteRecord{"a", 1})
		return nil
	})
	if err == nil {
		t.Error("a note that cannot be encoded was no error")
	}
	expectStoredNotes(t, db)
}

type storeWithCommitTimeout struct{ store.RecordStore }

func (storeWithCommitTimeout) Commit(context.Context, []store.Record) error {
	return context.DeadlineExceeded
}

func TestRunTransaction_DoesNotRetryCommitWithUnknownOutcome(t *testing.T) {
	callCount := 0
	err := store.RunTransaction(t.Context(), storeWithCommitTimeout{}, func(tx *store.Tx) error {
		callCount++
		noteCollection.Put(tx, noteRecord{"a", 1})
		return nil
	})
	if !errors.Is(err, context.DeadlineExceeded) || callCount != 1 {
		t.Fatalf("got %v after %d calls", err, callCount)
	}
}

func TestTxPrefetch_KeepsBufferedWrites(t *testing.T) {
	db := storetest.OpenSQLite(t)
	createNotes(t, db, noteRecord{"a", 1}, noteRecord{"b", 1})
	err := store.RunTransaction(t.Context(), db, func(tx *store.Tx) error {
		for range 2 {
			if err := tx.Prefetch(t.Context(), noteCollection.NewRecordRef("a"), noteCollection.NewRecordRef("c")); err != nil {
				return err
			}
			a, err := noteCollection.Get(t.Context(), tx, "a")
			if err != nil {
				return err
			}
			noteCollection.Put(tx, noteRecord{"a", a.N + 1})
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	expectStoredNotes(t, db, noteRecord{"a", 3}, noteRecord{"b", 1})
}

func TestUpsert_StoresOnlySuccessfulEdits(t *testing.T) {
	db := storetest.OpenSQLite(t)
	for _, editErr := range []error{nil, errors.New("rejected"), nil} {
		_, err := noteCollection.Upsert(t.Context(), db, "a", func(n *noteRecord) error {
			*n = noteRecord{ID: "a", N: n.N + 1}
			return editErr
		})
		if !errors.Is(err, editErr) {
			t.Errorf("got %v, expected %v", err, editErr)
		}
	}
	expectStoredNotes(t, db, noteRecord{"a", 2})
}
