package ward

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// endLinksBatchSize is how many links EndLinks ends in one transaction. Ending a link rewrites
// three index entries and the link's patient record.
const endLinksBatchSize = 50

// EndLinks ends each of linkIDs at endTime, and deletes the links that begin after endTime. The
// links' patients are marked as unmonitored and their devices as orphaned. After an error, some of
// the links may have ended.
func (s *Service) EndLinks(ctx context.Context, linkIDs []string, endTime vitals.Time) error {
	for batch := range slices.Chunk(linkIDs, endLinksBatchSize) {
		err := s.Update(ctx, func(c *Transaction) error {
			found, err := linkCollection.GetMany(ctx, c.Tx, batch...)
			if err != nil {
				return err
			}
			for _, l := range found {
				c.removeLinkSpan(l, newOpenEndedSpan(endTime))
				stored, err := patientCollection.GetMany(ctx, c.Tx, l.PatientID)
				if len(stored) > 0 { // a missing record must not stop a restore
					err = c.recordMonitoringInterruption(ctx, c.trackPatient(stored[0]), l, stored[0].CurrentLocation(), endTime)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// MarkFixedDevicesUnconfirmed marks each ward that has fixed devices as unconfirmed, and returns
// the number of such wards. Use it when the bed assignments may be out of date.
func (s *Service) MarkFixedDevicesUnconfirmed(ctx context.Context) (int, error) {
	all, err := wardCollection.List(ctx, s.db, "", 0)
	if err != nil {
		return 0, err
	}
	withFixedDevices := slices.DeleteFunc(all.Items, func(w Ward) bool { return len(w.FixedDevices) == 0 })
	for _, listed := range withFixedDevices {
		err := s.Update(ctx, func(c *Transaction) error {
			w, err := c.GetWard(ctx, listed.ID)
			w.HasUnconfirmedFixedDevices = true
			wardCollection.Put(c.Tx, w)
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	return len(withFixedDevices), nil
}

// confirmFixedDevices restarts at confirmedAt each bed assignment that oldWard and newWard share,
// because the device may have been elsewhere until then. No links are created, because the beds'
// occupants may be out of date too.
func (c *Transaction) confirmFixedDevices(ctx context.Context, oldWard, newWard Ward, confirmedAt vitals.Time) error {
	var kept []string
	for _, f := range newWard.FixedDevices {
		if slices.Contains(oldWard.FixedDevices, f) {
			kept = append(kept, f.DeviceID)
		}
	}
	found, err := bedAssignmentCollection.GetMany(ctx, c.Tx, kept...)
	for _, f := range found {
		if m := f.findCurrentAssignment(); m != nil {
			m.UnassignedAt = confirmedAt
			f.Assignments = append(f.Assignments, bedAssignment{Location: m.Location, AssignedAt: confirmedAt})
			bedAssignmentCollection.Put(c.Tx, f)
		}
	}
	return err
}
