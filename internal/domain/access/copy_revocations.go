package access

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// CopyRevocations deletes each credential in db that is absent from newerStore, a more recent store
// of the same site. It also copies each user's password from newerStore, and removes any access
// that the user no longer has in newerStore. It never grants access.
func CopyRevocations(ctx context.Context, db store.RecordStore, newerStore store.RecordGetter) (store.ReconcileResult, error) {
	credentialResult, err := credentialCollection.Reconcile(ctx, db, newerStore, func(c Credential, latest *Credential) (bool, error) {
		if latest != nil {
			return false, nil
		}
		return true, store.RunTransaction(ctx, db, func(tx *store.Tx) error {
			err := tx.Prefetch(ctx, credentialCollection.NewRecordRef(c.SecretHash))
			credentialCollection.Delete(tx, c.SecretHash)
			return err
		})
	})
	if err != nil {
		return credentialResult, err
	}
	userResult, err := userCollection.Reconcile(ctx, db, newerStore, func(u User, latest *User) (bool, error) {
		if latest == nil || !u.intersectAccessWith(*latest) {
			return false, nil
		}
		return true, store.RunTransaction(ctx, db, func(tx *store.Tx) error { return userCollection.Overwrite(ctx, tx, u) })
	})
	return credentialResult.Add(userResult), err
}

// intersectAccessWith copies the password of newer, a more recent record of the same user, to u,
// and reduces u's role and wards to the access that both records grant. It reports whether u
// changed.
func (u *User) intersectAccessWith(newer User) bool {
	before := *u
	u.PasswordHash = newer.PasswordHash
	u.SessionGeneration = newer.SessionGeneration
	u.Disabled = u.Disabled || newer.Disabled
	switch {
	case newer.Role == RoleAdmin:
	case u.Role == RoleAdmin:
		u.Scope = newer.Scope
	case u.Role != newer.Role: // neither role includes the other
		u.Disabled = true
	default:
		u.Wards = slices.DeleteFunc(slices.Clone(u.Wards), func(ward string) bool { return !slices.Contains(newer.Wards, ward) })
	}
	return u.PasswordHash != before.PasswordHash || u.Disabled != before.Disabled || u.Role != before.Role || len(u.Wards) != len(before.Wards)
}
