package history

import (
	"cmp"
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// MaxTrendPoints is the most buckets that a trend can have for a measure.
	MaxTrendPoints = 10_000
	// maxSpanForSubHourBuckets is the longest span that gets buckets shorter than an hour, which require
	// decoding every reading.
	maxSpanForSubHourBuckets = 72 * hourMillis
)

// subHourBucketWidthsSeconds are the widths of bucket, in seconds, that divide an hour.
var subHourBucketWidthsSeconds = []vitals.Time{1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800}

// A Trend holds the bucketed statistics of each measure over a span.
type Trend struct {
	BucketWidthMillis int64               `json:"step_ms" doc:"The width of a bucket, in milliseconds."`
	BucketsByMeasure  map[string][]Bucket `json:"measures" doc:"By measure, oldest first. A bucket with no usable value is left out."`
}

// A Bucket holds the minimum, maximum, mean and count of one measure's usable values in one time
// interval of a Trend.
type Bucket struct {
	StartTime           vitals.Time `json:"time" doc:"The start of the bucket, or of the range if that is later."`
	Min                 float64     `json:"min"`
	Max                 float64     `json:"max"`
	Mean                float64     `json:"mean"`
	ValueCount          int         `json:"count"`
	OverlapsReadingHold bool        `json:"held,omitempty" doc:"The bucket overlaps a period whose readings may be another patient's."`
}

// MarkReadingHold sets OverlapsReadingHold on each bucket that overlaps period, during which the
// readings may be another patient's.
func (t Trend) MarkReadingHold(period vitals.Span) {
	for _, buckets := range t.BucketsByMeasure {
		for i := range buckets {
			b := &buckets[i]
			b.OverlapsReadingHold = b.OverlapsReadingHold || period.Overlaps(vitals.Span{From: b.StartTime, To: b.StartTime + vitals.Time(t.BucketWidthMillis)})
		}
	}
}

// ComputeTrend divides span into at most maxBucketCount buckets, and summarizes the readings of
// sources in each. The bucket width divides an hour or is a whole number of hours, and is always
// whole hours if span exceeds three days.
func (h *History) ComputeTrend(ctx context.Context, sources []DeviceSpan, span vitals.Span, maxBucketCount int) (Trend, error) {
	if maxBucketCount < 1 || maxBucketCount > MaxTrendPoints {
		return Trend{}, apperr.Invalid.New("points_out_of_range", "points must be from 1 to {max}", MaxTrendPoints)
	}
	span = span.Intersect(vitals.AllTime)
	origin, step := chooseBucketGrid(span, vitals.Time(maxBucketCount))
	hourly := step >= hourMillis

	type cell struct {
		measure string
		start   vitals.Time
	}
	cells := map[cell]*summaryAccumulator{}
	add := func(t vitals.Time, s store.MeasureSummary) {
		at := cell{s.Measure, origin + floorTime(t-origin, step)}
		sum := cells[at]
		if sum == nil {
			sum = &summaryAccumulator{}
			cells[at] = sum
		}
		sum.add(s)
	}
	err := h.forEachDeviceHour(ctx, readSelection{sources: sources, measurementSpan: span, summariesOnly: hourly}, func(d selectedDeviceHour) error {
		if all, ok := d.getSummaries(); ok && hourly && d.isFullySelected() && len(d.amendments) == 0 {
			for _, s := range all {
				if s.UsableValueCount > 0 {
					add(d.Hour, s)
				}
			}
			return nil
		}
		readings, err := h.loadReadings(ctx, d)
		for i := range readings {
			for _, v := range readings[i].Values {
				if v.IsUsable() {
					add(readings[i].Time, summarizeValue(v))
				}
			}
		}
		return err
	})
	if err != nil {
		return Trend{}, err
	}

	trend := Trend{BucketWidthMillis: int64(step), BucketsByMeasure: map[string][]Bucket{}}
	for at, t := range cells {
		bucket := Bucket{StartTime: max(at.start, span.From), Min: t.min, Max: t.max, Mean: t.computeMean(), ValueCount: t.count}
		trend.BucketsByMeasure[at.measure] = append(trend.BucketsByMeasure[at.measure], bucket)
	}
	for _, buckets := range trend.BucketsByMeasure {
		slices.SortFunc(buckets, func(a, b Bucket) int { return cmp.Compare(a.StartTime, b.StartTime) })
	}
	return trend, nil
}

// chooseBucketGrid returns the start of the first bucket, origin, and the smallest bucket width,
// step, with which at most maxBucketCount buckets cover span. step divides an hour, or is a whole
// number of hours.
func chooseBucketGrid(span vitals.Span, maxBucketCount vitals.Time) (origin, step vitals.Time) {
	for _, seconds := range subHourBucketWidthsSeconds {
		step = 1000 * seconds
		origin = floorTime(span.From, step)
		if span.To-span.From <= maxSpanForSubHourBuckets && span.To-origin <= maxBucketCount*step {
			return origin, step
		}
	}
	origin = floorTime(span.From, hourMillis)
	return origin, floorTime((span.To-origin-1)/maxBucketCount, hourMillis) + hourMillis
}

// A Threshold selects the usable values of Measure that are strictly above Value, or strictly below
// Value if Below is set. Values are rounded to display precision first, a measure includes its
// channels, and heart rate and pulse count as one measure.
type Threshold struct {
	Measure string
	Value   float64
	Below   bool

	// Decimals is the display precision of Measure, or nil for the precision in the built-in catalog.
	Decimals *int
}

func (t Threshold) isMoreExtreme(a, b float64) bool {
	if t.Below {
		return a < b
	}
	return a > b
}

func (t Threshold) isCrossedBySummary(s store.MeasureSummary) bool {
	isMeasure := s.Measure == t.Measure || vitals.TrimChannelSuffix(s.Measure) == t.Measure ||
		vitals.IsCardiacRate(s.Measure) && (t.Measure == vitals.HeartRate || t.Measure == vitals.Pulse)
	return s.UsableValueCount > 0 && isMeasure && (t.isMoreExtreme(t.roundForDisplay(s.Min), t.Value) || t.isMoreExtreme(t.roundForDisplay(s.Max), t.Value))
}

func (t Threshold) roundForDisplay(number float64) float64 {
	if t.Decimals == nil {
		return vitals.RoundForDisplay(t.Measure, number)
	}
	return (&vitals.MeasureDefinition{Decimals: *t.Decimals}).RoundForDisplay(number)
}

// A Breach summarizes the readings that cross a Threshold: the time of the first, the most extreme
// value, and their count, which is 0 if there are none.
type Breach struct {
	FirstReadingAt vitals.Time `json:"first"`
	WorstValue     float64     `json:"worst"`
	ReadingCount   int         `json:"count"`
}

// SummarizeBreaches returns a summary of the readings of sources within span that cross threshold.
// It skips, without decoding them, the hours whose summaries show no such value.
func (h *History) SummarizeBreaches(ctx context.Context, sources []DeviceSpan, span vitals.Span, threshold Threshold) (Breach, error) {
	var b Breach
	err := h.forEachDeviceHour(ctx, readSelection{sources: sources, measurementSpan: span, summariesOnly: true}, func(d selectedDeviceHour) error {
		if !d.mayHaveMatchingSummary(threshold.isCrossedBySummary) {
			return nil
		}
		readings, err := h.loadReadings(ctx, d)
		for i := range readings {
			b.addReading(&readings[i], threshold)
		}
		return err
	})
	if err != nil {
		return Breach{}, err
	}
	return b, nil
}

// addReading updates b's first time, worst value and count with reading r, if any usable value of r
// crosses threshold. A reading is counted once.
func (b *Breach) addReading(r *vitals.Reading, threshold Threshold) {
	isCounted := false
	for _, v := range r.Values {
		if !v.IsUsable() || !threshold.isCrossedBySummary(summarizeValue(v)) {
			continue
		}
		if b.ReadingCount == 0 || r.Time < b.FirstReadingAt {
			b.FirstReadingAt = r.Time
		}
		if b.ReadingCount == 0 || threshold.isMoreExtreme(v.Number, b.WorstValue) {
			b.WorstValue = v.Number
		}
		if !isCounted {
			isCounted = true
			b.ReadingCount++
		}
	}
}
