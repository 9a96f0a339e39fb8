package api

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

const (
	signOnPath         = "/session/sso"
	signOnCallbackPath = signOnPath + "/callback"

	signOnCookieName     = "wardwire_sign_on"
	signOnAttemptTimeout = 10 * time.Minute
)

var errSSONotConfigured = apperr.NotFound.New("sso_not_configured", "single sign-on is not set up on this server")

func (s *Server) addSignOnRoutes() {
	addJSONRoute(s, route{operationID: "list-sign-in-methods", methodAndPath: "GET /session/methods", isPublic: true, skipAudit: true,
		summary: "Say whether there is single sign-on"}, s.listSignInMethods)
	addRawRoute(s, route{operationID: "begin-sign-on", methodAndPath: "GET " + signOnPath, isPublic: true, skipAudit: true, successStatus: http.StatusSeeOther,
		summary: "Go to the single sign-on provider"}, s.beginSignOn)
	addRawRoute(s, route{operationID: "sign-on", methodAndPath: "GET " + signOnCallbackPath, isPublic: true, successStatus: http.StatusSeeOther,
		summary: "Come back from the single sign-on provider"}, s.handleSignOnCallback)
	// Unknown query parameters are allowed on the callback, because each identity provider adds its
	// own, which RFC 6749 says to ignore.
	s.humaAPI.OpenAPI().Paths[apiPrefix+signOnCallbackPath].Get.SkipValidateParams = true
}

type signInMethods struct {
	HasSSO bool `json:"sso"`
}

func (s *Server) listSignInMethods(context.Context, *noContent) (signInMethods, error) {
	return signInMethods{HasSSO: s.OIDCProvider != nil}, nil
}

func (s *Server) beginSignOn(ctx context.Context, _ *noContent) (*redirectOutput, error) {
	if s.OIDCProvider == nil {
		return s.redirectWithSignInError(ctx, errSSONotConfigured), nil
	}
	rc, secret := getRequestContext(ctx), rand.Text()
	page, err := s.OIDCProvider.BuildAuthURL(ctx, s.newSignOnAttempt(rc, secret))
	if err != nil {
		return s.redirectWithSignInError(ctx, err), nil
	}
	return &redirectOutput{Location: page, Cookie: []http.Cookie{s.newSignOnCookie(rc, secret, int(signOnAttemptTimeout.Seconds()))}}, nil
}

// handleSignOnCallback completes a single sign-on. The request is cross-site, so the browser omits
// the SameSite=Strict session cookie when it follows the redirect. The target page is static, and
// its own requests include the cookie.
func (s *Server) handleSignOnCallback(ctx context.Context, _ *noContent) (*redirectOutput, error) {
	if s.OIDCProvider == nil {
		return s.redirectWithSignInError(ctx, errSSONotConfigured), nil
	}
	rc := getRequestContext(ctx)
	attempt := s.newSignOnAttempt(rc, getCookieValue(rc.request, signOnCookieName))
	user, secret, err := s.Access.CompleteSignOn(ctx, s.OIDCProvider, attempt, rc.request.URL.Query(), rc.auditEvent.ClientAddress)
	rc.attemptedUserID = user
	rc.auditEvent.TargetResource = user
	out := s.redirectToDashboard(ctx, secret, err)
	out.Cookie = append(out.Cookie, s.newSignOnCookie(rc, "", -1))
	return out, nil
}

// newSignOnAttempt returns a single sign-on attempt with secret, and a callback URL built from the
// request's Host header. Trusting Host is safe, because the provider accepts only registered
// callback URLs.
func (s *Server) newSignOnAttempt(rc *requestContext, secret string) access.OIDCSignInAttempt {
	callback := s.buildExternalURL(rc, apiPrefix+signOnCallbackPath, "")
	return access.OIDCSignInAttempt{Secret: secret, CallbackURL: callback.String()}
}

// newSignOnCookie returns the cookie for an attempt's secret. It is SameSite=Lax, so that the
// browser sends it on the redirect from the provider.
func (s *Server) newSignOnCookie(rc *requestContext, secret string, maxAgeSeconds int) http.Cookie {
	return http.Cookie{
		Name: signOnCookieName, Value: secret, Path: apiPrefix + signOnPath, MaxAge: maxAgeSeconds,
		HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: s.isTLS(rc),
	}
}

// redirectToDashboard completes a sign-in by browser navigation. It sets the session cookie for
// secret and redirects to the dashboard. If err, the result of the sign-in, is not nil, it
// redirects to the sign-in page instead.
func (s *Server) redirectToDashboard(ctx context.Context, secret string, err error) *redirectOutput {
	session, err := s.buildSessionOutput(ctx, secret, err)
	if err != nil {
		return s.redirectWithSignInError(ctx, err)
	}
	return &redirectOutput{Cookie: session.Cookie, Location: "/"}
}

// redirectWithSignInError audits a failed sign-in, and redirects the browser to the sign-in page
// with an error message.
func (s *Server) redirectWithSignInError(ctx context.Context, signInErr error) *redirectOutput {
	rc, text, outcome := getRequestContext(ctx), signInErr.Error(), audit.OutcomeRefused
	if _, isAppError := errors.AsType[*apperr.Error](signInErr); !isAppError && !isAccessDenied(signInErr) {
		s.logAnonymousCallerError(rc.auditEvent.Action, signInErr)
		text, outcome = "the sign-in could not be completed; try again shortly, or use a password", audit.OutcomeFailed
	}
	rc.auditEvent.Detail = text
	rc.isOutcomeAudited = true
	s.auditFailedOrRefusedRequest(ctx, outcome)
	return &redirectOutput{Location: "/#/sign-in?error=" + strings.ReplaceAll(url.QueryEscape(text), "+", "%20")}
}
