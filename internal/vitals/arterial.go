package vitals

import (
	"slices"
	"strings"
)

// PressureSourceKey and PressureSourceArterial are a field and its value that say that the cuff
// pressures of a reading were measured through an arterial line. Release 1.0 stored arterial
// pressures in this form.
const (
	PressureSourceKey      = "pressure_source"
	PressureSourceArterial = "arterial"

	arterialJSONMember = `"` + PressureSourceKey + `":"` + PressureSourceArterial + `"`
)

// IsMarkedArterial reports whether extra, a reading's extra fields, has PressureSourceArterial at its
// top level. A nested one describes other values.
func IsMarkedArterial(extra string) bool {
	before, _, found := strings.Cut(extra, arterialJSONMember)
	if !found || strings.Count(before, "{") == 1 {
		return found
	}
	return Reading{Extra: extra}.getExtraText(PressureSourceKey) == PressureSourceArterial
}

// GetArterialMeasure returns the arterial pressure that corresponds to measure if that is a cuff
// pressure, and otherwise measure.
func GetArterialMeasure(measure string) string {
	if i := slices.Index(CuffPanel.Measures[:], measure); i >= 0 {
		return ArterialPanel.Measures[i]
	}
	return measure
}

// RenameArterialPressures gives r's cuff pressures their arterial names, if r is marked as arterial.
// It modifies r.Values in place.
func (r *Reading) RenameArterialPressures() {
	if !IsMarkedArterial(r.Extra) {
		return
	}
	for i, v := range r.Values {
		name := GetArterialMeasure(v.Measure)
		if _, exists := r.FindValue(name); !exists {
			r.Values[i].Measure = name
		}
	}
	slices.SortFunc(r.Values, compareValues)
}
