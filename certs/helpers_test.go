package certs_test

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// newSameSiteConfig returns the configuration of another process that shares the store and RPC
// transport of c, and uses the data directory dir.
func newSameSiteConfig(t *testing.T, c certs.Config, dir string) certs.Config {
	return certstest.NewHostConfig(t, c.DB, c.RPCTransport, dir)
}

// newConfigWithoutCAKey returns the configuration of a host that has only c's ca.crt, and no CA key.
func newConfigWithoutCAKey(t *testing.T, c certs.Config) certs.Config {
	dir := t.TempDir()
	must.PanicOnError(os.WriteFile(filepath.Join(dir, "ca.crt"), readCABundle(c.DataDirectory).PEM(), 0o600))
	return newSameSiteConfig(t, c, dir)
}

func readCABundle(dir string) certs.Chain {
	return must.Get(certs.ParseChain(must.Get(os.ReadFile(filepath.Join(dir, "ca.crt")))))
}

func listCAKeyFiles(dir string) []string {
	return must.Get(filepath.Glob(filepath.Join(dir, "pki", "ca-*.pem")))
}

func newClientCertRequest(commonName string) certs.ClientCertRequest {
	_, csr, err := certs.GenerateKeyAndCSR("ignored")
	must.PanicOnError(err)
	return certs.ClientCertRequest{CommonName: commonName, PublicKey: must.Get(certs.ParseCSR(csr))}
}

func mustIssueClientCerts(t *testing.T, pki *certs.PKI, clients ...certs.ClientCertRequest) []certs.Chain {
	t.Helper()
	chains, _, err := pki.IssueClientCerts(t.Context(), clients...)
	if err != nil {
		t.Fatal(err)
	}
	return chains
}

func verifyChain(chain, roots certs.Chain, usage x509.ExtKeyUsage, host string) error {
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: roots.ToCertPool(), Intermediates: chain[1:].ToCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}, DNSName: host,
	})
	return err
}

// verifyServerCertificate returns an error unless the server certificate of pki is valid for host
// and chains to roots, which is the check that a device makes.
func verifyServerCertificate(pki *certs.PKI, roots certs.Chain, host string) error {
	served, err := pki.GetCertificate(nil)
	if err != nil {
		return err
	}
	var chain certs.Chain
	for _, der := range served.Certificate {
		chain = append(chain, must.Get(x509.ParseCertificate(der)))
	}
	return verifyChain(chain, roots, x509.ExtKeyUsageServerAuth, host)
}
