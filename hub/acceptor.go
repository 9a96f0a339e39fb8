package hub

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// acceptRetryDelay is the delay before retrying to accept or register a connection.
const acceptRetryDelay = 20 * time.Millisecond

// connectionAcceptor accepts TCP connections, and limits the resources that they can use before
// their peers are authenticated.
type connectionAcceptor struct {
	hub *Hub
	// handshakeSemaphore has a slot for each TLS handshake that may compute at once. A handshake
	// releases its slot while it waits for the peer, so a burst of handshakes does not starve
	// established connections of CPU, and an unresponsive peer blocks no other handshake.
	handshakeSemaphore chan struct{}
	// handshakeAdmissionMu lets only one new TLS handshake at a time wait on handshakeSemaphore, so
	// that handshakes in progress finish, and free their memory, before more begin.
	handshakeAdmissionMu sync.Mutex

	mu                     sync.Mutex
	unauthenticatedSockets list.List // holds *acceptedSocket values, oldest first
}

// runAcceptLoop calls handle in a new goroutine for each connection, until ctx ends. It retries
// after errors such as file descriptor exhaustion.
func (d *connectionAcceptor) runAcceptLoop(ctx context.Context, l net.Listener, handle func(*acceptedSocket)) error {
	h := d.hub
	defer l.Close()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			s := d.addUnauthenticatedSocket(ctx, conn)
			h.backgroundTasks.Go(func() { handle(s) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accept devices on %s: %w", l.Addr(), err)
		default:
			h.warningLogLimiter.Do(func() { h.cfg.Log.Warn("cannot accept a connection; retrying", "error", err) })
			d.evictOldestIfFull(1)
			time.Sleep(acceptRetryDelay)
		}
	}
}

// addUnauthenticatedSocket wraps conn and adds it to the list of unauthenticated sockets, waiting
// until the list has capacity.
func (d *connectionAcceptor) addUnauthenticatedSocket(ctx context.Context, conn net.Conn) *acceptedSocket {
	for ctx.Err() == nil && !d.evictOldestIfFull(d.hub.limits.maxUnauthenticatedSockets) {
		time.Sleep(acceptRetryDelay)
	}
	s := &acceptedSocket{Conn: conn, acceptor: d, acceptedAtUptime: getUptime()}
	d.mu.Lock()
	defer d.mu.Unlock()
	s.unauthenticatedListElement = d.unauthenticatedSockets.PushBack(s)
	d.hub.metrics.unauthenticatedConnections.Inc()
	return s
}

// evictOldestIfFull closes the oldest unauthenticated socket if there are at least maxSocketCount
// such sockets and the oldest has exceeded limits.evictionGracePeriod. It reports whether another
// socket can now be added.
func (d *connectionAcceptor) evictOldestIfFull(maxSocketCount int) bool {
	d.mu.Lock()
	if d.unauthenticatedSockets.Len() < maxSocketCount {
		d.mu.Unlock()
		return true
	}
	oldest := d.unauthenticatedSockets.Front().Value.(*acceptedSocket)
	d.mu.Unlock()
	if getUptime()-oldest.acceptedAtUptime < d.hub.limits.evictionGracePeriod {
		return false
	}
	d.hub.recordRejection("", oldest.RemoteAddr(), errTooManyUnauthenticatedSockets)
	oldest.Close()
	return true
}

// acceptedSocket is the TCP connection beneath TLS. During the TLS handshake, its Read enforces the
// handshake's size, time and concurrency limits.
type acceptedSocket struct {
	net.Conn
	acceptor                   *connectionAcceptor
	acceptedAtUptime           time.Duration
	unauthenticatedListElement *list.Element   // nil once authenticated; guarded by acceptor.mu
	handshakeState             *handshakeState // nil once the handshake is over
}

// handshakeState is the state of a TLS handshake in progress.
type handshakeState struct {
	ctx                      context.Context
	remainingPeerWaitTimeout time.Duration // how much longer the hub will wait for the peer
	bytesRead                int
	hasHandshakeSlot         bool
	unverifiedDeviceID       string // from the certificate; key possession is not yet proven
}

// markAuthenticated removes s from the list of unauthenticated sockets. It is idempotent.
func (s *acceptedSocket) markAuthenticated() {
	s.acceptor.mu.Lock()
	defer s.acceptor.mu.Unlock()
	if s.unauthenticatedListElement != nil {
		s.acceptor.unauthenticatedSockets.Remove(s.unauthenticatedListElement)
		s.unauthenticatedListElement = nil
		s.acceptor.hub.metrics.unauthenticatedConnections.Dec()
	}
}

func (s *acceptedSocket) Close() error {
	s.markAuthenticated()
	return s.Conn.Close()
}

func (s *acceptedSocket) Read(p []byte) (int, error) {
	if s.handshakeState == nil {
		return s.Conn.Read(p)
	}
	return s.readDuringHandshake(p)
}

// readDuringHandshake reads into p while the TLS handshake is in progress. Only time spent waiting
// for the peer counts toward the handshake timeout, so that no device times out while it waits on
// handshakeSemaphore during a burst of reconnections.
func (s *acceptedSocket) readDuringHandshake(p []byte) (int, error) {
	if s.handshakeState.bytesRead > maxHandshakeBytes {
		return 0, errors.New("too long")
	}
	s.releaseHandshakeSlot()
	start := time.Now()
	_ = s.SetDeadline(start.Add(s.handshakeState.remainingPeerWaitTimeout)) // if s is closed, Read returns the error
	n, err := s.Conn.Read(p)
	s.handshakeState.remainingPeerWaitTimeout -= time.Since(start)
	first := s.handshakeState.bytesRead == 0
	s.handshakeState.bytesRead += n
	if err != nil {
		return n, err
	}
	if first {
		s.handshakeState.remainingPeerWaitTimeout = s.acceptor.hub.limits.handshakeTimeout
		s.acceptor.handshakeAdmissionMu.Lock()
		defer s.acceptor.handshakeAdmissionMu.Unlock()
	}
	select {
	case s.acceptor.handshakeSemaphore <- struct{}{}:
		s.handshakeState.hasHandshakeSlot = true
		return n, s.SetWriteDeadline(time.Now().Add(s.handshakeState.remainingPeerWaitTimeout))
	case <-s.handshakeState.ctx.Done():
		return 0, errHubStopping
	}
}

// releaseHandshakeSlot releases the semaphore that limits concurrent TLS handshake computation, if
// s holds it.
func (s *acceptedSocket) releaseHandshakeSlot() {
	if s.handshakeState.hasHandshakeSlot {
		s.handshakeState.hasHandshakeSlot = false
		<-s.acceptor.handshakeSemaphore
	}
}

// performHandshake returns the TLS connection, and the device if config identifies one. On failure
// it records the reason, closes s and returns nil.
func (s *acceptedSocket) performHandshake(ctx context.Context, config *tls.Config) (conn *tls.Conn, device string) {
	h := s.acceptor.hub
	state := &handshakeState{ctx: ctx, remainingPeerWaitTimeout: h.limits.connectTimeout}
	s.handshakeState = state
	conn = tls.Server(s, config)
	err := conn.HandshakeContext(ctx)
	s.releaseHandshakeSlot()
	s.handshakeState = nil
	if err == nil {
		_ = s.SetDeadline(time.Time{}) // if s is closed, the next read returns the error
		return conn, state.unverifiedDeviceID
	}

	cause, refused := errors.AsType[*disconnectReason](err)
	switch {
	case refused:
	case ctx.Err() != nil, errors.Is(err, net.ErrClosed), state.bytesRead == 0 && !errors.Is(err, os.ErrDeadlineExceeded):
		cause = errPeerClosed // for example, a load balancer's health check
	case errors.Is(err, os.ErrDeadlineExceeded):
		cause = errIdleTimeout
	default:
		cause = &disconnectReason{metricLabel: "handshake", message: "TLS handshake failed: " + err.Error()}
	}
	h.recordRejection(state.unverifiedDeviceID, s.RemoteAddr(), cause)
	if refused {
		defer time.AfterFunc(h.limits.closeLingerTimeout, func() { s.Close() }).Stop()
		s.discardInput()
	}
	s.Close()
	return nil, ""
}

// discardInput reads and discards input until either side closes. Closing with unread input would
// reset the connection, and the peer could lose the hub's final packets.
func (s *acceptedSocket) discardInput() {
	_ = s.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, s) // EOF and errors both end the wait
}

// newTLSConfig returns a server config that requests a client certificate but does not verify it.
// The caller must verify the certificate.
func (h *Hub) newTLSConfig() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: h.cfg.GetCertificate,
		ClientAuth:     tls.RequestClientCert,
	}
}

// newMutualTLSConfig returns a server config whose handshake succeeds only if the DeviceRegistry
// accepts the client certificate.
func (h *Hub) newMutualTLSConfig() *tls.Config {
	// TLS session tickets are encrypted with the keys of the outer config, so all per-connection
	// configs share those keys.
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		s := hello.Conn.(*acceptedSocket)
		config := h.newTLSConfig()
		// Unlike VerifyPeerCertificate, VerifyConnection also runs on session resumption.
		config.VerifyConnection = func(state tls.ConnectionState) (err error) {
			if len(state.PeerCertificates) == 0 {
				return errNoCertificate
			}
			s.releaseHandshakeSlot() // IdentifyDevice may block on the store
			s.handshakeState.unverifiedDeviceID, err = h.cfg.Registry.IdentifyDevice(s.handshakeState.ctx, state.PeerCertificates)
			if err != nil {
				return newCertificateError(err)
			}
			return nil
		}
		return config, nil
	}}
}
