package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// CredentialKind is the type of a Credential, which determines how its secret is presented.
type CredentialKind string

// The kinds of credential. A sign-in link or a pairing code is single-use, and is redeemed for a
// session or a display credential.
const (
	KindAPIToken      CredentialKind = "token"   // a program's bearer token
	KindPairedDisplay CredentialKind = "display" // a paired wall display's cookie
	kindSession       CredentialKind = "session" // a browser's cookie
	kindSignInLink    CredentialKind = "link"
	kindPairingCode   CredentialKind = "code"
)

// A Credential is the stored record of a secret: its hash, rights and expiry. The secret itself is
// returned once, at creation, and is not stored.
type Credential struct {
	SecretHash string         `json:"hash"`
	Kind       CredentialKind `json:"kind"`
	Name       string         `json:"name,omitempty"`
	CreatedAt  vitals.Time    `json:"created"`
	ExpiresAt  vitals.Time    `json:"expires,omitzero"`

	// CreatedBy is the Caller.OwnerID of the caller that created a token. It is empty for tokens
	// from release 1.0.
	CreatedBy string `json:"created_by,omitempty"`

	// UserID, if set, gives the credential that user's rights, narrowed by the credential's own
	// Scope if one is set. The credential is then valid only while its SessionGeneration equals the
	// user's.
	UserID            string `json:"user,omitempty"`
	SessionGeneration int    `json:"generation,omitempty"`
	Scope

	ProviderGrant *providerGrant `json:"provider_grant,omitempty"` // set only in a single sign-on session
}

var credentialCollection = store.Collection[Credential]{
	Name:         "credentials",
	GetID:        func(c Credential) string { return c.SecretHash },
	GetIndexKeys: func(c Credential) []string { return []string{store.BuildIndexKey("kind", string(c.Kind), c.Name)} },
}

// hashSecret returns the SHA-256 of secret in hex. Secrets are random, so they need no salt or key
// stretching.
func hashSecret(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// issueCredential stores c under a new random 130-bit secret, and returns the secret.
func issueCredential(tx *store.Tx, c Credential) (secret string) {
	secret = rand.Text()
	storeCredentialWithSecret(tx, c, secret)
	return secret
}

func storeCredentialWithSecret(tx *store.Tx, c Credential, secret string) {
	c.SecretHash = hashSecret(secret)
	c.CreatedAt = vitals.Now()
	credentialCollection.Put(tx, c)
}

// redeemSingleUseCode deletes the sign-in link or pairing code whose secret is code, and returns
// the secret of the credential that issueReplacement creates in its place. Only one of several
// concurrent calls succeeds. Failed attempts are throttled by clientAddress.
func (s *Service) redeemSingleUseCode(ctx context.Context, kind CredentialKind, code, clientAddress string, issueReplacement func(*store.Tx, Credential) string) (secret string, err error) {
	throttleTarget := noAccountThrottleKey
	if kind == kindPairingCode {
		throttleTarget = "a pairing code" // cannot collide with a user id
	}
	if !s.failedSignInThrottle.allowAttempt(throttleTarget, clientAddress) {
		return "", ErrThrottled
	}
	err = store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		c, err := credentialCollection.Get(ctx, tx, hashSecret(code))
		if errors.Is(err, store.ErrNotFound) || err == nil && (c.Kind != kind || c.isExpired()) {
			return ErrUnauthenticated
		}
		credentialCollection.Delete(tx, c.SecretHash)
		secret = issueReplacement(tx, c)
		return err
	})
	if err != nil {
		return "", err
	}
	s.failedSignInThrottle.recordSuccess(throttleTarget, clientAddress)
	return secret, nil
}

// isUnlockedSession reports whether c is a browser session that has not been locked to one ward's
// board.
func (c Credential) isUnlockedSession() bool { return c.Kind == kindSession && c.Role != RoleDisplay }

func (c Credential) isExpired() bool { return c.ExpiresAt != 0 && c.ExpiresAt <= vitals.Now() }
