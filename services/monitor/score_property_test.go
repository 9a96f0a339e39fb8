package monitor

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/vitals"
)

// Each random seed mixes new values, from two devices and from manual entry, with data losses: a
// null value, a pause in the readings, or a takeover. No loss may improve the NEWS2 score.
func TestRecalculateScore_LosingDataNeverImprovesScore(t *testing.T) {
	measures := []string{vitals.RespiratoryRate, vitals.SpO2, vitals.Systolic, vitals.Pulse, vitals.HeartRate}
	values := [][]float64{{16, 22, 28}, {98, 93, 85}, {120, 105, 85}, {70, 100, 128}, {70, 100, 128}}
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				random := rand.New(rand.NewPCG(seed, 0))
				patient := r.admitPatient("Ash", "1", "a", "b")
				r.recordObservationRound(patient, newNormalFindings())
				for step := range 80 {
					before := r.getTile("1").NEWS2
					index := random.IntN(len(measures))
					measure, value := measures[index], values[index][random.IntN(3)]
					device := []string{"a", "b"}[random.IntN(2)]
					switch operation := random.IntN(20); {
					case operation < 9:
						r.sendReadings(newSingleValueReading(device, measure, value, 0))
						continue
					case operation < 11:
						r.recordObservationRound(patient, observations.Findings{ValuesByMeasure: map[string]float64{measure: value}})
						continue
					case operation < 16:
						r.sendReadings(newNullReading(device, measure))
					case operation < 19:
						r.advanceFakeTime(time.Duration(random.IntN(200)) * time.Second)
					default:
						r.restartMonitor()
						r.advanceFakeTime(3 * time.Second)
					}
					after := r.getTile("1").NEWS2
					if after.LastKnownTotal < before.LastKnownTotal || after.NextObservationDueAt > before.NextObservationDueAt || after.TotalPoints < before.TotalPoints && len(after.MissingParameters) == 0 {
						t.Fatalf("step %d improved\n%+v\nto\n%+v", step, before, after)
					}
				}
			})
		})
	}
}
