package monitor

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// newNormalFindings returns the findings of a complete observation round whose NEWS2 total is 0.
func newNormalFindings() observations.Findings {
	return observations.Findings{ConsciousnessLevel: "alert", IsOnOxygen: new(false), ValuesByMeasure: map[string]float64{
		vitals.RespiratoryRate: 16, vitals.SpO2: 98, vitals.Systolic: 120, vitals.Pulse: 70, vitals.Temperature: 37,
	}}
}

func newNullReading(device, measure string) vitals.Reading {
	r := newSingleValueReading(device, measure, 0, 0)
	r.Values[0].IsNull = true
	return r
}

// assertScore fails the test unless bed 1's NEWS2 total, last known total and missing parameters,
// joined by fmt.Sprint, equal expected.
func (r *monitorFixture) assertScore(expected string) {
	r.t.Helper()
	s := r.getTile("1").NEWS2
	if actual := fmt.Sprint(s.TotalPoints, s.LastKnownTotal, s.MissingParameters); actual != expected {
		r.t.Fatalf("got the score %s, expected %s", actual, expected)
	}
}

func TestRecalculateScore_EarlierRoundDoesNotReplaceStoppedDevice(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		round := r.recordObservationRound(r.admitPatient("Ash", "1", "d"), newNormalFindings())
		r.sendReadings(newSingleValueReading("d", vitals.RespiratoryRate, 26, 0), newSingleValueReading("d", vitals.SpO2, 93, 0), newHeartRateReading("d", 105))
		r.assertScore("6 6 []")
		r.advanceFakeTime(181 * time.Second)
		for range 2 {
			r.assertScore("0 6 [respiratory_rate spo2 pulse]")
			if due := r.getTile("1").NEWS2.NextObservationDueAt; due != round.RecordedAt.Add(time.Hour) {
				t.Errorf("due %s after the round, expected an hour", due.Sub(round.RecordedAt))
			}
			r.restartMonitor()
			r.advanceFakeTime(3 * time.Second)
		}
	})
}

func TestUpdateLatestSample_NullDoesNotRestoreOlderManualValue(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1", "d")
		r.recordObservationRound(ash, newNormalFindings())
		r.sendReadings(newSingleValueReading("d", vitals.SpO2, 78, 0))
		for i := range 40 { // more minutes of samples than the monitor retains for a device
			r.sendReadings(newNullReading("d", vitals.SpO2))
			if value := r.getTile("1").LatestValuesByMeasure[vitals.SpO2].Number; value != nil {
				t.Fatalf("after %d null readings the tile shows %g", i+1, *value)
			}
			r.assertScore("0 3 [spo2]")
			r.advanceFakeTime(time.Minute)
			if i >= 37 {
				r.restartMonitor()
			}
		}
		r.recordObservationRound(ash, observations.Findings{ValuesByMeasure: map[string]float64{vitals.SpO2: 95}})
		r.sendReadings(newNullReading("d", vitals.SpO2))
		r.assertScore("1 1 []")
		if value := r.getTile("1").LatestValuesByMeasure[vitals.SpO2]; !value.IsManuallyEntered {
			t.Errorf("the tile shows %+v, expected the newer manual value", value)
		}
	})
}

func TestRecalculateScore_ManualRateScoresFor15MinutesAcrossTakeover(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		findings := newNormalFindings()
		findings.ValuesByMeasure[vitals.RespiratoryRate] = 28
		r.recordObservationRound(r.admitPatient("Ash", "1", "d"), findings)
		for minute := range 15 {
			r.sendReadings(newSingleValueReading("d", vitals.RespiratoryRate, 18, 0))
			r.assertScore("3 3 []")
			r.advanceFakeTime(59 * time.Second)
			if minute == 5 || minute == 6 {
				r.restartMonitor()
			}
		}
		r.sendReadings(newSingleValueReading("d", vitals.RespiratoryRate, 18, 0))
		r.assertScore("0 0 []")
	})
}

func TestRecalculateScore_UsesWorseOfHeartRateAndPulse(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		for _, c := range []struct {
			heartRate, pulse float64
			expected         string
		}{{128, 70, "heart_rate 2"}, {70, 45, "pulse 1"}, {70, 72, "heart_rate 0"}} {
			r.sendReadings(newHeartRateReading("d", c.heartRate))
			r.sendReadings(newSingleValueReading("d", vitals.Pulse, c.pulse, 0))
			if part := r.getTile("1").NEWS2.ParameterScores[0]; fmt.Sprint(part.MeasureName, " ", part.Points) != c.expected {
				t.Errorf("%+v: got %+v", c, part)
			}
		}
	})
}

// listScoreAlerts returns the open score alerts, without watching the ward.
func (r *monitorFixture) listScoreAlerts() []alerts.Alert {
	open := must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{}))
	return slices.DeleteFunc(open, func(a alerts.Alert) bool { return a.Condition != alerts.ScoreThreshold })
}

func TestEvaluateScoreAlert_SoundsOnceOnUnwatchedWardThroughTakeovers(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.recordObservationRound(r.admitPatient("Ash", "1"), observations.Findings{ConsciousnessLevel: "voice", IsOnOxygen: new(true)})
		r.advanceFakeTime(40 * time.Second)
		r.restartMonitor()
		if r.advanceFakeTime(10 * time.Second); len(r.listScoreAlerts()) != 0 {
			t.Fatal("the alert was raised within a minute")
		}
		r.advanceFakeTime(15 * time.Second)
		open := r.listScoreAlerts()
		if len(open) != 1 || open[0].Priority != alerts.PriorityMedium || *open[0].Value != 5 {
			t.Fatalf("got %+v, expected one medium alert", open)
		}
		acknowledged := must.Get(r.client.AcknowledgeAlert(r.ctx, open[0].ID, nurseActor))
		r.restartMonitor()
		r.advanceFakeTime(2 * time.Minute)
		open = r.listScoreAlerts()
		if len(open) != 1 || open[0].ID != acknowledged.ID || open[0].AcknowledgedAt == 0 {
			t.Errorf("after a takeover got %+v, expected the acknowledged alert", open)
		}
	})
}

func TestEvaluateScoreAlert_EndsWhenItsRoundIsWithdrawn(t *testing.T) {
	for _, stopped := range []bool{false, true} {
		t.Run(fmt.Sprint("monitor stopped ", stopped), func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				ash := r.admitPatient("Ash", "1")
				birch := r.admitPatient("Birch", "2")
				at := r.recordObservationRound(ash, observations.Findings{ConsciousnessLevel: "pain", IsOnOxygen: new(true), ValuesByMeasure: map[string]float64{vitals.Pulse: 120}}).RecordedAt
				r.advanceFakeTime(65 * time.Second)
				r.assertTileSummary("1", "pulse=120 high:score")
				if stopped {
					r.stopMonitor()
				}
				must.PanicOnError(observations.NewService(r.db, r.broker).CorrectLink(r.ctx, ash, r.getFirstLinkID(ash), vitals.Span{From: at, To: at + 1}, birch))
				if stopped {
					r.restartMonitor()
				}
				r.advanceFakeTime(5 * time.Second)
				r.assertTileSummary("1", "")
				r.advanceFakeTime(time.Minute)
				r.assertTileSummary("2", "pulse=120 high:score")
				if history := r.loadAlertHistory(ash); len(history) != 1 || history[0].EndReason != alerts.EndReasonReassigned {
					t.Errorf("the first patient's history is %+v", history)
				}
				if history := r.loadAlertHistory(birch); len(history) != 1 || history[0].IsMovedFromOtherPatient {
					t.Errorf("the second patient's history is %+v", history)
				}
			})
		})
	}
}

func TestEvaluateScoreAlert_WardCanTurnItOff(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		setOff := func(off bool) {
			must.Get(r.alertService.SetWardSetting(r.ctx, alerts.Setting{WardID: icuWardID, WardOptions: alerts.WardOptions{AreScoreAlertsDisabled: off}}))
			r.waitForMonitorCacheSync()
			r.advanceFakeTime(65 * time.Second)
		}
		r.recordObservationRound(r.admitPatient("Ash", "1"), observations.Findings{ConsciousnessLevel: "voice", IsOnOxygen: new(true)})
		setOff(true)
		r.assertTileSummary("1", "")
		setOff(false)
		r.assertTileSummary("1", "medium:score")
		setOff(true)
		r.assertTileSummary("1", "")
	})
}
