package bench

import (
	"encoding/json"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

// messagesPerAlarm is how many of a device's messages share one alarm: the first starts it, and the
// second ends it.
const messagesPerAlarm = 50

// alarmDeviceCount is small, because registering and admitting is most of the benchmark's setup.
const alarmDeviceCount = 250

// BenchmarkAlarms_PublishToScreenLatency measures the time from publishing a device's alarm until its
// alert reaches the ward's event stream, at 5,000 readings and 100 alarms a second over 25 wards. Each
// back end is a sub-benchmark, so that one can run without setting up the other.
func BenchmarkAlarms_PublishToScreenLatency(b *testing.B) {
	b.Run("embedded", func(b *testing.B) { reportAlarmLatency(b, "Wardwire, embedded", sitetest.BackEnds{}) })
	b.Run("servers", func(b *testing.B) {
		reportAlarmLatency(b, "Wardwire", sitetest.BackEnds{
			AMQPURL:  testenv.StartPrivateRabbit(b, servers.RabbitConfig{}).Nodes[0].URL,
			MongoURL: testenv.StartPrivateMongo(b, servers.MongoConfig{}).URL,
		})
	})
}

func reportAlarmLatency(b *testing.B, displayName string, backEnds sitetest.BackEnds) {
	systems := []*wardwireSystem{newWardwireSystem(b, displayName, backEnds, alarmDeviceCount)}
	p99s := runInterleaved(systems, func(w *wardwireSystem) float64 { return testenv.PercentileMillis(measureAlarmLatencies(b, w), 0.99) })
	benchmarkReport.addRow("Device alarm to screen at p99, ms: 5,000 readings and 100 alarms a second, 25 screens", displayName, p99s[0]...)
}

// appendAlarmField adds an alarm list to reading, a JSON object, if the message with messageIndex
// starts or ends an alarm. It reports whether the message starts one.
func appendAlarmField(reading []byte, messageIndex int, readingUnixMillis int64) (payload []byte, startsAlarm bool) {
	switch open := reading[:len(reading)-1]; messageIndex % messagesPerAlarm {
	case 0:
		return fmt.Appendf(open, `,"alarms":[{"code":"test_%d"}]}`, readingUnixMillis), true
	case 1:
		return append(open, `,"alarms":[]}`...), false
	}
	return reading, false
}

func measureAlarmLatencies(t testing.TB, w *wardwireSystem) (delays []time.Duration) {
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
				var a alerts.Alert
				if arrivedAt := time.Now(); e.Name == monitorapi.AlertEventName && json.Unmarshal(e.Data, &a) == nil && a.Condition == alerts.DeviceAlarm && a.Revision == 1 {
					mu.Lock()
					delays = append(delays, arrivedAt.Sub(a.ConditionStartTime.ToTime()))
					mu.Unlock()
				}
			}
		})
	}
	waitUntilCPUIdle()
	sent := measureLoadTrial(t, w, func() sentLoadSummary {
		return loadConfig{duration: getRunDuration(), messagesPerSecond: 5000, hasAlarms: true}.sendLoad(t, logins, conns)
	})
	w.stop()
	if screens.Wait(); len(delays) != sent.alarmCount {
		t.Fatalf("%d alarms were sent, and %d reached a screen", sent.alarmCount, len(delays))
	}
	return delays
}
