package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var liveBedCountFlag = flag.Int("beds", 0, "how many live beds send waveforms; by default, the target of each back end")

const storedSamplesMetric = "wardwire_writer_waveform_samples_total"

// A liveBedLoad makes each bed send a reading every second on its own connection and, if templates is
// set, a second of waveforms half a second later. One bed in a hundred has an alerting heart rate.
type liveBedLoad struct {
	duration  time.Duration
	templates []messageTemplate

	mu                                  sync.Mutex
	sampleCount                         int
	readingLatencies, waveformLatencies []time.Duration // from the scheduled time to the PUBACK
}

func (l *liveBedLoad) sendLoad(t testing.TB, conns []*mqttConn) {
	var beds errgroup.Group
	endTime := time.Now().Add(l.duration)
	for i, c := range conns {
		beds.Go(func() error { return l.sendBedLoad(c, i, endTime) })
	}
	must.NoError(t, beds.Wait())
}

func (l *liveBedLoad) sendBedLoad(c *mqttConn, bedIndex int, endTime time.Time) error {
	_ = c.SetDeadline(endTime.Add(time.Minute))
	send := func(due time.Time, topic string, payload []byte, latencies *[]time.Duration, sampleCount int) error {
		c.enqueuePublish(topic, payload)
		if err := c.flush(); err != nil {
			return err
		}
		_, err := c.readAcks()
		latency := time.Since(due)
		l.mu.Lock()
		defer l.mu.Unlock()
		*latencies = append(*latencies, latency)
		l.sampleCount += sampleCount
		return err
	}
	readingsTopic := "devices/" + formatDeviceID(bedIndex) + "/readings"
	waveformsTopic := "devices/" + formatDeviceID(bedIndex) + "/waveforms"
	second := rand.N(recordingSeconds / 2)
	// The samples are dated in the past, so that a short run includes merging them.
	origin := time.Now().Add(-time.Duration(second)*time.Second - 10*time.Minute)
	var payload []byte
	for due := time.Now().Add(rand.N(time.Second)); due.Before(endTime); due = due.Add(time.Second) {
		time.Sleep(time.Until(due))
		payload = appendReadingJSON(payload[:0], due.UnixMilli())
		if bedIndex%100 == 0 {
			payload = []byte(sitetest.FormatHeartRatePayload(due, 190))
		}
		if err := send(due, readingsTopic, payload, &l.readingLatencies, 0); err != nil {
			return err
		}
		if l.templates == nil {
			continue
		}
		waveformDue := due.Add(time.Second / 2)
		time.Sleep(time.Until(waveformDue))
		template := l.templates[second%recordingSeconds]
		payload = template.appendJSON(payload[:0], origin)
		if err := send(waveformDue, waveformsTopic, payload, &l.waveformLatencies, template.sampleCount); err != nil {
			return err
		}
		second++
	}
	return nil
}

// measureReadableDelays sends one sample at a time on c until endTime, and returns how long each took
// to appear in the API.
func measureReadableDelays(w *wardwireSystem, c *mqttConn, device string, endTime time.Time) (delays []time.Duration, err error) {
	_ = c.SetDeadline(endTime.Add(time.Minute))
	for sentAt := time.Now(); sentAt.Before(endTime); sentAt = time.Now() {
		c.enqueuePublish("devices/"+device+"/waveforms", fmt.Appendf(nil, `{"time":%d,"signals":[{"name":"probe","rate":1,"samples":[1]}]}`, sentAt.UnixMilli()))
		if err := c.flush(); err != nil {
			return nil, err
		}
		if _, err := c.readAcks(); err != nil {
			return nil, err
		}
		path := apiclient.FormatPath("/devices/%s/waveforms?signal=probe&from=%s", device, sentAt.UTC().Format(time.RFC3339Nano))
		for page := (struct{ Items []waveform.Run }{}); len(page.Items) == 0; time.Sleep(100 * time.Millisecond) {
			if err := w.Do(w.T.Context(), http.MethodGet, path, nil, &page); err != nil {
				return nil, err
			}
		}
		delays = append(delays, time.Since(sentAt))
	}
	return delays, nil
}

// BenchmarkWaveforms_LiveBeds measures readings' ack latency with and without waveforms at half of the
// beds, each for half of -seconds, and then runs all the beds for twice -seconds.
func BenchmarkWaveforms_LiveBeds(b *testing.B) {
	b.Run("embedded", func(b *testing.B) { benchmarkLiveBeds(b, "Wardwire, embedded", sitetest.BackEnds{}, 10_000) })
	b.Run("servers", func(b *testing.B) {
		benchmarkLiveBeds(b, "Wardwire, RabbitMQ + MongoDB", sitetest.NewServerBackEnds(b), 5000)
	})
}

func benchmarkLiveBeds(b *testing.B, name string, backEnds sitetest.BackEnds, bedCount int) {
	if *liveBedCountFlag > 0 {
		bedCount = *liveBedCountFlag
	}
	templates := loadBedRecording(b).buildTemplates(1)
	setupStartTime := time.Now()
	w := newWardwireSystem(b, name, backEnds, (bedCount/devicesPerGateway+1)*devicesPerGateway) // includes a bed for the probe
	w.start()
	defer w.stop()
	conns := connectMQTTClients(b, w.listMQTTLogins(false)[:bedCount+1], 64)
	defer disconnectMQTTClients(conns)
	addRow := func(metric string, value float64) {
		benchmarkReport.addRow(fmt.Sprintf("%d live beds: %s", bedCount, metric), name, value)
	}
	addRow("time to register and connect, s", time.Since(setupStartTime).Seconds())

	(&liveBedLoad{duration: time.Second}).sendLoad(b, conns[:bedCount]) // so that no phase includes the first alerts
	withoutWaveforms := &liveBedLoad{duration: getRunDuration() / 2}
	withoutWaveforms.sendLoad(b, conns[:bedCount/2])
	addRow("readings' ack p99 at half, with no waveforms, ms", testenv.PercentileMillis(withoutWaveforms.readingLatencies, 0.99))
	half := &liveBedLoad{duration: getRunDuration() / 2, templates: templates}
	half.sendLoad(b, conns[:bedCount/2])
	addRow("readings' ack p99 at half, with waveforms, ms", testenv.PercentileMillis(half.readingLatencies, 0.99))

	full := &liveBedLoad{duration: 2 * getRunDuration(), templates: templates}
	var probe errgroup.Group
	var readableDelays []time.Duration
	probe.Go(func() (err error) {
		readableDelays, err = measureReadableDelays(w, conns[bedCount], formatDeviceID(bedCount), time.Now().Add(full.duration))
		return err
	})
	meter := startResourceUsageMeter()
	startTime := time.Now()
	full.sendLoad(b, conns[:bedCount])
	elapsed := time.Since(startTime)
	for process, usage := range meter.stop() {
		addRow("cores used by "+process, usage.cpuTime.Seconds()/elapsed.Seconds())
	}
	must.NoError(b, probe.Wait())
	waitUntilSamplesStored(w, half.sampleCount+full.sampleCount)
	addRow("readings' ack p99, ms", testenv.PercentileMillis(full.readingLatencies, 0.99))
	addRow("waveforms' ack p99, ms", testenv.PercentileMillis(full.waveformLatencies, 0.99))
	addRow("longest time to readable history, ms", testenv.PercentileMillis(readableDelays, 1))
	addRow("blocks merged", w.FetchMetricValue("wardwire_writer_waveform_merges_total"))
}

func waitUntilSamplesStored(w *wardwireSystem, sampleCount int) {
	testenv.WaitUntil(w.T, "every acknowledged sample to be stored", func() bool { return int(w.FetchMetricValue(storedSamplesMetric)) >= sampleCount })
}
