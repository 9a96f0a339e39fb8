package api

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

func (s *Server) addWaveformRoutes() {
	const need = access.PermissionReadPatients
	addJSONRoute(s, route{operationID: "list-patient-waveforms", methodAndPath: "GET /patients/{id}/waveforms", requiredPermission: need,
		summary: "List a patient's waveforms as runs with no gap, through their links"}, s.listPatientWaveforms)
	addJSONRoute(s, route{operationID: "list-device-waveforms", methodAndPath: "GET /devices/{id}/waveforms", requiredPermission: need,
		summary: "List a device's waveforms, for the periods that you may see"}, s.listDeviceWaveforms)
	s.addWaveformExportRoute()
}

type waveformQuery struct {
	PatientOrDeviceID string `path:"id"`
	Period
	SignalNames []string   `query:"signal,explode" doc:"Only these signals. Repeat it, or separate names with commas."`
	MaxPoints   int        `query:"points" minimum:"1" maximum:"10000" doc:"Give each signal's minima and maxima in at most this many buckets, in place of its samples. The period is then a day up to now by default."`
	Cursor      pageCursor `query:"cursor" doc:"The previous page's next."`
}

func (in *waveformQuery) toHistoryQuery() wavehistory.Query {
	q := wavehistory.Query{Span: in.toSpan()}
	for _, list := range in.SignalNames {
		q.SignalNames = slices.AppendSeq(q.SignalNames, strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }))
	}
	if in.MaxPoints > 0 {
		q.Span.To = in.To.getOrDefault(vitals.Now().Add(vitals.MaxDeviceClockLead))
		q.Span.From = in.From.getOrDefault(q.Span.To.Add(-24 * time.Hour))
	}
	return q
}

// waveformRun is the JSON form of a waveform.Run or a wavehistory.OverviewRun.
type waveformRun struct {
	Device   string        `json:"device"`
	Name     string        `json:"name"`
	Start    waveform.Time `json:"time" format:"date-time" doc:"The first sample's, or the start of the first bucket, to the microsecond."`
	Rate     float64       `json:"rate" doc:"Samples, or buckets, a second."`
	Unit     string        `json:"unit"`
	Scale    float64       `json:"scale" doc:"A value is offset + scale × sample."`
	Offset   float64       `json:"offset"`
	Samples  []int32       `json:"samples,omitempty" nullable:"false" doc:"Absent with points."`
	Minima   []int32       `json:"minima,omitempty" nullable:"false" doc:"With points, each bucket's smallest sample."`
	Maxima   []int32       `json:"maxima,omitempty" nullable:"false" doc:"With points, each bucket's largest sample."`
	IsOnHold bool          `json:"held,omitempty" doc:"The samples may be another patient's."`
}

func newWaveformRun(run waveform.Run) waveformRun {
	return waveformRun{
		Device: run.Device, Name: run.Name, Start: run.Start, Rate: run.Rate, Unit: run.Unit, Scale: run.Scale, Offset: run.Offset,
		Samples: run.Samples, IsOnHold: run.IsOnHold,
	}
}

func newOverviewRun(run wavehistory.OverviewRun) waveformRun {
	view := newWaveformRun(waveform.Run{Device: run.Device, Segment: waveform.Segment{Signal: run.Signal, Start: run.Start}, IsOnHold: run.IsOnHold})
	view.Minima = run.Minima
	view.Maxima = run.Maxima
	return view
}

func (s *Server) listPatientWaveforms(ctx context.Context, in *waveformQuery) (listResponse[waveformRun], error) {
	q := in.toHistoryQuery()
	sources, err := s.listPatientWaveformSources(ctx, in.PatientOrDeviceID, q.Span)
	if err != nil {
		return listResponse[waveformRun]{}, err
	}
	return s.readWaveforms(ctx, sources, q, in)
}

// listPatientWaveformSources returns the sources of the samples of patientID in span, or a NotFound
// error if there is no such patient. The caller's route must have authorized access to patientID.
func (s *Server) listPatientWaveformSources(ctx context.Context, patientID string, span vitals.Span) ([]wavehistory.Source, error) {
	sources, err := s.Waveforms.ListPatientSources(ctx, patientID, span)
	if err == nil && len(sources) == 0 {
		_, err = s.Wards.GetPatient(ctx, patientID)
	}
	return sources, err
}

func (s *Server) listDeviceWaveforms(ctx context.Context, in *waveformQuery) (listResponse[waveformRun], error) {
	q := in.toHistoryQuery()
	periods, err := s.listAccessiblePeriods(ctx, in.PatientOrDeviceID, widenForClockSkew(q.Span))
	if err != nil {
		return listResponse[waveformRun]{}, err
	}
	sources := make([]wavehistory.Source, len(periods))
	for i, period := range periods {
		sources[i] = wavehistory.Source{Device: in.PatientOrDeviceID, PatientID: period.patientID, Span: period.span}
	}
	return s.readWaveforms(ctx, sources, q, in)
}

// readWaveforms returns a page or an overview of sources, and adds q's period and the patients whose
// samples it returns to the audit event.
func (s *Server) readWaveforms(ctx context.Context, sources []wavehistory.Source, q wavehistory.Query, in *waveformQuery) (listResponse[waveformRun], error) {
	rc := getRequestContext(ctx)
	rc.auditEvent.Detail = formatSpanForAudit(q.Span)
	auditPatients := func(patientIDs []string) {
		for _, patientID := range patientIDs {
			rc.recordPatientAccess(patientID)
		}
	}
	if in.MaxPoints > 0 {
		overview, err := s.Waveforms.ReadOverview(ctx, sources, q, in.MaxPoints)
		auditPatients(overview.PatientIDs)
		return newListResponse(store.Page[wavehistory.OverviewRun]{Items: overview.Runs}, newOverviewRun), err
	}
	firstWindowStart, err := strconv.ParseInt(cmp.Or(in.Cursor.afterKey, "0"), 10, 64)
	if err != nil {
		return listResponse[waveformRun]{}, apperr.Invalid.New("waveform_cursor_invalid", "cursor is not the next of a page of waveforms")
	}
	page, err := s.Waveforms.ReadPage(ctx, sources, q, vitals.Time(firstWindowStart))
	auditPatients(page.PatientIDs)
	result := store.Page[waveform.Run]{Items: page.Runs}
	if page.NextWindowStart != 0 {
		result.NextCursor = strconv.FormatInt(int64(page.NextWindowStart), 10)
	}
	return newListResponse(result, newWaveformRun), err
}
