package hubapi

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// hubSilenceTimeout is how long after a hub's last announcement the hub is still queried about
	// devices.
	hubSilenceTimeout = 5 * hubAnnouncementInterval
	rpcTimeout        = 2 * time.Second
	// silentHubRetention is how long a hub that stopped announcing itself, without announcing a
	// shutdown, is still expected to confirm revocations. Such a hub may be paused with its devices
	// still connected. An expired hub is removed only when another hub's announcement arrives.
	silentHubRetention = time.Hour
)

// HubClient queries every running hub about devices, and sends revocations to the hubs.
type HubClient struct {
	broker               queue.Broker
	listRevocationsSince func(vitals.Time) []fleet.Revocation
	log                  *slog.Logger

	mu            sync.Mutex
	lastSeenByHub map[string]time.Time // time of each hub's last announcement
}

// NewHubClient returns a HubClient. It discovers hubs once Run is called.
func NewHubClient(broker queue.Broker, revokedSince func(vitals.Time) []fleet.Revocation, log *slog.Logger) *HubClient {
	return &HubClient{broker: broker, listRevocationsSince: revokedSince, log: log, lastSeenByHub: map[string]time.Time{}}
}

// Run consumes hub announcements and serves the hubs' revocation polls until ctx ends.
func (c *HubClient) Run(ctx context.Context) error {
	var server sync.WaitGroup
	defer server.Wait()
	server.Go(func() { c.serveRevocations(ctx) })
	return retry.Do(ctx, c.log, "listen for hubs", func() error {
		names, err := c.broker.Listen(ctx, topology.HubDiscoveryTopic)
		if err != nil {
			return err
		}
		for name := range names {
			c.recordHubAnnouncement(string(name))
		}
		return errors.New("the subscription was lost")
	})
}

func (c *HubClient) recordHubAnnouncement(announcement string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	name, stopped := strings.CutPrefix(announcement, stoppedAnnouncementPrefix)
	if stopped {
		delete(c.lastSeenByHub, name)
		return
	}
	c.lastSeenByHub[name] = time.Now()
	maps.DeleteFunc(c.lastSeenByHub, func(_ string, lastSeenAt time.Time) bool { return time.Since(lastSeenAt) > silentHubRetention })
}

// listHubNames returns the names of the hubs that have not announced a shutdown. A hub with no
// announcement within hubSilenceTimeout is omitted unless includeSilentHubs is set.
func (c *HubClient) listHubNames(includeSilentHubs bool) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var names []string
	for name, lastSeenAt := range c.lastSeenByHub {
		if includeSilentHubs || time.Since(lastSeenAt) <= hubSilenceTimeout {
			names = append(names, name)
		}
	}
	return names
}

// GetDeviceStatuses returns, by device id, the merged status of each of deviceIDs that any hub has
// observed. A hub that does not respond is ignored.
func (c *HubClient) GetDeviceStatuses(ctx context.Context, deviceIDs ...string) map[string]DeviceStatus {
	all := map[string]DeviceStatus{}
	for _, a := range c.callHubs(ctx, hubRequest{StatusDeviceIDs: deviceIDs}) {
		for id, status := range a.StatusesByDeviceID {
			all[id] = all[id].merge(status)
		}
	}
	return all
}

// ListActiveDevices returns the activity of every device that is not Offline.
func (c *HubClient) ListActiveDevices(ctx context.Context) map[string]DeviceActivityLevel {
	all := map[string]DeviceActivityLevel{}
	for _, a := range c.callHubs(ctx, hubRequest{ShouldListActiveDevices: true}) {
		for activity, ids := range a.DevicesByActivity {
			for _, id := range ids {
				all[id] = max(all[id], activity)
			}
		}
	}
	return all
}

// WaitForHubCacheSync waits, for at most two seconds, until the hubs have applied every change committed
// before the call.
func (c *HubClient) WaitForHubCacheSync(ctx context.Context) {
	c.callHubs(ctx, hubRequest{ShouldSyncCache: true})
}

// BroadcastRevocation sends r to the hubs, so that even one that cannot reach the store enforces
// it. It returns the number of hubs that did not confirm in time, including those that stopped
// announcing without shutting down.
func (c *HubClient) BroadcastRevocation(ctx context.Context, r fleet.Revocation) (unconfirmedCount int) {
	for _, a := range c.callHubs(ctx, hubRequest{Revocation: &r}) {
		if !a.RevocationApplied {
			unconfirmedCount++
		}
	}
	return unconfirmedCount
}

// callHubs sends q to the hubs concurrently and returns one response for each. A failed call yields
// an empty response.
func (c *HubClient) callHubs(ctx context.Context, q hubRequest) []hubResponse {
	hubs := c.listHubNames(q.Revocation != nil)
	responses := make([]hubResponse, len(hubs))
	var calls sync.WaitGroup
	for i, name := range hubs {
		calls.Go(func() { responses[i], _ = newHubRPCMethod(name).Call(ctx, c.broker, q) })
	}
	calls.Wait()
	return responses
}
