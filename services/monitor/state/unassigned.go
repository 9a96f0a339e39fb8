package state

import (
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A devicePlacement is where the alerts of a device with no link sound. An empty WardID means on
// every ward.
type devicePlacement struct {
	ward.Location
	isRegistered    bool
	cacheGeneration int // State.cacheGeneration when the placement was looked up
}

// getDevicePlacement returns d's placement, cached until the next call of ApplyCacheChanges.
func (state *State) getDevicePlacement(d *deviceState) devicePlacement {
	if d.placement.cacheGeneration != state.cacheGeneration {
		homeWard, isRegistered := state.GetDeviceHomeWard(d.id)
		d.placement = devicePlacement{Location: state.Census.LocateDevice(d.id, homeWard), isRegistered: isRegistered, cacheGeneration: state.cacheGeneration}
	}
	return d.placement
}

// getOrCreateOrphanedDevice returns the alert state for observations, the values of one message
// from the unlinked device d, or nil if they must not alert. A registered device with no
// ward.OrphanedDevice record gets a state, marked unassigned, at its first undismissed high breach.
func (state *State) getOrCreateOrphanedDevice(d *deviceState, observations []alerts.Observation, now vitals.Time) *orphanedDeviceState {
	o := state.findOrphanedDevice(d.id)
	if o != nil && !o.alertState.IsUnassignedDevice {
		return o
	}
	placement := state.getDevicePlacement(d)
	if !placement.isRegistered {
		return nil
	}
	if o == nil {
		limits := state.getUnlinkedDeviceLimits(d)
		hasBreach := false
		for _, observation := range observations {
			hasBreach = state.hasUndismissedBreach(d, observation, limits) || hasBreach
		}
		if !hasBreach {
			return nil
		}
		return state.addUnassignedDevice(d, now)
	}
	state.setOrphanedDeviceLocation(o, placement.Location, now)
	return o
}

// addUnassignedDevice returns a new alert state for d, which has no link and no current state, or nil
// if d is not registered.
func (state *State) addUnassignedDevice(d *deviceState, now vitals.Time) *orphanedDeviceState {
	placement := state.getDevicePlacement(d)
	if !placement.isRegistered {
		return nil
	}
	o := state.orphanedDevices[d.id]
	if o == nil {
		o = &orphanedDeviceState{alertState: &alerts.StayAlertState{OrphanedDeviceID: d.id}}
		state.orphanedDevices[d.id] = o
	}
	o.isPendingRemoval = false
	o.isUnsaved = true
	o.alertState.IsUnassignedDevice = true
	state.setOrphanedDeviceLocation(o, placement.Location, now)
	return o
}

// minBacklogReadingAge is the age on arrival at or above which an unassigned device's reading may
// be treated as part of a backlog, and not as current.
const minBacklogReadingAge = 2 * time.Hour

// shouldEvaluateUnlinkedReading reports whether r, from the device d with no link, may be a current
// reading. A reading of minBacklogReadingAge or older is not current if d has no
// ward.OrphanedDevice record and d's clock was correct within minDeviceIdleDuration, unless r
// repeats the previous timestamp, as a stopped clock would. A resent reading is not current either,
// unless it repeats the previous timestamp with new values.
func (state *State) shouldEvaluateUnlinkedReading(d *deviceState, r *vitals.Reading, isResent bool) bool {
	hasPreviousTime := r.Time == d.frozenValueDetector.lastReadingTimestamp
	hasNewValues := !slices.Equal(r.Values, d.lastUnlinkedReadingValues)
	d.lastUnlinkedReadingValues = append(d.lastUnlinkedReadingValues[:0], r.Values...)
	if state.isUnassignedBacklogReading(d, r) {
		return hasPreviousTime
	}
	return !isResent || hasPreviousTime && hasNewValues
}

// isUnassignedBacklogReading reports whether d has no ward.OrphanedDevice record, and r is at least
// minBacklogReadingAge old although d's clock was correct within minDeviceIdleDuration.
func (state *State) isUnassignedBacklogReading(d *deviceState, r *vitals.Reading) bool {
	if r.ReceivedAt < r.Time.Add(minBacklogReadingAge) || r.ReceivedAt >= d.clockLastCorrectAt.Add(minDeviceIdleDuration) {
		return false
	}
	o := state.findOrphanedDevice(d.id)
	return o == nil || o.alertState.IsUnassignedDevice
}
