package api

import (
	"context"
	"fmt"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/profile"
)

func (s *Server) addDeviceModelRoutes() {
	const read, manage = access.PermissionReadDevices, access.PermissionManageDevices
	addJSONRoute(s, route{operationID: "list-models", methodAndPath: "GET /models", requiredPermission: read, skipAudit: true,
		summary: "List device models"}, s.listDeviceModels)
	addJSONRoute(s, route{operationID: "get-model", methodAndPath: "GET /models/{id}", requiredPermission: read, skipAudit: true,
		summary: "Show a model"}, s.getDeviceModel)
	addJSONRoute(s, route{operationID: "put-model", methodAndPath: "PUT /models/{id}", requiredPermission: manage,
		summary: "Create or replace a model, with its profile and intervals"}, s.putDeviceModel)
	addNoContentRoute(s, route{operationID: "delete-model", methodAndPath: "DELETE /models/{id}", requiredPermission: manage,
		summary: "Delete a model that no device has"}, s.deleteDeviceModel)
	s.addMeasureRoutes()
	addJSONRoute(s, route{operationID: "get-fleet-intervals", methodAndPath: "GET /fleet/intervals", requiredPermission: read, skipAudit: true,
		summary: "Show the reporting intervals that are set for the whole fleet"}, s.getFleetIntervals)
	addJSONRoute(s, route{operationID: "set-fleet-intervals", methodAndPath: "PUT /fleet/intervals", requiredPermission: manage,
		summary: "Replace the whole fleet's reporting intervals"}, s.setFleetIntervals)
	addJSONRoute(s, route{operationID: "get-device-intervals", methodAndPath: "GET /devices/{id}/intervals", requiredPermission: read, skipAudit: true,
		summary: "Show a device's own reporting intervals"}, s.getDeviceIntervals)
	addJSONRoute(s, route{operationID: "set-device-intervals", methodAndPath: "PUT /devices/{id}/intervals", requiredPermission: manage,
		summary: "Replace a device's own reporting intervals"}, s.setDeviceIntervals)
}

func (s *Server) listDeviceModels(ctx context.Context, in *Paging) (listResponse[fleet.Model], error) {
	models, err := s.Fleet.ListModels(ctx)
	return paginateByIndex(models, *in), err
}

func (s *Server) getDeviceModel(ctx context.Context, in *idInput) (fleet.Model, error) {
	return s.Fleet.GetModel(ctx, in.ID)
}

// ReportingIntervals holds the expected time between a device's values, in seconds, for each
// measure.
type ReportingIntervals struct {
	SecondsByMeasure fleet.ReportingIntervals `json:"intervals,omitempty" doc:"In seconds, by measure."`
}

type modelSettings struct {
	PayloadProfile *profile.Profile `json:"profile,omitempty"`
	ReportingIntervals
}

func (s *Server) putDeviceModel(ctx context.Context, in *idBodyInput[modelSettings]) (fleet.Model, error) {
	m, err := s.Fleet.PutModel(ctx, fleet.Model{ID: in.ID, PayloadProfile: in.Body.PayloadProfile, ReportingIntervals: in.Body.SecondsByMeasure})
	return m, s.auditAndSyncIntervalChange(ctx, m.ReportingIntervals, err)
}

func (s *Server) deleteDeviceModel(ctx context.Context, in *idInput) error {
	return s.Fleet.DeleteModel(ctx, in.ID)
}

func (s *Server) getFleetIntervals(ctx context.Context, _ *noContent) (ReportingIntervals, error) {
	settings, err := s.Fleet.GetSettings(ctx)
	return ReportingIntervals{settings.ReportingIntervals}, err
}

func (s *Server) setFleetIntervals(ctx context.Context, in *jsonBody[ReportingIntervals]) (ReportingIntervals, error) {
	settings, err := s.Fleet.SetFleetIntervals(ctx, in.Body.SecondsByMeasure)
	return ReportingIntervals{settings.ReportingIntervals}, s.auditAndSyncIntervalChange(ctx, settings.ReportingIntervals, err)
}

func (s *Server) getDeviceIntervals(ctx context.Context, in *idInput) (ReportingIntervals, error) {
	d, err := s.Fleet.GetDevice(ctx, in.ID)
	return ReportingIntervals{d.ReportingIntervals}, err
}

func (s *Server) setDeviceIntervals(ctx context.Context, in *idBodyInput[ReportingIntervals]) (ReportingIntervals, error) {
	d, err := s.Fleet.SetDeviceIntervals(ctx, in.ID, in.Body.SecondsByMeasure)
	return ReportingIntervals{d.ReportingIntervals}, s.auditAndSyncIntervalChange(ctx, d.ReportingIntervals, err)
}

// auditAndSyncIntervalChange audits new reporting intervals, and returns changeErr, the result of
// saving them. If changeErr is nil, it first waits for the hubs and for the monitor, which uses the
// intervals to detect stale values.
func (s *Server) auditAndSyncIntervalChange(ctx context.Context, intervals fleet.ReportingIntervals, changeErr error) error {
	getRequestContext(ctx).auditEvent.Detail = truncateForAudit(fmt.Sprint("intervals ", map[string]int(intervals)))
	return s.waitForMonitorSync(ctx, s.waitForFleetSync(ctx, changeErr))
}
