package sqlite

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// openStoreWithHiddenRow returns a store with the test's two link records, in which the B-tree
// called name has lost the second record's row but is otherwise valid.
func openStoreWithHiddenRow(t *testing.T, name string) *Store {
	path := filepath.Join(t.TempDir(), "store.db")
	s := must.Get(Open(path, testenv.NewLogger(t)))
	commitTestLinkRecords(t, s)
	var pageOffset int
	must.NoError(t, s.readerPool.QueryRow("SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = ?", name).Scan(&pageOffset))
	must.NoError(t, s.Close())
	const cellCountOffset = 3 // in a B-tree page's header
	file := must.Get(os.ReadFile(path))
	binary.BigEndian.PutUint16(file[pageOffset+cellCountOffset:], 1)
	must.NoError(t, os.WriteFile(path, file, 0o600))
	s = must.Get(Open(path, testenv.NewLogger(t)))
	t.Cleanup(func() { s.Close() })
	return s
}

func TestScan_HiddenIndexEntryReturnsErrDamaged(t *testing.T) {
	for _, name := range []string{"entries", "entries_mirror"} {
		s := openStoreWithHiddenRow(t, name)
		if entries, err := s.Scan(t.Context(), "links", store.NewKeyRange("device", "bed-4")); !errors.Is(err, store.ErrDamaged) {
			t.Errorf("with %s damaged, Scan returned %d entries and %v", name, len(entries), err)
		}
		must.Equal(t, len(must.Get(s.Scan(t.Context(), "links", store.NewKeyRange("device", "bed-2")))), 1)
	}
}

func TestRecords_HiddenPrimaryKeyReturnsErrDamaged(t *testing.T) {
	ctx := t.Context()
	s := openStoreWithHiddenRow(t, "sqlite_autoindex_records_1")
	errs := map[string]error{"Commit": s.Commit(ctx, []store.Record{{Collection: "links", ID: "b", Body: []byte("{}")}})}
	_, errs["Get"] = s.Get(ctx, "links", "b")
	_, errs["List"] = s.List(ctx, "links", "", 0)
	for _, err := range s.Snapshot(ctx) {
		errs["Snapshot"] = err
	}
	for method, err := range errs {
		if !errors.Is(err, store.ErrDamaged) {
			t.Errorf("%s returned %v, expected ErrDamaged", method, err)
		}
	}
}
