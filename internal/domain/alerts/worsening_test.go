package alerts

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/vitals"
)

// runTimelineScript runs the semicolon-separated steps on a new timelineFixture, and returns it.
func runTimelineScript(t *testing.T, steps string) *timelineFixture {
	t.Helper()
	b := newTimelineFixture(t)
	for line := range strings.SplitSeq(steps, ";") {
		b.runScriptStep(line)
	}
	return b
}

func TestObserve_WorseningByStepCancelsAcknowledgement(t *testing.T) {
	for _, c := range []struct{ measure, acknowledged, short, step string }{
		{"heart_rate", "165", "184", "185"},
		{"pulse", "30", "21", "20"},
		{"spo2", "79", "75", "74"},
		{"spo2", "91", "87", "86"},
		{"respiratory_rate", "26", "30", "31"},
		{"systolic", "90", "76", "75"},
		{"mean_pressure", "49", "40", "39"},
		{"temperature", "39.3", "40.2", "40.3"},
		{"glucose", "53", "39", "38"},
	} {
		b := runTimelineScript(t, "0 "+c.measure+" "+c.acknowledged+"; 15 "+c.measure+" "+c.acknowledged+"; 16 ack; 17 "+c.measure+" "+c.short)
		if b.state.ListOpenAlerts()[0].AcknowledgedAt == 0 {
			t.Errorf("%+v: sounded short of the step", c)
		}
		b.runScriptStep("18 " + c.measure + " " + c.step)
		if open := b.state.ListOpenAlerts(); len(open) != 1 || open[0].AcknowledgedAt != 0 || open[0].RaisedAt != timeAtSecond(18) {
			t.Errorf("%+v: did not sound at the step: %q", c, b.revisionLog)
		}
	}
}

func TestStayAlertState_WorseningAndRemindersGiveExpectedRevisions(t *testing.T) {
	const acknowledged = "0 high SpO2 low sounds; 1 high SpO2 low acknowledged"
	for name, c := range map[string]struct{ steps, expected string }{
		"the step counts from the value at the acknowledgement": {
			"0 pulse 165; 1 pulse 180; 2 ack; 3 pulse 199; 4 pulse 200",
			"0 high Pulse high sounds; 2 high Pulse high acknowledged; 4 high Pulse high sounds"},
		"worsening ends a pause and does not delay escalation": {
			"0 spo2 79; 1 pause; 60 spo2 60; 120 wait",
			"0 high SpO2 low sounds; 1 high SpO2 low paused until 121; 60 high SpO2 low goes on; 120 high SpO2 low escalates"},
		"a high breach that lasts reminds after 3 minutes": {
			"0 spo2 79; 1 ack; 170 spo2 79; 190 wait", acknowledged + "; 181 high SpO2 low sounds"},
		"a medium one reminds after 30 minutes": {
			"0 systolic 85; 1 ack; 900 systolic 85; 1810 wait",
			"0 medium Systolic pressure low sounds; 1 medium Systolic pressure low acknowledged; 1801 medium Systolic pressure low sounds"},
		"no reminder for a value back in range": {
			"0 spo2 79; 1 ack; 160 spo2 79; 170 spo2 97; 190 wait", acknowledged},
		"no reminder once the probe is off": {
			"0 spo2 79; 1 ack; 160 spo2 79; 170 spo2 null; 190 wait", acknowledged + "; 170 medium SpO2 probe off sounds"},
		"no reminder for a stale value": {
			"0 spo2 88; 15 spo2 88; 16 ack; 20 spo2 88; 1900 wait", "15 medium SpO2 low sounds; 16 medium SpO2 low acknowledged"},
		"a spot check reminds only through a new reading": {
			"0 glucose 50; 1 ack; 60 glucose 50; 600 glucose 50; 605 wait",
			"0 high Glucose low sounds; 1 high Glucose low acknowledged; 600 high Glucose low sounds"},
		"a limit is compared with the displayed value": {
			"0 temperature 39.04; 1 temperature 39.09999847", "1 medium Temperature high sounds"},
		"one rate ends the other's acknowledged alert once that is stale": {
			"0 pulse 170; 1 ack; 100 heart_rate 72; 180 heart_rate 72; 220 wait",
			"0 high Pulse high sounds; 1 high Pulse high acknowledged; 210 high Pulse high resolved"},
		"one rate does not end the other's unacknowledged alert": {
			"0 pulse 170; 180 heart_rate 72; 220 wait", "0 high Pulse high sounds; 120 high Pulse high escalates"},
	} {
		if actual := strings.Join(runTimelineScript(t, c.steps).revisionLog, "; "); actual != c.expected {
			t.Errorf("%s:\n  actual %s\nexpected %s", name, actual, c.expected)
		}
	}
}

func TestStayAlertState_EndedAlertHasWorstValue(t *testing.T) {
	for steps, expected := range map[string]float64{
		"0 pulse 165; 1 pulse 175; 2 pulse 168; 3 ack; 4 pulse 80; 40 wait":               175,
		"0 spo2 79; 1 ack; 2 spo2 40; 3 ack; 170 spo2 78; 190 ack; 191 spo2 97; 230 wait": 40,
		"0 pulse 165; 9 pulse 165; 10 ack; 11 pulse 240 5; 12 ack; 13 pulse 80; 50 wait":  240,
		"0 spo2 84; 15 spo2 90; 16 spo2 97; 50 wait":                                      84,
		"0 pulse 0; 1 ack; 40 pulse 28; 41 pulse 15; 42 ack; 43 pulse 70; 80 wait":        0,
	} {
		if e := runTimelineScript(t, steps).state.Episodes[0]; e.EndedAt == 0 || *e.Value != expected {
			t.Errorf("%s: ended at %v with %v, expected %v", steps, e.EndedAt, *e.Value, expected)
		}
	}
}

func TestStayAlertState_AcknowledgedEpisodeWithNoBaselineWorsens(t *testing.T) {
	b := runTimelineScript(t, "0 spo2 79; 1 ack")
	saved, _ := json.Marshal(b.state)
	withoutBaseline := strings.Replace(string(saved), `,"baseline":79`, "", 1) // as release 1.0 saves it
	b.state = new(StayAlertState)
	if err := json.Unmarshal([]byte(withoutBaseline), b.state); err != nil || b.state.Episodes[0].WorseningBaseline != nil {
		t.Fatalf("%v in %s", err, withoutBaseline)
	}
	b.runScriptStep("2 spo2 74")
	if b.state.ListOpenAlerts()[0].AcknowledgedAt != 0 {
		t.Errorf("did not sound again: %q", b.revisionLog)
	}
}

func TestClassifyValue_AppliesDefaultAndPregnancyLimits(t *testing.T) {
	pregnant := DefaultLimits.withPregnancyLimits()
	stricterWard := DefaultLimits.WithOverrides(Limits{vitals.Systolic: {MediumPriority: Thresholds{UpperLimit: new(140.0)}}}).withPregnancyLimits()
	for _, c := range []struct {
		limits   Limits
		measure  string
		expected map[float64]Priority
	}{
		{DefaultLimits, vitals.MeanPressure, map[float64]Priority{60: "", 59: PriorityMedium, 50: PriorityMedium, 49: PriorityHigh}},
		{DefaultLimits, vitals.Glucose, map[float64]Priority{70: "", 69.4: PriorityMedium, 54: PriorityMedium, 53: PriorityHigh, 399: "", 400: PriorityMedium}},
		{DefaultLimits, vitals.Temperature, map[float64]Priority{39.06: PriorityMedium, 35.04: PriorityMedium, 35.06: ""}},
		{DefaultLimits, vitals.Diastolic, map[float64]Priority{120: ""}},
		{pregnant, vitals.Systolic, map[float64]Priority{149: "", 150: PriorityMedium, 160: PriorityHigh, 90: PriorityMedium, 70: PriorityHigh}},
		{pregnant, vitals.Diastolic, map[float64]Priority{99: "", 100: PriorityMedium, 110: PriorityHigh}},
		{stricterWard, vitals.Systolic, map[float64]Priority{140: PriorityMedium, 160: PriorityHigh}},
		// 35.0556 °C is a limit entered as 95.1 °F. A reading of 95.1 °F (35.06 °C) must breach
		// it despite rounding.
		{Limits{vitals.Temperature: {MediumPriority: Thresholds{LowerLimit: new(35.0556)}}}, vitals.Temperature, map[float64]Priority{35.06: PriorityMedium}},
	} {
		for number, expected := range c.expected {
			if actual := c.limits.classifyValue(c.measure, number).Priority; actual != expected {
				t.Errorf("%s %v is %q, expected %q", c.measure, number, actual, expected)
			}
		}
	}
}
