package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var testStartTime = vitals.FromTime(time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC))

func skipThrottling(context.Context, time.Duration) error { return nil }

func newHeartRateReading(device string, at vitals.Time, rate float64) vitals.Reading {
	return vitals.Reading{Device: device, Time: at, ReceivedAt: at + 20, Values: []vitals.Value{{Measure: vitals.HeartRate, Number: rate}}}
}

// newHeartRateSeries returns readingCount heart rate readings of device, starting at testStartTime
// and intervalMillis apart.
func newHeartRateSeries(device string, readingCount int, intervalMillis vitals.Time) []vitals.Reading {
	readings := make([]vitals.Reading, readingCount)
	for i := range readings {
		readings[i] = newHeartRateReading(device, testStartTime+vitals.Time(i)*intervalMillis, float64(60+i%20))
	}
	return readings
}

func newAllTimeDeviceSpans(device string) []DeviceSpan {
	return []DeviceSpan{{Device: device, Span: vitals.AllTime}}
}

func readAllReadings(t *testing.T, h *History, sources []DeviceSpan) []vitals.Reading {
	t.Helper()
	page, err := h.ReadPage(t.Context(), Query{DeviceSpans: sources, MeasurementSpan: vitals.AllTime})
	must.NoError(t, err)
	return page.Items
}

func mergeAllHours(t testing.TB, h *History) int {
	t.Helper()
	n, err := h.MergeHours(t.Context(), vitals.Forever, skipThrottling)
	must.NoError(t, err)
	return n
}

func readDeviceChunks(t *testing.T, db store.ChunkStore, device string) []store.Chunk {
	t.Helper()
	chunks, err := db.ReadChunks(t.Context(), store.ChunkQuery{Device: device, HourStartRange: vitals.AllTime})
	must.NoError(t, err)
	return chunks
}

// A spyStore counts chunk reads and replacements, and calls beforeReplace before each replacement.
type spyStore struct {
	store.Store
	readChunksCallCount, fetchedReadingCount, replacementCount int
	beforeReplace                                              func()
}

func (s *spyStore) ReadChunks(ctx context.Context, q store.ChunkQuery) ([]store.Chunk, error) {
	chunks, err := s.Store.ReadChunks(ctx, q)
	s.readChunksCallCount++
	s.fetchedReadingCount += countReadings(chunks)
	return chunks, err
}

func (s *spyStore) ReplaceChunks(ctx context.Context, remove []store.ChunkKey, add []store.Chunk) error {
	s.replacementCount++
	if s.beforeReplace != nil {
		s.beforeReplace()
	}
	return s.Store.ReplaceChunks(ctx, remove, add)
}

func TestHistory_DuplicateKeepsFirstAttributionTime(t *testing.T) {
	h, handover := New(storetest.OpenSQLite(t)), testStartTime+hourMillis
	first := newHeartRateReading("d", handover+30_000, 72) // the device's clock is fast
	first.ReceivedAt = handover - 10_000
	again := first
	again.ReceivedAt = handover + 50_000
	must.NoError(t, h.Append(t.Context(), []vitals.Reading{again}))
	must.NoError(t, h.Append(t.Context(), []vitals.Reading{first}))

	before, after := []DeviceSpan{{"d", vitals.Span{To: handover}}}, []DeviceSpan{{"d", vitals.Span{From: handover, To: vitals.Forever}}}
	for range 2 {
		assertReadingsEqual(t, readAllReadings(t, h, before), []vitals.Reading{first})
		assertReadingsEqual(t, readAllReadings(t, h, after), nil)
		trend, err := h.ComputeTrend(t.Context(), after, vitals.Span{From: testStartTime, To: testStartTime + 9*hourMillis}, 1)
		must.NoError(t, err)
		must.Equal(t, len(trend.BucketsByMeasure), 0)
		mergeAllHours(t, h)
	}
}

func TestReadPage_DoesNotSkipReadingsWithEqualTimes(t *testing.T) {
	h, expected := New(storetest.OpenSQLite(t)), slices.Concat(newHeartRateSeries("a", 5, 0), newHeartRateSeries("b", 5, 0))
	must.NoError(t, h.Append(t.Context(), expected))
	for _, reverse := range []bool{false, true} {
		var got []vitals.Reading
		q := Query{DeviceSpans: slices.Concat(newAllTimeDeviceSpans("a"), newAllTimeDeviceSpans("b")), MeasurementSpan: vitals.AllTime, NewestFirst: reverse, Limit: 3}
		for more := true; more; more = q.PageCursor != "" {
			page, err := h.ReadPage(t.Context(), q)
			must.NoError(t, err)
			got = append(got, page.Items...)
			q.PageCursor = page.NextCursor
		}
		assertReadingsEqual(t, got, expected)
		slices.Reverse(expected)
	}
}

func FuzzDecodeCursor_RoundTripsOrRejects(f *testing.F) {
	good, err := encodeCursor(newHeartRateReading("d", testStartTime, 72.5))
	must.NoError(f, err)
	for _, seed := range []string{good, good[:len(good)-3], "!", "e30", "bnVsbA", "eyJ0IjotMSwiZCI6ImQifQ"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := decodeCursor(text)
		if err != nil {
			must.Equal(t, apperr.Invalid.Is(err), true)
			return
		}
		text, err = encodeCursor(r)
		must.NoError(t, err)
		again, err := decodeCursor(text)
		must.NoError(t, err)
		must.Equal(t, vitals.CompareReadings(again, r), 0)
	})
}

func TestHistory_RejectsInvalidArguments(t *testing.T) {
	h := New(storetest.OpenSQLite(t))
	for _, cursor := range []string{"!", "e30", "12345"} {
		_, err := h.ReadPage(t.Context(), Query{DeviceSpans: newAllTimeDeviceSpans("d"), MeasurementSpan: vitals.AllTime, PageCursor: cursor})
		must.Equal(t, apperr.Invalid.Is(err), true)
	}
	for _, points := range []int{0, MaxTrendPoints + 1} {
		_, err := h.ComputeTrend(t.Context(), newAllTimeDeviceSpans("d"), vitals.AllTime, points)
		must.Equal(t, apperr.Invalid.Is(err), true)
	}
	ahead := newHeartRateReading("d", testStartTime, 72)
	ahead.ReceivedAt = testStartTime.Add(-vitals.MaxDeviceClockLead) - 1
	must.Equal(t, errors.Is(h.Append(t.Context(), []vitals.Reading{ahead}), store.ErrUnstorable), true)
}

func TestReadPage_FetchesOnlyNeededHours(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		readings := newHeartRateSeries("", 300, 100*hourMillis) // over three years
		var links []DeviceSpan
		for i := range readings {
			r := &readings[i]
			r.Device = fmt.Sprint("d", i%3)
			links = append(links, DeviceSpan{r.Device, vitals.Span{From: r.Time, To: r.Time + 100*hourMillis}})
		}
		must.NoError(t, New(db).Append(t.Context(), readings))
		for _, sources := range [][]DeviceSpan{links, newAllTimeDeviceSpans("d0")} {
			for _, reverse := range []bool{false, true} {
				s := &spyStore{Store: db}
				page, err := New(s).ReadPage(t.Context(), Query{DeviceSpans: sources, MeasurementSpan: vitals.AllTime, NewestFirst: reverse, Limit: 5})
				must.NoError(t, err)
				if len(page.Items) != 5 || s.readChunksCallCount > 13 || s.fetchedReadingCount > 12 {
					t.Errorf("%d items took %d reads of %d readings", len(page.Items), s.readChunksCallCount, s.fetchedReadingCount)
				}
			}
		}
	})
}

func TestIterateReadings_BoundsPrefetchedReadings(t *testing.T) {
	s := &spyStore{Store: storetest.OpenSQLite(t)}
	h, seen := New(s), 0
	must.NoError(t, h.Append(t.Context(), newHeartRateSeries("d", 60_000, 2000)))
	for _, err := range h.IterateReadings(t.Context(), Query{DeviceSpans: newAllTimeDeviceSpans("d"), MeasurementSpan: vitals.AllTime}) {
		must.NoError(t, err)
		seen++
		if s.fetchedReadingCount-seen > maxReadingsPerFetch {
			t.Fatalf("fetched %d readings to yield %d", s.fetchedReadingCount, seen)
		}
	}
	must.Equal(t, seen, 60_000)
}

func TestHistory_SummariesAvoidDecodingMergedHours_Volume(t *testing.T) {
	testenv.SkipUnderRaceDetector(t)
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		readings := newHeartRateSeries("d", 30*24*2, hourMillis/2)
		end, spike := testStartTime+30*24*hourMillis, &readings[777]
		spike.Values[0].Number = 190
		readings[len(readings)-20].Values[0].Measure = vitals.Temperature
		must.NoError(t, New(db).Append(t.Context(), readings))
		s := &spyStore{Store: db}
		h := New(s)
		must.Equal(t, mergeAllHours(t, h), 720)
		must.Equal(t, s.replacementCount, 23)

		s.fetchedReadingCount = 0
		trend, err := h.ComputeTrend(t.Context(), newAllTimeDeviceSpans("d"), vitals.Span{From: testStartTime, To: end}, 1000)
		must.NoError(t, err)
		must.Equal(t, trend.BucketsByMeasure[vitals.HeartRate][777/2].Max, 190)
		must.Equal(t, s.fetchedReadingCount, 0)

		breach, err := h.SummarizeBreaches(t.Context(), newAllTimeDeviceSpans("d"), vitals.AllTime, Threshold{Measure: vitals.HeartRate, Value: 120})
		must.NoError(t, err)
		must.Equal(t, breach, Breach{FirstReadingAt: spike.Time, WorstValue: 190, ReadingCount: 1})
		must.Equal(t, s.fetchedReadingCount, 2)

		s.fetchedReadingCount = 0
		latest, err := h.ReadLatestReadings(t.Context(), newAllTimeDeviceSpans("d")[0], end)
		must.NoError(t, err)
		n := len(readings)
		assertReadingsEqual(t, latest, []vitals.Reading{readings[n-20], readings[n-2], readings[n-1]})
		must.Equal(t, s.fetchedReadingCount, 4)
	})
}

func TestHistory_SplitsOversizedHourAcrossChunks_Volume(t *testing.T) {
	testenv.SkipUnderRaceDetector(t)
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		h, many, wordy := New(db), newHeartRateSeries("many", maxReadingsPerChunk+1, 10), newHeartRateSeries("wordy", 5, 10)
		for i := range wordy {
			wordy[i].Extra = `{"x":"` + strings.Repeat("x", 1<<20) + `"}`
		}
		must.NoError(t, h.Append(t.Context(), slices.Concat(many, wordy)))
		must.Equal(t, len(readDeviceChunks(t, db, "many")), 2)
		mergeAllHours(t, h)
		for _, expected := range [][]vitals.Reading{many, wordy} {
			must.Equal(t, len(readDeviceChunks(t, db, expected[0].Device)), 2)
			trend, err := h.ComputeTrend(t.Context(), newAllTimeDeviceSpans(expected[0].Device), vitals.Span{From: testStartTime, To: testStartTime + hourMillis}, 1)
			must.NoError(t, err)
			must.Equal(t, trend.BucketsByMeasure[vitals.HeartRate][0].ValueCount, len(expected))
		}
		assertReadingsEqual(t, readAllReadings(t, h, newAllTimeDeviceSpans("wordy")), wordy)
	})
}

func TestMergeHours_MergesFinishedHoursAndRemergesLateData(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		h, readings := New(db), newHeartRateSeries("d", 3, hourMillis/2)
		for _, late := range [][]vitals.Reading{readings[1:], readings[:2]} {
			must.NoError(t, h.Append(t.Context(), late))
			n, err := h.MergeHours(t.Context(), testStartTime+2*hourMillis-1, skipThrottling)
			must.NoError(t, err)
			must.Equal(t, n, 1)
		}
		chunks := readDeviceChunks(t, db, "d")
		must.Equal(t, len(chunks), 2)
		must.Equal(t, chunks[0].Summaries, []store.MeasureSummary{{Measure: vitals.HeartRate, UsableValueCount: 2, Min: 60, Max: 61, Mean: 60.5}})
		must.Equal(t, chunks[1].IsMerged, false)
	})
}

func TestMergeHours_ConflictDoesNotDoubleCountReadings(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		rival, readings := New(db), newHeartRateSeries("d", 10, 1000)
		must.NoError(t, rival.Append(t.Context(), readings))
		slow := New(&spyStore{Store: db, beforeReplace: func() {
			mergeAllHours(t, rival)
			must.NoError(t, rival.Append(t.Context(), readings)) // a redelivery
		}})
		must.Equal(t, mergeAllHours(t, slow), 0)
		mergeAllHours(t, rival)
		chunks := readDeviceChunks(t, db, "d")
		must.Equal(t, []int{len(chunks), chunks[0].Summaries[0].UsableValueCount}, []int{1, 10})
	})
}

func TestHistory_ConcurrentAppendAndMergeLoseNothing(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		h, readings := New(db), newHeartRateSeries("d", 200, hourMillis/50)
		var writers sync.WaitGroup
		for range 3 {
			writers.Go(func() {
				for batch := range slices.Chunk(readings, 20) {
					err := h.Append(t.Context(), batch)
					if _, merging := h.MergeHours(t.Context(), vitals.Forever, skipThrottling); err != nil || merging != nil {
						t.Error(err, merging)
					}
				}
			})
		}
		writers.Wait()
		mergeAllHours(t, h)
		assertReadingsEqual(t, readAllReadings(t, h, newAllTimeDeviceSpans("d")), readings)
		must.Equal(t, countReadings(readDeviceChunks(t, db, "d")), len(readings))
	})
}

func TestCompactSmallChunks_LeavesHourUnmerged(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		h, readings := New(db), newHeartRateSeries("d", minReadingsInLargeChunk+minChunksToCompact, 1000)
		chunks := packChunks(nil, readings[:minReadingsInLargeChunk])
		for i := minReadingsInLargeChunk; i < len(readings); i++ {
			chunks = packChunks(chunks, readings[i:i+1])
		}
		must.NoError(t, db.InsertChunks(t.Context(), chunks))
		for _, expected := range []int{1, 0} {
			n, err := h.CompactSmallChunks(t.Context(), skipThrottling)
			must.NoError(t, err)
			must.Equal(t, n, expected)
		}
		chunks = readDeviceChunks(t, db, "d")
		must.Equal(t, len(chunks), 2)
		must.Equal(t, slices.ContainsFunc(chunks, isMerged), false)
		assertReadingsEqual(t, readAllReadings(t, h, newAllTimeDeviceSpans("d")), readings)
	})
}

func TestMergeHours_StopsOnThrottleError(t *testing.T) {
	h := New(storetest.OpenSQLite(t))
	must.NoError(t, h.Append(t.Context(), newHeartRateSeries("d", 3*maxHoursPerTransaction, hourMillis)))
	n, err := h.MergeHours(t.Context(), vitals.Forever, func(context.Context, time.Duration) error { return context.Canceled })
	must.Equal(t, err, context.Canceled)
	must.Equal(t, n, maxHoursPerTransaction)
}

func TestDeleteExpired_KeepsPartlyExpiredHour(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		h, a, b := New(db), newHeartRateSeries("a", 6, hourMillis/2), newHeartRateSeries("b", 6, hourMillis/2)
		must.NoError(t, h.Append(t.Context(), a))
		mergeAllHours(t, h)
		must.NoError(t, h.Append(t.Context(), b))
		must.Equal(t, must.Get(h.DeleteExpired(t.Context(), testStartTime+2*hourMillis-1, skipThrottling)), map[string]int{"a": 1, "b": 1})
		assertReadingsEqual(t, readAllReadings(t, h, newAllTimeDeviceSpans("a")), a[2:])
		assertReadingsEqual(t, readAllReadings(t, h, newAllTimeDeviceSpans("b")), b[2:])
	})
}
