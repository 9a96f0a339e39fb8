package payload_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
)

var decodeOptionVariants = []payload.DecodeOptions{
	{},
	{Catalog: siteCatalog, Profile: &profile.Profile{TimeZone: "Europe/London", TargetsByFieldName: map[string]string{"a.b": "pulse", "x": "values"}, DefaultUnitsByMeasure: map[string]string{"weight": "lb"}}},
	{Profile: &profile.Profile{UsesHubClock: true}},
	{Profile: &profile.Profile{TopicRoutes: []profile.Route{{TopicPattern: "devices/{id}/readings", BareValueMeasure: "blood_pressure"}}}},
}

// assertDecodeInvariants decodes text and checks the properties that must hold for every message.
func assertDecodeInvariants(t interface{ Fatalf(string, ...any) }, text string, o payload.DecodeOptions) {
	m := newDeviceMessage(text)
	got := payload.Decode(m, o)
	clear(m.Payload)
	if again := payload.Decode(newDeviceMessage(text), o); !reflect.DeepEqual(got, again) {
		t.Fatalf("%q gave %+v and then %+v", text, got, again)
	}
	if got.Readings == nil && got.Reject == nil && got.AlarmReports == nil && got.BatteryReport == nil {
		t.Fatalf("%q produced no reading, report or reject", text)
	}

	// Every reading must survive envelope encoding, since one invalid reading would make the whole
	// batch undecodable.
	body := envelope.Envelope{Readings: got.Readings}.Encode()
	if queued, err := envelope.Decode(body); err != nil || !json.Valid(body) || !reflect.DeepEqual(queued.Readings, got.Readings) {
		t.Fatalf("%q does not round-trip through the envelope %s: %v", text, body, err)
	}
	for _, r := range got.Readings {
		if r.Time.ToTime().Year() < 2020 || r.Time > messageArrivalTime.Add(vitals.MaxDeviceClockLead) {
			t.Fatalf("%q has the out-of-range time %v", text, r.Time)
		}
		for _, v := range r.Values {
			if v.IsUsable() && !cmp.Or(o.Catalog, vitals.BuiltinCatalog).Find(v.Measure).IsInPossibleRange(v.Number) {
				t.Fatalf("%q gave the impossible %+v", text, v)
			}
		}
	}
	if got.Reject == nil {
		return
	}
	if rejects.SanitizeReason(got.Reject.Reason)[0] == rejects.UnknownCauseMessage {
		t.Fatalf("no cause is known for the reject reason %q", got.Reject.Reason)
	}
	if replayed := payload.DecodeRejectedMessage(*got.Reject, o); replayed.Readings != nil || len(got.Reject.Payload) > len(text) {
		t.Fatalf("%q was kept as %q, which replays as %s", text, got.Reject.Payload, formatReadings(replayed.Readings))
	}
	if json.Valid([]byte(text)) && strings.HasPrefix(got.Reject.Reason, "the message is not valid") {
		t.Fatalf("%q is valid JSON", text)
	}
}

func FuzzDecode_HoldsInvariants(f *testing.F) {
	for i, c := range loadReferenceCases(f) {
		f.Add(c.Payload, uint8(0))
		f.Add(c.Payload, uint8(i))
	}
	f.Fuzz(func(t *testing.T, text string, variant uint8) {
		assertDecodeInvariants(t, text, decodeOptionVariants[int(variant)%len(decodeOptionVariants)])
	})
}

func TestDecode_InvariantsHoldForGeneratedMessages(t *testing.T) {
	keys := rapid.SampledFrom(strings.Fields("hr HR temp_f weight bp sys dia mean etco2 time ts t unit weight_unit value type data readings meta device a b x n v u bn bt bv"))
	scalars := rapid.SampledFrom(strings.Fields(`72 98.6 0 -1 1e308 null NaN true 1796119200 1796119100000 "2026-12-01T09:00:00" "hr" "bp" "lb" "F" "120/80" "d1:" "..." "é"`))
	var value func(t *rapid.T, depth int) string
	many := func(t *rapid.T, item func() string) string {
		items := make([]string, rapid.IntRange(1, 4).Draw(t, "length"))
		for i := range items {
			items[i] = item()
		}
		return strings.Join(items, ",")
	}
	object := func(t *rapid.T, depth int) string {
		return "{" + many(t, func() string { return fmt.Sprintf("%q:%s", keys.Draw(t, "key"), value(t, depth+1)) }) + "}"
	}
	value = func(t *rapid.T, depth int) string {
		switch kind := rapid.IntRange(0, 1+4*depth).Draw(t, "kind"); {
		case depth > 2 || depth > 0 && kind < 4*depth:
			return scalars.Draw(t, "scalar")
		case kind%2 == 0:
			return object(t, depth)
		}
		return "[" + many(t, func() string { return object(t, depth) }) + "]"
	}
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			text := value(t, 0)
			for _, o := range decodeOptionVariants {
				assertDecodeInvariants(t, text, o)
			}
		}
	})
}

func TestDecode_EachEntryIsEitherAcceptedOrRejected(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var entries, bad []string
		var expected []vitals.Reading
		for i, good := range rapid.SliceOfN(rapid.Bool(), 1, 40).Draw(t, "good") {
			number, at := rapid.Float64Range(1, 350).Draw(t, "number"), messageArrivalTime-vitals.Time(i)
			if !good {
				bad = append(bad, fmt.Sprintf(`{"ts":%d,"hr":%v}`, i, number))
				entries = append(entries, bad[len(bad)-1])
				continue
			}
			entries = append(entries, fmt.Sprintf(`{"ts":%d,"hr":%v}`, at, number))
			expected = append(expected, vitals.Reading{Device: "bed12", Time: at, ReceivedAt: messageArrivalTime, Values: []vitals.Value{{Measure: "heart_rate", Number: number}}})
		}
		got, kept := decodeWithDefaultOptions("["+strings.Join(entries, ",")+"]"), ""
		if got.Reject != nil {
			kept = strings.TrimPrefix(strings.Trim(string(got.Reject.Payload), "[]"), `"...",`)
		}
		if !reflect.DeepEqual(got.Readings, expected) || kept != strings.Join(bad, ",") {
			t.Fatalf("stored %s and kept %s", formatReadings(got.Readings), kept)
		}
	})
}
