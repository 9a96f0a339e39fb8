package sqlite

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// errCorruptBlob means that a chunk's blob is not a valid sequence of varints in the layout that
// docs/storage.md describes.
var errCorruptBlob = errors.New("the blob cannot be decoded")

const (
	// checksumHeaderTagByte is the first byte of a summaries blob that holds a checksum. The byte
	// encodes the varint -1, whereas a format 1 blob begins with a non-negative length. The
	// checksum is in the blob, not in its own column, because SQLite scans a whole STRICT table to
	// add a column.
	checksumHeaderTagByte = 0x01
	checksumHeaderSize    = 1 + 8
)

func encodeChunkRow(c *store.Chunk) chunkRow {
	header := binary.LittleEndian.AppendUint64([]byte{checksumHeaderTagByte}, uint64(c.ComputeChecksum()))
	return chunkRow{c.ChunkKey, append(header, encodeSummaries(c.Summaries)...), encodeArrays(c)}
}

// decodeAndVerify returns the chunk in r, or a damaged chunk if decoding or the checksum fails. If
// summariesOnly is set, the arrays of a merged chunk were not read.
func (r chunkRow) decodeAndVerify(summariesOnly bool) store.Chunk {
	summariesOnly = summariesOnly && r.IsMerged
	hasChecksum := len(r.summariesBlob) >= checksumHeaderSize && r.summariesBlob[0] == checksumHeaderTagByte
	var checksum store.Checksum
	if hasChecksum {
		checksum = store.Checksum(binary.LittleEndian.Uint64(r.summariesBlob[1:]))
		r.summariesBlob = r.summariesBlob[checksumHeaderSize:]
	}
	c := store.Chunk{ChunkKey: r.ChunkKey, LacksChecksum: !hasChecksum}
	if decodeChunk(&c, r.summariesBlob, r.arraysBlob) != nil || !summariesOnly && len(r.arraysBlob) == 0 || hasChecksum && !c.MatchesChecksum(checksum, summariesOnly) {
		return store.NewDamagedChunk(r.ChunkKey)
	}
	return c
}

func encodeArrays(c *store.Chunk) []byte {
	b := make([]byte, 0, 32+8*len(c.TimeOffsetsMillis))
	b = appendDeltas(b, c.TimeOffsetsMillis)
	b = appendDeltas(b, c.ArrivalLagsMillis)
	b = appendList(b, c.MeasureColumns, func(b []byte, col store.MeasureColumn) []byte {
		b = appendString(b, col.Measure)
		b = appendDeltas(b, col.RowIndexes)
		b = appendList(b, col.NumericValues, appendNumber)
		b = appendDeltas(b, col.NullRowIndexes)
		return appendDeltas(b, col.DoubtfulRowIndexes)
	})
	b = appendDeltas(b, c.HubTimestampedRows)
	return appendList(b, c.Extras, func(b []byte, e store.ExtraFields) []byte {
		return appendString(binary.AppendVarint(b, int64(e.RowIndex)), e.FieldsJSON)
	})
}

func encodeSummaries(summaries []store.MeasureSummary) []byte {
	if len(summaries) == 0 {
		return nil
	}
	return appendList(nil, summaries, func(b []byte, s store.MeasureSummary) []byte {
		b = binary.AppendVarint(appendString(b, s.Measure), int64(s.UsableValueCount))
		return appendNumber(appendNumber(appendNumber(b, s.Min), s.Max), s.Mean)
	})
}

func appendList[T any](b []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	b = binary.AppendVarint(b, int64(len(items)))
	for _, item := range items {
		b = appendItem(b, item)
	}
	return b
}

// appendDeltas appends values with delta encoding: each integer is stored as its difference from
// the previous one.
func appendDeltas[T int32 | int64](b []byte, values []T) []byte {
	var last T
	return appendList(b, values, func(b []byte, v T) []byte {
		b = binary.AppendVarint(b, int64(v-last))
		last = v
		return b
	})
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendVarint(b, int64(len(s))), s...)
}

// appendNumber appends x as the varint 2*(100*x) if x is an exact number of hundredths, as most
// vital signs are. Otherwise it appends the varint 1 followed by the eight bytes of x.
func appendNumber(b []byte, x float64) []byte {
	if math.Abs(x) < 1e12 {
		if n := int64(math.Round(x * 100)); math.Float64bits(float64(n)/100) == math.Float64bits(x) {
			return binary.AppendVarint(b, 2*n)
		}
	}
	return binary.LittleEndian.AppendUint64(binary.AppendVarint(b, 1), math.Float64bits(x))
}

// decodeChunk fills c from its blobs, either of which may be absent.
func decodeChunk(c *store.Chunk, summaries, arrays []byte) error {
	s, a := blobDecoder{remaining: summaries}, blobDecoder{remaining: arrays}
	if len(summaries) > 0 {
		c.Summaries = readList(&s, func() store.MeasureSummary {
			return store.MeasureSummary{Measure: s.readString(), UsableValueCount: int(s.readInteger()), Min: s.readNumber(), Max: s.readNumber(), Mean: s.readNumber()}
		})
	}
	if len(arrays) > 0 {
		c.TimeOffsetsMillis = readDeltas[int32](&a)
		c.ArrivalLagsMillis = readDeltas[int64](&a)
		c.MeasureColumns = readList(&a, func() store.MeasureColumn {
			return store.MeasureColumn{
				Measure: a.readString(), RowIndexes: readDeltas[int32](&a), NumericValues: readList(&a, a.readNumber),
				NullRowIndexes: readDeltas[int32](&a), DoubtfulRowIndexes: readDeltas[int32](&a),
			}
		})
		c.HubTimestampedRows = readDeltas[int32](&a)
		c.Extras = readList(&a, func() store.ExtraFields {
			return store.ExtraFields{RowIndex: int32(a.readInteger()), FieldsJSON: a.readString()}
		})
	}
	if s.isBlobCorrupt || a.isBlobCorrupt || len(s.remaining)+len(a.remaining) > 0 {
		return errCorruptBlob
	}
	return nil
}

// blobDecoder reads values from a chunk's blob. After the first error it returns zero values.
type blobDecoder struct {
	remaining     []byte
	isBlobCorrupt bool
}

func (d *blobDecoder) markBlobCorrupt() {
	d.remaining = nil
	d.isBlobCorrupt = true
}

func (d *blobDecoder) readInteger() int64 {
	v, n := binary.Varint(d.remaining)
	if n <= 0 {
		d.markBlobCorrupt()
		return 0
	}
	d.remaining = d.remaining[n:]
	return v
}

// readElementCount reads an element count. Each element takes at least one byte, so a count above the
// remaining size is an error.
func (d *blobDecoder) readElementCount() int {
	n := d.readInteger()
	if n < 0 || n > int64(len(d.remaining)) {
		d.markBlobCorrupt()
		return 0
	}
	return int(n)
}

func (d *blobDecoder) readString() string {
	n := d.readElementCount()
	s := string(d.remaining[:n])
	d.remaining = d.remaining[n:]
	return s
}

func (d *blobDecoder) readNumber() float64 {
	if n := d.readInteger(); n != 1 {
		return float64(n/2) / 100
	}
	if len(d.remaining) < 8 {
		d.markBlobCorrupt()
		return 0
	}
	bits := binary.LittleEndian.Uint64(d.remaining)
	d.remaining = d.remaining[8:]
	return math.Float64frombits(bits)
}

func readList[T any](d *blobDecoder, readItem func() T) []T {
	n := d.readElementCount()
	if n == 0 {
		return nil
	}
	items := make([]T, n)
	for i := range items {
		items[i] = readItem()
	}
	return items
}

func readDeltas[T int32 | int64](d *blobDecoder) []T {
	var last T
	return readList(d, func() T {
		last += T(d.readInteger())
		return last
	})
}
