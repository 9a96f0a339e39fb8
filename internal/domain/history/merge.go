package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// listPageSize is the most device-hours or device ids that one store query returns during
	// merging, compaction or deletion.
	listPageSize = 4096
	// maxHoursPerTransaction is the most device-hours that one transaction rewrites. The
	// transaction takes no further hour once it removes maxChunksPerTransaction chunks or adds
	// maxChunkBytes.
	maxHoursPerTransaction  = 32
	maxChunksPerTransaction = 2000
	// minReadingsInLargeChunk is the reading count from which CompactSmallChunks skips a chunk, so
	// that each reading is rewritten only a few times. An hour with fewer than minChunksToCompact
	// smaller chunks is also skipped.
	minReadingsInLargeChunk = 200
	minChunksToCompact      = 64
)

// A ThrottleFunc limits the rate of background work. It is called after each unit of work with the
// time that the unit took, and may sleep. Returning an error stops the work.
type ThrottleFunc func(ctx context.Context, worked time.Duration) error

// A chunkReplacement lists chunks to remove, and the chunks with the same readings that replace
// them.
type chunkReplacement struct {
	removedKeys []store.ChunkKey
	addedChunks []store.Chunk
	byteCount   int
}

// MergeHours replaces the chunks of each hour that ended at or before cutoff with as few summarized
// chunks as possible, and returns how many hours it merged. Several processes may call it
// concurrently: if two read the same chunks, one transaction fails and changes nothing. A corrupt
// chunk is left in place, and the rest of its hour is merged.
func (h *History) MergeHours(ctx context.Context, cutoff vitals.Time, throttle ThrottleFunc) (int, error) {
	h = h.WithoutCorruptChunks()
	return h.rewriteUnmergedHours(ctx, floorTime(cutoff, hourMillis), throttle, func(at store.DeviceHour, w *chunkReplacement) error {
		chunks, err := h.readHourChunks(ctx, at, true)
		if _, done := collectSummaries(chunks); err != nil || done {
			return err
		}
		if slices.ContainsFunc(chunks, isMerged) {
			if chunks, err = h.readHourChunks(ctx, at, false); err != nil {
				return err
			}
		}
		w.combineChunks(chunks, true)
		return nil
	})
}

// CompactSmallChunks combines the small chunks of each hour that has many, finished or not, and
// returns how many hours it changed. It keeps the current hour fast to read while a device adds a
// chunk every second.
func (h *History) CompactSmallChunks(ctx context.Context, throttle ThrottleFunc) (int, error) {
	h = h.WithoutCorruptChunks()
	return h.rewriteUnmergedHours(ctx, vitals.Forever, throttle, func(at store.DeviceHour, w *chunkReplacement) error {
		chunks, err := h.readHourChunks(ctx, at, true)
		chunks = slices.DeleteFunc(chunks, func(c store.Chunk) bool { return c.IsMerged || len(c.TimeOffsetsMillis) >= minReadingsInLargeChunk })
		if err != nil || len(chunks) < minChunksToCompact {
			return err
		}
		w.combineChunks(chunks, false)
		return nil
	})
}

// combineChunks records in w that chunks, which must be of one device-hour, are to be replaced by
// as few chunks as possible. If markAsMerged is true, the new chunks are marked as merged and get
// summaries.
func (w *chunkReplacement) combineChunks(chunks []store.Chunk, markAsMerged bool) {
	readings := unpackChunks(chunks, vitals.AllTime)
	for i := range readings {
		w.byteCount += estimateReadingBytes(&readings[i])
	}
	for i := range chunks {
		w.removedKeys = append(w.removedKeys, chunks[i].ChunkKey)
	}
	for _, c := range packChunks(nil, readings) {
		if markAsMerged {
			c.IsMerged, c.Summaries = true, summarizeChunk(&c)
		}
		w.addedChunks = append(w.addedChunks, c)
	}
}

// rewriteUnmergedHours calls addReplacement for each unmerged device-hour that starts before
// cutoff, and commits the replacements. It continues after an hour fails, and returns the number of
// hours changed and the first error.
func (h *History) rewriteUnmergedHours(ctx context.Context, cutoff vitals.Time, throttle ThrottleFunc, addReplacement func(store.DeviceHour, *chunkReplacement) error) (changed int, failure error) {
	for after := (store.DeviceHour{}); ; {
		hours, err := h.db.ListUnmergedHours(ctx, cutoff, after, listPageSize)
		if err != nil {
			return changed, fmt.Errorf("list unmerged hours: %w", err)
		}
		// Process the groups of hours in random order, so that concurrent processes rarely rewrite
		// the same hour.
		groups := slices.Collect(slices.Chunk(hours, maxHoursPerTransaction))
		rand.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
		for _, group := range groups {
			for len(group) > 0 {
				began := time.Now()
				var n int
				group, n, err = h.rewriteHourBatch(ctx, group, addReplacement)
				changed, failure = changed+n, cmp.Or(failure, err)
				if err := throttle(ctx, time.Since(began)); err != nil {
					return changed, err
				}
			}
		}
		if len(hours) < listPageSize {
			return changed, failure
		}
		after = hours[len(hours)-1]
	}
}

// rewriteHourBatch rewrites as many of hours as fit in one transaction, and returns the rest.
func (h *History) rewriteHourBatch(ctx context.Context, hours []store.DeviceHour, addReplacement func(store.DeviceHour, *chunkReplacement) error) (rest []store.DeviceHour, changed int, failure error) {
	var w chunkReplacement
	for rest = hours; len(rest) > 0 && len(w.removedKeys) < maxChunksPerTransaction && w.byteCount < maxChunkBytes; rest = rest[1:] {
		planned := len(w.removedKeys)
		failure = cmp.Or(failure, addReplacement(rest[0], &w))
		if len(w.removedKeys) > planned {
			changed++
		}
	}
	if changed == 0 {
		return rest, 0, failure
	}
	switch err := h.db.ReplaceChunks(ctx, w.removedKeys, w.addedChunks); {
	case errors.Is(err, store.ErrConflict):
		return rest, 0, failure // another process changed these hours; the next pass retries
	case err != nil:
		return rest, 0, fmt.Errorf("replace chunks: %w", err)
	}
	return rest, changed, failure
}

// DeleteExpired permanently deletes the readings of every hour that ended at or before cutoff. It
// returns the number of deleted chunks by device id, even if it also returns an error.
func (h *History) DeleteExpired(ctx context.Context, cutoff vitals.Time, throttle ThrottleFunc) (map[string]int, error) {
	deletedCounts := map[string]int{}
	for after := ""; ; {
		devices, err := h.db.ListChunkDevices(ctx, after, listPageSize)
		if err != nil {
			return deletedCounts, fmt.Errorf("list the devices with history: %w", err)
		}
		for _, after = range devices {
			began := time.Now()
			chunkCount, err := h.db.DeleteChunks(ctx, after, floorTime(cutoff, hourMillis))
			if chunkCount > 0 {
				deletedCounts[after] = chunkCount
			}
			if err != nil {
				return deletedCounts, fmt.Errorf("delete the old history of device %q: %w", after, err)
			}
			if err := throttle(ctx, time.Since(began)); err != nil {
				return deletedCounts, err
			}
		}
		if len(devices) < listPageSize {
			return deletedCounts, nil
		}
	}
}
