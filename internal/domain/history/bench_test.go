package history

import (
	"fmt"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func BenchmarkHistory_QueryThirtyDaysAtOneHertz(b *testing.B) {
	h := New(storetest.OpenSQLite(b))
	readings := newHeartRateSeries("d", 24*3600, 1000)
	for range 30 {
		must.NoError(b, h.Append(b.Context(), readings))
		for i := range readings {
			readings[i].Time += 24 * hourMillis
			readings[i].ReceivedAt += 24 * hourMillis
		}
	}
	mergeAllHours(b, h)
	end := testStartTime + 30*24*hourMillis - 12_345

	for _, days := range []vitals.Time{1, 3, 30} {
		b.Run(fmt.Sprintf("trend of %d days", int(days)), func(b *testing.B) {
			for b.Loop() {
				_, err := h.ComputeTrend(b.Context(), newAllTimeDeviceSpans("d"), vitals.Span{From: end - days*24*hourMillis + 99_999, To: end}, 1000)
				must.NoError(b, err)
			}
		})
	}
	b.Run("page of 1000", func(b *testing.B) {
		for b.Loop() {
			_, err := h.ReadPage(b.Context(), Query{DeviceSpans: newAllTimeDeviceSpans("d"), MeasurementSpan: vitals.AllTime, NewestFirst: true, Limit: 1000})
			must.NoError(b, err)
		}
	})
	b.Run("latest", func(b *testing.B) {
		for b.Loop() {
			_, err := h.ReadLatestReadings(b.Context(), newAllTimeDeviceSpans("d")[0], end)
			must.NoError(b, err)
		}
	})
}

// BenchmarkCompactSmallChunks_OneWard compacts five minutes of one chunk per second from each bed.
func BenchmarkCompactSmallChunks_OneWard(b *testing.B) {
	const beds, seconds = 200, 300
	for b.Loop() {
		b.StopTimer()
		h := New(storetest.OpenSQLite(b))
		batch := make([]vitals.Reading, beds)
		for second := range vitals.Time(seconds) {
			for i := range batch {
				batch[i] = newHeartRateReading(fmt.Sprint("bed-", i), testStartTime+1000*second, 72)
			}
			must.NoError(b, h.Append(b.Context(), batch))
		}
		b.StartTimer()
		_, err := h.CompactSmallChunks(b.Context(), skipThrottling)
		must.NoError(b, err)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*beds*seconds), "ns/chunk")
}
