package history

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// TestMain sets defaults for rapid's flags. Command-line flags override them, for a longer search.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "15", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// A referenceModel holds every copy of every reading, and answers queries by brute force.
type referenceModel []vitals.Reading

func (m referenceModel) read(sources []DeviceSpan, span vitals.Span) (selected []vitals.Reading) {
	for _, r := range vitals.SortAndDeduplicate(slices.Clone(m)) {
		if span.Contains(r.Time) && slices.ContainsFunc(sources, func(s DeviceSpan) bool {
			return s.Device == r.Device && s.Span.Contains(r.AttributionTime())
		}) {
			selected = append(selected, r)
		}
	}
	return selected
}

// The rapid generators for the model test. Generated times cluster around hour boundaries, where
// bugs are most likely.
var (
	timeGenerator = rapid.Custom(func(t *rapid.T) vitals.Time {
		hour := rapid.SampledFrom([]vitals.Time{0, 1, 2, 3, 20}).Draw(t, "hour")
		return testStartTime + hour*hourMillis + rapid.SampledFrom([]vitals.Time{0, 1, -1, 30_000, -30_000, 60_000, -60_000, 1_234_567}).Draw(t, "ms")
	})
	spanGenerator = rapid.OneOf(rapid.Just(vitals.AllTime), rapid.Custom(func(t *rapid.T) vitals.Span {
		a, b := timeGenerator.Draw(t, "a"), timeGenerator.Draw(t, "b")
		return vitals.Span{From: min(a, b), To: max(a, b)}
	}))
	receiptLagGenerator = rapid.SampledFrom([]vitals.Time{0, 40, -1, -45_000, -60_000, 5 * hourMillis})
	testMeasures        = []string{vitals.HeartRate, vitals.SpO2, vitals.Temperature}
)

// A modelComparisonFixture applies the same random operations to a History and a referenceModel,
// and compares their results.
type modelComparisonFixture struct {
	*History
	ctx               context.Context
	deviceIDGenerator *rapid.Generator[string]
	model             referenceModel
}

func (tr *modelComparisonFixture) appendRandomBatch(t *rapid.T) {
	batch := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) vitals.Reading {
		r := vitals.Reading{
			Device: tr.deviceIDGenerator.Draw(t, "device"), Time: timeGenerator.Draw(t, "time"),
			IsHubTimestamped: rapid.Bool().Draw(t, "hub"), Extra: rapid.SampledFrom([]string{"", `{"a":1}`}).Draw(t, "extra"),
		}
		held := rapid.IntRange(1, 7).Draw(t, "measures")
		for i, measure := range testMeasures {
			if n := rapid.IntRange(0, 5).Draw(t, "value"); held>>i&1 == 1 {
				r.Values = append(r.Values, vitals.Value{Measure: measure, Number: 1.5 * float64(n), IsNull: n == 0, IsDoubtful: n == 5})
			}
		}
		// If r is a duplicate of a reading in the model, make it an exact copy, so that the result
		// does not depend on which of two simultaneous copies the history keeps.
		if i := slices.IndexFunc(tr.model, func(old vitals.Reading) bool { return vitals.CompareReadings(old, r) == 0 }); i >= 0 {
			r = tr.model[i]
		}
		return r
	}), 1, 20).Draw(t, "batch")
	batch = vitals.SortAndDeduplicate(batch)
	if len(tr.model) > 0 {
		batch = append(batch, rapid.SliceOfN(rapid.SampledFrom(tr.model), 0, 8).Draw(t, "resent")...)
	}
	batch = rapid.Permutation(batch).Draw(t, "order")
	for i := range batch {
		batch[i].ReceivedAt = batch[i].Time + receiptLagGenerator.Draw(t, "lag")
	}
	must.NoError(t, tr.Append(tr.ctx, batch))
	tr.model = append(tr.model, batch...)
}

func (tr *modelComparisonFixture) mergeRandomHours(t *rapid.T) {
	_, err := tr.MergeHours(tr.ctx, rapid.OneOf(rapid.Just(vitals.Forever), timeGenerator).Draw(t, "ended"), skipThrottling)
	must.NoError(t, err)
}

func (tr *modelComparisonFixture) drawSources(t *rapid.T) []DeviceSpan {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) DeviceSpan {
		return DeviceSpan{Device: tr.deviceIDGenerator.Draw(t, "device"), Span: spanGenerator.Draw(t, "link")}
	}), 1, 4).Draw(t, "sources")
}

func (tr *modelComparisonFixture) assertPagesMatchModel(t *rapid.T) {
	q := Query{
		DeviceSpans: tr.drawSources(t), MeasurementSpan: spanGenerator.Draw(t, "span"),
		NewestFirst: rapid.Bool().Draw(t, "reverse"), Limit: rapid.IntRange(2, 30).Draw(t, "limit"),
	}
	var last *vitals.Reading
	for {
		expected := tr.model.read(q.DeviceSpans, q.MeasurementSpan)
		sign := 1
		if q.NewestFirst {
			slices.Reverse(expected)
			sign = -1
		}
		expected = slices.DeleteFunc(expected, func(r vitals.Reading) bool { return last != nil && sign*vitals.CompareReadings(r, *last) <= 0 })
		page, err := tr.ReadPage(tr.ctx, q)
		must.NoError(t, err)
		assertReadingsEqual(t, page.Items, expected[:min(len(expected), q.Limit)])
		must.Equal(t, page.NextCursor != "", len(expected) > q.Limit)
		if page.NextCursor == "" {
			return
		}
		q.PageCursor = page.NextCursor
		last = &page.Items[q.Limit-1]
		if rapid.IntRange(0, 9).Draw(t, "meanwhile") == 5 {
			tr.appendRandomBatch(t)
			tr.mergeRandomHours(t)
		}
	}
}

func (tr *modelComparisonFixture) assertTrendMatchesModel(t *rapid.T) {
	sources, points := tr.drawSources(t), rapid.SampledFrom([]int{1, 2, 7, 30, 500}).Draw(t, "points")
	span := spanGenerator.Draw(t, "span").Intersect(vitals.Span{From: testStartTime - 2*hourMillis, To: testStartTime + 22*hourMillis})
	got, err := tr.ComputeTrend(tr.ctx, sources, span, points)
	must.NoError(t, err)
	for _, measure := range testMeasures {
		left := tr.model.read(sources, span)
		origin := floorTime(span.From, min(vitals.Time(got.BucketWidthMillis), hourMillis))
		for _, b := range got.BucketsByMeasure[measure] {
			end := origin + floorTime(b.StartTime-origin, vitals.Time(got.BucketWidthMillis)) + vitals.Time(got.BucketWidthMillis)
			var numbers []float64
			var sum float64
			left = slices.DeleteFunc(left, func(r vitals.Reading) bool {
				v, ok := r.FindValue(measure)
				inside := ok && v.IsUsable() && b.StartTime <= r.Time && r.Time < end
				if inside {
					numbers, sum = append(numbers, v.Number), sum+v.Number
				}
				return inside
			})
			must.Equal(t, b.ValueCount, len(numbers))
			must.Equal(t, []float64{b.Min, b.Max}, []float64{slices.Min(numbers), slices.Max(numbers)})
			must.Equal(t, math.Abs(b.Mean-sum/float64(b.ValueCount)) < 1e-9, true)
		}
		must.Equal(t, slices.ContainsFunc(left, func(r vitals.Reading) bool { v, ok := r.FindValue(measure); return ok && v.IsUsable() }), false)
		must.Equal(t, slices.IsSortedFunc(got.BucketsByMeasure[measure], func(a, b Bucket) int { return cmp.Compare(a.StartTime, b.StartTime) }), true)
		must.Equal(t, len(got.BucketsByMeasure[measure]) <= points, true)
	}
}

func (tr *modelComparisonFixture) assertBreachMatchesModel(t *rapid.T) {
	sources, span := tr.drawSources(t), spanGenerator.Draw(t, "span")
	threshold := Threshold{
		Measure: rapid.SampledFrom(testMeasures).Draw(t, "measure"),
		Value:   1.5 * float64(rapid.IntRange(1, 4).Draw(t, "value")), Below: rapid.Bool().Draw(t, "below"),
	}
	var expected Breach
	var past []float64
	for _, r := range tr.model.read(sources, span) {
		v, ok := r.FindValue(threshold.Measure)
		if displayed := vitals.RoundForDisplay(v.Measure, v.Number); ok && v.IsUsable() && displayed != threshold.Value && (displayed < threshold.Value) == threshold.Below {
			past = append(past, v.Number)
			expected = Breach{FirstReadingAt: cmp.Or(expected.FirstReadingAt, r.Time), WorstValue: slices.Max(past), ReadingCount: len(past)}
			if threshold.Below {
				expected.WorstValue = slices.Min(past)
			}
		}
	}
	got, err := tr.SummarizeBreaches(tr.ctx, sources, span, threshold)
	must.NoError(t, err)
	must.Equal(t, got, expected)
}

func (tr *modelComparisonFixture) assertLatestReadingsMatchModel(t *rapid.T) {
	source := tr.drawSources(t)[0]
	now := timeGenerator.Draw(t, "now") + rapid.SampledFrom([]vitals.Time{0, 5 * hourMillis, 24 * hourMillis}).Draw(t, "later")
	day := tr.model.read([]DeviceSpan{source}, vitals.Span{From: now.Add(-24 * time.Hour), To: vitals.Forever})
	var expected []vitals.Reading
	for i, r := range day {
		if r.Time >= now.Add(-time.Hour) || slices.ContainsFunc(r.Values, func(v vitals.Value) bool {
			return v.IsUsable() && !slices.ContainsFunc(day[i+1:], func(later vitals.Reading) bool {
				newer, ok := later.FindValue(v.Measure)
				return ok && newer.IsUsable()
			})
		}) {
			expected = append(expected, r)
		}
	}
	got, err := tr.ReadLatestReadings(tr.ctx, source, now)
	must.NoError(t, err)
	assertReadingsEqual(t, got, expected)
}

func TestHistory_MatchesReferenceModel_Volume(t *testing.T) {
	testenv.SkipUnderRaceDetector(t)
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		ctx, trials := t.Context(), 0
		rapid.Check(t, func(t *rapid.T) {
			trials++
			tr := &modelComparisonFixture{History: New(db), ctx: ctx, deviceIDGenerator: rapid.SampledFrom([]string{fmt.Sprint("a", trials), fmt.Sprint("b", trials)})}
			tr.appendRandomBatch(t)
			t.Repeat(map[string]func(*rapid.T){
				"append": tr.appendRandomBatch, "merge": tr.mergeRandomHours, "page": tr.assertPagesMatchModel, "trend": tr.assertTrendMatchesModel, "breach": tr.assertBreachMatchesModel, "latest": tr.assertLatestReadingsMatchModel,
			})
		})
	})
}

func assertReadingsEqual(t must.TestingT, got, expected []vitals.Reading) {
	t.Helper()
	must.Equal(t, len(got), len(expected))
	for i := range got {
		must.Equal(t, got[i], expected[i])
	}
}
