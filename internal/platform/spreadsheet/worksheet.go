package spreadsheet

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

// readCostPerCellBytes is subtracted from the read budget for each cell of a row, even an empty
// one. It is the size of the cell's two 16-byte Go string headers.
const readCostPerCellBytes = 32

// richText is a shared or an inline string, without its phonetic runs.
type richText struct {
	PlainText         string   `xml:"t"`
	FormattedRunTexts []string `xml:"r>t"`
}

func (t richText) String() string {
	return unescapeText(t.PlainText + strings.Join(t.FormattedRunTexts, ""))
}

// characterEscapePattern matches the escape for a character that XML cannot hold.
var characterEscapePattern = regexp.MustCompile(`_x[0-9A-Fa-f]{4}_`)

func unescapeText(text string) string {
	return characterEscapePattern.ReplaceAllStringFunc(text, func(escape string) string {
		code, _ := strconv.ParseUint(escape[2:6], 16, 16) // the pattern has checked it
		return string(rune(code))
	})
}

type cellElement struct {
	CellAddress  string   `xml:"r,attr"`
	ValueType    string   `xml:"t,attr"`
	StyleIndex   int      `xml:"s,attr"`
	RawValue     string   `xml:"v"`
	InlineString richText `xml:"is"`
}

// A worksheetReader adds the rows of one sheet to a rowCollector.
type worksheetReader struct {
	book             *workbook
	collector        *rowCollector
	currentRow       Row // not yet added to collector
	lastColumnNumber int // 1-based
}

func (b *workbook) readSheet(sheet worksheet, collector *rowCollector) error {
	reader := worksheetReader{book: b, collector: collector}
	if err := b.walkXMLPart(sheet.partName, reader.readElement); err != nil {
		return err
	}
	return collector.add(reader.currentRow)
}

func (r *worksheetReader) readElement(e xmlElement) error {
	switch e.Name.Local {
	case "row":
		previous := r.currentRow
		line, _ := strconv.Atoi(e.getAttribute("r")) // the r attribute is optional
		r.currentRow = Row{LineNumber: max(line, previous.LineNumber+1)}
		r.lastColumnNumber = 0
		return r.collector.add(previous)
	case "c":
		var cell cellElement
		if err := e.decode(&cell); err != nil {
			return err
		}
		return r.addCell(cell)
	}
	return nil
}

// addCell adds cell to the current row in two forms: the displayed text, which keeps an id's
// leading zeros, and the unformatted value, which is the same in every locale.
func (r *worksheetReader) addCell(cell cellElement) (err error) {
	r.lastColumnNumber++
	if cell.CellAddress != "" {
		r.lastColumnNumber, _, err = excelize.CellNameToCoordinates(cell.CellAddress)
		if err != nil {
			return errCorruptWorkbook
		}
	}
	shown, stored, err := r.book.readCellValues(cell)
	if err != nil || stored == "" {
		return err
	}
	paddingCount := max(0, r.lastColumnNumber-len(r.currentRow.cells))
	if err := r.book.consumeReadBudget(paddingCount*readCostPerCellBytes + len(shown)); err != nil {
		return err
	}
	if r.lastColumnNumber > excelize.MaxColumns {
		return fmt.Errorf("row %d has over %d cells", r.currentRow.LineNumber, excelize.MaxColumns)
	}
	r.currentRow.cells = append(r.currentRow.cells, make([]string, paddingCount)...)
	r.currentRow.unformattedCells = append(r.currentRow.unformattedCells, make([]string, paddingCount)...)
	r.currentRow.cells[r.lastColumnNumber-1] = shown
	r.currentRow.unformattedCells[r.lastColumnNumber-1] = stored
	return nil
}

func (b *workbook) readCellValues(cell cellElement) (displayText, storedValue string, err error) {
	switch {
	case cell.ValueType == "inlineStr" && cell.RawValue == "":
		storedValue = cell.InlineString.String()
	case cell.RawValue == "":
	case cell.ValueType == "s":
		index, err := strconv.Atoi(strings.TrimSpace(cell.RawValue))
		if err != nil || index < 0 || index >= len(b.sharedStrings) {
			return "", "", errCorruptWorkbook
		}
		storedValue = b.sharedStrings[index]
	case cell.ValueType == "b":
		return strings.ToUpper(strconv.FormatBool(cell.RawValue != "0")), cell.RawValue, nil
	case cell.ValueType == "" || cell.ValueType == "n":
		displayText, cost, err := b.formatter.formatNumber(cell.RawValue, cell.StyleIndex)
		if err != nil {
			return "", "", err
		}
		return displayText, cell.RawValue, b.consumeReadBudget(cost)
	default: // a formula's text, an error value or an ISO 8601 date
		storedValue = unescapeText(cell.RawValue)
	}
	return storedValue, storedValue, nil
}
