package queuetest

import (
	"fmt"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// RunBenchmark measures the time for a message to be published, delivered and acknowledged, on the
// broker that open returns.
func RunBenchmark(b *testing.B, open func(*testing.B) queue.Broker) {
	for _, load := range []struct{ size, publishers int }{{200, 1}, {200, 32}, {64 << 10, 1}, {1 << 20, 1}} {
		b.Run(fmt.Sprintf("bytes=%d/publishers=%d", load.size, load.publishers), func(b *testing.B) {
			broker, body := open(b), make([]byte, load.size)
			c := Consume(b, broker, DurableQueue, 64)
			Publish(b, broker, DurableQueue, "a new queue is slow at first")
			must.NoError(b, c.Ack(Receive(b, c.Deliveries())))
			b.SetBytes(int64(load.size))
			b.ResetTimer()
			var sent atomic.Int64
			var publishing errgroup.Group
			for range load.publishers {
				publishing.Go(func() (err error) {
					for err == nil && sent.Add(1) <= int64(b.N) {
						err = broker.Publish(b.Context(), DurableQueue, body)
					}
					return err
				})
			}
			for range b.N {
				must.NoError(b, c.Ack(Receive(b, c.Deliveries())))
			}
			must.NoError(b, publishing.Wait())
		})
	}
}
