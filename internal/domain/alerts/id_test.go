package alerts

import (
	"testing"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// TestAlertID_IsStableAcrossReleases pins the alert id's hash. Monitors of different releases must
// derive the same id from the same readings, or a failover during an upgrade would raise the alert
// twice.
func TestAlertID_IsStableAcrossReleases(t *testing.T) {
	state := StayAlertState{PatientID: "p1", StayID: "s1", RaisedAlertCount: 2, DeviceLinks: []vitals.DevicePeriod{{Device: "m1", From: 1000, To: 2000}, {Device: "m2", From: 3000}}}
	episode := Episode{Alert: Alert{Condition: "threshold", Measure: "heart_rate", DeviceID: "m2", ConditionStartTime: 4000}}
	state.raiseAlert(&episode, 5000)
	must.Equal(t, episode.ID, "1d86a0a0dced9aca83d4a69f")
}
