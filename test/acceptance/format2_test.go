package acceptance

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/store"
	mongostore "github.com/wardwire/wardwire/internal/platform/store/mongo"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// storageFormat2SampleDirectory holds the samples of storage format 2, which its README.md describes.
const storageFormat2SampleDirectory = "testdata/format2"

// The saved site has one waveform segment in its store, and one in its waveform queue.
var (
	storedSampleSegment = newSampleSegment(waveform.Signal{Name: "ecg_ii", Rate: 250, Unit: "mV", Scale: 0.005}, firstSampleReadingTime)
	queuedSampleSegment = newSampleSegment(waveform.Signal{Name: "abp", Rate: 125, Unit: "mmHg", Scale: 0.1, Offset: 80}, firstSampleReadingTime.Add(time.Hour))
)

// newSampleSegment returns 2,000 samples of a noisy triangle wave, which are enough for the codec to
// use prediction and entropy coding. The saved samples hold these values, so they must not change.
func newSampleSegment(signal waveform.Signal, start time.Time) waveform.Segment {
	samples := make([]int32, 2000)
	for i := range samples {
		samples[i] = int32(3*max(i%200-100, 100-i%200) - 150 + i*i%7)
	}
	return waveform.Segment{Signal: signal, Start: waveform.FromTime(start), Samples: samples}
}

func encodeQueuedSampleWaveform() []byte {
	receivedAt := queuedSampleSegment.GetEnd().ToMillis()
	return waveblock.EncodeBatch(waveblock.EncodeMessage("monitor-1", receivedAt, []waveform.Segment{queuedSampleSegment}))
}

func TestStorageFormat2_DataDirectoryOpensIntact(t *testing.T) {
	site := checkSampleDataDirectoryOpensIntact(t, storageFormat2SampleDirectory)
	checkSiteHasFormat2Records(site, sitetest.BackEnds{}, storedSampleSegment, queuedSampleSegment)
}

func TestStorageFormat2_BackupRestoresIntact(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := checkSampleBackupRestoresIntact(t, b, storageFormat2SampleDirectory)
		checkSiteHasFormat2Records(site, b, storedSampleSegment)
	})
}

func TestStorageFormat2_MongoAndRabbitDumpsOpenIntact(t *testing.T) {
	site, backEnds := checkMongoAndRabbitDumpsOpenIntact(t, filepath.Join(storageFormat2SampleDirectory, "servers"))
	checkSiteHasFormat2Records(site, backEnds, storedSampleSegment, queuedSampleSegment)
}

// addFormat2Records gives site one record of each kind that format 1 lacks, on wards of their own.
func addFormat2Records(site *sitetest.Site) {
	device := site.AddDevice("monitor-1")
	patientID := site.AdmitPatient("picu", "1", "Vega")
	site.LinkDevice(patientID, device.ID, firstSampleReadingTime.Add(-time.Hour))
	site.AddUser("pat", "clinician", "picu")
	site.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "recovery", "name": "Recovery"})
	site.CallAPI(http.MethodPost, "/measures", json.RawMessage(`{"name":"lactate","unit":"mmol/L","min":0,"max":30,"label":"Lactate",
		"limits":{"high":{"above":4}},"loinc":"2524-7","hl7_codes":["LAC"]}`))
	for _, request := range []struct{ path, body string }{
		{"/score-tables/maternity", `{"name":"Maternity","pregnancy":"required",
			"rows":[{"parameter":"diastolic","scales":[{"bands":[{"max":89,"points":0},{"min":90,"points":3,"trigger":"high"}]}]}],
			"levels":[{"risk":"low","from_total":0,"interval_minutes":240},{"risk":"medium","from_total":2,"interval_minutes":60},
				{"risk":"high","from_total":5,"interval_minutes":15}]}`},
		{"/wards/recovery/limits", `{"limits":{},"score_table":"maternity"}`},
		{"/wards/picu/limits", `{"limits":{},"age_limits":{"under_1":{"temperature":{"medium":{"above":37.9}}}}}`},
		{"/wards/picu/layout", `{"measures":["lactate","temperature_2"]}`},
		{"/wards/picu/assignments", fmt.Sprintf(`{"beds":{"1":"pat"},"charge":"pat","until":%q}`, time.Now().Add(time.Hour).Format(time.RFC3339))},
		// Only a ward with no patients names the channel, so opening the sample sends nothing to it.
		{"/channels/pager", `{"type":"ntfy","url":"https://pager.invalid/recovery"}`},
		{"/wards/recovery/escalation", `{"high":[{"after_seconds":45,"notify":["channel:pager"]}]}`},
	} {
		site.CallAPI(http.MethodPut, request.path, json.RawMessage(request.body))
	}

	device.Publish(`{"time":"2026-01-02T10:00:00Z","lactate":1.25,"temperature_2":36.4}`, `{"alarms":[{"code":"asystole"}]}`)
	alarm := waitForSampleDeviceAlarm(site, patientID)
	sitetest.WaitForAPIListItems[notifications.Delivery](site, "/alerts/"+alarm.ID+"/deliveries", 1)

	message := must.Get(json.Marshal(sitetest.JSONObject{"signals": []waveform.Segment{storedSampleSegment}}))
	must.Equal(site.T, postWaveformBody(device, device.ID, message), http.StatusAccepted)
	checkPatientHasSegment(site, patientID, storedSampleSegment)
	site.CallAPI(http.MethodPost, "/patients/"+patientID+"/strips",
		sitetest.JSONObject{"from": firstSampleReadingTime, "to": firstSampleReadingTime.Add(5 * time.Second), "note": "Sinus rhythm"})
}

func waitForSampleDeviceAlarm(site *sitetest.Site, patientID string) (alarm alerts.Alert) {
	testenv.WaitUntil(site.T, "the device alarm to be in the history", func() bool {
		history := sitetest.ListAll[alerts.Alert](site, "/patients/"+patientID+"/alerts")
		index := slices.IndexFunc(history, func(a alerts.Alert) bool { return a.Code == "asystole" })
		if index >= 0 {
			alarm = history[index]
		}
		return index >= 0
	})
	return alarm
}

// checkPatientHasSegment waits for the samples of patientID in the minute from the start of expected,
// and checks that they equal it.
func checkPatientHasSegment(site *sitetest.Site, patientID string, expected waveform.Segment) {
	start := expected.Start.ToTime()
	path := fmt.Sprintf("/patients/%s/waveforms?from=%s&to=%s", patientID, start.Format(time.RFC3339), start.Add(time.Minute).Format(time.RFC3339))
	must.Equal(site.T, sitetest.WaitForAPIListItems[waveform.Segment](site, path, 1), []waveform.Segment{expected})
}

// checkSiteHasFormat2Records checks that site, which runs on b, has segments and everything else that
// addFormat2Records added.
func checkSiteHasFormat2Records(site *sitetest.Site, b sitetest.BackEnds, segments ...waveform.Segment) {
	patientID := sitetest.WaitForAPIListItems[struct{ ID string }](site, "/patients?q=vega", 1)[0].ID
	patientPath := "/patients/" + patientID
	alertPath := "/alerts/" + waitForSampleDeviceAlarm(site, patientID).ID
	for _, segment := range segments {
		checkPatientHasSegment(site, patientID, segment)
	}
	checkResponsesContain(site, map[string][]string{
		patientPath + "/strips":      {`"note":"Sinus rhythm"`, `"from":"2026-01-02T10:00:00`, `"to":"2026-01-02T10:00:05`},
		patientPath + "/alerts":      {`"condition":"device_alarm"`, `"priority":"high"`},
		patientPath + "/readings":    {`"lactate":1.25`, `"temperature_2":36.4`},
		alertPath + "/deliveries":    {`"target":"user:pat"`, `"event":"raised"`, `"reason":"phone_not_live"`},
		"/measures":                  {`"label":"Lactate"`, `"loinc":["2524-7"]`, `"hl7_codes":["LAC"]`},
		"/wards/picu/layout":         {`["lactate","temperature_2"]`},
		"/wards/picu/limits":         {`"under_1":{"temperature":{"medium":{"above":37.9}}}`},
		"/score-tables/maternity":    {`"name":"Maternity"`, `"min":90`, `"trigger":"high"`, `"interval_minutes":15`},
		"/wards/recovery/limits":     {`"score_table":"maternity"`},
		"/channels":                  {`"type":"ntfy"`, `"https://pager.invalid/recovery"`},
		"/wards/recovery/escalation": {`{"after_seconds":45,"notify":["channel:pager"]}`},
	})
	checkSiteHasSampleAssignments(site, b)
}

// checkSiteHasSampleAssignments reads the assignments from the store, as of a time within their shift,
// because the API omits the nurses once the shift has ended.
func checkSiteHasSampleAssignments(site *sitetest.Site, b sitetest.BackEnds) {
	t := site.T
	var db store.Store
	if b.MongoURL == "" {
		db = must.Get(sqlite.Open(filepath.Join(site.DataDirectory, "store.db"), testenv.NewLogger(t)))
	} else {
		db = must.Get(mongostore.Open(t.Context(), b.MongoURL, testenv.NewLogger(t)))
	}
	defer db.Close()
	assignments := must.Get(notifications.NewService(db).GetAssignments(t.Context(), "picu", vitals.FromTime(firstSampleReadingTime)))
	must.Equal(t, assignments.NurseIDsByBed, map[string]string{"1": "pat"})
	must.Equal(t, assignments.ChargeNurseID, "pat")
}
