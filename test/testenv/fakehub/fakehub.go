// Package fakehub is a fake MQTT hub for testing clients. Unlike the real hub, it can be configured
// to withhold acknowledgements and to close connections.
package fakehub

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/wardwire/wardwire/test/testenv/must"
)

// A Message is one PUBLISH from a client.
type Message struct {
	DeviceID   string
	IsWaveform bool // if so, Readings holds waveform messages
	Readings   []map[string]any
	Acked      bool // the hub sent a PUBACK
}

// PublishAction is the hub's response to a PUBLISH packet.
type PublishAction int

// These constants select whether the fake hub acknowledges a PUBLISH packet, withholds the
// acknowledgement, or closes the connection.
const (
	ActionAck         PublishAction = iota
	ActionWithholdAck               // send no PUBACK
	ActionDisconnect                // close the connection
)

// Hub is a fake MQTT hub that listens on loopback until its test ends.
type Hub struct {
	Addr string
	CA   *CA

	mu                  sync.Mutex
	choosePublishAction func(Message) PublishAction
	deniedDevices       []string
	topicsByConn        map[net.Conn][]string // the subscriptions of each connection
	connectionCount     int
	messages            []Message
}

// Start starts a fake hub on loopback, which runs until the test ends and by default acknowledges
// every message.
func Start(t testing.TB) *Hub {
	h := &Hub{CA: NewCA(), topicsByConn: map[net.Conn][]string{}}
	h.SetPublishHandler(func(Message) PublishAction { return ActionAck })
	listener := must.Get(tls.Listen("tcp", "127.0.0.1:0", h.CA.NewServerTLSConfig()))
	h.Addr = listener.Addr().String()
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go h.serveConnection(conn)
		}
	}()
	return h
}

// SetPublishHandler sets the function that chooses the action for each subsequent message.
func (h *Hub) SetPublishHandler(chooseAction func(Message) PublishAction) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.choosePublishAction = chooseAction
}

// SetDeniedDevices sets the devices whose topics no client may use.
func (h *Hub) SetDeniedDevices(devices ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.deniedDevices = devices
}

// Messages returns every message received so far, in order.
func (h *Hub) Messages() []Message {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.messages)
}

// GetAckedReadings returns a device's readings that were acknowledged, in order.
func (h *Hub) GetAckedReadings(device string) (readings []map[string]any) {
	for _, m := range h.Messages() {
		if m.Acked && !m.IsWaveform && m.DeviceID == device {
			readings = append(readings, m.Readings...)
		}
	}
	return readings
}

// ConnectionCount returns the number of CONNECT packets received so far.
func (h *Hub) ConnectionCount() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.connectionCount
}

// PublishToSubscribers sends a payload to a topic's subscribers, and reports whether there were any.
func (h *Hub) PublishToSubscribers(topic, payload string) (wasDelivered bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := packets.NewControlPacket(packets.Publish).(*packets.PublishPacket)
	p.TopicName = topic
	p.Payload = []byte(payload)
	for conn, topics := range h.topicsByConn {
		if slices.Contains(topics, topic) && p.Write(conn) == nil {
			wasDelivered = true
		}
	}
	return wasDelivered
}

func (h *Hub) serveConnection(conn net.Conn) {
	defer func() {
		conn.Close()
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.topicsByConn, conn)
	}()
	for {
		packet, err := packets.ReadPacket(conn)
		if err != nil {
			return
		}
		reply, ok := h.handlePacket(conn, packet)
		if !ok || reply != nil && reply.Write(conn) != nil {
			return
		}
	}
}

func (h *Hub) handlePacket(conn net.Conn, packet packets.ControlPacket) (reply packets.ControlPacket, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch p := packet.(type) {
	case *packets.ConnectPacket:
		h.connectionCount++
		return packets.NewControlPacket(packets.Connack), true
	case *packets.PingreqPacket:
		return packets.NewControlPacket(packets.Pingresp), true
	case *packets.SubscribePacket:
		ack := packets.NewControlPacket(packets.Suback).(*packets.SubackPacket)
		ack.MessageID = p.MessageID
		ack.ReturnCodes = make([]byte, len(p.Topics))
		for i, topic := range p.Topics {
			if slices.Contains(h.deniedDevices, strings.Split(topic, "/")[1]) {
				ack.ReturnCodes[i] = 0x80
			} else {
				h.topicsByConn[conn] = append(h.topicsByConn[conn], topic)
			}
		}
		return ack, true
	case *packets.PublishPacket:
		m := Message{DeviceID: strings.Split(p.TopicName, "/")[1], IsWaveform: strings.HasSuffix(p.TopicName, "/waveforms")}
		array := slices.Concat([]byte("["), bytes.Trim(p.Payload, "[]"), []byte("]"))
		if p.Qos != 1 || slices.Contains(h.deniedDevices, m.DeviceID) || json.Unmarshal(array, &m.Readings) != nil {
			return nil, false
		}
		action := h.callPublishHandlerWithoutLock(h.choosePublishAction, m)
		m.Acked = action == ActionAck
		h.messages = append(h.messages, m)
		if !m.Acked {
			return nil, action == ActionWithholdAck
		}
		ack := packets.NewControlPacket(packets.Puback).(*packets.PubackPacket)
		ack.MessageID = p.MessageID
		return ack, true
	}
	return nil, false
}

// callPublishHandlerWithoutLock calls chooseAction with h.mu released, so that chooseAction can
// call the hub's methods without a deadlock.
func (h *Hub) callPublishHandlerWithoutLock(chooseAction func(Message) PublishAction, m Message) PublishAction {
	h.mu.Unlock()
	defer h.mu.Lock()
	return chooseAction(m)
}
