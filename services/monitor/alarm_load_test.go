package monitor

import (
	"cmp"
	"encoding/csv"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/state"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var recordingsDirectory = flag.String("recordings", "", "the directory that holds bidmc-numerics and physionet-2012, for TestAlarmLoad")

// nurseAlertAcknowledgeDelay is how long after an alert sounds the simulated nurse acknowledges it.
const nurseAlertAcknowledgeDelay = time.Minute

// A bedRecording holds the JSON device messages of one bed, oldest first.
type bedRecording []recordedMessage

type recordedMessage struct {
	timeSinceStart time.Duration
	jsonPayload    string
}

// A recordingDataSet describes how to find, parse and replay one directory of recordings.
type recordingDataSet struct {
	filePattern        string
	parseRecording     func(rows [][]string) bedRecording
	reportingIntervals state.ReportingIntervalProvider
	alertPollInterval  time.Duration // the time between two polls of the alerts
}

// hourlyIntervalProvider expects every measure except a spot check once an hour, which is how often
// the PhysioNet 2012 data set charted values.
type hourlyIntervalProvider struct{}

func (hourlyIntervalProvider) GetReportingInterval(device, measure string) time.Duration {
	if (defaultIntervalProvider{}).GetReportingInterval(device, measure) == 0 {
		return 0
	}
	return time.Hour
}

// parseBIDMC converts the CSV rows of a BIDMC data set file (seconds, heart rate, pulse,
// respiration, SpO2) to one device message per second.
func parseBIDMC(rows [][]string) (messages bedRecording) {
	for i, row := range rows[1:] {
		body := fmt.Sprintf(`{"heart_rate":%s,"pulse":%s,"respiratory_rate":%s,"spo2":%s}`, row[1], row[2], row[3], row[4])
		messages = append(messages, recordedMessage{time.Duration(i) * time.Second, strings.ReplaceAll(body, "NaN", "null")})
	}
	return messages
}

// physioNetMeasuresByMessage has one map per kind of device message, from PhysioNet parameter name
// to measure. An arterial line and a cuff send separate messages.
var physioNetMeasuresByMessage = []map[string]string{
	{"HR": vitals.HeartRate, "RespRate": vitals.RespiratoryRate, "Temp": vitals.Temperature, "SaO2": vitals.SpO2, "Glucose": vitals.Glucose},
	{"SysABP": vitals.Systolic, "DiasABP": vitals.Diastolic, "MAP": vitals.MeanPressure},
	{"NISysABP": vitals.Systolic, "NIDiasABP": vitals.Diastolic, "NIMAP": vitals.MeanPressure},
}

// parsePhysioNet converts the CSV rows of a PhysioNet 2012 file (time as hh:mm, parameter, value)
// to device messages, oldest first.
func parsePhysioNet(rows [][]string) (messages bedRecording) {
	for _, measures := range physioNetMeasuresByMessage {
		fields := map[time.Duration]map[string]string{}
		for _, row := range rows[1:] {
			measure, ok := measures[row[1]]
			if !ok {
				continue
			}
			offset := must.Get(time.ParseDuration(strings.Replace(row[0], ":", "h", 1) + "m"))
			if fields[offset] == nil {
				fields[offset] = map[string]string{}
			}
			fields[offset][measure] = fmt.Sprintf(`%q:{"value":%s,"unit":%q}`, measure, row[2], vitals.BuiltinCatalog.Find(measure).Unit)
		}
		for offset, members := range fields {
			messages = append(messages, recordedMessage{offset, "{" + strings.Join(slices.Sorted(maps.Values(members)), ",") + "}"})
		}
	}
	slices.SortStableFunc(messages, func(a, b recordedMessage) int { return cmp.Compare(a.timeSinceStart, b.timeSinceStart) })
	return messages
}

// An alarmCounter replays one recording per bed, and counts and acknowledges the alerts that sound.
type alarmCounter struct {
	*monitorFixture
	lastSoundedAlerts          map[string]alerts.Alert // by alert id, each alert as it was when it last sounded
	firstSoundingCountByCause  map[string]int          // how many alerts sounded for the first time, by priority and message
	repeatSoundingCountByCause map[string]int
	soundingCountByPatientID   map[string]int // how often alerts sounded, by patient id
}

// countAndAcknowledgeAlerts counts the alerts that have sounded since the previous call, and
// acknowledges each alert that has sounded for nurseAlertAcknowledgeDelay.
func (c *alarmCounter) countAndAcknowledgeAlerts() {
	for _, a := range must.Get(c.client.ListOpenAlerts(c.ctx, monitorapi.AlertQuery{})) {
		previous, hasSounded := c.lastSoundedAlerts[a.ID]
		if a.RaisedAt != previous.RaisedAt {
			cause := fmt.Sprint(a.Priority, " ", a.Message)
			if hasSounded {
				c.repeatSoundingCountByCause[cause]++
			} else {
				c.firstSoundingCountByCause[cause]++
			}
			c.soundingCountByPatientID[a.PatientID]++
			c.lastSoundedAlerts[a.ID] = a
		}
		if a.AcknowledgedAt == 0 && vitals.Now() >= a.RaisedAt.Add(nurseAlertAcknowledgeDelay) {
			must.Get(c.client.AcknowledgeAlert(c.ctx, a.ID, nurseActor))
		}
	}
}

// replayRecordings sends each recording's messages for a patient who is admitted at the first
// message and discharged after the last. It polls the alerts every pollInterval, and returns the
// total time that the patients spent in bed.
func (c *alarmCounter) replayRecordings(recordings []bedRecording, pollInterval time.Duration) (totalBedDuration time.Duration) {
	patients := map[int]string{}
	for elapsed, remaining := time.Duration(0), len(recordings); remaining > 0; elapsed += pollInterval {
		var readings []vitals.Reading
		for i, messages := range recordings {
			bed := strconv.Itoa(i + 1)
			if id := patients[i]; id != "" && len(messages) == 0 {
				must.Get(c.wardService.Discharge(c.ctx, id, vitals.Now()))
				delete(patients, i)
				remaining--
			}
			for ; len(messages) > 0 && messages[0].timeSinceStart <= elapsed; messages = messages[1:] {
				if patients[i] == "" {
					patients[i] = c.admitPatient("P"+bed, "", "d"+bed)
				}
				message := ingest.Message{Device: "d" + bed, Payload: []byte(messages[0].jsonPayload), ReceivedAt: vitals.Now()}
				result := payload.Decode(message, payload.DecodeOptions{})
				if result.Reject != nil {
					c.t.Fatalf("%s is refused: %s", message.Payload, result.Reject.Reason)
				}
				readings = append(readings, result.Readings...)
			}
			recordings[i] = messages
		}
		totalBedDuration += time.Duration(len(patients)) * pollInterval
		c.publishEnvelope(envelope.Envelope{Readings: readings})
		c.advanceFakeTime(pollInterval)
		c.countAndAcknowledgeAlerts()
	}
	return totalBedDuration
}

func (c *alarmCounter) formatReport(totalBedDuration time.Duration) string {
	days := totalBedDuration.Hours() / 24
	var report strings.Builder
	fmt.Fprintf(&report, "%.2f bed-days\n%-36s %6s %6s %12s\n", days, "cause", "first", "again", "a bed a day")
	printRow := func(cause string, first, again int) {
		fmt.Fprintf(&report, "%-36s %6d %6d %12.2f\n", cause, first, again, float64(first+again)/days)
	}
	var firstTotal, againTotal int
	causes := slices.Concat(slices.Collect(maps.Keys(c.firstSoundingCountByCause)), slices.Collect(maps.Keys(c.repeatSoundingCountByCause)))
	for _, cause := range slices.Compact(slices.Sorted(slices.Values(causes))) {
		printRow(cause, c.firstSoundingCountByCause[cause], c.repeatSoundingCountByCause[cause])
		firstTotal += c.firstSoundingCountByCause[cause]
		againTotal += c.repeatSoundingCountByCause[cause]
	}
	printRow("total", firstTotal, againTotal)
	fmt.Fprintf(&report, "soundings of each bed that had any: %v", slices.Sorted(maps.Values(c.soundingCountByPatientID)))
	return report.String()
}

// startMonitorWithIntervals runs a monitor with the fixture's configuration and the given
// intervals, and waits until it is ready.
func startMonitorWithIntervals(r *monitorFixture, intervals state.ReportingIntervalProvider) {
	r.startMonitor(r.broker)()
	config := r.monitor.Config
	config.Cache = cache.New(r.db, config.Log)
	config.Census = ward.NewCensus(config.Cache)
	config.ReportingIntervals = intervals
	config.Metrics = prometheus.NewRegistry()
	m := New(config)
	var running sync.WaitGroup
	running.Go(func() { _ = config.Cache.Run(r.ctx) })
	running.Go(func() { must.PanicOnError(m.Run(r.ctx)) })
	r.t.Cleanup(running.Wait)
	testenv.WaitUntil(r.t, "the monitor to be ready", func() bool { return m.Ready() == nil })
}

// measureAlarmLoad replays recordings through a monitor on fake time, polling the alerts every
// pollInterval. It calls checkResult with the alarm counts and the patients' total time in bed.
func measureAlarmLoad(t *testing.T, recordings []bedRecording, intervals state.ReportingIntervalProvider, pollInterval time.Duration, checkResult func(*alarmCounter, time.Duration)) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		r := newMonitorFixture(t, openEmbeddedBroker(t))
		startMonitorWithIntervals(r, intervals)
		c := &alarmCounter{monitorFixture: r, lastSoundedAlerts: map[string]alerts.Alert{}, firstSoundingCountByCause: map[string]int{}, repeatSoundingCountByCause: map[string]int{}, soundingCountByPatientID: map[string]int{}}
		checkResult(c, c.replayRecordings(recordings, pollInterval))
	})
}

func TestAlarmLoad_ReplaysPublicDataSets(t *testing.T) {
	if *recordingsDirectory == "" {
		t.Skip("give -recordings to replay the public data sets")
	}
	for name, set := range map[string]recordingDataSet{
		"bidmc-numerics": {"*.csv", parseBIDMC, defaultIntervalProvider{}, time.Second},
		"physionet-2012": {"*.txt", parsePhysioNet, hourlyIntervalProvider{}, 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			var recordings []bedRecording
			for _, path := range must.Get(filepath.Glob(filepath.Join(*recordingsDirectory, name, set.filePattern))) {
				rows := must.Get(csv.NewReader(strings.NewReader(string(must.Get(os.ReadFile(path))))).ReadAll())
				recordings = append(recordings, set.parseRecording(rows))
			}
			if len(recordings) == 0 {
				t.Fatalf("no file in %s matches %s", name, set.filePattern)
			}
			measureAlarmLoad(t, recordings, set.reportingIntervals, set.alertPollInterval, func(c *alarmCounter, bedTime time.Duration) {
				t.Log(c.formatReport(bedTime))
			})
		})
	}
}

func TestAlarmCounter_CountsFirstAndRepeatedSoundings(t *testing.T) {
	t.Parallel()
	messages := bedRecording{{0, `{"systolic":85}`}, {2 * time.Minute, `{"systolic":60}`}, {3 * time.Minute, `{"systolic":120}`}}
	measureAlarmLoad(t, []bedRecording{messages}, defaultIntervalProvider{}, 20*time.Second, func(c *alarmCounter, bedTime time.Duration) {
		expectedFirst := map[string]int{"medium Systolic pressure low": 1}
		expectedAgain := map[string]int{"high Systolic pressure low": 1}
		if !maps.Equal(c.firstSoundingCountByCause, expectedFirst) || !maps.Equal(c.repeatSoundingCountByCause, expectedAgain) || bedTime != 200*time.Second {
			t.Error(c.formatReport(bedTime))
		}
	})
}
