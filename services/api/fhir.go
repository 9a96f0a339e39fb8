package api

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/services/api/fhir"
)

const fhirPrefix = "/fhir"

func (s *Server) addFHIRRoutes() {
	const need = access.PermissionReadPatients
	addFHIRRoute(s, route{operationID: "fhir-metadata", methodAndPath: "GET /metadata", isPublic: true, skipAudit: true}, s.getFHIRMetadata)
	addFHIRRoute(s, route{operationID: "fhir-search-patients", methodAndPath: "GET /Patient", requiredPermission: need}, s.searchFHIRPatients)
	addFHIRRoute(s, route{operationID: "fhir-read-patient", methodAndPath: "GET /Patient/{id}", requiredPermission: need}, s.getFHIRPatient)
	addFHIRRoute(s, route{operationID: "fhir-search-devices", methodAndPath: "GET /Device", requiredPermission: access.PermissionReadDevices}, s.searchFHIRDevices)
	addFHIRRoute(s, route{operationID: "fhir-read-device", methodAndPath: "GET /Device/{id}", requiredPermission: access.PermissionReadDevices}, s.getFHIRDevice)
	addFHIRRoute(s, route{operationID: "fhir-search-observations", methodAndPath: "GET /Observation", requiredPermission: need}, s.searchFHIRObservations)
	addFHIRRoute(s, route{operationID: "fhir-last-observations", methodAndPath: "GET /Observation/$lastn", requiredPermission: need}, s.listLatestFHIRObservations)
	addFHIRRoute(s, route{operationID: "fhir-read-observation", methodAndPath: "GET /Observation/{id}", requiredPermission: need}, s.getFHIRObservation)
}

// A fhirResponse has a body that is already encoded, because FHIR's media type does not go through
// content negotiation.
type fhirResponse struct {
	ContentType string `header:"Content-Type"`
	Body        []byte
}

func addFHIRRoute[I, O any](s *Server, r route, handler func(context.Context, *I) (O, error)) {
	r.isFHIR = true
	addRawRoute(s, r, func(ctx context.Context, in *I) (*fhirResponse, error) {
		resource, err := handler(ctx, in)
		if err != nil {
			return nil, err
		}
		encoded, err := json.Marshal(resource)
		return &fhirResponse{ContentType: fhir.MediaType, Body: encoded}, err
	})
}

func (s *Server) buildFHIRBaseURL(ctx context.Context) string {
	base := s.buildExternalURL(getRequestContext(ctx), fhirPrefix, "")
	return base.String()
}

// auditAndGetRawQuery returns the request's raw query, and copies it to the audit event's Detail.
func auditAndGetRawQuery(ctx context.Context) string {
	rc := getRequestContext(ctx)
	rc.auditEvent.Detail = truncateForAudit(rc.request.URL.RawQuery)
	return rc.request.URL.RawQuery
}

func newSearchBundle[R fhir.Resource](ctx context.Context, s *Server, resources []R, nextCursor string) fhir.Bundle {
	requestURL := getRequestContext(ctx).request.URL
	return fhir.NewBundle(s.buildFHIRBaseURL(ctx), s.buildExternalURL(getRequestContext(ctx), requestURL.Path, requestURL.RawQuery), resources, nextCursor)
}

func (s *Server) getFHIRMetadata(ctx context.Context, _ *noContent) (any, error) {
	return fhir.BuildCapabilityStatement(s.buildFHIRBaseURL(ctx), s.SoftwareVersion), nil
}

// resolveFHIRSubjectPatient returns the patient that subject identifies by id or record number, if the caller
// may access them.
func (s *Server) resolveFHIRSubjectPatient(ctx context.Context, subject fhir.SearchSubject) (p ward.Patient, err error) {
	if subject.PatientID != "" {
		p, err = s.Wards.GetPatient(ctx, subject.PatientID)
	} else if number, isSiteSystem := subject.ParseMRN(s.MRNSystem); isSiteSystem {
		p, err = s.Wards.GetPatientByMRN(ctx, number)
	} else {
		err = apperr.NotFound.New("wrong_mrn_system", "record numbers here are of the system {system}", s.MRNSystem)
	}
	rc := getRequestContext(ctx)
	switch {
	case !rc.HasPermission(access.PermissionReadPatients):
		return ward.Patient{}, errForbidden
	case err != nil:
		return ward.Patient{}, err
	case subject.PatientID == "" && !rc.CanAccessWard(p.LastWardID()): // as in a search, do not reveal that another ward's patient exists
		return ward.Patient{}, apperr.NotFound.New("fhir_mrn_not_found", "no patient has that record number")
	}
	rc.recordPatientAccess(p.ID)
	return p, rc.checkWardAccess(p.LastWardID())
}

// findReadingsForFHIRSearch returns the id of search's patient, and their matching readings, except
// those held because they may be another patient's. An unknown patient has no readings, and is not
// an error.
func (s *Server) findReadingsForFHIRSearch(ctx context.Context, search *fhir.ObservationSearch) (patient string, readings fhir.ReadingIterator, err error) {
	var sources []history.DeviceSpan
	p, err := s.resolveFHIRSubjectPatient(ctx, search.Subject)
	if err == nil {
		sources, err = s.listPatientHistorySources(ctx, p.ID, search.Span)
	}
	if err != nil && !apperr.NotFound.Is(err) {
		return "", nil, err
	}
	readings = s.History.IterateReadings(ctx, history.Query{DeviceSpans: sources, MeasurementSpan: search.Span, NewestFirst: !search.OldestFirst, NeedsMeasure: search.NeedsMeasure})
	return p.ID, s.ReadingHolds.OmitHeldReadings(ctx, p.ID, readings), nil
}

func (s *Server) findObservationPage(ctx context.Context, search *fhir.ObservationSearch, err error) ([]fhir.Observation, string, error) {
	if err != nil {
		return nil, "", err
	}
	patient, readings, err := s.findReadingsForFHIRSearch(ctx, search)
	if err != nil {
		return nil, "", err
	}
	return search.BuildPage(patient, readings)
}

func (s *Server) searchFHIRObservations(ctx context.Context, _ *noContent) (fhir.Bundle, error) {
	search, err := fhir.ParseObservationSearch(auditAndGetRawQuery(ctx), s.DeviceDirectory.GetCatalog())
	if err == nil && search.SelectsWaveforms() {
		return s.searchFHIRWaveforms(ctx, search)
	}
	page, next, err := s.findObservationPage(ctx, search, err)
	return newSearchBundle(ctx, s, page, next), err
}

var errObservationGone = apperr.NotFound.New("observation_gone", "there is no such Observation; it may have been corrected, withdrawn, held or moved to another patient")

func (s *Server) getFHIRObservation(ctx context.Context, in *idInput) (fhir.Resource, error) {
	if fhir.IsWaveformObservationID(in.ID) {
		return s.getFHIRWaveform(ctx, in.ID)
	}
	search, err := fhir.NewObservationIDSearch(in.ID, s.DeviceDirectory.GetCatalog())
	page, _, err := s.findObservationPage(ctx, search, err)
	if len(page) == 0 {
		return nil, cmp.Or[error](err, errObservationGone)
	}
	page[0].ID = in.ID // its patient may since have been merged into another
	return page[0], err
}

func (s *Server) listLatestFHIRObservations(ctx context.Context, _ *noContent) (fhir.Bundle, error) {
	search, err := fhir.ParseLastNQuery(auditAndGetRawQuery(ctx), s.DeviceDirectory.GetCatalog())
	if err != nil {
		return fhir.Bundle{}, err
	}
	patient, readings, err := s.findReadingsForFHIRSearch(ctx, search)
	if err != nil {
		return fhir.Bundle{}, err
	}
	last, err := search.SelectLastN(patient, readings)
	return newSearchBundle(ctx, s, last, ""), err
}
