package waveblock

import (
	"errors"
	"math"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/samplecodec"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	// maxFrameDuration bounds how much of a series must be decoded to read one of its samples.
	maxFrameDuration = 31 * waveform.Second
	// MaxDecodedSamples is the most samples that a Decoder returns in total.
	MaxDecodedSamples = 1 << 25
	// samplesPerSeriesOverhead is how many samples the other fields of a Series count as.
	samplesPerSeriesOverhead = 32
)

// ErrTooManySamples means that a Decoder has reached MaxDecodedSamples.
var ErrTooManySamples = errors.New("too many samples to decode at once")

// A Block is an encoded block with its key.
type Block struct {
	Key
	SampleCount int
	Data        []byte
}

// EncodeMessage returns one block for each window in which segments have samples. The segments are
// valid, and arrived from device at receivedAt.
func EncodeMessage(device string, receivedAt vitals.Time, segments []waveform.Segment) []Block {
	var blocks []Block
	seriesByWindow := map[vitals.Time][]Series{}
	for _, segment := range segments {
		for rest := range segment.SplitAtGaps() {
			for len(rest.Samples) > 0 {
				window := GetWindowStart(rest.Start.ToMillis())
				count := rest.CountSamplesBefore(waveform.FromMillis(window + WindowDuration))
				series, isListed := seriesByWindow[window]
				if !isListed {
					blocks = append(blocks, Block{Key: Key{device, window}})
					series = make([]Series, 0, min(len(segments), 16))
				}
				seriesByWindow[window] = append(series, newSeries(rest.Slice(0, count), receivedAt))
				rest = rest.Slice(count, len(rest.Samples))
			}
		}
	}
	for i, block := range blocks {
		blocks[i] = Encode(block.Key, seriesByWindow[block.WindowStart], samplecodec.Fastest)
	}
	return blocks
}

// Encode returns a block of one part that holds allSeries.
func Encode(key Key, allSeries []Series, effort samplecodec.Effort) Block {
	block := Block{Key: key}
	for _, series := range allSeries {
		block.SampleCount += len(series.Samples)
	}
	body := appendCount(beginPart(64*len(allSeries)+block.SampleCount*3/4), block.SampleCount)
	frame := make([]byte, 0, 512)
	var signal waveform.Signal
	for _, series := range allSeries {
		if series.Signal == signal {
			body = append(body, 0)
		} else {
			signal = series.Signal
			body = appendSignal(append(body, 1), signal)
		}
		body = appendSeriesHeader(body, key, series)
		frameLength := chooseFrameLength(series.Segment)
		body = appendCount(body, frameLength)
		for samples := range slices.Chunk(series.Samples, frameLength) {
			frame = samplecodec.AppendFrame(frame[:0], samples, effort)
			body = appendBytes(body, frame)
		}
	}
	block.Data = key.endPart(body)
	return block
}

// chooseFrameLength returns the sample count that divides segment evenly into the fewest frames.
func chooseFrameLength(segment waveform.Segment) int {
	maxLength := segment.CountSamplesWithin(maxFrameDuration, samplecodec.MaxFrameSamples)
	frameCount := (len(segment.Samples) + maxLength - 1) / maxLength
	return (len(segment.Samples) + frameCount - 1) / frameCount
}

func appendSeriesHeader(body []byte, key Key, series Series) []byte {
	body = appendInteger(body, series.Start-waveform.FromMillis(key.WindowStart))
	body = appendCount(body, len(series.Samples))
	body = appendInteger(appendInteger(body, series.MinSkew), series.MaxSkew)
	body = appendInteger(body, series.LastReceivedAt-key.WindowStart)
	body = appendCount(body, len(series.EarlyArrivals))
	previous := EarlyArrival{ReceivedAt: key.WindowStart}
	for _, arrival := range series.EarlyArrivals {
		body = appendCount(appendInteger(body, arrival.From-previous.To), arrival.To-arrival.From)
		body = appendInteger(body, arrival.ReceivedAt-previous.ReceivedAt)
		previous = arrival
	}
	return body
}

// readSeriesHeader reads what appendSeriesHeader wrote. The returned series has no Signal or Samples.
func (r *fieldReader) readSeriesHeader(key Key) (series Series, sampleCount int) {
	series.Start = waveform.FromMillis(key.WindowStart) + waveform.Time(r.readInteger())
	sampleCount = r.readCount(MaxDecodedSamples)
	series.MinSkew = waveform.Time(r.readInteger())
	series.MaxSkew = waveform.Time(r.readInteger())
	series.LastReceivedAt = key.WindowStart + vitals.Time(r.readInteger())
	arrival := EarlyArrival{ReceivedAt: key.WindowStart}
	for range r.readCount(len(r.remaining)) {
		arrival.From = arrival.To + int(r.readInteger())
		arrival.To = arrival.From + r.readCount(sampleCount)
		arrival.ReceivedAt += vitals.Time(r.readInteger())
		series.EarlyArrivals = append(series.EarlyArrivals, arrival)
	}
	if series.MinSkew < -maxSkew || series.MaxSkew > maxSkew {
		r.markMalformed()
	}
	return series, sampleCount
}

// Verify checks the checksums of the block data, and returns its number of samples.
func Verify(key Key, data []byte) (sampleCount int, err error) {
	err = key.forEachPart(data, func(r *fieldReader) error {
		sampleCount += r.readCount(math.MaxInt32)
		r.remaining = nil
		return nil
	})
	return sampleCount, err
}

// A Decoder collects the selected samples of blocks.
type Decoder struct {
	Span        vitals.Span // selects samples by their own time
	SignalNames []string    // empty for all signals

	Series      []Series // the result, which is not joined
	sampleCount int
}

// Decode appends the selected samples of the block data to d.Series. After an error d must not be used.
func (d *Decoder) Decode(key Key, data []byte) error {
	return key.forEachPart(data, func(r *fieldReader) error {
		r.readCount(math.MaxInt32)
		var signal waveform.Signal
		for len(r.remaining) > 0 {
			if r.readCount(1) == 1 {
				signal = r.readSignal()
			}
			if err := d.decodeSeries(r, key, signal); err != nil {
				return err
			}
		}
		return nil
	})
}

// decodeSeries reads one series from r, and decodes only the frames that hold selected samples.
func (d *Decoder) decodeSeries(r *fieldReader, key Key, signal waveform.Signal) error {
	series, sampleCount := r.readSeriesHeader(key)
	series.Signal = signal
	frameLength := r.readCount(samplecodec.MaxFrameSamples)
	if frameLength == 0 || signal.Rate == 0 || sampleCount/frameLength > len(r.remaining) {
		return ErrDamaged
	}
	from := signal.CountSamplesWithin(waveform.FromMillis(d.Span.From)-series.Start, sampleCount)
	to := signal.CountSamplesWithin(waveform.FromMillis(d.Span.To)-series.Start, sampleCount)
	if from >= to || len(d.SignalNames) > 0 && !slices.Contains(d.SignalNames, signal.Name) {
		from = 0
		to = 0
	} else {
		d.sampleCount += to - from + samplesPerSeriesOverhead
	}
	if d.sampleCount > MaxDecodedSamples {
		return ErrTooManySamples
	}
	firstDecoded := from - from%frameLength
	samples := make([]int32, to-firstDecoded)
	for start := 0; start < sampleCount; start += frameLength {
		frame := r.readBytes()
		if start >= firstDecoded && start < to && samplecodec.DecodeFrame(samples[start-firstDecoded:min(start+frameLength, to)-firstDecoded], frame) != nil {
			return ErrDamaged
		}
	}
	if from < to {
		series.Start = series.GetSampleTime(from)
		series.Samples = samples[from-firstDecoded:]
		series.EarlyArrivals = appendShiftedArrivals(nil, series.EarlyArrivals, -from, to-from)
		d.Series = append(d.Series, series)
	}
	return nil
}

// EncodeSegments compresses valid segments, of any windows, for DecodeSegments.
func EncodeSegments(segments []waveform.Segment) []byte {
	var allSeries []Series
	for _, segment := range segments {
		for part := range segment.SplitAtGaps() {
			allSeries = append(allSeries, Series{Segment: part})
		}
	}
	return Encode(Key{}, allSeries, samplecodec.Fastest).Data
}

// DecodeSegments returns the segments that EncodeSegments encoded in data, split at their gaps.
func DecodeSegments(data []byte) ([]waveform.Segment, error) {
	decoder := Decoder{Span: vitals.AllTime}
	if err := decoder.Decode(Key{}, data); err != nil {
		return nil, err
	}
	segments := make([]waveform.Segment, len(decoder.Series))
	for i, series := range decoder.Series {
		segments[i] = series.Segment
	}
	return segments, nil
}
