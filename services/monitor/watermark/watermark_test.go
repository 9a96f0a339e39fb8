package watermark

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

func TestInputLagTracker_SteadyBacklogIsNotClockSkew(t *testing.T) {
	const lag = 10 * time.Second
	tracker := NewInputLagTracker(0)
	for now := vitals.Time(60_000); now < 120_000; now += 1000 {
		tracker.RecordHubTick(now.Add(-lag), now)
		tracker.RecordQueueProbeArrival(now.Add(-lag), now)
		if !tracker.IsConsumingBacklog(now) {
			t.Fatal("the backlog was not detected")
		}
	}
}
