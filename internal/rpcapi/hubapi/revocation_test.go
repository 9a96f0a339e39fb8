package hubapi_test

import (
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/rpcapi/hubapi"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// mutingBroker drops its broadcasts while muted is set.
type mutingBroker struct {
	queue.Broker
	muted atomic.Bool
}

func (b *mutingBroker) Broadcast(ctx context.Context, topic string, body []byte) error {
	if b.muted.Load() {
		return nil
	}
	return b.Broker.Broadcast(ctx, topic, body)
}

func TestBroadcastRevocation_CountsSilentHubButNotStoppedHub(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		log := testenv.NewLogger(t)
		broker := must.Get(embedded.Open(filepath.Join(t.TempDir(), "queue.db"), log))
		var running sync.WaitGroup
		t.Cleanup(func() {
			running.Wait()
			must.NoError(t, broker.Close())
		})
		hubClient := hubapi.NewHubClient(broker, nil, log)
		running.Go(func() { _ = hubClient.Run(t.Context()) })
		startHub := func(hubBroker queue.Broker) context.CancelFunc {
			ctx, stop := context.WithCancel(t.Context())
			tracker := hubapi.NewDeviceTracker(hubapi.DeviceTrackerConfig{
				Broker: hubBroker, Log: log, SyncCache: func(context.Context) error { return nil },
				GetLastSyncTime:      func() (time.Time, bool) { return time.Now(), true },
				AddPendingRevocation: func(fleet.Revocation) func() { return func() {} },
			})
			running.Go(func() { _ = tracker.Run(ctx) })
			return stop
		}
		countUnconfirmedAfter := func(delay time.Duration) int {
			time.Sleep(delay)
			return hubClient.BroadcastRevocation(t.Context(), fleet.Revocation{DeviceID: "bed-1"})
		}

		stop := startHub(broker)
		must.Equal(t, countUnconfirmedAfter(3*time.Second), 0)
		stop()
		must.Equal(t, countUnconfirmedAfter(time.Second), 0)

		// Simulate a paused hub, which sends no announcements, not even for its shutdown, and
		// answers no requests.
		pausedBroker := &mutingBroker{Broker: broker}
		stop = startHub(pausedBroker)
		must.Equal(t, countUnconfirmedAfter(3*time.Second), 0)
		pausedBroker.muted.Store(true)
		stop()
		for _, delay := range []time.Duration{time.Second, time.Minute, 2 * time.Hour} {
			must.Equal(t, countUnconfirmedAfter(delay), 1)
		}

		startHub(broker)
		must.Equal(t, countUnconfirmedAfter(3*time.Second), 0)
	})
}
