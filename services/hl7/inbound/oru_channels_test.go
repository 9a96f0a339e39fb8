package inbound

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// formatChannels parses rows of the form "CODE PATH VALUE" as one message, and returns its measures
// and values.
func formatChannels(registry *probeChannelRegistry, rows ...string) string {
	message := testORUHeader
	for _, row := range rows {
		parts := strings.Split(row, " ")
		message += formatOBX(parts[1], parts[0], parts[2], "a")
	}
	values := map[string]any{}
	for _, reading := range parseTestORUWithChannels(message, registry).readingsByKey {
		for measure := range reading.candidatesByMeasure {
			values[measure] = reading.payloadFields[measure]
		}
	}
	var parts []string
	for _, measure := range slices.Sorted(maps.Keys(values)) {
		parts = append(parts, fmt.Sprint(measure, "=", values[measure]))
	}
	return strings.Join(parts, " ")
}

func TestAssignChannels_SeparatesProbes(t *testing.T) {
	for expected, rows := range map[string][]string{
		"spo2=98 spo2_2=78":                            {"150456 1.3.2.1 78", "150456 1.3.1.1 98"},
		"temperature=<nil> temperature_2=39.6":         {"150344 1.2.1.1 ", "150344 1.2.2.1 39.6"},
		"temperature=38 temperature_2=<nil>":           {"150364 1.2.1.1 ", "188424 1.2.2.1 38"},
		"arterial_systolic=62 systolic=118":            {"150037 1.1.1.1 62", "150301 1.1.9.1 118"},
		"arterial_systolic=90 arterial_systolic_2=70":  {"150033 1.1.1.1 90", "150037 1.1.2.1 70"},
		"pulmonary_diastolic=10 pulmonary_systolic=25": {"150044 1.4 25/10"},
		"pulse=72": {"149530 1.3.1.1 72", "149546 1.1.9.1 70"},
	} {
		must.Equal(t, formatChannels(&probeChannelRegistry{}, rows...), expected)
	}
}

func TestAssignChannels_KeepsPressuresOfOneLineTogether(t *testing.T) {
	actual := formatChannels(&probeChannelRegistry{}, "150033 1.1.1.1 ", "150035 1.1.1.3 20", "150037 1.1.2.1 120", "150039 1.1.2.3 85")
	must.Equal(t, actual, "arterial_mean=20 arterial_mean_2=85 arterial_systolic=<nil> arterial_systolic_2=120")
}

func TestAssignChannels_ProbeKeepsItsChannelAloneAndAfterRestart(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		const second = "150344 1.2.2.1 39"
		registry := &probeChannelRegistry{}
		must.Equal(t, formatChannels(registry, "150344 1.2.1.1 37", second), "temperature=37 temperature_2=39")
		must.Equal(t, formatChannels(registry, second), "temperature_2=39")
		must.NoError(t, registry.flush(t.Context(), db))

		restarted := &probeChannelRegistry{}
		restarted.setChannels("a", must.Get(probeChannelRecords.GetOrZero(t.Context(), db, "a")).ChannelsByProbeID)
		must.Equal(t, formatChannels(restarted, second), "temperature_2=39")
		must.Equal(t, formatChannels(restarted, second, "150344 1.2.3.1 36"), "temperature=36 temperature_2=39")
	})
}
