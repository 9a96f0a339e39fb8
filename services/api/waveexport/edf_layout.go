package waveexport

import (
	"math"
	"strconv"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	maxEDFChannels    = 256
	maxEDFGaps        = 1_000_000
	maxEDFBytes       = 16 << 30
	maxEDFRecordBytes = 8 << 20 // EDFlib refuses a data record of over 10 MiB

	// A data record's duration is chosen so that the declared rates move the last sample by at most
	// targetRateDrift. The export is refused if no duration achieves maxSampleDelay.
	targetRateDrift      = waveform.Millisecond / 2
	maxEDFRecordDuration = 1000 * waveform.Second

	// missingDigitalValue fills gaps. It is one step below the channel's lowest sample.
	missingDigitalValue = math.MinInt16
	maxDigitalStepCount = math.MaxUint16
	edfNumberWidth      = 8 // characters
)

var (
	errEDFTooLarge = apperr.Invalid.New("edf_too_large", "an EDF+ file holds at most {channels} signals, {gaps} gaps and {gibibytes} GiB; choose a shorter period, or the wfdb format",
		maxEDFChannels, maxEDFGaps, maxEDFBytes>>30)
	errEDFRatesIncompatible = apperr.Invalid.New("edf_rates_incompatible", "the signals' rates do not fit one EDF+ file; choose a shorter period, fewer signals, or the wfdb format")
)

// An indexRange is a half-open range of positions on a channel's grid.
type indexRange struct{ from, to int }

// An edfChannel is one signal of an EDF+ file.
type edfChannel struct {
	device string
	// signal's Scale and Offset are those of the first run.
	signal             waveform.Signal
	hasScaleChange     bool
	minValue, maxValue float64
	usedCount          int // the number of grid positions up to the end of the latest run
	gaps               []indexRange

	samplesPerRecord         int
	physicalMin, physicalMax float64 // the values of missingDigitalValue, and of stepCount steps above it
	stepCount                int
}

// findChannel returns the index in channels of the first channel that can take run, and the run's
// position on its grid. The index is -1 if there is none.
func findChannel(channels []edfChannel, run waveform.Run, origin waveform.Time) (channelIndex, gridIndex int) {
	for i := range channels {
		c := &channels[i]
		if c.device == run.Device && c.signal.Name == run.Name && c.signal.Rate == run.Rate && c.signal.Unit == run.Unit {
			if gridIndex, isOnTime := findGridIndex(run.Segment, origin, c.usedCount); isOnTime {
				return i, gridIndex
			}
		}
	}
	gridIndex, _ = findGridIndex(run.Segment, origin, 0)
	return -1, gridIndex
}

// An EDFLayout holds what an EDF+ header must state before any sample is written.
type EDFLayout struct {
	origin         waveform.Time // the time of the first sample
	channels       []edfChannel
	recordDuration waveform.Time
	recordCount    int
}

// PlanEDF reads runs once, and returns the layout of their EDF+ file.
func PlanEDF(runs RunIterator) (*EDFLayout, error) {
	layout := &EDFLayout{}
	gapCount := 0
	for run, err := range runs {
		if err != nil {
			return nil, err
		}
		if len(layout.channels) == 0 {
			layout.origin = run.Start
		}
		channelIndex, gridIndex := findChannel(layout.channels, run, layout.origin)
		if channelIndex < 0 {
			channelIndex = len(layout.channels)
			layout.channels = append(layout.channels, edfChannel{device: run.Device, signal: run.Signal, minValue: math.Inf(1), maxValue: math.Inf(-1)})
		}
		channel := &layout.channels[channelIndex]
		if gridIndex > channel.usedCount {
			gapCount++
		}
		if len(layout.channels) > maxEDFChannels || gapCount > maxEDFGaps {
			return nil, errEDFTooLarge
		}
		channel.addRun(run.Segment, gridIndex)
	}
	if len(layout.channels) == 0 {
		return nil, errNoWaveforms
	}
	return layout, layout.divideIntoRecords()
}

func (c *edfChannel) addRun(run waveform.Segment, gridIndex int) {
	c.addGapUntil(gridIndex)
	c.usedCount = gridIndex + len(run.Samples)
	c.hasScaleChange = c.hasScaleChange || run.Signal != c.signal
	lowest, highest := int32(math.MaxInt32), int32(math.MinInt32)
	for _, sample := range run.Samples {
		lowest = min(lowest, sample)
		highest = max(highest, sample)
	}
	c.minValue = min(c.minValue, run.ConvertSample(lowest), run.ConvertSample(highest))
	c.maxValue = max(c.maxValue, run.ConvertSample(lowest), run.ConvertSample(highest))
}

func (c *edfChannel) addGapUntil(gridIndex int) {
	if gridIndex > c.usedCount {
		c.gaps = append(c.gaps, indexRange{c.usedCount, gridIndex})
	}
}

func (l *EDFLayout) divideIntoRecords() error {
	l.recordDuration = l.chooseRecordDuration()
	if l.recordDuration == 0 {
		return errEDFRatesIncompatible
	}
	recordBytes := 0
	for i := range l.channels {
		c := &l.channels[i]
		c.samplesPerRecord = int(math.Round(c.signal.Rate * toSeconds(l.recordDuration)))
		c.chooseRange()
		l.recordCount = max(l.recordCount, (c.usedCount+c.samplesPerRecord-1)/c.samplesPerRecord)
		recordBytes += 2 * c.samplesPerRecord
	}
	for i := range l.channels {
		l.channels[i].addGapUntil(l.recordCount * l.channels[i].samplesPerRecord)
	}
	if int64(l.recordCount)*int64(recordBytes+l.getAnnotationBytesPerRecord()) > maxEDFBytes || l.getAnnotationBytesPerRecord() > 1<<20 {
		return errEDFTooLarge
	}
	return nil
}

func toSeconds(duration waveform.Time) float64 { return float64(duration) / float64(waveform.Second) }

// chooseRecordDuration returns a duration, from about a second, that fits the header's field and
// holds a whole number of every channel's samples as nearly as possible. It returns 0 if there is none.
func (l *EDFLayout) chooseRecordDuration() waveform.Time {
	lowestRate, totalRate := math.Inf(1), 0.0
	for _, c := range l.channels {
		lowestRate = min(lowestRate, c.signal.Rate)
		totalRate += c.signal.Rate
	}
	longestSeconds := min(toSeconds(maxEDFRecordDuration), maxEDFRecordBytes/2/totalRate)
	bestDuration, bestDrift := waveform.Time(0), toSeconds(maxSampleDelay)
	for sampleCount := math.Ceil(lowestRate); sampleCount <= longestSeconds*lowestRate && bestDrift > toSeconds(targetRateDrift); sampleCount++ {
		seconds := roundToEDFNumber(sampleCount / lowestRate)
		drift := 0.0
		for _, c := range l.channels {
			declaredRate := math.Round(c.signal.Rate*seconds) / seconds
			drift = max(drift, math.Abs(float64(c.usedCount)/declaredRate-float64(c.usedCount)/c.signal.Rate))
		}
		if drift < bestDrift {
			bestDuration = waveform.Time(math.Round(seconds * float64(waveform.Second)))
			bestDrift = drift
		}
	}
	return bestDuration
}

// chooseRange sets the channel's physical and digital range. It keeps the device's own step if that
// never changes and 16 bits suffice. Otherwise it spreads 16 bits over the channel's values.
func (c *edfChannel) chooseRange() {
	step := math.Abs(c.signal.Scale)
	stepCount := math.Round((c.maxValue-c.minValue)/step) + 1
	if c.hasScaleChange && c.maxValue > c.minValue || stepCount > maxDigitalStepCount {
		stepCount = maxDigitalStepCount
		step = (c.maxValue - c.minValue) / (stepCount - 1)
	}
	c.stepCount = int(stepCount)
	c.physicalMax = roundToEDFNumber(c.maxValue)
	c.physicalMin = roundToEDFNumber(c.minValue - step)
	for c.physicalMin >= c.physicalMax { // the header's digits cannot tell the bounds apart
		step *= 2
		c.physicalMin = roundToEDFNumber(c.minValue - step)
	}
}

// quantizeValue returns the digital value nearest to value, which is never missingDigitalValue.
func (c *edfChannel) quantizeValue(value float64) int16 {
	steps := math.Round((value - c.physicalMin) / (c.physicalMax - c.physicalMin) * float64(c.stepCount))
	return int16(missingDigitalValue + max(1, min(int(steps), c.stepCount)))
}

// formatEDFNumber returns the text of at most edfNumberWidth characters that is nearest to number.
// It has an exponent only if that is more accurate.
func formatEDFNumber(number float64) string {
	bestText, bestError := "0", math.Abs(number)
	for _, notation := range []byte{'f', 'E'} {
		for precision := range edfNumberWidth - 1 {
			text := strconv.FormatFloat(number, notation, precision, 64)
			parsed, _ := strconv.ParseFloat(text, 64)
			if len(text) <= edfNumberWidth && math.Abs(parsed-number) < bestError {
				bestText = text
				bestError = math.Abs(parsed - number)
			}
		}
	}
	return bestText
}

func roundToEDFNumber(number float64) float64 {
	rounded, _ := strconv.ParseFloat(formatEDFNumber(number), 64)
	return rounded
}
