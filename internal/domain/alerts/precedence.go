package alerts

import (
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A LatestValue describes a patient's latest value of the measure of an observation. The zero value
// means that there is none.
type LatestValue struct {
	MeasuredAt vitals.Time

	// IsFromOtherDevice is true if the value is not from the observing device. The remaining fields
	// are used only then.
	IsFromOtherDevice       bool
	IsUsable                bool
	IsObservingDeviceLinked bool
	// ObservingDeviceMeasuredAt is the time of the observing device's own latest value, or 0.
	ObservingDeviceMeasuredAt vitals.Time
}

// WithPrecedence returns o with HasNewerValue and IsBreachConfirmed set according to latest.
func (o Observation) WithPrecedence(latest LatestValue, now vitals.Time) Observation {
	o.HasNewerValue = o.MeasuredAt < latest.MeasuredAt
	if latest.IsFromOtherDevice {
		// While o's device monitors the patient continuously, only a newer value from the same
		// device supersedes o.
		isMonitoring := o.IsContinuous() && latest.IsObservingDeviceLinked
		o.HasNewerValue = o.MeasuredAt < latest.ObservingDeviceMeasuredAt || o.HasNewerValue && latest.IsUsable && !isMonitoring
	}
	// A recent manual value or spot check alerts even if a device has reported a newer value.
	isSpotCheck := observations.IsManualDevice(o.DeviceID) || latest.IsFromOtherDevice && o.ReportingInterval == 0
	o.IsBreachConfirmed = o.IsBreachConfirmed || isSpotCheck && now < o.MeasuredAt.Add(MaxOnTimeArrivalDelay)
	return o
}
