package acceptance

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestWaveformFormats_EndToEndScenarios(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		s := startHL7Fixture(t, b, app.HL7Options{})
		s.CallAPI(http.MethodPost, "/devices", sitetest.JSONObject{"id": "central"})
		s.runSubtest("HL7 in", testHL7WaveformsAreStoredHeldOrParked)
		s.runSubtest("FHIR in and out", testFHIRWaveformsRoundTrip)
		s.runSubtest("the simulator", testSimulatorSendsWaveforms)
	})
}

// formatWaveformORU returns a message from the gateway "central" with a heart rate, and with lead II
// at 1 Hz. samples is OBX-5.
func formatWaveformORU(device, mrn string, start time.Time, samples string) string {
	return fmt.Sprintf("MSH|^~\\&|central||||%s||ORU^R01|%s|P|2.6\rPID|1||%s\r"+
		"OBR|1||||||%[4]s\rOBX||NM|147842^^MDC||72|||||||||||||%[5]s\r"+
		"OBR|2|||69121^MDC_OBS_WAVE_CTS^MDC|||%[4]s\rOBX||NA|131330^^MDC|1.1|%[6]s|mV||||||||||||%[5]s\rOBX||NM|68320^^MDC|1.1.1|1\r",
		formatHL7Time(time.Now()), rand.Text()[:12], mrn, formatHL7Time(start), device, samples)
}

// waitForWaveformRuns waits until patientID's runs, each written as its name, its samples and "held"
// if it is, match expected.
func (s hl7Fixture) waitForWaveformRuns(patientID, expected string) {
	s.T.Helper()
	waitUntilTextEquals(s.T, expected, func() string {
		var parts []string
		for _, run := range sitetest.ListAll[waveform.Run](s.Site, "/patients/"+patientID+"/waveforms") {
			parts = append(parts, fmt.Sprint(run.Name, run.Samples))
			if run.IsOnHold {
				parts = append(parts, "held")
			}
		}
		return strings.Join(parts, " ")
	})
}

// searchSampledData returns the ids and the data of the Observations on every page of a FHIR search.
func searchSampledData(site *sitetest.Site, query string) (ids, data []string) {
	site.T.Helper()
	for _, resource := range searchFHIR(site, "/Observation?"+query, nil) {
		ids = append(ids, resource.ID)
		data = append(data, resource.ValueSampledData.Data)
	}
	return ids, data
}

func testHL7WaveformsAreStoredHeldOrParked(t *testing.T, s hl7Fixture) {
	start := time.Now().Add(-10 * time.Minute).Truncate(time.Minute)
	patient, other := s.getPatient(s.AdmitPatient("icu", "1", "Okafor")), s.getPatient(s.AdmitPatient("icu", "2", "Berg"))
	s.addDevicesBehindGateway("central", "mon-1")
	s.LinkDevice(patient.ID, "mon-1", start)

	first := formatWaveformORU("mon-1", patient.MRN, start, "1^2^^4")
	s.SendAndRequireAccepted(first, first, formatWaveformORU("mon-1", other.MRN, start.Add(2*time.Minute), "91^92^93"))
	s.waitForWaveformRuns(patient.ID, "ecg_ii[1 2] ecg_ii[4] ecg_ii[91 92 93] held")
	_, data := searchSampledData(s.Site, "category=procedure&patient="+patient.ID)
	must.Equal(t, data, []string{"1 2", "4"})
	exportPath := "/api/v1/patients/" + patient.ID + "/waveforms/export?"
	heldPeriod := "&from=" + url.QueryEscape(start.Add(time.Minute).Format(time.RFC3339))
	for _, format := range []string{"format=edf", "format=wfdb"} {
		must.Equal(t, s.SendRequest(http.MethodGet, exportPath+format, "").Status, http.StatusOK)
		must.Equal(t, s.SendRequest(http.MethodGet, exportPath+format+heldPeriod, "").Status, http.StatusNotFound)
	}
	must.Equal(t, s.AddUser("other-ward-nurse", "clinician", s.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "other", "name": "Other"})["id"].(string)).
		SendRequest(http.MethodGet, exportPath, "").Status, http.StatusForbidden)
	testenv.WaitUntil(t, "the export to be audited", func() bool {
		return slices.ContainsFunc(sitetest.ListAll[audit.Entry](s.Site, "/audit?patient="+patient.ID), func(e audit.Entry) bool { return e.Action == "export-waveforms" })
	})

	s.SendAndRequireAccepted(formatWaveformORU("mon-1", patient.MRN, start.Add(5*time.Minute), "1^x"))
	s.waitForParkedMessage(`sample 2 is "x"`)
	s.WaitForReadings("/devices/mon-1", 3)

	s.SendAndRequireAccepted(formatWaveformORU("mon-2", other.MRN, start, "5^6"))
	parked := s.waitForParkedMessage(`"mon-2"`)
	s.addDevicesBehindGateway("central", "mon-2")
	s.LinkDevice(other.ID, "mon-2", start)
	s.retryParkedMessageAndExpectState(parked, hl7log.StateDone)
	s.waitForWaveformRuns(other.ID, "ecg_ii[5 6]")
}

func testFHIRWaveformsRoundTrip(t *testing.T, s hl7Fixture) {
	start := time.Now().Add(-10 * time.Minute).Truncate(time.Minute).UTC()
	patientID := s.AdmitPatient("icu", "3", "Rossi")
	monitor := s.AddDevice("fhir-1")
	s.LinkDevice(patientID, monitor.ID, start)
	formatObservation := func(code, data string) string {
		return fmt.Sprintf(`{"resourceType":"Observation","effectiveDateTime":%q,"code":%s,"valueSampledData":{"origin":{"value":1,"code":"mV"},"period":4000,"factor":0.5,"dimensions":1,"data":%q}}`,
			start.Format(time.RFC3339), code, data)
	}
	connection := must.Get(monitor.Dial())
	must.NoError(t, sitetest.WaitForMQTTToken(connection.Publish("devices/fhir-1/waveforms", 1, false, formatObservation(`{"coding":[{"code":"131330"}]}`, "1 2 3 4 5 6 E 8"))))
	client := http.Client{Transport: &http.Transport{TLSClientConfig: monitor.NewTLSConfig(), DisableKeepAlives: true}}
	bundle := `{"resourceType":"Bundle","entry":[{"resource":` + formatObservation(`{"text":"Chest motion"}`, "7 9") + `}]}`
	response, err := client.Post("https://"+s.DeviceHTTPSAddr+"/devices/fhir-1/waveforms", "application/fhir+json", strings.NewReader(bundle))
	must.NoError(t, err)
	defer response.Body.Close()
	must.Equal(t, response.StatusCode, http.StatusAccepted)
	s.waitForWaveformRuns(patientID, "chest_motion[7 9] ecg_ii[1 2 3 4 5 6] ecg_ii[8]")

	subject := "&patient=" + patientID
	allIDs, allData := searchSampledData(s.Site, "category=procedure"+subject)
	must.Equal(t, slices.Sorted(slices.Values(allData)), []string{"1 2 3", "4 5", "6", "7 9", "8"})
	pagedIDs, _ := searchSampledData(s.Site, "category=procedure&_count=1"+subject)
	must.Equal(t, pagedIDs, allIDs)
	for query, expected := range map[string][]string{
		"code=131330&date=" + start.Add(13*time.Second).Format(time.RFC3339): {"4 5"},
		"code=urn:wardwire:signal%7Cchest_motion":                            {"7 9"},
		"status=final": nil,
	} {
		_, data := searchSampledData(s.Site, query+subject)
		must.Equal(t, data, expected)
	}
	_, status := getFHIRResource(s.Site, "/Observation?category=procedure&_sort=-date"+subject)
	must.Equal(t, status, http.StatusBadRequest)

	// An exported Observation is accepted again, and then adds nothing.
	for _, id := range allIDs {
		exported := s.SendRequest(http.MethodGet, "/fhir/Observation/"+id, "")
		must.Equal(t, exported.Status, http.StatusOK)
		must.NoError(t, sitetest.WaitForMQTTToken(connection.Publish("devices/fhir-1/waveforms", 1, false, exported.Body)))
	}
	downloadWaveformExport(s.Site, patientID, "wfdb") // waits until they are stored
	s.waitForWaveformRuns(patientID, "chest_motion[7 9] ecg_ii[1 2 3 4 5 6] ecg_ii[8]")
	must.Equal(t, len(sitetest.ListAll[json.RawMessage](s.Site, "/devices/fhir-1/rejects")), 0)
}

func testSimulatorSendsWaveforms(t *testing.T, s hl7Fixture) {
	directory := t.TempDir()
	headerPath := filepath.Join(directory, "r.hea")
	must.NoError(t, os.WriteFile(headerPath, []byte("r 1 100 3\nr.dat 80 200 8 0 1 6 0 MLII\n"), 0o600))
	must.NoError(t, os.WriteFile(filepath.Join(directory, "r.dat"), []byte{0x81, 0x82, 0x83}, 0o600))
	for _, flags := range [][]string{nil, {"--real-time"}} {
		if output := s.MustRunCommand(slices.Concat([]string{"sim", "--hub", s.MQTTAddr, headerPath}, flags)...); !strings.Contains(output, "acknowledged 3 waveform samples") {
			t.Errorf("sim %v printed %q", flags, output)
		}
	}
	s.waitForWaveformRuns(s.findPatientByMRN("SIM/1").ID, "ecg_ii[1 2 3]")
	s.waitForWaveformRuns(s.findPatientByMRN("SIM-2/1").ID, "ecg_ii[1 2 3]")

	s.MustRunCommand("sim", "--hub", s.MQTTAddr, "--beds", "1", "--waveforms", "--history", "10s", "--duration", "1s")
	patientID := s.findPatientByMRN("SIM-3/1").ID
	downloadWaveformExport(s.Site, patientID, "edf") // waits until they are stored
	runs := sitetest.ListAll[waveform.Run](s.Site, "/patients/"+patientID+"/waveforms")
	must.Equal(t, len(runs), 6)
	for _, run := range runs {
		if slices.Min(run.Samples) == slices.Max(run.Samples) {
			t.Errorf("%s is flat", run.Name)
		}
	}
}
