package hub

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"slices"
	"time"

	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// rawMQTTClient is an MQTT test client that sends and expects exact bytes. It shares no code with the
// hub's codec.
type rawMQTTClient struct {
	*tls.Conn
	fixture         *hubFixture
	protocolVersion byte
}

func encodePacket(headerByte byte, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.AppendUvarint([]byte{headerByte}, uint64(len(body))), body...)
}

func encodeUint16(n int) []byte    { return binary.BigEndian.AppendUint16(nil, uint16(n)) }
func encodeString(s string) []byte { return append(encodeUint16(len(s)), s...) }

func encodePuback(packetID int) []byte  { return encodePacket(0x40, encodeUint16(packetID)) }
func encodePubrec(packetID int) []byte  { return encodePacket(0x50, encodeUint16(packetID)) }
func encodePubrel(packetID int) []byte  { return encodePacket(0x62, encodeUint16(packetID)) }
func encodePubcomp(packetID int) []byte { return encodePacket(0x70, encodeUint16(packetID)) }

// Values and flags for the first byte of a PUBLISH.
const (
	publishQoS0, publishQoS1, publishQoS2 = 0x30, 0x32, 0x34
	dupFlag, retainFlag                   = 0x08, 0x01
)

func (r *hubFixture) dialMQTT(config *tls.Config, version byte) *rawMQTTClient {
	r.Helper()
	conn, err := tls.Dial("tcp", r.getMQTTAddress(), config)
	if err != nil {
		r.Fatal(err)
	}
	raw := conn.NetConn()
	r.Cleanup(func() { raw.Close() })
	return &rawMQTTClient{conn, r, version}
}

func (r *hubFixture) connectDevice(device string, version byte) *rawMQTTClient {
	r.Helper()
	return r.dialMQTT(newDeviceTLSConfig(device), version).sendConnect("", 600)
}

func (w *rawMQTTClient) encodeEmptyProperties() []byte { return make([]byte, w.protocolVersion/5) }

func (w *rawMQTTClient) encodeConnect(clientID string, keepalive int) []byte {
	return encodePacket(0x10, encodeString("MQTT"), []byte{w.protocolVersion, 0}, encodeUint16(keepalive), w.encodeEmptyProperties(), encodeString(clientID))
}

func (w *rawMQTTClient) sendConnect(clientID string, keepalive int) *rawMQTTClient {
	w.fixture.Helper()
	w.send(w.encodeConnect(clientID, keepalive))
	w.expectConnack()
	return w
}

func (w *rawMQTTClient) expectConnack() {
	w.fixture.Helper()
	if headerByte, body := w.readPacket(); headerByte != 0x20 || body[0] != 0 || body[1] != 0 {
		w.fixture.Fatalf("got %x %x, expected CONNACK with no session present", headerByte, body)
	}
}

func (w *rawMQTTClient) send(packets ...[]byte) {
	w.fixture.Helper()
	if _, err := w.Write(slices.Concat(packets...)); err != nil {
		w.fixture.Fatal(err)
	}
}

func (w *rawMQTTClient) encodePublish(headerByte byte, packetID int, topic, payload string) []byte {
	if headerByte&0x06 == 0 {
		return encodePacket(headerByte, encodeString(topic), w.encodeEmptyProperties(), []byte(payload))
	}
	return encodePacket(headerByte, encodeString(topic), encodeUint16(packetID), w.encodeEmptyProperties(), []byte(payload))
}

func (w *rawMQTTClient) sendPublish(headerByte byte, packetID int, topic, payload string) {
	w.fixture.Helper()
	w.send(w.encodePublish(headerByte, packetID, topic, payload))
}

// sendSubscribe subscribes to filter, and reports whether the hub granted it.
func (w *rawMQTTClient) sendSubscribe(filter string) bool {
	w.fixture.Helper()
	w.send(encodePacket(0x82, encodeUint16(1), w.encodeEmptyProperties(), encodeString(filter), []byte{1}))
	headerByte, body := w.readPacket()
	if headerByte != 0x90 {
		w.fixture.Fatalf("got %x %q, expected SUBACK", headerByte, body)
	}
	return body[len(body)-1] < 0x80
}

func (w *rawMQTTClient) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(w, b[:])
	return b[0], err
}

func (w *rawMQTTClient) readPacket() (headerByte byte, body []byte) {
	w.fixture.Helper()
	_ = w.SetReadDeadline(time.Now().Add(testenv.WaitTimeout))
	headerByte, err := w.ReadByte()
	if err != nil {
		w.fixture.Fatal(err)
	}
	body = make([]byte, must.Get(binary.ReadUvarint(w)))
	must.Get(io.ReadFull(w, body))
	return headerByte, body
}

func (w *rawMQTTClient) expectPackets(packets ...[]byte) {
	w.fixture.Helper()
	for _, expected := range packets {
		if headerByte, body := w.readPacket(); !bytes.Equal(encodePacket(headerByte, body), expected) {
			w.fixture.Fatalf("got %q, expected %q", encodePacket(headerByte, body), expected)
		}
	}
}

// expectNoPendingPackets sends a PINGREQ, and fails the test unless the next packet is the
// PINGRESP.
func (w *rawMQTTClient) expectNoPendingPackets() {
	w.fixture.Helper()
	w.send(encodePacket(0xc0))
	w.expectPackets(encodePacket(0xd0))
}

func (w *rawMQTTClient) expectPublishOnTopic(topic string) (payload []byte) {
	w.fixture.Helper()
	headerByte, body := w.readPacket()
	payload, ok := bytes.CutPrefix(body, append(encodeString(topic), w.encodeEmptyProperties()...))
	if headerByte != publishQoS0 || !ok {
		w.fixture.Fatalf("got %x %q, expected a message on %s", headerByte, body, topic)
	}
	return payload
}

// expectDisconnect fails the test unless the hub closes the connection. Before the close, an MQTT 5
// client must receive exactly one DISCONNECT with reasonCode, and an older client nothing.
func (w *rawMQTTClient) expectDisconnect(reasonCode byte) {
	w.fixture.Helper()
	if w.protocolVersion == 5 {
		if headerByte, body := w.readPacket(); headerByte != 0xe0 || body[0] != reasonCode {
			w.fixture.Fatalf("got %x %q, expected DISCONNECT with %#x", headerByte, body, reasonCode)
		}
	}
	if rest := waitUntilClosed(w.fixture, w); len(rest) > 0 {
		w.fixture.Fatalf("got %q before the end", rest)
	}
}
