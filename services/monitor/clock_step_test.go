package monitor

import (
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// stepWallClock moves the server's wall clock by offset, and leaves the monotonic clock unchanged.
// The fixture adds the offset to the times given to publishEnvelope, linkDevice,
// storeReadingsAndAdvanceWatermark and broadcastWriterWatermark, so tests keep using vitals.Now,
// and devices follow the server's clock.
func (r *monitorFixture) stepWallClock(offset time.Duration) {
	r.wallClockOffsetNanos.Add(int64(offset))
}

func (r *monitorFixture) shiftTimeToServerClock(t vitals.Time) vitals.Time {
	if t == 0 {
		return 0
	}
	return t.Add(time.Duration(r.wallClockOffsetNanos.Load()))
}

func (r *monitorFixture) shiftReadingsToServerClock(readings []vitals.Reading) []vitals.Reading {
	readings = slices.Clone(readings)
	for i := range readings {
		readings[i].Time = r.shiftTimeToServerClock(readings[i].Time)
		readings[i].ReceivedAt = r.shiftTimeToServerClock(readings[i].ReceivedAt)
	}
	return readings
}

func (r *monitorFixture) shiftEnvelopeToServerClock(e envelope.Envelope) envelope.Envelope {
	e.HeartbeatTickTime = r.shiftTimeToServerClock(e.HeartbeatTickTime)
	e.Readings = r.shiftReadingsToServerClock(e.Readings)
	e.Rejects = slices.Clone(e.Rejects)
	for i := range e.Rejects {
		e.Rejects[i].ReceivedAt = r.shiftTimeToServerClock(e.Rejects[i].ReceivedAt)
	}
	return e
}

// runClockCorrectionSubtests runs test in three subtests, whose correctClock steps the server's
// clock back 10 minutes: while the monitor runs, while it is stopped, and just before it restarts.
func runClockCorrectionSubtests(t *testing.T, test func(t *testing.T, r *monitorFixture, correctClock func())) {
	t.Parallel()
	for _, state := range []string{"running", "stopped", "running, then restarted"} {
		t.Run(state, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				test(t, r, func() {
					r.advanceFakeTime(3 * time.Second)
					if state == "stopped" {
						r.stopMonitor()
					}
					r.stepWallClock(-10 * time.Minute)
					if state != "stopped" {
						r.advanceFakeTime(3 * time.Second)
					}
					if state != "running" {
						r.restartMonitor()
					}
					r.advanceFakeTime(3 * time.Second)
				})
			})
		})
	}
}

func TestClockStep_LaterArrivalReplacesFutureValue(t *testing.T) {
	runClockCorrectionSubtests(t, func(t *testing.T, r *monitorFixture, correctClock func()) {
		r.admitPatient("Ash", "1", "d")
		r.admitPatient("Birch", "2", "stops")
		r.stepWallClock(10 * time.Minute)
		readings := []vitals.Reading{newHeartRateReading("d", 72), newHeartRateReading("stops", 72)}
		r.sendReadings(readings...)
		r.storeReadingsAndAdvanceWatermark(readings...)
		screen := r.openFakeDashboard()
		correctClock()
		r.assertTileSummary("2", "heart_rate=72")
		r.restartMonitor() // restores from a history that holds the future values
		for range 17 {
			r.sendReadings(newHeartRateReading("d", 140))
		}
		r.assertTileSummary("1", "heart_rate=140 medium:breach")
		r.assertDashboardMatchesSnapshot(screen)
		beats := screen.drainHeartbeats()
		if last := beats[len(beats)-1]; last.ServerClockJumpedAt == 0 || last.ServerClockJumpSeconds > -590 || last.IsMonitorLagging {
			t.Errorf("got the heartbeat %+v, expected a step of about -600 s", last)
		}
		r.advanceFakeTime(3 * time.Minute)
		r.assertTileSummary("2", "heart_rate=72 medium:silent")
		if staleAt := r.getTile("2").LatestValuesByMeasure[vitals.HeartRate].StaleAt; staleAt > vitals.Now() {
			t.Errorf("the value is fresh for %v more", staleAt.Sub(vitals.Now()))
		}
	})
}

func TestClockStep_LinkMadeByFastClockStillApplies(t *testing.T) {
	runClockCorrectionSubtests(t, func(_ *testing.T, r *monitorFixture, correctClock func()) {
		ash, birch := r.admitPatient("Ash", "1", "d"), r.admitPatient("Birch", "2")
		r.stepWallClock(10 * time.Minute)
		r.sendReadings(newHeartRateReading("d", 170))
		r.unlinkFirstDevice(ash)
		r.linkDevice(birch, "d", vitals.Now())
		r.waitForMonitorCacheSync()
		r.sendReadings(newHeartRateReading("d", 72))
		correctClock()
		r.assertTileSummary("2", "heart_rate=72 low:owner_uncertain")
		r.sendReadings(newHeartRateReading("d", 0))
		r.assertTileSummary("1", "heart_rate=170 high:breach low:owner_uncertain")
		r.assertTileSummary("2", "heart_rate=0 high:breach low:owner_uncertain")
	})
}

func TestClockStep_TimersKeepTheirDuration(t *testing.T) {
	t.Parallel()
	for _, offset := range []time.Duration{-10 * time.Minute, 10 * time.Minute} {
		t.Run(offset.String(), func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				r.admitPatient("Ash", "1", "d")
				away := r.admitPatient("Birch", "2")
				r.admitPatient("Cedar", "3", "steady")
				r.sendReadings(newHeartRateReading("d", 20), newHeartRateReading("steady", 72))
				must.Get(r.client.PauseAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
				must.PanicOnError(r.client.SetPatientAway(r.ctx, away, 2*time.Minute, nurseActor))
				screen := r.openFakeDashboard()
				r.advanceFakeTime(10 * time.Second)
				r.stepWallClock(offset)
				expectedSteady := "heart_rate=72"
				if offset < 0 { // the link's stored start is now in the future
					expectedSteady += " low:owner_uncertain"
				}
				for _, expected := range []struct {
					after   time.Duration
					elapsed bool
				}{{2 * time.Second, false}, {100 * time.Second, false}, {10 * time.Second, true}} {
					r.advanceFakeTime(expected.after)
					alert := r.getTile("1").Alerts[0]
					actual := []bool{alert.EscalatedAt != 0, alert.PausedUntil <= r.shiftTimeToServerClock(vitals.Now()), r.getTile("2").AwayStatus == nil}
					if slices.Contains(actual, !expected.elapsed) {
						t.Fatalf("escalation, pause and away elapsed: %v, expected all %v", actual, expected.elapsed)
					}
					r.assertTileSummary("3", expectedSteady)
					r.sendReadings(newHeartRateReading("steady", 72))
				}
				r.assertDashboardMatchesSnapshot(screen)
				r.advanceFakeTime(clockStepNoticeDuration)
				beats := screen.drainHeartbeats()
				if beats[len(beats)-1].ServerClockJumpedAt != 0 || beats[10].ServerClockJumpSeconds != int64(offset.Seconds()) {
					t.Errorf("got the heartbeats %+v and %+v", beats[10], beats[len(beats)-1])
				}
			})
		})
	}
}

func TestTile_KeepsUpdatingAfterReadingFromFastHubClock(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.linkDevice(r.admitPatient("Ash", "1"), "d", vitals.Now().Add(9*time.Minute))
		r.waitForMonitorCacheSync()
		early := newHeartRateReading("d", 72)
		early.Time = early.Time.Add(10 * time.Minute)
		early.ReceivedAt = early.Time
		r.sendReadings(early)
		r.assertTileSummary("1", "heart_rate=72")
		r.sendReadings(newHeartRateReading("d", 20))
		r.assertTileSummary("1", "heart_rate=20 high:breach")
	})
}
