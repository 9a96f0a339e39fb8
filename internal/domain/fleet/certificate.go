package fleet

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// IssuedCertificate is a newly issued certificate. Its PEM text is not stored, so this is the only
// copy.
type IssuedCertificate struct {
	Serial    string      `json:"serial"`
	Chain     certs.Chain `json:"certificate" doc:"The certificate and any intermediates, as PEM."`
	ExpiresAt vitals.Time `json:"expires"`
}

// IssueCertificate issues deviceID a certificate for the public key in csr. The device's other
// certificates stay valid, and a revoked device is reinstated.
func (f *Fleet) IssueCertificate(ctx context.Context, deviceID string, csr []byte) (IssuedCertificate, error) {
	return f.issueCertificateIfAllowed(ctx, deviceID, csr, func(*store.Tx, Device) error { return nil })
}

// issueCertificateIfAllowed issues deviceID a certificate for the key in csr, if authorize returns
// nil within the transaction. A certificate authenticates nothing until its record is committed, so
// signing again in a retried transaction is harmless.
func (f *Fleet) issueCertificateIfAllowed(ctx context.Context, deviceID string, csr []byte, authorize func(*store.Tx, Device) error) (IssuedCertificate, error) {
	var issued IssuedCertificate
	_, err := f.updateDevice(ctx, deviceID, func(tx *store.Tx, d *Device) error {
		if err := authorize(tx, *d); err != nil {
			return err
		}
		key, err := certs.ParseCSR(csr)
		if err != nil {
			return err
		}
		chains, issuer, err := f.pki.IssueClientCerts(ctx, certs.ClientCertRequest{CommonName: deviceID, PublicKey: key})
		if err != nil {
			return err
		}
		issued = recordCertificate(tx, d, chains[0], issuer)
		return nil
	})
	if err != nil {
		return IssuedCertificate{}, err
	}
	return issued, nil
}

// recordCertificate stores chain[0] as a certificate of d, and clears d's revocation. The caller
// must store d.
func recordCertificate(tx *store.Tx, d *Device, chain certs.Chain, issuer string) IssuedCertificate {
	c := Certificate{
		Fingerprint: computeFingerprint(chain[0]), Serial: fmt.Sprintf("%X", chain[0].SerialNumber.Bytes()),
		DeviceID: d.ID, IssuerID: issuer, IssuedAt: vitals.Now(), ExpiresAt: vitals.FromTime(chain[0].NotAfter),
	}
	certificateRecords.Put(tx, c)
	d.RevokedAt, d.CertExpiresAt = 0, max(d.CertExpiresAt, c.ExpiresAt)
	return IssuedCertificate{Serial: c.Serial, Chain: chain, ExpiresAt: c.ExpiresAt}
}

func computeFingerprint(cert *x509.Certificate) string { return certs.ComputeSHA256Hex(cert.Raw) }

// RegisterCertificate assigns a certificate from a trusted external CA to deviceID, regardless of
// the certificate's subject name. pemChain holds the certificate, then any intermediates. A new
// certificate reinstates a revoked device.
func (f *Fleet) RegisterCertificate(ctx context.Context, deviceID string, pemChain []byte) (Certificate, error) {
	chain, err := certs.ParseChain(pemChain)
	if err != nil {
		return Certificate{}, err
	}
	if err := validateClientCertificate(chain[0]); err != nil {
		return Certificate{}, apperr.Invalid.New("unacceptable_certificate", "the certificate is {reason}", err)
	}
	if err := certs.ValidatePublicKey(chain[0].PublicKey); err != nil {
		return Certificate{}, err
	}
	issuer, ok := f.pki.TrustList().FindIssuer(chain)
	if !ok {
		return Certificate{}, apperr.Invalid.New("issuer_not_trusted", "the certificate's issuer is not trusted: admit its CA, and send any intermediates after it")
	}
	var c Certificate
	_, err = f.updateDevice(ctx, deviceID, func(tx *store.Tx, d *Device) (err error) {
		switch c, err = certificateRecords.GetOrZero(ctx, tx, computeFingerprint(chain[0])); {
		case err != nil:
		case c.DeviceID == "":
			recordCertificate(tx, d, chain, issuer.ID)
			c, err = certificateRecords.Get(ctx, tx, computeFingerprint(chain[0]))
		case c.DeviceID != deviceID:
			err = apperr.Conflict.New("certificate_taken", "the certificate is registered to device {device:q}", c.DeviceID)
		case c.RevokedAt != 0:
			err = apperr.Conflict.New("certificate_revoked", "the certificate was revoked; the device needs a new one")
		default: // it may have been registered under an authority since retired
			c.IssuerID = issuer.ID
			certificateRecords.Put(tx, c)
		}
		return err
	})
	if err != nil {
		return Certificate{}, err
	}
	return c, nil
}

// ListCertificates returns every certificate that a device has had, the last to
// expire first.
func (f *Fleet) ListCertificates(ctx context.Context, deviceID string) ([]Certificate, error) {
	if _, err := f.GetDevice(ctx, deviceID); err != nil {
		return nil, err
	}
	r := store.NewKeyRange("device", deviceID)
	r.Reverse = true
	page, err := certificateRecords.Scan(ctx, f.db, r)
	return page.Items, err
}

// RevokeDevice revokes a device: all of its certificates, its enrolment token, and its gateway's
// authorization to publish for it.
func (f *Fleet) RevokeDevice(ctx context.Context, deviceID string) (Device, error) {
	return f.updateDevice(ctx, deviceID, func(tx *store.Tx, d *Device) error {
		deviceCerts, err := store.Scan(ctx, tx, certificateRecords, store.NewKeyRange("device", deviceID))
		if err != nil {
			return err
		}
		for _, c := range deviceCerts {
			markCertificateRevoked(tx, c)
		}
		if _, err := enrolmentTokenRecords.GetOrZero(ctx, tx, deviceID); err != nil {
			return err
		}
		enrolmentTokenRecords.Delete(tx, deviceID)
		d.CertExpiresAt = 0
		if d.RevokedAt == 0 {
			d.RevokedAt = vitals.Now()
		}
		return nil
	})
}

// RevokeCertificate revokes one of a device's certificates, named by its serial
// number or its fingerprint.
func (f *Fleet) RevokeCertificate(ctx context.Context, deviceID, serialOrFingerprint string) (Device, error) {
	named := func(c Certificate) bool { return c.matchesSerialOrFingerprint(serialOrFingerprint) }
	return f.updateDevice(ctx, deviceID, func(tx *store.Tx, d *Device) error {
		deviceCerts, err := store.Scan(ctx, tx, certificateRecords, store.NewKeyRange("device", deviceID))
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(deviceCerts, named) {
			return apperr.NotFound.New("certificate_not_found", "device {device:q} has no certificate {certificate:.100q}", deviceID, serialOrFingerprint)
		}
		d.CertExpiresAt = 0
		for _, c := range deviceCerts {
			if named(c) {
				markCertificateRevoked(tx, c)
			} else if c.RevokedAt == 0 {
				d.CertExpiresAt = max(d.CertExpiresAt, c.ExpiresAt)
			}
		}
		return nil
	})
}

// matchesSerialOrFingerprint reports whether name is c's serial number or fingerprint, ignoring
// letter case, colons and leading zeros.
func (c Certificate) matchesSerialOrFingerprint(name string) bool {
	normalize := func(hex string) string {
		return strings.TrimLeft(strings.ToUpper(strings.ReplaceAll(hex, ":", "")), "0")
	}
	return name != "" && c.Fingerprint != "" && (normalize(c.Serial) == normalize(name) || normalize(c.Fingerprint) == normalize(name))
}

func markCertificateRevoked(tx *store.Tx, c Certificate) {
	if c.RevokedAt == 0 {
		c.RevokedAt = vitals.Now()
		certificateRecords.Put(tx, c)
	}
}

// ReinstateDevice lets a revoked device's gateway publish for it again. Its certificates stay
// revoked.
func (f *Fleet) ReinstateDevice(ctx context.Context, deviceID string) (Device, error) {
	return f.updateDevice(ctx, deviceID, func(_ *store.Tx, d *Device) error {
		d.RevokedAt = 0
		return nil
	})
}

// CreateCRL returns the DER-encoded certificate revocation list of authorityID, which must be one
// of the site's own CAs. An empty authorityID selects the CA that currently issues certificates.
func (f *Fleet) CreateCRL(ctx context.Context, authorityID string) ([]byte, error) {
	if authorityID == "" {
		authorityID = f.pki.TrustList().IssuingAuthority().ID
	}
	// RFC 5280 §3.3 requires a revoked certificate to stay in at least one CRL issued after it
	// expires.
	page, err := certificateRecords.Scan(ctx, f.db, store.NewTimeKeyRange(getRetainedCertExpirySpan(), "revoked", authorityID))
	if err != nil {
		return nil, err
	}
	revoked := make([]certs.CRLEntry, len(page.Items))
	for i, c := range page.Items {
		revoked[i] = certs.CRLEntry{SerialHex: c.Serial, RevokedAt: c.RevokedAt.ToTime()}
	}
	return f.pki.CreateCRL(ctx, authorityID, revoked)
}
