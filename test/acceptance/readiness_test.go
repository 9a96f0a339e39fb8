package acceptance

import (
	"net/http"
	"testing"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

func TestReadyz_RoleParameterReportsOnlyThatRole(t *testing.T) {
	t.Parallel()
	b := sitetest.NewServerBackEnds(t)
	var queueProxy, storeProxy *testenv.Proxy
	queueProxy, b.AMQPURL = testenv.NewProxyForURL(t, b.AMQPURL)
	storeProxy, b.MongoURL = testenv.NewProxyForURL(t, b.MongoURL)
	site := sitetest.Start(t, b)
	expect := func(ready bool, roles ...string) {
		t.Helper()
		for _, role := range roles {
			testenv.WaitUntil(t, "the readiness of "+role, func() bool {
				response, err := site.HTTP.Get(site.BaseURL + "/readyz?role=" + role)
				site.RequireNoError(err)
				defer response.Body.Close()
				return ready == (response.StatusCode == http.StatusOK)
			})
		}
	}
	storeProxy.RefuseConnections()
	expect(false, "writer", "lookup", "", "nurse")
	expect(true, "hub", "api", "monitor")
	storeProxy.ClearFaults()
	queueProxy.RefuseConnections()
	expect(false, "hub", "api", "monitor")
	queueProxy.ClearFaults()
	expect(true, "")
}
