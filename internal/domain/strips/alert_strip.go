package strips

import (
	"context"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	durationBeforeAlert = 10 * time.Second
	durationAfterAlert  = 20 * time.Second
	// maxOnsetLead is how long before an alert's value its condition may have begun, for the strip
	// to extend back to that onset. It covers the delay before a continuous measure alerts.
	maxOnsetLead = 30 * time.Second
)

func newSpanAround(at vitals.Time) vitals.Span {
	return vitals.Span{From: at.Add(-durationBeforeAlert), To: at.Add(durationAfterAlert)}
}

// GetAlertSpan returns the period of the strip of alert.
func GetAlertSpan(alert alerts.Alert) vitals.Span {
	_, eventTime := alert.GetEventSource()
	span := newSpanAround(eventTime)
	if eventTime.Sub(alert.ConditionStartTime) <= maxOnsetLead {
		span.From = min(span.From, newSpanAround(alert.ConditionStartTime).From)
	}
	return span
}

// FindAlertPatientID returns the id of the patient to whom the strip of alert belongs under the
// current links, or "" if it belongs to no one.
func (s *Service) FindAlertPatientID(ctx context.Context, alert alerts.Alert) (string, error) {
	if deviceID, at := alert.GetEventSource(); deviceID != "" {
		links, err := s.wards.ListDeviceLinks(ctx, deviceID, vitals.Span{From: at, To: at + 1})
		switch {
		case err != nil:
			return "", err
		case len(links) > 0:
			return links[0].PatientID, nil
		case alert.EndedAt != 0: // the monitor decides whose an open alert is
			return "", nil
		}
	}
	if alert.PatientID == "" {
		return "", nil
	}
	patient, err := s.wards.GetPatient(ctx, alert.PatientID) // resolves a merged record
	return patient.ID, err
}
