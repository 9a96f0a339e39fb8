package monitor

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

func TestFutureDatedLinkEnd_RelinkExcludesUnlinkedPeriod(t *testing.T) {
	runClockCorrectionSubtests(t, func(_ *testing.T, r *monitorFixture, correctClock func()) {
		ash := r.admitPatient("Ash", "1", "d")
		r.stepWallClock(10 * time.Minute)
		r.advanceFakeTime(time.Second)
		r.unlinkFirstDevice(ash)
		r.waitForMonitorCacheSync()
		correctClock()
		unlinked := newHeartRateReading("d", 22)
		r.sendReadings(unlinked)
		r.linkDevice(ash, "d", vitals.Now()) // merges with the link whose stored end is in the future
		r.waitForMonitorCacheSync()
		r.storeReadingsAndAdvanceWatermark(unlinked)
		r.assertTileSummary("1", "low:owner_uncertain")
		r.restartMonitor()
		r.storeReadingsAndAdvanceWatermark()
		r.assertTileSummary("1", "low:owner_uncertain")
		r.sendReadings(newHeartRateReading("d", 170))
		r.assertTileSummary("1", "heart_rate=170 high:breach low:owner_uncertain")
	})
}

func TestFutureDatedLinkEnd_RelinkKeepsAlertOfEndedLink(t *testing.T) {
	runClockCorrectionSubtests(t, func(t *testing.T, r *monitorFixture, correctClock func()) {
		ash := r.admitPatient("Ash", "1")
		r.stepWallClock(10 * time.Minute)
		r.linkDevice(ash, "d", vitals.Now())
		r.waitForMonitorCacheSync()
		r.sendReadings(newHeartRateReading("d", 170))
		r.unlinkFirstDevice(ash)
		r.waitForMonitorCacheSync()
		correctClock()
		r.linkDevice(ash, "d", vitals.Now()) // replaces both stored edges
		r.waitForMonitorCacheSync()
		if breaches := filterPhysiologicalAlerts(r.getTile("1").Alerts); len(breaches) != 1 {
			t.Errorf("the open breaches are %+v, expected the unacknowledged one", breaches)
		}
	})
}
