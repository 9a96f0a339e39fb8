// Package labels normalizes and compares short names that other systems send.
package labels

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
)

// Sanitize truncates text to 200 bytes, replaces control characters with spaces, and trims the
// result, so that a long or malformed name causes no validation error.
func Sanitize(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, truncate.ToBytes(text, 200)))
}

// ConvertToID converts name to a valid id. Spaces become hyphens. If other characters must be
// removed, it appends a checksum so that different names stay distinct.
func ConvertToID(name string) string {
	id := strings.ReplaceAll(name, " ", "-")
	if id == "" || vitals.IsValidID(id) {
		return id
	}
	id = strings.Map(func(r rune) rune {
		if vitals.IsValidID(string(r)) {
			return r
		}
		return -1
	}, id)
	return JoinNonEmpty("-", id[:min(len(id), 50)], fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(name))))
}

// JoinNonEmpty joins the non-empty parts with separator.
func JoinNonEmpty(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// AreBothSetAndDifferent reports whether a and b are both non-empty and differ, ignoring case.
func AreBothSetAndDifferent(a, b string) bool { return a != "" && b != "" && !strings.EqualFold(a, b) }

// HasUndecodedBytes reports whether text has bytes that were invalid in its message's encoding.
func HasUndecodedBytes(text string) bool { return strings.ContainsRune(text, utf8.RuneError) }
