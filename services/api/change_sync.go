package api

import (
	"context"
	"sync"
	"time"
)

// monitorSyncTimeout limits how long a request waits for the monitor to apply a change.
const monitorSyncTimeout = time.Second

// waitForMonitorSync returns changeErr, the result of a change to a ward, patient or link. If
// changeErr is nil, it first waits for the monitor to apply the change, so that the caller's next
// read of a board includes the change.
func (s *Server) waitForMonitorSync(ctx context.Context, changeErr error) error {
	if changeErr == nil {
		ctx, cancel := context.WithTimeout(ctx, monitorSyncTimeout)
		defer cancel()
		_ = s.Monitor.WaitForCacheSync(ctx) // the change is committed, and the monitor will catch up
	}
	return changeErr
}

// waitForWardSync returns changeErr, the result of a change to a ward. If changeErr is nil, it
// first waits until the change reaches the monitor and this process's cache, which serves the ward
// list.
func (s *Server) waitForWardSync(ctx context.Context, changeErr error) error {
	if changeErr == nil {
		_ = s.Cache.Sync(ctx) // the change is committed, and the cache will catch up
	}
	return s.waitForMonitorSync(ctx, changeErr)
}

// waitForFleetSync returns changeErr, the result of a change to the fleet. If changeErr is nil, it
// first waits for this process's cache and the hubs, so that the change applies to the device's
// next message.
func (s *Server) waitForFleetSync(ctx context.Context, changeErr error) error {
	if changeErr == nil {
		var cacheSync sync.WaitGroup
		defer cacheSync.Wait()
		cacheSync.Go(func() { _ = s.Cache.Sync(ctx) }) // the change is committed, and the cache will catch up
		s.Hubs.WaitForHubCacheSync(ctx)
	}
	return changeErr
}
