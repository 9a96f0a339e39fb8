package access

import (
	"testing"

	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestIntersectAccessWith_NeverGrantsAccess(t *testing.T) {
	newAccount := func(isDisabled bool, role Role, wards ...string) Account {
		return Account{Scope: Scope{Role: role, Wards: wards}, Disabled: isDisabled}
	}
	for name, test := range map[string]struct {
		restored, later, expected Account
		isChanged                 bool
	}{
		"promoted":    {newAccount(false, RoleEngineer), newAccount(false, RoleAdmin), newAccount(false, RoleEngineer), false},
		"enabled":     {newAccount(true, RoleEngineer), newAccount(false, RoleEngineer), newAccount(true, RoleEngineer), false},
		"demoted":     {newAccount(false, RoleAdmin), newAccount(false, RoleClinician, "a"), newAccount(false, RoleClinician, "a"), true},
		"other role":  {newAccount(false, RoleClinician, "a"), newAccount(false, RoleEngineer), newAccount(true, RoleClinician, "a"), true},
		"other wards": {newAccount(false, RoleClinician, "a", "b"), newAccount(false, RoleClinician, "b", "c"), newAccount(false, RoleClinician, "b"), true},
	} {
		t.Run(name, func(t *testing.T) {
			user := User{Account: test.restored}
			must.Equal(t, user.intersectAccessWith(User{Account: test.later}), test.isChanged)
			must.Equal(t, user.Account, test.expected)
		})
	}
}
