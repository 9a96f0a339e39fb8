package api_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/sitetest"
)

// writeOnlyPaths lists the paths that accept a PUT but have no representation to read, and so no
// ETag.
var writeOnlyPaths = []string{"/session/password", "/users/{id}/password", "/patients/{id}/away"}

const scoreTableBodyFormat = `{"name":"Chart %d","rows":[{"parameter":"diastolic","scales":[{"bands":[{"max":89,"points":0},{"min":90,"points":2}]}]}],
	"levels":[{"risk":"low","from_total":0,"interval_minutes":240},{"risk":"medium","from_total":1,"interval_minutes":60},{"risk":"high","from_total":2,"interval_minutes":15}]}`

// updateBodyFormatsByPath holds a PUT or PATCH body for each replaceable resource. Each is a format
// string whose %d makes successive updates differ.
var updateBodyFormatsByPath = map[string]string{
	"/users/{id}":             `{"name":"Name %d","role":"engineer"}`,
	"/wards/{id}":             `{"name":"Ward %d"}`,
	"/wards/{id}/limits":      `{"limits":{"heart_rate":{"medium":{"above":11%d}}}}`,
	"/wards/{id}/assignments": `{"until":"` + time.Now().UTC().Add(12*time.Hour).Format("2006-01-02T15:04") + `:0%dZ"}`,
	"/wards/{id}/escalation":  `{"high":[{"after_seconds":1%d,"notify":["charge"]}]}`,
	"/wards/{id}/layout":      `{"measures":["heart_rate","temperature_%d"]}`,
	"/score-tables/{id}":      scoreTableBodyFormat,
	"/channels/{id}":          `{"type":"ntfy","url":"http://127.0.0.1:1/topic%d"}`,
	"/patients/{id}":          `{"mrn":"H-1","family_name":"Name %d"}`,
	"/patients/{id}/limits":   `{"limits":{"heart_rate":{"medium":{"above":12%d}}}}`,
	"/devices/{id}":           `{"label":"Label %d"}`,
	"/devices/{id}/intervals": `{"intervals":{"heart_rate":1%d}}`,
	"/models/{id}":            `{"intervals":{"heart_rate":1%d}}`,
	"/measures/{id}":          `{"unit":"kPa","min":0,"max":1%d}`,
	"/fleet/intervals":        `{"intervals":{"heart_rate":1%d}}`,
}

func TestPreconditions_ApplyToEveryPutAndPatch(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, backEnds sitetest.BackEnds) {
		site := sitetest.Start(t, backEnds)
		ids := map[string]string{"patients": site.AdmitPatient("icu", "1", "Okafor"), "wards": "icu", "users": "sam", "channels": "pager", "devices": "m1", "models": "acme", "measures": "own_measure", "score-tables": "chart"}
		site.CallAPI(http.MethodPost, "/users", sitetest.JSONObject{"id": "sam", "role": "engineer"})
		site.CallAPI(http.MethodPost, "/devices", sitetest.JSONObject{"id": "m1"})
		site.CallAPI(http.MethodPut, "/measures/own_measure", sitetest.JSONObject{"unit": "kPa", "min": 0, "max": 5})
		site.CallAPI(http.MethodPut, "/channels/pager", sitetest.JSONObject{"type": "ntfy", "url": "http://127.0.0.1:1/topic"})
		site.CallAPI(http.MethodPut, "/score-tables/chart", json.RawMessage(fmt.Sprintf(scoreTableBodyFormat, 100)))
		for _, step := range []struct {
			header   string
			expected int
		}{{"If-Match", 412}, {"If-None-Match", 200}, {"If-None-Match", 412}, {"If-Match", 200}} {
			if response := site.SendRequest(http.MethodPut, "/api/v1/models/acme", "{}", step.header, "*"); response.Status != step.expected {
				t.Fatalf("%s: *: got %v, expected %d", step.header, response, step.expected)
			}
		}

		var document openAPIDocument
		site.RequireNoError(json.Unmarshal([]byte(site.SendRequest(http.MethodGet, "/api/v1/openapi.json", "").Body), &document))
		for path, operations := range document.Paths {
			pattern := strings.TrimPrefix(path, "/api/v1")
			for method, operation := range operations {
				if method != "put" && method != "patch" || slices.Contains(writeOnlyPaths, pattern) {
					continue
				}
				if updateBodyFormatsByPath[pattern] == "" || operation.Responses["412"].Description == "" {
					t.Errorf("%s %s needs a resource loader, and an entry in updateBodyFormatsByPath", method, path)
					continue
				}
				url := strings.Replace(path, "{id}", ids[strings.Split(pattern, "/")[1]], 1)
				checkIfMatchAllowsOneUpdate(t, site, strings.ToUpper(method), url, updateBodyFormatsByPath[pattern])
			}
		}
	})
}

// checkIfMatchAllowsOneUpdate sends concurrent updates with the same If-Match, and checks that exactly one
// succeeds.
func checkIfMatchAllowsOneUpdate(t *testing.T, site *sitetest.Site, method, url, bodyFormat string) {
	t.Helper()
	getETag := func() string { return site.SendRequest(http.MethodGet, url, "").Header.Get("ETag") }
	originalETag := getETag()
	responses := make([]sitetest.HTTPResponse, 6)
	var requests sync.WaitGroup
	for i := range responses {
		requests.Go(func() {
			responses[i] = site.SendRequest(method, url, fmt.Sprintf(bodyFormat, 2+i), "If-Match", originalETag)
		})
	}
	requests.Wait()
	accepted := slices.DeleteFunc(responses, func(a sitetest.HTTPResponse) bool { return a.Status == http.StatusPreconditionFailed })
	if len(accepted) != 1 || accepted[0].Status != http.StatusOK {
		t.Errorf("%s %s: expected one save to succeed, got %v", method, url, accepted)
		return
	}
	etag := getETag()
	if etag == originalETag || etag != accepted[0].Header.Get("ETag") {
		t.Errorf("%s: the ETag went from %s to %s, and the save returned %s", url, originalETag, etag, accepted[0].Header.Get("ETag"))
	}
	for i, headers := range [][]string{{"If-Match", `"other", W/` + etag}, nil} {
		if response := site.SendRequest(method, url, fmt.Sprintf(bodyFormat, 7+i), headers...); response.Status != http.StatusOK {
			t.Errorf("%s %s with headers %q: got %v", method, url, headers, response)
		}
	}
}
