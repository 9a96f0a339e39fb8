package waveblock

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"math/bits"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// FormatVersion is the version of the parts that this release writes.
const FormatVersion = 1

// A part is a format version, the length of a body, the body and a checksum.
const (
	partHeaderBytes = 5
	checksumBytes   = 4
)

var (
	// ErrDamaged means that encoded waveforms fail their checksum, or are malformed.
	ErrDamaged = errors.New("the encoded waveforms are damaged")
	// ErrNewerFormat means that waveforms were encoded by a newer release.
	ErrNewerFormat = errors.New("the waveforms have a newer format than this release reads; upgrade Wardwire")
)

var castagnoliTable = crc32.MakeTable(crc32.Castagnoli)

func (k Key) computeChecksum(data []byte) uint32 {
	encodedKey := append(binary.LittleEndian.AppendUint64(make([]byte, 0, 80), uint64(k.WindowStart)), k.Device...)
	return crc32.Update(crc32.Checksum(encodedKey, castagnoliTable), castagnoliTable, data)
}

// beginPart returns a part with an empty body, to which the caller appends before calling endPart.
func beginPart(capacity int) []byte {
	return append(make([]byte, 0, partHeaderBytes+capacity+checksumBytes), FormatVersion, 0, 0, 0, 0)
}

func (k Key) endPart(part []byte) []byte {
	binary.LittleEndian.PutUint32(part[1:], uint32(len(part)-partHeaderBytes))
	return binary.LittleEndian.AppendUint32(part, k.computeChecksum(part))
}

// forEachPart verifies each part of data, and calls visit with its body. visit must read the whole body.
func (k Key) forEachPart(data []byte, visit func(*fieldReader) error) error {
	for isFirst := true; isFirst || len(data) > 0; isFirst = false {
		if len(data) < partHeaderBytes+checksumBytes {
			return ErrDamaged
		}
		end := partHeaderBytes + int64(binary.LittleEndian.Uint32(data[1:]))
		if end+checksumBytes > int64(len(data)) || k.computeChecksum(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
			return ErrDamaged
		}
		if data[0] > FormatVersion {
			return ErrNewerFormat
		}
		body := fieldReader{remaining: data[partHeaderBytes:end]}
		if err := visit(&body); err != nil {
			return err
		}
		if body.isMalformed || len(body.remaining) > 0 {
			return ErrDamaged
		}
		data = data[end+checksumBytes:]
	}
	return nil
}

func appendCount(body []byte, count int) []byte { return binary.AppendUvarint(body, uint64(count)) }

func appendInteger[T ~int | ~int32 | ~int64](body []byte, n T) []byte {
	return binary.AppendVarint(body, int64(n))
}

func appendBytes[T string | []byte](body []byte, data T) []byte {
	return append(appendCount(body, len(data)), data...)
}

func appendSignal(body []byte, signal waveform.Signal) []byte {
	body = appendBytes(appendBytes(body, signal.Name), signal.Unit)
	for _, number := range [...]float64{signal.Rate, signal.Scale, signal.Offset} {
		// The bytes are reversed, so that a round number is a short varint.
		body = binary.AppendUvarint(body, bits.ReverseBytes64(math.Float64bits(number)))
	}
	return body
}

// A fieldReader reads the fields of a body. After a malformed field it has no remaining bytes, and
// each read returns a zero value.
type fieldReader struct {
	remaining   []byte
	isMalformed bool
}

func (r *fieldReader) markMalformed() { *r = fieldReader{isMalformed: true} }

func (r *fieldReader) readUnsigned() uint64 {
	value, n := binary.Uvarint(r.remaining)
	if n <= 0 {
		r.markMalformed()
		return 0
	}
	r.remaining = r.remaining[n:]
	return value
}

func (r *fieldReader) readInteger() int64 {
	zigzag := r.readUnsigned()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

func (r *fieldReader) readCount(maxCount int) int {
	count := r.readUnsigned()
	if count > uint64(maxCount) {
		r.markMalformed()
		return 0
	}
	return int(count)
}

func (r *fieldReader) readBytes() []byte {
	length := r.readUnsigned()
	if length > uint64(len(r.remaining)) {
		r.markMalformed()
		return nil
	}
	data := r.remaining[:length:length]
	r.remaining = r.remaining[length:]
	return data
}

func (r *fieldReader) readSignal() waveform.Signal {
	readNumber := func() float64 { return math.Float64frombits(bits.ReverseBytes64(r.readUnsigned())) }
	signal := waveform.Signal{Name: string(r.readBytes()), Unit: string(r.readBytes()), Rate: readNumber(), Scale: readNumber(), Offset: readNumber()}
	if !(signal.Rate >= waveform.MinRate && signal.Rate <= waveform.MaxRate) {
		r.markMalformed()
	}
	return signal
}
