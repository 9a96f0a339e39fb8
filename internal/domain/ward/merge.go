package ward

import (
	"cmp"
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxMRNAliasesPerPatient = 50

// MergePatients merges two records of the same person at eventTime, and returns the record
// survivorID, which gains the links, stays and record numbers of duplicateID.
func (s *Service) MergePatients(ctx context.Context, survivorID, duplicateID string, eventTime vitals.Time) (Patient, error) {
	return s.updatePatient(ctx, survivorID, func(c *Transaction, p *Patient) error {
		duplicate, err := c.GetPatient(ctx, duplicateID)
		if err != nil {
			return err
		}
		return c.MergePatients(ctx, p, duplicate, eventTime)
	})
}

// ChangeMRN sets p's record number to mrn, and keeps the previous number as an alias.
func (c *Transaction) ChangeMRN(ctx context.Context, p *Patient, mrn string) error {
	old, details := p.MRN, p.Demographics
	details.MRN = mrn
	if err := c.setDemographics(ctx, p, details); err != nil {
		return err
	}
	return p.addMRNAliases(old)
}

// MergePatients gives p the links, stays and record numbers of duplicate, another record of the
// same person. If both are admitted, p's stay continues, unless only duplicate has a bed.
func (c *Transaction) MergePatients(ctx context.Context, p, duplicate *Patient, eventTime vitals.Time) error {
	if p == duplicate {
		return apperr.Invalid.New("merge_same_patient", "a patient cannot be merged with themselves")
	}
	if p.OpenStay() != nil && duplicate.OpenStay() != nil {
		continuing, ending := p, duplicate
		if p.CurrentLocation().Bed == "" && duplicate.CurrentLocation().Bed != "" {
			continuing, ending = duplicate, p
		}
		if err := ending.checkEventTime(eventTime); err != nil {
			return err
		}
		if err := c.vacateBed(ctx, ending, Location{}, eventTime); err != nil {
			return err
		}
		continuing.OpenStay().MergedStayIDs = append(continuing.OpenStay().MergedStayIDs, ending.OpenStay().ListOwnAndMergedIDs()...)
		ending.OpenStay().DischargedAt = eventTime
	}
	inherited, err := c.listPatientLinks(ctx, duplicate, 0)
	if err != nil {
		return err
	}
	for _, l := range inherited {
		l.PatientID = p.ID
		c.putLink(l)
	}
	p.Stays = append(p.Stays, duplicate.Stays...)
	slices.SortStableFunc(p.Stays, func(a, b Stay) int {
		return cmp.Compare(cmp.Or(a.DischargedAt, vitals.Forever), cmp.Or(b.DischargedAt, vitals.Forever))
	})
	numbers := duplicate.ListMRNs()
	p.MergedPatientIDs = append(p.MergedPatientIDs, duplicate.ListOwnAndMergedIDs()...)
	duplicate.Stays = []Stay{}
	duplicate.MRNAliases = nil
	duplicate.MergedPatientIDs = nil
	duplicate.MergedIntoPatientID = p.ID
	return p.addMRNAliases(numbers...)
}

// AddMRNAlias adds mrn to p's earlier record numbers, and returns an error if another patient has
// mrn.
func (c *Transaction) AddMRNAlias(ctx context.Context, p *Patient, mrn string) error {
	own := p.MRN
	if err := c.ChangeMRN(ctx, p, mrn); err != nil {
		return err
	}
	return c.ChangeMRN(ctx, p, own)
}

// addMRNAliases adds mrns to p.MRNAliases. The caller must have checked that no other patient has
// any of mrns.
func (p *Patient) addMRNAliases(mrns ...string) error {
	for _, mrn := range mrns {
		if !p.HasMRN(mrn) {
			p.MRNAliases = append(p.MRNAliases, mrn)
		}
	}
	if len(p.MRNAliases) > maxMRNAliasesPerPatient {
		return apperr.Invalid.New("too_many_aliases", "a patient has at most {max} earlier record numbers", maxMRNAliasesPerPatient)
	}
	return nil
}
