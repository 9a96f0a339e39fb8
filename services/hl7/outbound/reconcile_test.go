package outbound

import (
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// newSenderWithPatient returns a Sender, a patient whose bed has had the fixed device m1 for three
// hours, and the period from minute 50 to minute 70 of that stay.
func newSenderWithPatient(t *testing.T) (s *Sender, patientID string, period vitals.Span) {
	db := storetest.OpenSQLite(t)
	s = NewSender(SenderConfig{Site: hl7.Site{TimeZone: time.UTC}, ReportingInterval: time.Minute, DB: db, History: history.New(db), Log: slog.New(slog.DiscardHandler)})
	admittedAt := vitals.FromTime(time.Now().Add(-3 * time.Hour).Truncate(time.Minute))
	must.Get(s.wards.AddWard(t.Context(), ward.Ward{ID: "w", FixedDevices: []ward.FixedDevice{{BedLabel: "1", DeviceID: "m1"}}}))
	p := must.Get(s.wards.RegisterPatient(t.Context(), ward.Demographics{MRN: "P"}, ward.Location{WardID: "w", Bed: "1"}, admittedAt))
	return s, p.ID, vitals.Span{From: admittedAt.Add(50 * time.Minute), To: admittedAt.Add(70 * time.Minute)}
}

func TestReconcileDevice_QueuesIntervalsOnceOldestFirst(t *testing.T) {
	ctx := t.Context()
	s, _, period := newSenderWithPatient(t)
	var expected, got []string
	for minute := 50; minute < 70; minute++ {
		at := period.From.Add(time.Duration(minute-50) * time.Minute)
		rate := []vitals.Value{{Measure: vitals.HeartRate, Number: float64(minute)}}
		must.NoError(t, s.History.Append(ctx, []vitals.Reading{{Device: "m1", Time: at, ReceivedAt: at, Values: rate}}))
		expected = append(expected, strconv.Itoa(minute))
	}
	for range 2 {
		must.NoError(t, s.reconcileDeviceResults(ctx, "m1", period))
	}
	for _, m := range must.Get(hl7log.MessageCollection.Scan(ctx, s.DB, store.NewKeyRange("turn"))).Items {
		got = append(got, must.Get(er7.Parse([]byte(m.DecodedText))).FindSegment("OBX").Field(5).String())
	}
	if !slices.Equal(got, expected) {
		t.Errorf("the outbox holds %q, expected %q", got, expected)
	}
}

func TestSender_RetractsResultThatSlowClockHolds(t *testing.T) {
	ctx := t.Context()
	s, patient, period := newSenderWithPatient(t)
	must.Get(s.wards.Discharge(ctx, patient, period.To))
	must.NoError(t, s.History.Append(ctx, []vitals.Reading{{
		Device: "m1", Time: period.From, ReceivedAt: period.To, Values: []vitals.Value{{Measure: vitals.HeartRate, Number: 140}},
	}}))
	expectStatuses := func(expected ...string) {
		t.Helper()
		must.Get(s.processExportRevisions(ctx))
		var statuses []string
		for _, m := range must.Get(hl7log.MessageCollection.Scan(ctx, s.DB, store.NewKeyRange("turn"))).Items {
			statuses = append(statuses, must.Get(er7.Parse([]byte(m.DecodedText))).FindSegment("OBX").Field(11).String())
		}
		must.Equal(t, statuses, expected)
	}

	must.NoError(t, store.RunTransaction(ctx, s.DB, func(tx *store.Tx) error {
		exportlog.ExtendExportedSpan(tx, vitals.Span{From: period.From, To: period.From}, period.To)
		return nil
	}))
	expectStatuses("R")
	alert := alerts.Alert{Condition: alerts.PatientUncertain, PatientID: patient, DeviceID: "m1", ConditionStartTime: period.From, ConditionEndTime: period.To}
	must.NoError(t, hold.SaveSlowClockHolds(ctx, s.DB, []alerts.Alert{alert}))
	expectStatuses("R", "W")
	must.NoError(t, s.readingHolds.ConfirmHeldReadings(ctx, patient, "m1", vitals.AllTime))
	expectStatuses("R", "W", "R")
}
