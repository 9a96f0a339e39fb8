// Package samplecodec losslessly compresses frames of integer samples.
//
// A linear predictor estimates each difference between samples from the previous differences, and
// an entropy coder stores the residuals. Decoding uses only integer arithmetic, so it is identical
// on every processor. A frame has no checksum and does not hold its own length or sample count: the
// caller stores those. docs/formats.md specifies the format.
package samplecodec

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
)

// MaxFrameSamples is the most samples in one frame.
const MaxFrameSamples = 8192

// Effort selects between encoding speed and size. It does not affect decoding.
type Effort int

// These are the levels of Effort.
const (
	Fastest  Effort = iota // chooses among polynomial predictors, and uses a Rice code
	Smallest               // also fits a predictor to the frame, tries a palette, and uses rANS
)

// A frame begins with one of these markers, or else holds a predictor and rANS-coded residuals.
const (
	paletteMarker = 0x80
	riceMarker    = 0x81 // precedes a predictor and Rice-coded residuals
)

// ErrMalformed means that a frame was not produced by AppendFrame.
var ErrMalformed = errors.New("malformed frame of samples")

// encoder holds the reusable buffers for encoding one frame at a time.
type encoder struct {
	// differences has maxOrder leading zeros, which are the history of the first difference.
	differences                   [maxOrder + MaxFrameSamples]int32
	residuals, candidateResiduals [MaxFrameSamples]uint32
	contexts                      [MaxFrameSamples]uint8
	output                        [max(maxBytesPerResidual, maxRiceCodeBits/8+1) * MaxFrameSamples]byte
}

var encoderPool = sync.Pool{New: func() any { return new(encoder) }}

// AppendFrame appends the encoding of samples, of which there must be 1 to MaxFrameSamples, to frame.
func AppendFrame(frame []byte, samples []int32, effort Effort) []byte {
	e := encoderPool.Get().(*encoder)
	defer encoderPool.Put(e)
	start := len(frame)
	frame = e.appendPredictedFrame(frame, samples, effort)
	if effort == Smallest && hasCoarseSteps(samples) {
		if candidate := e.encodePaletteFrame(samples); len(candidate) < len(frame)-start {
			return append(frame[:start], candidate...)
		}
	}
	return frame
}

func (e *encoder) appendPredictedFrame(frame []byte, samples []int32, effort Effort) []byte {
	count := len(samples) - 1
	differences := e.differences[:maxOrder+count]
	for i := range count {
		differences[maxOrder+i] = samples[i+1] - samples[i] // overflow wraps, and decoding wraps back
	}
	residuals := e.residuals[:count]
	chosen := choosePolynomialPredictor(differences)
	chosen.computeResiduals(residuals, differences)
	if effort == Smallest && count >= minSamplesToFit {
		fitted := fitPredictor(differences, residuals)
		candidate := e.candidateResiduals[:count]
		fitted.computeResiduals(candidate, differences)
		if estimateBits(candidate)+fittedPredictorBits < estimateBits(residuals) {
			chosen = fitted
			residuals = candidate
		}
	}
	if effort == Fastest {
		frame = append(frame, riceMarker)
	}
	frame = chosen.appendTo(frame)
	frame = binary.AppendVarint(frame, int64(samples[0]))
	if count == 0 {
		return frame
	}
	if effort == Fastest {
		return e.appendRiceResiduals(frame, residuals)
	}
	return e.appendRANSResiduals(frame, residuals)
}

// hasCoarseSteps reports whether samples often repeat but seldom change by 1, as when a signal was
// multiplied by a gain after it was digitized.
func hasCoarseSteps(samples []int32) bool {
	var repeatCount, unitStepCount int
	for i := 1; i < min(len(samples), 1024); i++ {
		switch samples[i] - samples[i-1] {
		case 0:
			repeatCount++
		case 1, -1:
			unitStepCount++
		}
	}
	return 8*unitStepCount < repeatCount
}

// encodePaletteFrame encodes the sorted distinct values of samples, and each sample's index among them.
func (e *encoder) encodePaletteFrame(samples []int32) []byte {
	palette := slices.Clone(samples)
	slices.Sort(palette)
	palette = slices.Compact(palette)
	indexes := make([]int32, len(samples))
	for i, sample := range samples {
		index, _ := slices.BinarySearch(palette, sample)
		indexes[i] = int32(index)
	}
	encodedPalette := e.appendPredictedFrame(nil, palette, Smallest)
	frame := binary.AppendUvarint([]byte{paletteMarker}, uint64(len(palette)))
	frame = binary.AppendUvarint(frame, uint64(len(encodedPalette)))
	return e.appendPredictedFrame(append(frame, encodedPalette...), indexes, Smallest)
}

// DecodeFrame fills samples with the first len(samples) samples of frame. len(samples) must be at
// least 1, and at most the number that were encoded.
func DecodeFrame(samples []int32, frame []byte) error {
	if len(frame) > 0 && frame[0] == paletteMarker {
		return decodePaletteFrame(samples, frame[1:])
	}
	return decodePredictedFrame(samples, frame)
}

func decodePaletteFrame(samples []int32, frame []byte) error {
	valueCount, n := binary.Uvarint(frame)
	if n <= 0 || valueCount == 0 || valueCount > MaxFrameSamples {
		return ErrMalformed
	}
	frame = frame[n:]
	paletteBytes, n := binary.Uvarint(frame)
	if n <= 0 || paletteBytes > uint64(len(frame)-n) {
		return ErrMalformed
	}
	frame = frame[n:]
	palette := make([]int32, valueCount)
	if decodePredictedFrame(palette, frame[:paletteBytes]) != nil || decodePredictedFrame(samples, frame[paletteBytes:]) != nil {
		return ErrMalformed
	}
	for i, index := range samples {
		if index < 0 || int(index) >= len(palette) {
			return ErrMalformed
		}
		samples[i] = palette[index]
	}
	return nil
}

func decodePredictedFrame(samples []int32, frame []byte) error {
	decodeResiduals := decodeRANSResiduals
	if len(frame) > 0 && frame[0] == riceMarker {
		decodeResiduals = decodeRiceResiduals
		frame = frame[1:]
	}
	p, frame, err := parsePredictor(frame)
	if err != nil {
		return err
	}
	first, n := binary.Varint(frame)
	if n <= 0 {
		return ErrMalformed
	}
	samples[0] = int32(first)
	if len(samples) == 1 {
		return nil
	}
	if err := decodeResiduals(samples[1:], frame[n:]); err != nil {
		return err
	}
	p.restoreSamples(samples)
	return nil
}
