package hub

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/goleak"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func receiveOrFail[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(testenv.WaitTimeout):
		t.Fatal("timed out waiting to receive from the channel")
	}
	return v
}

// issueCertificate returns a certificate that expires in an hour, or a self-signed CA if issuer is
// nil.
func issueCertificate(name string, issuer *tls.Certificate) *tls.Certificate {
	key := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Minute), NotAfter: time.Now().Add(time.Hour),
		BasicConstraintsValid: true, IsCA: issuer == nil,
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der := must.Get(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey))
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must.Get(x509.ParseCertificate(der))}
}

var (
	testCA     = issueCertificate("authority", nil)
	serverCert = issueCertificate("hub", testCA)
)

func newClientTLSConfig(cert *tls.Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(testCA.Leaf)
	if cert != nil {
		config.Certificates = []tls.Certificate{*cert}
	}
	return config
}

func newDeviceTLSConfig(device string) *tls.Config {
	return newClientTLSConfig(issueCertificate(device, testCA))
}

// fakeBackend is the hub's device registry, submitter, observer and log. Submit rejects a payload
// that starts with "bad", rejects part of one that starts with "part", and doubts one that starts
// with "odd".
type fakeBackend struct {
	mu                 sync.Mutex
	certErrorsByDevice map[string]string // certificate error message, by device
	gatewayByDevice    map[string]string // gateway id, by device
	configByDevice     map[string]string

	submittedMessages       []ingest.Message
	isQueueDown             bool     // if set, Submit defers its durable callbacks
	pendingDurableCallbacks []func() // one for each message that is not yet durable
	isWaveformQueueDown     bool     // like isQueueDown, for waveform messages only
	isWaveformBufferFull    bool     // if set, Submit fails for waveform messages
	isQueueFull             bool     // if set, Submit blocks

	connectionCountByDevice map[string]int
	rejections              []string
	log                     bytes.Buffer
}

func (w *fakeBackend) withLock(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *fakeBackend) IdentifyDevice(_ context.Context, chain []*x509.Certificate) (string, error) {
	if chain[0].CheckSignatureFrom(testCA.Leaf) != nil {
		return "", errors.New("unknown issuer")
	}
	device := chain[0].Subject.CommonName
	return device, w.RecheckCertificate(device, chain[0])
}

func (w *fakeBackend) RecheckCertificate(device string, _ *x509.Certificate) (err error) {
	w.withLock(func() {
		if why := w.certErrorsByDevice[device]; why != "" {
			err = errors.New(why)
		}
	})
	return err
}

func (w *fakeBackend) CanPublishFor(sender, device string) (ok bool) {
	w.withLock(func() { ok = sender == device || w.gatewayByDevice[device] == sender })
	return ok
}

func (w *fakeBackend) ResolveDeviceFromTopic(sender, topic string) string {
	if device, _, ok := parseDeviceTopic(topic); ok && w.CanPublishFor(sender, device) {
		return device
	}
	return sender
}

func (w *fakeBackend) FindRevokedDeviceForTopic(sender, topic string) (revoked string) {
	device, _, _ := parseDeviceTopic(topic)
	w.withLock(func() {
		if w.gatewayByDevice[device] == sender && w.certErrorsByDevice[device] == "revoked" {
			revoked = device
		}
	})
	return revoked
}

func (w *fakeBackend) GetDeviceConfigJSON(device string) (config []byte) {
	w.withLock(func() { config = fmt.Appendf(nil, "%s:%s", device, w.configByDevice[device]) })
	return config
}

func (w *fakeBackend) OnConnect(device, _ string) {
	w.withLock(func() { w.connectionCountByDevice[device]++ })
}
func (w *fakeBackend) OnDisconnect(device string) {
	w.withLock(func() { w.connectionCountByDevice[device]-- })
}
func (w *fakeBackend) OnConnectionRejected(device, reason string) {
	w.withLock(func() { w.rejections = append(w.rejections, device+": "+reason) })
}

func (w *fakeBackend) Write(p []byte) (int, error) {
	w.withLock(func() { w.log.Write(p) })
	return len(p), nil
}

func (w *fakeBackend) Submit(ctx context.Context, m ingest.Message, onDurable func()) (ingest.Receipt, error) {
	w.mu.Lock()
	if w.isQueueFull {
		w.mu.Unlock()
		<-ctx.Done()
		return ingest.Receipt{}, ctx.Err()
	}
	defer w.mu.Unlock()
	if m.IsWaveform && w.isWaveformBufferFull {
		return ingest.Receipt{}, ingest.ErrWaveformsBusy
	}
	m.Payload = bytes.Clone(m.Payload)
	w.submittedMessages = append(w.submittedMessages, m)
	if w.isQueueDown || m.IsWaveform && w.isWaveformQueueDown {
		w.pendingDurableCallbacks = append(w.pendingDurableCallbacks, onDurable)
	} else {
		onDurable()
	}

	var r ingest.Receipt
	quoted := string(m.Payload[:min(len(m.Payload), 1000)])
	switch {
	case m.IsWaveform:
	case m.Topic != "" && m.Topic != formatReadingsTopic(m.Device):
		r.RejectReasons = []string{"wrong topic"}
	case len(m.Payload) > ingest.MaxPayloadBytes:
		r.RejectReasons = []string{"too large"}
	case strings.HasPrefix(quoted, "bad"):
		r.RejectReasons = []string{"cannot read " + quoted}
	case strings.HasPrefix(quoted, "part"):
		r.AcceptedReadingCount = 1
		r.RejectedEntryCount = 100
		r.RejectReasons = []string{"an entry has no time", "and 99 more"}
	case strings.HasPrefix(quoted, "odd"):
		r.AcceptedReadingCount = 1
		r.DoubtReasons = []string{"out of range"}
	default:
		r.AcceptedReadingCount = 1
	}
	r.RejectedEntryCount = max(r.RejectedEntryCount, len(r.RejectReasons))
	return r, nil
}

// markOldestMessagesDurable simulates the queue confirming the n oldest unconfirmed messages, by
// calling their callbacks in pendingDurableCallbacks.
func (w *fakeBackend) markOldestMessagesDurable(n int) {
	w.withLock(func() {
		for _, durable := range w.pendingDurableCallbacks[:n] {
			durable()
		}
		w.pendingDurableCallbacks = w.pendingDurableCallbacks[n:]
	})
}

func (w *fakeBackend) listSubmittedMessages() (messages []ingest.Message) {
	w.withLock(func() { messages = slices.Clone(w.submittedMessages) })
	return messages
}

func formatReadingsTopic(device string) string { return "devices/" + device + "/readings" }

// hubFixture is a hub running on loopback with a fakeBackend.
type hubFixture struct {
	testing.TB
	*fakeBackend
	hub        *Hub
	stopHub    context.CancelFunc
	hubStopped chan struct{}
}

func newFixture(t testing.TB, configureHub ...func(*Hub)) *hubFixture {
	w := &fakeBackend{certErrorsByDevice: map[string]string{}, gatewayByDevice: map[string]string{}, configByDevice: map[string]string{}, connectionCountByDevice: map[string]int{}}
	h := New(Config{
		MQTTListener:   must.Get(net.Listen("tcp", "127.0.0.1:0")),
		HTTPSListener:  must.Get(net.Listen("tcp", "127.0.0.1:0")),
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return serverCert, nil },
		Registry:       w,
		NewSubmitter:   func() ingest.Submitter { return w },
		Observer:       w,
		FallbackHandler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(rw, "public, with %d certificates", len(r.TLS.PeerCertificates))
		}),
		Log:     slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug})),
		Metrics: prometheus.NewRegistry(),
	})
	// The hub's connection timeouts are set to an hour, so that none expires on a slow machine
	// unless a test shortens it.
	l := &h.limits
	l.handshakeTimeout = time.Hour
	l.connectTimeout = time.Hour
	l.partialReadTimeout = time.Hour
	l.mqttDurabilityTimeout = time.Hour
	l.httpsDurabilityTimeout = time.Hour
	l.connectionRecheckInterval = time.Hour
	l.shutdownDrainTimeout = time.Millisecond
	l.closeLingerTimeout = testenv.WaitTimeout / 3
	for _, f := range configureHub {
		f(h)
	}

	ctx, stop := context.WithCancel(context.Background())
	r := &hubFixture{TB: t, fakeBackend: w, hub: h, stopHub: stop, hubStopped: make(chan struct{})}
	go func() {
		defer close(r.hubStopped)
		if err := h.Run(ctx); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() {
		stop()
		receiveOrFail(t, r.hubStopped)
		r.assertNoLeaks()
	})
	testenv.WaitUntil(t, "the hub to be ready", func() bool { return h.Ready() == nil })
	return r
}

// useShortCheckInterval makes the hub detect timeouts within milliseconds.
func useShortCheckInterval(h *Hub) { h.limits.connectionRecheckInterval = 5 * time.Millisecond }

func (r *hubFixture) assertNoLeaks() {
	h := r.hub
	for what, n := range map[string]int{
		"sessions": len(h.connections.mqttSessions), "callers": len(h.connections.httpsConnections), "unauthenticated sockets": h.acceptor.unauthenticatedSockets.Len(),
		"clients": h.broker.server.Clients.Len(), "subscriptions": int(h.broker.server.Info.Subscriptions),
		"counted sessions": int(testutil.ToFloat64(h.metrics.mqttConnections)), "counted HTTPS connections": int(testutil.ToFloat64(h.metrics.httpsConnections)),
	} {
		if n != 0 {
			r.Errorf("%d %s are left", n, what)
		}
	}
	testenv.WaitUntil(r, "all buffers to be released", func() bool { return h.messageBufferPool.totalByteQuota.TryAcquire(maxTotalBufferBytes) })
	for device, n := range r.connectionCountByDevice {
		if n != 0 {
			r.Errorf("the observer has %d connections for %s", n, device)
		}
	}
}

func (r *hubFixture) getMQTTAddress() string { return r.hub.cfg.MQTTListener.Addr().String() }

// waitForIdleSessions returns the device's sessions once all are waiting for a packet.
func (r *hubFixture) waitForIdleSessions(device string) []*mqttSession {
	r.hub.connections.mu.Lock()
	sessions := r.hub.connections.mqttSessions.listConnections(device)
	r.hub.connections.mu.Unlock()
	for _, s := range sessions {
		testenv.WaitUntil(r, "the session to be idle", func() bool { return s.getReaderWaitStartUptime()%waitStateCount == waitingForPacket })
	}
	return sessions
}

// recheckConnectionsUntil calls recheckConnections until done returns true. It replaces the periodic check in
// tests where a short timeout must not expire early.
func (r *hubFixture) recheckConnectionsUntil(done func() bool) {
	r.Helper()
	testenv.WaitUntil(r, "recheckConnections to take effect", func() bool {
		r.hub.recheckConnections("")
		return done()
	})
}

func (s *mqttSession) isClosing() bool { return s.ctx.Err() != nil }

func (r *hubFixture) waitForSubmittedMessageCount(n int) {
	r.Helper()
	testenv.WaitUntil(r, fmt.Sprint(n, " messages submitted"), func() (ok bool) {
		r.withLock(func() { ok = len(r.submittedMessages) >= n })
		return ok
	})
}

func (r *hubFixture) waitForRejection(device, reason string) {
	r.Helper()
	testenv.WaitUntil(r, device+" rejected: "+reason, func() (ok bool) {
		r.withLock(func() { ok = slices.Contains(r.rejections, device+": "+reason) })
		return ok
	})
}

func (r *hubFixture) waitForRejectionCount(metricLabel string, minCount float64) {
	r.Helper()
	testenv.WaitUntil(r, fmt.Sprint(minCount, " counted as ", metricLabel), func() bool {
		return testutil.ToFloat64(r.hub.metrics.rejections.WithLabelValues(metricLabel)) >= minCount
	})
}

// waitUntilClosed fails the test unless the hub closes conn, and returns the bytes received before
// that.
func waitUntilClosed(t testing.TB, conn net.Conn) []byte {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(testenv.WaitTimeout))
	rest, err := io.ReadAll(conn)
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		t.Fatal("the hub left the connection open")
	}
	conn.Close()
	return rest
}
