package vitals

import (
	"math"
	"time"
)

// A MeasureDefinition is one row of a Catalog: everything that is known about a built-in measure, a
// site-defined measure, or a channel of either. Definitions are shared, and must not be modified.
type MeasureDefinition struct {
	Name         string
	DisplayName  string   // the name in alerts and in FHIR
	ScreenName   string   // the name on screens, if it differs from DisplayName
	Abbreviation string   // the label on a tile
	Colour       string   // one of Colours
	Aliases      []string // alternative field names that devices use

	Unit           string // the canonical unit, in which values are stored
	AcceptedUnits  []Unit // the canonical unit first
	IsUnitRequired bool   // two units are in common use, and their ranges overlap
	IsRatioImplied bool   // a number up to 1 that has no unit is a ratio, since no such percentage is possible
	Decimals       int    // the precision at which values are displayed and compared with limits

	MinPossible, MaxPossible float64
	IsMinExclusive           bool // MinPossible is excluded from the possible range

	// DefaultReportingInterval is how often a device is expected to report the measure, unless the
	// fleet settings override it. It is 0 for a spot check, which never becomes stale.
	DefaultReportingInterval time.Duration

	// ChartRange is the range of values that a chart always includes, so that noise does not look like
	// a trend. It is nil if the chart fits its values.
	ChartRange []float64

	DefaultLimits  MeasureLimits // for adults
	WorseningSteps WorseningSteps

	LOINCCodes   []string // the codes that together describe a value in Unit
	MDCCode      int      // the ISO/IEEE 11073-10101 code, or 0
	HL7Codes     []string // a site's own OBX-3 identifiers
	FHIRProfile  string   // the id of the measure's FHIR vital signs profile, or ""
	IsLaboratory bool     // its FHIR category is laboratory, not vital-signs

	// Panel is the group of pressures that the measure belongs to, or nil.
	Panel *PressurePanel
	// CuffMeasure names the cuff pressure that an arterial pressure corresponds to, or is "". The
	// arterial pressure inherits that measure's limits, and stands for it in a score.
	CuffMeasure string

	// IsOptional is true if the measure comes from a module or probe that most patients do not have,
	// which a monitor may report as null until it is connected. A site may redefine such a measure.
	IsOptional    bool
	IsSiteDefined bool
	// IsProbeSpecific is true if two of the measure's HL7 codes name two probes, as with oral and
	// rectal temperature, rather than two ways to derive one quantity.
	IsProbeSpecific bool

	// Base is the definition of the measure's first channel, which for that channel is the
	// definition itself. Channel counts from 1.
	Base    *MeasureDefinition
	Channel int
}

// Thresholds are the inclusive lower and upper limits of one alert priority. A nil threshold is not
// set.
type Thresholds struct {
	LowerLimit *float64 `json:"below,omitempty" doc:"Alert at or below this value."`
	UpperLimit *float64 `json:"above,omitempty" doc:"Alert at or above this value."`
}

// MeasureLimits holds the default thresholds of a measure's medium-priority and high-priority
// alerts.
type MeasureLimits struct {
	MediumPriority Thresholds `json:"medium,omitzero" required:"false"`
	HighPriority   Thresholds `json:"high,omitzero" required:"false"`
}

// WorseningSteps gives, in a measure's unit, how far a breach must fall or rise beyond its
// acknowledged value to sound again.
type WorseningSteps struct{ Down, Up float64 }

// A PressurePanel is a systolic, a diastolic and a mean pressure that one sensor measures together,
// as in "120/80 (93)". It is not itself a measure.
type PressurePanel struct {
	Name         string
	DisplayName  string
	Abbreviation string
	Aliases      []string
	Measures     [3]string // systolic, diastolic and mean
	LOINCCode    string    // "" if LOINC has no such panel
	FHIRProfile  string
}

// IsInPossibleRange reports whether number, in d's canonical unit, is within the physiologically possible
// range.
func (d *MeasureDefinition) IsInPossibleRange(number float64) bool {
	return number <= d.MaxPossible && (number > d.MinPossible || number == d.MinPossible && !d.IsMinExclusive)
}

// RoundForDisplay rounds number, which is in d's canonical unit, to the decimals that the dashboard
// shows. Halves round away from zero. Limits and scores use the result, so that they agree with the
// screen.
func (d *MeasureDefinition) RoundForDisplay(number float64) float64 {
	return roundToDecimals(number, d.Decimals)
}

// RoundForDisplay is MeasureDefinition.RoundForDisplay for the built-in measure or channel with the
// given name.
func RoundForDisplay(measure string, number float64) float64 {
	return BuiltinCatalog.FindOrDefault(measure).RoundForDisplay(number)
}

func roundToDecimals(number float64, decimals int) float64 {
	if decimals == 0 {
		return math.Round(number)
	}
	scale := math.Pow10(decimals)
	return math.Round(number*scale) / scale
}
