package alerts

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// Thresholds are the inclusive lower and upper limits of one priority. A nil threshold is
// inherited: by a stay from its ward, and by a ward from DefaultLimits.
type Thresholds struct {
	LowerLimit *float64 `json:"below,omitempty" doc:"Alert at or below this value."`
	UpperLimit *float64 `json:"above,omitempty" doc:"Alert at or above this value."`
}

// MeasureLimits holds the thresholds at which one measure raises a medium-priority and a
// high-priority alert.
type MeasureLimits struct {
	MediumPriority Thresholds `json:"medium,omitzero" required:"false"`
	HighPriority   Thresholds `json:"high,omitzero" required:"false"`

	// siteChannels holds the definitions of a site-defined measure's channels. It is inherited from
	// NewDefaultLimits, and gives the alert rules the measure's precision, steps and label.
	siteChannels []*vitals.MeasureDefinition
	// confirmationDelay is the ward's own, or 0. It is set only in a stay's effective limits.
	confirmationDelay time.Duration
}

// Limits maps a measure's name to its thresholds, which apply to each of the measure's channels.
// Limits are shared, and must not be modified.
type Limits map[string]MeasureLimits

// DefaultLimits are the alert limits for adults at a site that has defined no measure.
var DefaultLimits = NewDefaultLimits(vitals.BuiltinCatalog)

// NewDefaultLimits returns the adult limits of catalog, which apply wherever a ward or a stay sets no
// limit of its own. Each of the site's measures has an entry, even if it has no threshold.
func NewDefaultLimits(catalog *vitals.Catalog) Limits {
	limits := Limits{}
	for _, d := range catalog.ListMeasures() {
		b := MeasureLimits{MediumPriority: Thresholds(d.DefaultLimits.MediumPriority), HighPriority: Thresholds(d.DefaultLimits.HighPriority)}
		if d.IsSiteDefined {
			b.siteChannels = catalog.ListChannels(d)
		}
		if d.IsSiteDefined || d.DefaultLimits != (vitals.MeasureLimits{}) {
			limits[d.Name] = b
		}
	}
	return limits
}

// find returns the limits and the definition of measure, which may be a channel.
func (l Limits) find(measure string) (MeasureLimits, *vitals.MeasureDefinition) {
	b, hasEntry := l[measure]
	if !hasEntry {
		b = l[vitals.TrimChannelSuffix(measure)]
	}
	for _, d := range b.siteChannels {
		if d.Name == measure {
			return b, d
		}
	}
	return b, vitals.BuiltinCatalog.FindOrDefault(measure)
}

// HasThreshold reports whether any value of measure can breach l.
func (l Limits) HasThreshold(measure string) bool {
	b, _ := l.find(measure)
	return b.MediumPriority != Thresholds{} || b.HighPriority != Thresholds{}
}

// pregnancyLimits are the upper blood pressure limits, in mmHg, for a pregnant patient.
var pregnancyLimits = Limits{
	vitals.Systolic:  {MediumPriority: Thresholds{UpperLimit: new(150.0)}, HighPriority: Thresholds{UpperLimit: new(160.0)}},
	vitals.Diastolic: {MediumPriority: Thresholds{UpperLimit: new(100.0)}, HighPriority: Thresholds{UpperLimit: new(110.0)}},
}

// withPregnancyLimits returns a copy of l in which each upper blood pressure limit is the stricter
// of l's limit and the one in pregnancyLimits.
func (l Limits) withPregnancyLimits() Limits {
	selectStricter := func(own, pregnancy Thresholds) Thresholds {
		if own.UpperLimit != nil && *own.UpperLimit < *pregnancy.UpperLimit {
			return own
		}
		return pregnancy
	}
	changes := Limits{}
	for measure, b := range pregnancyLimits {
		changes[measure] = MeasureLimits{MediumPriority: selectStricter(l[measure].MediumPriority, b.MediumPriority), HighPriority: selectStricter(l[measure].HighPriority, b.HighPriority)}
	}
	for _, arterial := range arterialDefinitions {
		if b, ok := pregnancyLimits[arterial.CuffMeasure]; ok && l.followsCuffLimits(arterial) {
			own := l[arterial.Name]
			changes[arterial.Name] = MeasureLimits{MediumPriority: selectStricter(own.MediumPriority, b.MediumPriority), HighPriority: selectStricter(own.HighPriority, b.HighPriority)}
		}
	}
	return l.WithOverrides(changes)
}

// spo2Scale2Limits apply to a patient whose target saturation is 88 to 92%.
var spo2Scale2Limits = Limits{vitals.SpO2: {MediumPriority: Thresholds{LowerLimit: new(83.0)}}}

// WithOverrides returns the limits of l with every non-nil threshold of overrides applied. An
// override of a cuff pressure also applies to the arterial pressure, unless overrides has that
// threshold for both. l is not modified.
func (l Limits) WithOverrides(overrides Limits) Limits {
	if len(overrides) == 0 {
		return l
	}
	merged := maps.Clone(l)
	for _, arterial := range arterialDefinitions {
		if b, ok := overrides[arterial.CuffMeasure]; ok && l.followsCuffLimits(arterial) {
			merged[arterial.Name] = merged[arterial.Name].withOverrides(b)
		}
	}
	for measure, b := range overrides {
		merged[measure] = merged[measure].withOverrides(b)
	}
	return merged
}

// arterialDefinitions lists the built-in measures that inherit the limits of a cuff pressure.
var arterialDefinitions = slices.DeleteFunc(slices.Clone(vitals.BuiltinCatalog.ListMeasures()), func(d *vitals.MeasureDefinition) bool { return d.CuffMeasure == "" })

// followsCuffLimits is false only if the site has redefined arterial, a built-in measure, in another unit.
func (l Limits) followsCuffLimits(arterial *vitals.MeasureDefinition) bool {
	_, d := l.find(arterial.Name)
	return d.CuffMeasure != ""
}

func (b MeasureLimits) withOverrides(overrides MeasureLimits) MeasureLimits {
	b.MediumPriority = b.MediumPriority.withOverrides(overrides.MediumPriority)
	b.HighPriority = b.HighPriority.withOverrides(overrides.HighPriority)
	return b
}

func (r Thresholds) withOverrides(overrides Thresholds) Thresholds {
	return Thresholds{LowerLimit: cmp.Or(overrides.LowerLimit, r.LowerLimit), UpperLimit: cmp.Or(overrides.UpperLimit, r.UpperLimit)}
}

// validate returns an apperr.Invalid error unless l names only measures, not channels, and, when merged
// over inherited, its thresholds are within each measure's possible range and in ascending order.
func (l Limits) validate(inherited Limits) error {
	merged := inherited.WithOverrides(l)
	for _, name := range slices.Sorted(maps.Keys(l)) {
		_, d := inherited.find(name)
		if d.Unit == "" || d.Channel > 1 {
			return apperr.Invalid.New("measure_has_no_limits", "{measure:q} is not a measure that can have limits", name)
		}
		if err := merged[name].validate(d); err != nil {
			return err
		}
	}
	return nil
}

func (b MeasureLimits) validate(m *vitals.MeasureDefinition) error {
	names := []string{"high.below", "medium.below", "medium.above", "high.above"}
	ends := []*float64{b.HighPriority.LowerLimit, b.MediumPriority.LowerLimit, b.MediumPriority.UpperLimit, b.HighPriority.UpperLimit}
	previous := -1
	for i, end := range ends {
		if end == nil {
			continue
		}
		if possible := m.MinPossible <= *end && *end <= m.MaxPossible; !possible {
			return apperr.Invalid.New("limit_out_of_range", "{measure}: {limit} must be from {min:g} to {max:g} {unit}", m.Name, names[i], m.MinPossible, m.MaxPossible, m.Unit)
		}
		// The medium and high thresholds of one direction may be equal, but a lower limit must be
		// strictly less than an upper limit.
		if previous >= 0 && (*end < *ends[previous] || *end == *ends[previous] && previous/2 != i/2) {
			return apperr.Invalid.New("limits_out_of_order", "{measure}: {limit} ({value:g}) must be over {lower_limit} ({lower_value:g}); give both if one is inherited",
				m.Name, names[i], *end, names[previous], *ends[previous])
		}
		previous = i
	}
	return nil
}

// A BreachedLimit is the most urgent limit that a value has reached. The zero value means that the
// value is in range.
type BreachedLimit struct {
	Priority     Priority `json:"Priority"`
	Threshold    float64  `json:"Limit"`
	IsUpperLimit bool     `json:"Above"`

	confirmationDelay time.Duration // that of the MeasureLimits, for a medium-priority limit
}

// classifyValue returns the most urgent of measure's limits that number reaches, or the zero
// BreachedLimit if number is in range. Both are rounded to display precision first.
func (l Limits) classifyValue(measure string, number float64) BreachedLimit {
	b, definition := l.find(measure)
	number = definition.RoundForDisplay(number)
	if f := b.HighPriority.classifyValue(PriorityHigh, definition, number); f.Priority != "" {
		return f
	}
	if isZeroHeartRateOrPulse(measure, number) {
		return BreachedLimit{Priority: PriorityHigh}
	}
	breached := b.MediumPriority.classifyValue(PriorityMedium, definition, number)
	if breached.Priority != "" {
		breached.confirmationDelay = b.confirmationDelay
	}
	return breached
}

func (r Thresholds) classifyValue(priority Priority, measure *vitals.MeasureDefinition, number float64) BreachedLimit {
	switch {
	case r.LowerLimit != nil && number <= measure.RoundForDisplay(*r.LowerLimit):
		return BreachedLimit{Priority: priority, Threshold: *r.LowerLimit}
	case r.UpperLimit != nil && number >= measure.RoundForDisplay(*r.UpperLimit):
		return BreachedLimit{Priority: priority, Threshold: *r.UpperLimit, IsUpperLimit: true}
	default:
		return BreachedLimit{}
	}
}

// isZeroHeartRateOrPulse reports whether number is a heart rate or pulse of 0, which is either a loose lead or
// a cardiac arrest. No limit disables its alert.
func isZeroHeartRateOrPulse(measure string, number float64) bool {
	return math.Round(number) == 0 && vitals.IsCardiacRate(measure)
}
