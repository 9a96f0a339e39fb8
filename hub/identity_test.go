package hub

import (
	"crypto/tls"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/testenv"
)

// assertHandshakeRejected fails the test unless the TLS handshake rejects the client's certificate.
func (r *hubFixture) assertHandshakeRejected(config *tls.Config) {
	r.Helper()
	conn, err := tls.Dial("tcp", r.getMQTTAddress(), config)
	if err == nil { // in TLS 1.3 the client finishes first
		defer conn.Close()
		_, _ = conn.Write((&rawMQTTClient{protocolVersion: 4}).encodeConnect("", 60))
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if err == nil || !strings.Contains(err.Error(), "bad certificate") {
		r.Fatalf("got %v, expected a refusal of the certificate", err)
	}
}

func TestHandshake_RejectsInvalidCertificates(t *testing.T) {
	forEachTLSVersion(t, func(t *testing.T, config *tls.Config) {
		r := newFixture(t)
		r.withLock(func() { r.certErrorsByDevice["a"] = "expired" })
		r.assertHandshakeRejected(config)
		r.waitForRejection("a", "expired")
		config.Certificates = []tls.Certificate{*issueCertificate("b", issueCertificate("authority", nil))}
		r.assertHandshakeRejected(config)
		config.Certificates = nil
		r.assertHandshakeRejected(config)
		r.waitForRejectionCount("certificate", 3)
	})
}

func TestRevocation_ClosesConnectionsAndBlocksResumption(t *testing.T) {
	forEachTLSVersion(t, func(t *testing.T, config *tls.Config) {
		r := newFixture(t)
		config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		first := r.dialMQTT(config, 4).sendConnect("", 600)
		resumed := r.dialMQTT(config, 5).sendConnect("", 600)
		if !resumed.ConnectionState().DidResume {
			t.Fatal("the session was not resumed")
		}
		other := r.connectDevice("b", 5)

		r.withLock(func() { r.certErrorsByDevice["a"] = "revoked" })
		r.hub.NotifyDeviceChanged("a")
		first.expectDisconnect(0)
		resumed.expectDisconnect(0x87)
		r.waitForRejection("a", "revoked")
		config.Certificates = nil // so that only session resumption could authenticate it
		r.withLock(func() { r.rejections = nil })
		r.assertHandshakeRejected(config)
		r.waitForRejection("a", "revoked")
		other.expectNoPendingPackets()
	})
}

func TestPeriodicCheck_ClosesConnectionWithExpiredCertificate(t *testing.T) {
	r := newFixture(t, useShortCheckInterval)
	w := r.connectDevice("a", 5)
	r.withLock(func() { r.certErrorsByDevice["a"] = "expired" })
	w.expectDisconnect(0x87)
}

func TestClientID_IsScopedToDevice(t *testing.T) {
	r := newFixture(t)
	a := r.dialMQTT(newDeviceTLSConfig("a"), 5).sendConnect("monitor", 600)
	a.sendSubscribe("devices/a/errors")
	unnamed := r.connectDevice("a", 4)
	b := r.dialMQTT(newDeviceTLSConfig("b"), 5).sendConnect("monitor", 600)

	r.connectDevice("a", 4).sendPublish(publishQoS0, 0, formatReadingsTopic("a"), "bad")
	a.expectPublishOnTopic("devices/a/errors")
	b.expectNoPendingPackets()
	unnamed.expectNoPendingPackets()
}

func TestRegisterSession_EvictsLongestIdleSession(t *testing.T) {
	r := newFixture(t)
	config := newDeviceTLSConfig("a")
	busy, stale := r.dialMQTT(config, 5).sendConnect("", 600), r.dialMQTT(config, 5).sendConnect("", 600)
	r.waitForIdleSessions("a")
	for range maxSessionsPerDevice - 2 {
		r.dialMQTT(config, 5).sendConnect("", 600)
	}
	busy.expectNoPendingPackets()
	r.dialMQTT(config, 5).sendConnect("", 600).expectNoPendingPackets()
	stale.expectDisconnect(0x97)
	busy.expectNoPendingPackets()
}

func TestSubscribe_AllowsOnlyOwnTopics(t *testing.T) {
	forEachMQTTVersion(t, func(t *testing.T, version byte) {
		r := newFixture(t)
		w := r.connectDevice("a", version)
		for _, filter := range []string{
			"#", "+/+/+", "devices/#", "devices/+/errors", "devices/b/errors", "devices/b/#", "devices//config", "devices/a",
			"devices/a/readings", "devices/a/errors/#", "devices/a/../b/errors", "$SYS/#", "$share/g/devices/a/errors", "",
		} {
			if w.sendSubscribe(filter) {
				t.Errorf("%q was granted", filter)
			}
		}
		r.waitForRejection("a", errSubscriptionDenied.message)
		for _, filter := range []string{"devices/a/config", "devices/a/+", "devices/a/#"} {
			if !w.sendSubscribe(filter) {
				t.Fatalf("%q was refused", filter)
			}
			w.expectPublishOnTopic("devices/a/config")
		}
		w.expectNoPendingPackets()
	})
}

func TestPublish_NeverReachesSubscribers(t *testing.T) {
	r := newFixture(t)
	listener := r.connectDevice("a", 4)
	listener.sendSubscribe("devices/a/#")
	listener.expectPublishOnTopic("devices/a/config")

	b := r.dialMQTT(newDeviceTLSConfig("b"), 4)
	const retainedWill = 0x04 | 0x08 | 0x20
	b.send(encodePacket(0x10, encodeString("MQTT"), []byte{4, retainedWill}, encodeUint16(600), encodeString("b"), encodeString("devices/a/config"), encodeString("forged")))
	b.expectConnack()
	topics := []string{"devices/a/config", formatReadingsTopic("a"), "$SYS/broker/version"}
	for _, topic := range topics {
		b.sendPublish(publishQoS1|retainFlag, 1, topic, "forged")
		b.expectPackets(encodePuback(1))
	}
	b.NetConn().Close()
	r.waitForRejection("b", errUnauthorizedTopic.message)
	testenv.WaitUntil(t, "b to go", func() (ok bool) {
		r.withLock(func() { ok = r.connectionCountByDevice["b"] == 0 })
		return ok
	})
	listener.sendPublish(publishQoS1|retainFlag, 1, formatReadingsTopic("a"), "own")
	listener.expectPackets(encodePuback(1))
	listener.sendSubscribe("devices/a/#")
	if got := listener.expectPublishOnTopic("devices/a/config"); string(got) != "a:" {
		t.Errorf("config is %q", got)
	}
	listener.expectNoPendingPackets()

	submitted := r.listSubmittedMessages()
	if len(submitted) != len(topics)+1 {
		t.Fatalf("took %v", submitted)
	}
	for i, topic := range topics {
		if submitted[i].Device != "b" || submitted[i].Topic != topic {
			t.Errorf("took %+v", submitted[i])
		}
	}
}

func TestRefreshConfig_SendsOnlyChangedConfig(t *testing.T) {
	r := newFixture(t)
	r.withLock(func() { r.gatewayByDevice["a"], r.gatewayByDevice["b"] = "g", "g" })
	g := r.connectDevice("g", 5)
	expect := func(device, config string) {
		t.Helper()
		if got := g.expectPublishOnTopic("devices/" + device + "/config"); string(got) != device+":"+config {
			t.Fatalf("config is %q, expected %q", got, config)
		}
	}
	for _, device := range []string{"b", "a"} {
		g.sendSubscribe("devices/" + device + "/config")
		expect(device, "")
	}
	for i, changed := range []string{"b", "", "b", ""} {
		r.hub.NotifyDeviceChanged("a")
		r.withLock(func() { r.configByDevice["b"] = fmt.Sprint(i) })
		r.hub.NotifyDeviceChanged(changed)
		expect("b", fmt.Sprint(i))
	}
	g.expectNoPendingPackets()
}

func TestSubscription_GatewayReceivesNothingForUnassignedDevice(t *testing.T) {
	r := newFixture(t)
	r.withLock(func() { r.gatewayByDevice["a"] = "g" })
	g, a := r.connectDevice("g", 4), r.connectDevice("a", 4)
	for _, w := range []*rawMQTTClient{g, a} {
		w.sendSubscribe("devices/a/#")
		w.expectPublishOnTopic("devices/a/config")
	}

	r.withLock(func() {
		r.gatewayByDevice["a"] = "other"
		r.configByDevice["a"] = "new"
	})
	r.hub.NotifyDeviceChanged("a")
	a.expectPublishOnTopic("devices/a/config")
	a.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), "bad")
	a.expectPublishOnTopic("devices/a/errors")
	a.expectPackets(encodePuback(1))
	g.expectNoPendingPackets()

	r.withLock(func() { r.gatewayByDevice["a"] = "g" })
	r.hub.NotifyDeviceChanged("a")
	g.expectPublishOnTopic("devices/a/config")
}
