package hold

import (
	"context"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A HeldSpan is a period in which a device's data is held, if it arrived at or after MinReceivedAt.
type HeldSpan struct {
	vitals.Span
	MinReceivedAt vitals.Time
}

// ListHeldSpans returns the parts of span in which unresolved holds cover the data of deviceID, which
// is linked to patientID then. The results may overlap, and are in no order.
func (s *Service) ListHeldSpans(ctx context.Context, deviceID, patientID string, span vitals.Span) ([]HeldSpan, error) {
	holds, err := s.listDeviceHolds(ctx, deviceID, span)
	if err != nil || len(holds) == 0 {
		return nil, err
	}
	patient, err := s.wardService.GetPatient(ctx, patientID)
	if err != nil {
		return nil, err
	}
	var heldSpans []HeldSpan
	for _, h := range holds {
		for _, held := range h.ListStillHeldSpans(patient.ListOwnAndMergedIDs(), span) {
			heldSpans = append(heldSpans, HeldSpan{held, h.MinReceivedAt})
		}
	}
	return heldSpans, nil
}
