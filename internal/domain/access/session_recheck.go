package access

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// sessionRecheckInterval is how often the provider is asked about a single sign-on session that
	// is in use.
	sessionRecheckInterval = 5 * time.Minute
	// maxUncheckedSessionAge replaces maxSessionAge for a single sign-on session that has no refresh
	// token, and so cannot be rechecked.
	maxUncheckedSessionAge = time.Hour

	maxConcurrentSessionRechecks = 4
	maxQueuedSessionRechecks     = 1024
)

// A providerGrant is the part of a single sign-on session that lets the provider be asked again.
type providerGrant struct {
	// EncryptedRefreshToken is encrypted under the session's secret, which is not stored, so a copy
	// of the store does not reveal it. It is empty if the session cannot be rechecked.
	EncryptedRefreshToken []byte      `json:"refresh_token,omitempty"`
	NextRecheckAt         vitals.Time `json:"recheck_at"`
	// IsExchangeUnconfirmed is true from the start of a recheck until its result is saved. If the
	// result is lost, the provider may have replaced the refresh token.
	IsExchangeUnconfirmed bool `json:"unconfirmed,omitempty"`
}

func newProviderGrant(sessionSecret, refreshToken string) *providerGrant {
	grant := &providerGrant{NextRecheckAt: vitals.Now().Add(sessionRecheckInterval)}
	if refreshToken != "" {
		grant.EncryptedRefreshToken = newRefreshTokenCipher(sessionSecret).Seal(nil, nil, []byte(refreshToken), nil)
	}
	return grant
}

func newRefreshTokenCipher(sessionSecret string) cipher.AEAD {
	key := sha256.Sum256([]byte("refresh token " + sessionSecret))
	block, _ := aes.NewCipher(key[:])              // cannot fail: the key has 32 bytes
	aead, _ := cipher.NewGCMWithRandomNonce(block) // cannot fail: block is AES
	return aead
}

func (g *providerGrant) isRecheckDue() bool {
	return g != nil && len(g.EncryptedRefreshToken) > 0 && vitals.Now() >= g.NextRecheckAt
}

// getMaxSessionAge returns how long after its creation the unlocked session c can be renewed to.
func (c Credential) getMaxSessionAge() time.Duration {
	if c.lacksRefreshToken() {
		return maxUncheckedSessionAge
	}
	return maxSessionAge
}

// getLockedLifetime returns how long the session c stays valid once it is locked. One that cannot be
// rechecked covers a shift.
func (c Credential) getLockedLifetime() time.Duration {
	if c.lacksRefreshToken() {
		return maxSessionAge
	}
	return lockedSessionLifetime
}

// lacksRefreshToken reports whether c is a single sign-on session that cannot be rechecked.
func (c Credential) lacksRefreshToken() bool {
	return c.ProviderGrant != nil && len(c.ProviderGrant.EncryptedRefreshToken) == 0
}

// A SessionRechecker asks the OpenID Connect provider whether the users of its sessions still have
// access. It works in the background, so no request waits for the provider.
type SessionRechecker struct {
	service  *Service
	provider *OIDCProvider
	log      *slog.Logger

	queuedSecrets  chan string
	pendingSecrets sync.Map // the secrets that are queued or being rechecked
}

// NewSessionRechecker returns the rechecker of s's single sign-on sessions. Call it before s
// authenticates anyone.
func NewSessionRechecker(s *Service, provider *OIDCProvider, log *slog.Logger) *SessionRechecker {
	s.sessionRechecker = &SessionRechecker{service: s, provider: provider, log: log, queuedSecrets: make(chan string, maxQueuedSessionRechecks)}
	return s.sessionRechecker
}

// enqueue requests a recheck of the session with secret. It never blocks: if the queue is full,
// the session's next request enqueues it again.
func (r *SessionRechecker) enqueue(secret string) {
	if _, isPending := r.pendingSecrets.LoadOrStore(secret, true); isPending {
		return
	}
	select {
	case r.queuedSecrets <- secret:
	default:
		r.pendingSecrets.Delete(secret)
	}
}

// Run rechecks the queued sessions until ctx ends.
func (r *SessionRechecker) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	for range maxConcurrentSessionRechecks {
		workers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case secret := <-r.queuedSecrets:
					_ = retry.Do(ctx, r.log, "recheck a single sign-on session", func() error { return r.recheckSession(ctx, secret) }) // fails only when ctx ends
					r.pendingSecrets.Delete(secret)
				}
			}
		})
	}
	workers.Wait()
	return nil
}

// recheckSession redeems the refresh token of the session with secret, and applies the provider's
// answer. It returns only the store's errors.
func (r *SessionRechecker) recheckSession(ctx context.Context, secret string) error {
	grant, err := r.claimRecheck(ctx, hashSecret(secret))
	if err != nil || grant == nil {
		return err
	}
	var result refreshResult
	refreshToken, refreshErr := newRefreshTokenCipher(secret).Open(nil, nil, grant.EncryptedRefreshToken, nil)
	if refreshErr == nil {
		result, refreshErr = r.provider.redeemRefreshToken(ctx, string(refreshToken))
	}
	if refreshErr != nil {
		r.log.Warn("the sign-on provider did not confirm a session", "error", refreshErr)
	}
	// Only the save is retried, because the provider may accept a refresh token only once.
	return retry.Do(ctx, r.log, "save the recheck of a single sign-on session", func() error {
		return r.service.commitAndSyncCache(ctx, func(tx *store.Tx) error { return applyRefreshResult(ctx, tx, secret, *grant, result, refreshErr) })
	})
}

// claimRecheck postpones the next recheck of the session with secretHash, so that no other process
// redeems its refresh token. It returns the grant as it was, or nil if no recheck is due.
func (r *SessionRechecker) claimRecheck(ctx context.Context, secretHash string) (grant *providerGrant, err error) {
	err = r.service.commitAndSyncCache(ctx, func(tx *store.Tx) error {
		grant = nil
		found, err := credentialCollection.GetMany(ctx, tx, secretHash)
		if err != nil || len(found) == 0 || !found[0].ProviderGrant.isRecheckDue() {
			return err
		}
		c := found[0]
		grant = c.ProviderGrant
		c.ProviderGrant = &providerGrant{EncryptedRefreshToken: grant.EncryptedRefreshToken, NextRecheckAt: vitals.Now().Add(sessionRecheckInterval), IsExchangeUnconfirmed: true}
		credentialCollection.Put(tx, c)
		return nil
	})
	return grant, err
}

// applyRefreshResult updates or ends the session with secret, given the result and error of
// redeeming the refresh token in claimed. Only a definite refusal ends the session.
func applyRefreshResult(ctx context.Context, tx *store.Tx, secret string, claimed providerGrant, result refreshResult, refreshErr error) error {
	found, err := credentialCollection.GetMany(ctx, tx, hashSecret(secret))
	if err != nil || len(found) == 0 {
		return err
	}
	c := found[0]
	switch {
	case result.refreshToken != "":
		c.ProviderGrant = newProviderGrant(secret, result.refreshToken)
	case !errors.Is(refreshErr, errGrantRevoked):
		c.ProviderGrant.IsExchangeUnconfirmed = claimed.IsExchangeUnconfirmed || mayHaveLostResponse(refreshErr)
	case claimed.IsExchangeUnconfirmed: // the refusal may mean only that the token was replaced
		c.ProviderGrant = newProviderGrant(secret, "")
		c.ExpiresAt = min(c.ExpiresAt, vitals.Now().Add(c.getLockedLifetime()))
	default:
		credentialCollection.Delete(tx, c.SecretHash)
		return clearSignOnConfirmation(ctx, tx, c.UserID)
	}
	credentialCollection.Put(tx, c)
	if result.identity == nil {
		return nil
	}
	return applyRefreshedIdentity(ctx, tx, c.UserID, *result.identity)
}

// mayHaveLostResponse reports whether the provider may have processed the request that failed with
// err: the request was sent, and no response arrived.
func mayHaveLostResponse(err error) bool {
	if opErr, ok := errors.AsType[*net.OpError](err); ok && opErr.Op == "dial" {
		return false
	}
	_, isNetworkError := errors.AsType[net.Error](err)
	return isNetworkError
}

// applyRefreshedIdentity gives the user userID the role and wards of identity. If identity has no
// role, it ends all of the user's sessions.
func applyRefreshedIdentity(ctx context.Context, tx *store.Tx, userID string, identity oidcIdentity) error {
	u, err := userCollection.Get(ctx, tx, userID)
	// OpenID Connect Core, 12.2: a refreshed ID token must have the original issuer and subject.
	if err != nil || u.Disabled || u.OIDCIdentityHash != identity.issuerSubjectHash {
		return err
	}
	switch {
	case identity.scope.Role == "":
		u.SessionGeneration++
		u.SignOnConfirmedAt = 0
	case identity.scope.Role == u.Role && slices.Equal(identity.scope.Wards, u.Wards):
		return nil
	default:
		if err := u.setAccount(Account{Name: u.Name, Scope: identity.scope}); err != nil {
			return err
		}
	}
	userCollection.Put(tx, u)
	return nil
}
