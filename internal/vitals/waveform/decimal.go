package waveform

import (
	"fmt"
	"math"
)

const (
	maxDecimalPlaces = 18
	// decimalTolerance is the relative error below which a scaled value counts as an integer.
	decimalTolerance = 1e-12
)

// QuantizeDecimals converts values to integer samples, such that a value is its sample divided by
// divisor, a power of ten. NaN becomes NoSample. Values are exact to the ninth significant digit of
// the largest, and rounded there. It returns an error if a value is outside the range of a sample.
func QuantizeDecimals(values []float64) (samples []int32, divisor float64, err error) {
	largest := 0.0
	for _, value := range values {
		if math.Abs(value) > largest {
			largest = math.Abs(value)
		}
	}
	if largest > math.MaxInt32 {
		return nil, 0, fmt.Errorf("a sample has the magnitude %g, and the limit is %d; use scale for larger values", largest, math.MaxInt32)
	}
	divisor = 1
	decimalPlaces := 0
	for _, value := range values {
		for decimalPlaces < maxDecimalPlaces && largest*divisor*10 <= math.MaxInt32 && hasFraction(value*divisor) {
			decimalPlaces++
			divisor *= 10
		}
	}
	samples = make([]int32, len(values))
	for i, value := range values {
		samples[i] = NoSample
		if !math.IsNaN(value) {
			samples[i] = int32(math.Round(value * divisor))
		}
	}
	return samples, divisor, nil
}

func hasFraction(value float64) bool {
	return math.Abs(value-math.Round(value)) > decimalTolerance*math.Abs(value)
}
