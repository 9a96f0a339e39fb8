package access

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
)

// ssoUserIDPrefix starts the id of every single sign-on user. A local user's id cannot contain a
// colon, so the two never collide.
const ssoUserIDPrefix = "sso:"

// An oidcIdentity is a user as described by the claims of an ID token.
type oidcIdentity struct {
	issuerSubjectHash     string // hash of issuer and subject, the only immutable claims
	username, displayName string
	scope                 Scope  // has no role if none of their groups is mapped
	missingRoleErr        error  // the error to return if scope has no role
	refreshToken          string // "" if the provider issued none
}

// CompleteSignOn handles the OpenID Connect callback for attempt a, and returns the secret of a new
// session. It sets the user's role and wards from the user's groups at provider p. userID is
// returned, if known, even when access is denied.
func (s *Service) CompleteSignOn(ctx context.Context, p *OIDCProvider, a OIDCSignInAttempt, callbackQuery url.Values, clientAddress string) (userID, secret string, err error) {
	if !s.failedSignInThrottle.allowAttempt(noAccountThrottleKey, clientAddress) {
		return "", "", ErrThrottled
	}
	identity, err := p.verifyCallback(ctx, a, callbackQuery)
	if err != nil {
		return "", "", err
	}
	s.failedSignInThrottle.recordSuccess(noAccountThrottleKey, clientAddress)

	var deniedErr error
	err = s.commitAndSyncCache(ctx, func(tx *store.Tx) error {
		u, exists, err := identity.resolveUser(ctx, tx)
		if err != nil {
			return err
		}
		switch userID, secret, deniedErr = u.ID, "", nil; {
		case u.Disabled:
			deniedErr = apperr.Forbidden.New("account_disabled", "your account here has been disabled; ask an administrator")
		case identity.scope.Role == "":
			deniedErr = identity.missingRoleErr
			u.SessionGeneration++
			u.SignOnConfirmedAt = 0
			if exists {
				userCollection.Put(tx, u) // the incremented SessionGeneration ends their existing sessions
			}
		default:
			if err := u.setAccount(Account{Name: truncate.ToBytes(identity.displayName, 200), Scope: identity.scope}); err != nil {
				return err
			}
			u.SignOnConfirmedAt = vitals.Now()
			userCollection.Put(tx, u)
			secret = rand.Text()
			session := newSession(u.newCredential())
			session.ProviderGrant = newProviderGrant(secret, identity.refreshToken)
			storeCredentialWithSecret(tx, session, secret)
		}
		return nil
	})
	if err != nil {
		return userID, "", err
	}
	return userID, secret, deniedErr
}

// resolveUser returns the account with the identity's issuerSubjectHash, or a new unsaved User. It
// does not match by username, so a changed username cannot bypass a disabled account, and a reused
// one inherits no rights.
func (identity oidcIdentity) resolveUser(ctx context.Context, tx *store.Tx) (u User, exists bool, err error) {
	found, err := store.Scan(ctx, tx, userCollection, store.NewKeyRange("identity", identity.issuerSubjectHash))
	if err != nil {
		return User{}, false, err
	}
	if len(found) > 0 {
		return found[0], true, nil
	}
	ids := []string{ssoUserIDPrefix + identity.issuerSubjectHash[:32]}
	if name := normalizeUserID(identity.username); userIDPattern.MatchString(name) {
		ids = append([]string{ssoUserIDPrefix + name, ssoUserIDPrefix + name + ":" + identity.issuerSubjectHash[:8]}, ids...)
	}
	for _, id := range ids {
		u, err := userCollection.Get(ctx, tx, id)
		if errors.Is(err, store.ErrNotFound) {
			return User{ID: id, OIDCIdentityHash: identity.issuerSubjectHash}, false, nil
		}
		if err != nil || u.OIDCIdentityHash == identity.issuerSubjectHash { // a concurrent sign-in created this user after the scan
			return u, true, err
		}
	}
	return User{}, false, errors.New("every id for a new single sign-on user is taken")
}

// A groupScopeMapping pairs the name of a group at the identity provider with the Scope that
// membership grants.
type groupScopeMapping struct {
	groupName string
	Scope
}

// parseGroupMapping parses GROUP=ROLE or GROUP=clinician:WARD,WARD. It splits at the last equals
// sign, because LDAP group names contain them.
func parseGroupMapping(text string) (groupScopeMapping, error) {
	separatorIndex := strings.LastIndex(text, "=")
	if separatorIndex <= 0 {
		return groupScopeMapping{}, errors.New("write it as GROUP=ROLE, or GROUP=clinician:WARD,WARD")
	}
	role, wards, hasWards := strings.Cut(text[separatorIndex+1:], ":")
	g := groupScopeMapping{groupName: text[:separatorIndex], Scope: Scope{Role: Role(role)}}
	if hasWards {
		g.Wards = strings.Split(wards, ",")
	}
	return g, new(User).setAccount(Account{Scope: g.Scope})
}

// resolveScopeFromGroups returns the Scope of a user who belongs to the groups for which isMember
// is true. The role is the first of admin, clinician and engineer that those groups grant, and the
// wards are the union over the groups that grant that role.
func resolveScopeFromGroups(groups []groupScopeMapping, isMember func(name string) bool) (scope Scope) {
	for _, role := range []Role{RoleAdmin, RoleClinician, RoleEngineer} {
		for _, g := range groups {
			if g.Role == role && isMember(g.groupName) {
				scope = Scope{Role: role, Wards: append(scope.Wards, g.Wards...)}
			}
		}
		if scope.Role != "" {
			break
		}
	}
	slices.Sort(scope.Wards)
	scope.Wards = slices.Compact(scope.Wards)
	return scope
}
