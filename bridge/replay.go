package bridge

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/vitals"
)

// TopicDeviceResolver is a PayloadProfileSource that also determines which device an MQTT topic
// belongs to, and whether a sender may publish for that device.
type TopicDeviceResolver interface {
	PayloadProfileSource
	CanPublishFor(sender, device string) bool
	ResolveDeviceFromTopic(sender, topic string) (device string)
	FindRevokedDeviceForTopic(sender, topic string) (device string)
}

// RejectReplayer decodes stored rejected messages again and publishes the resulting readings. It
// works in a process that has no hub role.
type RejectReplayer struct {
	Broker         publisher.Broker
	DeviceResolver TopicDeviceResolver
}

// DecodeReject decodes reject again with its original arrival time and the current gateway
// assignments, without side effects. draftProfile, if not nil, replaces the device's current
// profile. timeShift is added to each timestamp that the device gave.
func (p RejectReplayer) DecodeReject(reject vitals.Reject, draftProfile *profile.Profile, timeShift time.Duration) rejects.DecodeResult {
	if p.DeviceResolver.FindRevokedDeviceForTopic(reject.Device, reject.Topic) != "" {
		reject.Reason = ingest.ErrRevokedDevice.Error()
		return rejects.DecodeResult{DeviceID: reject.Device, RefusedRemainder: &reject}
	}
	options := payload.DecodeOptions{Profile: draftProfile, Catalog: p.DeviceResolver.GetCatalog(), DeviceClockCorrection: timeShift}
	// Use the device that the topic names, if the sender may publish for that device. No further
	// check is needed, since the decoder rejects a topic that does not belong to reject.Device.
	if named, ok := draftProfile.ExtractDeviceID(reject.Topic); ok && p.DeviceResolver.CanPublishFor(reject.Device, named) {
		reject.Device = named
	} else {
		reject.Device = p.DeviceResolver.ResolveDeviceFromTopic(reject.Device, reject.Topic)
	}
	if draftProfile == nil {
		options.Profile = p.DeviceResolver.GetPayloadProfile(reject.Device)
	}
	if profile.IsWaveformsTopic(reject.Topic) {
		return p.decodeWaveformReject(reject, options)
	}
	result := payload.DecodeRejectedMessage(reject, options)
	return rejects.DecodeResult{
		DeviceID: reject.Device, Readings: result.Readings, RefusedRemainder: result.Reject, DoubtReasons: result.DoubtReasons,
		AlarmReports: payload.SelectRecoveredAlarmReports(reject, result.AlarmReports),
	}
}

// maxReplayedReportsPerEnvelope bounds the size of a queue message.
const maxReplayedReportsPerEnvelope = 200

// PublishAlarms sends reports to the broker, and returns once they are durable.
func (p RejectReplayer) PublishAlarms(ctx context.Context, reports []devicealarms.Report) error {
	for batch := range slices.Chunk(reports, maxReplayedReportsPerEnvelope) {
		var e envelope.Envelope
		for _, r := range batch {
			e.Entries = append(e.Entries, r.ToEntry())
		}
		if err := publisher.SendReplayedReadings(ctx, p.Broker, e); err != nil {
			return fmt.Errorf("publish replayed alarms: %w", err)
		}
	}
	return nil
}

// Publish sends readings and remainingRejects, the parts that were rejected again, to the broker.
// It returns once both are durable.
func (p RejectReplayer) Publish(ctx context.Context, readings []vitals.Reading, remainingRejects []vitals.Reject) error {
	pending := &connectionQueue{head: &pendingMessage{readings: readings}}
	for i := range remainingRejects {
		pending.head = &pendingMessage{reject: &remainingRejects[i], next: pending.head}
	}
	for pending.head != nil {
		var b envelopeBatch
		b.fillFromQueue(pending, targetBatchBytes)
		if err := publisher.SendReplayedReadings(ctx, p.Broker, b.Envelope); err != nil {
			return fmt.Errorf("hand replayed readings to the queue: %w", err)
		}
	}
	return nil
}
