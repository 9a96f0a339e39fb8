package lookup

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/platform/queue/rabbit"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var allWardsScope = patientsearch.AccessScope{IncludesAllWards: true}

func openEmbeddedBroker(t testing.TB) queue.Broker {
	broker, err := embedded.Open(filepath.Join(t.TempDir(), "queue.db"), testenv.NewLogger(t))
	must.NoError(t, err)
	t.Cleanup(func() { broker.Close() })
	return broker
}

func openRabbitBroker(t testing.TB, url string) queue.Broker {
	broker, err := rabbit.Open([]string{url}, testenv.NewLogger(t))
	must.NoError(t, err)
	t.Cleanup(func() { broker.Close() })
	testenv.WaitUntil(t, "RabbitMQ", func() bool { return broker.Ready() == nil })
	return broker
}

// runInBackground runs component until the test ends or stop is called.
func runInBackground(t testing.TB, component func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- component(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil && !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func startWorker(t testing.TB, c Config) (w *Worker, stop func()) {
	if c.Log == nil {
		c.Log = testenv.NewLogger(t)
	}
	c.Cache = cache.New(c.Store, c.Log)
	w = New(c)
	runInBackground(t, c.Cache.Run)
	stop = runInBackground(t, w.Run)
	testenv.WaitUntil(t, "the worker", func() bool { return c.Cache.Ready() == nil && w.Ready() == nil })
	return w, stop
}
