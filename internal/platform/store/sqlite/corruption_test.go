package sqlite

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func newMergedChunk(hourIndex int) store.Chunk {
	return store.Chunk{
		ChunkKey:          store.ChunkKey{Device: "bed-1", Hour: vitals.Time(hourIndex) * 3_600_000, IsMerged: true, RandomSerial: 7},
		TimeOffsetsMillis: []int32{1, 2000}, ArrivalLagsMillis: []int64{20, 30}, HubTimestampedRows: []int32{1}, Extras: []store.ExtraFields{{RowIndex: 1, FieldsJSON: `{"battery":81}`}},
		MeasureColumns: []store.MeasureColumn{
			{Measure: "heart_rate", NumericValues: []float64{72, 1.0 / 3}, DoubtfulRowIndexes: []int32{1}},
			{Measure: "spo2", RowIndexes: []int32{1}, NumericValues: []float64{0}, NullRowIndexes: []int32{1}},
		},
		Summaries: []store.MeasureSummary{{Measure: "heart_rate", UsableValueCount: 1, Min: 72, Max: 72, Mean: 72}, {Measure: "spo2"}},
	}
}

func TestDecodeAndVerify_NoFlippedBitChangesAValue(t *testing.T) {
	unmerged := newMergedChunk(5)
	unmerged.IsMerged = false
	unmerged.Summaries = nil
	for _, expected := range []store.Chunk{newMergedChunk(5), unmerged} {
		row := encodeChunkRow(&expected)
		must.Equal(t, row.decodeAndVerify(false), expected)
		for _, blob := range [][]byte{row.summariesBlob, row.arraysBlob} {
			for bit := range 8 * len(blob) {
				blob[bit/8] ^= 1 << (bit % 8)
				if actual := row.decodeAndVerify(false); !actual.IsDamaged && !reflect.DeepEqual(actual, expected) {
					t.Errorf("bit %d of a %d-byte blob gave %+v", bit, len(blob), actual)
				}
				summariesRow := chunkRow{ChunkKey: row.ChunkKey, summariesBlob: row.summariesBlob}
				if actual := summariesRow.decodeAndVerify(true); !actual.IsDamaged && !reflect.DeepEqual(actual.Summaries, expected.Summaries) {
					t.Errorf("bit %d of a %d-byte blob gave the summaries %+v", bit, len(blob), actual.Summaries)
				}
				blob[bit/8] ^= 1 << (bit % 8)
			}
		}
	}
}

func TestReadChunks_DetectsCorruptChunkKey(t *testing.T) {
	for change, device := range map[string]string{"device = 'bed-3'": "bed-3", "hour = hour + 4": "bed-1", "serial = 6": "bed-1"} {
		s := openTestStore(t, t.TempDir())
		must.NoError(t, s.InsertChunks(t.Context(), []store.Chunk{newMergedChunk(5)}))
		must.Get(s.writerPool.ExecContext(t.Context(), "UPDATE merged_chunks SET "+change))
		for _, summariesOnly := range []bool{false, true} {
			chunks := must.Get(s.ReadChunks(t.Context(), store.ChunkQuery{Device: device, HourStartRange: vitals.AllTime, SummariesOnly: summariesOnly}))
			if len(chunks) != 1 || !chunks[0].IsDamaged || chunks[0].Hour != newMergedChunk(5).Hour {
				t.Errorf("after SET %s, a read with summariesOnly=%v gave %+v", change, summariesOnly, chunks)
			}
		}
	}
}

func TestReadChunks_CorruptPageDamagesOnlyItsChunk(t *testing.T) {
	const pageSize = 4096
	path := filepath.Join(t.TempDir(), "store.db")
	s := must.Get(Open(path, testenv.NewLogger(t)))
	chunks := []store.Chunk{newMergedChunk(0), newMergedChunk(1), newMergedChunk(2)}
	chunks[1].Extras[0].FieldsJSON = strings.Repeat("x", 10*pageSize)
	must.NoError(t, s.InsertChunks(t.Context(), chunks))
	must.NoError(t, s.Close())

	// Corrupt the large chunk by zeroing one of its SQLite overflow pages, which erases the pointer
	// to the next overflow page.
	file := must.Get(os.ReadFile(path))
	pages := slices.Collect(slices.Chunk(file, pageSize))
	clear(pages[slices.IndexFunc(pages, func(page []byte) bool { return bytes.Count(page, []byte("x")) >= pageSize-4 })])
	must.NoError(t, os.WriteFile(path, file, 0o600))

	s = must.Get(Open(path, testenv.NewLogger(t)))
	defer s.Close()
	chunks[1] = store.NewDamagedChunk(chunks[1].ChunkKey)
	must.Equal(t, must.Get(s.ReadChunks(t.Context(), store.ChunkQuery{Device: "bed-1", HourStartRange: vitals.AllTime})), chunks)
}

func TestOpen_MigratesFormat1WithoutRewritingChunks(t *testing.T) {
	directory := t.TempDir()
	s := openTestStore(t, directory)
	expected := newMergedChunk(5)
	must.Get(s.writerPool.ExecContext(t.Context(), "INSERT INTO merged_chunks VALUES (?, ?, ?, ?, ?)",
		expected.Device, int64(expected.Hour), expected.RandomSerial, encodeSummaries(expected.Summaries), encodeArrays(&expected)))
	downgradeToFormat1(t, s)
	must.NoError(t, s.Close())

	s = openTestStore(t, directory)
	expectQueryResult(t, s, "PRAGMA user_version", "2")
	expected.LacksChecksum = true
	must.Equal(t, must.Get(s.ReadChunks(t.Context(), store.ChunkQuery{Device: "bed-1", HourStartRange: vitals.AllTime})), []store.Chunk{expected})
}
