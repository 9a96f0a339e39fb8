package api

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/strips"
	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// displayStripAccessDuration is how long after an alert has ended a caller who may only view boards
// can still read its strip, so that an open strip does not vanish with its alert.
const displayStripAccessDuration = 2 * time.Minute

func (s *Server) addStripRoutes() {
	addJSONRoute(s, route{operationID: "get-alert-strip", methodAndPath: "GET /alerts/{id}/strip", requiredPermission: access.PermissionViewWardBoard,
		summary: "Show the waveforms around an alert"}, s.getAlertStrip)
	addJSONRoute(s, route{operationID: "list-strips", methodAndPath: "GET /patients/{id}/strips", requiredPermission: access.PermissionReadPatients,
		summary: "List a patient's saved strips, newest first"}, s.listStrips)
	addJSONRoute(s, route{operationID: "save-strip", methodAndPath: "POST /patients/{id}/strips", requiredPermission: access.PermissionClinicalActions,
		successStatus: http.StatusCreated, summary: "Keep a period of a patient's waveforms past their retention, with a note"}, s.saveStrip)
	addNoContentRoute(s, route{operationID: "delete-strip", methodAndPath: "DELETE /patients/{id}/strips/{strip}", requiredPermission: access.PermissionClinicalActions,
		summary: "Delete a saved strip"}, s.deleteStrip)
}

type alertStrip struct {
	Runs      []waveformRun `json:"items" nullable:"false" doc:"Oldest first."`
	From      vitals.Time   `json:"from"`
	To        vitals.Time   `json:"to"`
	EventTime vitals.Time   `json:"time" doc:"When the value that raised the alert, or last made it worse, was measured."`
	PatientID string        `json:"patient,omitempty" doc:"Whose the waveforms are, under the current links. Absent if they are no one's."`
}

func (s *Server) getAlertStrip(ctx context.Context, in *idInput) (alertStrip, error) {
	rc := getRequestContext(ctx)
	alert, err := s.findStoredOrOpenAlert(ctx, in.ID)
	if err != nil {
		return alertStrip{}, err
	}
	if alert.EndedAt != 0 && vitals.Now().Sub(alert.EndedAt) > displayStripAccessDuration && !rc.HasPermission(access.PermissionReadPatients) {
		return alertStrip{}, errForbidden
	}
	span := strips.GetAlertSpan(alert)
	patientID, err := s.Strips.FindAlertPatientID(ctx, alert)
	if err != nil {
		return alertStrip{}, err
	}
	sources, err := s.listAlertStripSources(ctx, alert, patientID, span)
	if err != nil {
		return alertStrip{}, err
	}
	runs, err := s.Waveforms.ReadRuns(ctx, sources, wavehistory.Query{Span: span})
	_, eventTime := alert.GetEventSource()
	return alertStrip{Runs: newListResponse(store.Page[waveform.Run]{Items: runs}, newWaveformRun).Items, From: span.From, To: span.To, EventTime: eventTime, PatientID: patientID}, err
}

// listAlertStripSources authorizes, audits and returns the sources of the strip of alert: the
// devices of patientID or, if that is "", the alert's device while it had no link.
func (s *Server) listAlertStripSources(ctx context.Context, alert alerts.Alert, patientID string, span vitals.Span) ([]wavehistory.Source, error) {
	rc := getRequestContext(ctx)
	if patientID != "" {
		if err := s.checkPatientAccess(ctx, patientID); err != nil {
			return nil, err
		}
		rc.recordPatientAccess(patientID)
		return s.Waveforms.ListPatientSources(ctx, patientID, span)
	}
	if err := rc.checkWardAccess(alert.WardID); err != nil {
		return nil, err
	}
	links, err := s.Wards.ListDeviceLinks(ctx, alert.DeviceID, span)
	var sources []wavehistory.Source
	for _, link := range links {
		sources = append(sources, wavehistory.Source{Device: alert.DeviceID, Span: vitals.Span{From: span.From, To: link.StartTime}})
		span.From = link.Span().To
	}
	sources = append(sources, wavehistory.Source{Device: alert.DeviceID, Span: span})
	return slices.DeleteFunc(sources, func(source wavehistory.Source) bool { return source.Span.IsEmpty() }), err
}

// findStoredOrOpenAlert returns the alert with this id. A new alert reaches a board before it reaches
// the store, so one that is not stored is requested from the monitor.
func (s *Server) findStoredOrOpenAlert(ctx context.Context, id string) (alerts.Alert, error) {
	alert, err := s.Alerts.GetStoredAlert(ctx, id)
	if !errors.Is(err, store.ErrNotFound) {
		return alert, err
	}
	query := monitorapi.AlertQuery{Limit: 10_000}
	if rc := getRequestContext(ctx); !rc.CanAccessAllWards() {
		query.WardIDs = rc.AccessibleWards()
	}
	open, err := s.Monitor.ListOpenAlerts(ctx, query)
	if err != nil {
		return alert, err
	}
	if index := slices.IndexFunc(open, func(a alerts.Alert) bool { return a.ID == id }); index >= 0 {
		return open[index], nil
	}
	return alert, apperr.NotFound.New("not_found", "there is no {resource} {id:.80q}", "alert", id)
}

func (s *Server) listStrips(ctx context.Context, in *periodIDInput) (listResponse[strips.Strip], error) {
	if _, err := s.Wards.GetPatient(ctx, in.ID); err != nil {
		return listResponse[strips.Strip]{}, err
	}
	found, err := s.Strips.ListPatientStrips(ctx, in.ID, in.toSpan())
	return newListResponse(paginateByKey(found, strips.Strip.NewestFirstSortKey, in.Paging), returnUnchanged), err
}

type saveStripRequest struct {
	From optionalTime `json:"from"`
	To   optionalTime `json:"to" doc:"At most two minutes after from."`
	Note string       `json:"note" required:"false" maxLength:"1000"`
}

func (s *Server) saveStrip(ctx context.Context, in *idBodyInput[saveStripRequest]) (strips.Strip, error) {
	rc := getRequestContext(ctx)
	span := Period{From: in.Body.From, To: in.Body.To}.toSpan()
	rc.auditEvent.Detail = formatSpanForAudit(span)
	if err := strips.ValidateSpan(span); err != nil {
		return strips.Strip{}, err
	}
	sources, err := s.listPatientWaveformSources(ctx, in.ID, span)
	if err != nil {
		return strips.Strip{}, err
	}
	runs, err := s.Waveforms.ReadRuns(ctx, sources, wavehistory.Query{Span: span})
	if err != nil {
		return strips.Strip{}, err
	}
	if len(runs) == 0 {
		return strips.Strip{}, apperr.Conflict.New("strip_has_no_samples", "the patient has no stored waveforms in that period")
	}
	deviceID, anchorTime := chooseStripAnchor(runs, sources)
	strip, err := s.Strips.SaveStrip(ctx, strips.Strip{
		From: span.From, To: span.To, Note: in.Body.Note, SavedBy: rc.Name,
		DeviceID: deviceID, AnchorTime: anchorTime,
	})
	rc.auditEvent.TargetResource = strip.ID
	return strip, err
}

// chooseStripAnchor returns the device and the time whose link decides the patient of a strip of
// runs, which were read from sources. It prefers the ECG, which a note most often describes.
func chooseStripAnchor(runs []waveform.Run, sources []wavehistory.Source) (deviceID string, anchorTime vitals.Time) {
	run := runs[max(0, slices.IndexFunc(runs, func(run waveform.Run) bool { return strings.HasPrefix(run.Name, "ecg") }))]
	sampleTime := run.GetSampleTime(len(run.Samples) / 2).ToMillis()
	// A fast clock's samples can be timed after the end of their link, or after now.
	for _, source := range sources {
		if source.Device == run.Device && source.Span.From <= sampleTime {
			anchorTime = max(anchorTime, min(sampleTime, source.Span.To-1, vitals.Now()))
		}
	}
	return run.Device, anchorTime
}

type patientStripInput struct {
	PatientID string `path:"id"`
	StripID   string `path:"strip"`
}

func (s *Server) deleteStrip(ctx context.Context, in *patientStripInput) error {
	getRequestContext(ctx).auditEvent.TargetResource = truncateForAudit(in.StripID)
	return s.Strips.DeleteStrip(ctx, in.PatientID, truncateForAudit(in.StripID))
}
