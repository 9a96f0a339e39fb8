package payload_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a -rapid.seed argument overrides this default
	os.Exit(m.Run())
}

// messageArrivalTime is the ReceivedAt of every test message: 30 seconds after Unix time
// 1796119200, which test payloads use as their measurement time.
var messageArrivalTime = vitals.FromTime(time.Date(2026, 12, 1, 10, 0, 30, 0, time.UTC))

func newDeviceMessage(text string) ingest.Message {
	return ingest.Message{Device: "bed12", Payload: []byte(text), ReceivedAt: messageArrivalTime}
}

func decodeWithDefaultOptions(text string) payload.DecodeResult {
	return payload.Decode(newDeviceMessage(text), payload.DecodeOptions{})
}

// formatReadings formats readings as "10:00:00 heart_rate=72 spo2=127? {extra}", with ? after a
// doubtful value, and ~ before a time from the hub's clock.
func formatReadings(readings []vitals.Reading) string {
	var all []string
	for _, r := range readings {
		text := r.Time.ToTime().Format("15:04:05.999")
		if r.IsHubTimestamped {
			text = "~" + text
		}
		for _, v := range r.Values {
			number := fmt.Sprint(v.Number)
			if v.IsNull {
				number = "null"
			}
			text += " " + v.Measure + "=" + number
			if v.IsDoubtful {
				text += "?"
			}
		}
		all = append(all, strings.TrimSpace(text+" "+r.Extra))
	}
	return strings.Join(all, " | ")
}

// decodeCase is a payload, its expected readings, and a substring of its expected reject reason.
type decodeCase struct{ payload, expectedReadings, expectedRejectReason string }

func (e decodeCase) assertResult(t *testing.T, got payload.DecodeResult) {
	t.Helper()
	if readings := formatReadings(got.Readings); readings != e.expectedReadings {
		t.Errorf("%.200s\n gave %s\n want %s\n refusals %q", e.payload, readings, e.expectedReadings, got.RejectReasons)
	}
	if (got.Reject != nil) != (e.expectedRejectReason != "") || got.Reject != nil && !strings.Contains(got.Reject.Reason, e.expectedRejectReason) {
		t.Errorf("%.200s\n refused for %q, expected %q", e.payload, got.RejectReasons, e.expectedRejectReason)
	}
	if doubted := strings.Contains(e.expectedReadings, "?"); doubted != (got.DoubtReasons != nil) {
		t.Errorf("%.200s\n doubts %q", e.payload, got.DoubtReasons)
	}
}

func assertDecodeCases(t *testing.T, o payload.DecodeOptions, examples []decodeCase) {
	t.Helper()
	for _, e := range examples {
		e.assertResult(t, payload.Decode(newDeviceMessage(e.payload), o))
	}
}

type referenceCase struct {
	Name, Payload        string
	Stored               []vitals.View
	ExpectedRejectReason string `json:"refused_for"`
}

func loadReferenceCases(t testing.TB) (cases []referenceCase) {
	t.Helper()
	text, err := os.ReadFile("testdata/cases.json")
	if err == nil {
		err = json.Unmarshal(text, &cases)
	}
	if err != nil || len(cases) == 0 {
		t.Fatal("read the cases:", err)
	}
	return cases
}

func TestDecode_ReferenceCases(t *testing.T) {
	for _, c := range loadReferenceCases(t) {
		t.Run(c.Name, func(t *testing.T) {
			result := decodeWithDefaultOptions(c.Payload)
			got := []vitals.View{}
			for _, r := range vitals.SortAndDeduplicate(result.Readings) {
				got = append(got, r.ToAPIView())
			}
			for i := range c.Stored {
				expected := &c.Stored[i]
				expected.Device, expected.ReceivedAt, expected.DoubtfulMeasures = "bed12", messageArrivalTime, append([]string{}, expected.DoubtfulMeasures...)
				expected.ExtraFieldsJSON = json.RawMessage(strings.ReplaceAll(string(expected.ExtraFieldsJSON), " ", ""))
				if len(expected.ExtraFieldsJSON) == 0 {
					expected.ExtraFieldsJSON = json.RawMessage("{}")
				}
			}
			if !reflect.DeepEqual(got, c.Stored) {
				t.Errorf("stored %s", formatReadings(result.Readings))
			}
			if (result.Reject != nil) != (c.ExpectedRejectReason != "") || result.Reject != nil && !strings.Contains(result.Reject.Reason, c.ExpectedRejectReason) {
				t.Errorf("refused for %q, expected %q", result.RejectReasons, c.ExpectedRejectReason)
			}
		})
	}
}

func BenchmarkDecode_TypicalMessages(b *testing.B) {
	entries := func(format string) string {
		var all []string
		for i := range 1000 {
			all = append(all, fmt.Sprintf(format, 1796110000+i))
		}
		return "[" + strings.Join(all, ",") + "]"
	}
	for _, c := range [][2]string{
		{"plain", `{"time":"2026-12-01T10:00:00Z","heart_rate":72}`},
		{"monitor", `{"time":1796119200000,"heart_rate":72,"spo2":97,"respiratory_rate":16,"temperature":{"value":98.6,"unit":"degF"},"battery":81}`},
		{"array", entries(`{"time":%d000,"heart_rate":72}`)},
		{"senml", entries(`{"n":"heart_rate","u":"beat/min","t":%d,"v":72}`)},
	} {
		b.Run(c[0], func(b *testing.B) {
			m := newDeviceMessage(c[1])
			m.Topic = profile.FormatReadingsTopic(m.Device)
			b.ReportAllocs()
			readings := 0
			for b.Loop() {
				readings += len(payload.Decode(m, payload.DecodeOptions{}).Readings)
			}
			b.ReportMetric(float64(readings)/b.Elapsed().Seconds(), "readings/s")
		})
	}
}

// BenchmarkDecode_WorstCaseMessages measures the decoding time of 1 MiB messages that are
// constructed to be the slowest to decode.
func BenchmarkDecode_WorstCaseMessages(b *testing.B) {
	fill := func(start, item, end string) string {
		return start + strings.Repeat(item+",", (ingest.MaxPayloadBytes-len(start+end))/(len(item)+1)-1) + item + end
	}
	wide := func(field string) string { return strings.Repeat(field+",", 1000) }
	for name, text := range map[string]string{
		"nesting":        strings.Repeat("[", ingest.MaxPayloadBytes),
		"too many":       fill("[", "0", "]"),
		"unknown":        fill("[", `{"a":1}`, "]"),
		"bad times":      fill("[", `{"hr":1,"t":"x1"}`, "]"),
		"contradictions": fill("[", `{"ts":1796119200,"unit":"x",`+wide(`"hr":1`)+`"hr":2}`, "]"),
		"outer fields":   fill("{"+wide(`"hr_unit":1`)+`"data":[`, `{"hr":1,"t":1}`, "]}"),
		"senml":          fill(`[{"bn":"hr"},`, `{"v":1}`, "]"),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				decodeWithDefaultOptions(text)
			}
		})
	}
}
