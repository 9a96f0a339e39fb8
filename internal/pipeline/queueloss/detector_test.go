package queueloss

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func newSequencedEnvelope(bridgeID string, previouslySentCount int64, readingCount int) envelope.Envelope {
	return envelope.Envelope{BridgeID: bridgeID, PreviouslySentReadingCount: previouslySentCount, Readings: slices.Repeat([]vitals.Reading{{ReceivedAt: vitals.Now()}}, readingCount)}
}

func recordMessageReceipts(t *testing.T, db store.RecordStore, messages ...envelope.Envelope) {
	must.NoError(t, NewReceiptRecorder(db).RecordBatch(t.Context(), messages))
}

// countLostReadings calls CheckForLoss twice, which counts every missing sequence number, and
// returns the total.
func countLostReadings(t *testing.T, detector *Detector) int64 {
	return must.Get(detector.CheckForLoss(t.Context())) + must.Get(detector.CheckForLoss(t.Context()))
}

func TestDetector_CountsExactlyTheDroppedReadings(t *testing.T) {
	for seed := range uint64(8) {
		db := storetest.OpenSQLite(t)
		must.NoError(t, InitializeSettings(t.Context(), db))
		random := rand.New(rand.NewPCG(seed, 0))
		recorders := make([]*ReceiptRecorder, 1+random.IntN(4))
		detectors := make([]*Detector, len(recorders))
		var inFlight []envelope.Envelope
		deliver := func(index int) {
			must.NoError(t, recorders[random.IntN(len(recorders))].RecordBatch(t.Context(), inFlight[index:index+1]))
			if isRedelivered := random.IntN(5) == 0; !isRedelivered {
				inFlight = slices.Delete(inFlight, index, index+1)
			}
		}
		flush := func(context.Context) (bool, error) {
			for len(inFlight) > 0 {
				deliver(random.IntN(len(inFlight)))
			}
			return true, nil
		}
		for i := range recorders {
			recorders[i] = NewReceiptRecorder(db)
			detectors[i] = NewDetector(db, flush)
		}

		dropsMessages := seed%2 == 1
		sentCounts := map[string]int64{}
		var droppedCount, lostCount int64
		for range 60 {
			bridge := fmt.Sprint("bridge-", random.IntN(3))
			message := newSequencedEnvelope(bridge, sentCounts[bridge], random.IntN(4))
			sentCounts[bridge] += int64(len(message.Readings))
			if dropsMessages && random.IntN(6) == 0 {
				droppedCount += int64(len(message.Readings))
			} else {
				inFlight = append(inFlight, message)
			}
			if len(inFlight) > 0 && random.IntN(3) > 0 {
				deliver(random.IntN(len(inFlight)))
			}
			if random.IntN(4) == 0 {
				lostCount += must.Get(detectors[random.IntN(len(detectors))].CheckForLoss(t.Context()))
			}
		}
		for bridge, sent := range sentCounts {
			inFlight = append(inFlight, newSequencedEnvelope(bridge, sent, 0))
		}
		must.Get(flush(t.Context()))
		for _, detector := range detectors {
			lostCount += countLostReadings(t, detector)
		}
		if lostCount != droppedCount {
			t.Errorf("seed %d: counted %d lost readings, expected %d", seed, lostCount, droppedCount)
		}
		must.Equal(t, len(must.Get(receiptCollection.List(t.Context(), db, "", 0)).Items), 0)
	}
}

func TestDetector_CountsNothingUntilAFlushSucceeds(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		must.NoError(t, InitializeSettings(t.Context(), db))
		flushErr := errors.New("a writer is frozen")
		detector := NewDetector(db, func(context.Context) (bool, error) { return true, flushErr })
		recordMessageReceipts(t, db, newSequencedEnvelope("a", 40, 10))
		must.Equal(t, must.Get(detector.CheckForLoss(t.Context())), 0)
		if lostCount, err := detector.CheckForLoss(t.Context()); lostCount != 0 || err == nil || !strings.Contains(err.Error(), "40 acknowledged") {
			t.Errorf("got %d, %v; expected an error that gives the missing count", lostCount, err)
		}
		flushErr = nil
		must.Equal(t, countLostReadings(t, detector), 40)
		must.Equal(t, countLostReadings(t, detector), 0)
	})
}

func TestDetector_IgnoresReadingsStoredWithoutReceiptsBeforeAnUpgrade(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		db := storetest.OpenSQLite(t)
		must.NoError(t, db.Commit(t.Context(), []store.Record{{Collection: "patients", ID: "p", Body: []byte("{}")}}))
		must.NoError(t, InitializeSettings(t.Context(), db))
		allRecording := false
		detector := NewDetector(db, func(context.Context) (bool, error) { return allRecording, nil })
		parked := newSequencedEnvelope("stopped", 500, 1)

		for sent := int64(100); sent <= 300; sent += 100 {
			recordMessageReceipts(t, db, newSequencedEnvelope("a", sent, 10))
			must.Equal(t, countLostReadings(t, detector), 0)
			time.Sleep(detectionEnableDelay)
			allRecording = sent >= 200
		}
		must.Equal(t, countLostReadings(t, detector), 0)
		recordMessageReceipts(t, db, parked)
		must.Equal(t, countLostReadings(t, detector), 0)

		recordMessageReceipts(t, db, newSequencedEnvelope("a", 317, 1))
		must.Equal(t, countLostReadings(t, detector), 7)
	})
}
