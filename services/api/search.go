package api

import (
	"cmp"
	"context"
	"net/http"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
)

// These are the default page sizes of a patient search and of the full patient list. The search
// page is smaller, because a search runs at each keystroke.
const (
	defaultPatientSearchLimit = 100
	defaultPatientListLimit   = 1000
)

func (s *Server) addSearchRoutes() {
	addJSONRoute(s, route{operationID: "search-patients", methodAndPath: "GET /patients", requiredPermission: access.PermissionReadPatients,
		summary: "Find patients, or list them all"}, s.searchPatients)
	addJSONRoute(s, route{operationID: "list-breaches", methodAndPath: "GET /wards/{id}/breaches", requiredPermission: access.PermissionReadPatients,
		summary: "Find who on a ward had a value past a threshold"}, s.listBreaches)
	addJSONRoute(s, route{operationID: "get-search-index", methodAndPath: "GET /search/index", requiredPermission: access.PermissionAdministerSite, skipAudit: true,
		summary: "Show how the search index stands"}, s.newSearchIndexHandler(lookupapi.IndexStatusRequest{}))
	addJSONRoute(s, route{operationID: "reindex", methodAndPath: "POST /search/reindex", requiredPermission: access.PermissionAdministerSite, successStatus: http.StatusAccepted,
		summary: "Start to rebuild the search index"}, s.newSearchIndexHandler(lookupapi.IndexStatusRequest{ShouldStartRebuild: true}))
}

func (s *Server) newSearchIndexHandler(r lookupapi.IndexStatusRequest) func(context.Context, *noContent) (lookupapi.IndexStatus, error) {
	return func(ctx context.Context, _ *noContent) (lookupapi.IndexStatus, error) {
		return s.LookupClient.GetIndexStatus(ctx, r)
	}
}

type patientSearchQuery struct {
	SearchText string     `query:"q" doc:"Part of a name or record number, a birth date, a ward, a bed or a linked device."`
	WardID     string     `query:"ward" maxLength:"64" doc:"Only those who are on this ward now."`
	Limit      int        `query:"limit" minimum:"1" maximum:"10000" doc:"By default 100 with q, and 1000 without."`
	Cursor     pageCursor `query:"cursor" doc:"The previous page's next."`
}

func (s *Server) searchPatients(ctx context.Context, in *patientSearchQuery) (listResponse[patientView], error) {
	rc := getRequestContext(ctx)
	rc.auditEvent.Detail = truncateForAudit(in.SearchText)
	if err := rc.checkWardFilterAccess(in.WardID); err != nil {
		return listResponse[patientView]{}, err
	}
	limit := cmp.Or(in.Limit, defaultPatientSearchLimit)
	if in.SearchText == "" {
		limit = cmp.Or(in.Limit, defaultPatientListLimit)
	}
	page, err := s.LookupClient.SearchPatients(ctx, patientsearch.Query{
		SearchText: in.SearchText, CurrentWardID: in.WardID, AccessScope: rc.getAccessScope(), PageSize: limit, PageCursor: in.Cursor.afterKey,
	})
	if err == nil {
		err = rc.authorizeAndAuditPatients(page.Items...)
	}
	return newListResponse(page, newPatientView), err
}

func (rc *requestContext) getAccessScope() patientsearch.AccessScope {
	return patientsearch.AccessScope{IncludesAllWards: rc.CanAccessAllWards(), WardIDs: rc.AccessibleWards()}
}

// authorizeAndAuditPatients checks that the caller can access each patient's ward, and adds the
// patients and any use of emergency access to the audit event.
func (rc *requestContext) authorizeAndAuditPatients(patients ...ward.Patient) error {
	for _, p := range patients {
		if err := rc.checkWardAccess(p.LastWardID()); err != nil {
			return err
		}
		rc.recordPatientAccess(p.ID)
	}
	return nil
}
