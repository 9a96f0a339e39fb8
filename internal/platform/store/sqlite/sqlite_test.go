package sqlite

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func openTestStore(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(filepath.Join(dir, "store #1 100%.db"), testenv.NewLogger(t))
	must.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func createRecords(t *testing.T, s *Store, ids ...string) {
	t.Helper()
	var writes []store.Record
	for _, id := range ids {
		writes = append(writes, store.Record{Collection: "things", ID: id, Body: []byte(`{}`)})
	}
	must.NoError(t, s.Commit(t.Context(), writes))
}

func expectQueryResult(t *testing.T, s *Store, query, expected string) {
	t.Helper()
	var got string
	must.NoError(t, s.writerPool.QueryRowContext(t.Context(), query).Scan(&got))
	if got != expected {
		t.Fatalf("%s gave %s, expected %s", query, got, expected)
	}
}

func TestOpen_FilesAreSyncedPrivateAndReopenable(t *testing.T) {
	dir := t.TempDir()
	s := openTestStore(t, dir)
	createRecords(t, s, "a")
	expectQueryResult(t, s, "PRAGMA journal_mode", "wal")
	expectQueryResult(t, s, "PRAGMA synchronous", "2")
	for _, suffix := range []string{"", "-wal", "-shm"} {
		file, err := os.Stat(filepath.Join(dir, "store #1 100%.db"+suffix))
		must.NoError(t, err)
		if runtime.GOOS != "windows" && file.Mode().Perm() != 0o600 {
			t.Errorf("%s has mode %v", file.Name(), file.Mode())
		}
	}
	must.NoError(t, s.Close())
	expectQueryResult(t, openTestStore(t, dir), "SELECT id FROM records", "a")
}

func TestOpen_RejectsNewerFormat(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	s, err := Open(path, testenv.NewLogger(t))
	must.NoError(t, err)
	_, err = s.writerPool.ExecContext(t.Context(), fmt.Sprint("PRAGMA user_version = ", store.FormatVersion+1))
	must.NoError(t, errors.Join(err, s.Close()))
	if _, err := Open(path, testenv.NewLogger(t)); !errors.Is(err, store.ErrUnusable) || !strings.Contains(err.Error(), "upgrade") {
		t.Fatalf("got %v", err)
	}
}

func TestOpen_RejectsNonDatabaseFileWithoutModifyingIt(t *testing.T) {
	path, text := filepath.Join(t.TempDir(), "store.db"), strings.Repeat("notes\n", 100)
	must.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	_, err := Open(path, testenv.NewLogger(t))
	if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), path) || string(after) != text {
		t.Fatalf("got %v, and a file of %d bytes", err, len(after))
	}
}

func TestFollowChanges_IsNotifiedWithoutDelay(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		s, seen := openTestStore(t, t.TempDir()), make(chan []store.Record, 1)
		go s.FollowChanges(t.Context(), "0", []string{"things"}, func(changes []store.Record, _ store.ChangePosition) error { //nolint:errcheck,unparam // it ends with the test
			seen <- changes
			return nil
		})
		synctest.Wait()
		start := time.Now()
		createRecords(t, s, "a")
		if changes := <-seen; len(changes) != 1 || time.Since(start) > 0 {
			t.Fatalf("got %v after %v", changes, time.Since(start))
		}
	})
}

func TestChangeLog_TrimKeepsLatestCommit(t *testing.T) {
	s, errStopFollowing := openTestStore(t, t.TempDir()), errors.New("enough")
	s.retainedChangeCount = 1
	createRecords(t, s, "a")
	createRecords(t, s, "b")
	createRecords(t, s, "c", "d", "e")
	for from, expected := range map[store.ChangePosition]error{"0": store.ErrPositionLost, "1": errStopFollowing} {
		err := s.FollowChanges(t.Context(), from, []string{"things"}, func(changes []store.Record, _ store.ChangePosition) error {
			if len(changes) != 4 {
				t.Errorf("got %d changes", len(changes))
			}
			return errStopFollowing
		})
		if !errors.Is(err, expected) {
			t.Errorf("from %s: got %v, expected %v", from, err, expected)
		}
	}
}

func TestChunks_DuplicateInLaterRunIsOneChunk(t *testing.T) {
	s, ctx := openTestStore(t, t.TempDir()), t.Context()
	s.maxChunksPerSortedRun = 1
	first := store.Chunk{ChunkKey: store.ChunkKey{Device: "b", RandomSerial: 1}, TimeOffsetsMillis: []int32{1}}
	duplicate, other := store.Chunk{ChunkKey: first.ChunkKey}, store.Chunk{ChunkKey: store.ChunkKey{Device: "a", RandomSerial: 1}}
	for _, c := range []store.Chunk{first, other, duplicate} {
		must.NoError(t, s.InsertChunks(ctx, []store.Chunk{c}))
	}
	expectQueryResult(t, s, "SELECT count(*) FROM runs", "3")
	for _, reverse := range []bool{false, true} {
		got, err := s.ReadChunks(ctx, store.ChunkQuery{Device: "b", HourStartRange: vitals.AllTime, NewestFirst: reverse})
		if !reflect.DeepEqual(got, []store.Chunk{first}) {
			t.Fatalf("got %v, %v", got, err)
		}
	}
	if got, err := s.ListUnmergedHours(ctx, 1, store.DeviceHour{}, 10); !reflect.DeepEqual(got, []store.DeviceHour{{Device: "a"}, {Device: "b"}}) {
		t.Fatalf("got %v, %v", got, err)
	}
	must.NoError(t, s.ReplaceChunks(ctx, []store.ChunkKey{first.ChunkKey}, nil))
	expectQueryResult(t, s, "SELECT group_concat(device) FROM fresh_chunks", "a")
	expectQueryResult(t, s, "SELECT count(*) FROM runs", "1")
}

func TestWrite_CancellationRollsBackAndReleasesConnection(t *testing.T) {
	s := openTestStore(t, t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	err := s.runWriteTransaction(ctx, func(tx *transaction) error {
		defer cancel()
		return s.putRecord(tx, store.Record{Collection: "things", ID: "a", Body: []byte(`{}`)})
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	createRecords(t, s, "a")
}

func FuzzDecodeChunk_RoundTrips(f *testing.F) {
	c := store.Chunk{
		TimeOffsetsMillis: []int32{1, 2}, ArrivalLagsMillis: []int64{math.MinInt64, math.MaxInt64}, Extras: []store.ExtraFields{{RowIndex: 1, FieldsJSON: "{}"}},
		MeasureColumns: []store.MeasureColumn{{Measure: "m", NumericValues: []float64{36.6, math.Pi}}}, Summaries: []store.MeasureSummary{{Measure: "m", Mean: 1}},
	}
	f.Add(encodeSummaries(c.Summaries), encodeArrays(&c))
	f.Add([]byte{0xfe, 0xff, 0xff, 0x0f}, encodeArrays(&c)[:20])
	f.Fuzz(func(t *testing.T, summaries, arrays []byte) {
		var once, twice store.Chunk
		if decodeChunk(&once, summaries, arrays) != nil {
			return
		}
		must.NoError(t, decodeChunk(&twice, encodeSummaries(once.Summaries), encodeArrays(&once)))
		if fmt.Sprint(once) != fmt.Sprint(twice) {
			t.Fatalf("%v became %v", once, twice)
		}
	})
}
