package wfdb

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	// maxFrameRateDivisor limits how far below the lowest sampling rate a frame rate may be.
	maxFrameRateDivisor = 256
	// maxWrittenSamplesPerFrame limits one signal's samples in a frame.
	maxWrittenSamplesPerFrame = 1000
)

// FindFrameRate returns the highest frame rate of which each of rates is a whole multiple. It
// reports false if there is none, so that signals of those rates cannot share a record.
func FindFrameRate(rates []float64) (float64, bool) {
	for divisor := 1.0; divisor <= maxFrameRateDivisor; divisor++ {
		frameRate := slices.Min(rates) / divisor
		isUnsuitable := func(rate float64) bool {
			multiple := rate / frameRate
			return multiple > maxWrittenSamplesPerFrame || math.Abs(multiple-math.Round(multiple)) > 1e-9*multiple
		}
		if !slices.ContainsFunc(rates, isUnsuitable) {
			return frameRate, true
		}
	}
	return 0, false
}

// WriteRecord writes signals, which must have the same start and a common frame rate, as the record
// recordName: a signal file for each, and then the header. Shorter signals are padded with missing
// samples. createFile opens each file in turn, and comments must be single lines of ASCII.
func WriteRecord(createFile func(name string) (io.Writer, error), recordName string, signals []waveform.Segment, comments []string) error {
	var rates []float64
	for _, signal := range signals {
		rates = append(rates, signal.Rate)
	}
	frameRate, hasFrameRate := FindFrameRate(rates)
	if !hasFrameRate {
		return errors.New("the signals' rates are not multiples of one frame rate")
	}
	getSamplesPerFrame := func(signal waveform.Segment) int { return int(math.Round(signal.Rate / frameRate)) }
	frameCount := 0
	for _, signal := range signals {
		frameCount = max(frameCount, (len(signal.Samples)+getSamplesPerFrame(signal)-1)/getSamplesPerFrame(signal))
	}

	headerText := fmt.Appendf(nil, "%s %d %s %d %s\n", recordName, len(signals), formatNumber(frameRate), frameCount,
		signals[0].Start.ToTime().Format("15:04:05.999999 02/01/2006"))
	for i, signal := range signals {
		fileName := fmt.Sprintf("%s_%d.dat", recordName, i+1)
		file, err := createFile(fileName)
		if err != nil {
			return err
		}
		encoding := chooseEncoding(signal)
		checksum, err := encoding.writeSamples(file, signal.Samples, frameCount*getSamplesPerFrame(signal))
		if err != nil {
			return err
		}
		format := strconv.Itoa(encoding.bitCount)
		if getSamplesPerFrame(signal) > 1 {
			format += "x" + strconv.Itoa(getSamplesPerFrame(signal))
		}
		headerText = fmt.Appendf(headerText, "%s %s %s(%s)/%s %d 0 %d %d 0 %s\n", fileName, format, formatNumber(float64(encoding.multiplier)/signal.Scale),
			formatNumber(encoding.baseline), formatUnit(signal.Unit), encoding.bitCount, encoding.encodeSample(signal.Samples, 0), checksum, signal.Name)
	}
	for _, comment := range comments {
		headerText = fmt.Appendf(headerText, "# %s\n", comment)
	}
	file, err := createFile(recordName + ".hea")
	if err != nil {
		return err
	}
	_, err = file.Write(headerText)
	return err
}

// A signalEncoding stores sample*multiplier in bitCount bits, which is also the format's number.
type signalEncoding struct {
	bitCount   int
	multiplier int32
	baseline   float64 // a whole number
}

// chooseEncoding returns the narrowest encoding of signal. A baseline must be an integer, so if the
// offset is not a whole number of steps, the steps are subdivided as far as 32 bits allow.
func chooseEncoding(signal waveform.Segment) signalEncoding {
	maxMagnitude := 1.0
	for _, sample := range signal.Samples {
		if sample != waveform.NoSample {
			maxMagnitude = max(maxMagnitude, math.Abs(float64(sample)))
		}
	}
	baseline := -signal.Offset / signal.Scale
	multiplier := 1.0
	for math.Abs(math.Remainder(baseline*multiplier, 1)) > 1e-6 && max(maxMagnitude, math.Abs(baseline))*multiplier*10 <= math.MaxInt32 {
		multiplier *= 10
	}
	encoding := signalEncoding{bitCount: 16, multiplier: int32(multiplier), baseline: math.Round(baseline * multiplier)}
	if maxMagnitude*multiplier > math.MaxInt16 {
		encoding.bitCount = 32
	}
	return encoding
}

// encodeSample returns the stored form of samples[index], which is missing if index is past the end.
func (e signalEncoding) encodeSample(samples []int32, index int) int32 {
	if index >= len(samples) || samples[index] == waveform.NoSample {
		return -1 << (e.bitCount - 1)
	}
	return samples[index] * e.multiplier
}

func (e signalEncoding) writeSamples(file io.Writer, samples []int32, paddedCount int) (checksum int16, err error) {
	writer := bufio.NewWriter(file)
	var encoded [4]byte
	for index := range paddedCount {
		sample := e.encodeSample(samples, index)
		checksum += int16(sample)
		binary.LittleEndian.PutUint32(encoded[:], uint32(sample))
		if _, err := writer.Write(encoded[:e.bitCount/8]); err != nil {
			return 0, err
		}
	}
	return checksum, writer.Flush()
}

// formatNumber returns number to 15 significant digits, with no exponent.
func formatNumber(number float64) string {
	if number == 0 {
		return "0" // also for negative zero
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(number, 'e', 14, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

var unsupportedUnitCharacterPattern = regexp.MustCompile(`[^\w^%/-]`)

// formatUnit returns unit in the characters that wfdb-python accepts. "NU" means no unit.
func formatUnit(unit string) string {
	unit = strings.NewReplacer("µ", "u", "μ", "u", "Ω", "Ohm", "[", "", "]", "").Replace(unit)
	return cmp.Or(unsupportedUnitCharacterPattern.ReplaceAllString(unit, "_"), "NU")
}
