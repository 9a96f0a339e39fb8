package monitor

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/limitreplay"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var replayShiftCount = flag.Int("replay-shifts", 2, "the number of seeded shifts that the limit replay is compared with")

// unreachableLimitsJSON holds limits that no value of a recordedShift reaches.
const unreachableLimitsJSON = `{
	"heart_rate": {"medium": {"below": 1, "above": 290}, "high": {"below": 1, "above": 290}},
	"spo2": {"medium": {"below": 1}, "high": {"below": 1}},
	"temperature": {"medium": {"above": 44}}}`

// A recordedShift holds what a live monitor was sent, and what it raised.
type recordedShift struct {
	span     vitals.Span
	records  []store.Record
	readings []vitals.Reading
	breaches []alerts.Alert
}

// A randomSignal holds one of its levels for a random number of readings, and then picks another.
type randomSignal struct {
	deviceID, measure string
	levels            []float64 // -1 stands for null
	level             float64
}

func (s *randomSignal) generateValue(random *rand.Rand) vitals.Value {
	if s.level == 0 || random.IntN(7) == 0 {
		s.level = s.levels[random.IntN(len(s.levels))]
	}
	return vitals.Value{Measure: s.measure, Number: max(s.level, 0), IsNull: s.level < 0}
}

// recordShift plays a seeded shift through a monitor on fake time. It has a ward's and a stay's own
// limits, two oximeters on one patient, spot checks, a backlog, and staff who answer late or never.
// With an odd seed, the ward also has its own delay for medium alerts.
func recordShift(t *testing.T, seed uint64) (shift recordedShift) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		r := newMonitorFixture(t, openEmbeddedBroker(t))
		r.stopMonitor = r.startMonitor(r.broker)
		shift.span.From = vitals.Now()
		patientIDs := []string{r.admitPatient("Ash", "1", "a", "oximeter"), r.admitPatient("Birch", "2", "b")}
		options := alerts.WardOptions{MediumDelaySeconds: 40 * int(seed%2)}
		must.Get(r.alertService.SetWardSetting(r.ctx, alerts.Setting{WardID: icuWardID, WardOptions: options, LimitOverrides: alerts.Limits{vitals.HeartRate: {MediumPriority: alerts.Thresholds{UpperLimit: new(120.0)}}}}))
		must.Get(r.alertService.SetStaySetting(r.ctx, must.Get(r.wardService.GetPatient(r.ctx, patientIDs[1])), alerts.Setting{LimitOverrides: alerts.Limits{vitals.Temperature: {MediumPriority: alerts.Thresholds{UpperLimit: new(40.0)}}}}))
		r.waitForMonitorCacheSync()
		r.advanceFakeTime(time.Second)

		heartRates, saturations := []float64{80, 80, 80, 80, 90, 125, 145, 170, 35, -1}, []float64{97, 97, 97, 97, 96, 89, 82, 75, -1}
		signals := []*randomSignal{
			{deviceID: "a", measure: vitals.HeartRate, levels: heartRates}, {deviceID: "a", measure: vitals.SpO2, levels: saturations},
			{deviceID: "oximeter", measure: vitals.SpO2, levels: []float64{97, 97, 97, 96, 89}},
			{deviceID: "b", measure: vitals.HeartRate, levels: heartRates}, {deviceID: "b", measure: vitals.SpO2, levels: saturations},
			{deviceID: "b", measure: vitals.Temperature, levels: []float64{37, 39.5}}, {deviceID: "a", measure: vitals.Temperature, levels: []float64{37, 37, 39.5}},
		}
		random := rand.New(rand.NewPCG(seed, 0))
		var unsent []vitals.Reading
		// Readings come every 7 seconds, so that none coincides with the end of a 30-second recovery.
		for step := range 200 {
			for i, s := range signals {
				unsent = append(unsent, vitals.Reading{Device: s.deviceID, Time: vitals.Now() - vitals.Time(len(signals)-i), Values: []vitals.Value{s.generateValue(random)}})
			}
			isBOffline := step >= 100 && step < 140
			var sent []vitals.Reading
			unsent = slices.DeleteFunc(unsent, func(reading vitals.Reading) bool {
				if isBOffline && reading.Device == "b" {
					return false
				}
				reading.ReceivedAt = vitals.Now()
				sent = append(sent, reading)
				return true
			})
			shift.readings = append(shift.readings, sent...)
			r.publishEnvelope(envelope.Envelope{Readings: sent})
			r.advanceFakeTime(3500 * time.Millisecond)
			if random.IntN(5) == 0 {
				for _, a := range r.getTile(fmt.Sprint(1 + random.IntN(2))).Alerts {
					must.Get(r.client.AcknowledgeAlert(r.ctx, a.ID, nurseActor))
				}
			}
			r.advanceFakeTime(3500 * time.Millisecond)
		}
		shift.span.To = vitals.Now()
		for _, id := range patientIDs {
			must.Get(r.wardService.Discharge(r.ctx, id, shift.span.To))
		}
		r.advanceFakeTime(2 * time.Second)
		for _, id := range patientIDs {
			shift.breaches = append(shift.breaches, slices.DeleteFunc(r.loadAlertHistory(id), func(a alerts.Alert) bool {
				return a.Condition != alerts.Breach && a.Condition != alerts.LateBreach
			})...)
		}
		for record, err := range r.db.Snapshot(r.ctx) {
			must.NoError(t, err)
			record.Version = 0
			shift.records = append(shift.records, record)
		}
	})
	return shift
}

func TestLimitReplay_GivesExactlyTheLiveThresholdAlerts(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*replayShiftCount) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			shift := recordShift(t, seed)
			var expected []string
			for _, a := range shift.breaches {
				expected = append(expected, fmt.Sprintln(a.Bed, a.ConditionStartTime, a.Priority, a.Message, *a.Value))
			}
			if len(expected) < 10 {
				t.Fatalf("the shift raised only %d alerts", len(expected))
			}
			storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
				must.NoError(t, db.Commit(t.Context(), shift.records))
				service := limitreplay.Service{
					Wards: ward.NewService(db), Alerts: alerts.NewService(db), History: history.New(db), GetReportingInterval: defaultIntervalProvider{}.GetReportingInterval,
				}
				must.NoError(t, service.History.Append(t.Context(), shift.readings))
				// Limits that miss every alert make the result list each alert of the limits in force.
				proposed := alerts.Setting{WardID: icuWardID}
				must.NoError(t, json.Unmarshal([]byte(unreachableLimitsJSON), &proposed.LimitOverrides))
				result := must.Get(must.Get(service.PlanReplay(t.Context(), proposed, shift.span)).Run(t.Context()))
				var replayed []string
				for _, e := range result.Episodes {
					replayed = append(replayed, fmt.Sprintln(e.Bed, e.From, e.Priority, e.Message, e.WorstValue))
				}
				must.Equal(t, result.Current.AlertCount, len(replayed))
				must.Equal(t, slices.Sorted(slices.Values(replayed)), slices.Sorted(slices.Values(expected)))
			})
		})
	}
}
