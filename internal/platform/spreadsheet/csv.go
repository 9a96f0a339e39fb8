package spreadsheet

import (
	"encoding/csv"
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/charset"
)

const csvSeparators = ",;\t|"

var (
	lineEndReplacer     = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
	excelSepLinePattern = regexp.MustCompile(`(?i)^"?sep=([` + csvSeparators + `])"?[` + csvSeparators + `]*\n`)
)

func readCSV(data []byte, encoding charset.EncodingChoice, columns []Column) (*Table, error) {
	text, err := encoding.Decode(data)
	if err != nil {
		return nil, err
	}
	text = lineEndReplacer.Replace(text)
	if strings.ContainsRune(text, 0) {
		return nil, apperr.Invalid.New("file_not_table", "this is not a table; save it as CSV in UTF-8, or as xlsx")
	}

	candidates := csvSeparators
	if m := excelSepLinePattern.FindStringSubmatch(text); m != nil {
		candidates, text = m[1], text[len(m[0])-1:] // keep the newline, to preserve line numbers
	}
	// Choose the separator whose header row matches the most columns.
	separator, bestMatchCount := ',', -1
	for _, candidate := range candidates {
		top, _ := parseCSVRows(text, candidate, maxHeaderSearchRows)
		if n := len(findHeader(top, columns).cellIndexByColumn); n > bestMatchCount {
			separator, bestMatchCount = candidate, n
		}
	}

	rows, err := parseCSVRows(text, separator, maxTableRowCount+1)
	if err != nil {
		return nil, err
	}
	t, err := newTable(rows, columns)
	if err != nil {
		return nil, err
	}
	t.isCommaSeparated = separator == ',' && len(t.header.cells) > 1
	for _, r := range t.Rows {
		// A row with more cells than the header may have shifted into the wrong columns.
		if len(r.cells) > len(t.header.cells) {
			return nil, r.WrapErrorWithLine(apperr.Invalid.New("cell_without_heading", "{text:.80q} has no heading; add one, or put quotes round the cell that holds a {separator:q}", r.cells[len(r.cells)-1], separator))
		}
	}
	return t, nil
}

// parseCSVRows parses up to maxRowCount non-empty rows of text. On a syntax error it returns the
// preceding rows along with the error.
func parseCSVRows(text string, separator rune, maxRowCount int) ([]Row, error) {
	newReader := func(text string) *csv.Reader {
		r := csv.NewReader(strings.NewReader(text))
		r.Comma = separator
		r.FieldsPerRecord = -1
		r.TrimLeadingSpace = separator != '\t'
		return r
	}
	if strings.Count(text, string(separator)) > maxTableCellCount {
		return nil, apperr.Invalid.New("too_many_cells", "the table is over {max} cells; split it", maxTableCellCount)
	}
	reader := newReader(text)
	reader.LazyQuotes = true

	var g rowCollector
	for len(g.rows) < maxRowCount {
		start := reader.InputOffset()
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return g.rows, apperr.Invalid.New("unreadable_csv", "{reason}", err)
		}
		row := Row{cells: cells}
		row.LineNumber, _ = reader.FieldPos(0)
		// An unmatched quote is tolerated within one line. A cell that spans lines is parsed again
		// strictly, because an unclosed quote would otherwise absorb the following rows.
		if strings.Contains(strings.Join(cells, ""), "\n") {
			if _, err := newReader(text[start:reader.InputOffset()]).Read(); err != nil {
				return g.rows, row.WrapErrorWithLine(apperr.Invalid.New("unclosed_quote", "a quotation mark is not closed; close it or remove it"))
			}
		}
		if err := g.add(row); err != nil {
			return nil, err
		}
	}
	return g.rows, nil
}
