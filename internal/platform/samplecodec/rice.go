package samplecodec

import (
	"encoding/binary"
	"math/bits"
)

// A Rice code stores a residual as a quotient in unary, which is that many 0 bits and a 1 bit, and
// then a remainder. Each group of residuals begins with the bit count of its remainders. Bits fill
// each byte from the least significant. The code is larger than rANS's, and several times faster.
const (
	riceGroupSize     = 32
	riceParameterBits = 5
	// escapeQuotient is followed by the whole residual, in 32 bits. The longest code therefore fits
	// one 64-bit word at any bit offset, even after a group's parameter.
	escapeQuotient  = 16
	maxRiceCodeBits = escapeQuotient + 1 + 32
)

// appendRiceResiduals appends the Rice codes of residuals to frame.
func (e *encoder) appendRiceResiduals(frame []byte, residuals []uint32) []byte {
	var pending uint64 // the bits from e.output[position] on
	var pendingBitCount, position uint
	for len(residuals) > 0 {
		group := residuals[:min(len(residuals), riceGroupSize)]
		residuals = residuals[len(group):]
		var sum uint64
		for _, residual := range group {
			sum += uint64(residual)
		}
		parameter := uint(bits.Len64(sum / uint64(2*len(group))))
		pending |= uint64(parameter) << (pendingBitCount & 63)
		pendingBitCount += riceParameterBits
		for _, residual := range group {
			quotient := uint(residual >> (parameter & 31))
			remainderBitCount := parameter
			if quotient >= escapeQuotient {
				quotient = escapeQuotient
				remainderBitCount = 32
			}
			remainder := uint64(residual) & (1<<(remainderBitCount&63) - 1)
			pendingBitCount += quotient
			pending |= (remainder<<1 | 1) << (pendingBitCount & 63)
			pendingBitCount += 1 + remainderBitCount
			binary.LittleEndian.PutUint64(e.output[position:], pending)
			position += pendingBitCount / 8
			pending >>= pendingBitCount & 56
			pendingBitCount %= 8
		}
	}
	return append(frame, e.output[:position+(pendingBitCount+7)/8]...)
}

// peekBits returns at least 57 bits of stream from bitOffset. Bits past its end are 0.
func peekBits(stream []byte, bitOffset uint) uint64 {
	if index := bitOffset / 8; index+8 <= uint(len(stream)) {
		return binary.LittleEndian.Uint64(stream[index:]) >> (bitOffset % 8)
	}
	var padded [8]byte
	copy(padded[:], stream[min(bitOffset/8, uint(len(stream))):])
	return binary.LittleEndian.Uint64(padded[:]) >> (bitOffset % 8)
}

// decodeRiceResiduals fills residuals with the signed residuals that appendRiceResiduals encoded in stream.
func decodeRiceResiduals(residuals []int32, stream []byte) error {
	var bitOffset, parameter uint
	for i := range residuals {
		if i%riceGroupSize == 0 {
			parameter = uint(peekBits(stream, bitOffset) % (1 << riceParameterBits))
			bitOffset += riceParameterBits
		}
		word := peekBits(stream, bitOffset)
		quotient := uint(bits.TrailingZeros64(word))
		remainderBitCount := parameter
		if quotient >= escapeQuotient {
			if quotient > escapeQuotient {
				return ErrMalformed
			}
			remainderBitCount = 32
		}
		remainder := word >> ((quotient + 1) & 63) & (1<<(remainderBitCount&63) - 1)
		residuals[i] = decodeZigzag(uint32(uint64(quotient)<<(remainderBitCount&63) | remainder))
		bitOffset += quotient + 1 + remainderBitCount
	}
	if bitOffset > 8*uint(len(stream)) {
		return ErrMalformed
	}
	return nil
}
