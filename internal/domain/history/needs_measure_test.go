package history_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
)

func TestReadPage_SkipsOnlyHoursWithoutNeededMeasure(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		h, ctx := history.New(db), t.Context()
		var readings []vitals.Reading
		for hour, v := range []vitals.Value{
			{Measure: vitals.SpO2, Number: 97}, {Measure: vitals.HeartRate, Number: 70}, {Measure: vitals.SpO2, IsNull: true},
		} {
			at := vitals.FromTime(time.Date(2026, 1, 1, hour, 0, 0, 0, time.UTC))
			readings = append(readings, vitals.Reading{Device: "d", Time: at, ReceivedAt: at, Values: []vitals.Value{v}})
		}
		if err := h.Append(ctx, readings); err != nil {
			t.Fatal(err)
		}
		if _, err := h.MergeHours(ctx, vitals.Forever, func(context.Context, time.Duration) error { return nil }); err != nil {
			t.Fatal(err)
		}
		page, err := h.ReadPage(ctx, history.Query{
			DeviceSpans: []history.DeviceSpan{{Device: "d", Span: vitals.AllTime}}, MeasurementSpan: vitals.AllTime,
			NeedsMeasure: func(measure string) bool { return measure == vitals.SpO2 },
		})
		same := func(a, b vitals.Reading) bool { return vitals.CompareReadings(a, b) == 0 }
		if err != nil || !slices.EqualFunc(page.Items, []vitals.Reading{readings[0], readings[2]}, same) {
			t.Errorf("got %v, %v", page.Items, err)
		}
	})
}
