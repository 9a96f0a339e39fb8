package lookup_test

import (
	"net/http"
	"regexp"
	"testing"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/services/lookup"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

func init() { lookup.RunReindexCommandTest = testReindexCommandWaitsForNewIndex }

func testReindexCommandWaitsForNewIndex(t *testing.T, url string) {
	site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.Search = url })
	id := site.AdmitPatient("icu", "1", "Okafor")
	found := sitetest.WaitForAPIListItems[struct{ ID string }](site, "/patients?q=okafro", 1)
	old := site.CallAPI(http.MethodGet, "/search/index", nil)["index"]

	output := site.MustRunCommand("reindex")
	built := regexp.MustCompile(`as (\S+)\. Records read: 1\.`).FindStringSubmatch(output)
	if found[0].ID != id || built == nil || built[1] == old {
		t.Fatalf("found %v in %s, and then: %s", found, old, output)
	}
	_, err := servers.CallJSONAPI(t.Context(), http.MethodGet, url+"/"+built[1]+"/_doc/"+id, "")
	site.RequireNoError(err)
}
