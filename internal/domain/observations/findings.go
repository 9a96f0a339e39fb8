package observations

import (
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// These constants are the highest findings that a round accepts.
const (
	maxCapillaryRefillSeconds = 30
	maxOxygenPercent          = 100
	maxOxygenFlow             = 100 // in L/min
)

// Findings are the observations that a nurse enters. An omitted field keeps its previous value.
type Findings struct {
	ConsciousnessLevel string `json:"consciousness,omitempty" enum:"alert,confusion,voice,pain,unresponsive"`
	IsOnOxygen         *bool  `json:"oxygen,omitempty" doc:"False on air. An amount of oxygen, or high flow, implies true."`
	scores.OxygenAmount
	IsOnHighFlow *bool `json:"high_flow,omitempty" doc:"The patient is on high flow, CPAP or BiPAP."`

	RespiratoryDistress    string   `json:"respiratory_distress,omitempty" enum:"none,mild,moderate,severe"`
	CapillaryRefillSeconds *float64 `json:"capillary_refill,omitempty" doc:"In seconds."`
	Sepsis                 string   `json:"sepsis,omitempty" enum:"none,suspected,shock"`
	ClinicianConcern       string   `json:"clinician_concern,omitempty" enum:"none,low,medium,high,emergency" doc:"The level that the clinician picks for their own concern."`
	CarerConcern           string   `json:"carer_concern,omitempty" enum:"none,low,medium,high,emergency" doc:"The level that the clinician picks for a parent's or carer's concern."`

	IsPregnant      *bool              `json:"pregnant,omitempty" doc:"NEWS2 does not apply in pregnancy. It holds for the stay."`
	ValuesByMeasure map[string]float64 `json:"values,omitempty" doc:"Taken by hand: any measure, in its own unit, so temperature is in Celsius."`
}

// A categoryFinding is the value of one finding that is not a number.
type categoryFinding struct {
	parameter scores.Parameter
	category  string
}

// listCategoryFindings returns the findings of f that are not numbers, other than oxygen.
func (f Findings) listCategoryFindings() (findings []categoryFinding) {
	for _, finding := range []categoryFinding{
		{scores.ParameterConsciousness, f.ConsciousnessLevel},
		{scores.ParameterRespiratoryDistress, f.RespiratoryDistress},
		{scores.ParameterSepsis, f.Sepsis},
		{scores.ParameterClinicianConcern, f.ClinicianConcern},
		{scores.ParameterCarerConcern, f.CarerConcern},
	} {
		if finding.category != "" {
			findings = append(findings, finding)
		}
	}
	return findings
}

func (f Findings) impliesOxygen() bool {
	return f.OxygenAmount != scores.OxygenAmount{} || f.IsOnHighFlow != nil && *f.IsOnHighFlow
}

func (f Findings) isEmpty() bool {
	return len(f.listCategoryFindings())+len(f.ValuesByMeasure) == 0 && f.IsOnOxygen == nil && !f.impliesOxygen() && f.CapillaryRefillSeconds == nil && f.IsPregnant == nil
}

// validateChartFindings returns an apperr.Invalid error unless every finding of f other than
// f.ValuesByMeasure is possible, and f is not empty.
func (f Findings) validateChartFindings() error {
	for _, finding := range f.listCategoryFindings() {
		switch parameter := finding.parameter; {
		case parameter.HasCategory(finding.category):
		case parameter == scores.ParameterConsciousness:
			return apperr.Invalid.New("invalid_consciousness", "consciousness must be one of {levels:q}", parameter.ListCategories())
		default:
			return apperr.Invalid.New("invalid_finding", "{finding} must be one of {categories:q}", parameter, parameter.ListCategories())
		}
	}
	switch seconds := f.CapillaryRefillSeconds; {
	case seconds != nil && (*seconds < 0 || *seconds > maxCapillaryRefillSeconds):
		return apperr.Invalid.New("invalid_capillary_refill", "capillary refill must be from 0 to {max} seconds", maxCapillaryRefillSeconds)
	case f.OxygenPercent != 0 && (f.OxygenPercent <= scores.AirOxygenPercent || f.OxygenPercent > maxOxygenPercent):
		return apperr.Invalid.New("invalid_oxygen_percent", "the oxygen concentration must be above {min} and up to {max} percent", scores.AirOxygenPercent, maxOxygenPercent)
	case f.OxygenFlow < 0 || f.OxygenFlow > maxOxygenFlow:
		return apperr.Invalid.New("invalid_oxygen_flow", "the oxygen flow must be above 0 and up to {max} L/min", maxOxygenFlow)
	case f.impliesOxygen() && f.IsOnOxygen != nil && !*f.IsOnOxygen:
		return apperr.Invalid.New("oxygen_amount_on_air", "a patient on air has no amount of oxygen and no high flow")
	case f.IsOnHighFlow != nil && f.IsOnOxygen == nil && !f.impliesOxygen():
		return apperr.Invalid.New("oxygen_required", "when high flow ends, say whether the patient is on air or on oxygen")
	case f.isEmpty():
		return apperr.Invalid.New("finding_required", "give at least one finding")
	}
	return nil
}
