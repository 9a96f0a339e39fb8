package watermark

import (
	"testing"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

func TestFlushBarrier_RequiresRepliesBeforeAndAfterRound(t *testing.T) {
	idle, behind := queue.Stats{ConsumerCount: 1}, queue.Stats{WaitingMessageCount: 1, ConsumerCount: 1}
	for name, c := range map[string]struct {
		loads              []queue.Stats
		subscriptionRounds subscriptionRoundRange
		expected           bool
	}{
		"there throughout":               {[]queue.Stats{idle, idle}, subscriptionRoundRange{firstRound: 1, lastRound: 1}, true},
		"may have come after the count":  {[]queue.Stats{idle}, subscriptionRoundRange{firstRound: 1, lastRound: 0}, false},
		"may have gone before the count": {[]queue.Stats{idle, idle}, subscriptionRoundRange{firstRound: 1, lastRound: 0}, false},
		"a message waited":               {[]queue.Stats{idle, behind}, subscriptionRoundRange{firstRound: 1, lastRound: 1}, false},
		"the queue was out of reach":     {[]queue.Stats{{}, {}}, subscriptionRoundRange{firstRound: 1, lastRound: 1}, false},
	} {
		if barrier := (flushBarrier{queueStatsByRound: c.loads, roundsBySubscription: map[string]subscriptionRoundRange{"w": c.subscriptionRounds}}); barrier.isComplete() != c.expected {
			t.Errorf("%s: isComplete returned %v", name, !c.expected)
		}
	}
}
