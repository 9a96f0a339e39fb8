package scores

import (
	"math"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Table defines one early-warning score. Tables are shared, and must not be modified.
type Table struct {
	ID        string `json:"id"`
	IsBuiltIn bool   `json:"built_in,omitempty" doc:"It cannot be changed or deleted."`
	Definition
}

// A Definition is the part of a Table that a site enters.
type Definition struct {
	Name   string `json:"name" doc:"What tiles and alerts call the score, in up to 12 characters."`
	Source string `json:"source,omitempty" doc:"The publisher and edition of the chart."`
	AgeRange
	Pregnancy PregnancyRule `json:"pregnancy,omitempty" enum:"required,excluded" doc:"If absent, the table applies whether or not the patient is pregnant."`
	Rows      []Row         `json:"rows" doc:"In the chart's order."`
	Levels    []Level       `json:"levels" doc:"Least urgent first."`
}

// A PregnancyRule restricts a Table to patients who are, or are not, pregnant.
type PregnancyRule string

// The values of Definition.Pregnancy, other than "".
const (
	PregnancyRequired PregnancyRule = "required"
	PregnancyExcluded PregnancyRule = "excluded"
)

// An AgeRange is a range of ages in completed years. The zero value includes every age.
type AgeRange struct {
	FromYears  int `json:"from_age,omitempty" doc:"The youngest age, in years."`
	UnderYears int `json:"under_age,omitempty" doc:"The first age that is too old. Absent if there is none."`
}

func (r AgeRange) containsYears(years int) bool {
	return years >= r.FromYears && (r.UnderYears == 0 || years < r.UnderYears)
}

// A Row scores one parameter.
type Row struct {
	Parameter  Parameter `json:"parameter" doc:"A measure, or oxygen, consciousness, respiratory_distress, capillary_refill, sepsis, clinician_concern or carer_concern."`
	IsOptional bool      `json:"optional,omitempty" doc:"It is never missing or due, and its last value counts until another replaces it."`
	Scales     []Scale   `json:"scales" doc:"Those with no variant must cover each of the table's ages once."`
}

// A Scale holds the bands of one parameter for one range of ages.
type Scale struct {
	AgeRange
	Variant  Variant `json:"variant,omitempty" enum:"spo2_scale_2_air,spo2_scale_2_oxygen,oxygen_percent,oxygen_flow" doc:"An SpO2 variant replaces the plain scale for a patient on scale 2. An oxygen variant scores the amount, and the highest points count."`
	Decimals int     `json:"decimals,omitempty" doc:"A value is rounded to this many decimals before its band is found."`
	Bands    []Band  `json:"bands" doc:"They must cover every value once."`
}

// A Variant marks a Scale that applies only in particular circumstances.
type Variant string

// The values of Scale.Variant, other than "".
const (
	VariantSpO2Scale2Air    Variant = "spo2_scale_2_air"
	VariantSpO2Scale2Oxygen Variant = "spo2_scale_2_oxygen"
	VariantOxygenPercent    Variant = "oxygen_percent"
	VariantOxygenFlow       Variant = "oxygen_flow" // in L/min
)

// A Band gives the points for a range of numbers, or for one category of a finding.
type Band struct {
	Min         *float64 `json:"min,omitempty" doc:"The lowest value. Absent from the lowest band."`
	Max         *float64 `json:"max,omitempty" doc:"The highest value. Absent from the highest band."`
	Category    string   `json:"category,omitempty" doc:"In place of min and max, for a finding that is not a number."`
	Points      int      `json:"points"`
	TriggerRisk Risk     `json:"trigger,omitempty" enum:"low,low-medium,medium,high,emergency" doc:"The least risk of a patient with a value in this band, whatever the total."`
}

// A Level is the response to a range of totals, or to a trigger.
type Level struct {
	Risk            Risk `json:"risk" enum:"low,low-medium,medium,high,emergency" doc:"Medium raises a medium alert, and high or emergency a high one."`
	MinTotal        *int `json:"from_total,omitempty" doc:"The lowest total. Absent from a low or low-medium level that only a trigger reaches."`
	IntervalMinutes int  `json:"interval_minutes" doc:"The longest time between observations."`
}

// A Risk is the clinical risk band of a score.
type Risk string

// These constants are the clinical risk bands, lowest first.
const (
	RiskLow       Risk = "low"
	RiskLowMedium Risk = "low-medium"
	RiskMedium    Risk = "medium"
	RiskHigh      Risk = "high"
	RiskEmergency Risk = "emergency"
)

// Rank returns a number that grows with the urgency of r. It is 0 if r is empty or unknown.
func (r Risk) Rank() int {
	return slices.Index([]Risk{RiskLow, RiskLowMedium, RiskMedium, RiskHigh, RiskEmergency}, r) + 1
}

// GetMinTotal returns the lowest total whose risk is at least risk, or math.MaxInt if there is none.
func (t *Table) GetMinTotal(risk Risk) int {
	for _, level := range t.Levels {
		if level.MinTotal != nil && level.Risk.Rank() >= risk.Rank() {
			return *level.MinTotal
		}
	}
	return math.MaxInt
}

// findLevel returns the most urgent level that total or triggerRisk reaches.
func (t *Table) findLevel(total int, triggerRisk Risk) Level {
	for _, level := range slices.Backward(t.Levels) {
		if level.Risk == triggerRisk || level.MinTotal != nil && total >= *level.MinTotal {
			return level
		}
	}
	return t.Levels[0]
}

// AppliesTo reports whether t is valid for a patient of patientAge. A table that depends on age
// does not apply if the age is unknown.
func (t *Table) AppliesTo(patientAge age.Age, isPregnant bool) bool {
	if t.Pregnancy == PregnancyRequired && !isPregnant || t.Pregnancy == PregnancyExcluded && isPregnant {
		return false
	}
	if patientAge.IsKnown {
		return t.containsYears(patientAge.Years)
	}
	return t.AgeRange == AgeRange{} && !slices.ContainsFunc(t.Rows, func(row Row) bool {
		return slices.ContainsFunc(row.Scales, func(scale Scale) bool { return scale.AgeRange != AgeRange{} })
	})
}

func (t *Table) findRowIndex(parameter Parameter) int {
	return slices.IndexFunc(t.Rows, func(row Row) bool { return row.Parameter == parameter })
}

// findScale returns the scale of r with that variant for a patient aged years, or nil.
func (r *Row) findScale(variant Variant, years int) *Scale {
	for i := range r.Scales {
		if scale := &r.Scales[i]; scale.Variant == variant && scale.containsYears(years) {
			return scale
		}
	}
	return nil
}

// oxygenVariantByMeasure gives the scale that scores each measure of an amount of oxygen.
var oxygenVariantByMeasure = map[string]Variant{vitals.FiO2: VariantOxygenPercent, vitals.OxygenFlow: VariantOxygenFlow}

// findNumberBand returns the band that contains number, once that is rounded to s.Decimals. The
// bands must be in ascending order, as Definition.Validate requires.
func (s *Scale) findNumberBand(number float64) Band {
	factor := math.Pow10(s.Decimals)
	rounded := math.Round(number*factor) / factor
	return s.Bands[slices.IndexFunc(s.Bands, func(band Band) bool { return band.Max == nil || rounded <= *band.Max })]
}

func (s *Scale) findCategoryBand(category string) Band {
	for _, band := range s.Bands {
		if band.Category == category {
			return band
		}
	}
	return Band{}
}

// A Selection is the table that scores one patient.
type Selection struct {
	Table    *Table
	AgeYears int
	// NotApplicableReason is not empty if no table applies. Table is then NEWS2, which only sets the
	// observation interval.
	NotApplicableReason string
	// news2NotApplicableReason says why the patient has no NEWS2, whichever table applies.
	news2NotApplicableReason string
}

// SelectTable returns the first of preferred that applies to the patient, or else the built-in
// table that does. A nil element of preferred is skipped.
func SelectTable(patientAge age.Age, isPregnant bool, preferred ...*Table) Selection {
	reason := "other_table"
	switch {
	case !patientAge.IsKnown:
		reason = "unknown_age"
	case patientAge.Years < age.AdultYears:
		reason = "under_16"
	case isPregnant:
		reason = "pregnant"
	}
	for _, table := range slices.Concat(preferred, BuiltInTables) {
		if table != nil && table.AppliesTo(patientAge, isPregnant) {
			return Selection{Table: table, AgeYears: patientAge.Years, news2NotApplicableReason: reason}
		}
	}
	return Selection{Table: NEWS2, NotApplicableReason: reason}
}

// ScoresMeasure reports whether the values of measure are inputs of s.Table.
func (s Selection) ScoresMeasure(measure string) bool {
	parameter := GetMeasureParameter(measure)
	index := s.Table.findRowIndex(parameter)
	if index >= 0 && parameter == ParameterOxygen {
		return s.Table.Rows[index].findScale(oxygenVariantByMeasure[measure], s.AgeYears) != nil
	}
	return index >= 0
}
