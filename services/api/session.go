package api

import (
	"context"
	"errors"
	"net/http"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// getSessionRouteID is the id of the route that the dashboard calls to check whether it is signed
// in. A request to that route without credentials is not audited as a refusal.
const getSessionRouteID = "get-session"

func (s *Server) addSessionRoutes() {
	addRawRoute(s, route{operationID: "sign-in", methodAndPath: "POST /session", isPublic: true, successStatus: http.StatusCreated,
		summary: "Sign in with a password"}, s.signIn)
	addRawRoute(s, route{operationID: "use-sign-in-link", methodAndPath: "GET /session/link", isPublic: true, successStatus: http.StatusSeeOther,
		summary: "Sign in with a one-time link"}, s.redeemSignInLink)
	addRawRoute(s, route{operationID: "pair-display", methodAndPath: "POST /session/pair", isPublic: true, successStatus: http.StatusCreated,
		summary: "Make this browser a ward's wall screen"}, s.pairDisplay)
	addJSONRoute(s, route{operationID: getSessionRouteID, methodAndPath: "GET /session", requiredPermission: access.PermissionReadOwnSession, skipAudit: true,
		summary: "Show who is signed in"}, s.getSession)
	addRawRoute(s, route{operationID: "renew-session", methodAndPath: "POST /session/renew", requiredPermission: access.PermissionReadOwnSession, skipAudit: true,
		summary: "Put off the idle sign-out"}, s.renewSession)
	addRawRoute(s, route{operationID: "lock-session", methodAndPath: "POST /wards/{id}/lock", requiredPermission: access.PermissionViewWardBoard,
		summary: "Turn this session into a masked, read-only board of one ward"}, s.lockSessionToWardBoard)
	addRawRoute(s, route{operationID: "change-password", methodAndPath: "PUT /session/password", requiredPermission: access.PermissionReadOwnSession,
		summary: "Change your own password"}, s.changePassword)
	addRawRoute(s, route{operationID: "sign-out", methodAndPath: "DELETE /session", requiredPermission: access.PermissionReadOwnSession,
		summary: "Sign out"}, s.signOut)
	addJSONRoute(s, route{operationID: "declare-emergency", methodAndPath: "POST /wards/{id}/emergency-access", requiredPermission: access.PermissionEmergencyAccess, successStatus: http.StatusCreated,
		summary: "Open another ward for an hour, on record"}, s.declareEmergencyAccess)
}

type sessionView struct {
	access.Scope
	CallerName         string                   `json:"name"`
	UserID             string                   `json:"user,omitempty" doc:"Absent for a token, a display, or an admin who has no account yet."`
	ServerTime         vitals.Time              `json:"now" doc:"The server's time, against which to read the expiries."`
	ExpiresAt          vitals.Time              `json:"expires,omitzero"`
	EmergencyGrants    []access.EmergencyAccess `json:"emergencies,omitempty"`
	NeedsPasswordSetup bool                     `json:"needs_password,omitempty" doc:"Set while the user has yet to choose a password."`
	UsesSSO            bool                     `json:"sso,omitempty" doc:"Set for a user who comes by single sign-on, and has no password here."`
	SiteHasNoUsers     bool                     `json:"no_users,omitempty" doc:"Set until the first account is made."`
}

type sessionOutput struct {
	Cookie []http.Cookie `header:"Set-Cookie"`
	Body   sessionView
}

type redirectOutput struct {
	Cookie   []http.Cookie `header:"Set-Cookie"`
	Location string        `header:"Location"`
}

func (s *Server) getSession(ctx context.Context, _ *noContent) (sessionView, error) {
	rc := getRequestContext(ctx)
	return sessionView{
		Scope: rc.Scope, CallerName: rc.Name, UserID: rc.UserID, ServerTime: vitals.Now(), ExpiresAt: rc.ExpiresAt,
		EmergencyGrants: rc.EmergencyGrants, NeedsPasswordSetup: rc.NeedsPasswordSetup, UsesSSO: rc.UsesSSO,
		SiteHasNoUsers: rc.Role == access.RoleAdmin && !s.Access.HasUsers(),
	}, nil
}

// buildSessionOutput authenticates secret, a session's credential, and returns the session and its
// cookie. err is the result of the operation that produced secret, and is returned if it is not
// nil.
func (s *Server) buildSessionOutput(ctx context.Context, secret string, err error) (*sessionOutput, error) {
	rc := getRequestContext(ctx)
	if err == nil {
		err = s.authenticateCaller(ctx, rc, secret)
	}
	if err != nil {
		return nil, err
	}
	out := new(sessionOutput)
	if !rc.IsAPIToken() {
		out.Cookie = []http.Cookie{s.newSessionCookie(rc)}
	}
	out.Body, err = s.getSession(ctx, nil)
	return out, err
}

type signInRequest struct {
	UserID   string `json:"user" maxLength:"128"`
	Password string `json:"password" maxLength:"256"`
}

func (s *Server) signIn(ctx context.Context, in *jsonBody[signInRequest]) (*sessionOutput, error) {
	rc := getRequestContext(ctx)
	// Only an existing user's id is audited, because people mistakenly type passwords into the name
	// field.
	rc.attemptedUserID = s.Access.LookupUserID(in.Body.UserID)
	rc.auditEvent.TargetResource = rc.attemptedUserID
	secret, err := s.Access.SignIn(ctx, in.Body.UserID, in.Body.Password, rc.auditEvent.ClientAddress)
	return s.buildSessionOutput(ctx, secret, err)
}

func (s *Server) redeemSignInLink(ctx context.Context, in *struct {
	Code string `query:"code"`
}) (*redirectOutput, error) {
	secret, err := s.Access.RedeemSignInLink(ctx, in.Code, getRequestContext(ctx).auditEvent.ClientAddress)
	if errors.Is(err, access.ErrUnauthenticated) {
		err = apperr.Forbidden.New("sign_in_link_expired", "this link has been used, or is over an hour old; ask an administrator for another, or run: wardwire user link")
	}
	return s.redirectToDashboard(ctx, secret, err), nil
}

type pairDisplayRequest struct {
	PairingCode string `json:"code" maxLength:"32"`
}

func (s *Server) pairDisplay(ctx context.Context, in *jsonBody[pairDisplayRequest]) (*sessionOutput, error) {
	secret, err := s.Access.PairDisplay(ctx, in.Body.PairingCode, getRequestContext(ctx).auditEvent.ClientAddress)
	return s.buildSessionOutput(ctx, secret, err)
}

func (s *Server) renewSession(ctx context.Context, _ *noContent) (*sessionOutput, error) {
	secret := getRequestContext(ctx).credentialSecret
	return s.buildSessionOutput(ctx, secret, s.Access.RenewSession(ctx, secret))
}

func (s *Server) lockSessionToWardBoard(ctx context.Context, in *idInput) (*sessionOutput, error) {
	secret := getRequestContext(ctx).credentialSecret
	return s.buildSessionOutput(ctx, secret, s.Access.LockSession(ctx, secret, in.ID))
}

type changePasswordRequest struct {
	CurrentPassword string `json:"current,omitempty" maxLength:"256" doc:"Needed if you have a password."`
	NewPassword     string `json:"password"`
}

func (s *Server) changePassword(ctx context.Context, in *jsonBody[changePasswordRequest]) (*sessionOutput, error) {
	rc := getRequestContext(ctx)
	if rc.UserID == "" {
		return nil, apperr.Conflict.New("password_needs_user", "only a user has a password")
	}
	secret, err := s.Access.ChangePassword(ctx, rc.UserID, in.Body.CurrentPassword, in.Body.NewPassword, rc.auditEvent.ClientAddress)
	return s.buildSessionOutput(ctx, secret, err)
}

type signOutOutput struct {
	Cookie http.Cookie `header:"Set-Cookie"`
}

func (s *Server) signOut(ctx context.Context, _ *noContent) (*signOutOutput, error) {
	rc := getRequestContext(ctx)
	err := s.Access.SignOut(ctx, rc.credentialSecret)
	rc.credentialSecret = ""
	return &signOutOutput{s.newSessionCookie(rc)}, err
}

type emergencyAccessRequest struct {
	Reason string `json:"reason" maxLength:"500"`
}

func (s *Server) declareEmergencyAccess(ctx context.Context, in *idBodyInput[emergencyAccessRequest]) (access.EmergencyAccess, error) {
	rc := getRequestContext(ctx)
	rc.auditEvent.Detail = in.Body.Reason
	rc.auditEvent.UsedEmergencyAccess = true
	if rc.UserID == "" {
		return access.EmergencyAccess{}, apperr.Forbidden.New("emergency_needs_user", "only a person can declare an emergency")
	}
	if _, err := s.findWard(ctx, in.ID); err != nil {
		return access.EmergencyAccess{}, err
	}
	return s.Access.GrantEmergencyAccess(ctx, rc.UserID, in.ID, in.Body.Reason)
}
