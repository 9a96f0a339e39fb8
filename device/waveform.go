package device

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// NoSample is the element of Waveform.Samples for an instant with no sample, as when a lead is off.
const NoSample int32 = waveform.NoSample

const (
	defaultWaveformOutboxBytes = 64 << 20
	// maxSamplesPerEntry keeps an MQTT message short enough to be acknowledged in time on a slow link.
	maxSamplesPerEntry = 8192
)

// A Waveform is a series of evenly spaced samples of one signal. A sample's value, in Unit, is
// Offset + Scale*sample.
type Waveform struct {
	// Device is the id of the device that took the samples. Empty means the client's own id.
	Device string

	Name    string    // such as "ecg_ii" or "pleth"
	Time    time.Time // when Samples[0] was measured; it is truncated to microseconds
	Rate    float64   // samples per second
	Unit    string
	Scale   float64 // 0 means 1
	Offset  float64
	Samples []int32
}

// waveformMessage is the payload of the waveforms topic.
type waveformMessage struct {
	Time    waveform.Time    `json:"time"`
	Signals []waveformSignal `json:"signals"`
}

type waveformSignal struct {
	waveform.Signal
	Time    waveform.Time `json:"time,omitzero"`     // if it differs from the message's
	Data    []byte        `json:"data,omitempty"`    // little-endian int16
	Samples []*int32      `json:"samples,omitempty"` // in place of Data, if a sample needs more than 16 bits
}

func (m *waveformMessage) addSegment(segment waveform.Segment) {
	signal := waveformSignal{Signal: segment.Signal}
	if len(m.Signals) == 0 {
		m.Time = segment.Start
	} else if segment.Start != m.Time {
		signal.Time = segment.Start
	}
	isWide := slices.ContainsFunc(segment.Samples, func(sample int32) bool {
		return sample != NoSample && (sample <= math.MinInt16 || sample > math.MaxInt16)
	})
	for i, sample := range segment.Samples {
		switch {
		case !isWide:
			signal.Data = binary.LittleEndian.AppendUint16(signal.Data, uint16(max(sample, math.MinInt16)))
		case sample == NoSample:
			signal.Samples = append(signal.Samples, nil)
		default:
			signal.Samples = append(signal.Samples, &segment.Samples[i])
		}
	}
	m.Signals = append(m.Signals, signal)
}

func (m *waveformMessage) listWaveforms(device string) (waveforms []Waveform) {
	for _, signal := range m.Signals {
		w := Waveform{
			Device: device, Name: signal.Name, Time: cmp.Or(signal.Time, m.Time).ToTime(),
			Rate: signal.Rate, Unit: signal.Unit, Scale: signal.Scale, Offset: signal.Offset,
		}
		for i := 0; i+1 < len(signal.Data); i += 2 {
			sample := int32(int16(binary.LittleEndian.Uint16(signal.Data[i:])))
			if sample == math.MinInt16 {
				sample = NoSample
			}
			w.Samples = append(w.Samples, sample)
		}
		for _, sample := range signal.Samples {
			w.Samples = append(w.Samples, *cmp.Or(sample, new(NoSample)))
		}
		waveforms = append(waveforms, w)
	}
	return waveforms
}

// SendWaveforms adds waveforms to their own outbox atomically: on an error, such as [ErrFull], none
// is added. They travel on a second connection, so they never delay or displace readings. For a live
// trace, send each signal's new samples about once a second. SendWaveforms never waits for the
// network, and does not retain its arguments.
func (c *Client) SendWaveforms(waveforms ...Waveform) error {
	var (
		entries     []*outboxEntry
		messages    []*waveformMessage // by index in entries
		sampleCount int                // in the last message
	)
	for i, w := range waveforms {
		device, err := c.resolveDeviceID(w.Device)
		if err != nil {
			return err
		}
		segment := waveform.Segment{
			Signal: waveform.Signal{Name: w.Name, Rate: w.Rate, Unit: w.Unit, Scale: cmp.Or(w.Scale, 1), Offset: w.Offset},
			Start:  waveform.FromTime(w.Time), Samples: w.Samples,
		}
		// The hub refuses a message as a whole, so an invalid waveform must not share one with others.
		if err := segment.Validate(vitals.Now()); err != nil {
			return fmt.Errorf("cannot send waveform %d of %d: %w", i+1, len(waveforms), err)
		}
		for from := 0; from < len(segment.Samples); from += maxSamplesPerEntry {
			part := segment.Slice(from, min(from+maxSamplesPerEntry, len(segment.Samples)))
			last := len(entries) - 1
			if last < 0 || entries[last].Device != device || sampleCount+len(part.Samples) > maxSamplesPerEntry || len(messages[last].Signals) == waveform.MaxSignalsPerMessage {
				entries = append(entries, &outboxEntry{Device: device})
				messages = append(messages, &waveformMessage{})
				sampleCount = 0
				last++
			}
			messages[last].addSegment(part)
			entries[last].MeasuredAtMillis = max(entries[last].MeasuredAtMillis, int64(part.GetEnd().ToMillis()))
			sampleCount += len(part.Samples)
		}
	}
	for i, entry := range entries {
		entry.Payload, _ = json.Marshal(messages[i]) // the numbers and times are validated, so it cannot fail
	}
	if len(entries) == 0 {
		return nil
	}
	return c.waveforms.outbox.add(entries)
}

// FlushWaveforms waits until the hub has acknowledged every waveform sent before the call.
func (c *Client) FlushWaveforms(ctx context.Context) error { return c.flushStream(ctx, c.waveforms) }

// runWaveformLoop sends the waveform outbox until ctx ends. It connects only once there is a waveform.
func (c *Client) runWaveformLoop(ctx context.Context) {
	if c.waveforms.outbox.countPending() == 0 {
		select {
		case <-c.waveforms.outbox.entriesAddedSignal:
		case <-ctx.Done():
			return
		}
	}
	c.runConnectionLoop(ctx, c.waveforms)
}

// reportAckedWaveforms passes the waveforms in b to Config.OnWaveformAck.
func (c *Client) reportAckedWaveforms(b messageBatch) {
	if c.cfg.OnWaveformAck == nil {
		return
	}
	var waveforms []Waveform
	for _, entry := range b.entries {
		var message waveformMessage
		if json.Unmarshal(entry.Payload, &message) == nil { // fails only for an outbox edited by hand
			waveforms = append(waveforms, message.listWaveforms(entry.Device)...)
		}
	}
	c.cfg.OnWaveformAck(waveforms)
}
