package waveexport

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	edfLabelWidth = 16
	// gapAnnotationPrefix is followed by the channel's label.
	gapAnnotationPrefix = "No signal: "
	// maxSecondsTextBytes is enough for a signed number of seconds, to the microsecond, over a century.
	maxSecondsTextBytes = 18

	timekeepingAnnotationBytes = maxSecondsTextBytes + 4
	maxGapAnnotationBytes      = 2*maxSecondsTextBytes + len(gapAnnotationPrefix) + edfLabelWidth + 5
)

// getGapsPerRecord returns how many gaps each data record annotates. An annotation has its own onset,
// so it need not be in the record of its gap.
func (l *EDFLayout) getGapsPerRecord() int {
	gapCount := 0
	for _, c := range l.channels {
		gapCount += len(c.gaps)
	}
	return (gapCount + l.recordCount - 1) / l.recordCount
}

// getAnnotationBytesPerRecord returns an even number, since the field counts 2-byte samples.
func (l *EDFLayout) getAnnotationBytesPerRecord() int {
	return timekeepingAnnotationBytes + l.getGapsPerRecord()*maxGapAnnotationBytes
}

// An edfWriter writes the data records of an EDFLayout.
type edfWriter struct {
	*EDFLayout
	output          *bufio.Writer
	labels          []string
	bufferedSamples [][]int16      // by channel, from the start of the next record
	remainingGaps   [][]indexRange // by channel, the gaps that do not end before the next record
	annotations     []gapAnnotation
	gapsPerRecord   int
	annotationBytes int
	nextRecordIndex int
}

type gapAnnotation struct {
	channelIndex    int
	onset, duration waveform.Time
}

// WriteEDF writes a continuous EDF+ file. runs must be the runs that l was planned from; samples
// that have been stored since then are omitted. Gaps are filled and annotated, because EDFlib and the
// programs built on it refuse a discontinuous file.
func (l *EDFLayout) WriteEDF(w io.Writer, patientMRN string, runs RunIterator) error {
	e := &edfWriter{
		EDFLayout: l, output: bufio.NewWriterSize(w, 64<<10), bufferedSamples: make([][]int16, len(l.channels)),
		gapsPerRecord: l.getGapsPerRecord(), annotationBytes: l.getAnnotationBytesPerRecord(),
	}
	channels := slices.Clone(l.channels)
	var names waveform.NameAllocator
	for i := range channels {
		c := &channels[i]
		c.usedCount = 0
		label := names.AllocateName(c.signal.Name, strconv.Itoa(i))
		if len(label) > edfLabelWidth {
			label = fmt.Sprintf("%.12s~%d", label, i+1)
		}
		e.labels = append(e.labels, label)
		e.remainingGaps = append(e.remainingGaps, c.gaps)
		declared := waveform.Signal{Rate: float64(c.samplesPerRecord) / toSeconds(l.recordDuration)}
		for _, gap := range c.gaps {
			e.annotations = append(e.annotations, gapAnnotation{i, declared.GetDuration(gap.from), declared.GetDuration(gap.to - gap.from)})
		}
	}
	slices.SortStableFunc(e.annotations, func(a, b gapAnnotation) int { return cmp.Compare(a.onset, b.onset) })
	if _, err := e.output.Write(e.formatHeader(patientMRN)); err != nil {
		return err
	}

	for run, err := range runs {
		if err != nil {
			return err
		}
		// One record more stays buffered, since a grid position can precede its sample's time.
		if err := e.writeRecordsUntil(int((run.Start-l.origin-maxSampleDelay)/l.recordDuration) - 1); err != nil {
			return err
		}
		channelIndex, gridIndex := findChannel(channels, run, l.origin)
		if channelIndex < 0 {
			continue
		}
		channels[channelIndex].usedCount = gridIndex + len(run.Samples)
		if err := e.bufferRun(channelIndex, gridIndex, run.Segment); err != nil {
			return err
		}
	}
	if err := e.writeRecordsUntil(l.recordCount); err != nil {
		return err
	}
	return e.output.Flush()
}

func padWithMissingValues(samples []int16, length int) []int16 {
	for len(samples) < length {
		samples = append(samples, missingDigitalValue)
	}
	return samples
}

func (e *edfWriter) bufferRun(channelIndex, gridIndex int, run waveform.Segment) error {
	c := &e.channels[channelIndex]
	if gridIndex >= c.usedCount {
		return nil
	}
	offset := gridIndex - e.nextRecordIndex*c.samplesPerRecord
	if offset < 0 {
		return errors.New("the runs are not in order of their start")
	}
	buffered := padWithMissingValues(e.bufferedSamples[channelIndex], offset)
	for _, sample := range run.Samples {
		digital := int16(missingDigitalValue)
		if value := run.ConvertSample(sample); value >= c.minValue && value <= c.maxValue {
			digital = c.quantizeValue(value)
		}
		buffered = append(buffered, digital)
	}
	e.bufferedSamples[channelIndex] = buffered
	return nil
}

// takeRecordSamples removes and returns the channel's samples of the next record, with its planned
// gaps filled.
func (e *edfWriter) takeRecordSamples(channelIndex int) []int16 {
	sampleCount := e.channels[channelIndex].samplesPerRecord
	firstIndex := e.nextRecordIndex * sampleCount
	samples := padWithMissingValues(e.bufferedSamples[channelIndex], sampleCount)
	e.bufferedSamples[channelIndex] = samples[sampleCount:]
	gaps := e.remainingGaps[channelIndex]
	for len(gaps) > 0 && gaps[0].from < firstIndex+sampleCount {
		for index := max(0, gaps[0].from-firstIndex); index < min(sampleCount, gaps[0].to-firstIndex); index++ {
			samples[index] = missingDigitalValue
		}
		if gaps[0].to > firstIndex+sampleCount {
			break
		}
		gaps = gaps[1:]
	}
	e.remainingGaps[channelIndex] = gaps
	return samples[:sampleCount]
}

func (e *edfWriter) writeRecordsUntil(recordIndex int) error {
	var record []byte
	for ; e.nextRecordIndex < min(recordIndex, e.recordCount); e.nextRecordIndex++ {
		record = record[:0]
		for channelIndex := range e.channels {
			for _, sample := range e.takeRecordSamples(channelIndex) {
				record = binary.LittleEndian.AppendUint16(record, uint16(sample))
			}
		}
		if _, err := e.output.Write(e.appendAnnotations(record)); err != nil {
			return err
		}
	}
	return nil
}

// appendAnnotations appends the next record's time-stamped annotation lists (EDF+, section 2.2.2).
// Onsets count from the header's start time, which is a whole second.
func (e *edfWriter) appendAnnotations(record []byte) []byte {
	length := len(record) + e.annotationBytes
	firstOnset := e.origin % waveform.Second
	record = fmt.Appendf(record, "+%s\x14\x14\x00", formatSeconds(firstOnset+waveform.Time(e.nextRecordIndex)*e.recordDuration))
	count := min(e.gapsPerRecord, len(e.annotations))
	for _, gap := range e.annotations[:count] {
		record = fmt.Appendf(record, "+%s\x15%s\x14%s%s\x14\x00", formatSeconds(firstOnset+gap.onset), formatSeconds(gap.duration), gapAnnotationPrefix, e.labels[gap.channelIndex])
	}
	e.annotations = e.annotations[count:]
	return append(record, make([]byte, length-len(record))...)
}

func formatSeconds(duration waveform.Time) string {
	return strconv.FormatFloat(toSeconds(duration), 'f', -1, 64)
}

// toPrintableASCII replaces the characters that an EDF+ header forbids.
func toPrintableASCII(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == 'µ' || r == 'μ':
			return 'u'
		case r < ' ' || r > '~':
			return '_'
		}
		return r
	}, text)
}

func (e *edfWriter) formatHeader(patientMRN string) []byte {
	var header []byte
	appendField := func(width int, value any) {
		header = fmt.Appendf(header, "%-*.*s", width, width, toPrintableASCII(fmt.Sprint(value)))
	}
	start := e.origin.ToTime()
	appendField(8, 0)
	appendField(80, fmt.Sprintf("%.74s X X X", cmp.Or(strings.ReplaceAll(patientMRN, " ", "_"), "X")))
	appendField(80, "Startdate "+strings.ToUpper(start.Format("02-Jan-2006"))+" X X Wardwire UTC")
	appendField(16, start.Format("02.01.0615.04.05"))
	appendField(8, 256*(len(e.channels)+2))
	appendField(44, "EDF+C")
	appendField(8, e.recordCount)
	appendField(8, formatSeconds(e.recordDuration))
	appendField(4, len(e.channels)+1)

	// The header lists one field of every channel, and then the next field.
	var fieldsByChannel [][]any
	for i, c := range e.channels {
		fieldsByChannel = append(fieldsByChannel, []any{
			e.labels[i], c.signal.Name + " of " + c.device, strings.NewReplacer("[", "", "]", "").Replace(c.signal.Unit),
			formatEDFNumber(c.physicalMin), formatEDFNumber(c.physicalMax), missingDigitalValue, missingDigitalValue + c.stepCount, "", c.samplesPerRecord, "",
		})
	}
	fieldsByChannel = append(fieldsByChannel, []any{"EDF Annotations", "", "", -1, 1, math.MinInt16, math.MaxInt16, "", e.annotationBytes / 2, ""})
	for fieldIndex, width := range []int{edfLabelWidth, 80, 8, 8, 8, 8, 8, 80, 8, 32} {
		for _, fields := range fieldsByChannel {
			appendField(width, fields[fieldIndex])
		}
	}
	return header
}
