package hub

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
)

// mqttSession is one MQTT connection. No state outlives the connection, since the device may
// reconnect to another hub. While idle it has one goroutine, the reader, and no buffers other than
// those of TLS.
type mqttSession struct {
	hub          *Hub
	socket       *acceptedSocket
	conn         *tls.Conn
	device       string
	certificate  *x509.Certificate
	clientID     string // guarded by connectionRegistry.mu
	outputBuffer writeBuffer
	acks         ackQueue

	ctx             context.Context // cancelled when no more packets are to be accepted
	cancel          context.CancelFunc
	closeOnce       sync.Once
	closeReason     *disconnectReason // why the session is closing; set by requestClose
	forceCloseTimer *time.Timer       // closes the socket if the session has not ended in time

	packedReaderWaitState atomic.Int64 // what the reader is waiting for, packed with the uptime at which it began
	idleTimeoutNanos      atomic.Int64 // how long the peer may be silent, as a Duration

	// brokerClient and the fields below it need no lock, because only the reader goroutine accesses
	// them. Other goroutines may use brokerClient once it is set.
	brokerClient            *mqtt.Client // nil until CONNECT
	submitter               ingest.Submitter
	isWaveformConnection    bool // the client id ends with waveformClientIDSuffix
	headerBuffer            [1]byte
	lastPublishTopic        string // cached, since the next PUBLISH usually repeats it
	topicAliases            map[uint16]string
	packetIDsAwaitingPubrel map[uint16]bool // QoS 2 packet ids that await PUBREL

	retainedTopicHashes map[uint64]bool // topics on which a retained message has been relayed
}

func (h *Hub) newMQTTHandler(ctx context.Context) func(*acceptedSocket) {
	config := h.newMutualTLSConfig()
	return func(sock *acceptedSocket) {
		conn, device := sock.performHandshake(ctx, config)
		if conn == nil {
			return
		}
		sock.markAuthenticated()
		s := h.newSession(sock, conn, device)
		h.registerSession(s)
		// A revocation between the handshake and registerSession would have missed this session, so
		// check again.
		if err := h.cfg.Registry.RecheckCertificate(device, s.certificate); err != nil {
			s.requestClose(newCertificateError(err))
		}
		if err := s.processNextPacket(); err != nil {
			s.close(err)
			return
		}
		// The read loop runs in a new goroutine, so that this goroutine's stack, which the TLS
		// handshake enlarged, is freed.
		h.backgroundTasks.Go(s.runReadLoop)
	}
}

func (h *Hub) newSession(sock *acceptedSocket, conn *tls.Conn, device string) *mqttSession {
	s := &mqttSession{hub: h, socket: sock, conn: conn, device: device, submitter: h.cfg.NewSubmitter()}
	s.certificate = conn.ConnectionState().PeerCertificates[0]
	s.outputBuffer.Conn = conn
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.acks.init(s)
	s.idleTimeoutNanos.Store(int64(h.limits.connectTimeout))
	s.setReaderWaitState(waitingForPacket)
	return s
}

func (s *mqttSession) runReadLoop() {
	var err error
	for err == nil {
		err = s.processNextPacket()
	}
	s.close(err)
}

// handlePacket dispatches one packet by type. It does not retain body.
func (s *mqttSession) handlePacket(header packets.FixedHeader, body []byte) (err error) {
	// mochi's decoders panic on some truncated packets.
	defer func() {
		if p := recover(); p != nil {
			s.hub.warningLogLimiter.Do(func() { s.hub.cfg.Log.Warn("a packet caused a panic", "device", s.device, "panic", p) })
			err = newProtocolError(packets.ErrMalformedPacket)
		}
	}()
	switch {
	case s.ctx.Err() != nil:
		return errPeerClosed // closeReason already holds the actual reason
	case s.brokerClient == nil && header.Type != packets.Connect:
		return newProtocolError(packets.ErrProtocolViolationRequireFirstConnect)
	case header.Type == packets.Publish:
		return s.handlePublish(header, body)
	case header.Type == packets.Pubrel:
		return s.handlePubrel(body)
	case header.Type == packets.Pingreq:
		s.outputBuffer.appendBytes(packets.Pingresp<<4, 0)
	case header.Type == packets.Disconnect:
		return errPeerClosed
	default:
		// Clone body, because mochi's decoded packet points into it.
		err = s.handleControlPacket(header, bytes.Clone(body))
	}
	if err != nil {
		return err
	}
	return s.outputBuffer.flush()
}

// handleControlPacket handles CONNECT, SUBSCRIBE and UNSUBSCRIBE. It is separate from handlePacket
// so that its large stack frame does not enlarge every reader's stack.
func (s *mqttSession) handleControlPacket(header packets.FixedHeader, body []byte) error {
	pk := &packets.Packet{FixedHeader: header}
	var decode func([]byte) error
	handler := s.hub.broker.handleSubscribe
	switch {
	case s.brokerClient == nil:
		decode, handler = pk.ConnectDecode, (*mqttSession).handleConnect
	case header.Type == packets.Subscribe:
		pk.ProtocolVersion = s.getProtocolVersion()
		decode = pk.SubscribeDecode
	case header.Type == packets.Unsubscribe:
		pk.ProtocolVersion = s.getProtocolVersion()
		decode = pk.UnsubscribeDecode
		handler = s.hub.broker.applySubscriptionPacket
	default: // a second CONNECT, or an answer to something that the hub never sends
		return newProtocolError(packets.ErrProtocolViolation)
	}
	if decode(body) != nil {
		return newProtocolError(packets.ErrMalformedPacket)
	}
	return handler(s, pk)
}

func (s *mqttSession) getProtocolVersion() byte { return s.brokerClient.Properties.ProtocolVersion }

// handleConnect validates and accepts the CONNECT packet pk. The packet's will message, user name
// and password are ignored.
func (s *mqttSession) handleConnect(pk *packets.Packet) error {
	h := s.hub
	pk.Connect = packets.ConnectParams{
		ProtocolName:     pk.Connect.ProtocolName,
		ClientIdentifier: strings.Clone(pk.Connect.ClientIdentifier),
		Keepalive:        pk.Connect.Keepalive,
	}
	if code := pk.ConnectValidate(); code != packets.CodeSuccess {
		if code == packets.ErrProtocolViolationProtocolVersion {
			s.outputBuffer.appendBytes(packets.Connack<<4, 2, 0, packets.Err3UnsupportedProtocolVersion.Code) // an unsupported version gets a CONNACK before the close [MQTT-3.1.2-2]
		}
		return newProtocolError(code)
	}

	keepalive := time.Duration(pk.Connect.Keepalive) * time.Second
	if keepalive == 0 {
		keepalive = h.limits.defaultKeepalive
	}
	s.idleTimeoutNanos.Store(int64(keepalive + keepalive/2)) // the timeout is 1.5 times the keepalive [MQTT-3.1.2-22]
	s.isWaveformConnection = strings.HasSuffix(pk.Connect.ClientIdentifier, waveformClientIDSuffix)
	h.assignClientID(s, pk.Connect.ClientIdentifier)
	h.metrics.mqttConnections.Inc()
	h.cfg.Observer.OnConnect(s.device, s.socket.RemoteAddr().String())
	return h.broker.attachSession(s, pk)
}

// requestClose asks the reader goroutine to close the session with cause, without blocking. Only
// the first call has an effect. A timer closes the socket even if the peer is unresponsive.
func (s *mqttSession) requestClose(cause *disconnectReason) {
	s.closeOnce.Do(func() {
		s.closeReason = cause
		s.cancel()
		_ = s.socket.SetReadDeadline(processStartTime) // interrupts the reader; if the socket is closed, its read has already failed
		wait := s.hub.limits.closeLingerTimeout
		if cause == errHubStopping {
			wait += s.hub.limits.shutdownDrainTimeout
		}
		s.forceCloseTimer = time.AfterFunc(wait, func() { s.socket.Close() })
	})
}

// close tears down the session as the reader goroutine exits. An err that is not a disconnectReason
// is treated as a network error.
func (s *mqttSession) close(err error) {
	h := s.hub
	cause, ok := errors.AsType[*disconnectReason](err)
	if !ok {
		cause = errPeerClosed
	}
	s.requestClose(cause)
	cause = s.closeReason
	h.unregisterSession(s)
	h.recordRejection(s.device, s.socket.RemoteAddr(), cause)

	if cause == errHubStopping {
		s.acks.waitUntilAcksSent(h.limits.shutdownDrainTimeout)
		s.forceCloseTimer.Reset(h.limits.closeLingerTimeout)
	}
	s.acks.discardPendingAcks()
	if s.brokerClient != nil {
		h.broker.detachSession(s, cause)
		h.metrics.mqttConnections.Dec()
		h.cfg.Observer.OnDisconnect(s.device)
	}
	if s.outputBuffer.flush() == nil && s.conn.CloseWrite() == nil && cause != errPeerClosed {
		s.socket.discardInput()
	}
	s.socket.Close()
	s.forceCloseTimer.Stop()
}
