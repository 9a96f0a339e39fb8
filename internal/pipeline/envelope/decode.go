package envelope

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-faster/jx"

	"github.com/wardwire/wardwire/internal/vitals"
)

// ErrNewerFormat means that the message has a format version newer than FormatVersion.
var ErrNewerFormat = errors.New("the queue message has a newer format than this release reads; upgrade this process")

const (
	missingTimeSentinel vitals.Time = -1

	// approxMinReadingBytes is approximately the minimum size of an encoded reading. The decoder
	// divides the body's size by this value to preallocate slices.
	approxMinReadingBytes  = 88
	maxValuesPerAllocation = 1024
)

// Decode parses a queue message and validates each reading in it. The result shares no memory with
// body. Errors quote nothing from body, so they may be logged.
func Decode(body []byte) (Envelope, error) {
	d := envelopeDecoder{jsonDecoder: jx.DecodeBytes(body), bodySizeBytes: len(body)}
	e, err := d.decodeEnvelope()
	if err == nil && !utf8.Valid(body) {
		err = errors.New("it is not UTF-8")
	}
	if err == nil {
		return e, nil
	}
	// Decoding failed. A newer format version can cause any decode error, even before the "format"
	// field is read, so read that field separately to detect ErrNewerFormat.
	var version struct {
		Format float64 `json:"format"`
	}
	if json.Unmarshal(body, &version) == nil && version.Format > FormatVersion {
		return Envelope{}, ErrNewerFormat
	}
	if formatErr, ok := errors.AsType[envelopeFormatError](err); ok {
		return Envelope{}, fmt.Errorf("read a queue message: %w", formatErr)
	}
	return Envelope{}, errors.New("read a queue message: it is not UTF-8 JSON of the expected shape")
}

// envelopeFormatError describes a violation of the envelope format. Unlike an error from the jx
// JSON library, the text never quotes the message.
type envelopeFormatError string

func (e envelopeFormatError) Error() string { return string(e) }

type envelopeDecoder struct {
	jsonDecoder   *jx.Decoder
	bodySizeBytes int

	lastDeviceID         string            // cached, since consecutive readings often share a device
	internedMeasures     map[string]string // names of site-defined measures
	currentReadingValues []vitals.Value
	doubtfulMeasures     []string       // the doubtful measures of the reading being decoded
	sharedValueBuffer    []vitals.Value // backing array shared by the Values of many readings
}

func (d *envelopeDecoder) decodeEnvelope() (e Envelope, err error) {
	format := 0
	err = d.jsonDecoder.ObjBytes(func(j *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "format":
			format, err = j.Int()
		case "tick":
			e.HeartbeatTickTime, err = d.decodeUnixMilliseconds()
		case "bridge":
			e.BridgeID, err = j.Str()
		case "sent":
			e.PreviouslySentReadingCount, err = j.Int64()
		case "sent_reports":
			e.PreviouslySentReportCount, err = j.Int64()
		case "replayed":
			e.IsReplayed, err = j.Bool()
		case "readings":
			e.Readings, err = decodeList(j, d.bodySizeBytes/approxMinReadingBytes, d.decodeReading)
		case "rejects":
			e.Rejects, err = decodeList(j, 1, d.decodeReject)
		case "entries":
			e.Entries, err = decodeList(j, 1, d.decodeEntry)
		default:
			err = j.Skip()
		}
		return err
	})
	switch {
	case err != nil:
		return e, err
	case format != FormatVersion:
		return e, envelopeFormatError("it has no known format number")
	case d.jsonDecoder.Skip() != io.EOF: //nolint:errorlint // a wrapped EOF is a second value cut short
		return e, envelopeFormatError("something follows its end")
	}
	return e, nil
}

func decodeList[T any](j *jx.Decoder, capacity int, decode func(*T) error) (items []T, err error) {
	err = j.Arr(func(*jx.Decoder) error {
		if items == nil {
			items = make([]T, 0, capacity)
		}
		var zero T
		items = append(items, zero)
		return decode(&items[len(items)-1])
	})
	return items, err
}

func (d *envelopeDecoder) decodeUnixMilliseconds() (vitals.Time, error) {
	ms, err := d.jsonDecoder.Int64()
	if err == nil && (ms < 0 || vitals.Time(ms) > vitals.MaxRFC3339Time) {
		err = envelopeFormatError("a time is out of range")
	}
	return vitals.Time(ms), err
}

func (d *envelopeDecoder) decodeReading(r *vitals.Reading) error {
	r.Time = missingTimeSentinel
	r.ReceivedAt = missingTimeSentinel
	d.currentReadingValues = d.currentReadingValues[:0]
	d.doubtfulMeasures = d.doubtfulMeasures[:0]
	if err := d.jsonDecoder.ObjBytes(func(_ *jx.Decoder, key []byte) error { return d.decodeReadingField(r, key) }); err != nil {
		return err
	}
	switch {
	case !vitals.IsValidID(r.Device):
		return envelopeFormatError("a reading has no valid device id")
	case r.Time == missingTimeSentinel || r.ReceivedAt == missingTimeSentinel:
		return envelopeFormatError("a reading lacks its time or its time of arrival")
	case len(d.currentReadingValues) == 0:
		return envelopeFormatError("a reading has no values")
	}
	if err := d.sortAndValidateValues(); err != nil {
		return err
	}
	if cap(d.sharedValueBuffer)-len(d.sharedValueBuffer) < len(d.currentReadingValues) {
		d.sharedValueBuffer = make([]vitals.Value, 0, max(len(d.currentReadingValues), min(maxValuesPerAllocation, d.bodySizeBytes/approxMinReadingBytes)))
	}
	start := len(d.sharedValueBuffer)
	d.sharedValueBuffer = append(d.sharedValueBuffer, d.currentReadingValues...)
	r.Values = slices.Clip(d.sharedValueBuffer[start:])
	return nil
}

func (d *envelopeDecoder) decodeReadingField(r *vitals.Reading, key []byte) (err error) {
	var text []byte
	switch string(key) {
	case "device":
		text, err = d.jsonDecoder.StrBytes()
		if string(text) != d.lastDeviceID {
			d.lastDeviceID = string(text)
		}
		r.Device = d.lastDeviceID
	case "time":
		r.Time, err = d.decodeUnixMilliseconds()
	case "received":
		r.ReceivedAt, err = d.decodeUnixMilliseconds()
	case "time_source":
		text, err = d.jsonDecoder.StrBytes()
		r.IsHubTimestamped = string(text) == "hub"
	case "values":
		err = d.jsonDecoder.ObjBytes(d.decodeMeasureValue)
	case "doubtful":
		err = d.jsonDecoder.Arr(func(j *jx.Decoder) error {
			measure, err := j.Str()
			d.doubtfulMeasures = append(d.doubtfulMeasures, measure)
			return err
		})
	case "extra":
		if d.jsonDecoder.Next() != jx.Object {
			return envelopeFormatError("a reading's extra is not an object")
		}
		text, err = d.jsonDecoder.Raw()
		r.Extra = string(text)
	default:
		err = d.jsonDecoder.Skip()
	}
	return err
}

func (d *envelopeDecoder) decodeMeasureValue(j *jx.Decoder, measureName []byte) (err error) {
	v := vitals.Value{Measure: d.internMeasureName(measureName)}
	switch {
	case v.Measure == "":
		return envelopeFormatError("a measure's name is not valid")
	case j.Next() == jx.Null:
		v.IsNull, err = true, j.Null()
	default:
		v.Number, err = j.Float64()
	}
	d.currentReadingValues = append(d.currentReadingValues, v)
	return err
}

// internMeasureName returns name as an interned string, or "" if it is not a valid measure name.
func (d *envelopeDecoder) internMeasureName(name []byte) string {
	if builtin := vitals.BuiltinCatalog.Find(string(name)); builtin != nil {
		return builtin.Name
	}
	known, ok := d.internedMeasures[string(name)]
	if !ok && vitals.IsValidMeasureName(string(name)) {
		if d.internedMeasures == nil {
			d.internedMeasures = map[string]string{}
		}
		known = string(name)
		d.internedMeasures[known] = known
	}
	return known
}

// sortAndValidateValues sorts the current reading's values, since encoders in other languages need
// not preserve key order. It rejects duplicate measures and marks the doubtful values.
func (d *envelopeDecoder) sortAndValidateValues() error {
	slices.SortFunc(d.currentReadingValues, func(a, b vitals.Value) int { return strings.Compare(a.Measure, b.Measure) })
	for i := 1; i < len(d.currentReadingValues); i++ {
		if d.currentReadingValues[i].Measure == d.currentReadingValues[i-1].Measure {
			return envelopeFormatError("a reading has two values for one measure")
		}
	}
	for _, measure := range d.doubtfulMeasures {
		i, ok := slices.BinarySearchFunc(d.currentReadingValues, measure, func(v vitals.Value, m string) int { return strings.Compare(v.Measure, m) })
		if !ok {
			return envelopeFormatError("a reading doubts a value that it does not have")
		}
		d.currentReadingValues[i].IsDoubtful = true
	}
	return nil
}

func (d *envelopeDecoder) decodeReject(r *vitals.Reject) error {
	err := d.jsonDecoder.ObjBytes(func(j *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "id":
			r.ID, err = j.Str()
		case "device":
			r.Device, err = j.Str()
		case "received":
			r.ReceivedAt, err = d.decodeUnixMilliseconds()
		case "topic":
			r.Topic, err = j.Str()
		case "reason":
			r.Reason, err = j.Str()
		case "untimed":
			var list jx.Raw
			if list, err = j.Raw(); err == nil && json.Unmarshal(list, &r.InvalidTimeValues) != nil {
				err = envelopeFormatError("a reject's untimed is not a list of measures and numbers")
			}
		case "bounds":
			var list jx.Raw
			if list, err = j.Raw(); err == nil && json.Unmarshal(list, &r.OffScaleValues) != nil {
				err = envelopeFormatError("a reject's bounds is not a list of measures, comparators and numbers")
			}
		case "unconfirmed":
			r.HasUnverifiedValues, err = j.Bool()
		case "payload":
			var text []byte
			if text, err = j.StrBytes(); err == nil {
				r.Payload, err = base64.StdEncoding.AppendDecode(nil, text)
			}
		default:
			err = j.Skip()
		}
		return err
	})
	if err == nil && r.ID == "" {
		return envelopeFormatError("a reject has no id")
	}
	return err
}

func (d *envelopeDecoder) decodeEntry(e *Entry) error {
	err := d.jsonDecoder.ObjBytes(func(j *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "kind":
			e.Kind, err = j.Str()
		case "body":
			var raw jx.Raw
			raw, err = j.Raw()
			e.Body = bytes.Clone(raw)
		default:
			err = j.Skip()
		}
		return err
	})
	if err == nil && e.Kind == "" {
		return envelopeFormatError("an entry has no kind")
	}
	return err
}
