package faults

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/sitetest"
)

var soakDuration = flag.Duration("soak", 0, "how long the soak test runs; ten minutes or more is most informative")

// leakDetectionGauges lists the metrics that must not grow during a soak test, each with the growth that is
// tolerated as noise.
var leakDetectionGauges = []struct {
	name, series    string
	unit, tolerance float64
}{
	{"resident MB", "process_resident_memory_bytes", 1e6, 8},
	{"heap goal MB", "go_memstats_next_gc_bytes", 1e6, 4}, // the GC target, 1.5 times the live heap
	{"goroutines", "go_goroutines", 1, 20},
	{"descriptors", "process_open_fds", 1, 10},
}

func generateNormalHeartRate() float64 { return float64(60 + rand.N(30)) }

func TestSoak_ResourceUsageStaysFlat(t *testing.T) {
	if *soakDuration == 0 {
		t.Skip("this test runs only when asked for, as with -soak 30m")
	}
	s := startMultiProcessSite(t, sitetest.NewServerBackEnds(t), t.TempDir(), allServerRoleNames...)
	beds, acks := s.addWard("icu", 40), newAckedReadingTracker()
	for _, bed := range beds {
		repeatWithRandomTimeoutsAndPauses(t, func(sessionCtx context.Context) {
			acks.simulateDevice(sessionCtx, s, bed, time.Second, generateNormalHeartRate)
		})
	}
	for range 8 {
		repeatWithRandomTimeoutsAndPauses(t, func(sessionCtx context.Context) {
			for _, path := range []string{"/patients?q=okafor", "/patients/" + beds[rand.N(len(beds))].PatientID + "/trend", "/wards/icu/events"} {
				body, err := s.OpenStream(sessionCtx, http.MethodGet, path, "", nil)
				if err == nil {
					_, err = io.Copy(io.Discard, body)
					body.Close()
				}
				if err != nil && sessionCtx.Err() == nil {
					t.Errorf("a viewer was not served: %v", err)
				}
			}
		})
	}

	const sampleCount = 120
	samples := map[string][]map[string]float64{}
	for range sampleCount {
		sleepUnlessTestEnds(t, *soakDuration/sampleCount)
		for _, p := range s.listProcesses() {
			values, err := p.FetchMetrics()
			s.RequireNoError(err)
			samples[p.commaSeparatedRoles] = append(samples[p.commaSeparatedRoles], values)
		}
	}

	// The table shows each metric's median in each quarter of the run. The first quarter is the
	// warm-up, so growth is measured from the second quarter to the fourth.
	fmt.Println("| Role | Median of | 1st quarter | 2nd | 3rd | 4th |\n|---|---|---|---|---|---|")
	for _, role := range allServerRoleNames {
		for _, g := range leakDetectionGauges {
			var q []float64
			for quarter := range slices.Chunk(samples[role], sampleCount/4) {
				q = append(q, computeMetricMedian(quarter, g.series)/g.unit)
			}
			fmt.Printf("| %s | %s | %.0f | %.0f | %.0f | %.0f |\n", role, g.name, q[0], q[1], q[2], q[3])
			if q[3] == 0 || q[3] > q[1]+g.tolerance {
				t.Errorf("the %s's %s went from %.0f to %.0f", role, g.name, q[1], q[3])
			}
		}
	}
	result := acks.verifyAndResetStats(s, beds)
	fmt.Printf("%d readings acknowledged, %d lost, %d doubled\n", result.ackedCount, result.lostCount, result.duplicateCount)
}

// repeatWithRandomTimeoutsAndPauses repeatedly calls runSession with a timeout of 2 to 18 seconds, with
// random pauses between calls, until the test ends.
func repeatWithRandomTimeoutsAndPauses(t *testing.T, runSession func(context.Context)) {
	runInBackground(t, func() {
		for sleepUnlessTestEnds(t, rand.N(4*time.Second)) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second+rand.N(16*time.Second))
			runSession(ctx)
			cancel()
		}
	})
}

func computeMetricMedian(samples []map[string]float64, seriesName string) float64 {
	var values []float64
	for _, sample := range samples {
		values = append(values, sample[seriesName])
	}
	slices.Sort(values)
	return values[len(values)/2]
}
