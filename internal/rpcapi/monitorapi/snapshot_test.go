package monitorapi

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/testenv/bubble"
)

func TestWatchWard_ViewersShareSnapshotCalls(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		broker, client := newFakeBrokerAndClient()
		var callCount atomic.Int64
		broker.onCall = func() {
			callCount.Add(1)
			time.Sleep(100 * time.Millisecond)
		}
		var viewers sync.WaitGroup
		for range 80 {
			time.Sleep(time.Millisecond)
			viewers.Go(func() {
				groups, err := client.WatchWard(t.Context(), "icu")
				if err != nil || (<-groups)[0].Name != SnapshotEventName {
					t.Errorf("a viewer got no snapshot: %v", err)
				}
			})
		}
		viewers.Wait()
		// Two calls are expected: one for the first viewer, and one shared by all the viewers that
		// arrived while the first call was in progress.
		if actual := callCount.Load(); actual != 2 {
			t.Errorf("%d calls to the monitor, expected 2", actual)
		}
	})
}
