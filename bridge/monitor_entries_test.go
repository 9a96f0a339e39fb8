package bridge_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestBridge_EachQueueGetsOnlyItsOwnEntries(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		m := newDeviceMessage("d", "")
		m.StoreEntries = []envelope.Entry{{Kind: "private"}}
		m.MonitorEntries = []envelope.Entry{{Kind: "public"}}
		must.Get(r.NewSubmitter().Submit(t.Context(), m, func() {}))
		time.Sleep(time.Second) // advances the synctest clock
		synctest.Wait()
		for expected, q := range map[string]*fakeQueue{"private": &r.storeQueue, "public": &r.monitorQueue} {
			must.Equal(t, len(q.summarizeConfirmed().rejects), 0)
			var kinds []string
			q.mu.Lock()
			for _, e := range q.confirmedEnvelopes {
				for _, entry := range e.Entries {
					kinds = append(kinds, entry.Kind)
				}
			}
			q.mu.Unlock()
			must.Equal(t, kinds, []string{expected})
		}
	})
}
