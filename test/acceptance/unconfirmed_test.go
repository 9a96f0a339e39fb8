package acceptance

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// waitForHighPriorityBreach waits until patient has an open high-priority alert for a value outside
// its limits, and returns it.
func (s hl7Fixture) waitForHighPriorityBreach(patient string) (found alerts.Alert) {
	s.T.Helper()
	testenv.WaitUntil(s.T, "a high breach", func() bool {
		open := sitetest.ListAll[alerts.Alert](s.Site, "/alerts")
		index := slices.IndexFunc(open, func(a alerts.Alert) bool {
			return a.PatientID == patient && a.Condition == alerts.Breach && a.Priority == alerts.PriorityHigh
		})
		if index >= 0 {
			found = open[index]
		}
		return index >= 0
	})
	return found
}

// formatHeartRateORU returns an ORU^R01 message from the gateway "central" with one final heart
// rate, measured at the time at.
func formatHeartRateORU(device, mrn string, at time.Time, value string) string {
	return strings.NewReplacer("8310-5", "8867-4", "|Cel|", "|/min|").Replace(formatTemperatureORU(device, mrn, at, value, "F"))
}

func TestRefusedMessage_CriticalValueRaisesAlertButIsNotStored(t *testing.T) {
	t.Parallel()
	s := startHL7Fixture(t, sitetest.BackEnds{}, app.HL7Options{})
	s.addDevicesBehindGateway("", "central")
	for name, payload := range map[string]string{
		"mixed":     `[{"sn":"a","hr":0},{"sn":"b","hr":72}]`,
		"truncated": `{"hr":0,"spo2":9`,
	} {
		s.runSubtest(name, func(t *testing.T, s hl7Fixture) {
			t.Parallel()
			patient, device := s.AdmitPatient("icu", name, name), s.AddDevice(name)
			s.LinkDevice(patient, device.ID, time.Now().Add(-time.Hour))
			device.Publish(payload)
			s.waitForHighPriorityBreach(patient)
			s.waitForOpenAlertConditions(patient, "breach refused")
			must.Equal(t, len(sitetest.ListAll[vitals.View](s.Site, "/devices/"+device.ID+"/readings")), 0)
		})
	}
	for name, format := range map[string]func(device, mrn string) string{
		"test-flag": func(device, mrn string) string {
			return strings.Replace(formatHeartRateORU(device, mrn, time.Now(), "0"), "|P|", "|T|", 1)
		},
		"other-zone": func(device, mrn string) string {
			fields := strings.Split(formatHeartRateORU(device, mrn, time.Now(), "0"), "|")
			fields[6] = time.Now().Add(5 * time.Hour).Format("20060102150405")
			return strings.Join(fields, "|")
		},
		"other-sender": func(device, mrn string) string {
			return strings.Replace(formatHeartRateORU(device, mrn, time.Now(), "0"), "|central|", "|standby|", 1)
		},
		"unregistered": func(_, mrn string) string { return formatHeartRateORU("spare", mrn, time.Now(), "0") },
		"fast-bound": func(device, mrn string) string {
			return formatHeartRateORU(device, mrn, time.Now().Add(time.Hour), "<30")
		},
	} {
		s.runSubtest(name, func(t *testing.T, s hl7Fixture) {
			t.Parallel()
			patient, device := s.admitPatientWithGatewayDevice(name)
			s.SendAndRequireAccepted(format(device, patient.MRN))
			must.Equal(t, s.waitForHighPriorityBreach(patient.ID).IsTimeUncertain, true)
			must.Equal(t, len(sitetest.ListAll[vitals.View](s.Site, "/devices/"+device+"/readings")), 0)
		})
	}
}

func TestHolds_ApplyAfterLinkCorrectionAndReplay(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		s := startHL7Fixture(t, b, app.HL7Options{})
		s.addDevicesBehindGateway("", "central")
		for name, test := range map[string]func(*testing.T, hl7Fixture){
			"corrected link": testMRNMismatchHoldsReassignedReading, "shifted replay": testMRNMismatchHoldsReplayedReading, "unmatched amendment": testUnmatchedAmendmentIsParked,
		} {
			s.runSubtest(name, func(t *testing.T, s hl7Fixture) {
				t.Parallel()
				test(t, s)
			})
		}
	})
}

func testMRNMismatchHoldsReassignedReading(t *testing.T, s hl7Fixture) {
	ann, device := s.admitPatientWithGatewayDevice("Ann")
	bob := s.AdmitPatient("icu", "Bob", "Bob")
	at := time.Now().Add(-10 * time.Minute)
	s.SendAndRequireAccepted(formatTemperatureORU(device, ann.MRN, at, "36.6", "F"))
	s.waitForTemperatureReadings("/patients/"+ann.ID, "36.6")

	link := sitetest.ListAll[struct{ ID string }](s.Site, "/patients/"+ann.ID+"/links")[0]
	s.CallAPI(http.MethodPost, "/patients/"+ann.ID+"/links/"+link.ID+"/correct",
		sitetest.JSONObject{"from": at.Add(-time.Minute), "to": at.Add(time.Minute), "patient": bob, "reason": "wrong bed"})
	s.waitForTemperatureReadings("/patients/"+bob, "36.6 held")
	s.expectExportedTemperatures(bob)
	must.Equal(t, sitetest.ListAll[hold.Conflict](s.Site, "/patients/"+bob+"/holds")[0].LikelyPatientID, ann.ID)
}

func testMRNMismatchHoldsReplayedReading(_ *testing.T, s hl7Fixture) {
	cat, device := s.admitPatientWithGatewayDevice("Cat")
	dan := s.getPatient(s.AdmitPatient("icu", "Dan", "Dan"))
	s.SendAndRequireAccepted(formatTemperatureORU(device, dan.MRN, time.Now().Add(40*time.Minute), "36.7", "F"))
	sitetest.WaitForAPIListItems[sitetest.JSONObject](s.Site, "/devices/"+device+"/rejects", 1)
	s.MustRunCommand("rejects", "replay", device, "--shift=-1h")
	s.waitForTemperatureReadings("/patients/"+cat.ID, "36.7 held")
	s.expectExportedTemperatures(cat.ID)
}

func testUnmatchedAmendmentIsParked(t *testing.T, s hl7Fixture) {
	eve, device := s.admitPatientWithGatewayDevice("Eve")
	at := time.Now().Add(-10 * time.Minute)
	later := at.Add(time.Minute)
	s.SendAndRequireAccepted(formatTemperatureORU(device, eve.MRN, at, "37.8", "F"), formatTemperatureORU(device, eve.MRN, at, "36.8", "C"),
		formatTemperatureORU(device, eve.MRN, later, "36.9", "C"))
	parked := s.waitForParkedMessage("matches no earlier value")
	must.Equal(t, strings.Contains(parked.StateReason, vitals.FromTime(later).String()), true)
	s.retryParkedMessageAndExpectState(parked, hl7log.StateParked)

	s.SendAndRequireAccepted(formatTemperatureORU(device, eve.MRN, later, "37.9", "F"))
	s.waitForTemperatureReadings("/patients/"+eve.ID, "36.8 was:37.8 36.9 was:37.9")
	s.retryParkedMessageAndExpectState(parked, hl7log.StateDone)

	s.SendAndRequireAccepted(formatTemperatureORU(device, eve.MRN, later.Add(time.Second), "", "D"))
	must.Equal(t, strings.Contains(s.waitForParkedMessage("matches no earlier value").StateReason, vitals.FromTime(later.Add(time.Second)).String()), true)
}
