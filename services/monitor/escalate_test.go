package monitor

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// listEscalationsInNotifierQueue returns one revision of each escalation in the notifier queue, and
// leaves the messages there.
func (r *monitorFixture) listEscalationsInNotifierQueue() []alerts.Alert {
	consumer := must.Get(r.broker.Consume(r.ctx, topology.NotifierQueue, 1000))
	defer consumer.Close()
	type escalationKey struct {
		alertID    string
		raiseCount int
	}
	escalations := map[escalationKey]alerts.Alert{}
	for {
		select {
		case d := <-consumer.Deliveries():
			for _, entry := range must.Get(envelope.Decode(d.Body)).Entries {
				var a alerts.Alert
				must.NoError(r.t, json.Unmarshal(entry.Body, &a))
				if a.EscalatedAt != 0 {
					escalations[escalationKey{a.ID, a.RaiseCount}] = a
				}
			}
		case <-time.After(time.Millisecond): // on fake time, this fires only once the queue is idle
			return slices.Collect(maps.Values(escalations))
		}
	}
}

func TestPagingStatus_HeartbeatAndMetricFollowNotifier(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		screen := r.openFakeDashboard()
		assertFailingAfter := func(duration time.Duration, isWardFailing bool, expectedGauge float64) {
			t.Helper()
			r.advanceFakeTime(duration)
			heartbeats := screen.drainHeartbeats()
			must.Equal(t, heartbeats[len(heartbeats)-1].IsPagingFailing, isWardFailing)
			must.Equal(t, testutil.ToFloat64(r.monitor.pagingFailingGauge), expectedGauge)
		}
		hasEscalationWebhook := true
		broadcastStatus := func(channels ...notifierapi.FailingChannel) {
			must.NoError(t, r.broker.Broadcast(r.ctx, topology.NotifierStatusTopic, must.Get(json.Marshal(notifierapi.Status{FailingChannels: channels, HasEscalationWebhook: hasEscalationWebhook}))))
		}
		assertFailingAfter(4*time.Second, false, 0)
		assertFailingAfter(10*time.Second, true, 1) // no notifier
		broadcastStatus()
		assertFailingAfter(3*time.Second, false, 0)
		broadcastStatus(notifierapi.FailingChannel{WardIDs: []string{"other"}})
		assertFailingAfter(3*time.Second, false, 1)
		broadcastStatus(notifierapi.FailingChannel{WardIDs: []string{icuWardID}})
		assertFailingAfter(3*time.Second, true, 1)
		broadcastStatus()
		assertFailingAfter(3*time.Second, false, 0)
		hasEscalationWebhook = false
		broadcastStatus()
		assertFailingAfter(3*time.Second, true, 1)
	})
}

func TestEscalation_NeedsNoOpenBoardAndReachesNotifierQueueAcrossRestart(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.sendReadings(newHeartRateReading("d", 0))
		r.advanceFakeTime(60 * time.Second)
		r.restartMonitor()
		r.advanceFakeTime(65 * time.Second)
		if listed := r.assertOpenAlerts("high Check patient")[0]; listed.EscalatedAt == 0 || !listed.HasEscalated {
			t.Errorf("the listed alert is %+v, expected it to have escalated", listed)
		}
		if onBoard := r.getTile("1").Alerts[0]; onBoard.EscalatedAt == 0 || onBoard.AcknowledgedAt != 0 {
			t.Errorf("a board opened later has %+v, expected an escalated alert that sounds", onBoard)
		}
		must.Equal(t, len(r.listEscalationsInNotifierQueue()), 1)
	})
}

func TestAccept_StopsEscalationUntilWorseningOrReminder(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		getAlert := func() alerts.Alert { return filterPhysiologicalAlerts(r.getTile("1").Alerts)[0] }
		r.sendReadings(newSingleValueReading("d", vitals.SpO2, 80, 0))
		first := getAlert()
		r.advanceFakeTime(5 * time.Second)
		acceptedAt := vitals.Now()
		accepted := must.Get(r.client.AcceptAlert(r.ctx, first.ID, nurseActor))
		must.Equal(t, accepted.FirstAnsweredAt, acceptedAt)

		r.advanceFakeTime(170 * time.Second)
		if a := getAlert(); a.IsAwaitingResponse() || a.HasEscalated || a.AcknowledgedAt != 0 {
			t.Fatalf("got %+v, expected an accepted alert that sounds and has not escalated", a)
		}
		r.advanceFakeTime(15 * time.Second)
		if a := getAlert(); !a.IsAwaitingResponse() || a.RaiseCount != 2 {
			t.Fatalf("got %+v, expected the reminder to end the acceptance", a)
		}
		must.Get(r.client.AcceptAlert(r.ctx, first.ID, nurseActor))
		r.sendReadings(newSingleValueReading("d", vitals.SpO2, 70, 0))
		if a := getAlert(); !a.IsAwaitingResponse() || a.RaiseCount != 3 || a.FirstRaisedAt != first.RaisedAt || a.FirstAnsweredAt != accepted.AcceptedAt {
			t.Fatalf("got %+v, expected the worsening to end the acceptance, and keep the first times", a)
		}
	})
}

func TestAcknowledge_NotesSurviveWorseningAndStayOffBoards(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		screen := r.openFakeDashboard()
		r.sendReadings(newSingleValueReading("d", vitals.SpO2, 80, 0))
		alertID := r.getTile("1").Alerts[0].ID
		for range 2 { // a repeated call adds no second note
			must.Get(r.client.AcknowledgeAlertWithNote(r.ctx, alertID, "Sat Mrs Ash up", nurseActor))
		}
		r.advanceFakeTime(time.Second)
		r.sendReadings(newSingleValueReading("d", vitals.SpO2, 70, 0))
		r.restartMonitor()
		notes := must.Get(r.client.AcknowledgeAlertWithNote(r.ctx, alertID, "Oxygen given", nurseActor)).Notes
		if len(notes) != 2 || notes[0].Text != "Sat Mrs Ash up" || notes[1].WrittenBy != nurseActor.DisplayName {
			t.Errorf("the notes are %+v", notes)
		}
		r.advanceFakeTime(3 * time.Second)
		r.assertDashboardMatchesSnapshot(screen)
		if tile := must.Get(json.Marshal(r.getTile("1"))); bytes.Contains(tile, []byte("Oxygen given")) {
			t.Errorf("the board has a note: %s", tile)
		}
	})
}
