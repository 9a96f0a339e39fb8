package monitor

import (
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// sendReadingWithOtherMRN publishes reading as if its message named the patient with mrn instead of
// the linked patient, and returns the resulting mismatch.
func (r *monitorFixture) sendReadingWithOtherMRN(reading vitals.Reading, mrn string) []hold.MRNMismatch {
	mismatch := hold.MRNMismatch{DeviceID: reading.Device, ReportedMRN: mrn, ReadingTimes: []vitals.Time{reading.AttributionTime()}}
	message := envelope.Envelope{Readings: []vitals.Reading{reading}}
	for _, likely := range r.monitor.Census.FindPatientsByMRN(mrn) {
		message.Entries = append(message.Entries, envelope.NewEntry(hold.MonitorQueueEntryKind, mismatch.BuildHolds(likely.ID)[0]))
	}
	r.publishEnvelope(message)
	r.advanceFakeTime(time.Second)
	return []hold.MRNMismatch{mismatch}
}

func newAmendment(reading vitals.Reading, isWithdrawal bool) amendment.Amendment {
	value := reading.Values[0]
	change := amendment.Change{IsWithdrawal: isWithdrawal, StatedValue: &value.Number, SentAt: vitals.Now(), ReceivedAt: vitals.Now()}
	return amendment.Amendment{ValueKey: amendment.NewValueKey(&reading, value.Measure), Changes: []amendment.Change{change}}
}

// sendAmendment publishes the amendment a and replacementReadings in one envelope, and advances
// fake time by one second.
func (r *monitorFixture) sendAmendment(a amendment.Amendment, replacementReadings ...vitals.Reading) {
	r.publishEnvelope(envelope.Envelope{Readings: replacementReadings, Entries: []envelope.Entry{envelope.NewEntry(amendment.QueueEntryKind, a)}})
	r.advanceFakeTime(time.Second)
}

func TestMismatch_AlertsBothPatientsUntilResolved(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		holds := hold.NewService(r.db, history.New(r.db))
		ash, birch := r.admitPatient("Ash", "1", "d"), r.admitPatient("Birch", "2")

		// The hold reaches the monitor only through the queue. No writer stores it, as when the
		// store is down.
		mismatches := r.sendReadingWithOtherMRN(newHeartRateReading("d", 0), "MRN-Birch")
		r.assertTileSummary("1", "heart_rate=0 high:breach medium:patient_mismatch")
		r.assertTileSummary("2", "medium:patient_mismatch")
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("2").Alerts[0].ID, nurseActor))
		r.restartMonitor()
		r.advanceFakeTime(2 * time.Second)
		r.assertTileSummary("2", "medium:patient_mismatch")

		must.PanicOnError(hold.SavePatientMismatchHolds(r.ctx, r.db, mismatches))
		must.PanicOnError(holds.ConfirmHeldReadings(r.ctx, ash, "d", vitals.AllTime))
		r.waitForMonitorCacheSync()
		r.assertTileSummary("1", "heart_rate=0 high:breach")
		r.assertTileSummary("2", "")

		from := mismatches[0].ReadingTimes[0] + 1
		must.PanicOnError(hold.SavePatientMismatchHolds(r.ctx, r.db, r.sendReadingWithOtherMRN(newHeartRateReading("d", 0), "MRN-Birch")))
		r.assertTileSummary("2", "medium:patient_mismatch")
		must.PanicOnError(r.correctLink(ash, r.getFirstLinkID(ash), vitals.Span{From: from, To: vitals.Forever}, birch))
		r.waitForMonitorCacheSync()
		r.assertTileSummary("1", "heart_rate=0 high:breach")
		r.assertTileSummary("2", "heart_rate=0 high:breach")
	})
}

func TestMismatch_MRNOfDischargedPatientAlertsOnceStored(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		must.Get(r.wardService.Discharge(r.ctx, r.admitPatient("Ash", "1"), vitals.Now()))
		r.admitPatient("Birch", "1", "d")
		must.PanicOnError(hold.SavePatientMismatchHolds(r.ctx, r.db, r.sendReadingWithOtherMRN(newHeartRateReading("d", 70), "MRN-Ash")))
		r.waitForMonitorCacheSync()
		r.assertTileSummary("1", "heart_rate=70 medium:patient_mismatch")
	})
}

func TestSlowClock_FlagsDischargedPatientBeforeDeviceIsLinkedAgain(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1")
		r.linkDevice(ash, "d", vitals.Now().Add(-time.Hour))
		discharged := vitals.Now()
		must.Get(r.wardService.Discharge(r.ctx, ash, discharged))
		r.waitForMonitorCacheSync()
		for i := range 6 {
			r.sendReadings(newSingleValueReading("d", vitals.HeartRate, float64(70+i), 10*time.Minute))
			r.advanceFakeTime(10 * time.Second)
		}
		stored := r.loadAlertHistory(ash)
		if len(stored) != 1 || stored[0].Condition != alerts.PatientUncertain || stored[0].ConditionEndTime != discharged {
			t.Fatalf("expected one owner_uncertain alert that ends at the discharge, got %+v", stored)
		}
	})
}

func TestAmendment_ReplacesValueAndEndsItsAlert(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		ash := r.admitPatient("Ash", "1", "d")
		screen := r.openFakeDashboard()
		earlier := newSingleValueReading("d", vitals.Temperature, 37, 0)
		r.sendReadings(earlier)
		wrong := newSingleValueReading("d", vitals.Temperature, 39.8, 0)
		r.sendReadings(wrong)
		r.assertTileSummary("1", "temperature=39.8 medium:breach")

		correction := newSingleValueReading("d", vitals.Temperature, 35.9, vitals.Now().Sub(wrong.Time))
		replacement := newAmendment(correction, false)
		r.sendAmendment(replacement, correction)
		r.sendReadings(wrong)
		r.assertTileSummary("1", "temperature=35.9")
		must.Equal(t, r.getTile("1").NEWS2.TotalPoints, 1)
		r.assertDashboardMatchesSnapshot(screen)
		must.Equal(t, r.loadAlertHistory(ash)[0].EndReason, alerts.EndReasonValueWithdrawn)

		withdrawal := newAmendment(correction, true)
		r.sendAmendment(withdrawal)
		r.assertTileSummary("1", "temperature=37")
		must.Equal(t, r.getTile("1").NEWS2.TotalPoints, 0)
		r.assertDashboardMatchesSnapshot(screen)

		must.PanicOnError(amendment.Save(r.ctx, r.db, []amendment.Amendment{withdrawal, replacement}))
		must.PanicOnError(history.New(r.db).Append(r.ctx, []vitals.Reading{earlier, wrong, correction}))
		r.restartMonitor()
		r.sendReadings(wrong, correction)
		r.assertTileSummary("1", "temperature=37")
	})
}

func TestAmendment_AppliesWhenReceivedEarlyOrOnlyStored(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		first := newSingleValueReading("d", vitals.Temperature, 39.8, 0)
		r.sendAmendment(newAmendment(first, true))
		r.sendReadings(first)
		r.assertTileSummary("1", "")

		// The second amendment is only stored and not published, as if the monitor queue had
		// dropped it.
		second := newSingleValueReading("d", vitals.Temperature, 39.9, 0)
		r.sendReadings(second)
		r.assertTileSummary("1", "temperature=39.9 medium:breach")
		must.PanicOnError(amendment.Save(r.ctx, r.db, []amendment.Amendment{newAmendment(second, true)}))
		r.waitForMonitorCacheSync()
		r.assertTileSummary("1", "")
	})
}

func TestAmendment_KeepsAlertThatOtherValuesSupport(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		withdrawn := newHeartRateReading("d", 0)
		r.sendReadings(withdrawn)
		r.sendReadings(newHeartRateReading("d", 20))
		r.sendAmendment(newAmendment(withdrawn, true))
		r.assertTileSummary("1", "heart_rate=20 high:breach")
		must.Equal(t, *r.getTile("1").Alerts[0].Value, 20)

		arterial := newSingleValueReading("d", vitals.Systolic, 40, 0)
		arterial.Extra = `{"pressure_source":"arterial"}`
		cuff := newSingleValueReading("d", vitals.Systolic, 120, 0)
		r.sendReadings(arterial)
		r.sendAmendment(newAmendment(cuff, false), cuff)
		if !slices.ContainsFunc(r.getTile("1").Alerts, func(a alerts.Alert) bool { return a.Measure == vitals.ArterialSystolic }) {
			t.Error("correcting the cuff pressure ended the alert on the arterial pressure")
		}
	})
}

func TestAmendment_WithdrawingNormalValueRaisesAlertAgain(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.sendReadings(newSingleValueReading("d", vitals.Temperature, 39.8, 0))
		normal := newSingleValueReading("d", vitals.Temperature, 36.8, 0)
		r.sendReadings(normal)
		r.advanceFakeTime(35 * time.Second)
		r.assertTileSummary("1", "temperature=36.8")
		r.sendAmendment(newAmendment(normal, true))
		r.assertTileSummary("1", "temperature=39.8 medium:breach")
	})
}
