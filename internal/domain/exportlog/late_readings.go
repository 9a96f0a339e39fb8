package exportlog

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxRangesPerRevision keeps a revision well below the store's limit on record size.
const maxRangesPerRevision = 5000

// TrackLateReadings returns db wrapped so that inserting readings into the already exported span
// also records a Revision. If the Revision cannot be recorded, InsertChunks returns an error, and
// the writer retries the insertion.
func TrackLateReadings(db store.Store) store.Store { return lateReadingTrackingStore{db} }

type lateReadingTrackingStore struct{ store.Store }

func (n lateReadingTrackingStore) InsertChunks(ctx context.Context, chunks []store.Chunk) error {
	if err := n.Store.InsertChunks(ctx, chunks); err != nil {
		return err
	}
	return store.RunTransaction(ctx, n.Store, func(tx *store.Tx) error {
		exported, err := GetExportedSpan(ctx, tx)
		if exported.IsEmpty() {
			return err
		}
		var parts []vitals.DevicePeriod
		for i := range chunks {
			if late := computeAttributionTimeSpan(&chunks[i]).Intersect(exported); !late.IsEmpty() {
				parts = append(parts, vitals.NewDevicePeriod(chunks[i].Device, late))
			}
		}
		for some := range slices.Chunk(parts, maxRangesPerRevision) {
			putRevision(tx, some)
		}
		return nil
	})
}

// computeAttributionTimeSpan returns the shortest span that contains the attribution time of each
// of c's readings, which is the earlier of its measurement and receipt times.
func computeAttributionTimeSpan(c *store.Chunk) vitals.Span {
	span := vitals.Span{From: vitals.Forever}
	for i, offset := range c.TimeOffsetsMillis {
		at := c.Hour + vitals.Time(offset) + vitals.Time(min(0, c.ArrivalLagsMillis[i]))
		span = vitals.Span{From: min(span.From, at), To: max(span.To, at+1)}
	}
	return span
}
