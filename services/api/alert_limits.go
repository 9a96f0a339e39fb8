package api

import (
	"context"
	"encoding/json"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alerts"
)

func (s *Server) addAlertLimitRoutes() {
	addJSONRoute(s, route{operationID: "get-ward-limits", methodAndPath: "GET /wards/{id}/limits", requiredPermission: access.PermissionReadPatients, skipAudit: true,
		summary: "Show a ward's alert limits"}, s.getWardLimits)
	addJSONRoute(s, route{operationID: "set-ward-limits", methodAndPath: "PUT /wards/{id}/limits", requiredPermission: access.PermissionClinicalActions,
		summary: "Replace a ward's alert limits, score and reminders"}, s.setWardLimits)
	addJSONRoute(s, route{operationID: "get-stay-limits", methodAndPath: "GET /patients/{id}/limits", requiredPermission: access.PermissionReadPatients,
		summary: "Show the alert limits and SpO2 scale of a patient's stay"}, s.getStayLimits)
	addJSONRoute(s, route{operationID: "set-stay-limits", methodAndPath: "PUT /patients/{id}/limits", requiredPermission: access.PermissionClinicalActions,
		summary: "Replace the alert limits, SpO2 scale and score of a patient's stay"}, s.setStayLimits)
}

type wardLimitsRequest struct {
	Limits       alerts.Limits `json:"limits" doc:"By measure, for every age. Each limit that is left out is inherited."`
	ScoreTableID string        `json:"score_table,omitempty" doc:"The score of each patient to whom that table applies. Others have NEWS2 or PEWS."`
	alerts.WardOptions
}

type stayLimitsRequest struct {
	Limits         alerts.Limits `json:"limits" doc:"By measure. Each limit that is left out is the ward's."`
	UsesSpO2Scale2 bool          `json:"spo2_scale_2,omitempty" doc:"The patient's target saturation is 88 to 92%."`
	ScoreTableID   string        `json:"score_table,omitempty" doc:"A score table that applies to the patient, in place of the ward's."`
}

func (s *Server) getWardLimits(ctx context.Context, in *idInput) (alerts.Policy, error) {
	if _, err := s.findWard(ctx, in.ID); err != nil {
		return alerts.Policy{}, err
	}
	return s.Alerts.LoadWardPolicy(ctx, in.ID)
}

func (s *Server) setWardLimits(ctx context.Context, in *idBodyInput[wardLimitsRequest]) (alerts.Policy, error) {
	if _, err := s.findWard(ctx, in.ID); err != nil {
		return alerts.Policy{}, err
	}
	policy, err := s.Alerts.SetWardSetting(ctx, alerts.Setting{
		WardID: in.ID, LimitOverrides: in.Body.Limits, ScoreTableID: in.Body.ScoreTableID, WardOptions: in.Body.WardOptions, UpdatedBy: auditLimitsAndGetCallerName(ctx, in.Body),
	})
	return policy, s.waitForMonitorSync(ctx, err)
}

func (s *Server) getStayLimits(ctx context.Context, in *idInput) (alerts.Policy, error) {
	p, err := s.Wards.GetPatient(ctx, in.ID)
	if err != nil {
		return alerts.Policy{}, err
	}
	return s.Alerts.LoadStayPolicy(ctx, p)
}

func (s *Server) setStayLimits(ctx context.Context, in *idBodyInput[stayLimitsRequest]) (alerts.Policy, error) {
	p, err := s.Wards.GetPatient(ctx, in.ID)
	if err != nil {
		return alerts.Policy{}, err
	}
	policy, err := s.Alerts.SetStaySetting(ctx, p, alerts.Setting{
		LimitOverrides: in.Body.Limits, UsesSpO2Scale2: in.Body.UsesSpO2Scale2, ScoreTableID: in.Body.ScoreTableID, UpdatedBy: auditLimitsAndGetCallerName(ctx, in.Body),
	})
	return policy, s.waitForMonitorSync(ctx, err)
}

// auditLimitsAndGetCallerName copies limits, a request's alert limits or score table, to the
// audit event's Detail as JSON, and returns the caller's name.
func auditLimitsAndGetCallerName(ctx context.Context, limits any) (callerName string) {
	rc := getRequestContext(ctx)
	text, _ := json.Marshal(limits) // cannot fail: limits was decoded from JSON
	rc.auditEvent.Detail = truncateForAudit(string(text))
	return rc.Name
}
