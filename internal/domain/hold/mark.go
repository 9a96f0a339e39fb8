package hold

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A HeldReadingMarker sets Reading.IsOnHold for the readings of one history query.
//
// A writer stores a hold before the held readings, and the marker loads an hour's holds after the
// history has returned that hour's readings. So a held reading is never seen unmarked, provided
// that a marker is not reused for a second query.
type HeldReadingMarker struct {
	service            *Service
	cachedHourStart    vitals.Time
	holdsByDevice      map[string][]Hold // the holds that overlap the cached hour
	mergedIDsByPatient map[string][]string
}

// NewHeldReadingMarker returns a marker that sets Reading.IsOnHold for the readings of one history
// query.
func (s *Service) NewHeldReadingMarker() *HeldReadingMarker {
	return &HeldReadingMarker{service: s, holdsByDevice: map[string][]Hold{}, mergedIDsByPatient: map[string][]string{}}
}

// MarkReading sets r.Held to whether an unresolved hold covers the reading r. patientID is the
// patient to whom r is linked.
func (m *HeldReadingMarker) MarkReading(ctx context.Context, patientID string, r *vitals.Reading) error {
	holds, err := m.loadHoldsForReadingHour(ctx, r)
	if err != nil || len(holds) == 0 {
		return err
	}
	if m.mergedIDsByPatient[patientID] == nil {
		patient, err := m.service.wardService.GetPatient(ctx, patientID)
		if err != nil {
			return err
		}
		m.mergedIDsByPatient[patientID] = patient.ListOwnAndMergedIDs()
	}
	instant := vitals.Span{From: r.AttributionTime(), To: r.AttributionTime() + 1}
	r.IsOnHold = slices.ContainsFunc(holds, func(h Hold) bool {
		return r.ReceivedAt >= h.MinReceivedAt && len(h.ListStillHeldSpans(m.mergedIDsByPatient[patientID], instant)) > 0
	})
	return nil
}

func (m *HeldReadingMarker) loadHoldsForReadingHour(ctx context.Context, r *vitals.Reading) ([]Hold, error) {
	if hour := r.Time.TruncateToHour(); hour != m.cachedHourStart {
		m.cachedHourStart = hour
		clear(m.holdsByDevice)
	}
	if holds, isLoaded := m.holdsByDevice[r.Device]; isLoaded {
		return holds, nil
	}
	holds, err := m.service.listDeviceHolds(ctx, r.Device, vitals.Span{From: m.cachedHourStart.Add(-vitals.MaxDeviceClockLead), To: m.cachedHourStart.Add(time.Hour)})
	if err != nil {
		return nil, err
	}
	m.holdsByDevice[r.Device] = holds
	return holds, nil
}

// MarkHeldReadings yields each of readings, which are linked to patientID, with Reading.IsOnHold set to
// whether a hold covers it. The sequence stops after an error.
func (s *Service) MarkHeldReadings(ctx context.Context, patientID string, readings iter.Seq2[vitals.Reading, error]) iter.Seq2[vitals.Reading, error] {
	return func(yield func(vitals.Reading, error) bool) {
		marker := s.NewHeldReadingMarker()
		for r, err := range readings {
			if err == nil {
				err = marker.MarkReading(ctx, patientID, &r)
			}
			if err != nil {
				yield(vitals.Reading{}, err)
				return
			}
			if !yield(r, nil) {
				return
			}
		}
	}
}

// OmitHeldReadings yields those of a patient's readings that are not held. The sequence stops after an
// error.
func (s *Service) OmitHeldReadings(ctx context.Context, patientID string, readings iter.Seq2[vitals.Reading, error]) iter.Seq2[vitals.Reading, error] {
	return func(yield func(vitals.Reading, error) bool) {
		for r, err := range s.MarkHeldReadings(ctx, patientID, readings) {
			if !r.IsOnHold && !yield(r, err) {
				return
			}
		}
	}
}
