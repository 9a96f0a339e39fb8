package scores

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// calculatePEWS returns the PEWS of a child aged years, whose inputs were all entered at testTime.
func calculatePEWS(years int, inputs ...Input) Score {
	for i := range inputs {
		inputs[i].MeasuredAt = testTime
		inputs[i].StaleAt = vitals.Forever
	}
	return Calculate(Patient{Selection: Selection{Table: PEWS, AgeYears: years}, Inputs: inputs}, testTime)
}

// The ranges are in the layout of the published chart, whose columns score 4, 2, 1, 0, 1, 2 and 4.
// A dot is a band that the chart does not have.
func TestCalculate_ScoresEveryPEWSBandEdge(t *testing.T) {
	for _, c := range []struct {
		parameter        Parameter
		youngest, oldest int
		ranges           string
	}{
		{"respiratory_rate", 0, 0, "0-9 10-19 20-29 30-49 50-59 60-69 70-150"},
		{"respiratory_rate", 1, 4, "0-9 10-19 . 20-39 40-49 50-59 60-150"},
		{"respiratory_rate", 5, 12, "0-9 10-14 15-19 20-24 25-39 40-49 50-150"},
		{"respiratory_rate", 13, 15, "0-9 . 10-14 15-24 25-29 30-39 40-150"},
		{"pulse", 0, 0, "0-79 80-89 90-109 110-149 150-169 170-179 180-300"},
		{"pulse", 1, 4, "0-59 60-69 70-89 90-139 140-149 150-169 170-300"},
		{"pulse", 5, 12, "0-59 60-69 70-79 80-119 120-139 140-159 160-300"},
		{"pulse", 13, 15, "0-49 50-59 60-69 70-99 100-119 120-129 130-300"},
		{"systolic", 0, 0, "0-49 50-59 60-69 70-89 90-99 100-109 110-300"},
		{"systolic", 1, 4, "0-49 50-59 60-79 80-99 100-119 120-129 130-300"},
		{"systolic", 5, 12, "0-69 70-79 80-89 90-109 110-119 120-129 130-300"},
		{"systolic", 13, 15, "0-79 80-89 90-99 100-119 120-129 130-139 140-300"},
		{"spo2", 0, 15, "1-91 . 92-94 95-100 . . ."},
		{"capillary_refill", 0, 15, ". . . 0-2 . 3-30 ."},
	} {
		for column, edges := range strings.Fields(c.ranges) {
			if edges == "." {
				continue
			}
			expected := []int{4, 2, 1, 0, 1, 2, 4}[column]
			for edge := range strings.SplitSeq(edges, "-") {
				for years := c.youngest; years <= c.oldest; years++ {
					if actual := calculatePEWS(years, Input{Parameter: c.parameter, Value: must.Get(strconv.ParseFloat(edge, 64))}).TotalPoints; actual != expected {
						t.Errorf("%s of %s at age %d scores %d, expected %d", c.parameter, edge, years, actual, expected)
					}
				}
			}
		}
	}
}

func TestCalculate_ScoresEveryPEWSOxygenEdge(t *testing.T) {
	for measure, expectedByAmount := range map[string]map[float64]int{
		"fio2":        {21: 0, 22: 1, 29: 1, 30: 2, 49: 2, 50: 4, 100: 4},
		"oxygen_flow": {0: 0, 0.001: 1, 1.99: 1, 2: 2, 5.99: 2, 6: 4, 15: 4},
	} {
		for amount, expected := range expectedByAmount {
			if actual := calculatePEWS(3, NewMeasureInput(measure, amount)).TotalPoints; actual != expected {
				t.Errorf("%s of %g scores %d, expected %d", measure, amount, actual, expected)
			}
		}
	}
}

func TestCalculate_ScoresEveryPEWSFindingAndTrigger(t *testing.T) {
	for finding, expected := range map[string]string{
		"oxygen air": "0 low 4h0m0s", "oxygen high_flow": "4 low 1h0m0s",
		"respiratory_distress none": "0 low 4h0m0s", "respiratory_distress mild": "1 low 1h0m0s",
		"respiratory_distress moderate": "2 low 1h0m0s", "respiratory_distress severe": "4 low 1h0m0s",
		"consciousness alert": "0 low 4h0m0s", "consciousness confusion": "0 high 30m0s", "consciousness voice": "0 high 30m0s",
		"consciousness pain": "0 emergency 15m0s", "consciousness unresponsive": "0 emergency 15m0s",
		"sepsis none": "0 low 4h0m0s", "sepsis suspected": "0 medium 30m0s", "sepsis shock": "0 high 30m0s",
		"clinician_concern none": "0 low 4h0m0s", "clinician_concern low": "0 low 1h0m0s", "clinician_concern medium": "0 medium 30m0s",
		"clinician_concern high": "0 high 30m0s", "clinician_concern emergency": "0 emergency 15m0s",
		"carer_concern none": "0 low 4h0m0s", "carer_concern low": "0 low 1h0m0s", "carer_concern medium": "0 medium 30m0s",
		"carer_concern high": "0 high 30m0s", "carer_concern emergency": "0 emergency 15m0s",
	} {
		parameter, category, _ := strings.Cut(finding, " ")
		s := calculatePEWS(3, Input{Parameter: Parameter(parameter), Category: category}, Input{Parameter: "spo2", Value: 99}, Input{Parameter: "temperature", Value: 40})
		if actual := fmt.Sprint(s.TotalPoints, " ", s.Risk, " ", s.NextObservationDueAt.Sub(testTime)); actual != expected {
			t.Errorf("%s: got %s, expected %s", finding, actual, expected)
		}
		if slices.Contains(s.MissingParameters, ParameterSepsis) {
			t.Errorf("%s: an optional row is missing", finding)
		}
	}
}

func TestFindLevel_PEWSTakesHigherOfTotalAndTrigger(t *testing.T) {
	for _, c := range []struct {
		totals   []int
		trigger  Risk
		expected string
	}{
		{[]int{1, 4}, "", "low 60"},
		{[]int{5, 8}, "", "medium 30"},
		{[]int{9, 12}, "", "high 30"},
		{[]int{13, 26}, "", "emergency 15"},
		{[]int{0, 8, 12}, RiskHigh, "high 30"},
		{[]int{13}, RiskMedium, "emergency 15"},
	} {
		for _, total := range c.totals {
			if level := PEWS.findLevel(total, c.trigger); fmt.Sprint(level.Risk, " ", level.IntervalMinutes) != c.expected {
				t.Errorf("a total of %d with the trigger %q gives %+v, expected %s", total, c.trigger, level, c.expected)
			}
		}
	}
}

func TestCalculate_VentilatorRaisesButNeverLowersRecordedOxygen(t *testing.T) {
	for _, c := range []struct {
		category string
		fio2     float64
		expected int
	}{{OxygenHighFlow, 21, 4}, {OxygenNone, 40, 2}} {
		now := testTime.Add(20 * time.Minute)
		ventilator := NewMeasureInput(vitals.FiO2, c.fio2)
		ventilator.Measure = vitals.FiO2
		ventilator.MeasuredAt = now
		ventilator.StaleAt = vitals.Forever
		round := Input{Parameter: ParameterOxygen, Category: c.category, MeasuredAt: testTime, StaleAt: vitals.Forever}
		if s := Calculate(Patient{Selection: Selection{Table: PEWS}, Inputs: []Input{round, ventilator}}, now); s.TotalPoints != c.expected {
			t.Errorf("%+v: got %d", c, s.TotalPoints)
		}
	}
	if (Selection{Table: NEWS2}).ScoresMeasure(vitals.FiO2) || !(Selection{Table: PEWS}).ScoresMeasure(vitals.FiO2) {
		t.Error("fio2 must be an input of PEWS, and not of NEWS2")
	}
}
