package hub

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func forEachMQTTVersion(t *testing.T, test func(t *testing.T, version byte)) {
	t.Run("3.1.1", func(t *testing.T) { test(t, 4) })
	t.Run("5", func(t *testing.T) { test(t, 5) })
}

func simulateQueueOutage(r *hubFixture) *hubFixture {
	r.withLock(func() { r.isQueueDown = true })
	return r
}

func TestAckQueue_SendsInOrderOnceDurable(t *testing.T) {
	forEachMQTTVersion(t, func(t *testing.T, version byte) {
		r := simulateQueueOutage(newFixture(t))
		w := r.connectDevice("a", version)
		w.sendPublish(publishQoS1, 9, formatReadingsTopic("a"), "1")
		w.sendPublish(publishQoS2, 3, formatReadingsTopic("a"), "2")
		w.sendPublish(publishQoS1, 7, formatReadingsTopic("a"), "3")
		w.expectNoPendingPackets() // also shows that pings are answered meanwhile
		r.markOldestMessagesDurable(1)
		w.expectPackets(encodePuback(9))
		w.expectNoPendingPackets()
		r.markOldestMessagesDurable(2)
		w.expectPackets(encodePubrec(3), encodePuback(7))
	})
}

func TestAckQueue_CoalescesReadyAcksIntoOneWrite(t *testing.T) {
	r := simulateQueueOutage(newFixture(t))
	w := r.connectDevice("a", 4)
	for id := 1; id <= 32; id++ {
		w.sendPublish(publishQoS1, id, formatReadingsTopic("a"), "x")
	}
	w.expectNoPendingPackets()
	out := &r.waitForIdleSessions("a")[0].outputBuffer
	out.writeMu.Lock() // blocks the first write until all 32 messages are durable
	r.markOldestMessagesDurable(32)
	out.writeMu.Unlock()
	n := must.Get(w.Read(make([]byte, 1000)))
	if n < 32*4 {
		n += must.Get(w.Read(make([]byte, 1000)))
	}
	if n != 32*4 {
		t.Errorf("the first two TLS records held %d bytes", n)
	}
}

func TestPublish_NonDurableMessageDisconnectsWithoutAck(t *testing.T) {
	for name, fail := range map[string]func(*fakeBackend){
		"never confirmed": func(w *fakeBackend) { w.isQueueDown = true },
		"never taken":     func(w *fakeBackend) { w.isQueueFull = true },
	} {
		t.Run(name, func(t *testing.T) {
			forEachMQTTVersion(t, func(t *testing.T, version byte) {
				r := newFixture(t, func(h *Hub) { h.limits.mqttDurabilityTimeout = 20 * time.Millisecond })
				r.withLock(func() { fail(r.fakeBackend) })
				w := r.connectDevice("a", version)
				s := r.waitForIdleSessions("a")[0]
				w.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), "bad") // a rejected message must also be durable before its ack
				r.recheckConnectionsUntil(s.isClosing)
				w.expectDisconnect(0x89)
				r.waitForRejectionCount("not_durable", 1)
			})
		})
	}
}

func TestAckQueue_NeverSendsAckOnLaterConnection(t *testing.T) {
	r := simulateQueueOutage(newFixture(t))
	old := r.dialMQTT(newDeviceTLSConfig("a"), 5).sendConnect("same", 600)
	old.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), "first")
	r.waitForSubmittedMessageCount(1)
	w := r.dialMQTT(newDeviceTLSConfig("a"), 5).sendConnect("same", 600)
	old.expectDisconnect(0x8e)
	w.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), "second")
	r.waitForSubmittedMessageCount(2)
	r.markOldestMessagesDurable(1)
	w.expectNoPendingPackets()
	r.markOldestMessagesDurable(1)
	w.expectPackets(encodePuback(1))
}

func TestPublish_QoS2DeduplicatesResendAndAcceptsReusedID(t *testing.T) {
	forEachMQTTVersion(t, func(t *testing.T, version byte) {
		r := simulateQueueOutage(newFixture(t))
		w := r.connectDevice("a", version)
		w.sendPublish(publishQoS2, 1, formatReadingsTopic("a"), "first")
		w.sendPublish(publishQoS2|dupFlag, 1, formatReadingsTopic("a"), "first")
		w.send(encodePubrel(1)) // sent before PUBREC, so its PUBCOMP must wait too
		w.expectNoPendingPackets()
		r.markOldestMessagesDurable(1)
		w.expectPackets(encodePubrec(1), encodePubrec(1), encodePubcomp(1))

		r.withLock(func() { r.isQueueDown = false })
		w.sendPublish(publishQoS2|dupFlag, 1, formatReadingsTopic("a"), "second")
		w.send(encodePubrel(50)) // a packet id from an earlier connection
		w.expectPackets(encodePubrec(1), encodePubcomp(50))
		if n := len(r.listSubmittedMessages()); n != 2 {
			t.Errorf("%d messages submitted, expected 2", n)
		}
	})
}

func TestPublish_QoS2RejectionFreesPacketID(t *testing.T) {
	r := newFixture(t)
	w := r.connectDevice("a", 5)
	w.sendPublish(publishQoS2, 1, formatReadingsTopic("a"), "bad")
	if first, body := w.readPacket(); first != 0x50 || body[2] != 0x99 {
		t.Fatalf("got %x %q", first, body)
	}
	w.sendPublish(publishQoS2|dupFlag, 1, formatReadingsTopic("a"), "good")
	w.expectPackets(encodePubrec(1))
	r.waitForSubmittedMessageCount(2)
}

func TestPublish_ErrorsArePublishedBeforeAck(t *testing.T) {
	forEachMQTTVersion(t, func(t *testing.T, version byte) {
		w := newFixture(t).connectDevice("a", version)
		w.sendSubscribe("devices/a/errors")
		for _, c := range []struct {
			payload, reason            string
			readings, refusals, doubts int
		}{
			{"bad\x00\xff", "cannot read bad\ufffd\ufffd", 0, 1, 0},
			{"part", "an entry has no time", 1, 2, 0},
			{"odd", "out of range", 1, 0, 1},
			{strings.Repeat("x", ingest.MaxPayloadBytes+1), "too large", 0, 1, 0},
		} {
			w.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), c.payload)
			var o messageResult
			if err := json.Unmarshal(w.expectPublishOnTopic("devices/a/errors"), &o); err != nil {
				t.Fatal(err)
			}
			if o.FirstReason != c.reason || o.ReadingCount != c.readings || len(o.RejectReasons) != c.refusals || len(o.DoubtReasons) != c.doubts || o.Topic != formatReadingsTopic("a") {
				t.Errorf("got %+v for %q", o, c.reason)
			}
			if version == 5 && c.readings == 0 {
				w.expectPackets(encodePacket(0x40, encodeUint16(1), []byte{0x99, byte(3 + len(c.reason)), 0x1f}, encodeString(c.reason)))
			} else {
				w.expectPackets(encodePuback(1))
			}
		}
	})
}

func TestRejectionAck_RespectsClientMaxPacketSize(t *testing.T) {
	r := newFixture(t)
	w := r.dialMQTT(newDeviceTLSConfig("a"), 5)
	w.send(encodePacket(0x10, encodeString("MQTT"), []byte{5, 2, 0, 0, 5, 0x27, 0, 0, 0, 64}, encodeString("id")))
	w.expectConnack()
	for n := range 70 {
		w.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), "bad"+strings.Repeat("x", n))
		if first, body := w.readPacket(); first != 0x40 || body[2] != 0x99 || len(body)+2 > 64 {
			t.Fatalf("got %x %q", first, body)
		}
	}
}

func TestAckQueue_AppliesBackpressureAtPendingLimits(t *testing.T) {
	for name, c := range map[string]struct{ size, bound int }{
		"count": {1, maxPendingAcks + 1},
		"bytes": {ingest.MaxPayloadBytes, maxUnackedPayloadBytes/ingest.MaxPayloadBytes + 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := simulateQueueOutage(newFixture(t))
			w := r.connectDevice("a", 4)
			var all []byte
			for i := range c.bound {
				all = append(all, w.encodePublish(publishQoS1, i+1, formatReadingsTopic("a"), strings.Repeat("x", c.size))...)
			}
			w.send(all, encodePacket(0xc0))
			r.waitForSubmittedMessageCount(c.bound)
			r.connectDevice("b", 4).expectNoPendingPackets()
			r.markOldestMessagesDurable(1)
			w.expectPackets(encodePuback(1), encodePacket(0xd0)) // the ping was not read until the backpressure ended
		})
	}
}

func TestSession_SlowSubscriberIsDisconnectedInIsolation(t *testing.T) {
	r := newFixture(t, func(h *Hub) { h.limits.closeLingerTimeout = time.Millisecond })
	slowReader, w := r.connectDevice("a", 4), r.connectDevice("a", 4)
	_ = slowReader.NetConn().(*net.TCPConn).SetReadBuffer(1024)
	slowReader.sendSubscribe("devices/a/config")

	filler := strings.Repeat("x", 256<<10)
	for i := 0; ; i++ {
		var cut bool
		r.withLock(func() {
			r.configByDevice["a"], cut = fmt.Sprint(i, filler), slices.Contains(r.rejections, "a: "+errPeerNotReading.message)
		})
		if cut {
			break
		} else if i == 5000 {
			t.Fatal("the slow subscriber was never disconnected")
		}
		r.hub.broker.refreshDeviceConfig("a")
		w.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), "x")
		w.expectPackets(encodePuback(1))
	}
}

func TestAckScheduler_BlockedPeerDoesNotDelayOthers(t *testing.T) {
	r := newFixture(t)
	slowReader := r.connectDevice("a", 5)
	s := r.waitForIdleSessions("a")[0]
	_ = s.socket.Conn.(*net.TCPConn).SetWriteBuffer(1024)
	flood := bytes.Repeat(slowReader.encodePublish(publishQoS1, 1, formatReadingsTopic("a"), "bad"+strings.Repeat("x", 400)), 10_000)
	go slowReader.Write(flood) //nolint:errcheck // it ends with the connection
	testenv.WaitUntil(t, "the hub's write to block", func() bool { return s.outputBuffer.isWriteBlocked(getUptime(), 100*time.Millisecond) })

	w := r.connectDevice("b", 4)
	w.sendPublish(publishQoS1, 1, formatReadingsTopic("b"), "x")
	w.expectPackets(encodePuback(1))
	testenv.WaitUntil(t, "it to be due to be cut off", func() bool {
		return s.checkTimeouts(getUptime()+2*r.hub.limits.mqttDurabilityTimeout) == errPeerNotReading
	})
}

func TestDrain_AcknowledgesSubmittedMessagesAndRejectsNew(t *testing.T) {
	forEachMQTTVersion(t, func(t *testing.T, version byte) {
		r := simulateQueueOutage(newFixture(t, func(h *Hub) { h.limits.shutdownDrainTimeout = time.Hour }))
		silent := must.Get(net.Dial("tcp", r.getMQTTAddress()))
		w, idle := r.connectDevice("a", version), r.connectDevice("b", version)
		w.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), "before")
		r.waitForSubmittedMessageCount(1)

		r.stopHub()
		idle.expectDisconnect(0x8b)
		waitUntilClosed(t, silent)
		if r.hub.Ready() == nil {
			t.Error("still ready")
		}
		r.hub.drainAllSessions() // returns once the hub's own call has reached every session
		w.sendPublish(publishQoS1, 2, formatReadingsTopic("a"), "after")
		r.markOldestMessagesDurable(1)
		w.expectPackets(encodePuback(1))
		w.expectDisconnect(0x8b)
		receiveOrFail(t, r.hubStopped)
		if taken := r.listSubmittedMessages(); len(taken) != 1 || !bytes.Equal(taken[0].Payload, []byte("before")) {
			t.Errorf("took %v", taken)
		}
	})
}

func TestDrain_TimesOutDuringQueueOutage(t *testing.T) {
	r := simulateQueueOutage(newFixture(t, func(h *Hub) {
		h.limits.shutdownDrainTimeout = 10 * time.Millisecond
		h.limits.closeLingerTimeout = 10 * time.Millisecond
	}))
	w := r.connectDevice("a", 4)
	w.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), "x")
	r.waitForSubmittedMessageCount(1)
	r.stopHub()
	receiveOrFail(t, r.hubStopped)
	w.expectDisconnect(0)
}
