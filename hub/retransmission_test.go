package hub

import (
	"testing"

	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestPublish_DuplicateOfPendingMessageIsSkipped(t *testing.T) {
	forEachMQTTVersion(t, func(t *testing.T, version byte) {
		r := simulateQueueOutage(newFixture(t))
		w := r.connectDevice("a", version)
		w.sendPublish(publishQoS1, 1, formatReadingsTopic("a"), "72")
		for range 3 {
			w.sendPublish(publishQoS1|dupFlag, 1, formatReadingsTopic("a"), "72")
		}
		w.expectNoPendingPackets()
		must.Equal(t, len(r.listSubmittedMessages()), 1)
		r.markOldestMessagesDurable(1)
		w.expectPackets(encodePuback(1))
		w.expectNoPendingPackets() // a second PUBACK could acknowledge the id's next message

		// After its PUBACK, packet id 1 may be reused, so the same PUBLISH is submitted as a new
		// message [MQTT-4.3.2-5].
		w.sendPublish(publishQoS1|dupFlag, 1, formatReadingsTopic("a"), "72")
		r.waitForSubmittedMessageCount(2)
		// A PUBLISH that reuses an unacknowledged packet id with a different payload is submitted,
		// not dropped as a duplicate.
		w.sendPublish(publishQoS1|dupFlag, 1, formatReadingsTopic("a"), "80")
		w.sendPublish(publishQoS1|dupFlag, 1, formatReadingsTopic("a"), "81")
		r.waitForSubmittedMessageCount(4)
		r.markOldestMessagesDurable(3)
		w.expectPackets(encodePuback(1), encodePuback(1), encodePuback(1))
	})
}
