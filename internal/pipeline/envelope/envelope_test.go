package envelope_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a -rapid.seed argument overrides this default
	os.Exit(m.Run())
}

var sampleEnvelope = envelope.Envelope{
	HeartbeatTickTime: 1798884001000,
	Readings: []vitals.Reading{{
		Device: "bed-12", Time: 1798884000000, ReceivedAt: 1798884000040, IsHubTimestamped: true, Extra: `{"battery":81}`,
		Values: []vitals.Value{{Measure: "heart_rate", Number: 72}, {Measure: "spo2", IsNull: true}, {Measure: "temperature", Number: 98.6, IsDoubtful: true}},
	}},
	Rejects: []vitals.Reject{{ID: "r1", Device: "bed-12", ReceivedAt: 1798884000050, Topic: "bed12/hr", Reason: "why", Payload: []byte("72")}},
	Entries: []envelope.Entry{{Kind: "alert", Body: json.RawMessage(`{"id":"a1"}`)}},
}

const sampleEnvelopeJSON = `{"format":1,"tick":1798884001000,` +
	`"readings":[{"device":"bed-12","time":1798884000000,"received":1798884000040,"time_source":"hub",` +
	`"values":{"heart_rate":72,"spo2":null,"temperature":98.6},"doubtful":["temperature"],"extra":{"battery":81}}],` +
	`"rejects":[{"id":"r1","device":"bed-12","received":1798884000050,"topic":"bed12/hr","reason":"why","payload":"NzI="}],` +
	`"entries":[{"kind":"alert","body":{"id":"a1"}}]}`

func TestEncode_MatchesDocumentedFormat(t *testing.T) {
	if got := string(sampleEnvelope.Encode()); got != sampleEnvelopeJSON {
		t.Errorf("encoded as\n%s\nexpected\n%s", got, sampleEnvelopeJSON)
	}
}

func TestDecode_ResultSharesNoMemory(t *testing.T) {
	two := sampleEnvelope
	two.Readings = slices.Repeat(sampleEnvelope.Readings, 2)
	body := two.Encode()
	got, err := envelope.Decode(body)
	if err != nil {
		t.Fatal(err)
	}
	clear(body)
	_ = append(got.Readings[0].Values, vitals.Value{Measure: "intruder"})
	must.Equal(t, got, two)
}

func TestDecode_IgnoresOrderWhitespaceAndUnknownFields(t *testing.T) {
	got, err := envelope.Decode([]byte(`{"new": [1], "readings": [{"doubtful": ["temperature"], "new": {}, "extra": {"battery":81},
		"values": {"temperature": 98.6, "spo2": null, "heart_rate": 72.0}, "time_source": "hub",
		"received": 1798884000040, "time": 1798884000000, "device": "bed-12"}], "format": 1} `))
	if err != nil || !reflect.DeepEqual(got.Readings, sampleEnvelope.Readings) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDecode_ReportsNewerFormat(t *testing.T) {
	for _, body := range []string{`{"format":2}`, `{"readings":"packed","format":2}`} {
		if _, err := envelope.Decode([]byte(body)); !errors.Is(err, envelope.ErrNewerFormat) {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestDecode_RejectsInvalidMessageWithoutQuotingIt(t *testing.T) {
	for _, edit := range [][2]string{
		{`"format":1,`, ``}, {`"device":"bed-12","time"`, `"device":"bed/12","time"`}, {`"time":1798884000000,`, ``},
		{`"received":1798884000040,`, ``}, {`1798884000000`, `-1`}, {`1798884000000`, `999999999999999`},
		{`"heart_rate":72,"spo2":null,"temperature":98.6},"doubtful":["temperature"]`, `}`},
		{`"spo2"`, `"heart_rate"`}, {`"spo2"`, `"$spo2"`}, {`98.6`, `98.6e999`}, {`98.6`, `"98.6"`},
		{`["temperature"]`, `["pulse"]`}, {`{"battery":81}`, `[]`}, {`battery`, "\xff"},
		{`"id":"r1",`, ``}, {`NzI=`, `!`}, {`"kind":"alert",`, ``}, {`"a1"}}]}`, `"a1"}}]}{`}, {`"a1"}}]}`, `"a1"}}]`},
	} {
		_, err := envelope.Decode([]byte(strings.Replace(sampleEnvelopeJSON, edit[0], edit[1], 1)))
		if err == nil || errors.Is(err, envelope.ErrNewerFormat) || strings.Contains(err.Error(), "98.6") {
			t.Errorf("with %s for %s: got %v", edit[1], edit[0], err)
		}
	}
}

func TestEnvelope_RoundTrips(t *testing.T) {
	instant := rapid.Map(rapid.Int64Range(0, 4e12), func(ms int64) vitals.Time { return vitals.Time(ms) })
	reading := rapid.Custom(func(t *rapid.T) vitals.Reading {
		r := vitals.Reading{
			Device: rapid.StringMatching(`[A-Za-z0-9._:-]{1,64}`).Draw(t, "device"), IsHubTimestamped: rapid.Bool().Draw(t, "hub"),
			Time: instant.Draw(t, "time"), ReceivedAt: instant.Draw(t, "received"),
		}
		numbers := rapid.MapOfN(rapid.StringMatching(`spo2|pulse|[a-z][a-z0-9_]{0,9}`), rapid.Ptr(rapid.Float64(), true), 1, 5).Draw(t, "values")
		for _, name := range slices.Sorted(maps.Keys(numbers)) {
			v := vitals.Value{Measure: name, IsNull: numbers[name] == nil, IsDoubtful: rapid.Bool().Draw(t, "doubtful")}
			if !v.IsNull {
				v.Number = *numbers[name]
			}
			r.Values = append(r.Values, v)
		}
		return r
	})
	rapid.Check(t, func(t *rapid.T) {
		expected := envelope.Envelope{
			HeartbeatTickTime:          instant.Draw(t, "tick"),
			BridgeID:                   "b",
			PreviouslySentReadingCount: rapid.Int64Min(0).Draw(t, "sent"),
			IsReplayed:                 rapid.Bool().Draw(t, "replayed"),
			Readings:                   rapid.SliceOfN(reading, 1, 20).Draw(t, "readings"),
			Rejects:                    []vitals.Reject{{ID: "r", Reason: rapid.String().Draw(t, "reason"), Payload: rapid.SliceOfN(rapid.Byte(), 1, 50).Draw(t, "payload")}},
		}
		body := expected.Encode()
		if got, err := envelope.Decode(body); err != nil || !json.Valid(body) || !reflect.DeepEqual(got, expected) {
			t.Fatalf("%s gave %+v, %v", body, got, err)
		}
	})
}

func FuzzDecode_RoundTrips(f *testing.F) {
	f.Add([]byte(sampleEnvelopeJSON))
	f.Fuzz(func(t *testing.T, body []byte) {
		first, err := envelope.Decode(body)
		if err != nil {
			return
		}
		encoded := first.Encode()
		if second, err := envelope.Decode(encoded); err != nil || !json.Valid(encoded) || !reflect.DeepEqual(first, second) {
			t.Fatalf("%s gave %+v, %v; expected %+v", encoded, second, err, first)
		}
	})
}

func BenchmarkEnvelope_EncodeAndDecode1000Readings(b *testing.B) {
	var e envelope.Envelope
	for i := range 1000 {
		e.Readings = append(e.Readings, vitals.Reading{
			Device: fmt.Sprint("bed-", i), Time: 1798884000000, ReceivedAt: 1798884000040,
			Values: []vitals.Value{{Measure: vitals.HeartRate, Number: 72}},
		})
	}
	body := e.Encode()
	b.Run("encode", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			e.Encode()
		}
	})
	b.Run("decode", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if _, err := envelope.Decode(body); err != nil {
				b.Fatal(err)
			}
		}
	})
}
