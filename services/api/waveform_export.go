package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/services/api/fhir"
	"github.com/wardwire/wardwire/services/api/waveexport"
)

// holdFlushTimeout is how long a FHIR search waits until no hold is in the store queue. It is short,
// because the search occupies a slot that all history reads share.
const holdFlushTimeout = 3 * time.Second

func (s *Server) addWaveformExportRoute() {
	addRawRoute(s, route{operationID: "export-waveforms", methodAndPath: "GET /patients/{id}/waveforms/export", requiredPermission: access.PermissionReadPatients,
		summary: "Download a patient's waveforms as EDF+, or as a zip file of WFDB records"}, s.exportWaveforms)
}

type waveformExportQuery struct {
	PatientID string `path:"id"`
	Period
	SignalNames []string `query:"signal,explode" doc:"Only these signals. Repeat it, or separate names with commas."`
	Format      string   `query:"format" enum:"edf,wfdb" default:"edf"`
}

// iterateRunsNotOnHold returns the runs of sources that q selects, except those that may be another
// patient's. Each iteration reads the store again.
func (s *Server) iterateRunsNotOnHold(ctx context.Context, sources []wavehistory.Source, q wavehistory.Query) waveexport.RunIterator {
	return func(yield func(waveform.Run, error) bool) {
		for run, err := range s.Waveforms.IterateRuns(ctx, sources, q) {
			if !run.IsOnHold && !yield(run, err) {
				return
			}
		}
	}
}

// waitForQueuedWaveformsStored returns nil once every waveform acknowledged so far is in the history,
// and so are the holds on them, which travel in the store queue.
func (s *Server) waitForQueuedWaveformsStored(ctx context.Context) error {
	flushCtx, cancel := context.WithTimeout(ctx, exportFlushTimeout)
	defer cancel()
	if err := s.FlushWaveformQueue(flushCtx); err != nil {
		return fmt.Errorf("%w: %w", errQueuedReadingsNotStored, err)
	}
	return s.waitForQueuedReadingsStored(ctx)
}

func (s *Server) exportWaveforms(ctx context.Context, in *waveformExportQuery) (*huma.StreamResponse, error) {
	q := (&waveformQuery{Period: in.Period, SignalNames: in.SignalNames}).toHistoryQuery()
	getRequestContext(ctx).auditEvent.Detail = formatSpanForAudit(q.Span)
	p, err := s.Wards.GetPatient(ctx, in.PatientID)
	if err != nil {
		return nil, err
	}
	if err := s.waitForQueuedWaveformsStored(ctx); err != nil {
		return nil, err
	}
	sources, err := s.listPatientWaveformSources(ctx, p.ID, q.Span)
	if err != nil {
		return nil, err
	}
	runs := s.iterateRunsNotOnHold(ctx, sources, q)
	if in.Format == "wfdb" {
		return s.streamWaveformFile("application/zip", p.ID+".zip", func(w io.Writer) error { return waveexport.WriteWFDBZip(w, p.MRN, runs) }), waveexport.CheckNotEmpty(runs)
	}
	layout, err := waveexport.PlanEDF(runs)
	return s.streamWaveformFile("application/octet-stream", p.ID+".edf", func(w io.Writer) error { return layout.WriteEDF(w, p.MRN, runs) }), err
}

func (s *Server) streamWaveformFile(contentType, fileNameSuffix string, writeFile func(io.Writer) error) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(hctx huma.Context) {
		hctx.SetHeader("Content-Type", contentType)
		hctx.SetHeader("Content-Disposition", `attachment; filename="waveforms-`+fileNameSuffix+`"`)
		if err := writeFile(hctx.BodyWriter()); err != nil {
			s.Log.Warn("an export of waveforms was cut short", "error", err)
			panic(http.ErrAbortHandler) // aborts the download, so that it cannot look complete
		}
	}}
}

// findWaveformObservationPage returns one page of search's results, and the next page's cursor. An
// unknown patient has no waveforms, and is not an error.
func (s *Server) findWaveformObservationPage(ctx context.Context, search *fhir.WaveformSearch) ([]fhir.WaveformObservation, string, error) {
	var sources []wavehistory.Source
	p, err := s.resolveFHIRSubjectPatient(ctx, search.Subject)
	if err == nil {
		flushCtx, cancel := context.WithTimeout(ctx, holdFlushTimeout)
		defer cancel()
		err = s.waitForQueuedReadingsStored(flushCtx)
	}
	if err == nil {
		sources, err = s.listPatientWaveformSources(ctx, p.ID, search.Span)
	}
	if err != nil && !apperr.NotFound.Is(err) {
		return nil, "", err
	}
	return search.BuildPage(p.ID, s.iterateRunsNotOnHold(ctx, sources, wavehistory.Query{Span: search.Span, SignalNames: search.SignalNames}))
}

func (s *Server) searchFHIRWaveforms(ctx context.Context, search *fhir.ObservationSearch) (fhir.Bundle, error) {
	waveformSearch, err := search.ConvertToWaveformSearch()
	if err != nil {
		return fhir.Bundle{}, err
	}
	page, nextCursor, err := s.findWaveformObservationPage(ctx, waveformSearch)
	return newSearchBundle(ctx, s, page, nextCursor), err
}

func (s *Server) getFHIRWaveform(ctx context.Context, id string) (fhir.Resource, error) {
	search, err := fhir.NewWaveformIDSearch(id)
	if err != nil {
		return nil, err
	}
	page, _, err := s.findWaveformObservationPage(ctx, search)
	if err != nil {
		return nil, err
	}
	if len(page) == 0 {
		return nil, errObservationGone
	}
	page[0].ID = id // its patient may since have been merged into another
	return page[0], nil
}
