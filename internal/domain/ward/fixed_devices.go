package ward

import (
	"cmp"
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxFixedDevicesPerWard = 2000

// A bedAssignmentHistory lists the beds that a device has been fixed to, oldest first. Past
// assignments are kept because a move can be backdated or cancelled much later.
type bedAssignmentHistory struct {
	DeviceID    string          `json:"device"`
	Assignments []bedAssignment `json:"mounts"`
}

// A bedAssignment is a period in which a device is fixed to one bed. UnassignedAt is 0 while the
// device is still fixed there.
type bedAssignment struct {
	Location
	AssignedAt   vitals.Time `json:"from,omitzero"`
	UnassignedAt vitals.Time `json:"to,omitzero"`
}

// findCurrentAssignment returns the assignment that has not ended, or nil if the device is not
// fixed to a bed.
func (f bedAssignmentHistory) findCurrentAssignment() *bedAssignment {
	if n := len(f.Assignments); n > 0 && f.Assignments[n-1].UnassignedAt == 0 {
		return &f.Assignments[n-1]
	}
	return nil
}

// prefetchBedAssignments loads the assignment history and the lock record of each of deviceIDs
// together, so that a transaction that links one of the devices fails if the device's assignment
// has changed concurrently.
func (c *Transaction) prefetchBedAssignments(ctx context.Context, deviceIDs ...string) error {
	var refs []store.RecordRef
	for _, deviceID := range deviceIDs {
		refs = append(refs, getLockRecordRef(formatDeviceKey(deviceID)), bedAssignmentCollection.NewRecordRef(deviceID), orphanedDeviceCollection.NewRecordRef(deviceID))
	}
	return c.Tx.Prefetch(ctx, refs...)
}

func (c *Transaction) getBedAssignmentHistory(ctx context.Context, deviceID string) (bedAssignmentHistory, error) {
	history, err := bedAssignmentCollection.GetOrZero(ctx, c.Tx, deviceID)
	history.DeviceID = deviceID
	return history, err
}

// listFixedDevices returns the ids of the devices fixed to the bed with bedLabel, or nil if the
// ward's fixed devices are unconfirmed.
func (w Ward) listFixedDevices(bedLabel string) (devices []string) {
	if w.HasUnconfirmedFixedDevices {
		return nil
	}
	for _, f := range w.FixedDevices {
		if normalizeLabelCase(f.BedLabel) == normalizeLabelCase(bedLabel) {
			devices = append(devices, f.DeviceID)
		}
	}
	return devices
}

func (w *Ward) normalizeFixedDevices() error {
	if len(w.FixedDevices) > maxFixedDevicesPerWard {
		return apperr.Invalid.New("too_many_fixed_devices", "a ward has at most {max} fixed devices", maxFixedDevicesPerWard)
	}
	w.FixedDevices = slices.Clone(w.FixedDevices)
	listed := map[string]bool{}
	for i, f := range w.FixedDevices {
		if err := normalizeText("a bed's label", &f.BedLabel); err != nil {
			return err
		}
		bed, ok := w.resolveBedLabel(f.BedLabel)
		switch {
		case !vitals.IsValidID(f.DeviceID):
			return apperr.Invalid.New("invalid_device_id", "a device's id is "+vitals.IDRule)
		case !ok || bed == "":
			return apperr.Invalid.New("fixed_bed_not_found", "ward {ward:q} has no bed {bed:q} to fix device {device:q} to", w.ID, f.BedLabel, f.DeviceID)
		case listed[f.DeviceID]:
			return apperr.Invalid.New("device_fixed_twice", "device {device:q} is fixed twice", f.DeviceID)
		}
		w.FixedDevices[i].BedLabel = bed
		listed[f.DeviceID] = true
	}
	return nil
}

// applyFixedDeviceChanges ends the bed assignments that only oldWard has, and starts those that
// only newWard has, at the current time.
func (c *Transaction) applyFixedDeviceChanges(ctx context.Context, oldWard, newWard Ward) error {
	now := vitals.Now()
	for _, f := range oldWard.FixedDevices {
		if !slices.Contains(newWard.FixedDevices, f) {
			if err := c.unassignDeviceFromBed(ctx, f.DeviceID, now); err != nil {
				return err
			}
		}
	}
	for _, f := range newWard.FixedDevices {
		if !slices.Contains(oldWard.FixedDevices, f) {
			if err := c.assignDeviceToBed(ctx, f.DeviceID, Location{WardID: newWard.ID, Bed: f.BedLabel}, now, oldWard); err != nil {
				return err
			}
		}
	}
	if oldWard.HasUnconfirmedFixedDevices && !newWard.HasUnconfirmedFixedDevices {
		return c.confirmFixedDevices(ctx, oldWard, newWard, now)
	}
	return nil
}

func (c *Transaction) unassignDeviceFromBed(ctx context.Context, deviceID string, eventTime vitals.Time) error {
	f, err := c.getBedAssignmentHistory(ctx, deviceID)
	if err != nil {
		return err
	}
	if m := f.findCurrentAssignment(); m != nil {
		m.UnassignedAt = eventTime
		bedAssignmentCollection.Put(c.Tx, f)
	}
	remaining, err := c.listDeviceLinks(ctx, deviceID, eventTime)
	for _, l := range remaining {
		c.removeLinkSpan(l, newOpenEndedSpan(eventTime))
	}
	return err
}

// assignDeviceToBed fixes deviceID to the bed at location from eventTime, and links the device to
// the bed's occupant. oldWard is the ward before the update. If the ward is new and the device was
// never fixed before, the assignment has no start time. If oldWard's fixed devices are unconfirmed,
// the occupant may be out of date and is not linked.
func (c *Transaction) assignDeviceToBed(ctx context.Context, deviceID string, location Location, eventTime vitals.Time, oldWard Ward) error {
	f, err := c.getBedAssignmentHistory(ctx, deviceID)
	if err != nil {
		return err
	}
	if m := f.findCurrentAssignment(); m != nil {
		return apperr.Conflict.New("device_already_fixed", "device {device:q} is fixed to bed {bed:q} on ward {ward:q}; free it there first", deviceID, m.Bed, m.WardID)
	}
	m := bedAssignment{Location: location, AssignedAt: eventTime}
	if oldWard.ID == "" && len(f.Assignments) == 0 {
		m.AssignedAt = 0
	}
	f.Assignments = append(f.Assignments, m)
	bedAssignmentCollection.Put(c.Tx, f)

	occupant, err := c.FindOccupant(ctx, location)
	if err != nil {
		return err
	}
	remaining, err := c.listDeviceLinks(ctx, deviceID, eventTime)
	if err != nil || slices.ContainsFunc(remaining, func(l Link) bool { return occupant == nil || l.PatientID != occupant.ID }) {
		return cmp.Or(err, apperr.Conflict.New("device_linked_outside_bed", "device {device:q} is linked to a patient who is not in bed {bed:q}; end that link first", deviceID, location.Bed))
	}
	if occupant == nil || oldWard.HasUnconfirmedFixedDevices {
		return nil
	}
	return c.linkFixedDevice(ctx, occupant, deviceID, max(eventTime, occupant.LastMovementTime()))
}

// checkBedAssignment returns a Conflict error if deviceID is fixed to a bed that p does not occupy.
// A span that has already ended is always allowed, so that past links can be corrected.
func (c *Transaction) checkBedAssignment(ctx context.Context, p *Patient, deviceID string, span vitals.Span) error {
	if span.To <= vitals.Now() {
		return nil
	}
	f, err := c.getBedAssignmentHistory(ctx, deviceID)
	if m := f.findCurrentAssignment(); m != nil && !p.CurrentLocation().IsSameLocation(m.Location) {
		return apperr.Conflict.New("device_fixed_to_other_bed", "device {device:q} is fixed to bed {bed:q} on ward {ward:q}; move the patient there, or free the device",
			deviceID, m.Bed, m.WardID)
	}
	return err
}

// linkFixedDevice links deviceID, which is fixed to p's bed, to p. The link starts at the latest of
// startTime, the start of the bed assignment, and the end of the device's links to other patients.
func (c *Transaction) linkFixedDevice(ctx context.Context, p *Patient, deviceID string, startTime vitals.Time) error {
	if err := c.prefetchBedAssignments(ctx, deviceID); err != nil {
		return err
	}
	others, err := c.listDeviceLinks(ctx, deviceID, startTime)
	if err != nil {
		return err
	}
	for _, l := range others {
		if l.PatientID != p.ID {
			startTime = max(startTime, l.EndTime)
		}
	}
	f, err := c.getBedAssignmentHistory(ctx, deviceID)
	if err != nil {
		return err
	}
	if m := f.findCurrentAssignment(); m != nil {
		startTime = max(startTime, m.AssignedAt)
	}
	_, err = c.linkDevice(ctx, p, deviceID, newOpenEndedSpan(startTime))
	return err
}

// unlinkFixedDevices unlinks from p the readings within span of the devices that were fixed to
// location at the time, even if those devices have been moved since.
func (c *Transaction) unlinkFixedDevices(ctx context.Context, p *Patient, location Location, span vitals.Span) error {
	if location.Bed == "" {
		return nil
	}
	patientLinks, err := c.listPatientLinks(ctx, p, span.From)
	if err != nil {
		return err
	}
	var devices []string
	for _, l := range patientLinks {
		devices = append(devices, l.DeviceID)
	}
	if err := c.prefetchBedAssignments(ctx, devices...); err != nil {
		return err
	}
	histories, err := bedAssignmentCollection.GetMany(ctx, c.Tx, devices...)
	for _, f := range histories {
		for _, m := range f.Assignments {
			overlap := span.Intersect(newSpan(m.AssignedAt, m.UnassignedAt))
			if !m.IsSameLocation(location) || overlap.IsEmpty() {
				continue
			}
			if _, err := c.unlinkDevices(ctx, p, overlap, func(l Link) bool { return l.DeviceID == f.DeviceID }); err != nil {
				return err
			}
		}
	}
	return err
}
