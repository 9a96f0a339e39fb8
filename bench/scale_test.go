package bench

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// BenchmarkLongScale_ThroughputBySiteSize compares the ingest throughput of three sites: an empty
// site with 1,000 devices, an empty site with 10,000 devices, and a site that already holds 100
// million readings.
func BenchmarkLongScale_ThroughputBySiteSize(b *testing.B) {
	full := newWardwireSystem(b, "Wardwire, 100 million stored", sitetest.BackEnds{}, 1000)
	full.preloadReadingHistory(100e6)
	compareThroughput(b, "Stored a second, embedded, as the site grows", []systemUnderTest{
		newWardwireSystem(b, "Wardwire, 1,000 devices", sitetest.BackEnds{}, 1000),
		newWardwireSystem(b, "Wardwire, 10,000 devices", sitetest.BackEnds{}, 10_000),
		full,
	}, false, loadConfig{duration: 2 * getRunDuration(), maxInflight: 1})
}

// preloadReadingHistory writes readingCount readings, one per second from each device, as merged
// chunks directly into the store of a stopped embedded site. Later verifyStoredReadingCount calls
// treat the preloaded readings as the baseline.
func (w *wardwireSystem) preloadReadingHistory(readingCount int) {
	db, err := sqlite.Open(filepath.Join(w.DataDirectory, "store.db"), testenv.NewLogger(w.T))
	w.RequireNoError(err)
	defer db.Close()
	for hour := vitals.Time(yesterdayUnixMillis).TruncateToHour(); w.verifiedReadingCount < readingCount; hour = hour.Add(-time.Hour) {
		chunks := make([]store.Chunk, len(w.patientIDs))
		for i := range chunks {
			chunks[i] = newMergedHourChunk(formatDeviceID(i), hour)
			w.verifiedReadingCount += len(chunks[i].TimeOffsetsMillis)
		}
		w.RequireNoError(db.InsertChunks(w.T.Context(), chunks))
	}
}

func newMergedHourChunk(device string, hourStart vitals.Time) store.Chunk {
	const n = 3600
	offsets, lags, numbers, sum := make([]int32, n), make([]int64, n), make([]float64, n), 0.0
	for i := range n {
		offsets[i] = int32(i*1000) + rand.Int32N(50)
		lags[i] = rand.Int64N(50)
		numbers[i] = float64(60 + rand.N(30))
		sum += numbers[i]
	}
	return store.Chunk{
		ChunkKey:          store.ChunkKey{Device: device, Hour: hourStart, IsMerged: true, RandomSerial: 1},
		TimeOffsetsMillis: offsets, ArrivalLagsMillis: lags, MeasureColumns: []store.MeasureColumn{{Measure: vitals.HeartRate, NumericValues: numbers}},
		Summaries: []store.MeasureSummary{{Measure: vitals.HeartRate, UsableValueCount: n, Min: slices.Min(numbers), Max: slices.Max(numbers), Mean: sum / n}},
	}
}
