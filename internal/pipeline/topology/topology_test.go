package topology

import (
	"testing"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// A queue that an earlier release declared still exists after an upgrade, so this release must
// declare the queue with the same name and options.
func TestQueues_KeepTheirReleasedNamesAndOptions(t *testing.T) {
	for _, pair := range [][2]queue.Spec{
		{StoreQueue, {Name: "store"}},
		{MonitorQueue, {Name: "monitor", IsLossy: true, SingleActiveConsumer: true}},
		{ReplayedReadingsQueue, {Name: "monitor-replays", SingleActiveConsumer: true}},
		{MonitorJournalQueue, {Name: "monitor-journal", SingleActiveConsumer: true}},
		{NotifierQueue, {Name: "notifier", SingleActiveConsumer: true}},
		{ParkedQueue, {Name: "parked"}},
		{SearchIndexQueue, {Name: "search", SingleActiveConsumer: true}},
	} {
		if actual, expected := pair[0], pair[1]; actual != expected {
			t.Errorf("found %+v, expected %+v", actual, expected)
		}
	}
}
