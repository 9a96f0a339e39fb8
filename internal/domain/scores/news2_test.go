package scores

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
)

var testTime = vitals.FromTime(time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC))

var news2Parameters = []Parameter{"respiratory_rate", "spo2", "oxygen", "systolic", "pulse", "consciousness", "temperature"}

func selectTableByBirthDate(birthDate string, isPregnant bool, preferred ...*Table) Selection {
	return SelectTable(age.Calculate(birthDate, testTime, time.UTC), isPregnant, preferred...)
}

// newAdultPatient returns an adult whose spot checks, measured at testTime, are normal except for
// valueOverrides.
func newAdultPatient(valueOverrides map[Parameter]float64) Patient {
	p := Patient{Selection: selectTableByBirthDate("1950-01-01", false)}
	normal := map[Parameter]float64{ParameterRespiration: 16, ParameterSpO2: 98, ParameterOxygen: 0, ParameterSystolic: 120, ParameterPulse: 70, ParameterConsciousness: 0, ParameterTemperature: 37}
	maps.Copy(normal, valueOverrides)
	for _, parameter := range news2Parameters {
		p.Inputs = append(p.Inputs, Input{Parameter: parameter, Value: normal[parameter], MeasuredAt: testTime, StaleAt: vitals.Forever})
	}
	return p
}

func TestCalculate_MatchesPublishedCases(t *testing.T) {
	text, err := os.ReadFile(testenv.FindDataSet(t, "news2/NEWS2.v1.test.yml"))
	if err != nil {
		t.Fatal(err)
	}
	cases := strings.Split(string(text), "- id:")[1:]
	if len(cases) != 19 {
		t.Fatalf("found %d cases", len(cases))
	}
	for i, c := range cases {
		number := func(code string) float64 {
			n, _ := strconv.ParseFloat(regexp.MustCompile(code + `\|[^:]*: ([\d.]+)`).FindStringSubmatch(c)[1], 64)
			return n
		}
		p := newAdultPatient(map[Parameter]float64{
			ParameterSystolic: number("gt0005"), ParameterSpO2: number("gt0007"), ParameterPulse: number("gt0009"), ParameterTemperature: number("gt0011"),
			ParameterRespiration: number("gt0015"), ParameterOxygen: min(number("gt0016"), 1), ParameterConsciousness: min(number("gt0017"), 1),
		})
		p.UsesSpO2Scale2 = number("gt0013") != 0
		total, risk := int(number("gt0019")), []Risk{RiskLow, RiskLowMedium, RiskMedium, RiskHigh}[int(number("gt0021"))]
		if got := Calculate(p, testTime); got.TotalPoints != total || got.Risk != risk || len(got.MissingParameters) != 0 {
			t.Errorf("case %d: got %+v, expected %d, %s", i+1, got, total, risk)
		}
	}
}

func TestScoreInput_ScoresEveryNEWS2BandEdge(t *testing.T) {
	for _, c := range []struct {
		parameter        Parameter
		scale2, onOxygen bool
		expected         map[float64]int
	}{
		{parameter: ParameterRespiration, expected: map[float64]int{0: 3, 8: 3, 8.4: 3, 8.5: 1, 9: 1, 11: 1, 12: 0, 20: 0, 21: 2, 24: 2, 25: 3}},
		{parameter: ParameterSpO2, expected: map[float64]int{91: 3, 92: 2, 93: 2, 94: 1, 95: 1, 96: 0, 100: 0}},
		{parameter: ParameterSpO2, onOxygen: true, expected: map[float64]int{91: 3, 96: 0, 100: 0}},
		{parameter: ParameterSpO2, scale2: true, expected: map[float64]int{83: 3, 84: 2, 85: 2, 86: 1, 87: 1, 88: 0, 92: 0, 93: 0, 100: 0}},
		{parameter: ParameterSpO2, scale2: true, onOxygen: true, expected: map[float64]int{83: 3, 84: 2, 85: 2, 86: 1, 87: 1, 88: 0, 92: 0, 93: 1, 94: 1, 95: 2, 96: 2, 97: 3}},
		{parameter: ParameterSystolic, expected: map[float64]int{90: 3, 91: 2, 100: 2, 101: 1, 110: 1, 111: 0, 219: 0, 220: 3}},
		{parameter: ParameterPulse, expected: map[float64]int{0: 3, 40: 3, 41: 1, 50: 1, 51: 0, 90: 0, 91: 1, 110: 1, 111: 2, 130: 2, 131: 3}},
		{parameter: ParameterTemperature, expected: map[float64]int{35: 3, 35.1: 1, 36: 1, 36.1: 0, 38: 0, 38.04: 0, (100.5 - 32) / 1.8: 1, 38.1: 1, 39: 1, 39.1: 2}},
		{parameter: ParameterOxygen, expected: map[float64]int{0: 0, 1: 2}},
		{parameter: ParameterConsciousness, expected: map[float64]int{0: 0, 1: 3}},
	} {
		for value, expected := range c.expected {
			p := Patient{Selection: Selection{Table: NEWS2}, UsesSpO2Scale2: c.scale2}
			if got := p.scoreInput(&NEWS2.Rows[NEWS2.findRowIndex(c.parameter)], &Input{Value: value}, c.onOxygen).points; got != expected {
				t.Errorf("%s of %v (scale 2 %t, oxygen %t) scores %d, expected %d", c.parameter, value, c.scale2, c.onOxygen, got, expected)
			}
		}
	}
}

func TestCalculate_TotalDeterminesRiskAndInterval(t *testing.T) {
	for expected, changes := range map[string]map[Parameter]float64{
		"0 low 12h0m0s":       nil,
		"1 low 4h0m0s":        {ParameterPulse: 95},
		"4 low 4h0m0s":        {ParameterPulse: 115, ParameterOxygen: 1},
		"3 low-medium 1h0m0s": {ParameterPulse: 135},
		"5 medium 1h0m0s":     {ParameterPulse: 135, ParameterOxygen: 1},
		"6 medium 1h0m0s":     {ParameterPulse: 135, ParameterConsciousness: 1},
		"7 high 1h0m0s":       {ParameterPulse: 115, ParameterConsciousness: 1, ParameterOxygen: 1},
	} {
		p := newAdultPatient(changes)
		s := Calculate(p, testTime)
		if got := fmt.Sprint(s.TotalPoints, " ", s.Risk, " ", s.NextObservationDueAt.Sub(testTime)); got != expected {
			t.Errorf("got %s, expected %s", got, expected)
		}
		if later := Calculate(p, s.NextObservationDueAt+1); len(later.MissingParameters) != len(news2Parameters) || later.NextObservationDueAt != s.NextObservationDueAt {
			t.Errorf("%s: once overdue, got %+v", expected, later)
		}
	}
}

func TestCalculate_ListsMissingOrStaleInputWithoutScoringIt(t *testing.T) {
	p := newAdultPatient(map[Parameter]float64{ParameterPulse: 115})
	p.Inputs = slices.DeleteFunc(p.Inputs, func(in Input) bool { return in.Parameter == ParameterOxygen || in.Parameter == ParameterSpO2 })
	p.Inputs = append(p.Inputs, Input{Parameter: ParameterSpO2, Value: 98, MeasuredAt: testTime.Add(-3 * time.Minute), StaleAt: testTime})
	if s := Calculate(p, testTime); fmt.Sprint(s.TotalPoints, s.MissingParameters, len(s.ParameterScores)) != "2 [spo2 oxygen] 5" {
		t.Errorf("got %+v", s)
	}
}

func TestSelectTable_PrefersFirstTableThatApplies(t *testing.T) {
	maternity := &Table{ID: "maternity", Definition: Definition{Pregnancy: PregnancyRequired, Rows: NEWS2.Rows, Levels: NEWS2.Levels}}
	anyAge := &Table{ID: "any", Definition: Definition{Rows: NEWS2.Rows, Levels: NEWS2.Levels}}
	byAge := &Table{ID: "by-age", Definition: Definition{Rows: PEWS.Rows, Levels: PEWS.Levels}}
	for _, c := range []struct {
		birthDate  string
		isPregnant bool
		preferred  []*Table
		expected   string // the table, why it does not apply, and why NEWS2 does not
	}{
		{"", false, nil, "news2,unknown_age,unknown_age"},
		{"2011-03-02", false, nil, "pews,,under_16"},
		{"2011-03-02", true, nil, "pews,,under_16"},
		{"2011-03-01", false, nil, "news2,,"},
		{"1999-01-01", true, nil, "news2,pregnant,pregnant"},
		{"1999-01-01", true, []*Table{nil, maternity}, "maternity,,pregnant"},
		{"1999-01-01", false, []*Table{maternity}, "news2,,"},
		{"2027-02-28", false, []*Table{maternity}, "pews,,under_16"},
		{"1999-01-01", false, []*Table{anyAge}, "any,,other_table"},
		{"1999-01-01", false, []*Table{NEWS2, anyAge}, "news2,,"},
		{"", false, []*Table{anyAge}, "any,,unknown_age"},
		{"", false, []*Table{byAge}, "news2,unknown_age,unknown_age"},
	} {
		selection := selectTableByBirthDate(c.birthDate, c.isPregnant, c.preferred...)
		score := Calculate(Patient{Selection: selection}, testTime)
		if actual := score.TableID + "," + score.NotApplicableReason + "," + selection.ConvertToNEWS2(&score).NotApplicableReason; actual != c.expected {
			t.Errorf("%+v: got %s", c, actual)
		}
	}
}
