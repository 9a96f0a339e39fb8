package access_test

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// TestRenew_CannotExtendASessionPast14Hours checks maxSessionAge. Every sign-in method uses
// createSession, so it also limits how long a user who was removed at the single sign-on provider
// keeps access.
func TestRenew_CannotExtendASessionPast14Hours(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		// The cache's Run loop is not started, because it would poll the store once per second for
		// the 14 simulated hours.
		db := storetest.OpenSQLite(t)
		s := access.NewService(db, cache.New(db, testenv.NewLogger(t)))
		must.Get(s.AddUser(t.Context(), "ann", icuClinicianAccount, testPassword))
		secret := must.Get(s.SignIn(t.Context(), "ann", testPassword, "here"))
		deadline := time.Now().Add(14 * time.Hour)
		for time.Now().Before(deadline) {
			assertAuthentication(t, s, secret, true)
			must.PanicOnError(s.RenewSession(t.Context(), secret))
			time.Sleep(min(access.SessionIdleTimeout-time.Minute, time.Until(deadline)))
		}
		must.PanicOnError(s.RenewSession(t.Context(), secret))
		assertAuthentication(t, s, secret, false)
	})
}
