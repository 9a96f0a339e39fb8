package vitals

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// Unit describes a unit in which a device may send a measure: its spellings, and its conversion to
// the canonical unit.
type Unit struct {
	Spellings         []string // matched case-insensitively
	FieldNameSuffixes []string // field name suffixes that imply this unit, as in temp_f

	// The value in the canonical unit is (number - offset) * scale, rounded to
	// roundingDecimalPlaces. scale is 0 for the canonical unit itself.
	offset, scale         float64
	roundingDecimalPlaces int

	mdcCode int // set if MDC has a more specific unit than FindMDCUnit returns
}

// DimensionlessUnit is the UCUM code for a plain number.
const DimensionlessUnit = "1"

var (
	breathsPerMinuteUnit = newPerMinuteUnit(264928, "breath/min", "breaths/min", "{breath}/min", "{breaths}/min", "breaths/minute", "breaths per minute", "rpm", "brpm")
	perSecondUnit        = Unit{Spellings: []string{"1/s", "/s", "Hz"}, scale: 60, roundingDecimalPlaces: 2}

	percentUnit = Unit{Spellings: []string{"%", "percent", "pct", "/100"}, FieldNameSuffixes: []string{"%", "pct", "percent"}}
	ratioUnit   = Unit{Spellings: []string{"ratio", "fraction", "/"}, scale: 100, roundingDecimalPlaces: 2}

	volumePercentUnit = Unit{Spellings: append(slices.Clone(percentUnit.Spellings), "vol%", "%{vol}"), FieldNameSuffixes: percentUnit.FieldNameSuffixes}
	// Some monitors report the perfusion index, which is a percentage, as dimensionless.
	indexPercentUnit = Unit{Spellings: append(slices.Clone(percentUnit.Spellings), DimensionlessUnit), FieldNameSuffixes: percentUnit.FieldNameSuffixes}

	// A degree sign that was not sent as UTF-8 arrives as U+FFFD. The letter still names the unit.
	celsiusUnit = Unit{
		Spellings:         []string{"Cel", "C", "°C", "ºC", "° C", "℃", "degC", "deg C", "deg_C", "celsius", "degrees C", "degrees celsius", "\uFFFDC", "\uFFFD C"},
		FieldNameSuffixes: []string{"c", "°c", "\uFFFDc", "degc", "celsius"},
	}
	fahrenheitUnit = Unit{
		Spellings:         []string{"degF", "[degF]", "F", "°F", "ºF", "° F", "℉", "deg F", "deg_F", "fahrenheit", "degrees F", "degrees fahrenheit", "\uFFFDF", "\uFFFD F"},
		FieldNameSuffixes: []string{"f", "°f", "\uFFFDf", "degf", "fahrenheit"},
		offset:            32, scale: 5.0 / 9, roundingDecimalPlaces: 2,
	}
	kelvinUnit = Unit{Spellings: []string{"K", "kelvin"}, FieldNameSuffixes: []string{"k", "kelvin"}, offset: 273.15, scale: 1, roundingDecimalPlaces: 2}

	pressureUnits = []Unit{
		{Spellings: []string{"mm[Hg]", "mmHg", "mm Hg", "mm_Hg"}, FieldNameSuffixes: []string{"mmhg"}},
		{Spellings: []string{"kPa"}, FieldNameSuffixes: []string{"kpa"}, scale: 1000 / pascalsPerMmHg, roundingDecimalPlaces: 1},
		{Spellings: []string{"Pa"}, scale: 1 / pascalsPerMmHg, roundingDecimalPlaces: 1},
	}

	lowPressureUnits = append(slices.Clone(pressureUnits),
		Unit{Spellings: waterColumnSpellings, FieldNameSuffixes: []string{"cmh2o"}, scale: pascalsPerCmH2O / pascalsPerMmHg, roundingDecimalPlaces: 1})
	// A gas concentration is converted to a partial pressure at the standard atmosphere of 760 mmHg.
	partialPressureUnits = append(slices.Clone(pressureUnits),
		Unit{Spellings: volumePercentUnit.Spellings, FieldNameSuffixes: percentUnit.FieldNameSuffixes, scale: 7.6, roundingDecimalPlaces: 1})
	airwayPressureUnits = []Unit{
		{Spellings: waterColumnSpellings, FieldNameSuffixes: []string{"cmh2o"}},
		{Spellings: []string{"mbar", "hPa"}, FieldNameSuffixes: []string{"mbar", "hpa"}, scale: 100 / pascalsPerCmH2O, roundingDecimalPlaces: 1},
	}
	waterColumnSpellings = []string{"cm[H2O]", "cmH2O", "cm H2O", "cmH₂O"}

	volumeUnits = []Unit{
		{Spellings: []string{"mL"}, FieldNameSuffixes: []string{"ml"}},
		{Spellings: []string{"L"}, FieldNameSuffixes: []string{"l"}, scale: 1000, roundingDecimalPlaces: 1},
	}
	flowUnits = []Unit{
		{Spellings: []string{"L/min", "lpm"}, FieldNameSuffixes: []string{"lpm"}},
		{Spellings: []string{"mL/min"}, scale: 0.001, roundingDecimalPlaces: 3},
	}

	kilogramUnit = Unit{Spellings: []string{"kg", "kgs", "kilogram", "kilograms"}, FieldNameSuffixes: []string{"kg"}}
	gramUnit     = Unit{Spellings: []string{"g", "gram", "grams"}, FieldNameSuffixes: []string{"g", "grams"}, scale: 0.001, roundingDecimalPlaces: 3}
	poundUnit    = Unit{Spellings: []string{"lb", "lbs", "[lb_av]", "pound", "pounds"}, FieldNameSuffixes: []string{"lb", "lbs"}, scale: 0.45359237, roundingDecimalPlaces: 3}

	milligramsPerDecilitre      = Unit{Spellings: []string{"mg/dL", "mgdl", "mg_dl"}, FieldNameSuffixes: []string{"mg/dl"}}
	millimolesOfGlucosePerLitre = Unit{Spellings: []string{"mmol/L", "mmol_l", "mmol"}, FieldNameSuffixes: []string{"mmol/l", "mmol"}, scale: 18.0156, roundingDecimalPlaces: 1}
)

const (
	pascalsPerMmHg  = 133.322387415
	pascalsPerCmH2O = 98.0665
)

// newPerMinuteUnit returns the "/min" unit, with extraSpellings added to its spellings. "min" is
// not one of its field name suffixes, because a field such as hr_min means the minimum heart rate.
func newPerMinuteUnit(mdcCode int, extraSpellings ...string) Unit {
	return Unit{Spellings: append([]string{"/min", "1/min", "bpm", "min-1", "per minute"}, extraSpellings...), FieldNameSuffixes: []string{"bpm"}, mdcCode: mdcCode}
}

// newSiteUnit returns the Unit of a site-defined measure. If a built-in measure has the same unit,
// all of its spellings are accepted.
func newSiteUnit(name string) Unit {
	for i := range builtinDefinitions {
		if unit := builtinDefinitions[i].findUnit(name); unit != nil && name != DimensionlessUnit {
			return Unit{Spellings: unit.Spellings}
		}
	}
	return Unit{Spellings: []string{name}}
}

func (d *MeasureDefinition) findUnit(name string) *Unit {
	name = strings.TrimSpace(name)
	for i := range d.AcceptedUnits {
		if slices.ContainsFunc(d.AcceptedUnits[i].Spellings, func(s string) bool { return strings.EqualFold(s, name) }) {
			return &d.AcceptedUnits[i]
		}
	}
	return nil
}

// AcceptsUnit reports whether a value of d may be sent in unit.
func (d *MeasureDefinition) AcceptsUnit(unit string) bool { return d.findUnit(unit) != nil }

// ConvertToCanonicalUnit converts number from unit to d's canonical unit. It returns false if d
// does not accept unit, or if unit is "" and d requires one. A converted number is rounded, so that
// 98.6 °F is exactly 37.
func (d *MeasureDefinition) ConvertToCanonicalUnit(number float64, unit string) (float64, bool) {
	if unit == "" && d.IsRatioImplied && number <= 1 {
		unit = ratioUnit.Spellings[0]
	}
	if unit == "" {
		return number, !d.IsUnitRequired
	}
	u := d.findUnit(unit)
	if u == nil || u.scale == 0 {
		return number, u != nil
	}
	shift := math.Pow10(u.roundingDecimalPlaces)
	return math.Round((number-u.offset)*u.scale*shift) / shift, true
}

// convertToUnit returns a copy of d whose canonical unit is name, with its conversions, limits and
// steps rescaled. d must accept name, and none of its units may have an offset.
func (d *MeasureDefinition) convertToUnit(name string) MeasureDefinition {
	converted := *d
	target := d.findUnit(name)
	if target.scale == 0 {
		return converted
	}
	converted.Decimals = defaultDecimals
	converted.ChartRange = nil
	converted.IsRatioImplied = false
	converted.CuffMeasure = "" // its limits are in another unit
	converted.AcceptedUnits = []Unit{{Spellings: target.Spellings, FieldNameSuffixes: target.FieldNameSuffixes}}
	for _, unit := range d.AcceptedUnits {
		if unit.scale != target.scale {
			unit.scale = cmp.Or(unit.scale, 1) / target.scale
			unit.roundingDecimalPlaces = defaultDecimals
			converted.AcceptedUnits = append(converted.AcceptedUnits, unit)
		}
	}
	rescale := func(number float64) float64 { return roundToDecimals(number/target.scale, defaultDecimals) }
	medium, high := &converted.DefaultLimits.MediumPriority, &converted.DefaultLimits.HighPriority
	for _, limit := range []**float64{&medium.LowerLimit, &medium.UpperLimit, &high.LowerLimit, &high.UpperLimit} {
		if *limit != nil {
			*limit = new(rescale(**limit))
		}
	}
	converted.WorseningSteps = WorseningSteps{rescale(d.WorseningSteps.Down), rescale(d.WorseningSteps.Up)}
	return converted
}

// IsKnownUnit reports whether any built-in measure may be sent in unit. It is false for
// DimensionlessUnit and for "L", which in a field such as "unit" more often name a ward or a side.
func IsKnownUnit(unit string) bool {
	if unit == DimensionlessUnit || strings.EqualFold(unit, "L") {
		return false
	}
	return slices.ContainsFunc(BuiltinCatalog.measures, func(d *MeasureDefinition) bool { return d.AcceptsUnit(unit) })
}

// FormatUnitNames returns the units that d accepts, joined by " or ", for an error message.
func (d *MeasureDefinition) FormatUnitNames() string {
	var names []string
	for _, unit := range d.AcceptedUnits {
		names = append(names, unit.Spellings[0])
	}
	return strings.Join(names, " or ")
}
