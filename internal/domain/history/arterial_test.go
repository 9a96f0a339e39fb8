package history

import (
	"fmt"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestSeparateArterialPressures_SplitsColumnsAndSummariesOfFormat1(t *testing.T) {
	c := newChunk([]vitals.Reading{
		{Device: "d", Time: testStartTime, Values: []vitals.Value{{Measure: vitals.Systolic, Number: 62}}, Extra: `{"pressure_source":"arterial"}`},
		{Device: "d", Time: testStartTime, Values: []vitals.Value{{Measure: vitals.Systolic, Number: 118}}},
	})
	c.IsMerged = true
	c.LacksChecksum = true
	c.Summaries = summarizeChunk(&c)

	must.Equal(t, unpackChunks([]store.Chunk{c}, vitals.AllTime)[0].Values[0].Measure, vitals.ArterialSystolic)
	_, areSummariesUsed := selectedDeviceHour{chunks: []store.Chunk{c}}.getSummaries()
	must.Equal(t, areSummariesUsed, false)

	separated := SeparateArterialPressures(c)
	must.Equal(t, separated.ChunkKey, c.ChunkKey)
	must.Equal(t, fmt.Sprint(separated.Summaries), "[{arterial_systolic 1 62 62 62} {systolic 1 118 118 118}]")
}
