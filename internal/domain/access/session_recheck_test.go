package access_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A recheckFixture has a running rechecker, and a provider that issues refreshToken at sign-in.
type recheckFixture struct {
	*access.Service
	t        *testing.T
	provider *fakeOIDCProvider
}

func newRecheckFixture(t *testing.T, db store.Store, refreshToken string) recheckFixture {
	f := recheckFixture{Service: startService(t, db), t: t, provider: newFakeOIDCProvider(t)}
	f.provider.refreshToken = refreshToken
	rechecker := access.NewSessionRechecker(f.Service, must.Get(access.NewOIDCProvider(f.provider.config)), testenv.NewLogger(t))
	var running sync.WaitGroup
	running.Go(func() { _ = rechecker.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return f
}

func (f recheckFixture) signIn() (secret string) {
	return must.Get(f.provider.runSignOn(f.t, f.Service, jwtClaims{"groups": "surgery"}))
}

// recheckSession has the session with secret rechecked, with handler as the provider's token endpoint.
func (f recheckFixture) recheckSession(secret string, handler http.HandlerFunc) {
	f.provider.refreshHandler.Store(&handler)
	f.AgeSession(f.t, secret, 5*time.Minute)
}

func newJSONHandler(status int, body jwtClaims) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body)
	}
}

var refuseRefreshToken = newJSONHandler(http.StatusBadRequest, jwtClaims{"error": "invalid_grant"})

// newRotationHandler accepts only expectedToken, and issues nextToken and an ID token with groups.
func (f recheckFixture) newRotationHandler(expectedToken, nextToken string, groups any) http.HandlerFunc {
	claims := jwtClaims{"iss": f.provider.URL, "aud": "wardwire", "exp": time.Now().Add(time.Hour).Unix(), "sub": "1"}
	accept := newJSONHandler(http.StatusOK, jwtClaims{"access_token": "unused", "refresh_token": nextToken, "id_token": signIDToken(claims, jwtClaims{"groups": groups})})
	return func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("refresh_token") == expectedToken {
			accept(w, r)
		} else {
			refuseRefreshToken(w, r)
		}
	}
}

func TestSessionRechecker_FollowsGroupsAndEndsSessionsWithNoRole(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		f := newRecheckFixture(t, db, "first-token")
		secret, otherSecret := f.signIn(), f.signIn()
		f.recheckSession(secret, f.newRotationHandler("first-token", "second-token", "cn=icu,dc=h"))
		must.Equal(t, assertAuthentication(t, f.Service, secret, true).Wards, []string{"hdu", "icu"})
		for record, err := range db.Snapshot(t.Context()) {
			if body := string(must.Get(record, err).Body); strings.Contains(body, "-token") || strings.Contains(body, encodeBase64URL([]byte("second-token"))) {
				t.Errorf("the store holds a plaintext refresh token: %s", body)
			}
		}
		f.recheckSession(secret, f.newRotationHandler("second-token", "third-token", nil))
		assertAuthentication(t, f.Service, secret, false)
		assertAuthentication(t, f.Service, otherSecret, false)
	})
}

func TestSessionRechecker_EndsLockedBoardOnlyAfterRefusal(t *testing.T) {
	f := newRecheckFixture(t, storetest.OpenSQLite(t), "token")
	secret := f.signIn()
	must.NoError(t, f.LockSession(t.Context(), secret, "surgery"))
	for _, handler := range []http.HandlerFunc{
		newJSONHandler(http.StatusServiceUnavailable, nil),
		newJSONHandler(http.StatusUnauthorized, jwtClaims{"error": "invalid_client"}),
		newJSONHandler(http.StatusOK, jwtClaims{"access_token": "unused"}),
	} {
		f.recheckSession(secret, handler)
		must.Equal(t, assertAuthentication(t, f.Service, secret, true).Wards, []string{"surgery"})
	}
	f.recheckSession(secret, refuseRefreshToken)
	assertAuthentication(t, f.Service, secret, false)
}

func TestSessionRechecker_KeepsLockedBoardAfterLostResponse(t *testing.T) {
	f := newRecheckFixture(t, storetest.OpenSQLite(t), "token")
	secret := f.signIn()
	must.NoError(t, f.LockSession(t.Context(), secret, "surgery"))
	f.recheckSession(secret, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	f.recheckSession(secret, refuseRefreshToken)
	assertAuthentication(t, f.Service, secret, true)
}

func TestRenewSession_StopsAfterOneHourWithoutRefreshToken(t *testing.T) {
	for refreshToken, expectsRenewal := range map[string]bool{"token": true, "": false} {
		f := newRecheckFixture(t, storetest.OpenSQLite(t), refreshToken)
		secret := f.signIn()
		f.provider.Close()
		f.AgeSession(t, secret, time.Hour)
		initialExpiry := assertAuthentication(t, f.Service, secret, true).ExpiresAt
		testenv.WaitUntil(t, "the clock to advance", func() bool { return vitals.Now().Add(access.SessionIdleTimeout) > initialExpiry })
		must.NoError(t, f.RenewSession(t.Context(), secret))
		must.Equal(t, assertAuthentication(t, f.Service, secret, true).ExpiresAt > initialExpiry, expectsRenewal)
	}
}

func TestBuildAuthURL_RequestsOfflineAccessIfSupported(t *testing.T) {
	client := must.Get(access.NewOIDCProvider(newFakeOIDCProvider(t).config))
	if page := must.Get(client.BuildAuthURL(t.Context(), access.OIDCSignInAttempt{})); !strings.Contains(page, "scope=openid+offline_access") {
		t.Errorf("the authorization request is %s", page)
	}
}

func TestLockSession_CoversOneShiftWithoutRefreshToken(t *testing.T) {
	for refreshToken, expected := range map[string]time.Duration{"token": 96 * time.Hour, "": 14 * time.Hour} {
		f := newRecheckFixture(t, storetest.OpenSQLite(t), refreshToken)
		secret := f.signIn()
		must.NoError(t, f.LockSession(t.Context(), secret, "surgery"))
		must.Equal(t, assertAuthentication(t, f.Service, secret, true).ExpiresAt.Sub(vitals.Now()).Round(time.Hour), expected)
	}
}

func TestAuthenticate_SuspendsPersonalTokensOfUnconfirmedUser(t *testing.T) {
	f := newRecheckFixture(t, storetest.OpenSQLite(t), "token")
	signInAsAdmin := func() string { return must.Get(f.provider.runSignOn(t, f.Service, jwtClaims{"groups": "it"})) }
	admin := assertAuthentication(t, f.Service, signInAsAdmin(), true)
	addToken := func(role access.Role) string {
		return must.Get(f.AddToken(t.Context(), admin, string(role), access.Scope{Role: role}, vitals.Now().Add(time.Hour)))
	}
	personalToken := addToken(access.RoleAdmin)
	systemToken := addToken(access.RoleIntegration)
	for _, removeAccess := range []func(session string){
		func(session string) { f.recheckSession(session, refuseRefreshToken) },
		func(session string) { f.recheckSession(session, f.newRotationHandler("token", "next", nil)) },
		func(session string) { f.recheckSession(session, f.newRotationHandler("token", "next", "surgery")) },
		func(string) { f.AgeSignOnConfirmation(t, admin.UserID, 7*24*time.Hour) },
	} {
		session := signInAsAdmin()
		assertAuthentication(t, f.Service, personalToken, true)
		removeAccess(session)
		assertAuthentication(t, f.Service, personalToken, false)
		assertAuthentication(t, f.Service, systemToken, true)
	}
}
