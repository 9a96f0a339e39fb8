package spreadsheet

import (
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/xuri/excelize/v2"
)

const (
	firstCustomFormatID   = 164
	maxNumberFormatCount  = 500 // distinct number formats in use; Excel allows about 250
	maxNumberFormatLength = 255 // in characters, as in Excel

	// readCostPerFormatCodeByte is the read budget, in bytes, that formatting one cell consumes per byte of
	// its custom number format.
	readCostPerFormatCodeByte = 8

	scratchSheet, scratchCell = "Sheet1", "A1"
)

// A numberFormatter displays numbers as a workbook's styles specify. excelize
// formats only cells, so each number passes through a cell of a scratch workbook.
type numberFormatter struct {
	formatIDsByStyleIndex []int
	customFormatCodesByID map[int]string // format codes, keyed by format id

	scratchWorkbook         *excelize.File
	scratchStylesByFormatID map[int]int
}

func newNumberFormatter(usesDate1904 bool) (*numberFormatter, error) {
	f := &numberFormatter{customFormatCodesByID: map[int]string{}, scratchWorkbook: excelize.NewFile(), scratchStylesByFormatID: map[int]int{}}
	return f, f.scratchWorkbook.SetWorkbookProps(&excelize.WorkbookPropsOptions{Date1904: &usesDate1904})
}

// readNumberFormats reads the number formats from one element of the styles part.
func (f *numberFormatter) readNumberFormats(e xmlElement) error {
	type format struct {
		ID   int    `xml:"numFmtId,attr"`
		Code string `xml:"formatCode,attr"`
	}
	var list struct {
		Formats []format `xml:",any"`
	}
	if e.Name.Local != "numFmts" && e.Name.Local != "cellXfs" {
		return nil
	}
	if err := e.decode(&list); err != nil {
		return err
	}
	for _, item := range list.Formats {
		if e.Name.Local == "numFmts" {
			f.customFormatCodesByID[item.ID] = item.Code
		} else {
			f.formatIDsByStyleIndex = append(f.formatIDsByStyleIndex, item.ID)
		}
	}
	return nil
}

// formatNumber formats storedValue as the cell style styleIndex displays it. costBytes is the
// amount that the caller must subtract from the read budget.
func (f *numberFormatter) formatNumber(storedValue string, styleIndex int) (displayText string, costBytes int, err error) {
	// Return NaN, infinities and non-numbers unformatted, because excelize's fraction formats may
	// loop forever on NaN or an infinity.
	if number, parseErr := strconv.ParseFloat(storedValue, 64); parseErr != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return storedValue, 0, nil //nolint:nilerr // The column's parser reports the value.
	}
	formatID := 0
	if 0 <= styleIndex && styleIndex < len(f.formatIDsByStyleIndex) {
		formatID = f.formatIDsByStyleIndex[styleIndex]
	}
	style, err := f.getOrCreateScratchStyleID(formatID)
	if err != nil {
		return "", 0, err
	}
	if err := f.scratchWorkbook.SetCellDefault(scratchSheet, scratchCell, storedValue); err != nil {
		return "", 0, err
	}
	if err := f.scratchWorkbook.SetCellStyle(scratchSheet, scratchCell, scratchCell, style); err != nil {
		return "", 0, err
	}
	displayText, err = f.scratchWorkbook.GetCellValue(scratchSheet, scratchCell)
	return displayText, readCostPerFormatCodeByte * len(f.customFormatCodesByID[formatID]), err
}

func (f *numberFormatter) getOrCreateScratchStyleID(formatID int) (int, error) {
	if style, ok := f.scratchStylesByFormatID[formatID]; ok {
		return style, nil
	}
	code := f.customFormatCodesByID[formatID]
	if len(f.scratchStylesByFormatID) == maxNumberFormatCount || utf8.RuneCountInString(code) > maxNumberFormatLength {
		return 0, fmt.Errorf("it uses over %d number formats, or one of over %d characters", maxNumberFormatCount, maxNumberFormatLength)
	}
	var definition excelize.Style
	if code != "" {
		definition.CustomNumFmt = &code
	} else if formatID < firstCustomFormatID {
		definition.NumFmt = formatID
	}
	style, err := f.scratchWorkbook.NewStyle(&definition)
	f.scratchStylesByFormatID[formatID] = style
	return style, err
}
