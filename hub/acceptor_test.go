package hub

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// invalidPackets are packets that end an MQTT 5 session, each with the expected DISCONNECT code.
var invalidPackets = map[string]struct {
	bytes []byte
	code  byte
}{
	"SUBSCRIBE without its last byte": {encodePacket(0x82, encodeUint16(1), []byte{0}, encodeString("devices/a/errors")), 0x81},
	"SUBSCRIBE to nothing":            {encodePacket(0x82, encodeUint16(1), []byte{0}), 0x82},
	"256 MiB announced":               {[]byte{publishQoS1, 0xff, 0xff, 0xff, 0x7f}, 0x95},
	"1 MiB SUBSCRIBE announced":       {[]byte{0x82, 0x80, 0x80, 0x40}, 0x95},
	"endless length":                  {[]byte{publishQoS1, 0x80, 0x80, 0x80, 0x80, 0x80}, 0x81},
	"QoS 3":                           {encodePacket(0x36, encodeString("t"), encodeUint16(1), []byte{0}), 0x81},
	"topic longer than its packet":    {encodePacket(publishQoS1, encodeUint16(500), []byte("t")), 0x81},
	"topic too long":                  {encodePacket(publishQoS0, encodeString(strings.Repeat("t", maxTopicBytes+1)), []byte{0}), 0x90},
	"wildcard in a topic":             {encodePacket(publishQoS0, encodeString("devices/+/readings"), []byte{0}), 0x82},
	"packet id zero":                  {encodePacket(publishQoS1, encodeString("t"), encodeUint16(0), []byte{0}), 0x82},
	"alias never set":                 {encodePacket(publishQoS0, encodeString(""), []byte{3, 0x23, 0, 1}), 0x82},
	"alias too high":                  {encodePacket(publishQoS0, encodeString("t"), []byte{3, 0x23}, encodeUint16(maxTopicAliases+1)), 0x94},
	"short PUBREL":                    {encodePacket(0x62, []byte{1}), 0x81},
	"second CONNECT":                  {(&rawMQTTClient{protocolVersion: 5}).encodeConnect("", 60), 0x82},
}

func TestSession_InvalidPacketClosesOnlyItsConnection(t *testing.T) {
	r := newFixture(t)
	other := r.connectDevice("b", 5)
	for name, c := range invalidPackets {
		t.Log(name)
		w := r.connectDevice("a", 5)
		w.send(c.bytes)
		w.expectDisconnect(c.code)
	}
	early := r.dialMQTT(newDeviceTLSConfig("a"), 4)
	early.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), "before CONNECT")
	early.expectDisconnect(0)

	other.expectNoPendingPackets()
	if taken := r.listSubmittedMessages(); len(taken) > 0 {
		t.Errorf("took %v", taken)
	}
}

func TestSession_OversizedPacketIsReportedOnErrorsTopic(t *testing.T) {
	r := newFixture(t)
	w := r.connectDevice("a", 4)
	w.sendSubscribe("devices/a/errors")
	w.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), strings.Repeat("x", maxPacketBytes))
	if got := w.expectPublishOnTopic("devices/a/errors"); !strings.Contains(string(got), "at most 1 MiB") {
		t.Errorf("the errors topic has %s", got)
	}
	w.expectDisconnect(0)
}

func TestConnect_RejectsUnknownProtocolVersion(t *testing.T) {
	w := newFixture(t).dialMQTT(newDeviceTLSConfig("a"), 4)
	w.send(encodePacket(0x10, encodeString("MQTT"), []byte{6, 2}, encodeUint16(60), encodeString("")))
	w.expectPackets(encodePacket(0x20, []byte{0, 1}))
	w.expectDisconnect(0)
}

func TestTimeouts_CloseIdleConnectionAtEveryStage(t *testing.T) {
	const shortTimeout = 20 * time.Millisecond
	t.Run("before TLS", func(t *testing.T) {
		r := newFixture(t, func(h *Hub) { h.limits.connectTimeout = shortTimeout })
		waitUntilClosed(t, must.Get(net.Dial("tcp", r.getMQTTAddress())))
		waitUntilClosed(t, must.Get(net.Dial("tcp", r.hub.cfg.HTTPSListener.Addr().String())))
		r.waitForRejectionCount("timeout", 2)
	})
	t.Run("within TLS", func(t *testing.T) {
		r := newFixture(t, func(h *Hub) { h.limits.handshakeTimeout = shortTimeout })
		conn := must.Get(net.Dial("tcp", r.getMQTTAddress()))
		must.Get(conn.Write([]byte{22, 3, 1}))
		waitUntilClosed(t, conn)
	})
	t.Run("before CONNECT", func(t *testing.T) {
		r := newFixture(t)
		r.dialMQTT(newDeviceTLSConfig("a"), 4)
		testenv.WaitUntil(t, "it to be listed", func() bool { return len(r.waitForIdleSessions("a")) == 1 })
		if why := r.waitForIdleSessions("a")[0].checkTimeouts(getUptime() + r.hub.limits.connectTimeout + time.Second); why != errIdleTimeout {
			t.Errorf("got %v", why)
		}
	})
	t.Run("within a packet", func(t *testing.T) {
		r := newFixture(t, func(h *Hub) { h.limits.partialReadTimeout = shortTimeout })
		w := r.connectDevice("a", 5)
		s := r.waitForIdleSessions("a")[0]
		w.send(w.encodePublish(publishQoS1, 1, formatReadingsTopic("a"), "cut short")[:25])
		r.recheckConnectionsUntil(s.isClosing)
		w.expectDisconnect(0x81)
		if len(r.listSubmittedMessages()) > 0 {
			t.Error("the fragment was taken")
		}
	})
	t.Run("with a keepalive of zero", func(t *testing.T) {
		r := newFixture(t, useShortCheckInterval, func(h *Hub) { h.limits.defaultKeepalive = shortTimeout })
		r.dialMQTT(newDeviceTLSConfig("a"), 5).sendConnect("", 0).expectDisconnect(0x8d)
	})
}

func TestKeepalive_ExpiresAfterOneAndAHalfIntervals(t *testing.T) {
	r := newFixture(t)
	for _, seconds := range []int{10, 43691, 65535} {
		device, keepalive := fmt.Sprint("d", seconds), time.Duration(seconds)*time.Second
		r.dialMQTT(newDeviceTLSConfig(device), 4).sendConnect("", seconds)
		s := r.waitForIdleSessions(device)[0]
		since := s.getReaderWaitStartUptime()
		if early, late := s.checkTimeouts(since+keepalive*14/10), s.checkTimeouts(since+keepalive*16/10); early != nil || late != errIdleTimeout {
			t.Errorf("a keepalive of %d s gives %v, then %v", seconds, early, late)
		}
	}
}

func TestAcceptor_EvictsStalledHandshakes(t *testing.T) {
	r := newFixture(t, func(h *Hub) {
		h.limits.maxUnauthenticatedSockets = 40
		h.limits.evictionGracePeriod = 0
	})
	var idleConns []net.Conn
	for i := range 100 {
		conn := must.Get(net.Dial("tcp", r.getMQTTAddress()))
		defer conn.Close()
		must.Get(conn.Write([]byte{22, 3, 1, 1, 0, 1}[:i%2*6])) // the start of a ClientHello, or nothing
		idleConns = append(idleConns, conn)
	}
	r.connectDevice("a", 4).expectNoPendingPackets()
	for _, conn := range idleConns[:60] {
		waitUntilClosed(t, conn)
	}
}

func TestHandshake_EnforcesSizeLimit(t *testing.T) {
	r := newFixture(t)
	config := newDeviceTLSConfig("a")
	for cert := &config.Certificates[0]; len(cert.Certificate) < 400; {
		cert.Certificate = append(cert.Certificate, testCA.Certificate[0])
	}
	if conn, err := tls.Dial("tcp", r.getMQTTAddress(), config); err == nil {
		waitUntilClosed(t, conn)
	}
	r.waitForRejectionCount("handshake", 1)
}

func TestAcceptor_AcceptsBurstAboveUnauthenticatedLimit(t *testing.T) {
	r := newFixture(t, func(h *Hub) {
		h.limits.maxUnauthenticatedSockets = 50
		h.limits.evictionGracePeriod = time.Hour
	})
	var clients sync.WaitGroup
	for i := range 200 {
		clients.Go(func() {
			conn, err := tls.Dial("tcp", r.getMQTTAddress(), newDeviceTLSConfig(fmt.Sprint("d", i)))
			if err == nil {
				defer conn.Close()
				_, _ = conn.Write((&rawMQTTClient{protocolVersion: 4}).encodeConnect("", 600))
				_, err = io.ReadFull(conn, make([]byte, 4))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
}

type failingListener struct {
	net.Listener
	remainingFailures int
}

func (l *failingListener) Accept() (net.Conn, error) {
	l.remainingFailures--
	if l.remainingFailures >= 0 {
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestAcceptor_RetriesAfterAcceptErrors(t *testing.T) {
	r := newFixture(t, func(h *Hub) { h.cfg.MQTTListener = &failingListener{h.cfg.MQTTListener, 3} })
	r.connectDevice("a", 4).expectNoPendingPackets()
}

func TestBufferPool_StalledMessagesBlockOnlyTheirSender(t *testing.T) {
	r := newFixture(t)
	for range maxTotalBufferBytes/maxPacketBytes + 1 {
		r.connectDevice("a", 4).send([]byte{publishQoS1, 0x80, 0x80, 0x80, 0x02}) // a header that declares a 4 MiB packet
	}
	w := r.connectDevice("b", 4)
	w.sendPublish(publishQoS1, 1, formatReadingsTopic("b"), strings.Repeat("x", ingest.MaxPayloadBytes))
	w.expectPackets(encodePuback(1))
}

func TestLog_NeverContainsPayloads(t *testing.T) {
	const secret = "bad secret"
	r := newFixture(t, func(h *Hub) { h.warningLogLimiter.Every = 1 })
	for _, bytes := range [][]byte{
		encodePacket(publishQoS0, encodeString("devices/secret/readings"), []byte{0}, []byte(secret)),
		encodePacket(publishQoS0, encodeString("secret/#"), []byte{0}, []byte(secret)),
		encodePacket(0x82, encodeUint16(1), []byte{0}, encodeString(secret)),
		encodePacket(0x10, []byte(secret)),
	} {
		w := r.connectDevice("a", 5)
		w.send(bytes, encodePacket(0xe0))
		waitUntilClosed(t, w)
	}
	for _, protocol := range []string{"h2", "http/1.1"} {
		config := newDeviceTLSConfig("a")
		config.NextProtos = []string{protocol}
		conn := must.Get(tls.Dial("tcp", r.hub.cfg.HTTPSListener.Addr().String(), config))
		must.Get(conn.Write([]byte(strings.Repeat(secret+"\r\n", 5))))
		waitUntilClosed(t, conn)
	}
	r.stopHub()
	receiveOrFail(t, r.hubStopped)

	log := r.log.String()
	if !strings.Contains(log, "turned a device away") || strings.Contains(log, "secret") || strings.Contains(log, "115 101 99") {
		t.Errorf("the log is:\n%s", log)
	}
}

func FuzzSession_NeverAttributesMessageToOtherDevice(f *testing.F) {
	for _, c := range invalidPackets {
		f.Add(true, c.bytes)
	}
	f.Add(false, append((&rawMQTTClient{protocolVersion: 4}).encodePublish(publishQoS2, 1, formatReadingsTopic("a"), "bad"), encodePubrel(1)...))
	f.Add(false, encodePacket(0x82, encodeUint16(1), encodeString("devices/a/#"), []byte{1}))
	config := newDeviceTLSConfig("a")
	f.Fuzz(func(t *testing.T, useMQTT5 bool, input []byte) {
		r := newFixture(t)
		w := r.dialMQTT(config, map[bool]byte{false: 4, true: 5}[useMQTT5]).sendConnect("", 600)
		_, _ = w.Write(input) // the hub may disconnect first
		_ = w.CloseWrite()
		waitUntilClosed(t, w)
		for _, m := range r.listSubmittedMessages() {
			if m.Device != "a" {
				t.Errorf("took a message from %q", m.Device)
			}
		}
	})
}
