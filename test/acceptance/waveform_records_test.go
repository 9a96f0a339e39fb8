package acceptance

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/platform/wfdb"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// publicWaveformRecords lists every record of the waveforms data set.
var publicWaveformRecords = []string{
	"bidmc/bidmc_04_Signals.csv", "challenge-2015/v102s.hea", "mimic3/s25047-2704-05-04-10-44.hea", "mimic3/s25047-2704-05-04-10-44n.hea",
	"mimic4/85594648_0007.hea", "mimic4/mixedsignals.hea", "mimicdb/03700181.hea", "mitdb/100.hea", "mitdb/207.hea", "ptb/s0010_re.hea",
}

// An exportComparison is one input of testdata/compare_waveform_exports.py.
type exportComparison struct {
	SourcePath  string        `json:"source"`
	Start       waveform.Time `json:"start"`
	SignalNames []string      `json:"names"`
	EDFPath     string        `json:"edf"`
	WFDBPath    string        `json:"wfdb"`
}

// readPublicRecord returns the signals of a WFDB record, or of a CSV file of decimals at 125 Hz.
func readPublicRecord(path string, start waveform.Time) (segments []waveform.Segment) {
	if filepath.Ext(path) == ".hea" {
		return must.Get(wfdb.ReadFile(path, start))
	}
	rows := must.Get(csv.NewReader(bytes.NewReader(must.Get(os.ReadFile(path)))).ReadAll())
	for column := 1; column < len(rows[0]); column++ {
		var values []float64
		for _, row := range rows[1:] {
			values = append(values, must.Get(strconv.ParseFloat(row[column], 64)))
		}
		samples, divisor, err := waveform.QuantizeDecimals(values)
		must.PanicOnError(err)
		signal := waveform.Signal{Name: waveform.ConvertLabelToName(rows[0][column]), Rate: 125, Scale: 1 / divisor}
		segments = append(segments, waveform.Segment{Signal: signal, Start: start, Samples: samples})
	}
	return segments
}

// sendShuffledWithRepeats sends segments through the device client in parts of random length and order.
// A tenth of the parts are sent twice, and another tenth again with other boundaries.
func sendShuffledWithRepeats(d sitetest.Device, segments []waveform.Segment) {
	random := rand.New(rand.NewPCG(1, 2))
	var parts []waveform.Segment
	for _, segment := range segments {
		for from, to := 0, 0; from < len(segment.Samples); from = to {
			to = min(from+1+random.IntN(6000), len(segment.Samples))
			parts = append(parts, segment.Slice(from, to))
			switch random.IntN(10) {
			case 0:
				parts = append(parts, segment.Slice(from, to))
			case 1:
				parts = append(parts, segment.Slice((from+to)/2, min(to+100, len(segment.Samples))))
			}
		}
	}
	random.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })

	t := d.Site.T
	client := must.Get(device.Open(device.Config{
		Addr: d.Site.MQTTAddr, Credentials: must.Get(d.ToDeviceCredentials()), Logger: testenv.NewLogger(t),
		OnProblem: func(p device.Problem) { t.Errorf("the hub reported %+v", p) },
	}))
	defer client.Close()
	for _, s := range parts {
		must.NoError(t, client.SendWaveforms(device.Waveform{Name: s.Name, Time: s.Start.ToTime(), Rate: s.Rate, Unit: s.Unit, Scale: s.Scale, Offset: s.Offset, Samples: s.Samples}))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*testenv.WaitTimeout)
	defer cancel()
	must.NoError(t, client.FlushWaveforms(ctx))
}

// requireSameSamples fails unless runs hold each sample of segments once, with its signal's
// description and within 1 ms of its time. It returns the number of samples.
func requireSameSamples(t testing.TB, runs []waveform.Run, segments []waveform.Segment) (sampleCount int) {
	t.Helper()
	remainingByName := map[string][]waveform.Segment{}
	for _, segment := range segments {
		remainingByName[segment.Name] = slices.AppendSeq(remainingByName[segment.Name], segment.SplitAtGaps())
	}
	for _, run := range runs {
		for got := run.Segment; len(got.Samples) > 0; {
			remaining := remainingByName[run.Name]
			if len(remaining) == 0 {
				t.Fatalf("%s has %d samples at %v that were never sent", run.Name, len(got.Samples), got.Start)
			}
			expected := remaining[0]
			count := min(len(got.Samples), len(expected.Samples))
			timeError := math.Abs(float64(got.Start - expected.Start))
			if got.Signal != expected.Signal || timeError > float64(waveform.Millisecond) || !slices.Equal(got.Samples[:count], expected.Samples[:count]) {
				t.Fatalf("the samples of %+v at %v differ from those of %+v at %v", got.Signal, got.Start, expected.Signal, expected.Start)
			}
			sampleCount += count
			got = got.Slice(count, len(got.Samples))
			remaining[0] = expected.Slice(count, len(expected.Samples))
			if len(remaining[0].Samples) == 0 {
				remainingByName[run.Name] = remaining[1:]
			}
		}
	}
	for name, remaining := range remainingByName {
		if len(remaining) > 0 {
			t.Fatalf("%s lacks the samples from %v", name, remaining[0].Start)
		}
	}
	return sampleCount
}

func downloadWaveformExport(site *sitetest.Site, patientID, format string) (path string) {
	site.T.Helper()
	response := site.SendRequest(http.MethodGet, "/api/v1/patients/"+patientID+"/waveforms/export?format="+format, "")
	if response.Status != http.StatusOK {
		site.T.Fatalf("the %s export answered %d: %s", format, response.Status, response.Body)
	}
	path = filepath.Join(site.T.TempDir(), "export."+format)
	site.RequireNoError(os.WriteFile(path, []byte(response.Body), 0o600))
	return path
}

func TestWaveforms_PublicRecordsRoundTripAndExport_Volume(t *testing.T) {
	testenv.SkipUnderRaceDetector(t)
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		start := time.Now().Add(-3 * time.Hour).Truncate(time.Second).Add(123 * time.Millisecond)
		var comparisons []exportComparison
		sampleCount := 0
		for index, name := range publicWaveformRecords {
			t.Log(name)
			comparison := exportComparison{SourcePath: testenv.FindDataSet(t, "waveforms/"+name), Start: waveform.FromTime(start)}
			segments := readPublicRecord(comparison.SourcePath, comparison.Start)
			for _, segment := range segments {
				if !slices.Contains(comparison.SignalNames, segment.Name) {
					comparison.SignalNames = append(comparison.SignalNames, segment.Name)
				}
			}
			monitor := site.AddDevice(fmt.Sprint("monitor-", index))
			patientID := site.AdmitPatient("icu", strconv.Itoa(index), "Okafor")
			site.LinkDevice(patientID, monitor.ID, start)
			sendShuffledWithRepeats(monitor, segments)

			// An export waits until every acknowledged sample is stored.
			comparison.EDFPath = downloadWaveformExport(site, patientID, "edf")
			comparison.WFDBPath = downloadWaveformExport(site, patientID, "wfdb")
			comparisons = append(comparisons, comparison)
			sampleCount += requireSameSamples(t, sitetest.ListAll[waveform.Run](site, "/patients/"+patientID+"/waveforms"), segments)
		}

		command := exec.CommandContext(t.Context(), testenv.FindProgram(t, "waveform-python"), "testdata/compare_waveform_exports.py")
		command.Stdin = bytes.NewReader(must.Get(json.Marshal(comparisons)))
		command.Stderr = t.Output()
		output, err := command.Output()
		must.NoError(t, err)
		must.Equal(t, strings.TrimSpace(string(output)), strconv.Itoa(sampleCount))
		t.Logf("%d samples are equal in the source, the API and both exports", sampleCount)
	})
}
