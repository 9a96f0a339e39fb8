package bench

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

// newWardwireOnEachBackEnd returns two Wardwire systems with deviceCount devices: one with the
// embedded store and queue, and one on RabbitMQ and MongoDB.
func newWardwireOnEachBackEnd(t testing.TB, deviceCount int) []*wardwireSystem {
	externalBackEnds := sitetest.BackEnds{
		AMQPURL:  testenv.StartPrivateRabbit(t, servers.RabbitConfig{}).Nodes[0].URL,
		MongoURL: testenv.StartPrivateMongo(t, servers.MongoConfig{}).URL,
	}
	return []*wardwireSystem{newWardwireSystem(t, "Wardwire, embedded", sitetest.BackEnds{}, deviceCount), newWardwireSystem(t, "Wardwire", externalBackEnds, deviceCount)}
}

// BenchmarkHistory_ReadLatency times HTTP reads for a patient who has one reading per second for 30
// days: 2.6 million readings.
func BenchmarkHistory_ReadLatency(b *testing.B) {
	const days = 30
	sites := newWardwireOnEachBackEnd(b, devicesPerGateway)
	for _, w := range sites {
		w.start()
		defer w.stop()
		logins := w.listMQTTLogins(false)[:1]
		conns, generator := connectMQTTClients(b, logins, 1), new(backlogGenerator)
		for range days * 86400 / readingsPerBacklogMessage {
			conns[0].enqueuePublish("devices/"+formatDeviceID(0)+"/readings", generator.appendNextPayload(nil, formatDeviceID(0)))
			must.NoError(b, conns[0].SetDeadline(time.Now().Add(time.Minute)))
			must.NoError(b, conns[0].flush())
			_, err := conns[0].readAcks()
			must.NoError(b, err)
		}
		disconnectMQTTClients(conns)
	}
	for _, w := range sites {
		for w.FetchMetricValue("wardwire_writer_hours_merged_total") < days*24 {
			time.Sleep(time.Second)
		}
	}
	time.Sleep(75 * time.Second) // lets the next merge cycle process the hours that were still arriving

	from := time.UnixMilli(yesterdayUnixMillis).AddDate(0, 0, -days).Format(time.RFC3339)
	for _, route := range []struct{ name, path string }{
		{"a trend over 30 days", "/api/v1/patients/%s/trend?" + strings.ReplaceAll(apiclient.FormatPath("from=%s", from), "%", "%%")},
		{"a page of 10,000 readings", "/api/v1/patients/%s/readings"},
		{"FHIR's $lastn", "/fhir/Observation/$lastn?category=vital-signs&patient=%s"},
		{"a FHIR page of 100", "/fhir/Observation?patient=%s"},
	} {
		for _, w := range sites {
			benchmarkReport.addRow("Median ms for "+route.name+", of 2.6 million readings", w.getName(), w.measureMedianGETMillis(apiclient.FormatPath(route.path, w.patientIDs[0]))...)
		}
	}
}

// measureMedianGETMillis returns the median time of GET path in each run, in milliseconds.
func (w *wardwireSystem) measureMedianGETMillis(path string) (medians []float64) {
	for range *runsPerSystem {
		var durations []time.Duration
		for range 21 {
			request, err := http.NewRequest(http.MethodGet, w.BaseURL+path, nil)
			w.RequireNoError(err)
			request.Header.Set("Authorization", "Bearer "+w.BearerToken)
			startTime := time.Now()
			response, err := w.HTTP.Do(request)
			w.RequireNoError(err)
			_, err = io.Copy(io.Discard, response.Body)
			if response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
				w.T.Fatalf("%s: %s, %v", path, response.Status, err)
			}
			durations = append(durations, time.Since(startTime))
		}
		medians = append(medians, testenv.PercentileMillis(durations, 0.5))
	}
	return medians
}
