package spreadsheet

import (
	"archive/zip"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"
)

// These constants define the read budget, which limits the work of reading a workbook. The expanded
// XML, a fixed cost per element and attribute, and each cell's text are subtracted from the budget,
// in bytes. The budget is proportional to the file's size, so that a small file cannot use much
// memory or CPU time.
const (
	baseReadBudgetBytes = 8 << 20
	maxExpansionRatio   = 100
	maxReadBudgetBytes  = 256 << 20

	xmlElementCostBytes   = 32
	xmlAttributeCostBytes = 8

	maxXMLTokenBytes = 512 << 10 // bytes in one tag or one run of text
	maxXMLDepth      = 32
)

var errReadBudgetExceeded = fmt.Errorf("it expands to over %d times its size, or over %d MiB", maxExpansionRatio, maxReadBudgetBytes>>20)

// An xlsxArchive streams the XML files in a workbook's zip archive, and fails once their expanded
// size exceeds a budget in bytes.
type xlsxArchive struct {
	zipEntriesByPartName map[string]*zip.File // by normalized name
	remainingBudgetBytes int64
}

func openArchive(data []byte) (*xlsxArchive, error) {
	reader, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	a := &xlsxArchive{zipEntriesByPartName: map[string]*zip.File{}, remainingBudgetBytes: min(baseReadBudgetBytes+maxExpansionRatio*int64(len(data)), maxReadBudgetBytes)}
	for _, part := range reader.File {
		a.zipEntriesByPartName[normalizePartName(part.Name)] = part
	}
	return a, nil
}

// normalizePartName converts name to lower case with no leading slash, and replaces the backslashes
// that some Windows libraries write.
func normalizePartName(name string) string {
	return strings.ToLower(strings.TrimPrefix(strings.ReplaceAll(name, `\`, "/"), "/"))
}

// consumeReadBudget subtracts costBytes from the archive's remaining read budget, and returns
// errReadBudgetExceeded if the budget becomes negative.
func (a *xlsxArchive) consumeReadBudget(costBytes int) error {
	a.remainingBudgetBytes -= int64(costBytes)
	if a.remainingBudgetBytes < 0 {
		return errReadBudgetExceeded
	}
	return nil
}

// xmlElement is a start tag, with the decoder that is positioned after it.
type xmlElement struct {
	xml.StartElement
	decoder *xml.Decoder
}

// decode unmarshals the element and its children into target.
func (e xmlElement) decode(target any) error { return e.decoder.DecodeElement(target, &e.StartElement) }

// getAttribute returns the value of e's attribute called localName, in any namespace, or "" if e
// has none.
func (e xmlElement) getAttribute(localName string) string {
	for _, attribute := range e.Attr {
		if attribute.Name.Local == localName {
			return attribute.Value
		}
	}
	return ""
}

// walkXMLPart calls visit for each element of the XML file partName in the archive. If visit
// decodes an element, that element's children are not visited.
func (a *xlsxArchive) walkXMLPart(partName string, visit func(xmlElement) error) error {
	part := a.zipEntriesByPartName[normalizePartName(partName)]
	if part == nil {
		return fmt.Errorf("its part %.80q is missing", partName)
	}
	// Subtract the zip entry's declared uncompressed size from the read budget. The size cannot be
	// understated, because archive/zip fails a read that exceeds it.
	if err := a.consumeReadBudget(int(min(part.UncompressedSize64, maxReadBudgetBytes+1))); err != nil {
		return err
	}
	content, err := part.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	input := &io.LimitedReader{R: content}
	decoder := xml.NewTokenDecoder(&limitedTokenReader{archive: a, input: input, decoder: xml.NewDecoder(input)})
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if start, ok := token.(xml.StartElement); ok {
			if err := visit(xmlElement{start, decoder}); err != nil {
				return err
			}
		}
	}
}

// A limitedTokenReader reads XML tokens, and enforces the archive's read budget, maxXMLTokenBytes
// and maxXMLDepth.
type limitedTokenReader struct {
	archive *xlsxArchive
	input   *io.LimitedReader
	decoder *xml.Decoder // reads input
	depth   int
}

// Token returns the next raw XML token, or an error if it exceeds a limit of size, depth or read
// budget.
func (r *limitedTokenReader) Token() (xml.Token, error) {
	r.input.N = maxXMLTokenBytes
	token, err := r.decoder.RawToken()
	if r.input.N == 0 {
		return nil, fmt.Errorf("it has an XML token of over %d KiB", maxXMLTokenBytes>>10)
	}
	switch token := token.(type) {
	case xml.StartElement:
		r.depth++
		if r.depth > maxXMLDepth {
			return nil, fmt.Errorf("its XML is nested over %d levels deep", maxXMLDepth)
		}
		if err := r.archive.consumeReadBudget(xmlElementCostBytes + xmlAttributeCostBytes*len(token.Attr)); err != nil {
			return nil, err
		}
	case xml.EndElement:
		r.depth--
	}
	return token, err
}
