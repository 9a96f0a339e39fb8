package simulator

import (
	"math"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Profile is a kind of simulated patient and bedside monitor. The zero Profile is ProfileGeneral.
type Profile string

// The profiles, which are named as the tile layouts that suit them.
const (
	ProfileGeneral       Profile = "general"        // an adult with the five routine measures
	ProfileIntensiveCare Profile = "intensive_care" // a ventilated adult with arterial and venous lines
	ProfileChildren      Profile = "children"       // a child with a battery-powered monitor
)

// intensiveCareMeasures are the further measures that ProfileIntensiveCare reports with each heart rate.
var intensiveCareMeasures = []string{vitals.CVP, vitals.EtCO2, vitals.FiO2, vitals.PEEP, vitals.PeakPressure, vitals.TidalVolume}

// A childBaseline holds the means that differ from an adult's, for a well child of one age.
type childBaseline struct {
	ageInMonths    int
	meansByMeasure map[string]float64
}

// childBaselines holds one age from each band of PEWS.
var childBaselines = []childBaseline{
	{4, map[string]float64{vitals.HeartRate: 130, vitals.RespiratoryRate: 39, vitals.Systolic: 80, pulsePressureMeasureName: 32}},
	{34, map[string]float64{vitals.HeartRate: 112, vitals.RespiratoryRate: 28, vitals.Systolic: 90, pulsePressureMeasureName: 36}},
	{100, map[string]float64{vitals.HeartRate: 96, vitals.RespiratoryRate: 22, vitals.Systolic: 100, pulsePressureMeasureName: 38}},
	{172, map[string]float64{vitals.HeartRate: 84, vitals.RespiratoryRate: 19, vitals.Systolic: 110, pulsePressureMeasureName: 42}},
}

// childVariationScale narrows a child's variation, because the normal ranges are narrower than an adult's.
const childVariationScale = 0.4

// WithProfile returns p, the patient with index n on a ward, with profile. A child's birth date is
// relative to today.
func (p Patient) WithProfile(profile Profile, n int, today time.Time) Patient {
	p.profile = profile
	if profile == ProfileChildren {
		p.childBaseline = &childBaselines[n%len(childBaselines)]
		p.BirthDate = today.AddDate(0, -p.childBaseline.ageInMonths, -n%28).Format(time.DateOnly)
	}
	return p
}

// getGeneratorParams returns the parameters of measure for p's age.
func (p Patient) getGeneratorParams(measure string) measureGeneratorParams {
	params := generatorParamsByMeasure[measure]
	if p.childBaseline != nil && p.childBaseline.meansByMeasure[measure] != 0 {
		params.mean = p.childBaseline.meansByMeasure[measure]
		params.betweenPatientAmplitude *= childVariationScale
		params.activityAmplitude *= childVariationScale
		params.shortTermAmplitude *= childVariationScale
	}
	return params
}

// generateReading returns p's reading of measures for the simulated time elapsed, with the timestamp
// measuredAt. The profile's further measures, battery level and alarms accompany the heart rate.
func (p Patient) generateReading(measuredAt time.Time, elapsed time.Duration, measures []string) device.Reading {
	r := device.Reading{Time: measuredAt, Values: p.generateMeasureValues(elapsed, measures)}
	if _, hasHeartRate := r.Values[vitals.HeartRate]; !hasHeartRate || p.profile != ProfileIntensiveCare && p.profile != ProfileChildren {
		return r
	}
	if p.profile == ProfileIntensiveCare {
		p.addIntensiveCareValues(&r, elapsed)
	} else if elapsed >= 0 {
		r.Values["battery"] = p.computeBatteryPercent(elapsed)
	}
	if elapsed >= 0 {
		r.Alarms = p.listAlarms(elapsed)
	}
	return r
}

func (p Patient) addIntensiveCareValues(r *device.Reading, elapsed time.Duration) {
	for _, name := range intensiveCareMeasures {
		r.Values[name] = math.Round(p.computeMeasureValue(name, elapsed))
	}
	systolic := p.computeMeasureValue(vitals.Systolic, elapsed) + 3*p.computeSmoothNoise(vitals.ArterialSystolic, elapsed, 10*time.Second)
	pulsePressure := p.computeMeasureValue(pulsePressureMeasureName, elapsed)
	r.Values[vitals.ArterialSystolic] = math.Round(systolic)
	r.Values[vitals.ArterialDiastolic] = math.Round(systolic - pulsePressure)
	r.Values[vitals.ArterialMean] = math.Round(systolic - pulsePressure*2/3)
	r.Units = map[string]string{vitals.EtCO2: "mm[Hg]"}
}

// computeBatteryPercent returns a level that falls with time, and in ScenarioLowBattery is nearly 0.
func (p Patient) computeBatteryPercent(elapsed time.Duration) float64 {
	minutes := (elapsed % scenarioRepeatInterval).Minutes()
	if p.isInScenarioWindow(ScenarioLowBattery, elapsed, 0, 9*time.Minute) {
		return math.Round(11 - minutes)
	}
	return math.Round(80 + 15*p.computeNoise("battery", 0) - minutes/4)
}

func (p Patient) hasArrhythmia(elapsed time.Duration) bool {
	return p.isInScenarioWindow(ScenarioArrhythmia, elapsed, time.Minute, 2*time.Minute)
}

// listAlarms returns the alarms that are active on p's monitor at elapsed. It is never nil.
func (p Patient) listAlarms(elapsed time.Duration) []device.Alarm {
	switch {
	case p.hasArrhythmia(elapsed):
		isSilenced := p.isInScenarioWindow(ScenarioArrhythmia, elapsed, 90*time.Second, 2*time.Minute)
		return []device.Alarm{{Code: "ventricular_tachycardia", Text: "V-Tach", Priority: "high", IsSilenced: isSilenced}}
	case p.isProbeOff(elapsed):
		return []device.Alarm{{Code: "sensor_disconnected", Text: "SpO2 sensor off"}}
	}
	return []device.Alarm{}
}
