package fleet_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func formatItemStatuses(results []fleet.ItemResult, err error) string {
	must.PanicOnError(err)
	var words []string
	for _, r := range results {
		words = append(words, string(r.Status))
	}
	return strings.Join(words, " ")
}

func newBedDevices(n int, gateway string) []fleet.DeviceDetails {
	items := make([]fleet.DeviceDetails, n)
	for i := range items {
		items[i] = fleet.DeviceDetails{ID: fmt.Sprintf("bed-%06d", i), GatewayID: gateway}
	}
	return items
}

func TestAddDevices_ReportsEachItemAndIsIdempotent(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		h.addDevices(fleet.DeviceDetails{ID: "same", Label: "set by an admin"}, fleet.DeviceDetails{ID: "moved", HomeWardID: "icu"})
		items := []fleet.DeviceDetails{
			{ID: "a", GatewayID: "gw"}, {ID: "gw"}, {ID: "same"},
			{ID: "moved", HomeWardID: "hdu"}, {ID: "a"}, {ID: "bad id"}, {}, {ID: "b", GatewayID: "bad id"}, {ID: "c", ModelID: "absent"},
			{ID: "x", GatewayID: "y"}, {ID: "y", GatewayID: "x"},
		}
		failures := strings.Repeat(" failed", 8)
		dry := must.Get(h.AddDevices(h.ctx, items, true))
		if got := formatDeviceIDs(must.Get(h.ListDevices(h.ctx, "", 0)).Items); got != "moved same" {
			t.Errorf("after a dry run: %s", got)
		}
		results := must.Get(h.AddDevices(h.ctx, items, false))
		if formatItemStatuses(results, nil) != "done done unchanged"+failures || !slices.Equal(results, dry) {
			t.Errorf("got %v after a dry run of %v", results, dry)
		}
		for i, expected := range []string{"another gateway", "earlier item", "1 to 64", "1 to 64", "no gateway", "no model", "no gateway", "no gateway"} {
			if got := results[3+i].ErrorMessage; !strings.Contains(got, expected) {
				t.Errorf("item %d: %q does not say %q", 3+i, got, expected)
			}
		}
		if got := formatItemStatuses(h.AddDevices(h.ctx, items, false)); got != "unchanged unchanged unchanged"+failures {
			t.Errorf("run again: %s", got)
		}
		if got := formatDeviceIDs(must.Get(h.ListDevices(h.ctx, "", 0)).Items); got != "a gw moved same" {
			t.Errorf("got %s", got)
		}
		assertUserError(t, discardResult(h.AddDevices(h.ctx, newBedDevices(fleet.MaxDevicesPerBatch+1, ""), true)), apperr.Invalid, "at most")
	})
}

func TestAddDevices_OrdersGatewayFirstAndReportsPartialProgress(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		items := append(newBedDevices(300, "gw"), fleet.DeviceDetails{ID: "gw"})
		if got := formatItemStatuses(h.AddDevices(h.ctx, items, true)); strings.Count(got, "done") != len(items) {
			t.Errorf("dry run: %s", got)
		}
		h.runBeforeNextCommit(func() { h.runBeforeNextCommit(func() { h.db.isDisconnected.Store(true) }) })
		results, err := h.AddDevices(h.ctx, items, false)
		h.db.isDisconnected.Store(false)
		done, stored := strings.Count(formatItemStatuses(results, nil), "done"), len(must.Get(h.ListDevices(h.ctx, "", 0)).Items)
		if err == nil || done != stored || done == 0 {
			t.Errorf("%d reported done and %d stored; %v", done, stored, err)
		}
		if got := formatItemStatuses(h.AddDevices(h.ctx, items, false)); strings.Count(got, "done") != len(items)-done || strings.Contains(got, "failed") {
			t.Errorf("run again: %s", got)
		}
	})
}

func TestIssueCertificates_SkipsCertifiedAndRevokedDevices(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		h.addDevices(fleet.DeviceDetails{ID: "a"}, fleet.DeviceDetails{ID: "b"}, fleet.DeviceDetails{ID: "garbled"}, fleet.DeviceDetails{ID: "stolen"})
		csr := string(newCSR())
		orders := []fleet.CertificateRequest{{DeviceID: "stolen", CSR: csr}, {DeviceID: "a", CSR: csr}, {DeviceID: "garbled", CSR: "?"}, {DeviceID: "absent", CSR: csr}, {DeviceID: "b", CSR: csr}}
		if dry := must.Get(h.IssueCertificates(h.ctx, orders, true)); formatItemStatuses(dry, nil) != "done done failed failed done" || dry[1].Certificate != nil {
			t.Errorf("dry run: %v", dry)
		}
		h.runBeforeNextCommit(func() { must.Get(h.RevokeDevice(h.ctx, "stolen")) })
		results := must.Get(h.IssueCertificates(h.ctx, orders, false))
		if formatItemStatuses(results, nil) != "failed done failed failed done" || results[0].Certificate != nil {
			t.Fatalf("got %v", results)
		}
		h.assertIdentifiedDevice(results[1].Certificate.Chain, "a", nil)
		h.assertIdentifiedDevice(results[4].Certificate.Chain, "b", nil)

		orders[0].ForceReissue = true
		orders[4].ForceReissue = true
		if got := formatItemStatuses(h.IssueCertificates(h.ctx, orders, false)); got != "failed unchanged failed failed done" {
			t.Errorf("run again: %s", got)
		}
		for id, expected := range map[string]int{"a": 1, "b": 2, "stolen": 0} {
			if got := len(must.Get(h.ListCertificates(h.ctx, id))); got != expected {
				t.Errorf("%s has %d certificates, expected %d", id, got, expected)
			}
		}
	})
}

// provisionDevices registers the devices in items and issues a certificate to each. It fails the
// test if any item fails.
func (h *testHost) provisionDevices(items []fleet.DeviceDetails) {
	csr := string(newCSR())
	for part := range slices.Chunk(items, fleet.MaxDevicesPerBatch) {
		orders := make([]fleet.CertificateRequest, len(part))
		for i, d := range part {
			orders[i] = fleet.CertificateRequest{DeviceID: d.ID, CSR: csr}
		}
		if got := formatItemStatuses(h.AddDevices(h.ctx, part, false)) + formatItemStatuses(h.IssueCertificates(h.ctx, orders, false)); strings.Count(got, "done") != 2*len(part) {
			h.t.Fatalf("got %.200s", got)
		}
	}
}

func BenchmarkProvision_10000Devices(b *testing.B) {
	mongo := func(b testing.TB) store.Store { return storetest.OpenMongo(b, testenv.NewMongoDatabase(b)) }
	for name, open := range map[string]func(testing.TB) store.Store{"sqlite": storetest.OpenSQLite, "mongo": mongo} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				startFirstHost(b, open(b)).provisionDevices(newBedDevices(10_000, ""))
			}
		})
	}
}

func BenchmarkDirectory_ResolveAndIdentify(b *testing.B) {
	const size = 20_000
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	h := startFirstHost(b, storetest.OpenSQLite(b))
	gateway := h.issueCredential("gw")
	h.provisionDevices(newBedDevices(size, "gw"))
	h.syncAndListNotifiedDevices()
	before := heap()
	hub := h.startPeerHost(h.config.DataDirectory)
	hub.syncAndListNotifiedDevices()
	each := (heap() - before) / size

	b.Run("Route", func(b *testing.B) {
		for b.Loop() {
			hub.directory.ResolveDeviceFromTopic("gw", "devices/bed-000123/readings")
		}
		b.ReportMetric(each, "B/device")
	})
	b.Run("Identify", func(b *testing.B) {
		for b.Loop() {
			must.Get(hub.directory.IdentifyDevice(h.ctx, gateway.Chain))
		}
	})
}
