package api

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/api/fhir"
)

func (s *Server) getFHIRPatient(ctx context.Context, in *idInput) (fhir.Patient, error) {
	p, err := s.resolveFHIRSubjectPatient(ctx, fhir.SearchSubject{PatientID: in.ID})
	return fhir.NewPatient(p, s.MRNSystem), err
}

func (s *Server) searchFHIRPatients(ctx context.Context, _ *noContent) (fhir.Bundle, error) {
	search, err := fhir.ParsePatientSearch(auditAndGetRawQuery(ctx), s.MRNSystem)
	if err != nil {
		return fhir.Bundle{}, err
	}
	paging, err := convertFromFHIRPaging(search.Paging)
	if err != nil {
		return fhir.Bundle{}, err
	}
	rc, getID := getRequestContext(ctx), func(p ward.Patient) string { return p.ID }
	var page store.Page[ward.Patient]
	switch {
	case search.PatientIDs != nil:
		page, err = loadItemsAndPaginate(ctx, search.PatientIDs, s.Wards.GetPatient, getID, paging)
	case search.MRNs != nil:
		page, err = loadItemsAndPaginate(ctx, search.MRNs, s.Wards.GetPatientByMRN, getID, paging)
	default:
		page, err = s.LookupClient.SearchPatients(ctx, patientsearch.Query{SearchText: search.SearchText, AccessScope: rc.getAccessScope(), PageSize: paging.Limit, PageCursor: paging.Cursor.afterKey})
	}
	if err != nil {
		return fhir.Bundle{}, err
	}
	page.Items = slices.DeleteFunc(page.Items, func(p ward.Patient) bool { return !rc.CanAccessWard(p.LastWardID()) || !search.Matches(p) })
	found := newListResponse(page, func(p ward.Patient) fhir.Patient { return fhir.NewPatient(p, s.MRNSystem) })
	return newSearchBundle(ctx, s, found.Items, found.NextCursor), rc.authorizeAndAuditPatients(page.Items...)
}

func (s *Server) getFHIRDevice(ctx context.Context, in *idInput) (fhir.Device, error) {
	d, err := s.findDeviceByResourceID(ctx, in.ID)
	return s.newFHIRDevice(ctx, d), err
}

func (s *Server) searchFHIRDevices(ctx context.Context, _ *noContent) (fhir.Bundle, error) {
	search, err := fhir.ParseDeviceSearch(auditAndGetRawQuery(ctx))
	if err != nil {
		return fhir.Bundle{}, err
	}
	paging, err := convertFromFHIRPaging(search.Paging)
	if err != nil {
		return fhir.Bundle{}, err
	}
	if search.Subject != (fhir.SearchSubject{}) {
		p, err := s.resolveFHIRSubjectPatient(ctx, search.Subject)
		if err != nil && !apperr.NotFound.Is(err) {
			return fhir.Bundle{}, err
		}
		search.ResourceIDs = []string{}
		for _, l := range filterActiveLinks(s.Census.ListPatientLinks(p.ID)) {
			search.ResourceIDs = append(search.ResourceIDs, fhir.EncodeDeviceID(l.DeviceID))
		}
	}
	var page store.Page[fleet.Device]
	if search.ResourceIDs != nil {
		page, err = loadItemsAndPaginate(ctx, search.ResourceIDs, s.findDeviceByResourceID, func(d fleet.Device) string { return d.ID }, paging)
	} else {
		page, err = s.Fleet.ListDevices(ctx, paging.Cursor.afterKey, paging.Limit)
	}
	page.Items = slices.DeleteFunc(page.Items, func(d fleet.Device) bool { return !search.Matches(d) })
	found := newListResponse(page, func(d fleet.Device) fhir.Device { return s.newFHIRDevice(ctx, d) })
	return newSearchBundle(ctx, s, found.Items, found.NextCursor), err
}

// findDeviceByResourceID returns the device with the FHIR id resourceID, or a NotFound error.
func (s *Server) findDeviceByResourceID(ctx context.Context, resourceID string) (fleet.Device, error) {
	device, isComplete := fhir.DecodeDeviceID(resourceID)
	if isComplete {
		return s.Fleet.GetDevice(ctx, device)
	}
	for after := device; strings.HasPrefix(after, device); {
		page, err := s.Fleet.ListDevices(ctx, after, 1000)
		if err != nil {
			return fleet.Device{}, err
		}
		if i := slices.IndexFunc(page.Items, func(d fleet.Device) bool { return fhir.EncodeDeviceID(d.ID) == resourceID }); i >= 0 {
			return page.Items[i], nil
		}
		after = page.NextCursor
		if page.NextCursor == "" {
			break
		}
	}
	return fleet.Device{}, apperr.NotFound.New("fhir_device_not_found", "there is no such Device")
}

// newFHIRDevice returns d as a FHIR Device. It includes the linked patient only if the caller
// may access that patient.
func (s *Server) newFHIRDevice(ctx context.Context, d fleet.Device) fhir.Device {
	rc := getRequestContext(ctx)
	for _, l := range filterActiveLinks(s.Census.ListDeviceLinks(d.ID)) {
		if rc.HasPermission(access.PermissionReadPatients) && s.checkPatientAccess(ctx, l.PatientID) == nil {
			rc.recordPatientAccess(l.PatientID)
			return fhir.NewDevice(d, l.PatientID)
		}
	}
	return fhir.NewDevice(d, "")
}

func filterActiveLinks(links []ward.Link) []ward.Link {
	now := vitals.Now()
	return slices.DeleteFunc(links, func(l ward.Link) bool { return !l.Span().Contains(now) })
}

func convertFromFHIRPaging(p fhir.Paging) (Paging, error) {
	paging := Paging{Limit: p.PageSize}
	if err := paging.Cursor.UnmarshalText([]byte(p.Cursor)); err != nil {
		return Paging{}, apperr.Invalid.New("invalid_next_link", "follow the bundle's next link unchanged")
	}
	return paging, nil
}

// loadItemsAndPaginate calls get for each of keys, and returns the page that p selects from the
// distinct items that exist, ordered by getID.
func loadItemsAndPaginate[T any](ctx context.Context, keys []string, get func(context.Context, string) (T, error), getID func(T) string, p Paging) (store.Page[T], error) {
	found := map[string]T{}
	for _, key := range keys {
		if item, err := get(ctx, key); err == nil {
			found[getID(item)] = item
		} else if !apperr.NotFound.Is(err) {
			return store.Page[T]{}, err
		}
	}
	return paginateByKey(slices.Collect(maps.Values(found)), getID, p), nil
}
