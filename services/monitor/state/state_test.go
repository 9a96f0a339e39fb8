package state

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestBuildCheckpoint_WritesReopenedStayLast(t *testing.T) {
	for range 100 {
		state := New(Dependencies{}, 0)
		ended := &patientState{alertState: &alerts.StayAlertState{PatientID: "p", StayID: "s"}, isAlertStateUnsaved: true}
		reopened := &patientState{alertState: &alerts.StayAlertState{PatientID: "p", StayID: "s", RaisedAlertCount: 1}, isAlertStateUnsaved: true}
		state.admittedPatientsByID["p"], state.unsavedPatients = reopened, map[*patientState]struct{}{ended: {}, reopened: {}}
		messages, _ := state.BuildCheckpoint(false, nil, 0)
		recovery := &JournalRecovery{alertStatesByStay: map[string]*alerts.StayAlertState{}}
		for _, entry := range messages[0].Entries {
			must.PanicOnError(recovery.applyJournalEntry(entry))
		}
		if recovery.alertStatesByStay["p/s"].RaisedAlertCount != 1 {
			t.Fatal("the next monitor would recover the alert state that the discharge ended")
		}
	}
}

func TestSampleSeries_StaysSortedAndBoundedAndKeepsNewest(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var x sampleSeries
	linked := &deviceState{links: []*deviceLink{{span: vitals.AllTime}}}
	var newest vitals.Time
	for i := range 20_000 {
		s := sample{attributionTime: vitals.Time(i*700 - random.IntN(2)*random.IntN(3_000_000) + 3_000_000), numericValue: float64(i)}
		x.add(s, linked)
		newest = max(newest, s.attributionTime)
		sorted := slices.IsSortedFunc(x.samples, func(a, b sample) int { return int(a.attributionTime - b.attributionTime) })
		if !sorted || cap(x.samples) > 32 || x.samples[len(x.samples)-1].attributionTime != newest {
			t.Fatalf("after %d samples: %v", i+1, x.samples)
		}
	}
	if minutes := slices.CompactFunc(x.samples, func(a, b sample) bool { return a.getUnixMinute() == b.getUnixMinute() }); len(minutes) < maxSparklinePoints {
		t.Errorf("only %d minutes are left", len(minutes))
	}
}

// BenchmarkState_MemoryPerDevice measures the heap used by 100,000 devices with five measures
// each.
func BenchmarkState_MemoryPerDevice(b *testing.B) {
	const devices = 100_000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for name, linked := range map[string]bool{"unlinked": false, "linked": true} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				before, state := heap(), New(Dependencies{}, 0)
				for i := range devices {
					r := vitals.Reading{Device: fmt.Sprint("d", i)}
					for _, m := range vitals.BuiltinCatalog.ListMeasures()[:5] {
						r.Values = append(r.Values, vitals.Value{Measure: m.Name, Number: 70})
					}
					if d := state.getOrCreateDevice(r.Device); linked {
						d.links = []*deviceLink{{span: vitals.AllTime, device: d, patient: &patientState{alertState: &alerts.StayAlertState{}}}}
					}
					for range 2 * maxSeriesLengthForLinkedDevice {
						r.Time, r.ReceivedAt = r.Time.Add(time.Minute), r.Time.Add(time.Minute)
						state.restoreReading(&r)
					}
				}
				b.ReportMetric((heap()-before)/devices, "B/device")
				runtime.KeepAlive(state)
			}
		})
	}
}
