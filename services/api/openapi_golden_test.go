package api_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv/golden"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestOpenAPI_MatchesGoldenFile(t *testing.T) {
	site := sitetest.Start(t, sitetest.BackEnds{})
	var document map[string]any
	must.NoError(t, json.Unmarshal([]byte(site.SendRequest(http.MethodGet, "/api/v1/openapi.json", "").Body), &document))
	document["info"].(map[string]any)["version"] = "any"
	golden.CompareJSON(t, "openapi.golden.json", document)
}
