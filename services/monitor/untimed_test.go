package monitor

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// newInvalidTimestampReject returns a message of heart rates that has just been rejected for its timestamp.
func newInvalidTimestampReject(device string, heartRates ...float64) vitals.Reject {
	reject := vitals.Reject{ID: rand.Text(), Device: device, ReceivedAt: vitals.Now(), Reason: "the time has no zone"}
	for _, rate := range heartRates {
		reject.InvalidTimeValues = append(reject.InvalidTimeValues, vitals.Value{Measure: vitals.HeartRate, Number: rate})
	}
	return reject
}

func (r *monitorFixture) sendReject(reject vitals.Reject) {
	r.publishEnvelope(envelope.Envelope{Rejects: []vitals.Reject{reject}})
	r.advanceFakeTime(time.Second)
}

func TestUntimedValues_BreachAlertsAndRecovers(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		screen := r.openFakeDashboard()
		r.sendReadings(newHeartRateReading("d", 72))
		r.sendReject(newInvalidTimestampReject("d", 0, 75))
		// The refused alert is removed before comparing, because alerts with the same priority and
		// time are sorted by their random ids.
		if actual := strings.Replace(formatTileSummary(r.getTile("1")), " low:refused", "", 1); actual != "heart_rate=0 high:breach low:clock_wrong" {
			t.Fatalf("the tile shows %q", actual)
		}
		r.assertDashboardMatchesSnapshot(screen)
		r.restartMonitor()
		alert := r.getTile("1").Alerts[0]
		if !alert.IsTimeUncertain {
			t.Errorf("time_uncertain is not set on %+v", alert)
		}
		must.Get(r.client.AcknowledgeAlert(r.ctx, alert.ID, nurseActor))
		for rate := range 32 {
			r.sendReject(newInvalidTimestampReject("d", float64(60+rate)))
		}
		if tile := r.getTile("1"); tile.Alerts[0].ID == alert.ID {
			t.Errorf("the breach is open after 30 s in range: %s", formatTileSummary(tile))
		}
		for range 32 {
			r.sendReadings(newHeartRateReading("d", 72))
		}
		r.assertTileSummary("1", "heart_rate=72")
	})
}

func TestUntimedValues_ValueInRangeEndsNoTimedBreach(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.sendReadings(newHeartRateReading("d", 20))
		for range 35 {
			r.sendReject(newInvalidTimestampReject("d", 70))
		}
		if tile := r.getTile("1"); *tile.LatestValuesByMeasure[vitals.HeartRate].Number != 20 || tile.Alerts[0].RecoveredAt != 0 {
			t.Errorf("got %+v", tile)
		}
	})
}

func TestUntimedValues_BackfillFindsDroppedReject(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.sendReadings(newHeartRateReading("d", 72))
		r.advanceFakeTime(3 * time.Second)
		r.stopMonitor()
		must.PanicOnError(rejects.NewStore(r.db).Add(r.ctx, []vitals.Reject{newInvalidTimestampReject("d", 0)}))
		time.Sleep(5 * time.Second)
		r.restartMonitor()
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark()
		r.assertTileSummary("1", "heart_rate=0 high:breach")
	})
}

func TestUntimedValues_ReplayAlertsOnlyForOtherBreaches(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.advanceFakeTime(time.Minute)
		reject := newInvalidTimestampReject("d", 20)
		r.sendReject(reject)
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		for range 32 {
			r.sendReadings(newHeartRateReading("d", 72))
		}
		r.unlinkFirstDevice(r.getTile("1").Patient.ID)
		r.advanceFakeTime(70 * time.Minute) // the ended episode is pruned after an hour
		r.restartMonitor()
		replay := func(rate float64, age time.Duration) {
			reading := newHeartRateReading("d", rate)
			reading.Time = reject.ReceivedAt.Add(-age)
			reading.ReceivedAt = reject.ReceivedAt
			r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{reading}, IsReplayed: true})
			r.storeReadingsAndAdvanceWatermark(reading)
		}
		replay(20, 2*time.Second)
		r.assertTileSummary("1", "heart_rate=72")
		replay(180, 30*time.Second)
		r.assertTileSummary("1", "heart_rate=72 low:late_breach")
	})
}
