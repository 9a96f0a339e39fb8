// Package provision implements the multi-request API sequences that set up devices and patients,
// for commands and tests.
package provision

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/ward"
)

// Credentials holds the certificate, key and CA bundle that a device needs to connect, each as PEM.
type Credentials struct {
	ID            string
	Cert, Key, CA []byte
}

// ToDeviceCredentials converts c to the type that package device uses.
func (c Credentials) ToDeviceCredentials() (*device.Credentials, error) {
	return device.NewCredentials(c.ID, c.Cert, c.Key, c.CA)
}

// IssueCredentials generates a private key locally, and requests a certificate for the registered
// device id. The key is never sent to the server.
func IssueCredentials(ctx context.Context, api *apiclient.Client, id string) (Credentials, error) {
	key, csr, err := certs.GenerateKeyAndCSR(id)
	if err != nil {
		return Credentials{}, err
	}
	var ca struct{ Bundle string }
	if err := api.Do(ctx, http.MethodGet, "/ca", nil, &ca); err != nil {
		return Credentials{}, err
	}
	var issued fleet.IssuedCertificate
	err = api.Do(ctx, http.MethodPost, apiclient.FormatPath("/devices/%s/certificates", id), map[string]string{"csr": string(csr)}, &issued)
	return Credentials{ID: id, Cert: issued.Chain.PEM(), Key: key, CA: []byte(ca.Bundle)}, err
}

// RegisterDevice registers a device, and returns new credentials for it.
func RegisterDevice(ctx context.Context, api *apiclient.Client, details fleet.DeviceDetails) (Credentials, error) {
	if err := api.Do(ctx, http.MethodPost, "/devices", details, nil); err != nil {
		return Credentials{}, err
	}
	return IssueCredentials(ctx, api, details.ID)
}

// A ProvisionedBed holds the id of a patient whom CreatePopulatedWard admitted, and the credentials
// of the device linked to that patient.
type ProvisionedBed struct {
	PatientID         string
	DeviceCredentials Credentials
}

// CreatePopulatedWard creates ward w, with enough numbered beds for patients. It admits each
// patient to one bed and links a new device to the patient, both effective at admittedAt.
func CreatePopulatedWard(ctx context.Context, api *apiclient.Client, w ward.Ward, patients []ward.Demographics, admittedAt time.Time) ([]ProvisionedBed, error) {
	for len(w.BedLabels) < len(patients) {
		w.BedLabels = append(w.BedLabels, fmt.Sprint(len(w.BedLabels)+1))
	}
	if err := api.Do(ctx, http.MethodPost, "/wards", w, nil); err != nil {
		return nil, err
	}
	beds := make([]ProvisionedBed, len(patients))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, details := range patients {
		group.Go(func() (err error) {
			beds[i], err = provisionBed(ctx, api, ward.Location{WardID: w.ID, Bed: w.BedLabels[i]}, details, admittedAt)
			return err
		})
	}
	return beds, group.Wait()
}

func provisionBed(ctx context.Context, api *apiclient.Client, location ward.Location, details ward.Demographics, admittedAt time.Time) (ProvisionedBed, error) {
	credentials, err := RegisterDevice(ctx, api, fleet.DeviceDetails{ID: location.WardID + "-" + location.Bed, HomeWardID: location.WardID})
	if err != nil {
		return ProvisionedBed{}, err
	}
	admission := struct {
		ward.Demographics
		ward.Location
		At time.Time `json:"at"`
	}{details, location, admittedAt}
	var patient ward.Patient
	if err := api.Do(ctx, http.MethodPost, "/patients", admission, &patient); err != nil {
		return ProvisionedBed{}, err
	}
	link := map[string]any{"device": credentials.ID, "from": admittedAt}
	err = api.Do(ctx, http.MethodPost, apiclient.FormatPath("/patients/%s/links", patient.ID), link, nil)
	return ProvisionedBed{PatientID: patient.ID, DeviceCredentials: credentials}, err
}
