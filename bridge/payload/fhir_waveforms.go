package payload

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const mdcSystemURI = "urn:iso:std:iso:11073:10101"

// maxFHIRWaveformObjects bounds the memory of decoding, since even an empty object becomes a struct.
const maxFHIRWaveformObjects = 50_000

// A sampledResource holds the fields of a FHIR R4 Observation or Bundle that describe waveforms.
type sampledResource struct {
	ResourceType string `json:"resourceType"`
	Entries      []struct {
		Resource sampledResource `json:"resource"`
	} `json:"entry"`

	sampledValue
	Status            string         `json:"status"`
	Components        []sampledValue `json:"component"`
	EffectiveDateTime string         `json:"effectiveDateTime"`
	EffectiveInstant  string         `json:"effectiveInstant"`
	EffectivePeriod   struct {
		Start string `json:"start"`
	} `json:"effectivePeriod"`
}

// A sampledValue is the code and value of an Observation or of one of its components.
type sampledValue struct {
	Code struct {
		Codings []struct {
			System  string `json:"system"`
			Code    string `json:"code"`
			Display string `json:"display"`
		} `json:"coding"`
		Text string `json:"text"`
	} `json:"code"`
	Data             *sampledData    `json:"valueSampledData"`
	DataAbsentReason json.RawMessage `json:"dataAbsentReason"`
}

type sampledData struct {
	Origin struct {
		Value float64 `json:"value"`
		Unit  string  `json:"unit"`
		Code  string  `json:"code"`
	} `json:"origin"`
	PeriodMillis float64  `json:"period"`
	Factor       *float64 `json:"factor"`
	Dimensions   int      `json:"dimensions"`
	Data         string   `json:"data"`
}

// fhirWaveformDecoder holds the state of decoding one message.
type fhirWaveformDecoder struct {
	names waveform.NameAllocator
	entry waveformEntry
}

// parseFHIRWaveforms calls addEntry once, with the SampledData values in payload, which is a FHIR
// Observation or a Bundle of them.
func parseFHIRWaveforms(payload []byte, addEntry func(waveformEntry) error) error {
	if bytes.Count(payload, []byte("{")) > maxFHIRWaveformObjects {
		return fmt.Errorf("the FHIR resource is over the limit of %d objects; send it in smaller parts", maxFHIRWaveformObjects)
	}
	var resource sampledResource
	if err := json.Unmarshal(payload, &resource); err != nil {
		if typeErr, isTypeErr := errors.AsType[*json.UnmarshalTypeError](err); isTypeErr {
			return fmt.Errorf("the FHIR element %s cannot be a JSON %s", strings.ReplaceAll(typeErr.Field, "sampledValue.", ""), typeErr.Value)
		}
		return fmt.Errorf("the FHIR resource is not JSON: %w", err)
	}
	var d fhirWaveformDecoder
	if err := d.decodeResource(resource); err != nil {
		return err
	}
	if len(d.entry.signals) == 0 {
		return errors.New("the FHIR resource has no Observation with valueSampledData")
	}
	if d.hasUntimedRepeat() {
		return errors.New("the Bundle has several Observations of one signal, so each needs an effective time")
	}
	return addEntry(d.entry)
}

// hasUntimedRepeat reports whether a signal with no time has the name of another, so that their
// order is unknown.
func (d *fhirWaveformDecoder) hasUntimedRepeat() bool {
	countsByName := map[string]int{}
	for _, signal := range d.entry.signals {
		countsByName[signal.Name]++
	}
	return slices.ContainsFunc(d.entry.signals, func(signal waveformFields) bool { return !signal.time.isSet && countsByName[signal.Name] > 1 })
}

func (d *fhirWaveformDecoder) decodeResource(resource sampledResource) error {
	for index, entry := range resource.Entries {
		if len(entry.Resource.Entries) > 0 {
			return fmt.Errorf("entry %d is a Bundle within a Bundle", index+1)
		}
		if err := d.decodeResource(entry.Resource); err != nil {
			return fmt.Errorf("entry %d: %w", index+1, err)
		}
	}
	if resource.ResourceType != "Observation" {
		return nil // such as a Bundle's Patient or Device
	}
	if resource.Status == "entered-in-error" || resource.Status == "cancelled" {
		return fmt.Errorf("the Observation's status is %s, and stored samples cannot be withdrawn", resource.Status)
	}
	startText := cmp.Or(resource.EffectiveDateTime, resource.EffectiveInstant, resource.EffectivePeriod.Start)
	values := resource.Components
	if resource.Data != nil || len(values) == 0 {
		values = append(values, resource.sampledValue)
	}
	occurrencesByName := map[string]int{}
	for _, value := range values {
		name := value.getSignalName()
		switch {
		case value.Data != nil:
			occurrencesByName[name]++
			if err := d.decodeSampledData(value, occurrencesByName[name], startText); err != nil {
				return fmt.Errorf("signal %q: %w", name, err)
			}
		case value.DataAbsentReason == nil:
			return fmt.Errorf("%q has no valueSampledData; send numbers on the readings topic", name)
		}
	}
	return nil
}

// getSignalName returns the name of the signal that v's code identifies.
func (v sampledValue) getSignalName() string {
	label := v.Code.Text
	for _, coding := range v.Code.Codings {
		isMDC := coding.System == mdcSystemURI || coding.System == "urn:oid:2.16.840.1.113883.6.24" || coding.System == ""
		if name := waveform.FindNameByMDCCode(coding.Code); isMDC && name != "" {
			return name
		}
		if coding.System == waveform.NameSystemURI {
			return coding.Code
		}
		label = cmp.Or(label, coding.Display, coding.Code)
	}
	return waveform.ConvertLabelToName(label)
}

// decodeSampledData adds one signal for each dimension of value, which is the Observation's
// occurrence-th value of its name.
func (d *fhirWaveformDecoder) decodeSampledData(value sampledValue, occurrence int, startText string) error {
	data := value.Data
	dimensionCount := cmp.Or(data.Dimensions, 1)
	switch {
	case data.PeriodMillis <= 0:
		return errors.New("period must be the milliseconds between samples, above 0")
	case dimensionCount < 1 || dimensionCount > waveform.MaxSignalsPerMessage:
		return fmt.Errorf("dimensions is %d, and must be from 1 to %d", dimensionCount, waveform.MaxSignalsPerMessage)
	case len(d.entry.signals)+dimensionCount > waveform.MaxSegmentsPerMessage:
		return waveform.ErrTooManySegments
	}
	valuesByDimension, err := parseSampledValues(data.Data, dimensionCount)
	if err != nil {
		return err
	}
	// Rounding recovers a rate such as 249.89 from its period.
	rate, _ := strconv.ParseFloat(strconv.FormatFloat(1000/data.PeriodMillis, 'g', 14, 64), 64)
	for dimension, values := range valuesByDimension {
		sourceID := fmt.Sprint(occurrence, "/", dimension)
		if len(value.Code.Codings) > 0 {
			sourceID += "/" + value.Code.Codings[0].Code
		}
		fields := waveformFields{time: givenTime{isSet: startText != "", text: startText}, Signal: waveform.Signal{
			Name: d.names.AllocateName(value.getSignalName(), sourceID), Rate: rate, Unit: cmp.Or(data.Origin.Code, data.Origin.Unit),
			Scale: *cmp.Or(data.Factor, new(1.0)), Offset: data.Origin.Value,
		}}
		if err := fields.setDecimalSamples(values); err != nil {
			return err
		}
		d.entry.signals = append(d.entry.signals, fields)
	}
	return nil
}

// parseSampledValues splits the interleaved numbers in data by dimension. E (error), L and U (outside
// the limits of detection) become NaN.
func parseSampledValues(data string, dimensionCount int) ([][]float64, error) {
	valuesByDimension := make([][]float64, dimensionCount)
	count := 0
	for text := range strings.FieldsSeq(data) {
		value, err := strconv.ParseFloat(text, 64)
		if text == "E" || text == "L" || text == "U" {
			value = math.NaN()
		} else if err != nil {
			return nil, fmt.Errorf("item %d of data is %.32q, and must be a number, E, L or U", count+1, text)
		}
		valuesByDimension[count%dimensionCount] = append(valuesByDimension[count%dimensionCount], value)
		count++
	}
	if count == 0 || count%dimensionCount != 0 {
		return nil, fmt.Errorf("data has %d items, and must have a positive multiple of dimensions, which is %d", count, dimensionCount)
	}
	return valuesByDimension, nil
}
