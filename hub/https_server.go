package hub

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// httpsServer serves the HTTPS port. It is also the net.Listener of its http.Server, so that its
// connections pass through the same connectionAcceptor as MQTT connections.
type httpsServer struct {
	hub           *Hub
	acceptCtx     context.Context // cancelled when no more messages are to be accepted
	tlsConfig     *tls.Config
	server        *http.Server
	acceptedConns chan net.Conn

	drainCtx              context.Context // cancelled when shutdownDrainTimeout expires
	cancelDrain           context.CancelFunc
	connectionStateByConn sync.Map // maps each net.Conn to its *httpsConnection
	connectionWaitGroup   sync.WaitGroup
}

type httpsConnectionContextKey struct{}

func newHTTPSServer(acceptCtx context.Context, h *Hub) *httpsServer {
	w := &httpsServer{hub: h, acceptCtx: acceptCtx, tlsConfig: h.newTLSConfig(), acceptedConns: make(chan net.Conn)}
	w.tlsConfig.NextProtos = []string{"h2", "http/1.1"}
	w.drainCtx, w.cancelDrain = context.WithCancel(context.Background())

	mux := http.NewServeMux()
	mux.HandleFunc("/devices/{id}/readings", w.handleMessage)
	mux.HandleFunc(waveformsPathPattern, w.handleMessage)
	mux.Handle("/", h.cfg.FallbackHandler)
	w.server = &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: h.limits.connectTimeout,
		ReadTimeout:       h.limits.partialReadTimeout, // readBody extends the read and write deadlines for a large body
		WriteTimeout:      3 * h.limits.partialReadTimeout,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    16 << 10,
		HTTP2: &http.HTTP2Config{
			MaxReadFrameSize: maxSmallMessageBytes,
			WriteByteTimeout: h.limits.partialReadTimeout,
			// The connection's HTTP/2 flow-control window exceeds the sum of its streams' windows.
			// Otherwise request bodies that await a buffer could fill it, and the bodies being read
			// could never finish.
			MaxConcurrentStreams:          32,
			MaxReceiveBufferPerStream:     64 << 10,
			MaxReceiveBufferPerConnection: 33 * 64 << 10,
		},
		ErrorLog:    log.New(panicLogWriter{h.cfg.Log}, "", 0),
		ConnContext: w.newConnContext,
		ConnState:   w.handleConnState,
	}
	return w
}

// handleSocket completes the TLS handshake and passes the connection to the http.Server. The
// certificate is not verified here, since a device with a missing or expired one may be enrolling.
func (w *httpsServer) handleSocket(s *acceptedSocket) {
	conn, _ := s.performHandshake(w.acceptCtx, w.tlsConfig)
	if conn == nil {
		return
	}
	select {
	case w.acceptedConns <- conn:
	case <-w.acceptCtx.Done():
		s.Close()
	}
}

func (w *httpsServer) run() error {
	err := w.server.Serve(w)
	w.connectionWaitGroup.Wait()
	if errors.Is(err, http.ErrServerClosed) || errors.Is(err, net.ErrClosed) {
		return nil
	}
	return fmt.Errorf("serve HTTPS: %w", err)
}

// drainRequests waits up to shutdownDrainTimeout for the requests in progress, responds to the
// unfinished ones with 503 and Retry-After, and closes every connection.
func (w *httpsServer) drainRequests() {
	limits := &w.hub.limits
	defer w.cancelDrain()
	defer time.AfterFunc(limits.shutdownDrainTimeout, w.cancelDrain).Stop()
	ctx, cancel := context.WithTimeout(context.Background(), limits.shutdownDrainTimeout+limits.closeLingerTimeout)
	defer cancel()
	_ = w.server.Shutdown(ctx) // remaining connections are closed below
	for _, c := range w.connectionStateByConn.Range {
		c.(*httpsConnection).socket.Close()
	}
}

func (w *httpsServer) newConnContext(ctx context.Context, conn net.Conn) context.Context {
	c := &httpsConnection{socket: conn.(*tls.Conn).NetConn().(*acceptedSocket), submitSemaphore: make(chan struct{}, 1)}
	w.connectionStateByConn.Store(conn, c)
	w.connectionWaitGroup.Add(1)
	return context.WithValue(ctx, httpsConnectionContextKey{}, c)
}

func (w *httpsServer) handleConnState(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		c, _ := w.connectionStateByConn.LoadAndDelete(conn)
		w.hub.unregisterHTTPSConnection(c.(*httpsConnection))
		w.connectionWaitGroup.Done()
	}
}

// Accept implements net.Listener. It returns the next connection that has completed its TLS
// handshake, or net.ErrClosed once acceptCtx is cancelled.
func (w *httpsServer) Accept() (net.Conn, error) {
	select {
	case conn := <-w.acceptedConns:
		return conn, nil
	case <-w.acceptCtx.Done():
		return nil, net.ErrClosed
	}
}

// Addr implements net.Listener. It returns the address of the HTTPS device port.
func (w *httpsServer) Addr() net.Addr { return w.hub.cfg.HTTPSListener.Addr() }

// Close implements net.Listener. It does nothing, because cancelling acceptCtx unblocks Accept.
func (w *httpsServer) Close() error { return nil }

// panicLogWriter is net/http's error log. It forwards only panics, because the other messages quote
// data from peers.
type panicLogWriter struct{ log *slog.Logger }

func (p panicLogWriter) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("http: panic")) || bytes.HasPrefix(line, []byte("http2: panic")) {
		p.log.Error("a request caused a panic", "panic", string(line))
	}
	return len(line), nil
}
