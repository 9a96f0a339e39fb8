package access

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const emergencyAccessLifetime = time.Hour

// An Account holds the fields of a User that an admin can edit.
type Account struct {
	Name string `json:"name" required:"false" maxLength:"200" doc:"As shown to colleagues."`
	Scope
	Disabled bool `json:"disabled,omitempty"`
}

// A User is the stored record of a person who can sign in: the account, password hash and emergency
// access grants.
type User struct {
	ID string `json:"id"`
	Account
	PasswordHash    string            `json:"password,omitempty"` // an argon2id hash
	EmergencyGrants []EmergencyAccess `json:"emergencies,omitempty"`

	// OIDCIdentityHash is a hash of the OpenID Connect issuer and subject. If it is set, the user
	// can sign in only by single sign-on.
	OIDCIdentityHash string `json:"identity,omitempty"`
	// SignOnConfirmedAt is when the user last signed in by single sign-on, or 0 if the provider has
	// since refused the user.
	SignOnConfirmedAt vitals.Time `json:"sign_on_confirmed,omitzero"`

	// SessionGeneration is incremented when the password changes or the user is disabled, which
	// invalidates every earlier session.
	SessionGeneration int `json:"generation"`
}

var userCollection = store.Collection[User]{
	Name:  "users",
	GetID: func(u User) string { return u.ID },
	GetIndexKeys: func(u User) []string {
		if u.OIDCIdentityHash == "" {
			return nil
		}
		return []string{store.BuildIndexKey("identity", u.OIDCIdentityHash)}
	},
}

var userIDPattern = regexp.MustCompile(`^[a-z0-9._@+-]{1,128}$`)

// normalizeUserID lowercases typedID and trims surrounding white space.
func normalizeUserID(typedID string) string { return strings.ToLower(strings.TrimSpace(typedID)) }

// AddUser creates a user. If password is "", the user must sign in with a link and then set one.
func (s *Service) AddUser(ctx context.Context, id string, account Account, password string) (User, error) {
	u := User{ID: normalizeUserID(id)}
	if !userIDPattern.MatchString(u.ID) {
		return User{}, apperr.Invalid.New("invalid_user_id", "a user's id is 1 to 128 of a-z 0-9 . _ @ + -")
	}
	if err := u.setAccount(account); err != nil {
		return User{}, err
	}
	if password != "" {
		var err error
		u.PasswordHash, err = hashPassword(ctx, password)
		if err != nil {
			return User{}, err
		}
	}
	return u, s.commitAndSyncCache(ctx, func(tx *store.Tx) error {
		existing, err := userCollection.GetMany(ctx, tx, u.ID)
		if len(existing) > 0 {
			return apperr.Conflict.New("user_exists", "there is already a user {user:q}", u.ID)
		}
		userCollection.Put(tx, u)
		return err
	})
}

// UpdateUser replaces a user's account. The change applies to their open sessions immediately.
func (s *Service) UpdateUser(ctx context.Context, id string, account Account) (User, error) {
	return s.modifyUser(ctx, id, func(u *User) error { return u.setAccount(account) })
}

// GetUser reads the user with that id from the store.
func (s *Service) GetUser(ctx context.Context, id string) (User, error) {
	return findUser(ctx, s.db, id)
}

// ListUsers returns a page of users, ordered by id.
func (s *Service) ListUsers(ctx context.Context, cursor string, limit int) (store.Page[User], error) {
	return userCollection.List(ctx, s.db, cursor, limit)
}

// LookupUserID returns the normalized form of typedID if that user exists, and otherwise "". It
// reads only the cache.
func (s *Service) LookupUserID(typedID string) string {
	u, _ := s.userTable.Get(normalizeUserID(typedID))
	return u.ID
}

// HasUsers reports whether anyone has an account yet.
func (s *Service) HasUsers() bool { return s.userTable.Len() > 0 }

// GrantEmergencyAccess grants user id access to ward for an hour. The reason must not be blank.
func (s *Service) GrantEmergencyAccess(ctx context.Context, id, ward, reason string) (EmergencyAccess, error) {
	e := EmergencyAccess{Ward: ward, Reason: strings.TrimSpace(reason), ExpiresAt: vitals.Now().Add(emergencyAccessLifetime)}
	if e.Reason == "" {
		return EmergencyAccess{}, apperr.Invalid.New("emergency_reason_required", "emergency access needs a reason")
	}
	_, err := s.modifyUser(ctx, id, func(u *User) error {
		u.EmergencyGrants = append(slices.DeleteFunc(u.listActiveEmergencyGrants(), func(old EmergencyAccess) bool { return old.Ward == ward }), e)
		return nil
	})
	return e, err
}

func (s *Service) modifyUser(ctx context.Context, id string, change func(*User) error) (u User, err error) {
	err = s.commitAndSyncCache(ctx, func(tx *store.Tx) error {
		if u, err = findUser(ctx, tx, id); err != nil {
			return err
		}
		wasAdmin := u.isActiveAdmin()
		if err := change(&u); err != nil {
			return err
		}
		if wasAdmin && !u.isActiveAdmin() {
			if err := s.requireAnotherActiveAdmin(ctx, tx, u.ID); err != nil {
				return err
			}
		}
		userCollection.Put(tx, u)
		return nil
	})
	return u, err
}

func (u User) isActiveAdmin() bool { return u.Role == RoleAdmin && !u.Disabled }

// requireAnotherActiveAdmin fails unless a user other than excludedID is an active admin. It
// rewrites that admin's record in tx, so that two admins who demote each other concurrently
// conflict.
func (s *Service) requireAnotherActiveAdmin(ctx context.Context, tx *store.Tx, excludedID string) error {
	allUsers, err := userCollection.List(ctx, s.db, "", 0)
	if err != nil {
		return err
	}
	for _, listed := range allUsers.Items {
		if listed.ID == excludedID || !listed.isActiveAdmin() {
			continue
		}
		other, err := userCollection.Get(ctx, tx, listed.ID)
		if err != nil {
			return err
		}
		if other.isActiveAdmin() {
			userCollection.Put(tx, other)
			return nil
		}
	}
	return apperr.Conflict.New("last_admin", "{user} is the only admin; make someone else an admin first", excludedID)
}

// FindAuditActors returns the audit log actor name, such as "user:ann", of each user, token or
// display whose id or name equals text, ignoring case. It reads only the cache.
func (s *Service) FindAuditActors(text string) []string {
	var actors []string
	for _, u := range s.userTable.All() {
		if strings.EqualFold(u.ID, text) || strings.EqualFold(u.Name, text) {
			actors = append(actors, "user:"+u.ID)
		}
	}
	for _, c := range s.credentialTable.All() {
		if (c.Kind == KindAPIToken || c.Kind == KindPairedDisplay) && strings.EqualFold(c.Name, text) {
			actors = append(actors, string(c.Kind)+":"+c.Name)
		}
	}
	return actors
}

func findUser(ctx context.Context, source store.RecordGetter, id string) (User, error) {
	u, err := userCollection.Get(ctx, source, normalizeUserID(id))
	if errors.Is(err, store.ErrNotFound) {
		err = apperr.NotFound.New("user_not_found", "there is no user {user:q}", id)
	}
	return u, err
}

func (u *User) setAccount(account Account) error {
	if account.Role == RoleDisplay || account.Role == RoleIntegration {
		return apperr.Invalid.New("invalid_user_role", "a user is an admin, a clinician or an engineer; pair a display, or give a program a token")
	}
	if account.Disabled {
		u.SessionGeneration++
	}
	if account.Disabled || account.Role != u.Role {
		u.EmergencyGrants = nil
	}
	u.Account = account
	u.Name = cmp.Or(strings.TrimSpace(u.Name), u.ID)
	return account.validate()
}

// requireLocalAccount fails for a single sign-on user, whose password or sign-in link would still
// work after their removal from the identity provider.
func (u User) requireLocalAccount() error {
	if u.OIDCIdentityHash != "" {
		return apperr.Conflict.New("user_uses_sso", "{user} signs in through single sign-on, and can have no password or link", u.ID)
	}
	return nil
}

func (u User) listActiveEmergencyGrants() []EmergencyAccess {
	return slices.DeleteFunc(slices.Clone(u.EmergencyGrants), func(e EmergencyAccess) bool { return e.ExpiresAt <= vitals.Now() })
}

func (u User) newCredential() Credential {
	return Credential{UserID: u.ID, SessionGeneration: u.SessionGeneration}
}

func (u User) newCallerForCredential(c Credential) Caller {
	caller := Caller{
		Scope: u.Scope, ID: "user:" + u.ID, Name: u.Name, UserID: u.ID,
		ExpiresAt: c.ExpiresAt, EmergencyGrants: u.listActiveEmergencyGrants(),
		UsesSSO: u.OIDCIdentityHash != "", NeedsPasswordSetup: u.OIDCIdentityHash == "" && u.PasswordHash == "",
	}
	if c.Role == RoleDisplay { // a locked session keeps its ward only while the user has access to it
		wards := slices.DeleteFunc(slices.Clone(c.Wards), func(ward string) bool { return !caller.CanAccessWard(ward) })
		return Caller{
			Scope: Scope{Role: RoleDisplay, Wards: wards}, ID: caller.ID, Name: u.Name, ExpiresAt: c.ExpiresAt,
			isLockedToEmergencyAccessWard: slices.ContainsFunc(wards, caller.UsesEmergencyAccess),
		}
	}
	return caller
}
