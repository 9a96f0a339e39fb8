package nodeconsumer_test

import (
	"bufio"
	"os"
	"os/exec"
	"testing"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/internal/platform/queue/rabbit"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestNodeConsumer_PrintsUsableValuesWithoutConsumingMonitorQueue(t *testing.T) {
	if _, err := os.Stat("../node_modules/amqplib"); err != nil {
		testenv.SkipMissingDependency(t, "this test needs amqplib: run npm ci in examples")
	}
	url := testenv.NewAMQPVirtualHost(t)
	node := exec.CommandContext(qt.NewTestContext(t), testenv.FindProgram(t, "node"), "consume.js")
	node.Env = append(os.Environ(), "WARDWIRE_AMQP="+url)
	out, err := node.StdoutPipe()
	must.NoError(t, err)
	node.Stderr = node.Stdout
	must.NoError(t, node.Start())
	t.Cleanup(func() { _ = node.Wait() })
	lines := bufio.NewScanner(out)
	expect := func(expected string) {
		t.Helper()
		if !lines.Scan() || lines.Text() != expected {
			t.Fatalf("printed %q, expected %q", lines.Text(), expected)
		}
	}
	expect("waiting for readings")

	broker, err := rabbit.Open([]string{url}, testenv.NewLogger(t))
	must.NoError(t, err)
	defer broker.Close()
	tick := string(envelope.Envelope{HeartbeatTickTime: 1798884000000}.Encode())
	readings := string(envelope.Envelope{Readings: []vitals.Reading{{
		Device: "bed-12", Time: 1798884000000, ReceivedAt: 1798884000040,
		Values: []vitals.Value{
			{Measure: "heart_rate", Number: 72},
			{Measure: "spo2", IsNull: true},
			{Measure: "systolic", Number: 9000, IsDoubtful: true},
			{Measure: "temperature", Number: 36.8},
		},
	}}}.Encode())
	qt.Publish(t, broker, topology.MonitorQueue, tick, readings)

	expect(`{"device":"bed-12","time":"2027-01-02T10:00:00.000Z","measure":"heart_rate","value":72}`)
	expect(`{"device":"bed-12","time":"2027-01-02T10:00:00.000Z","measure":"temperature","value":36.8}`)
	qt.ExpectDeliveries(t, qt.Consume(t, broker, topology.MonitorQueue, 2), tick, readings)
}
