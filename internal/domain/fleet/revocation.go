package fleet

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// Revocation identifies a device or certificate whose revocation the store has recorded.
type Revocation struct {
	DeviceID            string `json:"device"`
	SerialOrFingerprint string `json:"certificate,omitempty"` // "" revokes the whole device
}

// ListRevocationsSince returns the revocations that were made at or after t and are still in
// effect.
func (d *Directory) ListRevocationsSince(t vitals.Time) (all []Revocation) {
	since := func(revoked vitals.Time) bool { return revoked != 0 && revoked >= t }
	for device := range d.ListDevices("", "") {
		if since(device.RevokedAt) {
			all = append(all, Revocation{DeviceID: device.ID})
		}
	}
	for _, c := range d.certificates.All() {
		if since(c.RevokedAt) {
			all = append(all, Revocation{DeviceID: c.DeviceID, SerialOrFingerprint: c.Fingerprint})
		}
	}
	return all
}

// AddPendingRevocation makes the directory enforce revocation r before its cache has received it,
// so that a hub that cannot reach the store still rejects the device. The caller calls release once
// the cache reflects the revocation.
func (d *Directory) AddPendingRevocation(r Revocation) (release func()) {
	change := func(edit func([]*Revocation) []*Revocation) {
		for {
			old := d.pendingRevocations.Load()
			if d.pendingRevocations.CompareAndSwap(old, new(edit(slices.Clone(*old)))) {
				d.notifyObservers(r.DeviceID)
				return
			}
		}
	}
	change(func(all []*Revocation) []*Revocation { return append(all, &r) })
	return func() {
		change(func(all []*Revocation) []*Revocation {
			return slices.DeleteFunc(all, func(other *Revocation) bool { return other == &r })
		})
	}
}

// getDeviceWithPendingRevocation returns the cached device id, and whether it exists. RevokedAt is
// set if a pending revocation applies to the device or to cert, which may be the zero Certificate.
func (d *Directory) getDeviceWithPendingRevocation(id string, cert Certificate) (Device, bool) {
	pending := *d.pendingRevocations.Load() // load before the device: a pending revocation is released only once the cache has it
	device, ok := d.devices.Get(id)
	for _, r := range pending {
		if r.DeviceID == id && (r.SerialOrFingerprint == "" || cert.matchesSerialOrFingerprint(r.SerialOrFingerprint)) {
			device.RevokedAt = vitals.Now()
		}
	}
	return device, ok
}

// CopyRevocations revokes in db each device and certificate that is revoked in newerStore, a more
// recent store of the same site. It never removes a revocation from db.
func CopyRevocations(ctx context.Context, db store.RecordStore, newerStore store.RecordGetter) (store.ReconcileResult, error) {
	f := &Fleet{db: db} // a revocation uses only the store
	certificateResult, err := certificateRecords.Reconcile(ctx, db, newerStore, func(c Certificate, latest *Certificate) (bool, error) {
		if c.RevokedAt != 0 || latest == nil || latest.RevokedAt == 0 {
			return false, nil
		}
		_, err := f.RevokeCertificate(ctx, c.DeviceID, c.Fingerprint)
		return true, err
	})
	if err != nil {
		return certificateResult, err
	}
	deviceResult, err := deviceRecords.Reconcile(ctx, db, newerStore, func(d Device, latest *Device) (bool, error) {
		if d.RevokedAt != 0 || latest == nil || latest.RevokedAt == 0 {
			return false, nil
		}
		_, err := f.RevokeDevice(ctx, d.ID)
		return true, err
	})
	return certificateResult.Add(deviceResult), err
}
