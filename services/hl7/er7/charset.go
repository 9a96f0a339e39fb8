package er7

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/japanese"
	utf "golang.org/x/text/encoding/unicode"
)

// charsetNameReplacer converts the character set names of HL7 table 0211 to WHATWG labels.
var charsetNameReplacer = strings.NewReplacer(
	"8859/", "ISO-8859-", "UNICODE UTF-8", "UTF-8", "GB 18030-2000", "GB18030", "BIG-5", "BIG5", "KS X 1001", "EUC-KR")

// selectCharset returns the encoding of the message data, whose MSH-18 is charsetName. Many senders
// leave MSH-18 empty, or name ASCII, whatever they send. Such a message is read as UTF-8 if it is
// valid UTF-8, and otherwise in fallbackCharset, which may be nil.
func selectCharset(charsetName string, data []byte, fallbackCharset encoding.Encoding) (encoding.Encoding, error) {
	charsetName = charsetNameReplacer.Replace(strings.ToUpper(charsetName))
	plain := charsetName == "" || charsetName == "ASCII" || strings.HasPrefix(charsetName, "UNICODE") || strings.HasPrefix(charsetName, "UTF") || strings.Contains(charsetName, "UCS")
	if named, err := htmlindex.Get(charsetName); !plain && err == nil && named != encoding.Replacement {
		return named, nil
	}
	switch {
	case hasJISEscape(data):
		return japanese.ISO2022JP, nil
	case utf8.Valid(data):
		return utf.UTF8, nil
	case charsetName == "8859":
		return cmp.Or[encoding.Encoding](fallbackCharset, charmap.ISO8859_1), nil
	case plain:
		return cmp.Or(fallbackCharset, utf.UTF8), nil
	}
	return nil, errors.New("the character set in MSH-18 is not supported; send UNICODE UTF-8")
}

// hasJISEscape reports whether data has an ISO 2022 escape sequence that selects JIS X 0208 (ISO
// IR87), JIS X 0212 (ISO IR159) or half-width katakana. MSH-18 may name these sets too, but cannot
// be located before decoding, because a kanji can contain the byte of the field separator "|".
func hasJISEscape(data []byte) bool {
	sequences := []string{"\x1b$B", "\x1b$@", "\x1b$(D", "\x1b(I"}
	return slices.ContainsFunc(sequences, func(sequence string) bool { return bytes.Contains(data, []byte(sequence)) })
}
