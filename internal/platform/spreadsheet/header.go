package spreadsheet

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/width"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// maxHeaderSearchRows is how many non-empty rows are searched for the header.
const maxHeaderSearchRows = 50

// A headerRow is a row whose cells have been matched to the requested columns.
type headerRow struct {
	Row
	cellIndexByColumn map[string]int // cell index of each matched column
	duplicateColumn   string         // a column that two headings match
	ignoredHeadings   []string
}

// MatchesHeading reports whether heading equals c.Name or one of c.Aliases, ignoring case, spacing
// and punctuation.
func (c Column) MatchesHeading(heading string) bool {
	heading = normalizeHeading(heading)
	return heading == normalizeHeading(c.Name) || slices.ContainsFunc(c.Aliases, func(alias string) bool { return heading == normalizeHeading(alias) })
}

// normalizeHeading reduces name to lower-case letters and digits. It keeps CSV separators, so that
// a line split at the wrong separator matches nothing.
func normalizeHeading(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsNumber(r) || strings.ContainsRune(csvSeparators, r) {
			return unicode.ToLower(r)
		}
		return -1
	}, norm.NFKC.String(name))
}

var bracketedUnitPattern = regexp.MustCompile(`^([^(\[]+)[(\[]([^()\[\]]*)[)\]]$`)

func splitHeadingAndUnit(heading string) (name, unit string) {
	if m := bracketedUnitPattern.FindStringSubmatch(width.Fold.String(heading)); m != nil {
		return m[1], strings.TrimSpace(m[2])
	}
	return heading, ""
}

// indexColumnsByHeading maps each normalized name and alias to the index of the first column that has it.
func indexColumnsByHeading(columns []Column) map[string]int {
	indexes := map[string]int{}
	for i, c := range slices.Backward(columns) {
		indexes[normalizeHeading(c.Name)] = i
		for _, alias := range c.Aliases {
			indexes[normalizeHeading(alias)] = i
		}
	}
	return indexes
}

// findColumnIndexForHeading returns the index in columnIndexes for heading, with or without its
// bracketed unit, or -1 if heading matches no column.
func findColumnIndexForHeading(heading string, columnIndexes map[string]int) int {
	const maxHeadingLength = 200
	if len(heading) > maxHeadingLength {
		return -1
	}
	if i, ok := columnIndexes[normalizeHeading(heading)]; ok {
		return i
	}
	name, _ := splitHeadingAndUnit(heading)
	if i, ok := columnIndexes[normalizeHeading(name)]; ok {
		return i
	}
	return -1
}

// findHeader returns the row, among the first maxHeaderSearchRows of rows, whose cells match the
// most columns. The earliest row wins a tie.
func findHeader(rows []Row, columns []Column) (best headerRow) {
	columnIndexes := indexColumnsByHeading(columns)
	for i, row := range rows[:min(len(rows), maxHeaderSearchRows)] {
		h := headerRow{Row: row, cellIndexByColumn: map[string]int{}}
		for at, heading := range row.cells {
			if heading == "" {
				continue
			}
			c := findColumnIndexForHeading(heading, columnIndexes)
			if c < 0 {
				h.ignoredHeadings = append(h.ignoredHeadings, heading)
				continue
			}
			name := columns[c].Name
			if _, taken := h.cellIndexByColumn[name]; taken {
				h.duplicateColumn = name
			}
			h.cellIndexByColumn[name] = at
		}
		if i == 0 || len(h.cellIndexByColumn) > len(best.cellIndexByColumn) {
			best = h
		}
	}
	return best
}

func (h headerRow) validate(columns []Column) error {
	var all, missing []string
	for _, c := range columns {
		all = append(all, c.Name)
		if _, found := h.cellIndexByColumn[c.Name]; c.Required && !found {
			missing = append(missing, c.Name)
		}
	}
	switch {
	case h.LineNumber == 0:
		return apperr.Invalid.New("table_empty", "the table is empty")
	case len(h.cellIndexByColumn) == 0:
		return apperr.Invalid.New("table_header_missing", "the table has no header; start it with a row that names its columns, from: {columns}", all)
	case len(missing) > 0:
		return h.WrapErrorWithLine(apperr.Invalid.New("columns_missing", "the header lacks {columns:and}; it has {header:.300q}", missing, strings.Join(h.cells, ", ")))
	case h.duplicateColumn != "":
		return h.WrapErrorWithLine(apperr.Invalid.New("duplicate_column", "two columns hold {column}; remove or rename one", h.duplicateColumn))
	}
	return nil
}
