package monitor

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// addOrphanedDevice displaces the patient of device "a" from their bed, so that the device loses
// its link, and acknowledges the resulting alert.
func (r *monitorFixture) addOrphanedDevice() {
	patient := r.admitPatient("Ash", "1", "a")
	r.advanceFakeTime(time.Second)
	r.displacePatient(patient)
	must.Get(r.client.AcknowledgeAlert(r.ctx, r.assertOpenAlerts(unmonitoredAlertSummary)[0].ID, nurseActor))
	r.advanceFakeTime(3 * time.Second)
}

func TestOrphanBackfill_AlertsOnDroppedReading(t *testing.T) {
	for name, c := range map[string]struct {
		age, outage time.Duration
		restarts    bool
		expected    string
	}{
		"fresh":      {0, 10 * time.Second, false, noPatientAlertSummary},
		"takeover":   {0, 10 * time.Second, true, noPatientAlertSummary},
		"slow clock": {10 * time.Minute, 10 * time.Second, false, noPatientAlertSummary},
		"stale":      {0, 5 * time.Minute, false, "low Earlier: Check patient"},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.addOrphanedDevice()
				dropped := []vitals.Reading{newSingleValueReading("a", vitals.HeartRate, 0, c.age), newSingleValueReading("a", vitals.Systolic, 85, time.Second)}
				time.Sleep(c.outage)
				if c.restarts {
					r.restartMonitor()
				}
				r.advanceFakeTime(3 * time.Second)
				r.storeReadingsAndAdvanceWatermark(dropped...)
				r.assertOpenAlerts(c.expected)
			})
		})
	}
}

func TestOrphanBackfill_AlertsOnDroppedReject(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.addOrphanedDevice()
		must.PanicOnError(rejects.NewStore(r.db).Add(r.ctx, []vitals.Reject{newInvalidTimestampReject("a", 0)}))
		time.Sleep(10 * time.Second)
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark()
		r.assertOpenAlerts(noPatientAlertSummary)
	})
}

func TestOrphanBackfill_RepeatsNoAlert(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.addOrphanedDevice()
		time.Sleep(10 * time.Second)
		breach := newHeartRateReading("a", 0)
		r.sendReadings(breach)
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.assertOpenAlerts(noPatientAlertSummary)[0].ID, nurseActor))
		normal := newHeartRateReading("a", 70)
		r.sendReadings(normal)
		r.advanceFakeTime(2 * time.Hour)
		r.storeReadingsAndAdvanceWatermark(breach, normal)
		r.assertOpenAlerts()
	})
}

func TestOrphanedDevice_EscalatesOnTimeAcrossClockStep(t *testing.T) {
	t.Parallel()
	for _, offset := range []time.Duration{-10 * time.Minute, 10 * time.Minute} {
		t.Run(offset.String(), func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				r.addOrphanedDevice()
				r.sendReadings(newHeartRateReading("a", 0))
				r.stepWallClock(offset)
				r.advanceFakeTime(110 * time.Second)
				earlyCount := len(r.listEscalationsInNotifierQueue())
				r.advanceFakeTime(20 * time.Second)
				if earlyCount != 0 || len(r.listEscalationsInNotifierQueue()) != 1 {
					t.Errorf("got %d escalations after 111 s and %d after 131 s, expected 0 and 1", earlyCount, len(r.listEscalationsInNotifierQueue()))
				}
			})
		})
	}
}

func TestOrphanedDevice_AlertsAfterFastClockIsCorrected(t *testing.T) {
	runClockCorrectionSubtests(t, func(_ *testing.T, r *monitorFixture, correctClock func()) {
		r.stepWallClock(10 * time.Minute)
		r.addOrphanedDevice()
		r.sendReadings(newHeartRateReading("a", 70))
		correctClock()
		r.sendReadings(newHeartRateReading("a", 0))
		r.assertOpenAlerts(noPatientAlertSummary)
	})
}
