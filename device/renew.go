package device

import (
	"bytes"
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/wardwire/wardwire/internal/platform/atomicfile"
	"github.com/wardwire/wardwire/internal/platform/retry"
)

// maxRenewalCheckInterval is approximately the longest time before a change of CA is detected.
const maxRenewalCheckInterval = time.Hour

// runRenewalLoop periodically refreshes the CAs and renews the device certificate when due, until
// ctx ends. An open connection is unaffected; the next connection uses the new credentials.
func (c *Client) runRenewalLoop(ctx context.Context) {
	credentials := c.cfg.Credentials
	renewalFraction := 0.62 + 0.09*rand.Float64() // jitter, so that a batch of devices does not renew at once
	for {
		if err := credentials.refreshCAsAndRenewIfDue(ctx, c.cfg.RenewAddr, renewalFraction); err != nil && ctx.Err() == nil {
			c.cfg.Logger.Warn("cannot bring the certificate and CAs up to date; will try again", "expires", credentials.Expires(), "error", err)
		}
		// Renewal is checked about fifty times per certificate lifetime, so that a failed renewal
		// can be retried many times before expiry.
		leaf := credentials.getKeyPair().Leaf
		interval := max(time.Second, min(maxRenewalCheckInterval, leaf.NotAfter.Sub(leaf.NotBefore)/50))
		if retry.Sleep(ctx, interval/2+rand.N(interval)) != nil {
			return
		}
	}
}

// refreshCAsAndRenewIfDue saves the CAs of the hub at addr, and renews the device certificate if
// renewalFraction of its lifetime has elapsed or its issuer has been replaced. The CAs are saved
// first, because the hub treats a renewal as proof that the device has the current CAs.
func (c *Credentials) refreshCAsAndRenewIfDue(ctx context.Context, addr string, renewalFraction float64) error {
	server := estClient{addr, c.TLSConfig()}
	authorities, err := server.fetchCAs(ctx)
	if err != nil {
		return err
	}
	if err := c.saveAndTrustCAs(authorities); err != nil {
		return err
	}
	leaf := c.getKeyPair().Leaf
	age, lifetime := time.Since(leaf.NotBefore), leaf.NotAfter.Sub(leaf.NotBefore)
	if age.Seconds() < renewalFraction*lifetime.Seconds() && !isIssuerReplaced(leaf, authorities) {
		return nil
	}
	if err := c.renewCertificate(ctx, server); err != nil {
		return fmt.Errorf("renew: %w", err)
	}
	return nil
}

func (c *Credentials) saveAndTrustCAs(authorities []*x509.Certificate) error {
	path, bundle := filepath.Join(c.dir, caBundleFileName), encodeCertificatesPEM(authorities)
	if old, _ := os.ReadFile(path); !bytes.Equal(old, bundle) { // skip an identical write, to limit flash wear
		if err := atomicfile.WriteFile(path, bundle, 0o600); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rootCAs = newCertPool(authorities)
	return nil
}

// isIssuerReplaced reports whether authorities includes a CA that replaced leaf's issuer. The hub
// lists them oldest first, each followed by its own issuers.
func isIssuerReplaced(leaf *x509.Certificate, authorities []*x509.Certificate) bool {
	signed := leaf // advances to each issuer of leaf in turn
	for _, ca := range authorities {
		if signed.CheckSignatureFrom(ca) == nil {
			signed = ca
		} else if signed != leaf {
			return true
		}
	}
	return false
}

// renewCertificate gets a new certificate for the existing key. Only one file changes, so a crash
// cannot leave a mismatched certificate and key.
func (c *Credentials) renewCertificate(ctx context.Context, server estClient) error {
	base := filepath.Join(c.dir, FileStem(c.id))
	key, err := os.ReadFile(base + ".key")
	if err != nil {
		return err
	}
	cert, err := server.requestCertificate(ctx, c.id, "", c.getKeyPair().PrivateKey.(crypto.Signer))
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return fmt.Errorf("check the new certificate against %s.key: %w", base, err)
	}
	if err := atomicfile.WriteFile(base+".crt", cert, 0o600); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keyPair = pair
	return nil
}

func (c *Credentials) getKeyPair() tls.Certificate {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keyPair
}

// Expires returns the expiry time of the current certificate.
func (c *Credentials) Expires() time.Time { return c.getKeyPair().Leaf.NotAfter }
