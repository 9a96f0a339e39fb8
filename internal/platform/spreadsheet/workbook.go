package spreadsheet

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// maxVisibleSheetCount is the most visible sheets that a workbook may have. A workbook with more is
// rejected.
const maxVisibleSheetCount = 1000

// A workbook is an open xlsx file, with the shared strings and number formats that all its sheets
// use (ECMA-376 part 1, §18). The excelize reader is not used, because it unmarshals whole XML
// files with no limit on their elements, and skips corrupt data without an error.
type workbook struct {
	*xlsxArchive
	sheets        []worksheet // only the visible ones
	usesDate1904  bool
	sharedStrings []string
	formatter     *numberFormatter
}

type worksheet struct{ name, partName string }

// partRelationships holds the contents of one .rels file: the names of the other parts (files in
// the xlsx archive) that one part refers to.
type partRelationships struct {
	partNamesByRelationshipID   map[string]string
	partNamesByRelationshipType map[string]string // by the last segment of the type's URI
}

func openWorkbook(data []byte) (*workbook, error) {
	a, err := openArchive(data)
	if err != nil {
		return nil, err
	}
	book := &workbook{xlsxArchive: a}
	root, err := book.readRelationships("")
	if err != nil {
		return nil, err
	}
	mainPart := root.partNamesByRelationshipType["officeDocument"]
	related, err := book.readRelationships(mainPart)
	if err != nil {
		return nil, err
	}
	if err := book.walkXMLPart(mainPart, func(e xmlElement) error { return book.readWorkbookXMLElement(e, related) }); err != nil {
		return nil, err
	}
	book.formatter, err = newNumberFormatter(book.usesDate1904)
	if err != nil {
		return nil, err
	}
	// Read the styles and shared strings only if they are in the archive. Some programs list these
	// files in the relationships but omit them.
	for partType, visit := range map[string]func(xmlElement) error{"styles": book.formatter.readNumberFormats, "sharedStrings": book.readSharedString} {
		if name := related.partNamesByRelationshipType[partType]; book.zipEntriesByPartName[normalizePartName(name)] != nil {
			if err := book.walkXMLPart(name, visit); err != nil {
				return nil, err
			}
		}
	}
	return book, nil
}

// readRelationships reads the relationships of partName, or of the package if partName is "".
func (b *workbook) readRelationships(partName string) (partRelationships, error) {
	directory, base := path.Split(partName)
	found := partRelationships{partNamesByRelationshipID: map[string]string{}, partNamesByRelationshipType: map[string]string{}}
	return found, b.walkXMLPart(directory+"_rels/"+base+".rels", func(e xmlElement) error {
		target := strings.ReplaceAll(e.getAttribute("Target"), `\`, "/")
		if !path.IsAbs(target) {
			target = path.Join(directory, target)
		}
		found.partNamesByRelationshipID[e.getAttribute("Id")] = target
		found.partNamesByRelationshipType[path.Base(e.getAttribute("Type"))] = target
		return b.consumeReadBudget(len(target))
	})
}

func (b *workbook) readWorkbookXMLElement(e xmlElement, related partRelationships) error {
	switch state := e.getAttribute("state"); {
	case e.Name.Local == "workbookPr":
		// An xlsx extension may repeat workbookPr without the date1904 attribute, which must not
		// reset usesDate1904.
		value := e.getAttribute("date1904")
		b.usesDate1904 = b.usesDate1904 || value == "1" || value == "true"
	case e.Name.Local != "sheet", state != "" && state != "visible":
	case len(b.sheets) == maxVisibleSheetCount:
		return fmt.Errorf("it has over %d sheets", maxVisibleSheetCount)
	default:
		partName := related.partNamesByRelationshipID[e.getAttribute("id")]
		b.sheets = append(b.sheets, worksheet{name: e.getAttribute("name"), partName: partName})
		return b.consumeReadBudget(len(partName))
	}
	return nil
}

func (b *workbook) readSharedString(e xmlElement) error {
	if e.Name.Local != "si" {
		return nil
	}
	var text richText
	if err := e.decode(&text); err != nil {
		return err
	}
	b.sharedStrings = append(b.sharedStrings, text.String())
	return nil
}

var errCorruptWorkbook = errors.New("it is damaged")

// readWorkbook returns the table in the xlsx file data. It reads the visible sheet whose header
// matches columns, and returns an error if there is none, or if two such sheets have data rows.
func readWorkbook(data []byte, columns []Column) (table *Table, err error) {
	defer func() {
		if recover() != nil { // excelize does not validate number formats
			table, err = nil, newUnreadableWorkbookError(errCorruptWorkbook)
		}
	}()
	book, err := openWorkbook(data)
	if err != nil {
		return nil, newUnreadableWorkbookError(err)
	}

	var (
		g       rowCollector // one for all sheets, so that they share the limit on cells
		found   string
		problem error
	)
	for _, sheet := range book.sheets {
		g.rows = nil
		if err := book.readSheet(sheet, &g); apperr.Invalid.Is(err) {
			return nil, err
		} else if err != nil {
			return nil, newUnreadableWorkbookError(err)
		}
		switch t, err := newTable(g.rows, columns); {
		case err != nil:
			problem = cmp.Or(problem, apperr.Invalid.New("invalid_sheet", "sheet {sheet:.80q}: {reason}", sheet.name, err))
		case table == nil || len(table.Rows) == 0:
			table, found = t, sheet.name
		case len(t.Rows) > 0:
			return nil, apperr.Invalid.New("sheets_ambiguous", "sheets {sheet:.80q} and {other_sheet:.80q} both hold such a table; merge them, or hide one", found, sheet.name)
		}
	}
	if table == nil {
		return nil, cmp.Or(problem, newUnreadableWorkbookError(errors.New("it has no visible sheet")))
	}
	table.usesDate1904 = book.usesDate1904
	return table, nil
}

func newUnreadableWorkbookError(cause error) error {
	return apperr.Invalid.New("unreadable_workbook", "cannot read the workbook ({reason:.200v}); save it again as xlsx or CSV", cause)
}
