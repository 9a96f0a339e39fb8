package samplecodec

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// Residuals are coded with range asymmetric numeral systems (rANS). The mean of the recent residuals
// selects a context, and each context has a fixed distribution, so a frame stores no table. Unlike
// a Rice code, this spends less than one bit on a predictable sample.
const (
	probabilityBits  = 12
	probabilityTotal = 1 << probabilityBits
	minState         = 1 << 16 // the coder emits or consumes 16 bits to stay at or above this
	stateBytes       = 4

	symbolCount = 48
	// escapeSymbol is followed by the whole residual, in 32 bits.
	escapeSymbol        = symbolCount - 1
	maxBytesPerResidual = 6

	meanFractionBits = 8
	// There are two contexts for each doubling of the mean. From unshiftedContextCount on, which is a
	// mean of 8, a residual's low bits are stored raw and only its high bits are a symbol.
	unshiftedContextCount = 14
	maxRawBits            = 30
)

// A distribution gives each symbol a share of probabilityTotal.
type distribution struct {
	ranges        [symbolCount]struct{ start, frequency uint16 }
	symbolsBySlot [probabilityTotal]uint8
}

// distributions has one entry for each unshifted context, and two that the other contexts share.
var distributions = buildDistributions()

// buildDistributions computes Student's t-distribution with 5 degrees of freedom at each context's
// scale. The result is part of the stored format.
func buildDistributions() *[unshiftedContextCount + 2]distribution {
	const one = 1 << meanFractionBits
	all := new([unshiftedContextCount + 2]distribution)
	for context := range all {
		isShifted := context >= unshiftedContextCount
		mean := uint64(20+8*(context%2)) << (context / 2) // the middle of the context's range
		scale := (mean-16)/2 + one/4
		if isShifted {
			scale = mean / 4
		}
		var weights [symbolCount]uint64
		var totalWeight uint64
		for symbol := range weights {
			magnitude := uint64(symbol+1) / 2 * one
			if isShifted {
				magnitude = uint64(2*symbol+1) * one / 4
			}
			ratio := 5 * scale * scale << 16 / (5*scale*scale + magnitude*magnitude)
			weights[symbol] = ratio * ratio * ratio
			totalWeight += weights[symbol]
		}
		end := uint16(probabilityTotal)
		for symbol := symbolCount - 1; symbol >= 0; symbol-- {
			frequency := uint16(1 + weights[symbol]*(probabilityTotal-symbolCount)/totalWeight)
			if symbol == 0 {
				frequency = end // includes what rounding left over
			}
			end -= frequency
			all[context].ranges[symbol].start = end
			all[context].ranges[symbol].frequency = frequency
			for slot := end; slot < end+frequency; slot++ {
				all[context].symbolsBySlot[slot] = uint8(symbol)
			}
		}
	}
	return all
}

// meanTracker holds a fast and a slow moving average of the residuals, in fixed point.
type meanTracker struct{ fast, slow int64 }

// newMeanTracker returns a tracker whose mean has meanBitLength bits in fixed point.
func newMeanTracker(meanBitLength byte) meanTracker {
	mean := int64(3) << min(meanBitLength, 32+meanFractionBits) >> 2
	return meanTracker{mean, mean}
}

func (m meanTracker) addResidual(residual uint32) meanTracker {
	scaled := int64(residual) << meanFractionBits
	return meanTracker{m.fast + (scaled-m.fast)>>2, m.slow + (scaled-m.slow)>>4}
}

func (m meanTracker) getContext() uint {
	mean := uint64(m.fast+m.slow)/2 + 16
	length := uint(bits.Len64(mean))
	return 2*(length-5) + uint(mean>>((length-2)&63)&1)
}

// getDistribution returns the distribution of context, and how many low bits of a residual are raw.
func getDistribution(context uint) (d *distribution, rawBitCount uint) {
	if context < unshiftedContextCount {
		return &distributions[context], 0
	}
	return &distributions[unshiftedContextCount+context%2], min((context-unshiftedContextCount)/2+1, maxRawBits)
}

// appendRANSResiduals appends the initial mean and the rANS stream of residuals to frame.
func (e *encoder) appendRANSResiduals(frame []byte, residuals []uint32) []byte {
	var sum uint64
	leading := residuals[:min(len(residuals), 16)]
	for _, residual := range leading {
		sum += uint64(residual)
	}
	meanBitLength := byte(bits.Len64(sum << meanFractionBits / uint64(len(leading))))
	mean := newMeanTracker(meanBitLength)
	contexts := e.contexts[:len(residuals)]
	for i, residual := range residuals {
		contexts[i] = uint8(mean.getContext())
		mean = mean.addResidual(residual)
	}

	// rANS is last in, first out, so the residuals are encoded in reverse, from the end of e.output.
	state := uint32(minState)
	position := len(e.output)
	for i, residual := range slices.Backward(residuals) {
		d, rawBitCount := getDistribution(uint(contexts[i]))
		symbol := residual >> rawBitCount
		if symbol >= escapeSymbol {
			symbol = escapeSymbol
			rawBitCount = 32
		}
		for rawBitCount > 0 {
			count := (rawBitCount-1)%16 + 1
			rawBitCount -= count
			if state>>(32-count) != 0 {
				position -= 2
				binary.LittleEndian.PutUint16(e.output[position:], uint16(state))
				state >>= 16
			}
			state = state<<count | residual>>rawBitCount&(1<<count-1)
		}
		frequency := uint32(d.ranges[symbol].frequency)
		if state>>(32-probabilityBits) >= frequency {
			position -= 2
			binary.LittleEndian.PutUint16(e.output[position:], uint16(state))
			state >>= 16
		}
		state = state/frequency<<probabilityBits + state%frequency + uint32(d.ranges[symbol].start)
	}
	frame = binary.LittleEndian.AppendUint32(append(frame, meanBitLength), state)
	return append(frame, e.output[position:]...)
}

// decodeRANSResiduals fills residuals with the signed residuals that appendRANSResiduals encoded in stream.
func decodeRANSResiduals(residuals []int32, stream []byte) error {
	if len(stream) < 1+stateBytes {
		return ErrMalformed
	}
	mean := newMeanTracker(stream[0])
	state := binary.LittleEndian.Uint32(stream[1:])
	position := 1 + stateBytes
	for i := range residuals {
		d, rawBitCount := getDistribution(mean.getContext())
		slot := state % probabilityTotal
		symbol := d.symbolsBySlot[slot]
		state = uint32(d.ranges[symbol].frequency)*(state>>probabilityBits) + slot - uint32(d.ranges[symbol].start)
		residual := uint32(symbol) << rawBitCount
		if symbol == escapeSymbol {
			residual = 0
			rawBitCount = 32
		}
		for readBitCount := uint(0); ; {
			if state < minState {
				if position+2 > len(stream) {
					return ErrMalformed
				}
				state = state<<16 | uint32(binary.LittleEndian.Uint16(stream[position:]))
				position += 2
			}
			if readBitCount == rawBitCount {
				break
			}
			count := min(rawBitCount-readBitCount, 16)
			residual |= state & (1<<count - 1) << readBitCount
			state >>= count
			readBitCount += count
		}
		residuals[i] = decodeZigzag(residual)
		mean = mean.addResidual(residual)
	}
	return nil
}
