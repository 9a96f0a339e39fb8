package ward

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// LastMovementTime returns the time of p's last admission, move or discharge.
func (p Patient) LastMovementTime() (last vitals.Time) {
	for _, stay := range p.Stays {
		if !stay.IsCancelled {
			last = max(last, stay.LastMove().ArrivedAt, stay.DischargedAt)
		}
	}
	return last
}

// MinNextEventTime returns the earliest time allowed for p's next admission, move or discharge.
// Unlike LastMovementTime, it ignores displacements and cancelled discharges, because those moves
// only assume that p was in bed until their time.
func (p Patient) MinNextEventTime() (last vitals.Time) {
	for _, stay := range p.Stays {
		if !stay.IsCancelled {
			last = max(last, stay.Moves[stay.LastTransferIndex()].ArrivedAt, stay.DischargedAt)
		}
	}
	return last
}

func (p Patient) checkEventTime(eventTime vitals.Time) error {
	if eventTime > vitals.Now().Add(vitals.MaxDeviceClockLead) {
		return apperr.Invalid.New("time_in_future", "{time} is in the future", eventTime)
	}
	if last := p.MinNextEventTime(); eventTime < last {
		return apperr.Conflict.New("time_before_last_move", "{time} is before the patient's last move, at {last_move}", eventTime, last)
	}
	return nil
}

func (p Patient) checkAdmittedAndEventTime(eventTime vitals.Time) error {
	if p.OpenStay() == nil {
		return errNotAdmitted
	}
	return p.checkEventTime(eventTime)
}

// vacateBed unlinks from p the readings since eventTime of the devices fixed to p's bed, unless
// destination is the same bed. Moves later than eventTime are deleted; they can only be
// displacements and cancelled discharges.
func (c *Transaction) vacateBed(ctx context.Context, p *Patient, destination Location, eventTime vitals.Time) error {
	if i := slices.IndexFunc(p.OpenStay().Moves, func(m Move) bool { return m.ArrivedAt > eventTime }); i > 0 {
		if err := c.deleteMovesFrom(ctx, p, i); err != nil {
			return err
		}
	}
	if p.CurrentLocation().IsSameLocation(destination) {
		return nil
	}
	return c.unlinkFixedDevices(ctx, p, p.CurrentLocation(), newOpenEndedSpan(eventTime))
}

// ConfirmDisplacedPatientLeftBed records that p, who was displaced and still has no bed, had left
// the old bed by eventTime. Cancelling the move that displaced p then no longer returns p to that
// bed.
func (c *Transaction) ConfirmDisplacedPatientLeftBed(ctx context.Context, p *Patient, eventTime vitals.Time) error {
	if err := p.checkAdmittedAndEventTime(eventTime); err != nil {
		return err
	}
	last := p.getMutableLastMove()
	if last.ArrivedAt <= eventTime {
		last.IsDisplacement = false
		return nil
	}
	return c.movePatient(ctx, p, last.Location, eventTime)
}

// BackdatePreviousBedDeparture corrects p's last transfer, which was recorded later than its true
// time, eventTime. The readings of the previous bed's fixed devices between the two times are
// unlinked from p. Nothing changes unless p was already in that bed before eventTime.
func (c *Transaction) BackdatePreviousBedDeparture(ctx context.Context, p *Patient, eventTime vitals.Time) error {
	stay := p.OpenStay()
	i := stay.LastTransferIndex()
	if i == 0 {
		return nil
	}
	from, to := stay.Moves[i-1], stay.Moves[i]
	if eventTime <= from.ArrivedAt || !to.IsSameLocation(p.CurrentLocation()) || to.IsSameLocation(from.Location) {
		return nil
	}
	return c.unlinkFixedDevices(ctx, p, from.Location, newSpan(eventTime, to.ArrivedAt))
}
