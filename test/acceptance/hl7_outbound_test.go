package acceptance

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/services/hl7/mllp"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// outboundResultChecker compares the outbound result messages that an HL7 receiver has accepted
// with expected values. Each check covers only the messages accepted since the previous check.
type outboundResultChecker struct {
	*sitetest.HL7Receiver
	t                   *testing.T
	checkedMessageCount int
}

// listMessagesWithoutRetransmissions returns the accepted messages without consecutive duplicates.
// The results feed may repeat a message only consecutively, for example when a stalled store makes
// the sender lose its lease.
func (c *outboundResultChecker) listMessagesWithoutRetransmissions() []er7.Message {
	return slices.CompactFunc(c.AcceptedMessages(), func(a, b er7.Message) bool { return a.String() == b.String() })
}

// expectOutboundResults waits for the next ORU messages and compares them with expected, each
// formatted as the family name, the OBX-11 status and the values, separated by spaces.
func (c *outboundResultChecker) expectOutboundResults(expected ...string) []er7.Message {
	c.t.Helper()
	testenv.WaitUntil(c.t, fmt.Sprint("results ", expected), func() bool { return len(c.listMessagesWithoutRetransmissions()) >= c.checkedMessageCount+len(expected) })
	messages := c.listMessagesWithoutRetransmissions()[c.checkedMessageCount:]
	c.checkedMessageCount += len(messages)
	var got []string
	for _, m := range messages {
		words := []string{m.FindSegment("PID").Field(5).String(), m.FindSegment("OBX").Field(11).String()}
		for _, row := range m.SplitSegmentGroups("OBX") {
			words = append(words, row[0].Field(5).String())
		}
		got = append(got, strings.Join(words, " "))
	}
	if !slices.Equal(got, expected) {
		c.t.Fatalf("the receiver got %q, expected %q", got, expected)
	}
	return messages
}

func waitForOutboundFeed(s *sitetest.Site, description string, hasExpectedState func(hl7log.Feed) bool) {
	s.T.Helper()
	testenv.WaitUntil(s.T, description, func() bool {
		return slices.ContainsFunc(sitetest.ListAll[hl7log.Feed](s, "/hl7/feeds"), func(f hl7log.Feed) bool { return f.Direction == hl7log.DirectionOut && hasExpectedState(f) })
	})
}

// formatReadingBatch returns one payload that holds all of readings, so that they are stored
// together. Each is given as its offset from start in milliseconds, a space, and its JSON fields.
func formatReadingBatch(start time.Time, readings ...string) string {
	for i, r := range readings {
		var ms int64
		offset, fields, _ := strings.Cut(r, " ")
		_, _ = fmt.Sscan(offset, &ms)
		readings[i] = fmt.Sprintf(`{"time":%d,%s}`, start.UnixMilli()+ms, fields)
	}
	return "[" + strings.Join(readings, ",") + "]"
}

// waitUntilPastNextWholeSecond waits until extraDelay after the next whole second of the clock, and
// returns the time of that whole second.
func waitUntilPastNextWholeSecond(t *testing.T, extraDelay time.Duration) time.Time {
	start := time.Now().Truncate(time.Second).Add(time.Second)
	testenv.WaitUntil(t, "the clock", func() bool { return time.Since(start) > extraDelay })
	return start
}

func TestOutboundResults_FollowHistoryAndCorrections(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		checker := &outboundResultChecker{HL7Receiver: sitetest.NewHL7Receiver(t), t: t}
		s := startHL7Fixture(t, b, app.HL7Options{Results: checker.Address, ResultsEvery: time.Second, HL7Authority: "GH", ResultsReceiver: "EHR@GH"})
		ann, bob, device := s.AdmitPatient("icu", "1", "Ann"), s.AdmitPatient("icu", "2", "Bob"), s.AddDevice("m1")
		link := s.LinkDevice(ann, "m1", time.Now().Add(-time.Hour))
		start := waitUntilPastNextWholeSecond(t, 4*time.Second)

		device.Publish(formatReadingBatch(start, `-600000 "hr":50`, // measured before the results feed started
			`100 "hr":60,"spo2":97`, `200 "sys":120,"dia":80`, `300 "sys":121,"dia":81`, `400 "hr":61,"spo2":127`,
			`1100 "sys":70,"dia":90,"hr":null`))
		first := checker.expectOutboundResults("Ann R 120 80", "Ann R 121 81", "Ann R 61 97")
		// The heart rate of 63 is published separately to fix the order of the results. In one
		// payload, its result could precede those of the earlier readings, which are exported as
		// late data.
		device.Publish(formatReadingBatch(start, `2100 "hr":63`))
		first = append(first, checker.expectOutboundResults("Ann R 63")...)
		if h, pid := first[0].Header(), first[0].FindSegment("PID"); h.Field(5).String() != "EHR" || pid.Field(3).Component(4).String() != "GH" {
			t.Errorf("the message begins %q", first[0][:2].String())
		}

		// A late reading is exported only if no result was sent for the same measure and export
		// interval. Of these three readings, only the heart rate of 62 qualifies.
		device.Publish(formatReadingBatch(start, `200 "sys":120,"dia":80`, `500 "hr":99`, `1200 "hr":62`))
		checker.expectOutboundResults("Ann R 62")

		correct := func(from, to time.Duration, newPatient string) {
			s.CallAPI(http.MethodPost, "/patients/"+ann+"/links/"+link+"/correct", sitetest.JSONObject{
				"from": start.Add(from), "to": start.Add(to), "patient": newPatient, "reason": "wrong bed",
			})
		}
		correct(2*time.Second, 3*time.Second, bob)
		if moved := checker.expectOutboundResults("Ann W 63", "Bob R 63"); moved[0].FindSegment("OBR").Field(3).Raw() != first[3].FindSegment("OBR").Field(3).Raw() {
			t.Error("the retraction does not name the order that it retracts")
		}
		correct(350*time.Millisecond, time.Second, "")
		checker.expectOutboundResults("Ann W 61", "Ann R 60")

		// A result message that the receiver rejects is parked, and can be retried. If a link
		// correction invalidates a parked message, only the values that are still valid are sent.
		checker.SetAckCode("AE")
		device.Publish(formatReadingBatch(start, `1300 "temp":37`))
		refused := s.waitForParkedMessage("answered AE")
		checker.SetAckCode("AA")
		s.CallAPI(http.MethodPost, "/hl7/messages/"+refused.ID+"/retry", nil)
		checker.expectOutboundResults("Ann R 37")

		checker.SetAckCode("AE")
		device.Publish(formatReadingBatch(start, `150 "weight":70`, `170 "temp":38`))
		refused = s.waitForParkedMessage("answered AE")
		checker.SetAckCode("AA")
		correct(140*time.Millisecond, 160*time.Millisecond, "")
		checker.expectOutboundResults("Ann W 70", "Ann R 38")
		if status := s.CallAPIForErrorStatus(http.MethodPost, "/hl7/messages/"+refused.ID+"/retry", nil); status != http.StatusConflict {
			t.Errorf("retrying a retracted result gave %d", status)
		}

		// Merging Bob's record into Ann's must not retract any result that was already sent, so the
		// next message is the new respiratory rate.
		s.CallAPI(http.MethodPost, "/patients/"+ann+"/merge", sitetest.JSONObject{"patient": bob})
		device.Publish(formatReadingBatch(start, `2200 "hr":64,"rr":12`))
		checker.expectOutboundResults("Ann R 12")

		// Correcting a mistyped MRN retracts the results sent under the wrong MRN. An MRN change
		// that keeps the old MRN as an alias (ADT^A47) retracts nothing.
		s.SendAndRequireAccepted(formatADT("A01", time.Now(), formatPatientSegments("Typo", "icu^^3")))
		cy, cuff := s.findPatientByMRN("Typo").ID, s.AddDevice("m2")
		s.LinkDevice(cy, "m2", start)
		cuff.Publish(formatReadingBatch(start, `100 "hr":70`))
		checker.expectOutboundResults("FamilyTypo R 70")
		s.CallAPI(http.MethodPut, "/patients/"+cy, sitetest.JSONObject{"mrn": "Right", "family_name": "Cy"})
		for i, m := range checker.expectOutboundResults("FamilyTypo W 70", "Cy R 70") {
			if got, expected := m.FindSegment("PID").Field(3).String(), []string{"Typo", "Right"}[i]; got != expected {
				t.Errorf("a result went under %s, expected %s", got, expected)
			}
		}
		s.SendAndRequireAccepted(formatADT("A47", time.Now(), formatPatientSegments("New", ""), "MRG|Right^^^GH^MR"))
		cuff.Publish(formatReadingBatch(start, `200 "rr":14`))
		checker.expectOutboundResults("FamilyNew R 14")
	})
}

func TestOutboundResults_BacklogSurvivesCrashAndDrainsInOrder(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		checker := &outboundResultChecker{HL7Receiver: sitetest.NewHL7Receiver(t), t: t}
		checker.SetAckCode("")
		port, dir := testenv.AllocateAddr(t), t.TempDir()
		flags := []string{"--results", checker.Address, "--results-every", "1s"}
		p := sitetest.StartProcess(t, b, dir, append(flags, "--mllp", port)...)
		s := hl7Fixture{p.Site, sitetest.DialHL7Sender(t, port), port}
		s.addDevicesBehindGateway("", "m1")
		admit := formatADT("A01", time.Now(), formatPatientSegments("Secret1", "icu^^1"))
		s.SendAndRequireAccepted(admit)
		s.LinkDevice(s.findPatientByMRN("Secret1").ID, "m1", time.Now())

		start := waitUntilPastNextWholeSecond(t, 0)
		var expected []string
		for i := range 20 {
			s.SendAndRequireAccepted(formatORU("m1", "m1", start.Add(time.Duration(i)*time.Millisecond), fmt.Sprintf("150021|%d|266016", 100+i)))
			expected = append(expected, fmt.Sprint("FamilySecret1 R ", 100+i))
		}
		waitForOutboundFeed(p.Site, "a backlog", func(f hl7log.Feed) bool { return f.UnsentResultCount == 20 && f.DeliveryErrorMessage != "" })
		s.SendAndRequireAccepted(formatADT("A02", time.Now(), formatPatientSegments("Secret1", "icu^^2")))
		p.Kill()

		checker.SetAckCode("AA")
		if b != (sitetest.BackEnds{}) { // two processes compete to send, and only one may
			sitetest.NewProcess(t, b, dir, append(flags, "--roles", "hl7")...).Start()
		}
		p.Start()
		p.WaitUntilReady()
		sitetest.DialHL7Sender(t, port).SendAndRequireAccepted(admit)
		s.expectPatientInBed("Secret1", "icu/2")
		waitForOutboundFeed(p.Site, "the backlog to drain", func(f hl7log.Feed) bool { return f.MessageCount == 20 && f.UnsentResultCount == 0 })
		checker.expectOutboundResults(expected...)
		if strings.Contains(p.ReadLog(), "Secret1") {
			t.Error("the log names the patient")
		}
	})
}

func TestInboundResults_AreAcceptedWhileStoreIsDown(t *testing.T) {
	t.Parallel()
	b := sitetest.NewServerBackEnds(t)
	store, url := testenv.NewProxyForURL(t, b.MongoURL)
	b.MongoURL = url
	s := startHL7Fixture(t, b, app.HL7Options{})
	s.addDevicesBehindGateway("", "m1")
	at := time.Date(2025, 3, 1, 10, 0, 0, 0, time.UTC)
	s.SendAndRequireAccepted(formatORU("m1", "m1", at, "147842|60|/min"))
	s.expectReadings("m1", "2025-03-01T10:00:00Z {heart_rate:60}[]")

	store.RefuseConnections()
	s.SendAndRequireAccepted(formatORU("m1", "m1", at.Add(time.Second), "147842|61|/min"), formatORU("m1", "m9", at, "147842|62|/min"))
	s.RequireNoError(mllp.Write(s.HL7Sender, []byte(formatADT("A01", time.Now(), formatPatientSegments("1", "icu^^1")))))
	s.RequireNoError(s.SetReadDeadline(time.Now().Add(time.Second)))
	if n, _ := s.Read(make([]byte, 1)); n > 0 {
		t.Error("an admission that could not be stored was answered")
	}
	store.ClearFaults()
	s.expectReadings("m1", "2025-03-01T10:00:00Z {heart_rate:60}[]", "2025-03-01T10:00:01Z {heart_rate:61}[]")
	s.waitForParkedMessage(`device "m9"`)
}
