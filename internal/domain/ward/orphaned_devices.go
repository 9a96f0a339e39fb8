package ward

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// An OrphanedDevice is a device whose link ended because its patient was displaced from their bed
// or a backup was restored, so it may still be attached to someone. The record lasts until the
// device is linked or dismissed.
type OrphanedDevice struct {
	DeviceID      string      `json:"device"`
	Location                  // the patient's location when the link ended
	OrphanedSince vitals.Time `json:"since"` // when the link ended
}

var orphanedDeviceCollection = store.Collection[OrphanedDevice]{Name: "orphaned_devices", GetID: func(o OrphanedDevice) string { return o.DeviceID }}

// DismissOrphanedDevice deletes the OrphanedDevice record of deviceID. The error is apperr.NotFound
// if wardID has no such record.
func (s *Service) DismissOrphanedDevice(ctx context.Context, wardID, deviceID string) error {
	return store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		found, err := orphanedDeviceCollection.GetMany(ctx, tx, deviceID)
		if err != nil {
			return err
		}
		if len(found) == 0 || found[0].WardID != wardID {
			return apperr.NotFound.New("device_not_orphaned", "that device is not waiting for a patient on this ward; it may have been linked or dismissed already")
		}
		orphanedDeviceCollection.Delete(tx, deviceID)
		return nil
	})
}

// recordInterruptedLinks calls recordMonitoringInterruption for each of linksBefore whose device is no
// longer linked to p after endedAt.
func (c *Transaction) recordInterruptedLinks(ctx context.Context, p *Patient, linksBefore []Link, location Location, endedAt vitals.Time) error {
	remaining, err := c.listPatientLinks(ctx, p, endedAt)
	for _, l := range linksBefore {
		if err == nil && !slices.ContainsFunc(remaining, func(other Link) bool { return other.DeviceID == l.DeviceID }) {
			err = c.recordMonitoringInterruption(ctx, p, l, location, endedAt)
		}
	}
	return err
}

// recordMonitoringInterruption marks p's stay as unmonitored, and the device of endedLink as
// orphaned at location. endedLink is the link as it was before it was ended at endedAt. Nothing is
// recorded for a link of manually entered values, or a link that a user had already ended.
func (c *Transaction) recordMonitoringInterruption(ctx context.Context, p *Patient, endedLink Link, location Location, endedAt vitals.Time) error {
	now := vitals.Now()
	if endedLink.isForManualEntry() || endedLink.Span().To <= now || p.OpenStay() == nil {
		return nil
	}
	p.OpenStay().UnmonitoredSince = min(endedAt, now)
	return orphanedDeviceCollection.Overwrite(ctx, c.Tx, OrphanedDevice{DeviceID: endedLink.DeviceID, Location: location, OrphanedSince: endedAt})
}

// clearMonitoringInterruption marks p's stay as monitored again, and deletes the OrphanedDevice
// record of newLink's device. Nothing changes if newLink has already ended or is for manually
// entered values.
func (c *Transaction) clearMonitoringInterruption(ctx context.Context, p *Patient, newLink Link) error {
	if newLink.isForManualEntry() || newLink.Span().To <= vitals.Now() {
		return nil
	}
	if stay := p.OpenStay(); stay != nil {
		stay.UnmonitoredSince = 0
	}
	found, err := orphanedDeviceCollection.GetMany(ctx, c.Tx, newLink.DeviceID)
	if len(found) > 0 {
		orphanedDeviceCollection.Delete(c.Tx, newLink.DeviceID)
	}
	return err
}
