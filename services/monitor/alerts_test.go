package monitor

import (
	"encoding/csv"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func (r *monitorFixture) assertAlertHistory(patient string, expected ...string) {
	r.t.Helper()
	r.advanceFakeTime(time.Second)
	var got []string
	stored := r.loadAlertHistory(patient)
	slices.SortStableFunc(stored, func(a, b alerts.Alert) int { return int(b.RaisedAt - a.RaisedAt) })
	for _, a := range stored {
		got = append(got, fmt.Sprint(a.Condition, ":", a.EndReason))
	}
	if !slices.Equal(got, expected) {
		r.t.Fatalf("the stored alerts are %q, expected %q", got, expected)
	}
}

func TestAlertActions_WorkWhileStoreIsDown(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		p, s := r.admitPatient("Ash", "1", "d"), r.openFakeDashboard()
		r.faultyStore.isDown.Store(true)
		r.sendReadings(newHeartRateReading("d", 170))
		id := must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{}))[0].ID

		if _, err := r.client.AcknowledgeAlert(r.ctx, id, monitorapi.Actor{DisplayName: "B", PermittedWardIDs: []string{"other"}}); !apperr.Forbidden.Is(err) {
			t.Errorf("a nurse from another ward got %v", err)
		}
		if _, err := r.client.AcknowledgeAlert(r.ctx, "none", nurseActor); !apperr.NotFound.Is(err) {
			t.Errorf("an unknown id gave %v", err)
		}
		paused := vitals.Now().Add(2 * time.Minute)
		must.Get(r.client.PauseAlert(r.ctx, id, nurseActor))
		must.Get(r.client.AcknowledgeAlert(r.ctx, id, nurseActor))
		r.assertDashboardMatchesSnapshot(s)
		if a := s.findPatientTile(p).Alerts[0]; a.AcknowledgedBy != nurseActor.DisplayName || a.PausedUntil != paused {
			t.Errorf("the screen shows %+v", a)
		}
		r.sendReadings(newHeartRateReading("d", 80))
		r.advanceFakeTime(31 * time.Second)
		r.assertTileSummary("1", "heart_rate=80")
		r.assertDashboardMatchesSnapshot(s)
		r.assertAlertHistory(p, "breach:resolved")
	})
}

func TestAcknowledge_RejectsAlertThatWorsenedSinceDisplayed(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.sendReadings(newSingleValueReading("d", vitals.Systolic, 85, 0))
		shown, by := r.getTile("1").Alerts[0], nurseActor
		by.DisplayedRaisedAt = shown.RaisedAt
		r.sendReadings(newSingleValueReading("d", vitals.Systolic, 60, 0))
		if _, err := r.client.AcknowledgeAlert(r.ctx, shown.ID, by); !apperr.Conflict.Is(err) || r.getTile("1").Alerts[0].AcknowledgedAt != 0 {
			t.Errorf("acknowledging the medium alert gave %v, and left %+v", err, r.getTile("1").Alerts)
		}
		by.DisplayedRaisedAt = r.getTile("1").Alerts[0].RaisedAt
		must.Get(r.client.AcknowledgeAlert(r.ctx, shown.ID, by))
	})
}

func TestDischarge_EndsAlertsAndNextStayInheritsNothing(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash, s := r.admitPatient("Ash", "1", "d"), r.openFakeDashboard()
		must.Get(r.alertService.SetStaySetting(r.ctx, must.Get(r.wardService.GetPatient(r.ctx, ash)), alerts.Setting{UsesSpO2Scale2: true, UpdatedBy: nurseActor.DisplayName}))
		r.waitForMonitorCacheSync()
		r.sendReadings(newHeartRateReading("d", 170), newSingleValueReading("d", vitals.SpO2, 88, 0))
		r.advanceFakeTime(100 * time.Second)
		r.assertTileSummary("1", "heart_rate=170 spo2=88 high:breach")
		must.Get(r.wardService.Discharge(r.ctx, ash, vitals.Now()))
		r.admitPatient("Birch", "1", "d")
		must.Get(r.wardService.Admit(r.ctx, ash, ward.Location{WardID: icuWardID, Bed: "2"}, vitals.Now()))
		r.linkDevice(ash, "d2", vitals.Now())
		r.waitForMonitorCacheSync()
		r.assertTileSummary("1", "")
		r.assertTileSummary("2", "")
		r.assertAlertHistory(ash, "breach:discharged")

		r.sendReadings(newSingleValueReading("d", vitals.SpO2, 88, 0), newSingleValueReading("d2", vitals.SpO2, 88, 0))
		r.advanceFakeTime(100 * time.Second)
		r.assertTileSummary("1", "spo2=88 medium:breach")
		r.assertTileSummary("2", "spo2=88 medium:breach")
		r.assertDashboardMatchesSnapshot(s)
	})
}

func TestTransfer_MovesAlertsToNewWard(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		p, s := r.admitPatient("Ash", "1", "d"), r.openFakeDashboard()
		r.sendReadings(newHeartRateReading("d", 170))
		must.Get(r.wardService.AddWard(r.ctx, ward.Ward{ID: "hdu", Name: "HDU"}))
		must.Get(r.wardService.Transfer(r.ctx, p, ward.Location{WardID: "hdu", Bed: "7"}, vitals.Now()))
		r.waitForMonitorCacheSync()
		left, arrived := must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{WardIDs: []string{icuWardID}})), must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{WardIDs: []string{"hdu"}}))
		if len(left) != 0 || len(arrived) != 1 || arrived[0].Bed != "7" {
			t.Errorf("left %+v, arrived %+v", left, arrived)
		}
		r.assertDashboardMatchesSnapshot(s)
	})
}

func TestLinkCorrection_MovesValuesAndAlerts(t *testing.T) {
	for _, when := range []string{"running", "stopped"} {
		t.Run("with the monitor "+when, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				ash, birch, s := r.admitPatient("Ash", "1", "d"), r.admitPatient("Birch", "2"), r.openFakeDashboard()
				r.sendReadings(newSingleValueReading("d", vitals.Temperature, 39.5, 0))
				mistake := vitals.Now()
				r.sendReadings(newHeartRateReading("d", 20))
				for range 10 {
					r.sendReadings(newHeartRateReading("d", 75))
					r.advanceFakeTime(30 * time.Second)
				}
				if when == "stopped" {
					r.stopMonitor()
					defer r.assertAlertHistory(birch, "breach:")
				}
				must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{From: mistake, To: vitals.Forever}, birch))
				if when == "stopped" {
					r.startMonitor(r.broker)
				}
				r.advanceFakeTime(2 * time.Second)
				r.assertTileSummary("1", "temperature=39.5 medium:breach")
				r.assertTileSummary("2", "heart_rate=75 high:breach")
				r.assertDashboardMatchesSnapshot(s)
				r.assertAlertHistory(ash, "breach:reassigned", "breach:")
			})
		})
	}
}

func TestLimitChange_AppliesToDisplayedValue(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		p := r.admitPatient("Ash", "1", "d")
		r.sendReadings(newSingleValueReading("d", vitals.Temperature, 38.5, 0))
		above := func(n float64) alerts.Limits {
			return alerts.Limits{vitals.Temperature: {MediumPriority: alerts.Thresholds{UpperLimit: &n}}}
		}
		setStay := func(l alerts.Limits) {
			must.Get(r.alertService.SetStaySetting(r.ctx, must.Get(r.wardService.GetPatient(r.ctx, p)), alerts.Setting{LimitOverrides: l, UpdatedBy: nurseActor.DisplayName}))
			r.advanceFakeTime(32 * time.Second)
		}
		must.Get(r.alertService.SetWardSetting(r.ctx, alerts.Setting{WardID: icuWardID, LimitOverrides: above(38), UpdatedBy: nurseActor.DisplayName}))
		r.waitForMonitorCacheSync()
		r.assertTileSummary("1", "temperature=38.5 medium:breach")
		setStay(above(39))
		r.assertTileSummary("1", "temperature=38.5")
		setStay(nil)
		r.assertTileSummary("1", "temperature=38.5 medium:breach")
	})
}

func TestSilentDevice_AlertsUnlessPatientIsAway(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1", "monitor")
		r.admitPatient("Birch", "2", "thermometer")
		r.admitPatient("Cedar", "3", "never-connects")
		r.sendReadings(newHeartRateReading("monitor", 70), newSingleValueReading("monitor", vitals.Systolic, 120, 0), newSingleValueReading("thermometer", vitals.Temperature, 37, 0))
		r.advanceFakeTime(177 * time.Second)
		r.assertTileSummary("1", "heart_rate=70 systolic=120")
		r.advanceFakeTime(4 * time.Second)
		r.assertTileSummary("1", "heart_rate=70 systolic=120 medium:silent")
		r.assertTileSummary("2", "temperature=37")
		r.assertTileSummary("3", "medium:silent")

		must.PanicOnError(r.client.SetPatientAway(r.ctx, ash, time.Minute, nurseActor))
		r.advanceFakeTime(58 * time.Second)
		r.assertTileSummary("1", "heart_rate=70 systolic=120")
		r.advanceFakeTime(35 * time.Second)
		r.assertTileSummary("1", "heart_rate=70 systolic=120 medium:silent")
		r.unlinkFirstDevice(ash)
		r.waitForMonitorCacheSync()
		r.assertAlertHistory(ash, "silent:unlinked", "silent:away")
	})
}

func TestProcessReject_AlertsLinkedPatient(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.publishEnvelope(envelope.Envelope{Rejects: []vitals.Reject{{ID: "a", Device: "d", ReceivedAt: vitals.Now()}, {ID: "b", Device: "other"}}})
		r.advanceFakeTime(time.Second)
		r.assertTileSummary("1", "low:refused")
		r.sendReadings(newHeartRateReading("d", 70))
		r.advanceFakeTime(31 * time.Second)
		r.assertTileSummary("1", "heart_rate=70")
	})
}

func TestSilentDevice_NoAlertDuringOutageOrBacklog(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.sendReadings(newHeartRateReading("d", 70))
		time.Sleep(4 * time.Minute) // no hub sends ticks
		r.assertTileSummary("1", "heart_rate=70")

		// sendBacklogReading publishes a heart rate that reached a hub age ago. The test uses it to
		// send a backlog in which a breach is followed by a normal value.
		sendBacklogReading := func(number float64, age time.Duration) {
			sent := newHeartRateReading("d", number)
			sent.Time, sent.ReceivedAt = sent.Time.Add(-age), sent.Time.Add(-age)
			r.publishEnvelope(envelope.Envelope{HeartbeatTickTime: sent.Time, Readings: []vitals.Reading{sent}})
			time.Sleep(2 * time.Second)
		}
		sendBacklogReading(140, 200*time.Second)
		sendBacklogReading(71, 190*time.Second)
		r.advanceFakeTime(55 * time.Second)
		r.assertTileSummary("1", "heart_rate=71")
		r.advanceFakeTime(10 * time.Second)
		r.assertTileSummary("1", "heart_rate=71 medium:silent")
	})
}

func TestSlowClock_AlertsCurrentPatientAndFlagsBothPatients(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		const lag = 10 * time.Minute
		ash, birch := r.admitPatient("Ash", "1"), r.admitPatient("Birch", "2")
		must.PanicOnError(r.endLink(ash, r.linkDevice(ash, "d", vitals.Now().Add(-time.Hour)).ID, vitals.Now()))
		changed := r.linkDevice(birch, "d", vitals.Now()).StartTime
		r.waitForMonitorCacheSync()
		for _, number := range []float64{70, 71, 72, 20} {
			r.sendReadings(newSingleValueReading("d", vitals.HeartRate, number, lag))
			r.advanceFakeTime(10 * time.Second)
		}
		r.assertTileSummary("1", "heart_rate=20 low:owner_uncertain")
		for _, a := range r.getTile("2").Alerts {
			switch {
			case a.Condition == alerts.Breach && a.Priority == alerts.PriorityHigh && a.IsTimeUncertain:
			case a.Condition == alerts.ClockWrong && a.ClockLagSeconds == 600:
			case a.Condition == alerts.PatientUncertain && a.ConditionStartTime == changed.Add(-lag) && a.ConditionEndTime == changed:
				must.Get(r.client.AcknowledgeAlert(r.ctx, a.ID, nurseActor))
			default:
				t.Errorf("unexpected %+v", a)
			}
		}
		r.sendReadings(newSingleValueReading("d", vitals.HeartRate, 21, lag))
		r.assertTileSummary("2", "high:breach low:clock_wrong")
		r.sendReadings(newHeartRateReading("d", 22))
		r.assertTileSummary("2", "heart_rate=22 high:breach")
	})
}

func TestMonitor_RecordedDeathRaisesHighAlert(t *testing.T) {
	file := must.Get(os.Open(testenv.FindDataSet(t, "physionet-2012/132960.txt")))
	defer file.Close()
	rows := must.Get(csv.NewReader(file).ReadAll())
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		for _, row := range rows {
			if row[1] == "HR" {
				for _, a := range r.getTile("1").Alerts {
					must.Get(r.client.AcknowledgeAlert(r.ctx, a.ID, nurseActor))
				}
				r.sendReadings(newHeartRateReading("d", must.Get(strconv.ParseFloat(row[2], 64))))
			}
		}
		a := r.getTile("1").Alerts[0]
		if a.Priority != alerts.PriorityHigh || *a.Value != 0 || a.Message != "Check patient" || a.AcknowledgedAt != 0 {
			t.Errorf("got %+v", a)
		}
	})
}

func TestScore_CombinesDeviceAndManualInputsAndExpiresThem(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		p, s := r.admitPatient("Ash", "1", "d"), r.openFakeDashboard()
		record := func(f observations.Findings) { r.recordObservationRound(p, f) }
		expect := func(expected string) {
			t.Helper()
			r.assertDashboardMatchesSnapshot(s)
			if score := s.findPatientTile(p).NEWS2; fmt.Sprint(score.TotalPoints, score.MissingParameters) != expected {
				t.Errorf("got %+v, expected %s", score, expected)
			}
		}
		r.sendReadings(newHeartRateReading("d", 115), newSingleValueReading("d", vitals.SpO2, 94, 0), newSingleValueReading("d", vitals.Systolic, 120, 0))
		expect("3 [respiratory_rate oxygen consciousness temperature]")
		record(observations.Findings{ConsciousnessLevel: "voice", IsOnOxygen: new(true), ValuesByMeasure: map[string]float64{"respiratory_rate": 16, "spo2": 92}})
		record(observations.Findings{ValuesByMeasure: map[string]float64{"temperature": 37}})
		expect("9 []")
		r.advanceFakeTime(181 * time.Second)
		expect("7 [pulse]")

		must.Get(r.wardService.Discharge(r.ctx, p, vitals.Now()))
		must.Get(r.wardService.Admit(r.ctx, p, ward.Location{WardID: icuWardID, Bed: "1"}, vitals.Now()))
		r.waitForMonitorCacheSync()
		expect("0 [respiratory_rate spo2 oxygen systolic pulse consciousness temperature]")
		record(observations.Findings{IsOnOxygen: new(false)})
		expect("0 [respiratory_rate spo2 systolic pulse consciousness temperature]")
	})
}

func TestScore_CustomMeasureDoesNotReplaceNurseFinding(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.recordObservationRound(r.admitPatient("Ash", "1", "d"), observations.Findings{ConsciousnessLevel: "pain", IsOnOxygen: new(true)})
		r.sendReadings(newSingleValueReading("d", "consciousness", 0, 0), newSingleValueReading("d", "oxygen", 0, 0))
		if score := r.getTile("1").NEWS2; score.TotalPoints != 5 {
			t.Errorf("got %+v", score)
		}
	})
}
