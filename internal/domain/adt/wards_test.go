package adt

import (
	"testing"

	"github.com/wardwire/wardwire/internal/domain/ward"
)

func TestResolveBedLabel_AcceptsEachSpelling(t *testing.T) {
	for expected, beds := range map[string][]string{"12-A": nil, "12a": {"A", "12a"}, "12 A": {"12 A"}, "A": {"A"}} {
		if got, ok := (HospitalLocation{Ward: "icu", Room: "12", Bed: "A"}).resolveBedLabel(ward.Ward{BedLabels: beds}); !ok || got != expected {
			t.Errorf("among %q the bed is %q, expected %q", beds, got, expected)
		}
	}
}
