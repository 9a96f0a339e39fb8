package opensearch

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Behaviour that needs a real OpenSearch server is tested with the lookup workers.

func TestNew_RejectsInvalidURLWithoutQuotingIt(t *testing.T) {
	for _, address := range []string{
		"", "localhost:9200", "ftp://u:s3cret@localhost", "http://u:s3cret%zz@localhost", "http://u:s3cret/x@localhost",
		"http://u:1/s3cret@localhost", "http://u:#s3cret@localhost", "http://u:a@b/s3cret@localhost", "https://u:s3cret@localhost?cacertfile=absent",
	} {
		if _, err := New(address); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q gave %v", address, err)
		}
	}
}

func TestClient_UsesTLSAndCredentialsAndRedactsErrors(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "u" || password != "s3cret/" || !strings.HasPrefix(r.URL.Path, "/behind/proxy/") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, `{"error":{"type":"parsing_exception","reason":"okafor"}}`)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.crt")
	if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	at := "@" + server.Listener.Addr().String() + "/behind/proxy"
	for address, expected := range map[string]string{
		"https://u:s3cret%2F" + at + "?cacertfile=" + ca: "400 parsing_exception",
		"https://u:s3cret" + at + "?cacertfile=" + ca:    "check the search URL's user",
		"https://u:s3cret%2F" + at:                       "certificate",
	} {
		client, err := New(address)
		if err != nil {
			t.Fatal(err)
		}
		_, err = client.SearchFuzzy(t.Context(), "index", FuzzyQuery{SearchText: "okafor", MaxHitCount: 1})
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "s3cret") || strings.Contains(err.Error(), "okafor") {
			t.Errorf("%s gave %v, expected %s", address, err, expected)
		}
	}
}
