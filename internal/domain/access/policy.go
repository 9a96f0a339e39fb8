// Package access authenticates callers and authorizes their requests. This file holds the whole
// authorization policy, which denies by default.
package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A Role names a fixed set of permissions, listed in permissionsByRole, that is assigned to a user,
// token or display.
type Role string

// The roles that a user, token or display can have.
const (
	RoleAdmin       Role = "admin"
	RoleClinician   Role = "clinician"
	RoleEngineer    Role = "engineer"
	RoleDisplay     Role = "display"
	RoleIntegration Role = "integration"
)

// A Permission is a right that a route requires of its caller. No role has the zero value.
type Permission int

// These are the permissions that API routes can require. A permission over patient data applies
// only on the caller's wards.
const (
	PermissionReadOwnSession  Permission = iota + 1 // read own session and ward names
	PermissionViewWardBoard                         // read a ward's live values and alerts
	PermissionReadPatients                          // read names, history and device messages
	PermissionChangePatients                        // change admissions, transfers and links
	PermissionClinicalActions                       // act on alerts, set limits, record observations
	PermissionEmergencyAccess                       // declare emergency access to another ward
	PermissionReadDevices                           // read devices and their state, but not readings
	PermissionManageDevices                         // change devices, certificates, models and intervals
	PermissionAdministerSite                        // manage wards, users, tokens, audit, the CA and backups
)

var permissionsByRole = map[Role][]Permission{
	RoleAdmin:       {PermissionReadOwnSession, PermissionViewWardBoard, PermissionReadPatients, PermissionChangePatients, PermissionClinicalActions, PermissionReadDevices, PermissionManageDevices, PermissionAdministerSite},
	RoleClinician:   {PermissionReadOwnSession, PermissionViewWardBoard, PermissionReadPatients, PermissionChangePatients, PermissionClinicalActions, PermissionReadDevices, PermissionEmergencyAccess},
	RoleEngineer:    {PermissionReadOwnSession, PermissionReadDevices, PermissionManageDevices},
	RoleDisplay:     {PermissionReadOwnSession, PermissionViewWardBoard},
	RoleIntegration: {PermissionReadOwnSession, PermissionViewWardBoard, PermissionReadPatients, PermissionChangePatients, PermissionReadDevices},
}

// A Scope is a role and the wards on which it applies.
type Scope struct {
	Role  Role     `json:"role" enum:"admin,clinician,engineer,display,integration"`
	Wards []string `json:"wards,omitempty" doc:"A clinician's wards, or a display's one. An integration with none has them all."`
}

// A Caller is an authenticated user, token or display, with its rights at the time of
// authentication.
type Caller struct {
	Scope
	ID              string            // "user:NAME", "token:NAME" or "display:NAME"
	Name            string            // display name
	UserID          string            // empty unless the caller is a user
	ExpiresAt       vitals.Time       // the credential's expiry, or 0 for none
	EmergencyGrants []EmergencyAccess // unexpired emergency access grants

	tokenCreatorID string // Credential.CreatedBy, if the caller is a token

	UsesSSO            bool // the user authenticates by single sign-on
	NeedsPasswordSetup bool // the user has not set a password yet

	isLockedToEmergencyAccessWard bool // a session locked to the board of a ward that only an emergency grant allows
}

// An EmergencyAccess grants a clinician temporary access to one additional ward.
type EmergencyAccess struct {
	Ward      string      `json:"ward"`
	Reason    string      `json:"reason"`
	ExpiresAt vitals.Time `json:"expires"`
}

// HasPermission reports whether c's role has permission p.
func (c Caller) HasPermission(p Permission) bool {
	return slices.Contains(permissionsByRole[c.Role], p)
}

// IsAPIToken reports whether c authenticated with an API token.
func (c Caller) IsAPIToken() bool { return strings.HasPrefix(c.ID, string(KindAPIToken)+":") }

// OwnerID returns the ID of the caller that created c's API token, or c.ID if c is not a token or
// its creator is unknown. A token created with another token therefore has the same owner as that
// token.
func (c Caller) OwnerID() string { return cmp.Or(c.tokenCreatorID, c.ID) }

// CanAccessAllWards reports whether c's permissions apply on every ward, and to patients and
// devices that have no ward.
func (c Caller) CanAccessAllWards() bool {
	return c.Role == RoleAdmin || c.Role == RoleIntegration && len(c.Wards) == 0
}

// CanAccessWard reports whether c's permissions apply on ward.
func (c Caller) CanAccessWard(ward string) bool {
	return c.CanAccessAllWards() || slices.Contains(c.AccessibleWards(), ward)
}

// UsesEmergencyAccess reports whether c can access ward only through an EmergencyAccess grant.
func (c Caller) UsesEmergencyAccess(ward string) bool {
	return c.CanAccessWard(ward) && (c.isLockedToEmergencyAccessWard || !c.CanAccessAllWards() && !slices.Contains(c.Wards, ward))
}

// AccessibleWards returns c's assigned wards and emergency access wards. It is meaningful only if
// CanAccessAllWards is false.
func (c Caller) AccessibleWards() []string {
	if !c.HasPermission(PermissionViewWardBoard) {
		return nil
	}
	wards := slices.Clone(c.Wards)
	for _, e := range c.EmergencyGrants {
		wards = append(wards, e.Ward)
	}
	return wards
}

// MustHidePatientIdentity reports whether patients' identities must be hidden from c on a board.
func (c Caller) MustHidePatientIdentity() bool { return !c.HasPermission(PermissionReadPatients) }
