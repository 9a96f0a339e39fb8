package api_test

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wardwire/wardwire/services/api"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

const (
	serverMemoryLimitBytes = 512 << 20
	maxErrorResponseBytes  = 4 << 10
	passwordLeakMarker     = "zqx-secret-password"
	expectContinueTimeout  = time.Minute
	maxSendAttempts        = 5
)

// buildJSONWithUnknownFields returns a JSON object with a password and fieldCount unknown fields.
func buildJSONWithUnknownFields(fieldCount int) string {
	var text strings.Builder
	for i := range fieldCount {
		fmt.Fprintf(&text, `"f%d":0,`, i)
	}
	return `{` + text.String() + `"password":"` + passwordLeakMarker + `"}`
}

var invalidRequestBodiesByName = map[string]string{
	"oversized":         `{"password":"` + strings.Repeat(passwordLeakMarker, 60_000) + `"}`,
	"deeply nested":     strings.Repeat(`{"a":`, 5000) + `"` + passwordLeakMarker + `"` + strings.Repeat("}", 5000),
	"many fields":       buildJSONWithUnknownFields(40_000),
	"most fields":       buildJSONWithUnknownFields(999),
	"many values":       `{"beds":[` + strings.Repeat("0,", 100_000) + `0]}`,
	"one unknown field": `{"unknown":1,"password":"` + passwordLeakMarker + `"}`,
	"malformed":         `{"password":"` + passwordLeakMarker + `",`,
}

func checkErrorResponse(t *testing.T, name string, response sitetest.HTTPResponse) {
	t.Helper()
	if response.Status < 400 || response.Status >= 500 || len(response.Body) > maxErrorResponseBytes || strings.Contains(response.Body, passwordLeakMarker) {
		t.Fatalf("%s: got status %d with %d bytes: %.300s", name, response.Status, len(response.Body), response.Body)
	}
}

// The server runs in a separate process, which crashes if it exceeds serverMemoryLimitBytes.
func TestRoutes_RejectInvalidBodiesInBoundedMemory_Volume(t *testing.T) {
	testenv.SkipUnderRaceDetector(t)
	sitetest.RunOnEachBackEnd(t, checkRoutesRejectInvalidBodies)
}

func checkRoutesRejectInvalidBodies(t *testing.T, b sitetest.BackEnds) {
	server := sitetest.StartProcess(t, b, t.TempDir())
	server.RequireNoError(unix.Prlimit(server.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: serverMemoryLimitBytes, Max: serverMemoryLimitBytes}, nil))
	admin := server.Site
	apiClient := &http.Client{Transport: &http.Transport{ExpectContinueTimeout: expectContinueTimeout}}
	defer apiClient.CloseIdleConnections()
	var document openAPIDocument
	server.RequireNoError(json.Unmarshal([]byte(admin.SendRequest(http.MethodGet, "/api/v1/openapi.json", "").Body), &document))
	endpoints, err := api.ListEndpoints() // the document's routes, and FHIR's
	server.RequireNoError(err)

	for _, endpoint := range endpoints {
		path := pathParameterPattern.ReplaceAllString(endpoint.Path, "$1/x")
		operation := document.Paths[endpoint.Path][strings.ToLower(endpoint.Method)]
		_, isUpload := operation.RequestBody.Content["application/octet-stream"]
		for bodyName, body := range invalidRequestBodiesByName {
			name := fmt.Sprintf("%s %s with the body %q", endpoint.Method, path, bodyName)
			checkErrorResponse(t, name+", anonymous", sendWithExpectContinue(t, apiClient, endpoint.Method, admin.BaseURL+path, "", body))
			response := sendWithExpectContinue(t, apiClient, endpoint.Method, admin.BaseURL+path, admin.BearerToken, body)
			checkErrorResponse(t, name, response)
			isValidated := response.Status != http.StatusForbidden && !isUpload && !strings.HasPrefix(path, "/fhir")
			if isValidated && bodyName == "one unknown field" && response.Status != http.StatusUnprocessableEntity {
				t.Errorf("%s: got status %d, expected 422", name, response.Status)
			}
		}
	}

	withCertificate := admin.AddDevice("monitor").NewTLSConfig()
	for _, config := range []*tls.Config{withCertificate, {RootCAs: withCertificate.RootCAs}} {
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, ExpectContinueTimeout: expectContinueTimeout}}
		for _, path := range []string{"/devices/monitor/readings", "/.well-known/est/simpleenroll", "/.well-known/est/simplereenroll", "/join"} {
			for bodyName, body := range invalidRequestBodiesByName {
				checkErrorResponse(t, path+" with the body "+bodyName, sendWithExpectContinue(t, client, http.MethodPost, "https://"+admin.DeviceHTTPSAddr+path, "", body))
			}
		}
		client.CloseIdleConnections()
	}
	t.Logf("%d routes; resident memory %.0f MB", len(endpoints), admin.FetchMetricValue("process_resident_memory_bytes")/1e6)
}

// sendWithExpectContinue sends a request, and waits for 100 Continue before sending body. Otherwise
// a server that answers early and closes the connection could fail the write before its response is
// read.
func sendWithExpectContinue(t *testing.T, client *http.Client, method, url, token, body string) sitetest.HTTPResponse {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Expect", "100-continue")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	// The write can still fail if the server stops reading part-way and the client is slow, so
	// retry.
	for attempt := 1; attempt < maxSendAttempts && (errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET)); attempt++ {
		request.Body = io.NopCloser(strings.NewReader(body))
		response, err = client.Do(request)
	}
	if err != nil {
		t.Fatalf("%s %s: %v", method, url, err)
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err != nil {
		t.Fatalf("%s %s: %v", method, url, err)
	}
	return sitetest.HTTPResponse{Status: response.StatusCode, Body: string(content)}
}
