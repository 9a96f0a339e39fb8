package monitor

import (
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestRetainedValues_AlertButAreNeverCurrent(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		screen := r.openFakeDashboard()
		r.sendReadings(newHeartRateReading("d", 72))
		sendRetained := func(rate float64) {
			reject := newInvalidTimestampReject("d", rate)
			reject.Reason = vitals.RetainedMessageReasonPrefix + reject.Reason
			r.sendReject(reject)
		}
		sendRetained(80)
		r.assertTileSummary("1", "heart_rate=72")
		sendRetained(20)
		r.assertTileSummary("1", "heart_rate=72 high:breach")
		r.assertDashboardMatchesSnapshot(screen)
		alert := r.getTile("1").Alerts[0]
		must.Equal(t, alert.IsTimeUncertain, true)

		must.Get(r.client.AcknowledgeAlert(r.ctx, alert.ID, nurseActor))
		for rate := range 32 {
			r.sendReadings(newHeartRateReading("d", float64(60+rate)))
		}
		if actual := formatTileSummary(r.getTile("1")); strings.Contains(actual, "breach") {
			t.Errorf("after 30 s of live values in range the tile shows %q", actual)
		}
	})
}

func TestRetainedValues_OnlyUnseenSpotCheckRaisesRefused(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		reading := newHeartRateReading("d", 0)
		reading.Values = []vitals.Value{{Measure: vitals.Weight, Number: 80}}
		r.sendReadings(reading)
		reject := newInvalidTimestampReject("d")
		reject.Reason = vitals.RetainedMessageReasonPrefix + reject.Reason
		reject.InvalidTimeValues = reading.Values
		r.sendReject(reject)
		r.assertTileSummary("1", "weight=80")
		reject.InvalidTimeValues = []vitals.Value{{Measure: vitals.Weight, Number: 81}}
		r.sendReject(reject)
		r.assertTileSummary("1", "weight=80 low:refused")
	})
}
