package certs_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestPKI_DeviceWithSlowClockAcceptsNewCertificatesAndCRL(t *testing.T) {
	config := certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t))
	pki := must.Get(certs.Open(t.Context(), config))
	deviceTime := time.Now().Add(-47 * time.Hour)

	server := must.Get(pki.GetCertificate(nil)).Leaf
	_, err := server.Verify(x509.VerifyOptions{Roots: pki.TrustList().CABundle().ToCertPool(), DNSName: "localhost", CurrentTime: deviceTime})
	must.NoError(t, err)

	crl := must.Get(x509.ParseRevocationList(must.Get(pki.CreateCRL(t.Context(), pki.TrustList().ServerCertAuthority().ID, nil))))
	if crl.ThisUpdate.After(deviceTime) {
		t.Errorf("the CRL's ThisUpdate is %v, after the device's time %v", crl.ThisUpdate, deviceTime)
	}

	// A device certificate must not be backdated far, since devices schedule renewal from
	// NotBefore.
	if client := mustIssueClientCerts(t, pki, newClientCertRequest("bed-1"))[0][0]; time.Since(client.NotBefore) > time.Hour {
		t.Errorf("a device's certificate has NotBefore %v", client.NotBefore)
	}
}
