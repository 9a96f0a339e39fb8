package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// The size limits are the same on every back end, so that data can be moved between them. A write
// that exceeds one fails with ErrUnstorable.
const (
	MaxRecordBodyBytes = 4 << 20
	MaxIdentifierBytes = 2048 // applies to collection names, ids, keys and device ids
	MaxKeysPerRecord   = 1000
	MaxChunkBytes      = 12 << 20
)

// CheckFormatVersion returns ErrUnusable if storedVersion is newer than FormatVersion, since this
// program cannot read such a store.
func CheckFormatVersion(storedVersion int) error {
	if storedVersion > FormatVersion {
		return fmt.Errorf("%w: it has format %d and this program reads format %d; upgrade Wardwire", ErrUnusable, storedVersion, FormatVersion)
	}
	return nil
}

// ValidateWrites returns ErrUnstorable if a record in writes is malformed, exceeds a size limit or
// appears twice.
func ValidateWrites(writes []Record) error {
	seen := make(map[RecordRef]bool, len(writes))
	for _, r := range writes {
		id := RecordRef{r.Collection, r.ID}
		err := r.validate()
		if seen[id] {
			err = errors.New("one commit writes it twice")
		}
		if err != nil {
			return fmt.Errorf("a record of %.40q %w: %w", r.Collection, ErrUnstorable, err)
		}
		seen[id] = true
	}
	return nil
}

func (r Record) validate() error {
	switch {
	case !isValidIdentifier(r.ID) || !isValidKey(r.Collection):
		return fmt.Errorf("its collection and id must each be 1 to %d bytes of text", MaxIdentifierBytes)
	case len(r.Keys) > MaxKeysPerRecord:
		return fmt.Errorf("it has over %d keys", MaxKeysPerRecord)
	case slices.ContainsFunc(r.Keys, func(key string) bool { return !isValidKey(key) }):
		return fmt.Errorf("each key must come from BuildIndexKey and be 1 to %d bytes", MaxIdentifierBytes)
	case len(r.Body) > MaxRecordBodyBytes:
		return fmt.Errorf("its body is over %d bytes", MaxRecordBodyBytes)
	case r.Body != nil && !isJSONObject(r.Body):
		return errors.New("its body is not a JSON object")
	}
	return nil
}

func isValidIdentifier(s string) bool {
	return s != "" && len(s) <= MaxIdentifierBytes && utf8.ValidString(s)
}

func isValidKey(s string) bool {
	return isValidIdentifier(s) && !strings.ContainsAny(s, "\x00"+keyTerminator)
}

func isJSONObject(body []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) && json.Valid(body) && utf8.Valid(body)
}

// ValidateChunks returns ErrUnstorable if any chunk has an invalid key or exceeds MaxChunkBytes.
func ValidateChunks(chunks []Chunk) error {
	for i := range chunks {
		switch c := &chunks[i]; {
		case !isValidKey(c.Device) || c.Hour < 0 || c.Hour > MaxChunkHour || c.Hour != c.Hour.TruncateToHour() || c.RandomSerial < 0:
			return fmt.Errorf("a chunk %w: it needs a device, a whole hour from 1970 to 9999 and a serial", ErrUnstorable)
		case c.MaxEncodedSize() > MaxChunkBytes:
			return fmt.Errorf("a chunk %w: it is over %d bytes", ErrUnstorable, MaxChunkBytes)
		}
	}
	return nil
}

// MaxChunkHour is 9999-12-31T23:00:00Z in Unix milliseconds, the latest hour that a chunk may have.
const MaxChunkHour = 253402297200000

// MaxEncodedSize returns an upper bound on the uncompressed size of c in bytes, on any back end.
// MaxChunkBytes limits this value.
func (c *Chunk) MaxEncodedSize() int {
	const numberBytes, entryBytes = 16, 96 // both sizes include field names
	size := 4*entryBytes + len(c.Device) + numberBytes*(len(c.TimeOffsetsMillis)+len(c.ArrivalLagsMillis)+len(c.HubTimestampedRows))
	for _, col := range c.MeasureColumns {
		size += entryBytes + len(col.Measure) + numberBytes*(len(col.RowIndexes)+len(col.NumericValues)+len(col.NullRowIndexes)+len(col.DoubtfulRowIndexes))
	}
	for _, e := range c.Extras {
		size += 3*numberBytes + len(e.FieldsJSON)
	}
	for _, s := range c.Summaries {
		size += entryBytes + len(s.Measure)
	}
	return size
}

// IsLimitReached reports whether a read for q should stop before the chunk nextKey: chunksRead
// holds at least q.Limit chunks, and nextKey starts a different hour.
func (q ChunkQuery) IsLimitReached(chunksRead []Chunk, nextKey ChunkKey) bool {
	return q.Limit > 0 && len(chunksRead) >= q.Limit && chunksRead[len(chunksRead)-1].Hour != nextKey.Hour
}
