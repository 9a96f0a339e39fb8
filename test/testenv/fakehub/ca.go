package fakehub

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"github.com/wardwire/wardwire/test/testenv/must"
)

// CA is a temporary certificate authority for tests.
type CA struct {
	Cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewCA creates a self-signed authority that is valid for one hour.
func NewCA() *CA {
	key := generateP256Key()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	return &CA{must.Get(x509.ParseCertificate(must.Get(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))), key}
}

// SignCertificateDER returns a DER certificate for key, signed by ca, with the subject commonName
// and the IP address 127.0.0.1.
func (ca *CA) SignCertificateDER(commonName string, key crypto.PublicKey, notBefore, notAfter time.Time) []byte {
	return must.Get(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: commonName}, NotBefore: notBefore, NotAfter: notAfter, IPAddresses: []net.IP{{127, 0, 0, 1}},
	}, ca.Cert, key, ca.key))
}

// IssueCertificatePEM generates a key and a certificate for commonName. It returns the certificate,
// the private key and ca's own certificate, each in PEM.
func (ca *CA) IssueCertificatePEM(commonName string) (cert, key, caCert []byte) {
	private := generateP256Key()
	return encodePEM("CERTIFICATE", ca.SignCertificateDER(commonName, private.Public(), time.Now().Add(-time.Minute), ca.Cert.NotAfter)),
		encodePEM("PRIVATE KEY", must.Get(x509.MarshalPKCS8PrivateKey(private))),
		encodePEM("CERTIFICATE", ca.Cert.Raw)
}

// NewServerTLSConfig returns a server configuration that requires a client certificate issued by
// ca.
func (ca *CA) NewServerTLSConfig() *tls.Config {
	cert, key, _ := ca.IssueCertificatePEM("hub")
	clients := x509.NewCertPool()
	clients.AddCert(ca.Cert)
	return &tls.Config{
		Certificates: []tls.Certificate{must.Get(tls.X509KeyPair(cert, key))},
		ClientCAs:    clients,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}
}

func generateP256Key() *ecdsa.PrivateKey {
	return must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
}

func encodePEM(blockType string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})
}
