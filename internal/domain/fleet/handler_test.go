package fleet_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func (h *testHost) postEST(operation string, body []byte, prepare func(*http.Request)) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "/.well-known/est/"+operation, strings.NewReader(string(body)))
	prepare(r)
	w := httptest.NewRecorder()
	h.NewEnrolmentHandler(discardAuditEvent).ServeHTTP(w, r)
	return w
}

func (h *testHost) postEnrolment(id, token string, csr []byte) *httptest.ResponseRecorder {
	return h.postEST("simpleenroll", csr, func(r *http.Request) { r.SetBasicAuth(id, token) })
}

func (h *testHost) postRenewal(chain certs.Chain) *httptest.ResponseRecorder {
	return h.postEST("simplereenroll", newCSR(), func(r *http.Request) { r.TLS = &tls.ConnectionState{PeerCertificates: chain} })
}

func assertResponse(t *testing.T, w *httptest.ResponseRecorder, status int, text string) {
	t.Helper()
	if w.Code != status || !strings.Contains(w.Body.String(), text) {
		t.Errorf("got %d %q, expected %d %q", w.Code, w.Body, status, text)
	}
}

func (h *testHost) listUnrevokedCertificates(id string) []fleet.Certificate {
	return slices.DeleteFunc(must.Get(h.ListCertificates(h.ctx, id)), func(c fleet.Certificate) bool { return c.RevokedAt != 0 })
}

func waitForExpiry(t *testing.T, at vitals.Time) {
	testenv.WaitUntil(t, "the token to expire", func() bool { return vitals.Now() > at })
}

func TestEnrol_TokenIsSingleUseAndDeviceSpecific(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		const id = "00:1b:44:11:3a:b7"
		h.addDevices(fleet.DeviceDetails{ID: id}, fleet.DeviceDetails{ID: "other"})
		assertUserError(t, discardResult(h.NewEnrolmentToken(h.ctx, id, 0)), apperr.Invalid, "90 days")
		assertRejected := func(id, token string) {
			t.Helper()
			assertResponse(t, h.postEnrolment(id, token, newCSR()), http.StatusUnauthorized, "do not match")
		}
		expired := must.Get(h.NewEnrolmentToken(h.ctx, id, time.Millisecond))
		waitForExpiry(t, expired.ExpiresAt)
		assertRejected(id, expired.Secret)

		cancelled, token := must.Get(h.NewEnrolmentToken(h.ctx, id, time.Hour)).Secret, must.Get(h.NewEnrolmentToken(h.ctx, id, time.Hour)).Secret
		for record, err := range h.db.Snapshot(h.ctx) {
			if must.PanicOnError(err); strings.Contains(string(record.Body), token) {
				t.Errorf("%s holds the token", record.Collection)
			}
		}
		assertRejected(id, cancelled)
		assertRejected("other", token)
		assertRejected("other", "")
		assertRejected("absent", token)
		if w := h.postEST("simpleenroll", newCSR(), func(*http.Request) {}); w.Code != http.StatusUnauthorized || w.Header().Get("WWW-Authenticate") == "" {
			t.Errorf("with no credentials: %d %v", w.Code, w.Header())
		}

		assertResponse(t, h.postEnrolment(id, token, []byte("junk")), http.StatusBadRequest, "CERTIFICATE REQUEST")
		assertResponse(t, h.postEnrolment(id, token, make([]byte, certs.MaxPEMBytes+1)), http.StatusBadRequest, "64 KiB")
		h.db.isDisconnected.Store(true)
		assertResponse(t, h.postEnrolment(id, token, newCSR()), http.StatusServiceUnavailable, "try again")
		h.db.isDisconnected.Store(false)
		assertResponse(t, h.postEnrolment(id, token, newCSR()), http.StatusOK, "")
		assertRejected(id, token)
	})
}

func TestEnrol_ConcurrentUsesIssueOneCertificate(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		h.addDevices(fleet.DeviceDetails{ID: "bed-1"})
		token := must.Get(h.NewEnrolmentToken(h.ctx, "bed-1", time.Hour)).Secret
		h.runBeforeNextCommit(func() { assertResponse(t, h.postEnrolment("bed-1", token, newCSR()), http.StatusOK, "") })
		assertResponse(t, h.postEnrolment("bed-1", token, newCSR()), http.StatusUnauthorized, "used")
		if got := h.listUnrevokedCertificates("bed-1"); len(got) != 1 {
			t.Errorf("got %v", got)
		}
	})
}

func TestRevokeDevice_ConcurrentIssuanceLeavesNoValidCertificate(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		revoke := func() { must.Get(h.RevokeDevice(h.ctx, "bed-1")) }
		for name, race := range map[string]func(c deviceCredential){
			"a renewal is overtaken": func(c deviceCredential) {
				h.runBeforeNextCommit(revoke)
				assertResponse(t, h.postRenewal(c.Chain), http.StatusForbidden, "revoked")
			},
			"a renewal is overtaken by the revocation of its certificate": func(c deviceCredential) {
				h.runBeforeNextCommit(func() { must.Get(h.RevokeCertificate(h.ctx, "bed-1", c.Serial)) })
				assertResponse(t, h.postRenewal(c.Chain), http.StatusForbidden, "revoked")
			},
			"a renewal overtakes": func(c deviceCredential) {
				h.runBeforeNextCommit(func() { assertResponse(t, h.postRenewal(c.Chain), http.StatusOK, "") })
				revoke()
			},
			"an enrolment is overtaken": func(deviceCredential) {
				token := must.Get(h.NewEnrolmentToken(h.ctx, "bed-1", time.Hour)).Secret
				h.runBeforeNextCommit(revoke)
				assertResponse(t, h.postEnrolment("bed-1", token, newCSR()), http.StatusUnauthorized, "")
			},
		} {
			race(h.issueCredential("bed-1"))
			if left := h.listUnrevokedCertificates("bed-1"); len(left) > 0 {
				t.Fatalf("%s: left %v", name, left)
			}
		}
	})
}

func TestRenew_RequiresValidSiteCertificateAndHasDailyLimit(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		c := h.issueCredential("bed-1")
		expiredCert := *c.Chain[0]
		expiredCert.NotAfter = time.Now().Add(-time.Second)
		hospital := certstest.NewHospitalCA(t)
		must.Get(h.pki.TrustExternalCA(h.ctx, hospital.Chain.PEM()))
		h.addDevices(fleet.DeviceDetails{ID: "pump"})
		admitted := hospital.IssueCertificate(t, "pump").Chain
		must.Get(h.RegisterCertificate(h.ctx, "pump", admitted.PEM()))

		assertResponse(t, h.postRenewal(nil), http.StatusForbidden, "current certificate")
		assertResponse(t, h.postRenewal(certs.Chain{&expiredCert}), http.StatusForbidden, "expired")
		assertResponse(t, h.postRenewal(hospital.IssueCertificate(t, "bed-1").Chain), http.StatusForbidden, "not registered")
		assertResponse(t, h.postRenewal(admitted), http.StatusForbidden, "its own CA")
		for range 10 {
			assertResponse(t, h.postRenewal(c.Chain), http.StatusOK, "")
		}
		assertResponse(t, h.postRenewal(c.Chain), http.StatusConflict, "times a day")
		h.assertIdentifiedDevice(c.Chain, "bed-1", nil)
	})
}

func TestJoin_TokenIsSingleUseAndHostGetsNoCAKey(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		hub, dir := h.startHTTPSServer(), filepath.Join(t.TempDir(), "data")
		token := must.Get(h.pki.NewJoinToken(h.ctx, time.Hour)).Token
		expired := must.Get(h.pki.NewJoinToken(h.ctx, time.Millisecond))
		waitForExpiry(t, expired.ExpiresAt)
		assertRejected := func(dir, hub, token, expected string) {
			t.Helper()
			if err := certs.JoinSite(h.ctx, dir, hub, token, nil); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("got %v, expected %q", err, expected)
			}
		}
		assertRejected(dir, hub, expired.Token, "used or expired")
		assertRejected(dir, hub, "X"+token, "wrong")
		assertRejected(dir, hub, token[:40], "whole join token")
		assertRejected(dir, "127.0.0.1", token, "with its port")
		assertRejected(h.config.DataDirectory, hub, token, "already belongs")
		if _, err := os.Stat(filepath.Join(dir, "ca.crt")); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a failed join left ca.crt: %v", err)
		}

		must.PanicOnError(certs.JoinSite(h.ctx, dir, "https://"+hub, token+"\n", []string{"hub2.example.org"}))
		assertRejected(t.TempDir(), hub, token, "used or expired")
		raced := must.Get(h.pki.NewJoinToken(h.ctx, time.Hour)).Token
		h.runBeforeNextCommit(func() { must.PanicOnError(certs.JoinSite(h.ctx, t.TempDir(), hub, raced, nil)) })
		assertRejected(t.TempDir(), hub, raced, "used or expired")

		joined := h.startPeerHost(dir)
		serves := func(ca certs.Authority) bool {
			_, err := must.Get(joined.pki.GetCertificate(nil)).Leaf.Verify(x509.VerifyOptions{Roots: ca.Chain.ToCertPool(), DNSName: "hub2.example.org"})
			return err == nil
		}
		old := h.pki.TrustList().IssuingAuthority()
		if keys := must.Get(filepath.Glob(filepath.Join(dir, "pki", "ca-*"))); !serves(old) || len(keys) > 0 {
			t.Errorf("serves: %v; keys: %v", serves(old), keys)
		}
		h.assertIdentifiedDevice(joined.issueCredential("bed-1").Chain, "bed-1", nil)

		next := must.Get(h.pki.ReplaceCA(h.ctx, certs.Replacement{}))
		must.PanicOnError(h.RetireCA(h.ctx, old.ID, true))
		testenv.WaitUntil(t, "a renewal that keeps the host's names", func() bool { return serves(next) })
	})
}

func TestJoin_SendsTokenOnlyToVerifiedServer(t *testing.T) {
	h := startFirstHost(t, storetest.OpenSQLite(t))
	token := must.Get(h.pki.NewJoinToken(h.ctx, time.Hour)).Token
	device := h.issueCredential("bed-1")
	for name, bundle := range map[string]certs.Chain{"another site": certstest.NewHospitalCA(t).Chain, "a copy of ca.crt": h.pki.TrustList().CABundle()} {
		impostor := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "" {
				t.Errorf("%s was sent the token", name)
			}
			must.Get(w.Write(bundle.PEM()))
		}))
		impostor.TLS = &tls.Config{Certificates: []tls.Certificate{device.tlsKeyPair}}
		impostor.StartTLS()
		if certs.JoinSite(h.ctx, t.TempDir(), impostor.URL, token, nil) == nil {
			t.Errorf("joined %s", name)
		}
		impostor.Close()
	}
}

func TestCRLEndpoint_IsRateLimited(t *testing.T) {
	handler := startFirstHost(t, storetest.OpenSQLite(t)).NewEnrolmentHandler(discardAuditEvent)
	testenv.WaitUntil(t, "a 429", func() bool {
		for range 100 {
			w := httptest.NewRecorder()
			if handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/crl/absent", nil)); w.Code == http.StatusTooManyRequests {
				return true
			}
		}
		return false
	})
}
