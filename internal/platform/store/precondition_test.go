package store_test

import (
	"context"
	"errors"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
)

func TestWithPrecondition_FailsIfTheRecordChangesAfterTheCheck(t *testing.T) {
	type document struct{ Text string }
	documents := store.Collection[document]{Name: "documents", GetID: func(document) string { return "only" }}
	errStale := errors.New("stale")
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		save := func(ctx context.Context, text string) error {
			return store.RunTransaction(ctx, db, func(tx *store.Tx) error {
				_, err := documents.GetMany(ctx, tx, "only")
				documents.Put(tx, document{text})
				return err
			})
		}
		if err := save(t.Context(), "original"); err != nil {
			t.Fatal(err)
		}
		err := save(store.WithPrecondition(t.Context(), func(ctx context.Context) error {
			if current, err := documents.Get(ctx, db, "only"); err != nil || current.Text != "original" {
				return errors.Join(errStale, err)
			}
			return save(t.Context(), "concurrent")
		}), "stale")
		stored, _ := documents.Get(t.Context(), db, "only")
		if !errors.Is(err, errStale) || stored.Text != "concurrent" {
			t.Errorf("got error %v and stored text %q", err, stored.Text)
		}
	})
}
