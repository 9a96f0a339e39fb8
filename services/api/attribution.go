package api

import (
	"context"
	"slices"
	"sort"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// An attributionPeriod is a period in which a device's data belongs to one patient, or to none if
// patientID is "".
type attributionPeriod struct {
	patientID string
	span      vitals.Span
}

// listAccessiblePeriods returns, oldest first, the parts of span in which the caller may read the
// data of deviceID. Access depends on the patient linked at the time or, with no link, on the ward
// to which the device is registered. If no part is accessible, it returns errForbidden.
func (s *Server) listAccessiblePeriods(ctx context.Context, deviceID string, span vitals.Span) ([]attributionPeriod, error) {
	device, err := s.Fleet.GetDevice(ctx, deviceID)
	if err != nil || span.IsEmpty() {
		return nil, err
	}
	links, err := s.Wards.ListDeviceLinks(ctx, deviceID, span)
	if err != nil {
		return nil, err
	}
	var periods []attributionPeriod
	unlinked := span
	addUnlinked := func(until vitals.Time) {
		if gap := unlinked.Intersect(vitals.Span{To: until}); !gap.IsEmpty() && getRequestContext(ctx).checkWardAccess(device.HomeWardID) == nil {
			periods = append(periods, attributionPeriod{span: gap})
		}
	}
	for _, l := range links {
		addUnlinked(l.StartTime)
		unlinked.From = l.Span().To
		if err := s.checkPatientAccess(ctx, l.PatientID); err == nil {
			periods = append(periods, attributionPeriod{patientID: l.PatientID, span: l.Span()})
		} else if !apperr.Forbidden.Is(err) {
			return nil, err
		}
	}
	if addUnlinked(vitals.Forever); len(periods) == 0 && !getRequestContext(ctx).CanAccessAllWards() {
		return nil, errForbidden
	}
	return periods, nil
}

// filterByPeriodsAndAuditPatients returns the items whose time, from getTime, is in one of periods.
// It adds the patients of the matching periods to rc's audit event.
func filterByPeriodsAndAuditPatients[T any](rc *requestContext, periods []attributionPeriod, items []T, getTime func(T) vitals.Time) []T {
	return slices.DeleteFunc(items, func(item T) bool {
		found := findAttributionPeriod(periods, getTime(item))
		if found != nil {
			rc.recordPatientAccess(found.patientID)
		}
		return found == nil
	})
}

// findAttributionPeriod returns the period that contains at, or nil. periods must be ordered oldest
// first.
func findAttributionPeriod(periods []attributionPeriod, at vitals.Time) *attributionPeriod {
	i := sort.Search(len(periods), func(i int) bool { return at < periods[i].span.To })
	if i == len(periods) || at < periods[i].span.From {
		return nil
	}
	return &periods[i]
}
