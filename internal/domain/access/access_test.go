package access_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const testPassword = "correct horse battery"

var icuClinicianAccount = access.Account{Scope: access.Scope{Role: access.RoleClinician, Wards: []string{"icu"}}}

// startService returns a running Service that has one user, ann.
func startService(t *testing.T, db store.RecordStore) *access.Service {
	c := cache.New(db, testenv.NewLogger(t))
	s := access.NewService(db, c)
	var running sync.WaitGroup
	running.Go(func() { _ = c.Run(t.Context()) })
	running.Go(func() { _ = s.Run(t.Context()) })
	t.Cleanup(running.Wait)
	must.Get(s.AddUser(t.Context(), "Ann", icuClinicianAccount, testPassword))
	return s
}

func assertAuthentication(t *testing.T, s *access.Service, secret string, expectSuccess bool) access.Caller {
	t.Helper()
	caller, err := s.Authenticate(t.Context(), secret)
	if expectSuccess && err != nil || !expectSuccess && !errors.Is(err, access.ErrUnauthenticated) {
		t.Fatalf("Authenticate: %v; expected success: %t", err, expectSuccess)
	}
	return caller
}

func TestService_StoresNoPlaintextSecret(t *testing.T) {
	access.UseProductionHashCost(t)
	db := storetest.OpenSQLite(t)
	s := startService(t, db)
	secrets := []string{
		testPassword,
		must.Get(s.SignIn(t.Context(), " ANN ", testPassword, "here")),
		must.Get(s.NewSignInLink(t.Context(), "ann")),
		must.Get(s.AddToken(t.Context(), access.Caller{}, "ehr", access.Scope{Role: access.RoleIntegration}, vitals.Now().Add(time.Hour))),
	}
	var stored strings.Builder
	for record, err := range db.Snapshot(t.Context()) {
		stored.Write(must.Get(record, err).Body)
	}
	for _, secret := range secrets {
		if strings.Contains(stored.String(), secret) {
			t.Errorf("the store holds %q", secret)
		}
	}
	if !strings.Contains(stored.String(), "$argon2id$v=19$m=19456,t=2,p=1$") {
		t.Error("the store holds no argon2id hash")
	}
}

func TestSignInLink_IsSingleUseAndNotABearerToken(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		s := startService(t, db)
		code := must.Get(s.NewSignInLink(t.Context(), ""))
		assertAuthentication(t, s, code, false)

		var sessions atomic.Int32
		var goroutines sync.WaitGroup
		for range 5 {
			goroutines.Go(func() {
				if _, err := s.RedeemSignInLink(t.Context(), code, "here"); err == nil {
					sessions.Add(1)
				}
			})
		}
		if goroutines.Wait(); sessions.Load() != 1 {
			t.Errorf("the link gave %d sessions", sessions.Load())
		}
	})
}

func TestSession_EndsOnPasswordChangeOrDisable(t *testing.T) {
	s, ctx := startService(t, storetest.OpenSQLite(t)), t.Context()
	before := must.Get(s.SignIn(ctx, "ann", testPassword, "here"))
	after := must.Get(s.ChangePassword(ctx, "ann", testPassword, "another long password", "here"))
	assertAuthentication(t, s, before, false)
	assertAuthentication(t, s, after, true)

	disabled := icuClinicianAccount
	disabled.Disabled = true
	must.Get(s.UpdateUser(ctx, "ann", disabled))
	if _, err := s.SignIn(ctx, "ann", "another long password", "here"); !errors.Is(err, access.ErrUnauthenticated) {
		t.Errorf("a disabled user's sign-in gave %v", err)
	}
	must.Get(s.UpdateUser(ctx, "ann", icuClinicianAccount))
	assertAuthentication(t, s, after, false)
}

func TestSignIn_RejectsEmptyPassword(t *testing.T) {
	s := startService(t, storetest.OpenSQLite(t))
	must.Get(s.AddUser(t.Context(), "bob", icuClinicianAccount, ""))
	for _, user := range []string{"bob", "nobody"} {
		if _, err := s.SignIn(t.Context(), user, "", "here"); !errors.Is(err, access.ErrUnauthenticated) {
			t.Errorf("%s: got %v", user, err)
		}
	}
}

func TestSignIn_ThrottlesPerUserAndAddress(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		s, ctx := startService(t, storetest.OpenSQLite(t)), t.Context()
		for range 5 {
			if _, err := s.SignIn(ctx, "ann", "guess", "there"); !errors.Is(err, access.ErrUnauthenticated) {
				t.Fatalf("a wrong password gave %v", err)
			}
		}
		if _, err := s.SignIn(ctx, "ann", testPassword, "there"); !errors.Is(err, access.ErrThrottled) {
			t.Errorf("the sixth attempt gave %v", err)
		}
		must.Get(s.SignIn(ctx, "ann", testPassword, "here"))
		time.Sleep(time.Minute)
		must.Get(s.SignIn(ctx, "ann", testPassword, "there"))
	})
}

func TestSignIn_AddressLimitCountsOnlyFailures(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		s, ctx := startService(t, storetest.OpenSQLite(t)), t.Context()
		for range 110 {
			must.Get(s.RedeemSignInLink(ctx, must.Get(s.NewSignInLink(ctx, "ann")), "the ward"))
		}
		for range 100 {
			_, _ = s.RedeemSignInLink(ctx, "guess", "there")
		}
		if _, err := s.SignIn(ctx, "ann", testPassword, "there"); !errors.Is(err, access.ErrThrottled) {
			t.Errorf("after a hundred failures, got %v", err)
		}
	})
}

// outageSimulatingStore counts calls to Get, and fails them while isDown is set.
type outageSimulatingStore struct {
	store.RecordStore
	isDown    atomic.Bool
	readCount atomic.Int32
}

func (o *outageSimulatingStore) Get(ctx context.Context, collection string, ids ...string) ([]store.Record, error) {
	if o.readCount.Add(1); o.isDown.Load() {
		return nil, errors.New("the store is down")
	}
	return o.RecordStore.Get(ctx, collection, ids...)
}

func TestSession_ExpiresWhenIdleAndRenewsDuringOutage(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		db := &outageSimulatingStore{RecordStore: storetest.OpenSQLite(t)}
		s := startService(t, db)
		secret := must.Get(s.SignIn(t.Context(), "ann", testPassword, "here"))
		for _, down := range []bool{false, true, true} {
			time.Sleep(access.SessionIdleTimeout - time.Second)
			db.isDown.Store(down)
			assertAuthentication(t, s, secret, true)
			must.PanicOnError(s.RenewSession(t.Context(), secret))
		}
		time.Sleep(access.SessionIdleTimeout)
		assertAuthentication(t, s, secret, false)
	})
}

func TestSessionUpdate_AppliesDuringOutageAndIsSavedLater(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		db, ctx := &outageSimulatingStore{RecordStore: storetest.OpenSQLite(t)}, t.Context()
		s := startService(t, db)
		board, signedOutSecret := must.Get(s.SignIn(ctx, "ann", testPassword, "here")), must.Get(s.SignIn(ctx, "ann", testPassword, "here"))
		synctest.Wait()
		db.isDown.Store(true)
		must.PanicOnError(s.LockSession(ctx, board, "icu"))
		must.PanicOnError(s.SignOut(ctx, signedOutSecret))
		must.PanicOnError(s.RenewSession(ctx, signedOutSecret))
		assertAuthentication(t, s, signedOutSecret, false)
		time.Sleep(access.SessionIdleTimeout + time.Minute)
		if !assertAuthentication(t, s, board, true).MustHidePatientIdentity() {
			t.Error("the board shows names")
		}

		db.isDown.Store(false)
		time.Sleep(5 * time.Second)
		another := access.NewService(db, cache.New(db, testenv.NewLogger(t)))
		if assertAuthentication(t, another, signedOutSecret, false).ID != "" || !assertAuthentication(t, another, board, true).MustHidePatientIdentity() {
			t.Error("a second Service does not have the saved lock and sign-out")
		}
	})
}

func TestAuthenticate_InvalidSecretsCauseBoundedStoreReads(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		db := &outageSimulatingStore{RecordStore: storetest.OpenSQLite(t)}
		s := startService(t, db)
		before := db.readCount.Load()
		var requests sync.WaitGroup
		for i := range 1000 {
			requests.Go(func() { _, _ = s.Authenticate(t.Context(), strconv.Itoa(i)) })
		}
		synctest.Wait()
		if reads := db.readCount.Load() - before; reads > 100 {
			t.Errorf("the store was read %d times", reads)
		}
		assertAuthentication(t, s, must.Get(s.SignIn(t.Context(), "ann", testPassword, "here")), true)
		requests.Wait()
	})
}

func TestAuthenticate_EmergencyAccessAndTokensExpire(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		s, ctx := startService(t, storetest.OpenSQLite(t)), t.Context()
		token := must.Get(s.AddToken(ctx, access.Caller{}, "ehr", access.Scope{Role: access.RoleIntegration}, vitals.Now().Add(time.Hour)))
		must.Get(s.GrantEmergencyAccess(ctx, "ann", "surgery", "cardiac arrest"))
		ann := assertAuthentication(t, s, must.Get(s.SignIn(ctx, "ann", testPassword, "here")), true)
		if !ann.UsesEmergencyAccess("surgery") || ann.UsesEmergencyAccess("icu") || ann.CanAccessWard("maternity") || ann.CanAccessWard("") {
			t.Errorf("ann sees %v", ann.AccessibleWards())
		}
		assertAuthentication(t, s, token, true)
		for ward, expected := range map[string]bool{"icu": false, "surgery": true} {
			board := must.Get(s.SignIn(ctx, "ann", testPassword, "here"))
			if must.PanicOnError(s.LockSession(ctx, board, ward)); assertAuthentication(t, s, board, true).UsesEmergencyAccess(ward) != expected {
				t.Errorf("a locked board of %s should count as emergency access: %t", ward, expected)
			}
		}

		time.Sleep(time.Hour)
		if assertAuthentication(t, s, must.Get(s.SignIn(ctx, "ann", testPassword, "here")), true).CanAccessWard("surgery") {
			t.Error("the emergency access has not expired")
		}
		assertAuthentication(t, s, token, false)
	})
}

func TestLockSession_HidesIdentityAndFollowsWardAccess(t *testing.T) {
	s, ctx := startService(t, storetest.OpenSQLite(t)), t.Context()
	secret := must.Get(s.SignIn(ctx, "ann", testPassword, "here"))
	must.PanicOnError(s.LockSession(ctx, secret, "icu"))
	if board := assertAuthentication(t, s, secret, true); !board.MustHidePatientIdentity() || board.HasPermission(access.PermissionClinicalActions) || board.UserID != "" || !board.CanAccessWard("icu") {
		t.Errorf("the locked board is %+v", board)
	}
	must.Get(s.UpdateUser(ctx, "ann", access.Account{Scope: access.Scope{Role: access.RoleClinician}}))
	if assertAuthentication(t, s, secret, true).CanAccessWard("icu") {
		t.Error("the locked session can access a ward that its user no longer has")
	}
}

func TestPairDisplay_CodeIsNormalizedAndSingleUse(t *testing.T) {
	s, ctx := startService(t, storetest.OpenSQLite(t)), t.Context()
	code := must.Get(s.NewPairingCode(ctx, "corridor", "icu"))
	assertAuthentication(t, s, strings.ReplaceAll(code, "-", ""), false)
	secret := must.Get(s.PairDisplay(ctx, strings.ToLower(strings.ReplaceAll(code, "O", "0")), "here"))
	if screen := assertAuthentication(t, s, secret, true); screen.Role != access.RoleDisplay || screen.ExpiresAt != 0 {
		t.Errorf("the screen is %+v", screen)
	}
	if _, err := s.PairDisplay(ctx, code, "here"); !errors.Is(err, access.ErrUnauthenticated) {
		t.Errorf("a second use gave %v", err)
	}
	must.PanicOnError(s.RevokeCredential(ctx, access.KindPairedDisplay, "corridor"))
	assertAuthentication(t, s, secret, false)

	unused := must.Get(s.NewPairingCode(ctx, "corridor", "icu"))
	must.PanicOnError(s.RevokeCredential(ctx, access.KindPairedDisplay, "corridor"))
	if _, err := s.PairDisplay(ctx, unused, "here"); !errors.Is(err, access.ErrUnauthenticated) {
		t.Errorf("a revoked code gave %v", err)
	}
}

func TestEnsureAdminToken_ReplacesRevokedToken(t *testing.T) {
	db, dir, ctx := storetest.OpenSQLite(t), t.TempDir(), t.Context()
	s := startService(t, db)
	ensure := func() string {
		must.PanicOnError(access.EnsureAdminToken(ctx, db, dir))
		return must.Get(access.ReadAdminToken(dir))
	}
	first := ensure()
	if ensure() != first || assertAuthentication(t, s, first, true).Role != access.RoleAdmin {
		t.Error("the token did not last, or is not an admin's")
	}
	if mode := must.Get(os.Stat(filepath.Join(dir, access.AdminTokenFile))).Mode(); mode != 0o600 {
		t.Errorf("the file's mode is %v", mode)
	}
	must.PanicOnError(s.RevokeCredential(ctx, access.KindAPIToken, access.AdminTokenFile))
	assertAuthentication(t, s, ensure(), true)
	assertAuthentication(t, s, first, false)
}
