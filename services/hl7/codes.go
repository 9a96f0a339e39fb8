package hl7

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// ParseMeasureCode returns the code of catalog that a field such as OBX-3 holds, or nil.
func ParseMeasureCode(codedField er7.FieldValue, catalog *vitals.Catalog) *vitals.MeasureCode {
	for _, first := range []int{1, 4} { // the code, then its alternative
		if code := catalog.FindCode(codedField.Component(first).String(), codedField.Component(first+2).String()); code != nil {
			return code
		}
	}
	return nil
}

// ParseUnit returns the normalized unit in codedField, an OBX-6. It uses the primary code, unless
// that is empty or only the alternative code is a known unit. With neither code, it uses the
// field's text.
func ParseUnit(codedField er7.FieldValue) string {
	unit := normalizeUnit(codedField.Component(1).String())
	alternative := normalizeUnit(codedField.Component(4).String())
	if !vitals.IsKnownUnit(unit) && vitals.IsKnownUnit(alternative) {
		return alternative
	}
	return cmp.Or(unit, alternative, normalizeUnit(cmp.Or(codedField.Component(2).String(), codedField.Component(5).String())))
}

// ucumAnnotationPattern matches a UCUM annotation: text in braces, which does not change the unit
// (UCUM, section 6).
var ucumAnnotationPattern = regexp.MustCompile(`\{[^{}]*\}`)

// normalizeUnit converts an MDC code or name to UCUM, and removes annotations. A unit
// that is only an annotation is kept, so that it is not taken for the default unit.
func normalizeUnit(unit string) string {
	code, _ := strconv.Atoi(unit)
	if i := slices.IndexFunc(vitals.MDCUnits, func(u vitals.MDCUnit) bool { return u.Code == code || u.Name == unit }); i >= 0 {
		return vitals.MDCUnits[i].UCUM
	}
	return cmp.Or(ucumAnnotationPattern.ReplaceAllString(unit, ""), unit)
}

// HasCode reports whether d has a code by which a receiver can recognize it.
func HasCode(d *vitals.MeasureDefinition) bool {
	return d.MDCCode != 0 || len(d.LOINCCodes)+len(d.HL7Codes) > 0
}

// FormatObservationID returns OBX-3 for d: its MDC code, or else its LOINC code, or else a local one.
// A value that was sent under a code that the site has since removed is retracted under d's name.
func FormatObservationID(d *vitals.MeasureDefinition, catalog *vitals.Catalog) er7.EscapedText {
	switch {
	case d.MDCCode != 0:
		return er7.JoinComponents(strconv.Itoa(d.MDCCode), catalog.GetMDCName(d), "MDC")
	case len(d.LOINCCodes) > 0:
		return er7.JoinComponents(d.LOINCCodes[0], d.Base.DisplayName, "LN")
	case len(d.HL7Codes) > 0:
		return er7.JoinComponents(d.HL7Codes[0], d.Base.DisplayName, "L")
	default:
		return er7.JoinComponents(d.Base.Name, d.Base.DisplayName, "L")
	}
}

// FormatUnit returns OBX-6 for d: an MDC unit if there is one, and otherwise d's own.
func FormatUnit(d *vitals.MeasureDefinition) er7.EscapedText {
	if unit := d.FindMDCUnit(); unit != nil {
		return er7.JoinComponents(strconv.Itoa(unit.Code), unit.Name, "MDC")
	}
	return er7.JoinComponents(d.Unit)
}
