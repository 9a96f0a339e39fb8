package fleet

import (
	"context"
	"crypto/x509"
	"slices"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/vitals"
)

// CertificateError is a short reason why a certificate does not identify a device.
type CertificateError string

func (r CertificateError) Error() string { return string(r) }

// The errors for a client certificate that does not identify a device.
const (
	ErrNoCertificate           CertificateError = "no certificate"
	ErrUnknownIssuer           CertificateError = "unknown issuer"
	ErrIssuerExpired           CertificateError = "issuer expired"
	ErrCertificateExpired      CertificateError = "expired"
	ErrCertificateNotYetValid  CertificateError = "not yet valid"
	ErrWrongKeyUsage           CertificateError = "not for client use"
	ErrCertificateUnregistered CertificateError = "not registered"
	ErrCertificateRevoked      CertificateError = "revoked"
	ErrStoreDown               CertificateError = "not known, and the store cannot be reached"
)

// getRetainedCertExpirySpan returns the span from 30 days ago onward. A certificate is kept in the
// cache and in CRLs while its expiry time is in this span.
func getRetainedCertExpirySpan() vitals.Span {
	return vitals.Span{From: vitals.Now().Add(-30 * 24 * time.Hour), To: vitals.Forever}
}

// IdentifyDevice returns the id of the device that owns the client certificate chain[0]. The TLS
// handshake must already have proved that the peer has the private key. The error is a
// CertificateError or cache.ErrLoading.
//
// On error, device is the id that the certificate belongs to or names, if any. That id is not
// authenticated, and is only for diagnostics on the device's page.
func (d *Directory) IdentifyDevice(ctx context.Context, chain []*x509.Certificate) (device string, err error) {
	if len(chain) == 0 {
		return "", ErrNoCertificate
	}
	if err := d.cache.Ready(); err != nil {
		return "", err
	}
	leaf := chain[0]
	id := computeFingerprint(leaf)
	// A certificate with a known fingerprint needs no signature check, which was done when the
	// certificate was recorded.
	if c, ok := d.certificates.Get(id); ok {
		return c.DeviceID, d.verifyCachedCertificate(c, leaf)
	}

	claimed, _ := d.devices.Get(leaf.Subject.CommonName)
	if _, ok := d.trustedCAs.Load().FindIssuer(chain); !ok {
		return claimed.ID, ErrUnknownIssuer
	}
	if err := validateClientCertificate(leaf); err != nil {
		return claimed.ID, err
	}
	if d.cache.Sync(ctx) != nil {
		return claimed.ID, ErrStoreDown
	}
	if c, ok := d.certificates.Get(id); ok {
		return c.DeviceID, d.verifyCachedCertificate(c, leaf)
	}
	return claimed.ID, ErrCertificateUnregistered
}

// RecheckCertificate returns a CertificateError if leaf no longer identifies device. It does not
// access the store.
func (d *Directory) RecheckCertificate(device string, leaf *x509.Certificate) error {
	c, ok := d.certificates.Get(computeFingerprint(leaf))
	if !ok || c.DeviceID != device {
		return ErrCertificateUnregistered
	}
	return d.verifyCachedCertificate(c, leaf)
}

func (d *Directory) verifyCachedCertificate(c Certificate, leaf *x509.Certificate) error {
	device, _ := d.getDeviceWithPendingRevocation(c.DeviceID, c)
	return verifyCertificate(*d.trustedCAs.Load(), device, c, leaf)
}

// verifyCertificate returns a CertificateError unless leaf, whose record is c, currently identifies
// device.
func verifyCertificate(trust certs.TrustList, device Device, c Certificate, leaf *x509.Certificate) error {
	issuer, trusted := trust.FindAuthority(c.IssuerID)
	switch {
	case device.ID == "" || device.ID != c.DeviceID:
		return ErrCertificateUnregistered
	case c.RevokedAt != 0 || device.RevokedAt != 0:
		return ErrCertificateRevoked
	case !trusted:
		return ErrUnknownIssuer
	}
	if err := validateClientCertificate(leaf); err != nil {
		return err
	}
	if time.Now().After(issuer.Chain.ExpiresAt()) {
		return ErrIssuerExpired
	}
	return nil
}

// validateClientCertificate checks leaf's validity period and key usage. A certificate with no extended key
// usage allows every usage (RFC 5280 §4.2.1.12).
func validateClientCertificate(leaf *x509.Certificate) error {
	forClients := len(leaf.ExtKeyUsage)+len(leaf.UnknownExtKeyUsage) == 0 ||
		slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageClientAuth) ||
		slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
	switch now := time.Now(); {
	case now.After(leaf.NotAfter):
		return ErrCertificateExpired
	case now.Before(leaf.NotBefore):
		return ErrCertificateNotYetValid
	case !forClients || leaf.IsCA:
		return ErrWrongKeyUsage
	}
	return nil
}
