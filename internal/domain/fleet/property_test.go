package fleet_test

import (
	"flag"
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestRevocation_IsPermanentForCertificateInAnySequence(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "15", "rapid.nofailfile": "true"} {
		must.PanicOnError(flag.Set(name, value))
	}
	h, runs := startFirstHost(t, storetest.OpenSQLite(t)), 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		id := fmt.Sprint("bed-", runs)
		credentials, revoked, isDeviceRevoked := []deviceCredential{h.issueCredential(id)}, map[int]bool{}, false
		for range 8 {
			switch rapid.SampledFrom([]string{"issue", "revoke one", "revoke", "reinstate"}).Draw(t, "step") {
			case "issue":
				credentials, isDeviceRevoked = append(credentials, h.issueCredential(id)), false
			case "revoke one":
				i := rapid.IntRange(0, len(credentials)-1).Draw(t, "which")
				must.Get(h.RevokeCertificate(h.ctx, id, credentials[i].Serial))
				revoked[i] = true
			case "revoke":
				must.Get(h.RevokeDevice(h.ctx, id))
				for i := range credentials {
					revoked[i] = true
				}
				isDeviceRevoked = true
			case "reinstate":
				must.Get(h.ReinstateDevice(h.ctx, id))
				isDeviceRevoked = false
			}
		}
		h.syncAndListNotifiedDevices()
		var expires vitals.Time
		for i, c := range credentials {
			if err := h.directory.RecheckCertificate(id, c.Chain[0]); (err != nil) != revoked[i] {
				t.Fatalf("certificate %d: %v", i, err)
			} else if err == nil {
				expires = max(expires, c.ExpiresAt)
			}
		}
		if d := must.Get(fleet.GetDevice(h.ctx, h.db, id)); d.CertExpiresAt != expires || h.directory.CanPublishFor(id, id) == isDeviceRevoked {
			t.Fatalf("got %+v, expected it to expire at %v and be out: %v", d, expires, isDeviceRevoked)
		}
	})
}
