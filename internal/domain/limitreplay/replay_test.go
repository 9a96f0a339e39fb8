package limitreplay

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var (
	startTime = vitals.FromTime(time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC))
	firstDay  = vitals.Span{From: startTime, To: startTime.Add(24 * time.Hour)}
)

type fixture struct {
	Service
	t testing.TB
}

func newFixture(t testing.TB, db store.Store) fixture {
	f := fixture{t: t, Service: Service{
		Wards: ward.NewService(db), Alerts: alerts.NewService(db), History: history.New(db),
		GetReportingInterval: func(_, measure string) time.Duration {
			return vitals.BuiltinCatalog.FindOrDefault(measure).DefaultReportingInterval
		},
	}}
	for _, id := range []string{"icu", "surgery"} {
		must.Get(f.Wards.AddWard(t.Context(), ward.Ward{ID: id, Name: id}))
	}
	return f
}

// admitPatient admits a patient to bed a day before startTime, and links the device of the same name.
func (f fixture) admitPatient(bed, birthDate string) ward.Patient {
	admittedAt := startTime.Add(-24 * time.Hour)
	p := must.Get(f.Wards.RegisterPatient(f.t.Context(), ward.Demographics{MRN: bed, BirthDate: birthDate}, ward.Location{WardID: "icu", Bed: bed}, admittedAt))
	must.Get(f.Wards.LinkDevice(f.t.Context(), p.ID, bed, vitals.Span{From: admittedAt, To: vitals.Forever}))
	return p
}

// storeEpisode stores heartRate for length, from offset after startTime, and then a normal rate for
// two minutes.
func (f fixture) storeEpisode(deviceID string, offset, length time.Duration, heartRate float64) {
	var readings []vitals.Reading
	for elapsed := time.Duration(0); elapsed <= length+2*time.Minute; elapsed += 5 * time.Second {
		if elapsed > length {
			heartRate = 100
		}
		at := startTime.Add(offset + elapsed)
		readings = append(readings, vitals.Reading{Device: deviceID, Time: at, ReceivedAt: at, Values: []vitals.Value{{Measure: vitals.HeartRate, Number: heartRate}}})
	}
	must.NoError(f.t, f.History.Append(f.t.Context(), readings))
}

func parseSetting(text string) alerts.Setting {
	setting := alerts.Setting{WardID: "icu"}
	must.PanicOnError(json.Unmarshal([]byte(text), &setting))
	return setting
}

func (f fixture) runReplay(proposedJSON string) Result {
	replay := must.Get(f.PlanReplay(f.t.Context(), parseSetting(proposedJSON), firstDay))
	result := must.Get(replay.Run(f.t.Context()))
	must.Equal(f.t, replay.GetProgress(), 1)
	return result
}

func TestRun_ListsMissedAndDowngradedEpisodes(t *testing.T) {
	f := newFixture(t, storetest.OpenSQLite(t))
	f.admitPatient("1", "")
	f.storeEpisode("1", -time.Minute, 5*time.Minute, 135) // began before the period
	f.storeEpisode("1", time.Hour, 10*time.Second, 135)   // too short to alert
	f.storeEpisode("1", 2*time.Hour, time.Minute, 135)
	f.storeEpisode("1", 3*time.Hour, time.Minute, 145)
	f.storeEpisode("1", 4*time.Hour, time.Minute, 165)

	result := f.runReplay(`{"limits":{"heart_rate":{"medium":{"above":140},"high":{"above":170}}}}`)
	must.Equal(t, result.Current, Totals{AlertCount: 3, HighPriorityCount: 1, SoundingCount: 3})
	must.Equal(t, result.Proposed, Totals{AlertCount: 2, SoundingCount: 2})
	must.Equal(t, []int{result.MissedCount, result.DowngradedCount}, []int{1, 1})
	var episodes []string
	for _, e := range result.Episodes {
		episodes = append(episodes, fmt.Sprintf("bed %s %v %v %v %s>%s", e.Bed, e.From.Sub(startTime), e.To.Sub(e.From), e.WorstValue, e.Priority, e.ProposedPriority))
	}
	must.Equal(t, episodes, []string{"bed 1 4h0m0s 1m0s 165 high>medium", "bed 1 2h0m0s 1m0s 135 medium>"})
	must.Equal(t, len(must.Get(f.Alerts.LoadWardPolicy(t.Context(), "icu")).LimitOverrides), 0)
}

func TestRun_KeepsValuesOfEachHour(t *testing.T) {
	f := newFixture(t, storetest.OpenSQLite(t))
	f.admitPatient("1", "")
	for hour := range 3 {
		f.storeEpisode("1", time.Duration(hour+1)*time.Hour, time.Minute, float64(135+hour))
	}
	var worstValues []float64
	for _, e := range f.runReplay(`{"limits":{"heart_rate":{"medium":{"above":150}}}}`).Episodes {
		worstValues = append(worstValues, e.WorstValue)
	}
	must.Equal(t, worstValues, []float64{135, 136, 137})
}

func TestRun_ReminderDelayChangesSoundings(t *testing.T) {
	f := newFixture(t, storetest.OpenSQLite(t))
	f.admitPatient("1", "")
	f.storeEpisode("1", time.Hour, 21*time.Minute, 165)
	result := f.runReplay(`{"reminders":{"high_minutes":9}}`)
	// Each sounding is acknowledged after a minute.
	must.Equal(t, []int{result.Current.SoundingCount, result.Proposed.SoundingCount, result.MissedCount}, []int{6, 3, 0})
}

func TestRun_MediumDelayNeverDelaysHighAlerts(t *testing.T) {
	f := newFixture(t, storetest.OpenSQLite(t))
	f.admitPatient("1", "")
	f.storeEpisode("1", time.Hour, 10*time.Second, 135)
	f.storeEpisode("1", 2*time.Hour, 55*time.Second, 135)
	f.storeEpisode("1", 3*time.Hour, time.Minute, 135)
	f.storeEpisode("1", 4*time.Hour, 0, 165)

	longest := f.runReplay(`{"medium_delay_seconds":60}`)
	must.Equal(t, longest.Current, Totals{AlertCount: 3, HighPriorityCount: 1, SoundingCount: 3})
	must.Equal(t, longest.Proposed, Totals{AlertCount: 2, HighPriorityCount: 1, SoundingCount: 2})
	must.Equal(t, longest.MissedCount, 1)
	must.Equal(t, longest.Episodes[0].From, startTime.Add(2*time.Hour))

	must.Get(f.Alerts.SetWardSetting(t.Context(), parseSetting(`{"medium_delay_seconds":5}`)))
	withDefault := f.runReplay(`{}`)
	must.Equal(t, []int{withDefault.Current.AlertCount, withDefault.Proposed.AlertCount}, []int{4, 3})
}

func TestRun_AppliesAgeStayLimitsAndTransfers(t *testing.T) {
	f := newFixture(t, storetest.OpenSQLite(t))
	f.admitPatient("infant", "2026-01-01")
	must.Get(f.Alerts.SetStaySetting(t.Context(), f.admitPatient("own", ""), parseSetting(`{"limits":{"heart_rate":{"medium":{"above":150}}}}`)))
	must.Get(f.Wards.Transfer(t.Context(), f.admitPatient("moved", "").ID, ward.Location{WardID: "surgery", Bed: "1"}, startTime.Add(12*time.Hour)))
	for _, deviceID := range []string{"infant", "own", "moved"} {
		f.storeEpisode(deviceID, time.Hour, time.Minute, 145)
		f.storeEpisode(deviceID, 13*time.Hour, time.Minute, 145)
	}
	result := f.runReplay(`{"age_limits":{"under_1":{"heart_rate":{"medium":{"above":140}}}}}`)
	must.Equal(t, []int{result.Current.AlertCount, result.Proposed.AlertCount}, []int{1, 3})
	must.Equal(t, result.BedDays, 2.5)
}

func TestRun_StopsWhenCancelled(t *testing.T) {
	f := newFixture(t, storetest.OpenSQLite(t))
	f.admitPatient("1", "")
	f.storeEpisode("1", 0, 12*time.Hour, 135)
	ctx, cancel := context.WithCancel(t.Context())
	f.GetReportingInterval = func(string, string) time.Duration { // called at the first reading
		cancel()
		return time.Minute
	}
	replay := must.Get(f.PlanReplay(ctx, parseSetting(`{}`), firstDay))
	_, err := replay.Run(ctx)
	must.ErrorIs(t, err, context.Canceled)
	if progress := replay.GetProgress(); progress <= 0 || progress > 0.25 {
		t.Errorf("the replay stopped at progress %v, expected it to stop after its first batch", progress)
	}
}

func TestPlanReplay_RejectsInvalidLimitsAndLargePeriods(t *testing.T) {
	f := newFixture(t, storetest.OpenSQLite(t))
	_, err := f.PlanReplay(t.Context(), parseSetting(`{"limits":{"spo2":{"medium":{"below":70}}}}`), firstDay)
	must.Equal(t, apperr.Invalid.Is(err), true)
	month := vitals.Span{From: startTime, To: startTime.Add(maxPeriodDays * 24 * time.Hour)}
	_, err = f.PlanReplay(t.Context(), parseSetting(`{}`), vitals.Span{From: month.From, To: month.To + 1})
	must.ErrorContains(t, err, "31 days")
	for bed := range maxBedDays/maxPeriodDays + 1 {
		must.Get(f.Wards.RegisterPatient(t.Context(), ward.Demographics{MRN: fmt.Sprint(bed)}, ward.Location{WardID: "icu"}, startTime))
	}
	_, err = f.PlanReplay(t.Context(), parseSetting(`{}`), month)
	must.ErrorContains(t, err, "5000 bed-days")
}
