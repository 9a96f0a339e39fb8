package adt

import (
	"cmp"
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/labels"
)

// EncodingErrorAdvice is the remedy appended to the error for an HL7 message whose bytes are not
// valid in its character encoding.
const EncodingErrorAdvice = "start the server with --encoding, or have the sender fill in MSH-18, then retry"

var (
	// patientTrackingEventCodes are the ADT events that report or cancel a departure, an arrival, a leave of
	// absence or a return.
	patientTrackingEventCodes = []string{"A09", "A10", "A21", "A22", "A32", "A33", "A52", "A53"}
	// plannedMoveEventCodes are the ADT events that plan or cancel a move that has not happened
	// yet, so their PV1-3 may be a future bed.
	plannedMoveEventCodes = []string{"A05", "A14", "A15", "A16", "A25", "A26", "A27", "A38"}
)

// ignoreOrParkUnsupportedEvent handles a trigger event that is not in rulesByTriggerEvent. The
// message is parked if it suggests that the patient has moved, and is otherwise ignored.
func (e *movementEvaluation) ignoreOrParkUnsupportedEvent(ctx context.Context) {
	e.AddNote(hl7log.StateIgnored, "Wardwire does not act on this event")
	subject, _ := e.findAndVerifyPatient(ctx, e.FirstSubject) // nil if the record number is unusable
	code := cmp.Or(e.TriggerEventCode, e.BodyEventCode)
	onKnownWard := slices.ContainsFunc([]HospitalLocation{e.FirstSubject.Location, e.FirstSubject.TemporaryLocation}, func(named HospitalLocation) bool {
		_, matchCount := e.matchWard(named)
		return named.Ward != "" && matchCount > 0
	})
	switch {
	case IsSupportedEvent(code):
		e.AddNote(hl7log.StateParked, "the event %s is in EVN-1 but not in MSH-9; have it sent again with both", code)
	case slices.Contains(patientTrackingEventCodes, code) && (onKnownWard || subject != nil && subject.isAdmitted()):
		e.AddNote(hl7log.StateParked, "it reports that the patient has moved; check their bed and links, then dismiss this message")
	case subject != nil && !slices.Contains(plannedMoveEventCodes, code):
		e.parkIfBedDiffers(subject)
	}
}

// parkIfBedDiffers parks a message whose event moves no patient, if its PV1-3 is not subject's
// current bed. A transfer may have been missed, so the old bed's readings may be the next
// patient's.
func (e *movementEvaluation) parkIfBedDiffers(subject *messagePatientState) {
	named := subject.messageData.Location
	if !subject.isAdmitted() || subject.CurrentLocation().Bed == "" || named.Ward == "" || e.sortKey.isBefore(subject.feedState.LastMoveSortKey) || labels.AreBothSetAndDifferent(subject.messageData.VisitNumber, subject.OpenStay().VisitNumber) {
		return
	}
	wardID, _ := e.matchWard(named)
	otherWard := wardID != subject.CurrentLocation().WardID && subject.messageData.IsInpatient
	otherBed := named.Bed != "" && !e.matchesBed(named, subject.CurrentLocation())
	if otherWard || otherBed {
		e.AddNote(hl7log.StateParked, "PV1-3 is not the bed of patient %s, and this event moves nobody; if they have moved, transfer them, then dismiss this message", subject.ID)
	}
}

// ignoreIfOtherVisit marks the message as ignored, and returns true, if subject is admitted and the
// message is about a separate visit, such as a clinic appointment.
func (e *movementEvaluation) ignoreIfOtherVisit(subject *messagePatientState) bool {
	other := subject.isAdmitted() && !subject.messageData.IsInpatient && labels.AreBothSetAndDifferent(subject.messageData.VisitNumber, subject.OpenStay().VisitNumber)
	if other {
		e.AddNote(hl7log.StateIgnored, "the message is about another visit than the patient's stay")
	}
	return other
}
