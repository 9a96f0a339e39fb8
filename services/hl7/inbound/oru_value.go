package inbound

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// An obxValueQuality ranks the OBX rows that give one measure at one time. The lowest rank is
// preferred.
type obxValueQuality int

const (
	qualityNumeric  obxValueQuality = iota // a number, or an inequality such as <30
	qualityDoubtful                        // any other text
	qualityAbsent
)

// An obxMeasureValue holds the text, unit and quality of one measure's value in one OBX row.
type obxMeasureValue struct {
	measure    *vitals.MeasureDefinition
	text, unit string // the bridge parses text, and marks it doubtful unless it is a number
	quality    obxValueQuality
}

// toPayloadValue returns v as a value in the bridge's JSON payload: nil if v is absent, otherwise
// its text, with its unit if it has one.
func (v obxMeasureValue) toPayloadValue() any {
	switch {
	case v.quality == qualityAbsent:
		return nil
	case v.unit == "":
		return v.text
	default:
		return map[string]string{"value": v.text, "unit": v.unit}
	}
}

var (
	numericPrefixPattern = regexp.MustCompile(`^(?:[<>]=? *)?[-+]?\.?\d`)

	// bloodPressurePattern matches 120/80, with an optional mean in brackets and an optional unit.
	bloodPressurePattern = regexp.MustCompile(`^([<>=]* *[-?\d.,]+) */ *([-?\d.,]+) *(?:\( *([-?\d.,]+) *\))? *([a-zA-Z][a-zA-Z \[\]]*)?$`)
	// threePartPressurePattern matches a blood pressure such as 120/80/70, whose third number is
	// ambiguous: it may be the mean or the pulse.
	threePartPressurePattern = regexp.MustCompile(`^([\d.]+) */ *([\d.]+) */ *[\d.]+$`)
)

// parseOBXValues returns the values in OBX-5 of row, whose code is measureCode. isFullyParsed is
// false if values omits any of OBX-5, in which case the caller must also store row as an extra
// field.
func parseOBXValues(row er7.Segment, measureCode *vitals.MeasureCode, catalog *vitals.Catalog) (values []obxMeasureValue, isFullyParsed bool) {
	field := row.Field(5)
	text := field.FullText()
	unit := labels.Sanitize(hl7.ParseUnit(row.Field(6)))
	repeatCount := len(slices.Collect(field.Repetitions()))
	if repeatCount == 1 {
		// A structured numeric (SN) value has the form comparator^number^separator^number. Its
		// default comparator, "=", is dropped.
		text = strings.TrimSpace(strings.TrimPrefix(strings.Join(strings.Fields(strings.NewReplacer("^", " ", "~", "").Replace(text)), " "), "="))
	}

	texts := map[string]string{measureCode.Measure: text}
	isFullyParsed = labels.Sanitize(text) == text
	if panel := findRowPanel(measureCode, text, catalog); panel != nil {
		isArray := row.Field(2).String() == "NA" && repeatCount == 1
		if text == "" || isArray && strings.Count(field.FullText(), "^") >= len(panel.Measures) {
			return nil, text == "" // a row that only contains others, or a waveform
		}
		parts, textUnit, whole := splitBloodPressure(text)
		if isArray {
			parts, textUnit, whole = strings.Split(strings.Trim(field.FullText(), "~"), "^"), "", true
		}
		if len(parts) < 2 {
			parts = []string{"unreadable: " + text, "unreadable: " + text}
		}
		isFullyParsed = isFullyParsed && whole
		texts = map[string]string{}
		for index, part := range parts {
			texts[panel.Measures[index]] = labels.JoinNonEmpty(" ", part, textUnit)
		}
	}

	for measure, text := range texts {
		value := applyOBXFlagsAndStatus(row, obxMeasureValue{measure: catalog.Find(measure), text: labels.Sanitize(text), unit: unit})
		isFullyParsed = isFullyParsed && (value.quality != qualityAbsent || text == "")
		values = append(values, value)
	}
	slices.SortFunc(values, func(a, b obxMeasureValue) int { return cmp.Compare(a.measure.Name, b.measure.Name) })
	return values, isFullyParsed
}

// findRowPanel returns the panel whose pressures a row with code and the value text holds, or nil if
// the row holds one measure. A systolic code with a value such as 120/80 stands for its panel.
func findRowPanel(code *vitals.MeasureCode, text string, catalog *vitals.Catalog) *vitals.PressurePanel {
	d := catalog.Find(code.Measure)
	switch {
	case d == nil:
		return catalog.FindPanel(code.Measure)
	case d.Panel != nil && d.Panel.Measures[0] == d.Name && strings.Contains(text, "/"):
		return d.Panel
	default:
		return nil
	}
}

// splitBloodPressure returns the systolic, diastolic and any mean pressure in text, and any unit
// after them. isFullyParsed is false if text holds anything else.
func splitBloodPressure(text string) (pressures []string, unit string, isFullyParsed bool) {
	if match := bloodPressurePattern.FindStringSubmatch(text); match != nil {
		return slices.DeleteFunc(match[1:4], func(part string) bool { return part == "" }), match[4], true
	}
	if match := threePartPressurePattern.FindStringSubmatch(text); match != nil {
		return match[1:], "", false
	}
	return nil, "", false
}

// applyOBXFlagsAndStatus sets the quality of value from its text, and from OBX-8 and OBX-11 of row.
func applyOBXFlagsAndStatus(row er7.Segment, value obxMeasureValue) obxMeasureValue {
	var doubt, comparator string
	invalid := row.Field(11).String() == "X"
	for flag := range row.Field(8).Repetitions() {
		switch flag.String() {
		case "INV", "NAV":
			invalid = true
		case "QUES", "CAL", "TEST", "DEMO", "EARLY":
			doubt = flag.String()
		case "<", ">": // past the end of the instrument's scale
			comparator = flag.String()
		}
	}
	if !strings.HasPrefix(value.text, comparator) {
		value.text = comparator + value.text
	}
	switch {
	case invalid || value.text == "":
		value.quality = qualityAbsent
	case doubt != "":
		value.text = "flagged " + doubt + ": " + value.text
		value.quality = qualityDoubtful
	case !numericPrefixPattern.MatchString(value.text):
		value.quality = qualityDoubtful
	}
	return value
}
