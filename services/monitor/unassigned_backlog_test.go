package monitor

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

func TestUnassignedDevice_OldBreachAlertsUnlessClockIsCorrect(t *testing.T) {
	const days = 72 * time.Hour
	for name, c := range map[string]struct {
		ages     []time.Duration // of each breach on arrival
		pause    time.Duration   // between the reading that is on time and the breaches
		expected []string
	}{
		"backlog":          {ages: []time.Duration{days, days - time.Hour, days - 2*time.Hour, days - 3*time.Hour}},
		"delayed reading":  {ages: []time.Duration{20 * time.Minute}, expected: []string{noPatientAlertSummary}},
		"clock set back":   {ages: []time.Duration{days, days, days, days}, expected: []string{noPatientAlertSummary}},
		"clock stopped":    {ages: []time.Duration{days, days + time.Second}, expected: []string{noPatientAlertSummary}},
		"clock unverified": {ages: []time.Duration{days}, pause: minDeviceIdleDuration, expected: []string{noPatientAlertSummary}},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.homeWardByDevice.Store("a", icuWardID)
				r.sendReadings(newHeartRateReading("a", 72))
				r.advanceFakeTime(c.pause)
				for index, age := range c.ages {
					r.sendReadings(newSingleValueReading("a", vitals.HeartRate, float64(len(c.ages)-1-index), age))
				}
				r.assertOpenAlerts(c.expected...)
			})
		})
	}
}

func TestUnassignedDevice_BreachAlertsLongAfterClockStopped(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.homeWardByDevice.Store("a", icuWardID)
		r.sendReadings(newHeartRateReading("a", 72))
		stoppedAt := vitals.Now().Add(-72 * time.Hour)
		sendHeartRate := func(heartRate float64) {
			reading := newHeartRateReading("a", heartRate)
			reading.Time = stoppedAt
			r.sendReadings(reading)
		}
		sendHeartRate(73)
		r.advanceFakeTime(minDeviceIdleDuration)
		sendHeartRate(74)
		r.assertOpenAlerts()
		for _, heartRate := range []float64{3, 2, 1, 0} {
			sendHeartRate(heartRate)
		}
		r.assertOpenAlerts(noPatientAlertSummary)
	})
}
