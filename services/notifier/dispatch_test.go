package notifier

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestChannel_HungOneIsRetriedAndReportedAndDelaysNoOther(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, f *fixture) {
		pager := f.channelsByID["pager"]
		assertFailing := func(expected []string) {
			t.Helper()
			must.Equal(t, f.getStatus().ListFailingChannelIDs(testWardID), expected)
			must.Equal(t, f.getStatus().ListFailingChannelIDs("other"), []string{})
			must.Equal(t, testutil.ToFloat64(f.notifier.metrics.isChannelFailing.WithLabelValues("pager")), float64(len(expected)))
		}
		f.setSteps(newStep(0, "channel:pager", "channel:backup"))
		pager.setBehaviour(time.Hour, false)
		f.addAlerts("a")
		f.assertDeliveries("a", "channel:backup delivered", "channel:pager pending")
		assertFailing([]string{})

		f.advanceTime(12)
		f.assertDeliveries("a", "channel:backup delivered", "channel:pager failed channel_error")
		assertFailing([]string{"pager"})
		pager.setBehaviour(0, false)
		f.advanceTime(10)
		f.assertDeliveries("a", "channel:backup delivered", "channel:pager delivered")
		assertFailing([]string{})
		attempts := pager.listAttempts()
		if len(attempts) != 3 || attempts[0].ID != attempts[1].ID || attempts[0].ID != attempts[2].ID {
			t.Errorf("the attempts are %+v, expected three with one id", attempts)
		}
	})
}

func TestChannel_RetriesStopOnAcknowledgementAndFailureStaysVisible(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, f *fixture) {
		f.setSteps(newStep(0, "channel:pager"))
		f.channelsByID["pager"].setBehaviour(0, true)
		f.addAlerts("a")
		f.editAlerts(markAcknowledged, "a")
		f.advanceTime(14 * 60)
		must.Equal(t, len(f.channelsByID["pager"].listAttempts()), 1)
		must.Equal(t, len(f.getStatus().FailingChannels), 1)
		f.advanceTime(61)
		must.Equal(t, len(f.getStatus().FailingChannels), 0)
	})
}

func TestChannel_StormIsGroupedWithHighAlertsFirstAndGroupsKeepTheirIDs(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, f *fixture) {
		pager := f.channelsByID["pager"]
		pager.setBehaviour(100*time.Millisecond, true)
		f.setSteps(newStep(0, "channel:pager"))
		f.editAlerts(func(a *alerts.Alert) {
			if a.ID[0] == 'm' {
				a.Priority = alerts.PriorityMedium
			}
		}, slices.Concat(formatIDs("m", 100), formatIDs("h", 900))...)
		f.advanceTime(2)
		firstAttempts := pager.listAttempts()
		must.Equal(t, len(firstAttempts), 1000/25)
		for _, m := range firstAttempts {
			if m.sentAt.Equal(firstAttempts[0].sentAt) && m.Notifications[0].Alert.Priority != alerts.PriorityHigh {
				t.Fatal("a medium alert was sent while high ones were waiting")
			}
		}
		f.restartNotifier()
		pager.setBehaviour(0, false)
		f.advanceTime(6)
		deliveredAlertIDs := map[string]bool{}
		for _, m := range pager.listAccepted() {
			if !slices.ContainsFunc(firstAttempts, func(first sentMessage) bool { return first.ID == m.ID }) {
				t.Fatalf("a repeat has the new id %s", m.ID)
			}
			for _, n := range m.Notifications {
				deliveredAlertIDs[n.Alert.ID] = true
			}
		}
		must.Equal(t, len(deliveredAlertIDs), 1000)
	})
}

func TestChannel_DeliveryKeepsItsMessageIDWhenNotifierDiesBeforeSaving(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, f *fixture) {
		f.setSteps(newStep(0, "channel:pager"))
		f.isJournalHung.Store(true)
		f.addAlerts("single")
		f.addAlerts(formatIDs("a", 30)...)
		f.advanceTime(2)
		f.stopNotifier()
		f.isJournalHung.Store(false)
		f.startNotifier()
		f.advanceTime(3)
		messageIDsByDelivery := map[string]string{}
		for _, m := range f.channelsByID["pager"].listAccepted() {
			for _, n := range m.Notifications {
				must.Equal(t, cmp.Or(messageIDsByDelivery[n.DeliveryID], m.ID), m.ID)
				messageIDsByDelivery[n.DeliveryID] = m.ID
			}
		}
		must.Equal(t, len(messageIDsByDelivery), 31)
	})
}

func TestEscalationWebhook_IsSentSinglyOnceAndFairlyBetweenWards(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, f *fixture) {
		const latency = 2 * time.Second
		webhook := f.channelsByID[notifications.EscalationChannelID]
		webhook.setBehaviour(latency, false)
		backlog := formatIDs("a", 200)
		f.addAlerts(backlog...)
		f.advanceTime(5)
		must.Equal(t, len(webhook.listAttempts()), 0) // the steps that reach no one do not bring it forward

		f.editAlerts(markEscalated, backlog...)
		must.Equal(t, len(webhook.listAttempts()), 32)
		f.editAlerts(func(a *alerts.Alert) { a.WardID = "other"; markEscalated(a) }, "other")
		f.advanceTime(2)
		if !slices.ContainsFunc(webhook.listAttempts(), func(m sentMessage) bool { return m.Notifications[0].Alert.ID == "other" }) {
			t.Error("the other ward's escalation waited for more than one request")
		}
		f.advanceTime(20)
		f.restartNotifier()
		f.advanceTime(10)
		must.Equal(t, len(webhook.listAttempts()), len(backlog)+1)
	})
}

func TestHL7Channel_IsToldOfAcknowledgementAndEndInOrder(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, f *fixture) {
		middleware := f.channelsByID["middleware"]
		middleware.setBehaviour(time.Second, false)
		f.setSteps(newStep(0, "channel:middleware", "channel:pager"))
		f.addAlerts("a")
		for _, edit := range []func(*alerts.Alert){markAcknowledged, markRaised} {
			f.editAlerts(edit, "a")
			f.advanceTime(3)
		}
		middleware.setBehaviour(0, true)
		f.editAlerts(markEnded, "a")
		f.advanceTime(90)
		f.restartNotifier()
		middleware.setBehaviour(0, false)
		f.advanceTime(70)
		var events []notifications.Event
		for _, m := range middleware.listAccepted() {
			events = append(events, m.Notifications[0].Event)
		}
		must.Equal(t, events, []notifications.Event{"raised", "acknowledged", "continued", "ended"})
		must.Equal(t, len(f.channelsByID["pager"].listAccepted()), 2)
		f.assertDeliveries("a") // the chain has been dropped
	})
}
