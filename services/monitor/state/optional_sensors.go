package state

import (
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
)

// sensorRemovalDelay is how long a device must keep reporting without a value of an optional measure
// before that measure's sensor counts as removed.
const sensorRemovalDelay = 15 * time.Minute

// isNullFromUnusedSensor reports whether o is a null that must raise no alert: it is of an optional
// measure that has no limit, or for which o's device has never given p a value. Monitors report null
// for each module or probe that is not connected.
func (state *State) isNullFromUnusedSensor(p *patientState, o alerts.Observation) bool {
	if !o.IsNull || o.IsDoubtful || !state.AlertSettings.GetCatalog().FindOrDefault(o.Measure).IsOptional {
		return false
	}
	return !p.alertPolicy.EffectiveLimits.HasThreshold(o.Measure) || p.findLastUsableSample(state.getOrCreateDevice(o.DeviceID), o.Measure) == nil
}

// isSensorRemoved reports whether sensor is of an optional measure, and its device has kept reporting
// for sensorRemovalDelay since p's value of that measure became null or stale.
func (state *State) isSensorRemoved(p *patientState, sensor alerts.SensorKey) bool {
	if !state.AlertSettings.GetCatalog().FindOrDefault(sensor.Measure).IsOptional {
		return false
	}
	d := state.getOrCreateDevice(sensor.DeviceID)
	newest, hasSample := p.findLastSampleFromDevice(d, sensor.Measure)
	if !hasSample {
		return false
	}
	lostAt := alerts.GetStaleTime(newest.attributionTime, state.getSampleReportingInterval(&newest))
	if usable := p.findLastUsableSample(d, sensor.Measure); newest.isNull && !newest.isDoubtful && usable != nil && usable.hasLaterUnusableSample() {
		lostAt = usable.firstUnusableSample.attributionTime
	}
	return lostAt <= d.lastReceivedAt.Add(-sensorRemovalDelay)
}
