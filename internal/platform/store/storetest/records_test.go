package storetest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestCommit_IncrementsVersion(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		must.NoError(t, db.Ping(t.Context()))
		commitRecords(t, db)
		commitRecords(t, db, newTestRecord("a", 0, `{"n":1}`, store.BuildIndexKey("k")), newTestRecord("never", 0, ""))
		must.Equal(t, listTestRecords(t, db), []store.Record{newTestRecord("a", 1, `{"n":1}`, store.BuildIndexKey("k"))})

		commitRecords(t, db, newTestRecord("a", 1, `{"n":2}`))
		got, err := db.Get(t.Context(), "things", "a", "missing", "a")
		must.NoError(t, err)
		must.Equal(t, got, []store.Record{newTestRecord("a", 2, `{"n":2}`)})

		commitRecords(t, db, newTestRecord("a", 2, ""))
		must.Equal(t, listTestRecords(t, db), nil)
	})
}

func TestLoad_ReadsAcrossCollections(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		other := store.Record{Collection: "others", ID: "b", Body: []byte(`{}`)}
		commitRecords(t, db, newTestRecord("a", 0, `{}`), newTestRecord("b", 0, `{}`), other)
		a := store.RecordRef{Collection: "things", ID: "a"}
		got, err := db.Load(t.Context(), a, store.RecordRef{Collection: "others", ID: "a"}, store.RecordRef{Collection: "others", ID: "b"}, a)
		must.NoError(t, err)
		slices.SortFunc(got, func(a, b store.Record) int { return strings.Compare(a.ID, b.ID) })
		other.Version = 1
		must.Equal(t, got, []store.Record{newTestRecord("a", 1, `{}`), other})
	})
}

func TestCommit_StaleWriteFailsWholeCommit(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		commitRecords(t, db, newTestRecord("a", 0, `{}`), newTestRecord("d", 0, `{}`), newTestRecord("e", 0, `{}`))
		before := listTestRecords(t, db)
		for _, stale := range []store.Record{
			newTestRecord("a", 0, `{}`), newTestRecord("a", 2, `{}`), newTestRecord("a", 0, ""), newTestRecord("a", 2, ""), newTestRecord("b", 1, `{}`), newTestRecord("b", 1, ""),
		} {
			must.ErrorIs(t, db.Commit(t.Context(), []store.Record{stale}), store.ErrConflict)
			valid := []store.Record{newTestRecord("c", 0, `{}`, store.BuildIndexKey("k")), newTestRecord("d", 1, `{"n":2}`), newTestRecord("e", 1, "")}
			must.ErrorIs(t, db.Commit(t.Context(), append([]store.Record{stale}, valid...)), store.ErrConflict)
			must.ErrorIs(t, db.Commit(t.Context(), append(valid, stale)), store.ErrConflict)
		}
		must.Equal(t, listTestRecords(t, db), before)
		must.Equal(t, scanTestRecordIDs(t, db, store.NewKeyRange()), nil)
	})
}

func TestCommit_AnyJSONObjectRoundTripsExactly(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		for i, body := range []string{
			`{}`, `{"z":1,"a":[true,null,36.6,{"b":"王\u003c\n"}],"_id":"x"}`, ` { "spaced" : 1 } `,
			`{"$set":{"a":1}}`, `{"a.b":1,"":2}`, `{"a\u0000b":"c\u0000d"}`, `{"a":1,"a":2}`, `{"lone":"\ud800"}`,
			`{"a":{"$oid":"507f1f77bcf86cd799439011"}}`, `{"a":{"$date":"2020-01-01T00:00:00Z"}}`, `{"a":{"$numberLong":"x"}}`,
			`{"n":9007199254740993}`, `{"n":123456789012345678901234567890}`, `{"n":[1.0,-0,1e400,1E2,0.1000000000000000000001]}`,
			`{"deep":` + strings.Repeat("[", 190) + strings.Repeat("]", 190) + `}`,
		} {
			id := fmt.Sprint(i)
			commitRecords(t, db, newTestRecord(id, 0, body))
			commitRecords(t, db, newTestRecord(id, 1, body))
			got, err := db.Get(t.Context(), "things", id)
			must.NoError(t, err)
			must.Equal(t, string(got[0].Body), body)
		}
	})
}

func TestCommit_InvalidRecordIsUnstorable(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		long := strings.Repeat("x", store.MaxIdentifierBytes)
		for _, bad := range []store.Record{
			newTestRecord("", 0, `{}`), newTestRecord("\xff", 0, `{}`), newTestRecord(long+"x", 0, `{}`), newTestRecord("good", 0, `{}`),
			newTestRecord("a", 0, `[]`), newTestRecord("a", 0, `{`), newTestRecord("a", 0, "{\"a\":\"\xff\"}"),
			newTestRecord("a", 0, `{"a":"`+strings.Repeat("x", store.MaxRecordBodyBytes)+`"}`),
			newTestRecord("a", 0, `{}`, "raw\x01key"), newTestRecord("a", 0, `{}`, long+"x"),
			newTestRecord("a", 0, `{}`, slices.Repeat([]string{"k"}, store.MaxKeysPerRecord+1)...),
		} {
			must.ErrorIs(t, db.Commit(t.Context(), []store.Record{newTestRecord("good", 0, `{}`), bad}), store.ErrUnstorable)
		}
		must.Equal(t, listTestRecords(t, db), nil)
		commitRecords(t, db, store.Record{Collection: long, ID: long, Body: []byte(`{}`), Keys: []string{long}})
	})
}

// byteOrderedStrings is sorted bytewise, an order that neither UTF-16 nor any collation preserves.
var byteOrderedStrings = []string{"\x00", "\x01", "\x02x", " ", "$a", "Z", "a", "a\x00", "a\x00b", "a/b", "ab", "é", "王", "\uFFFC", "😀", "\U0010FFFF"}

func scanTestRecordIDs(t *testing.T, db store.Store, r store.IndexRange) (ids []string) {
	t.Helper()
	for {
		entries, err := db.Scan(t.Context(), "things", r)
		must.NoError(t, err)
		if r.Limit > 0 && len(entries) > r.Limit {
			t.Fatalf("got %d entries with a limit of %d", len(entries), r.Limit)
		}
		for _, e := range entries {
			if e.Cursor == r.AfterCursor {
				t.Fatalf("%+v gave the entry that it was to follow", r)
			}
			ids = append(ids, e.Record.ID)
			r.AfterCursor = e.Cursor
		}
		if r.Limit == 0 || len(entries) < r.Limit {
			return ids
		}
	}
}

func TestScanAndList_PaginateInByteOrder(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		var writes []store.Record
		for _, s := range slices.Backward(byteOrderedStrings) {
			r := newTestRecord(s, 0, `{}`, store.BuildIndexKey("own", s), store.BuildIndexKey("shared"), store.BuildIndexKey("shared"))
			neighbour := r
			neighbour.Collection = "things2"
			writes = append(writes, r, neighbour)
		}
		commitRecords(t, db, writes...)
		backward := slices.Clone(byteOrderedStrings)
		slices.Reverse(backward)

		for _, limit := range []int{0, 1, 5} {
			for _, index := range []string{"own", "shared"} {
				r := store.NewKeyRange(index)
				r.Limit = limit
				must.Equal(t, scanTestRecordIDs(t, db, r), byteOrderedStrings)
				r.Reverse = true
				must.Equal(t, scanTestRecordIDs(t, db, r), backward)
			}
		}
		must.Equal(t, scanTestRecordIDs(t, db, store.NewKeyRange("own", "a")), []string{"a"})
		must.Equal(t, scanTestRecordIDs(t, db, store.NewKeyPrefixRange("own", "a")), byteOrderedStrings[6:11])
		must.Equal(t, scanTestRecordIDs(t, db, store.IndexRange{From: store.BuildIndexKey("own", "Z"), To: store.BuildIndexKey("own", "a")}), []string{"Z"})
		must.Equal(t, scanTestRecordIDs(t, db, store.IndexRange{From: "z", To: "a"}), nil)

		after := ""
		for expected := range slices.Chunk(byteOrderedStrings, 3) {
			page, err := db.List(t.Context(), "things", after, 3)
			must.NoError(t, err)
			var ids []string
			for _, r := range page {
				ids, after = append(ids, r.ID), r.ID
			}
			must.Equal(t, ids, expected)
		}
		names, err := db.ListCollections(t.Context())
		must.NoError(t, err)
		must.Equal(t, names, []string{"things", "things2"})
	})
}

func TestCommit_UpdatesIndexEntries(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		old, kept, added := store.BuildIndexKey("old"), store.BuildIndexKey("kept"), store.BuildIndexKey("added")
		commitRecords(t, db, newTestRecord("a", 0, `{}`, old, kept))
		commitRecords(t, db, newTestRecord("a", 1, `{"n":2}`, kept, added))
		entries, err := db.Scan(t.Context(), "things", store.NewKeyRange())
		must.NoError(t, err)
		now := newTestRecord("a", 2, `{"n":2}`, kept, added)
		must.Equal(t, entries, []store.IndexEntry{{Cursor: store.EncodeCursor(added, "a"), Record: now}, {Cursor: store.EncodeCursor(kept, "a"), Record: now}})

		commitRecords(t, db, newTestRecord("a", 2, ""))
		commitRecords(t, db, newTestRecord("a", 0, `{}`))
		must.Equal(t, scanTestRecordIDs(t, db, store.NewKeyRange()), nil)
	})
}

func TestScan_FindsRecordWhileKeyChanges(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		commitRecords(t, db, newTestRecord("a", 0, `{}`, store.BuildIndexKey("0")))
		readDuringWrites(t, 30, func(i int) error {
			return db.Commit(t.Context(), []store.Record{newTestRecord("a", int64(i+1), `{}`, store.BuildIndexKey(fmt.Sprint(i+1)))})
		}, func() {
			entries, err := db.Scan(t.Context(), "things", store.NewKeyRange())
			must.NoError(t, err)
			must.Equal(t, len(entries), 1)
			must.Equal(t, entries[0].Cursor, store.EncodeCursor(entries[0].Record.Keys[0], "a"))
		})
	})
}

// readDuringWrites calls read repeatedly while another goroutine calls write writeCount times.
func readDuringWrites(t *testing.T, writeCount int, write func(i int) error, read func()) {
	t.Helper()
	var writer sync.WaitGroup
	var done atomic.Bool
	defer writer.Wait()
	writer.Go(func() {
		defer done.Store(true)
		for i := range writeCount {
			if err := write(i); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for !done.Load() {
		read()
	}
	read()
}

// countConcurrentSuccesses runs call in callCount goroutines at once, and returns how many
// succeeded without a conflict.
func countConcurrentSuccesses(t *testing.T, callCount int, call func(i int) error) int {
	var callers sync.WaitGroup
	var successCount atomic.Int32
	for i := range callCount {
		callers.Go(func() {
			if err := call(i); err == nil {
				successCount.Add(1)
			} else if !errors.Is(err, store.ErrConflict) {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	return int(successCount.Load())
}

func TestCommit_OneConcurrentWriterOfGuardSucceeds(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		for version := range 5 {
			must.Equal(t, countConcurrentSuccesses(t, 6, func(i int) error {
				link := newTestRecord(fmt.Sprint("link", version, i), 0, `{}`)
				return db.Commit(t.Context(), []store.Record{link, newTestRecord("guard", int64(version), `{}`)})
			}), 1)
		}
		must.Equal(t, len(listTestRecords(t, db)), 1+5)
	})
}

func TestRunTransaction_ConcurrentIncrementsApplyOnce(t *testing.T) {
	type counter struct{ N int }
	counters := store.Collection[counter]{Name: "things", GetID: func(counter) string { return "c" }}
	runContractTest(t, func(t *testing.T, db store.Store) {
		commitRecords(t, db, newTestRecord("c", 0, `{}`))
		must.Equal(t, countConcurrentSuccesses(t, 12, func(int) error {
			return store.RunTransaction(t.Context(), db, func(tx *store.Tx) error {
				c, err := counters.Get(t.Context(), tx, "c")
				counters.Put(tx, counter{c.N + 1})
				return err
			})
		}), 12)
		must.Equal(t, listTestRecords(t, db), []store.Record{newTestRecord("c", 13, `{"N":12}`)})
	})
}

func newTestRecords(recordCount int, version int64) []store.Record {
	records := make([]store.Record, recordCount)
	for i := range records {
		records[i] = newTestRecord(fmt.Sprintf("%05d", i), version, `{}`)
	}
	return records
}

func TestSnapshot_IgnoresLaterCommits(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		const n = 150 // more than MongoDB's first batch
		commitRecords(t, db, newTestRecords(n, 0)...)
		var got []store.Record
		for r, err := range db.Snapshot(t.Context()) {
			must.NoError(t, err)
			got = append(got, r)
			if len(got) == 1 {
				commitRecords(t, db, newTestRecord("00148", 1, ""), newTestRecord("00149", 1, `{"n":2}`), newTestRecord("late", 0, `{}`))
			}
		}
		must.Equal(t, got, newTestRecords(n, 1))
		for _, err := range db.Snapshot(t.Context()) {
			must.NoError(t, err)
			break
		}
	})
}
