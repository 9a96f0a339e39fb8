package alerts

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A SensorKey identifies the sensor from which a device takes one measure.
type SensorKey struct {
	DeviceID string `json:"device"`
	Measure  string `json:"measure"`
}

// EndAlertsOfRemovedSensors ends the acknowledged breaches and signal quality alerts of each sensor for
// which isRemoved is true, since no value can end them. The nulls of a sensor whose alert ends raise no
// ProbeOff alert until it has given a usable value again.
func (c *StayAlertState) EndAlertsOfRemovedSensors(isRemoved func(SensorKey) bool, now vitals.Time) {
	for _, e := range c.Episodes {
		sensor := SensorKey{DeviceID: e.DeviceID, Measure: e.Measure}
		if e.Condition == Breach {
			sensor.DeviceID = e.LastObservation.DeviceID
		} else if !e.isSignalQualityAlert() {
			continue
		}
		if !e.isPublished() || e.AcknowledgedAt == 0 || !isRemoved(sensor) {
			continue
		}
		c.endAlert(e, EndReasonDeviceUnlinked, now)
		if e.Condition == ProbeOff {
			c.RemovedSensors = append(c.RemovedSensors, sensor)
		}
	}
}

// updateRemovedSensors deletes o's sensor from c.RemovedSensors unless o is a plain null. It reports
// whether the sensor is still listed.
func (c *StayAlertState) updateRemovedSensors(o *Observation) (isRemoved bool) {
	index := slices.Index(c.RemovedSensors, SensorKey{DeviceID: o.DeviceID, Measure: o.Measure})
	if index < 0 || o.IsNull && !o.IsDoubtful {
		return index >= 0
	}
	c.RemovedSensors = slices.Delete(c.RemovedSensors, index, index+1)
	c.hasUnsavedChanges = true
	return false
}
