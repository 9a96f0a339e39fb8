package certs_test

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/rabbit"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const oneDay = 24 * time.Hour

func TestIssueClientCerts_AreClientOnlyWithJitteredExpiry(t *testing.T) {
	c := certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t))
	pki := must.Get(certs.Open(t.Context(), c))
	days := map[string]bool{}
	for _, chain := range mustIssueClientCerts(t, pki, slices.Repeat([]certs.ClientCertRequest{newClientCertRequest("bed-1")}, 100)...) {
		cert := chain[0]
		if err := verifyChain(chain, readCABundle(c.DataDirectory), x509.ExtKeyUsageClientAuth, ""); err != nil || cert.IsCA || cert.Subject.String() != "CN=bed-1" {
			t.Fatalf("%v, a CA: %v; %v", cert.Subject, cert.IsCA, err)
		}
		if verifyChain(chain, readCABundle(c.DataDirectory), x509.ExtKeyUsageServerAuth, "") == nil {
			t.Fatal("a device's certificate can serve")
		}
		if left := time.Until(cert.NotAfter); left > 730*oneDay || left < 693*oneDay || time.Since(cert.NotBefore) < time.Minute {
			t.Fatalf("valid from %v to %v", cert.NotBefore, cert.NotAfter)
		}
		days[cert.NotAfter.Format(time.DateOnly)] = true
	}
	if len(days) < 15 {
		t.Errorf("100 certificates lapse on only %d days", len(days))
	}
}

func TestRemoteSigner_SignsForKeylessHost(t *testing.T) {
	t.Run("embedded", func(t *testing.T) { assertRemoteSigning(t, certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t))) })
	t.Run("servers", func(t *testing.T) {
		broker := must.Get(rabbit.Open([]string{testenv.NewAMQPVirtualHost(t)}, testenv.NewLogger(t)))
		t.Cleanup(func() { broker.Close() })
		testenv.WaitUntil(t, "the broker", func() bool { return broker.Ready() == nil })
		assertRemoteSigning(t, certstest.NewHostConfig(t, storetest.OpenMongo(t, testenv.NewMongoDatabase(t)), broker, t.TempDir()))
	})
}

func assertRemoteSigning(t *testing.T, c certs.Config) {
	must.Get(certs.Open(t.Context(), c))
	joined := newConfigWithoutCAKey(t, c)
	remote := certstest.StartPKI(t, joined)
	if _, _, err := remote.IssueClientCerts(t.Context(), newClientCertRequest("bed-1")); !errors.Is(err, queue.ErrNoWorker) || remote.Ready() == nil {
		t.Fatalf("with no key holder: issuing gave %v, and Ready %v", err, remote.Ready())
	}

	holder := certstest.StartPKI(t, newSameSiteConfig(t, c, c.DataDirectory))
	testenv.WaitUntil(t, "a server certificate", func() bool { return verifyServerCertificate(remote, readCABundle(c.DataDirectory), "localhost") == nil })
	chains := mustIssueClientCerts(t, remote, newClientCertRequest("bed-1"), newClientCertRequest("bed-2"))
	if err := verifyChain(chains[1], readCABundle(c.DataDirectory), x509.ExtKeyUsageClientAuth, ""); err != nil || chains[1][0].Subject.CommonName != "bed-2" {
		t.Errorf("%v: %v", chains[1][0].Subject, err)
	}
	id := holder.TrustList().IssuingAuthority().ID
	list := must.Get(x509.ParseRevocationList(must.Get(remote.CreateCRL(t.Context(), id, nil))))
	if err := list.CheckSignatureFrom(readCABundle(c.DataDirectory)[0]); err != nil || len(listCAKeyFiles(joined.DataDirectory)) > 0 {
		t.Errorf("keys %v; %v", listCAKeyFiles(joined.DataDirectory), err)
	}

	_, _, err := remote.IssueClientCerts(t.Context(), certs.ClientCertRequest{CommonName: "bed-3", PublicKey: []byte("junk")})
	must.ErrorContains(t, err, "the key holder refused")
	if reply := must.Get(c.RPCTransport.Call(t.Context(), "sign."+id, []byte(`{"format":2}`))); !strings.Contains(string(reply), "upgrade") {
		t.Errorf("a newer signing request got %s", reply)
	}
}

// inProcessRPCTransport implements queue.RPCTransport by calling handlers directly. It uses no
// timers, which would be slow to run over a year of simulated time.
type inProcessRPCTransport struct{ handlersByMethod sync.Map }

func (d *inProcessRPCTransport) Call(ctx context.Context, name string, request []byte) ([]byte, error) {
	if h, ok := d.handlersByMethod.Load(name); ok {
		return h.(queue.RequestHandler)(ctx, request), nil
	}
	return nil, queue.ErrNoWorker
}

func (d *inProcessRPCTransport) Serve(ctx context.Context, name string, _ int, h queue.RequestHandler, _ func()) error {
	d.handlersByMethod.Store(name, h)
	<-ctx.Done()
	return ctx.Err()
}

func TestRun_RenewsServerCertificateWithoutRestart(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		c := certstest.NewHostConfig(t, storetest.OpenSQLite(t), &inProcessRPCTransport{}, t.TempDir())
		hosts := []*certs.PKI{must.Get(certs.Open(t.Context(), c))}
		joined := newConfigWithoutCAKey(t, c)
		hosts = append(hosts, must.Get(certs.Open(t.Context(), joined)))
		for _, pki := range hosts {
			go func() { _ = pki.Run(t.Context()) }()
		}
		for month := range 14 {
			time.Sleep(30 * oneDay)
			for i, pki := range hosts {
				if err := verifyServerCertificate(pki, readCABundle(c.DataDirectory), "localhost"); err != nil {
					t.Fatalf("host %d in month %d: %v", i, month+1, err)
				}
				if left := time.Until(must.Get(pki.GetCertificate(nil)).Leaf.NotAfter); left < 120*oneDay {
					t.Fatalf("host %d in month %d has only %v left", i, month+1, left)
				}
			}
		}
		if err := must.Get(certs.Open(t.Context(), newSameSiteConfig(t, c, joined.DataDirectory))).Ready(); err != nil {
			t.Errorf("the renewed certificate was not saved: %v", err)
		}
	})
}

func TestReplaceCA_ServersUseOldCAUntilRetired(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		c := certstest.NewStandaloneConfig(t, db)
		holder := certstest.StartPKI(t, c)
		old := holder.TrustList().IssuingAuthority()
		joined, offline := newConfigWithoutCAKey(t, c), newConfigWithoutCAKey(t, c)
		remote := certstest.StartPKI(t, joined)

		_, err := remote.ReplaceCA(t.Context(), certs.Replacement{})
		must.ErrorContains(t, err, "does not hold the CA's key")
		must.ErrorContains(t, holder.RetireCA(t.Context(), old.ID), "replace it first")
		hospital := certstest.NewHospitalCA(t)
		root := hospital.Chain[1:]
		must.Get(holder.ReplaceCA(t.Context(), hospital.ToCAReplacement(t)))

		testenv.WaitUntil(t, "the other host to issue from the new CA", func() bool {
			chains, _, err := remote.IssueClientCerts(t.Context(), newClientCertRequest("bed-1"))
			return err == nil && verifyChain(chains[0], root, x509.ExtKeyUsageClientAuth, "") == nil
		})
		testenv.WaitUntil(t, "its ca.crt to hold both", func() bool { return len(readCABundle(joined.DataDirectory)) == 3 })
		for _, pki := range []*certs.PKI{holder, remote, certstest.StartPKI(t, newConfigWithoutCAKey(t, c))} {
			testenv.WaitUntil(t, "a server certificate", func() bool { return pki.Ready() == nil })
			if err := verifyServerCertificate(pki, old.Chain, "localhost"); err != nil {
				t.Errorf("a device that trusts only the old CA: %v", err)
			}
		}

		must.PanicOnError(holder.RetireCA(t.Context(), old.ID))
		for _, pki := range []*certs.PKI{holder, remote, certstest.StartPKI(t, offline)} {
			testenv.WaitUntil(t, "a server certificate from the new CA", func() bool { return verifyServerCertificate(pki, root, "localhost") == nil })
		}
		testenv.WaitUntil(t, "ca.crt to lose the old CA", func() bool { return !slices.ContainsFunc(readCABundle(joined.DataDirectory), old.Chain[0].Equal) })
	})
}

func TestRun_SwitchesServerCABeforeExpiry(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		c := certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t))
		pki := certstest.StartPKI(t, c)
		first := pki.TrustList().IssuingAuthority().ID
		expiring := certstest.NewHospitalCA(t, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(21 * time.Minute) })
		must.Get(pki.ReplaceCA(t.Context(), expiring.ToCAReplacement(t)))
		must.PanicOnError(pki.RetireCA(t.Context(), first))
		must.Get(pki.ReplaceCA(t.Context(), certs.Replacement{}))
		for minute := range 30 {
			time.Sleep(time.Minute)
			if err := verifyServerCertificate(pki, readCABundle(c.DataDirectory), "localhost"); err != nil {
				t.Fatalf("after %d minutes: %v", minute+1, err)
			}
		}
	})
}

func TestReplaceCA_RejectsReusedKey(t *testing.T) {
	pki := certstest.StartPKI(t, certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t)))
	root := certstest.CertificateAndKey{}.IssueCertificate(t, "Root", certstest.MarkTemplateAsCA)
	intermediate := root.IssueCertificate(t, "Devices", certstest.MarkTemplateAsCA)
	must.Get(pki.ReplaceCA(t.Context(), intermediate.ToCAReplacement(t)))

	template := *intermediate.Chain[0]
	template.SerialNumber = nil
	der := must.Get(x509.CreateCertificate(rand.Reader, &template, root.Chain[0], intermediate.PrivateKey.Public(), root.PrivateKey))
	intermediate.Chain[0] = must.Get(x509.ParseCertificate(der))
	_, err := pki.ReplaceCA(t.Context(), intermediate.ToCAReplacement(t))
	must.ErrorContains(t, err, "needs a new key")
}

func TestIssueClientCerts_ExpireNoLaterThanCA(t *testing.T) {
	pki := certstest.StartPKI(t, certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t)))
	hospital := certstest.NewHospitalCA(t, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(100 * oneDay) })
	must.Get(pki.ReplaceCA(t.Context(), hospital.ToCAReplacement(t)))
	if got := mustIssueClientCerts(t, pki, newClientCertRequest("bed-1"))[0][0].NotAfter; got.After(hospital.Chain[0].NotAfter) || time.Until(got) < 90*oneDay {
		t.Errorf("it expires at %v, and its CA at %v", got, hospital.Chain[0].NotAfter)
	}
}

func TestReplaceCA_RejectsUnusableIntermediate(t *testing.T) {
	c := certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t))
	pki := certstest.StartPKI(t, c)
	good, other := certstest.NewHospitalCA(t), certstest.NewHospitalCA(t)
	edited := func(edit certstest.TemplateOption) certstest.CertificateAndKey {
		return certstest.NewHospitalCA(t, edit)
	}
	for expected, ca := range map[string]certstest.CertificateAndKey{
		"belong to the first certificate": {Chain: good.Chain, PrivateKey: other.PrivateKey},
		"must end with its root":          {Chain: good.Chain[:1], PrivateKey: good.PrivateKey},
		"was not signed by":               {Chain: certs.Chain{good.Chain[0], other.Chain[1]}, PrivateKey: good.PrivateKey},
		"is not a CA's":                   good.IssueCertificate(t, "bed-1"),
		"expired":                         edited(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }),
		"cannot sign a CRL":               edited(func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageCertSign }),
		"key usage":                       edited(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }),
		"not permitted":                   edited(func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"example.org"} }),
	} {
		if _, err := pki.ReplaceCA(t.Context(), ca.ToCAReplacement(t)); !apperr.Invalid.Is(err) || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an apperr.Invalid error that says %q", err, expected)
		}
	}
	if len(pki.TrustList().Authorities) != 1 || len(listCAKeyFiles(c.DataDirectory)) != 1 {
		t.Error("a refused CA left something behind")
	}
}

func TestStore_ContainsNoPrivateKeyOrJoinToken(t *testing.T) {
	db := storetest.OpenSQLite(t)
	c := certstest.NewStandaloneConfig(t, db)
	pki := certstest.StartPKI(t, c)
	must.Get(pki.ReplaceCA(t.Context(), certstest.NewHospitalCA(t).ToCAReplacement(t)))
	secret, _, _ := strings.Cut(must.Get(pki.NewJoinToken(t.Context(), time.Hour)).Token, ".")
	stored := must.Get(os.ReadFile(filepath.Join(c.DataDirectory, "ca.crt")))
	for record, err := range db.Snapshot(t.Context()) {
		must.PanicOnError(err)
		stored = append(stored, record.Body...)
	}
	if strings.Contains(string(stored), "PRIVATE") || strings.Contains(string(stored), secret) {
		t.Error("a secret is in the store or in ca.crt")
	}
}
