package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/access"
)

func runCommand(t *testing.T, command string) error {
	parsed, err := newParser(t.Context()).Parse(splitShellWords(command))
	if err != nil {
		return err
	}
	return parsed.Run()
}

func startTestServer(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestURLFlag_WrongValueGivesActionableError(t *testing.T) {
	secure := httptest.NewTLSServer(nil)
	defer secure.Close()
	otherServerURL := startTestServer(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") })
	for command, expectedAdvice := range map[string]string{
		"health --url localhost:8080":                                    "write --url as",
		"ward list --url http://127.0.0.1:8080/api/v1":                   "with no path",
		"health --url " + secure.URL:                                     "ca.crt",
		"health --url http" + secure.URL[len("https"):]:                  "with http or https",
		"health --url " + otherServerURL:                                 "is --url right",
		"ward list --token t --url " + otherServerURL:                    "is --url right",
		"ward list --token t --url " + startTestServer(t, http.NotFound): "a server that plays api",
	} {
		if err := runCommand(t, command); err == nil || !strings.Contains(err.Error(), expectedAdvice) {
			t.Errorf("%s: expected %q, got %v", command, expectedAdvice, err)
		}
	}
}

func TestURLFlag_RejectsPlainHTTPBeyondLoopback(t *testing.T) {
	for _, command := range []string{"device list", "backup b", "join token", "sim"} {
		_, err := newParser(t.Context()).Parse(splitShellWords(command + " --url http://vitals.example.org:8080"))
		if err == nil || !strings.Contains(err.Error(), "https://") {
			t.Errorf("%s: %v", command, err)
		}
	}
}

func TestAPICommand_SucceedsOnlyOnValidResponse(t *testing.T) {
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		done    bool
	}{
		"no content": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }, true},
		"hung up":    {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, false},
		"empty":      {func(http.ResponseWriter, *http.Request) {}, false},
		"redirected": {http.RedirectHandler("/", http.StatusFound).ServeHTTP, false},
	} {
		url := startTestServer(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodDelete {
				c.handler(w, r)
			} else {
				fmt.Fprint(w, "{}")
			}
		})
		if err := runCommand(t, "token revoke ehr --token t --url "+url); c.done != (err == nil) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestProvideAPISession_WaitsForStartingServer(t *testing.T) {
	dir := t.TempDir()
	var calls atomic.Int32
	url := startTestServer(t, func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) < 3 {
			http.Error(w, "starting", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, "{}")
	})
	result := make(chan error, 1)
	go func() { result <- runCommand(t, fmt.Sprintf("unpark --data '%s' --url %s", dir, url)) }()
	if err := os.WriteFile(filepath.Join(dir, access.AdminTokenFile), []byte("t"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := <-result; err != nil {
		t.Error(err)
	}
}
