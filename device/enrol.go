package device

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/atomicfile"
)

// An Enrolment is what a device needs to get its first certificate. Every
// field is required.
type Enrolment struct {
	Addr  string // the hub's HTTPS device port, such as "hub.example.org:8443"
	ID    string
	Token string // the single-use enrolment token, from an administrator
	CA    []byte // the hub's ca.crt; the token is sent only to a server that it verifies
	Dir   string // where ID.crt, ID.key and ca.crt are to be kept
}

// Enrol generates a key, which never leaves the device, and exchanges the token for a certificate.
// It replaces any earlier credentials in the directory only after the hub has issued the
// certificate.
func Enrol(ctx context.Context, e Enrolment) (*Credentials, error) {
	if err := e.obtainAndSaveCredentials(ctx); err != nil {
		return nil, fmt.Errorf("enrol: %w", err)
	}
	return LoadCredentials(e.Dir, e.ID)
}

func (e Enrolment) obtainAndSaveCredentials(ctx context.Context) error {
	token := strings.TrimSpace(e.Token)
	if token == "" || e.Dir == "" {
		return errors.New("give a Token and a Dir")
	}
	roots, err := parseRootCAs(e.CA)
	if err := errors.Join(err, validateDeviceID(e.ID), validateHostPort(e.Addr)); err != nil {
		return err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})

	server := estClient{e.Addr, &tls.Config{RootCAs: roots}}
	authorities, err := server.fetchCAs(ctx)
	if err != nil {
		return err
	}
	// Writing the key to a temporary file first proves that e.Dir is writable before the single-use
	// token is spent.
	base := filepath.Join(e.Dir, FileStem(e.ID))
	tempKeyPath := base + ".key.new"
	if err := os.MkdirAll(e.Dir, 0o700); err != nil {
		return err
	}
	if err := atomicfile.WriteFile(tempKeyPath, keyPEM, 0o600); err != nil {
		return err
	}
	defer os.Remove(tempKeyPath)
	cert, err := server.requestCertificate(ctx, e.ID, token, key)
	if err != nil {
		return err
	}
	if _, err := tls.X509KeyPair(cert, keyPEM); err != nil {
		return fmt.Errorf("check the new certificate: %w", err)
	}

	// The old certificate is removed first and the new one written last, so a crash can leave the
	// certificate missing, but never paired with the wrong key or CA.
	if err := os.Remove(base + ".crt"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := atomicfile.WriteFile(filepath.Join(e.Dir, caBundleFileName), encodeCertificatesPEM(authorities), 0o600); err != nil {
		return err
	}
	if err := os.Rename(tempKeyPath, base+".key"); err != nil {
		return err
	}
	return atomicfile.WriteFile(base+".crt", cert, 0o600)
}
