// Package truncate limits the length of untrusted text.
package truncate

import "strings"

// ToBytes returns at most the first maxBytes bytes of text, with invalid UTF-8 removed, including a
// character split by the truncation.
func ToBytes(text string, maxBytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}
