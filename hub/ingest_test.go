package hub

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

type httpResponse struct {
	status int
	header http.Header
	body   string
}

type httpPostFunc func(path string, body io.Reader) httpResponse

func forEachHTTPVersion(t *testing.T, test func(t *testing.T, httpMajorVersion int)) {
	t.Run("HTTP/1.1", func(t *testing.T) { test(t, 1) })
	t.Run("HTTP/2", func(t *testing.T) { test(t, 2) })
}

func (r *hubFixture) newPostFunc(config *tls.Config, httpMajorVersion int) httpPostFunc {
	client := &http.Client{Timeout: testenv.WaitTimeout, Transport: &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: httpMajorVersion == 2, ExpectContinueTimeout: testenv.WaitTimeout}}
	r.Cleanup(client.CloseIdleConnections)
	return func(path string, body io.Reader) httpResponse {
		request := must.Get(http.NewRequest(http.MethodPost, "https://"+r.hub.cfg.HTTPSListener.Addr().String()+"/"+path, body))
		if request.ContentLength > ingest.MaxPayloadBytes {
			request.Header.Set("Expect", "100-continue") // curl sends this header for large bodies
		}
		response, err := client.Do(request)
		if err != nil {
			return httpResponse{body: err.Error()}
		}
		defer response.Body.Close()
		if response.ProtoMajor != httpMajorVersion {
			r.Errorf("the protocol is %s", response.Proto)
		}
		return httpResponse{response.StatusCode, response.Header, string(must.Get(io.ReadAll(response.Body)))}
	}
}

func (a httpResponse) assertStatusAndBody(t *testing.T, status int, bodySubstring string) {
	t.Helper()
	if a.status != status || !strings.Contains(a.body, bodySubstring) {
		t.Errorf("got %d %s, expected %d with %s", a.status, a.body, status, bodySubstring)
	}
	if kind := a.header.Get("Content-Type"); status >= 400 && kind != "application/problem+json" {
		t.Errorf("a %d is %q", status, kind)
	}
}

func newFixedLengthBody(n int) io.Reader { return strings.NewReader(strings.Repeat("x", n)) }
func newChunkedBody(n int) io.Reader     { return io.MultiReader(newFixedLengthBody(n)) }

func TestHTTPSIngest_ResponseReportsResult(t *testing.T) {
	forEachHTTPVersion(t, func(t *testing.T, httpMajorVersion int) {
		r := newFixture(t)
		r.withLock(func() { r.gatewayByDevice["b"] = "a" })
		post := r.newPostFunc(newDeviceTLSConfig("a"), httpMajorVersion)
		post(formatReadingsTopic("b"), newFixedLengthBody(5)).assertStatusAndBody(t, 202, `"readings":1}`)
		post(formatReadingsTopic("a"), newChunkedBody(7)).assertStatusAndBody(t, 202, `"readings":1}`)
		post(formatReadingsTopic("a"), newFixedLengthBody(ingest.MaxPayloadBytes)).assertStatusAndBody(t, 202, `"readings":1}`)
		post(formatReadingsTopic("a"), newChunkedBody(ingest.MaxPayloadBytes)).assertStatusAndBody(t, 202, `"readings":1}`)
		post(formatReadingsTopic("c"), newFixedLengthBody(1)).assertStatusAndBody(t, 403, "does not speak for")
		post(formatReadingsTopic("a"), newFixedLengthBody(ingest.MaxPayloadBytes+1)).assertStatusAndBody(t, 413, "1 MiB")
		post(formatReadingsTopic("a"), newChunkedBody(ingest.MaxPayloadBytes+1)).assertStatusAndBody(t, 413, "1 MiB")
		var got string
		for _, m := range r.listSubmittedMessages() {
			got += fmt.Sprint(m.Device, len(m.Payload), " ")
		}
		if expected := "b5 a7 a1048576 a1048576 "; got != expected {
			t.Errorf("took %s, expected %s", got, expected)
		}

		w := r.connectDevice("a", 4)
		w.sendSubscribe("devices/a/errors")
		post(formatReadingsTopic("a"), strings.NewReader("odd")).assertStatusAndBody(t, 202, `"doubts":["out of range"]`)
		w.expectPublishOnTopic("devices/a/errors")
		post(formatReadingsTopic("a"), strings.NewReader("part")).assertStatusAndBody(t, 202, `"refused":100`)
		post(formatReadingsTopic("a"), strings.NewReader("part")).assertStatusAndBody(t, 202, `"readings":1,"refused":100`)
		post(formatReadingsTopic("a"), strings.NewReader("bad")).assertStatusAndBody(t, 422, `"detail":"cannot read bad"`)
	})
}

func TestHTTPS_OnlyIngestRequiresValidCertificate(t *testing.T) {
	forEachHTTPVersion(t, func(t *testing.T, httpMajorVersion int) {
		r := newFixture(t)
		anonymous, foreign := r.newPostFunc(newClientTLSConfig(nil), httpMajorVersion), r.newPostFunc(newClientTLSConfig(issueCertificate("a", issueCertificate("authority", nil))), httpMajorVersion)
		anonymous(formatReadingsTopic("a"), newFixedLengthBody(1)).assertStatusAndBody(t, 401, "no client certificate")
		foreign(formatReadingsTopic("a"), newFixedLengthBody(1)).assertStatusAndBody(t, 403, "unknown issuer")
		anonymous("crl", nil).assertStatusAndBody(t, 200, "public, with 0")
		foreign("crl", nil).assertStatusAndBody(t, 200, "public, with 1")
		if taken := r.listSubmittedMessages(); len(taken) > 0 {
			t.Errorf("took %v", taken)
		}
	})
}

func TestHTTPS_RevocationClosesKeepAliveConnection(t *testing.T) {
	forEachHTTPVersion(t, func(t *testing.T, httpMajorVersion int) {
		r := newFixture(t)
		a, b := r.newPostFunc(newDeviceTLSConfig("a"), httpMajorVersion), r.newPostFunc(newDeviceTLSConfig("b"), httpMajorVersion)
		a(formatReadingsTopic("a"), newFixedLengthBody(1)).assertStatusAndBody(t, 202, "")
		b(formatReadingsTopic("b"), newFixedLengthBody(1)).assertStatusAndBody(t, 202, "")
		r.withLock(func() { r.certErrorsByDevice["a"], r.certErrorsByDevice["b"] = "revoked", "revoked" })
		a(formatReadingsTopic("a"), newFixedLengthBody(1)).assertStatusAndBody(t, 403, "revoked") // rejected even before NotifyDeviceChanged
		r.hub.NotifyDeviceChanged("b")                                                            // b's connection is idle
		testenv.WaitUntil(t, "both to close", func() bool { return testutil.ToFloat64(r.hub.metrics.httpsConnections) == 0 })
	})
}

func TestHTTPSIngest_NonDurableMessageReturnsRetryAfter(t *testing.T) {
	forEachHTTPVersion(t, func(t *testing.T, httpMajorVersion int) {
		r := simulateQueueOutage(newFixture(t, func(h *Hub) { h.limits.httpsDurabilityTimeout = 20 * time.Millisecond }))
		post := r.newPostFunc(newDeviceTLSConfig("a"), httpMajorVersion)
		for _, full := range []bool{false, true} {
			r.withLock(func() { r.isQueueFull = full })
			got := post(formatReadingsTopic("a"), strings.NewReader("bad"))
			if got.assertStatusAndBody(t, 503, "resend"); got.header.Get("Retry-After") == "" {
				t.Error("no Retry-After")
			}
		}
	})
}

func TestHTTPSIngest_RejectsTruncatedBody(t *testing.T) {
	r := newFixture(t)
	conn := must.Get(tls.Dial("tcp", r.hub.cfg.HTTPSListener.Addr().String(), newDeviceTLSConfig("a")))
	must.Get(io.WriteString(conn, "POST /devices/a/readings HTTP/1.1\r\nHost: hub\r\nContent-Length: 3\r\n\r\n12"))
	_ = conn.CloseWrite()
	if got := string(waitUntilClosed(t, conn)); !strings.HasPrefix(got, "HTTP/1.1 400") || len(r.listSubmittedMessages()) > 0 {
		t.Errorf("got %s, and took %v", got, r.listSubmittedMessages())
	}
}

func TestHTTPSIngest_AcceptsConcurrentLargeBodies(t *testing.T) {
	forEachHTTPVersion(t, func(t *testing.T, httpMajorVersion int) {
		post := newFixture(t).newPostFunc(newDeviceTLSConfig("a"), httpMajorVersion)
		post(formatReadingsTopic("a"), newFixedLengthBody(1)).assertStatusAndBody(t, 202, "")
		var senders sync.WaitGroup
		for range 12 {
			senders.Go(func() {
				post(formatReadingsTopic("a"), newFixedLengthBody(ingest.MaxPayloadBytes)).assertStatusAndBody(t, 202, "")
			})
		}
		senders.Wait()
	})
}

func TestDrain_RespondsToRequestsInProgress(t *testing.T) {
	forEachHTTPVersion(t, func(t *testing.T, httpMajorVersion int) {
		for status, drain := range map[int]time.Duration{202: time.Hour, 503: time.Millisecond} {
			r := simulateQueueOutage(newFixture(t, func(h *Hub) { h.limits.shutdownDrainTimeout = drain }))
			post, answers := r.newPostFunc(newDeviceTLSConfig("a"), httpMajorVersion), make(chan httpResponse, 1)
			go func() { answers <- post(formatReadingsTopic("a"), newFixedLengthBody(1)) }()
			r.waitForSubmittedMessageCount(1)
			r.stopHub()
			testenv.WaitUntil(t, "the hub to be unready", func() bool { return r.hub.Ready() != nil })
			if status == 202 {
				r.markOldestMessagesDurable(1)
			}
			receiveOrFail(t, answers).assertStatusAndBody(t, status, "")
		}
	})
}
