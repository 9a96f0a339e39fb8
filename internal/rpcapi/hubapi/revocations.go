package hubapi

import (
	"context"
	"time"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/vitals"
)

// revocationsMethod asks an API process for the revocations made since a given time.
var revocationsMethod = rpc.Method[vitals.Time, []fleet.Revocation]{Name: "revocations", Timeout: rpcTimeout}

const (
	// storeContactTimeout is how long a hub may go without contact with the store before it polls
	// the API processes for revocations.
	storeContactTimeout = 2 * time.Second
	// revocationPollClockSkewMargin is subtracted from the start time of a revocation poll, because
	// revocations are timestamped by another host's clock.
	revocationPollClockSkewMargin = time.Minute
)

// applyPendingRevocation enforces r until the hub's cache has synchronized with the store, or
// shutdownCtx ends. It then closes the returned channel.
func (t *DeviceTracker) applyPendingRevocation(shutdownCtx context.Context, r fleet.Revocation) <-chan struct{} {
	release, done := t.cfg.AddPendingRevocation(r), make(chan struct{})
	t.revocationTasks.Go(func() {
		defer close(done)
		if retry.Do(shutdownCtx, t.cfg.Log, "find a revocation in the store", func() error { return t.cfg.SyncCache(shutdownCtx) }) == nil {
			release()
		}
	})
	return done
}

// pollRevocations runs until ctx ends. While the hub cannot reach the store, it fetches recent
// revocations from the API processes each second and applies them.
func (t *DeviceTracker) pollRevocations(ctx context.Context) {
	applied := map[fleet.Revocation]bool{}
	for retry.Sleep(ctx, hubAnnouncementInterval) == nil {
		asOf, loaded := t.cfg.GetLastSyncTime()
		if !loaded || time.Since(asOf) < storeContactTimeout {
			clear(applied)
			continue
		}
		missed, _ := revocationsMethod.Call(ctx, t.cfg.Broker, vitals.FromTime(asOf.Add(-revocationPollClockSkewMargin))) // a failure is retried in a second
		for _, r := range missed {
			if !applied[r] {
				applied[r] = true
				t.applyPendingRevocation(ctx, r)
			}
		}
	}
}

// serveRevocations answers the revocation polls of hubs that cannot reach the store, until ctx
// ends.
func (c *HubClient) serveRevocations(ctx context.Context) {
	config := rpc.ServerConfig{Transport: c.broker, Log: c.log, Concurrency: 4}
	revocationsMethod.Serve(ctx, config, func(_ context.Context, since vitals.Time) ([]fleet.Revocation, error) {
		return c.listRevocationsSince(since), nil
	})
}
