package acceptance

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// formatTemperatureORU returns a message from the gateway "central" with one
// temperature, whose OBX-11 is status.
func formatTemperatureORU(device, mrn string, at time.Time, value, status string) string {
	return fmt.Sprintf("MSH|^~\\&|central||||%s||ORU^R01|%s|P|2.6\rPID|1||%s\rOBR|1\rOBX||NM|8310-5^^LN||%s|Cel|||||%s|||%s||||%s\r",
		formatHL7Time(time.Now()), rand.Text()[:12], mrn, value, status, formatHL7Time(at), device)
}

// waitUntilTextEquals polls getText until it returns expected, and logs each change of the text. It
// fails the test after testenv.WaitTimeout.
func waitUntilTextEquals(t testing.TB, expected string, getText func() string) {
	t.Helper()
	last := expected
	testenv.WaitUntil(t, fmt.Sprintf("the text %q", expected), func() bool {
		if actual := getText(); actual != last {
			t.Logf("expected %q, and now got %q", expected, actual)
			last = actual
		}
		return last == expected
	})
}

var (
	fhirTemperaturePattern = regexp.MustCompile(`"valueQuantity":\{"value":([\d.]+)`)
	csvTemperaturePattern  = regexp.MustCompile(`,(3\d\.\d),`)
)

// expectExportedTemperatures checks that both FHIR and the CSV export give exactly the expected
// temperatures for patient.
func (s hl7Fixture) expectExportedTemperatures(patient string, expected ...string) {
	s.T.Helper()
	for path, pattern := range map[string]*regexp.Regexp{
		"/fhir/Observation?_sort=date&patient=" + patient: fhirTemperaturePattern,
		"/api/v1/patients/" + patient + "/export":         csvTemperaturePattern,
	} {
		response := s.SendRequest(http.MethodGet, path, "")
		var actual []string
		for _, match := range pattern.FindAllStringSubmatch(response.Body, -1) {
			actual = append(actual, match[1])
		}
		if response.Status != http.StatusOK || !slices.Equal(actual, expected) {
			s.T.Errorf("%s gave status %d and %q, expected %q", path, response.Status, actual, expected)
		}
	}
}

// waitForTemperatureReadings waits until the readings of ownerPath ("/patients/ID" or
// "/devices/ID") match expected: each temperature, "was:" before a superseded value, and "held"
// after a held reading.
func (s hl7Fixture) waitForTemperatureReadings(ownerPath, expected string) {
	s.T.Helper()
	waitUntilTextEquals(s.T, expected, func() string {
		var parts []string
		for _, r := range sitetest.ListAll[vitals.View](s.Site, ownerPath+"/readings") {
			if value := r.ValuesByMeasure[vitals.Temperature]; value != nil {
				parts = append(parts, fmt.Sprint(*value))
			}
			if value := r.SupersededValuesByMeasure[vitals.Temperature]; value != nil {
				parts = append(parts, fmt.Sprint("was:", *value))
			}
			if r.IsOnHold {
				parts = append(parts, "held")
			}
		}
		return strings.Join(parts, " ")
	})
}

// waitForOpenAlertConditions waits until the conditions of the open alerts of patientID, sorted and
// separated by spaces, equal expectedConditions.
func (s hl7Fixture) waitForOpenAlertConditions(patientID, expectedConditions string) {
	s.T.Helper()
	waitUntilTextEquals(s.T, expectedConditions, func() string {
		var conditions []string
		for _, a := range sitetest.ListAll[alerts.Alert](s.Site, "/alerts") {
			if a.PatientID == patientID {
				conditions = append(conditions, string(a.Condition))
			}
		}
		slices.Sort(conditions)
		return strings.Join(conditions, " ")
	})
}

// admitPatientWithGatewayDevice admits a patient called familyName, registers a device behind the
// gateway "central", and links the device to the patient starting an hour ago.
func (s hl7Fixture) admitPatientWithGatewayDevice(familyName string) (patient patientWithLocation, deviceID string) {
	deviceID = "device-" + familyName
	s.addDevicesBehindGateway("central", deviceID)
	patient = s.getPatient(s.AdmitPatient("icu", familyName, familyName))
	s.LinkDevice(patient.ID, deviceID, time.Now().Add(-time.Hour))
	return patient, deviceID
}

func TestHolds_WrongValuesStayOutOfHealthRecord(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		receiver := &outboundResultChecker{HL7Receiver: sitetest.NewHL7Receiver(t), t: t}
		s := startHL7Fixture(t, b, app.HL7Options{Results: receiver.Address, ResultsEvery: time.Second})
		s.addDevicesBehindGateway("", "central")
		for name, test := range map[string]func(*testing.T, hl7Fixture, *outboundResultChecker){
			"patient mismatch": testMRNMismatchHoldsReadings, "amended results": testAmendedORUReplacesEarlierValue, "slow clock": testSlowDeviceClockHoldsReadings,
		} {
			s.runSubtest(name, func(t *testing.T, s hl7Fixture) {
				receiver.t = t
				test(t, s, receiver)
			})
		}
	})
}

func testMRNMismatchHoldsReadings(t *testing.T, s hl7Fixture, receiver *outboundResultChecker) {
	ann, device := s.admitPatientWithGatewayDevice("Ann")
	bob := s.getPatient(s.AdmitPatient("icu", "Bob", "Bob"))
	start := waitUntilPastNextWholeSecond(t, 3*time.Second)
	s.SendAndRequireAccepted(formatTemperatureORU(device, bob.MRN, start, "39.8", "F"),
		formatTemperatureORU(device, bob.MRN, start.Add(time.Second), "39.9", "F"))
	s.waitForOpenAlertConditions(ann.ID, "breach patient_mismatch")
	s.waitForOpenAlertConditions(bob.ID, "patient_mismatch")
	s.SendAndRequireAccepted(formatTemperatureORU(device, "unknown", start.Add(2*time.Second), "36.5", "F"))
	s.waitForTemperatureReadings("/patients/"+ann.ID, "39.8 held 39.9 held 36.5")
	s.waitForTemperatureReadings("/devices/"+device, "39.8 held 39.9 held 36.5")
	s.expectExportedTemperatures(ann.ID, "36.5")
	receiver.expectOutboundResults("Ann R 36.5")
	if trend := s.SendRequest(http.MethodGet, "/api/v1/patients/"+ann.ID+"/trend", ""); !strings.Contains(trend.Body, `"held":true`) {
		t.Errorf("the trend marks no bucket as held: %s", trend.Body)
	}

	s.CallAPI(http.MethodPost, "/patients/"+ann.ID+"/holds/confirm", sitetest.JSONObject{"device": device, "to": start.Add(time.Second), "reason": "wristband checked"})
	receiver.expectOutboundResults("Ann R 39.8")
	conflict := sitetest.ListAll[hold.Conflict](s.Site, "/patients/"+bob.ID+"/holds")[0]
	s.CallAPI(http.MethodPost, "/patients/"+conflict.LinkedPatientID+"/links/"+conflict.LinkID+"/correct",
		sitetest.JSONObject{"from": conflict.HeldFrom, "to": conflict.HeldUntil, "patient": conflict.LikelyPatientID, "reason": "wrong bed"})
	receiver.expectOutboundResults("Bob R 39.9")
	s.expectExportedTemperatures(ann.ID, "39.8", "36.5")
	s.expectExportedTemperatures(bob.ID, "39.9")
	s.waitForOpenAlertConditions(bob.ID, "breach")
	testenv.WaitUntil(t, "the confirmation to be audited", func() bool {
		return slices.ContainsFunc(sitetest.ListAll[audit.Event](s.Site, "/audit?patient="+ann.ID), func(e audit.Event) bool {
			return e.Action == "confirm-holds" && e.TargetResource == device && strings.HasSuffix(e.Detail, "wristband checked")
		})
	})
}

func testAmendedORUReplacesEarlierValue(t *testing.T, s hl7Fixture, receiver *outboundResultChecker) {
	cat, device := s.admitPatientWithGatewayDevice("Cat")
	at := waitUntilPastNextWholeSecond(t, time.Second)
	original := formatTemperatureORU(device, cat.MRN, at, "39.8", "F")
	s.SendAndRequireAccepted(original)
	s.waitForOpenAlertConditions(cat.ID, "breach")
	receiver.expectOutboundResults("Cat R 39.8")

	s.SendAndRequireAccepted(formatTemperatureORU(device, cat.MRN, at, "36.8", "C"), original)
	s.waitForOpenAlertConditions(cat.ID, "")
	s.waitForTemperatureReadings("/patients/"+cat.ID, "36.8 was:39.8")
	s.expectExportedTemperatures(cat.ID, "36.8")
	receiver.expectOutboundResults("Cat W 39.8", "Cat R 36.8")

	s.SendAndRequireAccepted(formatTemperatureORU(device, cat.MRN, at, "", "D"))
	receiver.expectOutboundResults("Cat W 36.8")
	s.expectExportedTemperatures(cat.ID)

	// The message that withdraws the value (OBX-11 "W") is parked for its test flag in MSH-11.
	// Retrying that message must withdraw the value.
	s.SendAndRequireAccepted(formatTemperatureORU(device, cat.MRN, at.Add(time.Second), "39.7", "F"),
		strings.Replace(formatTemperatureORU(device, cat.MRN, at.Add(time.Second), "39.7", "W"), "|P|", "|T|", 1))
	s.waitForOpenAlertConditions(cat.ID, "breach")
	receiver.expectOutboundResults("Cat R 39.7")
	s.retryParkedMessageAndExpectState(s.waitForParkedMessage("MSH-11"), "done")
	s.waitForOpenAlertConditions(cat.ID, "")
	receiver.expectOutboundResults("Cat W 39.7")
}

func testSlowDeviceClockHoldsReadings(t *testing.T, s hl7Fixture, _ *outboundResultChecker) {
	const lag = 10 * time.Minute
	dan, device := s.admitPatientWithGatewayDevice("Dan")
	s.SendAndRequireAccepted(formatTemperatureORU(device, "", time.Now().Add(-lag-5*time.Second), "36.1", "F"))
	s.CallAPI(http.MethodPost, "/patients/"+dan.ID+"/discharge", sitetest.JSONObject{})
	eve := s.AdmitPatient("icu", "Eve", "Eve")
	s.CallAPI(http.MethodPost, "/patients/"+eve+"/links", sitetest.JSONObject{"device": device})

	var conflicts []hold.Conflict
	sentCount, lastSent := 0, time.Time{}
	testenv.WaitUntil(t, "the slow clock to be recognised", func() bool {
		if time.Since(lastSent) > 500*time.Millisecond {
			lastSent = time.Now()
			sentCount++
			s.SendAndRequireAccepted(formatTemperatureORU(device, "", lastSent.Add(-lag), "37.2", "F"))
		}
		conflicts = sitetest.ListAll[hold.Conflict](s.Site, "/patients/"+dan.ID+"/holds")
		return len(conflicts) > 0
	})
	s.waitForTemperatureReadings("/patients/"+dan.ID, "36.1"+strings.Repeat(" 37.2 held", sentCount))
	s.expectExportedTemperatures(dan.ID, "36.1")

	conflict := conflicts[0]
	must.Equal(t, conflict.LikelyPatientID, eve)
	s.CallAPI(http.MethodPost, "/patients/"+dan.ID+"/links/"+conflict.LinkID+"/correct",
		sitetest.JSONObject{"from": conflict.HeldFrom, "to": conflict.HeldUntil, "patient": eve, "reason": "slow clock"})
	s.expectExportedTemperatures(dan.ID, "36.1")
	s.expectExportedTemperatures(eve, slices.Repeat([]string{"37.2"}, sentCount)...)
}

func TestHolds_MismatchAlertsWhileStoreIsDown(t *testing.T) {
	t.Parallel()
	backEnds := sitetest.NewServerBackEnds(t)
	var storeProxy *testenv.Proxy
	storeProxy, backEnds.MongoURL = testenv.NewProxyForURL(t, backEnds.MongoURL)
	s := startHL7Fixture(t, backEnds, app.HL7Options{})
	s.addDevicesBehindGateway("", "central")
	bob := s.getPatient(s.AdmitPatient("icu", "Bob", "Bob"))
	ann, device := s.admitPatientWithGatewayDevice("Ann")

	storeProxy.RefuseConnections()
	s.SendAndRequireAccepted(formatTemperatureORU(device, bob.MRN, time.Now(), "39.8", "F"))
	s.waitForOpenAlertConditions(ann.ID, "breach patient_mismatch")
	s.waitForOpenAlertConditions(bob.ID, "patient_mismatch")

	storeProxy.ClearFaults()
	testenv.WaitUntil(t, "the reading to be stored", func() bool {
		response := s.SendRequest(http.MethodGet, "/api/v1/patients/"+ann.ID+"/readings", "")
		return strings.Contains(response.Body, "39.8")
	})
	s.waitForTemperatureReadings("/patients/"+ann.ID, "39.8 held")
	s.expectExportedTemperatures(ann.ID)
}
