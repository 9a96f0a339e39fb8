package simulator

import (
	"cmp"
	"context"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/spreadsheet"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Recording is one patient's recorded readings, with times relative to the first reading. As a
// [ReadingSource], it plays from the start of the run at Config.SpeedMultiplier.
type Recording struct {
	IgnoredColumnNames []string         // the file's columns and parameters that are not measures
	samples            []recordedSample // ordered by timeOffset
}

type recordedSample struct {
	timeOffset time.Duration
	values     map[string]float64
	units      map[string]string
}

// A measureColumn maps a column or parameter name in a recording to a measure.
type measureColumn struct {
	spreadsheet.Column
	measure string
}

var measureColumns = func() []measureColumn {
	all := []measureColumn{
		{spreadsheet.Column{Name: "SysABP"}, vitals.ArterialSystolic},
		{spreadsheet.Column{Name: "DiasABP"}, vitals.ArterialDiastolic},
		{spreadsheet.Column{Name: "NISysABP"}, vitals.Systolic},
		{spreadsheet.Column{Name: "NIDiasABP"}, vitals.Diastolic},
		{spreadsheet.Column{Name: "NIMAP"}, vitals.MeanPressure},
	}
	for _, d := range vitals.BuiltinCatalog.ListMeasures() {
		all = append(all, measureColumn{spreadsheet.Column{Name: d.Name, Aliases: d.Aliases}, d.Name})
	}
	return all
}()

// ReadRecording reads a table with a time column, and either a column for each measure or the two
// columns parameter and value.
//
// A time is seconds, or another unit given as "time [min]"; hours and minutes, as 47:35 or
// 47:35:10; or a date and time. An empty cell was not measured, whereas NaN is sent as "no value".
// Values are sent unconverted, with any unit from their heading or a unit column, and the hub
// validates them.
func ReadRecording(r io.Reader, encoding charset.EncodingChoice) (*Recording, error) {
	columns := []spreadsheet.Column{
		{Name: "time", Aliases: []string{"timestamp", "date time", "elapsed", "seconds", "t"}, Required: true},
		{Name: "parameter", Aliases: []string{"measure"}}, {Name: "value"}, {Name: "unit", Aliases: []string{"units"}},
	}
	for _, c := range measureColumns {
		columns = append(columns, c.Column)
	}
	table, err := spreadsheet.Read(r, encoding, columns...)
	if err != nil {
		return nil, err
	}
	reader := recordingReader{Recording: Recording{IgnoredColumnNames: table.IgnoredHeadings}, table: table, columnIndexByName: map[string]int{}}
	for _, row := range table.Rows {
		if err := reader.readRow(row); err != nil {
			return nil, err
		}
	}
	rec := reader.Recording
	if len(rec.samples) == 0 {
		return nil, apperr.Invalid.New("recording_empty", "the recording holds no vital signs; name its columns like heart_rate and spo2")
	}
	slices.SortStableFunc(rec.samples, func(a, b recordedSample) int { return cmp.Compare(a.timeOffset, b.timeOffset) })
	first := rec.samples[0].timeOffset
	for i := range rec.samples {
		rec.samples[i].timeOffset -= first
	}
	return &rec, nil
}

type recordingReader struct {
	Recording
	table                 *spreadsheet.Table
	columnIndexByName     map[string]int // index in measureColumns, or -1
	timeFormat            string         // the time format of the first row
	previousRowTimeOffset time.Duration
}

func (r *recordingReader) readRow(row spreadsheet.Row) error {
	at, err := r.parseRowTime(row)
	if err != nil {
		return err
	}
	if !r.table.HasColumn("parameter") {
		firstIndex := len(r.samples) // each row is a separate reading, even if it repeats a time
		for _, c := range measureColumns {
			if err := r.addCellToSample(row, c.Name, r.table.GetHeadingUnit(c.Name), c, at, firstIndex); err != nil {
				return err
			}
		}
		return nil
	}

	name := row.GetText("parameter")
	i, seen := r.columnIndexByName[name]
	if !seen {
		i = slices.IndexFunc(measureColumns, func(c measureColumn) bool { return c.MatchesHeading(name) })
		r.columnIndexByName[name] = i
		if i < 0 {
			r.IgnoredColumnNames = append(r.IgnoredColumnNames, name)
		}
	}
	if i < 0 {
		return nil
	}
	// Rows with the same time are merged into one reading, or into several if a measure repeats.
	// Only the last 8 samples are searched for a match.
	return r.addCellToSample(row, "value", row.GetText("unit"), measureColumns[i], at, max(0, len(r.samples)-8))
}

// addCellToSample parses row's cell in column as a value of c's measure. It adds the value to the
// first sample, from firstIndex on, that is at timeOffset and lacks that measure, or else to a new
// sample.
func (r *recordingReader) addCellToSample(row spreadsheet.Row, column, unit string, c measureColumn, timeOffset time.Duration, firstIndex int) error {
	if row.GetText(column) == "" {
		return nil
	}
	number, err := row.ParseNumber(column)
	if err != nil {
		return err
	}
	i := firstIndex + slices.IndexFunc(r.samples[firstIndex:], func(s recordedSample) bool {
		_, hasMeasure := s.values[c.measure]
		return s.timeOffset == timeOffset && !hasMeasure
	})
	if i < firstIndex {
		i = len(r.samples)
		r.samples = append(r.samples, recordedSample{timeOffset: timeOffset, values: map[string]float64{}, units: map[string]string{}})
	}
	r.samples[i].values[c.measure] = number
	if unit != "" {
		r.samples[i].units[c.measure] = unit
	}
	return nil
}

var (
	elapsedTimePattern  = regexp.MustCompile(`^(\d{1,5}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$`)
	durationsByUnitName = map[string]time.Duration{"": time.Second, "s": time.Second, "sec": time.Second, "seconds": time.Second, "ms": time.Millisecond, "min": time.Minute, "h": time.Hour}
)

// parseRowTime returns row's time, as an offset from an origin that is the same for every row.
func (r *recordingReader) parseRowTime(row spreadsheet.Row) (timeOffset time.Duration, err error) {
	const maxOffset = 140 * 365 * 24 * time.Hour // fits Unix times, and the difference of any two
	var timeFormat string
	if m := elapsedTimePattern.FindStringSubmatch(row.GetText("time")); m != nil {
		timeFormat = "hours and minutes"
		timeOffset, err = time.ParseDuration(m[1] + "h" + m[2] + "m0" + m[3] + "s")
		if timeOffset < r.previousRowTimeOffset {
			return 0, row.WrapCellError("time", apperr.Invalid.New("cell_time_out_of_order", "is before the row above; past midnight, go on to 24:00 or give dates"))
		}
	} else if strings.Contains(row.GetText("time"), ":") {
		timeFormat = "date and time"
		var t time.Time
		t, err = row.ParseTime("time")
		timeOffset = t.Sub(time.Unix(0, 0))
	} else {
		timeFormat = "number"
		var n float64
		n, err = row.ParseNumber("time")
		// A first time value with no unit is rejected if it is from 25569 to 73050, because it
		// could be either seconds or a spreadsheet day number for the years 1970 to 2099.
		if r.timeFormat == "" && r.table.GetHeadingUnit("time") == "" && 25569 <= n && n < 73051 {
			return 0, row.WrapCellError("time", apperr.Invalid.New("cell_time_ambiguous", `may be seconds or a spreadsheet's date; head the column "time [s]", or format it as a date and time`))
		}
		unit := durationsByUnitName[strings.ToLower(r.table.GetHeadingUnit("time"))]
		n *= float64(unit)
		if err == nil && (unit == 0 || math.IsNaN(n) || math.Abs(n) > float64(maxOffset)) {
			return 0, row.WrapCellError("time", apperr.Invalid.New("cell_not_time", `is not a time; head the column "time [s]", or with ms, min or h`))
		}
		timeOffset = time.Duration(n).Round(time.Millisecond)
	}
	r.timeFormat = cmp.Or(r.timeFormat, timeFormat)
	r.previousRowTimeOffset = timeOffset
	switch {
	case err != nil:
		return 0, err
	case timeFormat != r.timeFormat:
		return 0, row.WrapCellError("time", apperr.Invalid.New("cell_time_format_differs", "is not written like the first, as {format}", r.timeFormat))
	case timeOffset.Abs() > maxOffset:
		return 0, row.WrapCellError("time", apperr.Invalid.New("cell_time_out_of_range", "is too far from the present"))
	}
	return timeOffset, nil
}

// Duration returns the time from the first reading to the last.
func (r *Recording) Duration() time.Duration { return r.samples[len(r.samples)-1].timeOffset }

// ToReadingsEndingAt returns the recording's readings, shifted so that the last one's time is end.
func (r *Recording) ToReadingsEndingAt(end time.Time) ReadingBatch {
	start := end.Add(-r.Duration())
	readings := make(ReadingBatch, len(r.samples))
	for i, s := range r.samples {
		readings[i] = s.toReading(start.Add(s.timeOffset))
	}
	return readings
}

func (s recordedSample) toReading(at time.Time) device.Reading {
	return device.Reading{Time: at, Values: s.values, Units: s.units}
}

func (r *Recording) sendReadings(ctx context.Context, conn *bedConnection) error {
	start := time.Now()
	for _, s := range r.samples {
		at := start.Add(conn.toRealDuration(s.timeOffset))
		if err := retry.Sleep(ctx, time.Until(at)); err != nil {
			return err
		}
		if err := conn.send(ctx, ReadingBatch{s.toReading(at)}); err != nil {
			return err
		}
	}
	return nil
}
