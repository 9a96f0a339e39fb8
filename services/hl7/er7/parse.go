// Package er7 parses and formats HL7 v2 messages in the ER7 (pipe-delimited) encoding. It
// interprets only the MSH segment.
package er7

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode"

	"golang.org/x/text/encoding"
	utf "golang.org/x/text/encoding/unicode"
)

// MaxSegmentsPerMessage is the most segments that a message may have.
const MaxSegmentsPerMessage = 10_000

// A Message is a list of segments, of which the first is MSH.
type Message []Segment

// A Segment is one line of a message. The zero Segment has only empty fields.
type Segment struct {
	line string
	messageSyntax
}

// A FieldValue is the content of a segment's field, or of one of that field's repetitions,
// components or subcomponents.
type FieldValue struct {
	raw string
	messageSyntax
}

// messageSyntax holds the delimiters and character set that a message's MSH segment declares.
type messageSyntax struct {
	fieldSeparator, componentSeparator, repetitionSeparator, escapeCharacter, subcomponentSeparator string
	charset                                                                                         encoding.Encoding
	fallbackCharset                                                                                 encoding.Encoding // decodes bytes that are not valid UTF-8; nil for none
}

// skippedLeadingCharacters holds the byte order mark and the white space that are ignored before a
// message.
const skippedLeadingCharacters = "\uFEFF \t\r\n"

func isSegmentEnd(r rune) bool { return r == '\r' || r == '\n' }

// Parse parses data, one HL7 message whose segments end in CR, LF or both. On an error it still
// returns the MSH segment, if readable, so that the message can be acknowledged.
func Parse(data []byte) (Message, error) { return ParseWithEncoding(data, nil) }

// ParseWithEncoding is like [Parse], but decodes a message that is not UTF-8 with fallbackCharset,
// unless MSH-18 names a character set. If fallbackCharset is nil, each invalid byte becomes U+FFFD.
func ParseWithEncoding(data []byte, fallbackCharset encoding.Encoding) (Message, error) {
	data = bytes.TrimLeft(data, skippedLeadingCharacters)
	if len(data) < len(`MSH|^~\&`) || string(data[:3]) != "MSH" {
		return nil, errors.New("the message does not begin with an MSH segment")
	}
	delimiters := strings.Split(string(data[3:8]), "")
	for i, c := range data[3:8] {
		if c > unicode.MaxASCII || !unicode.In(rune(c), unicode.Punct, unicode.Symbol) || bytes.IndexByte(data[3:8], c) != i {
			return nil, errors.New("MSH-1 and MSH-2 must be five different punctuation marks")
		}
	}
	s := messageSyntax{delimiters[0], delimiters[1], delimiters[2], delimiters[3], delimiters[4], utf.UTF8, fallbackCharset}
	first, _, _ := bytes.Cut(data, []byte("\r"))
	first, _, _ = bytes.Cut(first, []byte("\n"))
	header := Message{{line: string(first), messageSyntax: s}}

	var err error
	s.charset, err = selectCharset(header[0].Field(18).String(), data, fallbackCharset)
	if err != nil {
		return header, err
	}
	// Decode before splitting: in some character sets, a character's second byte can equal a
	// delimiter.
	text := s.decodeCharset(data)
	if !strings.HasPrefix(text, "MSH"+s.fieldSeparator) {
		return header, errors.New("the message is not in the character set that MSH-18 or --encoding names")
	}
	var m Message
	for line := range strings.FieldsFuncSeq(text, isSegmentEnd) {
		switch segment := (Segment{line, s}); {
		case len(m) == MaxSegmentsPerMessage:
			return m[:1], fmt.Errorf("the message has over %d segments", MaxSegmentsPerMessage)
		case len(m) > 0 && segment.Name() == "MSH":
			return m[:1], errors.New("the frame holds more than one message")
		default:
			m = append(m, segment)
		}
	}
	return m, nil
}

func (s messageSyntax) decodeCharset(data []byte) string {
	text, _ := s.charset.NewDecoder().Bytes(data) // invalid bytes are replaced, so it cannot fail
	return string(text)
}

// Header returns the MSH segment.
func (m Message) Header() Segment { return m.FindSegment("MSH") }

// FindSegment returns the first segment of m called name, such as "PID", or the zero Segment if m
// has none.
func (m Message) FindSegment(name string) Segment {
	for _, s := range m {
		if s.Name() == name {
			return s
		}
	}
	return Segment{}
}

// SplitSegmentGroups splits m before each segment called name, and omits the segments before the
// first one.
func (m Message) SplitSegmentGroups(name string) (groups []Message) {
	for _, s := range m {
		if s.Name() == name {
			groups = append(groups, nil)
		}
		if n := len(groups); n > 0 {
			groups[n-1] = append(groups[n-1], s)
		}
	}
	return groups
}

// String returns the message as UTF-8, with a carriage return after each segment.
func (m Message) String() string {
	var text strings.Builder
	for _, s := range m {
		text.WriteString(s.line + "\r")
	}
	return text.String()
}

// Name returns the segment's name, such as "PID".
func (s Segment) Name() string { return getNthPart(s.line, s.fieldSeparator, 1) }

// Field returns the field of s with fieldNumber, counting from 1 as the HL7 standard does: Field(3)
// of a PID segment is PID-3.
func (s Segment) Field(fieldNumber int) FieldValue {
	if s.Name() != "MSH" { // MSH-1 is the field separator itself
		fieldNumber++
	}
	return FieldValue{getNthPart(s.line, s.fieldSeparator, fieldNumber), s.messageSyntax}
}

// Repetitions yields each repetition of a field.
func (v FieldValue) Repetitions() iter.Seq[FieldValue] {
	return func(yield func(FieldValue) bool) {
		for raw := range strings.SplitSeq(v.raw, v.repetitionSeparator) {
			if raw != "" && !yield(FieldValue{raw, v.messageSyntax}) {
				return
			}
		}
	}
}

// Component returns a component of v's first repetition, counting from 1.
func (v FieldValue) Component(n int) FieldValue {
	return FieldValue{getNthPart(getNthPart(v.raw, v.repetitionSeparator, 1), v.componentSeparator, n), v.messageSyntax}
}

// Subcomponent returns a subcomponent of v's first component, counting from 1.
func (v FieldValue) Subcomponent(n int) FieldValue {
	return FieldValue{getNthPart(v.Component(1).raw, v.subcomponentSeparator, n), v.messageSyntax}
}

// Raw returns v as it was sent, with its delimiters and escapes.
func (v FieldValue) Raw() string { return v.raw }

// IsExplicitNull reports whether v is "" (two quotation marks), which requests that a stored value
// be erased. An empty value leaves it unchanged.
func (v FieldValue) IsExplicitNull() bool { return v.raw == `""` }

// String returns the text of the first subcomponent of v's first component, unescaped and trimmed.
func (v FieldValue) String() string {
	v = v.Subcomponent(1)
	if v.raw == "" || v.IsExplicitNull() {
		return ""
	}
	return strings.TrimSpace(v.unescapeText(v.raw))
}

// FullText returns all of v, unescaped and trimmed, with the standard delimiters between its parts.
func (v FieldValue) FullText() string {
	if v.raw == "" || v.IsExplicitNull() {
		return ""
	}
	text := strings.Map(func(r rune) rune {
		if index := strings.IndexRune(v.componentSeparator+v.repetitionSeparator+v.subcomponentSeparator, r); index >= 0 {
			return rune("^~&"[index])
		}
		return r
	}, v.raw)
	return strings.TrimSpace(v.unescapeText(text))
}

func getNthPart(text, separator string, n int) string {
	for part := range strings.SplitSeq(text, separator) {
		n--
		if n == 0 {
			return part
		}
	}
	return ""
}
