// Package spreadsheet reads a table from a CSV file saved in any locale, or from an xlsx workbook.
// It rejects ambiguous values instead of guessing. Errors in a file are [apperr.Invalid] errors,
// which may quote its cells.
package spreadsheet

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/charset"
)

// MaxFileBytes is the size, in bytes, of the largest file that Read accepts.
const MaxFileBytes = 32 << 20

const (
	maxTableRowCount    = 1_000_000
	maxTableColumnCount = 1000
	maxTableCellCount   = 8_000_000
)

// A Column describes a column to read. A heading matches Name or one of Aliases, ignoring case,
// spacing and punctuation, and may end in a unit or note in brackets.
type Column struct {
	Name     string
	Aliases  []string
	Required bool
}

// A Table is the rows below a file's header, without the empty ones. It is not
// safe for concurrent use.
type Table struct {
	Rows            []Row
	IgnoredHeadings []string // headings that match no column; worth showing to the user

	header           headerRow
	isCommaSeparated bool // if so, the decimal separator is a point
	usesDate1904     bool // the workbook counts days from 1904
	notationUsages   map[notationUsageCacheKey]notationUsage
}

// A Row is one non-empty data row of a Table, whose cells are read by column name.
type Row struct {
	LineNumber int // as an editor or a spreadsheet numbers it

	table            *Table
	cells            []string // as displayed
	unformattedCells []string // in a workbook, the same cells before formatting
}

// Read parses the CSV or xlsx file in r as a table with the given columns. The file may have them
// in any order, and may have other columns. encoding applies only to CSV files.
func Read(r io.Reader, encoding charset.EncodingChoice, columns ...Column) (*Table, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxFileBytes+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the table: %w", err)
	case len(data) > MaxFileBytes:
		return nil, apperr.Invalid.New("file_too_large", "the file is over {max_mib} MiB; split it", MaxFileBytes>>20)
	case bytes.HasPrefix(data, []byte("PK\x03\x04")):
		return readWorkbook(data, columns)
	case bytes.HasPrefix(data, []byte("\xd0\xcf\x11\xe0")):
		return nil, apperr.Invalid.New("unsupported_workbook", "this is an old or password-protected workbook; save it as xlsx or CSV, with no password")
	default:
		return readCSV(data, encoding, columns)
	}
}

// A rowCollector collects a file's non-empty rows, and enforces the limits on rows, columns and
// cells.
type rowCollector struct {
	rows      []Row
	cellCount int
}

func (g *rowCollector) add(r Row) error {
	g.cellCount += len(r.cells)
	for i, cell := range r.cells {
		r.cells[i] = trimCell(cell)
	}
	for len(r.cells) > 0 && r.cells[len(r.cells)-1] == "" {
		r.cells = r.cells[:len(r.cells)-1]
	}
	if len(r.cells) > 0 {
		g.rows = append(g.rows, r)
	}
	if len(g.rows) > maxTableRowCount || len(r.cells) > maxTableColumnCount || g.cellCount > maxTableCellCount {
		return r.WrapErrorWithLine(apperr.Invalid.New("table_too_large", "the table is over {max_rows} rows, {max_columns} columns or {max_cells} cells; split it", maxTableRowCount, maxTableColumnCount, maxTableCellCount))
	}
	return nil
}

// trimCell removes invisible padding, and unwraps the ="007" form that exports use to keep leading
// zeros.
func trimCell(cell string) string {
	cell = strings.TrimSpace(strings.Trim(cell, "\ufeff\u200b\u200e\u200f \t"))
	if len(cell) > 2 && strings.HasPrefix(cell, `="`) && strings.HasSuffix(cell, `"`) {
		return cell[2 : len(cell)-1]
	}
	return cell
}

// newTable finds the header row for columns in rows, and returns a Table of the data rows below
// that header.
func newTable(rows []Row, columns []Column) (*Table, error) {
	h := findHeader(rows, columns)
	if err := h.validate(columns); err != nil {
		return nil, err
	}
	t := &Table{IgnoredHeadings: h.ignoredHeadings, header: h, notationUsages: map[notationUsageCacheKey]notationUsage{}}
	t.Rows = slices.DeleteFunc(rows, func(r Row) bool {
		return r.LineNumber <= h.LineNumber || slices.Equal(r.cells, h.cells) // printed reports repeat the header on each page
	})
	for i := range t.Rows {
		t.Rows[i].table = t
	}
	return t, nil
}

// HasColumn reports whether the file has the named column.
func (t *Table) HasColumn(column string) bool {
	_, ok := t.header.cellIndexByColumn[column]
	return ok
}

// GetHeadingUnit returns the bracketed text at the end of column's heading, such as "s" for "Time
// [s]", or "" if there is none.
func (t *Table) GetHeadingUnit(column string) string {
	_, unit := splitHeadingAndUnit(t.getCell(t.header.cells, column))
	return unit
}

func (t *Table) getCell(cells []string, column string) string {
	if i, ok := t.header.cellIndexByColumn[column]; ok && i < len(cells) {
		return cells[i]
	}
	return ""
}

// GetText returns the trimmed text of r's cell in column, or "" if the file lacks that column.
func (r Row) GetText(column string) string { return r.table.getCell(r.cells, column) }

// WrapErrorWithLine returns an Invalid error with the row's line number, followed by reason.
func (r Row) WrapErrorWithLine(reason error) error {
	return apperr.Invalid.New("invalid_row", "line {line}: {reason}", r.LineNumber, reason)
}

// WrapCellError returns an Invalid error with a cell's line, column and value, followed by reason,
// such as "is not a number".
func (r Row) WrapCellError(column string, reason error) error {
	return r.WrapErrorWithLine(apperr.Invalid.New("invalid_cell", "{column} {text:.80q} {reason}", column, r.GetText(column), reason))
}
