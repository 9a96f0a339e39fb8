package acceptance

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/test/sitetest"
)

// formatORU returns an ORU^R01 message with a monitor's results. Each of rows is "code|value|unit",
// followed by any later OBX fields.
func formatORU(sender, device string, at time.Time, rows ...string) string {
	text := fmt.Sprintf("MSH|^~\\&|%s||||%s||ORU^R01|%s|P|2.6\rOBR|1||||||%[2]s\rOBX|1||69965^^MDC|1.0.0.0|||||||X|||||||%[4]s\r",
		sender, formatHL7Time(at), rand.Text()[:12], device)
	for i, row := range rows {
		text += fmt.Sprintf("OBX|%d|NM|%s\r", i+2, strings.Replace(row, "|", fmt.Sprintf("|1.1.1.%d|", i+1), 1))
	}
	return text
}

// expectReadings checks the readings of device, each formatted as its time, values and doubtful
// measures.
func (s hl7Fixture) expectReadings(device string, expected ...string) {
	s.T.Helper()
	var got []string
	for _, r := range s.WaitForReadings("/devices/"+device, len(expected)) {
		values, _ := json.Marshal(r.ValuesByMeasure)
		got = append(got, fmt.Sprint(r.Time, " ", strings.ReplaceAll(string(values), `"`, ""), r.DoubtfulMeasures))
	}
	if !slices.Equal(got, expected) {
		s.T.Errorf("%s has readings\n%s\nexpected\n%s", device, strings.Join(got, "\n"), strings.Join(expected, "\n"))
	}
}

func testORUReadingsAreStoredOrParked(t *testing.T, s hl7Fixture) {
	s.addDevicesBehindGateway("", "central", "stranger")
	s.addDevicesBehindGateway("central", "mon1")
	at := time.Date(2025, 3, 1, 10, 0, 0, 0, time.UTC)
	cuff := []string{"150301|16|265987^^MDC||||||||" + formatHL7Time(at), "150302|80|mm[Hg]||||||||" + formatHL7Time(at)}
	s.SendAndRequireAccepted(formatORU("central", "mon1", at, append(cuff, "149546|70|264864", "149530|72|264864", "150456||262688|||||X")...))
	s.SendAndRequireAccepted(formatORU("central", "mon1", at.Add(time.Minute), append(cuff, "147842|60|264864||DEMO", "9279-1^^LN|18|/min", "150456|-999|%", "150364|98.6|")...))
	s.expectReadings("mon1",
		"2025-03-01T10:00:00Z {diastolic:80,systolic:120}[]",
		"2025-03-01T10:00:00Z {pulse:70}[]",
		"2025-03-01T10:00:00Z {pulse:72,spo2:null}[]",
		"2025-03-01T10:01:00Z {heart_rate:null,respiratory_rate:18,spo2:-999}[heart_rate spo2]",
		"2025-03-01T10:01:00Z {temperature:98.6}[temperature]")

	s.SendAndRequireAccepted(formatORU("stranger", "mon1", at.Add(time.Hour), "147842|1|/min"), formatORU("central", "mon2", at, "147842|66|/min"))
	s.retryParkedMessageAndExpectState(s.waitForParkedMessage(`"stranger" may not speak`), hl7log.StateParked)
	s.addDevicesBehindGateway("central", "mon2")
	s.retryParkedMessageAndExpectState(s.waitForParkedMessage(`device "mon2"`), hl7log.StateDone)
	s.expectReadings("mon2", "2025-03-01T10:00:00Z {heart_rate:66}[]")

	s.SendAndRequireAccepted(formatORU("central", "", at, "147842|2|/min"), formatORU("central", "mon1", time.Now().Add(time.Hour), "147842|3|/min"))
	s.waitForParkedMessage("no device in OBX-18")
	s.waitForParkedMessage("ahead")
	s.SendAndRequireAccepted(strings.Replace(formatORU("central", "mon1", at.Add(time.Hour), "147842|4|/min"), "|P|", "|T|", 1))
	test := s.waitForParkedMessage("MSH-11")
	if n := len(sitetest.ListAll[any](s.Site, "/devices/mon1/readings")); n != 5 {
		t.Errorf("mon1 has %d readings, so one that was parked was stored", n)
	}
	s.retryParkedMessageAndExpectState(test, hl7log.StateDone)
	s.WaitForReadings("/devices/mon1", 6)
}

func testIHEPCD01SampleMessagesAreStored(t *testing.T, s hl7Fixture) {
	s.addDevicesBehindGateway("", "AcmeInc", "HL7")
	s.addDevicesBehindGateway("HL7", "3-WEST-ICU.3001.1")
	s.addDevicesBehindGateway("AcmeInc", "0123456789ABCDEF")

	// The sample messages are dated before 2020, which the server treats as an unset clock. Each
	// sample is first sent unmodified, to be parked, and then sent again with the year 2025.
	years := regexp.MustCompile(`\|200[89](\d{10})`)
	for i, c := range []struct {
		file     string
		expected []string
	}{
		{"valid-bp-continua-wan.hl7v2", []string{"2025-08-13T09:57:15Z {diastolic:80,mean_pressure:100,systolic:120}[]"}},
		{"valid-glucose-continua-wan.hl7v2", []string{"2025-07-15T07:07:07Z {glucose:37.5}[]"}},
		{"valid-oximeter-continua-wan.hl7v2", []string{"2025-07-15T07:07:07Z {spo2:80.5}[]"}},
		{"valid-scale-continua-wan.hl7v2", []string{"2025-08-15T07:07:07Z {weight:80}[]", "2025-08-15T07:07:07Z {weight_2:80}[]"}}, // two scales
		{"valid-thermometer-continua-wan.hl7v2", []string{"2025-07-15T07:07:07Z {temperature:37}[]"}},
		{"valid-pcd01-request.hl7v2", []string{"2025-08-13T04:57:15Z {diastolic:80,mean_pressure:100,systolic:120}[]"}},
		{"valid-pcd01-MaximumRequest2.hl7", []string{"2025-08-13T04:57:15Z {mean_pressure:100}[]", "2025-08-13T04:57:25Z {systolic:null}[systolic]"}},
		{"valid-pcd01-request2.hl7v2", []string{
			"2025-12-11T19:45:00Z {arterial_diastolic:80,arterial_mean:92,arterial_systolic:120}[]",
			"2025-12-11T19:45:00Z {heart_rate:60,pulse:60}[]",
			"2025-12-11T19:45:00Z {pulmonary_diastolic:10,pulmonary_mean:14,pulmonary_systolic:25}[]",
		}},
	} {
		sample, device := readHL7Sample(t, "hl7v2-pcd01/"+c.file), "3-WEST-ICU.3001.1"
		s.SendAndRequireAccepted(sample)
		if strings.Contains(sample, "0123456789ABCDEF") {
			device = fmt.Sprint("sample", i)
			s.addDevicesBehindGateway("AcmeInc", device)
		}
		s.SendAndRequireAccepted(years.ReplaceAllString(strings.ReplaceAll(sample, "0123456789ABCDEF", device), "|2025$1"))
		s.expectReadings(device, c.expected...)
	}
	s.waitForParkedMessage("before 2020")
}
