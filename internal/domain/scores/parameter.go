package scores

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A Parameter is what one row of a Table scores: a measure, under the measure's name, or a finding
// of an observation round.
type Parameter string

// The measures that the built-in tables score.
const (
	ParameterRespiration Parameter = vitals.RespiratoryRate
	ParameterSpO2        Parameter = vitals.SpO2
	ParameterSystolic    Parameter = vitals.Systolic
	ParameterPulse       Parameter = vitals.Pulse
	ParameterTemperature Parameter = vitals.Temperature
)

// The findings of an observation round.
const (
	ParameterOxygen              Parameter = "oxygen"
	ParameterConsciousness       Parameter = "consciousness"
	ParameterRespiratoryDistress Parameter = "respiratory_distress"
	ParameterCapillaryRefill     Parameter = "capillary_refill" // in seconds
	ParameterSepsis              Parameter = "sepsis"
	ParameterClinicianConcern    Parameter = "clinician_concern"
	ParameterCarerConcern        Parameter = "carer_concern"
)

// The categories of ParameterOxygen.
const (
	OxygenNone     = "air"
	OxygenGiven    = "oxygen"
	OxygenHighFlow = "high_flow" // also CPAP and BiPAP
)

// AirOxygenPercent is the oxygen concentration of room air.
const AirOxygenPercent = 21

var concernCategories = []string{"none", "low", "medium", "high", "emergency"}

// categoriesByParameter lists the values of each finding that is not a number. The first is normal.
var categoriesByParameter = map[Parameter][]string{
	ParameterOxygen:              {OxygenNone, OxygenGiven, OxygenHighFlow},
	ParameterConsciousness:       {"alert", "confusion", "voice", "pain", "unresponsive"},
	ParameterRespiratoryDistress: {"none", "mild", "moderate", "severe"},
	ParameterSepsis:              {"none", "suspected", "shock"},
	ParameterClinicianConcern:    concernCategories,
	ParameterCarerConcern:        concernCategories,
}

// ListCategories returns the values that p can have, the normal one first, or nil if p is a number.
// The result must not be modified.
func (p Parameter) ListCategories() []string { return categoriesByParameter[p] }

// HasCategory reports whether category is one of p.ListCategories.
func (p Parameter) HasCategory(category string) bool {
	return slices.Contains(p.ListCategories(), category)
}

func (p Parameter) isFinding() bool {
	return p == ParameterCapillaryRefill || p.ListCategories() != nil
}

// parameterByAlternativeMeasure holds the measures that are a further source of another parameter.
var parameterByAlternativeMeasure = map[string]Parameter{
	vitals.HeartRate:         ParameterPulse,
	vitals.ArterialSystolic:  ParameterSystolic,
	vitals.ArterialDiastolic: vitals.Diastolic,
	vitals.ArterialMean:      vitals.MeanPressure,
	vitals.FiO2:              ParameterOxygen,
	vitals.OxygenFlow:        ParameterOxygen,
}

// GetMeasureParameter returns the parameter of which measure is a source. It returns "" for a
// site's measure that has the name of a finding.
func GetMeasureParameter(measure string) Parameter {
	if parameter, ok := parameterByAlternativeMeasure[measure]; ok {
		return parameter
	}
	if Parameter(measure).isFinding() {
		return ""
	}
	return Parameter(measure)
}
