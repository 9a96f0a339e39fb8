// Package wfdb reads and writes records in PhysioNet's WFDB format, as its header(5) and signal(5)
// manual pages define it.
package wfdb

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"regexp"
	"strconv"
	"strings"
)

const (
	maxHeaderBytes     = 16 << 20
	maxSignalCount     = 1024
	maxSamplesPerFrame = 1 << 16 // of all signals together

	defaultFrameRate = 250
	defaultGain      = 200
	defaultUnit      = "mV"

	// nullName is the name of a segment or a signal file that holds no samples.
	nullName = "~"
)

// A header is the content of a .hea file. It has either signals or segments.
type header struct {
	frameRate  float64 // frames per second
	frameCount int64   // 0 if the header does not state it
	signals    []signalSpec
	segments   []segmentSpec
}

// A signalSpec is a header's signal line. A sample's value is (sample - baseline) / gain.
type signalSpec struct {
	fileName        string
	format          int
	samplesPerFrame int
	skewFrames      int64 // the number of frames in the file that precede the signal's first sample
	fileOffset      int64 // in bytes, or in samples of one channel for a FLAC file
	gain            float64
	baseline        int64
	unit            string
	initialValue    int32
	checksum        uint16 // 0 if the header does not state it
	description     string
}

// A segmentSpec is a segment line of a multi-segment record's header.
type segmentSpec struct {
	name       string
	frameCount int64
}

// readHeader parses the header file fileName.
func readHeader(files fs.FS, fileName string) (header, error) {
	file, err := files.Open(fileName)
	if err != nil {
		return header{}, err
	}
	defer file.Close()
	parsed, err := parseHeader(file)
	if err != nil {
		return header{}, fmt.Errorf("%s: %w", fileName, err)
	}
	return parsed, nil
}

func parseHeader(reader io.Reader) (header, error) {
	var (
		parsed            header
		isMultiSegment    bool
		expectedLineCount = -1 // the number of lines after the record line
		totalSamples      int
	)
	limited := &io.LimitedReader{R: reader, N: maxHeaderBytes + 1}
	scanner := bufio.NewScanner(limited)
	for lineNumber := 1; scanner.Scan(); lineNumber++ {
		fields := strings.Fields(strings.TrimPrefix(scanner.Text(), "\ufeff"))
		var err error
		switch {
		case limited.N == 0:
			return header{}, fmt.Errorf("the header is larger than %d bytes", maxHeaderBytes)
		case len(fields) == 0 || strings.HasPrefix(fields[0], "#"):
		case expectedLineCount < 0:
			isMultiSegment = strings.Contains(fields[0], "/")
			expectedLineCount, err = parsed.parseRecordLine(fields)
		case isMultiSegment:
			err = parsed.parseSegmentLine(fields)
		default:
			err = parsed.parseSignalLine(fields)
		}
		if err != nil {
			return header{}, fmt.Errorf("line %d: %w", lineNumber, err)
		}
	}
	for _, signal := range parsed.signals {
		totalSamples += signal.samplesPerFrame
	}
	lineCount := len(parsed.signals) + len(parsed.segments)
	switch {
	case scanner.Err() != nil:
		return header{}, scanner.Err()
	case expectedLineCount < 0:
		return header{}, errors.New("the header has no record line")
	case lineCount != expectedLineCount:
		return header{}, fmt.Errorf("the record line announces %d signal or segment lines, but %d follow", expectedLineCount, lineCount)
	case totalSamples > maxSamplesPerFrame:
		return header{}, fmt.Errorf("a frame has %d samples, and the limit is %d", totalSamples, maxSamplesPerFrame)
	}
	return parsed, nil
}

// A fieldParser converts a line's numbers, and keeps the first error.
type fieldParser struct{ err error }

// parseInteger returns text as an integer from minimum to maximum, or fallback if text is empty.
func (p *fieldParser) parseInteger(fieldName, text string, fallback, minimum, maximum int64) int64 {
	if text == "" {
		return fallback
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if p.err == nil && (err != nil || number < minimum || number > maximum) {
		p.err = fmt.Errorf("the %s is %.32q, and must be an integer from %d to %d", fieldName, text, minimum, maximum)
	}
	return number
}

// parseFloat returns text as a finite number, or fallback if text is empty or zero.
func (p *fieldParser) parseFloat(fieldName, text string, fallback float64) float64 {
	if text == "" {
		return fallback
	}
	number, err := strconv.ParseFloat(text, 64)
	if p.err == nil && (err != nil || math.IsNaN(number) || math.IsInf(number, 0)) {
		p.err = fmt.Errorf("the %s is %.32q, and must be a number", fieldName, text)
	}
	if number == 0 {
		return fallback
	}
	return number
}

func getField(fields []string, index int) string {
	if index >= len(fields) {
		return ""
	}
	return fields[index]
}

// parseRecordLine parses "name[/segments] signals [rate[/counter[(base)]] [frames [time [date]]]]",
// and returns the number of lines that must follow.
func (h *header) parseRecordLine(fields []string) (int, error) {
	if len(fields) < 2 {
		return 0, errors.New("a record line needs a name and a number of signals, separated by a space")
	}
	var p fieldParser
	lineCount := p.parseInteger("number of signals", fields[1], 0, 0, maxSignalCount)
	if _, segmentCount, isMultiSegment := strings.Cut(fields[0], "/"); isMultiSegment {
		lineCount = p.parseInteger("number of segments", segmentCount, 0, 1, maxHeaderBytes)
	}
	frameRate, _, _ := strings.Cut(getField(fields, 2), "/")
	h.frameRate = p.parseFloat("sampling frequency", frameRate, defaultFrameRate)
	h.frameCount = p.parseInteger("number of samples", getField(fields, 3), 0, 0, 1<<40)
	if p.err == nil && (h.frameRate < 1e-5 || h.frameRate > 1e6) {
		p.err = fmt.Errorf("the sampling frequency is %v, and must be from 0.00001 to 1000000", h.frameRate)
	}
	return int(lineCount), p.err
}

func (h *header) parseSegmentLine(fields []string) error {
	if len(fields) != 2 {
		return errors.New("a segment line needs a name and a number of samples, separated by a space")
	}
	var p fieldParser
	h.segments = append(h.segments, segmentSpec{fields[0], p.parseInteger("number of samples", fields[1], 0, 0, 1<<40)})
	return p.err
}

var (
	formatFieldPattern = regexp.MustCompile(`^(\d+)(?:x(\d+))?(?::(\d+))?(?:\+(\d+))?$`)
	gainFieldPattern   = regexp.MustCompile(`^([^(/]*)(?:\(([^)]*)\))?(?:/(.*))?$`)
)

// parseSignalLine parses "file format[xN][:skew][+offset] [gain[(baseline)][/unit] [bits [zero
// [first [checksum [blocksize [description]]]]]]]".
func (h *header) parseSignalLine(fields []string) error {
	format := formatFieldPattern.FindStringSubmatch(getField(fields, 1))
	if format == nil {
		return fmt.Errorf("the format is %.32q, and must be like 16, 212x4 or 212:4", getField(fields, 1))
	}
	gain := gainFieldPattern.FindStringSubmatch(getField(fields, 2))
	if gain == nil {
		return fmt.Errorf("the gain is %.32q, and must be like 200 or 12.84(-1605)/mmHg", fields[2])
	}
	var p fieldParser
	p.parseInteger("ADC resolution", getField(fields, 3), 0, 0, 64)
	zero := p.parseInteger("ADC zero", getField(fields, 4), 0, math.MinInt32, math.MaxInt32)
	signal := signalSpec{
		fileName:        fields[0],
		format:          int(p.parseInteger("format", format[1], 0, 0, 999)),
		samplesPerFrame: int(p.parseInteger("number of samples per frame", format[2], 1, 1, maxSamplesPerFrame)),
		skewFrames:      p.parseInteger("skew", format[3], 0, 0, math.MaxInt32),
		fileOffset:      p.parseInteger("byte offset", format[4], 0, 0, math.MaxInt32),
		gain:            p.parseFloat("gain", gain[1], defaultGain),
		baseline:        p.parseInteger("baseline", gain[2], zero, math.MinInt64, math.MaxInt64),
		unit:            gain[3],
		initialValue:    int32(p.parseInteger("initial value", getField(fields, 5), zero, math.MinInt32, math.MaxInt32)),
		checksum:        uint16(p.parseInteger("checksum", getField(fields, 6), 0, math.MinInt32, math.MaxUint32)),
		description:     strings.Join(fields[min(8, len(fields)):], " "),
	}
	p.parseInteger("block size", getField(fields, 7), 0, math.MinInt32, math.MaxInt32)
	if signal.unit == "" {
		signal.unit = defaultUnit
	}
	if _, isSupported := storageFormats[signal.format]; p.err == nil && !isSupported && signal.format != 0 {
		return fmt.Errorf("%d is not a WFDB signal format", signal.format)
	}
	h.signals = append(h.signals, signal)
	return p.err
}
