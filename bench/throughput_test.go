package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

// TestLoadGenerator_AllReadingsAreStored is a smoke test of the benchmark harness.
func TestLoadGenerator_AllReadingsAreStored(t *testing.T) {
	w := newWardwireSystem(t, "Wardwire", sitetest.BackEnds{}, 20)
	for _, l := range []loadConfig{{maxInflight: 8}, {messagesPerSecond: 200}, {maxInflight: 1, backlogPayloads: new(backlogGenerator)}} {
		l.duration = 100 * time.Millisecond
		if result := runLoadTrial(t, w, true, l); result.readingCount == 0 {
			t.Errorf("%+v sent nothing", l)
		}
	}
}

func compareThroughput(b *testing.B, metric string, systems []systemUnderTest, throughGateways bool, load loadConfig) [][]loadTrialResult {
	trials := runInterleaved(systems, func(s systemUnderTest) loadTrialResult { return runLoadTrial(b, s, throughGateways, load) })
	for i, s := range systems {
		benchmarkReport.addThroughputRow(metric, s.getName(), trials[i])
	}
	return trials
}

// BenchmarkServers_ThroughputAndAckLatency compares Wardwire with RabbitMQ's MQTT plugin and a
// batching writer, on the same RabbitMQ and MongoDB.
func BenchmarkServers_ThroughputAndAckLatency(b *testing.B) {
	mongo := testenv.StartPrivateMongo(b, servers.MongoConfig{})
	plugin, rabbit := newRabbitMQSystem(b, 1000, mongo.URL)
	systems := []systemUnderTest{newWardwireSystem(b, "Wardwire", sitetest.BackEnds{AMQPURL: rabbit.URL, MongoURL: mongo.URL}, 1000), plugin}

	devices := compareThroughput(b, "Stored a second, RabbitMQ + MongoDB: 1,000 devices, 1 in flight", systems, false, loadConfig{duration: getRunDuration(), maxInflight: 1})
	compareThroughput(b, "Stored a second, RabbitMQ + MongoDB: 100 gateways, 32 in flight", systems, true, loadConfig{duration: getRunDuration(), maxInflight: 32})

	half := loadConfig{duration: getRunDuration(), messagesPerSecond: computeMedian(mapToFloats(devices[1], func(t loadTrialResult) float64 { return t.readingsPerSecond })) / 2}
	for i, trials := range runInterleaved(systems, func(s systemUnderTest) loadTrialResult { return runLoadTrial(b, s, false, half) }) {
		benchmarkReport.addRow("Ack latency at p99, ms, at half of A's top rate", systems[i].getName(),
			mapToFloats(trials, func(t loadTrialResult) float64 { return testenv.PercentileMillis(t.ackLatencies, 0.99) })...)
	}
}

// BenchmarkEmbedded_Throughput compares embedded Wardwire with Mosquitto and a discarding broker.
// Wardwire is loaded for a minute by default, and the other two for a sixth as long: Mosquitto
// queues in memory without bound, and would need several minutes to store one minute of load.
func BenchmarkEmbedded_Throughput(b *testing.B) {
	w := newWardwireSystem(b, "Wardwire, embedded", sitetest.BackEnds{}, 1000)
	systems := []systemUnderTest{w, newMosquittoSystem(b, 1000, testenv.StartPrivateMongo(b, servers.MongoConfig{}).URL), newDiscardingBrokerSystem(b, 1000)}
	for i, trials := range runInterleaved(systems, func(s systemUnderTest) loadTrialResult {
		l := loadConfig{duration: getRunDuration(), maxInflight: 1}
		if s == w {
			l.duration *= 6
		}
		return runLoadTrial(b, s, false, l)
	}) {
		benchmarkReport.addThroughputRow("Stored a second, embedded: 1,000 devices, 1 in flight", systems[i].getName(), trials)
	}
}

// BenchmarkBacklogs_Throughput measures the readings stored per second when 100 devices send past
// readings in arrays of 1,000, over MQTT and over HTTPS.
func BenchmarkBacklogs_Throughput(b *testing.B) {
	w := newWardwireSystem(b, "Wardwire, embedded", sitetest.BackEnds{}, 100)
	l := loadConfig{duration: getRunDuration() / 2, maxInflight: 2, backlogPayloads: new(backlogGenerator)}
	compareThroughput(b, "Stored a second in arrays of 1,000, over MQTT", []systemUnderTest{w}, false, l)
	benchmarkReport.addThroughputRow("Stored a second in arrays of 1,000, over HTTPS", w.getName(), runInterleaved([]systemUnderTest{w}, func(systemUnderTest) loadTrialResult {
		w.start()
		defer w.stop()
		return measureLoadTrial(b, w, func() sentLoadSummary { return postBacklogsOverHTTPS(b, w, l) })
	})[0])
}

func postBacklogsOverHTTPS(t testing.TB, w *wardwireSystem, load loadConfig) sentLoadSummary {
	startTime := time.Now()
	var readings atomic.Int64
	var posters errgroup.Group
	for _, login := range w.listMQTTLogins(false) {
		posters.Go(func() error {
			httpClient := http.Client{Transport: &http.Transport{TLSClientConfig: login.tlsConfig}}
			defer httpClient.CloseIdleConnections()
			for time.Since(startTime) < load.duration {
				response, err := httpClient.Post("https://"+w.DeviceHTTPSAddr+"/devices/"+login.clientID+"/readings", "application/json", bytes.NewReader(load.backlogPayloads.appendNextPayload(nil, login.clientID)))
				if err != nil {
					return err
				}
				body, _ := io.ReadAll(response.Body) // the body is used only in the error message
				if response.Body.Close(); response.StatusCode != http.StatusAccepted {
					return fmt.Errorf("%s: %s", response.Status, body)
				}
				readings.Add(readingsPerBacklogMessage)
			}
			return nil
		})
	}
	must.NoError(t, posters.Wait())
	return sentLoadSummary{startTime: startTime, readingCount: int(readings.Load())}
}
