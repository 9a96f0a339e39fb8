package history

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// corruptingStore wraps a store, and calls corrupt on the chunk whose ChunkKey equals key each time
// that chunk is read.
type corruptingStore struct {
	store.Store
	key     store.ChunkKey
	corrupt func(*store.Chunk)
}

func (s corruptingStore) ReadChunks(ctx context.Context, q store.ChunkQuery) ([]store.Chunk, error) {
	chunks, err := s.Store.ReadChunks(ctx, q)
	for i := range chunks {
		if chunks[i].ChunkKey == s.key {
			s.corrupt(&chunks[i])
		}
	}
	return chunks, err
}

func assertCorruptHourError(t *testing.T, err error, hour vitals.Time) {
	t.Helper()
	if !apperr.DataCorrupt.Is(err) || !strings.Contains(err.Error(), `"d"`) || !strings.Contains(err.Error(), hour.String()) {
		t.Errorf("got the error %v, expected damage of device d at %s", err, hour)
	}
}

func TestHistory_DamagedChunkAffectsOnlyItsHour(t *testing.T) {
	for name, corrupt := range map[string]func(*store.Chunk){
		"checksum mismatch": func(c *store.Chunk) { *c = store.NewDamagedChunk(c.ChunkKey) },
		"short array":       func(c *store.Chunk) { c.ArrivalLagsMillis = nil },
	} {
		t.Run(name, func(t *testing.T) {
			db := storetest.OpenSQLite(t)
			readings := newHeartRateSeries("d", 8, hourMillis/2)
			for _, r := range readings {
				must.NoError(t, New(db).Append(t.Context(), []vitals.Reading{r}))
			}
			damagedHour := testStartTime + 2*hourMillis
			chunks := readDeviceChunks(t, db, "d")
			damaged := chunks[slices.IndexFunc(chunks, func(c store.Chunk) bool { return c.Hour == damagedHour && c.TimeOffsetsMillis[0] == 0 })]
			var log bytes.Buffer
			h := New(corruptingStore{db, damaged.ChunkKey, corrupt}).
				WithCorruptionReporter(NewCorruptionReporter(slog.New(slog.NewTextHandler(&log, nil)), nil))

			must.Equal(t, mergeAllHours(t, h), 4)
			must.Equal(t, mergeAllHours(t, h), 0)
			must.Equal(t, len(readDeviceChunks(t, db, "d")), 5)

			query := Query{DeviceSpans: newAllTimeDeviceSpans("d"), MeasurementSpan: vitals.AllTime, Limit: 100}
			page := must.Get(h.ReadPage(t.Context(), query))
			assertReadingsEqual(t, page.Items, readings[:4])
			query.PageCursor = page.NextCursor
			_, err := h.ReadPage(t.Context(), query)
			assertCorruptHourError(t, err, damagedHour)
			_, err = h.ComputeTrend(t.Context(), newAllTimeDeviceSpans("d"), vitals.Span{From: testStartTime, To: testStartTime + 4*hourMillis}, 4)
			assertCorruptHourError(t, err, damagedHour)
			_, err = h.SummarizeBreaches(t.Context(), newAllTimeDeviceSpans("d"), vitals.AllTime, Threshold{Measure: vitals.HeartRate, Value: 200})
			assertCorruptHourError(t, err, damagedHour)

			later := Query{DeviceSpans: newAllTimeDeviceSpans("d"), MeasurementSpan: vitals.Span{From: damagedHour + hourMillis, To: vitals.Forever}}
			assertReadingsEqual(t, must.Get(h.ReadPage(t.Context(), later)).Items, readings[6:])
			assertReadingsEqual(t, readAllReadings(t, h.WithoutCorruptChunks(), newAllTimeDeviceSpans("d")), slices.Concat(readings[:4], readings[5:]))
			must.Equal(t, strings.Count(log.String(), "damaged"), 1)
		})
	}
}

func TestHistory_ChunkWithoutChecksumIsCheckedAgainstSummaries(t *testing.T) {
	db := storetest.OpenSQLite(t)
	readings := newHeartRateSeries("d", 10, 1000)
	must.NoError(t, New(db).Append(t.Context(), readings))
	mergeAllHours(t, New(db))
	key := readDeviceChunks(t, db, "d")[0].ChunkKey

	intact := New(corruptingStore{db, key, func(c *store.Chunk) { c.LacksChecksum = true }})
	assertReadingsEqual(t, readAllReadings(t, intact, newAllTimeDeviceSpans("d")), readings)

	altered := New(corruptingStore{db, key, func(c *store.Chunk) {
		c.LacksChecksum = true
		c.MeasureColumns[0].NumericValues[3] += 0.64
	}})
	_, err := altered.ReadPage(t.Context(), Query{DeviceSpans: newAllTimeDeviceSpans("d"), MeasurementSpan: vitals.AllTime})
	assertCorruptHourError(t, err, testStartTime)
}
