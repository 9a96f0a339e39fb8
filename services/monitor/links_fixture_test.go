package monitor

import (
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/vitals"
)

// correctLink reassigns the part of patientID's link linkID that lies in span to newPatientID, or
// unlinks that part if newPatientID is "", as the API does.
func (r *monitorFixture) correctLink(patientID, linkID string, span vitals.Span, newPatientID string) error {
	return observations.NewService(r.db, r.broker).CorrectLink(r.ctx, patientID, linkID, span, newPatientID)
}

// endLink ends patientID's link linkID at endAt, as the API does.
func (r *monitorFixture) endLink(patientID, linkID string, endAt vitals.Time) error {
	return r.correctLink(patientID, linkID, vitals.Span{From: endAt, To: vitals.Forever}, "")
}
