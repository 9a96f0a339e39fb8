package ward

import (
	"cmp"
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// occupantPageSize is the number of patient records that ForEachOccupant reads at a time.
const occupantPageSize = 1000

// ForEachOccupant calls visit with each patient who was on wardID during span, in no useful order.
func (s *Service) ForEachOccupant(ctx context.Context, wardID string, span vitals.Span, visit func(Patient)) error {
	keys := BuildDeparturesAfterRange(span.From, wardID)
	keys.Limit = occupantPageSize
	visitedIDs := map[string]bool{} // a patient who returns between two pages is in both
	for {
		page, err := patientCollection.Scan(ctx, s.db, keys)
		if err != nil {
			return err
		}
		for _, p := range page.Items {
			if !visitedIDs[p.ID] && len(p.ListPeriodsOnWard(wardID, span)) > 0 {
				visitedIDs[p.ID] = true
				visit(p)
			}
		}
		if page.NextCursor == "" {
			return nil
		}
		keys.AfterCursor = page.NextCursor
	}
}

// ListPeriodsOnWard returns the parts of span that p spent on wardID, oldest first. They are
// disjoint, even if a merge has given p stays that overlap.
func (p Patient) ListPeriodsOnWard(wardID string, span vitals.Span) (periods []LocationPeriod) {
	all := p.ListLocationPeriods()
	slices.SortStableFunc(all, func(a, b LocationPeriod) int { return cmp.Compare(a.From, b.From) })
	for _, period := range all {
		period.Span = period.Intersect(span)
		if period.WardID == wardID && !period.IsEmpty() {
			periods = append(periods, period)
			span.From = period.To
		}
	}
	return periods
}
