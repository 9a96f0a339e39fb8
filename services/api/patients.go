package api

import (
	"context"
	"net/http"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

func (s *Server) addPatientRoutes() {
	const change = access.PermissionChangePatients
	addJSONRoute(s, route{operationID: "add-patient", methodAndPath: "POST /patients", requiredPermission: change, successStatus: http.StatusCreated,
		summary: "Register a patient, and admit them if a ward is given"}, s.addPatient)
	addJSONRoute(s, route{operationID: "get-patient", methodAndPath: "GET /patients/{id}", requiredPermission: access.PermissionReadPatients,
		summary: "Show a patient"}, s.getPatient)
	addJSONRoute(s, route{operationID: "update-patient", methodAndPath: "PUT /patients/{id}", requiredPermission: change,
		summary: "Correct a patient's details"}, s.updatePatient)
	addJSONRoute(s, route{operationID: "admit-patient", methodAndPath: "POST /patients/{id}/admit", requiredPermission: change,
		summary: "Open a new stay"}, s.admitPatient)
	addJSONRoute(s, route{operationID: "transfer-patient", methodAndPath: "POST /patients/{id}/transfer", requiredPermission: change,
		summary: "Move a patient to another bed or ward"}, s.transferPatient)
	addJSONRoute(s, route{operationID: "discharge-patient", methodAndPath: "POST /patients/{id}/discharge", requiredPermission: change,
		summary: "End a stay, and every link with it"}, s.dischargePatient)
	addJSONRoute(s, route{operationID: "merge-patient", methodAndPath: "POST /patients/{id}/merge", requiredPermission: access.PermissionAdministerSite,
		summary: "Take in another record of the same person, with its links, stays and numbers"}, s.mergePatient)
}

type patientView struct {
	ward.Patient
	ward.Location
}

func newPatientView(p ward.Patient) patientView {
	return patientView{Patient: p, Location: p.CurrentLocation()}
}

type addPatientRequest struct {
	ward.Demographics
	ward.Location
	EventTime
}

func (s *Server) addPatient(ctx context.Context, in *jsonBody[addPatientRequest]) (patientView, error) {
	rc := getRequestContext(ctx)
	rc.auditEvent.WardID = truncateForAudit(in.Body.WardID)
	if err := rc.checkWardAccess(in.Body.WardID); err != nil {
		return patientView{}, err
	}
	p, err := s.Wards.RegisterPatient(ctx, in.Body.Demographics, in.Body.Location, in.Body.getTimeOrNow())
	rc.recordPatientAccess(p.ID)
	return newPatientView(p), s.waitForMonitorSync(ctx, err)
}

func (s *Server) getPatient(ctx context.Context, in *idInput) (patientView, error) {
	p, err := s.Wards.GetPatient(ctx, in.ID)
	return newPatientView(p), err
}

func (s *Server) updatePatient(ctx context.Context, in *idBodyInput[ward.Demographics]) (patientView, error) {
	p, err := s.Wards.UpdateDemographics(ctx, in.ID, in.Body)
	return newPatientView(p), s.waitForMonitorSync(ctx, err)
}

// EventTime is the optional request field that gives the time of an admission, transfer, discharge
// or end of a link.
type EventTime struct {
	At optionalTime `json:"at" required:"false" doc:"By default, now."`
}

func (e *EventTime) getTimeOrNow() vitals.Time {
	if e == nil {
		return vitals.Now()
	}
	return e.At.getOrDefault(vitals.Now())
}

type placementRequest struct {
	WardID string `json:"ward"`
	Bed    string `json:"bed,omitempty"`
	EventTime
}

func (p placementRequest) toLocation() ward.Location {
	return ward.Location{WardID: p.WardID, Bed: p.Bed}
}

func (s *Server) admitPatient(ctx context.Context, in *idBodyInput[placementRequest]) (patientView, error) {
	rc := getRequestContext(ctx)
	rc.auditEvent.WardID = truncateForAudit(in.Body.WardID)
	if err := rc.checkWardAccess(in.Body.WardID); err != nil {
		return patientView{}, err
	}
	p, err := s.Wards.Admit(ctx, in.ID, in.Body.toLocation(), in.Body.getTimeOrNow())
	return newPatientView(p), s.waitForMonitorSync(ctx, err)
}

// transferPatient moves a patient to another bed or ward. The caller needs access only to the
// patient's current ward.
func (s *Server) transferPatient(ctx context.Context, in *idBodyInput[placementRequest]) (patientView, error) {
	getRequestContext(ctx).auditEvent.WardID = truncateForAudit(in.Body.WardID)
	p, err := s.Wards.Transfer(ctx, in.ID, in.Body.toLocation(), in.Body.getTimeOrNow())
	return newPatientView(p), s.waitForMonitorSync(ctx, err)
}

func (s *Server) dischargePatient(ctx context.Context, in *idBodyInput[*EventTime]) (patientView, error) {
	p, err := s.Wards.Discharge(ctx, in.ID, in.Body.getTimeOrNow())
	return newPatientView(p), s.waitForMonitorSync(ctx, err)
}

type mergePatientRequest struct {
	DuplicatePatientID string `json:"patient" doc:"The record to merge away. This cannot be undone."`
}

func (s *Server) mergePatient(ctx context.Context, in *idBodyInput[mergePatientRequest]) (patientView, error) {
	getRequestContext(ctx).recordPatientAccess(truncateForAudit(in.Body.DuplicatePatientID))
	if err := s.checkPatientAccess(ctx, in.Body.DuplicatePatientID); err != nil {
		return patientView{}, err
	}
	p, err := s.Wards.MergePatients(ctx, in.ID, in.Body.DuplicatePatientID, vitals.Now())
	return newPatientView(p), s.waitForMonitorSync(ctx, err)
}
