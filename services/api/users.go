package api

import (
	"context"
	"fmt"
	"net/http"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

func (s *Server) addUserRoutes() {
	const need = access.PermissionAdministerSite
	addJSONRoute(s, route{operationID: "add-user", methodAndPath: "POST /users", requiredPermission: need, successStatus: http.StatusCreated,
		summary: "Create a user"}, s.addUser)
	addJSONRoute(s, route{operationID: "list-users", methodAndPath: "GET /users", requiredPermission: need, skipAudit: true,
		summary: "List users"}, s.listUsers)
	addJSONRoute(s, route{operationID: "get-user", methodAndPath: "GET /users/{id}", requiredPermission: need, skipAudit: true,
		summary: "Show a user"}, s.getUser)
	addJSONRoute(s, route{operationID: "update-user", methodAndPath: "PUT /users/{id}", requiredPermission: need,
		summary: "Change a user's name, role or wards, or disable them"}, s.updateUser)
	addNoContentRoute(s, route{operationID: "reset-password", methodAndPath: "PUT /users/{id}/password", requiredPermission: need,
		summary: "Reset a user's password and end their sessions"}, s.resetPassword)
	addJSONRoute(s, route{operationID: "add-sign-in-link", methodAndPath: "POST /sign-in-links", requiredPermission: need, successStatus: http.StatusCreated,
		summary: "Make a link that signs in once, within an hour"}, s.addSignInLink)
}

type userView struct {
	ID string `json:"id"`
	access.Account
	HasPassword bool `json:"has_password"`
	UsesSSO     bool `json:"sso,omitempty" doc:"Set if they come by single sign-on, which sets their role and wards at each sign-in."`
}

func newUserView(u access.User) userView {
	return userView{ID: u.ID, Account: u.Account, HasPassword: u.PasswordHash != "", UsesSSO: u.OIDCIdentityHash != ""}
}

type addUserRequest struct {
	ID string `json:"id"`
	access.Account
	Password string `json:"password,omitempty" doc:"Without one, the user signs in by a link and chooses their own."`
}

func (s *Server) addUser(ctx context.Context, in *jsonBody[addUserRequest]) (userView, error) {
	e := &getRequestContext(ctx).auditEvent
	e.TargetResource = truncateForAudit(in.Body.ID)
	e.Detail = formatAccountForAudit(in.Body.Account)
	u, err := s.Access.AddUser(ctx, in.Body.ID, in.Body.Account, in.Body.Password)
	return newUserView(u), err
}

func (s *Server) listUsers(ctx context.Context, in *Paging) (listResponse[userView], error) {
	page, err := s.Access.ListUsers(ctx, in.Cursor.afterKey, in.Limit)
	return newListResponse(page, newUserView), err
}

func (s *Server) getUser(ctx context.Context, in *idInput) (userView, error) {
	u, err := s.Access.GetUser(ctx, in.ID)
	return newUserView(u), err
}

func (s *Server) updateUser(ctx context.Context, in *idBodyInput[access.Account]) (userView, error) {
	getRequestContext(ctx).auditEvent.Detail = formatAccountForAudit(in.Body)
	u, err := s.Access.UpdateUser(ctx, in.ID, in.Body)
	return newUserView(u), err
}

type resetPasswordRequest struct {
	Password string `json:"password"`
}

func (s *Server) resetPassword(ctx context.Context, in *idBodyInput[resetPasswordRequest]) error {
	return s.Access.SetPassword(ctx, in.ID, in.Body.Password)
}

type signInLinkRequest struct {
	UserID string `json:"user,omitempty" doc:"Whom the link signs in. With a token, leave it out for an admin who has no account yet."`
}

type signInLink struct {
	URLPath string `json:"path" doc:"To be opened on this server's address."`
}

func (s *Server) addSignInLink(ctx context.Context, in *jsonBody[signInLinkRequest]) (signInLink, error) {
	rc := getRequestContext(ctx)
	rc.auditEvent.TargetResource = truncateForAudit(in.Body.UserID)
	if in.Body.UserID == "" && !rc.IsAPIToken() {
		// Only an API token may create a link with no user: the link's session would belong to no
		// user, and would stay valid after its creator was disabled.
		return signInLink{}, apperr.Forbidden.New("user_required", "say whom the link is for")
	}
	code, err := s.Access.NewSignInLink(ctx, in.Body.UserID)
	return signInLink{URLPath: BuildSignInLinkPath(code)}, err
}

// BuildSignInLinkPath returns the URL path and query that redeem code, a one-time sign-in code.
func BuildSignInLinkPath(code string) string { return apiPrefix + "/session/link?code=" + code }

func formatAccountForAudit(a access.Account) string {
	if a.Disabled {
		return "disabled"
	}
	return formatScopeForAudit(a.Scope)
}

func formatScopeForAudit(s access.Scope) string {
	return truncateForAudit(fmt.Sprintf("%s %v", s.Role, s.Wards))
}
