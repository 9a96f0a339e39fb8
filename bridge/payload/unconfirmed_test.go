package payload_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func formatRejectAlertValues(reject *vitals.Reject) string {
	var parts []string
	for _, value := range reject.InvalidTimeValues {
		parts = append(parts, fmt.Sprint(value.Measure, "=", value.Number))
	}
	for _, bound := range reject.OffScaleValues {
		parts = append(parts, fmt.Sprintf("%s%s%v", bound.MeasureName, bound.Comparator, bound.Number))
	}
	return strings.Join(parts, " ")
}

func TestDecode_RejectedMessageKeepsValuesForAlerts(t *testing.T) {
	for text, expected := range map[string]string{
		`[{"sn":1,"ts":1796119200,"hr":20},{"sn":2,"ts":1796119201,"hr":70}]`:                  "heart_rate=20 heart_rate=70",
		`[{"sn":1,"hr":70},{"sn":2,"ts":1796119200,"hr":20},{"sn":3,"ts":1796119201,"hr":70}]`: "heart_rate=20 heart_rate=70",
		`[{"n":"a:hr","v":20},{"n":"b:hr","v":70}]`:                                            "heart_rate=20 heart_rate=70",
		`{"hr":20,"spo2":9`:                       "heart_rate=20",
		`{"note":"a,\"}","data":{"hr":20,"x":[1,`: "heart_rate=20",
		`{"hr":20,"spo2":60,}`:                    "heart_rate=20 spo2=60",
		`{'hr': 20}`:                              "heart_rate=20",
		`OK {"hr":"<30"}`:                         "heart_rate<30",
		`{"hr":20,"spo2":@@,"rr":4}`:              "heart_rate=20",
		`{"ts":1796119200,"hr":70}` + "\n" + `{"ts":1796119201,"hr":20}`: "heart_rate=20",
		`{"hr":2`:                  "",
		`{"room":{"temp":21},"x":`: "",
	} {
		result := decodeWithDefaultOptions(text)
		if actual := formatRejectAlertValues(result.Reject); actual != expected || result.Reject.HasUnverifiedValues != (expected != "") || result.Readings != nil {
			t.Errorf("%s: got %q in %+v, expected %q", text, actual, result, expected)
		}
	}
}

func TestDecode_WrongTopicKeepsAlertValuesUnlessDeviceRevoked(t *testing.T) {
	m := newDeviceMessage(`{"hr":20}`)
	m.Topic = "vitals"
	must.Equal(t, formatRejectAlertValues(payload.Decode(m, payload.DecodeOptions{}).Reject), "heart_rate=20")
	m.ForRevokedDevice = true
	must.Equal(t, formatRejectAlertValues(payload.Decode(m, payload.DecodeOptions{}).Reject), "")
}

func FuzzDecode_TruncatedMessageYieldsNoPartialNumber(f *testing.F) {
	for length := range uint8(70) {
		f.Add(length, `]}}'{[\`)
	}
	f.Fuzz(func(t *testing.T, length uint8, suffix string) {
		const text = `{"data":[{"hr":123,"note":"x\",}"},{"hr":{"value":123}}],"id":7}`
		decodeWithDefaultOptions(text[:min(int(length), len(text))] + suffix)
		reject := decodeWithDefaultOptions(text[:min(int(length), len(text)-1)]).Reject
		if actual := formatRejectAlertValues(reject); actual != "" && actual != "heart_rate=123" {
			t.Errorf("%d bytes give %q", length, actual)
		}
	})
}
