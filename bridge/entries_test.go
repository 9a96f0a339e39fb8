package bridge

import (
	"testing"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
)

func TestFairQueue_EntriesShareBatchWithAllTheirReadings(t *testing.T) {
	const readingCount = 10_000 // several times targetBatchBytes
	pending := newFairQueue()
	pending.addUnlessClosed(&connectionQueue{}, &pendingMessage{readings: make([]vitals.Reading, readingCount), storeEntries: []envelope.Entry{{Kind: "hold"}}})
	if first, _ := pending.takeBatch(); len(first.Readings) != readingCount || len(first.storeEntries) != 1 {
		t.Errorf("the first batch has %d readings and %d entries", len(first.Readings), len(first.storeEntries))
	}
}
