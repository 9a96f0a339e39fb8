package access

import (
	"context"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// signOnConfirmationLifetime is how long after a single sign-on user's last sign-in that user's
// personal tokens work. The provider cannot be asked about a user who has no session.
const signOnConfirmationLifetime = 7 * 24 * time.Hour

// getSignOnCreatorID returns the id of the single sign-on user who created c, if c is a token with a
// person's role, and otherwise "". A token for a hospital system or a screen outlives its creator.
func (c Credential) getSignOnCreatorID() string {
	userID, isUser := strings.CutPrefix(c.CreatedBy, "user:")
	if !isUser || !strings.HasPrefix(userID, ssoUserIDPrefix) || c.Role == RoleIntegration || c.Role == RoleDisplay {
		return ""
	}
	return userID
}

// isConfirmedAdmin reports whether u is an enabled admin whom the provider has recently signed in.
func (u User) isConfirmedAdmin() bool {
	return !u.Disabled && u.Role == RoleAdmin && vitals.Now() < u.SignOnConfirmedAt.Add(signOnConfirmationLifetime)
}

// clearSignOnConfirmation suspends the personal tokens of userID until that user signs in again.
func clearSignOnConfirmation(ctx context.Context, tx *store.Tx, userID string) error {
	u, err := userCollection.Get(ctx, tx, userID)
	if err == nil {
		u.SignOnConfirmedAt = 0
		userCollection.Put(tx, u)
	}
	return err
}
