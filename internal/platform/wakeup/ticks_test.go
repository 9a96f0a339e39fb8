package wakeup

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestIterateTicks_YieldsEachIntervalUntilContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		expected := []time.Time{time.Now().Add(time.Second), time.Now().Add(2 * time.Second)}
		if actual := slices.Collect(IterateTicks(ctx, time.Second)); !slices.EqualFunc(actual, expected, time.Time.Equal) {
			t.Errorf("ticks were at %v, expected %v", actual, expected)
		}
	})
}
