package state

import (
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

// nullOximetryIfProbeOff returns r, or a copy with a null pulse and SpO2 if both are 0 while the ECG rate is
// normal. The history keeps the values as they were sent.
func (state *State) nullOximetryIfProbeOff(r *vitals.Reading) *vitals.Reading {
	if !alerts.HasZeroOximetry(r.Values) {
		return r
	}
	d := state.getOrCreateDevice(r.Device)
	var limits alerts.Limits
	var nearbyRate *vitals.Value
	if l := d.findLinkAt(r.AttributionTime()); l != nil {
		limits = l.patient.alertPolicy.GetLimitsAt(r.AttributionTime())
		nearbyRate = state.findNearestECGHeartRate(l.patient, r.AttributionTime())
	} else {
		limits = state.getUnlinkedDeviceLimits(d)
	}
	masked := *r
	masked.Values = limits.NullOximetryIfProbeOff(r.Values, nearbyRate)
	return &masked
}

// nullRejectOximetryIfProbeOff returns a copy of r, a message rejected for its timestamp, with a
// null pulse and SpO2 if both are 0 while the ECG rate is normal.
func (state *State) nullRejectOximetryIfProbeOff(r *vitals.Reject) *vitals.Reject {
	masked := *r
	masked.InvalidTimeValues = state.nullOximetryIfProbeOff(&vitals.Reading{Device: r.Device, Time: r.ReceivedAt, ReceivedAt: r.ReceivedAt, Values: r.InvalidTimeValues}).Values
	return &masked
}

// findNearestECGHeartRate returns p's continuous heart rate that was measured nearest to
// targetTime, or nil if there is none within alerts.MaxOnTimeArrivalDelay.
func (state *State) findNearestECGHeartRate(p *patientState, targetTime vitals.Time) (rate *vitals.Value) {
	nearest := alerts.MaxOnTimeArrivalDelay
	for n := range p.iterateLinkedSamples {
		if distance := n.attributionTime.Sub(targetTime).Abs(); n.measure == vitals.HeartRate && distance <= nearest && state.getSampleReportingInterval(&n) != 0 {
			nearest = distance
			rate = new(n.toValue(n.measure))
		}
	}
	return rate
}

// isSpotRateSupersededByOtherRate reports whether the sample n is a heart rate spot check and p has
// a newer pulse, or a pulse spot check and p has a newer heart rate. The newer value may have ended
// the alert that n raised.
func (state *State) isSpotRateSupersededByOtherRate(p *patientState, n *deviceSample) bool {
	other := p.findLatestSample(alerts.GetOtherCardiacRateMeasure(n.measure))
	return other != nil && other.attributionTime > n.attributionTime && state.getSampleReportingInterval(n) == 0
}
