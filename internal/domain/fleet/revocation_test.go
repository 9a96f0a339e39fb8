package fleet_test

import (
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
)

func TestAddPendingRevocation_AppliesUntilReleased(t *testing.T) {
	h := startFirstHost(t, storetest.OpenSQLite(t))
	lost, kept := h.issueCredential("gateway"), h.issueCredential("gateway")
	h.addDevices(fleet.DeviceDetails{ID: "bed", GatewayID: "gateway"})
	h.syncAndListNotifiedDevices()

	release := h.directory.AddPendingRevocation(fleet.Revocation{DeviceID: "gateway", SerialOrFingerprint: strings.ToLower(lost.Serial)})
	h.assertIdentifiedDevice(lost.Chain, "gateway", fleet.ErrCertificateRevoked)
	h.assertIdentifiedDevice(kept.Chain, "gateway", nil)
	if !h.directory.CanPublishFor("gateway", "bed") {
		t.Error("revoking one certificate removed the gateway's authorization")
	}
	releaseBed := h.directory.AddPendingRevocation(fleet.Revocation{DeviceID: "bed"})
	release()
	h.assertIdentifiedDevice(lost.Chain, "gateway", nil)
	if h.directory.CanPublishFor("gateway", "bed") {
		t.Error("a gateway can publish for a revoked device")
	}
	if releaseBed(); !h.directory.CanPublishFor("gateway", "bed") {
		t.Error("the device is still revoked after release")
	}
}
