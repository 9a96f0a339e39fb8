package writer

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// missingChecksumStoreStub wraps a store. Its ReadChunks marks the chunks in
// chunkKeysWithoutChecksum as having no checksum, and changes a value of the chunk at
// corruptedChunkKey so that the value contradicts the chunk's summary.
type missingChecksumStoreStub struct {
	store.Store
	chunkKeysWithoutChecksum []store.ChunkKey
	corruptedChunkKey        store.ChunkKey
}

func (s *missingChecksumStoreStub) ReadChunks(ctx context.Context, q store.ChunkQuery) ([]store.Chunk, error) {
	chunks, err := s.Store.ReadChunks(ctx, q)
	for i := range chunks {
		chunks[i].LacksChecksum = slices.Contains(s.chunkKeysWithoutChecksum, chunks[i].ChunkKey)
		if chunks[i].ChunkKey == s.corruptedChunkKey && !q.SummariesOnly {
			chunks[i].MeasureColumns[0].NumericValues[0]++
		}
	}
	return chunks, err
}

func TestBackfillChecksums_RewritesEveryIntactChunkAndKeepsItsReadings(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, backEnd store.Store) {
		db := &missingChecksumStoreStub{Store: backEnd}
		w := New(Config{Store: db, Log: testenv.NewLogger(t)})
		var readings []vitals.Reading
		for hoursAgo := range 20 {
			readings = append(readings, newHeartRateReading("a", -3600*hoursAgo), newHeartRateReading("b", -3600*hoursAgo))
		}
		must.NoError(t, w.readingHistory.Append(t.Context(), readings))
		must.Get(w.readingHistory.MergeHours(t.Context(), vitals.Forever, func(context.Context, time.Duration) error { return nil }))
		listChunks := func() (chunks []store.Chunk) {
			for _, device := range []string{"a", "b"} {
				chunks = append(chunks, must.Get(db.ReadChunks(t.Context(), store.ChunkQuery{Device: device, HourStartRange: vitals.AllTime}))...)
			}
			return chunks
		}
		for _, c := range listChunks() {
			db.chunkKeysWithoutChecksum = append(db.chunkKeysWithoutChecksum, c.ChunkKey)
		}
		db.corruptedChunkKey = db.chunkKeysWithoutChecksum[3]
		query := history.Query{DeviceSpans: []history.DeviceSpan{{Device: "b", Span: vitals.AllTime}}, MeasurementSpan: vitals.AllTime}
		expected := must.Get(w.readingHistory.ReadPage(t.Context(), query)).Items

		testenv.WaitUntil(t, "the pass to finish", func() bool {
			must.NoError(t, w.backfillChecksums(t.Context()))
			return must.Get(checksumBackfillCursorCollection.Get(t.Context(), db, checksumBackfillCursorRecordID)).IsComplete
		})

		chunks := listChunks()
		must.Equal(t, len(chunks), len(readings))
		for _, c := range chunks {
			// The backfill must skip the corrupted chunk, because a checksum would make the wrong
			// value appear verified.
			must.Equal(t, c.LacksChecksum, c.ChunkKey == db.corruptedChunkKey)
		}
		must.Equal(t, chunks[3].ChunkKey, db.corruptedChunkKey)
		must.Equal(t, must.Get(w.readingHistory.ReadPage(t.Context(), query)).Items, expected)
	})
}
