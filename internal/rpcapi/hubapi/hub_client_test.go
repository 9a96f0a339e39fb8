package hubapi_test

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/rpcapi/hubapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestHubClient_MergesStatusesFromAllHubs(t *testing.T) {
	log := testenv.NewLogger(t)
	broker, err := embedded.Open(filepath.Join(t.TempDir(), "queue.db"), log)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(func() { running.Wait(); broker.Close() })
	run := func(component func(context.Context) error) (stop func()) {
		ctx, stop := context.WithCancel(t.Context())
		running.Go(func() { _ = component(ctx) })
		return stop
	}
	var pendingCount atomic.Int32
	newTracker := func(behind error) *hubapi.DeviceTracker {
		return hubapi.NewDeviceTracker(hubapi.DeviceTrackerConfig{
			Broker: broker, Log: log, SyncCache: func(context.Context) error { return behind },
			GetLastSyncTime: func() (time.Time, bool) { return time.Now(), true },
			AddPendingRevocation: func(fleet.Revocation) func() {
				pendingCount.Add(1)
				return func() { pendingCount.Add(-1) }
			},
			GetReportingInterval: func(_, measure string) time.Duration { return map[string]time.Duration{"pulse": time.Minute}[measure] },
		})
	}
	one, other, hubClient, now := newTracker(nil), newTracker(errors.New("no store")), hubapi.NewHubClient(broker, nil, log), vitals.Now()
	newReadings := func(measure string, ago time.Duration) []vitals.Reading {
		return []vitals.Reading{{Time: now.Add(-ago), ReceivedAt: now, Values: []vitals.Value{{Measure: measure}}}}
	}
	one.OnConnect("moved", "first")
	one.RecordMessage("moved", now-1, newReadings("pulse", 0), false)
	one.OnDisconnect("moved")
	other.OnConnect("moved", "second")
	other.RecordMessage("moved", now, newReadings("pulse", time.Hour), false)
	one.OnConnect("stale", "")
	one.RecordMessage("stale", now, newReadings("pulse", 4*time.Minute), false)
	one.RecordMessage("spot", now, newReadings("weight", 4*time.Minute), false)
	one.RecordMessage("refused", now, nil, true)
	other.OnConnectionRejected("refused", "expired")

	run(hubClient.Run)
	run(one.Run)
	run(other.Run)
	var all map[string]hubapi.DeviceStatus
	testenv.WaitUntil(t, "both hubs to answer", func() bool {
		all = hubClient.GetDeviceStatuses(t.Context(), "moved", "refused", "unknown")
		return all["refused"].RejectionReason == "expired" && all["refused"].LastMessageRejectedAt == now
	})
	if s := all["moved"]; len(all) != 2 || s.ConnectionCount != 1 || !s.HasFreshValue || s.LastMessageAt != now || *s.ClockOffsetMillis != -3_600_000 {
		t.Errorf("got %+v", all)
	}
	activities := hubClient.ListActiveDevices(t.Context())
	if len(activities) != 3 || activities["moved"] != hubapi.Sending || activities["spot"] != hubapi.Sending || activities["stale"] != hubapi.Connected {
		t.Errorf("the active devices are %v", activities)
	}
	revocation := fleet.Revocation{DeviceID: "moved"}
	if behind := hubClient.BroadcastRevocation(t.Context(), revocation); behind != 0 {
		t.Errorf("%d hubs did not act on a revocation", behind)
	}
	testenv.WaitUntil(t, "only the hub with no store to keep the revocation pending", func() bool { return pendingCount.Load() == 1 })

	stopMute := run(func(ctx context.Context) error {
		mute := func(context.Context, []byte) []byte { return nil }
		return broker.Serve(ctx, "mute", 1, mute, func() { _ = broker.Broadcast(ctx, "hubs", []byte("mute")) })
	})
	testenv.WaitUntil(t, "a hub that does not confirm to be counted", func() bool { return hubClient.BroadcastRevocation(t.Context(), revocation) == 1 })
	stopMute()
	must.NoError(t, broker.Broadcast(t.Context(), "hubs", []byte("stopped:mute")))
	testenv.WaitUntil(t, "a stopped hub to be forgotten", func() bool { return hubClient.BroadcastRevocation(t.Context(), revocation) == 0 })
}
