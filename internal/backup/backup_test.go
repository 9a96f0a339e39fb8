package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/queue"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const firstReadingTime = vitals.Time(1798884000000)

func newSourceSite(t *testing.T, db store.Store) (SourceSite, queue.Broker) {
	config := certstest.NewStandaloneConfig(t, db)
	certstest.StartPKI(t, config)
	broker := config.RPCTransport.(queue.Broker)
	return SourceSite{DataDirectory: config.DataDirectory, DB: db, Queue: broker, WardwireVersion: "test", FlushStoreQueue: func(context.Context) error { return nil }}, broker
}

func newRestoreTarget(t *testing.T, db store.Store) (RestoreTarget, queue.Broker) {
	broker := certstest.NewStandaloneConfig(t, db).RPCTransport.(queue.Broker)
	return RestoreTarget{DataDirectory: t.TempDir(), DB: db, Queue: broker}, broker
}

func createBackup(t *testing.T, s SourceSite) []byte {
	t.Helper()
	b, err := s.PrepareBackup(t.Context(), PreparationTimeout)
	must.NoError(t, err)
	var file bytes.Buffer
	must.NoError(t, b.Write(t.Context(), &file))
	return file.Bytes()
}

func restoreBackup(t *testing.T, to RestoreTarget, file io.Reader) error {
	_, err := to.Restore(t.Context(), file)
	return err
}

// addReadingHistory writes two unmerged chunks of readings for device in each of hourCount
// consecutive hours.
func addReadingHistory(t *testing.T, db store.Store, device string, hourCount int) {
	for pass := range 2 {
		var readings []vitals.Reading
		for hour := range hourCount {
			at := firstReadingTime.Add(time.Duration(hour)*time.Hour + time.Duration(pass)*time.Minute)
			readings = append(readings,
				vitals.Reading{Device: device, Time: at, ReceivedAt: at + 40, Values: []vitals.Value{{Measure: "heart_rate", Number: 70.1}}},
				vitals.Reading{Device: device, Time: at + 1, ReceivedAt: at + 1, IsHubTimestamped: true, Extra: `{"note":"<é\u0000>"}`, Values: []vitals.Value{
					{Measure: "spo2", IsNull: true}, {Measure: "temperature", Number: 1e300, IsDoubtful: true},
				}})
		}
		must.NoError(t, history.New(db).Append(t.Context(), readings))
	}
}

func mergeHistoryChunks(ctx context.Context, db store.Store) error {
	_, err := history.New(db).MergeHours(ctx, vitals.Forever, func(context.Context, time.Duration) error { return nil })
	return err
}

func readDeviceChunks(t *testing.T, db store.Store, device string) []store.Chunk {
	chunks, err := db.ReadChunks(t.Context(), store.ChunkQuery{Device: device, HourStartRange: vitals.AllTime})
	must.NoError(t, err)
	return chunks
}

func putRecord(t *testing.T, db store.Store, collection, id, body string, keys ...string) {
	must.NoError(t, db.Commit(t.Context(), []store.Record{{Collection: collection, ID: id, Body: json.RawMessage(body), Keys: keys}}))
}

func listRecordIDs(t *testing.T, db store.Store, collection string) (ids []string) {
	records, err := db.List(t.Context(), collection, "", 0)
	must.NoError(t, err)
	for _, r := range records {
		ids = append(ids, r.ID)
	}
	return ids
}

func TestRestore_ReproducesAllDataExactly(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		from, parked := newSourceSite(t, storetest.OpenSQLite(t))
		addReadingHistory(t, from.DB, "merged", 2*chunksPerStoreQuery)
		must.NoError(t, mergeHistoryChunks(t.Context(), from.DB))
		addReadingHistory(t, from.DB, "fresh", chunksPerStoreQuery+1)
		putRecord(t, from.DB, "notes", "é\x00", `{"$z":"<\u003c王\u0000","a":12345678901234567890.10}`, store.BuildIndexKey("by", "a\x01"))
		qt.Publish(t, parked, topology.ParkedQueue, "\xff not JSON", "")
		must.NoError(t, os.WriteFile(filepath.Join(from.DataDirectory, optionalDataFileNames[0]), []byte("kept"), 0o600))

		to, restored := newRestoreTarget(t, db)
		must.NoError(t, restoreBackup(t, to, bytes.NewReader(createBackup(t, from))))

		for _, device := range []string{"merged", "fresh"} {
			expected, got := map[store.ChunkKey]store.Chunk{}, readDeviceChunks(t, db, device)
			for _, c := range readDeviceChunks(t, from.DB, device) {
				expected[c.ChunkKey] = c
			}
			for _, c := range got {
				if !reflect.DeepEqual(c, expected[c.ChunkKey]) {
					t.Fatalf("restored %+v\nexpected %+v", c, expected[c.ChunkKey])
				}
			}
			if len(got) != len(expected) {
				t.Errorf("%s has %d chunks of %d", device, len(got), len(expected))
			}
		}
		expected, _ := from.DB.Scan(t.Context(), "notes", store.NewKeyRange("by"))
		if got, err := db.Scan(t.Context(), "notes", store.NewKeyRange("by")); len(got) != 1 || !reflect.DeepEqual(got, expected) {
			t.Errorf("restored %v (%v), expected %v", got, err, expected)
		}
		for _, broker := range []queue.Broker{parked, restored} {
			qt.ExpectDeliveries(t, qt.Consume(t, broker, topology.ParkedQueue, 2), "\xff not JSON", "")
		}
		if text, err := os.ReadFile(filepath.Join(to.DataDirectory, optionalDataFileNames[0])); string(text) != "kept" {
			t.Errorf("%s holds %q: %v", optionalDataFileNames[0], text, err)
		}
		must.NoError(t, CheckRestoreFinished(t.Context(), db))
	})
}

// readChunksHookStore calls afterReadChunks after each ReadChunks.
type readChunksHookStore struct {
	store.Store
	afterReadChunks func() error
}

func (m readChunksHookStore) ReadChunks(ctx context.Context, q store.ChunkQuery) ([]store.Chunk, error) {
	chunks, err := m.Store.ReadChunks(ctx, q)
	return chunks, errors.Join(err, m.afterReadChunks())
}

func TestWrite_ConcurrentMergeKeepsReadingCount(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		from, _ := newSourceSite(t, db)
		addReadingHistory(t, db, "a", chunksPerStoreQuery)
		addReadingHistory(t, db, "b", 1)
		from.DB = readChunksHookStore{db, func() error { return mergeHistoryChunks(t.Context(), db) }}
		if got, err := Verify(bytes.NewReader(createBackup(t, from))); err != nil || got.ReadingCount != 4*(chunksPerStoreQuery+1) {
			t.Errorf("the backup has %d readings: %v", got.ReadingCount, err)
		}
	})
}

func TestWrite_IncludesLinksCreatedWhileCopyingReadings(t *testing.T) {
	db := storetest.OpenSQLite(t)
	from, _ := newSourceSite(t, db)
	addReadingHistory(t, db, "a", 1)
	from.DB = readChunksHookStore{db, func() error { putRecord(t, db, "links", "late", "{}"); return nil }}
	to, _ := newRestoreTarget(t, storetest.OpenSQLite(t))
	must.NoError(t, restoreBackup(t, to, bytes.NewReader(createBackup(t, from))))
	if len(listRecordIDs(t, to.DB, "links")) != 1 {
		t.Error("a link made while the readings were copied is missing")
	}
}

func TestWrite_FailsAfterConcurrentReplay(t *testing.T) {
	db := storetest.OpenSQLite(t)
	from, _ := newSourceSite(t, db)
	addReadingHistory(t, db, "a", 1)
	rejectStore := rejects.NewStore(db)
	must.NoError(t, rejectStore.Add(t.Context(), []vitals.Reject{{ID: "r", Device: "a", ReceivedAt: firstReadingTime}}))
	from.DB = readChunksHookStore{db, func() error { return rejectStore.RemoveReplayed(t.Context(), "r") }}
	b, err := from.PrepareBackup(t.Context(), PreparationTimeout)
	must.NoError(t, err)
	if err := b.Write(t.Context(), io.Discard); !strings.Contains(fmt.Sprint(err), "replayed meanwhile") {
		t.Errorf("got %v", err)
	}
	createBackup(t, from)
}

func TestWrite_RecordsFailureInLastLine(t *testing.T) {
	db := storetest.OpenSQLite(t)
	from, _ := newSourceSite(t, db)
	addReadingHistory(t, db, "a", 1)
	from.DB = readChunksHookStore{db, func() error { return errors.New("the store is unavailable") }}
	b, err := from.PrepareBackup(t.Context(), PreparationTimeout)
	must.NoError(t, err)
	var file bytes.Buffer
	writeErr := b.Write(t.Context(), &file)
	if _, err := Verify(&file); writeErr == nil || !strings.Contains(fmt.Sprint(err), "is unavailable") {
		t.Errorf("writing gave %v, and reading %v", writeErr, err)
	}
}

func TestBackup_RequiresFlushAndExclusiveParkedQueue(t *testing.T) {
	from, broker := newSourceSite(t, storetest.OpenSQLite(t))
	stalled := from
	stalled.FlushStoreQueue = func(context.Context) error { return errors.New("no writer is running") }
	if _, err := stalled.PrepareBackup(t.Context(), PreparationTimeout); !apperr.Conflict.Is(err) {
		t.Errorf("with no writer: %v", err)
	}
	must.NoError(t, from.RunWithParkedQueueLease(t.Context(), func(ctx context.Context) error {
		if _, err := from.PrepareBackup(ctx, 0); !errors.Is(err, errParkedQueueLeaseHeld) {
			t.Errorf("while parked messages move: %v", err)
		}
		return nil
	}))

	cancelledCtx, cancel := context.WithCancel(t.Context())
	_, err := from.PrepareBackup(cancelledCtx, PreparationTimeout)
	cancel()
	must.NoError(t, err)

	qt.Consume(t, broker, topology.ParkedQueue, 1)
	b, err := from.PrepareBackup(t.Context(), PreparationTimeout)
	must.NoError(t, err)
	if err := b.Write(t.Context(), io.Discard); err == nil {
		t.Error("Write succeeded while the parked queue had another consumer")
	}
}

func TestRestore_OmitsSessionsAndSingleUseTokens(t *testing.T) {
	from, _ := newSourceSite(t, storetest.OpenSQLite(t))
	for _, kind := range []string{"token", "display", "session", "link", "code"} {
		putRecord(t, from.DB, "credentials", kind, `{"kind":"`+kind+`"}`)
	}
	for _, collection := range []string{"enrolments", "join_tokens", "search_index"} {
		putRecord(t, from.DB, collection, "x", "{}")
	}
	to, _ := newRestoreTarget(t, storetest.OpenSQLite(t))
	must.NoError(t, restoreBackup(t, to, bytes.NewReader(createBackup(t, from))))
	collections, _ := to.DB.ListCollections(t.Context())
	if got := fmt.Sprint(collections, listRecordIDs(t, to.DB, "credentials")); got != "[credentials trust] [display token]" {
		t.Errorf("restored %s", got)
	}
}

func TestRestore_RejectsUsedStoreAndMarksInterruption(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		from, _ := newSourceSite(t, storetest.OpenSQLite(t))
		file := createBackup(t, from)

		withRecord, withHistory := storetest.OpenSQLite(t), storetest.OpenSQLite(t)
		putRecord(t, withRecord, "wards", "a", "{}")
		addReadingHistory(t, withHistory, "a", 1)
		for _, used := range []store.Store{withRecord, withHistory} {
			to, _ := newRestoreTarget(t, used)
			if err := restoreBackup(t, to, bytes.NewReader(file)); err == nil || CheckRestoreFinished(t.Context(), used) != nil {
				t.Errorf("a store in use was touched: %v", err)
			}
		}

		to, _ := newRestoreTarget(t, db)
		cut := io.MultiReader(bytes.NewReader(file[:len(file)-1]), iotest.ErrReader(errors.New("the disk is unavailable")))
		for _, err := range []error{
			restoreBackup(t, to, cut), CheckRestoreFinished(t.Context(), db), restoreBackup(t, to, bytes.NewReader(file)),
		} {
			if !errors.Is(err, ErrRestoreUnfinished) {
				t.Errorf("after an interruption: %v", err)
			}
		}
	})
}

func TestRestore_RejectsQueueWithConsumers(t *testing.T) {
	from, _ := newSourceSite(t, storetest.OpenSQLite(t))
	to, broker := newRestoreTarget(t, storetest.OpenSQLite(t))
	qt.Consume(t, broker, topology.StoreQueue, 1)
	if err := restoreBackup(t, to, bytes.NewReader(createBackup(t, from))); !strings.Contains(fmt.Sprint(err), "a running site") {
		t.Errorf("got %v", err)
	}
	must.NoError(t, CheckRestoreFinished(t.Context(), to.DB))
}
