package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/api/csvexport"
)

func (s *Server) addReadingRoutes() {
	const need = access.PermissionReadPatients
	addJSONRoute(s, route{operationID: "list-patient-readings", methodAndPath: "GET /patients/{id}/readings", requiredPermission: need,
		summary: "List a patient's readings, through their links"}, s.listPatientReadings)
	addJSONRoute(s, route{operationID: "get-trend", methodAndPath: "GET /patients/{id}/trend", requiredPermission: need,
		summary: "Show each measure's minimum, maximum and mean over time"}, s.getTrend)
	addJSONRoute(s, route{operationID: "list-device-readings", methodAndPath: "GET /devices/{id}/readings", requiredPermission: need,
		summary: "List a device's readings, for the periods that you may see"}, s.listDeviceReadings)
	addRawRoute(s, route{operationID: "export-readings", methodAndPath: "GET /patients/{id}/export", requiredPermission: need,
		summary: "Download a patient's readings as CSV"}, s.exportReadings)
}

type historyQuery struct {
	PatientOrDeviceID string `path:"id"`
	Period
	SortOrder string     `query:"order" enum:"oldest,newest" default:"oldest" doc:"Which come first."`
	Limit     int        `query:"limit" minimum:"1" maximum:"10000" default:"10000"`
	Cursor    pageCursor `query:"cursor" doc:"The previous page's next."`
}

func (s *Server) readHistoryPage(ctx context.Context, sources []history.DeviceSpan, in *historyQuery) (store.Page[vitals.Reading], error) {
	return s.History.ReadPage(ctx, history.Query{
		DeviceSpans: sources, MeasurementSpan: in.toSpan(), NewestFirst: in.SortOrder == "newest", PageCursor: in.Cursor.afterKey, Limit: in.Limit,
		IncludeWithdrawn: true,
	})
}

func (s *Server) listPatientReadings(ctx context.Context, in *historyQuery) (listResponse[vitals.View], error) {
	sources, err := s.listPatientHistorySources(ctx, in.PatientOrDeviceID, in.toSpan())
	if err != nil {
		return listResponse[vitals.View]{}, err
	}
	page, err := s.readHistoryPage(ctx, sources, in)
	if err == nil {
		err = s.markHeldReadings(ctx, page.Items, func(vitals.Reading) string { return in.PatientOrDeviceID })
	}
	return newListResponse(page, vitals.Reading.ToAPIView), err
}

// listPatientHistorySources returns the devices and link periods that supply the readings of
// patientID in span.
func (s *Server) listPatientHistorySources(ctx context.Context, patientID string, span vitals.Span) ([]history.DeviceSpan, error) {
	links, err := s.loadPatientLinks(ctx, patientID, widenForClockSkew(span))
	sources := make([]history.DeviceSpan, len(links))
	for i, l := range links {
		sources[i] = history.DeviceSpan{Device: l.DeviceID, Span: l.Span()}
	}
	return sources, err
}

// widenForClockSkew returns span with its start moved back by vitals.MaxDeviceClockLead. A device's clock
// may be that far ahead, so a reading timed in span can belong to a link that ended before span.
func widenForClockSkew(span vitals.Span) vitals.Span {
	return vitals.Span{From: span.From.Add(-vitals.MaxDeviceClockLead), To: span.To}
}

type trendQuery struct {
	PatientID string       `path:"id"`
	From      optionalTime `query:"from" doc:"By default, a day before to."`
	To        optionalTime `query:"to" doc:"By default, now."`
	MaxPoints int          `query:"points" minimum:"1" maximum:"10000" default:"500" doc:"The most buckets to return for a measure."`
}

func (s *Server) getTrend(ctx context.Context, in *trendQuery) (history.Trend, error) {
	if err := (Period{From: in.From, To: in.To}).validate(); err != nil {
		return history.Trend{}, err
	}
	to := in.To.getOrDefault(vitals.Now().Add(vitals.MaxDeviceClockLead))
	span := vitals.Span{From: in.From.getOrDefault(to.Add(-24 * time.Hour)), To: to}
	sources, err := s.listPatientHistorySources(ctx, in.PatientID, span)
	if err != nil {
		return history.Trend{}, err
	}
	trend, err := s.History.ComputeTrend(ctx, sources, span, in.MaxPoints)
	if err != nil {
		return history.Trend{}, err
	}
	conflicts, err := s.ReadingHolds.ListConflictsOnPatientLinks(ctx, in.PatientID, span)
	for _, c := range conflicts {
		trend.MarkReadingHold(vitals.Span{From: c.HeldFrom, To: c.HeldUntil})
	}
	return trend, err
}

func (s *Server) listDeviceReadings(ctx context.Context, in *historyQuery) (listResponse[vitals.View], error) {
	periods, err := s.listAccessiblePeriods(ctx, in.PatientOrDeviceID, widenForClockSkew(in.toSpan()))
	if err != nil {
		return listResponse[vitals.View]{}, err
	}
	sources := make([]history.DeviceSpan, len(periods))
	for i, period := range periods {
		sources[i] = history.DeviceSpan{Device: in.PatientOrDeviceID, Span: period.span}
	}
	page, err := s.readHistoryPage(ctx, sources, in)
	page.Items = filterByPeriodsAndAuditPatients(getRequestContext(ctx), periods, page.Items, vitals.Reading.AttributionTime)
	if err == nil {
		err = s.markHeldReadings(ctx, page.Items, func(r vitals.Reading) string { return findAttributionPeriod(periods, r.AttributionTime()).patientID })
	}
	return newListResponse(page, vitals.Reading.ToAPIView), err
}

// exportFlushTimeout is how long an export waits for the queued readings to be stored.
const exportFlushTimeout = 10 * time.Second

var errQueuedReadingsNotStored = errors.New("readings may still be waiting to be stored, so the export could be incomplete")

// waitForQueuedReadingsStored returns nil once every reading acknowledged so far is in the history.
func (s *Server) waitForQueuedReadingsStored(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, exportFlushTimeout)
	defer cancel()
	if err := s.FlushStoreQueue(ctx); err != nil {
		return fmt.Errorf("%w: %w", errQueuedReadingsNotStored, err)
	}
	return nil
}

type exportQuery struct {
	PatientID string `path:"id"`
	Period
	TemperatureUnit string `query:"temperature" enum:"C,F" default:"C"`
}

func (s *Server) exportReadings(ctx context.Context, in *exportQuery) (*huma.StreamResponse, error) {
	getRequestContext(ctx).auditEvent.Detail = formatSpanForAudit(in.toSpan())
	p, err := s.Wards.GetPatient(ctx, in.PatientID)
	if err != nil {
		return nil, err
	}
	if err := s.waitForQueuedReadingsStored(ctx); err != nil {
		return nil, err
	}
	sources, err := s.listPatientHistorySources(ctx, p.ID, in.toSpan())
	layout := csvexport.ExportOptions{PatientMRN: p.MRN, ColumnMeasures: s.listExportColumns(ctx, sources, in.toSpan()), UseFahrenheit: in.TemperatureUnit == "F"}
	return &huma.StreamResponse{Body: func(hctx huma.Context) {
		hctx.SetHeader("Content-Type", "text/csv; charset=utf-8")
		hctx.SetHeader("Content-Disposition", `attachment; filename="readings-`+p.ID+`.csv"`)
		readings := s.History.IterateReadings(ctx, history.Query{DeviceSpans: sources, MeasurementSpan: in.toSpan()})
		if err := csvexport.WriteCSV(hctx.BodyWriter(), layout, s.ReadingHolds.OmitHeldReadings(ctx, p.ID, readings)); err != nil {
			s.Log.Warn("an export was cut short", "error", err)
			panic(http.ErrAbortHandler) // aborts the download, so that it cannot look complete
		}
	}}, err
}

// listExportColumns returns the measures that have a column in a CSV export. Optional measures and
// further channels come last, and only if sources have a value of them in span.
func (s *Server) listExportColumns(ctx context.Context, sources []history.DeviceSpan, span vitals.Span) []*vitals.MeasureDefinition {
	// The error is ignored: the export then fails at the same reading, and a value with no column is
	// written in the notes.
	trend, _ := s.History.ComputeTrend(ctx, sources, span, 1)
	return csvexport.SelectColumns(s.DeviceDirectory.GetCatalog(), func(measure string) bool { return len(trend.BucketsByMeasure[measure]) > 0 })
}
