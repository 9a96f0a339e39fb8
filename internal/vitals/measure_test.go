package vitals

import "testing"

func TestRoundForDisplay_UsesDecimalsOfMeasure(t *testing.T) {
	for _, c := range []struct {
		measure          string
		number, expected float64
	}{
		{Temperature, 39.09999847, 39.1},
		{Temperature, 39.05, 39.1},
		{Temperature, 39.04, 39},
		{Weight, 70.26, 70.3},
		{SpO2, 91.4, 91},
		{HeartRate, 130.5, 131},
		{Glucose, 69.4, 69},
		{"pain", -1.125, -1.13},
	} {
		if actual := RoundForDisplay(c.measure, c.number); actual != c.expected {
			t.Errorf("RoundForDisplay(%s, %v) = %v, expected %v", c.measure, c.number, actual, c.expected)
		}
	}
}
