package dashboard_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/wardwire/wardwire/dashboard"
)

func sendGetRequestWithHeader(t *testing.T, path, header, value string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil), httptest.NewRecorder()
	request.Header.Set(header, value)
	dashboard.Handler().ServeHTTP(response, request)
	return response
}

func TestHandler_ReturnsNotModifiedOnlyForMatchingETag(t *testing.T) {
	etag := ""
	for _, path := range []string{"/", "/app.js", "/app.css"} {
		first := sendGetRequestWithHeader(t, path, "If-None-Match", etag) // the ETag of the previous file
		if first.Code != http.StatusOK || first.Header().Get("Cache-Control") != "no-cache" {
			t.Fatalf("%s: status %d, headers %v", path, first.Code, first.Header())
		}
		etag = first.Header().Get("ETag")
		if again := sendGetRequestWithHeader(t, path, "If-None-Match", etag); again.Code != http.StatusNotModified {
			t.Errorf("%s: status %d for a copy that is current", path, again.Code)
		}
	}
}

func TestHandler_CompressesScript(t *testing.T) {
	plain, compressed := sendGetRequestWithHeader(t, "/app.js", "Accept-Encoding", "identity"), sendGetRequestWithHeader(t, "/app.js", "Accept-Encoding", "gzip")
	if compressed.Header().Get("Content-Encoding") != "gzip" || compressed.Body.Len() > plain.Body.Len()/2 {
		t.Errorf("%d bytes became %d, with headers %v", plain.Body.Len(), compressed.Body.Len(), compressed.Header())
	}
}
