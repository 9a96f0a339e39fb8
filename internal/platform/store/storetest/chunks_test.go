package storetest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func getHourStart(hourIndex int) vitals.Time {
	return 1_800_000_000_000 + vitals.Time(hourIndex)*3_600_000
}

func newUnmergedChunk(device string, hourIndex int, serial int64) store.Chunk {
	return store.Chunk{
		ChunkKey:          store.ChunkKey{Device: device, Hour: getHourStart(hourIndex), RandomSerial: serial},
		TimeOffsetsMillis: []int32{1000}, ArrivalLagsMillis: []int64{12},
		MeasureColumns: []store.MeasureColumn{{Measure: vitals.HeartRate, NumericValues: []float64{72}}},
	}
}

func newMergedChunk(device string, hourIndex int, serial int64) store.Chunk {
	c := newUnmergedChunk(device, hourIndex, serial)
	c.IsMerged = true
	c.Summaries = []store.MeasureSummary{{Measure: vitals.HeartRate, UsableValueCount: 1, Min: 72, Max: 72, Mean: 72}}
	return c
}

func insertChunks(t testing.TB, db store.Store, chunks ...store.Chunk) {
	t.Helper()
	must.NoError(t, db.InsertChunks(t.Context(), chunks))
}

// readSortedChunks returns the chunks that match q, with each hour's chunks sorted by serial.
func readSortedChunks(t testing.TB, db store.Store, q store.ChunkQuery) (chunks []store.Chunk) {
	t.Helper()
	q.HourStartRange = cmp.Or(q.HourStartRange, vitals.AllTime)
	got, err := db.ReadChunks(t.Context(), q)
	must.NoError(t, err)
	for len(got) > 0 {
		n := 1
		for n < len(got) && got[n].Hour == got[0].Hour {
			n++
		}
		slices.SortFunc(got[:n], func(a, b store.Chunk) int { return cmp.Compare(a.RandomSerial, b.RandomSerial) })
		chunks, got = append(chunks, got[:n]...), got[n:]
	}
	return chunks
}

func getChunkKeys(chunks ...store.Chunk) (keys []store.ChunkKey) {
	for _, c := range chunks {
		keys = append(keys, c.ChunkKey)
	}
	return keys
}

func TestChunks_RoundTripExactly(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		for _, c := range []store.Chunk{newUnmergedChunk("a/é:1", 0, math.MaxInt64), newMergedChunk("b", 0, 1)} {
			c.TimeOffsetsMillis = []int32{0, 0, 3_599_999}
			c.ArrivalLagsMillis = []int64{-5, 1 << 40, 0}
			c.MeasureColumns = []store.MeasureColumn{
				{Measure: "$a.b\x00", NumericValues: []float64{36.6, math.Copysign(0, -1), 1.0 / 3}, DoubtfulRowIndexes: []int32{1, 2}},
				{Measure: "z", RowIndexes: []int32{0, 2}, NumericValues: []float64{1 << 53, -math.MaxFloat64}, NullRowIndexes: []int32{0}},
			}
			c.HubTimestampedRows = []int32{1}
			c.Extras = []store.ExtraFields{{RowIndex: 2, FieldsJSON: `{"$oid":"\u0000","a.b":1}`}}
			insertChunks(t, db, c)
			got := readSortedChunks(t, db, store.ChunkQuery{Device: c.Device})
			must.Equal(t, got, []store.Chunk{c})
			must.Equal(t, math.Signbit(got[0].MeasureColumns[0].NumericValues[1]), true)
		}
	})
}

func TestInsertChunks_SkipsOnlyDuplicates(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		insertChunks(t, db)
		insertChunks(t, db, newUnmergedChunk("a", 0, 1), newMergedChunk("a", 0, 2))
		changed := newUnmergedChunk("a", 0, 1)
		changed.ArrivalLagsMillis = []int64{99}
		insertChunks(t, db, changed, newMergedChunk("a", 0, 2), newUnmergedChunk("a", 0, 3), newMergedChunk("a", 0, 4))
		must.Equal(t, readSortedChunks(t, db, store.ChunkQuery{Device: "a"}),
			[]store.Chunk{newUnmergedChunk("a", 0, 1), newMergedChunk("a", 0, 2), newUnmergedChunk("a", 0, 3), newMergedChunk("a", 0, 4)})
	})
}

func TestReadChunks_ReturnsWholeHours(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		all := []store.Chunk{newMergedChunk("a", 0, 1), newUnmergedChunk("a", 1, 2), newMergedChunk("a", 1, 3), newUnmergedChunk("a", 1, 4), newUnmergedChunk("a", 2, 5), newMergedChunk("a", 5, 6), newUnmergedChunk("a", 5, 7)}
		insertChunks(t, db, all...)
		insertChunks(t, db, newUnmergedChunk("a/", 1, 1), newMergedChunk("a0", 1, 1), newUnmergedChunk("A", 1, 1), newMergedChunk("a/2027", 1, 1))
		for _, c := range []struct {
			query    store.ChunkQuery
			expected []int64
		}{
			{store.ChunkQuery{}, []int64{1, 2, 3, 4, 5, 6, 7}},
			{store.ChunkQuery{NewestFirst: true}, []int64{6, 7, 5, 2, 3, 4, 1}},
			{store.ChunkQuery{Limit: 1}, []int64{1}},
			{store.ChunkQuery{Limit: 2}, []int64{1, 2, 3, 4}},
			{store.ChunkQuery{Limit: 4}, []int64{1, 2, 3, 4}},
			{store.ChunkQuery{Limit: 1, NewestFirst: true}, []int64{6, 7}},
			{store.ChunkQuery{Limit: 3, NewestFirst: true}, []int64{6, 7, 5}},
			{store.ChunkQuery{HourStartRange: vitals.Span{From: getHourStart(1), To: getHourStart(2)}}, []int64{2, 3, 4}},
			{store.ChunkQuery{HourStartRange: vitals.Span{From: getHourStart(1) + 1, To: getHourStart(2) + 1}}, []int64{5}},
			{store.ChunkQuery{HourStartRange: vitals.Span{From: math.MinInt64, To: getHourStart(1)}}, []int64{1}},
			{store.ChunkQuery{HourStartRange: vitals.Span{From: getHourStart(5), To: math.MaxInt64}}, []int64{6, 7}},
			{store.ChunkQuery{HourStartRange: vitals.Span{From: getHourStart(5), To: getHourStart(1)}}, nil},
		} {
			c.query.Device = "a"
			var serials []int64
			for _, chunk := range readSortedChunks(t, db, c.query) {
				serials = append(serials, chunk.RandomSerial)
			}
			must.Equal(t, serials, c.expected)
		}
		summariesOnly := store.Chunk{ChunkKey: all[5].ChunkKey, Summaries: all[5].Summaries}
		must.Equal(t, readSortedChunks(t, db, store.ChunkQuery{Device: "a", SummariesOnly: true, NewestFirst: true, Limit: 1}), []store.Chunk{summariesOnly, all[6]})
	})
}

func TestReplaceChunks_IsAtomic(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		ctx, all := t.Context(), store.ChunkQuery{Device: "a"}
		stored := []store.Chunk{newUnmergedChunk("a", 0, 1), newMergedChunk("a", 0, 2), newUnmergedChunk("a", 0, 3)}
		insertChunks(t, db, stored...)
		for _, missing := range []store.Chunk{newUnmergedChunk("a", 0, 2), newMergedChunk("a", 0, 1)} {
			must.ErrorIs(t, db.ReplaceChunks(ctx, getChunkKeys(stored[0], stored[1], missing), []store.Chunk{newMergedChunk("a", 0, 9)}), store.ErrConflict)
		}
		must.ErrorIs(t, db.ReplaceChunks(ctx, getChunkKeys(stored[0]), stored[1:2]), store.ErrConflict)
		must.ErrorIs(t, db.ReplaceChunks(ctx, getChunkKeys(stored[0]), stored[2:]), store.ErrConflict)
		must.Equal(t, readSortedChunks(t, db, all), stored)

		must.Equal(t, countConcurrentSuccesses(t, 4, func(i int) error {
			return db.ReplaceChunks(ctx, getChunkKeys(stored[:2]...), []store.Chunk{newMergedChunk("a", 0, int64(10+i))})
		}), 1)
		got := readSortedChunks(t, db, all)
		must.Equal(t, got, []store.Chunk{stored[2], newMergedChunk("a", 0, got[1].RandomSerial)})
	})
}

func TestReadChunks_IsConsistentDuringReplace(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		// The concurrent writer replaces an hour's two unmerged chunks with one merged chunk, and
		// then reverses the replacement.
		const hours = 60
		var chunks []store.Chunk
		for h := range hours {
			chunks = append(chunks, newUnmergedChunk("a", h, 1), newUnmergedChunk("a", h, 2))
		}
		insertChunks(t, db, chunks...)
		readDuringWrites(t, 40, func(i int) error {
			h := i / 2 * 7 % hours
			from, to := chunks[2*h:2*h+2], []store.Chunk{newMergedChunk("a", h, 3)}
			if i%2 == 1 {
				from, to = to, from
			}
			return db.ReplaceChunks(t.Context(), getChunkKeys(from...), to)
		}, func() {
			sums := map[vitals.Time]int64{}
			for _, c := range readSortedChunks(t, db, store.ChunkQuery{Device: "a"}) {
				sums[c.Hour] += c.RandomSerial
			}
			for h := range hours {
				must.Equal(t, sums[getHourStart(h)], 3)
			}
		})
	})
}

func TestChunks_UnmergedHoursAndDevicesAreListedOnce(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		devices := []string{"A", "a", "a-1", "a/1", "b", "é"}
		var expected []string
		for _, device := range devices[1:] {
			insertChunks(t, db, newUnmergedChunk(device, 0, 1), newUnmergedChunk(device, 0, 2), newMergedChunk(device, 1, 1), newUnmergedChunk(device, 2, 1), newUnmergedChunk(device, 3, 1))
			expected = append(expected, fmt.Sprint(device, " ", getHourStart(0)), fmt.Sprint(device, " ", getHourStart(2)))
		}
		insertChunks(t, db, newMergedChunk("A", 0, 1))
		slices.Sort(expected)

		for _, limit := range []int{1, 3, 100} {
			var got []string
			for after := (store.DeviceHour{}); ; {
				page, err := db.ListUnmergedHours(t.Context(), getHourStart(3), after, limit)
				must.NoError(t, err)
				must.Equal(t, len(page), min(limit, len(expected)-len(got)))
				if len(page) == 0 {
					break
				}
				for _, after = range page {
					got = append(got, fmt.Sprint(after.Device, " ", after.Hour))
				}
			}
			slices.Sort(got)
			must.Equal(t, got, expected)

			after := ""
			for expected := range slices.Chunk(devices, limit) {
				page, err := db.ListChunkDevices(t.Context(), after, limit)
				must.NoError(t, err)
				must.Equal(t, page, expected)
				after = page[len(page)-1]
			}
		}
	})
}

func TestDeleteChunks_DeletesOnlyEarlierHoursOfDevice(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		insertChunks(t, db, newUnmergedChunk("a", 0, 1), newMergedChunk("a", 1, 1), newUnmergedChunk("a", 2, 1), newMergedChunk("a", 2, 2), newUnmergedChunk("ab", 0, 1))
		must.Equal(t, must.Get(db.DeleteChunks(t.Context(), "a", getHourStart(2))), 2)
		must.Equal(t, readSortedChunks(t, db, store.ChunkQuery{Device: "a"}), []store.Chunk{newUnmergedChunk("a", 2, 1), newMergedChunk("a", 2, 2)})

		must.Equal(t, must.Get(db.DeleteChunks(t.Context(), "a", vitals.Forever)), 2)
		devices, err := db.ListChunkDevices(t.Context(), "", 10)
		must.NoError(t, err)
		must.Equal(t, devices, []string{"ab"})
		hours, err := db.ListUnmergedHours(t.Context(), vitals.Forever, store.DeviceHour{}, 10)
		must.NoError(t, err)
		must.Equal(t, hours, []store.DeviceHour{{Device: "ab", Hour: getHourStart(0)}})
	})
}

func TestChunks_OversizedOrInvalidChunkIsUnstorable(t *testing.T) {
	runContractTest(t, func(t *testing.T, db store.Store) {
		c := newMergedChunk("a", 0, 1)
		c.Extras = []store.ExtraFields{{}}
		c.Extras[0].FieldsJSON = strings.Repeat("x", store.MaxChunkBytes-c.MaxEncodedSize())
		insertChunks(t, db, c)

		c.Extras[0].FieldsJSON += "x"
		offTheHour := newUnmergedChunk("a", 0, 1)
		offTheHour.Hour++
		for _, bad := range []store.Chunk{c, offTheHour, newUnmergedChunk("", 0, 1), newUnmergedChunk("a\x00", 0, 1), newUnmergedChunk("a", -600_000, 1)} {
			must.ErrorIs(t, db.InsertChunks(t.Context(), []store.Chunk{bad}), store.ErrUnstorable)
			must.ErrorIs(t, db.ReplaceChunks(t.Context(), getChunkKeys(c), []store.Chunk{bad}), store.ErrUnstorable)
		}
		must.Equal(t, len(readSortedChunks(t, db, store.ChunkQuery{Device: "a", SummariesOnly: true})), 1)
	})
}
