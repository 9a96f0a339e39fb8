package acceptance

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/cli/simulator"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// wardFixture is one test's ward on a site that several tests share.
type wardFixture struct {
	*sitetest.Site
	wardID string
}

func TestWardCare_EndToEndScenarios(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		for id, test := range map[string]func(wardFixture){
			"the-next-patient-inherits-nothing":    wardFixture.testReusedBedStartsWithFreshState,
			"a-correction-moves-everything":        wardFixture.testLinkCorrectionMovesReadingsAndAlerts,
			"values-by-hand-alert-and-are-charted": wardFixture.testManualObservationsAlertAndAreCharted,
			"unclaimed-readings-can-be-claimed":    wardFixture.testUnlinkedReadingsCanBeLinked,
			"a-list-is-imported-once":              wardFixture.testPatientImportIsIdempotent,
			"demo-scenarios-raise-alerts":          wardFixture.testDemoScenariosRaiseAlerts,
			"recorded-stays-alert":                 wardFixture.testPhysioNetRecordingsRaiseAlerts,
		} {
			t.Run(id, func(t *testing.T) {
				t.Parallel()
				subtestSite := *site
				subtestSite.T = t
				subtestSite.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": id, "name": id})
				test(wardFixture{&subtestSite, id})
			})
		}
	})
}

// admitPatientWithLinkedDevice admits a new patient to the bed bedLabel, and links a new device to
// the patient starting linkAge ago.
func (w wardFixture) admitPatientWithLinkedDevice(bedLabel string, linkAge time.Duration) (patientID, linkID string, device sitetest.Device) {
	patientID, device = w.AdmitPatient(w.wardID, bedLabel, "Okafor"), w.AddDevice(w.wardID+"-"+bedLabel)
	return patientID, w.LinkDevice(patientID, device.ID, time.Now().Add(-linkAge)), device
}

// waitForBoardTile waits until the ward board's tile for bed matches expectedSummary, and returns
// the tile. The summary lists values and then alerts, as in "heart_rate=25 high:breach".
func (w wardFixture) waitForBoardTile(bed, expectedSummary string) (tile monitorapi.Tile) {
	w.T.Helper()
	var got []string
	defer func() { w.T.Logf("bed %s last showed %q", bed, got) }()
	testenv.WaitUntil(w.T, "bed "+bed+" to show "+expectedSummary, func() bool {
		var board monitorapi.BoardSnapshot
		w.RequireNoError(w.Do(w.T.Context(), http.MethodGet, "/wards/"+w.wardID+"/board", nil, &board))
		tile, got = board.Beds[slices.IndexFunc(board.Beds, func(t monitorapi.Tile) bool { return t.BedName == bed })], nil
		for measure, v := range tile.LatestValuesByMeasure {
			if v.Number != nil {
				got = append(got, fmt.Sprint(measure, "=", *v.Number))
			}
		}
		slices.Sort(got)
		for _, a := range tile.Alerts {
			got = append(got, fmt.Sprint(a.Priority, ":", a.Condition))
		}
		return strings.Join(got, " ") == expectedSummary
	})
	return tile
}

func (w wardFixture) waitForAlert(patientID, description string, isExpectedAlert func(alerts.Alert) bool) {
	w.T.Helper()
	testenv.WaitUntil(w.T, description, func() bool {
		return slices.ContainsFunc(sitetest.ListAll[alerts.Alert](w.Site, "/patients/"+patientID+"/alerts"), isExpectedAlert)
	})
}

// getTrendMaximum returns the highest value of measure in the patient's trend over 30 days.
func (w wardFixture) getTrendMaximum(patient, measure string) (peak float64) {
	var trend history.Trend
	w.RequireNoError(w.Do(w.T.Context(), http.MethodGet, "/patients/"+patient+"/trend?from="+vitals.Now().Add(-30*24*time.Hour).String(), nil, &trend))
	for _, b := range trend.BucketsByMeasure[measure] {
		peak = max(peak, b.Max)
	}
	return peak
}

func (w wardFixture) testReusedBedStartsWithFreshState() {
	first, _, device := w.admitPatientWithLinkedDevice("1", time.Minute)
	w.CallAPI(http.MethodPut, "/wards/"+w.wardID+"/limits", sitetest.JSONObject{"limits": alerts.Limits{"heart_rate": {HighPriority: alerts.Thresholds{UpperLimit: new(150.0)}}}})
	w.CallAPI(http.MethodPut, "/patients/"+first+"/limits", sitetest.JSONObject{
		"spo2_scale_2": true, "limits": alerts.Limits{"temperature": {MediumPriority: alerts.Thresholds{UpperLimit: new(37.5)}}},
	})
	device.Publish(`{"temperature":38}`)
	w.waitForBoardTile("1", "temperature=38 medium:breach")
	w.CallAPI(http.MethodPost, "/patients/"+first+"/discharge", nil)

	next := w.AdmitPatient(w.wardID, "1", "Next")
	w.LinkDevice(next, device.ID, time.Now())
	if tile := w.waitForBoardTile("1", ""); tile.NEWS2.UsesSpO2Scale2 {
		w.T.Error("the SpO2 scale was inherited")
	}
	device.Publish(`{"temperature":38.1,"heart_rate":150}`)
	w.waitForBoardTile("1", "heart_rate=150 temperature=38.1 high:breach")
	w.waitForAlert(first, "the first patient's alert to end", func(a alerts.Alert) bool { return a.EndReason == alerts.EndReasonDischarged })
	if readings := w.WaitForReadings("/patients/"+next, 1); len(readings) != 1 {
		w.T.Errorf("the next patient has %+v", readings)
	}
}

func (w wardFixture) testLinkCorrectionMovesReadingsAndAlerts() {
	wrong, link, device := w.admitPatientWithLinkedDevice("1", 2*time.Hour)
	right := w.AdmitPatient(w.wardID, "2", "Right")
	device.Publish(sitetest.FormatHeartRatePayload(time.Now().Add(-time.Hour), 190))
	w.CallAPI(http.MethodPost, "/alerts/"+w.waitForBoardTile("1", "heart_rate=190 low:late_breach").Alerts[0].ID+"/acknowledge", nil)
	device.Publish(sitetest.FormatHeartRatePayload(time.Now(), 25))
	w.waitForBoardTile("1", "heart_rate=25 high:breach")
	w.WaitForReadings("/patients/"+wrong, 2)

	w.CallAPI(http.MethodPost, "/patients/"+wrong+"/links/"+link+"/correct", sitetest.JSONObject{"patient": right, "reason": "wrong bed"})
	w.waitForBoardTile("1", "")
	w.waitForBoardTile("2", "heart_rate=25 high:breach") // the alert for the old reading was acknowledged, so it moves only in the history
	if from, to := w.getTrendMaximum(wrong, "heart_rate"), w.getTrendMaximum(right, "heart_rate"); from != 0 || to != 190 {
		w.T.Errorf("the trends peak at %v and %v", from, to)
	}
	for _, condition := range []alerts.Condition{alerts.Breach, alerts.LateBreach} {
		w.waitForAlert(wrong, "the alert to leave", func(a alerts.Alert) bool {
			return a.Condition == condition && a.EndReason == alerts.EndReasonReassigned
		})
		w.waitForAlert(right, "the alert to arrive", func(a alerts.Alert) bool { return a.Condition == condition })
	}
}

func (w wardFixture) testManualObservationsAlertAndAreCharted() {
	patient, overdue := w.AdmitPatient(w.wardID, "1", "Okafor"), "/wards/"+w.wardID+"/rounds?overdue=true"
	sitetest.WaitForAPIListItems[sitetest.JSONObject](w.Site, overdue, 1)
	w.CallAPI(http.MethodPost, "/patients/"+patient+"/observations", sitetest.JSONObject{
		"consciousness": "alert", "oxygen": false, "values": sitetest.JSONObject{"temperature": 39.5},
	})
	if tile := w.waitForBoardTile("1", "temperature=39.5 medium:breach"); !tile.LatestValuesByMeasure["temperature"].IsManuallyEntered || tile.NEWS2.TotalPoints != 2 {
		w.T.Errorf("the tile is %+v", tile)
	}
	sitetest.WaitForAPIListItems[sitetest.JSONObject](w.Site, overdue, 1) // still overdue: four NEWS2 parameters have never been observed
	w.WaitForReadings("/patients/"+patient, 1)
	if rounds := sitetest.ListAll[sitetest.JSONObject](w.Site, "/patients/"+patient+"/observations"); len(rounds) != 1 || w.getTrendMaximum(patient, "temperature") != 39.5 {
		w.T.Errorf("the rounds are %v", rounds)
	}

	file, err := w.OpenStream(w.T.Context(), http.MethodGet, "/patients/"+patient+"/export?temperature=F", "", nil)
	w.RequireNoError(err)
	defer file.Close()
	if text, err := io.ReadAll(file); err != nil || !strings.Contains(string(text), ",by hand,,,,,103.1,") || strings.Count(string(text), "\n") != 2 {
		w.T.Errorf("the export is %s, %v", text, err)
	}
	testenv.WaitUntil(w.T, "the export to be on record", func() bool {
		return strings.Contains(fmt.Sprint(sitetest.ListAll[sitetest.JSONObject](w.Site, "/audit?patient="+patient)), "export-readings")
	})

	w.CallAPI(http.MethodPost, "/patients/"+patient+"/observations", sitetest.JSONObject{
		"values": sitetest.JSONObject{"respiratory_rate": 16, "spo2": 98, "pulse": 70, "systolic": 120},
	})
	testenv.WaitUntil(w.T, "no one to be overdue", func() bool { return len(sitetest.ListAll[sitetest.JSONObject](w.Site, overdue)) == 0 })
}

func (w wardFixture) testUnlinkedReadingsCanBeLinked() {
	device, patient, first := w.AddDevice(w.wardID), w.AdmitPatient(w.wardID, "1", "Okafor"), time.Now().Add(-time.Hour)
	w.CallAPI(http.MethodPatch, "/devices/"+device.ID, sitetest.JSONObject{"ward": w.wardID})
	device.Publish(sitetest.FormatHeartRatePayload(first, 170), sitetest.FormatHeartRatePayload(time.Now(), 80))
	w.WaitForReadings("/devices/"+device.ID, 2)
	type unclaimed struct{ First vitals.Time }
	found := sitetest.WaitForAPIListItems[unclaimed](w.Site, "/unclaimed?ward="+w.wardID, 1)[0]
	otherWardClient := w.WithToken(w.CallAPI(http.MethodPost, "/tokens", sitetest.JSONObject{"name": w.wardID, "role": "integration", "wards": []string{"elsewhere"}})["token"].(string))
	if seen := sitetest.ListAll[unclaimed](otherWardClient, "/unclaimed"); found.First != vitals.FromTime(first) || len(seen) != 0 {
		w.T.Errorf("found %+v, and another ward %+v", found, seen)
	}
	w.LinkDevice(patient, device.ID, found.First.ToTime())
	w.waitForBoardTile("1", "heart_rate=80 low:late_breach")
	if left := sitetest.ListAll[unclaimed](w.Site, "/unclaimed?ward="+w.wardID); len(left) != 0 {
		w.T.Errorf("still unclaimed: %+v", left)
	}
}

func (w wardFixture) testPatientImportIsIdempotent() {
	file := filepath.Join(w.T.TempDir(), "list.csv")
	w.RequireNoError(os.WriteFile(file, fmt.Appendf(nil, "MRN;Surname;DOB;Ward;Bed\nL1;Müller;1950-06-15;%[1]s;1\nL2;Novak;03/04/1960;%[1]s;2\n", w.wardID), 0o600))
	for _, run := range [][]string{{"--dry-run", "to add: 1"}, {"--dry-run=false", "added: 1"}, {"--dry-run=false", "on record: 1"}} {
		output, err := w.RunCommand("patient", "import", file, run[0])
		if printed := fmt.Sprint(output, err); err == nil || !strings.Contains(printed, run[1]) || !strings.Contains(printed, `row 3: birth_date "03/04/1960"`) {
			w.T.Errorf("%s said %s", run[0], printed)
		}
	}
	if tile := w.waitForBoardTile("1", ""); tile.Patient.FamilyName != "Müller" {
		w.T.Errorf("bed 1 has %+v", tile.Patient)
	}
}

func (w wardFixture) runSimulator(ctx context.Context, config simulator.Config, device sitetest.Device, source simulator.ReadingSource) error {
	config.HubMQTTAddr = w.MQTTAddr
	simulation, err := simulator.New(config)
	credentials, credentialsErr := device.ToDeviceCredentials()
	if err = errors.Join(err, credentialsErr); err != nil {
		return err
	}
	return simulation.Run(ctx, simulator.Bed{Credentials: credentials, Source: source})
}

func (w wardFixture) testPhysioNetRecordingsRaiseAlerts() {
	// replay sends the PhysioNet recording recordingID up to the last line that ends in
	// lastLineSuffix. The timestamps are shifted so that the final reading is measured now.
	replay := func(recordingID, lastLineSuffix string) (patient string) {
		text, err := os.ReadFile(testenv.FindDataSet(w.T, "physionet-2012/"+recordingID+".txt"))
		w.RequireNoError(err)
		recording, err := simulator.ReadRecording(strings.NewReader(string(text[:strings.LastIndex(string(text), lastLineSuffix)+len(lastLineSuffix)])), charset.EncodingChoice{})
		w.RequireNoError(err)
		patient, _, device := w.admitPatientWithLinkedDevice(recordingID, 72*time.Hour)
		w.RequireNoError(w.runSimulator(w.T.Context(), simulator.Config{}, device, recording.ToReadingsEndingAt(time.Now())))
		return patient
	}
	w.waitForAlert(replay("132960", ",HR,0\n"), "a high alert for the heart rate of 0", func(a alerts.Alert) bool {
		return a.Priority == alerts.PriorityHigh && a.Message == "Check patient" && *a.Value == 0
	})
	lowTemperaturePatient := replay("132895", ",Temp,-17.8\n")
	w.waitForAlert(lowTemperaturePatient, "the temperature to be doubted", func(a alerts.Alert) bool { return a.Condition == alerts.DoubtfulValue && a.Measure == "temperature" })
	testenv.WaitUntil(w.T, "-17.8 to be stored as doubtful", func() bool {
		return slices.ContainsFunc(w.WaitForReadings("/patients/"+lowTemperaturePatient, 1), func(r vitals.View) bool {
			return slices.Contains(r.DoubtfulMeasures, "temperature") && *r.ValuesByMeasure["temperature"] == -17.8
		})
	})
	for _, a := range sitetest.ListAll[alerts.Alert](w.Site, "/patients/"+lowTemperaturePatient+"/alerts") {
		if a.Value != nil && *a.Value == -17.8 {
			w.T.Errorf("it was taken for a vital sign: %+v", a)
		}
	}
}

// testDemoScenariosRaiseAlerts runs the demo's patient scenarios at 30 times normal speed, so that
// their first five minutes take ten seconds.
func (w wardFixture) testDemoScenariosRaiseAlerts() {
	ctx, stop := context.WithCancel(w.T.Context())
	var simulations errgroup.Group
	defer func() { stop(); w.RequireNoError(simulations.Wait()) }()
	patients := map[simulator.Scenario]string{}
	for n, story := range []simulator.Scenario{simulator.ScenarioStable, simulator.ScenarioDeterioration, simulator.ScenarioProbeOff, simulator.ScenarioOffline} {
		patient, _, device := w.admitPatientWithLinkedDevice(fmt.Sprint(n), time.Minute)
		simulated := simulator.NewPatient(1, n)
		simulated.Scenario = story
		patients[story] = patient
		if story == simulator.ScenarioOffline { // the monitor's clock runs at normal speed
			w.CallAPI(http.MethodPut, "/devices/"+device.ID+"/intervals", sitetest.JSONObject{"intervals": sitetest.JSONObject{"heart_rate": 1}})
		}
		config := simulator.Config{SpeedMultiplier: 30, Intervals: map[string]time.Duration{vitals.Systolic: 2 * time.Minute}}
		simulations.Go(func() error { return w.runSimulator(ctx, config, device, simulated) })
	}
	w.waitForAlert(patients[simulator.ScenarioDeterioration], "a breach", func(a alerts.Alert) bool { return a.Condition == alerts.Breach })
	w.waitForAlert(patients[simulator.ScenarioProbeOff], "a probe to fall off", func(a alerts.Alert) bool { return a.Condition == alerts.ProbeOff })
	var gap vitals.Span
	w.waitForAlert(patients[simulator.ScenarioOffline], "a device to drop out and return", func(a alerts.Alert) bool {
		gap = vitals.Span{From: a.ConditionStartTime.Add(time.Second), To: a.RaisedAt}
		return a.Condition == alerts.DeviceSilent && a.EndReason == alerts.EndReasonResolved
	})
	sitetest.WaitForAPIListItems[vitals.View](w.Site, fmt.Sprintf("/patients/%s/readings?from=%s&to=%s", patients[simulator.ScenarioOffline], gap.From, gap.To), 1)
	if raised := sitetest.ListAll[alerts.Alert](w.Site, "/patients/"+patients[simulator.ScenarioStable]+"/alerts"); len(raised) > 0 {
		w.T.Errorf("the stable patient has %+v", raised)
	}
}

func TestEscalation_UnacknowledgedAlertIsSentToSignedWebhook(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		key, posts := []byte("a secret of at least 24 bytes"), make(chan string, 10)
		var attempts atomic.Int32
		receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			mac := hmac.New(sha256.New, key)
			fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp"), body)
			if attempts.Add(1) == 1 || r.Header.Get("Webhook-Signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			posts <- string(body)
		}))
		defer receiver.Close()
		w := wardFixture{sitetest.Start(t, b, func(c *app.Config) {
			c.EscalateURL = receiver.URL
			c.EscalateSecret = base64.StdEncoding.EncodeToString(key)
			c.EscalationDelays = alerts.EscalationDelays{alerts.PriorityHigh: 100 * time.Millisecond}
		}), "icu"}
		patient, _, device := w.admitPatientWithLinkedDevice("1", time.Minute)
		device.Publish(sitetest.FormatHeartRatePayload(time.Now(), 20))
		select {
		case post := <-posts:
			if !strings.Contains(post, patient) || strings.Contains(post, "Okafor") {
				t.Errorf("the webhook was sent %s", post)
			}
		case <-time.After(testenv.WaitTimeout):
			t.Fatal("the webhook was not called")
		}
	})
}
