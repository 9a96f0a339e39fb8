package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

func (s *Server) addObservationRoutes() {
	addJSONRoute(s, route{operationID: "add-observations", methodAndPath: "POST /patients/{id}/observations", requiredPermission: access.PermissionClinicalActions, successStatus: http.StatusCreated,
		summary: "Record findings such as consciousness and oxygen, and vital signs taken by hand"}, s.recordObservationRound)
	addJSONRoute(s, route{operationID: "list-observations", methodAndPath: "GET /patients/{id}/observations", requiredPermission: access.PermissionReadPatients,
		summary: "List what nurses have observed, newest first"}, s.listObservationRounds)
	addJSONRoute(s, route{operationID: "list-rounds", methodAndPath: "GET /wards/{id}/rounds", requiredPermission: access.PermissionReadPatients,
		summary: "List a ward's patients by when their observations are due, the overdue first"}, s.listDueObservations)
}

func (s *Server) recordObservationRound(ctx context.Context, in *idBodyInput[observations.Findings]) (observations.Round, error) {
	p, err := s.Wards.GetPatient(ctx, in.ID)
	if err != nil {
		return observations.Round{}, err
	}
	round, err := s.Observations.RecordRound(ctx, p, in.Body, getRequestContext(ctx).Name)
	return round, s.waitForMonitorSync(ctx, err)
}

func (s *Server) listObservationRounds(ctx context.Context, in *periodIDInput) (listResponse[observations.Round], error) {
	p, err := s.Wards.GetPatient(ctx, in.ID)
	if err != nil {
		return listResponse[observations.Round]{}, err
	}
	page, err := s.Observations.ListRounds(ctx, p, in.toSpan(), in.Cursor.afterKey, in.Limit)
	return newListResponse(page, returnUnchanged), err
}

type dueObservationsQuery struct {
	WardID      string `path:"id"`
	OnlyOverdue bool   `query:"overdue" doc:"Leave out those who are not overdue."`
	Paging
}

type dueObservation struct {
	Patient   monitorapi.PatientIdentity `json:"patient"`
	Bed       string                     `json:"bed,omitempty"`
	Score     scores.Score               `json:"score" doc:"By the table that applies to the patient."`
	NEWS2     scores.Score               `json:"news2"`
	IsOverdue bool                       `json:"overdue" doc:"Also true of a patient who has yet to be observed."`
}

// formatSortKey returns a key that sorts overdue patients first, by descending risk and total, and
// then the others by due time.
func (d dueObservation) formatSortKey() string {
	if d.IsOverdue {
		return fmt.Sprintf("0%d%03d%s%10s%s", scores.RiskEmergency.Rank()-d.Score.LastKnownRisk.Rank(), 999-d.Score.LastKnownTotal, store.FormatTimeKeyPart(d.Score.NextObservationDueAt), d.Bed, d.Patient.ID)
	}
	return "1" + store.FormatTimeKeyPart(cmp.Or(d.Score.NextObservationDueAt, vitals.Forever)) + d.Patient.ID
}

func (s *Server) listDueObservations(ctx context.Context, in *dueObservationsQuery) (listResponse[dueObservation], error) {
	board, err := s.Monitor.GetSnapshot(ctx, in.WardID)
	var due []dueObservation
	for _, t := range board.Beds {
		if t.Score != nil && (!in.OnlyOverdue || t.Score.IsOverdue(board.CapturedAt)) {
			due = append(due, dueObservation{*t.Patient, t.BedName, *t.Score, *t.NEWS2, t.Score.IsOverdue(board.CapturedAt)})
		}
	}
	page := paginateByKey(due, dueObservation.formatSortKey, in.Paging)
	for _, d := range page.Items {
		getRequestContext(ctx).recordPatientAccess(d.Patient.ID)
	}
	return newListResponse(page, returnUnchanged), err
}
