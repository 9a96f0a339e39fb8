package history

import (
	"slices"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestHistory_AmendmentsApplyToEveryKindOfRead(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		h, ctx := New(db), t.Context()
		newReading := func(at vitals.Time, pulse float64) vitals.Reading {
			return vitals.Reading{Device: "d", Time: at, ReceivedAt: at, Values: []vitals.Value{{Measure: vitals.Pulse, Number: pulse}}}
		}
		newAmendment := func(r vitals.Reading, isWithdrawal bool) amendment.Amendment {
			change := amendment.Change{IsWithdrawal: isWithdrawal, StatedValue: &r.Values[0].Number, ReceivedAt: r.Time + 1}
			return amendment.Amendment{ValueKey: amendment.NewValueKey(&r, vitals.Pulse), Changes: []amendment.Change{change}}
		}
		wrong, correction, withdrawn := newReading(testStartTime+hourMillis, 170), newReading(testStartTime+hourMillis, 70), newReading(testStartTime+3*hourMillis, 180)
		must.NoError(t, amendment.Save(ctx, db, []amendment.Amendment{newAmendment(correction, false)}))
		must.NoError(t, h.Append(ctx, []vitals.Reading{newReading(testStartTime, 60), correction, wrong, withdrawn}))
		must.NoError(t, amendment.Save(ctx, db, []amendment.Amendment{newAmendment(withdrawn, true)}))

		for range 2 { // before and after the hours have summaries
			for _, reverse := range []bool{false, true} {
				var current, superseded []float64
				for r, err := range h.IterateReadings(ctx, Query{DeviceSpans: newAllTimeDeviceSpans("d"), MeasurementSpan: vitals.AllTime, NewestFirst: reverse, IncludeWithdrawn: true}) {
					must.NoError(t, err)
					for _, v := range r.Values {
						current = append(current, v.Number)
					}
					for _, v := range r.ListSupersededValues() {
						superseded = append(superseded, v.Number)
					}
				}
				must.Equal(t, slices.Sorted(slices.Values(current)), []float64{60, 70})
				must.Equal(t, slices.Sorted(slices.Values(superseded)), []float64{170, 180})
			}
			must.Equal(t, len(must.Get(h.ReadPage(ctx, Query{DeviceSpans: newAllTimeDeviceSpans("d"), MeasurementSpan: vitals.AllTime})).Items), 2)
			trend := must.Get(h.ComputeTrend(ctx, newAllTimeDeviceSpans("d"), vitals.Span{From: testStartTime, To: testStartTime + 10*hourMillis}, 1))
			must.Equal(t, trend.BucketsByMeasure[vitals.Pulse], []Bucket{{StartTime: testStartTime, Min: 60, Max: 70, Mean: 65, ValueCount: 2}})
			must.Equal(t, must.Get(h.SummarizeBreaches(ctx, newAllTimeDeviceSpans("d"), vitals.AllTime, Threshold{Measure: vitals.Pulse, Value: 120})).ReadingCount, 0)
			must.Get(h.MergeHours(ctx, vitals.Forever, skipThrottling))
		}

		must.NoError(t, amendment.DeleteBefore(ctx, db, testStartTime+2*hourMillis))
		must.Equal(t, len(must.Get(amendment.List(ctx, db, "d", vitals.AllTime))), 1)
	})
}
