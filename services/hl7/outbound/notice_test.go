package outbound

import (
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestProcessExportRevisions_ParksNoticeForExpiredCorrection(t *testing.T) {
	db, ctx := storetest.OpenSQLite(t), t.Context()
	s := NewSender(SenderConfig{ReportingInterval: time.Minute, DB: db, History: history.New(db), Log: testenv.NewLogger(t)})
	getDay := func(age int) vitals.Time { return vitals.Now().Add(-time.Duration(age) * 24 * time.Hour) }
	must.Get(s.wards.AddWard(ctx, ward.Ward{ID: "w"}))
	patient := must.Get(s.wards.RegisterPatient(ctx, ward.Demographics{MRN: "A1", FamilyName: "Ash"}, ward.Location{WardID: "w"}, getDay(90))).ID
	must.Get(s.wards.LinkDevice(ctx, patient, "m1", vitals.Span{From: getDay(90), To: vitals.Forever}))
	horizon := vitals.Span{From: getDay(60), To: vitals.Now()}
	must.NoError(t, store.RunTransaction(ctx, db, func(tx *store.Tx) error { exportlog.ExtendExportedSpan(tx, horizon, horizon.To); return nil }))

	// Only the correction of 40-day-old readings parks a notice: no results were sent 80 days ago,
	// and the results of 10 days ago can still be retracted.
	for _, c := range []struct{ age, expectedCount int }{{80, 0}, {10, 0}, {40, 1}} {
		span := vitals.Span{From: getDay(c.age), To: getDay(c.age).Add(time.Hour)}
		link := must.Get(s.wards.ListDeviceLinks(ctx, "m1", span))[0]
		must.NoError(t, observations.NewService(db, nil).CorrectLink(ctx, patient, link.ID, span, ""))
		must.Get(s.processExportRevisions(ctx))
		must.Equal(t, must.Get(hl7log.CountParkedOutgoingMessages(ctx, db)), c.expectedCount)
	}
	notice := must.Get(hl7log.MessageCollection.List(ctx, db, "", 0)).Items[0]
	if !strings.Contains(notice.StateReason, `device "m1" from `+getDay(40).String()[:7]) {
		t.Errorf("the reason %q does not give the device and period", notice.StateReason)
	}
	if _, err := hl7log.NewMessageService(db, nil).RetryMessage(ctx, notice.ID); !apperr.Conflict.Is(err) {
		t.Errorf("a retry gave %v, expected a conflict", err)
	}
}
