package writer

import (
	"context"
	"fmt"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// chunkDiscardingStore drops inserted chunks, so that a benchmark measures only the writer.
type chunkDiscardingStore struct{ store.Store }

func (chunkDiscardingStore) InsertChunks(context.Context, []store.Chunk) error { return nil }

// BenchmarkWriter_FullBatch measures the time per reading to decode and store a batch of
// maxBatchMessages messages, each with 200 readings.
func BenchmarkWriter_FullBatch(b *testing.B) {
	const readingsPerMessage = 200
	for _, devices := range []int{1000, 10_000} {
		bodies := make([][]byte, maxBatchMessages)
		for m := range bodies {
			readings := make([]vitals.Reading, readingsPerMessage)
			for i := range readings {
				n := m*readingsPerMessage + i
				readings[i] = newHeartRateReading(fmt.Sprint("bed-", n*7919%devices), n/devices)
			}
			bodies[m] = newEnvelope(readings...).Encode()
		}
		run := func(name string, db store.Store) {
			b.Run(fmt.Sprintf("%d devices/%s", devices, name), func(b *testing.B) {
				w := New(Config{Store: db, Log: testenv.NewLogger(b)})
				deliveries := make(chan queue.Delivery, len(bodies))
				for b.Loop() {
					for _, body := range bodies {
						deliveries <- queue.Delivery{Body: body}
					}
					full, err := w.collectBatch(b.Context(), deliveries)
					must.NoError(b, err)
					must.NoError(b, w.storeOrParkBatch(b.Context(), full))
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(bodies)*readingsPerMessage), "ns/reading")
			})
		}
		run("discarded", chunkDiscardingStore{})
		run("sqlite", storetest.OpenSQLite(b))
	}
}
