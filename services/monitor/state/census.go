package state

import (
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

// CacheChanges names the cached records that have changed. An id may be repeated.
type CacheChanges struct {
	PatientIDs, WardIDs  []string
	ReadingHoldDeviceIDs []string // the devices whose mismatch alerts may have changed
	OrphanedDeviceIDs    []string
	Amendments           []amendment.Amendment
}

// ApplyCacheChanges reloads the patients, wards, orphaned devices, reading holds and amendments
// that changes lists.
func (state *State) ApplyCacheChanges(changes *CacheChanges, now vitals.Time) {
	clear(state.unlinkedDeviceLimits)
	state.cacheGeneration++
	patientIDs := slices.Clip(changes.PatientIDs)
	for _, id := range changes.WardIDs {
		state.Boards.InvalidateLayout(id)
		for p := range state.patientsByWard[id] {
			patientIDs = append(patientIDs, p.identity.ID)
		}
	}
	state.refreshPatients(patientIDs, now)
	for _, device := range changes.OrphanedDeviceIDs {
		state.applyOrphanRecordChange(device, now)
	}
	for _, device := range changes.ReadingHoldDeviceIDs {
		state.updateMismatchAlertsOfDevice(device, now)
	}
	for _, a := range changes.Amendments {
		state.applyAmendment(a, now)
	}
}

// refreshPatients reloads patientIDs from the census, and moves values and alerts to the patients
// whose links now cover them.
func (state *State) refreshPatients(patientIDs []string, now vitals.Time) {
	state.updateClockAdjustedOpenLinks(now)
	state.updateClockAdjustedEndedLinks(now)
	previousLinks := map[*patientState][]*deviceLink{}
	seen := map[string]bool{}
	var changedDevices []*deviceState
	for patientIDs = slices.Clone(patientIDs); len(patientIDs) > 0; patientIDs = patientIDs[1:] {
		if !seen[patientIDs[0]] {
			seen[patientIDs[0]] = true
			// The other patients of each changed device are reloaded too. The census may be ahead
			// of its change notifications, and a device must move from one patient to the next in a
			// single update.
			for _, d := range state.reloadPatient(patientIDs[0], previousLinks, now) {
				changedDevices = append(changedDevices, d)
				for _, l := range state.Census.ListDeviceLinks(d.id) {
					patientIDs = append(patientIDs, l.PatientID)
				}
				for _, l := range d.links {
					patientIDs = append(patientIDs, l.patient.identity.ID)
				}
			}
		}
	}
	for _, d := range changedDevices {
		state.updateDismissalFromLinks(d, now)
	}
	state.reconcileLinkChanges(previousLinks, now)
}

// reloadPatient reads patientID from the census, and records the patient's old links in
// previousLinks. It returns the devices whose links changed.
func (state *State) reloadPatient(patientID string, previousLinks map[*patientState][]*deviceLink, now vitals.Time) (changedDevices []*deviceState) {
	record, _ := state.Census.AdmittedPatients.Get(patientID)
	stay, p := record.OpenStay(), state.admittedPatientsByID[patientID]
	if p != nil {
		previousLinks[p] = p.links
		delete(state.patientsByWard[p.alertState.WardID], p)
		state.Boards.InvalidateLayout(p.alertState.WardID)
		if stay == nil || stay.ID != p.alertState.StayID {
			changedDevices = state.updatePatientLinks(p, nil, 0, now)
			delete(state.admittedPatientsByID, patientID)
			p = nil
		}
	}
	if stay == nil {
		return changedDevices
	}
	if p == nil {
		p = &patientState{alertState: &alerts.StayAlertState{PatientID: patientID, StayID: stay.ID}}
		state.admittedPatientsByID[patientID] = p
		previousLinks[p] = nil
	}
	p.identity = monitorapi.PatientIdentity{ID: patientID, MRN: record.MRN, FamilyName: record.FamilyName, GivenName: record.GivenName, BirthDate: record.BirthDate}
	location := record.CurrentLocation()
	p.alertState.SetLocation(location.WardID, location.Bed)
	p.observationChart = state.Charts.GetStayChart(record)
	state.reloadPolicy(p, record, now)
	p.stayIDs = stay.ListOwnAndMergedIDs()
	p.unmonitoredSince = stay.UnmonitoredSince
	if state.patientsByWard[location.WardID] == nil {
		state.patientsByWard[location.WardID] = map[*patientState]struct{}{}
	}
	state.patientsByWard[location.WardID][p] = struct{}{}

	return append(changedDevices, state.updatePatientLinks(p, state.listPatientLinks(record), getEarlierStaysEndTime(record), now)...)
}

// getEarlierStaysEndTime returns the time before which the links of record, an admitted patient,
// belong to an earlier stay. A stay that overlapped the open stay, or that the open stay continues,
// does not count as earlier: it came from a merge, and is the same hospitalization under another
// record.
func getEarlierStaysEndTime(record ward.Patient) (end vitals.Time) {
	admitted, joined := vitals.Forever, record.OpenStay().ListOwnAndMergedIDs()
	for _, stay := range record.Stays {
		if slices.Contains(joined, stay.ID) {
			admitted = min(admitted, stay.Moves[0].ArrivedAt)
		}
	}
	for _, stay := range record.Stays {
		if stay.DischargedAt <= admitted || stay.IsCancelled {
			end = max(end, min(stay.DischargedAt, admitted))
		}
	}
	return end
}

func (state *State) updatePatientLinks(p *patientState, storedLinks []ward.Link, earlierStaysEndTime, now vitals.Time) (changedDevices []*deviceState) {
	var links []*deviceLink
	for _, record := range storedLinks {
		for _, span := range state.listClockAdjustedSpans(record) {
			span = span.Intersect(vitals.Span{From: earlierStaysEndTime, To: vitals.Forever})
			if span.IsEmpty() {
				continue
			}
			d := state.getOrCreateDevice(record.DeviceID)
			if i := slices.IndexFunc(p.links, func(l *deviceLink) bool { return l.device == d && l.span == span }); i >= 0 {
				links = append(links, p.links[i])
				continue
			}
			l := &deviceLink{span: span, device: d, patient: p, loadedAt: now}
			links = append(links, l)
			d.links = append(d.links, l)
			changedDevices = append(changedDevices, d)
			if span.From < now.Add(-alerts.MinLinkAgeForBackfill) {
				state.patientIDsToRestore = append(state.patientIDsToRestore, p.identity.ID)
			}
		}
	}
	for _, l := range p.links {
		if !slices.Contains(links, l) {
			l.device.links = slices.DeleteFunc(l.device.links, func(other *deviceLink) bool { return other == l })
			changedDevices = append(changedDevices, l.device)
		}
	}
	p.links = links
	return changedDevices
}

// reconcileLinkChanges corrects the values and alerts of each patient in previousLinks to match
// their current links.
func (state *State) reconcileLinkChanges(previousLinks map[*patientState][]*deviceLink, now vitals.Time) {
	state.transferAlertsOfMergedStays(previousLinks)
	var reassigned []alerts.Observation
	for p := range previousLinks {
		for _, l := range p.links {
			l.isActiveNow = l.span.Contains(now)
		}
		p.alertState.UpdateLinks(p.listDevicePeriods(now), now)
		p.alertState.CopyAlertedSpansToOtherStays(state.findLinkedPatientAlertState)
		state.recomputeLatestSamples(p)
		if state.isAdmitted(p) {
			reassigned = append(reassigned, p.alertState.EndReassignedAlerts(p.alertState.WasDeviceLinkedAt, now)...)
			p.alertState.EndAlertsOfUnlinkedDevices(p.isLinkedToDevice, now)
			p.alertState.SetUnmonitoredSince(p.unmonitoredSince, now)
		} else {
			reassigned = append(reassigned, p.alertState.EndReassignedAlerts(state.newEndedStayReadingPredicate(p.alertState.PatientID), now)...)
			p.alertState.EndAlertsOnDischarge(now)
		}
		p.needsRedraw = true
		state.markPatientChanged(p)
	}
	state.evaluateReassignedObservations(reassigned, now)
	for p, links := range previousLinks {
		state.evaluateNewlyLinkedSamples(p, links, now)
		state.reevaluateLatestSamples(p, now) // the limits may have changed
		state.updateMismatchAlerts(p, now)
		state.syncAlarmsAfterLinkChange(p, links, now)
	}
}

// listDevicePeriods returns p's links, and the links that have aged out of the census but still
// contain the value of an open alert.
func (p *patientState) listDevicePeriods(now vitals.Time) (periods []vitals.DevicePeriod) {
	for _, l := range p.links {
		period := vitals.DevicePeriod{Device: l.device.id, From: l.span.From}
		if l.span.To != vitals.Forever {
			period.To = l.span.To
		}
		periods = append(periods, period)
	}
	for _, old := range p.alertState.DeviceLinks {
		if old.Span().To <= now.Add(-ward.EndedLinkRetention) && !p.wasLinkedToDeviceAt(old.Device, old.From) &&
			slices.ContainsFunc(p.alertState.ListOpenAlerts(), func(a alerts.Alert) bool { return a.DeviceID == old.Device && old.Span().Contains(a.MeasuredAt) }) {
			periods = append(periods, old)
		}
	}
	return periods
}

// transferAlertsOfMergedStays moves the alerts of each stay that a patient merge has ended, or
// passed to another record, to the patient who continues that stay. previousLinks holds the
// reloaded patients.
func (state *State) transferAlertsOfMergedStays(previousLinks map[*patientState][]*deviceLink) {
	successorsByStay := map[string]*patientState{}
	for p := range previousLinks {
		if state.isAdmitted(p) {
			for _, stay := range p.stayIDs {
				successorsByStay[stay] = p
			}
		}
	}
	for p, links := range previousLinks {
		if successor := successorsByStay[p.alertState.StayID]; successor != nil && successor != p {
			successor.alertState.MergeFrom(p.alertState)
			previousLinks[successor] = slices.Concat(previousLinks[successor], links)
		}
	}
}

func (state *State) isAdmitted(p *patientState) bool {
	return state.admittedPatientsByID[p.alertState.PatientID] == p
}

// newEndedStayReadingPredicate returns a function that reports whether device's reading at the time
// at still belongs to patientID's ended stay, because no other stay or patient is linked to it.
func (state *State) newEndedStayReadingPredicate(patientID string) func(device string, at vitals.Time) bool {
	return func(device string, at vitals.Time) bool {
		return state.getOrCreateDevice(device).findLinkAt(at) == nil && !slices.ContainsFunc(state.Census.ListDeviceLinks(device), func(l ward.Link) bool {
			return l.PatientID != patientID && state.doesAdjustedLinkCover(l, at)
		})
	}
}

// iterateLinkedSamples yields each retained sample that falls within one of p's links.
func (p *patientState) iterateLinkedSamples(yield func(deviceSample) bool) {
	for _, l := range p.links {
		for _, x := range l.device.series {
			for _, s := range x.samples {
				if l.span.Contains(s.attributionTime) && !yield(deviceSample{sample: s, measure: x.measure, device: l.device}) {
					return
				}
			}
		}
	}
}

func (state *State) recomputeLatestSamples(p *patientState) {
	previousCount := len(p.latestSamples)
	p.latestSamples = slices.DeleteFunc(p.latestSamples, func(n deviceSample) bool { return !p.wasLinkedToDeviceAt(n.device.id, n.attributionTime) })
	dropped := p.deleteLastUsableSamples(func(n deviceSample) bool { return !p.wasLinkedToDeviceAt(n.device.id, n.attributionTime) })
	if (dropped || len(p.latestSamples) < previousCount) && len(p.links) > 0 {
		state.patientIDsToRestore = append(state.patientIDsToRestore, p.identity.ID)
	}
	for n := range p.iterateLinkedSamples {
		state.updateLatestSample(p, n, true)
	}
}

// evaluateNewlyLinkedSamples applies the alert rules to the fresh samples that p's links cover and
// previousLinks did not, as if the samples had just arrived. Stale samples and devices' spot checks
// are left to reevaluateLatestSamples and ApplyBackfillResults.
func (state *State) evaluateNewlyLinkedSamples(p *patientState, previousLinks []*deviceLink, now vitals.Time) {
	for n := range p.iterateLinkedSamples {
		if hasLinkAt(previousLinks, n.device.id, n.attributionTime) || n.getDisplayedNumber() == nil {
			continue
		}
		o := state.buildSampleObservation(&n)
		if p.alertState.HasAlreadyAlertedOn(o, p.alertPolicy.GetLimitsAt(o.MeasuredAt)) {
			continue
		}
		if observations.IsManualDevice(o.DeviceID) || o.ReportingInterval != 0 && now < alerts.GetStaleTime(o.MeasuredAt, o.ReportingInterval) {
			state.evaluateObservation(p, o, now)
		}
	}
}
