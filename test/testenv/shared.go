package testenv

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/test/testenv/servers"
)

// NewMongoDatabase returns the URL of a new database on the replica set that WARDWIRE_TEST_MONGO
// names. The database is dropped after the test.
func NewMongoDatabase(t testing.TB) string {
	t.Helper()
	u, name := getServerURLFromEnvironment(t, "WARDWIRE_TEST_MONGO"), newRandomTestResourceName()
	u.Path = "/" + name
	client, err := mongo.Connect(options.Client().ApplyURI(u.String()).SetTimeout(WaitTimeout))
	if err != nil {
		t.Fatalf("WARDWIRE_TEST_MONGO: %v", err)
	}
	t.Cleanup(func() {
		ctx := context.Background()
		if err := client.Database(name).Drop(ctx); err != nil {
			t.Errorf("drop the test's database: %v", err)
		}
		_ = client.Disconnect(ctx)
	})
	return u.String()
}

// NewAMQPVirtualHost returns the URL of a new virtual host on the RabbitMQ that WARDWIRE_TEST_AMQP
// names. The virtual host is deleted after the test.
func NewAMQPVirtualHost(t testing.TB) string {
	t.Helper()
	u, name := getServerURLFromEnvironment(t, "WARDWIRE_TEST_AMQP"), newRandomTestResourceName()
	u.Path = "/" + name
	CallRabbitAdminAPI(t, http.MethodPut, "vhosts/"+name, "{}")
	t.Cleanup(func() { CallRabbitAdminAPI(t, http.MethodDelete, "vhosts/"+name, "") })
	CallRabbitAdminAPI(t, http.MethodPut, "permissions/"+name+"/"+u.User.Username(), `{"configure":".*","write":".*","read":".*"}`)
	return u.String()
}

// CallRabbitAdminAPI requests path, under /api/, from the RabbitMQ management API that
// WARDWIRE_TEST_AMQP_ADMIN names, and returns the response body.
func CallRabbitAdminAPI(t testing.TB, method, path, body string) []byte {
	t.Helper()
	u := getServerURLFromEnvironment(t, "WARDWIRE_TEST_AMQP_ADMIN").JoinPath("api", path)
	response, err := servers.CallJSONAPI(context.Background(), method, u.String(), body)
	if err != nil {
		t.Fatalf("%s %s on RabbitMQ's management API: %v", method, path, err)
	}
	return response
}

func getServerURLFromEnvironment(t testing.TB, envVarName string) *url.URL {
	t.Helper()
	value := os.Getenv(envVarName)
	if value == "" {
		SkipMissingDependency(t, "this test needs a server: set %s, or run scripts/test", envVarName)
	}
	u, err := url.Parse(value)
	if err != nil {
		t.Fatalf("%s is not a URL", envVarName)
	}
	return u
}

func newRandomTestResourceName() string { return "test_" + strings.ToLower(rand.Text()[:12]) }
