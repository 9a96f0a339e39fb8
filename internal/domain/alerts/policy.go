package alerts

import (
	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Policy is the alert Setting of a ward or a stay, with the limits that it inherits and the
// effective limits that result.
type Policy struct {
	Setting
	InheritedLimits Limits `json:"inherited" doc:"What holds where no limit is given. A ward's are for adults."`
	EffectiveLimits Limits `json:"effective" doc:"A ward's are for adults."`

	InheritedLimitsByAgeBand LimitsByAgeBand `json:"age_inherited,omitempty" doc:"Only for a ward: what holds in each age band where age_limits gives no limit."`
	Basis                    LimitBasis      `json:"basis,omitzero" required:"false" doc:"Only for a stay."`

	wardScoreTableID string
	// limitsBeforeBirthday, if not nil, were the effective limits until lastBirthdayAt.
	limitsBeforeBirthday Limits
	lastBirthdayAt       vitals.Time
}

// A LimitBasis says which limits apply to a patient.
type LimitBasis struct {
	AgeBand      age.Band `json:"age_band" enum:"under_1,1_to_4,5_to_12,13_to_15,adult" doc:"It is adult if there is no birth date."`
	IsPregnant   bool     `json:"pregnancy,omitempty" doc:"The blood pressure limits of pregnancy apply."`
	HasOwnLimits bool     `json:"own,omitempty" doc:"A clinician has set limits, or SpO2 scale 2, for this stay."`
}

// GetLimitsAt returns the effective limits of a stay for a value measured at measuredAt, which may
// be before the birthday that changed the patient's age band.
func (p *Policy) GetLimitsAt(measuredAt vitals.Time) Limits {
	if measuredAt < p.lastBirthdayAt {
		return p.limitsBeforeBirthday
	}
	return p.EffectiveLimits
}

// A wardLimitSource is everything that a ward's limits depend on.
type wardLimitSource struct {
	adultDefaults Limits
	setting       Setting
}

// getInheritedLimits returns the defaults of band, with the limits that the ward set for every age.
func (w wardLimitSource) getInheritedLimits(band age.Band) Limits {
	return w.adultDefaults.withAgeDefaults(band).WithOverrides(w.setting.LimitOverrides)
}

func (w wardLimitSource) getEffectiveLimits(band age.Band) Limits {
	return w.getInheritedLimits(band).WithOverrides(w.setting.LimitsByAgeBand[band])
}

func (w wardLimitSource) validate() error {
	if err := w.setting.LimitOverrides.validate(w.adultDefaults); err != nil {
		return err
	}
	return w.setting.LimitsByAgeBand.validate(w.getInheritedLimits)
}

func (w wardLimitSource) buildWardPolicy() Policy {
	p := Policy{Setting: w.setting.withNonNilLimits(), InheritedLimits: w.adultDefaults, EffectiveLimits: w.getEffectiveLimits(age.BandAdult), InheritedLimitsByAgeBand: LimitsByAgeBand{}}
	for _, band := range age.AllBands {
		p.InheritedLimitsByAgeBand[band] = w.getInheritedLimits(band)
	}
	return p
}

// A stayLimitSource is everything that a stay's limits depend on, other than its own Setting.
type stayLimitSource struct {
	ward       wardLimitSource
	patientAge age.Age
	isPregnant bool
}

func (s stayLimitSource) getInheritedLimits(band age.Band, usesSpO2Scale2 bool) Limits {
	limits := s.ward.getEffectiveLimits(band)
	if s.isPregnant {
		limits = limits.withPregnancyLimits()
	}
	if usesSpO2Scale2 {
		limits = limits.WithOverrides(spo2Scale2Limits)
	}
	return limits
}

func (s stayLimitSource) getEffectiveLimits(band age.Band, setting Setting) Limits {
	limits := s.getInheritedLimits(band, setting.UsesSpO2Scale2).WithOverrides(setting.LimitOverrides)
	return limits.withConfirmationDelay(s.ward.setting.MediumDelaySeconds)
}

// buildStayPolicy returns the policy of a stay with setting, which takes the ward's options.
func (s stayLimitSource) buildStayPolicy(setting Setting) Policy {
	setting.WardOptions = s.ward.setting.WardOptions
	band := s.patientAge.GetBand()
	p := Policy{
		Setting: setting.withNonNilLimits(), InheritedLimits: s.getInheritedLimits(band, setting.UsesSpO2Scale2), EffectiveLimits: s.getEffectiveLimits(band, setting),
		Basis:            LimitBasis{AgeBand: band, IsPregnant: s.isPregnant, HasOwnLimits: len(setting.LimitOverrides) > 0 || setting.UsesSpO2Scale2},
		wardScoreTableID: s.ward.setting.ScoreTableID,
	}
	if previousBand := s.patientAge.GetBandBeforeLastBirthday(); previousBand != band {
		p.lastBirthdayAt = s.patientAge.Span.From
		p.limitsBeforeBirthday = s.getEffectiveLimits(previousBand, setting)
	}
	return p
}

// withNonNilLimits returns s with limits that encode as a JSON object, and not as null.
func (s Setting) withNonNilLimits() Setting {
	if s.LimitOverrides == nil {
		s.LimitOverrides = Limits{}
	}
	return s
}
