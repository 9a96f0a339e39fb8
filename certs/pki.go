// Package certs is a site's certificate authority. The store records which CAs are trusted. CA
// private keys stay in a data directory, and a host without a CA key sends signing requests over
// the message queue.
package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

// serverCertRenewalCheckInterval is how often Run checks whether the server certificate needs
// renewal. It is short, so that a certificate issued under a wrong clock is replaced soon after the
// clock is corrected.
const serverCertRenewalCheckInterval = 5 * time.Minute

// Config holds the settings and dependencies for Open.
type Config struct {
	DataDirectory      string        // the data directory
	ExtraHostnames     []string      // DNS names and IP addresses for the server certificate, besides the host's own
	DeviceCertLifetime time.Duration // 0 for DefaultDeviceCertLifetime

	DB           store.RecordStore
	Cache        *cache.Cache // must not be running yet
	RPCTransport queue.RPCTransport
	Log          *slog.Logger
	Metrics      prometheus.Registerer
}

// A PKI holds one process's copy of the site's trusted CAs and that process's server certificate,
// and issues certificates and CRLs. It is safe for concurrent use.
type PKI struct {
	dir                 dataDir
	serverCertHostnames []string
	deviceCertLifetime  time.Duration
	db                  store.RecordStore
	cache               *cache.Cache
	rpcTransport        queue.RPCTransport
	log                 *slog.Logger

	trustList         atomic.Pointer[TrustList]
	serverCertificate atomic.Pointer[serverCert]
	trustListChanged  wakeup.Signal
}

// Open returns the PKI for c.DataDirectory, creating the site's CA if neither the store nor the
// directory has one. Open blocks while the store is unavailable, and fails if the directory and the
// store belong to different sites. The caller must then call Run.
func Open(ctx context.Context, c Config) (*PKI, error) {
	if c.DeviceCertLifetime < 0 {
		return nil, errors.New("the lifetime of certificates must be positive")
	}
	p := &PKI{
		dir: dataDir(filepath.Clean(c.DataDirectory)), deviceCertLifetime: cmp.Or(c.DeviceCertLifetime, DefaultDeviceCertLifetime),
		db: c.DB, cache: c.Cache, rpcTransport: c.RPCTransport, log: c.Log, trustListChanged: wakeup.NewSignal(),
	}
	var err error
	p.serverCertHostnames, err = p.dir.listHostnames(c.ExtraHostnames)
	if err != nil {
		return nil, err
	}
	err = p.dir.withLock(ctx, func() error {
		trust, err := p.initializeTrustList(ctx)
		if err != nil {
			return err
		}
		p.trustList.Store(&trust)
		if err := p.dir.writeFile(CABundleFileName, trust.CABundle().PEM()); err != nil {
			return err
		}
		return p.loadServerCert(ctx)
	})
	if err != nil {
		return nil, err
	}
	WatchTrustList(c.Cache, func(t TrustList) {
		p.trustList.Store(&t)
		p.trustListChanged.Send()
	})
	p.registerMetrics(c.Metrics)
	return p, nil
}

// TrustList returns the site's certificate authorities, from memory. The caller must not modify the
// result.
func (p *PKI) TrustList() TrustList { return *p.trustList.Load() }

// Run renews the server certificate and updates ca.crt as needed, and serves other hosts' signing
// requests with the CA keys on this host, until ctx ends.
func (p *PKI) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	cancelByAuthority := map[string]context.CancelFunc{}
	for {
		p.reconcileSigningWorkers(ctx, &workers, cancelByAuthority)
		servingAuthorityID := p.TrustList().ServerCertAuthority().ID

		// Refresh the certificate files in a separate goroutine, so that a renewal that waits for
		// another host does not delay the handling of a trust list change.
		refreshCtx, cancel := context.WithCancel(ctx)
		var refreshing sync.WaitGroup
		refreshing.Go(func() {
			_ = retry.Do(refreshCtx, p.log, "keep the server certificate and ca.crt current", func() error { return p.refreshCertificateFiles(refreshCtx) })
		})
		p.waitForTrustChangeOrRenewal(ctx, servingAuthorityID)
		cancel()
		refreshing.Wait()
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// waitForTrustChangeOrRenewal blocks until the trust list changes, the server certificate is due
// for renewal, the CA for server certificates is no longer serverCertAuthorityID, or ctx ends.
func (p *PKI) waitForTrustChangeOrRenewal(ctx context.Context, serverCertAuthorityID string) {
	for checks := time.Tick(serverCertRenewalCheckInterval); ; {
		select {
		case <-checks:
			if p.serverCertificate.Load().needsRenewalByAge() || p.TrustList().ServerCertAuthority().ID != serverCertAuthorityID {
				return
			}
		case <-p.trustListChanged:
			return
		case <-ctx.Done():
			return
		}
	}
}

// reconcileSigningWorkers starts a signing worker for each of the site's own authorities whose key
// this host holds, and stops the workers of retired ones.
func (p *PKI) reconcileSigningWorkers(ctx context.Context, workers *sync.WaitGroup, cancelByAuthority map[string]context.CancelFunc) {
	for _, a := range p.TrustList().Authorities {
		switch stop := cancelByAuthority[a.ID]; {
		case stop != nil && !a.IsSiteOwned():
			stop()
			delete(cancelByAuthority, a.ID)
		case stop == nil && a.IsSiteOwned():
			key, err := p.dir.readCAKey(a.ID)
			if err == nil {
				workerCtx, stop := context.WithCancel(ctx)
				cancelByAuthority[a.ID] = stop
				workers.Go(func() { p.serveSigningRequests(workerCtx, key) })
			} else if !errors.Is(err, fs.ErrNotExist) {
				p.log.Error("cannot read a CA's key", "error", err)
			}
		}
	}
}

func (p *PKI) refreshCertificateFiles(ctx context.Context) error {
	var renewalErr error
	if p.needsServerCertRenewal() {
		renewalErr = p.renewServerCert(ctx)
	}
	return errors.Join(renewalErr, p.dir.withLock(ctx, func() error {
		if err := p.dir.writeFile(CABundleFileName, p.TrustList().CABundle().PEM()); err != nil {
			return fmt.Errorf("update %s: %w", CABundleFileName, err)
		}
		return p.saveServerCert()
	}))
}

func (p *PKI) registerMetrics(reg prometheus.Registerer) {
	promauto.With(reg).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "wardwire_ca_expiry_timestamp_seconds", Help: "When the CA that issues device certificates expires.",
	}, func() float64 { return float64(p.TrustList().IssuingAuthority().Chain.ExpiresAt().Unix()) })
	promauto.With(reg).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "wardwire_server_certificate_expiry_timestamp_seconds", Help: "When this process's server certificate expires; 0 if it has none.",
	}, func() float64 {
		if s := p.serverCertificate.Load(); s != nil {
			return float64(s.Leaf.NotAfter.Unix())
		}
		return 0
	})
}
