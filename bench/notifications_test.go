package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	singleAlertCount = 100
	// Single alerts are spread over singleAlertChannelCount channels, so that none reaches the rate
	// at which it groups them.
	singleAlertChannelCount = 10
	singleAlertInterval     = 50 * time.Millisecond

	stormBedCount = 250 // each raises four high alerts
	stormValues   = `"heart_rate":20,"respiratory_rate":2,"spo2":60,"systolic":50`
)

// A deliveryBenchmark is one Wardwire process, and a webhook that notes when each breach arrives.
type deliveryBenchmark struct {
	*wardwireSystem
	webhookURL   string
	arrivalTimes chan time.Time
}

// BenchmarkNotifications_FirstDelivery measures the time from the request that brings a high value
// until a webhook has its alert: for single alerts, and for 1,000 at once while a second channel
// of the same step never answers.
func BenchmarkNotifications_FirstDelivery(b *testing.B) {
	const bedCount = singleAlertCount + stormBedCount
	for _, system := range []*wardwireSystem{
		newWardwireSystem(b, "Wardwire, embedded", sitetest.BackEnds{}, bedCount),
		newWardwireSystem(b, "Wardwire", sitetest.NewServerBackEnds(b), bedCount),
	} {
		d := startDeliveryBenchmark(system)
		singleP99 := testenv.PercentileMillis(d.measureSingleAlerts(), 0.99)
		stormMaximum := float64(slices.Max(d.measureStorm()).Milliseconds())
		system.Stop()
		b.Logf("%s: %.0f ms, %.0f ms", system.getName(), singleP99, stormMaximum)
		benchmarkReport.addRow("High value to first delivery at p99, ms", system.getName(), singleP99)
		benchmarkReport.addRow("The same for the last of 1,000 at once, with one channel hung, ms", system.getName(), stormMaximum)
		if singleP99 >= 250 || stormMaximum >= 2000 {
			b.Errorf("%s took %.0f ms and %.0f ms; the targets are 250 and 2,000", system.getName(), singleP99, stormMaximum)
		}
	}
}

func startDeliveryBenchmark(system *wardwireSystem) deliveryBenchmark {
	d := deliveryBenchmark{wardwireSystem: system, arrivalTimes: make(chan time.Time, 10*stormBedCount)}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a short body fails the benchmark by its missing alerts
		if r.URL.Path == "/hung" {
			<-r.Context().Done()
			return
		}
		var payload struct{ Alerts []alerts.Alert }
		_ = json.Unmarshal(body, &payload)
		for _, a := range payload.Alerts {
			if a.Condition == alerts.Breach {
				d.arrivalTimes <- time.Now()
			}
		}
	}))
	system.T.Cleanup(server.Close)
	d.webhookURL = server.URL
	system.Start()
	system.WaitUntilReady()
	for wardIndex := range len(system.patientIDs) / devicesPerGateway {
		if wardIndex*devicesPerGateway < singleAlertCount {
			d.setChannels(wardIndex, fmt.Sprint("single-", wardIndex%singleAlertChannelCount))
		} else {
			d.setChannels(wardIndex, "hung", "storm")
		}
	}
	return d
}

// setChannels makes the webhooks channelIDs the only step of a ward's high alerts.
func (d deliveryBenchmark) setChannels(wardIndex int, channelIDs ...string) {
	var targets []string
	for _, id := range channelIDs {
		d.CallAPI(http.MethodPut, "/channels/"+id, sitetest.JSONObject{"type": "webhook", "url": d.webhookURL + "/" + id, "secret": strings.Repeat("A", 44)})
		targets = append(targets, "channel:"+id)
	}
	d.CallAPI(http.MethodPut, "/wards/"+formatWardID(wardIndex)+"/escalation", sitetest.JSONObject{"high": []sitetest.JSONObject{{"notify": targets}}})
}

// connectDevices returns a function for each of the count devices from firstIndex, which publishes
// values, a list of JSON members, and waits for the acknowledgement.
func (d deliveryBenchmark) connectDevices(firstIndex, count int) (publishers []func(values string) error) {
	for _, login := range d.listMQTTLogins(false)[firstIndex : firstIndex+count] {
		client := mqtt.NewClient(mqtt.NewClientOptions().AddBroker("tls://" + login.brokerAddr).SetTLSConfig(login.tlsConfig).SetAutoReconnect(false))
		must.NoError(d.T, sitetest.WaitForMQTTToken(client.Connect()))
		d.T.Cleanup(func() { client.Disconnect(0) })
		publishers = append(publishers, func(values string) error {
			payload := fmt.Sprintf(`{"time":%d,%s}`, time.Now().UnixMilli(), values)
			return sitetest.WaitForMQTTToken(client.Publish("devices/"+login.clientID+"/readings", 1, false, payload))
		})
	}
	return publishers
}

func (d deliveryBenchmark) waitForArrival() time.Time {
	select {
	case arrivedAt := <-d.arrivalTimes:
		return arrivedAt
	case <-time.After(testenv.WaitTimeout):
		d.T.Fatal("an alert was not delivered")
		return time.Time{}
	}
}

func (d deliveryBenchmark) measureSingleAlerts() (latencies []time.Duration) {
	for _, publish := range d.connectDevices(0, singleAlertCount) {
		time.Sleep(singleAlertInterval)
		sentAt := time.Now()
		must.NoError(d.T, publish(`"heart_rate":20`))
		latencies = append(latencies, d.waitForArrival().Sub(sentAt))
	}
	return latencies
}

func (d deliveryBenchmark) measureStorm() (latencies []time.Duration) {
	publishers := d.connectDevices(singleAlertCount, stormBedCount)
	var group errgroup.Group
	sentAt := time.Now()
	for _, publish := range publishers {
		group.Go(func() error { return publish(stormValues) })
	}
	must.NoError(d.T, group.Wait())
	for range 4 * stormBedCount {
		latencies = append(latencies, d.waitForArrival().Sub(sentAt))
	}
	return latencies
}
