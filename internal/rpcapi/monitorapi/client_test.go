package monitorapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/bubble"
)

// A fakeBroker simulates both the message broker and the monitor. Each event and snapshot has its
// stream position as its data, so that tests can check the delivery order.
type fakeBroker struct {
	mu               sync.Mutex
	position         StreamPosition
	listeners        map[chan []byte]func() bool
	shouldBlockCalls bool
	onCall           func() // runs between a viewer's subscription and its snapshot
}

func newFakeBrokerAndClient() (*fakeBroker, *Client) {
	s := &fakeBroker{position: StreamPosition{StreamID: "a"}, listeners: map[chan []byte]func() bool{}, onCall: func() {}}
	return s, NewClient(s, slog.New(slog.DiscardHandler))
}

func (s *fakeBroker) Listen(ctx context.Context, _ string) (<-chan []byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	bodies := make(chan []byte, 10)
	s.listeners[bodies] = context.AfterFunc(ctx, s.closeSubscriptions)
	return bodies, ctx.Err()
}

func (s *fakeBroker) closeSubscriptions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for bodies, stop := range s.listeners {
		stop()
		close(bodies)
	}
	clear(s.listeners)
}

func (s *fakeBroker) Call(ctx context.Context, _ string, _ []byte) ([]byte, error) {
	if s.shouldBlockCalls {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	s.onCall()
	s.mu.Lock()
	defer s.mu.Unlock()
	return json.Marshal(Reply{SnapshotStreamPosition: s.position, BoardSnapshotJSON: s.encodeStreamPosition()})
}

func (s *fakeBroker) encodeStreamPosition() []byte {
	return fmt.Appendf(nil, `"%s%d"`, s.position.StreamID, s.position.SequenceNumber)
}

// broadcastBatch skips skippedBatchCount sequence numbers, to simulate lost batches, and sends the
// next batch to every listener.
func (s *fakeBroker) broadcastBatch(skippedBatchCount uint64) {
	s.mu.Lock()
	s.position.SequenceNumber += skippedBatchCount + 1
	for bodies := range s.listeners {
		bodies <- EventBatch{StreamPosition: s.position, Events: []Event{{Name: "event", Data: s.encodeStreamPosition()}}}.Encode()
	}
	s.mu.Unlock()
	synctest.Wait()
}

func mustWatchWard(t *testing.T, f *Client) <-chan []Event {
	t.Helper()
	groups, err := f.WatchWard(t.Context(), "w")
	if err != nil {
		t.Fatal(err)
	}
	return groups
}

func assertEvents(t *testing.T, groups <-chan []Event, expected string) {
	t.Helper()
	var got []string
	for synctest.Wait(); ; synctest.Wait() {
		select {
		case events := <-groups:
			got = append(got, events[0].Name+" "+strings.Trim(string(events[0].Data), `"`))
			continue
		default:
		}
		if strings.Join(got, ", ") != expected {
			t.Fatalf("got %q, expected %s", got, expected)
		}
		return
	}
}

func TestWatchWard_DeliversConsecutiveEventsOrNewSnapshot(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		s, client := newFakeBrokerAndClient()
		s.onCall = sync.OnceFunc(func() { s.broadcastBatch(0) })
		viewer := mustWatchWard(t, client)
		s.broadcastBatch(0)
		assertEvents(t, viewer, "snapshot a1, event a2")

		s.broadcastBatch(1)
		assertEvents(t, viewer, "snapshot a4")

		s.closeSubscriptions()
		s.broadcastBatch(0)
		time.Sleep(time.Second / 2)
		s.broadcastBatch(0)
		assertEvents(t, viewer, "snapshot a6")

		s.position.StreamID = "b"
		s.broadcastBatch(0)
		s.broadcastBatch(0)
		assertEvents(t, viewer, "snapshot b7, event b8")
	})
}

func TestWatchWard_BlockedViewerDelaysNoOtherAndGetsNewSnapshot(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		s, client := newFakeBrokerAndClient()
		stuck, reader := mustWatchWard(t, client), mustWatchWard(t, client)
		assertEvents(t, reader, "snapshot a0")
		for i := range 1000 {
			s.broadcastBatch(0)
			assertEvents(t, reader, fmt.Sprint("event a", i+1))
		}
		assertEvents(t, stuck, "snapshot a0, snapshot a1000")
		if len(s.listeners) != 1 {
			t.Errorf("two viewers hold %d subscriptions", len(s.listeners))
		}
	})
}

func TestWatchWard_HungMonitorTimesOutAndLeaksNoSubscription(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		s, client := newFakeBrokerAndClient()
		s.shouldBlockCalls = true
		startedAt := time.Now()
		_, err := client.WatchWard(t.Context(), "w")
		if !errors.Is(err, ErrNoMonitor) || time.Since(startedAt) > monitorRPCTimeout || len(client.subscriptionsByWard) != 0 {
			t.Errorf("got %v after %v, with %d wards still followed", err, time.Since(startedAt), len(client.subscriptionsByWard))
		}
	})
}

func TestRedactPatientIdentities_RemovesEveryName(t *testing.T) {
	tile := Tile{BoardUniqueKey: "kept", Patient: &PatientIdentity{FamilyName: "Ash"}}
	for name, data := range map[string]any{
		SnapshotEventName: BoardSnapshot{Beds: []Tile{{}, tile}},
		BedEventName:      tile,
		ReadingEventName:  ReadingUpdate{View: vitals.Reading{Device: "kept", Extra: `{"name":"Ash"}`}.ToAPIView()},
	} {
		e, _ := NewEvent(name, data)
		masked, err := e.RedactPatientIdentities(func(who *PatientIdentity) { who.FamilyName = "" })
		if text := string(masked.Data); err != nil || strings.Contains(text, "Ash") || !strings.Contains(text, "kept") {
			t.Errorf("%s: %s, %v", name, text, err)
		}
	}
}

func FuzzEventBatch_EncodingRoundTrips(f *testing.F) {
	f.Add([]byte("a 1\nreading {\"a\": 1}\nalert {}\n"))
	f.Add([]byte("a 1\nreading"))
	f.Fuzz(func(t *testing.T, body []byte) {
		first, err := decodeBatch(body)
		if err != nil {
			return
		}
		if second, err := decodeBatch(first.Encode()); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v became %+v, %v", first, second, err)
		}
	})
}
