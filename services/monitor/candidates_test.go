package monitor

import (
	"testing"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// sendJSONFieldsEverySecond sends count messages from device "d", one second apart. Each is a JSON
// object whose members are the text in fields.
func (r *monitorFixture) sendJSONFieldsEverySecond(fields string, count int) {
	for range count {
		body := []byte("{" + fields + "}")
		r.sendReadings(payload.Decode(ingest.Message{Device: "d", Payload: body, ReceivedAt: vitals.Now()}, payload.DecodeOptions{}).Readings...)
	}
}

func TestSelectValues_SensorInRangeHidesNoBreach(t *testing.T) {
	for fields, expected := range map[string]string{
		`"spo2":97,"wardwire_other_sensors":[{"spo2":78}]`:             "spo2=78 high:breach",
		`"spo2":78,"wardwire_other_sensors":[{"spo2":97}]`:             "spo2=78 high:breach",
		`"spo2":97,"wardwire_other_sensors":[{"spo2":88},{"spo2":96}]`: "spo2=88 medium:breach",
		`"hr":72,"wardwire_other_sensors":[{"hr":190},{"hr":170}]`:     "heart_rate=190 high:breach",
		`"spo2":97,"oxygen_saturation":78`:                             "spo2=78 high:breach",
		`"spo2":null,"oxygen_saturation":78`:                           "spo2=78 high:breach",
		`"spo2":97,"wardwire_other_sensors":[{"spo2":96}]`:             "spo2=97",
	} {
		t.Run(fields, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.admitPatient("Ash", "1", "d")
				r.sendJSONFieldsEverySecond(fields, 35)
				r.assertTileSummary("1", expected)
				for _, alert := range r.getTile("1").Alerts {
					must.Get(r.client.AcknowledgeAlert(r.ctx, alert.ID, nurseActor))
				}
				acknowledged := formatTileSummary(r.getTile("1"))
				r.restartMonitor()
				r.sendJSONFieldsEverySecond(fields, 35)
				r.assertTileSummary("1", acknowledged)
			})
		})
	}
}

func TestSelectValues_InequalityFromOtherSensorAlerts(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.sendJSONFieldsEverySecond(`"spo2":97,"wardwire_other_sensors":[{"spo2":"<70"}]`, 1)
		if open := r.getTile("1").Alerts; len(open) == 0 || open[0].Priority != alerts.PriorityHigh || open[0].Comparator != vitals.LessThan {
			t.Errorf("the alerts are %+v, expected a high breach by a bound", open)
		}
	})
}
