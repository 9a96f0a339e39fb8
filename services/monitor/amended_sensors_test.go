package monitor

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestAmendment_ChangesOnlyOneSensor(t *testing.T) {
	const breach = "spo2=70 high:breach"
	for name, c := range map[string]struct {
		number       float64
		isWithdrawal bool
		expected     string
	}{
		"correction in range":      {96, false, breach},
		"correction to worse":      {60, false, "spo2=60 high:breach"},
		"withdrawal of 97":         {97, true, breach},
		"withdrawal of 70":         {70, true, "spo2=97"},
		"withdrawal of an unknown": {95, true, breach},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				patient := r.admitPatient("Ash", "1", "d")
				body := []byte(`{"spo2":97,"wardwire_other_sensors":[{"spo2":70}]}`)
				readings := payload.Decode(ingest.Message{Device: "d", Payload: body, ReceivedAt: vitals.Now()}, payload.DecodeOptions{}).Readings
				r.sendReadings(readings...)
				r.restartMonitor()
				r.assertTileSummary("1", breach)

				amended := newSingleValueReading("d", vitals.SpO2, c.number, vitals.Now().Sub(readings[0].Time))
				update := newAmendment(amended, c.isWithdrawal)
				var corrections []vitals.Reading
				if !c.isWithdrawal {
					corrections = append(corrections, amended)
				}
				must.NoError(t, history.New(r.db).Append(r.ctx, append(readings, corrections...)))
				r.sendAmendment(update, corrections...)
				r.assertTileSummary("1", c.expected)

				must.NoError(t, amendment.Save(r.ctx, r.db, []amendment.Amendment{update}))
				r.restartMonitor()
				r.advanceFakeTime(2 * time.Second)
				r.assertTileSummary("1", c.expected)
				must.Equal(t, len(r.loadAlertHistory(patient)), 1)
			})
		})
	}
}
