package alerts

import (
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/vitals"
)

// batteryRecoveryMarginPercent is how far above its limit a battery must be to end its alert, so that
// a level that wavers around the limit raises one alert.
const batteryRecoveryMarginPercent = 3

// ObserveBattery raises, worsens or ends the BatteryLow alert of the linked device deviceID, whose
// battery is at percent. It is idempotent.
func (c *StayAlertState) ObserveBattery(deviceID string, percent float64, now vitals.Time) {
	if devicealarms.GetBatteryPriority(percent-batteryRecoveryMarginPercent) == "" {
		c.resolveAlertByCondition(BatteryLow, deviceID, now)
		return
	}
	priority := Priority(devicealarms.GetBatteryPriority(percent))
	if priority == "" || c.Away != nil && now < c.Away.ExpiresAt {
		return
	}
	e := c.findActiveEpisode(BatteryLow, "", deviceID)
	if e == nil {
		e = c.addEpisode(Alert{Condition: BatteryLow, DeviceID: deviceID, ConditionStartTime: now})
	}
	if e.ID == "" || priority.Rank() > e.Priority.Rank() {
		e.Priority = priority
		c.raiseAlert(e, now)
	}
}
