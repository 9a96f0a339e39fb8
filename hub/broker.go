package hub

import (
	"encoding/json"
	"errors"
	"hash/maphash"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
)

// A device may subscribe to devices/{device}/errors and devices/{device}/config. These constants
// are the last segments of the two topics.
const (
	errorsTopicSuffix = "errors"
	configTopicSuffix = "config"
)

// mqttBroker wraps the embedded mochi MQTT server, which tracks clients and subscriptions and
// encodes outgoing packets. mochi's listeners, read loop and publish path are not used, because
// they acknowledge a message even if handling it failed, and cost a second goroutine per connection
// and several copies per message.
type mqttBroker struct {
	mqtt.HookBase
	hub    *Hub
	server *mqtt.Server

	mu             sync.Mutex // serializes the sending of device configs
	configHashSeed maphash.Seed
}

// subscriberConn is the net.Conn that the mochi MQTT server holds for a session. It also tracks the
// device configs sent to that session.
type subscriberConn struct {
	*writeBuffer
	session     *mqttSession
	sentConfigs []sentDeviceConfig // guarded by mqttBroker.mu; sorted by device
}

type sentDeviceConfig struct {
	device     string
	configHash uint64 // 0 if the config must be sent again
}

func getSubscriberConn(cl *mqtt.Client) *subscriberConn { return cl.Net.Conn.(*subscriberConn) }

func newMQTTBroker(h *Hub) *mqttBroker {
	capabilities := mqtt.NewDefaultServerCapabilities()
	capabilities.ReceiveMaximum = maxPendingAcks
	capabilities.MaximumSessionExpiryInterval = 0
	capabilities.MaximumClientWritesPending = 0
	// mochi's log is discarded because it includes whole packets, with payloads.
	server := mqtt.New(&mqtt.Options{Capabilities: capabilities, Logger: slog.New(slog.DiscardHandler)})
	b := &mqttBroker{hub: h, server: server, configHashSeed: maphash.MakeSeed()}
	_ = server.AddHook(b, nil) // fails only if the hook's Init fails
	return b
}

// attachSession registers s as a mochi client and sends a successful CONNACK.
func (b *mqttBroker) attachSession(s *mqttSession, pk *packets.Packet) error {
	cl := b.server.NewClient(nil, "", "", false)
	cl.Net.Conn = &subscriberConn{writeBuffer: &s.outputBuffer, session: s}
	// The client id is cleared so that the mochi MQTT server assigns a unique one, and sessions of
	// different devices never collide in its tables. The connectionRegistry tracks the id that the
	// device chose.
	chosen := pk.Connect.ClientIdentifier
	pk.Connect.ClientIdentifier = ""
	pk.Properties.User = nil
	pk.Properties.AuthenticationData = nil
	pk.Properties.AuthenticationMethod = ""
	cl.ParseConnect("", *pk)
	if chosen != "" {
		cl.Properties.Props.AssignedClientID = ""
	}
	if pk.Connect.Keepalive == 0 {
		cl.State.Keepalive = uint16(b.hub.limits.defaultKeepalive.Seconds())
		cl.State.ServerKeepalive = true
	}
	s.brokerClient = cl
	b.server.Clients.Add(cl)
	return b.server.SendConnack(cl, packets.CodeSuccess, false, &packets.Properties{
		MaximumPacketSize:      maxPacketBytes,
		TopicAliasMaximum:      maxTopicAliases,
		SharedSubAvailableFlag: true, // sends the property with the value 0, "unavailable"
	})
}

// detachSession removes s from mochi, and sends an MQTT 5 client a DISCONNECT that gives cause.
func (b *mqttBroker) detachSession(s *mqttSession, cause *disconnectReason) {
	b.server.UnsubscribeClient(s.brokerClient)
	b.server.Clients.Delete(s.brokerClient.ID)
	if s.getProtocolVersion() == 5 && cause.disconnectCode != 0 {
		_ = s.brokerClient.WritePacket(packets.Packet{ // best effort, since the connection is closing
			FixedHeader: packets.FixedHeader{Type: packets.Disconnect},
			ReasonCode:  cause.disconnectCode,
			Properties:  packets.Properties{ReasonString: sanitizeReason(cause.message)},
		})
	}
}

// applySubscriptionPacket passes pk, a SUBSCRIBE or UNSUBSCRIBE from s, to the mochi MQTT server,
// which applies and acknowledges it.
func (b *mqttBroker) applySubscriptionPacket(s *mqttSession, pk *packets.Packet) error {
	err := b.server.InjectPacket(s.brokerClient, *pk)
	if code, ok := errors.AsType[packets.Code](err); ok {
		return newProtocolError(code)
	}
	return err
}

// handleSubscribe applies the SUBSCRIBE packet pk, and sends s the current config of each device
// whose config topic it subscribed to. It always grants QoS 0: a higher QoS would only add
// redelivery in a later session, where the config is sent again anyway.
func (b *mqttBroker) handleSubscribe(s *mqttSession, pk *packets.Packet) error {
	for i := range pk.Filters {
		f := &pk.Filters[i]
		f.Qos, f.Filter = 0, strings.Clone(f.Filter) // cloned so that it does not retain the whole packet
	}
	if err := b.applySubscriptionPacket(s, pk); err != nil {
		return err
	}
	for _, f := range pk.Filters {
		_, granted := s.brokerClient.State.Subscriptions.Get(f.Filter)
		if device, suffix, _ := parseDeviceTopic(f.Filter); granted && suffix != errorsTopicSuffix {
			b.mu.Lock()
			getSubscriberConn(s.brokerClient).getSentConfig(device).configHash = 0
			b.sendDeviceConfigIfChanged(device)
			b.mu.Unlock()
		}
	}
	return nil
}

// ID implements mqtt.Hook. It returns the name under which the mochi MQTT server registers this
// hook.
func (*mqttBroker) ID() string { return "wardwire" }

// Provides implements mqtt.Hook. It reports true only for OnACLCheck, the one callback that
// mqttBroker handles.
func (*mqttBroker) Provides(hook byte) bool { return hook == mqtt.OnACLCheck }

// OnACLCheck implements mqtt.Hook. It allows client cl to subscribe to filter only if filter names
// a single device that cl is authorized to publish for, and matches that device's errors or config
// topic.
func (b *mqttBroker) OnACLCheck(cl *mqtt.Client, filter string, _ bool) bool {
	s := getSubscriberConn(cl).session
	device, suffix, ok := parseDeviceTopic(filter)
	if ok && !strings.ContainsAny(device, "+#") &&
		slices.Contains([]string{errorsTopicSuffix, configTopicSuffix, "+", "#"}, suffix) &&
		b.hub.cfg.Registry.CanPublishFor(s.device, device) {
		return true
	}
	b.hub.recordRejection(s.device, s.socket.RemoteAddr(), errSubscriptionDenied)
	return false
}

// parseDeviceTopic parses a topic of the form devices/{device}/{suffix}. ok is false for any other
// form.
func parseDeviceTopic(topic string) (device, suffix string, ok bool) {
	rest, prefixed := strings.CutPrefix(topic, "devices/")
	device, suffix, ok = strings.Cut(rest, "/")
	return device, suffix, ok && prefixed && device != ""
}

// topicSubscription is a topic and one client that subscribes to it.
type topicSubscription struct {
	recipient       *subscriberConn
	topic           string
	subscriptionIDs map[string]int // subscription identifiers, by filter
	// isAuthorized is false if the subscriber is a gateway to which the topic's device is no longer
	// assigned. The subscription remains, and delivery resumes if the device is reassigned to the
	// gateway.
	isAuthorized bool
}

func (b *mqttBroker) findSubscriptions(device, suffix string) iter.Seq[topicSubscription] {
	return func(yield func(topicSubscription) bool) {
		topic := "devices/" + device + "/" + suffix
		for id, sub := range b.server.Topics.Subscribers(topic).Subscriptions {
			cl, ok := b.server.Clients.Get(id)
			if !ok {
				continue
			}
			to := getSubscriberConn(cl)
			allowed := to.session.ctx.Err() == nil && b.hub.cfg.Registry.CanPublishFor(to.session.device, device)
			if !yield(topicSubscription{to, topic, sub.Identifiers, allowed}) {
				return
			}
		}
	}
}

// send publishes payload to the subscriber without blocking.
func (d topicSubscription) send(payload []byte) {
	s := d.recipient.session
	// The error is ignored: WritePacket fails only if the packet exceeds the client's maximum
	// packet size, and such a packet must be dropped [MQTT-3.1.2-25].
	_ = s.brokerClient.WritePacket(packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Publish},
		TopicName:   d.topic,
		Payload:     payload,
		Properties:  packets.Properties{SubscriptionIdentifier: slices.Sorted(maps.Values(d.subscriptionIDs))},
	})
	if !s.outputBuffer.flushAsync() {
		s.requestClose(errPeerNotReading)
	}
}

// publishErrors publishes the reject and doubt reasons in receipt on the errors topic of m's
// device.
func (b *mqttBroker) publishErrors(m ingest.Message, receipt ingest.Receipt) {
	var payload []byte
	for d := range b.findSubscriptions(m.Device, errorsTopicSuffix) {
		if payload == nil {
			payload, _ = json.Marshal(newMessageResult(m, receipt)) // marshalling strings and a current time cannot fail
		}
		if d.isAuthorized {
			d.send(payload)
		}
	}
}

// refreshDeviceConfig sends the current config of device to each subscriber that has not yet
// received that version. A device of "" means all devices.
func (b *mqttBroker) refreshDeviceConfig(device string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if device != "" {
		b.sendDeviceConfigIfChanged(device)
		return
	}
	for _, cl := range b.server.Clients.GetAll() {
		for _, sent := range slices.Clone(getSubscriberConn(cl).sentConfigs) {
			b.sendDeviceConfigIfChanged(sent.device)
		}
	}
}

func (b *mqttBroker) sendDeviceConfigIfChanged(device string) {
	var config []byte
	for d := range b.findSubscriptions(device, configTopicSuffix) {
		sent := d.recipient.getSentConfig(device)
		if !d.isAuthorized {
			sent.configHash = 0
			continue
		}
		if config == nil {
			config = b.hub.cfg.Registry.GetDeviceConfigJSON(device)
		}
		if hash := maphash.Bytes(b.configHashSeed, config); hash != sent.configHash {
			sent.configHash = hash
			d.send(config)
		}
	}
}

// getSentConfig returns the record of the config last sent to s for device, creating the record if
// necessary.
func (s *subscriberConn) getSentConfig(device string) *sentDeviceConfig {
	i, found := slices.BinarySearchFunc(s.sentConfigs, device, func(c sentDeviceConfig, device string) int {
		return strings.Compare(c.device, device)
	})
	if !found {
		s.sentConfigs = slices.Insert(s.sentConfigs, i, sentDeviceConfig{device: device})
	}
	return &s.sentConfigs[i]
}
