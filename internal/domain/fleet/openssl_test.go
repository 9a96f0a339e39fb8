package fleet_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// readDocsExample returns the first shell example under heading in docs/certificates.md.
func readDocsExample(t *testing.T, heading string) string {
	manual := must.Get(os.ReadFile(filepath.Join(testenv.FindRepositoryRoot(t), "docs", "certificates.md")))
	found := regexp.MustCompile("(?s)# " + heading + "\n.*?```sh\n(.*?)```").FindSubmatch(manual)
	if found == nil {
		t.Fatalf("the manual has no example under %q", heading)
	}
	return string(found[1])
}

func TestDocsExamples_EnrolRenewAndCheckCRLWithOpenSSLAndCurl(t *testing.T) {
	path := filepath.Dir(testenv.FindProgram(t, "openssl")) + string(os.PathListSeparator) + filepath.Dir(testenv.FindProgram(t, "curl"))
	sh := testenv.FindProgram(t, "sh")
	forEachStore(t, func(t *testing.T, h *testHost) {
		hub, work := h.startHTTPSServer(), t.TempDir()
		h.addDevices(fleet.DeviceDetails{ID: "bed-1"})
		token := must.Get(h.NewEnrolmentToken(h.ctx, "bed-1", time.Hour)).Secret
		must.PanicOnError(os.WriteFile(filepath.Join(work, "ca.crt"), h.pki.TrustList().CABundle().PEM(), 0o600))
		run := func(script, expected string) {
			t.Helper()
			cmd := exec.CommandContext(h.ctx, sh, "-ec", script)
			cmd.Dir = work
			cmd.Env = []string{"PATH=" + path + string(os.PathListSeparator) + os.Getenv("PATH"), "HUB=https://" + hub, "ID=bed-1", "TOKEN=" + token}
			if out, err := cmd.CombinedOutput(); expected == "" && err != nil || !strings.Contains(string(out), expected) {
				t.Fatalf("%s\n%v, expected %q:\n%s", script, err, expected, out)
			}
		}
		read := func(name string) certs.Chain {
			return must.Get(certs.ParseChain(must.Get(os.ReadFile(filepath.Join(work, name)))))
		}

		run(readDocsExample(t, "Enrolment"), "")
		enrolled := read("bed-1.crt")
		h.assertIdentifiedDevice(enrolled, "bed-1", nil)
		run(readDocsExample(t, "The CRL"), "bed-1.crt: OK")

		// Replace the site's CA with the hospital's CA, then renew the device's certificate with an
		// RSA key over TLS 1.2.
		old := h.pki.TrustList().IssuingAuthority().ID
		must.Get(h.pki.ReplaceCA(h.ctx, certstest.NewHospitalCA(t).ToCAReplacement(t)))
		run(strings.NewReplacer("ec -pkeyopt ec_paramgen_curve:P-256", "rsa:2048", "curl ", "curl --tls-max 1.2 ").Replace(readDocsExample(t, "Renewal")), "")
		h.assertIdentifiedDevice(read("bed-1.crt"), "bed-1", nil)
		h.assertIdentifiedDevice(enrolled, "bed-1", nil)

		must.PanicOnError(h.RetireCA(h.ctx, old, false))
		testenv.WaitUntil(t, "a server certificate from the new CA", func() bool { return len(must.Get(h.pki.GetCertificate(nil)).Certificate) == 2 })
		run(readDocsExample(t, "Renewal"), "")
		run(readDocsExample(t, "The CRL"), "bed-1.crt: OK")
		run("openssl x509 -in bed-1.crt -noout -serial > serial", "")
		serial := strings.TrimSpace(strings.TrimPrefix(string(must.Get(os.ReadFile(filepath.Join(work, "serial")))), "serial="))

		must.Get(h.RevokeCertificate(h.ctx, "bed-1", serial))
		run(readDocsExample(t, "The CRL"), "certificate revoked")
		run(readDocsExample(t, "Renewal"), "403")
		h.assertIdentifiedDevice(read("bed-1.crt"), "bed-1", fleet.ErrCertificateRevoked)
	})
}
