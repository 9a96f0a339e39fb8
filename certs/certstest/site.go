// Package certstest provides tests with a running PKI, and with an external hospital CA.
package certstest

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/testenv"
)

// NewStandaloneConfig returns the configuration of a host that uses the store db, an empty data
// directory and a private embedded queue.
func NewStandaloneConfig(t testing.TB, db store.RecordStore) certs.Config {
	t.Helper()
	broker, err := embedded.Open(filepath.Join(t.TempDir(), "queue.db"), testenv.NewLogger(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { broker.Close() })
	return NewHostConfig(t, db, broker, filepath.Join(t.TempDir(), "data"))
}

// NewHostConfig returns the configuration of a process that uses the data directory dir, and shares
// db and transport with the other processes of the site.
func NewHostConfig(t testing.TB, db store.RecordStore, transport queue.RPCTransport, dir string) certs.Config {
	log := testenv.NewLogger(t)
	return certs.Config{DataDirectory: dir, DB: db, Cache: cache.New(db, log), RPCTransport: transport, Log: log, Metrics: prometheus.NewRegistry()}
}

// StartPKI opens a PKI, and runs the PKI and c.Cache until the test ends. It returns once c.Cache
// is loaded, so the caller must register any other cache tables beforehand.
func StartPKI(t testing.TB, c certs.Config) *certs.PKI {
	t.Helper()
	pki, err := certs.Open(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = c.Cache.Run(ctx) })
	running.Go(func() { _ = pki.Run(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	testenv.WaitUntil(t, "the cache to load", func() bool { return c.Cache.Ready() == nil })
	return pki
}
