package bench

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/mongo"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	devicesPerRequest = 500
	wardsPerCommit    = 10
)

func formatWardID(wardIndex int) string { return fmt.Sprint("ward-", wardIndex) }

// registerDevices adds a device for each bed and a gateway for each ward through the batch API, and
// stores their TLS configurations. All their certificates are for one private key.
func (w *wardwireSystem) registerDevices() {
	var gateways, devices []fleet.DeviceDetails
	for i := range w.patientIDs {
		if i%devicesPerGateway == 0 {
			gateways = append(gateways, fleet.DeviceDetails{ID: formatGatewayID(i)})
		}
		devices = append(devices, fleet.DeviceDetails{ID: formatDeviceID(i), GatewayID: formatGatewayID(i)})
	}
	key, csr, err := certs.GenerateKeyAndCSR("any")
	w.RequireNoError(err)
	var ca struct{ Bundle string }
	w.RequireNoError(w.Do(w.T.Context(), http.MethodGet, "/ca", nil, &ca))
	for _, all := range [][]fleet.DeviceDetails{gateways, devices} {
		for batch := range slices.Chunk(all, devicesPerRequest) {
			for _, result := range w.importAndCertifyDevices(batch, csr) {
				if result.Certificate == nil {
					w.T.Fatalf("device %s has no certificate: %s", result.DeviceID, result.ErrorMessage)
				}
				issued := provision.Credentials{ID: result.DeviceID, Cert: result.Certificate.Chain.PEM(), Key: key, CA: []byte(ca.Bundle)}
				w.tlsConfigsByClientID.Store(result.DeviceID, must.Get(issued.ToDeviceCredentials()).TLSConfig())
			}
		}
	}
}

func (w *wardwireSystem) importAndCertifyDevices(devices []fleet.DeviceDetails, csr []byte) []fleet.ItemResult {
	rows := []string{"id,gateway"}
	var requests []fleet.CertificateRequest
	for _, device := range devices {
		rows = append(rows, device.ID+","+device.GatewayID)
		requests = append(requests, fleet.CertificateRequest{DeviceID: device.ID, CSR: string(csr)})
	}
	report, err := w.OpenStream(w.T.Context(), http.MethodPost, "/fleet/import", "text/csv", strings.NewReader(strings.Join(rows, "\n")))
	w.RequireNoError(err)
	w.RequireNoError(report.Close())
	var results struct{ Items []fleet.ItemResult }
	w.RequireNoError(w.Do(w.T.Context(), http.MethodPost, "/fleet/certificates", sitetest.JSONObject{"orders": requests}, &results))
	return results.Items
}

// openStore opens the store of w, which must be stopped. The caller closes it.
func (w *wardwireSystem) openStore() store.Store {
	if w.backEnds == (sitetest.BackEnds{}) {
		return must.Get(sqlite.Open(filepath.Join(w.DataDirectory, "store.db"), testenv.NewLogger(w.T)))
	}
	return must.Get(mongo.Open(w.T.Context(), w.backEnds.MongoURL, testenv.NewLogger(w.T)))
}

// insertWardsAndPatients writes the wards, and a linked patient in each bed, directly to the store.
// The API is many times slower, because each request waits for the monitor to apply its change.
func (w *wardwireSystem) insertWardsAndPatients() {
	db := w.openStore()
	defer func() { w.RequireNoError(db.Close()) }()
	wards := ward.NewService(db)
	wardCount := len(w.patientIDs) / devicesPerGateway
	w.RequireNoError(runConcurrently(wardCount, func(i int) error {
		_, err := wards.AddWard(w.T.Context(), ward.Ward{ID: formatWardID(i), Name: formatWardID(i)})
		return err
	}))
	const bedsPerCommit = wardsPerCommit * devicesPerGateway
	for first := 0; first < len(w.patientIDs); first += bedsPerCommit {
		w.RequireNoError(store.RunTransaction(w.T.Context(), db, func(tx *store.Tx) error {
			for i := first; i < min(first+bedsPerCommit, len(w.patientIDs)); i++ {
				w.patientIDs[i] = putLinkedPatient(tx, i)
			}
			return nil
		}))
	}
}

// putLinkedPatient puts the patient in the bed at bedIndex, with a link to the bed's device that
// began a year ago, and returns the patient's id.
func putLinkedPatient(tx *store.Tx, bedIndex int) string {
	id := fmt.Sprintf("patient%013d", bedIndex)
	location := ward.Location{WardID: formatWardID(bedIndex / devicesPerGateway), Bed: fmt.Sprint(bedIndex)}
	ward.PatientCollection().Put(tx, ward.Patient{
		ID:           id,
		Demographics: ward.Demographics{MRN: fmt.Sprint(bedIndex), FamilyName: "Patient", BirthDate: "1950-01-01"},
		Stays:        []ward.Stay{{ID: id, Moves: []ward.Move{{Location: location, ArrivedAt: vitals.Now()}}}},
	})
	ward.LinkCollection().Put(tx, ward.Link{ID: id, PatientID: id, DeviceID: formatDeviceID(bedIndex), StartTime: vitals.Now().Add(-365 * 24 * time.Hour)})
	return id
}
