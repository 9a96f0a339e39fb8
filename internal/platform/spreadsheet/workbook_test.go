package spreadsheet

import (
	"archive/zip"
	"bytes"
	"io"
	"maps"
	"runtime"
	"strings"
	"testing"
)

const (
	workbookPartName      = "xl/workbook.xml"
	sheetPartName         = "xl/worksheets/sheet1.xml"
	sharedStringsPartName = "xl/sharedStrings.xml"
	stylesPartName        = "xl/styles.xml"

	headerRowXML = `<row><c t="inlineStr"><is><t>mrn</t></is></c><c t="str"><v>family name</v></c></row>`
)

// buildRawWorkbook returns the content of a minimal xlsx file. overrides maps names of files in the
// archive to XML that replaces the default.
func buildRawWorkbook(t testing.TB, overrides map[string]string) string {
	t.Helper()
	parts := map[string]string{
		"_rels/.rels": `<Relationships><Relationship Id="a" Type="x/officeDocument" Target="xl/workbook.xml"/></Relationships>`,
		"xl/_rels/workbook.xml.rels": `<Relationships><Relationship Id="a" Type="x/worksheet" Target="/xl/worksheets/sheet1.xml"/>` +
			`<Relationship Id="b" Type="x/sharedStrings" Target="SharedStrings.xml"/><Relationship Id="c" Type="x/styles" Target="styles.xml"/></Relationships>`,
		workbookPartName: `<workbook><sheets><sheet name="List" r:id="a"/><sheet name="Old" state="hidden" r:id="a"/></sheets></workbook>`,
		sheetPartName:    buildSheetXML(`<row><c><v>7</v></c></row>`),
	}
	maps.Copy(parts, overrides)
	var file bytes.Buffer
	writer := zip.NewWriter(&file)
	for name, content := range parts {
		part, err := writer.Create(name)
		if err == nil {
			_, err = io.WriteString(part, content)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

func buildSheetXML(rows string) string {
	return "<worksheet><sheetData>" + headerRowXML + rows + "</sheetData></worksheet>"
}

func TestReadWorkbook_ReadsRichTextAndRejectsCorruption(t *testing.T) {
	const row = `<row r="4"><c r="A4"><f>3+4</f><v>7</v></c><c t="s"><v>0</v></c></row>`
	const sharedStrings = `<sst><si><r><t>山</t></r><r><rPr/><t>田_x005F_x0041_</t></r><rPh><t>ヤマダ</t></rPh></si></sst>`
	for expected, parts := range map[string]map[string]string{
		"4:7 山田_x0041_":  {sheetPartName: buildSheetXML(row), sharedStringsPartName: sharedStrings},
		"it is damaged":  {sheetPartName: buildSheetXML(row)},
		"unexpected EOF": {sheetPartName: "<worksheet><sheetData>" + headerRowXML + `<row><c><v>7</v></c></row>`},
		"visible sheet":  {workbookPartName: "<workbook/>"},
	} {
		if actual := readTableAsText(t, buildRawWorkbook(t, parts)); !strings.Contains(actual, expected) {
			t.Errorf("got %q, expected %q", actual, expected)
		}
	}
}

func TestReadWorkbook_RejectsDecompressionBombs(t *testing.T) {
	repeat := strings.Repeat
	buildStyles := func(code string) string {
		return `<styleSheet><numFmts><numFmt numFmtId="164" formatCode="` + code + `"/></numFmts><cellXfs><xf numFmtId="164"/></cellXfs></styleSheet>`
	}
	numberRows := buildSheetXML(repeat(`<row><c><v>7</v></c></row>`, 20_000))
	for name, c := range map[string]struct {
		parts    map[string]string
		expected string
	}{
		"24 million strings": {map[string]string{sharedStringsPartName: "<sst>" + repeat("<si/>", 24e6) + "</sst>"}, "it expands"},
		"a million strings":  {map[string]string{sharedStringsPartName: "<sst>" + repeat("<si/>", 1e6) + "</sst>"}, "it expands"},
		"styles":             {map[string]string{stylesPartName: "<styleSheet><cellXfs>" + repeat("<xf/>", 1e6)}, "it expands"},
		"sheets":             {map[string]string{workbookPartName: "<workbook>" + repeat("<sheet/>", 2000)}, "1000 sheets"},
		"attributes":         {map[string]string{sheetPartName: "<worksheet" + repeat(` a=""`, 1e6) + "/>"}, "XML token"},
		"nesting":            {map[string]string{sheetPartName: repeat("<a>", 1e6)}, "nested"},
		"distant cells":      {map[string]string{sheetPartName: buildSheetXML(repeat(`<row><c r="XFD1" t="str"><v> </v></c></row>`, 1000))}, "it expands"},
		"long format":        {map[string]string{sheetPartName: numberRows, stylesPartName: buildStyles(repeat("0", 100_000))}, "number formats"},
		"costly format":      {map[string]string{sheetPartName: numberRows, stylesPartName: buildStyles(repeat("0 ", 127))}, "it expands"},
		"one sheet listed often": {map[string]string{
			workbookPartName: "<workbook>" + repeat(`<sheet r:id="a"/>`, 1000) + "</workbook>",
			sheetPartName:    "<worksheet>" + repeat("<row/>", 100_000) + "</worksheet>",
		}, "it expands"},
		"one string used often": {map[string]string{
			sharedStringsPartName: "<sst><si><t>" + repeat("x", 30_000) + "</t></si></sst>",
			sheetPartName:         buildSheetXML(repeat(`<row><c t="s"><v>0</v></c></row>`, 20_000)),
		}, "it expands"},
	} {
		file := buildRawWorkbook(t, c.parts)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		actual := readTableAsText(t, file)
		runtime.ReadMemStats(&after)
		allocatedMiB := (after.TotalAlloc - before.TotalAlloc) >> 20
		t.Logf("%s: %d bytes allocated %d MiB", name, len(file), allocatedMiB)
		if !strings.Contains(actual, c.expected) || allocatedMiB > 800 {
			t.Errorf("%s: got %.200q after allocating %d MiB, expected %q", name, actual, allocatedMiB, c.expected)
		}
	}
}

func FuzzReadWorksheet_ReturnsRowsOrInvalidError(f *testing.F) {
	f.Add(`<row r="2"><c r="A2" s="0"><v>7.5</v></c><c t="inlineStr"><is><t>a_x000D_</t></is></c></row>`, "# ?/?")
	f.Fuzz(func(t *testing.T, rows, formatCode string) {
		readTableAsText(t, buildRawWorkbook(t, map[string]string{
			sheetPartName:  buildSheetXML(rows),
			stylesPartName: `<styleSheet><numFmts><numFmt numFmtId="164" formatCode="` + formatCode + `"/></numFmts><cellXfs><xf numFmtId="164"/></cellXfs></styleSheet>`,
		}))
	})
}
