package simulator

import (
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// generateMinute returns, by signal, the values of a minute of traces that begins 10 seconds after
// changes are applied to a healthy patient's numbers.
func generateMinute(changes map[string]float64) map[string][]float64 {
	values := map[string]float64{vitals.HeartRate: 72, vitals.RespiratoryRate: 15, vitals.SpO2: 97, vitals.Systolic: 120, vitals.Diastolic: 80}
	generator := newTraceGenerator(intensiveCareTraces, 1)
	generator.generateSecond(time.Time{}, values, false)
	maps.Copy(values, changes)
	valuesByName := map[string][]float64{}
	for second := range 70 {
		for _, w := range generator.generateSecond(time.Time{}, values, false) {
			for _, sample := range w.Samples {
				if second >= 10 && sample != device.NoSample {
					valuesByName[w.Name] = append(valuesByName[w.Name], float64(sample)*w.Scale)
				}
			}
		}
	}
	return valuesByName
}

// countCycles returns how often values rises above high after having been below low.
func countCycles(values []float64, low, high float64) (count float64) {
	wasLow := false
	for _, value := range values {
		if wasLow && value > high {
			count++
		}
		wasLow = value < low || wasLow && value <= high
	}
	return count
}

func requireNear(t *testing.T, description string, got, expected float64) {
	t.Helper()
	if math.Abs(got-expected) > 1 {
		t.Errorf("%s is %v, expected %v", description, got, expected)
	}
}

func TestTraceGenerator_AgreesWithNumbers(t *testing.T) {
	for _, heartRate := range []float64{35, 72, 180} {
		traces := generateMinute(map[string]float64{vitals.HeartRate: heartRate, vitals.RespiratoryRate: 24, vitals.ArterialSystolic: 95, vitals.ArterialDiastolic: 50, vitals.EtCO2: 44})
		requireNear(t, "the number of R waves", countCycles(traces["ecg_ii"], 0.4, 0.7), heartRate)
		requireNear(t, "the number of pleth pulses", countCycles(traces["pleth"], 0.3, 0.7), heartRate)
		requireNear(t, "the number of breaths", countCycles(traces["resp"], 0.2, 0.8), 24)
		requireNear(t, "the number of capnograms", countCycles(traces["co2"], 5, 30), 24)
		requireNear(t, "the highest pressure", slices.Max(traces["abp"]), 95)
		requireNear(t, "the lowest pressure", slices.Min(traces["abp"]), 50)
		requireNear(t, "the end-tidal CO2", slices.Max(traces["co2"]), 44)
	}
}

func TestTraceGenerator_AsystoleAndApnoeaAreFlat(t *testing.T) {
	traces := generateMinute(map[string]float64{vitals.HeartRate: 0, vitals.RespiratoryRate: 0})
	for name, values := range traces {
		if amplitude := slices.Max(values) - slices.Min(values); amplitude > 0.06 {
			t.Errorf("%s has the amplitude %v", name, amplitude)
		}
	}
	requireNear(t, "the pressure", traces["abp"][0], arrestPressure)
}

func TestTraceGenerator_ProbeOffIsGap(t *testing.T) {
	traces := generateMinute(map[string]float64{vitals.SpO2: math.NaN()})
	must.Equal(t, []int{len(traces["pleth"]), len(traces["ecg_ii"])}, []int{0, 60 * traceStepRate})
}

func TestTraceGenerator_VentricularTachycardiaHasWideComplexes(t *testing.T) {
	countTallSamples := func(isVentricular bool) (count int) {
		generator := newTraceGenerator(basicTraces, 1)
		for range 10 {
			for _, sample := range generator.generateSecond(time.Time{}, map[string]float64{vitals.HeartRate: 180}, isVentricular)[0].Samples {
				if sample > 100 {
					count++
				}
			}
		}
		return count
	}
	if wide, narrow := countTallSamples(true), countTallSamples(false); wide < 3*narrow {
		t.Errorf("%d samples are above 0.5 mV in ventricular tachycardia, and %d in sinus rhythm", wide, narrow)
	}
}
