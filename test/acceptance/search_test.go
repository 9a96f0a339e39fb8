package acceptance

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

func expectSearchResults(site *sitetest.Site, query string, expected ...string) {
	site.T.Helper()
	var got []string
	for _, p := range sitetest.ListAll[struct{ ID string }](site, "/patients?"+query) {
		got = append(got, p.ID)
	}
	if !slices.Equal(got, expected) {
		site.T.Errorf("%s found %q, expected %q", query, got, expected)
	}
}

func TestSearch_IsLimitedToCallerWardsAndAudited(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		here, elsewhere := site.AdmitPatient("icu", "1", "Müller"), site.AdmitPatient("ash", "1", "Mullins")
		device := site.AddDevice("monitor-1")
		site.LinkDevice(here, device.ID, time.Now())
		newClient := func(name, role string, wards ...string) *sitetest.Site {
			token := sitetest.JSONObject{"name": name, "role": role, "wards": append([]string{}, wards...)}
			return site.WithToken(site.CallAPI(http.MethodPost, "/tokens", token)["token"].(string))
		}
		icu, engineer := newClient("icu", "integration", "icu"), newClient("engineer", "engineer")

		expectSearchResults(site, "", here, elsewhere)
		expectSearchResults(site, "q=sam+MULL", here, elsewhere)
		expectSearchResults(site, "q=mull&ward=ash", elsewhere)
		expectSearchResults(site, "q=monitor-1", here)
		expectSearchResults(icu, "q=mull", here)
		first := site.CallAPI(http.MethodGet, "/patients?limit=1", nil)
		expectSearchResults(site, "cursor="+first["next"].(string), elsewhere)

		const breachesPath = "/wards/icu/breaches?measure=heart_rate"
		now := time.Now()
		device.Publish(sitetest.FormatHeartRatePayload(now, 143), sitetest.FormatHeartRatePayload(now.Add(time.Millisecond), 80))
		type breachResult struct {
			Patient struct{ ID, Ward string }
			Worst   float64
		}
		if found := sitetest.WaitForAPIListItems[breachResult](site, breachesPath+"&above=120", 1); found[0].Patient.ID != here || found[0].Patient.Ward != "icu" || found[0].Worst != 143 {
			t.Errorf("found %+v", found)
		}
		if response := icu.CallAPI(http.MethodGet, breachesPath+"&below=0", nil); response["checked"] != 1.0 || len(response["items"].([]any)) != 0 {
			t.Errorf("below 0: %v", response)
		}
		icu.CallAPI(http.MethodGet, breachesPath+"&above=120.5", nil)

		for path, expected := range map[string]int{
			"/patients?ward=ash": 403, "/wards/ash/breaches?measure=spo2&below=90": 403, "/search/index": 403,
			"/patients?cursor=eA": 422, "/patients?q=" + strings.Repeat("a", 201): 422,
			breachesPath: 422, breachesPath + "&above=1&below=2": 422, breachesPath + "&above=NaN": 422, breachesPath + "s&above=1": 422,
			breachesPath + "&above=1&from=2020-01-01T00:00:00Z": 422, breachesPath + "&above=1&from=2200-01-01T00:00:00Z": 422,
		} {
			if got := icu.CallAPIForErrorStatus(http.MethodGet, path, nil); got != expected {
				t.Errorf("%s gave %d, expected %d", path, got, expected)
			}
		}
		if got := engineer.CallAPIForErrorStatus(http.MethodGet, "/patients", nil); got != http.StatusForbidden {
			t.Errorf("an engineer's search gave %d", got)
		}
		if _, err := site.RunCommand("reindex"); err == nil || !strings.Contains(err.Error(), "--search") {
			t.Errorf("reindex with no index: %v", err)
		}
		for action, detail := range map[string]string{"search-patients": "mull", "list-breaches": "heart_rate above 120.5"} {
			testenv.WaitUntil(t, action+" to be on record", func() bool {
				return slices.ContainsFunc(sitetest.ListAll[audit.Event](site, "/audit?actor=token:icu"), func(e audit.Event) bool {
					return e.Action == action && strings.HasPrefix(e.Detail, detail) && slices.Equal(e.PatientIDs, []string{here})
				})
			})
		}
	})
}

func TestSearch_IsUnavailableWithoutLookupWorker(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b, func(c *app.Config) { c.Roles = []string{"api"} })
		err := site.Do(t.Context(), http.MethodGet, "/patients?q=a", nil, nil)
		if site.CallAPIForErrorStatus(http.MethodGet, "/patients?q=a", nil) != http.StatusServiceUnavailable || !strings.Contains(err.Error(), "no process with the role") {
			t.Errorf("got %v", err)
		}
	})
}

func TestSearch_WorksWithoutOpenSearchAndLeaksNoSecret(t *testing.T) {
	t.Parallel()
	absent := url.URL{Scheme: "https", User: url.UserPassword("indexer", "s3cret"), Host: testenv.AllocateAddr(t)}
	p := sitetest.StartProcess(t, sitetest.BackEnds{}, t.TempDir(), "--search", absent.String())
	expectSearchResults(p.Site, "q=okafor", p.AdmitPatient("icu", "1", "Okafor"))
	_, err := p.RunCommand("reindex")
	if err == nil || !strings.Contains(err.Error(), "reach the search server") {
		t.Fatalf("reindex said %v", err)
	}
	testenv.WaitUntil(t, "a warning", func() bool { return strings.Contains(p.ReadLog(), "cannot update the search index") })
	p.Stop()
	for _, secret := range []string{"indexer", "s3cret", "okafor"} {
		if strings.Contains(strings.ToLower(p.ReadLog()+err.Error()), secret) {
			t.Errorf("the log or the error contains %q", secret)
		}
	}
}
