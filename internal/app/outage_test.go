package app

import (
	"errors"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
)

func TestOutageMarkingStore_MarksOnlyAnUnavailableBackEnd(t *testing.T) {
	db := outageMarkingStore{storetest.OpenSQLite(t)}
	err := db.Commit(t.Context(), []store.Record{{Collection: "documents", ID: "absent", Version: 3, Body: []byte("{}")}})
	if !errors.Is(err, store.ErrConflict) || apperr.IsOutage(err) {
		t.Errorf("a stale write gave %v, expected a conflict that is no outage", err)
	}
	if err := db.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := db.Get(t.Context(), "documents", "absent"); !apperr.IsOutage(err) {
		t.Errorf("a closed store gave %v, expected an outage", err)
	}
}
