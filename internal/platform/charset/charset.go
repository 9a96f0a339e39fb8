// Package charset names character encodings by their WHATWG labels, and decodes
// text files.
package charset

import (
	"bytes"
	"cmp"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// An Encoding is a character encoding that a user specified by its label. The zero value means that
// no encoding was specified.
type Encoding struct {
	codec encoding.Encoding
}

// Parse returns the Encoding with a WHATWG label, such as windows-1250 or gbk.
// An empty label gives the zero Encoding.
func Parse(label string) (Encoding, error) {
	if label == "" {
		return Encoding{}, nil
	}
	codec, err := htmlindex.Get(label)
	// The WHATWG standard maps the labels of unsupported encodings to encoding.Replacement, which
	// discards its input, so those labels are rejected too.
	if err != nil || codec == encoding.Replacement {
		return Encoding{}, fmt.Errorf("%.40q is not a supported encoding; use a label such as utf-8, windows-1252, windows-1251, gbk or big5", label)
	}
	return Encoding{codec}, nil
}

// UnmarshalText parses a label, as [Parse] does.
func (e *Encoding) UnmarshalText(label []byte) (err error) {
	*e, err = Parse(string(label))
	return err
}

// Codec returns the implementation of e, or nil for the zero Encoding.
func (e Encoding) Codec() encoding.Encoding { return e.codec }

// String returns the canonical label, or "" for the zero Encoding.
func (e Encoding) String() string {
	label, _ := htmlindex.Name(e.codec) // fails only for the zero Encoding
	return label
}

// EncodingChoice holds the character encodings with which a text file may be decoded. The zero
// value accepts only UTF-8, and UTF-16 with a byte order mark.
type EncodingChoice struct {
	FileEncoding Encoding // specified by the user for this file
	SiteDefault  Encoding // applies if FileEncoding is zero and the file is not UTF-8
}

// Decode returns data converted to UTF-8. A byte order mark in data overrides the encodings in c.
// Bytes that are invalid in the encoding give an [apperr.Invalid] error with their line number.
func (c EncodingChoice) Decode(data []byte) (string, error) {
	selected := c.FileEncoding
	if selected.codec == nil && !utf8.Valid(data) {
		selected = c.SiteDefault
	}
	selected.codec = cmp.Or(selected.codec, unicode.UTF8)
	text, _, err := transform.Bytes(unicode.BOMOverride(selected.codec.NewDecoder()), data)
	if err != nil {
		return "", fmt.Errorf("decode the file as %v: %w", selected, err)
	}
	// A decoder replaces invalid bytes with U+FFFD, but leaves them unchanged after a UTF-8 byte
	// order mark. IndexRune with utf8.RuneError finds both U+FFFD and invalid bytes.
	if index := bytes.IndexRune(text, utf8.RuneError); index >= 0 {
		lineNumber := 1 + max(bytes.Count(text[:index], []byte("\n")), bytes.Count(text[:index], []byte("\r")))
		return "", apperr.Invalid.New("invalid_character", "line {line} has a character that is not valid {encoding}; save the file as CSV UTF-8 or xlsx, "+
			"or name its encoding, such as windows-1252 or gbk, in the Encoding menu, with --encoding or with ?encoding=", lineNumber, selected)
	}
	return string(text), nil
}
