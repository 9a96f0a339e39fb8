package boardview

import (
	"slices"
	"testing"
)

func TestCompareBedLabels_SortsNumerically(t *testing.T) {
	labels := []string{"B1", "A10", "10", "A2", "9"}
	if slices.SortFunc(labels, compareBedLabels); !slices.Equal(labels, []string{"9", "10", "A2", "A10", "B1"}) {
		t.Error(labels)
	}
}
