package mongo

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestStoredFormat_BodiesAndChunksAreQueryable(t *testing.T) {
	s, ctx := openTestStore(t, testenv.NewMongoDatabase(t)), t.Context()
	r := newTestRecord("a", 0)
	r.Body, _ = json.Marshal(map[string]any{
		"name": "<王> & \"é\"\n", "hash": "$x$1", "at": vitals.Time(5), "limits": []any{36.6, 1 << 60, nil, true, map[string]int{"a.b": 1}},
	})
	must.NoError(t, s.Commit(ctx, []store.Record{r}))
	must.NoError(t, s.records.FindOne(ctx, bson.M{"collection": "things", "id": "a", "body.limits": 36.6}).Err())

	c := newTestChunk("a", 7)
	c.Hour = vitals.FromTime(time.Date(2027, 1, 15, 8, 0, 0, 0, time.UTC))
	c.MeasureColumns = []store.MeasureColumn{{Measure: "spo2", NumericValues: []float64{97}}}
	must.NoError(t, s.InsertChunks(ctx, []store.Chunk{c}))
	must.NoError(t, s.unmergedChunks.FindOne(ctx, bson.M{"_id": "a\x012027-01-15T08\x017", "columns.numbers": bson.M{"$type": "int", "$eq": 97}}).Err())
}

// profilerEntry is one document of MongoDB's system.profile collection.
type profilerEntry struct {
	ExaminedDocumentCount int  `bson:"docsExamined"`
	HasSortStage          bool `bson:"hasSortStage"`
	Command               bson.Raw
}

// profileOperations runs action with the server's profiler enabled, and returns the recorded
// operations.
func profileOperations(t *testing.T, s *Store, action func()) (operations []profilerEntry) {
	must.NoError(t, s.db.RunCommand(t.Context(), bson.M{"profile": 2}).Err())
	action()
	must.NoError(t, s.db.RunCommand(t.Context(), bson.M{"profile": 0}).Err())
	cursor, err := s.db.Collection("system.profile").Find(t.Context(), bson.M{"command.profile": nil})
	must.NoError(t, err)
	must.NoError(t, cursor.All(t.Context(), &operations))
	if len(operations) == 0 {
		t.Fatal("the profiler recorded no operations")
	}
	return operations
}

func TestWriteConcern_IsMajorityAndJournalledDespiteURL(t *testing.T) {
	s := openTestStore(t, modifyURL(t, testenv.NewMongoDatabase(t), func(u *url.URL) { u.RawQuery += "&w=1&journal=false" }))
	must.NoError(t, s.Ping(t.Context()))
	for _, op := range profileOperations(t, s, func() { must.NoError(t, s.InsertChunks(t.Context(), []store.Chunk{newTestChunk("a", 1)})) }) {
		if w := op.Command.Lookup("writeConcern").String(); !strings.Contains(w, `"w": "majority"`) || !strings.Contains(w, `"j": true`) {
			t.Errorf("the server was sent %s", op.Command)
		}
	}
}

func TestReads_ExamineOnlyReturnedDocuments(t *testing.T) {
	s, ctx := openTestStore(t, testenv.NewMongoDatabase(t)), t.Context()
	var writes []store.Record
	var chunks []store.Chunk
	for i := range 300 {
		id := fmt.Sprintf("%03d", i)
		writes = append(writes, newTestRecord(id, 0, store.BuildIndexKey("x", id), store.BuildIndexKey("y", id), store.BuildIndexKey("z", id)))
		c := newTestChunk(fmt.Sprint(i%3), 1)
		c.Hour = vitals.Time(i) * 3_600_000
		c.IsMerged = i%2 == 0
		chunks = append(chunks, c)
	}
	must.NoError(t, s.Commit(ctx, writes))
	must.NoError(t, s.InsertChunks(ctx, chunks))

	requireNoError := func(_ any, err error) { must.NoError(t, err) }
	for _, op := range profileOperations(t, s, func() {
		for _, reverse := range []bool{false, true} {
			r := store.NewKeyRange("y")
			r.Reverse = reverse
			r.Limit = 3
			r.AfterCursor = store.EncodeCursor(store.BuildIndexKey("y", "150"), "150")
			requireNoError(s.Scan(ctx, "things", r))
			requireNoError(s.ReadChunks(ctx, store.ChunkQuery{Device: "1", HourStartRange: vitals.AllTime, NewestFirst: reverse, Limit: 1}))
		}
		requireNoError(s.Get(ctx, "things", "000", "299"))
		requireNoError(s.List(ctx, "things", "150", 3))
		requireNoError(s.ListCollections(ctx))
		requireNoError(s.ListChunkDevices(ctx, "", 10))
		requireNoError(s.ListUnmergedHours(ctx, 1, store.DeviceHour{}, 10))
		must.NoError(t, s.ReplaceChunks(ctx, []store.ChunkKey{chunks[150].ChunkKey, chunks[151].ChunkKey}, nil))
	}) {
		if op.HasSortStage || op.ExaminedDocumentCount > 2*idsPerSkipScanQuery {
			t.Errorf("examined %d documents (sorting: %v) for %s", op.ExaminedDocumentCount, op.HasSortStage, op.Command)
		}
	}
}

func FuzzRecordDocument_BodyRoundTrips(f *testing.F) {
	for _, body := range []string{`{"a":[1,2.5,"x",{}]}`, `{"a":{"$binary":1}}`, `{"$oid":"507f1f77bcf86cd799439011"}`, `{"\u0000":1e400}`} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		w := store.Record{Collection: "things", ID: "a", Body: body}
		if store.ValidateWrites([]store.Record{w}) != nil {
			return
		}
		raw, err := bson.Marshal(newRecordDocument(w, 1))
		must.NoError(t, err)
		if got, err := decodeRecord(raw); err != nil || !bytes.Equal(got.Body, body) {
			t.Fatalf("got %s, %v", got.Body, err)
		}
	})
}

func FuzzDecodeChunk_RoundTrips(f *testing.F) {
	c := newTestChunk("a", 1)
	c.MeasureColumns = []store.MeasureColumn{{NumericValues: []float64{1, 1.5}}}
	c.Extras = []store.ExtraFields{{}}
	c.Summaries = []store.MeasureSummary{{}}
	f.Add([]byte(encodeChunk(&c, 0)))
	f.Fuzz(func(t *testing.T, raw []byte) {
		once, err := decodeChunk(raw)
		if err != nil || store.ValidateChunks([]store.Chunk{once}) != nil {
			return
		}
		if twice, err := decodeChunk(encodeChunk(&once, 0)); err != nil || fmt.Sprint(once) != fmt.Sprint(twice) {
			t.Fatalf("%v became %v, %v", once, twice, err)
		}
	})
}
