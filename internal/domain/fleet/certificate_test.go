package fleet_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestIssueCertificate_UsesOnlyKeyFromCSR(t *testing.T) {
	h := startFirstHost(t, storetest.OpenSQLite(t))
	h.addDevices(fleet.DeviceDetails{ID: "bed-1"})
	key := certstest.CertificateAndKey{}.IssueCertificate(t, "").PrivateKey
	csr := must.Get(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "bed-2", Organization: []string{"Jane Doe"}}, DNSNames: []string{"localhost"},
		ExtraExtensions: []pkix.Extension{{Id: []int{2, 5, 29, 19}, Value: []byte{0x30, 3, 1, 1, 0xff}}}, // CA:TRUE
	}, key))
	cert := must.Get(h.IssueCertificate(h.ctx, "bed-1", csr)).Chain[0]
	if cert.Subject.String() != "CN=bed-1" || cert.IsCA || len(cert.DNSNames) > 0 || !key.PublicKey.Equal(cert.PublicKey) {
		t.Errorf("got %v, a CA: %v, names %v", cert.Subject, cert.IsCA, cert.DNSNames)
	}
	assertUserError(t, discardResult(h.IssueCertificate(h.ctx, "absent", csr)), apperr.NotFound, "no device")
}

func TestIdentify_SyncsCacheForUnknownCertificate(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		hub := h.startPeerHost(h.config.DataDirectory)
		hub.db.isDisconnected.Store(true)
		c := h.issueCredential("bed-1")
		hub.runBeforeNextCommit(func() { hub.db.isDisconnected.Store(false) }) // reconnect only once IdentifyDevice has missed the cache and syncs
		testenv.WaitUntil(t, "an answer", func() bool {
			device, err := hub.directory.IdentifyDevice(h.ctx, c.Chain)
			if err != nil && !errors.Is(err, fleet.ErrStoreDown) || device == "" && err == nil {
				t.Fatalf("got %q, %v", device, err)
			}
			return err == nil
		})
	})
}

func TestIdentify_RejectsInvalidCertificatesWithReason(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		ca := certstest.NewHospitalCA(t)
		must.Get(h.pki.ReplaceCA(h.ctx, ca.ToCAReplacement(t)))
		good := h.issueCredential("bed-1")
		h.issueCredential("bed-2")
		h.assertIdentifiedDevice(good.Chain, "bed-1", nil)
		if h.directory.RecheckCertificate("bed-2", good.Chain[0]) == nil {
			t.Error("one device's certificate passes for another's")
		}

		h.assertIdentifiedDevice(nil, "", fleet.ErrNoCertificate)
		h.assertIdentifiedDevice(certstest.NewHospitalCA(t).IssueCertificate(t, "bed-1").Chain, "bed-1", fleet.ErrUnknownIssuer)
		h.assertIdentifiedDevice(certstest.CertificateAndKey{}.IssueCertificate(t, "nobody").Chain, "", fleet.ErrUnknownIssuer)
		h.assertIdentifiedDevice(ca.IssueCertificate(t, "bed-1").Chain, "bed-1", fleet.ErrCertificateUnregistered)
		h.assertIdentifiedDevice(ca.Chain, "", fleet.ErrWrongKeyUsage)
		h.assertIdentifiedDevice(certs.Chain{must.Get(h.pki.GetCertificate(nil)).Leaf}, "", fleet.ErrWrongKeyUsage)
		h.assertIdentifiedDevice(ca.IssueCertificate(t, "bed-1", func(c *x509.Certificate) {
			c.NotBefore = time.Now().AddDate(-3, 0, 0)
			c.NotAfter = time.Now().AddDate(-1, 0, 0)
		}).Chain, "bed-1", fleet.ErrCertificateExpired)
		h.assertIdentifiedDevice(ca.IssueCertificate(t, "bed-1", func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) }).Chain, "bed-1", fleet.ErrCertificateNotYetValid)

		expired := *good.Chain[0] // a copy of the registered certificate, to be marked as expired
		expired.NotAfter = time.Now().Add(-time.Second)
		h.assertIdentifiedDevice(certs.Chain{&expired}, "bed-1", fleet.ErrCertificateExpired)
	})
}

func TestRevokeCertificate_LeavesOtherCertificatesValid(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		lost, kept, other := h.issueCredential("bed-1"), h.issueCredential("bed-1"), h.issueCredential("bed-2")
		assertUserError(t, discardResult(h.RevokeCertificate(h.ctx, "bed-1", other.Serial)), apperr.NotFound, "no certificate")
		if d := must.Get(h.RevokeCertificate(h.ctx, "bed-1", strings.ToLower(lost.Serial))); d.RevokedAt != 0 || d.CertExpiresAt != kept.ExpiresAt {
			t.Errorf("got %+v", d)
		}
		h.assertIdentifiedDevice(lost.Chain, "bed-1", fleet.ErrCertificateRevoked)
		h.assertIdentifiedDevice(kept.Chain, "bed-1", nil)
		for _, c := range must.Get(h.ListCertificates(h.ctx, "bed-1")) {
			if (c.RevokedAt != 0) != (c.Serial == lost.Serial) {
				t.Errorf("got %+v", c)
			}
		}
	})
}

func TestRevokeDevice_AppliesOnEveryHub(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		one, two, bystander := h.issueCredential("bed-1"), h.issueCredential("bed-1"), h.issueCredential("bed-2")
		hub := h.startPeerHost(h.config.DataDirectory)
		hub.syncAndListNotifiedDevices()

		hub.db.isDisconnected.Store(true)
		must.Get(h.RevokeDevice(h.ctx, "bed-1"))
		h.assertIdentifiedDevice(one.Chain, "bed-1", fleet.ErrCertificateRevoked)
		if _, err := hub.directory.IdentifyDevice(h.ctx, bystander.Chain); err != nil {
			t.Errorf("with the store out of reach, a known device got %v", err)
		}
		if _, err := hub.directory.IdentifyDevice(h.ctx, h.issueCredential("bed-3").Chain); !errors.Is(err, fleet.ErrStoreDown) {
			t.Errorf("with the store out of reach, a new device got %v", err)
		}
		hub.db.isDisconnected.Store(false)
		testenv.WaitUntil(t, "the hub to catch up", func() bool {
			return errors.Is(hub.directory.RecheckCertificate("bed-1", one.Chain[0]), fleet.ErrCertificateRevoked)
		})
		if notified := hub.syncAndListNotifiedDevices(); !slices.Contains(notified, "bed-1") {
			t.Errorf("the hub was notified only of %q", notified)
		}

		fresh := h.issueCredential("bed-1")
		restarted := h.startPeerHost(h.config.DataDirectory)
		restarted.assertIdentifiedDevice(one.Chain, "bed-1", fleet.ErrCertificateRevoked)
		restarted.assertIdentifiedDevice(two.Chain, "bed-1", fleet.ErrCertificateRevoked)
		restarted.assertIdentifiedDevice(fresh.Chain, "bed-1", nil)
	})
}

func TestRegisterCertificate_IsRequiredForAdmittedCA(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		h.addDevices(fleet.DeviceDetails{ID: "bed-1"}, fleet.DeviceDetails{ID: "bed-2"})
		hospital := certstest.NewHospitalCA(t)
		pump := hospital.IssueCertificate(t, "asset 4711").Chain
		register := func(id string, chain certs.Chain) error {
			return discardResult(h.RegisterCertificate(h.ctx, id, chain.PEM()))
		}
		assertUserError(t, register("bed-1", pump), apperr.Invalid, "admit its CA")

		root := must.Get(h.pki.TrustExternalCA(h.ctx, hospital.Chain[1:].PEM()))
		h.assertIdentifiedDevice(hospital.IssueCertificate(t, "bed-1").Chain, "bed-1", fleet.ErrCertificateUnregistered)
		must.PanicOnError(register("bed-1", pump))
		must.PanicOnError(register("bed-1", pump))
		h.assertIdentifiedDevice(pump[:1], "bed-1", nil)
		if len(h.pki.TrustList().CABundle()) != 1 {
			t.Error("devices are told to trust servers of the admitted CA")
		}
		assertUserError(t, register("bed-2", pump), apperr.Conflict, `registered to device "bed-1"`)
		assertUserError(t, register("bed-2", hospital.Chain), apperr.Invalid, "not for client use")

		raced := hospital.IssueCertificate(t, "asset 4712").Chain
		h.runBeforeNextCommit(func() { must.PanicOnError(register("bed-1", raced)) })
		assertUserError(t, register("bed-2", raced), apperr.Conflict, "registered to")

		must.Get(h.RevokeCertificate(h.ctx, "bed-1", certs.ComputeSHA256Hex(raced[0].Raw)))
		assertUserError(t, register("bed-1", raced), apperr.Conflict, "was revoked")

		assertUserError(t, h.RetireCA(h.ctx, root.ID, false), apperr.Conflict, "bed-1")
		must.PanicOnError(h.RetireCA(h.ctx, root.ID, true))
		h.assertIdentifiedDevice(pump, "bed-1", fleet.ErrUnknownIssuer)
	})
}

func TestRetireCA_FailsWhileDevicesDependOnIt(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		old := h.pki.TrustList().IssuingAuthority().ID
		before := h.issueCredential("bed-1")
		h.issueCredential("stolen")
		must.Get(h.RevokeDevice(h.ctx, "stolen"))
		hospital := certstest.NewHospitalCA(t)
		must.Get(h.pki.TrustExternalCA(h.ctx, hospital.Chain.PEM()))
		h.addDevices(fleet.DeviceDetails{ID: "pump"})
		must.Get(h.RegisterCertificate(h.ctx, "pump", hospital.IssueCertificate(t, "pump").Chain.PEM()))

		must.Get(h.pki.ReplaceCA(h.ctx, certs.Replacement{}))
		h.assertIdentifiedDevice(before.Chain, "bed-1", nil)
		assertUserError(t, h.RetireCA(h.ctx, old, false), apperr.Conflict, "(2, such as bed-1, pump)")
		page := must.Get(h.ListDevicesDependingOnCA(h.ctx, old, "", 1))
		if rest := must.Get(h.ListDevicesDependingOnCA(h.ctx, old, page.NextCursor, 1)); fmt.Sprint(page, rest) != "{[bed-1] bed-1} {[pump] }" {
			t.Errorf("got pages %v and %v", page, rest)
		}
		after := h.issueCredential("bed-1")
		h.issueCredential("pump")
		h.assertIdentifiedDevice(before.Chain, "bed-1", nil)
		must.PanicOnError(h.RetireCA(h.ctx, old, false))
		if notified := h.syncAndListNotifiedDevices(); !slices.Contains(notified, "") {
			t.Errorf("hubs were not told to check every connection: %q", notified)
		}
		h.assertIdentifiedDevice(before.Chain, "bed-1", fleet.ErrUnknownIssuer)
		h.assertIdentifiedDevice(after.Chain, "bed-1", nil)
	})
}

func TestExpiringCertificates_AreListedAndCountedUntilRenewed(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		for i, id := range []string{"renewed", "sooner", "later", "revoked"} {
			c := certstest.NewHostConfig(t, &faultyStore{RecordStore: h.db.RecordStore}, h.config.RPCTransport, h.config.DataDirectory)
			c.DeviceCertLifetime = time.Duration(i+1) * 24 * time.Hour
			shortLifetimeHost := &testHost{t: t, ctx: h.ctx, Fleet: fleet.New(c.DB, must.Get(certs.Open(h.ctx, c)), c.Log)}
			shortLifetimeHost.issueCredential(id)
		}
		h.addDevices(fleet.DeviceDetails{ID: "uncertified"})
		h.issueCredential("renewed")
		must.Get(h.RevokeDevice(h.ctx, "revoked"))
		lasting := func(d fleet.Device) bool {
			return !d.CertExpiresBefore(vitals.Now().Add(fleet.CertExpiryWarningPeriod))
		}
		if got := formatDeviceIDs(slices.DeleteFunc(must.Get(h.ListDevices(h.ctx, "", 0)).Items, lasting)); got != "later sooner" {
			t.Errorf("got %q", got)
		}
		h.syncAndListNotifiedDevices()
		gauges := map[string]float64{}
		for _, family := range must.Get(h.config.Metrics.(*prometheus.Registry).Gather()) {
			gauges[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue()
		}
		if gauges["wardwire_certificates_expiring"] != 2 {
			t.Errorf("got %v", gauges)
		}
	})
}
