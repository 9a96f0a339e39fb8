package devicealarms

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const testStartTime vitals.Time = 1798884000000

func getTestTime(second int) vitals.Time {
	return testStartTime.Add(time.Duration(second) * time.Second)
}

// newListReport returns the complete list of codes, reported on time at second.
func newListReport(second int, codes ...string) Report {
	r := Report{DeviceID: "m1", Time: getTestTime(second), ReceivedAt: getTestTime(second), IsCompleteList: true}
	for _, code := range codes {
		r.Alarms = append(r.Alarms, NewAlarm(code, "", "", ""))
	}
	return r
}

func TestApply_NewestListDecidesActiveAlarmsInAnyOrder(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var reports []Report
		for second := range 12 {
			reports = append(reports, newListReport(second, slices.DeleteFunc([]string{"a", "b"}, func(string) bool { return random.IntN(2) == 0 })...))
		}
		newest := reports[len(reports)-1]
		reports = append(reports, reports[:random.IntN(len(reports))]...)
		random.Shuffle(len(reports), func(i, j int) { reports[i], reports[j] = reports[j], reports[i] })
		var log Log
		for index, r := range reports {
			r.ReceivedAt = getTestTime(20 + index)
			log.Apply(r, 0)
		}
		var active []Alarm
		for _, o := range log.Occurrences {
			if o.IsActive() {
				active = append(active, o.Alarm)
			}
		}
		if active, _ = NormalizeList(active); !slices.Equal(active, newest.Alarms) {
			t.Fatalf("seed %d: %v are active, expected %v", seed, active, newest.Alarms)
		}
	}
}

func TestApply_BacklogAfterNewestListGivesExactPeriods(t *testing.T) {
	var log Log
	for _, r := range []Report{newListReport(9, "a"), newListReport(1, "a"), newListReport(2, "a"), newListReport(3), newListReport(5, "a"), newListReport(6), newListReport(2, "a")} {
		r.ReceivedAt = getTestTime(9)
		log.Apply(r, 0)
	}
	var got []vitals.Span
	for _, o := range log.Occurrences {
		got = append(got, o.GetSpan())
	}
	expected := []vitals.Span{{From: getTestTime(1), To: getTestTime(3)}, {From: getTestTime(5), To: getTestTime(6)}, {From: getTestTime(9), To: vitals.Forever}}
	if !slices.Equal(got, expected) {
		t.Errorf("the alarm spans %v, expected %v", got, expected)
	}
}

func TestApply_EventsMatchByIDOrCodeInAnyOrder(t *testing.T) {
	newEvent := func(second int, a Alarm) Report {
		return Report{Time: getTestTime(second), ReceivedAt: getTestTime(30), Alarms: []Alarm{a}}
	}
	start := newEvent(1, Alarm{Code: "asystole", Source: "147842", EventID: "1", Priority: PriorityHigh})
	endByID := newEvent(5, Alarm{Code: "other", EventID: "1", IsFollowUp: true, HasEnded: true})
	endByCode := newEvent(5, Alarm{Code: "asystole", Source: "147842", EventID: "2", HasEnded: true})
	for name, reports := range map[string][]Report{"by id": {start, endByID, start}, "by code": {start, endByCode}, "end first": {endByCode, start}, "end first, by id": {endByID, start}} {
		var log Log
		for _, r := range reports {
			log.Apply(r, 0)
		}
		if got := log.Occurrences[0].GetSpan(); got != (vitals.Span{From: getTestTime(1), To: getTestTime(5)}) {
			t.Errorf("%s: the alarm spans %v", name, got)
		}
		log.Prune(getTestTime(30).Add(OccurrenceRetention))
		if log.Apply(start, 0); len(log.Occurrences) != 1 || log.Occurrences[0].IsActive() {
			t.Errorf("%s: a start that was resent after pruning is active", name)
		}
	}
}

func TestSave_StoresChangesAndNotRepeats(t *testing.T) {
	db := storetest.OpenSQLite(t)
	var reports []Report
	for second := range 200 {
		reports = append(reports, newListReport(second))
		if second >= 10 && second < 100 {
			reports[second] = newListReport(second, "asystole")
		}
		reports[second].IsRoutineRepeat = second != 150
	}
	for range 2 { // the second pass is a redelivery of the first batch
		must.NoError(t, Save(t.Context(), db, reports[:20]))
	}
	for batch := range slices.Chunk(reports[20:], 3) {
		must.NoError(t, Save(t.Context(), db, batch))
	}
	listSeconds := func() (seconds []float64) {
		for _, r := range must.Get(ListReceivedSince(t.Context(), db, "m1", 0)) {
			seconds = append(seconds, r.Time.Sub(testStartTime).Seconds())
		}
		return seconds
	}
	if got := fmt.Sprint(listSeconds()); got != "[0 10 70 100 150]" {
		t.Errorf("the reports of seconds %s are stored, expected the changes, one repeat a minute and the unmarked list", got)
	}
	must.NoError(t, DeleteBefore(t.Context(), db, getTestTime(71)))
	if got := fmt.Sprint(listSeconds()); got != "[100 150]" {
		t.Errorf("after DeleteBefore, the reports of seconds %s are stored", got)
	}
}
