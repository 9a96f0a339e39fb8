package monitor

import (
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// sendHeartRates sends rates from device "d", five seconds apart.
func (r *monitorFixture) sendHeartRates(rates ...float64) (sent []vitals.Reading) {
	for _, rate := range rates {
		sent = append(sent, newHeartRateReading("d", rate))
		r.sendReadings(sent[len(sent)-1])
		r.advanceFakeTime(4 * time.Second)
	}
	return sent
}

func filterPhysiologicalAlerts(all []alerts.Alert) []alerts.Alert {
	return slices.DeleteFunc(all, func(a alerts.Alert) bool { return a.Kind != alerts.KindPhysiological })
}

func assertOneBreach(t *testing.T, all []alerts.Alert, priority alerts.Priority, value float64, from vitals.Time) alerts.Alert {
	t.Helper()
	breaches := filterPhysiologicalAlerts(all)
	if len(breaches) != 1 || breaches[0].Priority != priority || *breaches[0].Value != value || breaches[0].ConditionStartTime != from || breaches[0].EndReason == alerts.EndReasonReassigned {
		t.Fatalf("got %+v, expected one %s breach of %v from %v", breaches, priority, value, from)
	}
	return breaches[0]
}

func TestLinkCorrection_SplitsOpenAlert(t *testing.T) {
	t.Parallel()
	for _, movedPart := range []string{"start", "end"} {
		t.Run(movedPart, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				ash, birch := r.admitPatient("Ash", "1", "d"), r.admitPatient("Birch", "2")
				sent := r.sendHeartRates(135, 135, 135, 135, 135, 170, 170)
				edge := sent[4].Time - 500
				moved := vitals.Span{From: edge, To: vitals.Forever}
				earlier, later := ash, birch
				if movedPart == "start" {
					moved = vitals.Span{To: edge}
					earlier, later = birch, ash
				}
				must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), moved, birch))
				r.waitForMonitorCacheSync()
				r.storeReadingsAndAdvanceWatermark(sent...)
				beds := map[string]string{ash: "1", birch: "2"}
				assertOneBreach(t, r.getTile(beds[earlier]).Alerts, alerts.PriorityMedium, 135, sent[0].Time)
				assertOneBreach(t, r.getTile(beds[later]).Alerts, alerts.PriorityHigh, 170, edge)
				assertOneBreach(t, r.loadAlertHistory(earlier), alerts.PriorityMedium, 135, sent[0].Time)
				assertOneBreach(t, r.loadAlertHistory(later), alerts.PriorityHigh, 170, edge)
			})
		})
	}
}

func TestLinkCorrection_SplitsEndedAlertWithoutSounding(t *testing.T) {
	t.Parallel()
	// The delay selects where the link correction finds the ended alert: only in the monitor with
	// no delay, and only in the store after more than an hour.
	for _, delay := range []time.Duration{0, 65 * time.Minute} {
		t.Run(delay.String(), func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				ash, birch := r.admitPatient("Ash", "1", "d"), r.admitPatient("Birch", "2")
				sent := r.sendHeartRates(135, 135, 135, 135, 135, 170, 170)
				must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
				sent = append(sent, r.sendHeartRates(70, 71, 72, 73, 74, 75, 76, 77)...)
				r.unlinkFirstDevice(ash)
				if delay > 0 {
					assertOneBreach(t, r.loadAlertHistory(ash), alerts.PriorityHigh, 170, sent[0].Time)
					r.advanceFakeTime(delay)
					r.storeReadingsAndAdvanceWatermark(sent...)
				}
				edge := sent[4].Time - 500
				must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{From: edge, To: vitals.Forever}, birch))
				r.waitForMonitorCacheSync()
				r.storeReadingsAndAdvanceWatermark(sent...)
				r.assertTileSummary("1", "heart_rate=135")
				r.assertTileSummary("2", "heart_rate=77")
				if part := assertOneBreach(t, r.loadAlertHistory(ash), alerts.PriorityMedium, 135, sent[0].Time); part.EndedAt != edge || part.IsMovedFromOtherPatient {
					t.Errorf("the first part is %+v, expected it to end at %v", part, edge)
				}
				afterEdge := must.Get(r.alertService.ListPatientAlerts(r.ctx, must.Get(r.wardService.GetPatient(r.ctx, birch)), vitals.Span{From: edge, To: vitals.Forever}))
				if part := assertOneBreach(t, afterEdge, alerts.PriorityHigh, 170, edge); !part.IsMovedFromOtherPatient || part.AcknowledgedBy != nurseActor.DisplayName {
					t.Errorf("the second part is %+v, expected it to be moved and acknowledged", part)
				}
			})
		})
	}
}

func TestLinkCorrection_SplitsEndedTechnicalAlert(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		ash, birch := r.admitPatient("Ash", "1", "d"), r.admitPatient("Birch", "2")
		r.sendHeartRates(70)
		r.advanceFakeTime(4 * time.Minute)
		edge := vitals.Now()
		r.advanceFakeTime(time.Second)
		r.sendHeartRates(71)
		must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{From: edge, To: vitals.Forever}, birch))
		first, second := r.loadAlertHistory(ash), r.loadAlertHistory(birch)
		if len(first) != 1 || len(second) != 1 || first[0].Condition != alerts.DeviceSilent || first[0].EndedAt != edge || second[0].ConditionStartTime != edge {
			t.Errorf("got %+v and %+v, expected a silent alert split at %v", first, second, edge)
		}
	})
}

func TestLinkCorrection_GivesPartOfOpenAlertToDischargedPatient(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		ash, birch := r.admitPatient("Ash", "1", "d"), r.admitPatient("Birch", "2")
		sent := r.sendHeartRates(170, 170, 135, 135)
		must.Get(r.wardService.Discharge(r.ctx, birch, vitals.Now()))
		edge := sent[2].Time - 500
		must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{To: edge}, birch))
		r.waitForMonitorCacheSync()
		r.storeReadingsAndAdvanceWatermark(sent...)
		assertOneBreach(t, r.loadAlertHistory(birch), alerts.PriorityHigh, 170, sent[0].Time)
		assertOneBreach(t, r.loadAlertHistory(ash), alerts.PriorityMedium, 135, edge)
	})
}
