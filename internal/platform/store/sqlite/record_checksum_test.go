package sqlite

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func commitTestLinkRecords(t *testing.T, s *Store) {
	t.Helper()
	must.NoError(t, s.Commit(t.Context(), []store.Record{
		{Collection: "links", ID: "a", Body: []byte(`{"patient":"patient-2"}`), Keys: []string{store.BuildIndexKey("device", "bed-2")}},
		{Collection: "links", ID: "b", Body: []byte(`{"patient":"patient-4"}`), Keys: []string{store.BuildIndexKey("device", "bed-4")}},
	}))
}

func TestRecords_FlippedBitInFileReturnsErrDamaged(t *testing.T) {
	ctx := t.Context()
	path := filepath.Join(t.TempDir(), "store.db")
	s := must.Get(Open(path, testenv.NewLogger(t)))
	commitTestLinkRecords(t, s)
	must.NoError(t, s.Close())
	// Flip one bit of a record in the database file: the characters "2" and "3" differ in one bit.
	must.NoError(t, os.WriteFile(path, bytes.ReplaceAll(must.Get(os.ReadFile(path)), []byte("patient-2"), []byte("patient-3")), 0o600))
	s = must.Get(Open(path, testenv.NewLogger(t)))
	defer s.Close()

	errs := map[string]error{"Commit": s.Commit(ctx, []store.Record{{Collection: "links", ID: "a", Version: 1}})}
	_, errs["Get"] = s.Get(ctx, "links", "a")
	_, errs["List"] = s.List(ctx, "links", "", 0)
	_, errs["Scan"] = s.Scan(ctx, "links", store.NewKeyRange("device", "bed-2"))
	for _, err := range s.Snapshot(ctx) {
		errs["Snapshot"] = err
	}
	for method, err := range errs {
		if !errors.Is(err, store.ErrDamaged) || !strings.Contains(err.Error(), `"links"`) {
			t.Errorf("%s returned %v, expected ErrDamaged with the collection's name", method, err)
		}
	}
	err := s.FollowChanges(ctx, "0", []string{"links"}, func(changes []store.Record, _ store.ChangePosition) error {
		return fmt.Errorf("applied %d changes", len(changes))
	})
	if !errors.Is(err, store.ErrPositionLost) {
		t.Errorf("Follow returned %v, expected ErrPositionLost", err)
	}
	must.Equal(t, len(must.Get(s.Scan(ctx, "links", store.NewKeyRange("device", "bed-4")))), 1)
}

func TestScan_CorruptColumnReturnsErrDamaged(t *testing.T) {
	for _, statement := range []string{
		"UPDATE records SET version = 3 WHERE id = 'a'",
		"UPDATE records SET keys = replace(keys, '-2', '-3')",
		"UPDATE records SET id = 'c' WHERE id = 'a'",
		"UPDATE entries SET id = 'b'",
		"UPDATE entries SET cursor = replace(cursor, '-2', '-3')",
	} {
		s := openTestStore(t, t.TempDir())
		commitTestLinkRecords(t, s)
		must.Get(s.writerPool.ExecContext(t.Context(), statement))
		if entries, err := s.Scan(t.Context(), "links", store.NewKeyRange("device")); !errors.Is(err, store.ErrDamaged) {
			t.Errorf("after %s, Scan returned %d entries and %v", statement, len(entries), err)
		}
	}
}

func downgradeToFormat1(t *testing.T, s *Store) {
	t.Helper()
	must.Get(s.writerPool.ExecContext(t.Context(),
		"ALTER TABLE records DROP COLUMN checksum; ALTER TABLE changes DROP COLUMN checksum; PRAGMA user_version = 1"))
}

func TestOpen_AddsChecksumsToFormat1Records(t *testing.T) {
	ctx := t.Context()
	directory := t.TempDir()
	s := openTestStore(t, directory)
	ids := []string{"deleted"}
	for index := range 2 * migrationBatchSize {
		ids = append(ids, fmt.Sprint("é\x00", index))
	}
	createRecords(t, s, ids...)
	must.NoError(t, s.Commit(ctx, []store.Record{{Collection: "things", ID: "deleted", Version: 1}}))
	expected := must.Get(s.List(ctx, "things", "", 0))
	downgradeToFormat1(t, s)
	must.NoError(t, s.Close())

	s = openTestStore(t, directory)
	must.Equal(t, must.Get(s.List(ctx, "things", "", 0)), expected)
	changes, _, err := s.readChangesAfter(ctx, int64(len(ids)-1), []string{"things"})
	must.NoError(t, err)
	must.Equal(t, len(changes), 2)
	createRecords(t, s, "new")
}

func TestOpenReadOnly_ReadsFormat1RecordsWithoutUpgrading(t *testing.T) {
	directory := t.TempDir()
	s := openTestStore(t, directory)
	createRecords(t, s, "a", "b")
	expected := must.Get(s.List(t.Context(), "things", "", 0))
	downgradeToFormat1(t, s)
	must.NoError(t, s.Close())

	s, err := OpenReadOnly(t.Context(), filepath.Join(directory, "store #1 100%.db"))
	must.NoError(t, err)
	defer s.Close()
	must.Equal(t, must.Get(s.List(t.Context(), "things", "", 0)), expected)
	var format int
	must.NoError(t, s.readerPool.QueryRow("PRAGMA user_version").Scan(&format))
	must.Equal(t, format, 1)
}
