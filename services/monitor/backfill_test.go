package monitor

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/checkpoint"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func (r *monitorFixture) recordObservationRound(patient string, f observations.Findings) observations.Round {
	round := must.Get(observations.NewService(r.db, r.broker).RecordRound(r.ctx, must.Get(r.wardService.GetPatient(r.ctx, patient)), f, nurseActor.DisplayName))
	r.waitForMonitorCacheSync()
	r.advanceFakeTime(time.Second)
	return round
}

func TestManualValue_AlertsImmediatelyAndRaisesNoSilenceAlert(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		ash, s := r.admitPatient("Ash", "1"), r.openFakeDashboard()
		r.recordObservationRound(ash, observations.Findings{ValuesByMeasure: map[string]float64{vitals.SpO2: 88}})
		r.assertTileSummary("1", "spo2=88 medium:breach")
		r.advanceFakeTime(5 * time.Minute)
		r.restartMonitor()
		r.advanceFakeTime(3 * time.Second)
		r.assertTileSummary("1", "spo2=88 medium:breach")
		if tile := r.getTile("1"); !tile.LatestValuesByMeasure[vitals.SpO2].IsManuallyEntered || len(tile.LinkedDeviceIDs) != 0 || tile.NEWS2.TotalPoints != 3 {
			t.Errorf("got %+v", tile)
		}
		r.recordObservationRound(ash, observations.Findings{ValuesByMeasure: map[string]float64{vitals.SpO2: 97}})
		r.advanceFakeTime(31 * time.Second)
		r.assertTileSummary("1", "spo2=97 medium:breach")
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		r.assertTileSummary("1", "spo2=97")
		r.assertDashboardMatchesSnapshot(s)
	})
}

func TestManualValue_AlertsDespiteNewerDeviceValue(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1", "d")
		r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{{
			Device: "d", Time: vitals.Now() + 500, ReceivedAt: vitals.Now() + 500, Values: []vitals.Value{{Measure: vitals.SpO2, Number: 97}},
		}}})
		r.recordObservationRound(ash, observations.Findings{ValuesByMeasure: map[string]float64{vitals.SpO2: 88}})
		r.assertTileSummary("1", "spo2=97 medium:breach")
	})
}

func TestManualValue_StaysDisplayedWhileProbeIsOff(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash, s := r.admitPatient("Ash", "1", "d"), r.openFakeDashboard()
		r.recordObservationRound(ash, observations.Findings{ValuesByMeasure: map[string]float64{vitals.SpO2: 96}})
		off := newSingleValueReading("d", vitals.SpO2, 0, 0)
		off.Values[0].IsNull = true
		r.sendReadings(off)
		r.assertTileSummary("1", "spo2=96 medium:probe_off")
		r.assertDashboardMatchesSnapshot(s)
		r.sendReadings(newSingleValueReading("d", vitals.SpO2, 98, 0))
		r.assertTileSummary("1", "spo2=98 medium:probe_off")
	})
}

func TestLinkCorrection_MovesManualValuesAndScore(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		ash, birch := r.admitPatient("Ash", "1"), r.admitPatient("Birch", "2")
		at := r.recordObservationRound(ash, observations.Findings{ValuesByMeasure: map[string]float64{vitals.Pulse: 135}}).RecordedAt
		must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{From: at, To: at + 1}, birch))
		r.waitForMonitorCacheSync()
		r.assertTileSummary("1", "")
		r.assertTileSummary("2", "pulse=135 medium:breach")
		kept := must.Get(observations.NewService(r.db, r.broker).ListRounds(r.ctx, must.Get(r.wardService.GetPatient(r.ctx, ash)), vitals.AllTime, "", 10)).Items[0]
		if r.getTile("1").NEWS2.TotalPoints != 0 || r.getTile("2").NEWS2.TotalPoints != 3 || !kept.IsWithdrawn || kept.ValuesByMeasure != nil {
			t.Errorf("scores %+v and %+v, round %+v", r.getTile("1").NEWS2, r.getTile("2").NEWS2, kept)
		}
	})
}

func TestLateLink_RaisesOneLateBreachAlert(t *testing.T) {
	for _, when := range []string{"running", "stopped"} {
		t.Run("with the monitor "+when, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				ash, start := r.admitPatient("Ash", "1"), vitals.Now()
				var past []vitals.Reading
				for minute, number := range map[time.Duration]float64{300: 20, 180: 140, 170: 25, 160: 70, 0: 72} {
					past = append(past, newSingleValueReading("d", vitals.HeartRate, number, minute*time.Minute))
					past[len(past)-1].ReceivedAt = past[len(past)-1].Time
				}
				if when == "stopped" {
					r.stopMonitor()
				}
				r.linkDevice(ash, "d", start.Add(-4*time.Hour))
				if when == "stopped" {
					r.stopMonitor = r.startMonitor(r.broker)
				}
				r.advanceFakeTime(2 * time.Second)
				r.restartMonitor() // before the writers have stored the readings
				must.PanicOnError(history.New(r.db).Append(r.ctx, past))
				r.broadcastWriterWatermark(vitals.Now())
				r.advanceFakeTime(3 * time.Second)
				r.assertTileSummary("1", "heart_rate=72 low:late_breach")
				a := r.getTile("1").Alerts[0]
				if a.ConditionStartTime != start.Add(-180*time.Minute) || a.ConditionEndTime != start.Add(-170*time.Minute) || *a.Value != 25 {
					t.Errorf("got %+v", a)
				}
				if backfillCount := r.countJournalBackfills(ash); backfillCount != 0 {
					t.Errorf("%d backfill ranges are left", backfillCount)
				}
			})
		})
	}
}

func TestLateLink_BackfillWaitsForSlowestWriter(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash, start := r.admitPatient("Ash", "1"), vitals.Now()
		r.unflushedReadings.Store(new(generateHeartRates("d", 5*time.Minute, 20)))
		r.linkDevice(ash, "d", start)
		r.waitForMonitorCacheSync()
		r.storeReadingsAndAdvanceWatermark()
		r.assertTileSummary("1", "heart_rate=20 low:late_breach")
	})
}

func TestLinkCorrection_KeepsHighBreachThatPatientStillOwns(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1", "d")
		var sent []vitals.Reading
		for _, rate := range []float64{170, 175, 140} {
			sent = append(sent, newHeartRateReading("d", rate))
			r.sendReadings(sent[len(sent)-1])
			r.advanceFakeTime(10 * time.Second)
		}
		for range 8 { // until the second reading is only in the history
			r.sendReadings(newHeartRateReading("d", 70))
		}
		must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{To: sent[1].Time}, ""))
		r.waitForMonitorCacheSync()
		r.storeReadingsAndAdvanceWatermark(sent...)
		r.assertTileSummary("1", "heart_rate=70 high:breach")
	})
}

// countJournalBackfills stops the monitor, and returns the number of backfill ranges that the
// journal holds for patientID.
func (r *monitorFixture) countJournalBackfills(patientID string) (rangeCount int) {
	r.advanceFakeTime(3 * time.Second)
	r.stopMonitor()
	j := checkpoint.Journal{Broker: r.broker}
	must.PanicOnError(j.ReadAndCompact(r.ctx, func(e envelope.Envelope) {
		for _, entry := range e.Entries {
			var c alerts.StayAlertState
			if entry.Kind == alertStateEntryKind && json.Unmarshal(entry.Body, &c) == nil && c.PatientID == patientID {
				rangeCount = len(c.BackfillRanges)
			}
		}
	}, func() []envelope.Envelope { return nil }))
	return rangeCount
}

func TestLinkCorrection_MovesEndedAlert(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		ash, birch := r.admitPatient("Ash", "1", "d"), r.admitPatient("Birch", "2")
		r.sendReadings(newHeartRateReading("d", 20))
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		r.sendReadings(newHeartRateReading("d", 70))
		r.advanceFakeTime(40 * time.Second)
		r.unlinkFirstDevice(ash)
		r.advanceFakeTime(4 * time.Minute)
		r.assertAlertHistory(ash, "breach:resolved")
		must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{To: vitals.Now()}, birch))
		r.assertAlertHistory(ash, "breach:reassigned")
		if moved := r.loadAlertHistory(birch); !slices.ContainsFunc(moved, func(a alerts.Alert) bool {
			return a.IsMovedFromOtherPatient && a.PatientID == birch && *a.Value == 20 && a.AcknowledgedBy == nurseActor.DisplayName
		}) {
			t.Errorf("got %+v", moved)
		}
	})
}

func TestEndLostAlerts_EndsStoredAlertsAfterJournalLoss(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1", "d")
		r.sendReadings(newHeartRateReading("d", 20))
		r.assertAlertHistory(ash, "breach:")
		for _, outcome := range []string{"breach:", "breach:lost"} {
			if r.stopMonitor(); outcome == "breach:lost" {
				r.broker = openEmbeddedBroker(r.t)
			}
			r.stopMonitor = r.startMonitor(r.broker)
			r.broadcastWriterWatermark(vitals.Now())
			r.advanceFakeTime(2 * time.Second)
			r.assertAlertHistory(ash, outcome)
		}
	})
}

func TestHubClockSkew_SuppressesNoAlert(t *testing.T) {
	for _, skew := range []time.Duration{-20 * time.Second, -2500 * time.Millisecond, 5 * time.Second} {
		t.Run(fmt.Sprint(skew), func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				r.admitPatient("Ash", "1")
				r.linkDevice(r.getTile("1").Patient.ID, "d", vitals.Now().Add(-time.Minute))
				s := r.openFakeDashboard()
				pass := func(seconds int, readings ...vitals.Reading) {
					for range seconds {
						r.publishEnvelope(envelope.Envelope{HeartbeatTickTime: vitals.Now().Add(skew), Readings: readings})
						r.broadcastWriterWatermark(vitals.Now().Add(skew))
						readings = nil
						time.Sleep(time.Second)
					}
					synctest.Wait()
				}
				pass(3)
				s.drainHeartbeats()
				sent := newHeartRateReading("d", 140)
				sent.ReceivedAt = sent.ReceivedAt.Add(skew)
				pass(190, sent)
				r.assertTileSummary("1", "heart_rate=140 medium:breach medium:silent")
				for _, beat := range s.drainHeartbeats() {
					if beat.IsMonitorLagging || beat.IsHistoryDelayed {
						t.Fatalf("got %+v", beat)
					}
				}
			})
		})
	}
}

func TestUnstoredAgeGauge_GrowsWithNoWriter(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.advanceFakeTime(time.Minute)
		behind := testutil.ToFloat64(r.monitor.unstoredAgeGauge)
		r.broadcastWriterWatermark(vitals.Now())
		r.advanceFakeTime(3 * time.Second)
		if now := testutil.ToFloat64(r.monitor.unstoredAgeGauge); behind < 55 || now > 2 {
			t.Errorf("the lag was %v s, and then %v s", behind, now)
		}
	})
}

func TestAlert_StaysOpenWhenLinkAgesOutOfCensus(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		sent := newSingleValueReading("d", vitals.HeartRate, 20, 48*time.Hour-time.Minute)
		must.Get(r.wardService.LinkDevice(r.ctx, r.admitPatient("Ash", "1"), "d", vitals.Span{From: sent.Time, To: sent.Time + 1}))
		r.waitForMonitorCacheSync()
		r.sendReadings(sent)
		r.assertTileSummary("1", "heart_rate=20 low:late_breach")
		for range 2 {
			r.stopMonitor()
			time.Sleep(time.Minute)
			r.restartMonitor()
			r.assertTileSummary("1", "low:late_breach")
		}
	})
}

func TestLinkCorrection_KeepsBreachOfOtherDevice(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1", "wrong")
		r.linkDevice(ash, "right", vitals.Now().Add(time.Second))
		r.waitForMonitorCacheSync()
		r.storeReadingsAndAdvanceWatermark()
		var sent []vitals.Reading
		for _, device := range []string{"wrong", "right", "wrong"} {
			sent = append(sent, newHeartRateReading(device, 20))
			r.sendReadings(sent[len(sent)-1])
		}
		sent = append(sent, newHeartRateReading("right", 70))
		r.sendReadings(sent[len(sent)-1])
		must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.AllTime, ""))
		r.waitForMonitorCacheSync()
		r.storeReadingsAndAdvanceWatermark(sent...)
		r.assertTileSummary("1", "heart_rate=70 high:breach")
	})
}
