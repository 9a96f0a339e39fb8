package api

import (
	"context"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
)

func (s *Server) addAlertRoutes() {
	addJSONRoute(s, route{operationID: "list-alerts", methodAndPath: "GET /alerts", requiredPermission: access.PermissionViewWardBoard,
		summary: "List open alerts, most urgent first"}, s.listAlerts)
	addJSONRoute(s, route{operationID: "list-patient-alerts", methodAndPath: "GET /patients/{id}/alerts", requiredPermission: access.PermissionReadPatients,
		summary: "List a patient's alerts, open and ended, newest first"}, s.listPatientAlerts)
	addJSONRoute(s, route{operationID: "acknowledge-alert", methodAndPath: "POST /alerts/{id}/acknowledge", requiredPermission: access.PermissionClinicalActions,
		summary: "Silence an alert until it worsens or its reminder is due"}, s.acknowledgeAlert)
	addJSONRoute(s, route{operationID: "pause-alert", methodAndPath: "POST /alerts/{id}/pause", requiredPermission: access.PermissionClinicalActions,
		summary: "Silence an alert for two minutes"}, newAlertActionHandler(s.Monitor.PauseAlert))
	addNoContentRoute(s, route{operationID: "set-away", methodAndPath: "PUT /patients/{id}/away", requiredPermission: access.PermissionClinicalActions,
		summary: "Hold back a patient's technical alerts for a time"}, s.setPatientAway)
	addNoContentRoute(s, route{operationID: "dismiss-device", methodAndPath: "POST /wards/{id}/devices/{device}/dismiss", requiredPermission: access.PermissionClinicalActions,
		summary: "Stop the alerts of a device that lost its patient"}, s.dismissUnassignedDeviceAlerts)
}

type alertsQuery struct {
	WardID string `query:"ward" doc:"By default, every ward that you may see."`
	Paging
}

func (s *Server) listAlerts(ctx context.Context, in *alertsQuery) (listResponse[alerts.Alert], error) {
	rc := getRequestContext(ctx)
	q := monitorapi.AlertQuery{WardIDs: []string{in.WardID}, AfterSortKey: in.Cursor.afterKey, Limit: in.Limit + 1}
	switch err := rc.checkWardFilterAccess(in.WardID); {
	case err != nil:
		return listResponse[alerts.Alert]{}, err
	case in.WardID != "":
		if _, err := s.findWard(ctx, in.WardID); err != nil {
			return listResponse[alerts.Alert]{}, err
		}
	case rc.CanAccessAllWards():
		q.WardIDs = nil
	default:
		q.WardIDs = rc.AccessibleWards()
		if len(q.WardIDs) == 0 {
			return listResponse[alerts.Alert]{Items: []alerts.Alert{}}, nil
		}
	}
	open, err := s.Monitor.ListOpenAlerts(ctx, q)
	open = slices.DeleteFunc(open, func(a alerts.Alert) bool { return !a.IsSiteWide() && rc.checkWardAccess(a.WardID) != nil })
	page := paginateByKey(open, alerts.Alert.UrgencySortKey, in.Paging)
	for _, a := range page.Items {
		rc.recordPatientAccess(a.PatientID)
	}
	return newListResponse(page, returnUnchanged), err
}

func (s *Server) listPatientAlerts(ctx context.Context, in *periodIDInput) (listResponse[alerts.Alert], error) {
	p, err := s.Wards.GetPatient(ctx, in.ID)
	if err != nil {
		return listResponse[alerts.Alert]{}, err
	}
	found, err := s.Alerts.ListPatientAlerts(ctx, p, in.toSpan())
	return newListResponse(paginateByKey(found, alerts.Alert.NewestFirstSortKey, in.Paging), returnUnchanged), err
}

type alertActionInput struct {
	AlertID           string       `path:"id"`
	DisplayedRaisedAt optionalTime `query:"raised" doc:"The alert's raised, as it was shown. If it has worsened since, the answer is 409."`
}

func newAlertActionHandler(applyAction func(context.Context, string, monitorapi.Actor) (alerts.Alert, error)) func(context.Context, *alertActionInput) (alerts.Alert, error) {
	return func(ctx context.Context, in *alertActionInput) (alerts.Alert, error) {
		rc := getRequestContext(ctx)
		actor, err := rc.newMonitorActor()
		if err != nil {
			return alerts.Alert{}, err
		}
		actor.DisplayedRaisedAt = in.DisplayedRaisedAt.getOrDefault(0)
		a, err := applyAction(ctx, in.AlertID, actor)
		rc.recordPatientAccess(a.PatientID)
		rc.auditEvent.WardID, rc.auditEvent.UsedEmergencyAccess = a.WardID, rc.UsesEmergencyAccess(a.WardID)
		return a, err
	}
}

type wardDeviceInput struct {
	WardID   string `path:"id"`
	DeviceID string `path:"device"`
}

func (s *Server) dismissUnassignedDeviceAlerts(ctx context.Context, in *wardDeviceInput) error {
	getRequestContext(ctx).auditEvent.TargetResource = truncateForAudit(in.DeviceID)
	err := s.Wards.DismissOrphanedDevice(ctx, in.WardID, in.DeviceID)
	if apperr.NotFound.Is(err) { // the device has no ended link, so only the monitor has its alerts
		return s.Monitor.DismissUnassignedDevice(ctx, in.WardID, in.DeviceID)
	}
	return s.waitForMonitorSync(ctx, err)
}

type awayRequest struct {
	DurationMinutes int `json:"minutes" minimum:"0" maximum:"720" doc:"0 says that the patient is back."`
}

func (s *Server) setPatientAway(ctx context.Context, in *idBodyInput[awayRequest]) error {
	rc, length := getRequestContext(ctx), time.Duration(in.Body.DurationMinutes)*time.Minute
	rc.auditEvent.Detail = length.String()
	actor, err := rc.newMonitorActor()
	if err != nil {
		return err
	}
	return s.Monitor.SetPatientAway(ctx, in.ID, length, actor)
}

// newMonitorActor returns the caller's name and wards, for a request to the monitor. The monitor
// reads an empty ward list as all wards, so a caller with no wards gets errForbidden.
func (rc *requestContext) newMonitorActor() (monitorapi.Actor, error) {
	actor := monitorapi.Actor{DisplayName: rc.Name, PermittedWardIDs: rc.AccessibleWards()}
	if len(actor.PermittedWardIDs) == 0 && !rc.CanAccessAllWards() {
		return monitorapi.Actor{}, errForbidden
	}
	return actor, nil
}
