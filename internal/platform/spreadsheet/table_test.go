package spreadsheet

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/xuri/excelize/v2"
	"golang.org/x/text/encoding/unicode"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/charset"
)

var testColumns = []Column{
	{Name: "mrn", Aliases: []string{"record number"}, Required: true},
	{Name: "family_name"},
	{Name: "weight"},
	{Name: "born"},
}

// readTableAsText parses fileContent, and returns each row's line number and non-empty cells as one
// string, or the text of the parse error.
func readTableAsText(t testing.TB, fileContent string) string {
	t.Helper()
	refused := func(err error) string {
		if !apperr.Invalid.Is(err) {
			t.Errorf("not an Invalid error: %v", err)
		}
		return err.Error()
	}
	table, err := Read(strings.NewReader(fileContent), charset.EncodingChoice{}, testColumns...)
	if err != nil {
		return refused(err)
	}
	var rows []string
	for _, r := range table.Rows {
		id, err := r.ParseIdentifier("mrn")
		if err != nil {
			return refused(err)
		}
		row := strings.TrimSpace(fmt.Sprint(r.LineNumber, ":", id, " ", r.GetText("family_name")))
		if r.GetText("weight") != "" {
			n, err := r.ParseNumber("weight")
			if err != nil {
				return refused(err)
			}
			row += fmt.Sprint(" ", n)
		}
		if r.GetText("born") != "" {
			day, err := r.ParseDate("born")
			if err != nil {
				return refused(err)
			}
			row += " " + day.Format(time.DateOnly)
		}
		rows = append(rows, row)
	}
	return strings.Join(rows, "|")
}

func TestRead_ParsesLocaleAndLayoutVariants(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("mrn\tx\tfamily name\r\n007\t\tMüller\r\n")
	for name, c := range map[string][2]string{
		"plain":                                  {"mrn,family_name,weight\n007,Müller,70.125", "2:007 Müller 70.125"},
		"German":                                 {"MRN;Family Name;Weight (kg);Born\r\n007;Müller, Jr;70,5;01.02.1950\r\n", "2:007 Müller, Jr 70.5 1950-02-01"},
		"UTF-16":                                 {utf16, "2:007 Müller"},
		"BOM and sep":                            {"\ufeffsep=;\nmrn;weight\n007;1.234,5\n", "3:007 1234.5"},
		"late accent":                            {"mrn,family_name" + strings.Repeat("\n", 2000) + "007,Müller", "2001:007 Müller"},
		"title and gaps":                         {"Ward 3, MRN\n\n,,,\n, Record-Number ,,weight,\n,007,,70,\n,,,,\n,008,,NaN\n", "5:007 70|7:008 NaN"},
		"one column":                             {"mrn;\r007;\r008;\r", "2:007|3:008"},
		"quotes":                                 {"mrn, family_name\n007, \"de la\nCruz\"\n=\"008\",Jo \"J\" Li\n", "2:007 de la\nCruz|4:008 Jo \"J\" Li"},
		"full width":                             {"ＭＲＮ,weight（kg）\n1,７０．５\n", "2:1 70.5"},
		"second page":                            {"mrn\n007\nmrn\n008\n", "2:007|4:008"},
		"decimal comma inferred from the column": {"mrn;weight\n1;3,250\n2;70,5\n", "2:1 3.25|3:2 70.5"},
		"day first":                              {"mrn,born\n1,01/02/1950\n2,13/02/1950\n", "2:1 1950-02-01|3:2 1950-02-13"},
		"month first":                            {"mrn,born\n1,1/2/1950 12:00 AM\n2,2/13/1950\n", "2:1 1950-01-02|3:2 1950-02-13"},
		"other dates":                            {"mrn,born\n1,2-FEB-1950\n2,19500202\n3,02/02/1950\n4,1950-02-02T00:00:00+08:00", "2:1 1950-02-02|3:2 1950-02-02|4:3 1950-02-02|5:4 1950-02-02"},
	} {
		if got := readTableAsText(t, c[0]); got != c[1] {
			t.Errorf("%s: got %q, expected %q", name, got, c[1])
		}
	}
}

func TestRead_RejectsAmbiguousInputWithLineAndValue(t *testing.T) {
	for _, c := range [][2]string{
		{"mrn,born\n1,01/02/1950\n", `line 2: born "01/02/1950" can be read in two ways`},
		{"mrn,born\n1,13/02/1950\n2,02/13/1950\n3,01/02/1950\n", `line 4: born "01/02/1950" can be read in two ways`},
		{"mrn,born\n1,13/02/26\n", `line 2: born "13/02/26" is not a date`},
		{"mrn,born\n1,1950-02-30\n", `"1950-02-30" is not a date`},
		{"mrn;weight\n1;1.234\n", `line 2: weight "1.234" can be read in two ways`},
		{"mrn,weight\n1,\"1,234\"\n", `"1,234" can be read in two ways`},
		{"mrn,weight\n1,Inf\n", `"Inf" is not a number`},
		{"mrn,weight\n1,70,5\n", `line 2: "5" has no heading`},
		{"mrn\n100235.0\n", `line 2: mrn "100235.0" was saved as a decimal`},
		{"mrn\n1.23457E+11\n", `line 2: mrn "1.23457E+11" has lost digits`},
		{"mrn,family_name\n1,\"Li\n2,Wu\n", "line 2: a quotation mark is not closed"},
		{"mrn,record number\n", "line 1: two columns hold mrn"},
		{"weight\n70\n", "line 1: the header lacks mrn"},
		{"1,2\n", "no header"},
		{"\n \n", "empty"},
		{"GIF89a\x00", "not a table"},
		{"\xd0\xcf\x11\xe0", "save it as xlsx"},
		{"PK\x03\x04", "cannot read the workbook"},
		{"mrn" + strings.Repeat(",x", maxTableColumnCount), "split it"},
		{strings.Repeat(",", maxTableCellCount+1), "split it"},
		{strings.Repeat(" ", MaxFileBytes+1), "split it"},
	} {
		if got := readTableAsText(t, c[0]); !strings.Contains(got, c[1]) {
			t.Errorf("%.40q: got %q, expected %q", c[0], got, c[1])
		}
	}
}

func TestRead_ReturnsUnitsTimesAndIgnoredHeadings(t *testing.T) {
	table, err := Read(strings.NewReader("mrn,Weight [lb],born,Notes\n1,2,2027-01-02 10:00:00.5 +01:00"), charset.EncodingChoice{}, testColumns...)
	if err != nil {
		t.Fatal(err)
	}
	at, _ := table.Rows[0].ParseTime("born")
	got := fmt.Sprint(table.GetHeadingUnit("weight"), table.IgnoredHeadings, table.HasColumn("family_name"), at)
	if expected := "lb[Notes] false 2027-01-02 09:00:00.5 +0000 UTC"; got != expected {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

// buildWorkbook builds an xlsx file with a cover sheet and a sheet of patient rows, applies edit to
// it, and returns the file's content.
func buildWorkbook(t testing.TB, edit func(*excelize.File) error) string {
	book := excelize.NewFile()
	zeros, rounding := "000000", "#,##0"
	padded, _ := book.NewStyle(&excelize.Style{CustomNumFmt: &zeros})
	whole, _ := book.NewStyle(&excelize.Style{CustomNumFmt: &rounding})
	short, _ := book.NewStyle(&excelize.Style{NumFmt: 14})
	_, err := book.NewSheet("List")
	var file bytes.Buffer
	for _, err := range []error{
		err,
		book.SetCellValue("Sheet1", "A1", "Read me first"),
		book.SetSheetRow("List", "B3", &[]any{"MRN", "Family name", "Weight", "Born"}),
		book.SetSheetRow("List", "B5", &[]any{7, "Müller", 1234.5, 18295}),
		book.SetSheetRow("List", "B6", &[]any{123456789012345, "Li", 3.125, "1950-02-01"}),
		book.SetCellStyle("List", "B5", "B5", padded),
		book.SetCellStyle("List", "D5", "D5", whole),
		book.SetCellStyle("List", "E5", "E5", short),
		edit(book),
		book.Write(&file),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	return file.String()
}

func TestRead_ParsesFormattedWorkbookCells(t *testing.T) {
	for expected, edit := range map[string]func(*excelize.File) error{
		"5:000007 Müller 1234.5 1950-02-01|6:123456789012345 Li 3.125 1950-02-01": func(*excelize.File) error { return nil },
		"1234.5 1954-02-02": func(b *excelize.File) error {
			return b.SetWorkbookProps(&excelize.WorkbookPropsOptions{Date1904: new(true)})
		},
		`line 6: born "1950" is not a date`: func(b *excelize.File) error { return b.SetCellValue("List", "E6", 1950) },
		"has lost digits":                   func(b *excelize.File) error { return b.SetCellDefault("List", "B6", "1.23456789012345E+17") },
		"both hold":                         func(b *excelize.File) error { return b.SetSheetCol("Sheet1", "A1", &[]any{"mrn", 1}) },
		"split it":                          func(b *excelize.File) error { return b.SetCellValue("List", "XFD9", 1) },
	} {
		if got := readTableAsText(t, buildWorkbook(t, edit)); !strings.Contains(got, expected) {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
}

func FuzzRead_ReturnsRowsOrInvalidError(f *testing.F) {
	f.Add("sep=;\nTitle\nmrn;weight (kg);born\n\"1\";1.234,5;1/2/1950 3:04 PM\n")
	f.Add(buildWorkbook(f, func(*excelize.File) error { return nil }))
	f.Fuzz(func(t *testing.T, file string) { readTableAsText(t, file) })
}
