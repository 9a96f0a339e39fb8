package mongo

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// chunkIDHourLayout is the time layout of the hour in a chunk's _id. Chunks are on the hot path, so this
// file encodes and decodes them without reflection.
const chunkIDHourLayout = "2006-01-02T15"

// formatChunkID returns the _id for key. It holds the device, hour and serial, so _id alone can be
// the shard key.
func formatChunkID(key store.ChunkKey) string {
	return formatChunkIDBound(key.Device, key.Hour) + idSeparator + strconv.FormatInt(key.RandomSerial, 10)
}

// formatChunkIDBound returns a string that sorts after the _ids of the device's hours that start
// before t, and before those of its later hours.
func formatChunkIDBound(device string, t vitals.Time) string {
	if t > store.MaxChunkHour {
		return device + idPrefixUpperBoundSuffix
	}
	return device + idSeparator + max(t, 0).Add(time.Hour-time.Millisecond).ToTime().Format(chunkIDHourLayout)
}

// parseChunkID parses a chunk's _id. If only the serial is invalid, it returns the device and the
// hour along with the error.
func parseChunkID(id string) (store.ChunkKey, error) {
	device, rest, _ := strings.Cut(id, idSeparator)
	hourText, serialText, _ := strings.Cut(rest, idSeparator)
	hour, hourErr := time.Parse(chunkIDHourLayout, hourText)
	serial, serialErr := strconv.ParseInt(serialText, 10, 64)
	var key store.ChunkKey
	if hourErr == nil {
		key = store.ChunkKey{Device: device, Hour: vitals.FromTime(hour), RandomSerial: serial}
	}
	if hourErr != nil || serialErr != nil {
		return key, fmt.Errorf("%q is not the _id of a chunk", id)
	}
	return key, nil
}

func encodeChunk(c *store.Chunk, checksum store.Checksum) bson.Raw {
	return appendDocument(make([]byte, 0, 192+32*len(c.TimeOffsetsMillis)), func(b []byte) []byte {
		b = bsoncore.AppendStringElement(b, "_id", formatChunkID(c.ChunkKey))
		b = bsoncore.AppendInt64Element(b, "checksum", int64(checksum))
		b = appendArray(b, "offsets", c.TimeOffsetsMillis, appendIntegerElement)
		b = appendArray(b, "lags", c.ArrivalLagsMillis, appendIntegerElement)
		b = appendDocuments(b, "columns", c.MeasureColumns, func(b []byte, col store.MeasureColumn) []byte {
			b = bsoncore.AppendStringElement(b, "measure", col.Measure)
			b = appendArray(b, "rows", col.RowIndexes, appendIntegerElement)
			b = appendArray(b, "numbers", col.NumericValues, appendNumberElement)
			b = appendArray(b, "null", col.NullRowIndexes, appendIntegerElement)
			return appendArray(b, "doubtful", col.DoubtfulRowIndexes, appendIntegerElement)
		})
		b = appendArray(b, "hub_time", c.HubTimestampedRows, appendIntegerElement)
		b = appendDocuments(b, "extras", c.Extras, func(b []byte, e store.ExtraFields) []byte {
			return bsoncore.AppendStringElement(appendIntegerElement(b, "row", e.RowIndex), "json", e.FieldsJSON)
		})
		return appendDocuments(b, "summaries", c.Summaries, func(b []byte, s store.MeasureSummary) []byte {
			b = appendIntegerElement(bsoncore.AppendStringElement(b, "measure", s.Measure), "count", s.UsableValueCount)
			return appendNumberElement(appendNumberElement(appendNumberElement(b, "min", s.Min), "max", s.Max), "mean", s.Mean)
		})
	})
}

func appendDocument(b []byte, appendBody func([]byte) []byte) []byte {
	start, b := bsoncore.AppendDocumentStart(b)
	b = append(appendBody(b), 0)
	return bsoncore.UpdateLength(b, start, int32(len(b))-start)
}

// appendArray appends items as a BSON array field called name. It omits the field if items is
// empty.
func appendArray[T any](b []byte, name string, items []T, appendItem func([]byte, string, T) []byte) []byte {
	if len(items) == 0 {
		return b
	}
	return appendDocument(bsoncore.AppendHeader(b, bsoncore.TypeArray, name), func(b []byte) []byte {
		for i, item := range items {
			b = appendItem(b, strconv.Itoa(i), item)
		}
		return b
	})
}

func appendDocuments[T any](b []byte, name string, items []T, appendFields func([]byte, T) []byte) []byte {
	return appendArray(b, name, items, func(b []byte, index string, item T) []byte {
		return appendDocument(bsoncore.AppendHeader(b, bsoncore.TypeEmbeddedDocument, index), func(b []byte) []byte {
			return appendFields(b, item)
		})
	})
}

func appendIntegerElement[T int | int32 | int64](b []byte, name string, n T) []byte {
	if T(int32(n)) == n {
		return bsoncore.AppendInt32Element(b, name, int32(n))
	}
	return bsoncore.AppendInt64Element(b, name, int64(n))
}

func appendNumberElement(b []byte, name string, x float64) []byte {
	if math.Abs(x) <= math.MaxInt32 && math.Float64bits(float64(int32(x))) == math.Float64bits(x) {
		return bsoncore.AppendInt32Element(b, name, int32(x))
	}
	return bsoncore.AppendDoubleElement(b, name, x)
}

// decodeAndVerifyChunk returns the chunk in raw, or a damaged chunk. expectedKey gives the device
// and the collection that were searched, and the hour to report if the _id has none. If
// summariesOnly is set, raw has no arrays.
func decodeAndVerifyChunk(raw bson.Raw, expectedKey store.ChunkKey, summariesOnly bool) store.Chunk {
	c, err := decodeChunk(raw)
	if c.Device != expectedKey.Device {
		return store.NewDamagedChunk(expectedKey)
	}
	c.IsMerged = expectedKey.IsMerged
	field := raw.Lookup("checksum")
	c.LacksChecksum = field.IsZero()
	checksum, _ := field.AsInt64OK() // any other type gives 0, which fails the comparison
	// A malformed BSON element hides every later field, including the checksum. A chunk with
	// neither a checksum nor data is therefore corrupt, and not a format 1 chunk.
	isEmpty := len(c.TimeOffsetsMillis)+len(c.Summaries) == 0
	if err != nil || c.LacksChecksum && isEmpty || !c.LacksChecksum && !c.MatchesChecksum(store.Checksum(checksum), summariesOnly) {
		return store.NewDamagedChunk(c.ChunkKey)
	}
	return c
}

func decodeChunk(raw bson.Raw) (c store.Chunk, err error) {
	var d bsonDecoder
	doc := bsoncore.Document(raw)
	id := d.readString(doc.Lookup("_id"))
	c.ChunkKey, err = parseChunkID(id)
	if err != nil {
		return c, err
	}
	c.TimeOffsetsMillis = readArray(&d, doc, "offsets", d.readInt32)
	c.ArrivalLagsMillis = readArray(&d, doc, "lags", d.readInt64)
	c.MeasureColumns = readDocuments(&d, doc, "columns", func(col bsoncore.Document) store.MeasureColumn {
		return store.MeasureColumn{
			Measure: d.readString(col.Lookup("measure")), RowIndexes: readArray(&d, col, "rows", d.readInt32), NumericValues: readArray(&d, col, "numbers", d.readNumber),
			NullRowIndexes: readArray(&d, col, "null", d.readInt32), DoubtfulRowIndexes: readArray(&d, col, "doubtful", d.readInt32),
		}
	})
	c.HubTimestampedRows = readArray(&d, doc, "hub_time", d.readInt32)
	c.Extras = readDocuments(&d, doc, "extras", func(e bsoncore.Document) store.ExtraFields {
		return store.ExtraFields{RowIndex: d.readInt32(e.Lookup("row")), FieldsJSON: d.readString(e.Lookup("json"))}
	})
	c.Summaries = readDocuments(&d, doc, "summaries", func(s bsoncore.Document) store.MeasureSummary {
		return store.MeasureSummary{
			Measure: d.readString(s.Lookup("measure")), UsableValueCount: int(d.readInt64(s.Lookup("count"))),
			Min: d.readNumber(s.Lookup("min")), Max: d.readNumber(s.Lookup("max")), Mean: d.readNumber(s.Lookup("mean")),
		}
	})
	if d.hasTypeMismatch {
		return c, fmt.Errorf("chunk %q has a field of the wrong type", id)
	}
	return c, nil
}

// bsonDecoder reads typed BSON values, and records whether any value had the wrong type.
type bsonDecoder struct{ hasTypeMismatch bool }

func (d *bsonDecoder) markFailedUnless(hasExpectedType bool) {
	d.hasTypeMismatch = d.hasTypeMismatch || !hasExpectedType
}

func (d *bsonDecoder) readString(v bsoncore.Value) string {
	s, ok := v.StringValueOK()
	d.markFailedUnless(ok)
	return s
}

func (d *bsonDecoder) readInt64(v bsoncore.Value) int64 {
	n, ok := v.AsInt64OK()
	d.markFailedUnless(ok)
	return n
}

func (d *bsonDecoder) readInt32(v bsoncore.Value) int32 { return int32(d.readInt64(v)) }

func (d *bsonDecoder) readNumber(v bsoncore.Value) float64 {
	if x, ok := v.DoubleOK(); ok {
		return x
	}
	return float64(d.readInt64(v))
}

func readArray[T any](d *bsonDecoder, doc bsoncore.Document, name string, decodeItem func(bsoncore.Value) T) []T {
	field := doc.Lookup(name)
	if field.Type == 0 {
		return nil
	}
	list, ok := field.ArrayOK()
	values, err := list.Values()
	d.markFailedUnless(ok && err == nil)
	items := make([]T, len(values))
	for i, v := range values {
		items[i] = decodeItem(v)
	}
	return items
}

func readDocuments[T any](d *bsonDecoder, doc bsoncore.Document, name string, decodeItem func(bsoncore.Document) T) []T {
	return readArray(d, doc, name, func(v bsoncore.Value) T {
		fields, ok := v.DocumentOK()
		d.markFailedUnless(ok)
		return decodeItem(fields)
	})
}
