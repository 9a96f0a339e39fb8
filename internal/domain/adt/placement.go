package adt

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/vitals"
)

const ambiguousBedLabelAdvice = "label the beds as ROOM-BED, then retry"

var (
	errMoveSuperseded = apperr.Conflict.New("hl7_placement_outdated", "the patient, or the bed, has been moved since; check the board, then dismiss this message")
	errNoWardInPV1    = apperr.Invalid.New("hl7_ward_missing", "PV1-3 names no ward")
)

// movePatient moves subject to the location in PV1-3, or to defaultLocation if PV1-3 is empty. If
// subject is not admitted, a cancellation reopens the last stay, and any other event opens a new
// stay.
func (e *movementEvaluation) movePatient(ctx context.Context, subject *messagePatientState, defaultLocation ward.Location) error {
	if subject.Patient == nil {
		if err := e.upsertPatient(ctx, subject); err != nil {
			return err
		}
	}
	to, occupant, err := e.chooseDestination(ctx, subject, defaultLocation)
	if err != nil {
		return err
	}
	switch {
	case !subject.CurrentLocation().IsSameLocation(to) || subject.shouldConfirmDeparture:
		at, err := e.displaceOccupants(ctx, []*messagePatientState{subject}, occupant)
		if err != nil {
			return err
		}
		move := e.wardTx.Admit
		if subject.isAdmitted() {
			move = e.wardTx.Transfer
		} else if _, isValid := subject.findLastStay(); isValid && e.kind == eventKindCancellation {
			move = e.wardTx.CancelDischarge
		}
		if err := move(ctx, subject.Patient, to, at); err != nil {
			return err
		}
	case e.hasOption(optionBackdateBedDeparture) && to.Bed != "" && e.occurredBefore(subject.MinNextEventTime()):
		if err := e.wardTx.BackdatePreviousBedDeparture(ctx, subject.Patient, e.getOccurredTime()); err != nil {
			return err
		}
	}
	subject.OpenStay().VisitNumber = cmp.Or(subject.messageData.VisitNumber, subject.OpenStay().VisitNumber)
	return nil
}

// chooseDestination returns the location that subject moves to, and the patient who occupies it, if
// any. If the occupant has precedence for the bed and is not in departingPatients, the location is
// the ward without a bed.
func (e *movementEvaluation) chooseDestination(ctx context.Context, subject *messagePatientState, defaultLocation ward.Location, departingPatients ...*ward.Patient) (ward.Location, *ward.Patient, error) {
	to, isRoomAmbiguous, err := e.resolveLocation(ctx, subject, defaultLocation)
	if err != nil {
		return to, nil, err
	}
	lost, displaced := subject.FindBedBeforeDisplacement()
	elsewhere := displaced && !lost.IsSameLocation(to) && e.kind != eventKindCancellation
	occupant, err := e.wardTx.FindOccupant(ctx, to)
	switch {
	case occupant == nil || occupant == subject.Patient || slices.Contains(departingPatients, occupant):
	case isRoomAmbiguous:
		e.AddNote(hl7log.StateParked, "bed %q on ward %q is occupied, and may be in another room, so the patient is on the ward without one; %s",
			to.Bed, to.WardID, ambiguousBedLabelAdvice)
		to.Bed = ""
		occupant = nil
	case e.kind == eventKindCancellation || e.occurredBefore(occupant.OpenStay().LastMove().ArrivedAt):
		e.parkForOccupiedBed(subject, to)
		to.Bed = ""
		occupant = nil
	}
	subject.shouldConfirmDeparture = elsewhere && subject.CurrentLocation().IsSameLocation(to)
	return to, occupant, err
}

func (e *movementEvaluation) parkForOccupiedBed(subject *messagePatientState, bed ward.Location) {
	e.AddNote(hl7log.StateParked, "bed %q on ward %q has been taken since, so patient %s needs a bed", bed.Bed, bed.WardID, subject.ID)
}

// resolveLocation returns the location in PV1-3, or else defaultLocation. isRoomAmbiguous is true
// if the bed label omits the room. If the ward does not list the bed, or a transfer's ward is
// ambiguous, it returns a location with no bed, because subject has left the old bed in any case.
func (e *movementEvaluation) resolveLocation(ctx context.Context, subject *messagePatientState, defaultLocation ward.Location) (to ward.Location, isRoomAmbiguous bool, err error) {
	if err := e.recordAsNewestMove(subject); err != nil {
		return to, false, err
	}
	named := subject.messageData.Location
	if named.Ward == "" {
		if defaultLocation.WardID == "" {
			return to, false, errNoWardInPV1
		}
		return defaultLocation, false, nil
	}
	w, err := e.getOrCreateWard(ctx, named)
	if apperr.Conflict.Is(err) && subject.isAdmitted() && e.kind == eventKindTransfer {
		e.AddNote(hl7log.StateParked, "%v; until then patient %s has no bed", err, subject.ID)
		return ward.Location{WardID: subject.CurrentLocation().WardID}, false, nil
	}
	if err != nil {
		return to, false, err
	}
	bed, listed := named.resolveBedLabel(w)
	if !listed {
		e.AddNote(hl7log.StateParked, "ward %q has no bed %q, so the patient is on it without one; add the bed, then retry", w.ID, labels.JoinNonEmpty("-", named.Room, named.Bed))
		return ward.Location{WardID: w.ID}, false, nil
	}
	to = ward.Location{WardID: w.ID, Bed: bed}
	if w.HasUnconfirmedFixedDevices && bed != "" {
		e.ParkForReview("the fixed devices of ward %q are unconfirmed, so none was linked; save the ward, and link those of patient %s", w.ID, subject.ID)
	}
	// A bed label without a separator can match beds in two rooms: room 1, bed 11 and room 11, bed
	// 1 are both "111".
	if named.Room != "" && named.Bed != "" && len(bed) <= len(named.Room+named.Bed) {
		to, err = e.checkBedRoom(ctx, to, named.Room)
	}
	return to, named.Room != "" && strings.EqualFold(bed, named.Bed), err
}

// displaceOccupants moves each of occupants who is not in subjects out of their bed, leaving them
// on the ward with no bed. It returns the effective time of the subjects' move.
func (e *movementEvaluation) displaceOccupants(ctx context.Context, subjects []*messagePatientState, occupants ...*ward.Patient) (vitals.Time, error) {
	var moving []*ward.Patient
	for _, subject := range subjects {
		moving = append(moving, subject.Patient)
	}
	occupants = slices.DeleteFunc(occupants, func(p *ward.Patient) bool { return p == nil || slices.Contains(moving, p) })
	at, err := e.resolveEffectiveTime(moving, occupants...)
	if err != nil {
		return 0, err
	}
	for _, subject := range subjects {
		if err := e.recordDisplacedPatientDeparture(ctx, subject, at); err != nil {
			return 0, err
		}
	}
	for _, p := range occupants {
		if err := e.rejectTestMessageForRealPatient(ctx, p); err != nil {
			return 0, err
		}
		e.AddNote(hl7log.StateDone, "bed %q was occupied, so patient %s is now on the ward without one", p.CurrentLocation().Bed, p.ID)
		if err := e.wardTx.DisplacePatient(ctx, p, at); err != nil {
			return 0, err
		}
	}
	return at, nil
}

// recordDisplacedPatientDeparture handles a subject who was displaced from a bed and is now known
// to have left it at departedAt. It parks the message if a displacement after departedAt unlinked
// devices, and confirms the departure if subject.shouldConfirmDeparture is set.
func (e *movementEvaluation) recordDisplacedPatientDeparture(ctx context.Context, subject *messagePatientState, departedAt vitals.Time) error {
	if subject.isAdmitted() && subject.OpenStay().LastMove().ArrivedAt > departedAt {
		e.parkForDeviceRelinking(subject.Patient, subject.OpenStay().LastMove().UnlinkedDeviceIDs)
	}
	if !subject.shouldConfirmDeparture {
		return nil
	}
	return e.wardTx.ConfirmDisplacedPatientLeftBed(ctx, subject.Patient, departedAt)
}
