package certs

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// MaxPEMBytes is the maximum size of a PEM certificate request, chain or key that is parsed.
const MaxPEMBytes = 64 << 10

// A Chain is a certificate followed by the certificates of its issuers. A Chain is marshalled to
// text as PEM.
type Chain []*x509.Certificate

// ParseChain returns the certificates in PEM text, which must contain at least one. Blocks of other
// types are ignored.
func ParseChain(text []byte) (Chain, error) {
	blocks, err := decodePEMBlocks(text, "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	chain := make(Chain, len(blocks))
	for i, der := range blocks {
		chain[i], err = x509.ParseCertificate(der)
		if err != nil {
			return nil, apperr.Invalid.New("unreadable_certificate", "certificate {position} cannot be read: {reason}", i+1, err)
		}
	}
	return chain, nil
}

// PEM returns c as PEM text.
func (c Chain) PEM() (text []byte) {
	for _, cert := range c {
		text = append(text, encodePEM("CERTIFICATE", cert.Raw)...)
	}
	return text
}

// MarshalText returns c as PEM text. It implements encoding.TextMarshaler.
func (c Chain) MarshalText() ([]byte, error) { return c.PEM(), nil }

// UnmarshalText sets c to the certificates in the PEM text. It implements encoding.TextUnmarshaler.
func (c *Chain) UnmarshalText(text []byte) (err error) {
	*c, err = ParseChain(text)
	return err
}

// ExpiresAt returns the earliest NotAfter time of c's certificates.
func (c Chain) ExpiresAt() time.Time {
	return slices.MinFunc(c, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}

// ToCertPool returns c's certificates as a pool.
func (c Chain) ToCertPool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range c {
		pool.AddCert(cert)
	}
	return pool
}

// ComputeSHA256Hex returns the SHA-256 hash of data, in hexadecimal. The hash serves as a
// certificate's fingerprint, and as the stored form of a token.
func ComputeSHA256Hex(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// GenerateKeyAndCSR generates a P-256 private key and a certificate request for commonName, both as
// PEM. Call the function on the host that will keep the key.
func GenerateKeyAndCSR(commonName string) (key, csr []byte, err error) {
	private, key, err := generateP256Key()
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: commonName}}, private)
	if err != nil {
		return nil, nil, fmt.Errorf("make a certificate request: %w", err)
	}
	return key, encodePEM("CERTIFICATE REQUEST", der), nil
}

// A PublicKey is a DER SubjectPublicKeyInfo.
type PublicKey []byte

// ParseCSR verifies the signature of a certificate request, in PEM or DER, and returns its public
// key. Nothing else in the request is used.
func ParseCSR(csr []byte) (PublicKey, error) {
	request, err := x509.ParseCertificateRequest(csr)
	if err != nil {
		blocks, err := decodePEMBlocks(csr, "CERTIFICATE REQUEST", "NEW CERTIFICATE REQUEST")
		if err != nil {
			return nil, err
		}
		if request, err = x509.ParseCertificateRequest(blocks[0]); err != nil {
			return nil, apperr.Invalid.New("unreadable_csr", "the certificate request cannot be read: {reason}", err)
		}
	}
	if err := ValidatePublicKey(request.PublicKey); err != nil {
		return nil, err
	}
	if request.CheckSignature() != nil {
		return nil, apperr.Invalid.New("invalid_csr_signature", "the certificate request is not signed by its own key")
	}
	return request.RawSubjectPublicKeyInfo, nil
}

// ValidatePublicKey returns an error unless key is P-256, P-384, or RSA of 2048 to 8192 bits. The
// limits exclude keys that are weak, or too large for crypto/tls.
func ValidatePublicKey(key crypto.PublicKey) error {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		if key.Curve == elliptic.P256() || key.Curve == elliptic.P384() {
			return nil
		}
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits >= 2048 && bits <= 8192 {
			return nil
		}
	}
	return apperr.Invalid.New("unsupported_key_type", "the key must be P-256, P-384, or RSA of 2048 to 8192 bits")
}

func generateP256Key() (key *ecdsa.PrivateKey, keyPEM []byte, err error) {
	if key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, nil, fmt.Errorf("make a key: %w", err)
	}
	keyPEM, err = encodePrivateKeyPEM(key)
	return key, keyPEM, err
}

func encodePrivateKeyPEM(key crypto.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encode a key: %w", err)
	}
	return encodePEM("PRIVATE KEY", der), nil
}

func encodePEM(blockType string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})
}

// stripByteOrderMarks removes every UTF-8 byte order mark from text. Windows editors put one at the
// start of a file, so concatenated PEM files can have one anywhere.
func stripByteOrderMarks(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\uFEFF"), nil) }

// decodePEMBlocks returns the DER contents of each PEM block in text whose type is one of
// blockTypes.
func decodePEMBlocks(text []byte, blockTypes ...string) (blocks [][]byte, err error) {
	if len(text) > MaxPEMBytes {
		return nil, apperr.Invalid.New("pem_too_large", "PEM text may be at most {max_kib} KiB", MaxPEMBytes>>10)
	}
	text = stripByteOrderMarks(text)
	unread := bytes.Count(text, []byte("-----BEGIN "))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		unread--
		if slices.Contains(blockTypes, block.Type) {
			blocks = append(blocks, block.Bytes)
		}
	}
	switch {
	case unread > 0: // pem.Decode silently skips a damaged block
		return nil, apperr.Invalid.New("pem_damaged", "a PEM block is damaged or cut short")
	case len(blocks) == 0:
		return nil, apperr.Invalid.New("wrong_pem_type", "expected PEM text that begins -----BEGIN {type}-----", blockTypes[0])
	}
	return blocks, nil
}
