package observations

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// CorrectLink reassigns the part of link linkID within span from patientID to newPatientID, or to
// no one if newPatientID is "". If the link is for manually entered values, the same transaction
// withdraws each round within span from patientID's history and chart, and copies the round to
// newPatientID.
func (s *Service) CorrectLink(ctx context.Context, patientID, linkID string, span vitals.Span, newPatientID string) error {
	return s.wardService.Update(ctx, func(c *ward.Transaction) error {
		link, err := c.ReassignLink(ctx, patientID, linkID, span, newPatientID)
		if err != nil || !IsManualDevice(link.DeviceID) {
			return err
		}
		var withdrawn []Round
		err = s.editRoundsAndRebuildChart(ctx, c, patientID, func(_ ward.Patient, existing []Round) (changed []Round) {
			for _, round := range existing {
				if cmp.Or(round.ManualDeviceID, link.DeviceID) == link.DeviceID && link.Span().Intersect(span).Contains(round.RecordedAt) {
					withdrawn = append(withdrawn, round)
					round.IsWithdrawn = true
					changed = append(changed, round)
				}
			}
			return changed
		})
		if err != nil || newPatientID == "" {
			return err
		}
		return s.editRoundsAndRebuildChart(ctx, c, newPatientID, func(p ward.Patient, _ []Round) (copies []Round) {
			for _, round := range withdrawn {
				round.ID = rand.Text()
				round.PatientID = p.ID
				round.StayID = findStayIDAtTime(p, round.RecordedAt)
				copies = append(copies, round)
			}
			return copies
		})
	})
}

// isWithdrawnOrUnlinked reports whether round r is marked as withdrawn, or has a manual device that
// none of patientLinks covers at r.RecordedAt.
func (r Round) isWithdrawnOrUnlinked(patientLinks []ward.Link) bool {
	return r.IsWithdrawn || r.ManualDeviceID != "" && !slices.ContainsFunc(patientLinks, func(l ward.Link) bool {
		return l.DeviceID == r.ManualDeviceID && l.Span().Contains(r.RecordedAt)
	})
}

// findStayIDAtTime returns the id of p's first stay that had not ended at observedAt, or "" if
// there is none. Cancelled stays are skipped.
func findStayIDAtTime(p ward.Patient, observedAt vitals.Time) string {
	for _, stay := range p.Stays {
		if !stay.IsCancelled && (stay.DischargedAt == 0 || observedAt < stay.DischargedAt) {
			return stay.ID
		}
	}
	return ""
}

// editRoundsAndRebuildChart calls edit with the rounds of patientID that are not withdrawn, stores
// the rounds that edit returns, and rebuilds the patient's chart.
func (s *Service) editRoundsAndRebuildChart(ctx context.Context, c *ward.Transaction, patientID string, edit func(ward.Patient, []Round) []Round) error {
	p, err := c.GetPatient(ctx, patientID)
	if err != nil || len(p.Stays) == 0 {
		return err
	}
	// The chart is read before the rounds are scanned. RecordRound also writes the chart, so a
	// round that is recorded during the scan causes a write conflict and a retry.
	merged, err := deleteAndMergeCharts(ctx, c.Tx, *p)
	if err != nil {
		return err
	}
	all, err := s.scanUnwithdrawnRounds(ctx, c.Tx, *p)
	if err != nil {
		return err
	}
	pregnancyChanged := false
	for _, round := range edit(*p, all) {
		roundCollection.Put(c.Tx, round)
		all = slices.DeleteFunc(all, func(other Round) bool { return other.ID == round.ID })
		if !round.IsWithdrawn {
			all = append(all, round)
		}
		pregnancyChanged = pregnancyChanged || round.IsPregnant != nil
	}
	slices.SortStableFunc(all, func(a, b Round) int { return cmp.Compare(a.RecordedAt, b.RecordedAt) })

	clear(merged.EntriesByParameter)
	// Keep the pregnancy flag unless an edited round has a pregnancy finding: the flag may come
	// from a patient merge, and reapplying the rounds in order would not reproduce it.
	merged.IsPregnant = merged.IsPregnant && !pregnancyChanged
	stayIDs := p.Stays[len(p.Stays)-1].ListOwnAndMergedIDs()
	for _, round := range all {
		if !slices.Contains(stayIDs, round.StayID) {
			continue
		}
		merged.addRoundFindings(round)
		merged.UpdatedAt = max(merged.UpdatedAt, round.RecordedAt)
		if pregnancyChanged && round.IsPregnant != nil {
			merged.IsPregnant = *round.IsPregnant
		}
	}
	chartCollection.Put(c.Tx, merged)
	return nil
}

// scanUnwithdrawnRounds returns the rounds of p, and of the records merged into p, that
// were not withdrawn when tx began.
func (s *Service) scanUnwithdrawnRounds(ctx context.Context, tx *store.Tx, p ward.Patient) ([]Round, error) {
	var all []Round
	for _, id := range p.ListOwnAndMergedIDs() {
		found, err := store.Scan(ctx, tx, roundCollection, store.NewTimeKeyRange(vitals.AllTime, "patient", id))
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	links, err := s.wardService.ListPatientLinks(ctx, p.ID, vitals.AllTime)
	return slices.DeleteFunc(all, func(r Round) bool { return r.isWithdrawnOrUnlinked(links) }), err
}
