package access

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// sessionSaveTimeout limits one attempt to save a sessionUpdate, since the store may be down.
const sessionSaveTimeout = 2 * time.Second

// A sessionUpdate is a renewal, a lock or a sign-out of one session. It applies in this process
// immediately, and in other processes once it is saved. It works while the store is down, because
// an outage must not end a ward board's session or leave patient names on an unattended screen.
type sessionUpdate struct {
	newExpiresAt vitals.Time
	lockedWardID string // ward id, or "" for no lock
	isSignOut    bool
}

func (update sessionUpdate) applyTo(c Credential) Credential {
	switch {
	case update.isSignOut:
		c.ExpiresAt = 1
	case c.isUnlockedSession():
		c.ExpiresAt = max(c.ExpiresAt, update.newExpiresAt)
		if update.lockedWardID != "" {
			c.Scope = Scope{Role: RoleDisplay, Wards: []string{update.lockedWardID}}
		}
	}
	return c
}

// pendingSessionUpdates holds the session updates that the cache does not contain yet, by credential hash.
type pendingSessionUpdates struct {
	mu           sync.RWMutex
	bySecretHash map[string]sessionUpdate
}

func (u *pendingSessionUpdates) get(secretHash string) sessionUpdate {
	u.mu.RLock()
	defer u.mu.RUnlock()
	return u.bySecretHash[secretHash]
}

func (u *pendingSessionUpdates) listAll() map[string]sessionUpdate {
	u.mu.RLock()
	defer u.mu.RUnlock()
	return maps.Clone(u.bySecretHash)
}

// merge combines update with any pending update of the session with secretHash, and stores and
// returns the combined update.
func (u *pendingSessionUpdates) merge(secretHash string, update sessionUpdate) sessionUpdate {
	u.mu.Lock()
	defer u.mu.Unlock()
	previous := u.bySecretHash[secretHash]
	u.bySecretHash[secretHash] = sessionUpdate{newExpiresAt: max(previous.newExpiresAt, update.newExpiresAt), lockedWardID: cmp.Or(previous.lockedWardID, update.lockedWardID), isSignOut: previous.isSignOut || update.isSignOut}
	return u.bySecretHash[secretHash]
}

func (u *pendingSessionUpdates) removeIfUnchanged(secretHash string, saved sessionUpdate) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.bySecretHash[secretHash] == saved {
		delete(u.bySecretHash, secretHash)
	}
}

func (s *Service) updateSession(ctx context.Context, secretHash string, update sessionUpdate) {
	_ = s.saveSessionUpdate(ctx, secretHash, s.pendingSessionUpdates.merge(secretHash, update)) // Run retries after a failure
}

func (s *Service) savePendingSessionUpdates(ctx context.Context) {
	for secretHash, update := range s.pendingSessionUpdates.listAll() {
		if s.saveSessionUpdate(ctx, secretHash, update) != nil {
			return
		}
	}
}

func (s *Service) saveSessionUpdate(ctx context.Context, secretHash string, update sessionUpdate) error {
	ctx, cancel := context.WithTimeout(ctx, sessionSaveTimeout)
	defer cancel()
	err := store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		found, err := credentialCollection.GetMany(ctx, tx, secretHash)
		switch {
		case len(found) == 0:
		case update.isSignOut:
			credentialCollection.Delete(tx, secretHash)
		default:
			credentialCollection.Put(tx, update.applyTo(found[0]))
		}
		return err
	})
	if err == nil {
		err = s.cache.Sync(ctx)
	}
	if err == nil {
		s.pendingSessionUpdates.removeIfUnchanged(secretHash, update)
	}
	return err
}
