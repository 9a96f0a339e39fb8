package monitor

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func newHeartRateInequalityReading(device, inequality string) vitals.Reading {
	reading := newHeartRateReading(device, 0)
	reading.Values = []vitals.Value{{Measure: vitals.HeartRate, IsNull: true, IsDoubtful: true}}
	reading.Extra = `{"heart_rate.bound":"` + inequality + `"}`
	return reading
}

// findOpenBreachAlert returns the open breach alert at a bed, or the zero Alert.
func (r *monitorFixture) findOpenBreachAlert(bed string) alerts.Alert {
	for _, alert := range r.getTile(bed).Alerts {
		if alert.Condition == alerts.Breach {
			return alert
		}
	}
	return alerts.Alert{}
}

func TestInequalityValue_AlertsOnlyIfEveryPossibleValueBreaches(t *testing.T) {
	for bound, expected := range map[string]alerts.Priority{
		"<30": alerts.PriorityHigh, ">250": alerts.PriorityHigh, "<35": alerts.PriorityMedium, ">20": "", "<250": "", ">0": "", "<60": "",
	} {
		t.Run(bound, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				r.admitPatient("Ash", "1", "d")
				for range 8 {
					r.sendReadings(newHeartRateInequalityReading("d", bound))
					r.advanceFakeTime(5 * time.Second)
				}
				alert := r.findOpenBreachAlert("1")
				if alert.Priority != expected || expected != "" && string(alert.Comparator) != bound[:1] {
					t.Errorf("the alert is %+v, expected priority %q with a comparator", alert, expected)
				}
				if shown := r.getTile("1").LatestValuesByMeasure[vitals.HeartRate].Number; shown != nil {
					t.Errorf("the tile shows the bound as the value %v", *shown)
				}
			})
		})
	}
}

func TestInequalityValue_DoesNotEndAlert(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.sendReadings(newHeartRateReading("d", 170))
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.findOpenBreachAlert("1").ID, nurseActor))
		for range 20 {
			r.advanceFakeTime(5 * time.Second)
			r.sendReadings(newHeartRateInequalityReading("d", ">70"))
		}
		if alert := r.findOpenBreachAlert("1"); alert.ID == "" || alert.RecoveredAt != 0 {
			t.Errorf("the alert is %+v, expected it to be open", alert)
		}
	})
}
