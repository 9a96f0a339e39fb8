package monitor

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestProcessReject_WaitsForLinkOfManualDevice(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		patient := r.admitPatient("Ash", "1")
		reject := newInvalidTimestampReject(ward.ManualDevicePrefix+"a", 190)
		reject.Payload = nil
		reject.HasUnverifiedValues = true
		r.sendReject(reject)
		r.linkDevice(patient, reject.Device, reject.ReceivedAt)
		r.advanceFakeTime(5 * time.Minute)
		r.assertTileSummary("1", "high:breach")
		must.Equal(t, *r.getTile("1").Alerts[0].Value, 190)
	})
}
