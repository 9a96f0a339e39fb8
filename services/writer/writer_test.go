package writer

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func newEnvelopeEntryFromJSON(kind, body string) envelope.Entry {
	return envelope.Entry{Kind: kind, Body: json.RawMessage(body)}
}

// newBodyRecordingEntryHandler returns an EntryHandler that adds each entry body to savedBodies as
// a key, and returns store.ErrUnstorable for the body `{"bad":1}`.
func newBodyRecordingEntryHandler(savedBodies *sync.Map) EntryHandler {
	return func(_ context.Context, bodies []json.RawMessage) error {
		for _, body := range bodies {
			if string(body) == `{"bad":1}` {
				return store.ErrUnstorable
			}
			savedBodies.Store(string(body), true)
		}
		return nil
	}
}

func TestWriter_StoresDeduplicatedDataBeforeReportingWatermark(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		r, notes := newWriterFixture(t, db), &sync.Map{}
		r.entryHandlers = map[string]EntryHandler{"note": newBodyRecordingEntryHandler(notes)}
		ticks, err := r.broker.Listen(t.Context(), topology.StoredTickTopic)
		must.NoError(t, err)
		e := newEnvelope(newHeartRateReading("d", 1), newHeartRateReading("d", 2))
		e.Rejects = []vitals.Reject{{ID: "r", Device: "d", ReceivedAt: baseReadingTime, Reason: "bad", Payload: []byte{0, 0xff}}}
		e.Entries = []envelope.Entry{newEnvelopeEntryFromJSON("note", `{"n":1}`)}
		r.publishEnvelopes(e, e, envelope.Envelope{HeartbeatTickTime: baseReadingTime})

		w, stop := r.startWriter()
		must.Equal(t, string(qt.Receive(t, ticks)), baseReadingTime.String())
		must.Equal(t, r.countStoredReadings(), 2)
		usage, err := w.rejectedMessageStore.GetUsage(t.Context(), "d")
		must.NoError(t, err)
		must.Equal(t, usage.RejectCount, 1)
		_, kept := notes.Load(`{"n":1}`)
		must.Equal(t, kept, true)
		must.Equal(t, r.sumMetricSeries("wardwire_writer_readings_stored_total"), 4)
		must.NoError(t, w.Ready())

		stop()
		qt.WaitForQueueDepth(t, r.broker, topology.StoreQueue, 0)
		must.Equal(t, w.Ready(), errNotConsumingStoreQueue)
	})
}

func TestWriter_HoldsOneUnacknowledgedBatchDuringOutage(t *testing.T) {
	r := newWriterFixture(t, storetest.OpenSQLite(t))
	r.db.isDown.Store(true)
	ticks, err := r.broker.Listen(t.Context(), topology.StoredTickTopic)
	must.NoError(t, err)
	const total = maxBatchMessages + 10
	for i := range total {
		r.publishEnvelopes(envelope.Envelope{Readings: []vitals.Reading{newHeartRateReading("d", i)}, HeartbeatTickTime: baseReadingTime})
	}
	w, _ := r.startWriter()
	r.waitUntil("retries", func() bool { return r.db.outageErrorCount.Load() > 2 })
	r.waitUntil("the rest to be left queued", func() bool { return r.sumMetricSeries("wardwire_queue_depth") == 10 })
	must.Equal(t, r.broker.ackCount.Load(), 0)
	must.Equal(t, len(ticks), 0)
	must.Equal(t, errors.Is(w.Ready(), errStoreDown), true)
	must.Equal(t, r.sumMetricSeries("wardwire_writer_oldest_unstored_seconds") >= 1800, true)

	r.db.isDown.Store(false)
	r.waitUntil("every reading", func() bool { return r.countStoredReadings() == total })
	r.waitUntil("the age to clear", func() bool { return r.sumMetricSeries("wardwire_writer_oldest_unstored_seconds") == 0 })
	must.NoError(t, w.Ready())
	must.Equal(t, r.db.successfulInsertCount.Load() < total/10, true)
}

func TestWriter_DoesNotAckTickMessageDuringStoreOutage(t *testing.T) {
	r := newWriterFixture(t, storetest.OpenSQLite(t))
	r.db.isDown.Store(true)
	r.publishEnvelopes(envelope.Envelope{HeartbeatTickTime: baseReadingTime})
	w, _ := r.startWriter()
	r.waitUntil("unreadiness", func() bool { return errors.Is(w.Ready(), errStoreDown) })
	must.Equal(t, r.broker.ackCount.Load(), 0)
	r.db.isDown.Store(false)
}

func TestWriter_AcknowledgesOnlyAfterHandlerSucceeds(t *testing.T) {
	r, handlerResults := newWriterFixture(t, storetest.OpenSQLite(t)), make(chan error)
	r.entryHandlers = map[string]EntryHandler{"note": func(context.Context, []json.RawMessage) error { return <-handlerResults }}
	r.publishEnvelopes(envelope.Envelope{Entries: []envelope.Entry{newEnvelopeEntryFromJSON("note", `{}`)}})
	r.startWriter()
	handlerResults <- errStoreDown
	handlerResults <- errStoreDown
	must.Equal(t, r.broker.ackCount.Load(), 0)
	handlerResults <- nil
	r.waitUntil("the acknowledgement", func() bool { return r.broker.ackCount.Load() == 1 })
	qt.WaitForQueueDepth(t, r.broker, topology.ParkedQueue, 0)
}

func TestWriter_ResubscribesAfterConsumerLoss(t *testing.T) {
	r := newWriterFixture(t, storetest.OpenSQLite(t))
	r.db.isDown.Store(true)
	r.publishEnvelopes(newEnvelope(newHeartRateReading("d", 1)))
	_, stop := r.startWriter()
	r.waitUntil("a failed attempt to store the batch", func() bool { return r.db.outageErrorCount.Load() > 0 })
	must.NoError(t, r.broker.latestConsumer.Load().Close())
	r.db.isDown.Store(false)
	r.publishEnvelopes(newEnvelope(newHeartRateReading("d", 2)))
	r.waitUntil("both readings", func() bool { return r.countStoredReadings() == 2 })

	must.NoError(t, r.broker.latestConsumer.Load().Close())
	r.publishEnvelopes(newEnvelope(newHeartRateReading("d", 3)))
	r.waitUntil("the third", func() bool { return r.countStoredReadings() == 3 })
	stop()
	qt.WaitForQueueDepth(t, r.broker, topology.StoreQueue, 0)
}

func TestWriter_ParksOnlyUnstorableMessagesAndUnparks(t *testing.T) {
	r, notes := newWriterFixture(t, storetest.OpenSQLite(t)), &sync.Map{}
	r.entryHandlers = map[string]EntryHandler{"note": newBodyRecordingEntryHandler(notes)}
	poisoned := newEnvelope(newHeartRateReading("d", 2), newHeartRateReading("poison", 0), newHeartRateReading("d", 3))
	unknown := envelope.Envelope{Readings: []vitals.Reading{newHeartRateReading("d", 4)}, Entries: []envelope.Entry{newEnvelopeEntryFromJSON("novel", `{"n":2}`)}}
	badNote := envelope.Envelope{Entries: []envelope.Entry{newEnvelopeEntryFromJSON("note", `{"bad":1}`), newEnvelopeEntryFromJSON("note", `{"n":1}`)}}
	r.publishEnvelopes(newEnvelope(newHeartRateReading("d", 1)))
	qt.Publish(t, r.broker, topology.StoreQueue, "not an envelope")
	r.publishEnvelopes(poisoned, unknown, badNote, newEnvelope(newHeartRateReading("d", 5)))

	_, stop := r.startWriter()
	r.waitUntil("the good readings", func() bool { return r.countStoredReadings() == 5 })
	stop()
	_, kept := notes.Load(`{"n":1}`)
	must.Equal(t, kept, true)
	must.Equal(t, r.sumMetricSeries("wardwire_writer_messages_parked_total"), 4)
	qt.WaitForQueueDepth(t, r.broker, topology.StoreQueue, 0)
	parked := qt.Consume(t, r.broker, topology.ParkedQueue, 10)
	qt.ExpectDeliveries(t, parked, "not an envelope", string(poisoned.Encode()), string(unknown.Encode()), string(badNote.Encode()))
	must.NoError(t, parked.Close())

	r.entryHandlers["novel"] = newBodyRecordingEntryHandler(notes)
	r.startWriter()
	moved, err := RequeueParkedMessages(t.Context(), r.broker)
	must.NoError(t, err)
	must.Equal(t, moved, 4)
	qt.WaitForQueueDepth(t, r.broker, topology.ParkedQueue, 3)
	r.waitUntil("the entry that is now known", func() bool { _, kept := notes.Load(`{"n":2}`); return kept })
}

func TestWriter_LeavesNewerFormatMessageInQueue(t *testing.T) {
	r, newer := newWriterFixture(t, storetest.OpenSQLite(t)), `{"format":2,"readings":"packed"}`
	r.publishEnvelopes(newEnvelope(newHeartRateReading("d", 1)))
	qt.Publish(t, r.broker, topology.StoreQueue, newer)
	r.publishEnvelopes(newEnvelope(newHeartRateReading("d", 2)))

	w, stop := r.startWriter()
	r.waitUntil("unreadiness", func() bool { return errors.Is(w.Ready(), envelope.ErrNewerFormat) })
	stop()
	must.Equal(t, r.countStoredReadings(), 1)
	qt.ExpectDeliveries(t, qt.Consume(t, r.broker, topology.StoreQueue, 10), newer, string(newEnvelope(newHeartRateReading("d", 2)).Encode()))
	qt.WaitForQueueDepth(t, r.broker, topology.ParkedQueue, 0)
}

func TestWriter_StoresCurrentBatchAtShutdown(t *testing.T) {
	r := newWriterFixture(t, storetest.OpenSQLite(t))
	r.publishEnvelopes(newEnvelope(newHeartRateReading("d", 1)))
	_, stop := r.startWriter()
	r.waitUntil("the reading to be taken", func() bool {
		return r.sumMetricSeries("wardwire_writer_oldest_unstored_seconds")+r.sumMetricSeries("wardwire_writer_readings_stored_total") > 0
	})
	stop()
	must.Equal(t, r.countStoredReadings(), 1)
	qt.WaitForQueueDepth(t, r.broker, topology.StoreQueue, 0)
}

func TestWriter_ShutdownDuringOutageLeavesBatchQueued(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		r := newWriterFixture(t, storetest.OpenSQLite(t))
		r.db.isDown.Store(true)
		r.publishEnvelopes(newEnvelope(newHeartRateReading("d", 1)))
		_, stop := r.startWriter()
		time.Sleep(time.Second)
		startedAt := time.Now()
		stop()
		must.Equal(t, time.Since(startedAt), shutdownDrainTimeout)
		qt.WaitForQueueDepth(t, r.broker, topology.StoreQueue, 1)
		qt.WaitForQueueDepth(t, r.broker, topology.ParkedQueue, 0)
	})
}

func TestCollectBatch_EndsAtTimeOrSizeLimit(t *testing.T) {
	small := newEnvelope(newHeartRateReading("d", 1)).Encode()
	full := newEnvelope(slices.Repeat([]vitals.Reading{newHeartRateReading("d", 1)}, 100)...).Encode()
	large := append([]byte(strings.Repeat(" ", maxBatchBytes/2)), small...)
	for name, c := range map[string]struct {
		body                  []byte
		waiting, expected     int
		wait, messageInterval time.Duration // a messageInterval of 0 sends no further messages
	}{
		"idle":    {body: small, waiting: 1, expected: 1, wait: minBatchCollectionDuration},
		"quiet":   {body: small, waiting: 1, messageInterval: 30 * time.Millisecond, expected: 4, wait: minBatchCollectionDuration},
		"busy":    {body: full, waiting: 1, messageInterval: 90 * time.Millisecond, expected: 23, wait: maxBatchCollectionDuration},
		"lull":    {body: full, waiting: 9, expected: 9, wait: minBatchCollectionDuration},
		"backlog": {body: small, waiting: 999, expected: maxBatchMessages},
		"bulky":   {body: large, waiting: 9, expected: 2},
	} {
		bubble.RunWithFakeClock(t, func(t *testing.T) {
			deliveries := make(chan queue.Delivery, c.waiting)
			for range c.waiting {
				deliveries <- queue.Delivery{Body: c.body}
			}
			go func() {
				for c.messageInterval > 0 && retry.Sleep(t.Context(), c.messageInterval) == nil {
					deliveries <- queue.Delivery{Body: c.body}
				}
			}()
			w, startedAt := New(Config{}), time.Now()
			b, err := w.collectBatch(t.Context(), deliveries)
			must.NoError(t, err)
			if elapsed := time.Since(startedAt); len(b) != c.expected || elapsed != c.wait {
				t.Errorf("%s: got %d messages after %v, expected %d after %v", name, len(b), elapsed, c.expected, c.wait)
			}
		})
	}
}

func TestRunMaintenance_MergesHoursAndAppliesRetention(t *testing.T) {
	for retention, expected := range map[time.Duration]int{0: 2, 24 * time.Hour: 1} {
		bubble.RunWithFakeClock(t, func(t *testing.T) {
			db := storetest.OpenSQLite(t)
			w := New(Config{Store: db, RetentionPeriod: retention, Log: testenv.NewLogger(t)})
			for _, age := range []time.Duration{48 * time.Hour, 2 * time.Hour} {
				r := newHeartRateReading("d", 0)
				r.Time = vitals.Now().Add(-age)
				must.NoError(t, w.readingHistory.Append(t.Context(), []vitals.Reading{r}))
				must.NoError(t, w.rejectedMessageStore.Add(t.Context(), []vitals.Reject{{ID: age.String(), Device: "d", ReceivedAt: r.Time}}))
			}
			ctx, cancel := context.WithTimeout(t.Context(), 2*meanMaintenanceRoundInterval)
			defer cancel()
			w.runMaintenance(ctx)

			chunks, err := db.ReadChunks(t.Context(), store.ChunkQuery{Device: "d", HourStartRange: vitals.AllTime})
			must.NoError(t, err)
			must.Equal(t, len(chunks), expected)
			for _, c := range chunks {
				must.Equal(t, c.IsMerged, true)
			}
			usage, err := w.rejectedMessageStore.GetUsage(t.Context(), "d")
			must.NoError(t, err)
			must.Equal(t, usage.RejectCount, expected)
		})
	}
}

func TestWriter_RequeuesBatchWhenStoreIsUnreachable(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		r := newWriterFixture(t, storetest.OpenSQLite(t))
		unreachableStore := r.db
		unreachableStore.isDown.Store(true)
		w, _ := r.startWriter()
		r.publishEnvelopes(newEnvelope(newHeartRateReading("d", 1)))
		r.waitUntil("a failed write", func() bool { return errors.Is(w.Ready(), errStoreWriteFailed) })

		r.db = &faultyStore{Store: unreachableStore.Store}
		r.startWriter()
		r.waitUntil("the other writer to store the batch", func() bool { return r.countStoredReadings() == 1 })
		if w.Ready() == nil {
			t.Error("Ready returned nil for the writer whose store is down")
		}
		unreachableStore.isDown.Store(false)
		r.waitUntil("the first writer to come back", func() bool { return w.Ready() == nil })
	})
}
