package acceptance

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// formatPCD04 returns an ORU^R40 from sender for the alarm "a1" of device, whose event is mdcCode. Any
// phase but start is a follow-up. extraSegments precede the OBR.
func formatPCD04(sender, device, mdcCode, phase, inactivation string, extraSegments ...string) string {
	at := formatHL7Time(time.Now())
	obr := "OBR|1||a1^GW|196616^MDC_EVT_ALARM^MDC|||" + at
	if phase != "start" {
		obr = strings.Replace(obr, "a1", phase, 1) + strings.Repeat("|", 22) + "^a1&GW"
	}
	return strings.Join(slices.Concat([]string{fmt.Sprintf("MSH|^~\\&|%s|GH|||%s||ORU^R40^ORU_R40|%s|P|2.6", sender, at, phase)}, extraSegments, []string{
		obr,
		fmt.Sprintf("OBX|1|CWE|196616^MDC_EVT_ALARM^MDC|1.7.4.1.1|%s^^MDC||||||F|||%s||||%s", mdcCode, at, device),
		"OBX|2|ST|68481^MDC_ATTR_EVENT_PHASE^MDC|1.7.4.1.3|" + phase,
		"OBX|3|ST|68483^MDC_ATTR_ALARM_INACTIVATION_STATE^MDC|1.7.4.1.5|" + inactivation,
	}), "\r") + "\r"
}

// waitForAlertHistory waits until patientID's history, formatted as sorted "priority condition code"
// lines with their flags, is expected.
func (s hl7Fixture) waitForAlertHistory(patientID string, expected ...string) {
	s.T.Helper()
	testenv.WaitUntil(s.T, fmt.Sprintf("the history to be %q", expected), func() bool {
		var lines []string
		for _, a := range sitetest.ListAll[alerts.Alert](s.Site, "/patients/"+patientID+"/alerts") {
			line := fmt.Sprint(a.Priority, " ", a.Condition, " ", a.Code)
			switch {
			case a.EndedAt != 0:
				line += " ended"
			case a.RecoveredAt != 0:
				line += " recovered"
			case a.IsSilencedAtDevice:
				line += " silenced"
			}
			lines = append(lines, line)
		}
		slices.Sort(lines)
		return slices.Equal(lines, expected)
	})
}

func (s hl7Fixture) admitWithDevice(deviceID string) (patientID string) {
	patientID = s.AdmitPatient("icu", deviceID, "Okafor")
	s.LinkDevice(patientID, deviceID, time.Now().Add(-time.Minute))
	return patientID
}

func TestDeviceAlarms_ReachPatientHistory(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		s := startHL7Fixture(t, b, app.HL7Options{HL7Zone: "UTC"})
		s.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "icu", "name": "ICU"})
		s.addDevicesBehindGateway("", "gw")
		s.addDevicesBehindGateway("gw", "m2", "m3", "m4", "m5")

		s.runSubtest("JSON", func(t *testing.T, s hl7Fixture) {
			device := s.AddDevice("m1")
			patient := s.admitWithDevice("m1")
			device.Publish(`{"heart_rate":0,"battery":4,"alarms":[{"code":"asystole"},{"code":"x17","text":"Check line","priority":"low"}]}`)
			s.waitForAlertHistory(patient, "high device_alarm asystole", "low device_alarm x17", "medium battery_low battery_low")
			testenv.WaitUntil(t, "the device's status to show its battery", func() bool { return s.CallAPI(http.MethodGet, "/devices/m1", nil)["battery"] == 4.0 })
			device.Publish(`{"heart_rate":70,"battery":90,"alarm":"none"}`)
			s.waitForAlertHistory(patient, "high device_alarm asystole recovered", "low device_alarm x17 ended", "medium battery_low battery_low ended")
		})
		s.runSubtest("a replay", func(t *testing.T, s hl7Fixture) {
			device := s.AddDevice("m6")
			patient := s.admitWithDevice("m6")
			device.Publish(`{"obs":{"alarm":"pause"}}`)
			testenv.WaitUntil(t, "the refusal", func() bool { return len(sitetest.ListAll[sitetest.JSONObject](s.Site, "/devices/m6/rejects")) == 1 })
			s.CallAPI(http.MethodPut, "/models/nested", sitetest.JSONObject{"profile": sitetest.JSONObject{"fields": sitetest.JSONObject{"obs": "values"}}})
			s.CallAPI(http.MethodPatch, "/devices/m6", sitetest.JSONObject{"model": "nested"})
			s.CallAPI(http.MethodPost, "/devices/m6/rejects/replay", sitetest.JSONObject{})
			s.waitForAlertHistory(patient, "low refused refused", "medium device_alarm pause")
		})
		s.runSubtest("a battery in HL7", func(_ *testing.T, s hl7Fixture) {
			patient := s.admitWithDevice("m5")
			const format = "MSH|^~\\&|gw|GH|||%s||ORU^R01|b%d|P|2.6\rOBX|1|NM|67996^MDC_ATTR_VAL_BATT_CHARGE^MDC||%[2]d|262688^MDC_DIM_PERCENT^MDC|||||R|||||||m5\r"
			s.SendAndRequireAccepted(fmt.Sprintf(format, formatHL7Time(time.Now()), 8) + "OBX|2|NM|147842^^MDC||72||||||R\r")
			s.waitForAlertHistory(patient, "low battery_low battery_low")
			s.SendAndRequireAccepted(fmt.Sprintf(format, formatHL7Time(time.Now()), 90))
			s.waitForAlertHistory(patient, "low battery_low battery_low ended")
		})
		s.runSubtest("PCD-04", func(_ *testing.T, s hl7Fixture) {
			patient := s.admitWithDevice("m2")
			s.SendAndRequireAccepted(formatPCD04("gw", "m2", "196614", "start", ""), formatPCD04("gw", "m2", "196880", "start", "enabled"), formatPCD04("gw", "m2", "196880", "update", "audio-paused"))
			s.waitForAlertHistory(patient, "medium device_alarm lead_off silenced")
			s.SendAndRequireAccepted(formatPCD04("gw", "m2", "196880", "end", ""))
			s.waitForAlertHistory(patient, "medium device_alarm lead_off ended")
		})
		s.runSubtest("another patient's number", func(_ *testing.T, s hl7Fixture) {
			patient := s.admitWithDevice("m3")
			other := s.getPatient(s.AdmitPatient("icu", "other", "Novak"))
			s.SendAndRequireAccepted(formatPCD04("gw", "m3", "199806", "start", "", "PID|1||"+other.MRN+"^^^GH^MR"))
			s.waitForAlertHistory(patient, "high device_alarm ventricular_fibrillation", "medium patient_mismatch patient_mismatch")
		})
		s.runSubtest("an unauthorized sender", func(_ *testing.T, s hl7Fixture) {
			patient := s.admitWithDevice("m4")
			s.SendAndRequireAccepted(formatPCD04("gw2", "m4", "199684", "start", ""))
			s.waitForAlertHistory(patient, "high device_alarm asystole")
			s.addDevicesBehindGateway("", "gw2")
			s.CallAPI(http.MethodPatch, "/devices/m4", sitetest.JSONObject{"gateway": "gw2"})
			s.retryParkedMessageAndExpectState(s.waitForParkedMessage("may not speak"), hl7log.StateDone)
			s.waitForAlertHistory(patient, "high device_alarm asystole")
		})
	})
}
