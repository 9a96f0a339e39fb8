package inbound

import (
	"strconv"

	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// These MDC codes do not specify the body site of the temperature probe or the pressure line.
	genericTemperatureMDCCode  = 150344
	genericMeanPressureMDCCode = 150019

	// maxVenousMeanPressureMmHg is the highest unlabelled mean pressure, in mmHg, that is assumed
	// to come from a venous line.
	maxVenousMeanPressureMmHg = 30
)

// isSpuriousComparedTo reports whether other, a row with a higher value for the same measure and
// time, shows that c is not the patient's vital sign. c is then from an idle pulse sensor, an
// unlabelled probe on the skin or in the air, or an unlabelled venous line.
func (c candidateMeasureRow) isSpuriousComparedTo(other candidateMeasureRow) bool {
	number, isValid := c.value.parseNumber()
	otherNumber, isOtherValid := other.value.parseNumber()
	if !isValid || !isOtherValid || number >= otherNumber {
		return false
	}
	code := c.code.MDCCode
	isGeneric := code == genericTemperatureMDCCode || code == genericMeanPressureMDCCode && number <= maxVenousMeanPressureMmHg
	return isGeneric && c.code != other.code || c.value.measure.Name == vitals.Pulse && number == 0
}

// parseNumber returns v as a number in its measure's canonical unit. It reports false unless v is
// numeric, has a convertible unit and is within the measure's possible range.
func (v obxMeasureValue) parseNumber() (float64, bool) {
	definition := v.measure
	number, err := strconv.ParseFloat(v.text, 64)
	number, isConverted := definition.ConvertToCanonicalUnit(number, v.unit)
	return number, v.quality == qualityNumeric && err == nil && isConverted && definition.IsInPossibleRange(number)
}
