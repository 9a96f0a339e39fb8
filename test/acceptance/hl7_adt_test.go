package acceptance

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/services/hl7/mllp"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// createWardAndTimeline creates the ward wardID with beds 1 to 3, each with a fixed device. It
// returns a function that converts a minute of the test's timeline to a time. Minute 0 is 100
// minutes ago.
func createWardAndTimeline(s hl7Fixture, wardID string) func(int) time.Time {
	w := ward.Ward{ID: wardID, BedLabels: []string{"1", "2", "3"}}
	for _, bed := range w.BedLabels {
		s.addDevicesBehindGateway("", wardID+bed)
		w.FixedDevices = append(w.FixedDevices, ward.FixedDevice{BedLabel: bed, DeviceID: wardID + bed})
	}
	s.CallAPI(http.MethodPost, "/wards", w)
	start := time.Now().Add(-timelineMinuteAtTestStart * time.Minute).Truncate(time.Second)
	return func(n int) time.Time { return start.Add(time.Duration(n) * time.Minute) }
}

func testADTMovesRelinkFixedDevices(t *testing.T, s hl7Fixture) {
	at := createWardAndTimeline(s, "icu")
	admit := formatADT("A01", at(0), formatPatientSegments("007", "3 West^A^1"))
	newYork, _ := time.LoadLocation("America/New_York")
	occurred := "||||" + at(10).In(newYork).Format("20060102150405") + "\rPID"
	transfer := strings.ReplaceAll(formatADT("A02", at(15), formatPatientSegments("007", "ICU^^2")), formatHL7Time(at(15)), at(15).In(newYork).Format("20060102150405"))
	s.SendAndRequireAccepted(admit, strings.Replace(transfer, "\rPID", occurred, 1))
	p := s.expectPatientInBed("007", "icu/2")

	s.SendAndRequireAccepted(formatADT("A12", at(20), formatPatientSegments("007", "")))
	s.expectPatientInBed("007", "icu/1")
	s.SendAndRequireAccepted(formatADT("A03", at(30), formatPatientSegments("007", "icu^^1")), formatADT("A08", at(31), formatPatientSegments("007", "icu^^1")))
	s.SendAndRequireAccepted(admit, strings.Replace(admit, formatHL7Time(at(0)), formatHL7Time(at(32)), 1)) // duplicates, one with a new MSH-7
	s.expectPatientInBed("007", "/")

	s.SendAndRequireAccepted(formatADT("A13", at(40), formatPatientSegments("007", "icu^^1")))
	if p := s.expectPatientInBed("007", "icu/1"); len(p.Stays) != 1 {
		t.Errorf("the patient has %d stays, expected the one reopened", len(p.Stays))
	}
	s.expectDeviceLinks("007", at(0), "icu1 0-10", "icu1 10-30", "icu1 40-")

	s.SendAndRequireAccepted(formatADT("A01", at(50), formatPatientSegments("7", "icu^^3")), formatADT("A11", at(55), formatPatientSegments("7", "icu^^3")))
	if other := s.expectPatientInBed("7", "/"); other.ID == p.ID || !other.Stays[0].IsCancelled {
		t.Errorf("7 should be another patient than 007, with a void stay: %+v", other)
	}
	s.expectDeviceLinks("7", at(0))
	if parked := sitetest.ListAll[hl7log.Summary](s.Site, "/hl7/messages?state=parked"); len(parked) > 0 {
		t.Errorf("parked: %+v", parked)
	}
	testenv.WaitUntil(t, "the discharge to be audited", func() bool {
		return slices.ContainsFunc(sitetest.ListAll[audit.Event](s.Site, "/audit?patient="+p.ID), func(e audit.Event) bool {
			return e.Actor == "feed:PAS@GH" && e.Detail == "ADT^A03"
		})
	})
}

func testADTAdmitToOccupiedBedAndBedSwap(_ *testing.T, s hl7Fixture) {
	at := createWardAndTimeline(s, "hdu")
	s.SendAndRequireAccepted(formatADT("A01", at(0), formatPatientSegments("H1", "hdu^^1")), formatADT("A01", at(0), formatPatientSegments("H2", "hdu^^2")))
	s.addDevicesBehindGateway("", "cuff")
	s.LinkDevice(s.findPatientByMRN("H1").ID, "cuff", at(5))
	s.SendAndRequireAccepted(formatADT("A01", at(10), formatPatientSegments("H3", "hdu^^1")))
	s.expectPatientInBed("H1", "hdu/")
	s.expectDeviceLinks("H1", at(0), "hdu1 0-10", "cuff 5-10")

	s.SendAndRequireAccepted(formatADT("A17", at(20), formatPatientSegments("H2", "hdu^^1"), formatPatientSegments("H3", "hdu^^2")))
	s.expectDeviceLinks("H2", at(0), "hdu2 0-20", "hdu1 20-")
	s.expectDeviceLinks("H3", at(0), "hdu1 10-20", "hdu2 20-")

	// The admission of H4 is dated before the bed's occupant, H2, arrived. The admission is
	// applied, but must not change H2's past device links.
	s.SendAndRequireAccepted(formatADT("A01", at(15), formatPatientSegments("H4", "hdu^^1")))
	s.expectDeviceLinks("H2", at(0), "hdu2 0-20", "hdu1 20-100")
	s.expectDeviceLinks("H4", at(0), "hdu1 100-")

	s.SendAndRequireAccepted(formatADT("A02", at(30), formatPatientSegments("H3", "Théâtre 2^^1")))
	s.expectDeviceLinks("H3", at(0), "hdu1 10-20", "hdu2 20-30")
}

func testADTOutOfOrderEvents(_ *testing.T, s hl7Fixture) {
	at := createWardAndTimeline(s, "ccu")
	visit := func(mrn, class, number string) string {
		return strings.Replace(formatPatientSegments(mrn, "ccu^^3"), "|I|", "|"+class+"|", 1) + strings.Repeat("|", 16) + number
	}
	s.SendAndRequireAccepted(formatADT("A02", at(20), formatPatientSegments("C1", "ccu^^2")), formatADT("A01", at(10), formatPatientSegments("C1", "ccu^^1")))
	s.expectPatientInBed("C1", "ccu/2")
	s.retryParkedMessageAndExpectState(s.waitForParkedMessage("moved since"), hl7log.StateParked)

	s.SendAndRequireAccepted(formatADT("A03", at(20), formatPatientSegments("C2", "")), formatADT("A01", at(10), formatPatientSegments("C2", "ccu^^2")))
	s.expectPatientInBed("C1", "ccu/2")

	s.SendAndRequireAccepted(formatADT("A03", at(500), formatPatientSegments("C1", "")))
	s.expectDeviceLinks("C1", at(0), "ccu2 20-100")

	s.SendAndRequireAccepted(formatADT("A01", at(0), visit("C3", "I", "V1")), formatADT("A03", at(1), visit("C3", "O", "V2")))
	s.SendAndRequireAccepted(formatADT("A03", at(2), visit("C3", "I", "V0")))
	s.waitForParkedMessage(`visit "V0"`)
	s.expectPatientInBed("C3", "ccu/3")
}

func testADTPatientMerge(t *testing.T, s hl7Fixture) {
	at := createWardAndTimeline(s, "ed")
	s.SendAndRequireAccepted(formatADT("A01", at(0), formatPatientSegments("M1", "ed^^1")), formatADT("A03", at(10), formatPatientSegments("M1", "")), formatADT("A01", at(20), formatPatientSegments("TEMP9", "ed^^2")))
	s.SendAndRequireAccepted(formatORU("ed1", "ed1", at(5), "147842|61|/min"), formatORU("ed2", "ed2", at(25), "147842|62|/min"))
	temporary := s.findPatientByMRN("TEMP9").ID
	s.SendAndRequireAccepted(formatADT("A40", at(30), formatPatientSegments("M1", ""), "MRG|TEMP9^^^GH^MR", formatPatientSegments("M3", ""), "MRG|M2^^^GH^MR"))
	s.SendAndRequireAccepted(formatADT("A47", at(31), formatPatientSegments("M100", ""), "MRG|M1^^^GH^MR"), formatADT("A08", at(32), formatPatientSegments("TEMP9", "")))

	for _, mrn := range []string{"M100", "M1", "TEMP9"} {
		p := s.expectPatientInBed(mrn, "ed/2")
		if p.MRN != "M100" || p.FamilyName != "FamilyM100" || len(s.WaitForReadings("/patients/"+p.ID, 2)) != 2 {
			t.Errorf("%s finds %+v", mrn, p)
		}
	}
	s.WaitForReadings("/patients/"+temporary, 2)
	if p := s.findPatientByMRN("M2"); p.MRN != "M3" {
		t.Errorf("the second pair gave %+v", p)
	}
	s.SendAndRequireAccepted(formatADT("A40", at(40), formatPatientSegments("M3", ""), "MRG|TEMP9^^^GH^MR"))
	s.waitForParkedMessage(`"TEMP9" already belongs`)
}

func testADTUpdatesNameAndBirthDate(t *testing.T, s hl7Fixture) {
	now := time.Now()
	for i, c := range []struct{ charset, pid, expected string }{
		{"", `O\T\Neil\F\\S\\R\\E\^Zoë||19500615`, `O&Neil|^~\ Zoë 1950-06-15`},
		{"", "||", `O&Neil|^~\ Zoë 1950-06-15`},
		{"8859/2", "Nick^^^^^^N~\xa3ukasz^\\XB3\\^^^^^L||\"\"", "Łukasz ł "},
		{"UNICODE UTF-8", "山田^\"\"||1950", "山田  "},
	} {
		s.SendAndRequireAccepted(strings.Replace(formatADT("A08", now.Add(time.Duration(i-9)*time.Second), "PID|1||999^^^SSA^SS~D1^^^GH^MR||"+c.pid), "|2.5", "|2.5||||||"+c.charset, 1))
		if p := s.findPatientByMRN("D1"); p.FamilyName+" "+p.GivenName+" "+p.BirthDate != c.expected {
			t.Errorf("%q gave %+v, expected %q", c.pid, p.Demographics, c.expected)
		}
	}
	s.SendAndRequireAccepted(formatADT("A08", now.Add(-time.Hour), formatPatientSegments("D1", "")), formatADT("A08", now, "PID|1||D1^^^ELSEWHERE^MR||Someone^Else"))
	s.waitForParkedMessage("--hl7-authority")
	if p := s.findPatientByMRN("D1"); p.FamilyName != "山田" {
		t.Errorf("an older message, or another authority's, renamed the patient to %q", p.FamilyName)
	}
}

func testInvalidHL7MessagesAreParked(t *testing.T, s hl7Fixture) {
	at := createWardAndTimeline(s, "amu")
	s.SendAndRequireAccepted(formatADT("A01", at(0), formatPatientSegments("P1", "amu^^1")), formatADT("A02", at(10), formatPatientSegments("P1", "amu^^4")))
	s.expectPatientInBed("P1", "amu/")
	s.expectDeviceLinks("P1", at(0), "amu1 0-10")
	s.CallAPI(http.MethodPut, "/wards/amu", sitetest.JSONObject{"name": "AMU", "beds": []string{"1", "2", "3", "4"}})
	s.retryParkedMessageAndExpectState(s.waitForParkedMessage(`no bed "4"`), hl7log.StateDone)
	s.expectPatientInBed("P1", "amu/4")

	s.SendAndRequireAccepted(formatADT("A01", at(0), "PID|1"), formatADT("A31", at(0), formatPatientSegments("P2", "amu^^2")), strings.Replace(formatADT("O01", at(0)), "ADT", "ORM", 1))
	nameless := s.waitForParkedMessage("no record number")
	s.CallAPI(http.MethodPost, "/hl7/messages/"+nameless.ID+"/dismiss", nil)
	if status := s.CallAPIForErrorStatus(http.MethodPost, "/hl7/messages/"+nameless.ID+"/retry", nil); status != http.StatusConflict {
		t.Errorf("retrying a dismissed message gave %d", status)
	}

	for reason, message := range map[string]string{
		"MSH segment": "hello\x00\xff",
		"1 MiB":       formatADT("A01", at(0), formatPatientSegments("P3", "amu^^3"), "NTE|"+strings.Repeat("x", mllp.MaxMessageBytes)),
	} {
		if ack, err := s.SendAndReadAck(message); ack.FindSegment("MSA").Field(1).String() != "AR" {
			t.Errorf("the answer is %q (%v), expected a rejection", ack.String(), err)
		}
		s.waitForParkedMessage(reason)
	}
	s.SendAndRequireAccepted(formatADT("A03", at(20), formatPatientSegments("P1", "")))
	s.expectPatientInBed("P1", "/")
	testenv.WaitUntil(t, "the feed's state", func() bool {
		return slices.ContainsFunc(sitetest.ListAll[hl7log.Feed](s.Site, "/hl7/feeds"), func(f hl7log.Feed) bool {
			return f.Name == "PAS@GH" && f.MessageCount >= 7 && f.PeerAddress == "127.0.0.1"
		})
	})
}

func testHL7MessagesAreAdminOnly(t *testing.T, s hl7Fixture) {
	s.SendAndRequireAccepted(formatADT("A04", time.Now(), formatPatientSegments("S1", "")))
	token := s.CallAPI(http.MethodPost, "/tokens", sitetest.JSONObject{"name": "nurse", "role": "clinician"})["token"].(string)
	id := s.findPatientByMRN("S1").ID
	all := sitetest.ListAll[hl7log.Summary](s.Site, "/hl7/messages")
	path := "/hl7/messages/" + all[slices.IndexFunc(all, func(m hl7log.Summary) bool { return slices.Contains(m.PatientIDs, id) })].ID
	for _, path := range []string{"/hl7/feeds", "/hl7/messages", path} {
		if status := s.WithToken(token).CallAPIForErrorStatus(http.MethodGet, path, nil); status != http.StatusForbidden {
			t.Errorf("a clinician's GET %s gave %d", path, status)
		}
	}
	if text := s.CallAPI(http.MethodGet, path, nil)["text"].(string); !strings.Contains(text, "FamilyS1") {
		t.Errorf("the message is %q", text)
	}
	testenv.WaitUntil(t, "the read to be audited", func() bool {
		return slices.ContainsFunc(sitetest.ListAll[audit.Event](s.Site, "/audit?patient="+id), func(e audit.Event) bool { return e.Action == "get-hl7-message" })
	})
}

func testHL7LogRecordsPatientIDs(t *testing.T, s hl7Fixture) {
	s.addDevicesBehindGateway("", "looked")
	s.SendAndRequireAccepted(formatADT("A01", time.Now(), formatPatientSegments("L1", "seen^^1")), formatADT("A01", time.Now(), formatPatientSegments("L2", "seen^^2")), formatADT("A04", time.Now(), formatPatientSegments("L3", "")))
	s.LinkDevice(s.findPatientByMRN("L2").ID, "looked", time.Now())
	s.SendAndRequireAccepted(formatADT("A31", time.Now(), formatPatientSegments("L3", "")),
		strings.Replace(formatORU("looked", "looked", time.Now(), "147842|60|/min"), "OBR|", formatPatientSegments("L1", "")+"\rOBR|", 1))
	for mrn, kind := range map[string]string{"L1": "ORU^R01", "L2": "ORU^R01", "L3": "ADT^A31"} {
		id := s.findPatientByMRN(mrn).ID
		testenv.WaitUntil(t, "a message that names "+mrn, func() bool {
			return slices.ContainsFunc(sitetest.ListAll[hl7log.Summary](s.Site, "/hl7/messages"), func(m hl7log.Summary) bool {
				return m.MessageType == kind && slices.Contains(m.PatientIDs, id)
			})
		})
	}
}

func testADTVendorMessagesAreApplied(t *testing.T, s hl7Fixture) {
	const bed = "HUH-AE-OMU/OMU B-Bed 03"
	for _, c := range []struct{ file, header, control, mrn, bed string }{
		{"ADT-A01-01", "EHRApp>ADTApp ACK^A01^ACK 2.8", "MSG00001", "PATID1234", bed},
		{"ADT-A02-01", "EHRApp>ADTApp ACK^A02^ACK 2.8", "MSG00001", "PATID1234", bed},
		{"ADT-A03-01", "EHRApp>ADTApp ACK^A03^ACK 2.8", "MSG00001", "PATID1234", "/"},
		{"ADT-A08-01", "EHRApp>ADTApp ACK^A08^ACK 2.8", "MSG00001", "PATID1234", "/"},
		{"ADT-A13-01", "EHRApp>ADTApp ACK^A13^ACK 2.8", "MSG00001", "PATID1234", bed},
		{"ADT-A11-01", "EHRApp>ADTApp ACK^A11^ACK 2.8", "MSG00001", "PATID1234", "/"},
		{"ADT-A47-01", "EHRApp>ADTApp ACK^A47^ACK 2.8", "MSG000047", "MR102", "/"},
		{"ADT04-251", ">REDOX ACK^A04 2.3", "1270326314", "MRN12345", "/"},
	} {
		if c.file == "ADT-A47-01" { // MSH-15 and MSH-16 of the A40 sample request no acknowledgement
			s.RequireNoError(mllp.Write(s.HL7Sender, []byte(readHL7Sample(t, "hl7v2-adt/ADT-A40-01.hl7"))))
		}
		ack, err := s.SendAndReadAck(readHL7Sample(t, "hl7v2-adt/"+c.file+".hl7"))
		s.RequireNoError(err)
		h, msa := ack.Header(), ack.FindSegment("MSA")
		header := fmt.Sprintf("%s>%s %s %s", h.Field(3), h.Field(5), h.Field(9).Raw(), h.Field(12))
		if header != c.header || msa.Field(1).String() != "AA" || msa.Field(2).String() != c.control {
			t.Errorf("%s is answered with %q", c.file, ack.String())
		}
		s.expectPatientInBed(c.mrn, c.bed)
	}
	for alias, expected := range map[string]string{
		"PATID1234": "[PATID1234] Josh  1988-08-18", "56789": "[12345 56789] Test Test 2018-02-05",
		"MR102": "[MR101 MR102] EVERYMAN ADAM 1961-06-15", "MRN12345": "[MRN12345] Doe Jane 1978-01-01",
	} {
		if p := s.findPatientByMRN(alias); fmt.Sprint(p.ListMRNs(), " ", p.FamilyName, " ", p.GivenName, " ", p.BirthDate) != expected {
			t.Errorf("%s finds %+v, expected %s", alias, p, expected)
		}
	}
}

func testADTSimulatedHospitalFeed(t *testing.T, s hl7Fixture) {
	expected := map[string]string{} // record numbers, keyed by bed
	field := func(message, segment string, n int) []string {
		_, rest, _ := strings.Cut("\r"+message, "\r"+segment+"|")
		return strings.Split(strings.Split(rest, "|")[n-1], "^")
	}
	for message := range strings.SplitSeq(strings.TrimSpace(readHL7Sample(t, "hl7v2-simhospital/adt-subset.hl7")), "\n\n") {
		ack, err := s.SendAndReadAck(message)
		if msa := ack.FindSegment("MSA"); msa.Field(1).String() != "CA" || msa.Field(2).String() != field(message, "MSH", 9)[0] {
			t.Fatalf("the answer is %q (%v)", ack.String(), err)
		}
		if strings.Contains(message, "ADT^A01") {
			at := field(message, "PV1", 3)
			expected[at[0]+"/"+at[1]+"-"+at[2]] = strings.Replace(field(message, "PID", 3)[0], "618454581", "2777246431", 1)
		}
	}
	found := slices.Concat(sitetest.ListAll[patientWithLocation](s.Site, "/patients?ward=RenalWard"), sitetest.ListAll[patientWithLocation](s.Site, "/patients?ward=OtherWard"))
	if len(expected) != 400 || len(found) != 400 {
		t.Errorf("the feed fills %d beds and the site has %d patients, expected 400", len(expected), len(found))
	}
	for _, p := range found {
		if bed := p.Ward + "/" + p.Bed; expected[bed] != p.MRN {
			t.Errorf("%s holds %s, expected %s", bed, p.MRN, expected[bed])
		}
	}
	if p := s.expectPatientInBed("618454581", "RenalWard/MainRoom-Bed 10"); p.MRN != "2777246431" || p.FamilyName != "Teague" {
		t.Errorf("the merged patient is %+v", p)
	}
}
