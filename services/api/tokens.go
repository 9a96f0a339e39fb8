package api

import (
	"context"
	"net/http"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/vitals"
)

const defaultAPITokenLifetime = 365 * 24 * time.Hour

func (s *Server) addTokenAndDisplayRoutes() {
	const need = access.PermissionAdministerSite
	addJSONRoute(s, route{operationID: "add-token", methodAndPath: "POST /tokens", requiredPermission: need, successStatus: http.StatusCreated,
		summary: "Make a token for a program"}, s.createAPIToken)
	addJSONRoute(s, route{operationID: "list-tokens", methodAndPath: "GET /tokens", requiredPermission: need, skipAudit: true,
		summary: "List tokens"}, s.newCredentialListHandler(access.KindAPIToken))
	addNoContentRoute(s, route{operationID: "revoke-token", methodAndPath: "DELETE /tokens/{id}", requiredPermission: need,
		summary: "Revoke a token, by name"}, s.newCredentialRevokeHandler(access.KindAPIToken))

	addJSONRoute(s, route{operationID: "add-display", methodAndPath: "POST /displays", requiredPermission: need, successStatus: http.StatusCreated,
		summary: "Make the code that pairs a wall screen"}, s.createDisplayPairingCode)
	addJSONRoute(s, route{operationID: "list-displays", methodAndPath: "GET /displays", requiredPermission: need, skipAudit: true,
		summary: "List paired wall screens"}, s.newCredentialListHandler(access.KindPairedDisplay))
	addNoContentRoute(s, route{operationID: "revoke-display", methodAndPath: "DELETE /displays/{id}", requiredPermission: need,
		summary: "Unpair a wall screen, by name"}, s.newCredentialRevokeHandler(access.KindPairedDisplay))
}

type credentialView struct {
	Name string `json:"name"`
	access.Scope
	CreatedAt vitals.Time `json:"created"`
	ExpiresAt vitals.Time `json:"expires,omitzero"`

	CreatedBy string `json:"created_by,omitempty" doc:"Who made a token, or the token that made it, as the audit log names them. Absent if that is not on record."`
}

type addTokenRequest struct {
	Name string `json:"name"`
	access.Scope
	ExpiresAt optionalTime `json:"expires,omitzero" required:"false" doc:"By default, a year from now."`
}

type issuedToken struct {
	Name      string      `json:"name"`
	Secret    string      `json:"token" doc:"Shown this once."`
	ExpiresAt vitals.Time `json:"expires"`
}

func (s *Server) createAPIToken(ctx context.Context, in *jsonBody[addTokenRequest]) (token issuedToken, err error) {
	e := &getRequestContext(ctx).auditEvent
	e.TargetResource = truncateForAudit(in.Body.Name)
	e.Detail = formatScopeForAudit(in.Body.Scope)
	token = issuedToken{Name: in.Body.Name, ExpiresAt: in.Body.ExpiresAt.getOrDefault(vitals.Now().Add(defaultAPITokenLifetime))}
	token.Secret, err = s.Access.AddToken(ctx, getRequestContext(ctx).Caller, token.Name, in.Body.Scope, token.ExpiresAt)
	return token, err
}

type addDisplayRequest struct {
	Name   string `json:"name"`
	WardID string `json:"ward"`
}

type pairingCode struct {
	Code      string      `json:"code" doc:"To be typed on the screen's sign-in page."`
	ExpiresAt vitals.Time `json:"expires"`
}

func (s *Server) createDisplayPairingCode(ctx context.Context, in *jsonBody[addDisplayRequest]) (pairingCode, error) {
	e := &getRequestContext(ctx).auditEvent
	e.TargetResource = truncateForAudit(in.Body.Name)
	e.WardID = truncateForAudit(in.Body.WardID)
	if _, err := s.Wards.GetWard(ctx, in.Body.WardID); err != nil {
		return pairingCode{}, err
	}
	code, err := s.Access.NewPairingCode(ctx, in.Body.Name, in.Body.WardID)
	return pairingCode{Code: code, ExpiresAt: vitals.Now().Add(access.PairingCodeLifetime)}, err
}

func (s *Server) newCredentialListHandler(kind access.CredentialKind) func(context.Context, *Paging) (listResponse[credentialView], error) {
	return func(ctx context.Context, in *Paging) (listResponse[credentialView], error) {
		page, err := s.Access.ListCredentials(ctx, kind, in.Cursor.afterKey, in.Limit)
		return newListResponse(page, func(c access.Credential) credentialView {
			return credentialView{Name: c.Name, Scope: c.Scope, CreatedAt: c.CreatedAt, ExpiresAt: c.ExpiresAt, CreatedBy: c.CreatedBy}
		}), err
	}
}

func (s *Server) newCredentialRevokeHandler(kind access.CredentialKind) func(context.Context, *idInput) error {
	return func(ctx context.Context, in *idInput) error { return s.Access.RevokeCredential(ctx, kind, in.ID) }
}
