package monitor

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	bridges "github.com/wardwire/wardwire/bridge"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// generateHeartRates returns, without publishing them, one heart rate reading of device for each of
// rates. It sleeps for interval after each reading, and sends no hub tick.
func generateHeartRates(device string, interval time.Duration, rates ...float64) (readings []vitals.Reading) {
	for _, rate := range rates {
		readings = append(readings, newHeartRateReading(device, rate))
		time.Sleep(interval)
	}
	return readings
}

// storeReadingsAndAdvanceWatermark appends readings to the history as a writer would, broadcasts the writer's
// watermark, and advances fake time by 4 seconds.
func (r *monitorFixture) storeReadingsAndAdvanceWatermark(readings ...vitals.Reading) {
	must.PanicOnError(history.New(r.db).Append(r.ctx, r.shiftReadingsToServerClock(readings)))
	r.broadcastWriterWatermark(vitals.Now())
	r.advanceFakeTime(4 * time.Second)
}

func TestGapBackfill_EvaluatesDroppedReadings(t *testing.T) {
	for _, when := range []string{"running", "stopped"} {
		t.Run("with the monitor "+when, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.admitPatient("Ash", "1", "old", "cuff")
				r.admitPatient("Birch", "2", "recent")
				r.admitPatient("Cedar", "3", "blip")
				r.sendReadings(newHeartRateReading("old", 70))
				r.advanceFakeTime(3 * time.Second)
				if when == "stopped" {
					r.stopMonitor()
				}
				lost := append(generateHeartRates("old", time.Second, 20, 70), generateHeartRates("blip", 5*time.Second, 140, 70)...)
				lost = append(lost, newSingleValueReading("cuff", vitals.Systolic, 60, 0))
				time.Sleep(4 * time.Minute)
				lost = append(lost, generateHeartRates("recent", 10*time.Second, 140, 140, 140, 70)...)

				for range 2 { // the gap survives the restart of a monitor that was waiting for the writers
					if when == "stopped" {
						r.restartMonitor()
					}
					r.sendReadings(newHeartRateReading("old", 71), newHeartRateReading("recent", 72), newHeartRateReading("blip", 73))
					r.advanceFakeTime(3 * time.Second)
				}
				r.storeReadingsAndAdvanceWatermark(lost...)
				r.assertTileSummary("1", "heart_rate=71 systolic=60 high:breach low:late_breach")
				r.assertTileSummary("2", "heart_rate=72 medium:breach")
				r.assertTileSummary("3", "heart_rate=73")
			})
		})
	}
}

func TestGapBackfill_EvaluatesReadingsLostByOneHub(t *testing.T) {
	for scenario, seconds := range map[string]int{"the bridge stopped": 0, "the bridge continued": 6} {
		t.Run(scenario, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.admitPatient("Ash", "1", "cuff")
				r.advanceFakeTime(3 * time.Second)
				r.publishEnvelope(envelope.Envelope{BridgeID: "b", PreviouslySentReadingCount: 7})
				must.PanicOnError(history.New(r.db).Append(r.ctx, []vitals.Reading{newSingleValueReading("cuff", vitals.Systolic, 60, 0)}))
				for second := range 7 {
					if second < seconds {
						r.publishEnvelope(envelope.Envelope{BridgeID: "b", PreviouslySentReadingCount: 8})
					}
					r.broadcastWriterWatermark(vitals.Now())
					r.advanceFakeTime(time.Second)
				}
				r.assertTileSummary("1", "systolic=60 high:breach")
			})
		})
	}
}

func TestGapBackfill_WaitsForSlowestWriter(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "cuff")
		r.advanceFakeTime(3 * time.Second)
		r.unflushedReadings.Store(&[]vitals.Reading{newSingleValueReading("cuff", vitals.Systolic, 60, 0)})
		time.Sleep(10 * time.Second)
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark()
		r.assertTileSummary("1", "systolic=60 high:breach")
	})
}

func TestGapBackfill_MatchesLiveEvaluationOfSlowClock(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash, birch := r.admitPatient("Ash", "1"), r.admitPatient("Birch", "2")
		must.PanicOnError(r.endLink(ash, r.linkDevice(ash, "d", vitals.Now().Add(-time.Hour)).ID, vitals.Now()))
		r.linkDevice(birch, "d", vitals.Now())
		r.waitForMonitorCacheSync()
		r.storeReadingsAndAdvanceWatermark()
		var sent []vitals.Reading
		for _, number := range []float64{70, 71, 72, 20} {
			sent = append(sent, newSingleValueReading("d", vitals.HeartRate, number, 10*time.Minute))
			r.sendReadings(sent[len(sent)-1])
			r.advanceFakeTime(5 * time.Second)
		}
		time.Sleep(10 * time.Second)
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark(sent...)
		r.assertTileSummary("1", "heart_rate=20 low:owner_uncertain")
	})
}

func TestGapBackfill_RepeatsNoAlertAfterOneHourOutage(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.advanceFakeTime(3 * time.Second)
		time.Sleep(10 * time.Second)
		r.advanceFakeTime(3 * time.Second)
		fever := newSingleValueReading("d", vitals.Temperature, 40, 0)
		r.sendReadings(fever)
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		normal := newSingleValueReading("d", vitals.Temperature, 37, 0)
		r.sendReadings(normal)
		r.advanceFakeTime(time.Minute)
		r.stopMonitor()
		time.Sleep(time.Hour)
		r.restartMonitor()
		r.advanceFakeTime(10 * time.Second)
		r.assertTileSummary("1", "temperature=37")
		r.storeReadingsAndAdvanceWatermark(fever, normal)
		r.assertTileSummary("1", "temperature=37")
	})
}

func TestBacklog_AlertsOnceWhenNothingWasLost(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1", "d")
		r.advanceFakeTime(time.Second)
		waiting := generateHeartRates("d", time.Minute, 140, 70, 70, 20)
		time.Sleep(3 * time.Minute)
		r.publishEnvelope(envelope.Envelope{Readings: waiting})
		r.advanceFakeTime(time.Second)
		r.storeReadingsAndAdvanceWatermark(waiting...)
		r.assertAlertHistory(ash, "breach:")
	})
}

func TestBacklog_RaisesAlertForEveryBreachEpisode(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "relapse")
		r.admitPatient("Birch", "2", "overdue")
		r.sendReadings(newHeartRateReading("relapse", 20))
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		r.sendReadings(append(generateHeartRates("overdue", 91*time.Second, 140, 70), generateHeartRates("relapse", 20*time.Second, 70, 70, 20)...)...)
		r.assertTileSummary("1", "heart_rate=20 high:breach")
		if a := r.getTile("1").Alerts[0]; a.AcknowledgedAt != 0 {
			t.Errorf("the second episode is silent: %+v", a)
		}
		r.assertTileSummary("2", "heart_rate=70 medium:breach")
	})
}

// overflowMonitorQueue publishes filler messages up to the monitor queue's size limit, so that the
// queue drops every earlier message.
func (r *monitorFixture) overflowMonitorQueue() {
	filler := make([]byte, queue.MaxBodyBytes)
	for range queue.MaxLossyQueueBytes / queue.MaxBodyBytes {
		must.PanicOnError(r.broker.Publish(r.ctx, topology.MonitorQueue, filler))
	}
}

func TestGapBackfill_FindsBreachesAfterQueueOverflow(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.linkDevice(r.admitPatient("Ash", "1"), "offline", vitals.Now().Add(-6*time.Hour))
		r.admitPatient("Birch", "2", "steady")
		r.storeReadingsAndAdvanceWatermark()
		r.stopMonitor()

		lost := []vitals.Reading{newSingleValueReading("offline", vitals.HeartRate, 20, 5*time.Hour), newSingleValueReading("offline", vitals.HeartRate, 70, 4*time.Hour)}
		lost = append(lost, generateHeartRates("steady", time.Hour, 170, 70, 70)...)
		r.publishEnvelope(envelope.Envelope{Readings: lost})
		r.overflowMonitorQueue()
		r.restartMonitor()
		r.sendReadings(newHeartRateReading("offline", 71), newHeartRateReading("steady", 72))
		if read := testutil.ToFloat64(r.monitor.readingCounter); read != 2 {
			t.Fatalf("the queue delivered %v readings, so it did not overflow", read)
		}
		r.storeReadingsAndAdvanceWatermark(lost...)
		r.assertTileSummary("1", "heart_rate=71 low:late_breach")
		r.assertTileSummary("2", "heart_rate=72 low:late_breach")
	})
}

func TestGapBackfill_FindsBreachOfSlowClockDevice(t *testing.T) {
	for name, c := range map[string]struct{ lag, linked time.Duration }{
		"hours slow":             {5 * time.Hour, 6 * time.Hour},
		"linked within that lag": {10 * time.Minute, 0},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.linkDevice(r.admitPatient("Ash", "1"), "d", vitals.Now().Add(-c.linked))
				r.waitForMonitorCacheSync()
				r.storeReadingsAndAdvanceWatermark()
				var sent []vitals.Reading
				for _, number := range []float64{70, 71, 72} {
					sent = append(sent, newSingleValueReading("d", vitals.HeartRate, number, c.lag))
					r.sendReadings(sent[len(sent)-1])
					r.advanceFakeTime(40 * time.Second)
				}
				sent = append(sent, newSingleValueReading("d", vitals.HeartRate, 0, c.lag))
				time.Sleep(10 * time.Second)
				r.advanceFakeTime(3 * time.Second)
				r.storeReadingsAndAdvanceWatermark(sent...)
				r.assertTileSummaryContains("1", "high:breach")
			})
		})
	}
}

func TestGapBackfill_FindsBreachAfterDeviceClockStepsBack(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.linkDevice(r.admitPatient("Ash", "1"), "d", vitals.Now().Add(-6*time.Hour))
		r.waitForMonitorCacheSync()
		right := newSingleValueReading("d", vitals.HeartRate, 70, 2*time.Hour)
		right.ReceivedAt = right.Time
		r.storeReadingsAndAdvanceWatermark(right)
		for range 3 {
			r.sendReadings(newSingleValueReading("d", vitals.HeartRate, 70, 5*time.Hour))
		}
		lost := newSingleValueReading("d", vitals.HeartRate, 0, 5*time.Hour)
		time.Sleep(10 * time.Second)
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark(lost)
		r.assertTileSummaryContains("1", "low:late_breach")
	})
}

func TestGapBackfill_UnreadableHistoryBlocksNoOtherDevice(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "damaged", "a")
		r.admitPatient("Birch", "2", "b")
		r.advanceFakeTime(3 * time.Second)
		r.faultyStore.unreadableDevices.Store("damaged", true)
		r.stopMonitor()
		var lost []vitals.Reading
		for _, device := range []string{"a", "b"} {
			lost = append(lost, generateHeartRates(device, 5*time.Second, 20, 70)...)
		}
		lost = append(lost, newSingleValueReading("damaged", vitals.Systolic, 60, 0), newSingleValueReading("damaged", vitals.Systolic, 120, -time.Second))
		r.restartMonitor()
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark(lost...)
		r.assertTileSummary("1", "heart_rate=70 high:breach")
		r.assertTileSummary("2", "heart_rate=70 high:breach")

		r.restartMonitor()
		r.faultyStore.unreadableDevices.Clear()
		r.storeReadingsAndAdvanceWatermark()
		r.assertTileSummary("1", "heart_rate=70 systolic=120 high:breach high:breach")
	})
}

func TestGapBackfill_FindsBreachDespiteConcurrentMerge(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash, unknown := r.admitPatient("Ash", "1"), r.admitPatient("Unknown", "", "d")
		r.advanceFakeTime(3 * time.Second)
		lost := generateHeartRates("d", 5*time.Second, 20, 70)
		r.advanceFakeTime(3 * time.Second)
		r.onNextWriterFlush.Store(new(func() {
			must.Get(r.wardService.MergePatients(r.ctx, ash, unknown, vitals.Now()))
			r.waitForMonitorCacheSync()
		}))
		r.storeReadingsAndAdvanceWatermark(lost...)
		r.assertTileSummary("1", "heart_rate=70 high:breach")
	})
}

func TestGapBackfill_DoesNotSoundAlertThatWentFromHighToLowValue(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.advanceFakeTime(3 * time.Second)
		var sent []vitals.Reading
		for _, rate := range []float64{170, 20} {
			sent = append(sent, newHeartRateReading("d", rate))
			r.sendReadings(sent[len(sent)-1])
		}
		before := must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		r.restartMonitor()
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark(sent...)
		must.Equal(t, r.getTile("1").Alerts, []alerts.Alert{before})

		r.sendReadings(newHeartRateReading("d", 170))
		if a := r.getTile("1").Alerts[0]; a.AcknowledgedAt != 0 {
			t.Errorf("crossing back is silent: %+v", a)
		}
	})
}

func TestGapBackfill_FindsHighBreachWithinEpisode(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark()
		first := newHeartRateReading("d", 170)
		r.sendReadings(first)
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		sent := generateHeartRates("d", 35*time.Second, 170, 170, 140)
		r.sendReadings(sent[2]) // this lowers the alert's priority
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark(append(sent, first)...)
		r.assertTileSummary("1", "heart_rate=140 high:breach")
	})
}

func TestReplay_SurvivesMonitorQueueOverflow(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		refused := generateHeartRates("d", 2*time.Minute, 20, 70)
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark()
		r.stopMonitor()
		must.PanicOnError(bridges.RejectReplayer{Broker: r.broker}.Publish(r.ctx, refused, nil))
		r.overflowMonitorQueue()
		r.restartMonitor()
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark(refused...)
		r.assertTileSummaryContains("1", "low:late_breach")
		r.stopMonitor()
		must.Equal(t, must.Get(r.broker.GetStats(r.ctx, topology.ReplayedReadingsQueue)).WaitingMessageCount, 0)
	})
}
