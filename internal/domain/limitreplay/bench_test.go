package limitreplay

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	benchmarkHourCount       = 7 * 24
	benchmarkEpisodesPerHour = 5
	benchmarkTarget          = 10 * time.Second
)

var benchmarkBedCount = flag.Int("beds", 32, "the number of beds in BenchmarkWeekReplay; its target is for the default")

// BenchmarkWeekReplay replays a week of 32 beds. Each has a reading of four values every second, and
// 120 alerts a day.
func BenchmarkWeekReplay(b *testing.B) {
	b.Run("sqlite", func(b *testing.B) { benchmarkWeekReplay(b, storetest.OpenSQLite(b)) })
	b.Run("mongo", func(b *testing.B) { benchmarkWeekReplay(b, storetest.OpenMongo(b, testenv.NewMongoDatabase(b))) })
}

func benchmarkWeekReplay(b *testing.B, db store.Store) {
	f := newFixture(b, db)
	template := buildMergedHour(b)
	for bed := range *benchmarkBedCount {
		deviceID := fmt.Sprint(bed)
		patientID := f.admitPatient(deviceID, "1950-06-15").ID
		var chunks []store.Chunk
		var recorded []json.RawMessage
		for hour := range benchmarkHourCount {
			chunk := template
			chunk.Device = deviceID
			chunk.Hour = startTime.Add(time.Duration(hour) * time.Hour)
			chunks = append(chunks, chunk)
			for episode := range benchmarkEpisodesPerHour {
				at := chunk.Hour.Add(time.Duration(episode) * time.Hour / benchmarkEpisodesPerHour)
				recorded = append(recorded, must.Get(json.Marshal(alerts.Alert{
					ID: fmt.Sprint(bed, "-", int64(at)), Revision: 3, PatientID: patientID, WardID: "icu", Bed: deviceID, DeviceID: deviceID,
					Kind: alerts.KindPhysiological, Condition: alerts.Breach, Priority: alerts.PriorityMedium, Measure: vitals.SpO2, Value: new(88.0), BreachedLimit: new(91.0),
					ConditionStartTime: at, MeasuredAt: at, RaisedAt: at.Add(15 * time.Second), AcknowledgedAt: at.Add(40 * time.Second), EndedAt: at.Add(70 * time.Second),
				})))
			}
		}
		for batch := range slices.Chunk(chunks, 24) {
			must.NoError(b, db.InsertChunks(b.Context(), batch))
		}
		must.NoError(b, f.Alerts.SaveRevisions(b.Context(), recorded))
	}
	week := vitals.Span{From: startTime, To: startTime.Add(benchmarkHourCount * time.Hour)}
	for b.Loop() {
		replay := must.Get(f.PlanReplay(b.Context(), parseSetting(`{"limits":{"spo2":{"medium":{"below":88}}}}`), week))
		result := must.Get(replay.Run(b.Context()))
		must.Equal(b, result.ReadingCount, *benchmarkBedCount*benchmarkHourCount*3600)
		must.Equal(b, result.Current.AlertCount, *benchmarkBedCount*benchmarkHourCount*benchmarkEpisodesPerHour)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(benchmarkTarget), "of-target")
}

// buildMergedHour returns the chunk of one device's hour, with desaturations of 40 seconds.
func buildMergedHour(b *testing.B) store.Chunk {
	db := storetest.OpenSQLite(b)
	f := newFixture(b, db)
	random := rand.New(rand.NewPCG(1, 1))
	readings := make([]vitals.Reading, 3600)
	for second := range readings {
		spo2 := 95 + random.IntN(5)
		if interval := len(readings) / benchmarkEpisodesPerHour; second%interval < 40 {
			spo2 = 90 - second/interval
		}
		at := startTime.Add(time.Duration(second) * time.Second)
		readings[second] = vitals.Reading{Device: "d", Time: at, ReceivedAt: at + vitals.Time(random.IntN(200)), Values: []vitals.Value{
			{Measure: vitals.HeartRate, Number: float64(70 + random.IntN(20))}, {Measure: vitals.Pulse, Number: float64(70 + random.IntN(20))},
			{Measure: vitals.RespiratoryRate, Number: float64(12 + random.IntN(8))}, {Measure: vitals.SpO2, Number: float64(spo2)},
		}}
	}
	must.NoError(b, f.History.Append(b.Context(), readings))
	must.Get(f.History.MergeHours(b.Context(), firstDay.To, func(context.Context, time.Duration) error { return nil }))
	return must.Get(db.ReadChunks(b.Context(), store.ChunkQuery{Device: "d", HourStartRange: firstDay}))[0]
}
