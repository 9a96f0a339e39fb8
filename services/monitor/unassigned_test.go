package monitor

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A fakeDeviceRegistry is a DeviceRegistry in memory.
type fakeDeviceRegistry struct {
	wardIDsByDevice sync.Map
	onChange        atomic.Pointer[func(string)] // the callback of the monitor that started last
}

// Store registers device to the ward wardID.
func (f *fakeDeviceRegistry) Store(device, wardID string) {
	f.wardIDsByDevice.Store(device, wardID)
	if onChange := f.onChange.Load(); onChange != nil {
		(*onChange)(device)
	}
}

func (f *fakeDeviceRegistry) GetHomeWard(device string) (string, bool) {
	value, isRegistered := f.wardIDsByDevice.Load(device)
	wardID, _ := value.(string)
	return wardID, isRegistered
}

func (f *fakeDeviceRegistry) ListDeviceIDs() (ids []string) {
	for device := range f.wardIDsByDevice.Range {
		ids = append(ids, device.(string))
	}
	return ids
}

func (f *fakeDeviceRegistry) OnDeviceChanged(callback func(string)) { f.onChange.Store(&callback) }

func TestUnassignedDevice_HighBreachSoundsUntilLinked(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.homeWardByDevice.Store("a", icuWardID)
		r.sendValuesEvery30Seconds(2, newValue(vitals.HeartRate, 140), vitals.Value{Measure: vitals.SpO2, IsNull: true})
		r.assertOpenAlerts()
		r.sendReadings(newHeartRateReading("a", 0))
		raised := r.assertOpenAlerts(noPatientAlertSummary)[0]
		r.restartMonitor()
		if onBoard := must.Get(r.client.GetSnapshot(r.ctx, icuWardID)).OrphanedDeviceAlerts; len(onBoard) != 1 || onBoard[0].ID != raised.ID {
			t.Errorf("after a takeover the board has %+v, expected alert %s", onBoard, raised.ID)
		}
		r.admitPatient("Ash", "1", "a")
		r.sendReadings(newHeartRateReading("a", 0))
		r.assertOpenAlerts("high Check patient")
	})
}

func TestUnassignedDevice_BreachInRejectedMessageAlerts(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.homeWardByDevice.Store("a", icuWardID)
		r.sendReject(newInvalidTimestampReject("a", 0))
		r.assertOpenAlerts(noPatientAlertSummary)
	})
}

func TestUnassignedDevice_AlertSuppressionEndsAfterIdlePeriod(t *testing.T) {
	for name, release := range map[string]func(*monitorFixture){
		"dismissal": func(r *monitorFixture) {
			r.sendReadings(newHeartRateReading("a", 0))
			if err := r.client.DismissUnassignedDevice(r.ctx, "other", "a"); !apperr.NotFound.Is(err) {
				r.t.Errorf("another ward's dismissal gave %v", err)
			}
			must.PanicOnError(r.client.DismissUnassignedDevice(r.ctx, icuWardID, "a"))
		},
		"discharge": func(r *monitorFixture) {
			patient := r.admitPatient("Ash", "1", "a")
			r.sendReadings(newHeartRateReading("a", 72))
			must.Get(r.wardService.Discharge(r.ctx, patient, vitals.Now()))
			r.waitForMonitorCacheSync()
		},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.homeWardByDevice.Store("a", icuWardID)
				release(r)
				r.sendValuesEvery30Seconds(10, newValue(vitals.HeartRate, 0))
				r.assertOpenAlerts()
				r.advanceFakeTime(minDeviceIdleDuration)
				r.sendReadings(newHeartRateReading("a", 0))
				r.assertOpenAlerts(noPatientAlertSummary)
			})
		})
	}
}

func TestUnassignedDevice_AlertUsesDeviceLocation(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		sendBreach := func(device, homeWard string) {
			r.homeWardByDevice.Store(device, homeWard)
			r.sendReadings(newHeartRateReading(device, 0))
		}
		sendBreach("single-ward", "")
		must.Equal(t, r.assertOpenAlerts(noPatientAlertSummary)[0].WardID, icuWardID)
		must.Get(r.wardService.AddWard(r.ctx, ward.Ward{ID: "other", Name: "Other", BedLabels: []string{"7"}, FixedDevices: []ward.FixedDevice{{BedLabel: "7", DeviceID: "fixed"}}}))
		r.waitForMonitorCacheSync()
		sendBreach("fixed", icuWardID)
		sendBreach("home", "other")
		sendBreach("no-ward", "")
		actual := map[string]ward.Location{}
		for _, a := range must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{})) {
			actual[a.DeviceID] = ward.Location{WardID: a.WardID, Bed: a.Bed}
		}
		expected := map[string]ward.Location{"single-ward": {}, "fixed": {WardID: "other", Bed: "7"}, "home": {WardID: "other"}, "no-ward": {}}
		must.Equal(t, actual, expected)
		r.advanceFakeTime(130 * time.Second)
		must.Equal(t, len(r.listEscalationsInNotifierQueue()), len(expected))
	})
}

func TestUnassignedDevice_AlertsWhenReusedAfterDischarge(t *testing.T) {
	sendWhileIdle := func(r *monitorFixture, value vitals.Value) {
		for range minDeviceIdleDuration/time.Minute + 1 {
			r.sendValuesEvery30Seconds(1, value)
			r.advanceFakeTime(time.Minute)
		}
		r.sendValuesEvery30Seconds(2, newValue(vitals.HeartRate, 80))
	}
	for name, reuse := range map[string]func(*monitorFixture){
		"after nulls": func(r *monitorFixture) { sendWhileIdle(r, vitals.Value{Measure: vitals.HeartRate, IsNull: true}) },
		"after zeros": func(r *monitorFixture) { sendWhileIdle(r, newValue(vitals.HeartRate, 0)) },
		"restart while idle": func(r *monitorFixture) {
			r.advanceFakeTime(minDeviceIdleDuration)
			r.restartMonitor()
		},
		"restart after resuming": func(r *monitorFixture) {
			r.advanceFakeTime(minDeviceIdleDuration)
			r.sendValuesEvery30Seconds(2, newValue(vitals.HeartRate, 80))
			r.restartMonitor()
		},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.homeWardByDevice.Store("a", icuWardID)
				patient := r.admitPatient("Ash", "1", "a")
				r.sendReadings(newHeartRateReading("a", 72))
				must.Get(r.wardService.Discharge(r.ctx, patient, vitals.Now()))
				r.waitForMonitorCacheSync()
				reuse(r)
				r.assertOpenAlerts()
				r.sendValuesEvery30Seconds(10, newValue(vitals.HeartRate, 0))
				r.assertOpenAlerts(noPatientAlertSummary)
			})
		})
	}
}

func TestUnassignedDevice_RejectsAlertAgainAfterDismissalAndIdle(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.homeWardByDevice.Store("a", icuWardID)
		r.sendReject(newInvalidTimestampReject("a", 0))
		must.NoError(t, r.client.DismissUnassignedDevice(r.ctx, icuWardID, "a"))
		r.sendReject(newInvalidTimestampReject("a", 0))
		r.assertOpenAlerts()
		r.advanceFakeTime(minDeviceIdleDuration)
		r.sendReject(newInvalidTimestampReject("a", 0))
		r.assertOpenAlerts(noPatientAlertSummary)
	})
}
