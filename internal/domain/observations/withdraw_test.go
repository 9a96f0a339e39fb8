package observations

import (
	"fmt"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// admitPatient creates a ward and admits a new patient to it. wardIDAndMRN is both the ward's id
// and the patient's record number.
func admitPatient(t *testing.T, s *Service, wardIDAndMRN string) ward.Patient {
	must.Get(s.wardService.AddWard(t.Context(), ward.Ward{ID: wardIDAndMRN, Name: wardIDAndMRN}))
	return must.Get(s.wardService.RegisterPatient(t.Context(), ward.Demographics{MRN: wardIDAndMRN, FamilyName: "Ash"}, ward.Location{WardID: wardIDAndMRN, Bed: "1"}, vitals.Now()))
}

func TestCorrectLink_WithdrawsOrMovesEveryFinding(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		ctx := t.Context()
		s := NewService(storetest.OpenSQLite(t), nil)
		wrong := admitPatient(t, s, "1")
		right := admitPatient(t, s, "2")
		moveRound := func(round Round, from, to string) {
			span := vitals.Span{From: round.RecordedAt, To: round.RecordedAt + 1}
			must.PanicOnError(s.CorrectLink(ctx, from, must.Get(s.wardService.ListPatientLinks(ctx, from, span))[0].ID, span, to))
		}
		assertChart := func(p ward.Patient, expected string) {
			t.Helper()
			c := mergeCharts(p, must.Get(chartCollection.GetMany(ctx, s.db, p.ID)))
			actual := fmt.Sprintf("%s oxygen=%g pregnant=%t", c.EntriesByParameter[scores.ParameterConsciousness].Category, c.EntriesByParameter[scores.ParameterOxygen].Value, c.IsPregnant)
			for _, round := range must.Get(s.ListRounds(ctx, p, vitals.AllTime, "", 10)).Items {
				if !round.IsWithdrawn || round.ConsciousnessLevel != "" || round.IsOnOxygen != nil || round.IsPregnant != nil {
					actual += " [" + round.ConsciousnessLevel + "]"
				}
			}
			if actual != expected {
				t.Errorf("got %q, expected %q", actual, expected)
			}
		}
		must.Get(s.RecordRound(ctx, wrong, Findings{ConsciousnessLevel: "voice", IsOnOxygen: new(false)}, "nurse"))
		time.Sleep(time.Minute)
		mistake := must.Get(s.RecordRound(ctx, wrong, Findings{ConsciousnessLevel: "pain", IsOnOxygen: new(true), IsPregnant: new(true)}, "nurse"))
		time.Sleep(time.Minute)
		must.Get(s.RecordRound(ctx, right, Findings{ConsciousnessLevel: "alert"}, "nurse"))

		moveRound(mistake, wrong.ID, right.ID)
		assertChart(wrong, "voice oxygen=0 pregnant=false [voice]")
		assertChart(right, "alert oxygen=1 pregnant=true [alert] [pain]")

		moveRound(mistake, right.ID, wrong.ID)
		assertChart(wrong, "pain oxygen=1 pregnant=true [pain] [voice]")
		assertChart(right, "alert oxygen=0 pregnant=false [alert]")

		must.Get(s.wardService.Discharge(ctx, wrong.ID, vitals.Now()))
		moveRound(mistake, wrong.ID, "")
		assertChart(wrong, "voice oxygen=0 pregnant=false [voice]")
	})
}
