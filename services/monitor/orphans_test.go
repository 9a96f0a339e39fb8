package monitor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func (r *monitorFixture) displacePatient(patientID string) {
	must.PanicOnError(r.wardService.Update(r.ctx, func(c *ward.Transaction) error {
		return c.DisplacePatient(r.ctx, must.Get(c.GetPatient(r.ctx, patientID)), vitals.Now())
	}))
	r.waitForMonitorCacheSync()
}

// assertOpenAlerts fails the test unless the ICU's open alerts, each formatted as its priority and
// message, equal expected. It returns the open alerts.
func (r *monitorFixture) assertOpenAlerts(expected ...string) []alerts.Alert {
	r.t.Helper()
	open := must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{WardIDs: []string{icuWardID}}))
	var actual []string
	for _, a := range open {
		actual = append(actual, fmt.Sprint(a.Priority, " ", a.Message))
	}
	if strings.Join(actual, "; ") != strings.Join(expected, "; ") {
		r.t.Fatalf("the open alerts are %q, expected %q", actual, expected)
	}
	return open
}

const (
	unmonitoredAlertSummary = "medium No longer monitored"
	noPatientAlertSummary   = "high No patient linked: Check patient"
)

func TestOrphanedDevice_AlertSoundsUntilLinked(t *testing.T) {
	for name, endLink := range map[string]func(*monitorFixture, string){
		"displacement": (*monitorFixture).displacePatient,
		"restore": func(r *monitorFixture, patient string) {
			r.stopMonitor()
			must.PanicOnError(r.wardService.EndLinks(r.ctx, []string{r.getFirstLinkID(patient)}, vitals.Now()))
			r.restartMonitor()
		},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				patient := r.admitPatient("Ash", "1", "a")
				r.sendReadings(newHeartRateReading("a", 72))
				endLink(r, patient)
				r.sendValuesEvery30Seconds(2, newValue(vitals.HeartRate, 140), vitals.Value{Measure: vitals.SpO2, IsNull: true})
				r.assertOpenAlerts(unmonitoredAlertSummary)
				r.sendReadings(newHeartRateReading("a", 0))
				raised := r.assertOpenAlerts(noPatientAlertSummary, unmonitoredAlertSummary)[0]
				if onBoard := must.Get(r.client.GetSnapshot(r.ctx, icuWardID)).OrphanedDeviceAlerts; len(onBoard) != 1 || raised.PatientID != "" || raised.Bed != "1" {
					t.Errorf("the board has %+v", onBoard)
				}
				if _, err := r.client.AcknowledgeAlert(r.ctx, raised.ID, monitorapi.Actor{DisplayName: "B", PermittedWardIDs: []string{"other"}}); !apperr.Forbidden.Is(err) {
					t.Errorf("another ward's acknowledgement gave %v", err)
				}
				must.Get(r.client.AcknowledgeAlert(r.ctx, raised.ID, nurseActor))
				r.restartMonitor()
				if kept := r.assertOpenAlerts(noPatientAlertSummary, unmonitoredAlertSummary)[0]; kept.ID != raised.ID || kept.AcknowledgedAt == 0 {
					t.Errorf("after a takeover the alert is %+v", kept)
				}
				r.sendValuesEvery30Seconds(7, newValue(vitals.HeartRate, 0))
				if reminded := r.assertOpenAlerts(noPatientAlertSummary, unmonitoredAlertSummary)[0]; reminded.AcknowledgedAt != 0 {
					t.Error("there was no reminder")
				}
				r.linkDevice(patient, "a", vitals.Now())
				r.waitForMonitorCacheSync()
				r.sendReadings(newHeartRateReading("a", 0))
				r.assertOpenAlerts("high Check patient")
			})
		})
	}
}

func TestOrphanedDevice_AlertEscalatesOnceAndEndsWhenDismissed(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		patient := r.admitPatient("Ash", "1", "a")
		r.advanceFakeTime(time.Second)
		r.displacePatient(patient)
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.assertOpenAlerts(unmonitoredAlertSummary)[0].ID, nurseActor))
		r.sendReject(newInvalidTimestampReject("a", 0))
		r.advanceFakeTime(130 * time.Second)
		if len(r.listEscalationsInNotifierQueue()) != 1 || r.listEscalationsInNotifierQueue()[0].DeviceID != "a" {
			t.Error("expected one escalation for device a")
		}
		if err := r.wardService.DismissOrphanedDevice(r.ctx, "other", "a"); !apperr.NotFound.Is(err) {
			t.Errorf("another ward's dismissal gave %v", err)
		}
		must.PanicOnError(r.wardService.DismissOrphanedDevice(r.ctx, icuWardID, "a"))
		r.waitForMonitorCacheSync()
		r.restartMonitor()
		r.sendReadings(newHeartRateReading("a", 0))
		r.assertOpenAlerts()
	})
}

func TestOrphanedDevice_IsNotCreatedByDischargeOrUnlink(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		discharged := r.admitPatient("Ash", "1", "a")
		unlinked := r.admitPatient("Bay", "2", "b")
		r.advanceFakeTime(time.Second)
		must.Get(r.wardService.Discharge(r.ctx, discharged, vitals.Now()))
		r.unlinkFirstDevice(unlinked)
		r.displacePatient(unlinked)
		r.sendReadings(newHeartRateReading("a", 0), newHeartRateReading("b", 0))
		r.assertOpenAlerts()
	})
}

func TestOrphanedDevice_BedFixedDeviceIsLinkedToNewOccupant(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		must.Get(r.wardService.AddWard(r.ctx, ward.Ward{ID: "fixed", Name: "Fixed", BedLabels: []string{"1"}, FixedDevices: []ward.FixedDevice{{BedLabel: "1", DeviceID: "a"}}}))
		place := ward.Location{WardID: "fixed", Bed: "1"}
		first := must.Get(r.wardService.RegisterPatient(r.ctx, ward.Demographics{MRN: "1", FamilyName: "Ash"}, place, vitals.Now()))
		r.advanceFakeTime(time.Second)
		r.displacePatient(first.ID)
		second := must.Get(r.wardService.RegisterPatient(r.ctx, ward.Demographics{MRN: "2", FamilyName: "Bay"}, place, vitals.Now()))
		r.waitForMonitorCacheSync()
		r.sendReadings(newHeartRateReading("a", 0))
		open := must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{}))
		if len(open) != 2 || open[0].PatientID != second.ID || open[1].PatientID != first.ID || open[1].Condition != alerts.Unmonitored {
			r.t.Errorf("the open alerts are %+v", open)
		}
	})
}
