package observations

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// These durations are how long a patient's chart stays in the ChartCache after the patient's last
// observation round.
const (
	chartCacheDuration          = 30 * 24 * time.Hour
	pregnancyChartCacheDuration = 365 * 24 * time.Hour // longer than any pregnancy
)

// A Chart holds a patient's newest findings other than measures, from the last stay in
// which an observation round was recorded.
type Chart struct {
	PatientID          string                          `json:"patient"`
	StayID             string                          `json:"stay"`
	UpdatedAt          vitals.Time                     `json:"updated"`
	IsPregnant         bool                            `json:"pregnant,omitempty"`
	EntriesByParameter map[scores.Parameter]ChartEntry `json:"entries"`
}

// A ChartEntry is the newest finding for one score parameter. Its fields are as in scores.Input.
type ChartEntry struct {
	Value      float64     `json:"value"`
	ObservedAt vitals.Time `json:"time"`

	Category       string `json:"level,omitempty"`
	ManualDeviceID string `json:"device,omitempty"` // the virtual device id under which the observation round is recorded
	scores.OxygenAmount
}

// AppendScoreInputs appends c's entries to inputs, and returns the result.
func (c Chart) AppendScoreInputs(inputs []scores.Input) []scores.Input {
	for parameter, e := range c.EntriesByParameter {
		inputs = append(inputs, scores.Input{
			Parameter: parameter, Value: e.Value, Category: e.Category, OxygenAmount: e.OxygenAmount, MeasuredAt: e.ObservedAt, StaleAt: vitals.Forever, Device: e.ManualDeviceID,
		})
	}
	return inputs
}

var chartCollection = store.Collection[Chart]{
	Name:  "charts",
	GetID: func(c Chart) string { return c.PatientID },
	GetIndexKeys: func(c Chart) []string {
		return []string{store.BuildIndexKey("until", store.FormatTimeKeyPart(c.getCacheExpiryTime()))}
	},
}

func (c Chart) getCacheExpiryTime() vitals.Time {
	if c.IsPregnant {
		return c.UpdatedAt.Add(pregnancyChartCacheDuration)
	}
	return c.UpdatedAt.Add(chartCacheDuration)
}

// A ChartCache holds the recent charts in memory.
type ChartCache struct{ *cache.Table[Chart] }

// NewChartCache registers a table of recent charts with the cache c, which must not be running yet.
func NewChartCache(c *cache.Cache) ChartCache {
	return ChartCache{cache.NewTable(c, chartCollection, cache.TableOptions[Chart]{GetKeyRange: func() store.IndexRange {
		return store.NewTimeKeyRange(vitals.Span{From: vitals.Now(), To: vitals.Forever}, "until")
	}})}
}

// GetStayChart returns the chart of p's current stay.
func (c ChartCache) GetStayChart(p ward.Patient) Chart {
	var storedCharts []Chart
	for _, id := range p.ListOwnAndMergedIDs() {
		if stored, ok := c.Get(id); ok {
			storedCharts = append(storedCharts, stored)
		}
	}
	return mergeCharts(p, storedCharts)
}

// LoadChart reads the chart of p's current stay from db.
func LoadChart(ctx context.Context, db store.RecordGetter, p ward.Patient) (Chart, error) {
	storedCharts, err := chartCollection.GetMany(ctx, db, p.ListOwnAndMergedIDs()...)
	return mergeCharts(p, storedCharts), err
}

// mergeCharts combines those of storedCharts that belong to p's last stay. There is more than one
// after a patient merge.
func mergeCharts(p ward.Patient, storedCharts []Chart) Chart {
	stay := p.Stays[len(p.Stays)-1]
	merged := Chart{PatientID: p.ID, StayID: stay.ID, EntriesByParameter: map[scores.Parameter]ChartEntry{}}
	for _, c := range storedCharts {
		if !slices.Contains(stay.ListOwnAndMergedIDs(), c.StayID) {
			continue
		}
		merged.IsPregnant = merged.IsPregnant || c.IsPregnant
		merged.UpdatedAt = max(merged.UpdatedAt, c.UpdatedAt)
		for parameter, e := range c.EntriesByParameter {
			if e.ObservedAt >= merged.EntriesByParameter[parameter].ObservedAt {
				merged.EntriesByParameter[parameter] = e
			}
		}
	}
	return merged
}

// addRoundToChart stores, in tx, p's chart updated with the findings of round.
func addRoundToChart(ctx context.Context, tx *store.Tx, p ward.Patient, round Round) error {
	merged, err := deleteAndMergeCharts(ctx, tx, p)
	merged.addRoundFindings(round)
	merged.UpdatedAt = round.RecordedAt
	if round.IsPregnant != nil {
		merged.IsPregnant = *round.IsPregnant
	}
	chartCollection.Put(tx, merged)
	return err
}

// deleteAndMergeCharts deletes, in tx, the charts of p and of the records merged into p. It returns
// one combined chart, which the caller must store.
func deleteAndMergeCharts(ctx context.Context, tx *store.Tx, p ward.Patient) (Chart, error) {
	storedCharts, err := chartCollection.GetMany(ctx, tx, p.ListOwnAndMergedIDs()...)
	for _, c := range storedCharts {
		chartCollection.Delete(tx, c.PatientID)
	}
	return mergeCharts(p, storedCharts), err
}

// addRoundFindings overwrites the entries of c for which round has a finding.
func (c *Chart) addRoundFindings(round Round) {
	setEntry := func(parameter scores.Parameter, entry ChartEntry) {
		entry.ObservedAt = round.RecordedAt
		entry.ManualDeviceID = round.ManualDeviceID
		c.EntriesByParameter[parameter] = entry
	}
	for _, finding := range round.listCategoryFindings() {
		entry := ChartEntry{Category: finding.category}
		if finding.category != finding.parameter.ListCategories()[0] {
			entry.Value = 1
		}
		setEntry(finding.parameter, entry)
	}
	if round.CapillaryRefillSeconds != nil {
		setEntry(scores.ParameterCapillaryRefill, ChartEntry{Value: *round.CapillaryRefillSeconds})
	}
	if round.impliesOxygen() || round.IsOnOxygen != nil && *round.IsOnOxygen {
		setEntry(scores.ParameterOxygen, c.buildOxygenTherapyEntry(round.Findings))
	} else if round.IsOnOxygen != nil {
		setEntry(scores.ParameterOxygen, ChartEntry{})
	}
}

// buildOxygenTherapyEntry returns the entry for f, which has the patient on oxygen. An amount or
// high flow that f omits is kept from c, so that an incomplete round cannot lower a score.
func (c *Chart) buildOxygenTherapyEntry(f Findings) ChartEntry {
	entry := c.EntriesByParameter[scores.ParameterOxygen]
	entry.Value = 1
	entry.OxygenAmount = cmp.Or(f.OxygenAmount, entry.OxygenAmount)
	if f.IsOnHighFlow != nil && *f.IsOnHighFlow {
		entry.Category = scores.OxygenHighFlow
	} else if f.IsOnHighFlow != nil {
		entry.Category = ""
	}
	return entry
}
