package wavehistory

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// maxOverviewBuckets limits the total number of buckets in an overview, over all its signals.
const maxOverviewBuckets = 1 << 20

// An OverviewRun holds the smallest and largest sample of each of a series of adjacent buckets. Its
// Rate is in buckets a second, and Start is the start of the first bucket.
type OverviewRun struct {
	Device string
	waveform.Signal
	Start          waveform.Time
	Minima, Maxima []int32
	IsOnHold       bool
}

// An Overview is the result of ReadOverview.
type Overview struct {
	Runs       []OverviewRun // oldest first
	PatientIDs []string      // the patients whose samples are in Runs
}

// ReadOverview divides q.Span into at most maxPoints buckets, and returns each signal's extremes in
// those that have samples. A signal with at most one sample a bucket is returned at its own rate.
func (s *Service) ReadOverview(ctx context.Context, sources []Source, q Query, maxPoints int) (Overview, error) {
	b := newOverviewBuilder(q.Span, maxPoints)
	for _, reader := range s.newSourceReaders(sources, q, 0) {
		if b.interval%waveblock.SummaryInterval == 0 {
			reader.nextQuery.SummariesOnly = true
			reader.nextQuery.Limit = summariesPerQuery
		}
		for {
			windowStart, err := reader.peekWindowStart(ctx)
			if err != nil {
				return Overview{}, err
			}
			if windowStart == vitals.Forever {
				break
			}
			if err := cmp.Or(b.addWindow(ctx, reader, reader.takeWindow()), ctx.Err()); err != nil {
				return Overview{}, err
			}
			if b.bucketCount > maxOverviewBuckets {
				return Overview{}, errTooManySamples
			}
		}
	}
	return b.buildOverview(), nil
}

type traceKey struct {
	seriesGroup
	signal waveform.Signal
}

// An overviewBuilder collects extremes in buckets of interval milliseconds, the first of which
// starts at origin.
type overviewBuilder struct {
	origin, interval vitals.Time
	bucketsByTrace   map[traceKey][]waveblock.Extremes
	sparseSeries     map[seriesGroup][]waveblock.Series // those with at most one sample a bucket
	bucketCount      int
}

// newOverviewBuilder aligns buckets with the stored summaries if they are at least as long as those.
func newOverviewBuilder(span vitals.Span, maxPoints int) *overviewBuilder {
	divideRoundingUp := func(dividend, divisor vitals.Time) vitals.Time { return (dividend + divisor - 1) / divisor }
	b := &overviewBuilder{origin: max(span.From, 0), bucketsByTrace: map[traceKey][]waveblock.Extremes{}, sparseSeries: map[seriesGroup][]waveblock.Series{}}
	b.interval = max(1, divideRoundingUp(span.To-b.origin, vitals.Time(maxPoints)))
	if b.interval >= waveblock.SummaryInterval {
		b.origin -= b.origin % waveblock.SummaryInterval
		b.interval = divideRoundingUp(span.To-b.origin, vitals.Time(maxPoints)*waveblock.SummaryInterval) * waveblock.SummaryInterval
	}
	return b
}

func (b *overviewBuilder) isSparse(signal waveform.Signal) bool {
	return signal.Rate*float64(b.interval) <= 1000
}

// addWindow adds the samples of blocks, which are one window's. It uses their summaries if every
// sample in the window is selected and none is held, and otherwise decodes them.
func (b *overviewBuilder) addWindow(ctx context.Context, reader *sourceReader, blocks []store.WaveformBlock) error {
	if !reader.nextQuery.SummariesOnly {
		return reader.decodeWindow(blocks, b.addSeries)
	}
	window := blocks[0].WaveformWindow
	sampleTimes := vitals.Span{From: window.WindowStart, To: window.WindowStart + waveblock.WindowDuration}
	attribution := getAttributionSpan(window.WindowStart)
	if reader.query.Span.Intersect(sampleTimes) == sampleTimes && reader.Span.Intersect(attribution) == attribution &&
		!slices.ContainsFunc(reader.heldSpans, func(held hold.HeldSpan) bool { return held.Overlaps(attribution) }) {
		if isComplete, err := b.addSummaries(reader, blocks); isComplete || err != nil {
			return err
		}
	}
	if slices.ContainsFunc(blocks, func(block store.WaveformBlock) bool { return block.IsMerged }) {
		var err error
		if blocks, err = readWindow(ctx, reader.service.db, window); err != nil {
			return convertDecodeError(window, err)
		}
	}
	return reader.decodeWindow(blocks, b.addSeries)
}

// addSummaries adds the summaries of blocks. isComplete is false if the window must also be decoded,
// because it has an unmerged block or a sparse signal. Adding the same samples twice is harmless.
func (b *overviewBuilder) addSummaries(reader *sourceReader, blocks []store.WaveformBlock) (isComplete bool, err error) {
	isComplete = true
	for _, block := range blocks {
		if !block.IsMerged {
			return false, nil
		}
		err := waveblock.DecodeSummary(waveblock.Key(block.WaveformWindow), block.Summary, func(signal waveform.Signal, all []waveblock.Extremes) {
			switch names := reader.query.SignalNames; {
			case len(names) > 0 && !slices.Contains(names, signal.Name):
			case b.isSparse(signal):
				isComplete = false
			default:
				b.addExtremes(traceKey{seriesGroup{device: reader.Device, patientID: reader.PatientID}, signal}, all)
			}
		})
		if err != nil {
			return false, convertDecodeError(block.WaveformWindow, err)
		}
	}
	return isComplete, nil
}

func (b *overviewBuilder) addSeries(group seriesGroup, series waveblock.Series) {
	if b.isSparse(series.Signal) {
		b.sparseSeries[group] = append(b.sparseSeries[group], series)
		b.bucketCount += len(series.Samples)
		return
	}
	b.addExtremes(traceKey{group, series.Signal}, waveblock.ComputeExtremes(series.Segment, b.origin, b.interval))
}

func (b *overviewBuilder) addExtremes(key traceKey, all []waveblock.Extremes) {
	buckets := b.bucketsByTrace[key]
	for _, extremes := range all {
		extremes.Start -= (extremes.Start - b.origin) % b.interval
		index, exists := slices.BinarySearchFunc(buckets, extremes.Start, func(bucket waveblock.Extremes, start vitals.Time) int { return cmp.Compare(bucket.Start, start) })
		if !exists {
			buckets = slices.Insert(buckets, index, extremes)
			b.bucketCount++
		}
		buckets[index].Min = min(buckets[index].Min, extremes.Min)
		buckets[index].Max = max(buckets[index].Max, extremes.Max)
	}
	b.bucketsByTrace[key] = buckets
}

func (b *overviewBuilder) buildOverview() (overview Overview) {
	for group, allSeries := range b.sparseSeries {
		overview.PatientIDs = appendPatientID(overview.PatientIDs, group.patientID)
		for _, s := range waveblock.Join(allSeries) {
			overview.Runs = append(overview.Runs, OverviewRun{Device: group.device, Signal: s.Signal, Start: s.Start, Minima: s.Samples, Maxima: s.Samples, IsOnHold: group.isOnHold})
		}
	}
	for key, buckets := range b.bucketsByTrace {
		overview.PatientIDs = appendPatientID(overview.PatientIDs, key.patientID)
		key.signal.Rate = 1000 / float64(b.interval)
		for i, bucket := range buckets {
			if i == 0 || bucket.Start != buckets[i-1].Start+b.interval {
				overview.Runs = append(overview.Runs, OverviewRun{Device: key.device, Signal: key.signal, Start: waveform.FromMillis(bucket.Start), IsOnHold: key.isOnHold})
			}
			run := &overview.Runs[len(overview.Runs)-1]
			run.Minima = append(run.Minima, bucket.Min)
			run.Maxima = append(run.Maxima, bucket.Max)
		}
	}
	slices.SortStableFunc(overview.Runs, func(a, b OverviewRun) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), strings.Compare(a.Device, b.Device), waveblock.CompareSignals(a.Signal, b.Signal))
	})
	return overview
}
