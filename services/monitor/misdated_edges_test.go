package monitor

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// assertReadingIsHeld stores a heart rate from device "d" at the current time. It fails the test
// unless the stored links attribute the reading to expectedPatientID, and that patient has held
// readings.
func (r *monitorFixture) assertReadingIsHeld(expectedPatientID string) {
	r.t.Helper()
	placed := r.shiftTimeToServerClock(vitals.Now())
	r.sendReadings(newHeartRateReading("d", 75))
	stored := newHeartRateReading("d", 75)
	stored.Time = stored.Time.Add(-time.Second)
	stored.ReceivedAt = stored.Time
	r.storeReadingsAndAdvanceWatermark(stored)
	links := must.Get(r.wardService.ListDeviceLinks(r.ctx, "d", vitals.Span{From: placed, To: placed + 1}))
	if len(links) != 1 || links[0].PatientID != expectedPatientID {
		r.t.Fatalf("the reading's links are %+v, expected one to %s", links, expectedPatientID)
	}
	conflicts := must.Get(hold.NewService(r.db, history.New(r.db)).ListConflicts(r.ctx, expectedPatientID))
	if len(conflicts) == 0 {
		r.t.Fatalf("patient %s has no held readings", expectedPatientID)
	}
}

func TestMisdatedLinkStart_RaisesAlertAndLeavesLinkUnchanged(t *testing.T) {
	runClockCorrectionSubtests(t, func(t *testing.T, r *monitorFixture, correctClock func()) {
		ash := r.admitPatient("Ash", "1")
		r.stepWallClock(10 * time.Minute)
		r.storeReadingsAndAdvanceWatermark(newHeartRateReading("d", 99)) // another patient's reading
		r.linkDevice(ash, "d", vitals.Now())
		r.waitForMonitorCacheSync()
		linksBefore := must.Get(r.wardService.ListDeviceLinks(r.ctx, "d", vitals.AllTime))
		correctClock()
		r.sendReadings(newHeartRateReading("d", 75))
		r.advanceFakeTime(5 * time.Second)
		r.assertTileSummary("1", "heart_rate=75 low:owner_uncertain")
		must.Equal(t, must.Get(r.wardService.ListDeviceLinks(r.ctx, "d", vitals.AllTime)), linksBefore)
	})
}

func TestMisdatedLinkEnd_HoldsReadingsAfterChangeOfPatient(t *testing.T) {
	runClockCorrectionSubtests(t, func(_ *testing.T, r *monitorFixture, correctClock func()) {
		ash := r.admitPatient("Ash", "1", "d")
		birch := r.admitPatient("Birch", "2")
		r.stepWallClock(10 * time.Minute)
		r.advanceFakeTime(time.Second)
		r.unlinkFirstDevice(ash)
		r.linkDevice(birch, "d", vitals.Now())
		r.waitForMonitorCacheSync()
		correctClock()
		r.assertReadingIsHeld(ash)
		r.assertTileSummary("1", "low:owner_uncertain")
		r.assertTileSummary("2", "heart_rate=75 low:owner_uncertain")
	})
}
