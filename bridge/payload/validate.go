package payload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

var (
	errTooManyFields       = fmt.Errorf("the reading is over the limit of %d fields", MaxFieldsPerEntry)
	errNoKnownMeasure      = errors.New("no known measure; send a field such as heart_rate")
	errRetainedWithoutTime = errors.New("it was retained and has no time, so its age is unknown; send a time, or publish without the retain flag")
)

// convertEntryToReadings converts the current entry's raw values to readings, one for each timestamp, or
// returns an error that rejects the whole entry.
func (d *decoder) convertEntryToReadings() error {
	if err := d.completeAlarmReport(); err != nil {
		return d.rejectEntryKeepingAlertValues(err)
	}
	if d.entryFieldCount > MaxFieldsPerEntry || len(d.extraFields) > MaxFieldsPerEntry {
		return errTooManyFields
	}
	if len(d.rawValues) == 0 {
		if d.isStatusOnlyEntry() {
			return nil
		}
		return d.newNoMeasureError()
	}
	d.applyPressureSource()
	if d.isAlertOnlyDecode {
		return d.rejectEntryKeepingAlertValues(errDecodedOnlyForAlerts)
	}
	d.rejectUndatedRetainedValues()
	d.collectMeasuresWithSiblingUnit()
	for i := range d.rawValues {
		s := &d.rawValues[i].measuredAt
		if s.validationErr != nil {
			return d.rejectEntryKeepingAlertValues(s.validationErr)
		}
		if s.origin == timeOriginNone {
			s.time = d.receivedAt
		}
	}
	d.sortRawValues()
	for rest := d.rawValues; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].measuredAt.time == rest[0].measuredAt.time {
			n++
		}
		candidates := d.appendReading(rest[:n])
		extras := ""
		rest = rest[n:]
		if len(rest) == 0 {
			extras = d.encodeExtras()
		}
		d.completeLastReading(extras, candidates)
	}
	return nil
}

// sortRawValues sorts d.rawValues stably by time and measure. It sorts their indexes, because a
// rawValue is too large to move repeatedly.
func (d *decoder) sortRawValues() {
	if len(d.rawValues) == 1 {
		return
	}
	d.sortedIndexes = d.sortedIndexes[:0]
	for i := range d.rawValues {
		d.sortedIndexes = append(d.sortedIndexes, i)
	}
	slices.SortFunc(d.sortedIndexes, func(i, j int) int {
		a, b := &d.rawValues[i], &d.rawValues[j]
		return cmp.Or(cmp.Compare(a.measuredAt.time, b.measuredAt.time), strings.Compare(a.measure.Name, b.measure.Name), i-j)
	})
	sorted := d.spareRawValues[:0]
	for _, i := range d.sortedIndexes {
		sorted = append(sorted, d.rawValues[i])
	}
	d.spareRawValues = d.rawValues
	d.rawValues = sorted
}

// applyPressureSource makes the current entry's cuff pressures arterial, if the entry says that they
// are from an arterial line.
func (d *decoder) applyPressureSource() {
	if !slices.ContainsFunc(d.extraFields, func(e extraField) bool {
		return e.key == vitals.PressureSourceKey && e.valueNode != noNode && d.getText(e.valueNode) == vitals.PressureSourceArterial
	}) {
		return
	}
	for i := range d.rawValues {
		if raw := &d.rawValues[i]; raw.measure.Panel == vitals.CuffPanel {
			raw.measure = d.convertCuffMeasure(raw.measure, vitals.ArterialPanel)
		}
	}
}

// collectMeasuresWithSiblingUnit sets d.measuresWithSiblingUnit to the current entry's measures
// that have a generic sibling field such as "unit".
func (d *decoder) collectMeasuresWithSiblingUnit() {
	d.measuresWithSiblingUnit = d.measuresWithSiblingUnit[:0]
	for i := range d.rawValues {
		f := &d.rawValues[i]
		if f.siblingFieldUnit != "" && !slices.ContainsFunc(d.measuresWithSiblingUnit, func(m *vitals.MeasureDefinition) bool { return m.Name == f.measure.Name }) {
			d.measuresWithSiblingUnit = append(d.measuresWithSiblingUnit, f.measure)
		}
	}
}

func (d *decoder) newNoMeasureError() error {
	var names []string
	for _, e := range d.extraFields {
		if role := d.resolveField(e.key).Role; role == vitals.FieldRoleReadingContainer && e.valueNode != noNode && d.nodes[e.valueNode].kind == nodeKindObject {
			for child := range d.iterateChildren(e.valueNode) {
				names = append(names, d.getKey(child))
			}
		} else if role == vitals.FieldRoleMeasureName && e.valueNode != noNode {
			names = append(names, d.getText(e.valueNode))
		} else if role != vitals.FieldRoleTimestamp {
			names = append(names, e.key)
		}
	}
	if len(names) == 0 {
		return errNoKnownMeasure
	}
	return fmt.Errorf("no known measure among %.40q; use a name such as heart_rate, or map the field in the model's profile", names[:min(len(names), maxReasonsPerMessage)])
}

// appendReading appends to d.readings one reading made of rawValues, which must have the same time
// and be sorted by measure. It returns the alternative values of the measures that occur more than
// once.
func (d *decoder) appendReading(rawValues []rawValue) (alternatives alternativeValueSet) {
	r := vitals.Reading{Device: d.deviceID, Time: rawValues[0].measuredAt.time, ReceivedAt: d.receivedAt}
	start := len(d.allReadingValues)
	panels := make([]*vitals.PressurePanel, 0, 4)
	for len(rawValues) > 0 {
		n := 1
		for n < len(rawValues) && rawValues[n].measure.Name == rawValues[0].measure.Name {
			n++
		}
		if m := rawValues[0].measure; m.Panel != nil && m.Panel.Measures[0] == m.Name {
			panels = append(panels, m.Panel)
		}
		r.IsHubTimestamped = r.IsHubTimestamped || rawValues[0].measuredAt.origin == timeOriginNone || rawValues[0].measuredAt.origin == timeOriginRelativeToArrival
		d.allReadingValues = append(d.allReadingValues, d.selectPrimarySensorValue(rawValues[:n], &alternatives))
		rawValues = rawValues[n:]
	}
	r.Values = d.allReadingValues[start:]

	for _, panel := range panels {
		d.checkPressureOrder(&r, panel)
	}
	d.readings = append(d.readings, r)
	return alternatives
}

// checkPressureOrder marks the systolic and diastolic values of panel in r as doubtful, unless the
// diastolic is below the systolic.
func (d *decoder) checkPressureOrder(r *vitals.Reading, panel *vitals.PressurePanel) {
	high, hasHigh := r.FindValue(panel.Measures[0])
	low, hasLow := r.FindValue(panel.Measures[1])
	if hasHigh && hasLow && high.IsUsable() && low.IsUsable() && low.Number >= high.Number {
		d.doubtReasons.add(d.entryNumber, "%s is not below %s", low.Measure, high.Measure)
		for i, v := range r.Values {
			r.Values[i].IsDoubtful = v.IsDoubtful || v == high || v == low
		}
	}
}

// mergeDuplicateValues converts rawValues, which have the same measure and time, to a single value.
// If the converted values differ, the result is doubtful and every raw value is kept as an extra
// field.
func (d *decoder) mergeDuplicateValues(rawValues []rawValue) vitals.Value {
	v := d.convertUnitAndCheckRange(&rawValues[0])
	differ := false
	for i := 1; i < len(rawValues); i++ {
		differ = d.convertUnitAndCheckRange(&rawValues[i]) != v || differ
	}
	if differ {
		d.doubtReasons.add(d.entryNumber, "%s was sent more than once, with different values", v.Measure)
		v.Number = rawValues[0].number
		v.IsDoubtful = true
		for i := range rawValues {
			d.addRawValueAsExtraField(&rawValues[i])
		}
	}
	return v
}

// addRawValueAsExtraField adds the JSON field that raw came from to d.extraFields, unless that
// field has already been added.
func (d *decoder) addRawValueAsExtraField(raw *rawValue) {
	if !slices.ContainsFunc(d.extraFields, func(e extraField) bool { return e.valueNode == raw.node }) {
		d.addExtraNode(raw.fieldName, raw.node)
	}
}

// convertUnitAndCheckRange converts raw to the canonical unit of its measure. If the unit is
// invalid or the number is out of range, a doubt reason is recorded and the result is the number as
// sent, marked doubtful.
func (d *decoder) convertUnitAndCheckRange(raw *rawValue) vitals.Value {
	m := raw.measure
	if ownUnit := raw.unitsByOrigin[1]; raw.kind != rawValueKindNumber && ownUnit != "" && !m.AcceptsUnit(ownUnit) {
		d.addExtraText(raw.fieldName+".unit", ownUnit)
	}
	switch raw.kind {
	case rawValueKindNull:
		return vitals.Value{Measure: m.Name, IsNull: true}
	case rawValueKindUnreadable:
		d.doubtReasons.add(d.entryNumber, "%s is not a number that can be read; send a number, or null for no value", m.Name)
		d.addRawValueAsExtraField(raw)
		return vitals.Value{Measure: m.Name, IsNull: true, IsDoubtful: true}
	case rawValueKindNumber:
		if raw.comparator != "" {
			return d.convertComparatorValue(raw)
		}
	}

	unit := d.resolveUnit(raw)
	number, fits := m.ConvertToCanonicalUnit(raw.number, cmp.Or(unit, d.getProfileUnit(m)))
	switch {
	case !fits && unit == "":
		d.doubtReasons.add(d.entryNumber, "%s has no unit; send %s with it, or set one in the model's profile", m.Name, m.FormatUnitNames())
	case !fits:
		d.doubtReasons.add(d.entryNumber, "%s cannot be in %s; use %s", m.Name, quoteTruncated(unit), m.FormatUnitNames())
	case !m.IsInPossibleRange(number):
		d.doubtReasons.add(d.entryNumber, "%s is outside the possible range of %v to %v %s; check its unit, and send null for no value", m.Name, m.MinPossible, m.MaxPossible, m.Unit)
	case m.Base.Name == vitals.SpO2 && number < 1:
		d.doubtReasons.add(d.entryNumber, "%s looks like a ratio; send a percentage, or give the unit as ratio", m.Name)
	default:
		return vitals.Value{Measure: m.Name, Number: number}
	}
	// Store the unit as an extra field if a reader would need it to interpret the doubtful number,
	// which is stored unconverted.
	if unit != "" && (fits && number != raw.number || !fits && (raw.unitsByOrigin[1] != "" || !vitals.IsKnownUnit(unit))) {
		d.addExtraText(raw.fieldName+".unit", unit)
	}
	return vitals.Value{Measure: m.Name, Number: raw.number, IsDoubtful: true}
}

// resolveUnit returns the unit that the message gives for raw, or "" if the message gives none.
func (d *decoder) resolveUnit(raw *rawValue) (unit string) {
	consider := func(candidate string) {
		if unit == "" || candidate == "" {
			unit = cmp.Or(unit, candidate)
			return
		}
		a, aFits := raw.measure.ConvertToCanonicalUnit(raw.number, unit)
		if b, bFits := raw.measure.ConvertToCanonicalUnit(raw.number, candidate); a != b || aFits != bFits {
			unit = mergeUnits(unit, candidate)
		}
	}
	for _, candidate := range raw.unitsByOrigin {
		consider(candidate)
	}
	for _, c := range d.unitDeclarations {
		if c.appliesToMeasure(raw.measure) {
			consider(c.unit)
		}
	}
	if raw.siblingFieldUnit != "" && (raw.measure.AcceptsUnit(raw.siblingFieldUnit) || unit == "" && d.hasConflictingSiblingUnit(raw)) {
		consider(raw.siblingFieldUnit)
	}
	if unit == "" {
		return d.resolveUnlabeledUnit(raw)
	}
	return unit
}

// hasConflictingSiblingUnit reports whether raw must be marked doubtful because its measure does
// not accept raw.siblingFieldUnit. A unit that another measure of the entry accepts is no conflict.
// Unknown text, as in "unit": "ICU", is a conflict only for weight and site-defined measures, where
// a number in the wrong unit could pass the range check.
func (d *decoder) hasConflictingSiblingUnit(raw *rawValue) bool {
	if slices.ContainsFunc(d.measuresWithSiblingUnit, func(m *vitals.MeasureDefinition) bool { return m.AcceptsUnit(raw.siblingFieldUnit) }) {
		return false
	}
	return vitals.IsKnownUnit(raw.siblingFieldUnit) || raw.measure.Base.Name == vitals.Weight || raw.measure.IsSiteDefined
}

// convertComparatorValue returns a null, doubtful value for a raw value such as "<30", which has no exact
// number. It stores the bound in the extra fields, in the canonical unit, for the alert rules.
func (d *decoder) convertComparatorValue(raw *rawValue) vitals.Value {
	name := raw.measure.Name
	exact := *raw
	exact.comparator = ""
	if end := d.convertUnitAndCheckRange(&exact); end.IsUsable() {
		d.doubtReasons.add(d.entryNumber, "%s is a bound, not an exact value", name)
		d.addExtraText(name+vitals.OffScaleBoundKeySuffix, vitals.Bound{Comparator: raw.comparator, Number: end.Number}.FormatWithComparator())
	}
	d.addRawValueAsExtraField(raw)
	return vitals.Value{Measure: name, IsNull: true, IsDoubtful: true}
}

// rejectUndatedRetainedValues sets a validation error on each raw value of the current entry that
// has no absolute device time. It applies only to a retained MQTT message, whose arrival time does
// not show its age.
func (d *decoder) rejectUndatedRetainedValues() {
	if !d.isMessageAgeUnknown {
		return
	}
	for i := range d.rawValues {
		if s := &d.rawValues[i].measuredAt; s.origin == timeOriginNone || s.origin == timeOriginRelativeToArrival {
			s.validationErr = errRetainedWithoutTime
		}
	}
}
