// Package hub serves the device ports: MQTT and HTTPS over TLS, with the client certificate as the
// device's identity. It passes each message to an ingest.Submitter, and acknowledges it only once
// it is durable.
package hub

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
)

// DeviceRegistry authenticates and authorizes devices. Only its IdentifyDevice method may block.
type DeviceRegistry interface {
	// IdentifyDevice returns the id of the device that the certificate chain authenticates. On
	// failure, err's message is a short reason, and device is still set if chain appears to belong
	// to a known device.
	IdentifyDevice(ctx context.Context, chain []*x509.Certificate) (device string, err error)
	// RecheckCertificate returns an error if leaf, a certificate of device that IdentifyDevice
	// accepted earlier, is no longer valid.
	RecheckCertificate(device string, leaf *x509.Certificate) error
	// CanPublishFor reports whether the authenticated device sender may publish for device: either
	// the two ids are equal, or sender is device's gateway.
	CanPublishFor(sender, device string) bool
	// ResolveDeviceFromTopic returns the device to which a publish by sender on topic is attributed.
	ResolveDeviceFromTopic(sender, topic string) (device string)
	// FindRevokedDeviceForTopic returns the id of the device that topic names, if that device is revoked
	// and sender is its gateway. Otherwise it returns "".
	FindRevokedDeviceForTopic(sender, topic string) (device string)
	// GetDeviceConfigJSON returns the JSON for the device's config topic.
	GetDeviceConfigJSON(device string) []byte
}

// ConnectionObserver is notified of device connections, disconnections and rejections. Its methods
// must not block.
type ConnectionObserver interface {
	// OnConnect is called when a device opens an MQTT connection.
	OnConnect(device, remoteAddr string)
	// OnDisconnect is called once for each call of OnConnect.
	OnDisconnect(device string)
	// OnConnectionRejected is called when a known device is rejected or forcibly disconnected.
	OnConnectionRejected(device, reason string)
}

// Config holds a Hub's dependencies. Every field is required.
type Config struct {
	MQTTListener, HTTPSListener net.Listener // plain TCP listeners, which Run wraps in TLS and closes
	GetCertificate              func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	Registry                    DeviceRegistry
	NewSubmitter                func() ingest.Submitter // called once for each connection
	Observer                    ConnectionObserver
	FallbackHandler             http.Handler // serves the HTTPS port's other paths, and checks r.TLS itself
	Log                         *slog.Logger
	Metrics                     prometheus.Registerer
}

// Hub serves the MQTT and HTTPS device ports.
type Hub struct {
	cfg               Config
	limits            connectionLimits
	metrics           hubMetrics
	acceptor          *connectionAcceptor
	broker            *mqttBroker
	messageBufferPool *bufferPool
	connections       connectionRegistry
	ackScheduler      ackScheduler
	// Connection rechecks and config refreshes have separate work queues, so that a fleet-wide
	// config change cannot delay the disconnection of a revoked device.
	connectionRecheckQueue, configRefreshQueue *deviceWorkQueue

	isAcceptingConnections atomic.Bool
	backgroundTasks        sync.WaitGroup // goroutines that Run waits for and that return no error
	warningLogLimiter      rate.Sometimes
}

// New returns a Hub. Call Run to start it.
func New(cfg Config) *Hub {
	h := &Hub{
		cfg:                    cfg,
		limits:                 defaultConnectionLimits,
		metrics:                newMetrics(cfg.Metrics),
		messageBufferPool:      newBufferPool(),
		connections:            connectionRegistry{mqttSessions: connectionsByDevice[*mqttSession]{}, httpsConnections: connectionsByDevice[*httpsConnection]{}},
		connectionRecheckQueue: newDeviceWorkQueue(),
		configRefreshQueue:     newDeviceWorkQueue(),
		warningLogLimiter:      rate.Sometimes{First: 10, Interval: time.Second},
	}
	h.acceptor = &connectionAcceptor{hub: h, handshakeSemaphore: make(chan struct{}, runtime.GOMAXPROCS(0))}
	h.broker = newMQTTBroker(h)
	return h
}

// Ready returns nil while the hub is accepting connections.
func (h *Hub) Ready() error {
	if !h.isAcceptingConnections.Load() {
		return errors.New("the hub is not taking connections")
	}
	return nil
}

// Run serves devices until ctx ends. It then makes Ready return an error, stops accepting
// connections and messages, waits at most a few seconds for submitted messages to become durable,
// sends their acknowledgements, and disconnects. The submitters must therefore keep working until
// Run returns. Run may be called once.
func (h *Hub) Run(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	acceptCtx, stopAccepting := context.WithCancel(context.WithoutCancel(ctx))
	server := newHTTPSServer(acceptCtx, h)
	h.isAcceptingConnections.Store(true)

	tasks.Go(func() error {
		return h.acceptor.runAcceptLoop(acceptCtx, h.cfg.MQTTListener, h.newMQTTHandler(acceptCtx))
	})
	tasks.Go(func() error { return h.acceptor.runAcceptLoop(acceptCtx, h.cfg.HTTPSListener, server.handleSocket) })
	tasks.Go(server.run)
	h.backgroundTasks.Go(func() { h.runPeriodicChecks(ctx) })
	h.backgroundTasks.Go(func() { h.connectionRecheckQueue.run(ctx, h.recheckConnections) })
	h.backgroundTasks.Go(func() { h.configRefreshQueue.run(ctx, h.broker.refreshDeviceConfig) })

	<-ctx.Done()
	h.isAcceptingConnections.Store(false)
	stopAccepting()
	h.drainAllSessions()
	server.drainRequests()
	err := tasks.Wait()
	h.backgroundTasks.Wait()
	return err
}
