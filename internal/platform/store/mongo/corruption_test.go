package mongo

import (
	"reflect"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestDecodeAndVerifyChunk_NoFlippedBitChangesAValue(t *testing.T) {
	expected := store.Chunk{
		ChunkKey:          store.ChunkKey{Device: "bed-1", Hour: 1_800_000_000_000, IsMerged: true, RandomSerial: 71},
		TimeOffsetsMillis: []int32{1, 2000}, ArrivalLagsMillis: []int64{20, 1 << 40}, HubTimestampedRows: []int32{1}, Extras: []store.ExtraFields{{RowIndex: 1, FieldsJSON: "{}"}},
		MeasureColumns: []store.MeasureColumn{{Measure: "spo2", RowIndexes: []int32{0, 1}, NumericValues: []float64{97, 0.5}, NullRowIndexes: []int32{0}, DoubtfulRowIndexes: []int32{1}}},
		Summaries:      []store.MeasureSummary{{Measure: "spo2", UsableValueCount: 1, Min: 97, Max: 97, Mean: 97}},
	}
	raw := encodeChunk(&expected, expected.ComputeChecksum())
	must.Equal(t, decodeAndVerifyChunk(raw, expected.ChunkKey, false), expected)
	for bit := range 8 * len(raw) {
		raw[bit/8] ^= 1 << (bit % 8)
		actual := decodeAndVerifyChunk(raw, expected.ChunkKey, false)
		actual.LacksChecksum = false // the flip may be in the checksum's field name
		if !actual.IsDamaged && !reflect.DeepEqual(actual, expected) {
			t.Errorf("bit %d gave %+v", bit, actual)
		}
		raw[bit/8] ^= 1 << (bit % 8)
	}
}

func TestChunks_InvalidIDHidesNoOtherChunk(t *testing.T) {
	s := openTestStore(t, testenv.NewMongoDatabase(t))
	must.NoError(t, s.InsertChunks(t.Context(), []store.Chunk{newTestChunk("a", 1), newTestChunk("b", 1)}))
	must.Get(s.unmergedChunks.InsertOne(t.Context(), bson.M{"_id": "a\x012027-01-15Tp8\x017"}))

	must.Equal(t, must.Get(s.ListUnmergedHours(t.Context(), vitals.Forever, store.DeviceHour{}, 10)), []store.DeviceHour{{Device: "a"}, {Device: "b"}})
	chunks := must.Get(s.ReadChunks(t.Context(), store.ChunkQuery{Device: "a", HourStartRange: vitals.AllTime}))
	if len(chunks) != 2 || chunks[0].IsDamaged || !chunks[1].IsDamaged {
		t.Errorf("read %+v, expected an intact and a damaged chunk", chunks)
	}
}

func TestOpen_MigratesFormat1AndReadsChunksFromItsWriters(t *testing.T) {
	url := testenv.NewMongoDatabase(t)
	first := openTestStore(t, url)
	must.NoError(t, first.Ping(t.Context()))
	meta := first.db.Collection("meta")
	must.Get(meta.UpdateByID(t.Context(), "format", bson.M{"$set": bson.M{"version": 1}}))

	s := openTestStore(t, url)
	must.NoError(t, s.Ping(t.Context()))
	must.NoError(t, meta.FindOne(t.Context(), bson.M{"version": 2}).Err())

	// Simulate a process of the previous release, which still writes format 1 chunks with no
	// checksum.
	expected := newTestChunk("a", 1)
	must.NoError(t, s.InsertChunks(t.Context(), []store.Chunk{expected}))
	must.Get(s.unmergedChunks.UpdateMany(t.Context(), bson.M{}, bson.M{"$unset": bson.M{"checksum": ""}}))
	expected.LacksChecksum = true
	must.Equal(t, must.Get(s.ReadChunks(t.Context(), store.ChunkQuery{Device: "a", HourStartRange: vitals.AllTime})), []store.Chunk{expected})
}
