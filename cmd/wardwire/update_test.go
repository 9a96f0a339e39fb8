package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
)

// A concurrentlyUpdatedResource is a fake API resource whose body changes to concurrentBody after a
// GET, as if a second client had replaced it.
type concurrentlyUpdatedResource struct {
	mu             sync.Mutex
	body           string // "" if the resource does not exist
	concurrentBody string
}

func (c *concurrentlyUpdatedResource) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	etag := fmt.Sprintf(`"%x"`, c.body)
	ifMatch := r.Header.Get("If-Match")
	switch {
	case r.Method == http.MethodHead || strings.HasSuffix(r.URL.Path, "/tokens"):
		fmt.Fprint(w, "{}")
	case r.Method == http.MethodGet:
		if c.body == "" {
			w.WriteHeader(http.StatusNotFound)
		} else {
			w.Header().Set("ETag", etag)
			fmt.Fprint(w, c.body)
		}
		c.body = c.concurrentBody
	case ifMatch != "" && ifMatch != etag, r.Header.Get("If-None-Match") == "*" && c.body != "":
		w.WriteHeader(http.StatusPreconditionFailed)
	default:
		body, _ := io.ReadAll(r.Body)
		c.body = string(bytes.TrimSpace(body))
		_ = json.NewEncoder(w).Encode(json.RawMessage(body))
	}
}

func TestUpdateCommands_KeepAConcurrentChange(t *testing.T) {
	const withInterval = `{"intervals":{"spo2":5}}`
	for _, c := range []struct{ command, initialBody, concurrentBody, concurrentField, ownField string }{
		{"user set ann --name Ann", `{"role":"engineer"}`, `{"role":"engineer","disabled":true}`, `"disabled":true`, `"name":"Ann"`},
		{"user enable ann", `{"role":"admin","disabled":true}`, `{"role":"engineer","disabled":true}`, `"role":"engineer"`, `"role"`},
		{"intervals pulse=9s", `{}`, withInterval, `"spo2":5`, `"pulse":9`},
		{"intervals pulse=9s --device d", `{}`, withInterval, `"spo2":5`, `"pulse":9`},
		{"intervals pulse=9s --model m", `{"profile":{"zone":"UTC"}}`, `{"profile":{"hub_time":true}}`, `"profile":{"hub_time":true}`, `"pulse":9`},
		{"model set m --zone UTC", `{}`, withInterval, `"spo2":5`, `"zone":"UTC"`},
		{"model set new --zone UTC", "", withInterval, `"spo2":5`, `"zone":"UTC"`},
	} {
		resource := &concurrentlyUpdatedResource{body: c.initialBody, concurrentBody: c.concurrentBody}
		err := runCommand(t, c.command+" --token t --url "+startTestServer(t, resource.ServeHTTP))
		resource.mu.Lock()
		if err != nil || !strings.Contains(resource.body, c.concurrentField) || !strings.Contains(resource.body, c.ownField) {
			t.Errorf("%s: saved %s with error %v; expected %s and %s", c.command, resource.body, err, c.concurrentField, c.ownField)
		}
		resource.mu.Unlock()
	}
}
