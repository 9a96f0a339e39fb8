package rabbit

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/queue"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestOpen_ConnectsWhenServerStartsLater(t *testing.T) {
	t.Parallel()
	proxy, url := testenv.NewProxyForURL(t, testenv.NewAMQPVirtualHost(t))
	proxy.RefuseConnections()
	b, ctx := openTestBroker(t, url), qt.NewTestContext(t)
	if err := b.Publish(ctx, qt.DurableQueue, []byte("lost")); err == nil || ctx.Err() != nil || b.Ready() == nil {
		t.Fatalf("with no server, Publish returned %v and Ready %v", err, b.Ready())
	}
	proxy.ClearFaults()
	waitForReadiness(t, b, true)
	qt.Publish(t, b, qt.DurableQueue, "a")
	qt.ExpectDeliveries(t, qt.Consume(t, b, qt.DurableQueue, 1), "a")
}

func TestOpen_SkipsDeadNode(t *testing.T) {
	t.Parallel()
	direct := testenv.NewAMQPVirtualHost(t)
	proxy, dead := testenv.NewProxyForURL(t, direct)
	proxy.RefuseConnections()
	qt.Publish(t, openTestBroker(t, dead, direct), qt.DurableQueue, "a")
}

func TestDisconnect_EndsSubscriptionsAndInvalidatesDeliveries(t *testing.T) {
	t.Parallel()
	proxy, url := testenv.NewProxyForURL(t, testenv.NewAMQPVirtualHost(t))
	b, ctx := openReadyBroker(t, url), qt.NewTestContext(t)
	qt.Publish(t, b, qt.DurableQueue, "a", "b")
	old := qt.Consume(t, b, qt.DurableQueue, 1)
	stale := qt.ExpectDeliveries(t, old, "a")
	events, err := b.Listen(ctx, "news")
	must.NoError(t, err)
	served := qt.StartRPCWorker(ctx, t, b, "echo", 1, qt.EchoHandler)

	proxy.CloseConnections()
	qt.WaitUntilClosed(t, old.Deliveries())
	qt.WaitUntilClosed(t, events)
	if qt.Receive(t, served) == nil {
		t.Error("the worker did not report its loss")
	}
	qt.WaitForQueueDepth(t, b, qt.DurableQueue, 2)
	fresh := qt.Consume(t, b, qt.DurableQueue, 1)
	qt.ExpectDeliveries(t, fresh, "a")
	if old.Ack(stale) == nil || fresh.Ack(stale) == nil {
		t.Error("a delivery from before the cut was acknowledged")
	}
	must.NoError(t, fresh.Close())
	qt.WaitForQueueDepth(t, b, qt.DurableQueue, 2)
}

func TestBlackHole_IsDetectedAtBothEndsAndFailsOver(t *testing.T) {
	t.Parallel()
	direct := testenv.NewAMQPVirtualHost(t)
	proxy, url := testenv.NewProxyForURL(t, direct)
	b := openReadyBroker(t, url, direct)
	qt.Publish(t, b, qt.DurableQueue, "before")
	qt.Publish(t, b, qt.LossyQueue, "tick")
	active := qt.Consume(t, b, qt.LossyQueue, 1)
	qt.ExpectDeliveries(t, active, "tick")
	standby := qt.Consume(t, openReadyBroker(t, direct), qt.LossyQueue, 1)

	proxy.StartBlackHole()
	startTime := time.Now()
	large := make([]byte, queue.MaxBodyBytes) // exceeds the socket buffer, so the write blocks
	shortCtx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := b.Publish(shortCtx, qt.DurableQueue, large); err == nil {
		t.Fatal("a message that never arrived was confirmed")
	}
	qt.WaitUntilClosed(t, active.Deliveries())
	ctx := qt.NewTestContext(t)
	testenv.WaitUntil(t, "a publish by the next node", func() bool { return b.Publish(ctx, qt.DurableQueue, []byte("after")) == nil })
	t.Log("publishing again after", time.Since(startTime))
	qt.ExpectDeliveries(t, standby, "tick")
	t.Log("the standby took over after", time.Since(startTime))
	qt.ExpectDeliveries(t, qt.Consume(t, b, qt.DurableQueue, 2), "before", "after")
}

func TestBroker_PublishAndCloseReturnWhileServerIsUnresponsive(t *testing.T) {
	t.Parallel()
	proxy, url := testenv.NewProxyForURL(t, testenv.NewAMQPVirtualHost(t))
	b := openReadyBroker(t, url)
	proxy.StartBlackHole()
	for range 2 * maxInflightPublishes {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		if err := b.Publish(ctx, qt.DurableQueue, []byte("a")); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, expected the context's error", err)
		}
		cancel()
	}
	must.NoError(t, b.Close())
}

func TestRunInterruptibly_DropsStalledNodeUnlessAlarmed(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		for _, expected := range []error{errNodeStalled, errBlockedByResourceAlarm} {
			clientConn, serverConn := net.Pipe()
			l := newManagedConnection(t.Context(), "test", nil, testenv.NewLogger(t))
			l.setState(connectionState{socket: clientConn})
			if errors.Is(expected, errBlockedByResourceAlarm) {
				time.AfterFunc(time.Second, func() { l.setState(connectionState{unavailableErr: errBlockedByResourceAlarm}) })
			}
			err := l.getState().runInterruptibly(t.Context(), func() error { _, err := clientConn.Read(make([]byte, 1)); return err })
			_ = serverConn.SetReadDeadline(time.Now().Add(time.Hour))
			_, readErr := serverConn.Read(make([]byte, 1))
			if dropped := errors.Is(readErr, io.EOF); !errors.Is(err, expected) || dropped != errors.Is(expected, errNodeStalled) {
				t.Errorf("got %v with dropped=%v, expected %v", err, dropped, expected)
			}
			clientConn.Close()
		}
	})
}
