package certs

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"net"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

const (
	oneDay = 24 * time.Hour

	caCertLifetime     = 20 * 365 * oneDay
	serverCertLifetime = 365 * oneDay
	crlLifetime        = 7 * oneDay

	// certBackdateDuration is how far in the past the validity of a new CA certificate, server
	// certificate or CRL begins, so that a device with a slow clock or a wrong time zone accepts
	// it.
	certBackdateDuration = 2 * oneDay
	// clientCertBackdateDuration is how far in the past a device certificate's NotBefore is set. It
	// is short, since only hubs verify the certificate, and devices schedule renewal from
	// NotBefore.
	clientCertBackdateDuration = time.Minute
)

// A caKey is an authority's private key, with its certificates.
type caKey struct {
	chain      Chain
	privateKey crypto.Signer
}

func newCAKey() (*caKey, error) {
	key, _, err := generateP256Key()
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		// Some TLS libraries select an issuer by name alone, so each CA gets a unique name.
		Subject:   pkix.Name{CommonName: "Wardwire CA " + rand.Text()[:8]},
		NotBefore: now.Add(-certBackdateDuration), NotAfter: now.Add(caCertLifetime),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("make a CA: %w", err)
	}
	cert, err := x509.ParseCertificate(der)
	return &caKey{chain: Chain{cert}, privateKey: key}, err
}

// parseKeyPair parses the PEM certificate chain in chainText, and the PEM private key in keyText,
// which must match the first certificate.
func parseKeyPair(chainText, keyText []byte) (Chain, tls.Certificate, error) {
	chain, err := ParseChain(chainText)
	if err != nil {
		return nil, tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(chain.PEM(), stripByteOrderMarks(keyText))
	if err != nil {
		return nil, pair, apperr.Invalid.New("invalid_ca_key", "the key must be unencrypted PEM, and belong to the first certificate: {reason}", err)
	}
	return chain, pair, nil
}

func parseCAKey(chainText, keyText []byte) (*caKey, error) {
	chain, pair, err := parseKeyPair(chainText, keyText)
	if err != nil {
		return nil, err
	}
	if err := ValidatePublicKey(pair.Leaf.PublicKey); err != nil {
		return nil, err
	}
	return &caKey{chain: chain, privateKey: pair.PrivateKey.(crypto.Signer)}, nil
}

func (k *caKey) getAuthorityID() string { return computeAuthorityID(k.chain[0]) }

func (k *caKey) signLeavesOrCRL(request signingRequest) (signingResponse, error) {
	if request.CRL != nil {
		der, err := k.signCRL(request.CRL.Revoked)
		return signingResponse{SignedDER: [][]byte{der}}, err
	}
	var response signingResponse
	for _, leaf := range request.LeafRequests {
		der, err := k.signLeafCertificate(leaf)
		if err != nil {
			return signingResponse{}, err
		}
		response.SignedDER = append(response.SignedDER, der)
	}
	return response, nil
}

func (k *caKey) signLeafCertificate(l leafCertRequest) ([]byte, error) {
	key, err := x509.ParsePKIXPublicKey(l.PublicKey)
	if err != nil {
		return nil, fmt.Errorf("read a public key: %w", err)
	}
	now, limit := time.Now(), k.chain.ExpiresAt()
	if !now.Before(limit) {
		return nil, apperr.Conflict.New("ca_expired", "CA {authority} has expired; replace it", k.getAuthorityID())
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: l.CommonName},
		NotBefore: now.Add(-clientCertBackdateDuration), NotAfter: now.Add(min(l.Lifetime, limit.Sub(now))),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	for _, host := range l.ServerHostnames {
		template.NotBefore = now.Add(-certBackdateDuration)
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		ip := net.ParseIP(host)
		if ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		}
		// mbedTLS 2 matches an IP address only against DNS names, so IPv4 addresses are listed
		// there too.
		if ip == nil || ip.To4() != nil && !ip.IsLoopback() {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return x509.CreateCertificate(rand.Reader, template, k.chain[0], key, k.privateKey)
}

func (k *caKey) signCRL(revoked []CRLEntry) ([]byte, error) {
	now := time.Now()
	list := &x509.RevocationList{
		// The CRL number is the current time, so that it increases monotonically, as RFC 5280
		// §5.2.3 requires, without a shared counter.
		Number:     big.NewInt(now.UnixMicro()),
		ThisUpdate: now.Add(-certBackdateDuration), NextUpdate: now.Add(crlLifetime),
	}
	for _, r := range revoked {
		serial, ok := new(big.Int).SetString(r.SerialHex, 16)
		if !ok {
			return nil, fmt.Errorf("serial number %q is not hexadecimal", r.SerialHex)
		}
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: serial, RevocationTime: r.RevokedAt})
	}
	return x509.CreateRevocationList(rand.Reader, list, k.chain[0], k.privateKey)
}
