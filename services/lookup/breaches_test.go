package lookup

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestFindBreaches_IncludesPulseAndReadingsLinkedBeforeAdmission(t *testing.T) {
	t.Parallel()
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		ctx, h := t.Context(), newLookupFixture(t, db, openEmbeddedBroker(t))
		startWorker(t, Config{Broker: h.broker, Store: db})
		start := vitals.Now().Add(-48 * time.Hour).TruncateToHour()
		toTime := func(hour int) vitals.Time { return start.Add(time.Duration(hour) * time.Hour) }

		// The patient is on ward ash until hour 2, and is admitted to the queried ward, icu, at
		// hour 6.
		patient := h.admitPatient("claimed", "claimed", ward.Location{WardID: "ash"}, toTime(0))
		must.Get(h.LinkDevice(ctx, patient, "m1", vitals.Span{From: toTime(0), To: vitals.Forever}))
		must.Get(h.Discharge(ctx, patient, toTime(2)))
		must.Get(h.Admit(ctx, patient, ward.Location{WardID: "icu", Bed: "1"}, toTime(6)))
		must.Get(h.LinkDevice(ctx, patient, "m1", vitals.Span{From: toTime(4), To: vitals.Forever}))
		h.admitPatient("later", "later", ward.Location{WardID: "icu", Bed: "2"}, toTime(20))

		readings := history.New(db)
		for hour, values := range map[int][]vitals.Value{
			1: {{Measure: vitals.HeartRate, Number: 190}},
			3: {{Measure: vitals.HeartRate, Number: 191}},
			4: {{Measure: vitals.HeartRate, Number: 130}},
			5: {{Measure: vitals.HeartRate, Number: 120.4}}, // displayed as 120
			7: {{Measure: vitals.Pulse, Number: 150}},
			8: {{Measure: vitals.HeartRate, Number: 140}, {Measure: vitals.Pulse, Number: 141}},
		} {
			must.NoError(t, readings.Append(ctx, []vitals.Reading{{Device: "m1", Time: toTime(hour), ReceivedAt: toTime(hour), Values: values}}))
		}
		must.Get(readings.MergeHours(ctx, vitals.Forever, func(context.Context, time.Duration) error { return nil }))

		for _, c := range []struct {
			measure  string
			above    float64
			toHour   int
			expected string
		}{
			{vitals.HeartRate, 120, 10, "bed 1 from hour 4: 3 readings, worst 150"},
			{vitals.Pulse, 120, 10, "bed 1 from hour 4: 3 readings, worst 150"},
			{vitals.HeartRate, 120, 5, "bed 1 from hour 4: 1 readings, worst 130"},
		} {
			threshold := history.Threshold{Measure: c.measure, Value: c.above}
			answer := must.Get(h.FindBreaches(ctx, lookupapi.BreachQuery{WardID: "icu", StartTime: start, EndTime: toTime(c.toHour), AccessScope: allWardsScope, Threshold: threshold}))
			actual := ""
			for _, f := range answer.PatientBreaches {
				actual += fmt.Sprintf("bed %s from hour %v: %d readings, worst %v", f.BedAtFirstBreach, f.FirstReadingAt.Sub(start).Hours(), f.ReadingCount, f.WorstValue)
			}
			must.Equal(t, actual, c.expected)
			must.Equal(t, answer.SearchedPatientCount, 1)
		}
	})
}
