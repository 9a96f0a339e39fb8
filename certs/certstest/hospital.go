package certstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"testing"
	"time"

	"github.com/wardwire/wardwire/certs"
)

// CertificateAndKey is a private key and its certificate chain, generated independently of package certs.
type CertificateAndKey struct {
	Chain      certs.Chain // the leaf certificate and its issuers, including the root
	PrivateKey *ecdsa.PrivateKey
}

// TemplateOption modifies a certificate template before it is signed.
type TemplateOption func(*x509.Certificate)

// MarkTemplateAsCA is a TemplateOption that makes a CA certificate, valid for five years.
func MarkTemplateAsCA(c *x509.Certificate) {
	c.IsCA = true
	c.KeyUsage = x509.KeyUsageCertSign | x509.KeyUsageCRLSign
	c.ExtKeyUsage = nil
	c.NotAfter = time.Now().AddDate(5, 0, 0)
}

// NewHospitalCA returns a new intermediate CA under a new root CA, to simulate a hospital's own
// PKI. edits modify the intermediate's certificate template.
func NewHospitalCA(t testing.TB, edits ...TemplateOption) CertificateAndKey {
	t.Helper()
	return CertificateAndKey{}.IssueCertificate(t, "Hospital root", MarkTemplateAsCA).IssueCertificate(t, "Hospital devices", append([]TemplateOption{MarkTemplateAsCA}, edits...)...)
}

// IssueCertificate returns a new key and a client certificate for commonName, signed by ca and
// valid for a day. If ca is the zero value, the certificate is self-signed.
func (ca CertificateAndKey) IssueCertificate(t testing.TB, commonName string, edits ...TemplateOption) CertificateAndKey {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: commonName}, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, edit := range edits {
		edit(template)
	}
	parent, signer := template, key
	if ca.PrivateKey != nil {
		parent, signer = ca.Chain[0], ca.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		t.Fatal(err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return CertificateAndKey{Chain: append(certs.Chain{cert}, ca.Chain...), PrivateKey: key}
}

// ToCAReplacement returns the request that makes ca a site's issuing CA.
func (ca CertificateAndKey) ToCAReplacement(t testing.TB) certs.Replacement {
	t.Helper()
	der, err := x509.MarshalECPrivateKey(ca.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	return certs.Replacement{ChainPEM: string(ca.Chain.PEM()), PrivateKeyPEM: string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))}
}
