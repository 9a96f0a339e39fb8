package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

const (
	backlogDeviceCount       = 10
	secondsPerBacklogMessage = 60
)

// BenchmarkWaveforms_Backlog sends half an hour of a bed's signals from each of ten devices as JSON, in
// messages of a minute, to Wardwire over HTTPS and to VictoriaMetrics's import over plain HTTP. Each
// time runs from the first request until every sample can be read.
func BenchmarkWaveforms_Backlog(b *testing.B) {
	const metric = "Samples stored a second from a backlog in JSON"
	recording := loadBedRecording(b)
	templates := recording.buildTemplates(secondsPerBacklogMessage)
	sampleCount := 0
	for _, template := range templates {
		sampleCount += backlogDeviceCount * template.sampleCount
	}

	w := newWardwireSystem(b, "Wardwire, embedded", sitetest.BackEnds{}, backlogDeviceCount)
	w.start()
	var rates, cpuNanosPerSample []float64
	for run := range *runsPerSystem {
		origin := time.Now().Add(-time.Duration(run+1) * time.Hour)
		meter := startResourceUsageMeter()
		startTime := time.Now()
		var senders errgroup.Group
		for _, login := range w.listMQTTLogins(false) {
			senders.Go(func() error {
				client := &http.Client{Transport: &http.Transport{TLSClientConfig: login.tlsConfig}}
				return postEach(client, "https://"+w.DeviceHTTPSAddr+"/devices/"+login.clientID+"/waveforms", len(templates), func(i int) []byte { return templates[i].appendJSON(nil, origin) })
			})
		}
		must.NoError(b, senders.Wait())
		waitUntilSamplesStored(w, (run+1)*sampleCount)
		rates = append(rates, float64(sampleCount)/time.Since(startTime).Seconds())
		cpuNanosPerSample = append(cpuNanosPerSample, float64(meter.stop()["wardwire"].cpuTime)/float64(sampleCount))
	}
	w.stop()
	benchmarkReport.addRow("Server CPU for a sample of the backlog, ns", w.getName(), cpuNanosPerSample...)
	benchmarkReport.addRow(metric, w.getName(), rates...)
	benchmarkReport.addRow(metric, "VictoriaMetrics", measureVictoriaMetricsImport(b, recording, sampleCount)...)
}

// postEach posts bodyCount bodies to url, one at a time.
func postEach(client *http.Client, url string, bodyCount int, getBody func(index int) []byte) error {
	defer client.CloseIdleConnections()
	for i := range bodyCount {
		response, err := client.Post(url, "application/json", bytes.NewReader(getBody(i)))
		if err != nil {
			return err
		}
		body, _ := io.ReadAll(response.Body) // the body is used only in the error message
		if response.Body.Close(); response.StatusCode >= http.StatusMultipleChoices {
			return fmt.Errorf("%s: %s", response.Status, body)
		}
	}
	return nil
}

// measureVictoriaMetricsImport returns the samples a second of each run. Each device's bodies are the
// same, and a query parameter labels them.
func measureVictoriaMetricsImport(b *testing.B, recording bedRecording, sampleCount int) (rates []float64) {
	address := testenv.AllocateAddr(b)
	baseURL := "http://" + address
	command := exec.CommandContext(b.Context(), testenv.FindProgram(b, "victoria-metrics"), "-httpListenAddr", address, "-storageDataPath", b.TempDir())
	servers.KillWithParent(command)
	must.NoError(b, command.Start())
	b.Cleanup(func() { _ = command.Wait() }) // it is killed when the benchmark ends
	flush := func() error {
		return postEach(http.DefaultClient, baseURL+"/internal/force_flush", 1, func(int) []byte { return nil })
	}

	var bodies [][]byte
	for second := 0; second < recordingSeconds; second += secondsPerBacklogMessage {
		var body []byte
		for _, segment := range recording.cutSegments(waveform.FromTime(time.Now().Add(-time.Hour).Truncate(time.Hour)), second, secondsPerBacklogMessage) {
			for part := range segment.SplitAtGaps() {
				var values, times []byte
				for i, sample := range part.Samples {
					values = strconv.AppendInt(append(values, ','), int64(sample), 10)
					times = strconv.AppendInt(append(times, ','), int64(part.GetSampleTime(i).ToMillis()), 10)
				}
				body = fmt.Appendf(body, `{"metric":{"__name__":%q},"values":[%s],"timestamps":[%s]}`+"\n", part.Name, values[1:], times[1:])
			}
		}
		bodies = append(bodies, body)
	}
	testenv.WaitUntil(b, "VictoriaMetrics to start", func() bool { return flush() == nil })
	for run := range *runsPerSystem {
		startTime := time.Now()
		var senders errgroup.Group
		for device := range backlogDeviceCount {
			url := fmt.Sprintf("%s/api/v1/import?extra_label=device=%d-%d", baseURL, run, device)
			senders.Go(func() error {
				return postEach(&http.Client{Transport: &http.Transport{}}, url, len(bodies), func(i int) []byte { return bodies[i] })
			})
		}
		must.NoError(b, senders.Wait())
		must.NoError(b, flush())
		rates = append(rates, float64(sampleCount)/time.Since(startTime).Seconds())
	}
	return rates
}
