package audit

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// newPatientReadEvents returns n JSON-encoded events, 1 ms apart, in which two users read three patients.
func newPatientReadEvents(idPrefix string, n int) (events []json.RawMessage) {
	for i := range n {
		events = append(events, must.Get(json.Marshal(Event{
			ID: fmt.Sprint(idPrefix, i), Time: vitals.Time(1000 + i), Action: "get-patient", Outcome: OutcomeDone,
			Actor: fmt.Sprint("user:", i%2), PatientIDs: []string{fmt.Sprint("p", i%3)}, Detail: `{"$ne": "<b>\u0000"}` + "\x00\xff",
		})))
	}
	return events
}

func newTestCheckpointStore(db store.RecordStore, dir string) *CheckpointStore {
	return NewCheckpointStore(NewLog(db), dir, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
}

// appendAndCheckpoint appends events as a writer does, and then runs one verification.
func appendAndCheckpoint(t *testing.T, w *CheckpointStore, events []json.RawMessage) {
	must.Get(0, w.AppendEvents(t.Context(), events))
	must.Get(0, w.verifyNewEntries(t.Context()))
}

func verifyLog(t *testing.T, db store.RecordStore, dir string) VerifyReport {
	return must.Get(NewLog(db).Verify(t.Context(), must.Get(ReadCheckpoints(dir))))
}

// tamperWithLog replaces the log's entries with the result of edit, as a database administrator
// could. If rehash is set, it also recomputes their sequence numbers and hashes.
func tamperWithLog(t *testing.T, db store.RecordStore, rehash bool, edit func([]Entry) []Entry) {
	must.Get(0, store.RunTransaction(t.Context(), db, func(tx *store.Tx) error {
		all := must.Get(store.Scan(t.Context(), tx, entryCollection, store.NewKeyRange("seq")))
		for _, e := range all {
			entryCollection.Delete(tx, e.ID)
		}
		var head Checkpoint
		for _, e := range edit(all) {
			if rehash {
				e.Seq = head.Seq + 1
				e.Hash = e.computeHash(head.Hash)
			}
			entryCollection.Put(tx, e)
			head = e.toCheckpoint()
		}
		if must.Get(readHeadCheckpoint(t.Context(), tx)); rehash {
			headCollection.Put(tx, head)
		}
		return nil
	}))
}

var tamperFuncsByName = map[string]func([]Entry) []Entry{
	"edited":              func(all []Entry) []Entry { all[3].Actor = "user:someone-else"; return all },
	"deleted":             func(all []Entry) []Entry { return slices.Delete(all, 3, 4) },
	"first entry deleted": func(all []Entry) []Entry { return all[1:] },
	"truncated":           func(all []Entry) []Entry { return all[:len(all)-1] },
	"emptied":             func([]Entry) []Entry { return nil },
	"reordered":           func(all []Entry) []Entry { all[2].Event, all[3].Event = all[3].Event, all[2].Event; return all },
	"inserted": func(all []Entry) []Entry {
		forged := all[3]
		forged.ID = "forged"
		return slices.Insert(all, 3, forged)
	},
}

func TestVerify_DetectsTamperingAfterRehash(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		dir := t.TempDir()
		appendAndCheckpoint(t, newTestCheckpointStore(db, dir), newPatientReadEvents("e", 6))
		original := must.Get(entryCollection.Scan(t.Context(), db, store.NewKeyRange("seq"))).Items
		for name, tamper := range tamperFuncsByName {
			for _, rehash := range []bool{false, true} {
				tamperWithLog(t, db, rehash, tamper)
				if report := verifyLog(t, db, dir); report.IsIntact || report.LastEntryCheckpoint != "" {
					t.Errorf("%s, rehashed %t: %+v", name, rehash, report)
				}
				// Without a checkpoint, tampering is detected only if the hashes were not
				// recomputed.
				if report := verifyLog(t, db, t.TempDir()); report.IsIntact != rehash || report.CheckpointedEntryCount != 0 {
					t.Errorf("%s, rehashed %t, with no checkpoint: %+v", name, rehash, report)
				}
				tamperWithLog(t, db, true, func([]Entry) []Entry { return original })
			}
		}
		if report := verifyLog(t, db, dir); !report.IsIntact || report.CheckpointedEntryCount != 6 {
			t.Errorf("the unmodified log gave %+v", report)
		}
	})
}

func TestCheckpointStore_KeepsEvidenceAcrossAppendsAndRestarts(t *testing.T) {
	for name, tamper := range tamperFuncsByName {
		for _, restart := range []bool{false, true} {
			db, dir := storetest.OpenSQLite(t), t.TempDir()
			w := newTestCheckpointStore(db, dir)
			appendAndCheckpoint(t, w, newPatientReadEvents("a", 3))
			appendAndCheckpoint(t, w, newPatientReadEvents("b", 3))
			if tamperWithLog(t, db, true, tamper); restart {
				w = newTestCheckpointStore(db, dir)
			}
			for _, round := range []string{"c", "d", "e"} {
				appendAndCheckpoint(t, w, newPatientReadEvents(round, 3))
			}
			if got := testutil.ToFloat64(w.tamperDetectionCounter); got != 1 {
				t.Errorf("%s: tamperCount is %v, expected 1", name, got)
			}
			appendAndCheckpoint(t, newTestCheckpointStore(db, dir), newPatientReadEvents("f", 3))
			if report := verifyLog(t, db, dir); report.IsIntact {
				t.Errorf("%s, restarted %t: %+v", name, restart, report)
			}
		}
	}
}

func TestCheckpointStore_DetectsEntryDeletedBeforeVerification(t *testing.T) {
	db, dir := storetest.OpenSQLite(t), t.TempDir()
	w := newTestCheckpointStore(db, dir)
	appendAndCheckpoint(t, w, newPatientReadEvents("a", 3))
	must.Get(0, w.AppendEvents(t.Context(), newPatientReadEvents("b", 1)))
	tamperWithLog(t, db, true, tamperFuncsByName["truncated"])
	appendAndCheckpoint(t, w, newPatientReadEvents("c", 3))
	if report := verifyLog(t, db, dir); report.IsIntact {
		t.Errorf("got %+v", report)
	}
}

func TestVerify_DetectsMissingIndexKeyOrCorruptBody(t *testing.T) {
	for name, corrupt := range map[string]func(*store.Record){
		"index": func(r *store.Record) { r.Keys = r.Keys[:len(r.Keys)-1] },
		"body":  func(r *store.Record) { r.Body = []byte(`{"seq":"x"}`) },
	} {
		db, dir := storetest.OpenSQLite(t), t.TempDir()
		appendAndCheckpoint(t, newTestCheckpointStore(db, dir), newPatientReadEvents("e", 6))
		record := must.Get(db.Get(t.Context(), entryCollection.Name, "e2"))[0]
		corrupt(&record)
		must.Get(0, db.Commit(t.Context(), []store.Record{record}))
		if report := verifyLog(t, db, dir); report.IsIntact {
			t.Errorf("%s: %+v", name, report)
		}
	}
}

func TestAppendEvents_ContinuesAfterCorruptHead(t *testing.T) {
	db, dir := storetest.OpenSQLite(t), t.TempDir()
	w := newTestCheckpointStore(db, dir)
	appendAndCheckpoint(t, w, newPatientReadEvents("a", 2))
	head := must.Get(db.Get(t.Context(), headCollection.Name, headRecordID))[0]
	head.Body = []byte(`{"seq":[]}`)
	must.Get(0, db.Commit(t.Context(), []store.Record{head}))
	if appendAndCheckpoint(t, w, newPatientReadEvents("b", 2)); verifyLog(t, db, dir).IsIntact {
		t.Error("a log with a corrupt head was reported as intact")
	}
}

func TestAppendEvents_ConcurrentDuplicatesFormOneChain(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		dirs, events := []string{t.TempDir(), t.TempDir()}, newPatientReadEvents("e", 40)
		var writers sync.WaitGroup
		for i := range 3 {
			w := newTestCheckpointStore(db, dirs[i%2])
			writers.Go(func() {
				for batch := range slices.Chunk(events, 4+i) {
					appendAndCheckpoint(t, w, slices.Concat(batch, batch))
					if report := verifyLog(t, db, dirs[i%2]); !report.IsIntact {
						t.Errorf("while writers were at work: %+v", report)
					}
				}
				if testutil.ToFloat64(w.tamperDetectionCounter) != 0 {
					t.Error("tamperCount is not 0 for an unmodified log")
				}
			})
		}
		writers.Wait()
		for _, dir := range dirs {
			if report := verifyLog(t, db, dir); !report.IsIntact || report.EntryCount != 40 || report.CheckpointedEntryCount != 40 {
				t.Errorf("got %+v", report)
			}
			if kept := must.Get(ReadCheckpoints(dir)); len(kept) > 6 {
				t.Errorf("the file has grown to %d checkpoints", len(kept))
			}
		}
	})
}

func TestVerify_PassesAfterBackEndMigration(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		from, dir := store.RecordStore(storetest.OpenSQLite(t)), t.TempDir()
		appendAndCheckpoint(t, newTestCheckpointStore(from, dir), newPatientReadEvents("start", 5))
		for i, to := range []store.RecordStore{db, storetest.OpenSQLite(t)} {
			for r, err := range from.Snapshot(t.Context()) {
				r.Version = 0
				must.Get(0, to.Commit(t.Context(), []store.Record{must.Get(r, err)}))
			}
			appendAndCheckpoint(t, newTestCheckpointStore(to, dir), newPatientReadEvents(fmt.Sprint("move", i), 1))
			if report := verifyLog(t, to, dir); !report.IsIntact || report.CheckpointedEntryCount != int64(6+i) {
				t.Errorf("after move %d: %+v", i+1, report)
			}
			from = to
		}
	})
}

func TestFind_FiltersByPatientActorAndTime(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		largeEvent := Event{ID: "crowd", Time: 5, Actor: "token:ehr"}
		for i := range 1200 {
			largeEvent.PatientIDs = append(largeEvent.PatientIDs, fmt.Sprint("p", i))
		}
		appendAndCheckpoint(t, newTestCheckpointStore(db, t.TempDir()), append(newPatientReadEvents("e", 8), must.Get(json.Marshal(largeEvent))))
		for expected, q := range map[string]Query{
			"e7 e4 e1 crowd": {PatientID: "p1", Span: vitals.AllTime},
			"crowd.24":       {PatientID: "p999", Span: vitals.AllTime},
			"e6 e4 e2 e0":    {Actor: "user:0", Span: vitals.AllTime},
			"e7 e5 e3 e1":    {Actor: "user:1", Span: vitals.AllTime},
			"e7 e5 e4 e2 e1 crowd.24 crowd.7 crowd.3 crowd": {PatientID: "p1", PatientAliasIDs: []string{"p1", "p2", "p999", "p1100"}, Span: vitals.AllTime},
			"e7 e1":    {PatientID: "p1", Actor: "user:1", Span: vitals.AllTime},
			"crowd":    {PatientID: "p1", Actor: "token:ehr", Span: vitals.AllTime},
			"e4 e3 e2": {Span: vitals.Span{From: 1002, To: 1005}},
			"":         {PatientID: "p.*", Span: vitals.AllTime},
		} {
			var got []string
			for q.Limit = 2; ; {
				page := must.Get(NewLog(db).Find(t.Context(), q))
				for _, e := range page.Items {
					got = append(got, e.ID)
				}
				q.PageCursor = page.NextCursor
				if page.NextCursor == "" {
					break
				}
				must.Equal(t, len(page.Items), q.Limit)
			}
			if strings.Join(got, " ") != expected {
				t.Errorf("%+v found %v, expected %s", q, got, expected)
			}
		}
	})
}

func TestComputeHash_MatchesDocumentedAlgorithm(t *testing.T) {
	e := Entry{Seq: 7, Event: Event{
		ID: "i", Time: 12, Actor: "a", ClientAddress: "::1", Action: "x", Outcome: OutcomeDone, PatientIDs: []string{"p", "q"},
		WardID: "w", TargetResource: "s", Detail: "é", UsedEmergencyAccess: true, RefusalCount: 3,
	}}
	expected := sha256.Sum256([]byte("2:ab,1:7,1:i,2:12,1:a,3:::1,1:x,4:done,1:w,1:s,2:é,4:true,1:3,1:p,1:q,"))
	if got := e.computeHash("ab"); got != fmt.Sprintf("%x", expected) {
		t.Errorf("got %s", got)
	}
	if reflect.TypeFor[Event]().NumField() != 12 {
		t.Error("Event has a field that the hash may not cover")
	}
}

func TestCheckpointStore_LogsCheckpointAtShutdown(t *testing.T) {
	var logged bytes.Buffer
	db, dir := storetest.OpenSQLite(t), t.TempDir()
	w := NewCheckpointStore(NewLog(db), dir, slog.New(slog.NewTextHandler(&logged, nil)), nil)
	appendAndCheckpoint(t, w, newPatientReadEvents("a", 1))
	must.Get(0, w.AppendEvents(t.Context(), newPatientReadEvents("b", 1)))
	stopped, stop := context.WithCancel(t.Context())
	stop()
	must.Get(0, w.Run(stopped))
	if expected := verifyLog(t, db, dir).LastEntryCheckpoint; !strings.HasPrefix(expected, "1:2:") || !strings.Contains(logged.String(), expected) {
		t.Errorf("expected %q in %s", expected, &logged)
	}
}

func TestCheckpointStore_RejectsAndPreservesNewerFormatFile(t *testing.T) {
	dir, newer := t.TempDir(), "2:1:"+strings.Repeat("0", 64)
	path := filepath.Join(dir, CheckpointFileName)
	must.Get(0, os.WriteFile(path, []byte(newer), 0o600))
	w := newTestCheckpointStore(storetest.OpenSQLite(t), dir)
	must.Get(0, w.AppendEvents(t.Context(), newPatientReadEvents("a", 1)))
	if err := w.verifyNewEntries(t.Context()); err == nil || !strings.Contains(err.Error(), "newer") || string(must.Get(os.ReadFile(path))) != newer {
		t.Errorf("got %v", err)
	}
}

func FuzzParseCheckpoints_ReturnsOnlyValidCheckpoints(f *testing.F) {
	f.Add("\uFEFF1:42:" + strings.Repeat("a", 64) + "\r\n")
	f.Add("1:99999999999999999999:x")
	f.Fuzz(func(t *testing.T, text string) {
		all, _ := ParseCheckpoints(text)
		for _, c := range all {
			if c.Seq < 1 || !strings.Contains(text, c.String()) {
				t.Errorf("%q gave %v", text, c)
			}
		}
	})
}

func BenchmarkAppendEvents_FullBatch(b *testing.B) {
	for name, open := range map[string]func(testing.TB) store.Store{
		"sqlite": storetest.OpenSQLite,
		"mongo":  func(b testing.TB) store.Store { return storetest.OpenMongo(b, testenv.NewMongoDatabase(b)) },
	} {
		b.Run(name, func(b *testing.B) {
			w := newTestCheckpointStore(open(b), b.TempDir())
			for i := 0; b.Loop(); i++ {
				must.Get(0, w.AppendEvents(b.Context(), newPatientReadEvents(fmt.Sprint(i, "-"), maxEntriesPerCommit)))
			}
			b.ReportMetric(float64(b.N*maxEntriesPerCommit)/b.Elapsed().Seconds(), "events/s")
		})
	}
}
