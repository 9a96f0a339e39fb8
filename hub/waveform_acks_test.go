package hub

import (
	"testing"

	"github.com/wardwire/wardwire/test/testenv"
)

const testWaveformsTopic = "devices/bed-1/waveforms"

// newStalledWaveformFixture returns a hub on which readings become durable and waveforms do not.
func newStalledWaveformFixture(t *testing.T) *hubFixture {
	r := newFixture(t, useShortCheckInterval, func(h *Hub) { h.limits.waveformAckTimeout = 0 })
	r.withLock(func() { r.isWaveformQueueDown = true })
	return r
}

func TestWaveformAcks_MQTT5RefusesAStalledMessageAndAcksTheReadingBehindIt(t *testing.T) {
	r := newStalledWaveformFixture(t)
	client := r.connectDevice("bed-1", 5)
	client.sendPublish(publishQoS1, 1, testWaveformsTopic, "samples")
	client.sendPublish(publishQoS1, 2, formatReadingsTopic("bed-1"), "reading")
	const quotaExceeded = 0x97
	if header, body := client.readPacket(); header != 0x40 || len(body) < 3 || body[1] != 1 || body[2] != quotaExceeded {
		t.Fatalf("got %x %q, expected a PUBACK of packet 1 with Quota Exceeded", header, body)
	}
	client.expectPackets(encodePuback(2))
}

func TestWaveformAcks_MQTT3WaitsUntilDurableAndKeepsOrder(t *testing.T) {
	r := newStalledWaveformFixture(t)
	client := r.connectDevice("bed-1", 4)
	client.sendPublish(publishQoS1, 1, testWaveformsTopic, "samples")
	client.sendPublish(publishQoS1, 2, formatReadingsTopic("bed-1"), "reading")
	r.waitForSubmittedMessageCount(2)
	client.expectNoPendingPackets()
	r.markOldestMessagesDurable(1)
	client.expectPackets(encodePuback(1), encodePuback(2))
}

func TestWaveformAcks_MQTT3KeepsReadingPastThePendingLimitAndClosesOnRecovery(t *testing.T) {
	r := newStalledWaveformFixture(t)
	client := r.connectDevice("bed-1", 4)
	client.sendPublish(publishQoS1, 1, testWaveformsTopic, "samples")
	const messageCount = 2 * maxPendingAcks
	for packetID := 2; packetID <= messageCount; packetID++ {
		client.sendPublish(publishQoS1, packetID, formatReadingsTopic("bed-1"), "reading")
	}
	testenv.WaitUntil(t, "every reading to be submitted", func() bool { return len(r.listSubmittedMessages()) == messageCount })
	client.expectNoPendingPackets()
	r.markOldestMessagesDurable(1)
	for packetID := 1; packetID <= maxPendingAcks+1; packetID++ {
		client.expectPackets(encodePuback(packetID))
	}
	client.expectDisconnect(0)
}

func TestWaveformAcks_MQTT3ConnectionWithReadingsClosesAtOnceIfAMessageIsNotAccepted(t *testing.T) {
	r := newStalledWaveformFixture(t)
	r.withLock(func() { r.isWaveformBufferFull = true })
	client := r.connectDevice("bed-1", 4)
	client.sendPublish(publishQoS1, 1, formatReadingsTopic("bed-1"), "reading")
	client.expectPackets(encodePuback(1))
	client.sendPublish(publishQoS1, 2, testWaveformsTopic, "samples")
	client.expectDisconnect(0)
}

func TestWaveformAcks_OnlyASharedMQTT3ConnectionMayBlockReadings(t *testing.T) {
	r := newFixture(t)
	for i, test := range []struct {
		version, headerByte byte
		clientID            string
		expected            bool
	}{{4, publishQoS1, "a", true}, {4, publishQoS1, "b-waveforms", false}, {4, publishQoS0, "c", false}, {5, publishQoS1, "d", false}} {
		r.dialMQTT(newDeviceTLSConfig("bed-1"), test.version).sendConnect(test.clientID, 600).sendPublish(test.headerByte, 1, testWaveformsTopic, "samples")
		r.waitForSubmittedMessageCount(i + 1)
		if actual := r.listSubmittedMessages()[i].MayBlockReadings; actual != test.expected {
			t.Errorf("client %q: MayBlockReadings is %v, expected %v", test.clientID, actual, test.expected)
		}
	}
}
