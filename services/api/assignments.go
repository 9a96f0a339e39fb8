package api

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

const presenceRouteID = "report-presence"

func (s *Server) addAssignmentRoutes() {
	addJSONRoute(s, route{operationID: "list-ward-staff", methodAndPath: "GET /wards/{id}/staff", requiredPermission: access.PermissionClinicalActions, skipAudit: true,
		summary: "List the users who can be given a ward's beds"}, s.listWardStaff)
	addJSONRoute(s, route{operationID: "get-assignments", methodAndPath: "GET /wards/{id}/assignments", requiredPermission: access.PermissionViewWardBoard, skipAudit: true,
		summary: "Show which nurse has each bed"}, s.getAssignments)
	addJSONRoute(s, route{operationID: "set-assignments", methodAndPath: "PUT /wards/{id}/assignments", requiredPermission: access.PermissionClinicalActions,
		summary: "Give a ward's beds to nurses for a shift"}, s.setAssignments)
	addNoContentRoute(s, route{operationID: "delete-assignments", methodAndPath: "DELETE /wards/{id}/assignments", requiredPermission: access.PermissionClinicalActions,
		summary: "Stop using assignments on a ward"}, s.deleteAssignments)
	addJSONRoute(s, route{operationID: "set-break", methodAndPath: "POST /wards/{id}/breaks", requiredPermission: access.PermissionClinicalActions,
		summary: "Start or end a nurse's break"}, s.setBreak)
	addJSONRoute(s, route{operationID: presenceRouteID, methodAndPath: "POST /wards/{id}/presence", requiredPermission: access.PermissionViewWardBoard, skipAudit: true,
		summary: "Say that a board or a phone is live, and get the ward's coverage"}, s.reportPresence)
	addJSONRoute(s, route{operationID: "list-duty-wards", methodAndPath: "GET /session/duty-wards", requiredPermission: access.PermissionReadOwnSession, skipAudit: true,
		summary: "List the wards whose alerts can be sent to you"}, s.listDutyWards)
}

type staffMember struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

func (s *Server) listWardStaff(ctx context.Context, in *pagedIDInput) (listResponse[staffMember], error) {
	if _, err := s.findWard(ctx, in.ID); err != nil {
		return listResponse[staffMember]{}, err
	}
	var staff []staffMember
	for id, name := range s.Access.GetWardStaffNames(in.ID) {
		staff = append(staff, staffMember{id, name})
	}
	return newListResponse(paginateByKey(staff, func(m staffMember) string { return m.ID }, in.Paging), returnUnchanged), nil
}

func (s *Server) getAssignments(ctx context.Context, in *idInput) (notifications.Assignments, error) {
	if _, err := s.findWard(ctx, in.ID); err != nil {
		return notifications.Assignments{}, err
	}
	return s.Notifications.GetAssignments(ctx, in.ID, vitals.Now())
}

func (s *Server) setAssignments(ctx context.Context, in *idBodyInput[notifications.Shift]) (notifications.Assignments, error) {
	w, err := s.findWard(ctx, in.ID)
	if err != nil {
		return notifications.Assignments{}, err
	}
	patients := s.Census.ListPatientsOnWard(in.ID)
	hasBed := func(bed string) bool {
		return bed != "" && len(w.BedLabels) == 0 || slices.Contains(w.BedLabels, bed) ||
			slices.ContainsFunc(patients, func(p ward.Patient) bool { return p.CurrentLocation().Bed == bed })
	}
	setAuditDetail(ctx, in.Body)
	assignments, err := s.Notifications.SetAssignments(ctx, in.ID, in.Body, hasBed, s.Access.GetWardStaffNames(in.ID), vitals.Now())
	return assignments, s.waitForCacheSync(ctx, err)
}

func (s *Server) deleteAssignments(ctx context.Context, in *idInput) error {
	return s.waitForCacheSync(ctx, s.Notifications.DeleteAssignments(ctx, in.ID))
}

type breakRequest struct {
	NurseID   string `json:"nurse,omitempty" maxLength:"128" doc:"A user id. By default, yours."`
	IsOnBreak bool   `json:"on_break"`
}

func (s *Server) setBreak(ctx context.Context, in *idBodyInput[breakRequest]) (notifications.Assignments, error) {
	setAuditDetail(ctx, in.Body)
	nurseID := cmp.Or(in.Body.NurseID, getRequestContext(ctx).UserID)
	assignments, err := s.Notifications.SetBreak(ctx, in.ID, nurseID, in.Body.IsOnBreak, vitals.Now())
	return assignments, s.waitForCacheSync(ctx, err)
}

type presenceRequest struct {
	Screen              string   `json:"screen,omitempty" enum:"board,phone" doc:"Leave it out to get the coverage without counting as a live screen."`
	ReceivedDeliveryIDs []string `json:"received,omitempty" doc:"For a phone: the delivery of each call that it shows."`
}

func (s *Server) reportPresence(ctx context.Context, in *idBodyInput[presenceRequest]) (notifierapi.Coverage, error) {
	if _, err := s.findWard(ctx, in.ID); err != nil {
		return notifierapi.Coverage{}, err
	}
	report := notifierapi.Presence{WardID: in.ID, IsBoard: in.Body.Screen == "board"}
	if rc := getRequestContext(ctx); in.Body.Screen == "phone" && rc.HasPermission(access.PermissionClinicalActions) {
		report.PhoneUserID = rc.UserID
		report.ReceivedDeliveryIDs = in.Body.ReceivedDeliveryIDs
	}
	return notifierapi.ReportPresence.Call(ctx, s.Notifier, report)
}

// listDutyWards reads only the cache, so that a phone can be reloaded while the store is down.
func (s *Server) listDutyWards(ctx context.Context, in *Paging) (listResponse[ward.Ward], error) {
	rc := getRequestContext(ctx)
	var wards []ward.Ward
	for _, id := range s.NotificationTables.ListDutyWards(rc.UserID, vitals.Now()) {
		if w, exists := s.Census.Wards.Get(id); exists && rc.CanAccessWard(id) {
			wards = append(wards, w)
		}
	}
	return newListResponse(paginateByKey(wards, func(w ward.Ward) string { return w.ID }, *in), returnUnchanged), nil
}

// setAuditDetail copies body, a decoded request body, to the audit event's Detail as JSON.
func setAuditDetail(ctx context.Context, body any) {
	text, _ := json.Marshal(body) // cannot fail: body was decoded from JSON
	getRequestContext(ctx).auditEvent.Detail = truncateForAudit(string(text))
}

// waitForCacheSync returns changeErr, the result of a change to the store. If changeErr is nil, it
// first waits until this process's cache has the change.
func (s *Server) waitForCacheSync(ctx context.Context, changeErr error) error {
	if changeErr == nil {
		_ = s.Cache.Sync(ctx) // the change is committed, and the cache will catch up
	}
	return changeErr
}
