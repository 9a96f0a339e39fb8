package device

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/smallstep/pkcs7"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/fakehub"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// readDirContents returns the content of each file in dir, keyed by file name.
func readDirContents(t *testing.T, dir string) map[string]string {
	entries, _ := os.ReadDir(dir)
	contents := map[string]string{}
	for _, e := range entries {
		data, err := os.ReadFile(filepath.Join(dir, e.Name()))
		must.NoError(t, err)
		contents[e.Name()] = string(data)
	}
	return contents
}

func TestEnrol_TokenIsSingleUseAndSurvivesFailedAttempts(t *testing.T) {
	t.Parallel()
	s := startTestDeployment(t)
	e := s.prepareEnrolment("urn:bed:12")
	for expected, invalidate := range map[string]func(*Enrolment){
		"unknown authority": func(e *Enrolment) { _, _, e.CA = fakehub.NewCA().IssueCertificatePEM("other") },
		"do not match":      func(e *Enrolment) { e.Token = "WRONG" },
		"host:port":         func(e *Enrolment) { e.Addr = "https://" + e.Addr },
		"not a device id":   func(e *Enrolment) { e.ID = "a/b" },
		"not a directory":   func(e *Enrolment) { e.Dir = filepath.Join(s.dir, caBundleFileName) },
	} {
		invalid := e
		invalidate(&invalid)
		if _, err := Enrol(t.Context(), invalid); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected a mention of %q", err, expected)
		}
	}
	_, err := Enrol(t.Context(), e)
	must.NoError(t, err)
	enrolled := readDirContents(t, e.Dir)
	if info, err := os.Stat(filepath.Join(e.Dir, e.ID+".key")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key is not private: %v, %v", info, err)
	}
	if _, err := Enrol(t.Context(), e); err == nil || !reflect.DeepEqual(readDirContents(t, e.Dir), enrolled) {
		t.Errorf("a used token gave %v, or changed the files", err)
	}
	elsewhere := startTestDeployment(t).prepareEnrolment(e.ID)
	elsewhere.Token = "WRONG"
	elsewhere.Dir = e.Dir
	if _, err := Enrol(t.Context(), elsewhere); err == nil || !reflect.DeepEqual(readDirContents(t, e.Dir), enrolled) {
		t.Errorf("another site's refusal gave %v, or changed the files", err)
	}
	s.assertCanSend(e.Dir, e.ID)
}

func TestRenewal_IsAutomaticAndReplacesOnlyCertificate(t *testing.T) {
	t.Parallel()
	s := startTestDeployment(t)
	credentials := s.enrolDevice("bed")
	before := readDirContents(t, credentials.dir)
	must.NoError(t, credentials.refreshCAsAndRenewIfDue(t.Context(), s.httpsAddr, 0.62))
	if !reflect.DeepEqual(readDirContents(t, credentials.dir), before) {
		t.Fatal("a certificate was renewed before it was due")
	}

	// Backdate the client's copy of the certificate, so that three quarters of its lifetime has
	// elapsed.
	old := credentials.keyPair.Leaf
	old.NotBefore = time.Now().Add(-3 * time.Until(old.NotAfter))
	s.openClient(Config{Credentials: credentials, RenewAddr: s.httpsAddr})
	testenv.WaitUntil(t, "a renewal", func() bool { return credentials.getKeyPair().Leaf != old })
	after := readDirContents(t, credentials.dir)
	if after["bed.crt"] == before["bed.crt"] || after["bed.key"] != before["bed.key"] || len(after) != 3 {
		t.Error("the renewal did not replace bed.crt alone")
	}
	_, err := s.RevokeCertificate(t.Context(), "bed", certs.ComputeSHA256Hex(old.Raw))
	must.NoError(t, err)
	s.assertCanSend(credentials.dir, "bed")
}

func TestRenewal_FollowsReplacedCA(t *testing.T) {
	t.Parallel()
	s := startTestDeployment(t)
	credentials, old := s.enrolDevice("bed"), s.pki.TrustList().IssuingAuthority()
	replacement, err := s.pki.ReplaceCA(t.Context(), certs.Replacement{})
	must.NoError(t, err)
	testenv.WaitUntil(t, "the new CA", func() bool { return s.pki.TrustList().IssuingAuthority().ID == replacement.ID })

	c := s.openClient(Config{Credentials: credentials, RenewAddr: s.httpsAddr})
	testenv.WaitUntil(t, "a certificate from it", func() bool {
		return credentials.getKeyPair().Leaf.CheckSignatureFrom(replacement.Chain[0]) == nil
	})
	renewed := credentials.getKeyPair().Leaf
	must.NoError(t, credentials.refreshCAsAndRenewIfDue(t.Context(), s.httpsAddr, 0.62))
	if credentials.getKeyPair().Leaf != renewed {
		t.Error("it renewed twice")
	}

	must.NoError(t, s.RetireCA(t.Context(), old.ID, false))
	testenv.WaitUntil(t, "the hub to serve under the new CA", func() bool {
		pair, err := s.pki.GetCertificate(nil)
		return err == nil && pair.Leaf.CheckSignatureFrom(replacement.Chain[0]) == nil
	})
	must.NoError(t, c.Send(newHeartRateReading(time.Now(), 71)))
	flushClientOrFail(t, c)
	s.assertCanSend(credentials.dir, "bed")
}

func TestRenewal_InvalidResponseLeavesCredentialsUnchanged(t *testing.T) {
	ca, other := fakehub.NewCA(), fakehub.NewCA()
	for expected, answer := range map[string]*x509.Certificate{"do not vouch": other.Cert, "does not match": ca.Cert} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			cms, _ := pkcs7.DegenerateCertificate(answer.Raw)
			_, _ = w.Write(base64.StdEncoding.AppendEncode(nil, cms))
		}))
		server.TLS = ca.NewServerTLSConfig()
		server.StartTLS()
		defer server.Close()

		dir := t.TempDir()
		cert, key, root := ca.IssueCertificatePEM("bed")
		for name, data := range map[string][]byte{"bed.crt": cert, "bed.key": key, caBundleFileName: root} {
			must.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		}
		credentials, err := LoadCredentials(dir, "bed")
		must.NoError(t, err)
		before := readDirContents(t, dir)
		err = credentials.refreshCAsAndRenewIfDue(t.Context(), server.Listener.Addr().String(), 0)
		if err == nil || !strings.Contains(err.Error(), expected) || !reflect.DeepEqual(readDirContents(t, dir), before) ||
			!bytes.Equal(encodeCertificatesPEM([]*x509.Certificate{credentials.getKeyPair().Leaf}), cert) {
			t.Errorf("got %v, expected a mention of %q and no change", err, expected)
		}
	}
}

func FuzzParseCertsOnly_ReturnsCertificateOrError(f *testing.F) {
	cms, err := pkcs7.DegenerateCertificate(fakehub.NewCA().Cert.Raw)
	must.NoError(f, err)
	f.Add(cms)
	f.Fuzz(func(t *testing.T, der []byte) {
		if found, err := parseCertsOnlyCMS(base64.StdEncoding.AppendEncode(nil, der)); err == nil && len(found) == 0 {
			t.Error("neither a certificate nor an error")
		}
	})
}
