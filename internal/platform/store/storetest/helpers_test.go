package storetest

import (
	"encoding/json"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// runContractTest runs test on every back end, in parallel with the other tests.
func runContractTest(t *testing.T, test func(t *testing.T, db store.Store)) {
	t.Parallel()
	RunOnEachBackEnd(t, test)
}

// newTestRecord returns a record of the collection that most tests use. An empty body gives a nil
// Body, which is a deletion.
func newTestRecord(id string, version int64, body string, keys ...string) store.Record {
	r := store.Record{Collection: "things", ID: id, Version: version, Keys: keys}
	if body != "" {
		r.Body = json.RawMessage(body)
	}
	return r
}

func commitRecords(t testing.TB, db store.Store, writes ...store.Record) {
	t.Helper()
	must.NoError(t, db.Commit(t.Context(), writes))
}

func listTestRecords(t testing.TB, db store.Store) []store.Record {
	t.Helper()
	records, err := db.List(t.Context(), "things", "", 0)
	must.NoError(t, err)
	return append([]store.Record(nil), records...)
}
