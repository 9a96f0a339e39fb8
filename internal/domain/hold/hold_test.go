package hold

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A holdFixture has two patients and a device "d". Times are in minutes after startTime.
type holdFixture struct {
	*Service
	t                            *testing.T
	startTime                    vitals.Time
	ashPatientID, birchPatientID string
}

func newFixture(t *testing.T, db store.Store) holdFixture {
	f := holdFixture{Service: NewService(db, history.New(db)), t: t, startTime: vitals.Now().Add(-10 * time.Hour).TruncateToHour()}
	must.Get(f.wardService.AddWard(t.Context(), ward.Ward{ID: "icu", Name: "ICU"}))
	f.ashPatientID = must.Get(f.wardService.RegisterPatient(t.Context(), ward.Demographics{MRN: "A1", FamilyName: "Ash"}, ward.Location{WardID: "icu"}, f.startTime)).ID
	f.birchPatientID = must.Get(f.wardService.RegisterPatient(t.Context(), ward.Demographics{MRN: "B1", FamilyName: "Birch"}, ward.Location{WardID: "icu"}, f.startTime)).ID
	return f
}

func (f holdFixture) getTimeAtMinute(minute int) vitals.Time {
	return f.startTime.Add(time.Duration(minute) * time.Minute)
}

func (f holdFixture) linkDeviceForMinutes(patientID string, fromMinute, toMinute int) ward.Link {
	return must.Get(f.wardService.LinkDevice(f.t.Context(), patientID, "d", vitals.Span{From: f.getTimeAtMinute(fromMinute), To: f.getTimeAtMinute(toMinute)}))
}

// storeReading stores a reading that was measured at minute and arrived at receivedMinute; the
// value equals minute. Unless mrn is "", a mismatch with that record number is saved first.
func (f holdFixture) storeReading(minute, receivedMinute int, mrn string) {
	if mrn != "" {
		must.PanicOnError(SavePatientMismatchHolds(f.t.Context(), f.db, []MRNMismatch{{DeviceID: "d", ReportedMRN: mrn, ReadingTimes: []vitals.Time{f.getTimeAtMinute(minute)}}}))
	}
	must.PanicOnError(f.readingHistory.Append(f.t.Context(), []vitals.Reading{{
		Device: "d", Time: f.getTimeAtMinute(minute), ReceivedAt: f.getTimeAtMinute(receivedMinute), Values: []vitals.Value{{Measure: vitals.Pulse, Number: float64(minute)}},
	}}))
}

// assertValuesAndConflicts checks that expected lists the values of patientID's readings that are
// not held, followed by the patient's conflicts.
func (f holdFixture) assertValuesAndConflicts(patientID, expected string) {
	f.t.Helper()
	ctx := f.t.Context()
	query := history.Query{MeasurementSpan: vitals.AllTime}
	for _, link := range must.Get(f.wardService.ListPatientLinks(ctx, patientID, vitals.AllTime)) {
		query.DeviceSpans = append(query.DeviceSpans, history.DeviceSpan{Device: link.DeviceID, Span: link.Span()})
	}
	var parts []string
	for r, err := range f.OmitHeldReadings(ctx, patientID, f.readingHistory.IterateReadings(ctx, query)) {
		must.NoError(f.t, err)
		parts = append(parts, fmt.Sprint(r.Values[0].Number))
	}
	for _, c := range must.Get(f.ListConflicts(ctx, patientID)) {
		parts = append(parts, fmt.Sprintf("%s:%.0f-%.0f", c.Reason, c.HeldFrom.Sub(f.startTime).Minutes(), c.HeldUntil.Sub(f.startTime).Minutes()))
	}
	must.Equal(f.t, strings.Join(parts, " "), expected)
}

func TestService_MismatchIsHeldUntilConfirmedOrReassigned(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		f, ctx := newFixture(t, db), t.Context()
		for minute, mrn := range map[int]string{10: "", 20: "unknown", 30: "A1", 55: "b1", 58: "", 65: "B1", 200: "B1"} {
			f.storeReading(minute, minute, mrn)
		}
		f.assertValuesAndConflicts(f.birchPatientID, "")
		link := f.linkDeviceForMinutes(f.ashPatientID, 0, 300) // the readings arrived before there was a link
		f.assertValuesAndConflicts(f.ashPatientID, "10 20 30 58 patient_mismatch:55-65 patient_mismatch:200-200")
		f.assertValuesAndConflicts(f.birchPatientID, "patient_mismatch:55-65 patient_mismatch:200-200")

		firstHour := vitals.Span{To: f.getTimeAtMinute(60)}
		must.NoError(t, f.ConfirmHeldReadings(ctx, f.ashPatientID, "d", firstHour))
		f.storeReading(55, 250, "B1") // resent
		f.storeReading(57, 250, "B1") // not seen by the person who confirmed
		f.assertValuesAndConflicts(f.ashPatientID, "10 20 30 55 58 patient_mismatch:57-65 patient_mismatch:200-200")
		if err := f.ConfirmHeldReadings(ctx, f.birchPatientID, "d", vitals.AllTime); !apperr.Conflict.Is(err) {
			t.Errorf("confirming for a patient who is not linked gave %v", err)
		}

		must.NoError(t, f.ConfirmHeldReadings(ctx, f.ashPatientID, "d", firstHour))
		must.NoError(t, observations.NewService(f.db, nil).CorrectLink(ctx, f.ashPatientID, link.ID, vitals.Span{From: f.getTimeAtMinute(65), To: vitals.Forever}, f.birchPatientID))
		f.assertValuesAndConflicts(f.ashPatientID, "10 20 30 55 57 58")
		f.assertValuesAndConflicts(f.birchPatientID, "65 200")
	})
}

func TestService_SlowClockHoldsOnlyReadingsReceivedAfterChange(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		f, ctx := newFixture(t, db), t.Context()
		link := f.linkDeviceForMinutes(f.ashPatientID, 0, 65)
		f.linkDeviceForMinutes(f.birchPatientID, 65, 300)
		for _, minute := range []int{40, 54, 56, 64, 66} {
			f.storeReading(minute, minute+10, "")
		}
		for _, patient := range []string{f.ashPatientID, f.birchPatientID, f.ashPatientID} {
			alert := alerts.Alert{Condition: alerts.PatientUncertain, PatientID: patient, DeviceID: "d", ConditionStartTime: f.getTimeAtMinute(55), ConditionEndTime: f.getTimeAtMinute(65)}
			must.NoError(t, SaveSlowClockHolds(ctx, db, []alerts.Alert{alert}))
		}
		f.assertValuesAndConflicts(f.ashPatientID, "40 54 slow_clock:56-65")
		f.assertValuesAndConflicts(f.birchPatientID, "66 slow_clock:56-65")

		must.NoError(t, observations.NewService(f.db, nil).CorrectLink(ctx, f.ashPatientID, link.ID, vitals.Span{From: f.getTimeAtMinute(56), To: f.getTimeAtMinute(65)}, f.birchPatientID))
		f.assertValuesAndConflicts(f.ashPatientID, "40 54")
		f.assertValuesAndConflicts(f.birchPatientID, "56 64 66")
	})
}

func TestDeleteBefore_KeepsLaterHolds(t *testing.T) {
	f := newFixture(t, storetest.OpenSQLite(t))
	f.linkDeviceForMinutes(f.ashPatientID, 0, 300)
	f.storeReading(10, 10, "B1")
	f.storeReading(200, 200, "B1")
	must.NoError(t, DeleteBefore(t.Context(), f.db, f.getTimeAtMinute(60)))
	f.assertValuesAndConflicts(f.birchPatientID, "patient_mismatch:200-200")
}
