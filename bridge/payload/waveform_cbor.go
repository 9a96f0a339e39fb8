package payload

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// These are the CBOR major types, in the high three bits of an item's first byte (RFC 8949, 3.1).
const (
	cborArrayType = 4
	cborMapType   = 5
	cborTagType   = 6
)

var (
	// selfDescribedCBORTag may begin any CBOR message (RFC 8949, 3.4.6).
	selfDescribedCBORTag = []byte{0xd9, 0xd9, 0xf7}
	// int16ArrayCBORTag marks a byte string of little-endian 16-bit integers (RFC 8746, 2.1).
	int16ArrayCBORTag = []byte{0xd8, 77}

	waveformCBORMode, _ = cbor.DecOptions{MaxArrayElements: waveform.MaxSamplesPerMessage, MaxNestedLevels: MaxJSONDepth}.DecMode() // the options are valid
)

// isCBOR reports whether payload begins as a CBOR array or map, which no JSON text does.
func isCBOR(payload []byte) bool {
	payload = bytes.TrimPrefix(payload, selfDescribedCBORTag)
	return len(payload) > 0 && (payload[0]>>5 == cborArrayType || payload[0]>>5 == cborMapType)
}

// The arrays of entries and of signals are decoded as raw items first, so that their lengths are
// checked before a struct is allocated for each.
type (
	cborEntry struct {
		Time    any               `cbor:"time"`
		Signals []cbor.RawMessage `cbor:"signals"`
	}
	cborSignal struct {
		Name    string          `cbor:"name"`
		Unit    string          `cbor:"unit"`
		Rate    float64         `cbor:"rate"`
		Scale   float64         `cbor:"scale"`
		Offset  float64         `cbor:"offset"`
		Time    any             `cbor:"time"`
		Samples []cborSample    `cbor:"samples"`
		Data    cbor.RawMessage `cbor:"data"`
	}
)

// A cborSample is a number, or NaN for null.
type cborSample float64

// UnmarshalCBOR implements cbor.Unmarshaler.
func (s *cborSample) UnmarshalCBOR(item []byte) error {
	*s = cborSample(math.NaN()) // null leaves the value unchanged
	return waveformCBORMode.Unmarshal(item, (*float64)(s))
}

func unmarshalCBOR(item []byte, destination any) error {
	if err := waveformCBORMode.Unmarshal(item, destination); err != nil {
		return fmt.Errorf("the message is not waveforms in CBOR: %s", quoteTruncated(err.Error()))
	}
	return nil
}

// parseCBORWaveforms calls addEntry with each entry of the CBOR message in payload.
func parseCBORWaveforms(payload []byte, addEntry func(waveformEntry) error) error {
	payload = bytes.TrimPrefix(payload, selfDescribedCBORTag)
	items := []cbor.RawMessage{payload}
	if payload[0]>>5 == cborArrayType {
		items = nil
		if err := unmarshalCBOR(payload, &items); err != nil {
			return err
		}
	}
	for _, item := range items {
		entry, err := parseCBOREntry(item)
		if err != nil {
			return err
		}
		if err := addEntry(entry); err != nil {
			return err
		}
	}
	return nil
}

func parseCBOREntry(item []byte) (entry waveformEntry, err error) {
	var decoded cborEntry
	if err := unmarshalCBOR(item, &decoded); err != nil {
		return entry, err
	}
	if len(decoded.Signals) > waveform.MaxSegmentsPerMessage {
		return entry, waveform.ErrTooManySegments
	}
	for _, signal := range decoded.Signals {
		fields, err := parseCBORSignal(signal)
		if err != nil {
			return entry, err
		}
		entry.signals = append(entry.signals, fields)
	}
	entry.time, err = convertCBORTime(decoded.Time)
	return entry, err
}

func parseCBORSignal(item []byte) (waveformFields, error) {
	fields := newWaveformFields()
	decoded := cborSignal{Scale: fields.Scale}
	if err := unmarshalCBOR(item, &decoded); err != nil {
		return fields, err
	}
	fields.Signal = waveform.Signal{Name: decoded.Name, Unit: decoded.Unit, Rate: decoded.Rate, Scale: decoded.Scale, Offset: decoded.Offset}
	if decoded.Samples != nil {
		values := make([]float64, len(decoded.Samples))
		for i, sample := range decoded.Samples {
			values[i] = float64(sample)
		}
		if err := fields.setDecimalSamples(values); err != nil {
			return fields, err
		}
	}
	if encoded := bytes.TrimPrefix(decoded.Data, int16ArrayCBORTag); len(encoded) > 0 {
		var data []byte
		if encoded[0]>>5 == cborTagType || encoded[0]>>5 == cborArrayType || unmarshalCBOR(encoded, &data) != nil {
			return fields, errors.New("a signal's data must be a byte string of little-endian 16-bit integers")
		}
		if data != nil {
			if err := fields.setPackedSamples(data); err != nil {
				return fields, err
			}
		}
	}
	var err error
	fields.time, err = convertCBORTime(decoded.Time)
	return fields, err
}

func convertCBORTime(value any) (givenTime, error) {
	switch t := value.(type) {
	case nil:
		return givenTime{}, nil
	case uint64:
		return givenTime{isSet: true, unixNumber: float64(t)}, nil
	case float64:
		if !math.IsNaN(t) {
			return givenTime{isSet: true, unixNumber: t}, nil
		}
	case string:
		return givenTime{isSet: true, text: t}, nil
	case time.Time:
		return givenTime{isSet: true, text: t.Round(time.Microsecond).Format(time.RFC3339Nano)}, nil
	}
	return givenTime{}, errWaveformTime
}
