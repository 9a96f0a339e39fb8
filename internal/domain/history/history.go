// Package history stores every reading, in immutable chunks of one device and one hour.
//
// Appending only adds chunks, so writers need no ordering and may write duplicates: a read combines
// an hour's chunks and drops the duplicates. Merging later replaces them with one chunk that has
// summaries, from which trends and breach queries are answered without decoding it.
package history

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const hourMillis = vitals.Time(time.Hour / time.Millisecond)

// A History reads and writes the readings in a store. It is safe for concurrent use.
type History struct {
	db                 store.Store
	corruptionReporter *CorruptionReporter
	skipCorruptChunks  bool
}

// New returns a History that reads and writes readings in db.
func New(db store.Store) *History { return &History{db: db} }

// A DeviceSpan selects the readings of one device whose attribution times are within Span, such as
// the period of a patient-device link. If a reading was stored twice, the copy that arrived first
// determines its attribution time.
type DeviceSpan struct {
	Device string
	Span   vitals.Span
}

// Append stores readings without modifying the slice. It is idempotent. The error is
// store.ErrUnstorable if a retry cannot succeed.
func (h *History) Append(ctx context.Context, readings []vitals.Reading) error {
	for i := range readings {
		// Reject a reading whose time is more than vitals.MaxDeviceClockLead after its receipt. Reads
		// search only that far past a span, so they would never find the reading.
		if r := &readings[i]; !vitals.AllTime.Contains(r.Time) || r.ReceivedAt < r.Time.Add(-vitals.MaxDeviceClockLead) {
			return fmt.Errorf("a reading of device %q has an impossible time: %w", r.Device, store.ErrUnstorable)
		}
	}
	groups := groupByDeviceHour(readings)
	if len(groups) == 0 {
		return nil
	}
	chunks := make([]store.Chunk, 0, len(groups))
	var group []vitals.Reading // reused, so that the largest group is the only copy of readings
	for _, indexes := range groups {
		group = slices.Grow(group[:0], len(indexes))
		for _, i := range indexes {
			group = append(group, readings[i])
		}
		chunks = packChunks(chunks, vitals.SortAndDeduplicate(group))
	}
	if err := h.db.InsertChunks(ctx, chunks); err != nil {
		return fmt.Errorf("store readings: %w", err)
	}
	return nil
}

// groupByDeviceHour returns the indexes of readings, as one slice per device and hour. The slices
// share one backing array.
func groupByDeviceHour(readings []vitals.Reading) [][]int {
	var sizes []int
	groupIndexes := map[store.DeviceHour]int{}
	groupOf := make([]int, len(readings))
	for i := range readings {
		key := store.DeviceHour{Device: readings[i].Device, Hour: floorTime(readings[i].Time, hourMillis)}
		n, ok := groupIndexes[key]
		if !ok {
			n = len(sizes)
			groupIndexes[key] = len(sizes)
			sizes = append(sizes, 0)
		}
		groupOf[i] = n
		sizes[n]++
	}

	groups := make([][]int, len(sizes))
	buffer := make([]int, len(readings))
	for n, size := range sizes {
		groups[n] = buffer[:0:size]
		buffer = buffer[size:]
	}
	for i, n := range groupOf {
		groups[n] = append(groups[n], i)
	}
	return groups
}

// floorTime rounds t, which is not negative, down to a multiple of step.
func floorTime(t, step vitals.Time) vitals.Time { return t - t%step }
