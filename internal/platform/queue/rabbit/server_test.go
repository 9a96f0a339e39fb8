package rabbit

import (
	"errors"
	"net/url"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/queue"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

// The subtests share one server, because a server takes seconds to start.
func TestBroker_HandlesFaultsOnPrivateTLSServer(t *testing.T) {
	t.Parallel()
	node := testenv.StartPrivateRabbit(t, servers.RabbitConfig{RequireTLS: true, ExtraConfigLines: []string{"consumer_timeout = 2000"}}).Nodes[0]
	b := openReadyBroker(t, node.URL)

	t.Run("a connection error gives the reason and no credential", func(t *testing.T) {
		good, err := url.Parse(node.URL)
		must.NoError(t, err)
		untrusted, noHost, wrongPassword := *good, *good, *good
		untrusted.RawQuery = ""
		noHost.Path = "/absent"
		wrongPassword.User = url.UserPassword(good.User.Username(), "not-the-password")
		expectConnectionError(t, untrusted, "certificate")
		expectConnectionError(t, noHost, "vhost")
		expectConnectionError(t, wrongPassword, "password not allowed")

		_, err = servers.CallJSONAPI(t.Context(), "PUT", node.AdminURL+"/api/vhosts/absent", "{}")
		must.NoError(t, err)
		_, err = servers.CallJSONAPI(t.Context(), "DELETE", node.AdminURL+"/api/permissions/absent/"+good.User.Username(), "")
		must.NoError(t, err)
		expectConnectionError(t, noHost, "check its permissions")
	})

	t.Run("an overdue acknowledgement ends the subscription and loses nothing", func(t *testing.T) {
		q := queue.Spec{Name: "overdue"}
		qt.Publish(t, b, q, "a")
		c := qt.Consume(t, b, q, 1)
		qt.ExpectDeliveries(t, c, "a")
		qt.WaitUntilClosed(t, c.Deliveries())
		qt.ExpectDeliveries(t, qt.Consume(t, b, q, 1), "a")
	})

	t.Run("an alarm stops publishing but not consuming", func(t *testing.T) {
		qt.Publish(t, b, qt.DurableQueue, "before")
		must.NoError(t, node.SetMemoryAlarm(t.Context(), true))
		large := make([]byte, queue.MaxBodyBytes) // exceeds the socket buffer, so the write blocks
		ctx := qt.NewTestContext(t)
		testenv.WaitUntil(t, "Publish to report the alarm", func() bool {
			return errors.Is(b.Publish(ctx, qt.DurableQueue, large), errBlockedByResourceAlarm)
		})
		testenv.WaitUntil(t, "Broadcast to report the alarm", func() bool {
			return errors.Is(b.Broadcast(ctx, "news", nil), errBlockedByResourceAlarm)
		})
		if err := b.Ready(); !errors.Is(err, errBlockedByResourceAlarm) {
			t.Errorf("Ready returned %v", err)
		}
		c := qt.Consume(t, b, qt.DurableQueue, 1)
		must.NoError(t, c.Ack(qt.ExpectDeliveries(t, c, "before")))
		must.NoError(t, c.Close())

		must.NoError(t, node.SetMemoryAlarm(t.Context(), false))
		waitForReadiness(t, b, true)
		qt.Publish(t, b, qt.DurableQueue, "after")
	})

	t.Run("confirmed messages survive a kill, even in a new queue", func(t *testing.T) {
		qt.Publish(t, b, qt.SecondDurableQueue, "a", "b")
		node.Kill()
		waitForReadiness(t, b, false)
		must.NoError(t, node.Start(t.Context()))
		waitForReadiness(t, b, true)
		qt.WaitForQueueDepth(t, b, qt.SecondDurableQueue, 2)
		qt.ExpectDeliveries(t, qt.Consume(t, b, qt.SecondDurableQueue, 2), "a", "b")
	})
}
