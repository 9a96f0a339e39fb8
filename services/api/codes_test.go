package api_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/sitetest"
)

// A codedMessage is the part of an alert, a problem document or a field error that a client
// translates.
type codedMessage struct {
	Code   string
	Params json.RawMessage
	Errors []codedMessage
}

func (m codedMessage) String() string {
	text := m.Code + " " + string(m.Params)
	for _, fieldError := range m.Errors {
		text += ", " + fieldError.String()
	}
	return text
}

func TestAPI_SendsCodesAndParams(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, backEnds sitetest.BackEnds) {
		site := sitetest.Start(t, backEnds)
		patient := site.AdmitPatient("icu", "1", "Okafor")
		device := site.AddDevice("m1")
		site.LinkDevice(patient, "m1", time.Now())
		device.Publish(sitetest.FormatHeartRatePayload(time.Now().Add(time.Millisecond), 190))
		for _, path := range []string{"/alerts", "/patients/" + patient + "/alerts"} {
			actual := sitetest.WaitForAPIListItems[codedMessage](site, path, 1)[0].String()
			if expected := `value_high {"measure":"heart_rate"}`; actual != expected {
				t.Errorf("%s: got %s, expected %s", path, actual, expected)
			}
		}

		engineer := site.AddToken("engineer", "engineer")
		for _, c := range []struct {
			client         *sitetest.Site
			request, body  string
			headers        []string
			expectedStatus int
			expected       string
		}{
			{site, "POST /wards", `{`, nil, 400, `validation_failed {}, invalid_request {"reason":"unexpected end of JSON input"}`},
			{site.WithToken("wrong"), "GET /wards", "", nil, 401, `unauthenticated {}`},
			{engineer, "GET /patients/" + patient, "", nil, 403, `permission_denied {}`},
			{site, "GET /absent", "", nil, 404, `route_not_found {}`},
			{site, "GET /users/" + strings.Repeat("a", 2000), "", nil, 404, fmt.Sprintf(`user_not_found {"user":"%s"}`, strings.Repeat("a", 100))},
			{site, "GET /wards/absent/board", "", nil, 404, `not_found {"id":"absent","resource":"ward"}`}, // from the monitor
			{site, "GET /wards/absent", "", nil, 404, `not_found {"id":"absent","resource":"ward"}`},
			{site, "GET /patients?limit=abc", "", nil, 422, `validation_failed {}, not_integer {}`},
			{site, "DELETE /wards", "", nil, 405, `method_not_allowed {}`},
			{site, "POST /patients", `{"mrn":"2","ward":"icu","bed":"1"}`, nil, 409, `bed_occupied {"bed":"1","ward":"icu"}`},
			{site, "PUT /wards/icu", `{"name":"ICU"}`, []string{"If-Match", `"old"`}, 412, `precondition_failed {}`},
			{site, "POST /session", strings.Repeat(" ", 65<<10), nil, 413, `body_too_large {"max_bytes":65536}`},
			{site, "POST /wards", `{"name":"ICU"}`, nil, 422, `validation_failed {}, field_required {"field":"id"}`},
			{site, "GET /wards?limit=10001", "", nil, 422, `validation_failed {}, number_too_large {"max":10000}`},
			{site, "GET /audit?from=2026-01-02T00:00:00Z&to=2026-01-01T00:00:00Z", "", nil, 422, `validation_failed {}, period_reversed {}`},
			{site, "POST /devices", `{"id":"m2","model":"absent"}`, nil, 422,
				`dependency_not_found {"reason":{"code":"not_found","params":{"id":"absent","resource":"model"}}}`},
		} {
			method, path, _ := strings.Cut(c.request, " ")
			response := c.client.SendRequest(method, "/api/v1"+path, c.body, c.headers...)
			var actual codedMessage
			site.RequireNoError(json.Unmarshal([]byte(response.Body), &actual))
			if response.Status != c.expectedStatus || actual.String() != c.expected {
				t.Errorf("%.50s: got %d %s, expected %d %s", c.request, response.Status, actual, c.expectedStatus, c.expected)
			}
		}
	})
}
