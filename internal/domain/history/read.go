package history

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Query selects readings by source and time, and sets their order and paging.
type Query struct {
	DeviceSpans     []DeviceSpan
	MeasurementSpan vitals.Span // filters on Reading.Time; vitals.AllTime for all
	NewestFirst     bool
	PageCursor      string // the previous page's Next
	Limit           int    // page size; 0 for no limit

	// IncludeWithdrawn also returns the readings that have no values, because
	// their sender has withdrawn them all.
	IncludeWithdrawn bool

	// NeedsMeasure, if set, is an optimization: a merged hour is skipped if NeedsMeasure returns
	// false for all of its measures. It is called again for each hour, and does not filter the
	// readings of the other hours.
	NeedsMeasure func(measure string) bool
}

// estimatedValueBytes is the approximate JSON size of one measured value, which ReadPage uses to
// limit a page's size in bytes.
const estimatedValueBytes = 24

// ReadPage returns one page of the distinct readings that q selects, in the order of
// vitals.CompareReadings. Paging never skips or repeats a reading, even if readings are appended or merged
// between pages. If q.Limit is set, a page also ends at store.MaxPageBytes.
func (h *History) ReadPage(ctx context.Context, q Query) (store.Page[vitals.Reading], error) {
	var page store.Page[vitals.Reading]
	byteCount := 0
	for r, err := range h.IterateReadings(ctx, q) {
		byteCount += len(r.Extra) + estimatedValueBytes*len(r.Values)
		isFull := err == nil && (len(page.Items) == q.Limit || byteCount > store.MaxPageBytes)
		// End the page before an hour with a corrupt chunk, so that the intact readings are
		// returned and the request for the next page gets the error.
		if q.Limit > 0 && len(page.Items) > 0 && (isFull || apperr.DataCorrupt.Is(err)) {
			page.NextCursor, err = encodeCursor(page.Items[len(page.Items)-1])
			return page, err
		}
		if err != nil {
			return store.Page[vitals.Reading]{}, err
		}
		page.Items = append(page.Items, r)
	}
	return page, nil
}

// IterateReadings yields every distinct reading that q selects, in order, ignoring q.Limit. It
// holds only a few hours in memory at a time, and stops after an error.
func (h *History) IterateReadings(ctx context.Context, q Query) iter.Seq2[vitals.Reading, error] {
	return func(yield func(vitals.Reading, error) bool) {
		if err := h.yieldReadings(ctx, q, func(r vitals.Reading) bool { return yield(r, nil) }); err != nil {
			yield(vitals.Reading{}, err)
		}
	}
}

func (h *History) yieldReadings(ctx context.Context, q Query, yield func(vitals.Reading) bool) error {
	order := vitals.CompareReadings
	if q.NewestFirst {
		order = func(a, b vitals.Reading) int { return vitals.CompareReadings(b, a) }
	}
	var last vitals.Reading
	if q.PageCursor != "" {
		var err error
		if last, err = decodeCursor(q.PageCursor); err != nil {
			return err
		}
		if q.NewestFirst {
			q.MeasurementSpan.To = min(q.MeasurementSpan.To, last.Time+1)
		} else {
			q.MeasurementSpan.From = max(q.MeasurementSpan.From, last.Time)
		}
	}
	for hours, err := range h.iterateHours(ctx, readSelection{sources: q.DeviceSpans, measurementSpan: q.MeasurementSpan, isNewestFirst: q.NewestFirst, summariesOnly: q.NeedsMeasure != nil}) {
		if err != nil {
			return err
		}
		var readings []vitals.Reading
		for _, d := range hours {
			if q.NeedsMeasure != nil && !d.mayHaveMatchingSummary(func(s store.MeasureSummary) bool { return q.NeedsMeasure(s.Measure) }) {
				continue
			}
			some, err := h.loadReadings(ctx, d)
			if err != nil {
				return err
			}
			readings = append(some, readings...)
		}
		if !q.IncludeWithdrawn {
			readings = slices.DeleteFunc(readings, func(r vitals.Reading) bool { return r.BeforeAmendment != nil && len(r.Values) == 0 })
		}
		slices.SortFunc(readings, order)
		for _, r := range readings {
			if (q.PageCursor == "" || order(last, r) < 0) && !yield(r) {
				return nil
			}
		}
	}
	return nil
}

// A pageCursor holds the fields of a page's last reading that vitals.CompareReadings uses. It is a position
// in the sort order, independent of how the readings are stored.
type pageCursor struct {
	Time   int64          `json:"t"`
	Device string         `json:"d"`
	Values []vitals.Value `json:"v"`
}

func encodeCursor(r vitals.Reading) (string, error) {
	text, err := json.Marshal(pageCursor{Time: int64(r.Time), Device: r.Device, Values: r.Values})
	if err != nil {
		return "", fmt.Errorf("encode a cursor: %w", err)
	}
	return base64.RawURLEncoding.EncodeToString(text), nil
}

func decodeCursor(s string) (vitals.Reading, error) {
	var c pageCursor
	text, err := base64.RawURLEncoding.DecodeString(s)
	if err != nil || json.Unmarshal(text, &c) != nil || c.Device == "" || !vitals.AllTime.Contains(vitals.Time(c.Time)) {
		return vitals.Reading{}, apperr.Invalid.New("invalid_cursor", "the cursor is not valid: pass the \"next\" of the page before, unchanged")
	}
	return vitals.Reading{Time: vitals.Time(c.Time), Device: c.Device, Values: c.Values}, nil
}

// ReadLatestReadings returns, oldest first, the readings of source that are needed to rebuild live
// state at now. These are all readings of the last hour and, for each measure with no usable value
// in that hour, the newest reading of the last 24 hours with a usable value.
func (h *History) ReadLatestReadings(ctx context.Context, source DeviceSpan, now vitals.Time) ([]vitals.Reading, error) {
	var latest []vitals.Reading
	recent := now.Add(-time.Hour)
	found := map[string]bool{}

	day := vitals.Span{From: now.Add(-24 * time.Hour), To: vitals.Forever}
	err := h.forEachDeviceHour(ctx, readSelection{sources: []DeviceSpan{source}, measurementSpan: day, isNewestFirst: true, summariesOnly: true}, func(d selectedDeviceHour) error {
		if d.Hour+hourMillis <= recent && !d.mayHaveMatchingSummary(func(s store.MeasureSummary) bool { return s.UsableValueCount > 0 && !found[s.Measure] }) {
			return nil
		}
		readings, err := h.loadReadings(ctx, d)
		for _, r := range slices.Backward(readings) {
			keep := r.Time >= recent
			for _, v := range r.Values {
				if v.IsUsable() && !found[v.Measure] {
					found[v.Measure] = true
					keep = true
				}
			}
			if keep {
				r.Values = slices.Clone(r.Values) // a copy, so that the hour's buffer can be freed
				latest = append(latest, r)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.Reverse(latest)
	return latest, nil
}
