package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	largeWardBedCount    = 2000
	concurrentBoardCount = 80
	sparklineSpanMinutes = 24
	// maxHeartbeatGap is the time without a heartbeat event after which the dashboard reports its
	// event stream as down.
	maxHeartbeatGap = 3 * time.Second
)

// BenchmarkBoards_HeartbeatGapWhileOpening opens 80 boards at once on a ward of 2,000 beds with full
// sparklines, and measures the longest gap between another ward's heartbeats.
func BenchmarkBoards_HeartbeatGapWhileOpening(b *testing.B) {
	site := sitetest.StartProcess(b, sitetest.BackEnds{}, b.TempDir()).Site
	populateLargeWard(site)
	site.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "other", "name": "Other"})
	other := site.OpenWardEventStream("other")

	for range *runsPerSystem {
		sitetest.WaitForEvent[monitorapi.Heartbeat](other, monitorapi.HeartbeatEventName, nil)
		start := time.Now()
		opened := make(chan error, 1)
		go func() { opened <- openBoardStreams(site) }()
		var longestGap time.Duration
		for previous, isLast := start, false; !isLast; previous = time.Now() {
			isLast = len(opened) > 0
			sitetest.WaitForEvent[monitorapi.Heartbeat](other, monitorapi.HeartbeatEventName, nil)
			longestGap = max(longestGap, time.Since(previous))
		}
		benchmarkReport.addRow("Longest gap in another ward's heartbeat, s: 80 boards opened on 2,000 beds", "Wardwire, embedded", longestGap.Seconds())
		if err := <-opened; err != nil || longestGap >= maxHeartbeatGap {
			b.Errorf("the longest gap was %v, expected under %v; the error from opening the boards was %v", longestGap, maxHeartbeatGap, err)
		}
		b.Logf("the boards opened within %v", time.Since(start))
	}
}

// openBoardStreams opens concurrentBoardCount event streams on the large ward, and returns once
// each has sent its snapshot.
func openBoardStreams(site *sitetest.Site) error {
	var boards errgroup.Group
	for range concurrentBoardCount {
		boards.Go(func() error {
			body, err := site.OpenStream(site.T.Context(), http.MethodGet, "/wards/large/events", "", nil)
			if err != nil {
				return err
			}
			defer body.Close()
			return skipLines(body, 2)
		})
	}
	return boards.Wait()
}

// skipLines reads body until at least lineCount lines have been read, and discards the data.
func skipLines(body io.Reader, lineCount int) error {
	buffer := make([]byte, 64<<10)
	for lineCount > 0 {
		n, err := body.Read(buffer)
		if err != nil {
			return err
		}
		lineCount -= bytes.Count(buffer[:n], []byte("\n"))
	}
	return nil
}

func populateLargeWard(site *sitetest.Site) {
	ctx := site.T.Context()
	site.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "large", "name": "Large"})
	gateway := site.AddDevice("gateway")
	site.RequireNoError(runConcurrently(largeWardBedCount, func(i int) error {
		var patient struct{ ID string }
		admission := sitetest.JSONObject{"mrn": fmt.Sprint(i), "family_name": "Patient", "birth_date": "1950-01-01", "ward": "large", "bed": fmt.Sprint(i)}
		if err := site.Do(ctx, http.MethodPost, "/patients", admission, &patient); err != nil {
			return err
		}
		if err := site.Do(ctx, http.MethodPost, "/devices", fleet.DeviceDetails{ID: formatDeviceID(i), GatewayID: "gateway"}, nil); err != nil {
			return err
		}
		return site.Do(ctx, http.MethodPost, "/patients/"+patient.ID+"/links", sitetest.JSONObject{"device": formatDeviceID(i), "from": time.Now().Add(-time.Hour)}, nil)
	}))

	readings := make([]string, sparklineSpanMinutes)
	for minute := range readings {
		measured := time.Now().Add(time.Duration(minute+1-sparklineSpanMinutes) * time.Minute)
		readings[minute] = fmt.Sprintf(`{"time":%d,"heart_rate":%d,"spo2":97,"respiratory_rate":16,"systolic":120,"diastolic":80}`, measured.Unix(), 60+minute)
	}
	payload := "[" + strings.Join(readings, ",") + "]"
	connection := must.Get(gateway.Dial())
	site.RequireNoError(runConcurrently(largeWardBedCount, func(i int) error {
		return sitetest.WaitForMQTTToken(connection.Publish("devices/"+formatDeviceID(i)+"/readings", 1, false, payload))
	}))
	testenv.WaitUntil(site.T, "the writers to store every reading", func() bool {
		return site.FetchMetricValue("wardwire_writer_readings_stored_total") >= largeWardBedCount*sparklineSpanMinutes
	})
}
