package alerts

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wardwire/wardwire/internal/vitals"
)

// init sets the default seed and check count of the rapid property tests. Command-line flags
// override them.
func init() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "25")
}

const testStartTime vitals.Time = 1_800_000_000_000

func timeAtSecond(n int) vitals.Time { return testStartTime.Add(time.Duration(n) * time.Second) }

// A timelineFixture drives a StayAlertState as a monitor would, and logs each alert revision. It
// encodes and decodes the state as JSON after every step, to simulate a monitor failover.
type timelineFixture struct {
	t                          rapid.TB
	state                      *StayAlertState
	elapsedSeconds             int
	latestObservationByMeasure map[string]Observation
	revisionLog                []string
}

func newTimelineFixture(t rapid.TB) *timelineFixture {
	return &timelineFixture{t: t, state: &StayAlertState{PatientID: "p", StayID: "s"}, latestObservationByMeasure: map[string]Observation{}}
}

// runScriptStep runs a line of the form "second action". The action is ack, pause, away, wait, or a
// measure and its value, optionally followed by the second at which it was measured.
func (b *timelineFixture) runScriptStep(line string) {
	words := strings.Fields(line)
	for until, _ := strconv.Atoi(words[0]); b.elapsedSeconds < until; {
		b.elapsedSeconds++
		b.state.RunTimers(timeAtSecond(b.elapsedSeconds), nil)
		b.state.RunReminders(ReminderDelays{}, timeAtSecond(b.elapsedSeconds))
		b.state.PruneEndedEpisodes(timeAtSecond(b.elapsedSeconds))
		b.logRevisions()
	}
	now := timeAtSecond(b.elapsedSeconds)
	var err error
	switch words[1] {
	case "wait":
	case "ack":
		_, err = b.state.Acknowledge(b.state.ListOpenAlerts()[0].ID, "nurse", now)
	case "pause":
		_, err = b.state.PauseAlert(b.state.ListOpenAlerts()[0].ID, "nurse", now)
	case "away":
		err = b.state.SetAway(time.Minute, "nurse", now)
	default:
		b.observeValue(words[1:], now)
	}
	b.logRevisions()
	saved, _ := json.Marshal(b.state)
	b.state = new(StayAlertState)
	if err != nil || json.Unmarshal(saved, b.state) != nil {
		b.t.Fatalf("%s: %v, leaving %s", line, err, saved)
	}
}

func (b *timelineFixture) observeValue(scriptFields []string, now vitals.Time) {
	o := Observation{DeviceID: "d", MeasuredAt: now, ReceivedAt: now}
	o.Measure = scriptFields[0]
	o.IsNull = scriptFields[1] == "null"
	o.IsDoubtful = scriptFields[1] == "doubtful"
	o.Number, _ = strconv.ParseFloat(scriptFields[1], 64)
	o.ReportingInterval = vitals.BuiltinCatalog.Find(o.Measure).DefaultReportingInterval
	if len(scriptFields) > 2 {
		measured, _ := strconv.Atoi(scriptFields[2])
		o.MeasuredAt = timeAtSecond(measured)
	}
	o.HasNewerValue = o.MeasuredAt < b.latestObservationByMeasure[o.Measure].MeasuredAt
	if !o.HasNewerValue {
		b.latestObservationByMeasure[o.Measure] = o
	}
	b.state.Observe(o, DefaultLimits, now)
	if newest := b.latestObservationByMeasure[o.Measure]; o.HasNewerValue && now < newest.getStaleTime() {
		b.state.Observe(newest, DefaultLimits, now)
	}
}

func (b *timelineFixture) logRevisions() {
	changes, _ := b.state.DrainRevisions()
	for _, a := range changes {
		state := "sounds"
		switch {
		case a.EndedAt != 0:
			state = string(a.EndReason)
		case a.AcknowledgedAt != 0:
			state = "acknowledged"
		case a.EscalatedAt == timeAtSecond(b.elapsedSeconds):
			state = "escalates"
		case a.RecoveredAt != 0:
			state = "latches"
		case a.PausedUntil != 0:
			state = fmt.Sprint("paused until ", a.PausedUntil.Sub(testStartTime).Seconds())
		case a.ConditionEndTime != 0:
			state = fmt.Sprint("from ", a.ConditionStartTime.Sub(testStartTime).Seconds(), " to ", a.ConditionEndTime.Sub(testStartTime).Seconds())
		case a.RaisedAt != timeAtSecond(b.elapsedSeconds):
			state = "goes on"
		}
		b.revisionLog = append(b.revisionLog, fmt.Sprintf("%d %s %s %s", b.elapsedSeconds, a.Priority, a.Message, state))
	}
}

func TestStayAlertState_TimelinesGiveExpectedRevisions(t *testing.T) {
	for name, c := range map[string]struct{ steps, expected string }{
		"a high limit alerts on the first reading": {
			"0 spo2 80", "0 high SpO2 low sounds"},
		"a cuff pressure and a spot check alert on the first reading": {
			"0 systolic 90; 1 temperature 39.1", "0 medium Systolic pressure low sounds; 1 medium Temperature high sounds"},
		"a medium breach waits 15 s for a reading to confirm it": {
			"0 pulse 131; 14 pulse 135; 15 pulse 135", "15 medium Pulse high sounds"},
		"a value in range starts the wait again": {
			"0 pulse 140; 10 pulse 130; 20 pulse 140; 34 pulse 140; 35 pulse 100; 200 wait", ""},
		"an overdue reading confirms it too": {
			"0 pulse 140; 100 wait", "90 medium Pulse high sounds"},
		"an episode is one alert, and ends after 30 s in range": {
			"0 pulse 40; 15 pulse 40; 20 pulse 60; 49 pulse 39; 50 pulse 60; 100 wait",
			"15 medium Pulse low sounds; 80 medium Pulse low resolved"},
		"a high alert stays until it is acknowledged": {
			"0 pulse 160; 1 pulse 80; 60 ack", "0 high Pulse high sounds; 31 high Pulse high latches; 60 high Pulse high resolved"},
		"a latched alert is still the same episode": {
			"0 pulse 160; 1 pulse 80; 40 pulse 165; 41 ack",
			"0 high Pulse high sounds; 31 high Pulse high latches; 40 high Pulse high goes on; 41 high Pulse high acknowledged"},
		"silence never clears an alert": {
			"0 pulse 160; 1 ack; 4000 wait", "0 high Pulse high sounds; 1 high Pulse high acknowledged"},
		"a probe off during recovery does not clear an alert": {
			"0 spo2 70; 1 ack; 2 spo2 95; 10 spo2 null; 100 wait",
			"0 high SpO2 low sounds; 1 high SpO2 low acknowledged; 10 medium SpO2 probe off sounds"},
		"a value that is about to go stale does not clear an alert": {
			"0 spo2 70; 1 ack; 170 spo2 95 2; 300 wait", "0 high SpO2 low sounds; 1 high SpO2 low acknowledged"},
		"worsening sounds through an acknowledgement": {
			"0 systolic 85; 1 ack; 2 systolic 84; 3 systolic 70",
			"0 medium Systolic pressure low sounds; 1 medium Systolic pressure low acknowledged; 3 high Systolic pressure low sounds"},
		"worsening sounds through a pause": {
			"0 systolic 85; 1 pause; 3 systolic 70",
			"0 medium Systolic pressure low sounds; 1 medium Systolic pressure low paused until 121; 3 high Systolic pressure low sounds"},
		"the other side of the range and a rate of 0 each sound again": {
			"0 heart_rate 170; 1 ack; 2 heart_rate 25; 3 ack; 4 heart_rate 0",
			"0 high Heart rate high sounds; 1 high Heart rate high acknowledged; 2 high Heart rate low sounds; " +
				"3 high Heart rate low acknowledged; 4 high Check patient sounds"},
		"a return to the high limit sounds again": {
			"0 spo2 78; 1 ack; 10 spo2 88; 11 spo2 79; 41 spo2 88; 50 spo2 79",
			"0 high SpO2 low sounds; 1 high SpO2 low acknowledged; 41 medium SpO2 low acknowledged; 50 high SpO2 low sounds"},
		"an alert that has stepped down ends as it was at its worst": {
			"0 pulse 0; 1 ack; 40 pulse 25; 80 pulse 38; 81 pulse 70; 200 wait",
			"0 high Check patient sounds; 1 high Check patient acknowledged; 40 high Pulse low acknowledged; " +
				"80 medium Pulse low acknowledged; 111 high Check patient resolved"},
		"a second fall to 0 sounds again": {
			"0 pulse 0; 1 ack; 5 pulse 25; 10 pulse 0; 20 pulse 25; 40 pulse 25; 41 pulse 38; 50 pulse 0",
			"0 high Check patient sounds; 1 high Check patient acknowledged; 40 high Pulse low acknowledged; 50 high Check patient sounds"},
		"a relapse after a recovery within a backlog sounds again": {
			"0 pulse 20; 1 ack; 900 pulse 80 60; 900 pulse 80 120; 900 pulse 20",
			"0 high Pulse low sounds; 1 high Pulse low acknowledged; 900 high Pulse low resolved; 900 high Pulse low sounds"},
		"a relapse after a brief recovery within a backlog does not sound again": {
			"0 pulse 20; 1 ack; 900 pulse 80 60; 900 pulse 20 70; 900 pulse 20",
			"0 high Pulse low sounds; 1 high Pulse low acknowledged; 900 low Earlier: Pulse low from 70 to 70"},
		"an acknowledged late breach hides nothing worse within its period": {
			"500 pulse 140 10; 500 pulse 140 30; 501 ack; 502 pulse 0 20",
			"500 low Earlier: Pulse high from 10 to 10; 500 low Earlier: Pulse high from 10 to 30; 501 low Earlier: Pulse high resolved; " +
				"502 low Earlier: Check patient from 20 to 20"},
		"unacknowledged, high escalates after 2 minutes and medium after 10": {
			"0 temperature 35; 0 spo2 60; 700 wait",
			"0 medium Temperature low sounds; 0 high SpO2 low sounds; 120 high SpO2 low escalates; 600 medium Temperature low escalates"},
		"late breaches give one low alert": {
			"500 pulse 20 10; 500 pulse 80 20; 501 spo2 85 30; 502 ack; 503 pulse 20 10",
			"500 low Earlier: Pulse low from 10 to 10; 501 low Earlier: Pulse low from 10 to 30; 502 low Earlier: Pulse low resolved"},
		"a late null or normal value changes nothing": {
			"0 pulse 20; 1 ack; 500 pulse 80 10; 500 spo2 null 10; 600 wait", "0 high Pulse low sounds; 1 high Pulse low acknowledged"},
		"an out-of-order high breach alerts, and a medium one does not": {
			"50 pulse 80; 50 spo2 97; 51 pulse 20 10; 51 spo2 85 10; 150 wait", "51 high Pulse low sounds; 81 high Pulse low latches"},
		"an out-of-order spot check is only a late breach": {
			"50 temperature 37; 51 temperature 40 10", "51 low Earlier: Temperature high from 10 to 10"},
		"a reading that is sent again raises nothing": {
			"0 pulse 20; 1 ack; 2 pulse 80; 60 pulse 20 0; 600 pulse 20 0",
			"0 high Pulse low sounds; 1 high Pulse low acknowledged; 32 high Pulse low resolved"},
		"a flapping probe is one alert": {
			"0 spo2 null; 5 spo2 97; 10 spo2 null; 15 spo2 97; 60 wait", "0 medium SpO2 probe off sounds; 45 medium SpO2 probe off resolved"},
		"a doubtful value is never a vital sign": {
			"0 heart_rate doubtful", "0 low Heart rate doubtful sounds"},
		"away holds back technical alerts alone, for a time": {
			"0 spo2 null; 1 away; 2 spo2 null; 3 pulse 20; 61 spo2 null",
			"0 medium SpO2 probe off sounds; 1 medium SpO2 probe off away; 3 high Pulse low sounds; 61 medium SpO2 probe off sounds"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newTimelineFixture(t)
			for line := range strings.SplitSeq(c.steps, ";") {
				b.runScriptStep(line)
			}
			if got := strings.Join(b.revisionLog, "; "); got != c.expected {
				t.Errorf("\n got %s\nexpected %s", got, c.expected)
			}
		})
	}
}

func TestObserve_HighBreachLeavesOneHighAlertUntilAcknowledged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, hasUnacknowledgedHigh := newTimelineFixture(t), false
		for range 40 {
			at := b.elapsedSeconds + rapid.IntRange(1, 50).Draw(t, "wait")
			action := rapid.SampledFrom([]string{"0", "25", "38", "80", "140", "170", "null", "ack"}).Draw(t, "action")
			b.runScriptStep(fmt.Sprint(at, " wait"))
			switch {
			case action != "ack":
				b.runScriptStep(fmt.Sprint(at, " pulse ", action))
			case len(b.state.ListOpenAlerts()) > 0:
				b.runScriptStep(fmt.Sprint(at, " ack"))
				hasUnacknowledgedHigh = false
			}
			open := slices.DeleteFunc(b.state.ListOpenAlerts(), func(a Alert) bool { return a.Condition != Breach })
			high := len(open) == 1 && open[0].Priority == PriorityHigh
			if len(open) > 1 || !high && (hasUnacknowledgedHigh || action == "0" || action == "25" || action == "170") {
				t.Fatalf("open: %+v\nafter %q", open, b.revisionLog)
			}
			hasUnacknowledgedHigh = high && open[0].AcknowledgedAt == 0
		}
	})
}

func TestClockLagDetector_DistinguishesSlowClockFromBacklog(t *testing.T) {
	for name, c := range map[string]struct {
		readings [][2]int // measured, received
		expected []time.Duration
	}{
		"slow, then set right":    {[][2]int{{0, 300}, {30, 331}, {60, 360}, {390, 390}}, []time.Duration{0, 0, 300, 0}},
		"slow, sending in bursts": {[][2]int{{0, 300}, {5, 300}, {10, 310}, {15, 310}, {20, 320}}, []time.Duration{0, 0, 0, 0, 300}},
		"a minute slow":           {[][2]int{{0, 60}, {30, 90}, {60, 120}}, []time.Duration{0, 0, 0}},
		"a backlog catching up":   {[][2]int{{0, 300}, {30, 301}, {60, 302}, {90, 303}}, []time.Duration{0, 0, 0, 0}},
		"one reading, resent":     {[][2]int{{0, 300}, {0, 330}, {0, 360}, {0, 390}}, []time.Duration{0, 0, 0, 0}},
	} {
		var clock ClockLagDetector
		for i, r := range c.readings {
			if lag := clock.UpdateLag(timeAtSecond(r[0]), timeAtSecond(r[1])); lag != c.expected[i]*time.Second {
				t.Errorf("%s: reading %d gave %v", name, i, lag)
			}
		}
	}
}
