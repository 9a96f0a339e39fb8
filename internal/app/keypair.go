package app

import (
	"crypto/tls"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// A reloadingKeyPair is a TLS certificate and key in files that are renewed externally.
type reloadingKeyPair struct {
	certFile, keyFile string
	log               *slog.Logger

	certificate   atomic.Pointer[tls.Certificate]
	reloadLimiter rate.Sometimes
}

func loadKeyPair(certFile, keyFile string, log *slog.Logger) (*reloadingKeyPair, error) {
	k := &reloadingKeyPair{certFile: certFile, keyFile: keyFile, log: log, reloadLimiter: rate.Sometimes{Interval: time.Minute}}
	return k, k.load()
}

func (k *reloadingKeyPair) load() error {
	pair, err := tls.LoadX509KeyPair(k.certFile, k.keyFile)
	if err != nil {
		return err
	}
	k.certificate.Store(&pair)
	return nil
}

// getCertificate returns the certificate, and reloads its files at most once a minute.
func (k *reloadingKeyPair) getCertificate() *tls.Certificate {
	k.reloadLimiter.Do(func() {
		if err := k.load(); err != nil {
			k.log.Warn("cannot read a certificate again; keeping the previous one", "file", k.certFile, "error", err)
		}
	})
	return k.certificate.Load()
}
