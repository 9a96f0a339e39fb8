package notifier

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestRecovery_ReadsLongBacklogBeforeSendingAndCompactsIt(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, f *fixture) {
		f.setSteps(newStep(0, "channel:pager"), newStep(30, "channel:backup"))
		f.addAlerts("before")
		f.advanceTime(1)
		f.stopNotifier()
		f.addAlerts("answered", "waiting")
		for range queuePrefetchCount + 1 {
			must.NoError(t, f.broker.Publish(t.Context(), topology.NotifierQueue, envelope.Envelope{}.Encode()))
		}
		must.NoError(t, f.broker.Publish(t.Context(), topology.NotifierQueue, []byte("unreadable")))
		f.editAlerts(markAcknowledged, "answered")
		f.startNotifier()
		f.advanceTime(65)
		f.assertDeliveries("answered")
		for _, id := range []string{"pager", "backup"} {
			must.Equal(t, len(f.channelsByID[id].listAttempts()), 2)
		}
		f.stopNotifier()
		if count := must.Get(f.broker.GetStats(t.Context(), topology.NotifierQueue)).WaitingMessageCount; count < 1 || count > 3 {
			t.Errorf("the queue holds %d messages, expected only the snapshot", count)
		}
	})
}

func TestReconciliation_AddsAlertsMissingFromQueueAndEndsLostOnes(t *testing.T) {
	runOnFakeTime(t, func(_ *testing.T, f *fixture) {
		f.startShift(time.Hour)
		f.setLivePhones("ann")
		f.mu.Lock()
		f.alertsByID["old"] = alerts.Alert{ID: "old", Revision: 1, WardID: testWardID, Bed: "1", Priority: alerts.PriorityLow, RaisedAt: vitals.Now()}
		f.mu.Unlock()
		f.advanceTime(31)
		f.assertCalledUsers("ann")
		f.mu.Lock()
		delete(f.alertsByID, "old")
		f.mu.Unlock()
		f.advanceTime(61)
		f.assertCalledUsers("")
	})
}

// Whatever the restarts and outages, each step of an unanswered alert is delivered, and all the
// attempts of one step have one delivery id.
func TestNotifier_SeededTimelinesLoseNoStep(t *testing.T) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			runOnFakeTime(t, func(t *testing.T, f *fixture) {
				random := rand.New(rand.NewPCG(seed, seed))
				channelIDs := []string{"pager", "backup"}
				f.setSteps(newStep(0, "channel:pager"), newStep(20, "channel:backup"))
				for range 60 {
					switch operation := random.IntN(8); operation {
					case 0:
						f.restartNotifier()
					case 1:
						f.channelsByID[channelIDs[random.IntN(2)]].setBehaviour(time.Duration(random.IntN(8))*time.Second, random.IntN(2) == 0)
					default:
						f.editAlerts([]func(*alerts.Alert){markRaised, markAccepted, markAcknowledged}[operation%3], fmt.Sprint("a", random.IntN(8)))
					}
					f.advanceTime(random.IntN(4))
				}
				for _, id := range channelIDs {
					f.channelsByID[id].setBehaviour(0, false)
				}
				f.advanceTime(30)
				for _, channelID := range channelIDs {
					assertOneDeliveryForEachRaise(t, f, f.channelsByID[channelID])
				}
			})
		})
	}
}

func assertOneDeliveryForEachRaise(t *testing.T, f *fixture, channel *fakeChannel) {
	t.Helper()
	formatRaise := func(a alerts.Alert) string { return fmt.Sprint(a.ID, "/", a.RaiseCount) }
	deliveryIDsByRaise := map[string]string{}
	for _, m := range channel.listAttempts() {
		for _, n := range m.Notifications {
			if earlier := deliveryIDsByRaise[formatRaise(n.Alert)]; earlier != "" && earlier != n.DeliveryID || !n.Alert.IsAwaitingResponse() {
				t.Errorf("%+v was sent after an answer, or with a second id", n)
			}
			deliveryIDsByRaise[formatRaise(n.Alert)] = n.DeliveryID
		}
	}
	isDelivered := map[string]bool{}
	for _, m := range channel.listAccepted() {
		for _, n := range m.Notifications {
			isDelivered[formatRaise(n.Alert)] = true
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, a := range f.alertsByID {
		if a.IsAwaitingResponse() && !isDelivered[formatRaise(a)] {
			t.Errorf("a step of %s was lost", formatRaise(a))
		}
	}
}
