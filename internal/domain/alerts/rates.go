package alerts

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// GetOtherCardiacRateMeasure returns pulse for heart_rate, heart_rate for pulse, and otherwise "".
func GetOtherCardiacRateMeasure(measure string) string {
	switch measure {
	case vitals.HeartRate:
		return vitals.Pulse
	case vitals.Pulse:
		return vitals.HeartRate
	default:
		return ""
	}
}

// startOtherCardiacRateRecovery lets an in-range heart rate o start the recovery of an acknowledged
// pulse alert, and the reverse. It does nothing while the alerting measure is still being measured
// continuously.
func (c *StayAlertState) startOtherCardiacRateRecovery(o Observation, limits Limits, now vitals.Time) {
	other := GetOtherCardiacRateMeasure(o.Measure)
	if other == "" {
		return
	}
	for _, e := range c.Episodes {
		if !e.isOpen() || e.Condition != Breach || e.Measure != other || e.AcknowledgedAt == 0 || o.MeasuredAt <= e.LastObservation.MeasuredAt {
			continue
		}
		isMeasured := e.LastObservation.IsContinuous() && o.MeasuredAt < e.LastObservation.getStaleTime()
		if !isMeasured && limits.classifyValue(other, o.Number).Priority == "" {
			c.startRecoveryTimer(e, o.MeasuredAt, o.getStaleTime(), now)
		}
	}
}

// HasZeroOximetry reports whether values contains both a pulse and an SpO2, and all such values are
// 0. Some oximeters send these zeros when their probe is off.
func HasZeroOximetry(values []vitals.Value) bool {
	var hasPulse, hasSpO2 bool
	for _, v := range values {
		if !isPulseOrSpO2(v) {
			continue
		}
		if v.IsNull || v.Number != 0 {
			return false
		}
		hasPulse = hasPulse || v.Measure == vitals.Pulse
		hasSpO2 = hasSpO2 || v.Measure == vitals.SpO2
	}
	return hasPulse && hasSpO2
}

func isPulseOrSpO2(v vitals.Value) bool { return v.Measure == vitals.Pulse || v.Measure == vitals.SpO2 }

// NullOximetryIfProbeOff treats a zero pulse and SpO2 as a detached probe if the ECG heart rate is
// within l, and returns a copy of values in which both are null. Otherwise it returns values
// unchanged. The heart rate comes from values, or else from nearbyRate, which may be nil. Call it
// only if HasZeroOximetry(values) is true.
func (l Limits) NullOximetryIfProbeOff(values []vitals.Value, nearbyRate *vitals.Value) []vitals.Value {
	rates := slices.DeleteFunc(slices.Clone(values), func(v vitals.Value) bool { return v.Measure != vitals.HeartRate })
	if len(rates) == 0 && nearbyRate != nil {
		rates = append(rates, *nearbyRate)
	}
	isAbnormal := func(v vitals.Value) bool { return !v.IsUsable() || l.classifyValue(v.Measure, v.Number).Priority != "" }
	if len(rates) == 0 || slices.ContainsFunc(rates, isAbnormal) {
		return values
	}
	masked := slices.Clone(values)
	for i, v := range masked {
		if isPulseOrSpO2(v) {
			masked[i] = vitals.Value{Measure: v.Measure, IsNull: true}
		}
	}
	return masked
}
