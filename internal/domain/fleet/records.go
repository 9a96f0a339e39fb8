// Package fleet manages devices: their identities, certificates, gateways and models. Fleet changes
// the stored records; Directory serves them from memory to the running services.
package fleet

import (
	"context"
	"errors"

	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// DeviceDetails holds the fields of a device that an admin sets.
type DeviceDetails struct {
	ID         string `json:"id" doc:"1 to 64 of A-Z a-z 0-9 . _ : -"`
	GatewayID  string `json:"gateway,omitempty" doc:"The device that may publish for this one."`
	ModelID    string `json:"model,omitempty" doc:"The model whose profile and intervals it uses."`
	HomeWardID string `json:"ward,omitempty" doc:"Its home ward."`
	Label      string `json:"label,omitempty" doc:"A name or an asset tag, for people."`
}

// Device is a registered source of readings, which it sends directly or through a gateway.
type Device struct {
	DeviceDetails
	ReportingIntervals ReportingIntervals `json:"intervals,omitempty" doc:"Its own reporting intervals, in seconds by measure."`
	AddedAt            vitals.Time        `json:"added"`
	RevokedAt          vitals.Time        `json:"revoked,omitzero" doc:"Set while the device is shut out."`
	CertExpiresAt      vitals.Time        `json:"expires,omitzero" doc:"When the last of its unrevoked certificates expires."`
}

// CertExpiresBefore reports whether d has an unrevoked certificate, and all of its unrevoked
// certificates expire before t.
func (d Device) CertExpiresBefore(t vitals.Time) bool {
	return d.CertExpiresAt != 0 && d.CertExpiresAt < t
}

// A Certificate is the stored record of one X.509 client certificate: its fingerprint, issuer,
// validity and the device that it identifies.
type Certificate struct {
	Fingerprint string      `json:"fingerprint" doc:"SHA-256, in hexadecimal."`
	Serial      string      `json:"serial" doc:"In hexadecimal, as openssl prints it."`
	DeviceID    string      `json:"device"`
	IssuerID    string      `json:"issuer" doc:"The id of its CA."`
	IssuedAt    vitals.Time `json:"issued" doc:"When it was issued or registered."`
	ExpiresAt   vitals.Time `json:"expires"`
	RevokedAt   vitals.Time `json:"revoked,omitzero"`
}

// Model is a type of device, with the payload profile and reporting intervals that its devices
// share.
type Model struct {
	ID                 string             `json:"id"`
	PayloadProfile     *profile.Profile   `json:"profile,omitempty"`
	ReportingIntervals ReportingIntervals `json:"intervals,omitempty" doc:"Reporting intervals, in seconds by measure."`
}

// Settings holds the fleet-wide reporting intervals and the site-defined measures.
type Settings struct {
	ReportingIntervals ReportingIntervals `json:"intervals,omitempty" doc:"Reporting intervals, in seconds by measure."`
	SiteMeasures       []vitals.Measure   `json:"measures,omitempty" doc:"The site's own measures."`
}

// deviceRecords is the store collection of devices. Devices are never deleted, because the reading
// history refers to them. Every transaction that changes a device's certificates also writes the
// device, so that concurrent transactions conflict.
var deviceRecords = store.Collection[Device]{
	Name:  "devices",
	GetID: func(d Device) string { return d.ID },
	GetIndexKeys: func(d Device) []string {
		if d.ModelID == "" {
			return nil
		}
		return []string{store.BuildIndexKey("model", d.ModelID)}
	},
}

var certificateRecords = store.Collection[Certificate]{
	Name:  "certificates",
	GetID: func(c Certificate) string { return c.Fingerprint },
	GetIndexKeys: func(c Certificate) []string {
		expires := store.FormatTimeKeyPart(c.ExpiresAt)
		keys := []string{store.BuildIndexKey("device", c.DeviceID, expires), store.BuildIndexKey("expires", expires)}
		if c.RevokedAt != 0 {
			keys = append(keys, store.BuildIndexKey("revoked", c.IssuerID, expires))
		}
		return keys
	},
}

var modelRecords = store.Collection[Model]{Name: "models", GetID: func(m Model) string { return m.ID }}

const settingsRecordID = "site"

var settingsRecords = store.Collection[Settings]{Name: "fleet_settings", GetID: func(Settings) string { return settingsRecordID }}

// GetDevice reads the device id through from, which may be a store.Tx, or returns an
// apperr.NotFound error. Devices are never deleted, so a transaction can rely on the device's
// existence without rewriting it.
func GetDevice(ctx context.Context, from store.RecordGetter, id string) (Device, error) {
	return getRecordOrNotFound(ctx, from, deviceRecords, "device", id)
}

// getRecordOrNotFound returns the record id of collection, or an apperr.NotFound error whose
// message names resourceType. An invalid id is not sent to the store.
func getRecordOrNotFound[T any](ctx context.Context, from store.RecordGetter, collection store.Collection[T], resourceType, id string) (item T, err error) {
	if vitals.IsValidID(id) {
		if item, err = collection.Get(ctx, from, id); !errors.Is(err, store.ErrNotFound) {
			return item, err
		}
	}
	return item, apperr.NotFound.New("not_found", "there is no {resource} {id:.80q}", resourceType, id)
}
