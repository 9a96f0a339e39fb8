package history

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxReadingsPerChunk and maxChunkBytes keep one chunk well below the maximum size of a MongoDB
// document.
const (
	maxReadingsPerChunk = 50_000
	maxChunkBytes       = 4 << 20
)

// estimateReadingBytes estimates the bytes that r takes in a chunk before any compression.
func estimateReadingBytes(r *vitals.Reading) int { return 32 + 32*len(r.Values) + len(r.Extra) }

// packChunks encodes readings into as few chunks as possible, and appends them to chunks. readings
// must be distinct, sorted, and of one device and hour.
func packChunks(chunks []store.Chunk, readings []vitals.Reading) []store.Chunk {
	for len(readings) > 0 {
		n := 0
		for bytes := 0; n < min(len(readings), maxReadingsPerChunk) && bytes < maxChunkBytes; n++ {
			bytes += estimateReadingBytes(&readings[n])
		}
		chunks, readings = append(chunks, newChunk(readings[:n])), readings[n:]
	}
	return chunks
}

func generateChunkSerial() int64 { return 1 + rand.Int64N(math.MaxInt64) }

func newChunk(readings []vitals.Reading) store.Chunk {
	c := store.Chunk{
		ChunkKey: store.ChunkKey{
			Device: readings[0].Device,
			Hour:   floorTime(readings[0].Time, hourMillis),
			// Every new chunk gets a new serial, even in a retried write. If a chunk key could
			// reappear after a merge had removed it, two merges of the same readings could both
			// commit.
			RandomSerial: generateChunkSerial(),
		},
		TimeOffsetsMillis: make([]int32, len(readings)),
		ArrivalLagsMillis: make([]int64, len(readings)),
	}
	for i := range readings {
		r, row := &readings[i], int32(i)
		c.TimeOffsetsMillis[i] = int32(r.Time - c.Hour)
		c.ArrivalLagsMillis[i] = int64(r.ReceivedAt - r.Time)
		if r.IsHubTimestamped {
			c.HubTimestampedRows = append(c.HubTimestampedRows, row)
		}
		if r.Extra != "" {
			c.Extras = append(c.Extras, store.ExtraFields{RowIndex: row, FieldsJSON: r.Extra})
		}
		for _, v := range r.Values {
			at := slices.IndexFunc(c.MeasureColumns, func(col store.MeasureColumn) bool { return col.Measure == v.Measure })
			if at < 0 {
				at = len(c.MeasureColumns)
				c.MeasureColumns = append(c.MeasureColumns, store.MeasureColumn{Measure: v.Measure, NumericValues: make([]float64, 0, len(readings)-i)})
			}
			appendColumnValue(&c.MeasureColumns[at], row, v)
		}
	}
	for i := range c.MeasureColumns {
		if col := &c.MeasureColumns[i]; col.RowIndexes == nil && len(col.NumericValues) < len(readings) {
			col.RowIndexes = makeRowIndexes(len(col.NumericValues))
		}
	}
	slices.SortFunc(c.MeasureColumns, func(a, b store.MeasureColumn) int { return strings.Compare(a.Measure, b.Measure) })
	return c
}

// appendColumnValue appends v to the column col as the value of row. col.Rows, the list of rows
// that have a value, stays nil while every row has one.
func appendColumnValue(col *store.MeasureColumn, row int32, v vitals.Value) {
	if col.RowIndexes == nil && len(col.NumericValues) < int(row) {
		col.RowIndexes = makeRowIndexes(len(col.NumericValues))
	}
	if col.RowIndexes != nil {
		col.RowIndexes = append(col.RowIndexes, row)
	}
	col.NumericValues = append(col.NumericValues, v.Number)
	if v.IsNull {
		col.NullRowIndexes = append(col.NullRowIndexes, row)
	}
	if v.IsDoubtful {
		col.DoubtfulRowIndexes = append(col.DoubtfulRowIndexes, row)
	}
}

func makeRowIndexes(rowCount int) []int32 {
	rows := make([]int32, rowCount)
	for i := range rows {
		rows[i] = int32(i)
	}
	return rows
}

// unpackChunks returns the distinct readings of one hour's chunks whose times are
// within span, in order.
func unpackChunks(chunks []store.Chunk, span vitals.Span) []vitals.Reading {
	var readings []vitals.Reading
	for i := range chunks {
		c := &chunks[i]
		readings = appendRowsAsReadings(readings, c, findFirstRowAtOrAfter(c, span.From), findFirstRowAtOrAfter(c, span.To))
	}
	if len(chunks) > 1 {
		readings = vitals.SortAndDeduplicate(readings)
	}
	return readings
}

func hasConsistentArrayLengths(c *store.Chunk) bool {
	return len(c.ArrivalLagsMillis) == len(c.TimeOffsetsMillis) && !slices.ContainsFunc(c.MeasureColumns, func(col store.MeasureColumn) bool {
		if col.RowIndexes == nil {
			return len(col.NumericValues) != len(c.TimeOffsetsMillis)
		}
		return len(col.NumericValues) != len(col.RowIndexes)
	})
}

// findFirstRowAtOrAfter returns the first row of c whose time is t or later.
func findFirstRowAtOrAfter(c *store.Chunk, t vitals.Time) int {
	row, _ := slices.BinarySearch(c.TimeOffsetsMillis, int32(min(max(t-c.Hour, 0), hourMillis)))
	return row
}

// appendRowsAsReadings decodes chunk c's rows from startRow up to, but not including, endRow, and
// appends them to readings.
func appendRowsAsReadings(readings []vitals.Reading, c *store.Chunk, startRow, endRow int) []vitals.Reading {
	if startRow >= endRow {
		return readings
	}
	readings = slices.Grow(readings, endRow-startRow)
	values := make([]vitals.Value, 0, endRow-startRow)
	if startRow == 0 && endRow == len(c.TimeOffsetsMillis) {
		values = slices.Grow(values, countValues(c))
	}
	readings, _ = decodeRows(readings, values, c, startRow, endRow)
	return readings
}

// decodeRows is like appendRowsAsReadings, and appends the readings' Values to the buffer values.
func decodeRows(readings []vitals.Reading, values []vitals.Value, c *store.Chunk, startRow, endRow int) ([]vitals.Reading, []vitals.Value) {
	for row := startRow; row < endRow; row++ {
		start := len(values)
		for i := range c.MeasureColumns {
			if v, ok := getValueAt(&c.MeasureColumns[i], row); ok {
				values = append(values, v)
			}
		}
		r := vitals.Reading{Device: c.Device, Time: c.Hour + vitals.Time(c.TimeOffsetsMillis[row]), Values: slices.Clip(values[start:])}
		r.ReceivedAt = r.Time + vitals.Time(c.ArrivalLagsMillis[row])
		r.IsHubTimestamped = containsRow(c.HubTimestampedRows, row)
		if at, ok := slices.BinarySearchFunc(c.Extras, row, func(e store.ExtraFields, row int) int { return int(e.RowIndex) - row }); ok {
			r.Extra = c.Extras[at].FieldsJSON
			r.RenameArterialPressures()
		}
		readings = append(readings, r)
	}
	return readings, values
}

func countValues(c *store.Chunk) (n int) {
	for _, col := range c.MeasureColumns {
		n += len(col.NumericValues)
	}
	return n
}

func getValueAt(col *store.MeasureColumn, row int) (vitals.Value, bool) {
	at, ok := row, true
	if col.RowIndexes != nil {
		at, ok = slices.BinarySearch(col.RowIndexes, int32(row))
	}
	if !ok {
		return vitals.Value{}, false
	}
	return vitals.Value{
		Measure: col.Measure, Number: col.NumericValues[at], IsNull: containsRow(col.NullRowIndexes, row), IsDoubtful: containsRow(col.DoubtfulRowIndexes, row),
	}, true
}

func containsRow(rows []int32, row int) bool {
	if len(rows) == 0 {
		return false
	}
	_, ok := slices.BinarySearch(rows, int32(row))
	return ok
}

// summarizeChunk returns the count, minimum, maximum and mean of the usable values of each measure
// in c. A measure with no usable value gets a summary with a Count of 0.
func summarizeChunk(c *store.Chunk) []store.MeasureSummary {
	var summaries []store.MeasureSummary
	for i := range c.MeasureColumns {
		var t summaryAccumulator
		for row := range c.TimeOffsetsMillis {
			if v, ok := getValueAt(&c.MeasureColumns[i], row); ok && v.IsUsable() {
				t.add(summarizeValue(v))
			}
		}
		summary := store.MeasureSummary{Measure: c.MeasureColumns[i].Measure}
		if t.count > 0 {
			summary.UsableValueCount = t.count
			summary.Min = t.min
			summary.Max = t.max
			summary.Mean = t.computeMean()
		}
		summaries = append(summaries, summary)
	}
	return summaries
}

// summarizeValue returns a summary with a Count of 1, whose minimum, maximum and mean are v.Number.
func summarizeValue(v vitals.Value) store.MeasureSummary {
	return store.MeasureSummary{Measure: v.Measure, UsableValueCount: 1, Min: v.Number, Max: v.Number, Mean: v.Number}
}

// A summaryAccumulator combines summaries into one count, minimum, maximum and sum.
type summaryAccumulator struct {
	count         int
	min, max, sum float64
}

func (t *summaryAccumulator) add(s store.MeasureSummary) {
	if t.count == 0 {
		t.min = s.Min
		t.max = s.Max
	}
	t.min, t.max = min(t.min, s.Min), max(t.max, s.Max)
	t.count += s.UsableValueCount
	t.sum += s.Mean * float64(s.UsableValueCount)
}

// computeMean returns the mean, clamped so that rounding cannot put it outside the minimum and
// maximum.
func (t *summaryAccumulator) computeMean() float64 {
	return min(max(t.sum/float64(t.count), t.min), t.max)
}
