package hub

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// noopBackend is a submitter and device registry with negligible cost.
type noopBackend struct{ DeviceRegistry }

func (noopBackend) ResolveDeviceFromTopic(sender, _ string) string { return sender }

func (noopBackend) Submit(_ context.Context, _ ingest.Message, durable func()) (ingest.Receipt, error) {
	durable()
	return ingest.Receipt{AcceptedReadingCount: 1}, nil
}

func useNoopBackend(h *Hub) {
	i := noopBackend{h.cfg.Registry}
	h.cfg.Registry, h.cfg.NewSubmitter = i, func() ingest.Submitter { return i }
}

// BenchmarkPublish_QoS1Throughput measures QoS 1 publishing from 200 devices. The time includes the
// cost of the clients, which write each message separately.
func BenchmarkPublish_QoS1Throughput(b *testing.B) {
	for _, inFlight := range []int{1, 32} {
		b.Run(fmt.Sprint(inFlight, " in flight"), func(b *testing.B) {
			r := newFixture(b, useNoopBackend)
			var left atomic.Int64
			var senders sync.WaitGroup
			start := make(chan struct{})
			for i := range 200 {
				device := fmt.Sprint("d", i)
				w := r.connectDevice(device, 4)
				message := w.encodePublish(publishQoS1, 1, formatReadingsTopic(device), `{"time":1798884000000,"heart_rate":72}`)
				acks := make([]byte, 4*inFlight)
				senders.Go(func() {
					for <-start; left.Add(int64(-inFlight)) >= 0; {
						for range inFlight {
							must.Get(w.Write(message))
						}
						must.Get(io.ReadFull(w, acks))
					}
				})
			}
			left.Store(int64(b.N))
			b.ReportAllocs()
			b.ResetTimer()
			close(start)
			senders.Wait()
		})
	}
}

// BenchmarkConnect_ConcurrentDevices connects b.N devices at once, and reports the memory that each
// uses while idle. The time includes the clients' half of each handshake.
func BenchmarkConnect_ConcurrentDevices(b *testing.B) {
	for _, subscribe := range []bool{false, true} {
		b.Run(fmt.Sprint("subscribed=", subscribe), func(b *testing.B) {
			r := newFixture(b, useNoopBackend)
			configs := make([]*tls.Config, b.N)
			for i := range configs {
				configs[i] = newDeviceTLSConfig(fmt.Sprint("d", i))
			}
			before := readMemStatsAfterGC()
			b.ResetTimer()
			var devices sync.WaitGroup
			for i, config := range configs {
				devices.Go(func() {
					device := fmt.Sprint("d", i)
					w := r.dialMQTT(config, 4).sendConnect(device, 600)
					if subscribe {
						w.sendSubscribe("devices/" + device + "/errors")
						w.sendSubscribe("devices/" + device + "/config")
						w.readPacket()
					}
					w.sendPublish(publishQoS1, 1, formatReadingsTopic(device), "72")
					w.expectPackets(encodePuback(1))
				})
			}
			devices.Wait()
			b.StopTimer()
			after := readMemStatsAfterGC()
			b.ReportMetric(float64(after.HeapAlloc-before.HeapAlloc)/float64(b.N), "heap-B/device")
			b.ReportMetric(float64(after.StackInuse-before.StackInuse)/float64(b.N), "stack-B/device")
			runtime.KeepAlive(configs)
		})
	}
}

func readMemStatsAfterGC() (stats runtime.MemStats) {
	for range 3 { // each GC cycle empties pools and halves stacks
		runtime.GC()
	}
	runtime.ReadMemStats(&stats)
	return stats
}
