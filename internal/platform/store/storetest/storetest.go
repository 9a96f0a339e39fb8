// Package storetest provides tests with an empty store on each back end. Its own tests are the
// contract that every back end must satisfy.
package storetest

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/mongo"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// RunOnEachBackEnd runs test as a subtest on an empty store of each back end.
func RunOnEachBackEnd(t *testing.T, test func(t *testing.T, db store.Store)) {
	t.Helper()
	t.Run("sqlite", func(t *testing.T) { test(t, OpenSQLite(t)) })
	t.Run("mongo", func(t *testing.T) { test(t, OpenMongo(t, testenv.NewMongoDatabase(t))) })
}

// OpenMongo opens the MongoDB store at url, and closes it when the test ends.
func OpenMongo(t testing.TB, url string) store.Store {
	t.Helper()
	db, err := mongo.Open(t.Context(), url, slog.New(slog.DiscardHandler))
	must.NoError(t, err)
	return closeOnCleanup(t, db)
}

// OpenSQLite opens an empty embedded store, and closes it when the test ends.
func OpenSQLite(t testing.TB) store.Store {
	t.Helper()
	db, err := sqlite.Open(filepath.Join(t.TempDir(), "store.db"), slog.New(slog.DiscardHandler))
	must.NoError(t, err)
	return closeOnCleanup(t, db)
}

func closeOnCleanup(t testing.TB, db store.Store) store.Store {
	t.Cleanup(func() {
		if err := db.Close(); err != nil {
			t.Errorf("close the store: %v", err)
		}
	})
	return db
}
