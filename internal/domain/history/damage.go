package history

import (
	"log/slog"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/metrics"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// maxTrackedCorruptHours bounds the memory of a CorruptionReporter. At the limit the reporter
// clears its set of reported device-hours, so a device-hour may be reported twice.
const maxTrackedCorruptHours = 100_000

// A CorruptionReporter logs and counts, once, each device-hour that has a corrupt chunk. A nil
// reporter reports nothing.
type CorruptionReporter struct {
	log                *slog.Logger
	corruptHourCounter prometheus.Counter

	mu            sync.Mutex
	reportedHours map[store.DeviceHour]bool
}

// NewCorruptionReporter returns a CorruptionReporter that writes to log and registers its counter
// of corrupt device-hours with registry.
func NewCorruptionReporter(log *slog.Logger, registry prometheus.Registerer) *CorruptionReporter {
	return &CorruptionReporter{
		log:                log,
		reportedHours:      map[store.DeviceHour]bool{},
		corruptHourCounter: metrics.NewCounter(registry, "wardwire_history_damaged_hours_total", "Device-hours in which this process has found a damaged chunk."),
	}
}

// ReportCorruptChunk logs and counts the corruption of the chunk stored under key, unless its
// device-hour has already been reported.
func (r *CorruptionReporter) ReportCorruptChunk(key store.ChunkKey) {
	if r == nil {
		return
	}
	hour := store.DeviceHour{Device: key.Device, Hour: key.Hour}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reportedHours[hour] {
		return
	}
	if len(r.reportedHours) >= maxTrackedCorruptHours {
		clear(r.reportedHours)
	}
	r.reportedHours[hour] = true
	r.corruptHourCounter.Inc()
	r.log.Error("a stored chunk is damaged, and its readings cannot be read; check the disk, and keep the older backups",
		"device", key.Device, "hour", key.Hour, "serial", key.RandomSerial)
}

// WithCorruptionReporter returns a copy of h that reports each corrupt chunk that it reads to
// reporter.
func (h *History) WithCorruptionReporter(reporter *CorruptionReporter) *History {
	view := *h
	view.corruptionReporter = reporter
	return &view
}

// WithoutCorruptChunks returns a copy of h whose reads omit corrupt chunks instead of failing. It
// is for background work, which would otherwise retry forever and never reach the intact readings.
func (h *History) WithoutCorruptChunks() *History {
	view := *h
	view.skipCorruptChunks = true
	return &view
}

// IsChunkCorrupt reports whether the store marked c as corrupt, or c's arrays have inconsistent
// lengths. A merged chunk with no checksum is also compared with its own summaries, if its arrays
// were read.
func IsChunkCorrupt(c *store.Chunk) bool {
	if c.IsDamaged || !hasConsistentArrayLengths(c) {
		return true
	}
	return c.LacksChecksum && c.IsMerged && len(c.TimeOffsetsMillis) > 0 && !slices.Equal(summarizeChunk(c), c.Summaries)
}

// markCorruptChunks replaces each corrupt element of chunks with a placeholder that has IsDamaged
// set, and reports it to h's CorruptionReporter.
func (h *History) markCorruptChunks(chunks []store.Chunk) {
	for i := range chunks {
		if IsChunkCorrupt(&chunks[i]) {
			chunks[i] = store.NewDamagedChunk(chunks[i].ChunkKey)
			h.corruptionReporter.ReportCorruptChunk(chunks[i].ChunkKey)
		}
	}
}

// rejectOrSkipCorruptChunks returns an apperr.DataCorrupt error if any of chunks is marked as corrupt.
// If h.skipCorruptChunks is set, it returns the intact chunks instead.
func (h *History) rejectOrSkipCorruptChunks(chunks []store.Chunk) ([]store.Chunk, error) {
	isMarked := func(c store.Chunk) bool { return c.IsDamaged }
	index := slices.IndexFunc(chunks, isMarked)
	if index < 0 {
		return chunks, nil
	}
	if h.skipCorruptChunks {
		return slices.DeleteFunc(chunks, isMarked), nil
	}
	return nil, apperr.DataCorrupt.New("readings_hour_damaged", "the stored readings of device {device:q} in the hour from {from} are damaged; "+
		"choose a period without that hour, and tell an administrator", chunks[index].Device, chunks[index].Hour)
}
