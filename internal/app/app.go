// Package app is the server process. It opens the back ends, connects the roles, and starts and
// stops them in order.
package app

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/retention"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/api"
)

// Config holds a server's flags, data directory, version and logger.
type Config struct {
	Options
	DataDirectory string
	Version       string
	Log           *slog.Logger

	// EscalationDelays overrides how long an alert may stay unacknowledged before it is escalated.
	// Only tests set it; nil selects the defaults.
	EscalationDelays alerts.EscalationDelays

	// OnStarted, if set, is called once every role is ready.
	OnStarted func(StartupInfo)
}

// StartupInfo holds the addresses of a server that has become ready.
type StartupInfo struct {
	URL                       string // the base URL of the HTTP port for users and API clients
	MQTTAddress, HTTPSAddress string // the device ports' addresses, if the process is a hub

	// CreateFirstSignInLink returns the URL of an admin sign-in link. It is set only if there are
	// no users yet.
	CreateFirstSignInLink func(context.Context) (string, error)
}

// A serverProcess holds the back ends and components of one running server.
type serverProcess struct {
	Config
	*supervisor
	metrics    *prometheus.Registry
	listeners  portListeners
	httpServer *webServer

	broker        queue.Broker
	db            store.Store
	cache         *cache.Cache
	pki           *certs.PKI      // nil unless a role needs it
	accessService *access.Service // nil unless the process has the api role
	sharedServices

	retentionClock *retention.Clock
	timeZone       *time.Location
}

// Run serves until ctx ends or a role fails, and then shuts down gracefully.
func Run(ctx context.Context, c Config) (err error) {
	if err := c.validate(); err != nil {
		return err
	}
	p := &serverProcess{Config: c, metrics: prometheus.NewRegistry()}
	p.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	p.supervisor, ctx = newSupervisor(ctx, c.Log)
	defer func() { err = errors.Join(err, p.stop()) }()

	if err := p.start(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// start opens the process's listeners, back ends and components, in the reverse of their shutdown
// order. The web server starts early, so that it can report "not ready" while the process waits for
// the store.
func (p *serverProcess) start(ctx context.Context) error {
	for _, step := range []func(context.Context) error{
		p.bindPorts, p.startWebServer, p.openBackEnds, p.initQueueLossDetection, p.startQueueExclusivityCheck, p.loadRetentionClock,
		p.openPKI, p.addRoles, p.loadCache, p.startComponents, p.waitUntilReadyAndNotify,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// openPKI loads the site's certificates and ensures an admin token. It does nothing in a process
// that signs nothing and serves no TLS, so a writer on another host needs no certificates.
func (p *serverProcess) openPKI(ctx context.Context) (err error) {
	if !p.hasRole(roleHub) && !p.hasRole(roleAPI) && !p.httpServer.usesSiteCertificate() {
		return nil
	}
	p.pki, err = certs.Open(ctx, certs.Config{
		DataDirectory: p.DataDirectory, ExtraHostnames: p.Hostname, DeviceCertLifetime: daysToDuration(p.CertificateDays),
		DB: p.db, Cache: p.cache, RPCTransport: p.broker, Log: p.Log, Metrics: p.metrics,
	})
	if err != nil {
		return err
	}
	p.httpServer.sitePKI.Store(p.pki)
	p.addComponent(anyRole, "certificates", p.pki)
	return access.EnsureAdminToken(ctx, p.db, p.DataDirectory)
}

// loadCache starts the cache and waits for its first load. It must run after the roles have added
// their tables, and before they start.
func (p *serverProcess) loadCache(ctx context.Context) error {
	p.startComponent(ctx, registeredComponent{anyRole, "cache", p.cache})
	select {
	case <-p.cache.Loaded():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *serverProcess) waitUntilReadyAndNotify(ctx context.Context) error {
	if err := p.waitUntilReady(ctx); err != nil {
		return err
	}
	started := StartupInfo{URL: p.httpServer.getURL()}
	if p.hasRole(roleHub) {
		started.MQTTAddress = p.listeners.mqtt.Addr().String()
		started.HTTPSAddress = p.listeners.https.Addr().String()
	}
	if p.hasRole(roleAPI) && !p.accessService.HasUsers() {
		started.CreateFirstSignInLink = func(ctx context.Context) (string, error) {
			code, err := p.accessService.NewSignInLink(ctx, "")
			return started.URL + api.BuildSignInLinkPath(code), err
		}
	}
	p.Log.Info("ready", "version", p.Version, "url", started.URL, "mqtt", started.MQTTAddress, "https", started.HTTPSAddress)
	if p.OnStarted != nil {
		p.OnStarted(started)
	}
	return nil
}

// loadRetentionClock loads the clock that determines when stored data expires, and registers it as
// a component. It must run before any role starts, because a role could add an audit entry with a
// wrong system time, and the clock reads the newest entry's time.
func (p *serverProcess) loadRetentionClock(ctx context.Context) error {
	config := retention.ClockConfig{DB: p.db, GetLastActivityTime: p.getLastAuditTime, Log: p.Log, MetricsRegistry: p.metrics}
	err := retry.Do(ctx, p.Log, "load the retention clock", func() (err error) {
		p.retentionClock, err = retention.LoadClock(ctx, config)
		return err
	})
	if err == nil {
		p.addComponent(anyRole, "retention clock", p.retentionClock)
	}
	return err
}

// getLastAuditTime returns the time of the newest audit entry, or 0.
func (p *serverProcess) getLastAuditTime(ctx context.Context) (vitals.Time, error) {
	page, err := audit.NewLog(p.db).Find(ctx, audit.Query{Span: vitals.AllTime, Limit: 1})
	if len(page.Items) == 0 {
		return 0, err
	}
	return page.Items[0].Time, nil
}
