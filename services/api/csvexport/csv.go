// Package csvexport writes a patient's readings as CSV that is safe to open in a spreadsheet.
package csvexport

import (
	"encoding/csv"
	"fmt"
	"io"
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/vitals"
)

// ExportOptions specifies the record number, measure columns and temperature unit of a CSV export.
type ExportOptions struct {
	PatientMRN     string
	ColumnMeasures []*vitals.MeasureDefinition
	UseFahrenheit  bool
}

// SelectColumns returns the core measures and the site's own, followed by each other measure or
// channel of catalog for which hasValues is true.
func SelectColumns(catalog *vitals.Catalog, hasValues func(measure string) bool) []*vitals.MeasureDefinition {
	var fixed, optional []*vitals.MeasureDefinition
	for _, base := range catalog.ListMeasures() {
		for _, d := range catalog.ListChannels(base) {
			if d == base && (d.IsSiteDefined || !d.IsOptional) {
				fixed = append(fixed, d)
			} else if hasValues(d.Name) {
				optional = append(optional, d)
			}
		}
	}
	return append(fixed, optional...)
}

// WriteCSV writes a header to w, then streams one row for each reading. After an error the output
// is incomplete, so the caller must fail the download.
func WriteCSV(w io.Writer, l ExportOptions, readings iter.Seq2[vitals.Reading, error]) error {
	row, column := []string{"mrn", "time", "device"}, map[string]int{}
	for _, m := range l.ColumnMeasures {
		column[m.Name] = len(row)
		unit := m.Unit
		if l.convertsToFahrenheit(m.Name) {
			unit = "degF"
		}
		row = append(row, fmt.Sprintf("%s (%s)", m.Name, strings.NewReplacer("[", "", "]", "").Replace(escapeFormula(unit))))
	}
	row = append(row, "notes")
	// Excel reads UTF-8 only after a byte order mark.
	if _, err := io.WriteString(w, "\ufeff"); err != nil {
		return err
	}
	out := csv.NewWriter(w)
	out.UseCRLF = true
	if err := out.Write(row); err != nil {
		return err
	}
	mrn := escapeFormula(l.PatientMRN)
	for r, err := range readings {
		if err != nil {
			return err
		}
		clear(row)
		row[0] = mrn
		l.fillRow(row, column, r)
		if err := out.Write(row); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

// fillRow writes reading r into the CSV cells of row. A doubtful value goes in the notes cell
// instead of its measure's column, so that the value is not charted.
func (l ExportOptions) fillRow(row []string, columnIndexByMeasure map[string]int, r vitals.Reading) {
	row[1], row[2] = r.Time.ToTime().Format("2006-01-02T15:04:05.000Z"), escapeFormula(r.Device)
	if observations.IsManualDevice(r.Device) {
		row[2] = "by hand"
	}
	var notes []string
	for _, v := range r.Values {
		switch at, listed := columnIndexByMeasure[v.Measure]; {
		case v.IsNull:
			notes = append(notes, v.Measure+" has no value")
		case v.IsDoubtful:
			notes = append(notes, v.Measure+" is doubtful: "+formatNumber(v.Number))
		case !listed:
			notes = append(notes, v.Measure+" is "+formatNumber(v.Number))
		case l.convertsToFahrenheit(v.Measure):
			row[at] = formatNumber(math.Round((v.Number*1.8+32)*100) / 100)
		default:
			row[at] = formatNumber(v.Number)
		}
	}
	if r.IsHubTimestamped {
		notes = append(notes, "timed by the hub")
	}
	row[len(row)-1] = strings.Join(notes, ". ")
}

func (l ExportOptions) convertsToFahrenheit(measure string) bool {
	return l.UseFahrenheit && vitals.TrimChannelSuffix(measure) == vitals.Temperature
}

func formatNumber(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

// escapeFormula puts an apostrophe wherever a spreadsheet could take text for a formula:
// at its start, and after a semicolon, where some locales begin a new cell.
func escapeFormula(text string) string {
	parts := strings.Split(text, ";")
	for i, part := range parts {
		if strings.IndexAny(strings.TrimLeft(part, ` "`), "=+-@\t\r＝＋－＠") == 0 {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
