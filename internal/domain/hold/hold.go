// Package hold marks readings that may be another patient's, so that they stay
// out of the health record until a person has decided whose they are.
//
// A hold records evidence about a device and a period. Like readings, holds are
// read through the links as they are now, so correcting a link resolves a hold
// without changing it.
package hold

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// maxGapWithinHeldPeriod is the longest gap between two held readings that are joined into one
// period of a Hold.
const maxGapWithinHeldPeriod = time.Minute

// A Reason is the kind of evidence that held readings may belong to another patient.
type Reason string

// These constants are the kinds of evidence for which readings are held.
const (
	ReasonPatientMismatch Reason = "patient_mismatch" // the readings' message named another patient
	ReasonSlowClock       Reason = "slow_clock"       // the readings were measured after the link ended, but dated within the link
)

// A Hold is the evidence that some readings of a device are not the linked patient's. With
// ReasonPatientMismatch there is one Hold for each hour of readings.
type Hold struct {
	ID          string          `json:"id"`
	DeviceID    string          `json:"device"`
	Reason      Reason          `json:"reason"`
	HeldPeriods []vitals.Period `json:"periods"` // the held time ranges, sorted and disjoint

	// LikelyPatientID is the id of the patient to whom the readings appear to belong, or "" if that
	// patient is unknown. The hold does not apply to readings that are linked to this patient.
	LikelyPatientID string `json:"likely_patient,omitempty"`

	// PreviousPatientID and MinReceivedAt are set only with ReasonSlowClock. The hold then applies
	// only to readings that are linked to PreviousPatientID and arrived at or after MinReceivedAt,
	// when the device left that patient.
	PreviousPatientID string      `json:"earlier_patient,omitempty"`
	MinReceivedAt     vitals.Time `json:"received_from,omitzero"`

	Confirmations []OwnerConfirmation `json:"confirmations,omitempty"`
}

// An OwnerConfirmation records a user's decision that the held readings in Period do belong to
// PatientID.
type OwnerConfirmation struct {
	vitals.Period
	PatientID string `json:"patient"`
}

// GetEnclosingSpan returns the shortest span that contains all of h.HeldPeriods.
func (h Hold) GetEnclosingSpan() vitals.Span {
	return vitals.Span{From: h.HeldPeriods[0].From, To: h.HeldPeriods[len(h.HeldPeriods)-1].To}
}

// ListStillHeldSpans returns the parts of span in which h holds one patient's readings and no
// confirmation has released them. patientIDs lists that patient's id and the ids of the records
// merged into it.
func (h Hold) ListStillHeldSpans(patientIDs []string, span vitals.Span) []vitals.Span {
	if slices.Contains(patientIDs, h.LikelyPatientID) || h.Reason == ReasonSlowClock && !slices.Contains(patientIDs, h.PreviousPatientID) {
		return nil
	}
	var unresolved []vitals.Span
	for _, period := range h.HeldPeriods {
		if heldSpan := span.Intersect(vitals.Span(period)); !heldSpan.IsEmpty() {
			unresolved = append(unresolved, heldSpan)
		}
	}
	for _, confirmation := range h.Confirmations {
		if slices.Contains(patientIDs, confirmation.PatientID) {
			var remaining []vitals.Span
			for _, heldSpan := range unresolved {
				remaining = append(remaining, heldSpan.Subtract(vitals.Span(confirmation.Period))...)
			}
			unresolved = remaining
		}
	}
	return unresolved
}

// AddPeriods returns a copy of h that also covers periods.
func (h Hold) AddPeriods(periods []vitals.Period) Hold {
	sorted := slices.Concat(h.HeldPeriods, periods)
	slices.SortFunc(sorted, func(a, b vitals.Period) int { return cmp.Compare(a.From, b.From) })
	h.HeldPeriods = nil
	for _, period := range sorted {
		if last := len(h.HeldPeriods) - 1; last >= 0 && period.From <= h.HeldPeriods[last].To.Add(maxGapWithinHeldPeriod) {
			h.HeldPeriods[last].To = max(h.HeldPeriods[last].To, period.To)
		} else {
			h.HeldPeriods = append(h.HeldPeriods, period)
		}
	}
	return h
}

const (
	// MismatchEntryKind is the envelope.Entry kind of the store queue entries whose body is an
	// MRNMismatch.
	MismatchEntryKind = "patient_mismatch"
	// MonitorQueueEntryKind is the envelope.Entry kind of the monitor queue entries whose body is a
	// Hold. Unlike an MRNMismatch, a Hold contains no record number.
	MonitorQueueEntryKind = "hold"
)

// An MRNMismatch records that a message gave a medical record number other than that of the patient
// linked to the message's device. The mismatch is queued with the message's readings, and becomes a
// Hold if the number is a known patient's.
type MRNMismatch struct {
	DeviceID     string        `json:"device"`
	ReportedMRN  string        `json:"mrn"`
	ReadingTimes []vitals.Time `json:"placed"` // the effective time of each reading
}

// BuildHolds returns one hold for each hour in m.ReadingTimes. likelyPatientID is the id of the
// patient who has m.ReportedMRN.
func (m MRNMismatch) BuildHolds(likelyPatientID string) []Hold {
	periodsByHour := map[vitals.Time][]vitals.Period{}
	for _, readingTime := range m.ReadingTimes {
		periodsByHour[readingTime.TruncateToHour()] = append(periodsByHour[readingTime.TruncateToHour()], vitals.Period{From: readingTime, To: readingTime + 1})
	}
	var holds []Hold
	for hour, periods := range periodsByHour {
		h := Hold{ID: formatHoldID(ReasonPatientMismatch, m.DeviceID, likelyPatientID, hour), DeviceID: m.DeviceID, Reason: ReasonPatientMismatch, LikelyPatientID: likelyPatientID}
		holds = append(holds, h.AddPeriods(periods))
	}
	return holds
}

func formatHoldID(reason Reason, deviceID, patientID string, at vitals.Time) string {
	return strings.Join([]string{string(reason), deviceID, patientID, strconv.FormatInt(int64(at), 10)}, "/")
}

// NewClockRollbackHold returns a hold on the readings of deviceID that are linked to patientID in
// span, a period that occurs twice on the server's clock. likelyPatientID is the patient who had
// the device next, or "".
func NewClockRollbackHold(deviceID, patientID, likelyPatientID string, span vitals.Span) Hold {
	return Hold{
		ID: formatHoldID(ReasonSlowClock, deviceID, patientID, span.To), DeviceID: deviceID, Reason: ReasonSlowClock, HeldPeriods: []vitals.Period{vitals.Period(span)},
		PreviousPatientID: patientID, LikelyPatientID: likelyPatientID, MinReceivedAt: span.From,
	}
}
