// Package sitetest runs complete Wardwire servers for tests, in-process or as separate processes,
// and calls them as devices and API clients do.
package sitetest

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/test/testenv"
)

// BackEnds holds the URLs of a site's queue and store. The zero value selects the embedded back
// ends.
type BackEnds struct{ AMQPURL, MongoURL string }

// NewServerBackEnds returns a new RabbitMQ virtual host and a new MongoDB database.
func NewServerBackEnds(t testing.TB) BackEnds {
	return BackEnds{AMQPURL: testenv.NewAMQPVirtualHost(t), MongoURL: testenv.NewMongoDatabase(t)}
}

// RunOnEachBackEnd runs test on the embedded and on the server back ends, in parallel with other
// tests.
func RunOnEachBackEnd(t *testing.T, test func(*testing.T, BackEnds)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { t.Parallel(); test(t, BackEnds{}) })
	t.Run("servers", func(t *testing.T) { t.Parallel(); test(t, NewServerBackEnds(t)) })
}

// A Site is a test client for a running Wardwire server. Its helper methods fail the test on any
// error, and by default call the API as an admin.
type Site struct {
	*apiclient.Client
	T                         testing.TB
	DataDirectory             string
	MQTTAddr, DeviceHTTPSAddr string
}

// Start runs a server with every role in this process, until the test ends.
func Start(t testing.TB, b BackEnds, configEdits ...func(*app.Config)) *Site {
	t.Helper()
	const anyPort = "127.0.0.1:0"
	started := make(chan app.StartupInfo, 1)
	config := app.Config{
		Options:       app.Options{HTTP: anyPort, MQTT: anyPort, HTTPS: anyPort, Mongo: b.MongoURL},
		DataDirectory: t.TempDir(), Version: "test", Log: testenv.NewLogger(t),
		OnStarted: func(s app.StartupInfo) { started <- s },
	}
	if b.AMQPURL != "" {
		config.AMQP = []string{b.AMQPURL}
	}
	for _, edit := range configEdits {
		edit(&config)
	}

	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := app.Run(ctx, config); err != nil {
			t.Errorf("the server failed: %v", err)
		}
	}()
	t.Cleanup(func() { stop(); <-ended })

	select {
	case s := <-started:
		return newSiteClient(t, config.DataDirectory, s)
	case <-ended:
	case <-time.After(testenv.WaitTimeout):
	}
	t.Fatal("the server did not become ready")
	return nil
}

func newSiteClient(t testing.TB, dir string, s app.StartupInfo) *Site {
	token, _ := access.ReadAdminToken(dir) // a writer-only data directory has no token
	transport := &http.Transport{MaxIdleConnsPerHost: 32}
	t.Cleanup(transport.CloseIdleConnections)
	return &Site{
		Client: &apiclient.Client{BaseURL: s.URL, BearerToken: token, HTTP: &http.Client{Transport: transport}},
		T:      t, DataDirectory: dir, MQTTAddr: s.MQTTAddress, DeviceHTTPSAddr: s.HTTPSAddress,
	}
}

// WithToken returns a copy of s that authenticates with token, which is an API token or a session
// secret.
func (s *Site) WithToken(token string) *Site {
	other, api := *s, *s.Client
	api.BearerToken = token
	other.Client = &api
	return &other
}

// RequireNoError fails the test if err is not nil.
func (s *Site) RequireNoError(err error) {
	s.T.Helper()
	if err != nil {
		s.T.Fatal(err)
	}
}

// WithProxy returns a copy of s that sends its API requests through the proxy at addr (host:port).
func (s *Site) WithProxy(addr string) *Site {
	other := s.WithToken(s.BearerToken)
	other.BaseURL = "http://" + addr
	return other
}
