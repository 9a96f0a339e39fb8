package device

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

const caBundleFileName = "ca.crt"

// Credentials are a device's id, certificate and key, and the CAs with which it verifies its hub.
type Credentials struct {
	id  string
	dir string // where the files are, or "" if there are none

	mu      sync.Mutex
	keyPair tls.Certificate
	rootCAs *x509.CertPool
}

// LoadCredentials reads ID.crt, ID.key and ca.crt from dir, as written by
// `wardwire device add` or [Enrol]. If one is absent, the error is [os.ErrNotExist].
func LoadCredentials(dir, id string) (*Credentials, error) {
	if err := validateDeviceID(id); err != nil {
		return nil, err
	}
	var files [3][]byte
	for i, name := range []string{FileStem(id) + ".crt", FileStem(id) + ".key", caBundleFileName} {
		var err error
		files[i], err = os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, fmt.Errorf("load the credentials of %s: %w", id, err)
		}
	}
	c, err := NewCredentials(id, files[0], files[1], files[2])
	if err != nil {
		return nil, err
	}
	c.dir = filepath.Clean(dir)
	return c, nil
}

// NewCredentials makes credentials from a certificate chain, its key and the
// hub's authorities, each in PEM.
func NewCredentials(id string, cert, key, ca []byte) (*Credentials, error) {
	if err := validateDeviceID(id); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("read the certificate and key of %s: %w", id, err)
	}
	roots, err := parseRootCAs(ca)
	if err != nil {
		return nil, err
	}
	return &Credentials{id: id, keyPair: pair, rootCAs: roots}, nil
}

func parseRootCAs(ca []byte) (*x509.CertPool, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return nil, errors.New("the CA holds no certificate in PEM; use the hub's ca.crt")
	}
	return roots, nil
}

// ID returns the device's id.
func (c *Credentials) ID() string { return c.id }

// TLSConfig returns a client TLS configuration for connecting to the hub, with a snapshot of the
// current device certificate and root CAs.
func (c *Credentials) TLSConfig() *tls.Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	pair := c.keyPair
	return &tls.Config{
		RootCAs: c.rootCAs,
		// Present the certificate even if the hub does not list its issuer, so that the hub can
		// report which device was rejected, and why.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
	}
}

// FileStem returns the base name, without extension, of the credential files of device id. The name
// is id with two changes: on Windows each colon becomes +, and + is prefixed to a reserved name
// (ca, or a Windows device name such as COM1).
func FileStem(id string) string {
	if runtime.GOOS == "windows" {
		id = strings.ReplaceAll(id, ":", "+")
	}
	if first, _, _ := strings.Cut(id, "."); strings.EqualFold(id, "ca") || first != "" && !filepath.IsLocal(first) {
		return "+" + id
	}
	return id
}
