package monitor

import (
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// acknowledgeMostUrgentAlert acknowledges the most urgent alert in bed 1.
func (r *monitorFixture) acknowledgeMostUrgentAlert() {
	must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
}

// assertTopAlertUnacknowledged fails the test unless the most urgent alert in bed 1 is
// unacknowledged if expected is true, or acknowledged if expected is false.
func (r *monitorFixture) assertTopAlertUnacknowledged(expected bool) {
	r.t.Helper()
	if open := r.getTile("1").Alerts; len(open) == 0 || (open[0].AcknowledgedAt == 0) != expected {
		r.t.Fatalf("expected sounding to be %v, with the alerts %+v", expected, open)
	}
}

// sendValuesEvery30Seconds sends count readings from device "a", 30 seconds apart, each of which
// holds values.
func (r *monitorFixture) sendValuesEvery30Seconds(count int, values ...vitals.Value) {
	for range count {
		r.sendReadings(newReading("a", values...))
		r.advanceFakeTime(29 * time.Second)
	}
}

func newReading(device string, values ...vitals.Value) vitals.Reading {
	return vitals.Reading{Device: device, Time: vitals.Now(), ReceivedAt: vitals.Now(), Values: values}
}

func newValue(measure string, number float64) vitals.Value {
	return vitals.Value{Measure: measure, Number: number}
}

func TestWorseningAlert_BaselineValueSurvivesTakeover(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		patient := r.admitPatient("Ash", "1", "a")
		r.sendReadings(newHeartRateReading("a", 165))
		r.sendReadings(newHeartRateReading("a", 180))
		r.acknowledgeMostUrgentAlert()
		r.restartMonitor()
		r.sendReadings(newHeartRateReading("a", 190))
		r.assertTopAlertUnacknowledged(false)
		r.sendReadings(newHeartRateReading("a", 240))
		r.assertTopAlertUnacknowledged(true)
		r.acknowledgeMostUrgentAlert()
		r.sendValuesEvery30Seconds(2, newValue(vitals.HeartRate, 72))
		if history := r.loadAlertHistory(patient); len(history) != 1 || history[0].EndedAt == 0 || *history[0].Value != 240 {
			t.Errorf("the history is %+v", history)
		}
	})
}

func TestReminder_UsesDelayOfWard(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		options := alerts.WardOptions{ReminderDelays: alerts.ReminderDelays{HighPriorityMinutes: 1}}
		must.Get(r.alertService.SetWardSetting(r.ctx, alerts.Setting{WardID: icuWardID, WardOptions: options}))
		r.admitPatient("Ash", "1", "a")
		r.sendReadings(newHeartRateReading("a", 165))
		r.acknowledgeMostUrgentAlert()
		r.advanceFakeTime(10 * time.Second)
		r.sendValuesEvery30Seconds(1, newValue(vitals.HeartRate, 165))
		r.restartMonitor()
		r.assertTopAlertUnacknowledged(false)
		r.sendValuesEvery30Seconds(1, newValue(vitals.HeartRate, 165))
		r.assertTopAlertUnacknowledged(true)
	})
}

func TestReminder_SurvivesForwardClockStep(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "a")
		r.sendReadings(newHeartRateReading("a", 165))
		r.acknowledgeMostUrgentAlert()
		r.advanceFakeTime(2 * time.Minute)
		r.sendReadings(newHeartRateReading("a", 165))
		r.stepWallClock(10 * time.Minute)
		r.advanceFakeTime(50 * time.Second)
		r.assertTopAlertUnacknowledged(false)
		r.advanceFakeTime(15 * time.Second)
		r.assertTopAlertUnacknowledged(true)
	})
}

func TestManualPulse_WorseValueSoundsAndNormalHeartRateEndsAlert(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		patient := r.admitPatient("Ash", "1")
		r.recordObservationRound(patient, observations.Findings{ValuesByMeasure: map[string]float64{vitals.Pulse: 135}})
		r.acknowledgeMostUrgentAlert()
		r.recordObservationRound(patient, observations.Findings{ValuesByMeasure: map[string]float64{vitals.Pulse: 155}})
		r.assertTopAlertUnacknowledged(true)
		r.linkDevice(patient, "a", vitals.Now())
		r.waitForMonitorCacheSync()
		r.sendValuesEvery30Seconds(2, newValue(vitals.HeartRate, 72))
		r.assertTopAlertUnacknowledged(true)
		r.acknowledgeMostUrgentAlert()
		r.sendValuesEvery30Seconds(2, newValue(vitals.HeartRate, 72))
		r.assertTileSummary("1", "heart_rate=72 pulse=155")

		r.unlinkFirstDevice(patient) // whichever link is first, the values are evaluated again
		r.linkDevice(patient, "b", vitals.Now())
		r.waitForMonitorCacheSync()
		r.assertTileSummary("1", "heart_rate=72 pulse=155")
	})
}

func TestPregnancy_AppliesPregnancyAlertLimits(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		patient := r.admitPatient("Ash", "1", "a")
		r.sendReadings(newReading("a", newValue(vitals.Diastolic, 120), newValue(vitals.Systolic, 185)))
		r.assertTileSummary("1", "diastolic=120 systolic=185")
		r.recordObservationRound(patient, observations.Findings{IsPregnant: new(true)})
		r.assertTileSummary("1", "diastolic=120 systolic=185 high:breach high:breach")
		policy := must.Get(r.alertService.LoadStayPolicy(r.ctx, must.Get(r.wardService.GetPatient(r.ctx, patient))))
		if limit := policy.InheritedLimits[vitals.Systolic].HighPriority.UpperLimit; limit == nil || *limit != 160 {
			t.Errorf("the stay's policy is %+v", policy)
		}
	})
}

func TestProbeOff_NeedsNormalECGRate(t *testing.T) {
	zeroPulse := newValue(vitals.Pulse, 0)
	zeroSpO2 := vitals.Value{Measure: vitals.SpO2, IsDoubtful: true}
	const probeOff = "heart_rate=63 pulse=blank spo2=blank medium:probe_off"
	for name, c := range map[string]struct {
		ecg, oximeter []vitals.Value
		expected      string
	}{
		"one device":  {nil, []vitals.Value{newValue(vitals.HeartRate, 63), zeroPulse, zeroSpO2}, probeOff},
		"two devices": {[]vitals.Value{newValue(vitals.HeartRate, 63)}, []vitals.Value{zeroPulse, zeroSpO2}, probeOff},
		"no ECG rate": {nil, []vitals.Value{zeroPulse, zeroSpO2}, "pulse=0 spo2=blank high:breach low:doubtful"},
		"an abnormal ECG rate": {[]vitals.Value{newValue(vitals.HeartRate, 35)}, []vitals.Value{zeroPulse, zeroSpO2},
			"heart_rate=35 pulse=0 spo2=blank high:breach low:doubtful"},
		"an SpO2": {nil, []vitals.Value{newValue(vitals.HeartRate, 63), zeroPulse, newValue(vitals.SpO2, 96)},
			"heart_rate=63 pulse=0 spo2=96 high:breach"},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.admitPatient("Ash", "1", "ecg", "oximeter")
				readings := []vitals.Reading{newReading("ecg", c.ecg...), newReading("oximeter", c.oximeter...)}
				if c.ecg == nil {
					readings = readings[1:]
				}
				r.storeReadingsAndAdvanceWatermark(readings...)
				r.sendReadings(readings...)
				r.assertTileSummary("1", c.expected)
				r.restartMonitor() // a restart evaluates the history again
				r.advanceFakeTime(3 * time.Second)
				r.broadcastWriterWatermark(vitals.Now())
				r.advanceFakeTime(5 * time.Second)
				r.assertTileSummary("1", c.expected)
			})
		})
	}
}

func TestSilentDevice_AlertsDespiteResentReadings(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "a")
		resent := newHeartRateReading("a", 72)
		for range 8 {
			resent.ReceivedAt = vitals.Now()
			r.sendReadings(resent)
			r.advanceFakeTime(29 * time.Second)
		}
		r.assertTileSummary("1", "heart_rate=72 medium:silent")
		r.sendReadings(newHeartRateReading("a", 72))
		r.assertTileSummary("1", "heart_rate=72")
	})
}

func TestFrozenValuesAlert_NeedsSeveralUnchangedMeasures(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "a")
		rates := []vitals.Value{newValue(vitals.HeartRate, 70), newValue(vitals.Pulse, 70)}
		r.sendValuesEvery30Seconds(22, rates...)
		r.assertTileSummary("1", "heart_rate=70 pulse=70")
		withSpO2 := append(slices.Clone(rates), newValue(vitals.SpO2, 97))
		r.sendValuesEvery30Seconds(20, withSpO2...)
		r.assertTileSummary("1", "heart_rate=70 pulse=70 spo2=97")
		r.sendValuesEvery30Seconds(1, withSpO2...)
		r.restartMonitor()
		r.sendValuesEvery30Seconds(2, withSpO2...)
		r.assertTileSummary("1", "heart_rate=70 pulse=70 spo2=97 low:frozen")
		r.sendValuesEvery30Seconds(1, newValue(vitals.SpO2, 96))
		r.assertTileSummary("1", "heart_rate=70 pulse=70 spo2=96")
	})
}
