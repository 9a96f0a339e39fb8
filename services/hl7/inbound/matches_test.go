package inbound

import (
	"testing"

	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestSavePatientMatches_HoldsReadingOnlyForAnotherPatient(t *testing.T) {
	u, ctx := newADTFixture(t), t.Context()
	u.runADTSteps("A01 P w^^1 - 0 0 done")
	u.runADTSteps("A01 Q w^^2 - 0 0 done")
	named, other := u.getPatient("P").ID, u.getPatient("Q").ID
	reading := vitals.Reading{Device: "m1", Time: u.newMinuteSpan(10, 11).From, ReceivedAt: vitals.Now()}
	isHeld := func(patientID string) bool {
		marked := reading
		must.NoError(t, hold.NewService(u.DB, nil).NewHeldReadingMarker().MarkReading(ctx, patientID, &marked))
		return marked.IsOnHold
	}

	u.patientMatches.add(reading.Device, named, reading.Time)
	must.NoError(t, u.savePatientMatches(ctx, true))
	must.Equal(t, []bool{isHeld(named), isHeld(other)}, []bool{false, true})
	must.Equal(t, len(u.patientMatches.matchesByHoldID), 0)
}
