package adt

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/labels"
)

// cancelAdmission voids subject's open stay, and reinstates the patient whom that stay displaced
// from a bed.
func (e *movementEvaluation) cancelAdmission(ctx context.Context, subject *messagePatientState) error {
	moves := subject.OpenStay().Moves
	if err := e.endStay(ctx, subject, e.wardTx.CancelAdmission); err != nil {
		return err
	}
	return e.reinstateDisplacedPatients(ctx, moves)
}

// reviewEndedStay parks, for manual review, a cancelled admission that may refer to subject's last
// stay, which has already ended. That stay's readings then probably belong to another patient.
func (e *movementEvaluation) reviewEndedStay(ctx context.Context, subject *messagePatientState) error {
	err := e.recordAbsence(ctx, subject)
	last, isValid := subject.findLastStay()
	visit := subject.messageData.VisitNumber
	if isValid && !labels.AreBothSetAndDifferent(visit, last.VisitNumber) && (subject.messageData.IsInpatient || visit != "" && last.VisitNumber != "") {
		e.ParkForReview("if the last stay of patient %s was a mistake, correct its links, then dismiss this message", subject.ID)
	}
	return err
}

// cancelTransfer undoes subject's last transfer. The location in the message is the patient's
// location before that transfer.
func (e *movementEvaluation) cancelTransfer(ctx context.Context, subject *messagePatientState) error {
	moves, last := subject.OpenStay().Moves, subject.OpenStay().LastTransferIndex()
	switch {
	case e.isRetryOfLastMove(subject): // a retry must not cancel a second transfer
		return e.movePatient(ctx, subject, moves[last].Location)
	case last == 0:
		return e.placePatient(ctx, subject)
	case e.isSupersededRetry(subject.Patient):
		return errMoveSuperseded
	}
	to, _, err := e.resolveLocation(ctx, subject, moves[last-1].Location)
	if err != nil {
		return err
	}
	if to.IsSameLocation(moves[last].Location) {
		if now := subject.OpenStay().LastMove(); now.IsCancelledDischarge && !now.IsSameLocation(to) {
			return e.movePatient(ctx, subject, to)
		}
		if last > 1 && to.IsSameLocation(moves[last-2].Location) {
			e.ParkForReview("the patient had already been moved back, so nothing was undone; "+
				"correct their links, and check who is in bed %q on ward %q", moves[last-1].Bed, moves[last-1].WardID)
		}
		return nil
	}
	unlinkedDevices, err := e.wardTx.CancelTransfer(ctx, subject.Patient, to)
	if err != nil {
		return err
	}
	e.parkForDeviceRelinking(subject.Patient, unlinkedDevices)
	if !subject.CurrentLocation().IsSameLocation(to) {
		e.parkForOccupiedBed(subject, to)
	}
	return e.reinstateDisplacedPatients(ctx, moves[last:])
}

// resumeStay handles a cancelled discharge. It moves subject to the location in the message or, if
// there is none, to the last location of their last stay, unless that stay is void.
func (e *movementEvaluation) resumeStay(ctx context.Context, subject *messagePatientState) error {
	if last, isValid := subject.findLastStay(); isValid {
		return e.movePatient(ctx, subject, last.LastMove().Location)
	}
	return e.placePatient(ctx, subject)
}

// reinstateDisplacedPatients gives the bed back to the patient who was displaced by the last of
// cancelledMoves. If an earlier move displaced a patient, it parks the message, because that bed
// may have been occupied since.
func (e *movementEvaluation) reinstateDisplacedPatients(ctx context.Context, cancelledMoves []ward.Move) error {
	for i, m := range cancelledMoves {
		p, err := e.wardTx.FindDisplacedPatient(ctx, m)
		switch {
		case err != nil:
			return err
		case p == nil:
			continue
		case i < len(cancelledMoves)-1:
			e.ParkForReview("patient %s lost bed %q on ward %q to a move that is now cancelled, and needs a bed", p.ID, m.Bed, m.WardID)
			continue
		}
		unlinkedDevices, err := e.wardTx.UndoDisplacement(ctx, p)
		if err != nil {
			return err
		}
		e.AddNote(hl7log.StateDone, "patient %s is back in bed %q", p.ID, m.Bed)
		e.parkForDeviceRelinking(p, unlinkedDevices)
	}
	return nil
}

func (e *movementEvaluation) parkForDeviceRelinking(p *ward.Patient, deviceIDs []string) {
	if len(deviceIDs) > 0 {
		e.ParkForReview("link %q to patient %s again, if they are still in use", deviceIDs, p.ID)
	}
}
