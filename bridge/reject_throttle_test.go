package bridge_test

import (
	"sync"
	"testing"
	"time"
)

func TestRejectThrottle_SlowsOnlyFloodingSendersAndKeepsRejects(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		const flooders, each = 100, 100
		began := time.Now()
		var flood sync.WaitGroup
		for range flooders {
			flood.Go(func() {
				for submitter, n := r.NewSubmitter(), 0; n < each; n++ {
					r.mustSubmit(submitter, "bad", "nonsense")
				}
			})
		}
		time.Sleep(time.Second)
		good, asked := r.NewSubmitter(), time.Now()
		r.mustSubmit(good, "good", "one mistake")
		if !isDurable(r.mustSubmit(good, "good", smallPayload)) || time.Since(asked) > 0 {
			t.Error("a good device waited behind the flood")
		}
		flood.Wait()
		if took, kept := time.Since(began), len(r.storeQueue.summarizeConfirmed().rejects); took < 15*time.Second || kept != flooders*each+1 {
			t.Errorf("%d refused messages were kept in %v", kept, took)
		}
	})
}
