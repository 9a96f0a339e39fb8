package history

import (
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// mayHaveMixedPressureSummaries reports whether c's summaries may count arterial pressures as a
// cuff's, as those of store format 1 do.
func mayHaveMixedPressureSummaries(c store.Chunk) bool {
	return c.LacksChecksum && slices.ContainsFunc(c.Summaries, func(s store.MeasureSummary) bool { return vitals.GetArterialMeasure(s.Measure) != s.Measure })
}

// SeparateArterialPressures returns c, with the same key, but with any pressures that are marked as
// arterial in columns and summaries of their own. Call it before a chunk of store format 1 is written
// again.
func SeparateArterialPressures(c store.Chunk) store.Chunk {
	if !slices.ContainsFunc(c.Extras, func(e store.ExtraFields) bool { return vitals.IsMarkedArterial(e.FieldsJSON) }) || !hasConsistentArrayLengths(&c) {
		return c
	}
	separated := newChunk(vitals.SortAndDeduplicate(appendRowsAsReadings(nil, &c, 0, len(c.TimeOffsetsMillis))))
	separated.ChunkKey = c.ChunkKey
	if c.IsMerged {
		separated.Summaries = summarizeChunk(&separated)
	}
	return separated
}
