package fleet

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxLabelOrWardLength = 200 // characters in a label or a ward's id

// A Fleet reads and changes the records of devices. It is safe for concurrent
// use, by any number of processes.
type Fleet struct {
	db  store.RecordStore
	pki *certs.PKI
	log *slog.Logger
}

// New returns a Fleet that stores devices in db and issues their certificates with pki.
func New(db store.RecordStore, pki *certs.PKI, log *slog.Logger) *Fleet {
	return &Fleet{db: db, pki: pki, log: log}
}

// AddDevice registers a device with details, and returns it. The gateway and the model that details
// names must exist.
func (f *Fleet) AddDevice(ctx context.Context, details DeviceDetails) (d Device, err error) {
	d = Device{DeviceDetails: details, AddedAt: vitals.Now()}
	if err := details.validate(); err != nil {
		return Device{}, err
	}
	return d, store.RunTransaction(ctx, f.db, func(tx *store.Tx) error {
		switch _, err := GetDevice(ctx, tx, d.ID); {
		case err == nil:
			return apperr.Conflict.New("device_exists", "device {device:q} exists already", d.ID)
		case !apperr.NotFound.Is(err):
			return err
		}
		return putDeviceIfReferencesExist(ctx, tx, d)
	})
}

// GetDevice returns the stored device whose ID is id, or an apperr.NotFound error.
func (f *Fleet) GetDevice(ctx context.Context, id string) (Device, error) {
	return GetDevice(ctx, f.db, id)
}

// ListDevices returns a page of up to limit devices whose ids are greater than afterID, in id
// order.
func (f *Fleet) ListDevices(ctx context.Context, afterID string, limit int) (store.Page[Device], error) {
	return deviceRecords.List(ctx, f.db, afterID, limit)
}

// UpdateDeviceDetails applies edit to the details of the device id, and returns the stored result.
// edit must not change the ID, and is called again if the transaction is retried.
func (f *Fleet) UpdateDeviceDetails(ctx context.Context, id string, edit func(*DeviceDetails)) (Device, error) {
	return f.updateDevice(ctx, id, func(tx *store.Tx, d *Device) error {
		if edit(&d.DeviceDetails); d.ID != id {
			return apperr.Invalid.New("device_id_immutable", "a device's id cannot be changed")
		}
		if err := d.validate(); err != nil {
			return err
		}
		return putDeviceIfReferencesExist(ctx, tx, *d)
	})
}

// updateDevice reads the device id in a transaction, calls edit on it, and commits the device
// together with any other records that edit wrote.
func (f *Fleet) updateDevice(ctx context.Context, id string, edit func(*store.Tx, *Device) error) (Device, error) {
	var d Device
	err := store.RunTransaction(ctx, f.db, func(tx *store.Tx) (err error) {
		if d, err = GetDevice(ctx, tx, id); err != nil {
			return err
		}
		if err := edit(tx, &d); err != nil {
			return err
		}
		deviceRecords.Put(tx, d)
		return nil
	})
	if err != nil {
		return Device{}, err
	}
	return d, nil
}

// putDeviceIfReferencesExist stores d, or returns an error if its gateway or model does not exist.
func putDeviceIfReferencesExist(ctx context.Context, tx *store.Tx, d Device) error {
	if d.GatewayID != "" {
		if _, err := getRecordOrNotFound(ctx, tx, deviceRecords, "gateway", d.GatewayID); err != nil {
			return ConvertNotFoundToInvalid(err)
		}
	}
	if d.ModelID != "" {
		m, err := getRecordOrNotFound(ctx, tx, modelRecords, "model", d.ModelID)
		if err != nil {
			return ConvertNotFoundToInvalid(err)
		}
		modelRecords.Put(tx, m) // makes a concurrent DeleteModel conflict with this transaction
	}
	deviceRecords.Put(tx, d)
	return nil
}

// ConvertNotFoundToInvalid converts an apperr.NotFound error for something that a request refers to,
// such as a gateway, to apperr.Invalid. It returns any other error unchanged.
func ConvertNotFoundToInvalid(err error) error {
	if apperr.NotFound.Is(err) {
		return apperr.Invalid.New("dependency_not_found", "{reason}; add it first", err)
	}
	return err
}

func (d DeviceDetails) validate() error {
	if err := validateID("device", d.ID); err != nil {
		return err
	}
	if strings.HasPrefix(d.ID, ward.ManualDevicePrefix) {
		return apperr.Invalid.New("device_id_reserved", "ids such as {device:q} are kept for vital signs taken by hand; choose another", d.ID)
	}
	if d.GatewayID == d.ID {
		return apperr.Invalid.New("device_is_own_gateway", "a device cannot be its own gateway")
	}
	for _, text := range []string{d.HomeWardID, d.Label} {
		if !utf8.ValidString(text) || utf8.RuneCountInString(text) > maxLabelOrWardLength || strings.ContainsFunc(text, unicode.IsControl) {
			return apperr.Invalid.New("invalid_device_text", "a device's ward and label are each one line of up to {max} characters", maxLabelOrWardLength)
		}
	}
	return nil
}

func validateID(resourceType, id string) error {
	if id == "." || id == ".." {
		return apperr.Invalid.New("id_not_addressable", "{id:q} cannot be a {resource}'s id, since no URL can name it", id, resourceType)
	}
	if !vitals.IsValidID(id) {
		return apperr.Invalid.New("invalid_id", "{id:.80q} cannot be a {resource}'s id: use "+vitals.IDRule, id, resourceType)
	}
	return nil
}

// ConflictsWith reports whether any non-empty field of d, other than ID, differs from the same
// field of existing.
func (d DeviceDetails) ConflictsWith(existing DeviceDetails) bool {
	return existing != DeviceDetails{
		ID: existing.ID, GatewayID: cmp.Or(d.GatewayID, existing.GatewayID), ModelID: cmp.Or(d.ModelID, existing.ModelID),
		HomeWardID: cmp.Or(d.HomeWardID, existing.HomeWardID), Label: cmp.Or(d.Label, existing.Label),
	}
}
