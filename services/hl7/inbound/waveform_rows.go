package inbound

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// A waveAttribute is the role of an OBX row that describes a wave.
type waveAttribute int

const (
	attributeNone waveAttribute = iota
	attributeRate
	attributeResolution
	attributeInvalidSample
)

// maxInvalidSampleRows limits the rows that each name one value that means "no sample".
const maxInvalidSampleRows = 32

// waveAttributeByIdentifier has both codes and names, because Mindray sends some attributes with the
// code 0 or with a code of its own.
var waveAttributeByIdentifier = map[string]waveAttribute{
	"68320": attributeRate, "MDC_ATTR_SAMPLE_RATE": attributeRate, "MDC_ATTR_SAMP_RATE": attributeRate,
	"67945": attributeResolution, "MDC_ATTR_SA_MSMT_RES": attributeResolution, "MDC_ATTR_NU_MSMT_RES": attributeResolution,
	"197376": attributeInvalidSample, "MDC_EVT_DATA_INVALID": attributeInvalidSample,
	"197378": attributeInvalidSample, "MDC_EVT_DATA_MISSING": attributeInvalidSample, "MDC_EVT_INOP": attributeInvalidSample,
}

// waveAttributes holds the rows that describe a wave. A row that is absent is the zero Segment.
type waveAttributes struct {
	rateRow, resolutionRow er7.Segment
	invalidSamples         []float64
}

func (a *waveAttributes) addRow(attribute waveAttribute, row er7.Segment) {
	switch attribute {
	case attributeRate:
		a.rateRow = row
	case attributeResolution:
		a.resolutionRow = row
	case attributeInvalidSample:
		if sample, err := strconv.ParseFloat(row.Field(5).String(), 64); err == nil && len(a.invalidSamples) < maxInvalidSampleRows {
			a.invalidSamples = append(slices.Clip(a.invalidSamples), sample)
		}
	}
}

// A wave is an OBX row of samples, with the rows that describe it.
type wave struct {
	waveAttributes
	row, obr            er7.Segment
	attributeRowIndexes []int
}

func isWaveformOBR(obr er7.Segment) bool {
	service := strings.ToUpper(obr.Field(4).FullText())
	return obr.Field(4).String() == "69121" || strings.Contains(service, "MDC_OBS_WAVE") || strings.Contains(service, "WAVEFORM")
}

// findWaves returns, by index in rows, the waves of the group that obr heads. The index of a row that
// only describes a wave maps to nil.
func findWaves(obr er7.Segment, rows []er7.Segment) map[int]*wave {
	var (
		wavesByIndex     = map[int]*wave{}
		wavesByPath      = map[string]*wave{}
		sharedAttributes waveAttributes // the rows before the first wave describe all of them
		sharedRowIndexes []int
		latest           *wave
	)
	for index, row := range rows {
		if row.Field(2).String() == "NA" {
			latest = &wave{waveAttributes: sharedAttributes, row: row, obr: obr}
			wavesByIndex[index] = latest
			wavesByPath[row.Field(4).String()] = latest
			continue
		}
		name := row.Field(3).Component(2).String()
		attribute := cmp.Or(waveAttributeByIdentifier[name], waveAttributeByIdentifier[row.Field(3).String()])
		if attribute == attributeNone && !strings.HasPrefix(name, "MDC_ATTR_") {
			continue
		}
		if latest == nil {
			sharedAttributes.addRow(attribute, row)
			sharedRowIndexes = append(sharedRowIndexes, index)
		} else if described := findDescribedWave(wavesByPath, row.Field(4).String(), latest); described != nil {
			described.addRow(attribute, row)
			described.attributeRowIndexes = append(described.attributeRowIndexes, index)
		}
	}
	isWaveformGroup := isWaveformOBR(obr)
	found := map[int]*wave{}
	for index, w := range wavesByIndex {
		if isWaveformGroup || w.isSampledSignal() {
			found[index] = w
			for _, attributeIndex := range w.attributeRowIndexes {
				found[attributeIndex] = nil
			}
		}
	}
	if isWaveformGroup {
		for _, index := range sharedRowIndexes {
			found[index] = nil
		}
	}
	return found
}

// findDescribedWave returns the wave whose OBX-4 is the longest prefix of path, or nil. A row with no
// path describes latest, the wave before it.
func findDescribedWave(wavesByPath map[string]*wave, path string, latest *wave) *wave {
	if path == "" {
		return latest
	}
	for range maxOBXContainmentDepth {
		if w := wavesByPath[path]; w != nil {
			return w
		}
		path = path[:max(0, strings.LastIndex(path, "."))]
	}
	return nil
}

// isSampledSignal reports whether an array outside a waveform group is a wave, as opposed to a
// blood pressure's two or three numbers or a snippet with no rate.
func (w *wave) isSampledSignal() bool {
	hasWindow := w.obr.Field(8).String() != ""
	return w.rateRow.Name() != "" ||
		hasWindow && waveform.FindNameByMDCCode(w.row.Field(3).String()) != "" && strings.Count(w.row.Field(5).FullText(), "^") >= 3
}

func (w *wave) getSignalName() string {
	code := w.row.Field(3)
	return cmp.Or(waveform.FindNameByMDCCode(code.String()), waveform.ConvertLabelToName(cmp.Or(code.Component(2).String(), code.String())))
}

// decodeSegment returns w's samples. ownTimestamp is its OBX-14, which counts if OBR-7 is empty.
func (w *wave) decodeSegment(parser er7.TimestampParser, ownTimestamp string) (waveform.Segment, error) {
	startText := labels.Sanitize(cmp.Or(w.obr.Field(7).String(), ownTimestamp))
	start, isReadable := parser.ParseTime(startText)
	if !isReadable {
		return waveform.Segment{}, fmt.Errorf("the time %q cannot be read; send the first sample's time in OBR-7", startText)
	}
	segment := waveform.Segment{Start: waveform.FromTime(start)}
	values, err := w.parseValues()
	if err != nil {
		return segment, err
	}
	var divisor float64
	segment.Samples, divisor, err = waveform.QuantizeDecimals(values)
	if err != nil {
		return segment, err
	}

	segment.Unit, segment.Scale = parseScaledUnit(w.row.Field(6))
	if text := w.resolutionRow.Field(5).FullText(); text != "" {
		resolution, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return segment, fmt.Errorf("the resolution %.32q is not a number", text)
		}
		if w.resolutionRow.Field(6).FullText() != "" {
			segment.Unit, segment.Scale = parseScaledUnit(w.resolutionRow.Field(6))
		}
		segment.Scale *= resolution
	}
	segment.Scale /= divisor

	if text := w.rateRow.Field(5).FullText(); text != "" {
		segment.Rate, err = strconv.ParseFloat(text, 64)
		if err != nil {
			return segment, fmt.Errorf("the sample rate %.32q is not a number", text)
		}
		return segment, nil
	}
	end, isReadable := parser.ParseTime(w.obr.Field(8).String())
	if !isReadable || !end.After(start) {
		return segment, errors.New("it has no sample rate; send an MDC_ATTR_SAMPLE_RATE row, or the window's end in OBR-8")
	}
	segment.Rate = float64(len(values)) * 1e9 / float64(end.Sub(start).Nanoseconds())
	return segment, nil
}

// parseValues returns the numbers in OBX-5, with NaN for each missing sample.
func (w *wave) parseValues() ([]float64, error) {
	var values []float64
	for text := range strings.SplitSeq(w.row.Field(5).FullText(), "^") {
		text = strings.TrimSpace(text)
		value, err := strconv.ParseFloat(text, 64)
		switch {
		case text == "" || err == nil && slices.Contains(w.invalidSamples, value):
			value = math.NaN()
		case err != nil:
			return nil, fmt.Errorf("sample %d is %.32q, which is not a number", len(values)+1, text)
		}
		values = append(values, value)
	}
	return values, nil
}

var (
	// scaledUnitPattern matches a UCUM unit with integer factors, such as 10.mV/4096.
	scaledUnitPattern = regexp.MustCompile(`^(?:(\d+)\.)?(\D.*?)(?:/(\d+))?$`)

	waveUnitByMDCIdentifier = map[string]string{
		"266418": "mV", "MDC_DIM_MILLI_VOLT": "mV", "266419": "uV", "MDC_DIM_MICRO_VOLT": "uV",
		"262656": "", "MDC_DIM_DIMLESS": "", "1": "",
	}
)

// parseScaledUnit returns the unit in field, an OBX-6, and the factor by which the field scales it.
func parseScaledUnit(field er7.FieldValue) (unit string, factor float64) {
	if unit, isKnown := waveUnitByMDCIdentifier[field.String()]; isKnown {
		return unit, 1
	}
	unit = hl7.ParseUnit(field)
	match := scaledUnitPattern.FindStringSubmatch(unit)
	if match == nil {
		return unit, 1
	}
	numerator, _ := strconv.ParseFloat(cmp.Or(match[1], "1"), 64) // an overflow is refused as an invalid scale
	denominator, _ := strconv.ParseFloat(cmp.Or(match[3], "1"), 64)
	return match[2], numerator / denominator
}
