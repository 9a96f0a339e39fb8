package alerts

import "github.com/wardwire/wardwire/internal/vitals"

// mergeOximeterProbeOff makes one detached oximeter probe raise one alert. It merges the ProbeOff
// alert a, for SpO2 or pulse, into the device's open ProbeOff alert for the other measure, and
// reports whether it did. The merged alert is about SpO2, so a pulse that is still null when that
// alert ends raises its own. A measure that is first lost after the other alert was acknowledged or
// paused is not merged.
func (c *StayAlertState) mergeOximeterProbeOff(a Alert, now vitals.Time) bool {
	if a.Condition != ProbeOff || a.Measure != vitals.SpO2 && a.Measure != vitals.Pulse {
		return false
	}
	spo2 := c.findActiveEpisode(ProbeOff, vitals.SpO2, a.DeviceID)
	pulse := c.findActiveEpisode(ProbeOff, vitals.Pulse, a.DeviceID)
	isSounding := func(e *Episode) bool { return e != nil && e.AcknowledgedAt == 0 && e.PausedUntil <= now }
	switch {
	case a.Measure == vitals.Pulse && pulse == nil && spo2 != nil && (spo2.IncludesPulseProbeOff || isSounding(spo2)):
		c.hasUnsavedChanges = c.hasUnsavedChanges || !spo2.IsPulseNull
		spo2.IncludesPulseProbeOff = true
		spo2.IsPulseNull = true
	case a.Measure == vitals.SpO2 && spo2 == nil && isSounding(pulse):
		pulse.Measure = a.Measure
		pulse.Description = newDescription(MessageCode(ProbeOff), a.Measure)
		pulse.IncludesPulseProbeOff = true
		pulse.IsPulseNull = pulse.RecoveryDeadline == 0
		c.cancelRecoveryTimer(pulse)
		c.recordRevision(pulse)
	default:
		return false
	}
	return true
}

// findProbeOffCoveringNullPulse returns device's SpO2 ProbeOff episode if that episode also covers
// a pulse whose newest value is null. It returns nil if there is none, or if measure is not the
// pulse.
func (c *StayAlertState) findProbeOffCoveringNullPulse(measure, device string) *Episode {
	if measure != vitals.Pulse {
		return nil
	}
	if e := c.findActiveEpisode(ProbeOff, vitals.SpO2, device); e != nil && e.IsPulseNull {
		return e
	}
	return nil
}
