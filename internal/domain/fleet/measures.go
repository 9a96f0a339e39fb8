package fleet

import (
	"cmp"
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxSiteMeasures = 200

// BuildCatalog returns the catalog of the built-in measures and s.SiteMeasures.
func (s Settings) BuildCatalog() *vitals.Catalog {
	if len(s.SiteMeasures) == 0 {
		return vitals.BuiltinCatalog
	}
	return vitals.NewCatalog(s.SiteMeasures...)
}

// LoadCatalog reads the site's measure catalog from db.
func LoadCatalog(ctx context.Context, db store.RecordStore) (*vitals.Catalog, error) {
	s, err := settingsRecords.GetOrZero(ctx, db, settingsRecordID)
	return s.BuildCatalog(), err
}

// WatchCatalog calls onChange with the site's measure catalog whenever c loads or receives the fleet
// settings. Until then, the catalog is vitals.BuiltinCatalog. Call WatchCatalog before c runs.
func WatchCatalog(c *cache.Cache, onChange func(*vitals.Catalog)) {
	cache.NewTable(c, settingsRecords, cache.TableOptions[Settings]{}).AddObserver(func(_, after *Settings) {
		onChange(cmp.Or(after, &Settings{}).BuildCatalog())
	})
}

// CreateSiteMeasure defines the measure m. It returns a conflict if a measure of that name exists.
func (f *Fleet) CreateSiteMeasure(ctx context.Context, m vitals.Measure) (Settings, error) {
	return settingsRecords.Upsert(ctx, f.db, settingsRecordID, func(s *Settings) error {
		if s.BuildCatalog().Find(m.Name) != nil {
			return apperr.Conflict.New("measure_exists", "there is already a measure {measure:q}; edit it, or choose another name", m.Name)
		}
		return s.putMeasure(m)
	})
}

// PutSiteMeasure creates the site-defined measure m, or replaces its settings. The history stores
// numbers without units, so a measure is never removed and its unit cannot change.
func (f *Fleet) PutSiteMeasure(ctx context.Context, m vitals.Measure) (Settings, error) {
	return settingsRecords.Upsert(ctx, f.db, settingsRecordID, func(s *Settings) error { return s.putMeasure(m) })
}

func (s *Settings) putMeasure(m vitals.Measure) error {
	catalog := s.BuildCatalog()
	err := m.Validate(catalog)
	switch i := slices.IndexFunc(s.SiteMeasures, func(old vitals.Measure) bool { return old.Name == m.Name }); {
	case i < 0 && len(s.SiteMeasures) >= maxSiteMeasures:
		return apperr.Conflict.New("too_many_measures", "a site may define {max} measures", maxSiteMeasures)
	case i < 0:
		err = cmp.Or(catalog.ValidateNewMeasure(m), err)
		s.SiteMeasures = append(s.SiteMeasures, m)
	case s.SiteMeasures[i].Unit != m.Unit:
		return apperr.Conflict.New("measure_unit_immutable", "the history of {measure} is in {unit}; for another unit, define another measure", m.Name, s.SiteMeasures[i].Unit)
	default:
		s.SiteMeasures[i] = m
	}
	if err != nil {
		return apperr.Invalid.New("invalid_site_measure", "{reason}", err)
	}
	return nil
}
