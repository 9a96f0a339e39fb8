package wfdb

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/mewkiz/flac"
)

// A storageFormat describes how a signal file stores samples. The lowest value of bitCount bits
// means "no sample".
type storageFormat struct {
	bitCount int
	// groupByteCounts[i] is the number of bytes that hold the first i+1 samples of a group, which is
	// the smallest whole number of samples that ends at a byte boundary. It is nil for FLAC.
	groupByteCounts []int
	// decodeSample returns the sample at index in group, in the low bitCount bits.
	decodeSample func(group []byte, index int) uint32
}

// differenceFormat stores each sample as its difference from the previous one.
const differenceFormat = 8

var storageFormats = map[int]storageFormat{
	differenceFormat: {8, []int{1}, func(b []byte, _ int) uint32 { return uint32(b[0]) }},

	16:  {16, []int{2}, func(b []byte, _ int) uint32 { return uint32(binary.LittleEndian.Uint16(b)) }},
	24:  {24, []int{3}, func(b []byte, _ int) uint32 { return uint32(binary.LittleEndian.Uint16(b)) | uint32(b[2])<<16 }},
	32:  {32, []int{4}, func(b []byte, _ int) uint32 { return binary.LittleEndian.Uint32(b) }},
	61:  {16, []int{2}, func(b []byte, _ int) uint32 { return uint32(binary.BigEndian.Uint16(b)) }},
	80:  {8, []int{1}, func(b []byte, _ int) uint32 { return uint32(b[0] ^ 0x80) }},
	160: {16, []int{2}, func(b []byte, _ int) uint32 { return uint32(binary.LittleEndian.Uint16(b) ^ 0x8000) }},
	212: {12, []int{2, 3}, func(b []byte, index int) uint32 { return uint32(b[2*index]) | uint32(b[1]>>(4*index))<<8 }},
	310: {10, []int{2, 4, 4}, decodeFormat310Sample},
	311: {10, []int{2, 3, 4}, func(b []byte, index int) uint32 { return binary.LittleEndian.Uint32(b) >> (10 * index) }},
	508: {bitCount: 8},
	516: {bitCount: 16},
	524: {bitCount: 24},
}

func decodeFormat310Sample(group []byte, index int) uint32 {
	if index < 2 {
		return uint32(binary.LittleEndian.Uint16(group[2*index:]) >> 1)
	}
	return uint32(group[1]>>3) | uint32(group[3]>>3)<<5
}

// A frameDecoder decodes one signal file.
type frameDecoder interface {
	// decodeFrames returns the samples of up to frameCount frames, for each signal of the file. It
	// returns fewer frames only at the end of the file.
	decodeFrames(frameCount int) ([][]int32, error)
}

// newFrameDecoder returns the decoder of file, which holds signals.
func newFrameDecoder(file io.Reader, signals []signalSpec) (frameDecoder, error) {
	format := storageFormats[signals[0].format]
	for _, signal := range signals {
		if signal.format != signals[0].format {
			return nil, fmt.Errorf("the header gives the file both format %d and format %d", signals[0].format, signal.format)
		}
	}
	if format.groupByteCounts == nil {
		return newFLACDecoder(file, signals)
	}
	reader := bufio.NewReader(file)
	if _, err := reader.Discard(int(signals[0].fileOffset)); err != nil {
		return nil, fmt.Errorf("skip %d bytes: %w", signals[0].fileOffset, err)
	}
	return &packedDecoder{reader: reader, format: format, signals: signals}, nil
}

// A packedDecoder decodes a file whose samples have a fixed width and are interleaved by frame.
type packedDecoder struct {
	reader  io.Reader
	format  storageFormat
	signals []signalSpec

	group            [4]byte
	groupSampleCount int // the number of samples in group
	nextSampleIndex  int // within group
}

// decodeSample returns the next sample, or io.EOF.
func (d *packedDecoder) decodeSample() (int32, error) {
	if d.nextSampleIndex == d.groupSampleCount {
		byteCounts := d.format.groupByteCounts
		byteCount, err := io.ReadFull(d.reader, d.group[:byteCounts[len(byteCounts)-1]])
		if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return 0, err
		}
		d.nextSampleIndex = 0
		d.groupSampleCount = 0
		for d.groupSampleCount < len(byteCounts) && byteCounts[d.groupSampleCount] <= byteCount {
			d.groupSampleCount++
		}
		if d.groupSampleCount == 0 {
			return 0, io.EOF
		}
	}
	unusedBitCount := 32 - d.format.bitCount
	sample := int32(d.format.decodeSample(d.group[:], d.nextSampleIndex)<<unusedBitCount) >> unusedBitCount
	d.nextSampleIndex++
	return sample, nil
}

func (d *packedDecoder) decodeFrames(frameCount int) ([][]int32, error) {
	channels := make([][]int32, len(d.signals))
	for frameIndex := range frameCount {
		for i := range channels {
			for range d.signals[i].samplesPerFrame {
				sample, err := d.decodeSample()
				if errors.Is(err, io.EOF) {
					for j := range channels {
						channels[j] = channels[j][:frameIndex*d.signals[j].samplesPerFrame]
					}
					return channels, nil
				}
				if err != nil {
					return nil, err
				}
				channels[i] = append(channels[i], sample)
			}
		}
	}
	return channels, nil
}

// A flacDecoder decodes a FLAC stream, which has one channel for each signal.
type flacDecoder struct {
	stream          *flac.Stream
	samplesPerFrame int
	skipCount       int       // the number of samples of each channel that remain to be discarded
	buffered        [][]int32 // by channel
}

func newFLACDecoder(file io.Reader, signals []signalSpec) (*flacDecoder, error) {
	for _, signal := range signals {
		if signal.samplesPerFrame != signals[0].samplesPerFrame {
			return nil, errors.New("the signals of a FLAC file must have the same number of samples per frame")
		}
	}
	stream, err := flac.New(file)
	if err != nil {
		return nil, err
	}
	return &flacDecoder{stream, signals[0].samplesPerFrame, int(signals[0].fileOffset), make([][]int32, len(signals))}, nil
}

func (d *flacDecoder) decodeFrames(frameCount int) ([][]int32, error) {
	for len(d.buffered[0]) < frameCount*d.samplesPerFrame {
		err := d.decodeBlock()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
	}
	sampleCount := min(frameCount, len(d.buffered[0])/d.samplesPerFrame) * d.samplesPerFrame
	channels := make([][]int32, len(d.buffered))
	for i, samples := range d.buffered {
		channels[i] = samples[:sampleCount:sampleCount]
		d.buffered[i] = samples[sampleCount:]
	}
	return channels, nil
}

// decodeBlock appends the next FLAC frame to d.buffered.
func (d *flacDecoder) decodeBlock() (err error) {
	defer func() { // the FLAC library indexes out of range on some corrupt streams
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the FLAC stream is corrupt: %v", cause)
		}
	}()
	block, err := d.stream.ParseNext()
	if err != nil {
		return err
	}
	if len(block.Subframes) != len(d.buffered) {
		return fmt.Errorf("the FLAC stream has %d channels, but the header gives it %d signals", len(block.Subframes), len(d.buffered))
	}
	skipCount := min(d.skipCount, int(block.BlockSize))
	d.skipCount -= skipCount
	for i, subframe := range block.Subframes {
		d.buffered[i] = append(d.buffered[i], subframe.Samples[skipCount:block.BlockSize:len(subframe.Samples)]...)
	}
	return nil
}
