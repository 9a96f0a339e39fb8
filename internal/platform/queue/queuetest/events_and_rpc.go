package queuetest

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func listenToTestTopic(ctx context.Context, t *testing.T, b queue.Broker) <-chan []byte {
	t.Helper()
	events, err := b.Listen(ctx, "news")
	must.NoError(t, err)
	return events
}

// broadcastAndExpect broadcasts the numbers in [from, to), and requires that each listener receives
// exactly those, in order.
func broadcastAndExpect(t *testing.T, b queue.Broker, from, to int, listeners ...<-chan []byte) {
	t.Helper()
	ctx := NewTestContext(t)
	var buffer []byte // reused, to check that the broker copies the body
	for i := from; i < to; i++ {
		buffer = strconv.AppendInt(buffer[:0], int64(i), 10)
		must.NoError(t, b.Broadcast(ctx, "news", buffer))
	}
	for _, events := range listeners {
		for i := from; i < to; i++ {
			if got := string(Receive(t, events)); got != strconv.Itoa(i) {
				t.Fatalf("received %q, expected %d", got, i)
			}
		}
	}
}

func testEventsReachEveryListener(t *testing.T, b queue.Broker) {
	ctx, cancel := context.WithCancel(NewTestContext(t))
	defer cancel()
	must.NoError(t, b.Broadcast(ctx, "unheard", []byte("no listener")))
	first, second := listenToTestTopic(ctx, t, b), listenToTestTopic(NewTestContext(t), t, b)
	must.NoError(t, b.Broadcast(ctx, "other", []byte("another topic")))
	broadcastAndExpect(t, b, 0, 100, first, second)
	cancel()
	WaitUntilClosed(t, first)
	broadcastAndExpect(t, b, 100, 110, second)
}

func testStalledListenerDoesNotBlockOthers(t *testing.T, b queue.Broker) {
	const step = queue.ListenerBufferSize / 4
	listenToTestTopic(NewTestContext(t), t, b)
	activeListener := listenToTestTopic(NewTestContext(t), t, b)
	for from := 0; from < 3*queue.ListenerBufferSize; from += step {
		broadcastAndExpect(t, b, from, from+step, activeListener)
	}
}

func testEachCallerGetsOwnReply(t *testing.T, b queue.Broker) {
	for range 2 {
		StartRPCWorker(NewTestContext(t), t, b, "echo", 4, EchoHandler)
	}
	var calling sync.WaitGroup
	for i := range 100 {
		calling.Go(func() { ExpectEcho(t, b, "echo", strconv.Itoa(i)) })
	}
	calling.Wait()
}

func testCallWithoutWorkerFails(t *testing.T, b queue.Broker) {
	expectNoWorker := func(when string) {
		t.Helper()
		if _, err := b.Call(NewTestContext(t), "echo", nil); !errors.Is(err, queue.ErrNoWorker) {
			t.Fatalf("%s: got %v, expected ErrNoWorker", when, err)
		}
	}
	expectNoWorker("before any worker")
	for range 2 {
		ctx, stop := context.WithCancel(NewTestContext(t))
		served := StartRPCWorker(ctx, t, b, "echo", 1, EchoHandler)
		ExpectEcho(t, b, "echo", "hello")
		stop()
		must.NoError(t, Receive(t, served))
		expectNoWorker("after the last worker")
	}
}

func testLateReplyIsDropped(t *testing.T, b queue.Broker) {
	ctx, cancelCall := context.WithCancel(NewTestContext(t))
	release := make(chan struct{})
	StartRPCWorker(NewTestContext(t), t, b, "echo", 1, func(_ context.Context, request []byte) []byte {
		if string(request) == "slow" {
			cancelCall()
			<-release
		}
		return request
	})
	if _, err := b.Call(ctx, "echo", []byte("slow")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected the context's error", err)
	}
	close(release)
	ExpectEcho(t, b, "echo", "next")
}

func testWorkerLimitsConcurrencyAndDrains(t *testing.T, b queue.Broker) {
	ctx, stop := context.WithCancel(NewTestContext(t))
	defer stop()
	started, release := make(chan bool, 3), make(chan struct{})
	served := StartRPCWorker(ctx, t, b, "echo", 2, func(ctx context.Context, request []byte) []byte {
		started <- true
		<-release
		if ctx.Err() != nil {
			return nil
		}
		return request
	})
	var calling sync.WaitGroup
	for range 2 {
		calling.Go(func() { ExpectEcho(t, b, "echo", "begun") })
		Receive(t, started)
	}
	third := make(chan error)
	go func() {
		_, err := b.Call(NewTestContext(t), "echo", nil)
		third <- err
	}()
	select {
	case <-started:
		t.Error("a third call began while two were running")
	case <-time.After(50 * time.Millisecond):
	}

	stop()
	if err := Receive(t, third); !errors.Is(err, queue.ErrNoWorker) {
		t.Errorf("the call left waiting got %v, expected ErrNoWorker", err)
	}
	if len(served) > 0 {
		t.Error("the worker returned with calls unfinished")
	}
	close(release)
	calling.Wait()
	must.NoError(t, Receive(t, served))
}

func testHandlerIsCancelledWithCaller(t *testing.T, b queue.Broker) {
	ctx, cancelCall := context.WithTimeout(t.Context(), 10*testenv.WaitTimeout)
	defer cancelCall()
	ended := make(chan bool, 1)
	StartRPCWorker(NewTestContext(t), t, b, "wait", 1, func(ctx context.Context, _ []byte) []byte {
		cancelCall()
		<-ctx.Done()
		ended <- true
		return nil
	})
	if _, err := b.Call(ctx, "wait", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected the context's error", err)
	}
	Receive(t, ended)
}
