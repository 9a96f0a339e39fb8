package acceptance

import (
	"encoding/csv"
	"fmt"
	"maps"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

func TestReading_ReachesBoardAndHistory(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		device, patient := site.AddDevice("monitor-1"), site.AdmitPatient("icu", "1", "Okafor")
		site.LinkDevice(patient, device.ID, time.Now().Add(-time.Hour))
		stream := site.OpenWardEventStream("icu")
		if first := <-stream.Events; first.Name != monitorapi.SnapshotEventName || !strings.Contains(string(first.Data), "Okafor") {
			t.Fatalf("the stream began with %s %s", first.Name, first.Data)
		}

		// The reading's time precedes the patient's admission, and the reading is published twice.
		// It must still be shown for the patient, and be stored once.
		at := time.Now().Add(-20 * time.Second)
		device.Publish(sitetest.FormatHeartRatePayload(at, 72), sitetest.FormatHeartRatePayload(at, 72), sitetest.FormatHeartRatePayload(at.Add(time.Second), 73))

		shown := sitetest.WaitForEvent[monitorapi.ReadingUpdate](stream, monitorapi.ReadingEventName, nil)
		if latest := shown.LatestValues["heart_rate"].Number; shown.PatientID != patient || latest == nil || *latest != 72 {
			t.Errorf("the board was sent %+v", shown)
		}
		for _, owner := range []string{"/patients/" + patient, "/devices/monitor-1"} {
			stored := site.WaitForReadings(owner, 2)
			if len(stored) != 2 || stored[0].Time != vitals.FromTime(at) || *stored[0].ValuesByMeasure["heart_rate"] != 72 {
				t.Errorf("%s holds %+v", owner, stored)
			}
		}
		sitetest.WaitForEvent(stream, monitorapi.HeartbeatEventName, func(h monitorapi.Heartbeat) bool { return !h.IsHistoryDelayed && !h.IsMonitorLagging })
	})
}

func TestRefusedMessage_IsStoredReportedAndAlerted(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		device, patient := site.AddDevice("monitor-1"), site.AdmitPatient("icu", "1", "Okafor")
		site.LinkDevice(patient, device.ID, time.Now().Add(-time.Hour))
		listener, err := device.Dial()
		site.RequireNoError(err)
		notices := make(chan string, 1)
		site.RequireNoError(sitetest.WaitForMQTTToken(listener.Subscribe("devices/monitor-1/errors", 0, func(_ mqtt.Client, m mqtt.Message) {
			notices <- string(m.Payload())
		})))

		const payload = `{"time":"2027-01-02T10:00:00","heart_rate":72}`
		site.RequireNoError(sitetest.WaitForMQTTToken(listener.Publish("devices/monitor-1/readings", 1, false, payload)))

		if message := <-notices; !strings.Contains(message, "zone") {
			t.Errorf("the device received %s", message)
		}
		rejects := sitetest.WaitForAPIListItems[struct{ Reason, Payload string }](site, "/devices/monitor-1/rejects", 1)
		if rejects[0].Payload != payload || !strings.Contains(rejects[0].Reason, "zone") {
			t.Errorf("kept %+v", rejects)
		}
		if output := site.MustRunCommand("rejects", "monitor-1"); !strings.Contains(output, "zone") {
			t.Errorf("the command printed %s", output)
		}
		if a := sitetest.WaitForAPIListItems[alerts.Alert](site, "/alerts?ward=icu", 1)[0]; a.PatientID != patient || a.Kind != alerts.KindTechnical {
			t.Errorf("the alert is %+v", a)
		}
	})
}

func TestBacklog_IsAttributedToEarlierPatient(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		device := site.AddDevice("monitor-1")
		earlier, later := site.AdmitPatient("icu", "1", "Earlier"), site.AdmitPatient("icu", "2", "Later")
		link := site.LinkDevice(earlier, device.ID, time.Now().Add(-time.Hour))
		moved := time.Now().Add(-5 * time.Second)
		if status := site.CallAPIForErrorStatus(http.MethodPost, "/patients/"+later+"/links", sitetest.JSONObject{"device": device.ID}); status != http.StatusConflict {
			t.Fatalf("linking a device in use answered %d", status)
		}
		site.CallAPI(http.MethodPost, "/patients/"+earlier+"/links/"+link+"/end", sitetest.JSONObject{"at": moved})
		site.LinkDevice(later, device.ID, moved)
		stream := site.OpenWardEventStream("icu")

		device.Publish(
			fmt.Sprintf("[%s,%s]", sitetest.FormatHeartRatePayload(moved.Add(-10*time.Minute), 61), sitetest.FormatHeartRatePayload(moved.Add(-time.Millisecond), 62)),
			fmt.Sprintf(`{"time":%d,"spo2":97}`, moved.UnixMilli()))

		sitetest.WaitForEvent(stream, monitorapi.ReadingEventName, func(r monitorapi.ReadingUpdate) bool {
			if _, backlog := r.ValuesByMeasure["heart_rate"]; backlog != (r.PatientID == earlier) {
				t.Errorf("the board gave %+v to the wrong patient", r)
			}
			return r.PatientID == later
		})
		board := sitetest.WaitForEvent[monitorapi.BoardSnapshot](site.OpenWardEventStream("icu"), monitorapi.SnapshotEventName, nil)
		if _, shown := board.Beds[1].LatestValuesByMeasure["heart_rate"]; shown || board.Beds[1].Patient.ID != later {
			t.Errorf("the new patient's tile is %+v", board.Beds[1])
		}
		site.WaitForReadings("/devices/monitor-1", 3)
		if first, second := site.WaitForReadings("/patients/"+earlier, 0), site.WaitForReadings("/patients/"+later, 0); len(first) != 2 || len(second) != 1 {
			t.Errorf("the earlier patient has %+v, and the later %+v", first, second)
		}
	})
}

func TestRecordings_EveryValueIsStoredOnceForItsPatient_Volume(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(testenv.FindDataSet(t, "bidmc-numerics"), "*.csv"))
	if len(files) != 40 {
		t.Fatalf("found %d recordings, expected 40", len(files))
	}
	files = files[:testenv.ChooseCountForRaceDetector(t, len(files), 3)]
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		site.MustRunCommand(append([]string{"sim", "--hub", site.MQTTAddr}, files...)...)

		board := sitetest.WaitForEvent[monitorapi.BoardSnapshot](site.OpenWardEventStream("sim"), monitorapi.SnapshotEventName, nil)
		for i, file := range files {
			patient := board.Beds[i].Patient
			if patient.FamilyName+".csv" != filepath.Base(file) {
				t.Fatalf("bed %d holds %s", i+1, patient.FamilyName)
			}
			expected := parseBIDMCRecording(t, file)
			stored := site.WaitForReadings("/patients/"+patient.ID, len(expected))
			got := map[string]int{}
			for _, r := range stored {
				got[formatBIDMCReadingKey(r.Time.Sub(stored[0].Time).Seconds(), func(_ int, measure string) float64 {
					if r.ValuesByMeasure[measure] == nil {
						return math.NaN()
					}
					return *r.ValuesByMeasure[measure]
				})]++
			}
			if !maps.Equal(got, expected) {
				t.Errorf("%s: read back %d readings that differ from the %d recorded", patient.FamilyName, len(stored), len(expected))
			}
		}
	})
}

// parseBIDMCRecording parses a CSV recording of the BIDMC data set independently of the simulator,
// and returns the set of its readings, keyed by formatBIDMCReadingKey.
func parseBIDMCRecording(t *testing.T, file string) map[string]int {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	rows, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	number := func(cell string) float64 {
		n, err := strconv.ParseFloat(strings.TrimSpace(cell), 64)
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
	start := math.Inf(1)
	for _, row := range rows[1:] {
		start = min(start, number(row[0]))
	}
	set := map[string]int{}
	for _, row := range rows[1:] {
		set[formatBIDMCReadingKey(math.Abs(number(row[0])-start), func(column int, _ string) float64 { return number(row[column]) })] = 1
	}
	return set
}

func formatBIDMCReadingKey(offsetSeconds float64, getValue func(column int, measure string) float64) string {
	return fmt.Sprint(offsetSeconds, getValue(1, "heart_rate"), getValue(2, "pulse"), getValue(3, "respiratory_rate"), getValue(4, "spo2"))
}
