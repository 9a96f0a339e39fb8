package state

import (
	"cmp"
	"math"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

// ApplyUserAction applies an acknowledge, accept, pause, away or dismiss request, and returns the alert that
// it names, if any.
func (state *State) ApplyUserAction(r monitorapi.Request, now vitals.Time) ([]alerts.Alert, error) {
	if r.Op == monitorapi.OpDismissUnassignedDevice {
		return nil, state.dismissUnassignedDeviceAlerts(r.WardID, r.DeviceID, now)
	}
	var c *alerts.StayAlertState
	notFoundErr := alerts.ErrAlertNotOpen
	if r.Op != monitorapi.OpSetPatientAway {
		c = state.findAlertStateByAlertID(r.AlertID)
	} else if p := state.admittedPatientsByID[r.PatientID]; p != nil {
		c = p.alertState
		p.needsRedraw = true
		state.markPatientChanged(p)
	} else {
		notFoundErr = apperr.NotFound.New("admitted_patient_not_found", "no admitted patient has that id")
	}
	switch {
	case c == nil:
		return nil, notFoundErr
	case c.WardID != "" && !r.Actor.CanActOnWard(c.WardID): // only a site-wide alert has no ward
		return nil, apperr.Forbidden.New("patient_not_on_your_wards", "the patient is not on one of your wards")
	case r.Actor.DisplayName == "":
		return nil, apperr.Invalid.New("actor_required", "say who is asking")
	case r.Actor.DisplayedRaisedAt != 0 && c.WasRaisedAgainSince(r.AlertID, r.Actor.DisplayedRaisedAt):
		return nil, apperr.Conflict.New("alert_worsened", "the alert has worsened since it was shown; look at it again")
	}
	change := func(alertID, actor string, now vitals.Time) (alerts.Alert, error) {
		return c.AcknowledgeWithNote(alertID, actor, r.Note, now)
	}
	switch r.Op {
	case monitorapi.OpSetPatientAway:
		return nil, c.SetAway(r.AwayDuration, r.Actor.DisplayName, now)
	case monitorapi.OpAcceptAlert:
		change = c.AcceptAlert
	case monitorapi.OpPauseAlert:
		change = c.PauseAlert
	}
	a, err := change(r.AlertID, r.Actor.DisplayName, now)
	return []alerts.Alert{a}, err
}

// ListOpenAlerts returns one page of the open alerts that q selects, most urgent first, so that a
// reply stays within the queue's size limit. It trims the candidates as it collects them, to avoid
// sorting every open alert.
func (state *State) ListOpenAlerts(q monitorapi.AlertQuery) (page []alerts.Alert) {
	limit, isPageFull := cmp.Or(q.Limit, math.MaxInt), false
	trim := func() {
		slices.SortFunc(page, alerts.CompareByUrgency)
		page, isPageFull = page[:min(len(page), limit)], len(page) >= limit
	}
	page = slices.DeleteFunc(state.ListOrphanAlerts(q.WardIDs...), func(a alerts.Alert) bool { return a.UrgencySortKey() <= q.AfterSortKey })
	for id, patients := range state.patientsByWard {
		if len(q.WardIDs) > 0 && !slices.Contains(q.WardIDs, id) {
			continue
		}
		for p := range patients {
			for _, a := range p.alertState.ListOpenAlerts() {
				if (!isPageFull || alerts.CompareByUrgency(a, page[limit-1]) < 0) && (q.AfterSortKey == "" || a.UrgencySortKey() > q.AfterSortKey) {
					page = append(page, a)
				}
			}
		}
		if len(page)/2 >= limit {
			trim()
		}
	}
	trim()
	return page
}

// FindUnlinkedDevices returns the time of the newest reading, by device id, for each of devices
// whose newest reading is linked to no patient.
func (state *State) FindUnlinkedDevices(devices []string) map[string]vitals.Time {
	found := map[string]vitals.Time{}
	for _, id := range devices {
		d := state.devices[id]
		if d == nil {
			continue
		}
		var last vitals.Time
		for _, x := range d.series {
			last = max(last, x.samples[len(x.samples)-1].attributionTime)
		}
		if last != 0 && d.findLinkAt(last) == nil &&
			!slices.ContainsFunc(state.Census.ListDeviceLinks(id), func(l ward.Link) bool { return l.Span().Contains(last) }) {
			found[id] = last
		}
	}
	return found
}
