package access_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var adminAccount = access.Account{Scope: access.Scope{Role: access.RoleAdmin}}

func TestUpdateUser_RejectsRemovingLastAdmin(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		s, ctx := startService(t, db), t.Context()
		must.Get(s.AddUser(ctx, "maya", adminAccount, ""))
		for _, account := range []access.Account{icuClinicianAccount, {Scope: adminAccount.Scope, Disabled: true}} {
			if _, err := s.UpdateUser(ctx, "maya", account); !apperr.Conflict.Is(err) {
				t.Errorf("changing the only admin to %+v gave error %v", account, err)
			}
		}

		must.Get(s.AddUser(ctx, "rui", adminAccount, ""))
		var mayaErr, ruiErr error
		var demotions sync.WaitGroup
		demotions.Go(func() { _, mayaErr = s.UpdateUser(ctx, "maya", icuClinicianAccount) })
		demotions.Go(func() { _, ruiErr = s.UpdateUser(ctx, "rui", icuClinicianAccount) })
		demotions.Wait()
		if (mayaErr == nil) == (ruiErr == nil) {
			t.Errorf("demoting both admins at once gave errors %v and %v, expected exactly one", mayaErr, ruiErr)
		}
	})
}

func TestNewSignInLink_InvalidatesSameUsersEarlierLink(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		s, ctx := startService(t, db), t.Context()
		must.Get(s.AddUser(ctx, "bob", icuClinicianAccount, ""))
		bobCode := must.Get(s.NewSignInLink(ctx, "bob"))
		for _, user := range []string{"ann", ""} {
			earlierCode := must.Get(s.NewSignInLink(ctx, user))
			laterCode := must.Get(s.NewSignInLink(ctx, user))
			if _, err := s.RedeemSignInLink(ctx, earlierCode, "here"); !errors.Is(err, access.ErrUnauthenticated) {
				t.Errorf("the earlier link of user %q gave error %v", user, err)
			}
			must.Get(s.RedeemSignInLink(ctx, laterCode, "here"))
		}
		must.Get(s.RedeemSignInLink(ctx, bobCode, "here"))
	})
}

func TestAddToken_RecordsOriginalCreator(t *testing.T) {
	s, ctx := startService(t, storetest.OpenSQLite(t)), t.Context()
	creator := assertAuthentication(t, s, must.Get(s.SignIn(ctx, "ann", testPassword, "here")), true)
	for _, name := range []string{"first", "second"} {
		creator = assertAuthentication(t, s, must.Get(s.AddToken(ctx, creator, name, adminAccount.Scope, vitals.Now().Add(time.Hour))), true)
	}
	tokens := must.Get(s.ListCredentials(ctx, access.KindAPIToken, "", 0)).Items
	must.Equal(t, []string{tokens[0].CreatedBy, tokens[1].CreatedBy}, []string{"user:ann", "user:ann"})
}

func TestSignOut_RejectsPairedDisplay(t *testing.T) {
	s, ctx := startService(t, storetest.OpenSQLite(t)), t.Context()
	secret := must.Get(s.PairDisplay(ctx, must.Get(s.NewPairingCode(ctx, "corridor", "icu")), "here"))
	if err := s.SignOut(ctx, secret); !apperr.Forbidden.Is(err) {
		t.Errorf("signing a screen out gave error %v", err)
	}
	assertAuthentication(t, s, secret, true)
}
