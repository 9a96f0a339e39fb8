package api

import (
	"context"
	"net/http"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

func (s *Server) addDeviceLinkRoutes() {
	const change = access.PermissionChangePatients
	addJSONRoute(s, route{operationID: "add-link", methodAndPath: "POST /patients/{id}/links", requiredPermission: change, successStatus: http.StatusCreated,
		summary: "Give a patient a device's readings, for a period"}, s.addDeviceLink)
	addJSONRoute(s, route{operationID: "list-links", methodAndPath: "GET /patients/{id}/links", requiredPermission: access.PermissionReadPatients,
		summary: "List a patient's links, oldest first"}, s.listPatientDeviceLinks)
	addNoContentRoute(s, route{operationID: "end-link", methodAndPath: "POST /patients/{id}/links/{link}/end", requiredPermission: change,
		summary: "End a link"}, s.endDeviceLink)
	addNoContentRoute(s, route{operationID: "correct-link", methodAndPath: "POST /patients/{id}/links/{link}/correct", requiredPermission: change,
		summary: "Give part of a link to another patient, or to no one"}, s.correctDeviceLink)
	addJSONRoute(s, route{operationID: "list-unclaimed", methodAndPath: "GET /unclaimed", requiredPermission: access.PermissionReadPatients,
		summary: "List the devices of your wards whose latest readings have no patient"}, s.listUnclaimedDevices)
}

// maxWardlessDeviceLinkBackdate is how far in the past a caller on any ward may start a link to a
// device that is registered to no ward.
const maxWardlessDeviceLinkBackdate = 24 * time.Hour

type addLinkRequest struct {
	DeviceID string       `json:"device"`
	From     optionalTime `json:"from" required:"false" doc:"By default, now."`
	To       optionalTime `json:"to" required:"false" doc:"By default, the link stays open."`
}

func (s *Server) addDeviceLink(ctx context.Context, in *idBodyInput[addLinkRequest]) (ward.Link, error) {
	rc, now := getRequestContext(ctx), vitals.Now()
	span := vitals.Span{From: in.Body.From.getOrDefault(now), To: in.Body.To.getOrDefault(vitals.Forever)}
	rc.auditEvent.TargetResource = truncateForAudit(in.Body.DeviceID)
	rc.auditEvent.Detail = formatSpanForAudit(span)

	device, err := s.Fleet.GetDevice(ctx, in.Body.DeviceID)
	err = fleet.ConvertNotFoundToInvalid(err)
	// A backdated link gives access to unlinked readings, so the caller needs access to the ward to
	// which the device is registered.
	if err == nil && (span.From < now && device.HomeWardID != "" || span.From < now.Add(-maxWardlessDeviceLinkBackdate)) {
		err = rc.checkWardAccess(device.HomeWardID)
	}
	if err != nil {
		return ward.Link{}, err
	}
	l, err := s.Wards.LinkDevice(ctx, in.ID, device.ID, span)
	return l, s.waitForMonitorSync(ctx, err)
}

func (s *Server) listPatientDeviceLinks(ctx context.Context, in *periodIDInput) (listResponse[ward.Link], error) {
	links, err := s.loadPatientLinks(ctx, in.ID, in.toSpan())
	key := func(l ward.Link) string { return store.FormatTimeKeyPart(l.StartTime) + l.ID }
	return newListResponse(paginateByKey(links, key, in.Paging), returnUnchanged), err
}

// loadPatientLinks returns the device links of patientID during span. It returns a not-found error
// if the patient does not exist.
func (s *Server) loadPatientLinks(ctx context.Context, patientID string, span vitals.Span) ([]ward.Link, error) {
	links, err := s.Wards.ListPatientLinks(ctx, patientID, span)
	if err == nil && len(links) == 0 {
		_, err = s.Wards.GetPatient(ctx, patientID)
	}
	return links, err
}

type linkBodyInput[T any] struct {
	PatientID string `path:"id"`
	LinkID    string `path:"link"`
	Body      T
}

func (s *Server) endDeviceLink(ctx context.Context, in *linkBodyInput[*EventTime]) error {
	e, at := &getRequestContext(ctx).auditEvent, in.Body.getTimeOrNow()
	e.TargetResource = truncateForAudit(in.LinkID)
	e.Detail = "at " + at.String()
	return s.waitForMonitorSync(ctx, s.Observations.CorrectLink(ctx, in.PatientID, in.LinkID, vitals.Span{From: at, To: vitals.Forever}, ""))
}

type correctLinkRequest struct {
	From             optionalTime `json:"from" required:"false" doc:"By default, the start of the link."`
	To               optionalTime `json:"to" required:"false" doc:"By default, its end."`
	CorrectPatientID string       `json:"patient,omitempty" doc:"Whose the readings really are. By default, no one's."`
	Reason           string       `json:"reason" minLength:"1" maxLength:"300" doc:"Kept in the audit log."`
}

func (s *Server) correctDeviceLink(ctx context.Context, in *linkBodyInput[correctLinkRequest]) error {
	e, period := &getRequestContext(ctx).auditEvent, Period{From: in.Body.From, To: in.Body.To}
	e.TargetResource = truncateForAudit(in.LinkID)
	e.Detail = formatSpanForAudit(period.toSpan()) + ": " + in.Body.Reason
	if err := period.validate(); err != nil {
		return err
	}
	if newPatientID := in.Body.CorrectPatientID; newPatientID != "" {
		getRequestContext(ctx).recordPatientAccess(truncateForAudit(newPatientID))
		if err := s.checkPatientAccess(ctx, newPatientID); err != nil {
			return err
		}
	}
	return s.waitForMonitorSync(ctx, s.Observations.CorrectLink(ctx, in.PatientID, in.LinkID, period.toSpan(), in.Body.CorrectPatientID))
}

func formatSpanForAudit(span vitals.Span) string {
	text := "from the start"
	if span.From > 0 {
		text = "from " + span.From.String()
	}
	if span.To < vitals.Forever {
		text += " to " + span.To.String()
	}
	return text
}
