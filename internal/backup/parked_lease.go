package backup

import (
	"context"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/lease"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
)

const leasePollInterval = 100 * time.Millisecond

// parkedQueueLeaseConfig configures the lease on the parked queue. The lease record stores an
// absolute expiry time, because a competing process gives up before it could observe a whole lease
// duration on its own clock.
var parkedQueueLeaseConfig = lease.Config{
	CollectionName: "turns", RecordID: "parked",
	HoldDuration: 2 * time.Minute, TakeoverMargin: time.Minute, UsesStoredExpiryTime: true, ReleaseTimeout: 5 * time.Second,
}

var errParkedQueueLeaseHeld = apperr.Conflict.New("backup_busy", "a backup is beginning, or parked messages are being moved; try again in a few minutes")

// parkedQueueLease is the site-wide exclusive lease on the parked queue. It stops a parked message from
// moving back to the store queue between a backup's flush and its read of the parked queue. Its
// context ends when the lease does.
type parkedQueueLease struct {
	context.Context
	release func()
}

// RunWithParkedQueueLease calls moveMessages while holding the lease on the parked queue, so that a
// concurrent backup cannot miss the parked messages being moved.
func (s SourceSite) RunWithParkedQueueLease(ctx context.Context, moveMessages func(context.Context) error) error {
	t, err := acquireParkedQueueLease(ctx, s.DB, time.Now().Add(PreparationTimeout))
	if err != nil {
		return err
	}
	defer t.release()
	return moveMessages(t)
}

// acquireParkedQueueLease polls until it has the lease on the parked queue. It returns
// errParkedQueueLeaseHeld after deadline.
func acquireParkedQueueLease(ctx context.Context, db store.RecordStore, deadline time.Time) (parkedQueueLease, error) {
	parkedLease := lease.New(db, parkedQueueLeaseConfig)
	for {
		switch isAcquired, err := parkedLease.TryAcquire(ctx); {
		case err != nil:
			return parkedQueueLease{}, err
		case isAcquired:
			leaseCtx, cancel := context.WithDeadline(ctx, parkedLease.Deadline())
			release := sync.OnceFunc(func() {
				cancel()
				parkedLease.Release(ctx)
			})
			context.AfterFunc(leaseCtx, release)
			return parkedQueueLease{leaseCtx, release}, nil
		case time.Now().After(deadline):
			return parkedQueueLease{}, errParkedQueueLeaseHeld
		}
		if err := retry.Sleep(ctx, leasePollInterval); err != nil {
			return parkedQueueLease{}, err
		}
	}
}
