package store

import (
	"fmt"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

// Index keys are strings that sort bytewise. Their delimiters and escape prefix are the three
// lowest characters that every back end can store.
const (
	keyTerminator     = "\x01"
	keyPartTerminator = "\x02"
	keyEscapePrefix   = "\x03"
)

var keyPartEscaper = strings.NewReplacer(
	"\x00", keyEscapePrefix+"0", keyTerminator, keyEscapePrefix+"1", keyPartTerminator, keyEscapePrefix+"2", keyEscapePrefix, keyEscapePrefix+"3")

// BuildIndexKey joins parts into an index key that sorts in the same order as the parts. By
// convention the first part names the index: BuildIndexKey("device", id, FormatTimeKeyPart(from)).
func BuildIndexKey(parts ...string) string {
	var key strings.Builder
	for _, part := range parts {
		key.WriteString(keyPartEscaper.Replace(strings.ToValidUTF8(part, "\uFFFD")))
		key.WriteString(keyPartTerminator)
	}
	return key.String()
}

// FormatTimeKeyPart formats t as a fixed-width key part, so that keys sort by time.
func FormatTimeKeyPart(t vitals.Time) string { return fmt.Sprintf("%019d", max(t, 0)) }

// EncodeCursor returns the sort key of the index entry for key and the record id. The result lies
// in an IndexRange exactly when key does.
func EncodeCursor(key, id string) string { return key + keyTerminator + id }

// NewKeyRange returns the range of the index keys whose leading parts equal keyParts.
func NewKeyRange(keyParts ...string) IndexRange {
	return newBytePrefixRange(BuildIndexKey(keyParts...))
}

// NewKeyPrefixRange is like NewKeyRange, except that the last of keyParts matches as a string
// prefix.
func NewKeyPrefixRange(keyParts ...string) IndexRange {
	return newBytePrefixRange(strings.TrimSuffix(BuildIndexKey(keyParts...), keyPartTerminator))
}

// NewTimeKeyRange returns the range of the index keys that consist of keyParts followed by the
// FormatTimeKeyPart of a time within span.
func NewTimeKeyRange(span vitals.Span, keyParts ...string) IndexRange {
	prefix := BuildIndexKey(keyParts...)
	return IndexRange{From: prefix + BuildIndexKey(FormatTimeKeyPart(span.From)), To: prefix + BuildIndexKey(FormatTimeKeyPart(span.To))}
}

// newBytePrefixRange returns the range of the keys that begin with prefix. Its upper bound ends in
// 0xff, which is greater than any byte of UTF-8.
func newBytePrefixRange(prefix string) IndexRange {
	return IndexRange{From: prefix, To: prefix + "\xff"}
}

// Contains reports whether r.From <= key < r.To.
func (r IndexRange) Contains(key string) bool { return r.From <= key && key < r.To }

// CursorBounds returns the bounds, from <= cursor < to, of the entries in r that come after
// r.AfterCursor in the scan direction.
func (r IndexRange) CursorBounds() (from, to string) {
	switch {
	case r.AfterCursor == "":
		return r.From, r.To
	case r.Reverse:
		return r.From, min(r.To, r.AfterCursor)
	default:
		return max(r.From, r.AfterCursor+"\x00"), r.To
	}
}

// DiffIndexEntries returns the cursors that are removed from and added to a collection's index when
// newRecord replaces oldRecord. Either record may have a nil Body.
func DiffIndexEntries(oldRecord, newRecord Record) (removed, added []string) {
	before, after := oldRecord.sortedKeys(), newRecord.sortedKeys()
	difference := func(these, others []string) (cursors []string) {
		for _, key := range these {
			if _, found := slices.BinarySearch(others, key); !found {
				cursors = append(cursors, EncodeCursor(key, newRecord.ID))
			}
		}
		return cursors
	}
	return difference(before, after), difference(after, before)
}

func (r Record) sortedKeys() []string {
	if r.Body == nil {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(r.Keys)))
}
