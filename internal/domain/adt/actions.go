package adt

import (
	"cmp"
	"context"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/vitals"
)

// placePatient admits or transfers subject to the location in the message's PV1-3 field.
func (e *movementEvaluation) placePatient(ctx context.Context, subject *messagePatientState) error {
	return e.movePatient(ctx, subject, ward.Location{})
}

func (e *movementEvaluation) placeIfWardNamed(ctx context.Context, subject *messagePatientState) error {
	if subject.messageData.Location.Ward == "" {
		e.AddNote(hl7log.StateDone, "PV1-3 names no ward, so the patient was not placed")
		return nil
	}
	return e.placePatient(ctx, subject)
}

// placeIfLocationIsNew moves subject to the location in PV1-3, unless the visit has ended or PV1-3
// names no new location. It is the action for a change of patient class, which may also carry a new
// visit number.
func (e *movementEvaluation) placeIfLocationIsNew(ctx context.Context, subject *messagePatientState) error {
	named := subject.messageData.Location
	wardID, _ := e.matchWard(named)
	switch {
	case subject.messageData.HasVisitEnded:
		e.AddNote(hl7log.StateDone, "PV1-45 says that the visit has ended, so the patient was not moved")
		e.parkIfBedDiffers(subject)
	case named.Ward == "", named.Room+named.Bed == "" && wardID == subject.CurrentLocation().WardID:
		e.AddNote(hl7log.StateDone, "PV1-3 names no new place, so the patient was not moved")
	default:
		return e.placePatient(ctx, subject)
	}
	return nil
}

// placeIfBedNamed calls placeIfLocationIsNew for subject, but treats a PV1-3 location that has no
// room or bed, such as an outpatient's clinic, as absent.
func (e *movementEvaluation) placeIfBedNamed(ctx context.Context, subject *messagePatientState) error {
	if subject.messageData.Location.Room+subject.messageData.Location.Bed == "" {
		subject.messageData.Location = HospitalLocation{}
	}
	return e.placeIfLocationIsNew(ctx, subject)
}

func (e *movementEvaluation) ignoreEvent(context.Context, *messagePatientState) error {
	e.AddNote(hl7log.StateIgnored, "the patient is not admitted")
	return nil
}

// recordAbsence ignores an event for a subject who is not admitted, but stores the message's sort
// key, so that an older admission that arrives later is refused.
func (e *movementEvaluation) recordAbsence(ctx context.Context, subject *messagePatientState) error {
	_ = e.recordAsNewestMove(subject) // an event that is out of date is ignored too
	return e.ignoreEvent(ctx, subject)
}

func (e *movementEvaluation) dischargePatient(ctx context.Context, subject *messagePatientState) error {
	return e.endStay(ctx, subject, e.wardTx.Discharge)
}

// endStay ends subject's open stay by calling closeStay with the event's effective time. It returns
// an error if the message is out of date or may be about another visit.
func (e *movementEvaluation) endStay(ctx context.Context, subject *messagePatientState, closeStay func(context.Context, *ward.Patient, vitals.Time) error) error {
	if err := e.checkMessageMatchesOpenStay(subject); err != nil {
		return err
	}
	if err := e.recordAsNewestMove(subject); err != nil {
		return err
	}
	subject.OpenStay().VisitNumber = cmp.Or(subject.OpenStay().VisitNumber, subject.messageData.VisitNumber)
	at, err := e.resolveEffectiveTime([]*ward.Patient{subject.Patient})
	if err != nil {
		return err
	}
	return closeStay(ctx, subject.Patient, at)
}

// checkMessageMatchesOpenStay returns a Conflict error if the message may be about a visit other
// than subject's open stay. Without visit numbers to compare, it uses the patient class and the
// ward.
func (e *movementEvaluation) checkMessageMatchesOpenStay(subject *messagePatientState) error {
	visit, open := subject.messageData.VisitNumber, subject.OpenStay().VisitNumber
	named := subject.messageData.Location
	switch id, _ := e.matchWard(named); {
	case labels.AreBothSetAndDifferent(visit, open):
		return apperr.Conflict.New("hl7_other_visit", "the message is about visit {message_visit:q}, but the patient's stay is visit {visit:q}; if they have left, discharge them by hand", visit, open)
	case (visit == "" || open == "") && !subject.messageData.IsInpatient && named.Ward != "" && id != subject.CurrentLocation().WardID:
		return apperr.Conflict.New("hl7_other_ward", "the message is about a visit to {message_ward:q}, but the patient's stay is on ward {ward:q}; if they have left, discharge them by hand", named.Ward, subject.CurrentLocation().WardID)
	}
	return nil
}

// swapBeds moves the message's two patients at once. The location given for each patient is the
// location after the swap.
func (e *movementEvaluation) swapBeds(ctx context.Context) error {
	if len(e.Subjects) != 2 {
		return apperr.Invalid.New("hl7_swap_needs_two_patients", "a swap needs two PID segments")
	}
	a, err := e.findAndVerifyPatient(ctx, e.Subjects[0])
	if err != nil {
		return err
	}
	b, err := e.findAndVerifyPatient(ctx, e.Subjects[1])
	if err != nil {
		return err
	}
	if !a.isAdmitted() || !b.isAdmitted() {
		// Move the admitted patient first, so that placing the other patient does not displace them
		// from their bed.
		if b.isAdmitted() {
			a, b = b, a
		}
		if err := e.placePatient(ctx, a); err != nil {
			return err
		}
		return e.placePatient(ctx, b)
	}
	defaultA, defaultB := b.CurrentLocation(), a.CurrentLocation()
	if e.isRetryOfLastMove(a) { // a retry must not swap them back
		defaultA, defaultB = defaultB, defaultA
	}
	toA, occupantA, err := e.chooseDestination(ctx, a, defaultA, b.Patient)
	if err != nil {
		return err
	}
	toB, occupantB, err := e.chooseDestination(ctx, b, defaultB, a.Patient)
	if err != nil {
		return err
	}
	at, err := e.displaceOccupants(ctx, []*messagePatientState{a, b}, occupantA, occupantB)
	if err != nil {
		return err
	}
	return e.wardTx.SwapBeds(ctx, a.Patient, b.Patient, toA, toB, at)
}
