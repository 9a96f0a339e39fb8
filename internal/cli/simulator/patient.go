package simulator

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A Scenario is a scripted event that happens to a simulated patient in the first minutes of a run,
// and repeats every 20 minutes.
type Scenario int

// These are the scenarios that can be assigned to Patient.Scenario. ScenarioStable is the default.
const (
	ScenarioStable        Scenario = iota // stays within the default alert limits
	ScenarioDeterioration                 // becomes septic over three minutes, and later recovers
	ScenarioProbeOff                      // loses the oximeter's probe for a while
	ScenarioOffline                       // is offline for four minutes, then sends the buffered readings
	ScenarioArrhythmia                    // has a minute of ventricular tachycardia
	ScenarioLowBattery                    // has a monitor whose battery runs down, with ProfileChildren
)

const scenarioRepeatInterval = 20 * time.Minute

// A Patient is a synthetic person. As a [ReadingSource], it generates readings until the run ends.
type Patient struct {
	MRN        string
	FamilyName string
	GivenName  string
	BirthDate  string // in the form YYYY-MM-DD
	Scenario   Scenario

	seed          uint64
	profile       Profile
	childBaseline *childBaseline // nil for an adult
}

var (
	familyNames = strings.Fields(`Abara Almeida Andersen Baptiste Bianchi Brennan Castillo Chowdhury Demir Dubois
		Eriksen Farouk Fraser García Haddad Hartley Ivanova Jensen Kamara Kowalski Lindqvist MacLeod Mensah Müller
		Nakamura Nguyen Novak O'Connell Okafor Patel Petrov Quinn Rahman Rossi Santos Tanaka Thornton Varga Whitfield Zhang`)
	givenNames = strings.Fields(`Ada Ahmed Amara Anders Beatriz Callum Chen Clara Daniel Dorothy Elena Emeka Farah
		Felix Grace Hana Hugo Imran Ingrid Joan José Kenji Leila Lucas Margaret Mateo Nadia Noor Oliver Priya Rosa
		Samuel Sofia Tomasz Uma Victor Walter Yusuf Zoë`)
)

// NewPatient deterministically generates the synthetic patient with index n for seed. Each pair of
// seed and n gives a different medical record number.
func NewPatient(seed uint64, n int) Patient {
	random := rand.New(rand.NewPCG(seed, uint64(n)))
	return Patient{
		MRN:        fmt.Sprintf("SIM%d-%05d", seed, n),
		FamilyName: familyNames[random.IntN(len(familyNames))],
		GivenName:  givenNames[random.IntN(len(givenNames))],
		BirthDate:  time.Date(1935, time.January, 1+random.IntN(60*365), 0, 0, 0, 0, time.UTC).Format(time.DateOnly),
		seed:       random.Uint64(),
	}
}

// computeNoise returns a pseudorandom number from -1 to 1 that depends only on p's seed, key and
// sampleIndex. It is stateless, so values can be computed in any order.
func (p Patient) computeNoise(key string, sampleIndex int64) float64 {
	h := fnv.New64a()
	h.Write([]byte(key))
	return float64(rand.NewPCG(p.seed^h.Sum64(), uint64(sampleIndex)).Uint64())/(1<<63) - 1
}

// computeSmoothNoise returns a value from -1 to 1 for the simulated time elapsed, by interpolating
// between computeNoise samples for key that are period apart.
func (p Patient) computeSmoothNoise(key string, elapsed, period time.Duration) float64 {
	position := float64(elapsed) / float64(period)
	n := math.Floor(position)
	from, to := p.computeNoise(key, int64(n)), p.computeNoise(key, int64(n)+1)
	return from + (to-from)*(1-math.Cos((position-n)*math.Pi))/2
}

// A measureGeneratorParams holds the parameters from which one measure's values are generated. Each
// field except mean is a maximum deviation from mean.
type measureGeneratorParams struct {
	mean                    float64
	betweenPatientAmplitude float64 // variation between patients
	activityAmplitude       float64 // from waking and effort, correlated across measures
	shortTermAmplitude      float64 // variation from minute to minute
	peakSepsisOffset        float64
}

const pulsePressureMeasureName = "pulse_pressure"

var generatorParamsByMeasure = map[string]measureGeneratorParams{
	vitals.HeartRate:         {76, 12, 8, 4, 72},
	vitals.RespiratoryRate:   {16, 2, 1.5, 1.5, 14},
	vitals.SpO2:              {97.3, 1.2, -0.5, 0.9, -10},
	vitals.Temperature:       {36.8, 0.3, 0.25, 0.1, 2},
	vitals.Systolic:          {126, 12, 8, 5, -44},
	pulsePressureMeasureName: {48, 7, 3, 3, -14},
	vitals.CVP:               {8, 2, 1, 1, -4},
	vitals.EtCO2:             {37, 3, 1, 1.5, -8},
	vitals.FiO2:              {40, 10, 0, 0, 20},
	vitals.PEEP:              {7, 2, 0, 0, 0},
	vitals.PeakPressure:      {21, 3, 1, 1, 4},
	vitals.TidalVolume:       {450, 50, 10, 15, 0},
}

func (p Patient) computeMeasureValue(measure string, elapsed time.Duration) float64 {
	s := p.getGeneratorParams(measure)
	return s.mean + s.betweenPatientAmplitude*p.computeNoise("usual "+measure, 0) + s.activityAmplitude*p.computeSmoothNoise("arousal", elapsed, 50*time.Minute) +
		s.shortTermAmplitude*p.computeSmoothNoise(measure, elapsed, 40*time.Second) + s.peakSepsisOffset*p.computeSepsisSeverity(elapsed)
}

// computeSepsisSeverity returns the severity of p's sepsis, from 0 to 1, at the simulated time
// elapsed. The severity rises and then falls in ScenarioDeterioration, and is 0 in other scenarios.
func (p Patient) computeSepsisSeverity(elapsed time.Duration) float64 {
	if p.Scenario != ScenarioDeterioration {
		return 0
	}
	minutes := (elapsed % scenarioRepeatInterval).Minutes()
	return max(0, min(1, minutes/3, (16-minutes)/4))
}

func (p Patient) isInScenarioWindow(scenario Scenario, elapsed, from, to time.Duration) bool {
	return p.Scenario == scenario && from <= elapsed%scenarioRepeatInterval && elapsed%scenarioRepeatInterval < to
}

func (p Patient) isProbeOff(elapsed time.Duration) bool {
	return p.isInScenarioWindow(ScenarioProbeOff, elapsed, 45*time.Second, 4*time.Minute)
}

func (p Patient) isOffline(elapsed time.Duration) bool {
	return p.isInScenarioWindow(ScenarioOffline, elapsed, 30*time.Second, 270*time.Second)
}

// generateMeasureValues returns p's value for each of measures at the simulated time elapsed, which
// is relative to the start of the run and negative for history.
func (p Patient) generateMeasureValues(elapsed time.Duration, measures []string) map[string]float64 {
	values := make(map[string]float64, len(measures))
	for _, name := range measures {
		level := p.computeMeasureValue(name, elapsed)
		values[name] = math.Round(level)
		switch {
		case name == vitals.Temperature:
			values[name] = math.Round(level*10) / 10
		case name == vitals.HeartRate && p.hasArrhythmia(elapsed):
			values[name] += 105
		case name == vitals.Systolic:
			pulse := p.computeMeasureValue(pulsePressureMeasureName, elapsed)
			values[vitals.Diastolic] = math.Round(level - pulse)
			values[vitals.MeanPressure] = math.Round(level - pulse*2/3)
		case name == vitals.SpO2 && p.isProbeOff(elapsed):
			values[name] = math.NaN()
		}
	}
	return values
}
