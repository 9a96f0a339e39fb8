package acceptance

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func testORUBatchStoresSupportedEventTypes(_ *testing.T, s hl7Fixture) {
	s.addDevicesBehindGateway("", "batch-monitor")
	start := time.Date(2025, 3, 1, 10, 0, 0, 0, time.UTC)
	batch := "BHS|^~\\&|batch-monitor\r"
	var expected []string
	for index, messageType := range []string{"ORU", "ORU^R03", "ORU^R30", "ORU^R32", "ORU^R40"} {
		at := start.Add(time.Duration(index) * time.Minute)
		batch += strings.Replace(formatORU("batch-monitor", "", at, "147842|70|/min"), "ORU^R01", messageType, 1)
		expected = append(expected, at.Format(time.RFC3339)+" {heart_rate:70}[]")
	}
	must.Get(s.Write([]byte("\uFEFFgateway ready\r\n")))
	s.SendAndRequireAccepted(batch + "BTS|5\r")
	s.expectReadings("batch-monitor", expected[:4]...)
	s.waitForParkedMessage("reads none from this type")
}

func TestHL7Retry_DecodesPatientNameWithConfiguredEncoding(t *testing.T) {
	t.Parallel()
	dataDirectory := t.TempDir()
	for _, c := range []struct {
		encoding, expectedName string
		expectedState          hl7log.State
	}{{"", "\uFFFD\uFFFD", hl7log.StateParked}, {"gbk", "王", hl7log.StateDone}} {
		t.Run("encoding="+c.encoding, func(t *testing.T) {
			address := testenv.AllocateAddr(t)
			site := sitetest.Start(t, sitetest.BackEnds{}, func(config *app.Config) {
				config.DataDirectory = dataDirectory
				config.MLLP = address
				config.Encoding = must.Get(charset.Parse(c.encoding))
			})
			s := hl7Fixture{site, sitetest.DialHL7Sender(t, address), address}
			if c.encoding == "" {
				s.SendAndRequireAccepted(formatADT("A01", time.Now(), "PID|1||7||\xcd\xf5", "PV1|1|I|icu^^1"))
			}
			s.retryParkedMessageAndExpectState(s.waitForParkedMessage("--encoding"), c.expectedState)
			if name := s.expectPatientInBed("7", "icu/1").FamilyName; name != c.expectedName {
				t.Errorf("the name is %q, expected %q", name, c.expectedName)
			}
		})
	}
}

func TestOutboundResults_SkipSimulatedPatientsAndParkOnLateErrorAck(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		receiver := sitetest.NewHL7Receiver(t)
		s := startHL7Fixture(t, b, app.HL7Options{Results: receiver.Address, ResultsEvery: time.Second})
		s.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "icu", "name": "ICU"})
		recording := filepath.Join(t.TempDir(), "recording.csv")
		must.NoError(t, os.WriteFile(recording, []byte("Time [s],HR\n0,70\n"), 0o600))
		s.MustRunCommand("sim", "--hub", s.MQTTAddr, recording)
		s.MustRunCommand("sim", "--hub", s.MQTTAddr, "--beds", "1", "--duration", "1s")
		for index, mrn := range []string{"invented", "real"} {
			id := s.CallAPI(http.MethodPost, "/patients", sitetest.JSONObject{"mrn": mrn, "ward": "icu", "bed": fmt.Sprint(index), "simulated": mrn == "invented"})["id"]
			// Updating a patient neither sets nor clears the "simulated" flag.
			s.CallAPI(http.MethodPut, fmt.Sprint("/patients/", id), sitetest.JSONObject{"mrn": mrn, "family_name": "Edited", "simulated": mrn == "real"})
			s.CallAPI(http.MethodPost, fmt.Sprint("/patients/", id, "/observations"), sitetest.JSONObject{"consciousness": "alert", "oxygen": false, "values": sitetest.JSONObject{"pulse": 70}})
		}
		testenv.WaitUntil(t, "a result that is done", func() bool {
			return len(sitetest.ListAll[hl7log.Summary](s.Site, "/hl7/messages?state=done")) > 0
		})
		for _, m := range sitetest.ListAll[hl7log.Summary](s.Site, "/hl7/messages") {
			if m.PatientIDs[0] != s.findPatientByMRN("real").ID {
				t.Errorf("a result of a simulated patient is %s", m.State)
			}
		}
		control := receiver.AcceptedMessages()[0].Header().Field(10).String()
		must.Get(s.Write([]byte("\vMSH|^~\\&|EHR||||||ACK^R01|1|P|2.6\rMSA|AE|" + control + "|unknown visit\r\x1c\r")))
		s.waitForParkedMessage("unknown visit")
	})
}
