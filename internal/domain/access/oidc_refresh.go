package access

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

// errGrantRevoked means that the provider answered invalid_grant: the refresh token has expired or
// been revoked (RFC 6749, 5.2).
var errGrantRevoked = errors.New("the provider has revoked the session's refresh token")

// A refreshResult is the provider's response to a refresh token.
type refreshResult struct {
	refreshToken string        // the token to use next time
	identity     *oidcIdentity // nil if the response has no ID token, which OpenID Connect Core, 12.2 allows
}

// listScopes returns the scopes of an authorization request. They include offline_access if
// provider supports it, since many providers issue a refresh token only for that scope.
func (p *OIDCProvider) listScopes(provider *oidc.Provider) []string {
	scopes := append([]string{oidc.ScopeOpenID}, p.config.Scopes...)
	var metadata struct {
		SupportedScopes []string `json:"scopes_supported"`
	}
	if provider.Claims(&metadata) == nil && slices.Contains(metadata.SupportedScopes, oidc.ScopeOfflineAccess) && !slices.Contains(scopes, oidc.ScopeOfflineAccess) {
		scopes = append(scopes, oidc.ScopeOfflineAccess)
	}
	return scopes
}

// redeemRefreshToken exchanges refreshToken at the provider. If only the ID token is invalid, it
// returns the next refresh token together with the error.
func (p *OIDCProvider) redeemRefreshToken(ctx context.Context, refreshToken string) (refreshResult, error) {
	provider, err := p.discoverEndpoints(ctx)
	if err != nil {
		return refreshResult{}, err
	}
	ctx = oidc.ClientContext(ctx, p.client)
	tokens, err := p.requestRefreshedTokens(ctx, provider, refreshToken)
	if err != nil {
		return refreshResult{}, err
	}
	result := refreshResult{refreshToken: tokens.RefreshToken}
	if tokens.Extra("id_token") == nil {
		return result, nil
	}
	token, claims, err := p.verifyIDToken(ctx, provider, tokens)
	if err == nil {
		result.identity = new(p.buildIdentity(token, claims))
	}
	return result, err
}

// requestRefreshedTokens sends the refresh request with each way of authenticating the client in
// turn. oauth2.AuthStyleAutoDetect is not used, because it repeats the request after any error, and
// so can replace invalid_grant with invalid_client, or send a single-use token twice.
func (p *OIDCProvider) requestRefreshedTokens(ctx context.Context, provider *oidc.Provider, refreshToken string) (tokens *oauth2.Token, err error) {
	config := p.newOAuthConfig(provider, OIDCSignInAttempt{})
	for _, style := range []oauth2.AuthStyle{oauth2.AuthStyleInHeader, oauth2.AuthStyleInParams} {
		config.Endpoint.AuthStyle = style
		tokens, err = config.TokenSource(ctx, &oauth2.Token{RefreshToken: refreshToken}).Token()
		refusal, isRefused := errors.AsType[*oauth2.RetrieveError](err)
		if !isRefused {
			return tokens, err
		}
		if refusal.ErrorCode == "invalid_grant" {
			return nil, errGrantRevoked
		}
		err = newProviderRefusalError(refusal)
		if refusal.Response.StatusCode >= http.StatusInternalServerError {
			break
		}
	}
	return nil, err
}

// newProviderRefusalError describes refusal without its response body, which may repeat an
// authorization code or a token.
func newProviderRefusalError(refusal *oauth2.RetrieveError) error {
	return fmt.Errorf("the provider answered %s %.40q", refusal.Response.Status, refusal.ErrorCode)
}
