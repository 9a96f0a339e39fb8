package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/fleet"
)

// RevocationCopyResult is the outcome of copying device, certificate and credential revocations
// from the store that a restore replaces.
type RevocationCopyResult struct {
	CopiedCount int
	Err         error // why some or all revocations were not copied, or nil
}

var (
	errNoPreviousStore             = errors.New("no previous store was found")
	errPreviousStoreOlderOrForeign = errors.New("the previous store's audit log does not continue the backup's, so it is older or another site's")
)

// copyRevocations applies to t.DB the revocations that are recorded in t.PreviousStore. It reports
// an error in the result instead of failing the restore, since damage to that store may be the
// reason for restoring.
func (t RestoreTarget) copyRevocations(ctx context.Context) (result RevocationCopyResult) {
	if t.PreviousStore == nil {
		return RevocationCopyResult{Err: errNoPreviousStore}
	}
	// A token that is absent from t.PreviousStore counts as revoked. That is correct only if
	// t.PreviousStore belongs to this site and is newer than the backup, so its audit log must
	// continue the restored audit log.
	isLater, err := audit.NewLog(t.PreviousStore).IsContinuationOf(ctx, audit.NewLog(t.DB))
	if err != nil {
		return RevocationCopyResult{Err: fmt.Errorf("read the previous store: %w", err)}
	}
	if !isLater {
		return RevocationCopyResult{Err: errPreviousStoreOlderOrForeign}
	}
	fleetResult, fleetErr := fleet.CopyRevocations(ctx, t.DB, t.PreviousStore)
	accessResult, accessErr := access.CopyRevocations(ctx, t.DB, t.PreviousStore)
	total := fleetResult.Add(accessResult)
	err = errors.Join(fleetErr, accessErr)
	if err == nil && total.SkippedCorruptRecordCount > 0 {
		err = fmt.Errorf("damaged records in the previous store: %d", total.SkippedCorruptRecordCount)
	}
	return RevocationCopyResult{CopiedCount: total.ChangedRecordCount, Err: err}
}
