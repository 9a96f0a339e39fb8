package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A recorderFixture is a running Recorder with a queue that can block and a store that can fail.
type recorderFixture struct {
	store.RecordStore
	*Recorder
	isQueueBlocked, isStoreDown atomic.Bool

	mu           sync.Mutex
	queuedEvents []json.RawMessage
}

func newRecorderFixture(t *testing.T) *recorderFixture {
	r := &recorderFixture{RecordStore: storetest.OpenSQLite(t)}
	r.Recorder = NewRecorder(r, NewLog(r), slog.New(slog.DiscardHandler))
	var running sync.WaitGroup
	running.Go(func() { _ = r.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return r
}

func (r *recorderFixture) Ready() error { return nil }

// Publish records the events in body, unless both the queue and the store are down. While
// isQueueBlocked is set it then blocks until ctx ends, which simulates a lost publisher confirm.
func (r *recorderFixture) Publish(ctx context.Context, _ queue.Spec, body []byte) error {
	if !r.isQueueBlocked.Load() || !r.isStoreDown.Load() {
		r.mu.Lock()
		for _, e := range must.Get(envelope.Decode(body)).Entries {
			r.queuedEvents = append(r.queuedEvents, e.Body)
		}
		r.mu.Unlock()
	}
	if r.isQueueBlocked.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (r *recorderFixture) Commit(ctx context.Context, writes []store.Record) error {
	if r.isStoreDown.Load() {
		return errors.New("the store is down")
	}
	return r.RecordStore.Commit(ctx, writes)
}

// drainQueue appends the queued events to the log, as a writer would, and returns all entries.
func (r *recorderFixture) drainQueue(t *testing.T) []Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	must.Get(NewLog(r.RecordStore).appendEvents(t.Context(), r.queuedEvents))
	return r.listStoredEntries(t)
}

func (r *recorderFixture) listStoredEntries(t *testing.T) []Entry {
	return must.Get(NewLog(r.RecordStore).Find(t.Context(), Query{Span: vitals.AllTime})).Items
}

func TestRecorder_StoresEventOnceDuringQueueOrStoreOutage(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		r := newRecorderFixture(t)
		cancelledCtx, cancel := context.WithCancel(t.Context())
		cancel()

		r.isStoreDown.Store(true)
		must.Get(0, r.Record(cancelledCtx, Event{Action: "with no store"}))

		r.isQueueBlocked.Store(true)
		if err := r.Record(cancelledCtx, Event{Action: "a read with neither"}); err == nil {
			t.Error("Record succeeded with the queue and the store both down")
		}
		r.RecordOrBuffer(cancelledCtx, Event{Action: "a change with neither"})
		time.Sleep(time.Minute)

		r.isStoreDown.Store(false)
		must.Get(0, r.Record(cancelledCtx, Event{Action: "with no queue"}))
		time.Sleep(time.Minute)
		if got := r.listStoredEntries(t); len(got) != 2 || got[0].Action != "with no queue" || got[1].Action != "a change with neither" {
			t.Errorf("without the queue, the store has %+v", got)
		}
		if got := r.drainQueue(t); len(got) != 3 {
			t.Errorf("with the queue back, the store has %+v", got)
		}
	})
}

func TestRecordAnonymousRefusal_SummarizesAndKeepsAccountAttempts(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		r := newRecorderFixture(t)
		const refusalCount = 20_000
		for i := range refusalCount {
			r.RecordAnonymousRefusal(t.Context(), Event{ClientAddress: fmt.Sprint("address ", i%500), Outcome: OutcomeRefused}, "")
		}
		r.RecordAnonymousRefusal(t.Context(), Event{ClientAddress: "address 1", Action: "sign-in", TargetResource: "ann", Outcome: OutcomeRefused}, "ann")
		time.Sleep(refusalSummaryInterval + 2*time.Second)

		all, total, ann := r.drainQueue(t), 0, false
		for _, e := range all {
			total, ann = total+max(e.RefusalCount, 1), ann || e.Action == "sign-in"
		}
		if len(all) > 400 || total != refusalCount+1 || !ann {
			t.Errorf("%d entries account for %d refusals; the attempt on ann is there: %t", len(all), total, ann)
		}
	})
}
