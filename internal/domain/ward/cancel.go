package ward

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// CancelDischarge reopens p's last stay at location, from eventTime. The links that the discharge
// ended are not restored, because their devices may now be attached to another patient.
func (c *Transaction) CancelDischarge(ctx context.Context, p *Patient, location Location, eventTime vitals.Time) error {
	switch {
	case p.OpenStay() != nil:
		return errAlreadyAdmitted
	case len(p.Stays) == 0 || p.Stays[len(p.Stays)-1].IsCancelled:
		return apperr.Conflict.New("no_discharge_to_cancel", "the patient has no discharge to cancel")
	}
	if err := p.checkEventTime(eventTime); err != nil {
		return err
	}
	stay := p.popStay()
	stay.DischargedAt = 0
	if err := c.occupyLocation(ctx, p, stay, location, eventTime); err != nil {
		return err
	}
	p.getMutableLastMove().IsCancelledDischarge = true
	return nil
}

// CancelAdmission ends p's open stay at eventTime and marks the stay as cancelled. The readings of
// the beds' fixed devices were attributed to p only because of that admission, so they are
// unlinked, except in periods that another stay of p covers. Other links end as at a discharge.
func (c *Transaction) CancelAdmission(ctx context.Context, p *Patient, eventTime vitals.Time) error {
	if err := c.Discharge(ctx, p, eventTime); err != nil {
		return err
	}
	stay := &p.Stays[len(p.Stays)-1]
	stay.IsCancelled = true
	for _, m := range stay.Moves {
		for _, span := range p.listSpansAwayFromLocation(m.Location, m.ArrivedAt) {
			if err := c.unlinkFixedDevices(ctx, p, m.Location, span); err != nil {
				return err
			}
		}
	}
	return nil
}

// listSpansAwayFromLocation returns the periods after startTime in which none of p's uncancelled
// stays had p at location. Stays can overlap after two patient records have been merged.
func (p Patient) listSpansAwayFromLocation(location Location, startTime vitals.Time) []vitals.Span {
	absences := []vitals.Span{newOpenEndedSpan(startTime)}
	for _, period := range p.ListLocationPeriods() {
		if !period.IsSameLocation(location) {
			continue
		}
		var rest []vitals.Span
		for _, span := range absences {
			rest = append(rest, span.Subtract(period.Span)...)
		}
		absences = rest
	}
	return absences
}

// LastTransferIndex returns the index in s.Moves of the last move that was neither a displacement
// nor a cancelled discharge. It is 0 if that move is the admission.
func (s Stay) LastTransferIndex() int {
	i := len(s.Moves) - 1
	for i > 0 && (s.Moves[i].IsDisplacement || s.Moves[i].IsCancelledDischarge) {
		i--
	}
	return i
}

// CancelTransfer undoes p's last transfer, so that p has been at location since the time of that
// transfer. If another patient now occupies location, p gets no bed. unlinkedDevices lists the
// devices that later displacements unlinked from p, which stay unlinked.
func (c *Transaction) CancelTransfer(ctx context.Context, p *Patient, location Location) (unlinkedDevices []string, err error) {
	if p.OpenStay() == nil || p.OpenStay().LastTransferIndex() == 0 {
		return nil, apperr.Conflict.New("no_transfer_to_cancel", "the patient has no transfer to cancel")
	}
	return c.undoMovesFrom(ctx, p, p.OpenStay().LastTransferIndex(), location)
}

// deleteMovesFrom deletes the moves of p's open stay from firstMoveIndex onward, and unlinks from p
// the readings of the devices fixed to those moves' beds.
func (c *Transaction) deleteMovesFrom(ctx context.Context, p *Patient, firstMoveIndex int) error {
	stay := p.OpenStay()
	for _, m := range stay.Moves[firstMoveIndex:] {
		if err := c.unlinkFixedDevices(ctx, p, m.Location, newOpenEndedSpan(m.ArrivedAt)); err != nil {
			return err
		}
	}
	stay.Moves = stay.Moves[:firstMoveIndex:firstMoveIndex]
	return nil
}

// undoMovesFrom deletes p's moves from firstMoveIndex onward, and puts p at location instead.
// unlinkedDevices lists the devices that the deleted moves unlinked and that have no open link to
// p.
func (c *Transaction) undoMovesFrom(ctx context.Context, p *Patient, firstMoveIndex int, location Location) (unlinkedDevices []string, err error) {
	undone := p.OpenStay().Moves[firstMoveIndex:]
	for _, m := range undone {
		unlinkedDevices = append(unlinkedDevices, m.UnlinkedDeviceIDs...)
	}
	eventTime := undone[0].ArrivedAt
	if err := c.deleteMovesFrom(ctx, p, firstMoveIndex); err != nil {
		return nil, err
	}
	stay := p.popStay()
	occupant, err := c.FindOccupant(ctx, location)
	if err != nil {
		return nil, err
	}
	if occupant != nil {
		location.Bed = ""
	}
	if err := c.occupyLocation(ctx, p, stay, location, eventTime); err != nil {
		return nil, err
	}
	if stay.LastMove().IsSameLocation(location) {
		p.OpenStay().Moves = stay.Moves
	} else if occupant != nil {
		p.getMutableLastMove().IsDisplacement = true
	}
	if len(unlinkedDevices) == 0 {
		return nil, nil
	}
	currentLinks, err := c.listPatientLinks(ctx, p, eventTime)
	return slices.DeleteFunc(unlinkedDevices, func(device string) bool {
		return slices.ContainsFunc(currentLinks, func(l Link) bool { return l.DeviceID == device && l.EndTime == 0 })
	}), err
}

// FindDisplacedPatient returns the patient who lost their bed because of move and still has no bed,
// or nil if there is none.
func (c *Transaction) FindDisplacedPatient(ctx context.Context, move Move) (*Patient, error) {
	if err := acquireOptimisticLock(ctx, c.Tx, formatWardLockKey(move.WardID)); err != nil {
		return nil, err
	}
	withoutBed, err := store.Scan(ctx, c.Tx, patientCollection, store.NewKeyRange("place", move.WardID, ""))
	for _, p := range withoutBed {
		if p.isDisplacedBy(move) && c.trackPatient(p).isDisplacedBy(move) {
			return c.trackPatient(p), nil
		}
	}
	return nil, err
}

func (p Patient) isDisplacedBy(move Move) bool {
	bed, ok := p.FindBedBeforeDisplacement()
	return ok && bed.IsSameLocation(move.Location) && p.OpenStay().LastMove().ArrivedAt == move.ArrivedAt
}

// FindBedBeforeDisplacement returns the bed from which p was displaced. It reports false unless p's last move was
// a displacement.
func (p Patient) FindBedBeforeDisplacement() (Location, bool) {
	if s := p.OpenStay(); s != nil && s.LastMove().IsDisplacement {
		return s.Moves[len(s.Moves)-2].Location, true
	}
	return Location{}, false
}

// UndoDisplacement moves p back to the bed from which p was displaced, which must be free.
// unlinkedDevices lists the devices that the displacement unlinked and that are not fixed to the
// bed. Those devices stay unlinked, because they may now be attached to another patient.
func (c *Transaction) UndoDisplacement(ctx context.Context, p *Patient) (unlinkedDevices []string, err error) {
	bed, _ := p.FindBedBeforeDisplacement()
	return c.undoMovesFrom(ctx, p, len(p.OpenStay().Moves)-1, bed)
}
