package alarmload

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const day = 24 * time.Hour

var (
	startTime = vitals.FromTime(time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC))
	// kathmandu has an offset that is not a whole or half hour.
	kathmandu = time.FixedZone("Asia/Kathmandu", (5*60+45)*60)
	firstWeek = vitals.Span{From: startTime, To: startTime.Add(7 * day)}
)

func newAlert(id, bed string, raisedAt vitals.Time) alerts.Alert {
	return alerts.Alert{
		ID: id, Revision: 1, PatientID: "p", WardID: "icu", Bed: bed, Condition: alerts.Breach, Priority: alerts.PriorityMedium, Measure: vitals.SpO2,
		Description:        alerts.Description{Code: "value_low", Message: "SpO2 low"},
		ConditionStartTime: raisedAt, RaisedAt: raisedAt, ResponseRecord: alerts.ResponseRecord{RaiseCount: 1, FirstRaisedAt: raisedAt},
	}
}

func saveRevisions(db store.Store, revisions ...alerts.Alert) {
	var bodies []json.RawMessage
	for _, a := range revisions {
		bodies = append(bodies, must.Get(json.Marshal(a)))
	}
	must.PanicOnError(alerts.NewService(db).SaveRevisions(context.Background(), bodies))
}

func buildICUReport(t *testing.T, db store.Store, span vitals.Span) Report {
	return must.Get(NewService(db, kathmandu).BuildReport(t.Context(), []string{"icu"}, span))
}

func skipThrottle(context.Context, time.Duration) error { return nil }

// generateRevisions returns the revisions of one alert, in order.
func generateRevisions(random *rand.Rand, id string) []alerts.Alert {
	a := newAlert(id, fmt.Sprint(random.IntN(3)), startTime+vitals.Time(random.Int64N((3*day).Milliseconds())))
	revisions := []alerts.Alert{a}
	for _, edit := range []func(){
		func() { a.Priority = alerts.PriorityHigh },
		func() { a.HasEscalated = true },
		func() { a.FirstAnsweredAt = a.FirstRaisedAt + vitals.Time(1+random.IntN(200_000)) },
		func() { a.WardID = "surgery" },
		func() { a.PatientID = "survivor" },
		func() { a.RaiseCount++ },
		func() {
			a.EndReason = []alerts.EndReason{alerts.EndReasonMerged, alerts.EndReasonReassigned}[random.IntN(2)]
		},
	} {
		if random.IntN(3) == 0 {
			edit()
			a.Revision++
			revisions = append(revisions, a)
		}
	}
	return revisions
}

func TestBuildReport_MatchesFinalRevisionsUnderRedeliveryAndConcurrency(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		random := rand.New(rand.NewPCG(1, 2))
		var queued, finalRevisions []alerts.Alert
		for i := range 80 {
			revisions := generateRevisions(random, fmt.Sprint("a", i))
			queued = slices.Concat(queued, revisions, revisions)
			finalRevisions = append(finalRevisions, revisions[len(revisions)-1])
		}
		random.Shuffle(len(queued), func(i, j int) { queued[i], queued[j] = queued[j], queued[i] })
		var writers sync.WaitGroup
		for share := range slices.Chunk(queued, len(queued)/2+1) {
			writers.Go(func() {
				for batch := range slices.Chunk(share, 60) {
					saveRevisions(db, batch...)
					must.Get(UpdateSummaries(t.Context(), db, 0, skipThrottle))
				}
			})
		}
		writers.Wait()

		spans := []vitals.Span{firstWeek}
		for range 12 { // each begins and ends exactly at an alert
			a, b := finalRevisions[random.IntN(80)].RaisedAt, finalRevisions[random.IntN(80)].RaisedAt
			spans = append(spans, vitals.Span{From: min(a, b), To: max(a, b)}, vitals.Span{From: a, To: a + 1})
		}
		for _, span := range spans {
			var expected Counts
			var highCount, bed0Count, answeredWithinMinuteCount int
			byHour := make([]int, 24)
			for _, a := range finalRevisions {
				if !span.Contains(a.RaisedAt) || a.EndReason == alerts.EndReasonMerged {
					continue
				}
				expected.AlertCount++
				expected.SoundingCount += a.RaiseCount
				expected.EscalatedCount += countIf(a.HasEscalated)
				highCount += countIf(a.Priority == alerts.PriorityHigh)
				bed0Count += countIf(a.Bed == "0")
				answeredWithinMinuteCount += countIf(a.FirstAnsweredAt != 0 && a.FirstAnsweredAt.Sub(a.RaisedAt) <= time.Minute)
				byHour[a.RaisedAt.ToTime().In(kathmandu).Hour()]++
			}
			report := buildICUReport(t, db, span)
			must.Equal(t, report.Counts, expected)
			must.Equal(t, report.ByHour, byHour)
			must.Equal(t, report.ByPriority[0].AlertCount, highCount)
			must.Equal(t, sumRows(report.ByCause, func(r CauseRow) int { return r.AlertCount }), expected.AlertCount)
			must.Equal(t, sumRows(report.ByDay, func(r DayRow) int { return r.AlertCount }), expected.AlertCount)
			must.Equal(t, sumRows(report.ByBed, func(r BedRow) int { return r.AlertCount * countIf(r.Bed == "0") }), bed0Count)
			must.Equal(t, sumRows(report.Answers.Buckets[:5], func(b AnswerBucket) int { return b.AlertCount }), answeredWithinMinuteCount)
		}
		surgery := must.Get(NewService(db, time.UTC).BuildReport(t.Context(), []string{"surgery"}, firstWeek))
		must.Equal(t, surgery.AlertCount, 0) // each alert first sounded before its transfer
	})
}

func countIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func sumRows[T any](rows []T, getCount func(T) int) (sum int) {
	for _, row := range rows {
		sum += getCount(row)
	}
	return sum
}

func TestBuildReport_CountsFormat1AlertsOnce(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		const alertCount = 210 // more than one page of the backfill
		var records []store.Record
		for i := range alertCount {
			raisedAt := startTime.Add(time.Duration(i) * time.Second)
			records = append(records, store.Record{
				Collection: "alerts", ID: fmt.Sprint("a", i), Keys: []string{store.BuildIndexKey("patient", "p", store.FormatTimeKeyPart(raisedAt))},
				Body: fmt.Appendf(nil, `{"id":"a%d","revision":2,"patient":"p","ward":"icu","bed":"1","condition":"silent","priority":"medium","message":"Device silent","from":%q,"raised":%[2]q,"acknowledged":%q,"escalated":%[3]q}`,
					i, raisedAt, raisedAt.Add(15*time.Second)),
			})
		}
		must.NoError(t, db.Commit(t.Context(), records))
		// One is revised, and one redelivered, before the backfill reaches them.
		revised := must.Get(alerts.NewService(db).GetStoredAlert(t.Context(), "a205"))
		revised.Revision++
		saveRevisions(db, revised, must.Get(alerts.NewService(db).GetStoredAlert(t.Context(), "a206")))

		must.Equal(t, must.Get(UpdateSummaries(t.Context(), db, 0, skipThrottle)), false)
		report := buildICUReport(t, db, firstWeek)
		expected := Counts{AlertCount: alertCount, SoundingCount: alertCount, EscalatedCount: alertCount}
		must.Equal(t, report.IsIncomplete, false)
		must.Equal(t, report.ByCause, []CauseRow{{Cause: alerts.Cause{Condition: alerts.DeviceSilent, Code: "silent", Message: "Device silent"}, Priority: alerts.PriorityMedium, Counts: expected}})
		must.Equal(t, report.Answers.MeanSeconds, 15)
	})
}

func TestBuildReport_CountsLostAlertOnce(t *testing.T) {
	db := storetest.OpenSQLite(t)
	a := newAlert("a", "1", startTime)
	saveRevisions(db, a)
	must.NoError(t, alerts.NewService(db).EndLostAlerts(t.Context(), startTime+1, nil))
	saveRevisions(db, a)
	must.Equal(t, buildICUReport(t, db, firstWeek).AlertCount, 1)
}

func TestBuildReport_TakesBedDaysFromStays(t *testing.T) {
	db := storetest.OpenSQLite(t)
	wards := ward.NewService(db)
	for _, id := range []string{"icu", "surgery"} {
		must.Get(wards.AddWard(t.Context(), ward.Ward{ID: id, Name: id}))
	}
	admit := func(mrn, bed string, after time.Duration) string {
		return must.Get(wards.RegisterPatient(t.Context(), ward.Demographics{MRN: mrn}, ward.Location{WardID: "icu", Bed: bed}, startTime.Add(after))).ID
	}
	must.Get(wards.Transfer(t.Context(), admit("a", "1", -5*day), ward.Location{WardID: "surgery", Bed: "1"}, startTime.Add(2*day)))
	survivor, duplicate := admit("b", "2", 4*day), admit("c", "3", 5*day)
	saveRevisions(db, newAlert("a", "1", startTime), newAlert("b", "2", startTime.Add(5*day)), newAlert("c", "2", startTime.Add(6*day)))
	must.Equal(t, buildICUReport(t, db, firstWeek).BedDays, 2+3+2)

	must.Get(wards.MergePatients(t.Context(), survivor, duplicate, startTime.Add(6*day)))
	report := buildICUReport(t, db, firstWeek)
	must.Equal(t, report.BedDays, 2+3)
	must.Equal(t, report.AlertsPerBedDay, 3.0/5)
	must.Equal(t, []string{report.ByBed[0].Bed, report.ByBed[1].Bed}, []string{"2", "1"})
	must.Equal(t, report.ByBed[1].AlertsPerBedDay, 0.5)
}

func TestBuildReport_OmitsDeviceTextAndBoundsCauses(t *testing.T) {
	db := storetest.OpenSQLite(t)
	var revisions []alerts.Alert
	for i := range maxCausesPerSummary + 5 {
		a := newAlert(fmt.Sprint("a", i), "1", startTime)
		a.Condition = alerts.DeviceAlarm
		a.Description = alerts.Description{Code: alerts.MessageCode(fmt.Sprint("code", i)), Message: "Check Mrs Okafor"}
		revisions = append(revisions, a)
	}
	saveRevisions(db, revisions...)
	report := buildICUReport(t, db, firstWeek)
	must.Equal(t, len(report.ByCause), maxCausesPerSummary+1)
	must.Equal(t, report.ByCause[0].Cause, otherCause)
	must.Equal(t, report.AlertCount, len(revisions))
	must.Equal(t, strings.Contains(fmt.Sprint(report), "Okafor"), false)
}

func TestBuildReport_RejectsLongPeriod(t *testing.T) {
	_, err := NewService(storetest.OpenSQLite(t), time.UTC).BuildReport(t.Context(), nil, vitals.Span{To: startTime})
	must.Equal(t, apperr.Invalid.Is(err), true)
}
