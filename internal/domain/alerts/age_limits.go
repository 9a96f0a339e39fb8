package alerts

import (
	"maps"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// LimitsByAgeBand holds limits for some or all of age.AllBands.
type LimitsByAgeBand map[age.Band]Limits

// childLimits holds the default limits of one age band that replace those for adults.
type childLimits struct {
	rate, respiration, systolic MeasureLimits
	hasMeanPressureLimits       bool // the adult ones apply; otherwise there are none
}

var childLimitsByBand = map[age.Band]childLimits{
	age.BandUnder1: {
		rate:        newMeasureLimits(79, 180, 60, new(220.0)),
		respiration: newMeasureLimits(19, 70, 9, nil),
		systolic:    newMeasureLimits(59, 110, 49, nil),
	},
	age.Band1To4: {
		rate:        newMeasureLimits(59, 170, 50, new(200.0)),
		respiration: newMeasureLimits(14, 60, 9, nil),
		systolic:    newMeasureLimits(69, 130, 49, nil),
	},
	age.Band5To12: {
		rate:        newMeasureLimits(59, 160, 45, new(180.0)),
		respiration: newMeasureLimits(9, 50, 5, nil),
		systolic:    newMeasureLimits(79, 130, 69, nil),
	},
	age.Band13To15: {
		rate:                  newMeasureLimits(49, 130, 35, new(160.0)),
		respiration:           newMeasureLimits(9, 40, 4, nil),
		systolic:              newMeasureLimits(89, 140, 79, nil),
		hasMeanPressureLimits: true,
	},
}

func newMeasureLimits(mediumLower, mediumUpper, highLower float64, highUpper *float64) MeasureLimits {
	return MeasureLimits{MediumPriority: Thresholds{&mediumLower, &mediumUpper}, HighPriority: Thresholds{&highLower, highUpper}}
}

// withAgeDefaults returns the default limits of band, given l, the defaults for adults. l is not
// modified.
func (l Limits) withAgeDefaults(band age.Band) Limits {
	child, isChild := childLimitsByBand[band]
	if !isChild {
		return l
	}
	replacements := Limits{vitals.HeartRate: child.rate, vitals.Pulse: child.rate, vitals.RespiratoryRate: child.respiration, vitals.Systolic: child.systolic}
	if !child.hasMeanPressureLimits {
		replacements[vitals.MeanPressure] = MeasureLimits{}
	}
	for _, arterial := range arterialDefinitions {
		if replacement, ok := replacements[arterial.CuffMeasure]; ok && l.followsCuffLimits(arterial) {
			replacements[arterial.Name] = replacement
		}
	}
	replaced := maps.Clone(l)
	for measure, replacement := range replacements {
		replacement.siteChannels = l[measure].siteChannels
		replaced[measure] = replacement
	}
	return replaced
}

// validate returns an apperr.Invalid error unless each key of l is an age band whose limits are
// valid over those that getInherited returns for it.
func (l LimitsByAgeBand) validate(getInherited func(age.Band) Limits) error {
	for _, band := range slices.Sorted(maps.Keys(l)) {
		if !slices.Contains(age.AllBands, band) {
			return apperr.Invalid.New("unknown_age_band", "{band:.80q} is not an age band; use one of {bands:q}", band, age.AllBands)
		}
		if err := l[band].validate(getInherited(band)); err != nil {
			return apperr.Invalid.New("invalid_age_limits", "age band {band}: {reason}", band, err.Error())
		}
	}
	return nil
}

// WithStrictestOf returns limits that a value breaches if it breaches l or other. Neither is
// modified.
func (l Limits) WithStrictestOf(other Limits) Limits {
	merged := maps.Clone(other)
	for measure, b := range l {
		b.MediumPriority = b.MediumPriority.withStrictestOf(other[measure].MediumPriority)
		b.HighPriority = b.HighPriority.withStrictestOf(other[measure].HighPriority)
		merged[measure] = b
	}
	return merged
}

func (r Thresholds) withStrictestOf(other Thresholds) Thresholds {
	if r.LowerLimit == nil || other.LowerLimit != nil && *other.LowerLimit > *r.LowerLimit {
		r.LowerLimit = other.LowerLimit
	}
	if r.UpperLimit == nil || other.UpperLimit != nil && *other.UpperLimit < *r.UpperLimit {
		r.UpperLimit = other.UpperLimit
	}
	return r
}
