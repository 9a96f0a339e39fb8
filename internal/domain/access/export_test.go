package access

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// productionArgon2Params saves defaultArgon2Params, which init lowers to make tests fast.
var productionArgon2Params = defaultArgon2Params

func init() { defaultArgon2Params = argon2Params{memoryKiB: 8, iterations: 1, parallelism: 1} }

// UseProductionHashCost restores the production argon2id cost until t ends.
func UseProductionHashCost(t *testing.T) {
	cheap := defaultArgon2Params
	defaultArgon2Params = productionArgon2Params
	t.Cleanup(func() { defaultArgon2Params = cheap })
}

// AgeSession makes the single sign-on session with secret older by age, without expiring it. It
// then authenticates with secret, and waits for any recheck that this starts.
func (s *Service) AgeSession(t *testing.T, secret string, age time.Duration) {
	must.NoError(t, s.commitAndSyncCache(t.Context(), func(tx *store.Tx) error {
		c := must.Get(credentialCollection.Get(t.Context(), tx, hashSecret(secret)))
		c.CreatedAt = c.CreatedAt.Add(-age)
		c.ProviderGrant.NextRecheckAt = c.ProviderGrant.NextRecheckAt.Add(-age)
		credentialCollection.Put(tx, c)
		return nil
	}))
	must.Get(s.Authenticate(t.Context(), secret))
	testenv.WaitUntil(t, "the recheck", func() bool {
		_, isPending := s.sessionRechecker.pendingSecrets.Load(secret)
		return !isPending
	})
}

// AgeSignOnConfirmation makes the last single sign-on of userID older by age.
func (s *Service) AgeSignOnConfirmation(t *testing.T, userID string, age time.Duration) {
	must.NoError(t, s.commitAndSyncCache(t.Context(), func(tx *store.Tx) error {
		u := must.Get(userCollection.Get(t.Context(), tx, userID))
		u.SignOnConfirmedAt = u.SignOnConfirmedAt.Add(-age)
		userCollection.Put(tx, u)
		return nil
	}))
}
