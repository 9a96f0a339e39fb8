package access_test

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

type jwtClaims = map[string]any

var (
	encodeBase64URL = base64.RawURLEncoding.EncodeToString
	getSigningKey   = sync.OnceValue(func() *rsa.PrivateKey { return must.Get(rsa.GenerateKey(rand.Reader, 2048)) })
)

// A fakeOIDCProvider is an OpenID Connect server that signs ID tokens with any claims that a test
// supplies.
type fakeOIDCProvider struct {
	*httptest.Server
	config                  access.OIDCConfig
	isDown                  atomic.Bool
	idTokensByPKCEChallenge sync.Map // from a PKCE challenge to its ID token
	refreshToken            string   // issued at sign-in, unless it is ""
	refreshHandler          atomic.Pointer[http.HandlerFunc]
}

func newFakeOIDCProvider(t *testing.T) *fakeOIDCProvider {
	p := new(fakeOIDCProvider)
	p.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("grant_type") == "refresh_token" {
			(*p.refreshHandler.Load())(w, r)
			return
		}
		challenge := sha256.Sum256([]byte(r.FormValue("code_verifier")))
		token, granted := p.idTokensByPKCEChallenge.Load(encodeBase64URL(challenge[:]))
		if p.isDown.Load() || r.URL.Path == "/token" && !granted {
			http.Error(w, "refused "+r.FormValue("code"), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]jwtClaims{
			"/.well-known/openid-configuration": {"issuer": p.URL, "authorization_endpoint": p.URL + "/auth", "token_endpoint": p.URL + "/token", "jwks_uri": p.URL + "/keys", "scopes_supported": []string{"openid", "offline_access"}},
			"/keys":                             {"keys": []jwtClaims{{"kty": "RSA", "e": "AQAB", "n": encodeBase64URL(getSigningKey().N.Bytes())}}},
			"/token":                            {"access_token": "unused", "token_type": "Bearer", "id_token": token, "refresh_token": p.refreshToken},
		}[r.URL.Path])
	}))
	t.Cleanup(p.Close)
	p.config = access.OIDCConfig{Issuer: p.URL, ClientID: "wardwire", GroupsClaim: "groups", GroupRoleMappings: []string{
		"cn=icu,dc=h=clinician:icu,hdu", "surgery=clinician:surgery", "biomed=engineer", "it=admin",
	}}
	return p
}

// authorizeAttempt starts a sign-in and prepares its ID token. It returns the attempt and the query
// of the provider's callback.
func (p *fakeOIDCProvider) authorizeAttempt(t *testing.T, claimOverrides jwtClaims) (access.OIDCSignInAttempt, url.Values) {
	attempt := access.OIDCSignInAttempt{Secret: rand.Text(), CallbackURL: "https://wardwire.example/callback"}
	authQuery := must.Get(url.Parse(must.Get(must.Get(access.NewOIDCProvider(p.config)).BuildAuthURL(t.Context(), attempt)))).Query()
	all := jwtClaims{"iss": p.URL, "aud": "wardwire", "exp": time.Now().Add(time.Hour).Unix(), "nonce": authQuery.Get("nonce"), "sub": "1", "preferred_username": "Ann"}
	all["iat"] = time.Now().Unix()
	if authQuery.Has("max_age") {
		all["auth_time"] = all["iat"]
	}
	p.idTokensByPKCEChallenge.Store(authQuery.Get("code_challenge"), signIDToken(all, claimOverrides))
	return attempt, url.Values{"state": {authQuery.Get("state")}, "code": {"the-secret-code"}}
}

func signIDToken(all, claimOverrides jwtClaims) string {
	maps.Copy(all, claimOverrides)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	signed := encodeBase64URL([]byte(`{"alg":"RS256"}`)) + "." + encodeBase64URL(must.Get(json.Marshal(all)))
	sum := sha256.Sum256([]byte(signed))
	if claimOverrides["forged"] != nil {
		sum[0]++
	}
	return signed + "." + encodeBase64URL(must.Get(rsa.SignPKCS1v15(nil, getSigningKey(), crypto.SHA256, sum[:])))
}

// completeSignOn calls s.CompleteSignOn for attempt and callbackQuery, and returns the session's
// secret. It uses a new OIDCProvider, to simulate a callback that reaches a different server
// process.
func (p *fakeOIDCProvider) completeSignOn(t *testing.T, s *access.Service, attempt access.OIDCSignInAttempt, callbackQuery url.Values) (secret string, err error) {
	_, secret, err = s.CompleteSignOn(t.Context(), must.Get(access.NewOIDCProvider(p.config)), attempt, callbackQuery, "here")
	return secret, err
}

func (p *fakeOIDCProvider) runSignOn(t *testing.T, s *access.Service, claimOverrides jwtClaims) (secret string, err error) {
	attempt, callbackQuery := p.authorizeAttempt(t, claimOverrides)
	return p.completeSignOn(t, s, attempt, callbackQuery)
}

func TestCompleteSignOn_SetsRoleAndWardsFromGroups(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		s, p := startService(t, db), newFakeOIDCProvider(t)
		first := must.Get(p.runSignOn(t, s, jwtClaims{"groups": []any{"biomed", "surgery", jwtClaims{}, "cn=icu,dc=h"}}))
		if c := assertAuthentication(t, s, first, true); c.Role != access.RoleClinician || !slices.Equal(c.Wards, []string{"hdu", "icu", "surgery"}) {
			t.Errorf("got %+v", c)
		}
		must.Get(p.runSignOn(t, s, jwtClaims{"groups": "biomed"}))
		if c := assertAuthentication(t, s, first, true); c.Role != access.RoleEngineer || c.CanAccessWard("icu") {
			t.Errorf("the earlier session is now %+v", c)
		}
		for _, sub := range []string{"1", "a stranger"} {
			if _, err := p.runSignOn(t, s, jwtClaims{"sub": sub, "groups": []string{"porters", "IT"}}); !apperr.Forbidden.Is(err) {
				t.Errorf("with no mapped group, got %v", err)
			}
		}
		if _, err := p.runSignOn(t, s, jwtClaims{}); !apperr.Forbidden.Is(err) || !strings.Contains(err.Error(), `no "groups" claim`) {
			t.Errorf("with no claim of groups, got %v", err)
		}
		if assertAuthentication(t, s, first, false); len(must.Get(s.ListUsers(t.Context(), "", 0)).Items) != 2 {
			t.Error("an account was created for a user with no mapped group")
		}
	})
}

func TestCompleteSignOn_NeverTakesOverOrReenablesAccount(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		s, p, ctx := startService(t, db), newFakeOIDCProvider(t), t.Context()
		ann := assertAuthentication(t, s, must.Get(p.runSignOn(t, s, jwtClaims{"groups": "it"})), true)
		namesake := assertAuthentication(t, s, must.Get(p.runSignOn(t, s, jwtClaims{"groups": "biomed", "sub": "2"})), true)
		hostile := assertAuthentication(t, s, must.Get(p.runSignOn(t, s, jwtClaims{"groups": "biomed", "sub": "3", "preferred_username": "../<b>"})), true)
		if ann.UserID != "sso:ann" || !strings.HasPrefix(namesake.UserID, "sso:ann:") || strings.Contains(hostile.UserID, "<") || must.Get(s.GetUser(ctx, "ann")).Role != access.RoleClinician {
			t.Errorf("the ids are %s, %s and %s", ann.UserID, namesake.UserID, hostile.UserID)
		}

		_, byLink := s.NewSignInLink(ctx, ann.UserID)
		_, byPassword := s.ChangePassword(ctx, ann.UserID, "", testPassword, "here")
		if !apperr.Conflict.Is(byLink) || !apperr.Conflict.Is(byPassword) {
			t.Errorf("a sign-in link and a password for a single sign-on user gave %v and %v", byLink, byPassword)
		}

		must.Get(s.AddUser(ctx, "root", access.Account{Scope: ann.Scope}, ""))
		must.Get(s.UpdateUser(ctx, ann.UserID, access.Account{Scope: ann.Scope, Disabled: true}))
		for _, username := range []string{"Ann", "renamed"} {
			if _, err := p.runSignOn(t, s, jwtClaims{"groups": "it", "preferred_username": username}); !apperr.Forbidden.Is(err) {
				t.Errorf("disabled, as %s, got %v", username, err)
			}
		}
	})
}

func TestCompleteSignOn_RejectsInvalidTokenOrState(t *testing.T) {
	s, p := startService(t, storetest.OpenSQLite(t)), newFakeOIDCProvider(t)
	for claim, value := range (jwtClaims{"nonce": "another", "aud": "another", "azp": "another", "iss": "https://another.example", "exp": 1, "sub": "", "forged": true}) {
		if secret, err := p.runSignOn(t, s, jwtClaims{"groups": "it", claim: value}); err == nil || secret != "" {
			t.Errorf("a token with %s %v signed in", claim, value)
		}
	}
	ownAttempt, callbackQuery := p.authorizeAttempt(t, jwtClaims{"groups": "it"})
	otherAttempt, otherCallbackQuery := p.authorizeAttempt(t, jwtClaims{"groups": "it"})
	for _, attempt := range []access.OIDCSignInAttempt{otherAttempt, {}} {
		if _, err := p.completeSignOn(t, s, attempt, callbackQuery); !apperr.Forbidden.Is(err) {
			t.Errorf("another browser's state gave %v", err)
		}
	}
	must.Get(p.completeSignOn(t, s, ownAttempt, callbackQuery))

	p.idTokensByPKCEChallenge.Clear()
	if _, err := p.completeSignOn(t, s, otherAttempt, otherCallbackQuery); err == nil || strings.Contains(err.Error(), "the-secret-code") {
		t.Errorf("a refused code gave %v", err)
	}
}

func TestOIDCProvider_RetriesFailedDiscovery(t *testing.T) {
	p := newFakeOIDCProvider(t)
	p.isDown.Store(true)
	client := must.Get(access.NewOIDCProvider(p.config))
	if _, err := client.BuildAuthURL(t.Context(), access.OIDCSignInAttempt{}); err == nil {
		t.Error("a sign-in began")
	}
	p.isDown.Store(false)
	if page := must.Get(client.BuildAuthURL(t.Context(), access.OIDCSignInAttempt{})); !strings.Contains(page, "prompt=login") {
		t.Errorf("the next person at a shared computer would not be asked who they are: %s", page)
	}
}

func TestNewOIDCProvider_RejectsInvalidConfig(t *testing.T) {
	for _, c := range []struct{ issuer, group string }{
		{issuer: "http://id.example"}, {issuer: "https://a:b@id.example"}, {issuer: "id.example"},
		{group: "it"}, {group: "=admin"}, {group: "it=root"}, {group: "it=admin:icu"}, {group: "it=integration"}, {group: "it=clinician:"},
	} {
		config := access.OIDCConfig{Issuer: cmp.Or(c.issuer, "https://id.example"), ClientID: "w", GroupRoleMappings: []string{cmp.Or(c.group, "it=admin")}}
		if _, err := access.NewOIDCProvider(config); err == nil {
			t.Errorf("%+v was accepted", c)
		}
	}
}

func FuzzGroupMapping_AcceptsOnlyUserRoles(f *testing.F) {
	f.Add("cn=a,dc=b=clinician:icu,h:d")
	f.Fuzz(func(t *testing.T, group string) {
		_, err := access.NewOIDCProvider(access.OIDCConfig{Issuer: "https://id.example", ClientID: "w", GroupRoleMappings: []string{group}})
		if err == nil && !slices.ContainsFunc([]string{"=admin", "=clinician", "=engineer"}, func(role string) bool { return strings.Contains(group, role) }) {
			t.Errorf("%q was accepted", group)
		}
	})
}

func TestCompleteSignOn_RejectsReusedProviderSession(t *testing.T) {
	s, p := startService(t, storetest.OpenSQLite(t)), newFakeOIDCProvider(t)
	eightHoursAgo := time.Now().Add(-8 * time.Hour).Unix()
	for expected, overrides := range map[string]jwtClaims{
		"an earlier sign-in": {"groups": "it", "auth_time": eightHoursAgo},
		`"auth_time"`:        {"groups": "it", "auth_time": nil},
		`"iat"`:              {"groups": "it", "auth_time": eightHoursAgo, "iat": nil},
		"group overage":      {"_claim_names": jwtClaims{"groups": "src1"}, "_claim_sources": jwtClaims{"src1": jwtClaims{"endpoint": p.URL}}},
	} {
		if secret, err := p.runSignOn(t, s, overrides); secret != "" || !apperr.Forbidden.Is(err) || !strings.Contains(err.Error(), expected) {
			t.Errorf("claims %v gave error %v, expected one that says %s", overrides, err, expected)
		}
	}

	// A provider with a slow clock is accepted, because auth_time is compared with iat.
	assertAuthentication(t, s, must.Get(p.runSignOn(t, s, jwtClaims{"groups": "it", "auth_time": eightHoursAgo, "iat": eightHoursAgo + 30})), true)

	p.config.AllowProviderSessionReuse = true
	assertAuthentication(t, s, must.Get(p.runSignOn(t, s, jwtClaims{"groups": "it", "auth_time": eightHoursAgo})), true)
}
