package notifier

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestChain_FollowsDefaultStepsUntilAnsweredAndRestartsWhenRaisedAgain(t *testing.T) {
	for name, answer := range map[string]func(*alerts.Alert){"accepted": markAccepted, "acknowledged": markAcknowledged} {
		t.Run(name, func(t *testing.T) {
			runOnFakeTime(t, func(t *testing.T, f *fixture) {
				f.startShift(time.Hour)
				f.setLivePhones("ann", "bob", "cat")
				f.addAlerts("a")
				f.assertCalledUsers("ann")
				f.advanceTime(29)
				f.assertCalledUsers("ann")
				must.Equal(t, f.wasReportedAsEscalated("a"), false)
				f.advanceTime(3)
				f.assertCalledUsers("ann cat")
				must.Equal(t, f.wasReportedAsEscalated("a"), true)

				f.editAlerts(answer, "a")
				f.advanceTime(60)
				f.assertCalledUsers("")
				f.assertDeliveries("a", "user:ann delivered", "user:cat delivered")
				f.editAlerts(markRaised, "a")
				f.assertCalledUsers("ann")
				f.advanceTime(61)
				f.assertCalledUsers("ann bob cat")
			})
		})
	}
}

func TestChain_StepThatReachesNoOnePassesOnAtOnce(t *testing.T) {
	runOnFakeTime(t, func(_ *testing.T, f *fixture) {
		f.setSteps(newStep(0, "assigned"), newStep(600, "channel:pager"), newStep(1200, "charge"), newStep(1800, "channel:backup"))
		f.startShift(time.Hour)
		f.setLivePhones("bob")
		f.channelsByID["pager"].setBehaviour(0, true)
		f.addAlerts("a")
		f.advanceTime(1)
		f.assertDeliveries("a", "user:ann failed phone_not_live", "channel:pager failed channel_error", "user:bob delivered")

		f.setLivePhones("ann")
		f.advanceTime(14) // bob's phone stops reporting, and ann's gets the alert late
		f.assertDeliveries("a", "user:ann delivered", "channel:pager failed channel_error", "user:bob delivered", "channel:backup delivered")
	})
}

func TestChain_PhoneThatReportsButShowsNothingIsPassedOver(t *testing.T) {
	runOnFakeTime(t, func(_ *testing.T, f *fixture) {
		f.setSteps(newStep(0, "assigned"), newStep(600, "channel:pager"))
		f.startShift(time.Hour)
		f.reportPresence(notifierapi.Presence{PhoneUserID: "ann"})
		f.addAlerts("a")
		f.advanceTime(9)
		f.assertDeliveries("a", "user:ann pending")
		f.reportPresence(notifierapi.Presence{PhoneUserID: "ann"})
		f.advanceTime(2)
		f.assertDeliveries("a", "user:ann failed phone_not_live", "channel:pager delivered")
	})
}

func TestChain_FollowsBreaksMovesAndEndOfShift(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, f *fixture) {
		f.setSteps(newStep(0, "assigned"), newStep(600, "charge"), newStep(1200, "channel:pager"))
		f.startShift(time.Minute)
		f.setLivePhones("ann", "bob", "cat")
		f.addAlerts("a")
		for _, step := range []struct {
			isOnBreak bool
			expected  string
		}{{true, "cat"}, {false, "ann"}} {
			must.Get(f.service.SetBreak(t.Context(), testWardID, "ann", step.isOnBreak, vitals.Now()))
			f.advanceTime(2)
			f.assertCalledUsers(step.expected)
		}
		f.editAlerts(func(a *alerts.Alert) { a.Bed = "2" }, "a") // no one has bed 2
		f.assertCalledUsers("bob")
		f.advanceTime(50)
		must.Equal(t, len(f.channelsByID["pager"].listAccepted()), 0)
		f.advanceTime(10)
		f.assertCalledUsers("")
		must.Equal(t, len(f.channelsByID["pager"].listAccepted()), 1)
		must.Equal(t, len(f.reportPresence(notifierapi.Presence{}).NursesByID), 0)
	})
}

func TestPassOn_StartsNextStepAndIsRefusedForLastPerson(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, f *fixture) {
		f.startShift(time.Hour)
		f.setLivePhones("ann", "bob")
		f.addAlerts("a")
		must.ErrorContains(t, f.passOn("bob"), "not waiting for you")
		must.NoError(t, f.passOn("ann"))
		must.NoError(t, f.passOn("ann"))
		f.assertCalledUsers("bob cat")
		must.ErrorContains(t, f.passOn("bob"), "no one else can be reached")
		f.advanceTime(1)
		f.restartNotifier()
		f.advanceTime(125)
		f.assertCalledUsers("bob cat")
	})
}

func TestStatus_ListsWardWhoseAlertReachesNoOne(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, f *fixture) {
		assertUnattendedCount := func(expected int) {
			t.Helper()
			must.Equal(t, len(f.getStatus().UnattendedWards), expected)
			must.Equal(t, testutil.ToFloat64(f.notifier.metrics.unattendedAlerts), float64(expected))
		}
		f.startShift(time.Hour)
		f.addAlerts("a")
		f.advanceTime(14)
		must.Equal(t, f.getStatus().UnattendedWards, []notifierapi.UnattendedWard{{WardID: testWardID, WardName: "Intensive care", HasHigh: true, AlertCount: 1}})
		assertUnattendedCount(1)

		f.reportPresence(notifierapi.Presence{IsBoard: true})
		f.advanceTime(2)
		assertUnattendedCount(0)
		f.advanceTime(12) // the board has been closed
		assertUnattendedCount(1)
		f.setLivePhones("bob")
		f.advanceTime(2)
		assertUnattendedCount(0)
		f.setLivePhones()
		f.advanceTime(14)
		assertUnattendedCount(1)
		f.setSteps(newStep(0, "channel:pager"))
		f.advanceTime(2)
		assertUnattendedCount(0)
	})
}
