package rabbit

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/wardwire/wardwire/internal/platform/queue"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// openTestBroker opens a broker without waiting for it to be ready, and closes it when the test
// ends.
func openTestBroker(t testing.TB, urls ...string) *Broker {
	t.Helper()
	b, err := Open(urls, testenv.NewLogger(t), qt.DurableQueue)
	must.NoError(t, err)
	t.Cleanup(func() { b.Close() })
	return b
}

func openReadyBroker(t testing.TB, urls ...string) *Broker {
	t.Helper()
	b := openTestBroker(t, urls...)
	waitForReadiness(t, b, true)
	return b
}

func waitForReadiness(t testing.TB, b *Broker, isReadyExpected bool) {
	t.Helper()
	testenv.WaitUntil(t, "readiness to change", func() bool { return (b.Ready() == nil) == isReadyExpected })
}

func TestBroker_SatisfiesContract(t *testing.T) {
	t.Parallel()
	qt.RunContractTests(t, func(t *testing.T) func() queue.Broker {
		url := testenv.NewAMQPVirtualHost(t)
		return func() queue.Broker { return openReadyBroker(t, url) }
	})
}

func BenchmarkQueue_PublishDeliverAck(b *testing.B) {
	qt.RunBenchmark(b, func(b *testing.B) queue.Broker { return openReadyBroker(b, testenv.NewAMQPVirtualHost(b)) })
}

func BenchmarkCall_RoundTrip(b *testing.B) {
	broker := openReadyBroker(b, testenv.NewAMQPVirtualHost(b))
	qt.StartRPCWorker(b.Context(), b, broker, "echo", 1, qt.EchoHandler)
	for b.Loop() {
		_, err := broker.Call(b.Context(), "echo", []byte("hello"))
		must.NoError(b, err)
	}
}
