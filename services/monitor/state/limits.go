package state

import (
	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// reloadPolicy sets the age, limits and score table of p from record and p.observationChart.
func (state *State) reloadPolicy(p *patientState, record ward.Patient, now vitals.Time) {
	p.age = age.Calculate(record.BirthDate, now, state.TimeZone)
	p.alertPolicy = state.AlertSettings.GetStayPolicy(record, p.age, p.observationChart.IsPregnant)
	p.scoreSelection = state.AlertSettings.SelectScoreTable(p.alertPolicy, p.age)
}

// applyBirthdays reloads each patient whose age has changed, which applies their new limits and
// score table to the values on their tile.
func (state *State) applyBirthdays(now vitals.Time) {
	var changes CacheChanges
	for id, p := range state.admittedPatientsByID {
		if p.age.IsOutdatedAt(now) {
			changes.PatientIDs = append(changes.PatientIDs, id)
		}
	}
	if len(changes.PatientIDs) > 0 {
		state.ApplyCacheChanges(&changes, now)
	}
}

// An unlinkedLimitsKey identifies devices with no link that have the same limits.
type unlinkedLimitsKey struct {
	wardID           string
	orphanedDeviceID string // "" unless the device has a ward.OrphanedDevice record
}

// getUnlinkedDeviceLimits returns the limits for the values of d while it has no link: the
// strictest of its ward's limits over the age bands of the patients that d may be attached to. The
// result is cached until the next call of ApplyCacheChanges.
func (state *State) getUnlinkedDeviceLimits(d *deviceState) alerts.Limits {
	var key unlinkedLimitsKey
	if o := state.findOrphanedDevice(d.id); o != nil && !o.alertState.IsUnassignedDevice {
		key = unlinkedLimitsKey{wardID: o.alertState.WardID, orphanedDeviceID: d.id}
	} else {
		key.wardID = state.getDevicePlacement(d).WardID
	}
	limits, isCached := state.unlinkedDeviceLimits[key]
	if isCached {
		return limits
	}
	for band := range state.collectPossibleAgeBands(key) {
		limits = limits.WithStrictestOf(state.AlertSettings.GetWardLimits(key.wardID, band))
	}
	state.unlinkedDeviceLimits[key] = limits
	return limits
}

// collectPossibleAgeBands returns the age bands of the patients to whom the devices of key may be
// attached. For a device that lost its patient, those are that patient and the occupant of its bed.
// Otherwise they are the ward's patients, or the site's if there is no ward, and anyone in a band
// for which the ward has set limits. The result has at least one band.
func (state *State) collectPossibleAgeBands(key unlinkedLimitsKey) map[age.Band]bool {
	bands := map[age.Band]bool{}
	if record, ok := state.Census.OrphanedDevices.Get(key.orphanedDeviceID); ok {
		for _, l := range state.getOrCreateDevice(record.DeviceID).links {
			bands[l.patient.age.GetBand()] = true
		}
	}
	hasFormerPatient := len(bands) > 0
	for _, p := range state.admittedPatientsByID {
		isOnWard := key.wardID == "" || p.alertState.WardID == key.wardID
		if isOnWard && (!hasFormerPatient || p.alertState.Bed == state.orphanedDevices[key.orphanedDeviceID].alertState.Bed) {
			bands[p.age.GetBand()] = true
		}
	}
	if len(bands) == 0 {
		bands[age.BandAdult] = true
	}
	if !hasFormerPatient {
		for band := range state.AlertSettings.GetWardOptions(key.wardID).LimitsByAgeBand {
			bands[band] = true
		}
	}
	return bands
}
