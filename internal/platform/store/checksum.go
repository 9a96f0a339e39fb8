package store

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

var castagnoliTable = crc32.MakeTable(crc32.Castagnoli)

// Checksum is stored with each chunk. Its upper 32 bits are the CRC-32C of the key and the
// summaries, and its lower 32 bits are the CRC-32C of the arrays, so that a summaries-only read can
// be verified too. It covers the decoded values, and is therefore the same on every back end.
// docs/storage.md specifies the input.
type Checksum uint64

// ComputeChecksum returns the checksum to store with c.
func (c *Chunk) ComputeChecksum() Checksum {
	input := make([]byte, 0, 128+8*len(c.TimeOffsetsMillis)*(2+len(c.MeasureColumns)))
	summariesCRC := crc32.Checksum(c.appendChecksumKeyAndSummaries(input), castagnoliTable)
	arraysCRC := crc32.Checksum(c.appendArraysToChecksumInput(input), castagnoliTable)
	return Checksum(summariesCRC)<<32 | Checksum(arraysCRC)
}

// MatchesChecksum reports whether the checksum of c equals expected. If summariesOnly is set, c was
// read without its arrays, and only the upper 32 bits are compared.
func (c *Chunk) MatchesChecksum(expected Checksum, summariesOnly bool) bool {
	actual := c.ComputeChecksum()
	if summariesOnly {
		return actual>>32 == expected>>32
	}
	return actual == expected
}

// NewDamagedChunk returns the placeholder that a read returns for a corrupt chunk stored under key.
// It rounds key.Hour down to a whole hour, since the corruption may be in the key.
func NewDamagedChunk(key ChunkKey) Chunk {
	key.Hour = key.Hour.TruncateToHour()
	return Chunk{ChunkKey: key, IsDamaged: true}
}

func (c *Chunk) appendChecksumKeyAndSummaries(input []byte) []byte {
	var merged int
	if c.IsMerged {
		merged = 1
	}
	input = appendChecksumString(input, c.Device)
	input = appendChecksumInteger(input, c.Hour)
	input = appendChecksumInteger(input, merged)
	input = appendChecksumInteger(input, c.RandomSerial)
	input = appendChecksumInteger(input, len(c.Summaries))
	for _, summary := range c.Summaries {
		input = appendChecksumString(input, summary.Measure)
		input = appendChecksumInteger(input, summary.UsableValueCount)
		input = appendChecksumFloats(input, summary.Min, summary.Max, summary.Mean)
	}
	return input
}

func (c *Chunk) appendArraysToChecksumInput(input []byte) []byte {
	input = appendChecksumIntegers(input, c.TimeOffsetsMillis)
	input = appendChecksumIntegers(input, c.ArrivalLagsMillis)
	input = appendChecksumInteger(input, len(c.MeasureColumns))
	for _, column := range c.MeasureColumns {
		input = appendChecksumString(input, column.Measure)
		input = appendChecksumIntegers(input, column.RowIndexes)
		input = appendChecksumFloats(input, column.NumericValues...)
		input = appendChecksumIntegers(input, column.NullRowIndexes)
		input = appendChecksumIntegers(input, column.DoubtfulRowIndexes)
	}
	input = appendChecksumIntegers(input, c.HubTimestampedRows)
	input = appendChecksumInteger(input, len(c.Extras))
	for _, extra := range c.Extras {
		input = appendChecksumInteger(input, extra.RowIndex)
		input = appendChecksumString(input, extra.FieldsJSON)
	}
	return input
}

func appendChecksumInteger[T ~int | ~int32 | ~int64](input []byte, value T) []byte {
	return binary.LittleEndian.AppendUint64(input, uint64(value))
}

func appendChecksumIntegers[T int32 | int64](input []byte, values []T) []byte {
	input = appendChecksumInteger(input, len(values))
	for _, value := range values {
		input = appendChecksumInteger(input, value)
	}
	return input
}

func appendChecksumFloats(input []byte, values ...float64) []byte {
	input = appendChecksumInteger(input, len(values))
	for _, value := range values {
		input = binary.LittleEndian.AppendUint64(input, math.Float64bits(value))
	}
	return input
}

func appendChecksumString(input []byte, value string) []byte {
	return append(appendChecksumInteger(input, len(value)), value...)
}
