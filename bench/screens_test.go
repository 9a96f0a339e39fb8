package bench

import (
	"encoding/json"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
)

// BenchmarkScreens_PublishToScreenLatency measures the time from publishing a reading until it
// reaches its ward's event stream, at 5,000 readings a second over 100 wards.
func BenchmarkScreens_PublishToScreenLatency(b *testing.B) {
	systems := newWardwireOnEachBackEnd(b, 1000)
	for i, p99s := range runInterleaved(systems, func(w *wardwireSystem) float64 {
		return testenv.PercentileMillis(measureEventStreamLatencies(b, w), 0.99)
	}) {
		benchmarkReport.addRow("Publish to screen at p99, ms: 5,000 a second, 100 screens", systems[i].getName(), p99s...)
	}
}

func measureEventStreamLatencies(t testing.TB, w *wardwireSystem) (delays []time.Duration) {
	w.start()
	logins := w.listMQTTLogins(false)
	conns := connectMQTTClients(t, logins, 64)
	defer disconnectMQTTClients(conns)

	var mu sync.Mutex
	var screens sync.WaitGroup
	for n := range len(logins) / devicesPerGateway {
		stream := w.OpenWardEventStream(formatWardID(n))
		screens.Go(func() {
			for e := range stream.Events {
				var reading struct{ Time vitals.Time }
				if arrivedAt := time.Now(); e.Name == monitorapi.ReadingEventName && json.Unmarshal(e.Data, &reading) == nil {
					mu.Lock()
					delays = append(delays, arrivedAt.Sub(reading.Time.ToTime()))
					mu.Unlock()
				}
			}
		})
	}
	waitUntilCPUIdle()
	sent := measureLoadTrial(t, w, func() sentLoadSummary {
		return loadConfig{duration: getRunDuration(), messagesPerSecond: 5000}.sendLoad(t, logins, conns)
	})
	w.stop()
	if screens.Wait(); len(delays) != sent.readingCount {
		t.Fatalf("%d readings were sent, and %d reached a screen", sent.readingCount, len(delays))
	}
	return delays
}
