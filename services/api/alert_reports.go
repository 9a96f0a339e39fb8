package api

import (
	"context"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alarmload"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/api/csvexport"
)

const (
	defaultRecentPeriodLength = 7 * 24 * time.Hour
	// maxBedsInJSONReport is the number of noisiest beds in a JSON report. The CSV file has them all.
	maxBedsInJSONReport = 20
)

func (s *Server) addAlertReportRoutes() {
	addJSONRoute(s, route{operationID: "get-alert-report", methodAndPath: "GET /reports/alerts", requiredPermission: access.PermissionReadPatients,
		summary: "Count the alerts of a ward or the site, and how they were answered"}, s.getAlertReport)
	addRawRoute(s, route{operationID: "export-alert-report", methodAndPath: "GET /reports/alerts/export", requiredPermission: access.PermissionReadPatients,
		summary: "Download an alert report as CSV"}, s.exportAlertReport)
	s.addLimitReplayRoute()
}

// RecentPeriod holds from and to query parameters that select a past period.
type RecentPeriod struct {
	From optionalTime `query:"from" doc:"The first instant included. By default, a week before to."`
	To   optionalTime `query:"to" doc:"The first instant left out. By default, and at the latest, now."`
}

func (p RecentPeriod) toSpan() (vitals.Span, error) {
	to := min(p.To.getOrDefault(vitals.Forever), vitals.Now()+1)
	from := min(p.From.getOrDefault(to.Add(-defaultRecentPeriodLength)), to)
	return vitals.Span{From: from, To: to}, Period(p).validate()
}

type alertReportQuery struct {
	WardID string `query:"ward" doc:"By default, every ward that you may see."`
	RecentPeriod
}

func (s *Server) getAlertReport(ctx context.Context, in *alertReportQuery) (alarmload.Report, error) {
	report, err := s.buildAlertReport(ctx, in)
	report.ByBed = report.ByBed[:min(len(report.ByBed), maxBedsInJSONReport)]
	return report, err
}

type csvFileResponse struct {
	ContentType        string `header:"Content-Type"`
	ContentDisposition string `header:"Content-Disposition"`
	Body               []byte
}

func (s *Server) exportAlertReport(ctx context.Context, in *alertReportQuery) (*csvFileResponse, error) {
	report, err := s.buildAlertReport(ctx, in)
	if err != nil {
		return nil, err
	}
	file, err := csvexport.FormatAlertReport(report)
	return &csvFileResponse{ContentType: "text/csv; charset=utf-8", ContentDisposition: `attachment; filename="alert-report.csv"`, Body: file}, err
}

func (s *Server) buildAlertReport(ctx context.Context, in *alertReportQuery) (alarmload.Report, error) {
	wardIDs, err := s.selectReportWards(ctx, in.WardID)
	if err != nil {
		return alarmload.Report{}, err
	}
	span, err := in.toSpan()
	if err != nil {
		return alarmload.Report{}, err
	}
	getRequestContext(ctx).auditEvent.Detail = formatSpanForAudit(span)
	return s.AlarmLoad.BuildReport(ctx, wardIDs, span)
}

// selectReportWards returns requestedWardID, or, if that is "", each ward that the caller can access.
// For a caller with access to all wards, those include "", the ward of devices that have none.
func (s *Server) selectReportWards(ctx context.Context, requestedWardID string) ([]string, error) {
	rc := getRequestContext(ctx)
	if err := rc.checkWardFilterAccess(requestedWardID); err != nil {
		return nil, err
	}
	if requestedWardID != "" {
		_, err := s.findWard(ctx, requestedWardID)
		return []string{requestedWardID}, err
	}
	wardIDs := []string{""}
	for _, w := range s.Census.Wards.All() {
		wardIDs = append(wardIDs, w.ID)
	}
	slices.Sort(wardIDs)
	return slices.DeleteFunc(wardIDs, func(id string) bool { return rc.checkWardAccess(id) != nil }), nil
}
