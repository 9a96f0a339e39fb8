package scores

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const validDefinitionJSON = `{"name": "Example", "rows": [
	{"parameter": "temperature", "scales": [{"decimals": 1, "bands": [{"min": 38, "points": 2}, {"max": 35.9, "points": 2}, {"min": 36, "max": 37.9, "points": 0}]}]},
	{"parameter": "sepsis", "scales": [{"bands": [{"category": "none"}, {"category": "suspected", "trigger": "medium"}, {"category": "shock"}]}]},
	{"parameter": "pulse", "scales": [{"under_age": 5, "bands": [{"points": 0}]}, {"from_age": 5, "bands": [{"points": 1}]}]}
], "levels": [
	{"risk": "low", "from_total": 0, "interval_minutes": 240}, {"risk": "medium", "from_total": 2, "interval_minutes": 60}, {"risk": "high", "from_total": 4, "interval_minutes": 30}
]}`

func isBuiltInMeasure(name string) bool { return vitals.BuiltinCatalog.Find(name) != nil }

func TestValidate_AcceptsBuiltInTables(t *testing.T) {
	for _, table := range BuiltInTables {
		var definition Definition // a copy, because Validate sorts the bands
		must.NoError(t, json.Unmarshal(must.Get(json.Marshal(table)), &definition))
		must.NoError(t, definition.Validate(isBuiltInMeasure))
	}
}

func TestValidate_NamesTheFault(t *testing.T) {
	for _, c := range []struct{ old, replacement, expected string }{
		{"", "", ""},
		{`"max": 37.9`, `"max": 37.5`, "temperature: there is a gap, because no band covers 37.6–37.9"},
		{`"max": 35.9`, `"max": 35.8`, "no band covers 35.9"},
		{`"max": 35.9`, `"min": 30, "max": 35.9`, "no band covers ≤29.9"},
		{`"min": 38`, `"min": 38, "max": 42`, "no band covers ≥42.1"},
		{`"max": 37.9`, `"max": 38`, "temperature: there is an overlap, because two bands cover 38.0"},
		{`"min": 36, `, ``, "two bands cover ≤35.9"},
		{`"max": 37.9`, `"max": 37.95`, "at most 1 decimals"},
		{`"max": 37.9`, `"max": 30`, "a min that is at most its max"},
		{`, {"category": "shock"}`, ``, "sepsis: there is a gap, because no band covers shock"},
		{`{"category": "shock"}`, `{"category": "none"}`, "two bands cover none"},
		{`"shock"`, `"severe"`, "one of the categories"},
		{`"from_age": 5`, `"from_age": 7`, "pulse: no scale covers the age of 5"},
		{`"from_age": 5`, `"from_age": 4`, "pulse: more than one scale covers the age of 4"},
		{`"from_age": 5`, `"from_age": 5, "under_age": 5`, "from_age less than under_age"},
		{`"from_age": 5`, `"variant": "oxygen_flow"`, "pulse has no variant"},
		{`"pulse"`, `"temperature"`, "temperature has two rows"},
		{`"pulse"`, `"heart_rate"`, "scored by the row for pulse"},
		{`"pulse"`, `"mood"`, "neither a measure nor a finding"},
		{`"points": 1`, `"points": -1`, "pulse from age 5: points must be"},
		{`"trigger": "medium"`, `"trigger": "emergency"`, "no level has the risk"},
		{`"interval_minutes": 30`, `"interval_minutes": 61`, "level 3: the interval"},
		{`"from_total": 4`, `"from_total": 2`, "level 3: the total must be from 3"},
		{`"from_total": 0`, `"from_total": 1`, "the first level"},
		{`"risk": "high"`, `"risk": "emergency"`, "a medium and a high one"},
		{`"Example"`, `"Thirteen long"`, "a name of up to 12"},
	} {
		var definition Definition
		must.NoError(t, json.Unmarshal([]byte(strings.Replace(validDefinitionJSON, c.old, c.replacement, 1)), &definition))
		err := definition.Validate(isBuiltInMeasure)
		if c.expected == "" && err != nil || c.expected != "" && (!apperr.Invalid.Is(err) || !strings.Contains(err.Error(), c.expected)) {
			t.Errorf("with %s: got %v, expected %q", c.replacement, err, c.expected)
		}
	}
}

// FuzzValidate checks that Calculate scores every value on every table that Validate accepts.
func FuzzValidate(f *testing.F) {
	f.Add([]byte(validDefinitionJSON), 37.94, uint8(5))
	for _, table := range BuiltInTables {
		f.Add(must.Get(json.Marshal(table)), -1e300, uint8(table.FromYears))
	}
	f.Fuzz(func(t *testing.T, text []byte, value float64, years uint8) {
		var table Table
		if json.Unmarshal(text, &table) != nil || table.Validate(isBuiltInMeasure) != nil || years > maxAgeYears || !table.containsYears(int(years)) {
			return
		}
		p := Patient{Selection: Selection{Table: &table, AgeYears: int(years)}}
		for _, row := range table.Rows {
			in := Input{Parameter: row.Parameter, MeasuredAt: testTime, StaleAt: vitals.Forever}
			if row.Parameter.ListCategories() == nil {
				in.Value = value
			}
			p.Inputs = append(p.Inputs, in)
		}
		if s := Calculate(p, testTime); len(s.ParameterScores) != len(table.Rows) || s.Risk.Rank() == 0 {
			t.Errorf("got %+v", s)
		}
	})
}
