package er7

import (
	"encoding/hex"
	"fmt"
	"strings"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
)

// EscapedText is already escaped text for a field of an outgoing message.
type EscapedText string

var standardSyntax = messageSyntax{"|", "^", "~", `\`, "&", utf.UTF8, nil}

// JoinComponents escapes each part, and joins them as one field.
func JoinComponents(parts ...string) EscapedText {
	escaped := make([]string, len(parts))
	for i, part := range parts {
		escaped[i] = standardSyntax.escapeText(part)
	}
	return EscapedText(strings.TrimRight(strings.Join(escaped, standardSyntax.componentSeparator), standardSyntax.componentSeparator))
}

// FieldsByNumber holds a segment's fields, keyed by their HL7 field numbers.
type FieldsByNumber map[int]EscapedText

// FormatSegment encodes fields as a segment called segmentName, with the standard delimiters and a
// final carriage return.
func FormatSegment(segmentName string, fields FieldsByNumber) string {
	return standardSyntax.formatSegment(segmentName, fields)
}

func (s messageSyntax) formatSegment(segmentName string, fields FieldsByNumber) string {
	parts, first := []string{segmentName}, 1
	if segmentName == "MSH" {
		parts, first = append(parts, s.componentSeparator+s.repetitionSeparator+s.escapeCharacter+s.subcomponentSeparator), 3
	}
	for n, left := first, len(fields); left > 0; n++ {
		text, given := fields[n]
		parts = append(parts, string(text))
		if given {
			left--
		}
	}
	return strings.TrimRight(strings.Join(parts, s.fieldSeparator), s.fieldSeparator) + "\r"
}

// delimiterEscapeCodes holds the escape code of each delimiter, in the order of concatDelimiters.
const delimiterEscapeCodes = "FSRET"

func (s messageSyntax) concatDelimiters() string {
	return s.fieldSeparator + s.componentSeparator + s.repetitionSeparator + s.escapeCharacter + s.subcomponentSeparator
}

func (s messageSyntax) escapeText(text string) string {
	if text == `""` {
		return s.escapeCharacter + "X2222" + s.escapeCharacter
	}
	var out strings.Builder
	delimiters := s.concatDelimiters()
	for _, r := range text {
		if i := strings.IndexRune(delimiters, r); i >= 0 {
			out.WriteString(s.escapeCharacter + delimiterEscapeCodes[i:i+1] + s.escapeCharacter)
		} else if r < ' ' {
			fmt.Fprintf(&out, "%sX%02X%[1]s", s.escapeCharacter, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// unescapeText decodes the escape sequences in raw. An escape character that begins no known
// sequence is kept as text.
func (s messageSyntax) unescapeText(raw string) string {
	var out strings.Builder
	var run []byte // a letter may be spread over several hexadecimal sequences
	for {
		before, rest, found := strings.Cut(raw, s.escapeCharacter)
		code, after, closed := strings.Cut(rest, s.escapeCharacter)
		data, err := hex.DecodeString(strings.TrimPrefix(code, "X"))
		isHex := closed && err == nil && strings.HasPrefix(code, "X")
		if len(run) > 0 && (before != "" || !isHex) {
			out.WriteString(s.decodeHexBytes(run))
			run = nil
		}
		if out.WriteString(before); !found {
			return out.String()
		}
		raw = after
		switch i := strings.Index(delimiterEscapeCodes, code); {
		case isHex:
			run = append(run, data...)
		case closed && len(code) == 1 && i >= 0:
			out.WriteByte(s.concatDelimiters()[i])
		case closed && code == ".br":
			out.WriteByte('\n')
		case closed && (code == "H" || code == "N"): // highlighting
		default:
			out.WriteString(s.escapeCharacter)
			raw = rest
		}
	}
}

func (s messageSyntax) decodeHexBytes(data []byte) string {
	if s.charset == utf.UTF8 && !utf8.Valid(data) && s.fallbackCharset != nil {
		s.charset = s.fallbackCharset
	}
	return s.decodeCharset(data)
}
