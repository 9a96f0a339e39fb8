package acceptance

import (
	"net/http"
	"testing"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestAuditActorFilter_AcceptsRevokedDeviceWithNoEntries(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{})
	site.AddDevice("stolen")
	site.CallAPI(http.MethodPost, "/devices/stolen/revoke", nil)
	for actor, expected := range map[string]int{"stolen": http.StatusOK, "device:stolen": http.StatusOK, "stolem": http.StatusNotFound} {
		must.Equal(t, site.SendRequest(http.MethodGet, "/api/v1/audit?actor="+actor, "").Status, expected)
	}
}
