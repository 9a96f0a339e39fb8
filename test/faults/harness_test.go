package faults

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/test/sitetest"
)

var (
	fullRunFlag      = flag.Bool("full", false, "add clusters, long outages and more load, and hold each fault to its time limits")
	faultNamePattern = flag.String("fault", "", "inject only the faults whose names match this regular expression")
)

// maxResidentBytes is the limit on the resident memory of any one process.
const maxResidentBytes = 200e6

// selectByFullFlag returns fullRunValue if the tests run with the -full flag, and otherwise
// defaultValue.
func selectByFullFlag[T any](defaultValue, fullRunValue T) T {
	if *fullRunFlag {
		return fullRunValue
	}
	return defaultValue
}

// faultScenario is one named fault. Its inject function causes the fault and then removes it.
type faultScenario struct {
	name   string
	inject func()
	// maxAckLatency limits the time until a reading is acknowledged, and maxHeartbeatGap limits the
	// time between the board's heartbeats. Both are enforced only with -full. Zero means no limit.
	maxAckLatency, maxHeartbeatGap time.Duration
	requiresFullFlag               bool
}

// faultHarness is a site under steady load, with a viewer on a ward where one patient has an open
// alert.
type faultHarness struct {
	*multiProcessSite
	beds                  []provision.ProvisionedBed
	ackedReadings         *ackedReadingTracker
	viewer                *boardViewer
	alertOpenBeforeFaults alerts.Alert
	stopSimulatedDevices  func()
	peakResidentBytes     atomic.Int64 // of the process that uses the most memory
}

// newFaultHarness adds a ward to s, starts its simulated devices, and opens the ward board's event
// stream through viewerSite.
func newFaultHarness(s *multiProcessSite, viewerSite *sitetest.Site) *faultHarness {
	r := &faultHarness{multiProcessSite: s, beds: s.addWard("icu", selectByFullFlag(4, 20)), ackedReadings: newAckedReadingTracker(), viewer: startBoardViewer(viewerSite, "icu")}
	r.ackedReadings.sendsWaveforms = true
	r.startSimulatedDevices()
	s.T.Cleanup(func() { r.stopSimulatedDevices() })
	runInBackground(s.T, r.runMemorySampler)
	r.waitUntil("an alert", func() bool { return len(r.viewer.listOpenBreaches()) == 1 })
	r.alertOpenBeforeFaults = r.viewer.listOpenBreaches()[0]
	r.waitForAcksAndBoardUpdates()
	r.ackedReadings.verifyAndResetStats(s, r.beds)
	r.viewer.getAndResetMaxHeartbeatGap()
	return r
}

func (r *faultHarness) startSimulatedDevices() {
	ctx, stop := context.WithCancel(r.T.Context())
	var devices sync.WaitGroup
	for i, bed := range r.beds {
		heartRate := generateNormalHeartRate
		if i == 0 {
			heartRate = func() float64 { return 190 }
		}
		devices.Go(func() { r.ackedReadings.simulateDevice(ctx, r.multiProcessSite, bed, 100*time.Millisecond, heartRate) })
	}
	r.stopSimulatedDevices = func() { stop(); devices.Wait() }
}

func (r *faultHarness) runMemorySampler() {
	for sleepUnlessTestEnds(r.T, 3*time.Second) {
		r.updatePeakResidentMemory()
	}
}

func (r *faultHarness) updatePeakResidentMemory() {
	for _, p := range r.listProcesses() {
		values, _ := p.FetchMetrics() // the process may be down
		r.peakResidentBytes.Store(max(r.peakResidentBytes.Load(), int64(values["process_resident_memory_bytes"])))
	}
}

// waitForAcksAndBoardUpdates waits until a new reading of every bed has been acknowledged and shown
// on the board, and checks that alertOpenBeforeFaults is still the only open breach.
func (r *faultHarness) waitForAcksAndBoardUpdates() {
	r.T.Helper()
	now := time.Now()
	r.waitUntil("every device to be acknowledged", func() bool { return r.ackedReadings.countAckedDevicesSince(now) == len(r.beds) })
	r.waitUntil("the screen to be live", func() bool { return r.viewer.countPatientsUpdatedSince(now) >= len(r.beds) })
	if open := r.viewer.listOpenBreaches(); len(open) != 1 || open[0].ID != r.alertOpenBeforeFaults.ID || open[0].RaisedAt != r.alertOpenBeforeFaults.RaisedAt {
		r.T.Fatalf("the screen shows %+v, and not just %+v", open, r.alertOpenBeforeFaults)
	}
}

// waitUntilReadingsStored waits until every bed has a new acknowledged reading, and then until the
// readings acknowledged so far are in the history.
func (r *faultHarness) waitUntilReadingsStored() {
	r.T.Helper()
	r.waitForAcksAndBoardUpdates()
	r.ackedReadings.verifyAckedReadingsStored(r.multiProcessSite, r.beds)
}

func (r *faultHarness) killAndRestartAllProcesses() {
	for _, p := range r.listProcesses() {
		p.Kill()
	}
	for _, p := range r.listProcesses() {
		p.Start()
	}
}

// sleepForOutageDuration sleeps for 1 second, or for 12 seconds with -full, so that an injected
// fault stays in effect for that long.
func (r *faultHarness) sleepForOutageDuration() {
	sleepUnlessTestEnds(r.T, selectByFullFlag(time.Second, 12*time.Second))
}

// runScenarios injects each of faults in turn, checks that the site recovers, and logs a table of
// the results.
func (r *faultHarness) runScenarios(faults ...faultScenario) {
	var table strings.Builder
	defer func() {
		r.T.Logf("\n| Fault | Acknowledged | Lost | Doubled | Alarms | Samples | Longest wait | Longest gap on screen | Peak MB |\n|---|---|---|---|---|---|---|---|---|\n%s", &table)
	}()
	for _, f := range faults {
		if f.requiresFullFlag && !*fullRunFlag || !regexp.MustCompile(*faultNamePattern).MatchString(f.name) {
			continue
		}
		r.T.Log(time.Now().Format(time.TimeOnly), f.name)
		f.inject()
		r.waitUntilAllReady()
		r.waitForAcksAndBoardUpdates()
		r.waitUntil("the history to catch up", func() bool { return !r.viewer.isHistoryDelayed() })
		r.waitUntil("a search", func() bool { return r.Do(r.T.Context(), http.MethodGet, "/patients?q=okafor", nil, nil) == nil })

		result := r.ackedReadings.verifyAndResetStats(r.multiProcessSite, r.beds)
		r.updatePeakResidentMemory()
		gap, peak := r.viewer.getAndResetMaxHeartbeatGap(), float64(r.peakResidentBytes.Swap(0))
		fmt.Fprintf(&table, "| %s | %d | %d | %d | %d | %d | %.1f s | %.1f s | %.0f |\n",
			f.name, result.ackedCount, result.lostCount, result.duplicateCount, result.ackedAlarmCount, result.ackedSampleCount, result.maxAckLatency.Seconds(), gap.Seconds(), peak/1e6)
		if peak > maxResidentBytes {
			r.T.Errorf("%s: a process held %.0f MB", f.name, peak/1e6)
		}
		if *fullRunFlag && (f.maxAckLatency > 0 && result.maxAckLatency > f.maxAckLatency || f.maxHeartbeatGap > 0 && gap > f.maxHeartbeatGap) {
			r.T.Errorf("%s: a reading waited %v and the screen %v; the limits are %v and %v", f.name, result.maxAckLatency, gap, f.maxAckLatency, f.maxHeartbeatGap)
		}
	}
}

// expectNoAcks checks, while the queue accepts no messages, that every hub reports unready and that
// no reading is acknowledged.
func (r *faultHarness) expectNoAcks() {
	r.T.Helper()
	for _, hub := range r.listProcessesWithRole("hub") {
		r.waitUntil("a hub to be unready", func() bool { return !hub.IsReady() })
	}
	since := time.Now()
	r.sleepForOutageDuration()
	if n := r.ackedReadings.countAckedDevicesSince(since); n > 0 {
		r.T.Errorf("%d devices were acknowledged while the queue took nothing", n)
	}
}

// expectBoardStaysLive checks, while nothing can be stored, that the board stays live across
// reconnections and reports that history is delayed.
func (r *faultHarness) expectBoardStaysLive() {
	r.T.Helper()
	r.waitUntil("the screen to say that history is delayed", r.viewer.isHistoryDelayed)
	delayedAt := time.Now()
	r.waitUntil("the screen to show a new device alarm", func() bool { return r.viewer.hasShownAlarmSince(delayedAt) })
	r.waitForAcksAndBoardUpdates()
	r.mqttProxy.CloseConnections()
	r.apiProxy.CloseConnections()
	r.waitForAcksAndBoardUpdates()
	r.sleepForOutageDuration()
	if !r.viewer.isHistoryDelayed() {
		r.T.Error("the screen no longer says that history is delayed")
	}
}
