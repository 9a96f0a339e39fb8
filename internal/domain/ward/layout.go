package ward

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// MaxTileMeasures is the most measures that a ward can choose for its tiles.
const MaxTileMeasures = 12

// A LayoutPreset is a ready-made choice of the measures on a ward's tiles.
type LayoutPreset struct {
	ID           string   `json:"id"`
	Name         string   `json:"name"`
	TileMeasures []string `json:"measures"`
}

// LayoutPresets lists the ready-made layouts. A ward that has chosen none has the first.
var LayoutPresets = []LayoutPreset{
	{"general", "General ward", []string{vitals.HeartRate, vitals.SpO2, vitals.CuffPanel.Name, vitals.RespiratoryRate, vitals.Temperature}},
	{"intensive_care", "Intensive care", []string{
		vitals.HeartRate, vitals.SpO2, vitals.ArterialPanel.Name, vitals.RespiratoryRate, vitals.EtCO2, vitals.CuffPanel.Name, vitals.CVP, vitals.Temperature,
	}},
	{"children", "Children", []string{vitals.HeartRate, vitals.RespiratoryRate, vitals.SpO2, vitals.Temperature, vitals.CuffPanel.Name}},
}

// FindLayoutPreset returns the preset with presetID, or an Invalid error.
func FindLayoutPreset(presetID string) (LayoutPreset, error) {
	i := slices.IndexFunc(LayoutPresets, func(p LayoutPreset) bool { return p.ID == presetID })
	if i < 0 {
		return LayoutPreset{}, apperr.Invalid.New("unknown_layout", "there is no layout {preset:.80q}; use general, intensive_care or children", presetID)
	}
	return LayoutPresets[i], nil
}

// GetTileMeasures returns the measures and pressure panels on w's tiles, in order.
func (w Ward) GetTileMeasures() []string {
	if len(w.TileMeasures) == 0 {
		return LayoutPresets[0].TileMeasures
	}
	return w.TileMeasures
}

// SetTileMeasures replaces the measures on the tiles of wardID. Each of names must be a measure, a
// channel or a pressure panel of catalog.
func (s *Service) SetTileMeasures(ctx context.Context, wardID string, names []string, catalog *vitals.Catalog) (w Ward, err error) {
	if len(names) == 0 || len(names) > MaxTileMeasures {
		return w, apperr.Invalid.New("layout_size", "a tile shows from 1 to {max} measures", MaxTileMeasures)
	}
	for i, name := range names {
		if catalog.Find(name) == nil && catalog.FindPanel(name) == nil {
			return w, apperr.Invalid.New("unknown_measure", "there is no measure {measure:.80q}", name)
		}
		if slices.Contains(names[:i], name) {
			return w, apperr.Invalid.New("layout_measure_repeated", "{measure} is listed twice", name)
		}
	}
	err = s.Update(ctx, func(c *Transaction) error {
		if w, err = c.GetWard(ctx, wardID); err != nil {
			return err
		}
		w.TileMeasures = names
		wardCollection.Put(c.Tx, w)
		return nil
	})
	return w, err
}
