package fleet

import (
	"context"
	"crypto/subtle"
	"crypto/x509"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxDailyCertificateRenewals is how many times a device may renew its certificate in 24 hours, so
// that firmware that renews in a loop cannot fill the store.
const maxDailyCertificateRenewals = 10

var (
	errNoEnrolmentToken = apperr.Forbidden.New("enrolment_credentials_required", "send the device's id and its enrolment token by HTTP Basic authentication")
	// errInvalidEnrolmentToken is the same for every cause, so that it does not reveal which device ids
	// exist.
	errInvalidEnrolmentToken = apperr.Forbidden.New("enrolment_token_rejected", "the device id and token do not match, or the token is used or expired; ask for a new one")
)

// enrolDevice exchanges an enrolment token for a certificate. A request that fails leaves the token
// unused.
func (f *Fleet) enrolDevice(ctx context.Context, deviceID, tokenSecret string, csr []byte) (IssuedCertificate, error) {
	issued, err := f.issueCertificateIfAllowed(ctx, deviceID, csr, func(tx *store.Tx, _ Device) error {
		e, err := enrolmentTokenRecords.GetOrZero(ctx, tx, deviceID)
		if err != nil {
			return err
		}
		if subtle.ConstantTimeCompare([]byte(e.SecretHash), []byte(certs.ComputeSHA256Hex([]byte(tokenSecret)))) != 1 || e.ExpiresAt <= vitals.Now() {
			return errInvalidEnrolmentToken
		}
		enrolmentTokenRecords.Delete(tx, deviceID)
		return nil
	})
	if apperr.NotFound.Is(err) {
		err = errInvalidEnrolmentToken
	}
	return issued, err
}

// renewCertificate issues another certificate to the holder of leaf, and leaves leaf valid. It
// checks the store, not the cache, in a transaction that conflicts with a concurrent revocation.
func (f *Fleet) renewCertificate(ctx context.Context, leaf *x509.Certificate, csr []byte) (IssuedCertificate, error) {
	newForbiddenError := func(cause error) error {
		return apperr.Forbidden.New("renewal_rejected", "the certificate cannot be renewed: {reason}", cause)
	}
	known, err := certificateRecords.GetOrZero(ctx, f.db, computeFingerprint(leaf))
	if err != nil {
		return IssuedCertificate{}, err
	}
	if known.DeviceID == "" {
		return IssuedCertificate{}, newForbiddenError(ErrCertificateUnregistered)
	}
	return f.issueCertificateIfAllowed(ctx, known.DeviceID, csr, func(tx *store.Tx, d Device) error {
		unexpired := store.NewTimeKeyRange(vitals.Span{From: vitals.Now(), To: vitals.Forever}, "device", d.ID)
		deviceCerts, err := store.Scan(ctx, tx, certificateRecords, unexpired)
		if err != nil {
			return err
		}
		c, err := certificateRecords.Get(ctx, tx, known.Fingerprint)
		if err != nil {
			return err
		}
		trust := f.pki.TrustList()
		if err := verifyCertificate(trust, d, c, leaf); err != nil {
			return newForbiddenError(err)
		}
		if issuer, _ := trust.FindAuthority(c.IssuerID); !issuer.IsSiteOwned() {
			return newForbiddenError(CertificateError("it is for its own CA to renew"))
		}
		if countUnrevokedCertsIssuedSince(deviceCerts, vitals.Now().Add(-24*time.Hour)) > maxDailyCertificateRenewals {
			return apperr.Conflict.New("too_many_renewals", "a device may renew {max} times a day; keep the certificate you were given", maxDailyCertificateRenewals)
		}
		return nil
	})
}

func countUnrevokedCertsIssuedSince(deviceCerts []Certificate, since vitals.Time) (n int) {
	for _, c := range deviceCerts {
		if c.IssuedAt >= since && c.RevokedAt == 0 {
			n++
		}
	}
	return n
}
