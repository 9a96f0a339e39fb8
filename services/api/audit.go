package api

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

func (s *Server) addAuditRoutes() {
	addJSONRoute(s, route{operationID: "read-audit", methodAndPath: "GET /audit", requiredPermission: access.PermissionAdministerSite,
		summary: "List the audit log, newest first"}, s.listAuditEntries)
	addJSONRoute(s, route{operationID: "verify-audit", methodAndPath: "POST /audit/verify", requiredPermission: access.PermissionAdministerSite,
		summary: "Check that the audit log has not been altered or cut short"}, s.verifyAudit)
}

type auditQuery struct {
	PatientID string `query:"patient" maxLength:"500" doc:"Who looked at, or changed, the patient with this id."`
	Actor     string `query:"actor" maxLength:"500" doc:"What this user:ID, token:NAME, display:NAME, device:ID or feed:NAME did. The kind may be left out, and a user's full name will do."`
	Period
	Paging
}

func (s *Server) listAuditEntries(ctx context.Context, in *auditQuery) (listResponse[audit.Entry], error) {
	rc := getRequestContext(ctx)
	rc.recordPatientAccess(in.PatientID)
	rc.auditEvent.TargetResource = in.Actor
	rc.auditEvent.Detail = formatSpanForAudit(in.toSpan())
	actor, err := s.resolveAuditActor(ctx, strings.TrimSpace(in.Actor))
	if err != nil {
		return listResponse[audit.Entry]{}, err
	}
	q := audit.Query{Actor: actor, Span: in.toSpan(), PageCursor: in.Cursor.afterKey, Limit: in.Limit}
	if in.PatientID != "" {
		// An unknown id is an error, because an empty list would imply that no one accessed the
		// patient.
		p, err := s.Wards.GetPatient(ctx, in.PatientID)
		if apperr.NotFound.Is(err) {
			err = apperr.NotFound.New("audit_patient_not_found", "{reason}; give the id that a search shows, not a record number", err)
		}
		if err != nil {
			return listResponse[audit.Entry]{}, err
		}
		q.PatientID = p.ID
		q.PatientAliasIDs = p.ListOwnAndMergedIDs()
	}
	page, err := s.AuditLog.Find(ctx, q)
	return newListResponse(page, returnUnchanged), err
}

type auditVerifyRequest struct {
	ExternalCheckpoints []string `json:"checkpoints,omitempty" doc:"From earlier checks, process logs or other hosts. This host's own are always used."`
}

func (s *Server) verifyAudit(ctx context.Context, in *jsonBody[*auditVerifyRequest]) (audit.VerifyReport, error) {
	rc := getRequestContext(ctx)
	rc.disableTimeout()
	if in.Body == nil {
		in.Body = new(auditVerifyRequest)
	}
	given, parseErr := audit.ParseCheckpoints(strings.Join(in.Body.ExternalCheckpoints, " "))
	stored, readErr := s.ReadAuditCheckpoints()
	if err := errors.Join(parseErr, readErr); err != nil {
		return audit.VerifyReport{}, err
	}
	report, err := s.AuditLog.Verify(ctx, append(given, stored...))
	if len(report.Problems) > 0 {
		rc.auditEvent.Detail = report.Problems[0]
	}
	return report, err
}

// auditActorPrefixes lists the prefixes that give an actor's kind in the audit log, as in
// "user:ann".
var auditActorPrefixes = []string{"user:", "token:", "display:", "device:", "feed:"}

// resolveAuditActor returns the one audit log actor that actorFilter names, or "" if actorFilter is
// empty. It fails if there is no match or several, because an empty result would imply that the
// person did nothing.
func (s *Server) resolveAuditActor(ctx context.Context, actorFilter string) (string, error) {
	if actorFilter == "" {
		return "", nil
	}
	kinds, name := auditActorPrefixes, actorFilter
	if index := slices.IndexFunc(auditActorPrefixes, func(kind string) bool { return strings.HasPrefix(actorFilter, kind) }); index >= 0 {
		kinds = auditActorPrefixes[index : index+1]
		name = strings.TrimPrefix(actorFilter, kinds[0])
	}
	current := s.Access.FindAuditActors(name)
	if _, err := s.Fleet.GetDevice(ctx, name); err == nil {
		current = append(current, "device:"+name)
	} else if !apperr.NotFound.Is(err) {
		return "", err
	}
	var actors []string
	for _, kind := range kinds {
		// Search the audit log too, because a revoked token, an unpaired display or a feed is
		// recorded nowhere else.
		isLogged, err := s.AuditLog.HasActor(ctx, kind+name)
		if err != nil {
			return "", err
		}
		if isLogged {
			actors = append(actors, kind+name)
		}
		for _, actor := range current {
			if strings.HasPrefix(actor, kind) {
				actors = append(actors, actor)
			}
		}
	}
	slices.Sort(actors)
	actors = slices.Compact(actors)
	switch {
	case slices.Contains(actors, actorFilter):
		return actorFilter, nil
	case len(actors) == 1:
		return actors[0], nil
	case len(actors) == 0:
		return "", apperr.NotFound.New("actor_not_found", "no user, token, display, device or feed is called {actor:q}; check the spelling", actorFilter)
	}
	return "", apperr.Invalid.New("actor_ambiguous", "{actor:q} could be {candidates:or}; give one of those", actorFilter, actors)
}
