package patientsearch

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// listPreAdmissionPeriods returns one period for each stay of p, from the end of the previous stay
// to this stay's admission. Each period has the location of the admission.
func listPreAdmissionPeriods(p ward.Patient) (periods []ward.LocationPeriod) {
	locationPeriods := p.ListLocationPeriods()
	for _, stay := range p.Stays {
		if stay.IsCancelled {
			continue
		}
		admission := stay.Moves[0]
		period := vitals.Span{To: admission.ArrivedAt}
		for _, locationPeriod := range locationPeriods {
			if locationPeriod.From < admission.ArrivedAt {
				period.From = max(period.From, locationPeriod.To)
			}
		}
		periods = append(periods, ward.LocationPeriod{Location: admission.Location, Span: period})
	}
	return periods
}

// selectPeriodsOnWard returns the parts of locationPeriods that are on wardID and within span.
func selectPeriodsOnWard(locationPeriods []ward.LocationPeriod, wardID string, span vitals.Span) (selected []ward.LocationPeriod) {
	for _, locationPeriod := range locationPeriods {
		locationPeriod.Span = locationPeriod.Intersect(span)
		if locationPeriod.WardID == wardID && !locationPeriod.IsEmpty() {
			selected = append(selected, locationPeriod)
		}
	}
	return selected
}

// WardPresence holds the periods that a patient spent on one ward, limited to a queried span.
type WardPresence struct {
	Patient       ward.Patient
	PeriodsOnWard []ward.LocationPeriod

	// PreAdmissionPeriods are the periods before each admission to the ward. A device link within
	// such a period shows that the patient arrived before the admission was entered.
	PreAdmissionPeriods []ward.LocationPeriod
}

// ListWardPresences returns the patients who were on wardID at some time in span. The result also
// includes each patient who was not admitted at some time in span, and whose next admission was to
// wardID.
func ListWardPresences(ctx context.Context, db store.RecordStore, wardID string, span vitals.Span) (present []WardPresence, err error) {
	r := ward.BuildDeparturesAfterRange(span.From, wardID)
	// Scan newest first: a concurrent discharge moves a patient's index entry from the end of the
	// range to an earlier position, so a reverse scan sees the entry twice instead of missing it.
	r.Reverse = true
	r.Limit = maxIndexEntriesPerScan
	for seen := map[string]bool{}; ; {
		page, err := ward.PatientCollection().Scan(ctx, db, r)
		if err != nil {
			return nil, err
		}
		for _, p := range page.Items {
			presence := WardPresence{p, selectPeriodsOnWard(p.ListLocationPeriods(), wardID, span), selectPeriodsOnWard(listPreAdmissionPeriods(p), wardID, span)}
			if len(presence.PeriodsOnWard)+len(presence.PreAdmissionPeriods) > 0 && !seen[p.ID] {
				seen[p.ID] = true
				present = append(present, presence)
			}
		}
		r.AfterCursor = page.NextCursor
		if r.AfterCursor == "" {
			return present, nil
		}
	}
}
