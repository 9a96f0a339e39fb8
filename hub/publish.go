package hub

import (
	"encoding/binary"
	"hash/maphash"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
)

var messageHashSeed = maphash.MakeSeed()

// publishPacket holds the fields of a PUBLISH that the hub uses.
type publishPacket struct {
	packetID uint16
	topic    string
	payload  []byte
}

// handlePublish submits a PUBLISH to the bridge and queues its acknowledgement. The message
// bypasses mochi's router, so no subscriber receives it.
func (s *mqttSession) handlePublish(header packets.FixedHeader, body []byte) error {
	h := s.hub
	p, err := s.decodePublish(header, body)
	if err != nil {
		return err
	}
	a := pendingAck{packetType: packets.Puback, packetID: p.packetID, payloadByteCount: int32(len(p.payload)), arrivedAtUptime: s.getReaderWaitStartUptime()}
	if header.Qos == 2 {
		a.packetType = packets.Pubrec
		if header.Dup && s.packetIDsAwaitingPubrel[p.packetID] { // a duplicate is acknowledged again but not resubmitted [MQTT-4.3.3-10]
			return s.acks.push(a)
		}
	}
	// Some clients retransmit a PUBLISH every second until it is acknowledged. The hash identifies
	// such retransmissions, so that the message gets only one acknowledgement: a client could
	// mistake a second one for the acknowledgement of its next message with the same packet id.
	a.messageHash = uint32(maphash.String(messageHashSeed, p.topic) ^ maphash.Bytes(messageHashSeed, p.payload))
	if header.Dup && header.Qos > 0 && s.acks.isDuplicateOfPending(a) {
		return nil
	}

	m := ingest.Message{Device: h.cfg.Registry.ResolveDeviceFromTopic(s.device, p.topic), Topic: p.topic, Payload: p.payload, ReceivedAt: vitals.Now()}
	m.HasUnknownAge = s.isFirstRelayedRetainedMessage(header, m)
	m.ForRevokedDevice = m.Device == s.device && h.recordRejectionIfDeviceRevoked(s.device, p.topic)
	if profile.IsWaveformsTopic(m.Topic) {
		return s.handleWaveformPublish(m, header.Qos, a)
	}
	receipt, err := s.submitter.Submit(s.ctx, m, s.acks.onMessageDurable)
	if err != nil {
		return errMessageNotDurable
	}
	s.acks.submittedMessageCount++
	if len(receipt.RejectReasons)+len(receipt.DoubtReasons) > 0 {
		s.reportRejectsAndDoubts(m, receipt)
	}
	if header.Qos == 0 {
		return nil
	}

	// A message in which only some readings were rejected is acknowledged as a success, because a
	// failure code would mean that no reading was accepted. The reject reasons are published on the
	// errors topic.
	if isFullyRejected(receipt) && s.getProtocolVersion() == 5 {
		a.rejectReason = &receipt.RejectReasons[0]
	} else if header.Qos == 2 { // no PUBREL follows a rejection
		if s.packetIDsAwaitingPubrel == nil {
			s.packetIDsAwaitingPubrel = map[uint16]bool{}
		}
		s.packetIDsAwaitingPubrel[p.packetID] = true
	}
	return s.acks.push(a)
}

// reportRejectsAndDoubts publishes the reject and doubt reasons in receipt on the errors topic, and
// records a rejection if m's topic names a revoked or unauthorized device. It does not wait until m
// is durable, since a QoS 0 sender may disconnect before then while a separate connection is still
// subscribed.
func (s *mqttSession) reportRejectsAndDoubts(m ingest.Message, receipt ingest.Receipt) {
	s.hub.broker.publishErrors(m, receipt)
	if m.ForRevokedDevice {
		s.hub.recordRejection(s.device, s.socket.RemoteAddr(), errRevokedDevice)
	} else if named, _, ok := parseDeviceTopic(m.Topic); ok && named != m.Device && isFullyRejected(receipt) {
		s.hub.recordRejection(s.device, s.socket.RemoteAddr(), errUnauthorizedTopic)
	}
}

func (s *mqttSession) decodePublish(header packets.FixedHeader, body []byte) (publishPacket, error) {
	pk := packets.Packet{FixedHeader: header, ProtocolVersion: s.getProtocolVersion()}
	if pk.PublishDecode(body) != nil {
		return publishPacket{}, newProtocolError(packets.ErrMalformedPacket)
	}
	if code := pk.PublishValidate(maxTopicAliases); code.Code != packets.CodeSuccess.Code {
		return publishPacket{}, newProtocolError(code)
	}

	alias := pk.Properties.TopicAlias
	switch {
	case len(pk.TopicName) > maxTopicBytes:
		return publishPacket{}, errTopicTooLong
	case pk.TopicName == "":
		s.lastPublishTopic = s.topicAliases[alias]
		if s.lastPublishTopic == "" {
			return publishPacket{}, newProtocolError(packets.ErrProtocolViolationNoTopic)
		}
	default:
		if pk.TopicName != s.lastPublishTopic {
			s.lastPublishTopic = strings.Clone(pk.TopicName) // TopicName points into body, which is reused
		}
		if alias != 0 {
			if s.topicAliases == nil {
				s.topicAliases = map[uint16]string{}
			}
			s.topicAliases[alias] = s.lastPublishTopic
		}
	}
	return publishPacket{packetID: pk.PacketID, topic: s.lastPublishTopic, payload: pk.Payload}, nil
}

// handlePubrel queues the PUBCOMP for the PUBREL packet in body. An unknown packet id also gets a
// PUBCOMP, since it is from an earlier connection, whose PUBREC confirmed that the message was
// durable.
func (s *mqttSession) handlePubrel(body []byte) error {
	if len(body) < 2 {
		return newProtocolError(packets.ErrMalformedPacketID)
	}
	id := binary.BigEndian.Uint16(body)
	delete(s.packetIDsAwaitingPubrel, id)
	return s.acks.push(pendingAck{packetType: packets.Pubcomp, packetID: id, arrivedAtUptime: s.getReaderWaitStartUptime()})
}

// maxTrackedRetainFlagTopics limits the size of a session's retainedTopicHashes. Once the limit is
// reached, every retained message on an untracked topic is treated as that topic's first.
const maxTrackedRetainFlagTopics = 50_000

// isFirstRelayedRetainedMessage reports whether m has the MQTT retain flag, is relayed for another
// device, and is the first such message on its topic in this session. Such a message may be
// arbitrarily old, because a bridged broker resends its retained messages whenever it connects;
// later ones are live. A device's own retained readings are exempt, since a device keeps no
// retained-message store.
func (s *mqttSession) isFirstRelayedRetainedMessage(header packets.FixedHeader, m ingest.Message) bool {
	if !header.Retain {
		return false
	}
	if named, _, ok := parseDeviceTopic(m.Topic); m.Device == s.device && (!ok || named == s.device) {
		return false
	}
	hash := maphash.String(messageHashSeed, m.Topic)
	if s.retainedTopicHashes[hash] {
		return false
	}
	if s.retainedTopicHashes == nil {
		s.retainedTopicHashes = map[uint64]bool{}
	}
	if len(s.retainedTopicHashes) < maxTrackedRetainFlagTopics {
		s.retainedTopicHashes[hash] = true
	}
	return true
}
