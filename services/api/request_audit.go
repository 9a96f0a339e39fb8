package api

import (
	"cmp"
	"context"
	"errors"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// recordPatientAccess adds patientID to the request's audit event, once per request.
func (rc *requestContext) recordPatientAccess(patientID string) {
	if patientID == "" || rc.accessedPatients[patientID] {
		return
	}
	if rc.accessedPatients == nil {
		rc.accessedPatients = map[string]bool{}
	}
	rc.accessedPatients[patientID] = true
	rc.auditEvent.PatientIDs = append(rc.auditEvent.PatientIDs, patientID)
}

// takeAuditEvent returns rc's audit event with outcome, and clears its patients so that they are
// not recorded twice.
func (rc *requestContext) takeAuditEvent(outcome audit.Outcome) audit.Event {
	rc.auditEvent.Outcome = outcome
	e := rc.auditEvent
	rc.auditEvent.PatientIDs = nil
	return e
}

// writeAuditEvent audits a request before its response is sent, and returns the error response for
// requestErr, if any. A read that cannot be audited fails. A change is already committed, so its
// event is buffered until the log accepts it.
func (s *Server) writeAuditEvent(ctx context.Context, r route, requestErr error) error {
	rc := getRequestContext(ctx)
	rc.timeoutTimer.Stop()
	if requestErr != nil && errors.Is(context.Cause(ctx), errHandlerTimeout) {
		requestErr = errHandlerTimeout
	}
	switch {
	case rc.isOutcomeAudited:
	case requestErr == nil && r.skipAudit && len(rc.auditEvent.PatientIDs) == 0:
	case requestErr == nil && (r.isMutation() || r.isPublic):
		s.auditRequestOutcome(ctx, audit.OutcomeDone)
	case requestErr == nil:
		requestErr = apperr.MarkOutage(s.AuditRecorder.Record(ctx, rc.takeAuditEvent(audit.OutcomeDone)))
	case errors.Is(requestErr, access.ErrUnauthenticated) && rc.credentialSecret == "" && r.operationID == getSessionRouteID:
	case isAccessDenied(requestErr):
		s.auditFailedOrRefusedRequest(ctx, audit.OutcomeRefused)
	case r.isMutation() && r.operationID != presenceRouteID: // every screen repeats it during an outage
		s.auditFailedOrRefusedRequest(ctx, audit.OutcomeFailed)
	}
	rc.isOutcomeAudited = true
	return s.toErrorResponse(rc, r, requestErr)
}

func isAccessDenied(err error) bool {
	return errors.Is(err, access.ErrUnauthenticated) || errors.Is(err, access.ErrThrottled) || apperr.Forbidden.Is(err)
}

func (s *Server) auditFailedOrRefusedRequest(ctx context.Context, outcome audit.Outcome) {
	if rc := getRequestContext(ctx); rc.Role == "" {
		s.AuditRecorder.RecordAnonymousRefusal(ctx, rc.takeAuditEvent(outcome), cmp.Or(rc.attemptedUserID, rc.ID))
	} else {
		s.auditRequestOutcome(ctx, outcome)
	}
}

func (s *Server) auditRequestOutcome(ctx context.Context, outcome audit.Outcome) {
	if rc := getRequestContext(ctx); rc.isBegunEventAudited {
		s.AuditRecorder.RecordAsync(rc.takeAuditEvent(outcome))
	} else {
		s.AuditRecorder.RecordOrBuffer(ctx, rc.takeAuditEvent(outcome))
	}
}

// toErrorResponse converts err with route.toProblem. It rate-limits the logging of unauthenticated
// callers' errors, so that they cannot fill the process log during an outage.
func (s *Server) toErrorResponse(rc *requestContext, r route, err error) error {
	if _, isResponse := errors.AsType[huma.StatusError](err); isResponse {
		return err
	}
	return r.toProblem(err, func(err error) {
		if rc.Role == "" {
			s.logAnonymousCallerError(r.operationID, err)
		} else {
			s.Log.Error("cannot answer a request", "action", r.operationID, "error", err)
		}
	})
}

func (s *Server) logAnonymousCallerError(action string, err error) {
	s.anonymousErrorLogLimiter.Do(func() { s.Log.Error("cannot answer a caller who is not signed in", "action", action, "error", err) })
}

// writeRemainingAuditEvents runs when a request ends, and records what writeAuditEvent did not: a
// change whose handler never ran or panicked, and patients that were accessed during a download.
func (s *Server) writeRemainingAuditEvents(ctx context.Context, r route) {
	rc := getRequestContext(ctx)
	rc.timeoutTimer.Stop()
	switch {
	case !rc.isOutcomeAudited && r.isMutation():
		s.auditFailedOrRefusedRequest(ctx, audit.OutcomeFailed)
	case rc.auditEvent.Outcome == audit.OutcomeDone && len(rc.auditEvent.PatientIDs) > 0:
		s.AuditRecorder.RecordOrBuffer(ctx, rc.takeAuditEvent(audit.OutcomeDone))
	}
}
