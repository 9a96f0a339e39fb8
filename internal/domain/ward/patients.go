package ward

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// RegisterPatient creates a patient with demographics. Unless location is zero, the patient is also
// admitted to location at admittedAt.
func (s *Service) RegisterPatient(ctx context.Context, demographics Demographics, location Location, admittedAt vitals.Time) (Patient, error) {
	var p *Patient
	err := s.Update(ctx, func(c *Transaction) (err error) {
		if p, err = c.RegisterPatient(ctx, demographics); err != nil || location == (Location{}) {
			return err
		}
		return c.Admit(ctx, p, location, admittedAt)
	})
	if err != nil {
		return Patient{}, err
	}
	return *p, nil
}

// UpdateDemographics replaces the demographics of patientID. A replaced record number is treated as
// a mistake, and is not kept as an alias.
func (s *Service) UpdateDemographics(ctx context.Context, patientID string, demographics Demographics) (Patient, error) {
	return s.updatePatient(ctx, patientID, func(c *Transaction, p *Patient) error { return c.UpdateDemographics(ctx, p, demographics) })
}

// GetPatient returns the patient with patientID. If that record was merged, the result is the
// surviving record, whose ID differs.
func (s *Service) GetPatient(ctx context.Context, patientID string) (Patient, error) {
	for {
		p, err := getRecordOrNotFound(ctx, s.db, patientCollection, "patient", patientID)
		patientID = p.MergedIntoPatientID
		if patientID == "" {
			return p, err
		}
	}
}

// GetPatientByMRN returns the patient whose record number or alias is mrn, or a NotFound error.
func (s *Service) GetPatientByMRN(ctx context.Context, mrn string) (Patient, error) {
	page, err := patientCollection.Scan(ctx, s.db, BuildMRNIndexRange(mrn))
	if err != nil || len(page.Items) == 0 {
		return Patient{}, cmp.Or(err, apperr.NotFound.New("mrn_not_found", "no patient has record number {mrn:q}", mrn))
	}
	return page.Items[0], nil
}

// RegisterPatient creates a patient who is not admitted.
func (c *Transaction) RegisterPatient(ctx context.Context, demographics Demographics) (*Patient, error) {
	p := c.trackPatient(Patient{ID: generateID(), Stays: []Stay{}})
	return p, c.setDemographics(ctx, p, demographics)
}

// UpdateDemographics replaces p's record number, name and birth date within the transaction. A
// replaced record number is not kept as an alias.
func (c *Transaction) UpdateDemographics(ctx context.Context, p *Patient, demographics Demographics) error {
	old := p.MRN
	demographics.IsSimulated = p.IsSimulated
	if err := c.setDemographics(ctx, p, demographics); err != nil || newCaseInsensitiveMatcher(old)(p.MRN) {
		return err
	}
	// The record number has changed, so p's results were exported under the wrong number. Mark all
	// of p's linked periods for export revision.
	all, err := c.listPatientLinks(ctx, p, 0)
	for _, l := range all {
		c.reattributedPeriods = append(c.reattributedPeriods, vitals.NewDevicePeriod(l.DeviceID, l.Span()))
	}
	return err
}

func (c *Transaction) setDemographics(ctx context.Context, p *Patient, demographics Demographics) error {
	if err := demographics.normalizeFields(); err != nil {
		return err
	}
	switch holder, err := c.FindPatientByMRN(ctx, demographics.MRN); {
	case err != nil:
		return err
	case holder != nil && holder != p:
		return apperr.Conflict.New("mrn_taken", "record number {mrn:q} already belongs to another patient", demographics.MRN)
	}
	p.Demographics = demographics
	p.MRNAliases = slices.DeleteFunc(p.MRNAliases, newCaseInsensitiveMatcher(p.MRN))
	return nil
}

// FindPatientByMRN returns the patient whose record number or alias is mrn, or nil if there is
// none.
func (c *Transaction) FindPatientByMRN(ctx context.Context, mrn string) (*Patient, error) {
	return c.findPatient(ctx, formatMRNKey(mrn), BuildMRNIndexRange(mrn), func(p *Patient) bool {
		return p.MergedIntoPatientID == "" && p.HasMRN(mrn)
	})
}

func formatMRNKey(mrn string) string { return "mrn/" + normalizeLabelCase(mrn) }

// HasMRN reports whether mrn is p's record number or one of its aliases, ignoring case.
func (p Patient) HasMRN(mrn string) bool {
	return slices.ContainsFunc(p.ListMRNs(), newCaseInsensitiveMatcher(mrn))
}

func newCaseInsensitiveMatcher(label string) func(string) bool {
	return func(other string) bool { return normalizeLabelCase(other) == normalizeLabelCase(label) }
}

func (d *Demographics) normalizeFields() error {
	err := cmp.Or(normalizeText("mrn", &d.MRN), normalizeText("family_name", &d.FamilyName), normalizeText("given_name", &d.GivenName))
	switch {
	case err != nil:
		return err
	case d.MRN == "":
		return apperr.Invalid.New("mrn_required", "a patient needs a record number (mrn)")
	case d.BirthDate == "":
		return nil
	}
	born, err := time.Parse(time.DateOnly, d.BirthDate)
	if err != nil {
		return apperr.Invalid.New("invalid_birth_date", "birth_date {birth_date:q} is not a date written as 1954-03-27", d.BirthDate)
	}
	// A birth date may be one day in the future, because the local date east of Greenwich can be
	// ahead of the UTC date.
	if born.After(time.Now().AddDate(0, 0, 1)) {
		return apperr.Invalid.New("birth_date_in_future", "birth_date {birth_date} is in the future", d.BirthDate)
	}
	return nil
}
