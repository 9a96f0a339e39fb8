package main

import "testing"

func TestComputeGCPercent_AddsBoundedHeadroomOnlyWhenBusy(t *testing.T) {
	for _, c := range []struct {
		live     uint64
		rate     float64
		expected int
	}{
		{live: 32 << 20, rate: 1e6, expected: 50},
		{live: 32 << 20, rate: 50e6, expected: 250},
		{live: 0, rate: 50e6, expected: 450},
		{live: 640 << 20, rate: 50e6, expected: 60},
	} {
		if got := computeGCPercent(c.live, c.rate); got != c.expected {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
