package monitor

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A stallingBroker simulates a slow broker: its next Broadcast call blocks until the channel in
// resumeBroadcast is closed.
type stallingBroker struct {
	queue.Broker
	resumeBroadcast atomic.Pointer[chan struct{}]
}

func (b *stallingBroker) Broadcast(ctx context.Context, topic string, body []byte) error {
	if resume := b.resumeBroadcast.Swap(nil); resume != nil {
		<-*resume
	}
	return b.Broker.Broadcast(ctx, topic, body)
}

func TestBroadcast_StallBlocksNoRequestAndReordersNoEvent(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		broker := &stallingBroker{Broker: r.broker}
		r.stopMonitor()
		r.startMonitor(broker)
		r.admitPatient("Ash", "1", "d")
		screen := r.openFakeDashboard()
		synctest.Wait()

		resume := make(chan struct{})
		broker.resumeBroadcast.Store(&resume)
		r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{newHeartRateReading("d", 170)}})
		synctest.Wait()
		alert := r.assertOpenAlerts("high Heart rate high")[0]
		var acknowledging sync.WaitGroup
		acknowledging.Go(func() { must.Get(r.client.AcknowledgeAlert(r.ctx, alert.ID, nurseActor)) })
		synctest.Wait()
		close(resume)
		acknowledging.Wait()

		r.assertDashboardMatchesSnapshot(screen)
		screen.mu.Lock()
		defer screen.mu.Unlock()
		must.Equal(t, screen.eventCountByName[monitorapi.SnapshotEventName], 1) // a sequence gap causes a second one
		must.Equal(t, screen.eventCountByName[monitorapi.AlertEventName], 2)
	})
}
