package inbound

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// A denyOneDeviceAuthorizer is a fake DeviceAuthorizer that authorizes every device except the one
// whose id is its string value.
type denyOneDeviceAuthorizer string

func (a denyOneDeviceAuthorizer) CanPublishFor(sender, device string) bool {
	return vitals.IsValidID(device) && device != string(a) && (sender == "gw" || sender == device)
}

func (denyOneDeviceAuthorizer) IsGateway(device string) bool { return device == "gw" }

const testORUHeader = "MSH|^~\\&|gw||||202601011200||ORU^R01\r"

func parseTestORU(data string) *parsedORU {
	return parseTestORUWithChannels(data, &probeChannelRegistry{})
}

func parseTestORUWithChannels(data string, probeChannels *probeChannelRegistry) *parsedORU {
	m, _ := er7.Parse([]byte(data))
	return parseORU(m, oruContext{
		catalog: vitals.BuiltinCatalog, probeChannels: probeChannels,
		timestampParser: m.NewTimestampParser(time.UTC, time.Now()), senderDeviceID: m.Header().Field(3).String(), deviceAuthorizer: denyOneDeviceAuthorizer("unknown"), listDeviceLinks: listFakeDeviceLinks,
	})
}

// listFakeDeviceLinks returns one link, from 11:00 on the day of testORUHeader, if device is
// "linked". Other devices have no links.
func listFakeDeviceLinks(device string) []ward.Link {
	if device != "linked" {
		return nil
	}
	return []ward.Link{{PatientID: "p1", StartTime: vitals.FromTime(time.Date(2026, 1, 1, 11, 0, 0, 0, time.UTC))}}
}

func formatOBX(containmentPath, code, value, device string) string {
	return "OBX||NM|" + code + "|" + containmentPath + "|" + value + strings.Repeat("|", 13) + device + "\r"
}

func TestParseORU_AttributesValuesOnlyToNamedDevice(t *testing.T) {
	heart := func(path, value, device string) string { return formatOBX(path, "147842", value, device) }
	for name, c := range map[string]struct{ body, expected string }{
		"two monitors in one battery": {formatOBX("1", "0", "", "a") + heart("1.1.1.1", "61", "") + formatOBX("2", "0", "", "b") + heart("2.1.1.1", "62", ""), "a61 b62"},
		"one of two, but which":       {heart("", "61", "a") + heart("", "62", "b") + formatOBX("", "149530", "63", ""), "a61 b62 parked"},
		"an unregistered device":      {"PV1|||icu^1^1\rOBR\r" + heart("", "61", "unknown"), "parked"},
		"a bed, then another patient": {"PID\rPV1|||a^^1\rOBR\r" + heart("", "61", "") + "PID\rOBR\r" + heart("", "62", ""), "a.161 parked"},
		"a ward is not a bed":         {"PV1|||icu\rOBR\r" + heart("", "61", ""), "parked"},
		"the next battery":            {"OBR\r" + heart("1", "61", "a") + "OBR\r" + heart("1.1", "62", ""), "a61 parked"},
	} {
		r := parseTestORU(testORUHeader + c.body)
		var got []string
		for _, device := range []string{"a", "b", "a.1", "unknown", "icu.1.1", "icu"} {
			for _, entry := range r.groupPayloadFieldsByDevice()[device] {
				got = append(got, device+entry[vitals.HeartRate].(string))
			}
		}
		if len(r.parkReasons) > 0 {
			got = append(got, "parked")
		}
		if strings.Join(got, " ") != c.expected {
			t.Errorf("%s: got %q, expected %s", name, got, c.expected)
		}
	}
}

func FuzzParseORU_YieldsReadingsOrParkReasons(f *testing.F) {
	f.Add(testORUHeader + "PID\rPV1|||a^b^c\rOBR|||||||202601011200\r" + formatOBX("1.0", "0", "5", "a~b^^c") + formatOBX("1.0.1", "150033", "1^2", ""))
	f.Fuzz(func(t *testing.T, data string) {
		r := parseTestORU(data)
		all := r.groupPayloadFieldsByDevice()
		for device := range all {
			if !vitals.IsValidID(device) {
				t.Errorf("%q is not a device's id", device)
			}
		}
		if _, err := json.Marshal(all); err != nil || len(all)+len(r.parkReasons) == 0 {
			t.Errorf("the message is neither readings nor parked (%v)", err)
		}
	})
}
