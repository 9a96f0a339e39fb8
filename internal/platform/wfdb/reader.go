package wfdb

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// maxSamplesPerWindow limits the memory that a Record uses while it is read.
const maxSamplesPerWindow = 1 << 22

// A Record is a WFDB record whose header has been read.
type Record struct {
	files  fs.FS
	header header
}

// Open reads the header file fileName, such as "100.hea". The record's other files are read from
// files later.
func Open(files fs.FS, fileName string) (*Record, error) {
	parsed, err := readHeader(files, fileName)
	if err != nil {
		return nil, err
	}
	return &Record{files, parsed}, nil
}

// OpenFile is like Open, for the header at headerPath in the file system.
func OpenFile(headerPath string) (*Record, error) {
	return Open(os.DirFS(filepath.Dir(headerPath)), filepath.Base(headerPath))
}

// IterateWindows reads the record in consecutive windows of about windowDuration, and yields one
// segment for each signal of each window. The record's first frame is at start. Signals are named
// by waveform.ConvertLabelToName. A missing sample is waveform.NoSample.
func (r *Record) IterateWindows(start waveform.Time, windowDuration time.Duration) iter.Seq2[[]waveform.Segment, error] {
	return func(yield func([]waveform.Segment, error) bool) {
		scan := recordScan{Record: r, start: start, windowDuration: windowDuration, yield: yield}
		if err := scan.scanRecord(); err != nil && !errors.Is(err, errIterationStopped) {
			yield(nil, err)
		}
	}
}

// ReadFile returns every sample of the record whose header is at headerPath, with one segment for
// each signal of each of the record's segments. The record's first frame is at start.
func ReadFile(headerPath string, start waveform.Time) ([]waveform.Segment, error) {
	record, err := OpenFile(headerPath)
	if err != nil {
		return nil, err
	}
	var segments []waveform.Segment
	lastIndexByName := map[string]int{}
	for window, err := range record.IterateWindows(start, time.Hour) {
		if err != nil {
			return nil, err
		}
		for _, segment := range window {
			index, isKnown := lastIndexByName[segment.Name]
			if isKnown && segments[index].Signal == segment.Signal && max(segment.Start-segments[index].GetEnd(), segments[index].GetEnd()-segment.Start) <= 1 {
				segments[index].Samples = append(segments[index].Samples, segment.Samples...)
				continue
			}
			lastIndexByName[segment.Name] = len(segments)
			segments = append(segments, segment)
		}
	}
	return segments, nil
}

var errIterationStopped = errors.New("the caller stopped the iteration")

// A recordScan is the state of one IterateWindows call.
type recordScan struct {
	*Record
	start          waveform.Time
	windowDuration time.Duration
	yield          func([]waveform.Segment, error) bool
}

func (s *recordScan) scanRecord() error {
	if len(s.header.segments) == 0 {
		return s.scanSegment(s.header, 0)
	}
	var firstFrameIndex int64
	for _, segment := range s.header.segments {
		if segment.name != nullName && segment.frameCount > 0 { // a layout segment has no frames
			segmentHeader, err := readHeader(s.files, segment.name+".hea")
			switch {
			case err != nil:
				return err
			case len(segmentHeader.segments) > 0:
				return fmt.Errorf("the segment %s has segments of its own", segment.name)
			case segmentHeader.frameRate != s.header.frameRate:
				return fmt.Errorf("the segment %s has the sampling frequency %v, but its record has %v", segment.name, segmentHeader.frameRate, s.header.frameRate)
			}
			segmentHeader.frameCount = segment.frameCount
			if err := s.scanSegment(segmentHeader, firstFrameIndex); err != nil {
				return err
			}
		}
		firstFrameIndex += segment.frameCount
	}
	return nil
}

// A channel is the reading state of one signal in one segment.
type channel struct {
	signalSpec
	signal       waveform.Signal
	sum          uint16
	latestSample int32 // the base of the next difference
}

// A signalFile is an open signal file, with its signals in the order of the header.
type signalFile struct {
	name     string
	decoder  frameDecoder
	channels []*channel
}

// scanSegment yields the windows of the single-segment record h, which starts firstFrameIndex
// frames after s.start.
func (s *recordScan) scanSegment(h header, firstFrameIndex int64) error {
	var files []signalFile
	totalSamplesPerFrame := 0
	for _, channels := range groupChannelsByFile(h) {
		name := channels[0].fileName
		file, err := s.files.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		var signals []signalSpec
		for _, c := range channels {
			signals = append(signals, c.signalSpec)
			totalSamplesPerFrame += c.samplesPerFrame
		}
		decoder, err := newFrameDecoder(file, signals)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		files = append(files, signalFile{name, decoder, channels})
	}
	if len(files) == 0 {
		return nil
	}

	framesPerWindow := int64(max(1, min(s.windowDuration.Seconds()*h.frameRate, float64(maxSamplesPerWindow/totalSamplesPerFrame))))
	for frameIndex := int64(0); h.frameCount == 0 || frameIndex < h.frameCount; frameIndex += framesPerWindow {
		frameCount := framesPerWindow
		if h.frameCount > 0 {
			frameCount = min(frameCount, h.frameCount-frameIndex)
		}
		var window []waveform.Segment
		isAtEnd := true
		for _, file := range files {
			samples, err := file.decoder.decodeFrames(int(frameCount))
			if err != nil {
				return fmt.Errorf("%s: %w", file.name, err)
			}
			decodedFrameCount := int64(len(samples[0]) / file.channels[0].samplesPerFrame)
			if decodedFrameCount < frameCount && h.frameCount > 0 {
				return fmt.Errorf("%s ends after %d frames, but the header states %d", file.name, frameIndex+decodedFrameCount, h.frameCount)
			}
			isAtEnd = isAtEnd && decodedFrameCount < frameCount
			for i, c := range file.channels {
				c.normalizeSamples(samples[i])
				skippedFrameCount := max(0, min(c.skewFrames-frameIndex, decodedFrameCount))
				if skippedFrameCount < decodedFrameCount {
					seconds := float64(firstFrameIndex+frameIndex+skippedFrameCount-c.skewFrames) / h.frameRate
					start := s.start + waveform.Time(math.Round(seconds*float64(waveform.Second)))
					window = append(window, waveform.Segment{Signal: c.signal, Start: start, Samples: samples[i][int(skippedFrameCount)*c.samplesPerFrame:]})
				}
			}
		}
		if len(window) > 0 && !s.yield(window, nil) {
			return errIterationStopped
		}
		if isAtEnd {
			return nil
		}
	}
	return verifyChecksums(files)
}

func verifyChecksums(files []signalFile) error {
	for _, file := range files {
		for _, c := range file.channels {
			if c.checksum != 0 && c.checksum != c.sum {
				return fmt.Errorf("%s is corrupt: the checksum of %s is %d, but the header states %d", file.name, c.signal.Name, c.sum, c.checksum)
			}
		}
	}
	return nil
}

// groupChannelsByFile returns the signals of h that have samples, with unique names. Consecutive
// signals that name the same file form a group.
func groupChannelsByFile(h header) [][]*channel {
	var groups [][]*channel
	var names waveform.NameAllocator
	for i, spec := range h.signals {
		if spec.format == 0 || spec.fileName == nullName {
			continue
		}
		name := names.AllocateName(waveform.ConvertLabelToName(spec.description), strconv.Itoa(i))
		if len(groups) == 0 || groups[len(groups)-1][0].fileName != spec.fileName {
			groups = append(groups, nil)
		}
		signal := waveform.Signal{Name: name, Rate: h.frameRate * float64(spec.samplesPerFrame), Unit: spec.unit, Scale: 1 / spec.gain}
		if spec.baseline != 0 {
			signal.Offset = -float64(spec.baseline) / spec.gain
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], &channel{signalSpec: spec, signal: signal, latestSample: spec.initialValue})
	}
	return groups
}

// normalizeSamples resolves differences, replaces the format's lowest value with waveform.NoSample,
// and adds samples to the checksum.
func (c *channel) normalizeSamples(samples []int32) {
	invalidSample := int32(-1) << (storageFormats[c.format].bitCount - 1)
	for i, sample := range samples {
		switch {
		case c.format == differenceFormat:
			sample += c.latestSample
			c.latestSample = sample
			samples[i] = sample
		case sample == invalidSample:
			samples[i] = waveform.NoSample
		}
		c.sum += uint16(sample)
	}
}
