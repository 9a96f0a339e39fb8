package payload

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// WaveformResult is the outcome of decoding a waveform message, which is accepted or rejected as a whole.
type WaveformResult struct {
	Segments []waveform.Segment
	Reject   *vitals.Reject // nil if the message is accepted; Reject.ID is left for the caller to set
}

// DecodeWaveforms decodes and validates the waveform message m. The result depends only on m and o,
// and shares no memory with m.Payload.
func DecodeWaveforms(m ingest.Message, o DecodeOptions) WaveformResult {
	segments, err := decodeWaveformMessage(m, o)
	if err == nil {
		err = waveform.ValidateMessage(segments, m.ReceivedAt)
	}
	if err == nil {
		return WaveformResult{Segments: segments}
	}
	if m.Segments != nil {
		m.Payload, _ = json.Marshal(map[string]any{"signals": m.Segments}) // only a number that is not finite fails, and the reason names it
	}
	reject := &vitals.Reject{Device: m.Device, ReceivedAt: m.ReceivedAt, Topic: m.Topic, Reason: err.Error(), Payload: bytes.Clone(m.Payload[:min(len(m.Payload), ingest.MaxPayloadBytes)])}
	if reject.Topic == "" {
		reject.Topic = profile.FormatWaveformsTopic(m.Device) // the topic tells a replay that these are waveforms
	}
	if m.HasUnknownAge {
		reject.Reason = vitals.RetainedMessageReasonPrefix + reject.Reason
	}
	return WaveformResult{Reject: reject}
}

func decodeWaveformMessage(m ingest.Message, o DecodeOptions) ([]waveform.Segment, error) {
	switch {
	case !vitals.IsValidID(m.Device):
		return nil, errors.New("the device's id must be " + vitals.IDRule)
	case m.ForRevokedDevice:
		return nil, ingest.ErrRevokedDevice
	case m.Topic != "" && m.Topic != profile.FormatWaveformsTopic(m.Device):
		return nil, fmt.Errorf("this device cannot send waveforms on the topic %s; publish on %s (a gateway may publish only for the devices assigned to it)",
			quoteTruncated(m.Topic), profile.FormatWaveformsTopic(m.Device))
	case m.Segments != nil:
		return m.Segments, nil
	case len(m.Payload) > ingest.MaxPayloadBytes:
		return nil, errors.New("the message is over the limit of 1 MiB, and only that much is kept; send a backlog in smaller parts")
	}
	b := segmentBuilder{
		timeParser:   timeParser{receivedAt: m.ReceivedAt, clockCorrection: o.DeviceClockCorrection, zone: o.Profile.Location(), ignoresDeviceClock: o.Profile != nil && o.Profile.UsesHubClock},
		isAgeUnknown: m.HasUnknownAge,
	}
	parse := parseJSONWaveforms
	if isCBOR(m.Payload) {
		parse = parseCBORWaveforms
	} else if hasResourceTypeKey(m.Payload) {
		parse = parseFHIRWaveforms
	}
	if err := parse(m.Payload, b.addEntry); err != nil {
		return nil, err
	}
	return b.finishSegments()
}

// hasResourceTypeKey reports whether the JSON in payload is FHIR. The search omits the opening quote,
// because bytes.Index is many times slower when the first byte is common near the start.
func hasResourceTypeKey(payload []byte) bool {
	index := bytes.Index(payload, []byte(`resourceType"`))
	return index > 0 && payload[index-1] == '"'
}

// A waveformEntry is one object with a time and signals: a whole message, or an element of an array.
type waveformEntry struct {
	time    givenTime
	signals []waveformFields
}

// A givenTime is a time as a message wrote it. The zero value means that there was none.
type givenTime struct {
	isSet      bool
	unixNumber float64 // in any unit from seconds to nanoseconds
	text       string  // set instead of unixNumber
}

// waveformFields holds the fields of one signal in a message.
type waveformFields struct {
	waveform.Signal
	time givenTime

	samples    []int32
	divisor    float64 // by which samples were multiplied to make them integers
	sampleSets int     // how many of the fields samples and data were given
}

func newWaveformFields() waveformFields {
	return waveformFields{Signal: waveform.Signal{Scale: 1}, divisor: 1}
}

func (f *waveformFields) setIntegerSamples(samples []int32) {
	f.samples = samples
	f.sampleSets++
}

func (f *waveformFields) setDecimalSamples(values []float64) (err error) {
	f.samples, f.divisor, err = waveform.QuantizeDecimals(values)
	f.sampleSets++
	return err
}

// setPackedSamples sets the samples from data, which holds little-endian 16-bit integers.
func (f *waveformFields) setPackedSamples(data []byte) error {
	if len(data)%2 != 0 {
		return fmt.Errorf("data has %d bytes, and must have two for each sample", len(data))
	}
	samples := make([]int32, len(data)/2)
	for i := range samples {
		samples[i] = int32(int16(binary.LittleEndian.Uint16(data[2*i:])))
		if samples[i] == math.MinInt16 {
			samples[i] = waveform.NoSample
		}
	}
	f.setIntegerSamples(samples)
	return nil
}

var errWaveformShape = errors.New(`the message must be an object such as {"time":1798884000000,"signals":[{"name":"ecg_ii","rate":250,"samples":[12,15]}]}, or an array of them, as JSON or CBOR`)

// A segmentBuilder converts the entries of one message to segments.
type segmentBuilder struct {
	timeParser
	isAgeUnknown bool

	segments   []waveform.Segment
	entryCount int
	hasUntimed bool
}

func (b *segmentBuilder) addEntry(entry waveformEntry) error {
	b.entryCount++
	if len(entry.signals) == 0 {
		return errWaveformShape
	}
	if len(b.segments)+len(entry.signals) > waveform.MaxSegmentsPerMessage {
		return waveform.ErrTooManySegments
	}
	for _, fields := range entry.signals {
		if !fields.time.isSet {
			fields.time = entry.time
		}
		segment, err := b.buildSegment(fields)
		if err != nil {
			return fmt.Errorf("signal %.64q: %w", fields.Name, err)
		}
		b.segments = append(b.segments, segment)
	}
	return nil
}

func (b *segmentBuilder) buildSegment(fields waveformFields) (segment waveform.Segment, err error) {
	if fields.sampleSets != 1 {
		return segment, errors.New("give either samples or data")
	}
	segment = waveform.Segment{Signal: fields.Signal, Samples: fields.samples}
	segment.Scale /= fields.divisor
	if err := segment.Signal.Validate(); err != nil {
		return segment, err
	}
	if !fields.time.isSet {
		b.hasUntimed = true
		segment.Start = waveform.FromMillis(b.receivedAt) - segment.GetDuration(len(segment.Samples))
		return segment, nil
	}
	segment.Start, err = b.parseSampleTime(fields.time)
	segment.Start += waveform.Time(b.clockCorrection.Microseconds())
	return segment, err
}

// parseSampleTime parses the same forms as a reading's time, and keeps the microseconds.
func (b *segmentBuilder) parseSampleTime(given givenTime) (waveform.Time, error) {
	if given.text == "" {
		seconds := given.unixNumber
		for seconds >= 1e11 && seconds < 1e20 {
			seconds /= 1000
		}
		return waveform.Time(math.Round(max(0, min(seconds, 1e11)) * float64(waveform.Second))), nil
	}
	if t, err := time.Parse(time.RFC3339, given.text); err == nil {
		return waveform.FromTime(t), nil
	}
	t, err := b.parseInstant(given.text)
	return waveform.FromMillis(t), err
}

// finishSegments returns the segments. If the profile ignores the device's clock, it first shifts
// them together so that the latest ends at the message's arrival.
func (b *segmentBuilder) finishSegments() ([]waveform.Segment, error) {
	switch {
	case b.entryCount == 0:
		return nil, errWaveformShape
	case b.hasUntimed && b.entryCount > 1:
		return nil, errors.New("an entry of the array has no time of its own")
	case b.isAgeUnknown && (b.hasUntimed || b.ignoresDeviceClock):
		return nil, errors.New("its age is unknown, so the samples need the device's time")
	case b.ignoresDeviceClock:
		var latestEnd waveform.Time
		for _, segment := range b.segments {
			latestEnd = max(latestEnd, segment.GetEnd())
		}
		for i := range b.segments {
			b.segments[i].Start += waveform.FromMillis(b.receivedAt) - latestEnd
		}
	}
	return b.segments, nil
}
