package ward

import (
	"context"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

var (
	errNotAdmitted     = apperr.Conflict.New("patient_not_admitted", "the patient is not admitted")
	errAlreadyAdmitted = apperr.Conflict.New("patient_already_admitted", "the patient is already admitted; transfer them instead")
)

// Admit opens a new stay at location, from eventTime, for patientID, who must not be admitted
// already.
func (s *Service) Admit(ctx context.Context, patientID string, location Location, eventTime vitals.Time) (Patient, error) {
	return s.updatePatient(ctx, patientID, func(c *Transaction, p *Patient) error { return c.Admit(ctx, p, location, eventTime) })
}

// Transfer moves patientID to location at eventTime. The patient's links continue, except those of
// the devices fixed to the old bed.
func (s *Service) Transfer(ctx context.Context, patientID string, location Location, eventTime vitals.Time) (Patient, error) {
	return s.updatePatient(ctx, patientID, func(c *Transaction, p *Patient) error { return c.Transfer(ctx, p, location, eventTime) })
}

// Discharge ends the open stay and all the links of patientID at eventTime.
func (s *Service) Discharge(ctx context.Context, patientID string, eventTime vitals.Time) (Patient, error) {
	return s.updatePatient(ctx, patientID, func(c *Transaction, p *Patient) error { return c.Discharge(ctx, p, eventTime) })
}

// Admit opens a new stay at location for p, who must not be admitted already, within the
// transaction.
func (c *Transaction) Admit(ctx context.Context, p *Patient, location Location, eventTime vitals.Time) error {
	if p.OpenStay() != nil {
		return errAlreadyAdmitted
	}
	if err := p.checkEventTime(eventTime); err != nil {
		return err
	}
	return c.occupyLocation(ctx, p, Stay{ID: generateID()}, location, eventTime)
}

// Transfer moves the admitted patient p to location within the transaction. Links continue, except
// those of the devices fixed to the old bed.
func (c *Transaction) Transfer(ctx context.Context, p *Patient, location Location, eventTime vitals.Time) error {
	if err := p.checkAdmittedAndEventTime(eventTime); err != nil {
		return err
	}
	if p.CurrentLocation().IsSameLocation(location) {
		return nil
	}
	return c.movePatient(ctx, p, location, eventTime)
}

// movePatient vacates the bed of p, who must be admitted, and puts p at location.
func (c *Transaction) movePatient(ctx context.Context, p *Patient, location Location, eventTime vitals.Time) error {
	if err := c.vacateBed(ctx, p, location, eventTime); err != nil {
		return err
	}
	return c.occupyLocation(ctx, p, p.popStay(), location, eventTime)
}

// Discharge ends p's open stay, and all of p's links, within the transaction.
func (c *Transaction) Discharge(ctx context.Context, p *Patient, eventTime vitals.Time) error {
	if err := p.checkAdmittedAndEventTime(eventTime); err != nil {
		return err
	}
	if eventTime < p.getMutableLastMove().ArrivedAt {
		if err := c.vacateBed(ctx, p, Location{}, eventTime); err != nil {
			return err
		}
	}
	p.OpenStay().DischargedAt = eventTime
	remaining, err := c.listPatientLinks(ctx, p, eventTime)
	for _, l := range remaining {
		after := newOpenEndedSpan(eventTime)
		if l.isForManualEntry() { // values already entered stay p's, even if the discharge is backdated
			after.From = max(eventTime, vitals.Now())
		}
		if l.Span().Overlaps(after) {
			c.removeLinkSpan(l, after)
		}
	}
	return err
}

// DisplacePatient removes p from their bed at eventTime, because another patient is known to be in
// that bed. p's true location is unknown, so p stays on the ward without a bed. Links created while
// p was in that bed end, because their devices may still be at the bed; links from an earlier bed
// continue.
func (c *Transaction) DisplacePatient(ctx context.Context, p *Patient, eventTime vitals.Time) error {
	if err := p.checkAdmittedAndEventTime(eventTime); err != nil {
		return err
	}
	stay := *p.OpenStay()
	stayedBehind := func(l Link) bool {
		return !l.isForManualEntry() && (len(stay.Moves) == 1 || l.StartTime >= stay.LastMove().ArrivedAt)
	}
	bed := p.CurrentLocation()
	linksBefore, err := c.listPatientLinks(ctx, p, eventTime)
	if err != nil {
		return err
	}
	if err := c.Transfer(ctx, p, Location{WardID: bed.WardID}, eventTime); err != nil {
		return err
	}
	unlinked, err := c.unlinkDevices(ctx, p, newOpenEndedSpan(eventTime), stayedBehind)
	if err != nil {
		return err
	}
	p.getMutableLastMove().IsDisplacement, p.getMutableLastMove().UnlinkedDeviceIDs = true, unlinked
	return c.recordInterruptedLinks(ctx, p, linksBefore, bed, eventTime)
}

// getMutableLastMove returns a pointer to the last move of p's open stay.
func (p *Patient) getMutableLastMove() *Move {
	moves := p.OpenStay().Moves
	return &moves[len(moves)-1]
}

// SwapBeds moves patientA to destinationA and patientB to destinationB simultaneously, so that each
// may take the other's bed.
func (c *Transaction) SwapBeds(ctx context.Context, patientA, patientB *Patient, destinationA, destinationB Location, eventTime vitals.Time) error {
	if patientA == patientB {
		return apperr.Invalid.New("swap_needs_two_patients", "a swap needs two patients")
	}
	if err := patientB.checkAdmittedAndEventTime(eventTime); err != nil {
		return err
	}
	if patientB.CurrentLocation().IsSameLocation(destinationB) {
		return c.Transfer(ctx, patientA, destinationA, eventTime)
	}
	if err := c.vacateBed(ctx, patientB, destinationB, eventTime); err != nil {
		return err
	}
	stay := patientB.popStay()
	if err := c.Transfer(ctx, patientA, destinationA, eventTime); err != nil {
		return err
	}
	return c.occupyLocation(ctx, patientB, stay, destinationB, eventTime)
}

// popStay removes and returns p's last stay, which frees p's bed until occupyLocation restores the
// stay.
func (p *Patient) popStay() Stay {
	stay := p.Stays[len(p.Stays)-1]
	p.Stays = p.Stays[:len(p.Stays)-1]
	return stay
}

// occupyLocation sets stay as p's open stay, appends a move to location at eventTime, and links the
// bed's fixed devices to p. The bed must be free.
func (c *Transaction) occupyLocation(ctx context.Context, p *Patient, stay Stay, location Location, eventTime vitals.Time) error {
	if err := normalizeText("bed", &location.Bed); err != nil {
		return err
	}
	occupant, err := c.FindOccupant(ctx, location)
	if err != nil {
		return err
	}
	w, err := getRecordOrNotFound(ctx, c.Tx, wardCollection, "ward", location.WardID)
	if apperr.NotFound.Is(err) {
		return apperr.Invalid.New("destination_ward_not_found", "there is no ward {ward:q}; create it first", location.WardID)
	} else if err != nil {
		return err
	}
	bed, ok := w.resolveBedLabel(location.Bed)
	switch {
	case !ok:
		return apperr.Invalid.New("bed_not_found", "ward {ward:q} has no bed {bed:q}", w.ID, location.Bed)
	case occupant != nil:
		return apperr.Conflict.New("bed_occupied", "bed {bed:q} on ward {ward:q} is occupied", bed, w.ID)
	}
	stay.Moves = append(stay.Moves, Move{Location: Location{WardID: w.ID, Bed: bed}, ArrivedAt: eventTime})
	p.Stays = append(p.Stays, stay)
	for _, device := range w.listFixedDevices(bed) {
		if err := c.linkFixedDevice(ctx, p, device, eventTime); err != nil {
			return err
		}
	}
	return nil
}

// FindOccupant returns the patient in the bed at location, or nil.
func (c *Transaction) FindOccupant(ctx context.Context, location Location) (*Patient, error) {
	if location.Bed == "" {
		return nil, acquireOptimisticLock(ctx, c.Tx, formatWardLockKey(location.WardID))
	}
	bed := store.NewKeyRange("place", location.WardID, normalizeLabelCase(location.Bed))
	return c.findPatient(ctx, formatWardLockKey(location.WardID), bed, func(p *Patient) bool { return p.CurrentLocation().IsSameLocation(location) })
}

// IsSameLocation reports whether p and other are the same location, ignoring the case of their bed
// labels.
func (p Location) IsSameLocation(other Location) bool {
	return p.WardID == other.WardID && normalizeLabelCase(p.Bed) == normalizeLabelCase(other.Bed)
}
