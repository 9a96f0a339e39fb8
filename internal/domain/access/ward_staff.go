package access

import "cmp"

// GetWardStaffNames returns, by user id, the name of each enabled user who may act on the alerts of
// wardID without emergency access. It reads only the cache.
func (s *Service) GetWardStaffNames(wardID string) map[string]string {
	namesByID := map[string]string{}
	for _, u := range s.userTable.All() {
		if caller := (Caller{Scope: u.Scope}); !u.Disabled && caller.HasPermission(PermissionClinicalActions) && caller.CanAccessWard(wardID) {
			namesByID[u.ID] = cmp.Or(u.Name, u.ID)
		}
	}
	return namesByID
}
