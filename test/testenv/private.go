package testenv

import (
	"errors"
	"io"
	"os"
	"testing"

	"github.com/wardwire/wardwire/test/testenv/servers"
)

// StartPrivateRabbit starts a RabbitMQ for this test alone, which it may kill, stop or put in a
// resource alarm. Starting takes seconds: if closing its connections is enough, use
// NewAMQPVirtualHost and a Proxy.
func StartPrivateRabbit(t testing.TB, config servers.RabbitConfig) *servers.Rabbit {
	t.Helper()
	rabbit, err := servers.StartRabbit(t.Context(), config)
	closeOnCleanup(t, rabbit, err)
	return rabbit
}

// StartPrivateMongo starts a MongoDB that the test may kill or stop.
func StartPrivateMongo(t testing.TB, config servers.MongoConfig) *servers.Mongo {
	t.Helper()
	mongo, err := servers.StartMongo(t.Context(), config)
	closeOnCleanup(t, mongo, err)
	return mongo
}

// GetOrStartOpenSearch returns the URL of an OpenSearch: the one that WARDWIRE_TEST_SEARCH names,
// which may hold other tests' indexes, or else one started for this test. Starting one takes many
// seconds, so subtests should share it.
func GetOrStartOpenSearch(t testing.TB) string {
	t.Helper()
	if configuredURL := os.Getenv("WARDWIRE_TEST_SEARCH"); configuredURL != "" {
		return configuredURL
	}
	search, err := servers.StartOpenSearch(t.Context())
	closeOnCleanup(t, search, err)
	return search.URL
}

// closeOnCleanup closes server when the test ends. If startErr, the error from starting server, is
// not nil, the test is instead skipped (if the server is not installed) or failed.
func closeOnCleanup(t testing.TB, server io.Closer, startErr error) {
	t.Helper()
	skipOrFailOnError(t, startErr)
	t.Cleanup(func() {
		if startErr := server.Close(); startErr != nil {
			t.Error(startErr)
		}
	})
}

func skipOrFailOnError(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, servers.ErrNotInstalled) {
		SkipMissingDependency(t, "%v", err)
	} else if err != nil {
		t.Fatal(err)
	}
}
