package payload

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// parseIntegerList parses text, which is the content of a JSON array and its closing bracket. ok is
// false unless each element is null or an integer that fits a sample, with only spaces before it.
func parseIntegerList(text []byte) (samples []int32, ok bool) {
	samples = make([]int32, bytes.Count(text, []byte{','})+1)
	for index := 0; index < len(samples); index++ {
		count, byteCount := parseShortIntegers(samples[index:], text)
		index += count
		samples[index], text, ok = parseListElement(text[byteCount:])
		if !ok {
			return nil, false
		}
	}
	return samples, true
}

// parseShortIntegers is the fast path of parseIntegerList. It parses leading elements of text into
// samples, a 64-bit word at a time, while each is an integer of up to four digits and a comma. It
// returns the numbers of elements and bytes that it parsed.
func parseShortIntegers(samples []int32, text []byte) (count, byteCount int) {
	const eachByte = 0x0101010101010101
	for ; byteCount+8 <= len(text); count++ {
		word := binary.LittleEndian.Uint64(text[byteCount : byteCount+8])
		var signMask int32
		next := byteCount + 1
		if byte(word) == ' ' {
			word >>= 8
			next++
		}
		if byte(word) == '-' {
			word >>= 8
			signMask = -1
			next++
		}
		digits := word ^ '0'*eachByte
		nonDigitFlags := ((digits + (0x80-10)*eachByte) | digits) & (0x80 * eachByte)
		digitBitCount := uint(bits.TrailingZeros64(nonDigitFlags)) &^ 7
		if digitBitCount-1 >= 32 || byte(word>>digitBitCount) != ',' || byte(digits) == 0 && digitBitCount > 8 {
			break
		}
		// Pad to four digits with leading zeros, then combine adjacent digits, and then the two pairs.
		padded := uint32(digits) << ((32 - digitBitCount) & 31)
		pairs := (padded * (10<<8 + 1)) >> 8 & 0x00ff00ff
		magnitude := int32((pairs * (100<<16 + 1)) >> 16)
		samples[count] = (magnitude ^ signMask) - signMask
		byteCount = next + int(digitBitCount/8)
	}
	return count, byteCount
}

// parseListElement parses the first element of text and its delimiter, and returns the rest of text.
func parseListElement(text []byte) (sample int32, rest []byte, ok bool) {
	const maxDigitCount = 10
	for text[0] == ' ' {
		text = text[1:]
	}
	sample = waveform.NoSample
	text, isNull := bytes.CutPrefix(text, []byte("null"))
	if !isNull {
		sign := int64(1)
		if text[0] == '-' {
			sign = -1
			text = text[1:]
		}
		var magnitude int64
		digitCount := 0
		for ; text[digitCount]-'0' <= 9; digitCount++ {
			magnitude = magnitude*10 + int64(text[digitCount]-'0')
		}
		if digitCount == 0 || digitCount > maxDigitCount || digitCount > 1 && text[0] == '0' || magnitude > math.MaxInt32 {
			return 0, nil, false
		}
		sample = int32(sign * magnitude)
		text = text[digitCount:]
	}
	return sample, text[1:], text[0] == ',' || text[0] == ']'
}
