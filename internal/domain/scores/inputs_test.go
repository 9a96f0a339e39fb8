package scores

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// newContinuousInput returns a continuously measured Input that goes stale 3 minutes after
// measuredAt.
func newContinuousInput(parameter Parameter, measure string, value float64, measuredAt vitals.Time) Input {
	staleAt := measuredAt.Add(3 * time.Minute)
	return Input{Parameter: parameter, Measure: measure, Value: value, MeasuredAt: measuredAt, StaleAt: staleAt, ReplaceableFromTime: staleAt}
}

func TestCalculate_WorseOfManualAndDeviceValueFor15Minutes(t *testing.T) {
	for _, c := range []struct {
		manual, device float64
		offset         time.Duration // the device value's time minus the manual value's
		expected       int
	}{
		{28, 18, ManualOverlapDuration - time.Second, 3},
		{28, 18, ManualOverlapDuration, 0},
		{16, 22, time.Minute, 2},
		{16, 22, -time.Minute, 2},
		{16, 22, -3 * time.Minute, 0},
	} {
		p := newAdultPatient(map[Parameter]float64{ParameterRespiration: c.manual})
		p.Inputs = append(p.Inputs, newContinuousInput(ParameterRespiration, vitals.RespiratoryRate, c.device, testTime.Add(c.offset)))
		if s := Calculate(p, testTime.Add(max(0, c.offset))); s.TotalPoints != c.expected || len(s.MissingParameters) != 0 {
			t.Errorf("%+v: got %+v", c, s)
		}
	}
}

func TestCalculate_UnscoredPatientStillHasFlagsAndDueTime(t *testing.T) {
	for _, c := range []struct {
		birthDate string
		changes   map[Parameter]float64
		expected  string
	}{
		{"", nil, `unknown_age "" false 4h0m0s`},
		{"", map[Parameter]float64{ParameterConsciousness: 1, ParameterOxygen: 1}, `unknown_age "unspecified" true 1h0m0s`},
	} {
		p := newAdultPatient(c.changes)
		p.Selection = selectTableByBirthDate(c.birthDate, false)
		s := Calculate(p, testTime)
		if actual := fmt.Sprintf("%s %q %t %s", s.NotApplicableReason, s.ImpairedConsciousnessLevel, s.IsOnOxygen, s.NextObservationDueAt.Sub(testTime)); actual != c.expected {
			t.Errorf("got %s, expected %s", actual, c.expected)
		}
		if s.TotalPoints != 0 || len(s.ParameterScores) != 0 || s.IsOverdue(testTime) || !Calculate(p, s.NextObservationDueAt+1).IsOverdue(s.NextObservationDueAt+1) {
			t.Errorf("%s: got %+v", c.expected, s)
		}
	}
	if !Calculate(Patient{Selection: selectTableByBirthDate("", false)}, testTime).IsOverdue(testTime) {
		t.Error("a patient with no birth date and no observations is not overdue")
	}
}

func TestIsOverdue_TrueUntilEveryParameterIsObserved(t *testing.T) {
	for i, parameter := range news2Parameters {
		p := newAdultPatient(nil)
		p.Inputs = slices.Delete(p.Inputs, i, i+1)
		if !Calculate(p, testTime).IsOverdue(testTime) {
			t.Errorf("not overdue without %s", parameter)
		}
	}
}

// generateRandomTable returns a valid table with random points, triggers and intervals, which need
// not grow with the distance from a normal value.
func generateRandomTable(random *rand.Rand) *Table {
	table := &Table{ID: "random", Definition: Definition{Name: "Random"}}
	interval := 720
	for i, risk := range []Risk{RiskLow, RiskLowMedium, RiskMedium, RiskHigh, RiskEmergency} {
		interval = interval/2 + random.IntN(interval/2)
		table.Levels = append(table.Levels, Level{Risk: risk, MinTotal: new(i * 6), IntervalMinutes: interval})
	}
	for i, row := range []*Table{NEWS2, PEWS}[random.IntN(2)].Rows {
		row.IsOptional = i > 0 && random.IntN(8) == 0
		row.Scales = slices.Clone(row.Scales)
		for j := range row.Scales {
			bands := slices.Clone(row.Scales[j].Bands)
			for k := range bands {
				bands[k].Points = random.IntN(4)
				bands[k].TriggerRisk = ""
				if random.IntN(8) == 0 {
					bands[k].TriggerRisk = table.Levels[random.IntN(len(table.Levels))].Risk
				}
			}
			row.Scales[j].Bands = bands
		}
		table.Rows = append(table.Rows, row)
	}
	return table
}

// generateRandomPatient returns a patient with a manual input, and up to three from devices, for
// most parameters of table.
func generateRandomPatient(random *rand.Rand, table *Table) Patient {
	values := map[Parameter][]float64{
		ParameterRespiration: {16, 10, 22, 28}, ParameterSpO2: {98, 94, 92, 78}, ParameterSystolic: {120, 105, 95, 80},
		ParameterPulse: {70, 95, 128, 140}, ParameterTemperature: {37, 38.5, 39.5, 34}, ParameterCapillaryRefill: {1, 4},
	}
	p := Patient{Selection: Selection{Table: table, AgeYears: random.IntN(16)}, UsesSpO2Scale2: random.IntN(4) == 0}
	for _, row := range table.Rows {
		parameter := row.Parameter
		for source := range 4 {
			inputAge := time.Duration(random.IntN(5)) * []time.Duration{20 * time.Second, 5 * time.Minute, time.Hour}[random.IntN(3)]
			in := newContinuousInput(parameter, string(parameter), 0, testTime.Add(-inputAge))
			if categories := parameter.ListCategories(); categories != nil {
				index := random.IntN(len(categories)) * random.IntN(2)
				in.Category = categories[index]
				in.Value = float64(min(index, 1))
			} else {
				in.Value = values[parameter][random.IntN(len(values[parameter]))]
			}
			switch {
			case source == 0:
				in = Input{Parameter: parameter, Value: in.Value, Category: in.Category, MeasuredAt: in.MeasuredAt, StaleAt: vitals.Forever}
			case parameter.isFinding() || random.IntN(2) == 0:
				continue
			case parameter == ParameterPulse && source == 1:
				in.Measure = vitals.HeartRate
			case parameter == ParameterSystolic || parameter == ParameterTemperature:
				in.ReplaceableFromTime = 0
			}
			if random.IntN(20) > 0 {
				p.Inputs = append(p.Inputs, in)
			}
		}
	}
	return p
}

func getParameterPoints(s Score, parameter Parameter) int {
	if i := slices.IndexFunc(s.ParameterScores, func(part ParameterScore) bool { return part.Parameter == parameter }); i >= 0 {
		return s.ParameterScores[i].Points
	}
	return 0
}

// The test simulates data loss in two ways: a device reports no value, or time passes with no new
// reading.
func TestCalculate_LosingDataNeverImprovesScore(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		table := []*Table{NEWS2, PEWS, generateRandomTable(random)}[seed%3]
		p := generateRandomPatient(random, table)
		at := testTime
		before := Calculate(p, at)
		for range 8 {
			at = at.Add([]time.Duration{time.Second, time.Minute, 20 * time.Minute, 3 * time.Hour}[random.IntN(4)])
			if in := &p.Inputs[random.IntN(len(p.Inputs))]; !in.isManuallyEntered() {
				in.StaleAt = min(in.StaleAt, at)
				in.ReplaceableFromTime = min(in.ReplaceableFromTime, at)
			}
			after := Calculate(p, at)
			noBetter := after.LastKnownTotal >= before.LastKnownTotal && after.LastKnownRisk.Rank() >= before.LastKnownRisk.Rank() &&
				(before.NextObservationDueAt == 0 || after.NextObservationDueAt != 0 && after.NextObservationDueAt <= before.NextObservationDueAt) &&
				(len(after.MissingParameters) > 0 || after.TotalPoints == after.LastKnownTotal && after.Risk == after.LastKnownRisk)
			for _, parameter := range after.Parameters {
				missing := slices.Contains(after.MissingParameters, parameter)
				scaleUnknown := parameter == ParameterSpO2 && p.UsesSpO2Scale2 && slices.Contains(after.MissingParameters, ParameterOxygen)
				if getParameterPoints(after, parameter) < getParameterPoints(before, parameter) && !missing && !scaleUnknown {
					noBetter = false
				}
			}
			if !noBetter {
				t.Fatalf("seed %d: losing data improved\n%+v\nto\n%+v", seed, before, after)
			}
			before = after
		}
	}
}

func TestCalculate_ScoresFresherOfCuffAndArterialPressure(t *testing.T) {
	for _, c := range []struct {
		arterialOffset time.Duration // the arterial value's time minus the cuff's
		expected       string
	}{{time.Second, "arterial_systolic"}, {-5 * time.Minute, "systolic"}} {
		cuff := Input{Parameter: ParameterSystolic, Measure: vitals.Systolic, Value: 105, MeasuredAt: testTime, StaleAt: vitals.Forever}
		arterial := newContinuousInput(GetMeasureParameter(vitals.ArterialSystolic), vitals.ArterialSystolic, 120, testTime.Add(c.arterialOffset))
		s := Calculate(Patient{Selection: Selection{Table: NEWS2}, Inputs: []Input{cuff, arterial}}, testTime+1000)
		if len(s.ParameterScores) != 1 || s.ParameterScores[0].MeasureName != c.expected {
			t.Errorf("%+v: got %+v", c, s.ParameterScores)
		}
	}
}
