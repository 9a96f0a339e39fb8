package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// These constants limit the size of one fetch of chunks from the store. A deviceScan starts with
// one hour, and doubles the fetch size while the results are small, so that a short page reads
// little and a long page needs few round trips.
const (
	maxChunksPerFetch   = 64
	maxReadingsPerFetch = 20_000
	maxBytesPerFetch    = 16 << 20
)

// A readSelection specifies the devices, time span and direction of a read, and whether merged
// chunks are first loaded as summaries only.
type readSelection struct {
	sources         []DeviceSpan
	measurementSpan vitals.Span // filters on Reading.Time
	isNewestFirst   bool
	summariesOnly   bool // defer loading merged chunks' readings until needed
}

// A deviceScan reads a contiguous range of one device's hours. No hour is in two scans, even if
// sources overlap, so no reading is returned twice.
type deviceScan struct {
	query            store.ChunkQuery // the hours yet to be fetched
	attributionSpans []vitals.Span    // sorted and disjoint
	fetchedChunks    []store.Chunk

	amendments []amendment.Amendment // to the fetched hours, in order of time
}

func (s readSelection) buildDeviceScans() []*deviceScan {
	sources := slices.SortedFunc(slices.Values(s.sources), func(a, b DeviceSpan) int {
		return cmp.Or(strings.Compare(a.Device, b.Device), cmp.Compare(a.Span.From, b.Span.From))
	})
	var scans []*deviceScan
	var t *deviceScan
	for _, source := range sources {
		times := vitals.Span{From: source.Span.From, To: min(source.Span.To, vitals.Forever).Add(vitals.MaxDeviceClockLead)}
		times = times.Intersect(s.measurementSpan)
		if source.Span.IsEmpty() || times.IsEmpty() {
			continue
		}
		hours := vitals.Span{From: floorTime(times.From, hourMillis), To: times.To}
		if t == nil || t.query.Device != source.Device || t.query.HourStartRange.To <= hours.From {
			t = &deviceScan{query: store.ChunkQuery{Device: source.Device, HourStartRange: hours, NewestFirst: s.isNewestFirst, Limit: 1, SummariesOnly: s.summariesOnly}}
			scans = append(scans, t)
		}
		t.query.HourStartRange.To = max(t.query.HourStartRange.To, hours.To)
		if n := len(t.attributionSpans); n > 0 && source.Span.From <= t.attributionSpans[n-1].To {
			t.attributionSpans[n-1].To = max(t.attributionSpans[n-1].To, source.Span.To)
		} else {
			t.attributionSpans = append(t.attributionSpans, source.Span)
		}
	}
	return scans
}

func (t *deviceScan) isDone() bool {
	return len(t.fetchedChunks) == 0 && t.query.HourStartRange.IsEmpty()
}

// getNextHourSortKey returns a key that orders scans by the next hour that each could yield.
func (t *deviceScan) getNextHourSortKey() vitals.Time {
	switch {
	case len(t.fetchedChunks) > 0 && t.query.NewestFirst:
		return -t.fetchedChunks[0].Hour
	case len(t.fetchedChunks) > 0:
		return t.fetchedChunks[0].Hour
	case t.query.NewestFirst:
		return -floorTime(t.query.HourStartRange.To-1, hourMillis)
	default:
		return t.query.HourStartRange.From
	}
}

func (h *History) fetchChunks(ctx context.Context, t *deviceScan) (err error) {
	q := &t.query
	t.fetchedChunks, err = h.readChunks(ctx, *q)
	if err != nil {
		return err
	}
	if err := h.fetchAmendments(ctx, t); err != nil {
		return err
	}
	switch n := len(t.fetchedChunks); {
	case n < q.Limit:
		q.HourStartRange = vitals.Span{}
	case q.NewestFirst:
		q.HourStartRange.To = t.fetchedChunks[n-1].Hour
	default:
		q.HourStartRange.From = t.fetchedChunks[n-1].Hour + hourMillis
	}
	byteCount := 0
	for i := range t.fetchedChunks {
		byteCount += t.fetchedChunks[i].MaxEncodedSize()
	}
	if byteCount > maxBytesPerFetch {
		q.Limit = 1
	} else if 2*countReadings(t.fetchedChunks) <= maxReadingsPerFetch && 2*byteCount <= maxBytesPerFetch {
		q.Limit = min(2*q.Limit, maxChunksPerFetch)
	}
	return nil
}

func (h *History) readChunks(ctx context.Context, q store.ChunkQuery) ([]store.Chunk, error) {
	chunks, err := h.db.ReadChunks(ctx, q)
	if errors.Is(err, store.ErrDamaged) {
		h.corruptionReporter.ReportCorruptChunk(store.ChunkKey{Device: q.Device, Hour: q.HourStartRange.From})
		if h.skipCorruptChunks {
			return nil, nil
		}
		return nil, apperr.DataCorrupt.New("readings_damaged", "the stored readings of device {device:q} are damaged at or after {from}; tell an administrator", q.Device, q.HourStartRange.From)
	}
	if err != nil {
		return nil, fmt.Errorf("read the history of device %q: %w", q.Device, err)
	}
	h.markCorruptChunks(chunks)
	return chunks, nil
}

func (h *History) readHourChunks(ctx context.Context, at store.DeviceHour, summariesOnly bool) ([]store.Chunk, error) {
	chunks, err := h.readChunks(ctx, store.ChunkQuery{Device: at.Device, HourStartRange: vitals.Span{From: at.Hour, To: at.Hour + 1}, SummariesOnly: summariesOnly})
	if err != nil {
		return nil, err
	}
	return h.rejectOrSkipCorruptChunks(chunks)
}

func countReadings(chunks []store.Chunk) (n int) {
	for i := range chunks {
		n += len(chunks[i].TimeOffsetsMillis)
	}
	return n
}

// popHour removes and returns the first fetched hour of t.
func (t *deviceScan) popHour(span vitals.Span) selectedDeviceHour {
	first, n := t.fetchedChunks[0].ChunkKey, 1
	for n < len(t.fetchedChunks) && t.fetchedChunks[n].Hour == first.Hour {
		n++
	}
	d := selectedDeviceHour{
		DeviceHour: store.DeviceHour{Device: first.Device, Hour: first.Hour},
		chunks:     t.fetchedChunks[:n], summariesOnly: t.query.SummariesOnly, measurementSpan: span, attributionSpans: t.attributionSpans,
		amendments: t.selectAmendments(first.Hour),
	}
	t.fetchedChunks = t.fetchedChunks[n:]
	return d
}

// iterateHours yields, hour by hour, the chunks of each selected device. It fetches lazily, and
// skips empty hours.
func (h *History) iterateHours(ctx context.Context, s readSelection) iter.Seq2[[]selectedDeviceHour, error] {
	s.measurementSpan = s.measurementSpan.Intersect(vitals.AllTime)
	byRank := func(a, b *deviceScan) int { return cmp.Compare(a.getNextHourSortKey(), b.getNextHourSortKey()) }

	return func(yield func([]selectedDeviceHour, error) bool) {
		for scans := s.buildDeviceScans(); len(scans) > 0; scans = slices.DeleteFunc(scans, (*deviceScan).isDone) {
			rank := slices.MinFunc(scans, byRank).getNextHourSortKey()
			var hours []selectedDeviceHour
			for _, t := range scans {
				if t.getNextHourSortKey() == rank && len(t.fetchedChunks) == 0 {
					if err := h.fetchChunks(ctx, t); err != nil {
						yield(nil, err)
						return
					}
				}
				if t.getNextHourSortKey() == rank && len(t.fetchedChunks) > 0 {
					// A damaged chunk fails the read only when iteration reaches its hour, not when
					// it is prefetched.
					hour := t.popHour(s.measurementSpan)
					var err error
					hour.chunks, err = h.rejectOrSkipCorruptChunks(hour.chunks)
					if err != nil {
						yield(nil, err)
						return
					}
					hours = append(hours, hour)
				}
			}
			if len(hours) > 0 && !yield(hours, nil) {
				return
			}
		}
	}
}

// forEachDeviceHour calls visit with every device-hour that iterateHours yields for s.
func (h *History) forEachDeviceHour(ctx context.Context, s readSelection, visit func(selectedDeviceHour) error) error {
	for hours, err := range h.iterateHours(ctx, s) {
		if err != nil {
			return err
		}
		for _, d := range hours {
			if err := visit(d); err != nil {
				return err
			}
		}
	}
	return nil
}

// selectedDeviceHour holds a consistent snapshot of the chunks of one device and hour, and the spans
// that select readings from them.
type selectedDeviceHour struct {
	store.DeviceHour
	chunks           []store.Chunk
	summariesOnly    bool
	measurementSpan  vitals.Span
	attributionSpans []vitals.Span

	amendments []amendment.Amendment // corrections to readings; chunk summaries ignore them
}

func isMerged(c store.Chunk) bool { return c.IsMerged }

// collectSummaries returns the per-measure summaries of chunks, which belong to one device-hour.
// The summaries cover every reading of the hour once, including readings outside the query. ok is
// false if any chunk is unmerged, and so has no summaries.
func collectSummaries(chunks []store.Chunk) (all []store.MeasureSummary, ok bool) {
	for i := range chunks {
		if !chunks[i].IsMerged {
			return nil, false
		}
		all = append(all, chunks[i].Summaries...)
	}
	return all, true
}

// getSummaries returns the summaries of d's chunks, and false if queries cannot use them.
func (d selectedDeviceHour) getSummaries() (all []store.MeasureSummary, ok bool) {
	all, ok = collectSummaries(d.chunks)
	return all, ok && !slices.ContainsFunc(d.chunks, mayHaveMixedPressureSummaries)
}

// mayHaveMatchingSummary reports whether the hour d may contain a matching value: d is unmerged,
// and so has no summaries, or matches returns true for one of its summaries.
func (d selectedDeviceHour) mayHaveMatchingSummary(matches func(store.MeasureSummary) bool) bool {
	all, ok := d.getSummaries()
	return !ok || slices.ContainsFunc(all, matches)
}

// isFullySelected reports whether d's measurement and attribution spans cover the whole hour, so
// that its readings need no filtering.
func (d selectedDeviceHour) isFullySelected() bool {
	end := d.Hour + hourMillis
	return d.measurementSpan.From <= d.Hour && end <= d.measurementSpan.To && slices.ContainsFunc(d.attributionSpans, func(s vitals.Span) bool {
		return s.From <= d.Hour.Add(-vitals.MaxDeviceClockLead) && end <= s.To
	})
}

// loadReadings returns the selected readings of d, sorted and with amendments applied.
func (h *History) loadReadings(ctx context.Context, d selectedDeviceHour) (readings []vitals.Reading, err error) {
	if d.summariesOnly && slices.ContainsFunc(d.chunks, isMerged) {
		d.chunks, err = h.readHourChunks(ctx, d.DeviceHour, false)
		if err != nil {
			return nil, err
		}
	}
	// Remove duplicate readings before filtering by attribution time, because a later copy may have
	// a different attribution time from the first copy.
	readings = amendment.ApplyToReadings(unpackChunks(d.chunks, d.measurementSpan), d.amendments)
	if d.isFullySelected() {
		return readings, nil
	}
	return slices.DeleteFunc(readings, func(r vitals.Reading) bool {
		at, _ := slices.BinarySearchFunc(d.attributionSpans, r.AttributionTime()+1, func(s vitals.Span, t vitals.Time) int { return cmp.Compare(s.To, t) })
		return at == len(d.attributionSpans) || !d.attributionSpans[at].Contains(r.AttributionTime())
	}), nil
}

// fetchAmendments loads into t the amendments for the hours of t.fetchedChunks. Writers store an
// amendment before its corrected reading, so loading amendments after chunks ensures that a read
// never returns both the old and the corrected value.
func (h *History) fetchAmendments(ctx context.Context, t *deviceScan) (err error) {
	if len(t.fetchedChunks) == 0 {
		return nil
	}
	first, last := t.fetchedChunks[0].Hour, t.fetchedChunks[len(t.fetchedChunks)-1].Hour
	hours := vitals.Span{From: min(first, last), To: max(first, last) + hourMillis}
	t.amendments, err = amendment.List(ctx, h.db, t.query.Device, hours)
	if err != nil {
		return fmt.Errorf("read the amendments of device %q: %w", t.query.Device, err)
	}
	return nil
}

// selectAmendments returns the elements of t.amendments whose measurement times are in the hour
// that begins at hourStart.
func (t *deviceScan) selectAmendments(hourStart vitals.Time) []amendment.Amendment {
	compareTime := func(a amendment.Amendment, at vitals.Time) int { return cmp.Compare(a.MeasuredAt, at) }
	from, _ := slices.BinarySearchFunc(t.amendments, hourStart, compareTime)
	to, _ := slices.BinarySearchFunc(t.amendments, hourStart+hourMillis, compareTime)
	return t.amendments[from:to]
}
