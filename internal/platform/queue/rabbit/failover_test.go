//go:build unix

package rabbit

import (
	"os"
	"syscall"
	"testing"
	"time"

	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

// BenchmarkFailOver_RecoveryTime kills or freezes the node that leads every queue and hosts the
// active consumer, and reports how long publishing and consuming take to recover. A frozen node,
// like one that has lost power, closes no connection.
func BenchmarkFailOver_RecoveryTime(b *testing.B) {
	for name, signal := range map[string]os.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		b.Run(name, func(b *testing.B) {
			for range b.N {
				measureFailoverDuration(b, signal)
			}
		})
	}
}

func measureFailoverDuration(b *testing.B, signal os.Signal) {
	cluster := testenv.StartPrivateRabbit(b, servers.RabbitConfig{NodeCount: 3, ExtraConfigLines: []string{
		"net_ticktime = 5", "raft.adaptive_failure_detector.poll_interval = 1000", // the settings that docs/queue.md recommends
	}})
	urls := cluster.URLs()
	first, second := openReadyBroker(b, urls...), openReadyBroker(b, urls[1:]...)
	active := qt.Consume(b, first, qt.LossyQueue, 1)
	qt.Publish(b, first, qt.DurableQueue, "before")
	qt.Publish(b, first, qt.LossyQueue, "tick")
	qt.ExpectDeliveries(b, active, "tick")
	standby := qt.Consume(b, second, qt.LossyQueue, 1)

	must.NoError(b, cluster.Nodes[0].Signal(signal))
	startTime := time.Now()
	takeoverTime := make(chan time.Duration, 1)
	go func() {
		if _, open := <-standby.Deliveries(); open {
			takeoverTime <- time.Since(startTime)
		}
	}()
	ctx := qt.NewTestContext(b)
	testenv.WaitUntil(b, "a publish", func() bool { return first.Publish(ctx, qt.DurableQueue, []byte("after")) == nil })
	b.ReportMetric(time.Since(startTime).Seconds(), "s-to-publish")
	b.ReportMetric(qt.Receive(b, takeoverTime).Seconds(), "s-to-standby")
	qt.ExpectDeliveries(b, qt.Consume(b, second, qt.DurableQueue, 2), "before", "after")
}
