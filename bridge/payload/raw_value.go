package payload

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

// rawValue is a measured value as the device sent it, before unit conversion and validation.
type rawValue struct {
	measure    *vitals.MeasureDefinition
	measuredAt parsedTimestamp
	kind       rawValueKind
	number     float64

	comparator vitals.Comparator // set for an inexact value such as "<30"

	isFromAdditionalSensor bool // from an additional sensor of the same measure
	hasUnusableTime        bool // the measure's own time field is incomplete or invalid

	unitsByOrigin    [3]string // from the field's name, from its object and from its text
	siblingFieldUnit string    // a sibling unit field that names no measure
	unlabeledUnit    string    // a unit found under a field name that does not suggest a unit

	fieldName string
	node      nodeIndex
}

// rawValueKind says whether the device sent a number, an explicit null or unreadable content.
type rawValueKind uint8

const (
	rawValueKindNumber rawValueKind = iota
	rawValueKindNull
	rawValueKindUnreadable
)

// unitDeclaration is the unit that a field such as temp_unit gives for every channel of one measure,
// or that a field such as bp_unit gives for the pressures of one panel. A cuff's unit also applies
// to arterial pressures.
type unitDeclaration struct {
	measure *vitals.MeasureDefinition
	panel   *vitals.PressurePanel
	unit    string
}

func (d *decoder) addUnitDeclaration(subject vitals.FieldInterpretation, unitNode nodeIndex) {
	for i, c := range d.unitDeclarations {
		if c.measure == subject.Measure && c.panel == subject.Panel {
			d.unitDeclarations[i].unit = mergeUnits(c.unit, d.getUnitText(unitNode))
			return
		}
	}
	d.unitDeclarations = append(d.unitDeclarations, unitDeclaration{subject.Measure, subject.Panel, d.getUnitText(unitNode)})
}

func (c unitDeclaration) appliesToMeasure(m *vitals.MeasureDefinition) bool {
	isForCuff := c.panel == vitals.CuffPanel || c.measure != nil && c.measure.Name == m.CuffMeasure
	return c.measure == m || c.measure == m.Base || c.panel != nil && c.panel == m.Panel || isForCuff && m.CuffMeasure != ""
}

// decodeMeasureField appends to d.rawValues the values in the member m, which holds one measure or
// a blood pressure. The values inherit the time and units of scope s.
func (d *decoder) decodeMeasureField(m objectMember, s objectScope) {
	f := rawValue{measure: m.Measure, measuredAt: s.measuredAt, siblingFieldUnit: s.siblingFieldUnit, unlabeledUnit: s.unlabeledUnit, fieldName: m.key, node: m.node, kind: rawValueKindUnreadable}
	f.unitsByOrigin[0], f.unitsByOrigin[1] = mergeUnits(m.Unit, s.parentMeasure.Unit), s.parentMeasureUnit

	if d.nodes[m.node].kind == nodeKindObject {
		found, kept := len(d.rawValues), len(d.extraFields)
		s.parentMeasure = m
		s.parentMeasure.Unit = f.unitsByOrigin[0]
		if d.decodeObject(m.node, s, false); len(d.rawValues) > found {
			return
		}
		d.extraFields = d.extraFields[:kept]
	}
	if m.Role == vitals.FieldRoleBloodPressurePair {
		d.decodeBloodPressure(f, m.Panel)
		return
	}
	if d.nodes[m.node].kind < nodeKindObject {
		f.parseText(d.getText(m.node))
	}
	d.rawValues = append(d.rawValues, f)
}

// parseText sets f's number, comparator and unit from text such as 72, "36,6" or "98.6 °F".
func (f *rawValue) parseText(text string) {
	text, f.comparator = vitals.CutLeadingComparator(text)
	n := getNumberPrefixLength(text)
	if n == 0 {
		if f.comparator == "" && (isNonFiniteLiteral(text) || equalsAnyFold(text, "null", "none", "nil", "n/a", "na") || strings.Trim(text, "-?. ") == "") {
			f.kind = rawValueKindNull
		}
		return
	}
	digits, rest := text[:n], text[n:]
	// Accept a decimal comma only before one or two digits, since a comma before three digits may
	// be a thousands separator.
	if fraction, ok := strings.CutPrefix(rest, ","); ok {
		if n := len(fraction) - len(strings.TrimLeft(fraction, "0123456789")); n == 1 || n == 2 {
			digits, rest = digits+"."+fraction[:n], fraction[n:]
		}
	}
	number, err := strconv.ParseFloat(digits, 64)
	if rest = strings.TrimSpace(rest); err == nil && (rest == "" || f.measure.AcceptsUnit(rest) || vitals.IsKnownUnit(rest)) {
		f.kind = rawValueKindNumber
		f.unitsByOrigin[2] = rest
		if number != 0 { // normalizes -0 to 0
			f.number = number
		}
	}
}

// getNumberPrefixLength returns the length of the decimal number at the start of text, or 0.
func getNumberPrefixLength(text string) int {
	t := jsonTree{source: text}
	_ = t.skipByteIfEqual('-') || t.skipByteIfEqual('+')
	digits := t.skipDigits()
	if t.skipByteIfEqual('.') && t.skipDigits() {
		digits = true
	}
	if !digits {
		return 0
	}
	length := t.parseOffset
	if t.skipByteIfEqual('e') || t.skipByteIfEqual('E') {
		_ = t.skipByteIfEqual('-') || t.skipByteIfEqual('+')
		if t.skipDigits() {
			return t.parseOffset
		}
	}
	return length
}

// bloodPressurePattern matches 120/80, with an optional mean such as (93) and a unit. In 120/80/70
// the third number may be the mean or the pulse, so it is kept only as an extra field.
var bloodPressurePattern = regexp.MustCompile(`^([<>]?=?[-?\d.,]+) */ *([-?\d.,]+)( */ *[-?\d.,]+)? *(?:\( *([-?\d.,]+) *\))? *([a-zA-Z][a-zA-Z \[\]]*)?$`)

// decodeBloodPressure parses text such as "120/80 (93)" at pressure.node, and appends the systolic,
// diastolic and any mean value of panel to d.rawValues.
func (d *decoder) decodeBloodPressure(pressure rawValue, panel *vitals.PressurePanel) {
	given := d.getText(pressure.node)
	parts := bloodPressurePattern.FindStringSubmatch(given)
	add := func(index int, given string) {
		pressure := pressure
		pressure.measure = d.findPanelMeasure(panel, index)
		if pressure.parseText(given); parts != nil {
			pressure.unitsByOrigin[2] = truncateTo64Bytes(parts[5])
		} else if pressure.kind == rawValueKindNumber { // a single number could be any of the three pressures
			pressure.kind = rawValueKindUnreadable
			pressure.number = 0
		}
		d.rawValues = append(d.rawValues, pressure)
	}
	if parts == nil {
		add(0, given)
		add(1, given)
		return
	}
	add(0, parts[1])
	add(1, parts[2])
	if parts[3] != "" {
		d.addExtraNode(pressure.fieldName, pressure.node)
	}
	if parts[4] != "" {
		add(2, parts[4])
	}
}
