package access

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"golang.org/x/sync/singleflight"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/loopback"
)

const (
	oidcRequestTimeout = 10 * time.Second

	// maxOIDCAuthTimeAge is the longest accepted time from an ID token's auth_time claim to its
	// iat claim. It leaves time for a second factor and a consent page.
	maxOIDCAuthTimeAge = 2 * time.Minute
)

// OIDCConfig holds the client settings and group mappings for an OpenID Connect provider.
type OIDCConfig struct {
	Issuer, ClientID, ClientSecret string

	Scopes            []string // requested in addition to openid
	GroupsClaim       string
	GroupRoleMappings []string // each as GROUP=ROLE, or GROUP=clinician:WARD,WARD

	// AllowProviderSessionReuse lets the identity provider reuse the browser's existing session
	// instead of prompting for credentials.
	AllowProviderSessionReuse bool
}

// An OIDCProvider is a client of the hospital's OpenID Connect provider. It first connects at a
// sign-in, so the server starts even if the provider is down.
//
// The state, nonce and PKCE verifier of a sign-in all derive from one secret in a browser cookie.
// The server therefore stores nothing, and any process can handle the callback.
type OIDCProvider struct {
	config                OIDCConfig
	groupMappings         []groupScopeMapping
	client                *http.Client
	discoverySingleflight singleflight.Group
	discoveredProvider    atomic.Pointer[oidc.Provider]
}

// NewOIDCProvider validates c and returns a client for that provider. It makes no network request.
func NewOIDCProvider(c OIDCConfig) (*OIDCProvider, error) {
	issuer, err := url.Parse(c.Issuer)
	switch {
	case err != nil || issuer.User != nil || !loopback.IsSecureURL(issuer):
		return nil, errors.New("the issuer must be an https URL with no credentials")
	case c.ClientID == "":
		return nil, errors.New("a client id is needed")
	case len(c.GroupRoleMappings) == 0:
		return nil, errors.New("no group is given a role, so no one could sign in")
	}
	p := &OIDCProvider{config: c, client: &http.Client{Timeout: oidcRequestTimeout}}
	for _, text := range c.GroupRoleMappings {
		g, err := parseGroupMapping(text)
		if err != nil {
			return nil, fmt.Errorf("group %q: %w", text, err)
		}
		p.groupMappings = append(p.groupMappings, g)
	}
	return p, nil
}

// An OIDCSignInAttempt is one browser's sign-in through the OpenID Connect provider.
type OIDCSignInAttempt struct {
	Secret      string // random, stored in a cookie
	CallbackURL string // the OAuth redirect URL
}

func (a OIDCSignInAttempt) deriveOAuthParameter(purpose string) string {
	return hashSecret(purpose + " " + a.Secret)
}

// BuildAuthURL returns the URL of the provider's sign-in page for attempt a.
func (p *OIDCProvider) BuildAuthURL(ctx context.Context, a OIDCSignInAttempt) (string, error) {
	provider, err := p.discoverEndpoints(ctx)
	if err != nil {
		return "", err
	}
	options := []oauth2.AuthCodeOption{oidc.Nonce(a.deriveOAuthParameter("nonce")), oauth2.S256ChallengeOption(a.deriveOAuthParameter("verifier"))}
	if !p.config.AllowProviderSessionReuse {
		// prompt=login makes the provider ask for credentials, and max_age obliges it to put
		// auth_time in the ID token (OpenID Connect Core, 3.1.2.1).
		options = append(options, oauth2.SetAuthURLParam("prompt", "login"), oauth2.SetAuthURLParam("max_age", "0"))
	}
	return p.newOAuthConfig(provider, a).AuthCodeURL(a.deriveOAuthParameter("state"), options...), nil
}

// verifyCallback checks the state in callbackQuery, redeems its authorization code, and returns the
// identity in the verified ID token.
func (p *OIDCProvider) verifyCallback(ctx context.Context, a OIDCSignInAttempt, callbackQuery url.Values) (oidcIdentity, error) {
	if a.Secret == "" || subtle.ConstantTimeCompare([]byte(callbackQuery.Get("state")), []byte(a.deriveOAuthParameter("state"))) != 1 {
		return oidcIdentity{}, apperr.Forbidden.New("sso_attempt_expired", "this sign-in took too long, or was begun in another browser; try again")
	}
	if callbackQuery.Get("code") == "" {
		return oidcIdentity{}, apperr.Forbidden.New("sso_denied", "the sign-on service did not let you in")
	}
	provider, err := p.discoverEndpoints(ctx)
	if err != nil {
		return oidcIdentity{}, err
	}
	ctx = oidc.ClientContext(ctx, p.client)
	tokens, err := p.newOAuthConfig(provider, a).Exchange(ctx, callbackQuery.Get("code"), oauth2.VerifierOption(a.deriveOAuthParameter("verifier")))
	if retrieveErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		err = newProviderRefusalError(retrieveErr)
	}
	if err != nil {
		return oidcIdentity{}, fmt.Errorf("redeem a sign-on code: %w", err)
	}
	token, claims, err := p.verifyIDToken(ctx, provider, tokens)
	if err != nil {
		return oidcIdentity{}, err
	}
	if token.Nonce != a.deriveOAuthParameter("nonce") {
		return oidcIdentity{}, errors.New("an ID token is for another sign-in")
	}
	if !p.config.AllowProviderSessionReuse {
		if err := checkAuthenticationTime(claims["auth_time"], token.IssuedAt); err != nil {
			return oidcIdentity{}, err
		}
	}
	identity := p.buildIdentity(token, claims)
	identity.refreshToken = tokens.RefreshToken
	return identity, nil
}

// verifyIDToken returns the ID token in tokens and its claims, if provider issued it to this client.
func (p *OIDCProvider) verifyIDToken(ctx context.Context, provider *oidc.Provider, tokens *oauth2.Token) (token *oidc.IDToken, claims map[string]any, err error) {
	raw, _ := tokens.Extra("id_token").(string)
	token, err = provider.Verifier(&oidc.Config{ClientID: p.config.ClientID}).Verify(ctx, raw)
	if err != nil {
		return nil, nil, fmt.Errorf("check an ID token: %w", err)
	}
	if err := token.Claims(&claims); err != nil {
		return nil, nil, err
	}
	if authorizedParty, _ := claims["azp"].(string); token.Subject == "" || cmp.Or(authorizedParty, p.config.ClientID) != p.config.ClientID {
		return nil, nil, errors.New("an ID token has no subject, or is for another client")
	}
	return token, claims, nil
}

func (p *OIDCProvider) buildIdentity(token *oidc.IDToken, claims map[string]any) oidcIdentity {
	getStringClaim := func(claim string) string { s, _ := claims[claim].(string); return s }
	groupNames, _ := claims[p.config.GroupsClaim].([]any)
	return oidcIdentity{
		issuerSubjectHash: hashSecret(p.config.Issuer + " " + token.Subject),
		username:          cmp.Or(getStringClaim("preferred_username"), getStringClaim("email"), token.Subject),
		displayName:       getStringClaim("name"),
		missingRoleErr:    newMissingRoleError(claims, p.config.GroupsClaim),
		scope: resolveScopeFromGroups(p.groupMappings, func(name string) bool {
			return name == getStringClaim(p.config.GroupsClaim) || slices.Contains(groupNames, any(name))
		}),
	}
}

// checkAuthenticationTime returns an error if authTimeClaim is missing or more than
// maxOIDCAuthTimeAge before issuedAt, since the provider then reused a session that may be another
// person's. Both times are from the provider's clock.
func checkAuthenticationTime(authTimeClaim any, issuedAt time.Time) error {
	seconds, present := authTimeClaim.(float64)
	if !present || issuedAt.IsZero() {
		return apperr.Forbidden.New("sso_auth_time_missing", `the sign-on service did not say when you signed in: its ID token needs the "auth_time" and "iat" claims; ask an administrator`)
	}
	if issuedAt.Sub(time.Unix(int64(seconds), 0)) > maxOIDCAuthTimeAge {
		return apperr.Forbidden.New("sso_session_reused", "the sign-on service used an earlier sign-in on this computer, which may be someone else's; sign out of it, and try again")
	}
	return nil
}

// newMissingRoleError returns the error for a user whose claims grant no role.
func newMissingRoleError(claims map[string]any, groupsClaim string) error {
	// Microsoft Entra ID omits the groups claim for a user in over 200 groups, and lists the
	// claim's name in _claim_names instead.
	distributedClaims, _ := claims["_claim_names"].(map[string]any)
	switch {
	case claims[groupsClaim] != nil:
		return apperr.Forbidden.New("sso_no_role", "none of your groups has a role here; ask an administrator")
	case distributedClaims[groupsClaim] != nil:
		return apperr.Forbidden.New("sso_group_overage", "you are in too many groups for the sign-on service to list them (group overage); "+
			"ask an administrator to have it send only the groups that are assigned to this application")
	}
	return apperr.Forbidden.New("sso_groups_claim_missing", "the sign-on service sent no {claim:q} claim in its ID token; ask an administrator", groupsClaim)
}

func (p *OIDCProvider) discoverEndpoints(ctx context.Context) (*oidc.Provider, error) {
	if provider := p.discoveredProvider.Load(); provider != nil {
		return provider, nil
	}
	_, err, _ := p.discoverySingleflight.Do("", func() (any, error) {
		provider, err := oidc.NewProvider(oidc.ClientContext(context.WithoutCancel(ctx), p.client), p.config.Issuer)
		if err == nil {
			p.discoveredProvider.Store(provider)
		}
		return nil, err
	})
	if err != nil {
		return nil, fmt.Errorf("reach the sign-on provider: %w", err)
	}
	return p.discoveredProvider.Load(), nil
}

func (p *OIDCProvider) newOAuthConfig(provider *oidc.Provider, a OIDCSignInAttempt) *oauth2.Config {
	return &oauth2.Config{
		ClientID: p.config.ClientID, ClientSecret: p.config.ClientSecret, Endpoint: provider.Endpoint(),
		RedirectURL: a.CallbackURL, Scopes: p.listScopes(provider),
	}
}
