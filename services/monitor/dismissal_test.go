package monitor

import (
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const noPatientTachycardiaSummary = "high No patient linked: Heart rate high"

func (r *monitorFixture) repeatHeartRate(count int, heartRate float64) {
	r.sendValuesEvery30Seconds(count, newValue(vitals.HeartRate, heartRate))
}

func TestDismissal_SuppressesOnlyExpectedBreaches(t *testing.T) {
	t.Parallel()
	// Each function dismisses the device "a" while its heart rate is 170.
	dismissals := map[string]func(*monitorFixture){
		"user": func(r *monitorFixture) {
			r.repeatHeartRate(1, 170)
			must.PanicOnError(r.client.DismissUnassignedDevice(r.ctx, icuWardID, "a"))
		},
		"discharge": func(r *monitorFixture) {
			patient := r.admitPatient("Ash", "1", "a")
			r.repeatHeartRate(1, 170)
			must.Get(r.wardService.Discharge(r.ctx, patient, vitals.Now()))
			r.waitForMonitorCacheSync()
			r.advanceFakeTime(2 * time.Second)
		},
	}
	for name, c := range map[string]struct {
		silentSteps    func(*monitorFixture)
		finalHeartRate float64
		expected       []string
	}{
		"left on the patient": {func(r *monitorFixture) {
			r.repeatHeartRate(6, 170)
			r.restartMonitor()
			r.repeatHeartRate(2, 150)
			r.repeatHeartRate(6, 170)
			r.restartMonitor()
		}, 175, nil},
		"left at an empty bed": {func(r *monitorFixture) {
			r.restartMonitor()
			r.sendValuesEvery30Seconds(32, newValue(vitals.HeartRate, 0), newValue(vitals.Temperature, 26))
			r.restartMonitor()
			r.storeReadingsAndAdvanceWatermark()
		}, 0, nil},
		"different breach": {func(*monitorFixture) {}, 25, []string{"high No patient linked: Heart rate low"}},
		"same breach, worse by a step": {func(r *monitorFixture) {
			r.repeatHeartRate(1, 189)
			r.restartMonitor()
		}, 190, []string{noPatientTachycardiaSummary}},
		"same breach after 15 minutes": {func(r *monitorFixture) {
			r.repeatHeartRate(29, 170)
			r.advanceFakeTime(31 * time.Second)
		}, 170, []string{noPatientTachycardiaSummary}},
		"same breach after a null": {func(r *monitorFixture) {
			r.sendValuesEvery30Seconds(1, vitals.Value{Measure: vitals.HeartRate, IsNull: true})
		}, 170, []string{noPatientTachycardiaSummary}},
		"same breach after silence":  {func(r *monitorFixture) { r.advanceFakeTime(3 * time.Minute) }, 170, []string{noPatientTachycardiaSummary}},
		"same breach after recovery": {func(r *monitorFixture) { r.repeatHeartRate(11, 80) }, 170, []string{noPatientTachycardiaSummary}},
		"arrest of the next patient": {func(r *monitorFixture) {
			r.repeatHeartRate(1, 0)
			r.repeatHeartRate(1, 80)
			r.restartMonitor()
		}, 0, []string{noPatientAlertSummary}},
		"arrest after continued use": {func(r *monitorFixture) { r.repeatHeartRate(11, 80) }, 0, []string{noPatientAlertSummary}},
	} {
		for dismissalName, dismiss := range dismissals {
			t.Run(dismissalName+"/"+name, func(t *testing.T) {
				runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
					r.homeWardByDevice.Store("a", icuWardID)
					dismiss(r)
					c.silentSteps(r)
					r.assertOpenAlerts()
					r.repeatHeartRate(1, c.finalHeartRate)
					r.assertOpenAlerts(c.expected...)
				})
			})
		}
	}
}

func TestUnassignedBackfill_AlertsOnDroppedMessage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		isRejected, restarts, isInitiallyUnreadable bool
	}{"reading": {}, "reject": {isRejected: true}, "takeover": {restarts: true}, "takeover during the backfill": {isInitiallyUnreadable: true}} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.homeWardByDevice.Store("a", icuWardID)
				r.homeWardByDevice.Store("discharged", icuWardID)
				patient := r.admitPatient("Ash", "1", "discharged")
				r.sendReadings(newHeartRateReading("discharged", 70))
				r.advanceFakeTime(3 * time.Second)
				dropped := []vitals.Reading{newHeartRateReading("discharged", 170)}
				if c.isRejected {
					must.PanicOnError(rejects.NewStore(r.db).Add(r.ctx, []vitals.Reject{newInvalidTimestampReject("a", 0)}))
				} else {
					dropped = append(dropped, newHeartRateReading("a", 0))
				}
				time.Sleep(10 * time.Second)
				must.Get(r.wardService.Discharge(r.ctx, patient, vitals.Now()))
				if c.restarts {
					r.restartMonitor()
				}
				r.advanceFakeTime(3 * time.Second)
				if c.isInitiallyUnreadable {
					r.faultyStore.unreadableDevices.Store("a", true)
				}
				r.storeReadingsAndAdvanceWatermark(dropped...)
				if c.isInitiallyUnreadable {
					r.advanceFakeTime(journalCompactionInterval)
					r.assertOpenAlerts()
					r.restartMonitor()
					r.faultyStore.unreadableDevices.Clear()
					r.advanceFakeTime(4 * time.Second)
				}
				r.assertOpenAlerts(noPatientAlertSummary)
			})
		})
	}
}

func TestUnassignedDevice_WithNoWardSoundsOnEveryBoard(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		must.Get(r.wardService.AddWard(r.ctx, ward.Ward{ID: "other", Name: "Other"}))
		r.waitForMonitorCacheSync()
		var isOnBoard bool
		batches := must.Get(r.client.WatchWard(r.ctx, icuWardID))
		assertStreamShowsAlert := func(expected bool) {
			t.Helper()
			for {
				select {
				case events := <-batches:
					for _, e := range slices.DeleteFunc(slices.Clone(events), func(e monitorapi.Event) bool { return e.Name != monitorapi.AlertEventName }) {
						isOnBoard = decodeEvent[alerts.Alert](e).EndedAt == 0
					}
				case <-time.After(time.Millisecond):
					must.Equal(t, isOnBoard, expected)
					return
				}
			}
		}
		assertStreamShowsAlert(false)
		r.homeWardByDevice.Store("a", "")
		r.sendReadings(newHeartRateReading("a", 0))
		assertStreamShowsAlert(true)
		onOtherBoard := must.Get(r.client.GetSnapshot(r.ctx, "other")).OrphanedDeviceAlerts
		must.Equal(t, len(onOtherBoard), 1)
		must.Get(r.client.AcknowledgeAlert(r.ctx, onOtherBoard[0].ID, monitorapi.Actor{DisplayName: "B", PermittedWardIDs: []string{"other"}}))
		must.NoError(t, r.client.DismissUnassignedDevice(r.ctx, "other", "a"))
		assertStreamShowsAlert(false)

		r.sendReadings(newHeartRateReading("a", 170))
		assertStreamShowsAlert(true)
		r.homeWardByDevice.Store("a", "other")
		r.advanceFakeTime(2 * time.Second)
		assertStreamShowsAlert(false)
		r.assertOpenAlerts()
		must.Equal(t, len(must.Get(r.client.GetSnapshot(r.ctx, "other")).OrphanedDeviceAlerts), 1)
	})
}
