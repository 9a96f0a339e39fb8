package alerts

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// scoreFixture drives a StayAlertState with a bedside monitor's readings, once a second.
type scoreFixture struct {
	t                *testing.T
	state            *StayAlertState
	now              vitals.Time
	patient          scores.Patient
	raisedPriorities map[string]Priority // by alert id and RaisedAt
	lastRevision     Alert
}

func newScoreFixture(t *testing.T) *scoreFixture {
	return &scoreFixture{
		t: t, state: &StayAlertState{DeviceLinks: []vitals.DevicePeriod{{Device: "d", From: 1}}}, now: vitals.FromTime(time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)),
		patient: scores.Patient{Selection: scores.Selection{Table: scores.NEWS2, AgeYears: 77}}, raisedPriorities: map[string]Priority{},
	}
}

// sendReadingsWithNEWS2Total sends one reading a second for duration, with values whose NEWS2 score
// is total (0 to 12).
func (f *scoreFixture) sendReadingsWithNEWS2Total(total int, duration time.Duration) {
	parameters := []scores.Parameter{scores.ParameterSpO2, scores.ParameterPulse, scores.ParameterSystolic, scores.ParameterTemperature}
	valuesByPoints := [][4]float64{{98, 95, 93, 90}, {70, 100, 120, 140}, {120, 105, 95, 85}, {37, 38.5, 39.5, 34}}
	for range duration / time.Second {
		f.patient.Inputs = nil
		for i, parameter := range parameters {
			f.patient.Inputs = append(f.patient.Inputs, scores.Input{
				Parameter: parameter, Measure: string(parameter), Device: "d", MeasuredAt: f.now, StaleAt: f.now.Add(3 * time.Second),
				Value: valuesByPoints[i][max(0, min(3, total-3*i))],
			})
		}
		f.advanceTime(time.Second)
	}
}

func (f *scoreFixture) advanceTime(duration time.Duration) {
	for range duration / time.Second {
		f.state.ObserveScore(f.patient, f.now)
		f.now = f.now.Add(time.Second)
		changes, dirty := f.state.DrainRevisions()
		for _, a := range changes {
			if key := fmt.Sprint(a.ID, a.RaisedAt); f.raisedPriorities[key] == "" {
				f.raisedPriorities[key] = a.Priority
			}
			f.lastRevision = a
		}
		if dirty { // round-trip through JSON, as a takeover does
			restored := &StayAlertState{}
			must.PanicOnError(json.Unmarshal(must.Get(json.Marshal(f.state)), restored))
			f.state = restored
		}
	}
}

func (f *scoreFixture) acknowledgeLastAlert() {
	must.Get(f.state.Acknowledge(f.lastRevision.ID, "nurse", f.now))
}

// assertSoundCountAndOpenAlerts fails the test unless alerts have been raised soundCount times in
// total, and the open alerts have the priorities in open.
func (f *scoreFixture) assertSoundCountAndOpenAlerts(soundCount int, open ...Priority) {
	f.t.Helper()
	var actual []Priority
	for _, a := range f.state.ListOpenAlerts() {
		actual = append(actual, a.Priority)
	}
	if len(f.raisedPriorities) != soundCount || !slices.Equal(actual, open) {
		f.t.Fatalf("sounded %d times with %v open, expected %d times with %v", len(f.raisedPriorities), actual, soundCount, open)
	}
}

func TestObserveScore_AlertsOnceForEachRiseThatLastsAMinute(t *testing.T) {
	f := newScoreFixture(t)
	f.sendReadingsWithNEWS2Total(9, 59*time.Second)
	f.sendReadingsWithNEWS2Total(4, time.Hour)
	f.assertSoundCountAndOpenAlerts(0)
	f.sendReadingsWithNEWS2Total(5, 61*time.Second)
	f.assertSoundCountAndOpenAlerts(1, PriorityMedium)
	f.acknowledgeLastAlert()
	f.sendReadingsWithNEWS2Total(6, 2*time.Hour)
	f.assertSoundCountAndOpenAlerts(1, PriorityMedium)
	f.sendReadingsWithNEWS2Total(7, 61*time.Second)
	f.assertSoundCountAndOpenAlerts(2, PriorityHigh)
	f.acknowledgeLastAlert()
	f.sendReadingsWithNEWS2Total(9, time.Minute)
	f.sendReadingsWithNEWS2Total(6, 31*time.Minute)
	f.assertSoundCountAndOpenAlerts(2, PriorityMedium)
	f.sendReadingsWithNEWS2Total(4, 31*time.Minute)
	f.assertSoundCountAndOpenAlerts(2)
	if f.lastRevision.Priority != PriorityHigh || *f.lastRevision.Value != 9 || f.lastRevision.EndReason != EndReasonResolved {
		t.Errorf("the history keeps %+v, expected the alert at its worst", f.lastRevision)
	}
	f.sendReadingsWithNEWS2Total(8, 61*time.Second)
	f.assertSoundCountAndOpenAlerts(3, PriorityHigh)
}

func TestObserveScore_TotalOscillatingAtThresholdSoundsOnce(t *testing.T) {
	for priority, threshold := range map[Priority]int{PriorityMedium: 5, PriorityHigh: 7} {
		f := newScoreFixture(t)
		f.sendReadingsWithNEWS2Total(threshold, 2*time.Minute)
		f.acknowledgeLastAlert()
		for range 12 {
			f.sendReadingsWithNEWS2Total(threshold-2, 25*time.Minute)
			f.sendReadingsWithNEWS2Total(threshold, 2*time.Minute)
		}
		f.assertSoundCountAndOpenAlerts(1, priority)
	}
}

func TestObserveScore_RiseAfterRecoverySoundsAgain(t *testing.T) {
	f := newScoreFixture(t)
	f.sendReadingsWithNEWS2Total(7, 2*time.Minute)
	f.acknowledgeLastAlert()
	f.sendReadingsWithNEWS2Total(4, 6*time.Minute)
	f.assertSoundCountAndOpenAlerts(1, PriorityMedium)
	f.sendReadingsWithNEWS2Total(7, 2*time.Minute)
	f.assertSoundCountAndOpenAlerts(2, PriorityHigh)
	f.acknowledgeLastAlert()
	f.sendReadingsWithNEWS2Total(2, 6*time.Minute)
	f.assertSoundCountAndOpenAlerts(2)
	f.sendReadingsWithNEWS2Total(5, 2*time.Minute)
	f.assertSoundCountAndOpenAlerts(3, PriorityMedium)
}

func TestObserveScore_HighAlertStaysUntilAcknowledged(t *testing.T) {
	f := newScoreFixture(t)
	f.sendReadingsWithNEWS2Total(7, 2*time.Minute)
	f.sendReadingsWithNEWS2Total(0, time.Hour)
	f.assertSoundCountAndOpenAlerts(1, PriorityHigh)
	f.acknowledgeLastAlert()
	f.assertSoundCountAndOpenAlerts(1)
}

func TestObserveScore_LosingDataNeitherCancelsARiseNorEndsAnAlert(t *testing.T) {
	f := newScoreFixture(t)
	f.sendReadingsWithNEWS2Total(6, 10*time.Second)
	f.advanceTime(time.Minute)
	f.assertSoundCountAndOpenAlerts(1, PriorityMedium)
	f.acknowledgeLastAlert()
	f.advanceTime(2 * time.Hour)
	f.assertSoundCountAndOpenAlerts(1, PriorityMedium)
}

func TestObserveScore_HighAlertSoundsAgainAfterRiseByStep(t *testing.T) {
	f := newScoreFixture(t)
	f.sendReadingsWithNEWS2Total(7, 2*time.Minute)
	f.sendReadingsWithNEWS2Total(12, 10*time.Second) // a spike does not raise the baseline
	f.sendReadingsWithNEWS2Total(7, time.Second)
	f.acknowledgeLastAlert()
	f.sendReadingsWithNEWS2Total(9, time.Hour)
	f.sendReadingsWithNEWS2Total(12, 59*time.Second)
	f.sendReadingsWithNEWS2Total(9, time.Second)
	f.assertSoundCountAndOpenAlerts(1, PriorityHigh)
	f.sendReadingsWithNEWS2Total(10, 61*time.Second)
	f.assertSoundCountAndOpenAlerts(2, PriorityHigh)
	if f.lastRevision.AcknowledgedAt != 0 || *f.lastRevision.Value != 12 {
		t.Errorf("the alert is %+v, expected it unacknowledged with its highest total", f.lastRevision)
	}
	f.acknowledgeLastAlert()
	f.sendReadingsWithNEWS2Total(12, time.Hour)
	f.assertSoundCountAndOpenAlerts(2, PriorityHigh)
	f.sendReadingsWithNEWS2Total(7, 6*time.Minute)
	f.sendReadingsWithNEWS2Total(12, 61*time.Second)
	f.assertSoundCountAndOpenAlerts(3, PriorityHigh)
}

func TestObserveScore_RiseByStepEndsPauseAndKeepsEscalationTime(t *testing.T) {
	f := newScoreFixture(t)
	f.sendReadingsWithNEWS2Total(7, 61*time.Second)
	must.Get(f.state.PauseAlert(f.lastRevision.ID, "nurse", f.now))
	f.sendReadingsWithNEWS2Total(12, 61*time.Second)
	f.assertSoundCountAndOpenAlerts(1, PriorityHigh)
	if f.lastRevision.PausedUntil != 0 {
		t.Errorf("the alert is %+v, expected no pause", f.lastRevision)
	}
}

// recordChildFindings makes the patient a child of 3 whose only inputs are findings, observed now,
// and then advances time by 61 seconds.
func (f *scoreFixture) recordChildFindings(findings map[scores.Parameter]string) {
	f.patient = scores.Patient{Selection: scores.Selection{Table: scores.PEWS, AgeYears: 3}}
	for parameter, category := range findings {
		f.patient.Inputs = append(f.patient.Inputs, scores.Input{Parameter: parameter, Category: category, MeasuredAt: f.now, StaleAt: vitals.Forever})
	}
	f.advanceTime(61 * time.Second)
}

func TestObserveScore_EachHigherPEWSTriggerSoundsAgain(t *testing.T) {
	f := newScoreFixture(t)
	for i, c := range []struct {
		sepsis, consciousness, message string
		priority                       Priority
	}{
		{"suspected", "alert", "PEWS medium risk", PriorityMedium},
		{"suspected", "voice", "PEWS high risk", PriorityHigh},
		{"suspected", "pain", "PEWS emergency", PriorityHigh},
	} {
		f.recordChildFindings(map[scores.Parameter]string{scores.ParameterSepsis: c.sepsis, scores.ParameterConsciousness: c.consciousness})
		f.assertSoundCountAndOpenAlerts(i+1, c.priority)
		if a := f.lastRevision; a.Message != c.message || a.Params.ScoreName != "PEWS" || *a.Value != 0 || a.BreachedLimit != nil {
			t.Errorf("got %+v, expected %q with a total of 0 and no limit", a, c.message)
		}
		f.acknowledgeLastAlert()
	}
	f.advanceTime(time.Hour) // the findings expire
	f.assertSoundCountAndOpenAlerts(3, PriorityHigh)
	f.recordChildFindings(map[scores.Parameter]string{scores.ParameterSepsis: "none", scores.ParameterConsciousness: "alert"})
	f.advanceTime(5 * time.Minute)
	f.assertSoundCountAndOpenAlerts(3)
}

func TestObserveScore_PEWSTotalSoundsAgainAtEmergency(t *testing.T) {
	f := newScoreFixture(t)
	f.patient.Selection = scores.Selection{Table: scores.PEWS, AgeYears: 3}
	// Each of the first three inputs scores 4, and the fourth scores 1.
	for i, in := range []scores.Input{{Parameter: "pulse", Value: 170}, {Parameter: "respiratory_rate", Value: 60}, {Parameter: "systolic", Value: 49}, {Parameter: "spo2", Value: 94}} {
		in.MeasuredAt = f.now
		in.StaleAt = vitals.Forever
		f.patient.Inputs = append(f.patient.Inputs, in)
		f.advanceTime(61 * time.Second)
		f.assertSoundCountAndOpenAlerts(i, [][]Priority{nil, {PriorityMedium}, {PriorityHigh}, {PriorityHigh}}[i]...)
		if i > 0 {
			f.acknowledgeLastAlert()
		}
	}
	if a := f.lastRevision; a.Code != "score_emergency" || *a.Value != 13 || *a.BreachedLimit != 13 {
		t.Errorf("got %+v, expected an emergency at 13", a)
	}
}

func TestObserveScore_NewTableIsNotSilencedByOldAcknowledgement(t *testing.T) {
	f := newScoreFixture(t)
	f.sendReadingsWithNEWS2Total(5, 61*time.Second)
	f.acknowledgeLastAlert()
	f.recordChildFindings(map[scores.Parameter]string{scores.ParameterSepsis: "suspected"})
	f.assertSoundCountAndOpenAlerts(2, PriorityMedium)
}
