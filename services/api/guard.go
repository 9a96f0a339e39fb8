package api

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/truncate"
)

// These timeouts limit a read handler and a mutating handler, unless the handler calls
// disableTimeout. They do not apply to a stream or download that the handler returns.
const (
	readHandlerTimeout  = 30 * time.Second
	writeHandlerTimeout = 2 * time.Minute
)

var (
	errForbidden      = apperr.Forbidden.New("permission_denied", "your role or wards do not allow this")
	errCrossOrigin    = apperr.Forbidden.New("cross_origin_request", "requests from other sites' pages are refused")
	errHandlerTimeout = errors.New("the handler ran out of time")
)

// A requestContext holds one request's caller and audit event. A handler adds to auditEvent any
// details that are not in the path.
type requestContext struct {
	access.Caller
	credentialSecret string
	request          *http.Request
	pathID           string // the {id} in the path, if any
	timeoutTimer     *time.Timer

	auditEvent          audit.Event     // its Patients are those not yet written to the log
	accessedPatients    map[string]bool // the patients passed to recordPatientAccess
	attemptedUserID     string          // the account named in a sign-in attempt
	isBegunEventAudited bool            // an event with outcome "begun" was recorded
	isOutcomeAudited    bool
}

type requestContextKey struct{}

func getRequestContext(ctx context.Context) *requestContext {
	return ctx.Value(requestContextKey{}).(*requestContext)
}

// disableTimeout removes the time limit from a handler whose duration grows with the site's size.
func (rc *requestContext) disableTimeout() { rc.timeoutTimer.Stop() }

// newAuthAuditMiddleware returns the middleware that authorizes, audits and limits requests to r,
// before their parameters and body are parsed.
func (s *Server) newAuthAuditMiddleware(r route) func(huma.Context, func(huma.Context)) {
	timeout := readHandlerTimeout
	if r.isMutation() {
		timeout = writeHandlerTimeout
	}
	return func(hctx huma.Context, next func(huma.Context)) {
		request, w := humachi.Unwrap(hctx)
		rc := &requestContext{credentialSecret: getBearerTokenOrCookie(request), request: request, pathID: hctx.Param("id")}
		rc.auditEvent = audit.Event{Action: r.operationID, ClientAddress: s.getClientAddress(request)}
		ctx, cancel := context.WithCancelCause(context.WithValue(hctx.Context(), requestContextKey{}, rc))
		defer cancel(nil)
		rc.timeoutTimer = time.AfterFunc(timeout, func() { cancel(errHandlerTimeout) })
		defer s.writeRemainingAuditEvents(ctx, r)

		if err := s.authorizeRequest(ctx, rc, r, rc.pathID); err != nil {
			writeProblem(w, s.writeAuditEvent(ctx, r, err))
			return
		}
		if r.needsAuditBeforeHandler() {
			startEvent := rc.auditEvent
			startEvent.Outcome = audit.OutcomeBegun
			s.AuditRecorder.RecordOrBuffer(ctx, startEvent)
			rc.isBegunEventAudited = true
		}
		rc.timeoutTimer.Stop() // waiting for the read limiter has its own timeout
		release, err := s.readLimiter.acquire(ctx, rc.ID, r)
		rc.timeoutTimer.Reset(timeout)
		if err == nil {
			defer release()
		}
		if err == nil && r.getRequestClass() == downloadRequestClass {
			err = s.authorizeRequest(ctx, rc, r, rc.pathID) // the caller may have lost access while queued
		}
		if err == nil {
			err = r.checkBodyLimits(request, hctx.Operation().RequestBody)
		}
		if err != nil {
			writeProblem(w, s.writeAuditEvent(ctx, r, err))
			return
		}
		next(huma.WithContext(hctx, ctx))
	}
}

// needsAuditBeforeHandler reports whether a request to r is audited before its handler runs as well
// as after, so that a crash in between leaves a record. A sign-in has no effect until its response,
// and renewing, locking or ending a session must not wait for the log.
func (r route) needsAuditBeforeHandler() bool {
	return r.isMutation() && !r.isPublic && !r.skipAudit && r.operationID != "sign-out" && r.operationID != "lock-session"
}

func (s *Server) authorizeRequest(ctx context.Context, rc *requestContext, r route, pathID string) error {
	switch {
	case r.hasCollectionItemPrefix("patients"):
		rc.recordPatientAccess(truncateForAudit(pathID))
	case r.hasCollectionItemPrefix("wards"):
		rc.auditEvent.WardID = truncateForAudit(pathID)
	default:
		rc.auditEvent.TargetResource = truncateForAudit(pathID)
	}
	var authErr error
	if !r.isPublic {
		authErr = s.authenticateCaller(ctx, rc, rc.credentialSecret)
	}
	switch {
	case crossOriginProtection.Check(rc.request) != nil:
		rc.auditEvent.Detail = "asked for by another site's page"
		return errCrossOrigin
	case r.isPublic || authErr != nil:
		return authErr
	case !rc.HasPermission(r.requiredPermission):
		return errForbidden
	case r.hasCollectionItemPrefix("patients"):
		return s.checkPatientAccess(ctx, pathID)
	case r.hasCollectionItemPrefix("wards") && r.requiredPermission != access.PermissionEmergencyAccess:
		return rc.checkWardAccess(pathID)
	}
	return nil
}

// authenticateCaller verifies secret, a bearer token or session cookie, and sets rc's Caller and
// audit actor. An empty secret gives access.ErrUnauthenticated.
func (s *Server) authenticateCaller(ctx context.Context, rc *requestContext, secret string) (err error) {
	if secret == "" {
		return access.ErrUnauthenticated
	}
	rc.Caller, err = s.Access.Authenticate(ctx, secret)
	rc.credentialSecret = secret
	rc.auditEvent.Actor = rc.ID
	return err
}

// checkWardAccess returns errForbidden unless the caller can access wardID, and marks any use of
// emergency access in the audit event. An empty wardID requires access to all wards.
func (rc *requestContext) checkWardAccess(wardID string) error {
	if !rc.CanAccessWard(wardID) {
		return errForbidden
	}
	rc.auditEvent.UsedEmergencyAccess = rc.auditEvent.UsedEmergencyAccess || rc.UsesEmergencyAccess(wardID)
	return nil
}

// checkWardFilterAccess audits wardID, a request's ward filter, and returns errForbidden unless the
// caller can access that ward. An empty wardID selects every accessible ward, and is always
// allowed.
func (rc *requestContext) checkWardFilterAccess(wardID string) error {
	rc.auditEvent.WardID = truncateForAudit(wardID)
	if wardID == "" {
		return nil
	}
	return rc.checkWardAccess(wardID)
}

// checkPatientAccess returns errForbidden unless the caller can access the current or last ward of
// patientID. It needs no store read to allow access to an admitted patient.
func (s *Server) checkPatientAccess(ctx context.Context, patientID string) error {
	rc := getRequestContext(ctx)
	if rc.CanAccessAllWards() {
		return nil
	}
	p, admitted := s.Census.AdmittedPatients.Get(patientID)
	if admitted && rc.checkWardAccess(p.LastWardID()) == nil {
		return nil
	}
	// The cache may be missing a recent transfer, so read the store.
	p, err := s.Wards.GetPatient(ctx, patientID)
	switch {
	case err == nil:
		return rc.checkWardAccess(p.LastWardID())
	case admitted:
		return errForbidden
	}
	return err
}

func getBearerTokenOrCookie(r *http.Request) string {
	if scheme, token, ok := strings.Cut(r.Header.Get("Authorization"), " "); ok && strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return getCookieValue(r, sessionCookieName)
}

// getClientAddress returns the client's IP address. It uses X-Forwarded-For only if IsBehindProxy
// is set, and then only the last entry, which that proxy wrote.
func (s *Server) getClientAddress(r *http.Request) string {
	address := r.RemoteAddr
	if forwarded := strings.Join(r.Header.Values("X-Forwarded-For"), ","); s.IsBehindProxy && forwarded != "" {
		address = truncateForAudit(strings.TrimSpace(forwarded[strings.LastIndex(forwarded, ",")+1:]))
	}
	// Some proxies append the port, which would give each sign-in attempt its own throttle key.
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return address
}

// truncateForAudit limits the length of caller-supplied text for the audit log.
func truncateForAudit(text string) string { return truncate.ToBytes(text, 500) }
