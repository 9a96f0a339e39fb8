package vitals

import (
	"math"
	"strconv"
	"strings"
)

// Comparator is the direction ("<" or ">") of an off-scale value, for which a device reports only
// the limit of its scale. It is empty for an exact value.
type Comparator string

// LessThan and GreaterThan are the directions of an off-scale value. Both are inclusive: the true
// value may equal the reported number.
const (
	LessThan    Comparator = "<"
	GreaterThan Comparator = ">"
)

// Bound is an off-scale result, such as "<30", that a device reported instead of an exact value.
// Number is in the measure's canonical unit.
type Bound struct {
	MeasureName string     `json:"measure"`
	Comparator  Comparator `json:"comparator"`
	Number      float64    `json:"number"`
}

// OffScaleBoundKeySuffix is appended to a measure name to form the key in Reading.Extra that stores
// the measure's off-scale result, in the canonical unit, such as "heart_rate.bound":"<30". The
// corresponding Value is null and doubtful.
const OffScaleBoundKeySuffix = ".bound"

// CutLeadingComparator splits a leading <, <=, > or >= from text. It returns the remaining text and
// LessThan or GreaterThan, or text and "" if there is no comparator.
func CutLeadingComparator(text string) (rest string, comparator Comparator) {
	if text == "" || text[0] != '<' && text[0] != '>' {
		return text, ""
	}
	return strings.TrimSpace(strings.TrimPrefix(text[1:], "=")), Comparator(text[:1])
}

// FindOffScaleBound returns the comparator and number of the off-scale result, such as "<30", that
// the device gave instead of v, which is one of r's values. The comparator is empty if it gave
// none.
func (r Reading) FindOffScaleBound(v Value) (Comparator, float64) {
	if !v.IsDoubtful || !v.IsNull || !strings.Contains(r.Extra, OffScaleBoundKeySuffix) {
		return "", 0
	}
	bound, _ := parseOffScaleOrExactValue(v.Measure, r.getExtraText(v.Measure+OffScaleBoundKeySuffix))
	return bound.Comparator, bound.Number
}

// parseOffScaleOrExactValue parses text such as "<30" or "97". It returns the zero Bound and false unless the
// number is finite and, if measure is a core built-in measure, possible for it.
func parseOffScaleOrExactValue(measure, text string) (Bound, bool) {
	digits, comparator := CutLeadingComparator(text)
	number, err := strconv.ParseFloat(digits, 64)
	definition := BuiltinCatalog.Find(measure)
	isImpossible := definition != nil && !definition.Base.IsOptional && !definition.IsInPossibleRange(number)
	if err != nil || isImpossible || math.IsNaN(number) || math.IsInf(number, 0) {
		return Bound{}, false
	}
	return Bound{MeasureName: measure, Comparator: comparator, Number: number}, true
}
