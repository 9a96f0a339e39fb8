package access

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// AdminTokenFile is the name of the file in the data directory that holds an admin API token. The
// token's Credential.Name has the same value.
const AdminTokenFile = "admin.token"

// AddToken creates an API token, and returns its secret.
func (s *Service) AddToken(ctx context.Context, creator Caller, name string, scope Scope, expiresAt vitals.Time) (secret string, err error) {
	if expiresAt <= vitals.Now() {
		return "", apperr.Invalid.New("token_expiry_not_in_future", "a token's expiry must be in the future")
	}
	err = s.commitAndSyncCache(ctx, func(tx *store.Tx) error {
		secret = issueCredential(tx, Credential{Kind: KindAPIToken, Name: name, Scope: scope, ExpiresAt: expiresAt, CreatedBy: creator.OwnerID()})
		return validateNewCredential(ctx, tx, KindAPIToken, name, scope)
	})
	return secret, err
}

// ListCredentials returns a page of the tokens or paired displays, according to kind, ordered by
// name.
func (s *Service) ListCredentials(ctx context.Context, kind CredentialKind, cursor string, limit int) (store.Page[Credential], error) {
	r := store.NewKeyRange("kind", string(kind))
	r.AfterCursor = cursor
	r.Limit = limit
	return credentialCollection.Scan(ctx, s.db, r)
}

// RevokeCredential deletes the token or paired display with that name. For a display, it also
// deletes unused pairing codes.
func (s *Service) RevokeCredential(ctx context.Context, kind CredentialKind, name string) error {
	return s.commitAndSyncCache(ctx, func(tx *store.Tx) error {
		found, err := findCredentialsByName(ctx, tx, kind, name)
		if err == nil && kind == KindPairedDisplay {
			var codes []Credential
			codes, err = findCredentialsByName(ctx, tx, kindPairingCode, name)
			found = append(found, codes...)
		}
		if err == nil && len(found) == 0 {
			return apperr.NotFound.New("not_found", "there is no {resource} {id:.80q}", kind, name)
		}
		for _, c := range found {
			credentialCollection.Delete(tx, c.SecretHash)
		}
		return err
	})
}

func findCredentialsByName(ctx context.Context, tx *store.Tx, kind CredentialKind, name string) ([]Credential, error) {
	return store.Scan(ctx, tx, credentialCollection, store.NewKeyRange("kind", string(kind), name))
}

func validateNewCredential(ctx context.Context, tx *store.Tx, kind CredentialKind, name string, scope Scope) error {
	if !vitals.IsValidID(name) {
		return apperr.Invalid.New("invalid_credential_name", "a {resource}'s name is "+vitals.IDRule, kind)
	}
	if err := scope.validate(); err != nil {
		return err
	}
	existing, err := findCredentialsByName(ctx, tx, kind, name)
	if len(existing) > 0 {
		return apperr.Conflict.New("credential_exists", "there is already a {resource} {name:q}; revoke it, or choose another name", kind, name)
	}
	return err
}

// EnsureAdminToken makes sure that dir contains a valid admin token. It replaces a revoked one, so
// that shell access to the server always gives admin access.
func EnsureAdminToken(ctx context.Context, db store.RecordStore, dir string) error {
	path := filepath.Join(dir, AdminTokenFile)
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock %s: %w", path, err)
	}
	defer lock.Close()

	secret, err := ReadAdminToken(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := credentialCollection.Get(ctx, db, hashSecret(secret)); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	err = store.RunTransaction(ctx, db, func(tx *store.Tx) error {
		secret = issueCredential(tx, Credential{Kind: KindAPIToken, Name: AdminTokenFile, Scope: Scope{Role: RoleAdmin}})
		return nil
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(secret+"\n"), 0o600)
}

// ReadAdminToken returns the token that EnsureAdminToken wrote to dir.
func ReadAdminToken(dir string) (string, error) {
	text, err := os.ReadFile(filepath.Join(dir, AdminTokenFile))
	return strings.TrimSpace(string(text)), err
}

// PairingCodeLifetime is how long a pairing code is valid after it is created.
const PairingCodeLifetime = 10 * time.Minute

// pairingCodeNormalizer removes separators from a typed code, and replaces 0, 1 and 8, which base32
// lacks, with the letters that they resemble.
var pairingCodeNormalizer = strings.NewReplacer("-", "", " ", "", "0", "O", "1", "I", "8", "B")

// NewPairingCode returns a single-use code of 8 characters that pairs one browser as a wall display
// for ward.
func (s *Service) NewPairingCode(ctx context.Context, name, ward string) (string, error) {
	code := rand.Text()[:8]
	scope := Scope{Role: RoleDisplay, Wards: []string{ward}}
	return code[:4] + "-" + code[4:], store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		storeCredentialWithSecret(tx, Credential{Kind: kindPairingCode, Name: name, Scope: scope, ExpiresAt: vitals.Now().Add(PairingCodeLifetime)}, code)
		return validateNewCredential(ctx, tx, KindPairedDisplay, name, scope)
	})
}

// PairDisplay redeems the pairing code, and returns the secret of a new display credential, which
// is valid until the display is revoked. Failed attempts are throttled by clientAddress.
func (s *Service) PairDisplay(ctx context.Context, code, clientAddress string) (secret string, err error) {
	code = pairingCodeNormalizer.Replace(strings.ToUpper(code))
	return s.redeemSingleUseCode(ctx, kindPairingCode, code, clientAddress, func(tx *store.Tx, c Credential) string {
		return issueCredential(tx, Credential{Kind: KindPairedDisplay, Name: c.Name, Scope: c.Scope})
	})
}
