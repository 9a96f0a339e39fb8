package storetest

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func benchmarkOnEachBackEnd(b *testing.B, name string, bench func(b *testing.B, db store.Store)) {
	b.Run(name+"/sqlite", func(b *testing.B) { bench(b, OpenSQLite(b)) })
	b.Run(name+"/mongo", func(b *testing.B) { bench(b, OpenMongo(b, testenv.NewMongoDatabase(b))) })
}

func formatDeviceID(i int) string { return fmt.Sprintf("monitor-%06d", i) }

func newChunkPerDevice(deviceCount int) []store.Chunk {
	chunks := make([]store.Chunk, deviceCount)
	for i := range chunks {
		chunks[i] = newUnmergedChunk(formatDeviceID(i), 0, rand.Int64())
	}
	return chunks
}

// newFullHourChunk returns a merged chunk of readingCount readings. The values follow a random walk
// in steps of 1/stepsPerUnit, and the measurement and arrival times have random jitter.
func newFullHourChunk(device string, hourIndex, readingCount int, stepsPerUnit float64) store.Chunk {
	c := newMergedChunk(device, hourIndex, rand.Int64())
	c.TimeOffsetsMillis = nil
	c.ArrivalLagsMillis = nil
	c.MeasureColumns[0].NumericValues = nil
	for i, value := 0, 75*stepsPerUnit; i < readingCount; i++ {
		value += float64(rand.IntN(5) - 2)
		c.TimeOffsetsMillis, c.ArrivalLagsMillis = append(c.TimeOffsetsMillis, int32(i*3_600_000/readingCount+rand.IntN(200))), append(c.ArrivalLagsMillis, 5+rand.Int64N(100))
		c.MeasureColumns[0].NumericValues = append(c.MeasureColumns[0].NumericValues, value/stepsPerUnit)
	}
	c.Summaries[0].Mean += rand.Float64()
	return c
}

func BenchmarkInsertChunks_Throughput(b *testing.B) {
	for _, devices := range []int{1000, 10_000} {
		benchmarkOnEachBackEnd(b, fmt.Sprint(devices), func(b *testing.B, db store.Store) {
			for b.Loop() {
				insertChunks(b, db, newChunkPerDevice(devices)...)
			}
			b.ReportMetric(float64(b.N*devices)/b.Elapsed().Seconds(), "chunks/s")
		})
	}
}

func BenchmarkCommit_IndexedRecords(b *testing.B) {
	for _, size := range []int{1, 1000} {
		benchmarkOnEachBackEnd(b, fmt.Sprint(size), func(b *testing.B, db store.Store) {
			writes := make([]store.Record, size)
			for b.Loop() {
				for i := range writes {
					id := fmt.Sprint(rand.Int64())
					writes[i] = newTestRecord(id, 0, `{"name":"Example Patient","ward":"north","bed":12}`, store.BuildIndexKey("a", id), store.BuildIndexKey("b", id), store.BuildIndexKey("c", id))
				}
				commitRecords(b, db, writes...)
			}
		})
	}
}

func BenchmarkReadChunks_SummariesAndLatest(b *testing.B) {
	for name, q := range map[string]store.ChunkQuery{"brief": {SummariesOnly: true}, "latest": {NewestFirst: true, Limit: 1}} {
		benchmarkOnEachBackEnd(b, name, func(b *testing.B, db store.Store) {
			for h := range 720 {
				insertChunks(b, db, newFullHourChunk("a", h, 3600, 1))
			}
			q.Device = "a"
			q.HourStartRange = vitals.AllTime
			for b.Loop() {
				_, err := db.ReadChunks(b.Context(), q)
				must.NoError(b, err)
			}
		})
	}
}

// BenchmarkDiskUse_BytesPerReading reports the size of the files, including indexes, per merged
// reading.
func BenchmarkDiskUse_BytesPerReading(b *testing.B) {
	const readings, devices = 720_000, 50
	for _, c := range []struct {
		name    string
		perHour int
		scale   float64
	}{{"120/whole", 120, 1}, {"120/tenths", 120, 10}, {"3600/whole", 3600, 1}, {"3600/tenths", 3600, 10}} {
		fill := func(b *testing.B, db store.Store) {
			for h := range readings / devices / c.perHour {
				var chunks []store.Chunk
				for i := range devices {
					chunks = append(chunks, newFullHourChunk(formatDeviceID(i), h, c.perHour, c.scale))
				}
				insertChunks(b, db, chunks...)
			}
		}
		b.Run(c.name+"/sqlite", func(b *testing.B) {
			for b.Loop() {
				path := filepath.Join(b.TempDir(), "store.db")
				db, err := sqlite.Open(path, slog.New(slog.DiscardHandler))
				must.NoError(b, err)
				fill(b, db)
				must.NoError(b, db.Close())
				file, err := os.Stat(path)
				must.NoError(b, err)
				b.ReportMetric(float64(file.Size())/readings, "B/reading")
			}
		})
		b.Run(c.name+"/mongo", func(b *testing.B) {
			for b.Loop() {
				address := testenv.NewMongoDatabase(b)
				fill(b, OpenMongo(b, address))
				b.ReportMetric(measureMongoDiskBytes(b, address)/readings, "B/reading")
			}
		})
	}
}

func measureMongoDiskBytes(b *testing.B, address string) float64 {
	u, err := url.Parse(address)
	must.NoError(b, err)
	client, err := mongo.Connect(options.Client().ApplyURI(address))
	must.NoError(b, err)
	defer func() { must.NoError(b, client.Disconnect(b.Context())) }()
	must.NoError(b, client.Database("admin").RunCommand(b.Context(), bson.M{"fsync": 1}).Err())
	var stats struct {
		TotalSize float64 `bson:"totalSize"`
	}
	must.NoError(b, client.Database(u.Path[1:]).RunCommand(b.Context(), bson.M{"dbStats": 1}).Decode(&stats))
	return stats.TotalSize
}

// BenchmarkMerge_Throughput merges one hour of chunks, written every 30 seconds by 1,000 devices,
// in batches of 50 devices.
func BenchmarkMerge_Throughput(b *testing.B) {
	const devices, chunks = 1000, 120
	benchmarkOnEachBackEnd(b, "hour", func(b *testing.B, db store.Store) {
		for b.Loop() {
			b.StopTimer()
			for range chunks {
				insertChunks(b, db, newChunkPerDevice(devices)...)
			}
			b.StartTimer()
			hours, err := db.ListUnmergedHours(b.Context(), vitals.Forever, store.DeviceHour{}, devices)
			must.NoError(b, err)
			for group := range slices.Chunk(hours, 50) {
				var old, whole []store.Chunk
				for _, h := range group {
					found := readSortedChunks(b, db, store.ChunkQuery{Device: h.Device})
					old, whole = append(old, found...), append(whole, newFullHourChunk(h.Device, 0, chunks, 1))
				}
				must.NoError(b, db.ReplaceChunks(b.Context(), getChunkKeys(old...), whole))
			}
		}
		b.ReportMetric(float64(b.N*devices*chunks)/b.Elapsed().Seconds(), "chunks/s")
	})
}
