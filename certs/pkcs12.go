package certs

import (
	"slices"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// EncodePKCS12 packs a device's key, its chain and the site's ca.crt, all PEM, into one file
// encrypted with AES-256. The format's key derivation gives little protection against brute force,
// so password should be long and random.
func EncodePKCS12(key, chain, bundle []byte, password string) ([]byte, error) {
	if password == "" {
		return nil, apperr.Invalid.New("pkcs12_password_required", "a PKCS#12 file needs a password")
	}
	certificates, pair, err := parseKeyPair(chain, key)
	if err != nil {
		return nil, err
	}
	trusted, err := ParseChain(bundle)
	if err != nil {
		return nil, err
	}
	for _, cert := range trusted {
		if !slices.ContainsFunc(certificates, cert.Equal) {
			certificates = append(certificates, cert)
		}
	}
	return pkcs12.Modern2023.Encode(pair.PrivateKey, certificates[0], certificates[1:], password)
}
