package acceptance

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// hl7Fixture is a site with an HL7 sender connected to its MLLP port.
type hl7Fixture struct {
	*sitetest.Site
	*sitetest.HL7Sender
	mllpAddr string
}

func startHL7Fixture(t testing.TB, b sitetest.BackEnds, options app.HL7Options) hl7Fixture {
	options.MLLP = testenv.AllocateAddr(t)
	site := sitetest.Start(t, b, func(c *app.Config) { c.HL7Options = options })
	return hl7Fixture{site, sitetest.DialHL7Sender(t, options.MLLP), options.MLLP}
}

// runSubtest runs test as a subtest, with a fixture that has its own MLLP connection and reports
// failures to that subtest.
func (s hl7Fixture) runSubtest(name string, test func(*testing.T, hl7Fixture)) {
	s.T.(*testing.T).Run(name, func(t *testing.T) {
		site := *s.Site
		site.T = t
		test(t, hl7Fixture{&site, sitetest.DialHL7Sender(t, s.mllpAddr), s.mllpAddr})
	})
}

func formatHL7Time(t time.Time) string { return t.UTC().Format("20060102150405.000-0700") }

// formatADT returns an HL7 ADT message of the type triggerEvent, such as "A01", with segments
// appended. eventTime is both the message's time and the event's time.
func formatADT(triggerEvent string, eventTime time.Time, segments ...string) string {
	return fmt.Sprintf("MSH|^~\\&|PAS|GH|||%s||ADT^%s|%s|P|2.5\rEVN||%[1]s\r%[4]s\r", formatHL7Time(eventTime), triggerEvent, rand.Text()[:12], strings.Join(segments, "\r"))
}

// formatPatientSegments returns the PID and PV1 segments of an inpatient.
func formatPatientSegments(mrn, location string) string {
	return fmt.Sprintf("PID|1||%s^^^GH^MR||Family%[1]s^Given||19500615\rPV1|1|I|%s", mrn, location)
}

func readHL7Sample(t testing.TB, path string) string {
	text, err := os.ReadFile(testenv.FindDataSet(t, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

type patientWithLocation struct {
	ward.Patient
	Ward, Bed string
}

func (s hl7Fixture) getPatient(id string) (p patientWithLocation) {
	s.T.Helper()
	s.RequireNoError(s.Do(s.T.Context(), http.MethodGet, "/patients/"+id, nil, &p))
	return p
}

// findPatientByMRN returns the patient whose record number or alias is mrn.
func (s hl7Fixture) findPatientByMRN(mrn string) patientWithLocation {
	s.T.Helper()
	for _, p := range sitetest.ListAll[patientWithLocation](s.Site, "/patients?q="+mrn) {
		if p := s.getPatient(p.ID); slices.Contains(p.ListMRNs(), mrn) {
			return p
		}
	}
	s.T.Fatalf("no patient has number %s", mrn)
	return patientWithLocation{}
}

func (s hl7Fixture) expectPatientInBed(mrn, expectedWardAndBed string) patientWithLocation {
	s.T.Helper()
	p := s.findPatientByMRN(mrn)
	if got := p.Ward + "/" + p.Bed; got != expectedWardAndBed {
		s.T.Errorf("patient %s is in %s, expected %s", mrn, got, expectedWardAndBed)
	}
	return p
}

// expectDeviceLinks checks a patient's links, each formatted as "device from-to" in minutes after start.
func (s hl7Fixture) expectDeviceLinks(mrn string, start time.Time, expected ...string) {
	s.T.Helper()
	formatMinutes := func(at vitals.Time) string {
		return fmt.Sprintf("%.0f", min(at.ToTime().Sub(start).Minutes(), timelineMinuteAtTestStart))
	}
	var got []string
	for _, l := range sitetest.ListAll[ward.Link](s.Site, "/patients/"+s.findPatientByMRN(mrn).ID+"/links") {
		text := l.DeviceID + " " + formatMinutes(l.StartTime) + "-"
		if l.EndTime != 0 {
			text += formatMinutes(l.EndTime)
		}
		got = append(got, text)
	}
	if !slices.Equal(got, expected) {
		s.T.Errorf("patient %s has links %q, expected %q", mrn, got, expected)
	}
}

// waitForParkedMessage waits for a parked message whose reason contains reasonSubstring, and
// returns it.
func (s hl7Fixture) waitForParkedMessage(reasonSubstring string) (found hl7log.Summary) {
	s.T.Helper()
	testenv.WaitUntil(s.T, "a message parked for "+reasonSubstring, func() bool {
		all := sitetest.ListAll[hl7log.Summary](s.Site, "/hl7/messages?state=parked")
		i := slices.IndexFunc(all, func(m hl7log.Summary) bool { return strings.Contains(m.StateReason, reasonSubstring) })
		if i >= 0 {
			found = all[i]
		}
		return i >= 0
	})
	return found
}

func (s hl7Fixture) retryParkedMessageAndExpectState(m hl7log.Summary, expected hl7log.State) {
	s.T.Helper()
	if got := s.CallAPI(http.MethodPost, "/hl7/messages/"+m.ID+"/retry", nil); got["state"] != string(expected) {
		s.T.Errorf("after a retry the message is %v (%v), expected %s", got["state"], got["reason"], expected)
	}
}

func (s hl7Fixture) addDevicesBehindGateway(gateway string, ids ...string) {
	s.T.Helper()
	for _, id := range ids {
		s.CallAPI(http.MethodPost, "/devices", sitetest.JSONObject{"id": id, "gateway": gateway})
	}
}

func TestInboundHL7_EndToEndScenarios(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		s := startHL7Fixture(t, b, app.HL7Options{HL7Zone: "America/New_York", HL7Ward: map[string]string{"3 WEST": "icu"}})
		s.runSubtest("a stay, with its fixed devices", testADTMovesRelinkFixedDevices)
		s.runSubtest("an occupied bed and a swap", testADTAdmitToOccupiedBedAndBedSwap)
		s.runSubtest("events out of order", testADTOutOfOrderEvents)
		s.runSubtest("a merge joins two histories", testADTPatientMerge)
		s.runSubtest("names and details", testADTUpdatesNameAndBirthDate)
		s.runSubtest("odd messages are parked", testInvalidHL7MessagesAreParked)
		s.runSubtest("results", testORUReadingsAreStoredOrParked)
		s.runSubtest("wrong clocks", testBadORUTimestampStillRaisesAlerts)
		s.runSubtest("batches and other ORU events", testORUBatchStoresSupportedEventTypes)
		s.runSubtest("only an admin sees messages", testHL7MessagesAreAdminOnly)
		s.runSubtest("any message names its patients, for the audit log", testHL7LogRecordsPatientIDs)
		s.runSubtest("the vendor's ADT samples", testADTVendorMessagesAreApplied)
		s.runSubtest("the PCD-01 samples", testIHEPCD01SampleMessagesAreStored)
	})
}

func TestADT_SimulatedHospitalFillsEveryBed_Volume(t *testing.T) {
	testenv.SkipUnderRaceDetector(t)
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		testADTSimulatedHospitalFeed(t, startHL7Fixture(t, b, app.HL7Options{HL7Zone: "America/New_York"}))
	})
}

func TestADT_TimeZoneMismatchParksMessage(t *testing.T) {
	t.Parallel()
	s, then := startHL7Fixture(t, sitetest.BackEnds{}, app.HL7Options{}), time.Now().Add(-5*time.Hour)
	s.SendAndRequireAccepted(strings.ReplaceAll(formatADT("A01", then, formatPatientSegments("1", "icu^^1")), formatHL7Time(then), then.Format("20060102150405")))
	s.retryParkedMessageAndExpectState(s.waitForParkedMessage("--hl7-zone"), hl7log.StateDone)
	s.expectPatientInBed("1", "icu/1")
}

func BenchmarkADT_Throughput(b *testing.B) {
	for name, backEnds := range map[string]func(testing.TB) sitetest.BackEnds{
		"embedded": func(testing.TB) sitetest.BackEnds { return sitetest.BackEnds{} }, "servers": sitetest.NewServerBackEnds,
	} {
		b.Run(name, func(b *testing.B) {
			s := startHL7Fixture(b, backEnds(b), app.HL7Options{})
			for i := 0; b.Loop(); i++ {
				event, bed := []string{"A01", "A08", "A02", "A03"}[i%4], fmt.Sprintf("W%d^^%d", i/4%10, i%4/2)
				s.SendAndRequireAccepted(formatADT(event, time.Now(), formatPatientSegments(fmt.Sprint(i/4), bed)))
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s")
			if parked := sitetest.ListAll[hl7log.Summary](s.Site, "/hl7/messages?state=parked"); len(parked) > 0 {
				b.Errorf("a message was parked: %s", parked[0].StateReason)
			}
		})
	}
}

// timelineMinuteAtTestStart is the minute of an ADT test's timeline that corresponds to the real
// start of the test. Later times are clamped to this minute, so that the expected links do not
// depend on how long the test takes.
const timelineMinuteAtTestStart = 100
