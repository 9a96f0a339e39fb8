package access

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// ErrUnauthenticated means that a secret, or a user id and password, is not valid. It deliberately
// gives no reason.
var ErrUnauthenticated = errors.New("not signed in")

const (
	// maxStoreLookupsPerSecond limits the store reads for secrets that are not in the cache.
	maxStoreLookupsPerSecond = 20
	// cachePropagationDelay is how long getFromCacheOrStore waits for a record that another process
	// wrote to appear in this process's cache.
	cachePropagationDelay = 500 * time.Millisecond
)

// A Service manages users and credentials. It authenticates from the cache, so existing sessions
// keep working while the store is down.
type Service struct {
	db                    store.RecordStore
	cache                 *cache.Cache
	userTable             *cache.Table[User]
	credentialTable       *cache.Table[Credential]
	failedSignInThrottle  signInThrottle
	storeLookupLimiter    *rate.Limiter
	pendingSessionUpdates pendingSessionUpdates
	sessionRechecker      *SessionRechecker // nil without single sign-on
}

// NewService returns a Service, and adds its tables to c.
func NewService(db store.RecordStore, c *cache.Cache) *Service {
	return &Service{
		db:                    db,
		cache:                 c,
		userTable:             cache.NewTable(c, userCollection, cache.TableOptions[User]{}),
		credentialTable:       cache.NewTable(c, credentialCollection, cache.TableOptions[Credential]{}),
		storeLookupLimiter:    rate.NewLimiter(maxStoreLookupsPerSecond, 5*maxStoreLookupsPerSecond),
		failedSignInThrottle:  signInThrottle{failuresExpireAt: map[throttleKey]time.Time{}},
		pendingSessionUpdates: pendingSessionUpdates{bySecretHash: map[string]sessionUpdate{}},
	}
}

// Authenticate returns the Caller for a token's, display's or session's secret. For a credential
// that is no longer valid, it may return ErrUnauthenticated with a Caller that has an ID and no
// rights.
func (s *Service) Authenticate(ctx context.Context, secret string) (Caller, error) {
	c, err := s.findCredential(ctx, secret)
	if err != nil {
		return Caller{}, err
	}
	if c.Kind == kindSignInLink || c.Kind == kindPairingCode {
		return Caller{}, ErrUnauthenticated
	}
	caller, isInvalid := Caller{Scope: c.Scope, ID: string(c.Kind) + ":" + c.Name, Name: c.Name, ExpiresAt: c.ExpiresAt, tokenCreatorID: c.CreatedBy}, c.isExpired()
	if c.UserID != "" {
		u, err := getFromCacheOrStore(ctx, s, s.userTable, userCollection, c.UserID)
		if err != nil {
			return Caller{}, err
		}
		caller, isInvalid = u.newCallerForCredential(c), isInvalid || u.Disabled || u.SessionGeneration != c.SessionGeneration
	}
	if creatorID := c.getSignOnCreatorID(); creatorID != "" {
		creator, err := getFromCacheOrStore(ctx, s, s.userTable, userCollection, creatorID)
		if err != nil {
			return Caller{}, err
		}
		isInvalid = isInvalid || !creator.isConfirmedAdmin()
	}
	if isInvalid {
		return Caller{ID: caller.ID}, ErrUnauthenticated
	}
	if s.sessionRechecker != nil && c.ProviderGrant.isRecheckDue() {
		s.sessionRechecker.enqueue(secret)
	}
	return caller, nil
}

func (s *Service) findCredential(ctx context.Context, secret string) (Credential, error) {
	c, err := getFromCacheOrStore(ctx, s, s.credentialTable, credentialCollection, hashSecret(secret))
	return s.pendingSessionUpdates.get(c.SecretHash).applyTo(c), err
}

// getFromCacheOrStore reads record id from the cache. On a miss it reads the store, because another
// process may have just created the record. If storeLookupLimiter is exhausted, it waits
// cachePropagationDelay and rereads the cache instead, so invalid secrets neither overload the
// store nor block valid callers.
func getFromCacheOrStore[T any](ctx context.Context, s *Service, t *cache.Table[T], c store.Collection[T], id string) (T, error) {
	item, ok := t.Get(id)
	if ok {
		return item, nil
	}
	if s.storeLookupLimiter.Allow() {
		item, err := c.Get(ctx, s.db, id)
		if errors.Is(err, store.ErrNotFound) {
			err = ErrUnauthenticated
		}
		return item, err
	}
	if err := retry.Sleep(ctx, cachePropagationDelay); err != nil {
		return item, err
	}
	if item, ok = t.Get(id); !ok {
		return item, ErrUnauthenticated
	}
	return item, nil
}

// commitAndSyncCache runs writeChanges in a store transaction, and waits until this process's cache
// contains the committed changes. Other processes' caches update asynchronously.
func (s *Service) commitAndSyncCache(ctx context.Context, writeChanges func(*store.Tx) error) error {
	if err := store.RunTransaction(ctx, s.db, writeChanges); err != nil {
		return err
	}
	_ = s.cache.Sync(ctx) // the change is committed, and the cache will catch up
	return nil
}

func (s Scope) validate() error {
	switch {
	case permissionsByRole[s.Role] == nil:
		return apperr.Invalid.New("unknown_role", "role {role:q} is not admin, clinician, engineer, display or integration", s.Role)
	case slices.ContainsFunc(s.Wards, func(id string) bool { return !vitals.IsValidID(id) }):
		return apperr.Invalid.New("invalid_scope_ward", "name each ward by its id")
	case s.Role == RoleDisplay && len(s.Wards) != 1:
		return apperr.Invalid.New("display_needs_one_ward", "a display shows exactly one ward")
	case (s.Role == RoleAdmin || s.Role == RoleEngineer) && len(s.Wards) > 0:
		return apperr.Invalid.New("role_not_ward_scoped", "an {role} cannot be limited to wards", s.Role)
	}
	return nil
}
