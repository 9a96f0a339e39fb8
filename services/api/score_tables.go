package api

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/scores"
)

func (s *Server) addScoreTableRoutes() {
	const read, manage = access.PermissionReadOwnSession, access.PermissionAdministerSite
	addJSONRoute(s, route{operationID: "list-score-tables", methodAndPath: "GET /score-tables", requiredPermission: read, skipAudit: true,
		summary: "List the built-in early-warning scores and the site's own"}, s.listScoreTables)
	addJSONRoute(s, route{operationID: "get-score-table", methodAndPath: "GET /score-tables/{id}", requiredPermission: read, skipAudit: true,
		summary: "Show the bands and levels of an early-warning score"}, s.getScoreTable)
	addJSONRoute(s, route{operationID: "put-score-table", methodAndPath: "PUT /score-tables/{id}", requiredPermission: manage,
		summary: "Create or replace an early-warning score of the site's own"}, s.putScoreTable)
	addNoContentRoute(s, route{operationID: "delete-score-table", methodAndPath: "DELETE /score-tables/{id}", requiredPermission: manage,
		summary: "Delete an early-warning score that no ward or patient has"}, s.deleteScoreTable)
}

func (s *Server) listScoreTables(ctx context.Context, in *Paging) (listResponse[scores.Table], error) {
	tables, err := s.Alerts.ListScoreTables(ctx)
	return paginateByIndex(tables, *in), err
}

func (s *Server) getScoreTable(ctx context.Context, in *idInput) (scores.Table, error) {
	return s.Alerts.GetScoreTable(ctx, in.ID)
}

func (s *Server) putScoreTable(ctx context.Context, in *idBodyInput[scores.Definition]) (scores.Table, error) {
	auditLimitsAndGetCallerName(ctx, in.Body)
	table, err := s.Alerts.PutScoreTable(ctx, in.ID, in.Body)
	return table, s.waitForMonitorSync(ctx, err)
}

func (s *Server) deleteScoreTable(ctx context.Context, in *idInput) error {
	return s.Alerts.DeleteScoreTable(ctx, in.ID)
}
