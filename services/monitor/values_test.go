package monitor

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestBoard_ListsBedsInOrderThenPatientsWithNoBed(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		s := r.openFakeDashboard()
		r.admitPatient("Waits", "")
		r.admitPatient("Ash", "1", "d2", "d1")
		var got []string
		for _, tile := range must.Get(r.client.GetSnapshot(r.ctx, icuWardID)).Beds {
			if tile.Patient == nil {
				tile.Patient = &monitorapi.PatientIdentity{}
			}
			got = append(got, fmt.Sprintf("%s:%s%v", tile.BedName, tile.Patient.MRN, tile.LinkedDeviceIDs))
		}
		if expected := []string{"2:[]", "1:MRN-Ash[d1 d2]", "3:[]", ":MRN-Waits[]"}; !slices.Equal(got, expected) {
			t.Errorf("got %q, expected %q", got, expected)
		}
		r.assertDashboardMatchesSnapshot(s)
		if _, err := r.client.WatchWard(r.ctx, "nowhere"); !apperr.NotFound.Is(err) {
			t.Errorf("watching an unknown ward gave %v", err)
		}
	})
}

func TestLatestValue_IgnoresOlderReadingAndIsBlankedByNull(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		p, s := r.admitPatient("Ash", "1", "d"), r.openFakeDashboard()
		r.advanceFakeTime(10 * time.Second)
		newer := newHeartRateReading("d", 72)
		r.sendReadings(newer, newSingleValueReading("d", vitals.HeartRate, 99, 5*time.Second), newSingleValueReading("d", vitals.Temperature, 37, 0))
		values := r.getTile("1").LatestValuesByMeasure
		if got := s.getTileSummary(p); got != "heart_rate=72 temperature=37" {
			t.Errorf("the screen shows %q", got)
		}
		if values[vitals.HeartRate].StaleAt != newer.Time.Add(3*time.Minute) || values[vitals.Temperature].StaleAt != 0 {
			t.Errorf("wrong stale times: %+v", values)
		}
		null, doubtful := newHeartRateReading("d", 0), newSingleValueReading("d", vitals.Temperature, -17.8, 0)
		null.Values[0].IsNull = true
		doubtful.Values[0].IsDoubtful = true
		r.sendReadings(null, doubtful, newer)
		r.assertTileSummary("1", "heart_rate=blank temperature=blank medium:probe_off low:doubtful")
		r.assertDashboardMatchesSnapshot(s)
	})
}

func TestBacklog_IsAttributedOnlyToEarlierPatient(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		ash, birch := r.admitPatient("Ash", "1", "d"), r.admitPatient("Birch", "2")
		r.advanceFakeTime(10 * time.Second)
		fast := newSingleValueReading("d", vitals.Pulse, 66, -30*time.Second)
		r.sendReadings(fast)
		r.unlinkFirstDevice(ash)
		r.linkDevice(birch, "d", vitals.Now())
		r.waitForMonitorCacheSync()
		fast.ReceivedAt = vitals.Now()
		r.sendReadings(newSingleValueReading("d", vitals.HeartRate, 170, 5*time.Second), fast)
		r.assertTileSummary("1", "heart_rate=170 pulse=66 high:breach")
		r.assertTileSummary("2", "")
	})
}

func TestLateLink_AlertsOnReadingsThatArrivedFirst(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		p, s := r.admitPatient("Ash", "1"), r.openFakeDashboard()
		r.faultyStore.isDown.Store(true)
		r.linkDevice(p, "d", vitals.Now())
		r.sendReadings(newHeartRateReading("d", 0))
		r.sendReadings(newHeartRateReading("d", 70))
		r.assertTileSummary("1", "")
		r.faultyStore.isDown.Store(false)
		r.advanceFakeTime(2 * time.Second)
		r.assertTileSummary("1", "heart_rate=70 high:breach")
		r.assertDashboardMatchesSnapshot(s)
	})
}

func TestRestore_ReadsHistoryAgainAfterWritersCatchUp(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		p := r.admitPatient("Ash", "1")
		r.stopMonitor()
		r.linkDevice(p, "d", vitals.Now().Add(-2*time.Hour))
		var past []vitals.Reading
		for i := range 3000 {
			past = append(past, newSingleValueReading("d", vitals.HeartRate, 71, time.Duration(i)*time.Second))
		}
		must.PanicOnError(history.New(r.db).Append(r.ctx, past))
		queued := newSingleValueReading("d", vitals.Temperature, 39.5, 0)

		r.startMonitor(r.broker)
		s := r.openFakeDashboard()
		r.advanceFakeTime(2 * time.Second)
		r.assertTileSummary("1", "heart_rate=71")
		if n := len(r.getTile("1").LatestValuesByMeasure[vitals.HeartRate].Sparkline); n != maxSparklinePoints {
			t.Errorf("the sparkline has %d points", n)
		}
		must.PanicOnError(history.New(r.db).Append(r.ctx, []vitals.Reading{queued}))
		r.broadcastWriterWatermark(vitals.Now())
		r.advanceFakeTime(2 * time.Second)
		r.assertTileSummary("1", "heart_rate=71 temperature=39.5 medium:breach")
		r.assertDashboardMatchesSnapshot(s)
	})
}

func TestHeartbeat_FollowsHubTicksAndReportsLag(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		s := r.openFakeDashboard()
		time.Sleep(20 * time.Second)
		if beats := s.drainHeartbeats(); len(beats) != 0 {
			t.Fatalf("with no hub there were heartbeats: %v", beats)
		}
		expect := func(tickAge time.Duration, delayed, behind bool) {
			t.Helper()
			expected := []monitorapi.Heartbeat{{Time: vitals.Now(), IsHistoryDelayed: delayed, IsMonitorLagging: behind, IsPagingFailing: true}} // no notifier runs
			for range 5 {
				r.publishEnvelope(envelope.Envelope{HeartbeatTickTime: vitals.Now().Add(-tickAge)})
			}
			time.Sleep(time.Second)
			if got := s.drainHeartbeats(); !slices.Equal(got, expected) {
				t.Errorf("got %+v, expected %+v", got, expected)
			}
		}
		expect(19*time.Second, false, true)
		expect(0, true, false)
		r.broadcastWriterWatermark(vitals.Now().Add(-time.Second))
		time.Sleep(time.Second)
		expect(0, false, false)
		if s.eventCountByName[monitorapi.SnapshotEventName] != 1 {
			t.Errorf("a quiet ward was sent %d snapshots", s.eventCountByName[monitorapi.SnapshotEventName])
		}
	})
}

func TestBroadcast_SendsOneMessagePerBatchOnlyWhileWatched(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d1")
		r.admitPatient("Birch", "2", "d2")
		broadcasts := must.Get(r.broker.Listen(r.ctx, topology.FormatWardTopic(icuWardID)))
		count := func() (n int) {
			r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{newHeartRateReading("d1", 70), newHeartRateReading("d2", 70)}})
			for {
				select {
				case <-broadcasts:
					n++
				case <-time.After(time.Second):
					return n
				}
			}
		}
		unwatched := count()
		r.getTile("1")
		watched := count()
		time.Sleep(2 * monitorapi.WatchLeaseDuration)
		if lapsed := count(); unwatched != 0 || watched != 1 || lapsed != 0 {
			t.Errorf("broadcasts: %d before, %d during and %d after a lease", unwatched, watched, lapsed)
		}
	})
}

func TestMonitor_SkipsUnreadableMessage(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		must.PanicOnError(r.broker.Publish(r.ctx, topology.MonitorQueue, []byte("{")))
		must.PanicOnError(r.broker.Publish(r.ctx, topology.MonitorJournalQueue, []byte("{")))
		r.sendReadings(newHeartRateReading("d", 70))
		r.restartMonitor()
		r.assertTileSummary("1", "heart_rate=70")
	})
}

func TestWatchWard_FailsImmediatelyWithNoMonitor(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.stopMonitor()
		startedAt := time.Now()
		if _, err := r.client.WatchWard(r.ctx, icuWardID); !errors.Is(err, monitorapi.ErrNoMonitor) || time.Since(startedAt) > 0 {
			t.Errorf("got %v after %v", err, time.Since(startedAt))
		}
	})
}

// Each value encodes its patient's index, so that a value on the wrong tile is detected.
func TestEventStream_MatchesSnapshotAfterRandomOperations(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		random := rand.New(rand.NewPCG(1, 2))
		patients := []string{r.admitPatient("Ash", "1"), r.admitPatient("Birch", "2"), r.admitPatient("Cedar", "")}
		type handover struct {
			at    vitals.Time
			owner int
		}
		handovers := []handover{{vitals.Now(), 0}}
		link, s := r.linkDevice(patients[0], "d", vitals.Now()), r.openFakeDashboard()
		for range 90 {
			switch patientIndex := random.IntN(3); random.IntN(12) {
			case 0:
				must.PanicOnError(r.endLink(link.PatientID, link.ID, vitals.Now()))
				link, handovers = r.linkDevice(patients[patientIndex], "d", vitals.Now()), append(handovers, handover{vitals.Now(), patientIndex})
				r.waitForMonitorCacheSync()
			case 1:
				place := ward.Location{WardID: icuWardID, Bed: []string{"1", "2", "3", ""}[random.IntN(4)]}
				_, _ = r.wardService.Transfer(r.ctx, patients[patientIndex], place, vitals.Now()) // the bed may be occupied
			case 2:
				must.PanicOnError(r.client.SetPatientAway(r.ctx, patients[patientIndex], 3*time.Second, nurseActor))
			default:
				measure := []string{vitals.HeartRate, vitals.RespiratoryRate, vitals.Systolic}[patientIndex]
				sent := newSingleValueReading("d", measure, 0, time.Duration(random.IntN(2)*random.IntN(50))*time.Second)
				for _, h := range handovers {
					if h.at <= sent.Time {
						sent.Values[0].Number = float64(80 + h.owner)
					}
				}
				r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{sent}})
			}
			r.advanceFakeTime(1500 * time.Millisecond)
			r.assertDashboardMatchesSnapshot(s)
			for i, p := range patients {
				for measure, v := range s.findPatientTile(p).LatestValuesByMeasure {
					if *v.Number != float64(80+i) {
						t.Fatalf("patient %d shows a %s of %v", i, measure, *v.Number)
					}
				}
			}
		}
	})
}

func TestBacklog_SendsOneTileEventAndOneAlertEvent(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		p := r.admitPatient("Ash", "1")
		r.linkDevice(p, "d", vitals.Now().Add(-24*time.Hour))
		r.waitForMonitorCacheSync()
		s := r.openFakeDashboard()
		var backlog []vitals.Reading
		for age := 1000; age > 5; age-- {
			backlog = append(backlog, newSingleValueReading("d", vitals.HeartRate, 140, time.Duration(age)*time.Minute))
		}
		r.sendReadings(backlog...)
		r.assertTileSummary("1", "heart_rate=140 low:late_breach")
		r.assertDashboardMatchesSnapshot(s)
		if s.eventCountByName[monitorapi.BedEventName] != 1 || s.eventCountByName[monitorapi.AlertEventName] != 1 || s.eventCountByName[monitorapi.ReadingEventName] != len(backlog) {
			t.Errorf("the screen was sent %v", s.eventCountByName)
		}
	})
}
