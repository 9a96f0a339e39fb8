package simulator

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/fakehub"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var fixedReadingsEndTime = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

// startSimulator runs sources as the devices bed0, bed1 and so on. stop cancels the run and waits
// for it to return.
func startSimulator(t testing.TB, hub *fakehub.Hub, cfg Config, sources ...ReadingSource) (s *Simulator, stop func()) {
	cfg.HubMQTTAddr = hub.Addr
	cfg.Logger = slog.New(slog.DiscardHandler)
	s, err := New(cfg)
	must.NoError(t, err)
	var beds []Bed
	for i, source := range sources {
		id := fmt.Sprint("bed", i)
		cert, key, ca := hub.CA.IssueCertificatePEM(id)
		credentials, err := device.NewCredentials(id, cert, key, ca)
		must.NoError(t, err)
		beds = append(beds, Bed{Credentials: credentials, Source: source})
	}
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- s.Run(ctx, beds...) }()
	return s, func() {
		cancel()
		must.NoError(t, <-result)
	}
}

func TestNewPatient_IsDeterministic(t *testing.T) {
	past := func(seed uint64, n int) ReadingBatch {
		return NewPatient(seed, n).GenerateHistory(fixedReadingsEndTime, time.Hour, nil)
	}
	if !reflect.DeepEqual(past(1, 1), past(1, 1)) || reflect.DeepEqual(past(1, 1), past(1, 2)) || reflect.DeepEqual(past(1, 1), past(2, 1)) {
		t.Error("readings do not follow from the seed and the number")
	}
	names := map[string]bool{}
	for n := range 32 {
		p := NewPatient(1, n)
		names[p.GivenName+p.FamilyName] = true
	}
	if len(names) < 30 {
		t.Errorf("a ward of 32 has %d names", len(names))
	}
}

func TestGenerateHistory_IsInRangeAndFollowsIntervals(t *testing.T) {
	limits := map[string][2]float64{
		"heart_rate": {41, 130}, "spo2": {92, 100}, "respiratory_rate": {9, 24}, "temperature": {35.1, 39},
		"systolic": {91, 219}, "diastolic": {40, 115}, "mean_pressure": {60, 130},
	}
	expected := map[string]int{"heart_rate": 720, "spo2": 360, "respiratory_rate": 720, "temperature": 6, "systolic": 72, "diastolic": 72, "mean_pressure": 72}
	for n := range 12 {
		p, got := NewPatient(7, n), map[string]int{}
		p.Scenario = Scenario(n % 4)
		for _, r := range p.GenerateHistory(fixedReadingsEndTime, 6*time.Hour, device.Intervals{"spo2": time.Minute}) {
			for measure, v := range r.Values {
				got[measure]++
				if ok := limits[measure][0] <= v && v <= limits[measure][1] && r.Time.Before(fixedReadingsEndTime); !ok {
					t.Fatalf("patient %d has %s %v at %v", n, measure, v, r.Time)
				}
			}
		}
		must.Equal(t, got, expected)
	}
}

func TestScenario_StartsEarlyAndEnds(t *testing.T) {
	for n := range 200 {
		p := NewPatient(1, n)
		at := func(scenario Scenario, minutes time.Duration) map[string]float64 {
			p.Scenario = scenario
			return p.generateMeasureValues(minutes*time.Minute, []string{"heart_rate", "spo2", "respiratory_rate"})
		}
		if v := at(ScenarioDeterioration, 3); v["heart_rate"] < 120 || v["spo2"] > 91 || v["respiratory_rate"] < 25 {
			t.Fatalf("patient %d is not ill: %v", n, v)
		}
		if v := at(ScenarioProbeOff, 1); !math.IsNaN(v["spo2"]) || math.IsNaN(v["heart_rate"]) {
			t.Fatalf("patient %d with the probe off: %v", n, v)
		}
		if well := at(ScenarioStable, 17); !reflect.DeepEqual(at(ScenarioDeterioration, 17), well) || !reflect.DeepEqual(at(ScenarioProbeOff, 17), well) {
			t.Fatalf("patient %d does not recover", n)
		}
	}
}

func TestRun_OfflineBedReconnectsAndBackfills(t *testing.T) {
	hub, p := fakehub.Start(t), NewPatient(1, 1)
	p.Scenario = ScenarioOffline
	s, stop := startSimulator(t, hub, Config{SpeedMultiplier: 1000}, p)
	testenv.WaitUntil(t, "four minutes in one message, on a new connection", func() bool {
		return hub.ConnectionCount() > 1 && slices.ContainsFunc(hub.Messages(), func(m fakehub.Message) bool { return len(m.Readings) >= 8 })
	})
	stop()
	if got, n := s.GetReadingCounts(), int64(len(hub.GetAckedReadings("bed0"))); got != (ReadingCounts{Sent: n, Acknowledged: n}) {
		t.Errorf("counted %+v; the hub acknowledged %d", got, n)
	}
}

func TestRun_SendsHistoryAndAppliesHubIntervals(t *testing.T) {
	hub := fakehub.Start(t)
	s, stop := startSimulator(t, hub, Config{HistoryDuration: time.Hour}, NewPatient(1, 1))
	defer stop()
	testenv.WaitUntil(t, "an hour's readings", func() bool { return s.GetReadingCounts().Acknowledged > 120 })
	hub.PublishToSubscribers("devices/bed0/config", `{"intervals": {"systolic": 0.01, "glucose": 0.01}}`)
	testenv.WaitUntil(t, "the cuff to speed up", func() bool {
		return len(slices.DeleteFunc(hub.GetAckedReadings("bed0"), func(r map[string]any) bool { return len(r) != 4 || r["diastolic"] == nil })) > 20
	})
}

func TestCounts_IgnoreResendsAndUnacknowledgedMessages(t *testing.T) {
	hub := fakehub.Start(t)
	hub.SetPublishHandler(func(fakehub.Message) fakehub.PublishAction { return fakehub.ActionDisconnect })
	s, stop := startSimulator(t, hub, Config{}, NewPatient(1, 1).GenerateHistory(fixedReadingsEndTime, time.Hour, nil))
	testenv.WaitUntil(t, "three tries", func() bool { return len(hub.Messages()) >= 3 })
	if got := s.GetReadingCounts(); got != (ReadingCounts{Sent: 120}) {
		t.Errorf("counted %+v", got)
	}
	hub.SetPublishHandler(func(fakehub.Message) fakehub.PublishAction {
		hub.PublishToSubscribers("devices/bed0/errors", `{"refused": 30, "refusals": ["set the clock"]}`)
		return fakehub.ActionAck
	})
	stop()
	if got := s.GetReadingCounts(); got != (ReadingCounts{120, 120, 30}) {
		t.Errorf("counted %+v", got)
	}
}

func TestRun_PlaysRecordingAtConfiguredSpeed(t *testing.T) {
	hub := fakehub.Start(t)
	rec, err := ReadRecording(strings.NewReader("time,hr\n0,70\n10,71\n"), charset.EncodingChoice{})
	must.NoError(t, err)
	s, stop := startSimulator(t, hub, Config{SpeedMultiplier: 100}, rec)
	testenv.WaitUntil(t, "both readings", func() bool { return s.GetReadingCounts().Acknowledged == 2 })
	stop()
	first, _ := time.Parse(time.RFC3339, hub.GetAckedReadings("bed0")[0]["time"].(string))
	second, _ := time.Parse(time.RFC3339, hub.GetAckedReadings("bed0")[1]["time"].(string))
	if second.Sub(first) != 100*time.Millisecond || second.After(time.Now()) {
		t.Errorf("played at %v and %v", first, second)
	}
}

func TestNew_RejectsInvalidConfig(t *testing.T) {
	for _, cfg := range []Config{{SpeedMultiplier: -1}, {SpeedMultiplier: math.NaN()}, {HistoryDuration: -1}, {Intervals: device.Intervals{"hart": time.Second}}, {Intervals: device.Intervals{"spo2": 0}}} {
		if _, err := New(cfg); !apperr.Invalid.Is(err) {
			t.Errorf("%+v: %v", cfg, err)
		}
	}
}

// BenchmarkRun_Start2000Beds measures the time and memory needed to start 2,000 simulated beds,
// including the fake hub's side of each connection.
func BenchmarkRun_Start2000Beds(b *testing.B) {
	sources := make([]ReadingSource, 2000)
	for i := range sources {
		sources[i] = NewPatient(1, i)
	}
	for b.Loop() {
		s, stop := startSimulator(b, fakehub.Start(b), Config{}, sources...)
		testenv.WaitUntil(b, "every bed", func() bool { return s.GetReadingCounts().Acknowledged >= int64(len(sources)) })
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		b.ReportMetric(float64(m.HeapInuse+m.StackInuse)/1e3/float64(len(sources)), "kB/bed")
		stop()
	}
}
