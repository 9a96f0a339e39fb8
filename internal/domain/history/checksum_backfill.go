package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// checksumChunksPerTransaction is how many chunks one call of AddChecksums reads and rewrites.
const checksumChunksPerTransaction = 16

// ChecksumBackfillCursor records the device and hour at which AddChecksums continues. The zero
// value starts from the first device.
type ChecksumBackfillCursor struct {
	DeviceID      string      `json:"device"`
	NextHourStart vitals.Time `json:"hour"` // the next hour of DeviceID to check
	IsComplete    bool        `json:"done"`
}

// AddChecksums adds checksums to the next batch of merged chunks of store format 1, starting at
// cursor, and returns the cursor from which to continue. It skips unmerged chunks, which MergeHours
// rewrites, and corrupt chunks. Several processes may call it concurrently.
func (h *History) AddChecksums(ctx context.Context, cursor ChecksumBackfillCursor) (ChecksumBackfillCursor, error) {
	h = h.WithoutCorruptChunks()
	query := store.ChunkQuery{
		Device: cursor.DeviceID, HourStartRange: vitals.Span{From: cursor.NextHourStart, To: vitals.Forever}, Limit: checksumChunksPerTransaction, SummariesOnly: true,
	}
	chunks, err := h.readChunks(ctx, query)
	if err != nil {
		return cursor, err
	}
	if len(chunks) == 0 {
		return h.advanceCursorToNextDevice(ctx, cursor)
	}
	query.HourStartRange.To = chunks[len(chunks)-1].Hour.Add(time.Hour)
	if slices.ContainsFunc(chunks, needsChecksum) {
		err = h.rewriteChunksWithChecksums(ctx, query)
	}
	if errors.Is(err, store.ErrConflict) {
		return cursor, nil // another process changed the chunks; the next call retries
	}
	if err != nil {
		return cursor, fmt.Errorf("add checksums for device %q: %w", cursor.DeviceID, err)
	}
	return ChecksumBackfillCursor{DeviceID: cursor.DeviceID, NextHourStart: query.HourStartRange.To}, nil
}

func needsChecksum(c store.Chunk) bool { return c.IsMerged && c.LacksChecksum }

func (h *History) advanceCursorToNextDevice(ctx context.Context, cursor ChecksumBackfillCursor) (ChecksumBackfillCursor, error) {
	devices, err := h.db.ListChunkDevices(ctx, cursor.DeviceID, 1)
	if err != nil {
		return cursor, fmt.Errorf("list the devices with history: %w", err)
	}
	if len(devices) == 0 {
		return ChecksumBackfillCursor{IsComplete: true}, nil
	}
	return ChecksumBackfillCursor{DeviceID: devices[0]}, nil
}

func (h *History) rewriteChunksWithChecksums(ctx context.Context, query store.ChunkQuery) error {
	query.SummariesOnly = false
	query.Limit = 0
	chunks, err := h.readChunks(ctx, query)
	if err != nil {
		return err
	}
	var replacement chunkReplacement
	for _, c := range chunks {
		if needsChecksum(c) {
			replacement.removedKeys = append(replacement.removedKeys, c.ChunkKey)
			c.RandomSerial = generateChunkSerial()
			replacement.addedChunks = append(replacement.addedChunks, SeparateArterialPressures(c))
		}
	}
	return h.db.ReplaceChunks(ctx, replacement.removedKeys, replacement.addedChunks)
}
