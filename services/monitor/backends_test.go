package monitor

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// startMonitorOnMongoAndRabbit returns a fixture on MongoDB and RabbitMQ, in real time, with an active
// monitor. A goroutine sends the ticks of a hub and of a writer.
func startMonitorOnMongoAndRabbit(t *testing.T) *monitorFixture {
	t.Parallel()
	r := newFixtureWithStore(t, openRabbitBroker(t, testenv.NewAMQPVirtualHost(t)), storetest.OpenMongo(t, testenv.NewMongoDatabase(t)))
	r.stopMonitor = r.startMonitor(r.broker)
	var ticker sync.WaitGroup
	ticker.Go(func() {
		for retry.Sleep(r.ctx, 500*time.Millisecond) == nil {
			tick := r.shiftTimeToServerClock(vitals.Now())
			// Errors are ignored, because a tick that fails to publish is followed by another in
			// 500 ms.
			_ = r.broker.Publish(r.ctx, topology.MonitorQueue, envelope.Envelope{HeartbeatTickTime: tick}.Encode())
			_ = r.broker.Broadcast(r.ctx, topology.StoredTickTopic, must.Get(tick.MarshalText()))
		}
	})
	t.Cleanup(ticker.Wait)
	return r
}

// storeAndPublishReadings appends readings to the history, as a writer would, and publishes them to
// the monitor queue, as a hub would.
func (r *monitorFixture) storeAndPublishReadings(readings ...vitals.Reading) {
	must.PanicOnError(history.New(r.db).Append(r.ctx, r.shiftReadingsToServerClock(readings)))
	r.publishEnvelope(envelope.Envelope{Readings: readings})
}

// waitForTile waits until formatTileSummary gives expected for the tile of bed.
func (r *monitorFixture) waitForTile(bed, expected string) {
	r.t.Helper()
	testenv.WaitUntil(r.t, fmt.Sprintf("bed %s to show %q", bed, expected), func() bool {
		snapshot, err := r.client.GetSnapshot(r.ctx, icuWardID)
		return err == nil && slices.ContainsFunc(snapshot.Beds, func(tile monitorapi.Tile) bool { return tile.BedName == bed && formatTileSummary(tile) == expected })
	})
}

func TestMongoAndRabbit_LinksSurviveClockStepAndTakeover(t *testing.T) {
	r := startMonitorOnMongoAndRabbit(t)
	ash := r.admitPatient("Ash", "1", "d")
	birch := r.admitPatient("Birch", "2")
	r.stepWallClock(10 * time.Minute)
	r.storeAndPublishReadings(newHeartRateReading("d", 170))
	r.waitForTile("1", "heart_rate=170 high:breach")
	must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{From: r.shiftTimeToServerClock(vitals.Now()) + 1, To: vitals.Forever}, birch))
	r.waitForMonitorCacheSync()
	r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{newHeartRateReading("d", 72)}})
	r.waitForTile("2", "heart_rate=72")

	r.stepWallClock(-10 * time.Minute)
	r.waitForTile("2", "heart_rate=72 low:owner_uncertain")
	must.PanicOnError(r.client.SetPatientAway(r.ctx, birch, 0, nurseActor)) // returns once the step is in the journal
	r.restartMonitor()
	r.storeAndPublishReadings(newHeartRateReading("d", 0))
	r.waitForTile("2", "heart_rate=0 high:breach low:owner_uncertain")
	if conflicts := must.Get(hold.NewService(r.db, history.New(r.db)).ListConflicts(r.ctx, ash)); len(conflicts) == 0 {
		t.Error("the readings that the stored link gives the first patient are not held")
	}
}

func TestMongoAndRabbit_LinkCorrectionSplitsOpenAlert(t *testing.T) {
	r := startMonitorOnMongoAndRabbit(t)
	ash := r.admitPatient("Ash", "1")
	birch := r.admitPatient("Birch", "2")
	r.linkDevice(ash, "d", vitals.Now().Add(-time.Minute))
	r.waitForMonitorCacheSync()
	var sent []vitals.Reading
	for i, rate := range []float64{135, 135, 135, 135, 135, 170, 170} {
		sent = append(sent, newSingleValueReading("d", vitals.HeartRate, rate, time.Duration(30-5*i)*time.Second))
	}
	r.storeAndPublishReadings(sent...)
	r.waitForTile("1", "heart_rate=170 high:breach")
	edge := sent[4].Time - 500
	must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{From: edge, To: vitals.Forever}, birch))
	r.waitForTile("1", "heart_rate=135 medium:breach")
	r.waitForTile("2", "heart_rate=170 high:breach")
	testenv.WaitUntil(t, "both parts to be stored", func() bool {
		return slices.ContainsFunc(r.loadAlertHistory(birch), func(a alerts.Alert) bool { return a.Priority == alerts.PriorityHigh }) &&
			!slices.ContainsFunc(r.loadAlertHistory(ash), func(a alerts.Alert) bool { return a.Priority == alerts.PriorityHigh })
	})
	assertOneBreach(t, r.loadAlertHistory(ash), alerts.PriorityMedium, 135, sent[0].Time)
	assertOneBreach(t, r.loadAlertHistory(birch), alerts.PriorityHigh, 170, edge)
}
