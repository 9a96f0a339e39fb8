package monitor

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// assertTopAlertSoundsWithValue fails the test unless the most urgent alert in bed 1 is
// unacknowledged and shows expectedValue.
func (r *monitorFixture) assertTopAlertSoundsWithValue(expectedValue float64) {
	r.t.Helper()
	r.assertTopAlertUnacknowledged(true)
	if actual := *r.getTile("1").Alerts[0].Value; actual != expectedValue {
		r.t.Fatalf("the alert shows %v, expected %v", actual, expectedValue)
	}
}

func TestWorseningAlert_SoundsOnceForDelayedValue(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.advanceFakeTime(time.Minute)
		r.sendReadings(newHeartRateReading("d", 165))
		r.acknowledgeMostUrgentAlert()
		delayed := newSingleValueReading("d", vitals.HeartRate, 240, 20*time.Second)
		r.sendReadings(delayed)
		r.assertTopAlertSoundsWithValue(240)
		r.acknowledgeMostUrgentAlert()
		r.sendReadings(delayed)
		r.assertTopAlertUnacknowledged(false)
	})
}

func TestReminder_IsNotSuppressedByMilderValueOfSecondDevice(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "a", "b")
		r.sendReadings(newSingleValueReading("a", vitals.SpO2, 79, 0))
		r.acknowledgeMostUrgentAlert()
		for range 19 {
			r.advanceFakeTime(9 * time.Second)
			r.sendReadings(newSingleValueReading("a", vitals.SpO2, 79, 100*time.Millisecond), newSingleValueReading("b", vitals.SpO2, 85, 0))
		}
		r.assertTopAlertSoundsWithValue(79)
	})
}

func TestLinkCorrection_RemovedValueIsNotTheWorseningBaseline(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1", "d")
		r.sendReadings(newHeartRateReading("d", 165))
		wrong := newHeartRateReading("d", 180)
		r.sendReadings(wrong)
		r.acknowledgeMostUrgentAlert()
		must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{From: wrong.Time, To: wrong.Time + 1}, ""))
		r.waitForMonitorCacheSync()
		r.sendReadings(newHeartRateReading("d", 190))
		r.assertTopAlertSoundsWithValue(190)
	})
}

func TestClockStep_EndingFutureDatedLinkLeavesAlertWithPatient(t *testing.T) {
	// The backward clock step puts the link's stored start in the future. Each patient who has that
	// link meanwhile is expected to get an PatientUncertain alert.
	for change, expected := range map[string]struct{ birchBefore, birchAfter string }{
		"unlink":   {"", "heart_rate=72"},
		"reassign": {"low:owner_uncertain", "heart_rate=72 low:owner_uncertain"},
	} {
		t.Run(change, func(t *testing.T) {
			runClockCorrectionSubtests(t, func(_ *testing.T, r *monitorFixture, correctClock func()) {
				ash, birch := r.admitPatient("Ash", "1", "d"), r.admitPatient("Birch", "2")
				r.sendReadings(newHeartRateReading("d", 170))
				correctClock()
				if change == "unlink" {
					r.unlinkFirstDevice(ash)
					r.linkDevice(birch, "d", vitals.Now())
				} else {
					must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{From: r.shiftTimeToServerClock(vitals.Now()), To: vitals.Forever}, birch))
				}
				r.waitForMonitorCacheSync()
				r.advanceFakeTime(time.Second)
				r.assertTileSummary("2", expected.birchBefore)
				r.sendReadings(newHeartRateReading("d", 72))
				r.advanceFakeTime(3 * time.Second)
				r.restartMonitor()
				r.assertTileSummary("1", "heart_rate=170 high:breach low:owner_uncertain")
				r.assertTileSummary("2", expected.birchAfter)
			})
		})
	}
}

func TestClockStep_ScoreKeepsDeviceValueOverOlderManualValue(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1")
		r.linkDevice(ash, "d", vitals.Now().Add(-time.Hour))
		r.recordObservationRound(ash, observations.Findings{ValuesByMeasure: map[string]float64{vitals.Systolic: 120}})
		r.sendReadings(newSingleValueReading("d", vitals.Systolic, 85, 0))
		r.stepWallClock(-10 * time.Minute)
		r.advanceFakeTime(3 * time.Second)
		r.assertScore("3 3 [respiratory_rate spo2 oxygen pulse consciousness temperature]")
	})
}

func TestClockStep_RestoreSkipsRepeatedPeriod(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.linkDevice(r.admitPatient("Ash", "1"), "d", vitals.Now().Add(-time.Hour))
		r.storeReadingsAndAdvanceWatermark(newSingleValueReading("d", vitals.Systolic, 120, 0))
		r.stepWallClock(-10 * time.Minute)
		r.advanceFakeTime(3 * time.Second)
		r.sendReadings(newSingleValueReading("d", vitals.Systolic, 85, 0))
		r.advanceFakeTime(11 * time.Minute)
		r.restartMonitor()
		r.advanceFakeTime(3 * time.Second)
		r.assertScore("3 3 [respiratory_rate spo2 oxygen pulse consciousness temperature]")
	})
}

func TestClockStep_AlertedSpanDoesNotSuppressLaterBreach(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.linkDevice(r.admitPatient("Ash", "1"), "d", vitals.Now().Add(-time.Hour))
		r.waitForMonitorCacheSync()
		for range 12 {
			r.sendReject(newInvalidTimestampReject("d", 20))
			r.advanceFakeTime(9 * time.Second)
		}
		r.acknowledgeMostUrgentAlert()
		r.stepWallClock(-2 * time.Minute)
		r.advanceFakeTime(3 * time.Second)
		for range 35 {
			r.sendReadings(newHeartRateReading("d", 72))
		}
		r.publishEnvelope(envelope.Envelope{BridgeID: "hub"})
		dropped := newHeartRateReading("d", 25)
		r.advanceFakeTime(time.Second)
		r.publishEnvelope(envelope.Envelope{BridgeID: "hub", PreviouslySentReadingCount: 1})
		r.storeReadingsAndAdvanceWatermark(dropped)
		r.assertTopAlertSoundsWithValue(25)
	})
}
