package strips

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

// ListRetainedSpans returns the periods in which the waveforms of deviceID are part of a strip, and
// which overlap span. They are in no particular order, and may overlap each other.
func (s *Service) ListRetainedSpans(ctx context.Context, deviceID string, span vitals.Span) ([]vitals.Span, error) {
	searchSpan := vitals.Span{From: span.From.Add(-MaxDuration), To: span.To.Add(MaxDuration)}.Intersect(vitals.AllTime)
	retained, err := s.listDeviceStripSpans(ctx, deviceID, searchSpan)
	if err != nil {
		return nil, err
	}
	links, err := s.wards.ListDeviceLinks(ctx, deviceID, searchSpan)
	if err != nil {
		return nil, err
	}
	for _, link := range links {
		spans, err := s.listPatientStripSpans(ctx, link.PatientID, searchSpan)
		if err != nil {
			return nil, err
		}
		for _, stripSpan := range spans {
			retained = append(retained, stripSpan.Intersect(link.Span()))
		}
	}
	return slices.DeleteFunc(retained, func(s vitals.Span) bool { return !s.Overlaps(span) }), nil
}

// listPatientStripSpans returns the periods of the strips of patientID whose time is within span.
func (s *Service) listPatientStripSpans(ctx context.Context, patientID string, span vitals.Span) (spans []vitals.Span, err error) {
	patient, err := s.wards.GetPatient(ctx, patientID)
	if err != nil {
		return nil, err
	}
	for _, id := range patient.ListOwnAndMergedIDs() {
		found, err := s.alerts.ListPhysiologicalByPatient(ctx, id, span)
		if err != nil {
			return nil, err
		}
		spans = appendAlertSpans(spans, found)
	}
	links, err := s.wards.ListPatientLinks(ctx, patientID, span)
	if err != nil {
		return nil, err
	}
	for _, link := range links {
		found, err := s.listDeviceStripSpans(ctx, link.DeviceID, link.Span().Intersect(span))
		if err != nil {
			return nil, err
		}
		spans = append(spans, found...)
	}
	return spans, nil
}

// listDeviceStripSpans returns the periods of the strips whose device is deviceID, and whose time is
// within span.
func (s *Service) listDeviceStripSpans(ctx context.Context, deviceID string, span vitals.Span) (spans []vitals.Span, err error) {
	saved, err := s.listDeviceStrips(ctx, deviceID, span)
	if err != nil {
		return nil, err
	}
	for _, strip := range saved {
		spans = append(spans, strip.GetSpan())
	}
	found, err := s.alerts.ListPhysiologicalByDevice(ctx, deviceID, span)
	return appendAlertSpans(spans, found), err
}

// appendAlertSpans appends the period of each alert's strip, and the period around its onset, which
// was its strip until it worsened.
func appendAlertSpans(spans []vitals.Span, found []alerts.Alert) []vitals.Span {
	for _, alert := range found {
		spans = append(spans, GetAlertSpan(alert), newSpanAround(alert.ConditionStartTime))
	}
	return spans
}
