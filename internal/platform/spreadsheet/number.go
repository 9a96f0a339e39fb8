package spreadsheet

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/width"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// A notationUsage records which of two alternative notations, such as day-first and month-first
// dates, appear in a column's unambiguous cells. It decides how the column's ambiguous cells are
// parsed.
type notationUsage struct{ usesFirstNotation, usesSecondNotation bool }

// cellParseErrors holds the two errors for a cell that may be in either of two notations.
// errInvalid is for text that is valid in neither, and errAmbiguous for text that gives a different
// value in each.
type cellParseErrors struct{ errInvalid, errAmbiguous error }

var numberParseErrors = cellParseErrors{
	apperr.Invalid.New("cell_not_number", "is not a number; write it like 1234 or 1.2340, with no unit"),
	apperr.Invalid.New("cell_number_ambiguous", "can be read in two ways; write it like 1234 or 1.2340, with no unit"),
}

var dateParseErrors = cellParseErrors{
	apperr.Invalid.New("cell_not_date", "is not a date; write it like 1950-12-31"),
	apperr.Invalid.New("cell_date_ambiguous", "can be read in two ways; write it like 1950-12-31"),
}

type notationUsageCacheKey struct {
	column      string
	parseErrors cellParseErrors
}

// parseCellInferringNotation parses r's cell in column with parseFirstNotation and
// parseSecondNotation. If they return different values, it uses the notation of the column's
// unambiguous cells, and returns parseErrors.errAmbiguous if those cells use both notations or
// neither.
func parseCellInferringNotation[T comparable](r Row, column string, parseErrors cellParseErrors, parseFirstNotation, parseSecondNotation func(string) (T, bool)) (T, error) {
	a, isFirst := parseFirstNotation(r.GetText(column))
	b, isSecond := parseSecondNotation(r.GetText(column))
	var none T
	switch {
	case !isFirst && !isSecond:
		return none, r.WrapCellError(column, parseErrors.errInvalid)
	case !isSecond || isFirst && a == b:
		return a, nil
	case !isFirst:
		return b, nil
	}

	h, known := r.table.notationUsages[notationUsageCacheKey{column, parseErrors}]
	if !known {
		for _, other := range r.table.Rows {
			_, isFirst := parseFirstNotation(other.GetText(column))
			_, isSecond := parseSecondNotation(other.GetText(column))
			h = notationUsage{h.usesFirstNotation || isFirst && !isSecond, h.usesSecondNotation || isSecond && !isFirst}
		}
		r.table.notationUsages[notationUsageCacheKey{column, parseErrors}] = h
	}
	switch {
	case h.usesFirstNotation == h.usesSecondNotation:
		return none, r.WrapCellError(column, parseErrors.errAmbiguous)
	case h.usesFirstNotation:
		return a, nil
	default:
		return b, nil
	}
}

var (
	missingValueTexts           = []string{"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "–", "—"}
	numberPunctuationNormalizer = strings.NewReplacer("−", "-", "\u00a0", " ", "\u202f", " ", "'", " ", "’", " ")

	parseNumberWithDecimalPoint = newNumberParser(".", ",")
	parseNumberWithDecimalComma = newNumberParser(",", ".")
)

// newNumberParser returns a parser for numbers with the given decimal and thousands separators.
func newNumberParser(decimalSeparator, thousandsSeparator string) func(string) (float64, bool) {
	shape := regexp.MustCompile(`^[+-]?(\d*|[1-9]\d{0,2}([ ` + thousandsSeparator + `]\d{3})+)([` + decimalSeparator + `]\d*)?([eE][+-]?\d+)?$`)
	plain := strings.NewReplacer(" ", "", thousandsSeparator, "", decimalSeparator, ".")
	return func(text string) (float64, bool) {
		text = numberPunctuationNormalizer.Replace(width.Fold.String(text))
		n, err := strconv.ParseFloat(plain.Replace(text), 64)
		return n, err == nil && shape.MatchString(text)
	}
}

// ParseNumber returns the number in column, or NaN if the cell is empty or is a marker such as
// "n/a".
func (r Row) ParseNumber(column string) (float64, error) {
	text := r.GetText(column)
	if slices.Contains(missingValueTexts, strings.ToLower(text)) {
		return math.NaN(), nil
	}
	if n, ok := r.getUnformattedNumber(column); ok && !strings.ContainsAny(text, "%/:") {
		return n, nil
	}
	// In a workbook or a comma-separated file, a point is always the decimal separator, so no
	// notation needs to be inferred.
	if n, ok := parseNumberWithDecimalPoint(text); ok && (r.table.isCommaSeparated || r.unformattedCells != nil) && !strings.Contains(text, ",") {
		return n, nil
	}
	return parseCellInferringNotation(r, column, numberParseErrors, parseNumberWithDecimalPoint, parseNumberWithDecimalComma)
}

// getUnformattedNumber returns the number stored in a workbook's cell, and reports whether the cell
// displays it differently.
func (r Row) getUnformattedNumber(column string) (float64, bool) {
	stored := trimCell(r.table.getCell(r.unformattedCells, column))
	n, ok := parseNumberWithDecimalPoint(stored)
	return n, ok && stored != r.GetText(column)
}

var (
	idInScientificNotationPattern = regexp.MustCompile(`^\d[.,]\d+E\+\d+$|^\dE\+\d+$`)
	idWithDecimalZerosPattern     = regexp.MustCompile(`^\d+[.,]00?$`) // such as 12.0, which is a different id from 12
)

// ParseIdentifier returns r's cell in column as an identifier, such as a medical record number. It
// returns an error if a spreadsheet program has altered the identifier by saving it as a number, as
// in 1.2E+11.
func (r Row) ParseIdentifier(column string) (string, error) {
	text := r.GetText(column)
	n, isNumber := r.getUnformattedNumber(column)
	switch {
	case isNumber && n >= 1e15: // Excel keeps 15 digits
	case !idInScientificNotationPattern.MatchString(text) && !idWithDecimalZerosPattern.MatchString(text):
		return text, nil
	case isNumber:
		return strconv.FormatFloat(n, 'f', -1, 64), nil
	case idWithDecimalZerosPattern.MatchString(text):
		return "", r.WrapCellError(column, apperr.Invalid.New("cell_saved_as_decimal", "was saved as a decimal number; format the column as text, and enter it without the decimals"))
	}
	return "", r.WrapCellError(column, apperr.Invalid.New("cell_lost_digits", "has lost digits; format the column as text, and enter it again"))
}
