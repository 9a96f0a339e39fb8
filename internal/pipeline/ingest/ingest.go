// Package ingest defines the interface between the receivers of device messages and the bridge,
// which makes the messages durable.
package ingest

import (
	"context"
	"errors"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// MaxPayloadBytes is the maximum size of a device's message.
const MaxPayloadBytes = 1 << 20

// ErrRevokedDevice is the rejection reason for a message that a gateway sent for a revoked device.
var ErrRevokedDevice = errors.New("the topic's device is revoked; reinstate it if it is trusted again")

// ErrWaveformsBusy means that a waveform message was not queued, because the waveform queue is
// stalled or overloaded. The sender must not be acknowledged, and should send the message again.
var ErrWaveformsBusy = errors.New("waveforms are not being stored at present; send this message again later")

// Message is an undecoded device payload with its delivery metadata.
type Message struct {
	Device     string // the id of the device that measured the readings; the sender is authorized for it
	Topic      string // the MQTT topic, or "" if there was none
	Payload    []byte // not retained after Submit returns
	ReceivedAt vitals.Time

	// HasUnknownAge means that a broker may have retained the message for any period, so ReceivedAt
	// cannot substitute for the time of its readings.
	HasUnknownAge bool
	// ForRevokedDevice means that Device is a gateway, and Topic names a revoked device behind that
	// gateway. The message is rejected with ErrRevokedDevice.
	ForRevokedDevice bool

	// StoreEntries are published to the store queue in the same queue message as all of Payload's
	// readings; Payload may then be empty. MonitorEntries are sent instead of StoreEntries to the
	// monitor queue, whose messages other programs can copy.
	StoreEntries, MonitorEntries []envelope.Entry
	// DeviceReportEntries hold alarms that the sender gave outside Payload, which may then be empty.
	DeviceReportEntries []envelope.Entry

	// IsWaveform means that the message holds waveforms and no readings. They are in Segments or, if
	// that is nil, in Payload as JSON or CBOR. The samples must not be modified after Submit is called.
	IsWaveform bool
	Segments   []waveform.Segment
	// IsOnHold means that the waveforms may be another patient's, so they are stored but not shown live.
	IsOnHold bool
	// FailsIfStalled makes Submit return ErrWaveformsBusy while the waveform queue is stalled, instead
	// of buffering the waveforms. Set it if the sender can be told to send them again.
	FailsIfStalled bool
	// MayBlockReadings means that the sender cannot be told so, and that its readings may wait for this
	// message's acknowledgement. During a stall, Payload may then be made durable as a reject instead.
	MayBlockReadings bool
}

// Receipt is the result of decoding a submitted message.
type Receipt struct {
	AcceptedReadingCount int
	AcceptedSampleCount  int
	RejectedEntryCount   int      // entries rejected, or 1 for the whole message
	RejectReasons        []string // the first few reasons for rejection
	DoubtReasons         []string // why values were marked doubtful
}

// Submitter accepts the messages of one connection, from one goroutine at a time. Batches are
// shared fairly between submitters. An idle Submitter holds no resources, so it has no Close
// method.
type Submitter interface {
	// Submit decodes m and queues the result without waiting for the disk. It blocks while too many
	// bytes are pending, and fails only if ctx ends or the bridge has stopped.
	//
	// Unless Submit fails, durable is called once the readings and the rejected parts are on disk,
	// which may be before Submit returns. The sender must not be acknowledged until then. One
	// Submitter's callbacks run in submission order, and must not block.
	//
	// A message with IsWaveform set is accepted or rejected as a whole, and its callback is not ordered
	// with the others. Submit blocks for it only briefly, and then fails with ErrWaveformsBusy.
	Submit(ctx context.Context, m Message, durable func()) (Receipt, error)
}
