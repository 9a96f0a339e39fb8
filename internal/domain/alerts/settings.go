package alerts

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Setting holds the limits and options configured for a ward, or by a clinician for one stay.
type Setting struct {
	WardID         string      `json:"ward,omitempty"`
	PatientID      string      `json:"patient,omitempty"`
	StayID         string      `json:"stay,omitempty"`
	LimitOverrides Limits      `json:"limits" doc:"By measure, only those that differ from what is inherited."`
	UsesSpO2Scale2 bool        `json:"spo2_scale_2,omitempty" doc:"The patient's target saturation is 88 to 92%."`
	ScoreTableID   string      `json:"score_table,omitempty" doc:"The score of each patient to whom that table applies. A stay's choice comes before its ward's."`
	UpdatedBy      string      `json:"by,omitempty"`
	UpdatedAt      vitals.Time `json:"at,omitzero"`

	WardOptions
}

// WardOptions are the options that can be set only for a ward. A stay's policy inherits them.
type WardOptions struct {
	LimitsByAgeBand        LimitsByAgeBand `json:"age_limits,omitempty" doc:"By age band (under_1, 1_to_4, 5_to_12, 13_to_15 or adult) and measure. They come before the ward's limits for every age."`
	ReminderDelays         ReminderDelays  `json:"reminders,omitzero" required:"false" doc:"When an acknowledged breach that lasts sounds again."`
	MediumDelaySeconds     int             `json:"medium_delay_seconds,omitempty" minimum:"5" maximum:"60" doc:"How long a continuous value must breach a medium limit before it alerts. By default, 15. A high alert is never delayed."`
	AreScoreAlertsDisabled bool            `json:"score_alerts_off,omitempty" doc:"A score of medium or higher risk raises no alert."`
}

func (s Setting) formatRecordID() string {
	if s.StayID != "" {
		return "stay/" + s.StayID
	}
	return "ward/" + s.WardID
}

// SettingArchiveDelay is how long after discharge a stay's alert setting is archived. The delay
// keeps the limits in case the discharge is cancelled.
const SettingArchiveDelay = 7 * 24 * time.Hour

var (
	settingRecords         = store.Collection[Setting]{Name: "limits", GetID: Setting.formatRecordID}
	archivedSettingRecords = store.Collection[Setting]{Name: "past_limits", GetID: Setting.formatRecordID} // kept for the record, and never cached
)

// A SettingsCache holds the settings of wards and stays in memory.
type SettingsCache struct {
	*cache.Table[Setting]
	*catalogCache
	ScoreTables *cache.Table[scores.Table] // those that the site has defined
}

// NewSettingsCache registers a table of ward and stay alert settings with the cache c, and returns
// that table.
func NewSettingsCache(c *cache.Cache) SettingsCache {
	return SettingsCache{cache.NewTable(c, settingRecords, cache.TableOptions[Setting]{}), newCatalogCache(c), cache.NewTable(c, scoreTableRecords, cache.TableOptions[scores.Table]{})}
}

// GetStayPolicy returns the cached alert policy of patient p's open stay. isPregnant adds the
// pregnancy limits to those inherited from the ward.
func (s SettingsCache) GetStayPolicy(p ward.Patient, patientAge age.Age, isPregnant bool) Policy {
	blank, ids := newStaySetting(p)
	var storedSettings []Setting
	for _, id := range ids {
		if setting, ok := s.Get(id); ok {
			storedSettings = append(storedSettings, setting)
		}
	}
	source := stayLimitSource{ward: s.getWardLimitSource(p.CurrentLocation().WardID), patientAge: patientAge, isPregnant: isPregnant}
	return source.buildStayPolicy(blank.mergeSettings(storedSettings))
}

// GetWardLimits returns the cached effective limits of wardID for band. A ward with no setting has
// the default limits.
func (s SettingsCache) GetWardLimits(wardID string, band age.Band) Limits {
	return s.getWardLimitSource(wardID).getEffectiveLimits(band)
}

// GetWardOptions returns the cached options of wardID.
func (s SettingsCache) GetWardOptions(wardID string) WardOptions {
	return s.getWardLimitSource(wardID).setting.WardOptions
}

func (s SettingsCache) getWardLimitSource(wardID string) wardLimitSource {
	setting, _ := s.Get(Setting{WardID: wardID}.formatRecordID())
	return wardLimitSource{adultDefaults: s.GetDefaultLimits(), setting: setting}
}

// newStaySetting returns an empty setting for p's open stay, and the record ids of the stored
// settings that apply to the stay. A merged stay has several record ids.
func newStaySetting(p ward.Patient) (emptySetting Setting, recordIDs []string) {
	stay := p.OpenStay()
	for _, id := range stay.ListOwnAndMergedIDs() {
		recordIDs = append(recordIDs, Setting{StayID: id}.formatRecordID())
	}
	return Setting{PatientID: p.ID, StayID: stay.ID}, recordIDs
}

// mergeSettings returns s, which must hold only ids, with the limits and options of others. If
// several of others set limits for one measure, the most recently updated one is used.
func (s Setting) mergeSettings(others []Setting) Setting {
	s.LimitOverrides = Limits{}
	slices.SortFunc(others, func(a, b Setting) int {
		return cmp.Or(cmp.Compare(a.UpdatedAt, b.UpdatedAt), cmp.Compare(a.StayID, b.StayID))
	})
	for _, other := range others {
		maps.Copy(s.LimitOverrides, other.LimitOverrides)
		s.UsesSpO2Scale2 = s.UsesSpO2Scale2 || other.UsesSpO2Scale2
		s.ScoreTableID = cmp.Or(other.ScoreTableID, s.ScoreTableID)
		s.UpdatedBy = other.UpdatedBy
		s.UpdatedAt = other.UpdatedAt
		s.WardOptions = other.WardOptions
	}
	return s
}

// LoadWardPolicy reads the alert policy of wardID from the store.
func (s *Service) LoadWardPolicy(ctx context.Context, wardID string) (Policy, error) {
	source, err := s.loadWardLimitSource(ctx, wardID)
	if err != nil {
		return Policy{}, err
	}
	return source.buildWardPolicy(), nil
}

func (s *Service) loadWardLimitSource(ctx context.Context, wardID string) (wardLimitSource, error) {
	defaults, err := s.loadDefaultLimits(ctx)
	if err != nil {
		return wardLimitSource{}, err
	}
	blank := Setting{WardID: wardID}
	storedSettings, err := settingRecords.GetMany(ctx, s.db, blank.formatRecordID())
	return wardLimitSource{adultDefaults: defaults, setting: blank.mergeSettings(storedSettings)}, err
}

// SetWardSetting replaces the limits and options of the ward setting.WardID, and returns the
// resulting policy. The caller must check that the ward exists.
func (s *Service) SetWardSetting(ctx context.Context, setting Setting) (Policy, error) {
	defaults, err := s.loadDefaultLimits(ctx)
	if err != nil {
		return Policy{}, err
	}
	if _, err := s.loadChosenScoreTable(ctx, setting.ScoreTableID); err != nil {
		return Policy{}, err
	}
	setting.UpdatedAt = vitals.Now()
	source := wardLimitSource{adultDefaults: defaults, setting: setting}
	if err := source.validate(); err != nil {
		return Policy{}, err
	}
	return source.buildWardPolicy(), s.saveSetting(ctx, setting, setting.formatRecordID())
}

// LoadStayPolicy reads the policy of p's open stay from the store.
func (s *Service) LoadStayPolicy(ctx context.Context, p ward.Patient) (Policy, error) {
	source, err := s.loadStayLimitSource(ctx, p)
	if err != nil {
		return Policy{}, err
	}
	blank, ids := newStaySetting(p)
	storedSettings, err := settingRecords.GetMany(ctx, s.db, ids...)
	return source.buildStayPolicy(blank.mergeSettings(storedSettings)), err
}

// SetStaySetting replaces the alert limits, SpO2 scale and score table of patient p's open stay
// with those of setting, and returns the resulting policy. They persist through transfers and
// merges, and end with the stay.
func (s *Service) SetStaySetting(ctx context.Context, p ward.Patient, setting Setting) (Policy, error) {
	source, err := s.loadStayLimitSource(ctx, p)
	if err != nil {
		return Policy{}, err
	}
	table, err := s.loadChosenScoreTable(ctx, setting.ScoreTableID)
	if err != nil {
		return Policy{}, err
	}
	if table != nil && !table.AppliesTo(source.patientAge, source.isPregnant) {
		return Policy{}, apperr.Invalid.New("score_table_does_not_apply", "{name} does not apply to this patient; check their birth date and whether a round has recorded a pregnancy", table.Name)
	}
	blank, ids := newStaySetting(p)
	setting.PatientID = blank.PatientID
	setting.StayID = blank.StayID
	setting.UpdatedAt = vitals.Now()
	policy := source.buildStayPolicy(setting)
	if err := setting.LimitOverrides.validate(policy.InheritedLimits); err != nil {
		return Policy{}, err
	}
	return policy, s.saveSetting(ctx, setting, ids...)
}

func (s *Service) loadStayLimitSource(ctx context.Context, p ward.Patient) (stayLimitSource, error) {
	if p.OpenStay() == nil {
		return stayLimitSource{}, apperr.Conflict.New("patient_not_admitted", "the patient is not admitted")
	}
	wardSource, err := s.loadWardLimitSource(ctx, p.CurrentLocation().WardID)
	if err != nil {
		return stayLimitSource{}, err
	}
	chart, err := observations.LoadChart(ctx, s.db, p)
	return stayLimitSource{ward: wardSource, patientAge: age.Calculate(p.BirthDate, vitals.Now(), s.TimeZone), isPregnant: chart.IsPregnant}, err
}

// saveSetting stores setting, and deletes the settings with replacedIDs.
func (s *Service) saveSetting(ctx context.Context, setting Setting, replacedIDs ...string) error {
	return store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		old, err := settingRecords.GetMany(ctx, tx, replacedIDs...)
		for _, other := range old {
			settingRecords.Delete(tx, other.formatRecordID())
		}
		settingRecords.Put(tx, setting)
		return err
	})
}

// ArchiveExpiredSetting moves setting to the archive, and so out of every cache, if its stay ended
// more than SettingArchiveDelay before now.
func (s *Service) ArchiveExpiredSetting(ctx context.Context, setting Setting, now vitals.Time) error {
	if setting.StayID == "" {
		return nil
	}
	p, err := ward.NewService(s.db).GetPatient(ctx, setting.PatientID)
	if err != nil || slices.ContainsFunc(p.Stays, func(stay ward.Stay) bool {
		return slices.Contains(stay.ListOwnAndMergedIDs(), setting.StayID) && (stay.DischargedAt == 0 || now < stay.DischargedAt.Add(SettingArchiveDelay))
	}) {
		return err
	}
	return store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		stored, err := settingRecords.GetMany(ctx, tx, setting.formatRecordID())
		if err != nil || len(stored) == 0 {
			return err
		}
		settingRecords.Delete(tx, setting.formatRecordID())
		return archivedSettingRecords.Overwrite(ctx, tx, stored[0]) // a reopened stay may already have an archived setting
	})
}
