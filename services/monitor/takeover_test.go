package monitor

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/rabbit"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/checkpoint"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func openRabbitBroker(t *testing.T, url string) queue.Broker {
	b := must.Get(rabbit.Open([]string{url}, testenv.NewLogger(t)))
	t.Cleanup(func() { b.Close() })
	testenv.WaitUntil(t, "RabbitMQ", func() bool { return b.Ready() == nil })
	return b
}

// runTakeoverScenario starts a standby, calls kill to end the active monitor, and checks that the
// standby takes over its values and alerts.
func runTakeoverScenario(t *testing.T, r *monitorFixture, kill func()) {
	ash, birch := r.admitPatient("Ash", "1", "d1"), r.admitPatient("Birch", "2", "d2")
	r.startMonitor(r.broker)
	s := r.openFakeDashboard()
	waitForTileSummary := func(patient, expected string) {
		t.Helper()
		testenv.WaitUntil(t, expected, func() bool { return s.getTileSummary(patient) == expected })
	}
	r.faultyStore.isDown.Store(true) // and no writer runs
	sent := envelope.Envelope{Readings: []vitals.Reading{newHeartRateReading("d1", 170), newSingleValueReading("d1", vitals.Temperature, 37, 0)}}
	r.publishEnvelope(sent)
	waitForTileSummary(ash, "heart_rate=170 temperature=37 high:breach")
	acknowledged := must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))

	kill()
	sent.Readings = []vitals.Reading{sent.Readings[0], newHeartRateReading("d2", 20)}
	r.publishEnvelope(sent)
	waitForTileSummary(birch, "heart_rate=20 high:breach")
	waitForTileSummary(ash, "heart_rate=170 temperature=37 high:breach")
	if got := r.getTile("1").Alerts[0]; !reflect.DeepEqual(got, acknowledged) {
		t.Errorf("the alert was\n%+v\nand is now\n%+v", acknowledged, got)
	}
	testenv.WaitUntil(t, "one stored alert each", func() bool {
		stored := r.loadAlertHistory(ash)
		return len(stored) == 1 && stored[0].AcknowledgedBy == nurseActor.DisplayName && len(r.loadAlertHistory(birch)) == 1
	})
}

func TestTakeover_SucceedsWhileStoreIsDown(t *testing.T) {
	t.Run("embedded", func(t *testing.T) {
		runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
			var killed time.Time
			runTakeoverScenario(t, r, func() { killed = time.Now(); r.stopMonitor() })
			if took := time.Since(killed); took > 2*time.Second {
				t.Errorf("it took %v of fake time", took)
			}
		})
	})
	t.Run("rabbit", func(t *testing.T) {
		t.Parallel()
		url := testenv.NewAMQPVirtualHost(t)
		proxy, proxied := testenv.NewProxyForURL(t, url)
		r := newMonitorFixture(t, openRabbitBroker(t, url))
		r.startMonitor(openRabbitBroker(t, proxied))
		runTakeoverScenario(t, r, proxy.RefuseConnections)
	})
}

// A faultyBroker fails every publish to failingQueue.
type faultyBroker struct {
	queue.Broker
	failingQueue atomic.Pointer[queue.Spec]
}

func (f *faultyBroker) Publish(ctx context.Context, q queue.Spec, body []byte) error {
	if failing := f.failingQueue.Load(); failing != nil && *failing == q {
		return errSimulatedOutage
	}
	return f.Broker.Publish(ctx, q, body)
}

func TestTakeover_KeepsAlertAfterSpotCheckRecovers(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.sendReadings(newSingleValueReading("d", vitals.Temperature, 40, 0))
		r.sendReadings(newSingleValueReading("d", vitals.Temperature, 37, 0))
		r.sendReadings(newHeartRateReading("d", 20))
		before := must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		r.advanceFakeTime(2 * time.Second)
		r.restartMonitor()
		r.advanceFakeTime(2 * time.Second)
		if after := r.getTile("1").Alerts[0]; after.ID != before.ID || after.AcknowledgedAt == 0 {
			t.Errorf("%+v became %+v", before, after)
		}
	})
}

func (r *monitorFixture) restartWithFailingQueue(failingQueue queue.Spec) {
	f := &faultyBroker{Broker: r.broker}
	r.stopMonitor()
	r.stopMonitor = r.startMonitor(f)
	f.failingQueue.Store(&failingQueue)
}

func TestCheckpoint_ReadingIsNotAcknowledgedBeforeAlertIsSaved(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		p := r.admitPatient("Ash", "1", "d")
		r.restartWithFailingQueue(topology.MonitorJournalQueue)
		r.sendReadings(newHeartRateReading("d", 0), newSingleValueReading("d", vitals.HeartRate, 70, -time.Millisecond))
		r.advanceFakeTime(5 * time.Second)
		if _, err := r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{WardIDs: []string{icuWardID}}); !errors.Is(err, monitorapi.ErrNoMonitor) {
			t.Errorf("a monitor that cannot save still answers: %v", err)
		}
		r.restartMonitor()
		r.advanceFakeTime(time.Second)
		r.assertTileSummary("1", "heart_rate=70 high:breach")
		r.assertAlertHistory(p, "breach:")
	})
}

func TestAlertOutbox_NextMonitorPublishesPendingRevision(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		p := r.admitPatient("Ash", "1", "d")
		r.restartWithFailingQueue(topology.StoreQueue)
		r.sendReadings(newHeartRateReading("d", 170))
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		r.sendReadings(newHeartRateReading("d", 70))
		r.advanceFakeTime(journalCompactionInterval + 5*time.Second)
		r.assertAlertHistory(p)
		r.restartMonitor()
		r.assertAlertHistory(p, "breach:resolved")
	})
}

func TestRestart_KeepsTimersAndDuplicatesNoAlert(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		p := r.admitPatient("Ash", "1", "d")
		high := newHeartRateReading("d", 170)
		r.sendReadings(high)
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		r.sendReadings(newHeartRateReading("d", 70), newSingleValueReading("d", vitals.SpO2, 88, 0))
		must.PanicOnError(r.client.SetPatientAway(r.ctx, p, time.Hour, nurseActor))
		for range 5 {
			r.restartMonitor()
			r.advanceFakeTime(20 * time.Second)
			high.ReceivedAt = vitals.Now()
			r.sendReadings(high)
		}
		r.assertTileSummary("1", "heart_rate=70 spo2=88 medium:breach")
		r.assertAlertHistory(p, "breach:", "breach:resolved")
		if r.getTile("1").AwayStatus == nil {
			t.Error("the patient is no longer away")
		}
	})
}

func TestDischarge_WhileMonitorIsStoppedEndsAlerts(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		p := r.admitPatient("Ash", "1", "d")
		r.sendReadings(newHeartRateReading("d", 170))
		r.stopMonitor()
		must.Get(r.wardService.Discharge(r.ctx, p, vitals.Now()))
		r.restartMonitor()
		r.assertAlertHistory(p, "breach:discharged")
	})
}

func TestJournal_CompactionBoundsMessageCount(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		for range 130 {
			r.sendReadings(newHeartRateReading("d", 70))
		}
		const maxDepth = 32 // a checkpoint every 2 s, compacted every minute
		if depth := must.Get(r.broker.GetStats(r.ctx, topology.MonitorJournalQueue)).WaitingMessageCount; depth == 0 || depth > maxDepth {
			t.Errorf("the journal holds %d messages", depth)
		}
	})
}

func TestJournal_FencesPreviousLeader(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		p := r.admitPatient("Ash", "1", "d")
		r.restartMonitor()
		r.sendReadings(newHeartRateReading("d", 170))
		stay := r.getTile("1").Alerts[0].StayID
		r.stopMonitor()

		first := checkpoint.Journal{Broker: r.broker, Log: testenv.NewLogger(t), LeaderEpoch: 1}
		stale := []envelope.Envelope{{Entries: []envelope.Entry{envelope.NewEntry(alertStateEntryKind, alerts.StayAlertState{PatientID: p, StayID: stay})}}}
		must.PanicOnError(first.AppendMessages(r.ctx, stale))
		if err := first.ReadAndCompact(r.ctx, func(envelope.Envelope) {}, func() []envelope.Envelope { return stale }); !errors.Is(err, checkpoint.ErrNewerLeader) {
			t.Errorf("the previous leader's compaction gave %v", err)
		}
		time.Sleep(10 * time.Minute) // so that the value is too old to raise the alert again
		r.restartMonitor()
		r.assertTileSummary("1", "heart_rate=170 high:breach")
	})
}

func TestCheckLeadership_StopsServingWithNoDeliveries(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.stopMonitor()
		r.startMonitor(probeDroppingBroker{r.broker})
		r.publishEnvelope(envelope.Envelope{})
		time.Sleep(time.Second)
		must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{WardIDs: []string{icuWardID}}))
		time.Sleep(leadershipTimeout + leadershipProbeInterval)
		if _, err := r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{WardIDs: []string{icuWardID}}); !errors.Is(err, monitorapi.ErrNoMonitor) {
			t.Errorf("got %v", err)
		}
	})
}

// A probeDroppingBroker drops messages to the monitor queue, as if another monitor received the
// probes.
type probeDroppingBroker struct{ queue.Broker }

func (d probeDroppingBroker) Publish(ctx context.Context, q queue.Spec, body []byte) error {
	if q == topology.MonitorQueue {
		return nil
	}
	return d.Broker.Publish(ctx, q, body)
}
