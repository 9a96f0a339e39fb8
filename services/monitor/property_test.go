package monitor

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var timelineCount = flag.Uint64("timelines", 18, "how many seeded timelines to play")

// regressionSeeds are the timeline seeds that have found a bug. They always run, whatever the value
// of timelineCount.
var regressionSeeds = []uint64{164}

var timelineDeviceIDs = []string{"d0", "d1", "d2"}

// A randomTimeline is a seeded random sequence of operations on a ward, with a model of the
// expected alerts. property_operations_test.go has the operations, and property_oracle_test.go has
// the invariants.
type randomTimeline struct {
	*monitorFixture
	random    *rand.Rand
	startedAt vitals.Time

	// deviceIDs and operations are the subsets that this timeline's seed selects. Small subsets
	// make rare interactions frequent.
	deviceIDs     []string
	operations    []func()
	hasClockSteps bool // if so, no link is backdated, because a stored time is ambiguous

	patientIDs                     []string // the ids of the admitted patients
	sentReadingCount               int64
	clockSkewByDevice              map[string]time.Duration // by device, relative to the server's clock
	heartRateUpperLimitByPatientID map[string]float64       // by patient, the high limit of heart_rate if it was changed

	oracleValues               []*oracleValue
	silenceActionsByAlertID    map[string]silenceAction // by alert id
	acknowledgements           []silenceAction
	hasUnevaluatedStoredValues bool // the history may hold values that the monitor has not read
}

func TestMonitor_SeededTimelinesKeepInvariants_Volume(t *testing.T) {
	seeds := slices.Clone(regressionSeeds)
	for seed := range *timelineCount {
		seeds = append(seeds, seed)
	}
	slices.Sort(seeds)
	seeds = slices.Compact(seeds)
	for _, seed := range seeds[:testenv.ChooseCountForRaceDetector(t, len(seeds), min(len(seeds), 3))] {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				l := newRandomTimeline(r, seed)
				for range 70 {
					pickRandomItem(l, l.operations...)()
					l.advanceFakeTime(time.Second)
					l.checkAlertInvariants()
				}
				l.advanceWriterWatermark()
				l.checkAlertInvariants()
			})
		})
	}
}

func newRandomTimeline(r *monitorFixture, seed uint64) *randomTimeline {
	l := &randomTimeline{
		monitorFixture: r, random: rand.New(rand.NewPCG(seed, 0)), startedAt: vitals.Now(), hasClockSteps: seed%3 == 2,
		clockSkewByDevice: map[string]time.Duration{}, heartRateUpperLimitByPatientID: map[string]float64{}, silenceActionsByAlertID: map[string]silenceAction{},
	}
	l.deviceIDs = timelineDeviceIDs[:1+l.random.IntN(len(timelineDeviceIDs))]
	for _, device := range timelineDeviceIDs {
		l.patientIDs = append(l.patientIDs, r.admitPatient(device, "", device))
	}
	l.operations = slices.Concat(
		slices.Repeat([]func(){l.sendRandomValue}, 8),
		slices.Repeat([]func(){l.acknowledgeRandomAlert}, 3),
		[]func(){l.advanceTimeRandomly, l.advanceTimeRandomly, l.advanceWriterWatermark},
	)
	optional := []func(){
		l.pauseRandomAlert, l.sendManualValue, l.sendValueDroppedByQueue, l.sendNullValue, l.amendRandomRecentValue, l.changeRandomHeartRateLimit, l.changeRandomDeviceClockSkew,
		l.changeRandomLinkAndSync, l.changeRandomLinkAndSync, l.changeRandomLinkAndSync, l.changeRandomStay, l.checkTakeoverPreservesAlerts, l.sendAndRelinkWhileMonitorStopped,
	}
	for _, operation := range optional {
		if l.random.IntN(5) < 3 {
			l.operations = append(l.operations, operation)
		}
	}
	if l.hasClockSteps {
		l.operations = append(l.operations, l.stepServerClock, l.stepServerClock)
	}
	r.publishEnvelope(envelope.Envelope{BridgeID: "hub"})
	l.advanceWriterWatermark()
	return l
}

func pickRandomItem[T any](l *randomTimeline, items ...T) T { return items[l.random.IntN(len(items))] }

func (l *randomTimeline) logEvent(logArguments ...any) {
	l.t.Log(append([]any{vitals.Now().Sub(l.startedAt)}, logArguments...)...)
}

func (l *randomTimeline) getServerTime() vitals.Time { return l.shiftTimeToServerClock(vitals.Now()) }

// listOpenPhysiologicalAlerts returns the open physiological alerts, in an order that does not depend on ids.
func (l *randomTimeline) listOpenPhysiologicalAlerts() []alerts.Alert {
	open := slices.DeleteFunc(must.Get(l.client.ListOpenAlerts(l.ctx, monitorapi.AlertQuery{})), func(a alerts.Alert) bool { return a.Kind != alerts.KindPhysiological })
	slices.SortFunc(open, func(a, b alerts.Alert) int { return slices.Compare(l.formatAlerts(a), l.formatAlerts(b)) })
	return open
}

func (l *randomTimeline) formatAlerts(selected ...alerts.Alert) (lines []string) {
	for _, a := range selected {
		lines = append(lines, fmt.Sprintf("{patient %d: %s %s, %s %s %v of %v, acknowledged %t, paused %t}", slices.Index(l.patientIDs, a.PatientID),
			a.Priority, a.Condition, a.DeviceID, a.Measure, *a.Value, a.MeasuredAt.Sub(l.startedAt), a.AcknowledgedAt != 0, a.PausedUntil > l.getServerTime()))
	}
	return lines
}
