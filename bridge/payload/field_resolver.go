package payload

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/vitals"
)

// fieldResolver maps a JSON field name to a role and a measure for one device. It tries the
// profile's names, and then the catalog's.
type fieldResolver struct {
	profile             *profile.Profile                      // never nil
	catalog             *vitals.Catalog                       // never nil
	profileFieldsByName map[string]vitals.FieldInterpretation // by normalized name
	profileDottedPaths  []string                              // the profile's dotted paths, such as obs.rate
}

var emptyProfile profile.Profile

func newFieldResolver(o DecodeOptions) fieldResolver {
	d := fieldResolver{profile: cmp.Or(o.Profile, &emptyProfile), catalog: cmp.Or(o.Catalog, vitals.BuiltinCatalog)}
	if o.Profile == nil {
		return d
	}
	d.profileFieldsByName = make(map[string]vitals.FieldInterpretation, len(o.Profile.TargetsByFieldName))
	for name, target := range o.Profile.TargetsByFieldName {
		// The error is ignored, so that a field mapped to a measure that the site has removed
		// becomes an extra field.
		field, _ := profile.ResolveFieldTarget(target, d.catalog)
		if listed, _ := d.catalog.LookupField(name); listed.Role == field.Role && listed.Measure == field.Measure && listed.Panel == field.Panel {
			field = listed // keep the unit that the name implies, as in temp_f
		}
		d.profileFieldsByName[vitals.NormalizeFieldName(name)] = field
		if strings.Contains(name, ".") {
			d.profileDottedPaths = append(d.profileDottedPaths, name)
		}
	}
	slices.Sort(d.profileDottedPaths)
	return d
}

func (d *fieldResolver) resolveField(name string) vitals.FieldInterpretation {
	if len(name) > maxFieldNameBytes {
		return vitals.FieldInterpretation{}
	}
	if len(d.profileFieldsByName) > 0 {
		if field, ok := d.profileFieldsByName[vitals.NormalizeFieldName(name)]; ok {
			return field
		}
	}
	field, ok := d.catalog.LookupField(name)
	if ok || len(d.profileFieldsByName) == 0 {
		return field
	}
	if stem, ok := strings.CutSuffix(strings.TrimSuffix(vitals.NormalizeFieldName(name), "s"), "unit"); ok {
		if own := d.profileFieldsByName[stem]; isMeasureField(own) {
			return vitals.FieldInterpretation{Role: vitals.FieldRoleUnit, Measure: own.Measure, Panel: own.Panel}
		}
	}
	return vitals.FieldInterpretation{}
}

// getProfileUnit returns the profile's default unit for m, or else for its first channel or its cuff
// pressure, or "".
func (d *fieldResolver) getProfileUnit(m *vitals.MeasureDefinition) string {
	units := d.profile.DefaultUnitsByMeasure
	return cmp.Or(units[m.Name], units[m.Base.Name], units[m.CuffMeasure])
}

// findPanelMeasure returns the systolic (0), diastolic (1) or mean (2) pressure of panel.
func (d *fieldResolver) findPanelMeasure(panel *vitals.PressurePanel, index int) *vitals.MeasureDefinition {
	return d.catalog.Find(panel.Measures[index])
}

// convertCuffMeasure returns the pressure of panel that corresponds to m, a cuff pressure.
func (d *fieldResolver) convertCuffMeasure(m *vitals.MeasureDefinition, panel *vitals.PressurePanel) *vitals.MeasureDefinition {
	return d.findPanelMeasure(panel, slices.Index(m.Panel.Measures[:], m.Name))
}

func isMeasureField(f vitals.FieldInterpretation) bool {
	return f.Role == vitals.FieldRoleNamedMeasure || f.Role == vitals.FieldRoleBloodPressurePair
}
