package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// addUnstoredReadingHold applies h, a reading hold from the monitor queue, so that the mismatch
// alerts are raised even while the store is down. Only a hold that names an admitted patient is
// queued; other holds raise alerts once a writer has stored them.
func (state *State) addUnstoredReadingHold(h hold.Hold, now vitals.Time) {
	if len(h.HeldPeriods) == 0 || len(state.Census.ListDeviceLinks(h.DeviceID)) == 0 {
		return
	}
	state.unstoredReadingHolds[h.ID] = h.AddPeriods(state.unstoredReadingHolds[h.ID].HeldPeriods)
	state.updateMismatchAlertsOfDevice(h.DeviceID, now)
}

// updateMismatchAlertsOfDevice raises or ends the patient mismatch alerts of each admitted patient
// who has a link to device, or whom a reading hold on device names.
func (state *State) updateMismatchAlertsOfDevice(device string, now vitals.Time) {
	maps.DeleteFunc(state.unstoredReadingHolds, func(id string, pending hold.Hold) bool {
		stored, _ := state.ReadingHolds.Get(id)
		isStored := slices.Equal(stored.AddPeriods(pending.HeldPeriods).HeldPeriods, stored.HeldPeriods)
		return isStored || pending.GetEnclosingSpan().To < now.Add(-ward.EndedLinkRetention)
	})
	patientIDs := map[string]bool{}
	for _, h := range state.listReadingHolds(device) {
		patientIDs[h.LikelyPatientID] = true
	}
	for _, l := range state.Census.ListDeviceLinks(device) {
		patientIDs[l.PatientID] = true
	}
	for id := range patientIDs {
		if p := state.admittedPatientsByID[id]; p != nil {
			state.updateMismatchAlerts(p, now)
		}
	}
}

// listReadingHolds returns the reading holds on device: the stored ones, merged with those from the
// queue that are not yet stored.
func (state *State) listReadingHolds(device string) []hold.Hold {
	holds := state.ReadingHolds.ListByDevice(device)
	for _, pending := range state.unstoredReadingHolds {
		if pending.DeviceID != device {
			continue
		}
		if i := slices.IndexFunc(holds, func(h hold.Hold) bool { return h.ID == pending.ID }); i >= 0 {
			holds[i] = holds[i].AddPeriods(pending.HeldPeriods)
		} else {
			holds = append(holds, pending)
		}
	}
	return holds
}

// updateMismatchAlerts keeps one patient mismatch alert open for p, if admitted, for each device
// with unresolved held readings that are linked to p or that name p.
func (state *State) updateMismatchAlerts(p *patientState, now vitals.Time) {
	if !state.isAdmitted(p) {
		return
	}
	patientIDs := state.listOwnAndMergedPatientIDs(p.identity.ID)
	for _, device := range state.listPossibleMismatchDeviceIDs(p, patientIDs) {
		holds := state.listReadingHolds(device)
		if from := state.findUnresolvedHoldStartTime(p, patientIDs, holds); from != 0 {
			p.alertState.RaisePatientMismatch(device, from, now)
			continue
		}
		// An alert ends only if its hold is known or has expired. After a takeover, the monitor
		// does not know a hold that is not yet stored, and must not treat it as resolved.
		p.alertState.EndPatientMismatch(device, now, func(from vitals.Time) bool {
			return from < now.Add(-ward.EndedLinkRetention) || slices.ContainsFunc(holds, func(h hold.Hold) bool { return h.GetEnclosingSpan().Contains(from) })
		})
	}
	state.markPatientChanged(p)
}

// listPossibleMismatchDeviceIDs returns the sorted ids of the devices that are linked to p, have a
// reading hold that names one of patientIDs, or have an open mismatch alert for p.
func (state *State) listPossibleMismatchDeviceIDs(p *patientState, patientIDs []string) (devices []string) {
	for _, l := range p.links {
		devices = append(devices, l.device.id)
	}
	for _, id := range patientIDs {
		for _, h := range state.ReadingHolds.ListByLikelyPatient(id) {
			devices = append(devices, h.DeviceID)
		}
	}
	for _, h := range state.unstoredReadingHolds {
		if slices.Contains(patientIDs, h.LikelyPatientID) {
			devices = append(devices, h.DeviceID)
		}
	}
	for _, a := range p.alertState.ListOpenAlerts() {
		if a.Condition == alerts.PatientMismatch {
			devices = append(devices, a.DeviceID)
		}
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}

// findUnresolvedHoldStartTime returns the earliest start of an unresolved period in holds that p's
// links cover, or whose hold names one of patientIDs. It returns 0 if there is none.
func (state *State) findUnresolvedHoldStartTime(p *patientState, patientIDs []string, holds []hold.Hold) (from vitals.Time) {
	for _, h := range holds {
		for _, l := range state.Census.ListDeviceLinks(h.DeviceID) {
			for _, span := range h.ListStillHeldSpans(state.listOwnAndMergedPatientIDs(l.PatientID), l.Span()) {
				if p.wasLinkedToDeviceAt(h.DeviceID, span.From) || slices.Contains(patientIDs, h.LikelyPatientID) {
					from = min(cmp.Or(from, vitals.Forever), span.From)
				}
			}
		}
	}
	return from
}

// listOwnAndMergedPatientIDs returns patientID and, if that patient is admitted, the ids of the
// records that were merged into the patient's record.
func (state *State) listOwnAndMergedPatientIDs(patientID string) []string {
	record, _ := state.Census.AdmittedPatients.Get(patientID)
	return append([]string{patientID}, record.MergedPatientIDs...)
}

// checkUnlinkedDeviceClock updates the clock lag of d, a device with no current patient, from its
// reading r. If a slow clock dates r within an ended link, it raises an PatientUncertain alert for
// that link's patient.
func (state *State) checkUnlinkedDeviceClock(d *deviceState, r *vitals.Reading, now vitals.Time) {
	if r.IsHubTimestamped {
		return
	}
	lag := d.lagDetector.UpdateLag(r.Time, r.ReceivedAt)
	if lag == 0 {
		return
	}
	d.clockLastCorrectAt = 0
	for _, l := range state.Census.ListDeviceLinks(d.id) {
		if l.Span().Contains(r.AttributionTime()) && getLagCorrectedTime(r, lag) >= l.Span().To && d.lastSlowClockAlertLinkEndTime != l.EndTime {
			d.lastSlowClockAlertLinkEndTime = l.EndTime
			state.alertPreviouslyLinkedPatient(l, l.EndTime, lag, now)
		}
	}
}
