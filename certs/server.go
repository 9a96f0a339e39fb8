package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

const maxServerCertHostnames = 100

var (
	errNoServerCert = errors.New("waiting for a server certificate from a host that holds the CA's key")

	hostnamePattern = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`)
)

type serverCert struct {
	tls.Certificate
	pemText []byte // the private key and chain, as saved in server.pem
}

func parseServerCert(text []byte) (*serverCert, error) {
	_, pair, err := parseKeyPair(text, text)
	if err != nil {
		return nil, err
	}
	return &serverCert{Certificate: pair, pemText: text}, nil
}

// needsRenewalByAge reports whether s is nil, two thirds through its lifetime, or not yet valid.
func (s *serverCert) needsRenewalByAge() bool {
	if s == nil || time.Now().Before(s.Leaf.NotBefore) {
		return true
	}
	// Exclude certBackdateDuration from the lifetime; otherwise a short-lived certificate would be
	// due for renewal immediately.
	lifetime := max(0, s.Leaf.NotAfter.Sub(s.Leaf.NotBefore)-certBackdateDuration)
	return time.Until(s.Leaf.NotAfter) < lifetime/3
}

// GetCertificate implements the tls.Config.GetCertificate callback. It returns the newest server
// certificate, so a renewal needs no restart.
func (p *PKI) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	s := p.serverCertificate.Load()
	if s == nil || time.Now().After(s.Leaf.NotAfter) {
		return nil, errNoServerCert
	}
	return &s.Certificate, nil
}

// Ready returns nil if the process has an unexpired server certificate.
func (p *PKI) Ready() error {
	_, err := p.GetCertificate(nil)
	return err
}

// loadServerCert loads the saved server certificate, and renews the certificate if renewal is due
// and this host holds the CA's key. An unreadable certificate is treated as missing.
func (p *PKI) loadServerCert(ctx context.Context) error {
	if text, err := p.dir.readFile(serverKeyPairFile); err == nil {
		if saved, err := parseServerCert(text); err == nil {
			p.serverCertificate.Store(saved)
		}
	}
	// Skip renewal if the CA has expired. The process must still start, since an admin needs its
	// API to replace the CA.
	a := p.TrustList().ServerCertAuthority()
	if p.dir.hasCAKey(a.ID) && p.needsServerCertRenewal() && time.Now().Before(a.Chain.ExpiresAt()) {
		return errors.Join(p.renewServerCert(ctx), p.saveServerCert())
	}
	return nil
}

func (p *PKI) needsServerCertRenewal() bool {
	s := p.serverCertificate.Load()
	if s.needsRenewalByAge() {
		return true
	}
	named := slices.Clone(s.Leaf.DNSNames)
	for _, ip := range s.Leaf.IPAddresses {
		named = append(named, ip.String())
	}
	return s.Leaf.CheckSignatureFrom(p.TrustList().ServerCertAuthority().Chain[0]) != nil ||
		slices.ContainsFunc(p.serverCertHostnames, func(host string) bool { return !slices.Contains(named, host) })
}

func (p *PKI) renewServerCert(ctx context.Context) error {
	key, keyText, err := generateP256Key()
	if err != nil {
		return err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return err
	}
	chains, err := p.issueCertificateChains(ctx, p.TrustList().ServerCertAuthority(), newServerLeafRequest(public, p.serverCertHostnames))
	if err != nil {
		return err
	}
	s, err := parseServerCert(append(keyText, chains[0].PEM()...))
	if err != nil {
		return err
	}
	p.serverCertificate.Store(s)
	p.log.Info("got a server certificate", "names", p.serverCertHostnames, "expires", s.Leaf.NotAfter)
	return nil
}

// saveServerCert writes the server certificate to disk, so that the next start does not depend on
// the host that holds the CA's key. The caller must hold the data directory's lock.
func (p *PKI) saveServerCert() error {
	if s := p.serverCertificate.Load(); s != nil {
		return p.dir.writeFile(serverKeyPairFile, s.pemText)
	}
	return nil
}

func newServerLeafRequest(key PublicKey, hosts []string) leafCertRequest {
	return leafCertRequest{CommonName: "Wardwire server", ServerHostnames: hosts, PublicKey: key, Lifetime: serverCertLifetime}
}

// listHostnames returns the names for this host's server certificate: the loopback names, the names
// saved by JoinSite, extraHostnames, and the machine's hostname.
func (d dataDir) listHostnames(extraHostnames []string) ([]string, error) {
	joined, err := d.readFile(extraHostnamesFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names := slices.Concat([]string{"localhost", "127.0.0.1", "::1"}, strings.Fields(string(joined)), extraHostnames)
	// The machine's hostname is omitted if it is not valid in a certificate; clients must then use
	// one of the other names.
	if own, err := os.Hostname(); err == nil && hostnamePattern.MatchString(strings.ToLower(own)) {
		names = append(names, own)
	}
	return normalizeHostnames(names)
}

func normalizeHostnames(names []string) ([]string, error) {
	if len(names) == 0 || len(names) > maxServerCertHostnames {
		return nil, apperr.Invalid.New("hostname_count", "a server certificate holds 1 to {max} names", maxServerCertHostnames)
	}
	clean := make([]string, len(names))
	for i, name := range names {
		clean[i] = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(name)), ".")
		if ip := net.ParseIP(clean[i]); ip != nil {
			clean[i] = ip.String()
		} else if len(clean[i]) > 253 || !hostnamePattern.MatchString(clean[i]) {
			return nil, apperr.Invalid.New("invalid_hostname", "{hostname:.80q} is not a host name or an IP address; give it in ASCII, with no scheme or port", name)
		}
	}
	slices.Sort(clean)
	return slices.Compact(clean), nil
}
