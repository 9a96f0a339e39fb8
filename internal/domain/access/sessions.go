package access

import (
	"context"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// SessionIdleTimeout is how long a session lasts unless it is renewed.
	SessionIdleTimeout = 15 * time.Minute
	// maxSessionAge is the longest that a session lasts, even if it is renewed.
	maxSessionAge      = 14 * time.Hour
	signInLinkLifetime = time.Hour
	// lockedSessionLifetime is how long a session stays valid after LockSession reduces it to a
	// ward's display role. Four days cover a long weekend.
	lockedSessionLifetime = 96 * time.Hour
)

// NewSignInLink returns the code of a single-use sign-in link that is valid for an hour. The link
// signs in userID or, if userID is "", an admin with no account. Creating a link invalidates any
// earlier link for the same user.
func (s *Service) NewSignInLink(ctx context.Context, userID string) (code string, err error) {
	err = store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		c := Credential{Name: "sign-in-link", Scope: Scope{Role: RoleAdmin}}
		if userID != "" {
			u, err := findUser(ctx, tx, userID)
			if err != nil {
				return err
			}
			if err := u.requireLocalAccount(); err != nil {
				return err
			}
			userCollection.Put(tx, u) // so that one of two concurrent calls retries, and finds the other's link
			c = u.newCredential()
		}
		earlierLinks, err := findCredentialsByName(ctx, tx, kindSignInLink, c.Name)
		if err != nil {
			return err
		}
		for _, link := range earlierLinks {
			if link.UserID == c.UserID {
				credentialCollection.Delete(tx, link.SecretHash)
			}
		}
		c.Kind = kindSignInLink
		c.ExpiresAt = vitals.Now().Add(signInLinkLifetime)
		code = issueCredential(tx, c)
		return nil
	})
	return code, err
}

// RedeemSignInLink exchanges a sign-in link's code for the secret of a new session.
func (s *Service) RedeemSignInLink(ctx context.Context, code, clientAddress string) (secret string, err error) {
	return s.redeemSingleUseCode(ctx, kindSignInLink, code, clientAddress, createSession)
}

func createSession(tx *store.Tx, c Credential) (secret string) {
	return issueCredential(tx, newSession(c))
}

// newSession returns c as a session whose idle timeout starts now.
func newSession(c Credential) Credential {
	c.Kind = kindSession
	c.ExpiresAt = vitals.Now().Add(SessionIdleTimeout)
	return c
}

// RenewSession restarts a session's idle timeout, up to its maximum age. It does nothing for other
// credentials.
func (s *Service) RenewSession(ctx context.Context, secret string) error {
	c, err := s.findCredential(ctx, secret)
	if err == nil && c.isUnlockedSession() {
		s.updateSession(ctx, c.SecretHash, sessionUpdate{newExpiresAt: min(vitals.Now().Add(SessionIdleTimeout), c.CreatedAt.Add(c.getMaxSessionAge()))})
	}
	return err
}

// LockSession irreversibly reduces a session to the display role on ward, so that an unattended
// board still shows values and alerts, but no names.
func (s *Service) LockSession(ctx context.Context, secret, ward string) error {
	c, err := s.findCredential(ctx, secret)
	if err != nil {
		return err
	}
	if !c.isUnlockedSession() {
		return apperr.Conflict.New("session_not_personal", "this is not a person's session")
	}
	s.updateSession(ctx, c.SecretHash, sessionUpdate{lockedWardID: ward, newExpiresAt: vitals.Now().Add(c.getLockedLifetime())})
	return nil
}

// SignOut ends the session with the given secret. It returns an error for a paired display, because
// anyone near the display could otherwise stop it from showing the ward's alerts.
func (s *Service) SignOut(ctx context.Context, secret string) error {
	c, err := s.findCredential(ctx, secret)
	if err == nil && c.Kind == KindPairedDisplay {
		return apperr.Forbidden.New("unpair_needs_admin", "only an admin can unpair a wall screen, under Admin, Displays")
	}
	if err == nil && c.Kind != KindAPIToken {
		s.updateSession(ctx, c.SecretHash, sessionUpdate{isSignOut: true})
	}
	return err
}

// Run retries unsaved session updates, and deletes expired sessions, links and codes, until ctx
// ends.
func (s *Service) Run(ctx context.Context) error {
	saveTicks, minuteTicks, hourTicks := time.Tick(time.Second), time.Tick(time.Minute), time.Tick(time.Hour)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-saveTicks:
			s.savePendingSessionUpdates(ctx)
		case <-minuteTicks:
			s.failedSignInThrottle.deleteExpired()
		case <-hourTicks:
			s.deleteExpiredCredentials(ctx)
		}
	}
}

func (s *Service) deleteExpiredCredentials(ctx context.Context) {
	for _, c := range s.credentialTable.All() {
		// An expired credential is kept until it is older than maxSessionAge plus
		// lockedSessionLifetime, because another process may hold an unsaved renewal or lock that
		// extends it.
		if c.Kind == KindAPIToken || !c.isExpired() || vitals.Now().Sub(c.CreatedAt) < maxSessionAge+lockedSessionLifetime {
			continue
		}
		if s.saveSessionUpdate(ctx, c.SecretHash, sessionUpdate{isSignOut: true}) != nil {
			return // retried at the next call
		}
	}
}
