package payload_test

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"pgregory.net/rapid"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	waveformStart   waveform.Time = 1798884000 * waveform.Second
	waveformArrival vitals.Time   = 1798884010000
)

func decodeWaveformPayload[T string | []byte](text T) payload.WaveformResult {
	return payload.DecodeWaveforms(ingest.Message{Device: "bed-1", Payload: []byte(text), ReceivedAt: waveformArrival, IsWaveform: true}, payload.DecodeOptions{})
}

// formatOneSignalMessage returns a message of one signal with a name, a rate and fields.
func formatOneSignalMessage(fields string) string {
	return `{"time":1798884000000,"signals":[{"name":"abp","rate":125,` + fields + `}]}`
}

func TestDecodeWaveforms_AcceptsEachFormOfSamplesAndTime(t *testing.T) {
	const null = waveform.NoSample
	for _, c := range []struct {
		fields  string
		start   waveform.Time
		scale   float64
		samples []int32
	}{
		{`"samples":[12, -15,null,2147483647]`, waveformStart, 1, []int32{12, -15, null, math.MaxInt32}},
		{"\"samples\" : [\n1 ,\n2e1 ]", waveformStart, 1, []int32{1, 20}},
		{`"samples":[0.5,null,-1.25],"scale":2`, waveformStart, 0.02, []int32{50, null, -125}},
		{`"samples":[0.30000000000000004,0.1]`, waveformStart, 0.1, []int32{3, 1}},
		{`"samples":[-32768]`, waveformStart, 1, []int32{-32768}},
		{`"data":"AQD//wCA","unknown":{"a":[1]}`, waveformStart, 1, []int32{1, -1, null}},
		{`"samples":[1],"time":1798884000000.25`, waveformStart + 250, 1, []int32{1}},
		{`"samples":[1],"time":1798884001`, waveformStart + waveform.Second, 1, []int32{1}},
		{`"samples":[1],"time":"2027-01-02T11:00:00.000007+01:00"`, waveformStart + 7, 1, []int32{1}},
	} {
		expected := []waveform.Segment{{Signal: waveform.Signal{Name: "abp", Rate: 125, Scale: c.scale}, Start: c.start, Samples: c.samples}}
		if result := decodeWaveformPayload(formatOneSignalMessage(c.fields)); !reflect.DeepEqual(result.Segments, expected) {
			t.Errorf("%s gave %+v and the reject %+v, expected %+v", c.fields, result.Segments, result.Reject, expected)
		}
	}
}

func TestDecodeWaveforms_WithoutADeviceTimeEndsAtArrival(t *testing.T) {
	untimed := decodeWaveformPayload(`{"signals":[{"name":"abp","rate":2,"samples":[1,2]}]}`)
	m := ingest.Message{Device: "bed-1", Payload: []byte(`{"time":5,"signals":[{"name":"abp","rate":2,"samples":[1,2]}]}`), ReceivedAt: waveformArrival}
	ignored := payload.DecodeWaveforms(m, payload.DecodeOptions{Profile: &profile.Profile{UsesHubClock: true}})
	must.Equal(t, untimed.Segments[0].GetEnd().ToMillis(), waveformArrival)
	must.Equal(t, ignored.Segments[0].GetEnd().ToMillis(), waveformArrival)
}

func TestDecodeWaveforms_RefusesWithAReasonAndKeepsTheMessage(t *testing.T) {
	var manySignals []string
	for i := range waveform.MaxSignalsPerMessage + 1 {
		manySignals = append(manySignals, fmt.Sprintf(`{"name":"s%d","rate":1,"samples":[1]}`, i))
	}
	for text, reason := range map[string]string{
		``:                  "must be an object",
		`[]`:                "must be an object",
		`{"heart_rate":72}`: "must be an object",
		"\xa1\x61":          "not waveforms in CBOR",
		formatOneSignalMessage(`"samples":[1]`) + "x":                               "not valid JSON",
		formatOneSignalMessage(`"samples":[1,]`):                                    "not valid JSON",
		formatOneSignalMessage(`"samples":["1"]`):                                   "array of numbers",
		formatOneSignalMessage(`"samples":[3000000000]`):                            "use scale",
		formatOneSignalMessage(`"unit":"mV"`):                                       "either samples or data",
		formatOneSignalMessage(`"samples":[1],"data":"AQA="`):                       "either samples or data",
		formatOneSignalMessage(`"data":"AQ=="`):                                     "two for each sample",
		formatOneSignalMessage(`"samples":[1],"rate":0`):                            "rate is 0",
		formatOneSignalMessage(`"samples":[1],"rate":20001`):                        "rate is 20001",
		formatOneSignalMessage(`"samples":[1],"scale":0`):                           "scale is 0",
		formatOneSignalMessage(`"samples":[1],"name":"a b"`):                        "name must be",
		formatOneSignalMessage(`"samples":[1],"time":1000`):                         "before 2020",
		formatOneSignalMessage(`"samples":[1,2],"rate":0.01`):                       "over a minute ahead",
		`{"time":1798884000000,"signals":[` + strings.Join(manySignals, ",") + `]}`: "65 signal names",
		`{"signals":[` + strings.Repeat(`{},`, 5000) + `{}]}`:                       "more than 4096",
	} {
		if result := decodeWaveformPayload(text); result.Reject == nil || !strings.Contains(result.Reject.Reason, reason) ||
			string(result.Reject.Payload) != text || result.Reject.Topic != "devices/bed-1/waveforms" || result.Segments != nil {
			t.Errorf("%.100q gave the reject %.300v, expected the reason %q", text, result.Reject, reason)
		}
	}
}

func TestDecodeWaveforms_JSONAndCBORAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		samples := rapid.SliceOfN(rapid.Ptr(rapid.Int32Range(-math.MaxInt32, math.MaxInt32), true), 1, 50).Draw(t, "samples")
		entry := map[string]any{"time": 1798884000000, "signals": []map[string]any{
			{"name": "ecg_ii", "rate": 249.89, "unit": "µV", "offset": -3, "samples": samples},
			{"name": "pleth", "rate": 125, "scale": 0.5, "data": rapid.SliceOfN(rapid.Byte(), 8, 8).Draw(t, "data")},
			{"name": "resp", "rate": 62.5, "samples": []float64{0.25, -7.125}, "time": "2027-01-02T10:00:01Z"},
		}}
		message := rapid.SampledFrom([]any{entry, []any{entry, entry}}).Draw(t, "message")
		fromJSON := decodeWaveformPayload(must.Get(json.Marshal(message)))
		fromCBOR := decodeWaveformPayload(must.Get(cbor.Marshal(message)))
		if fromJSON.Reject != nil || !reflect.DeepEqual(fromJSON, fromCBOR) {
			t.Fatalf("JSON gave %+v %+v, and CBOR %+v %+v", fromJSON.Segments, fromJSON.Reject, fromCBOR.Segments, fromCBOR.Reject)
		}
		for i, sample := range samples {
			if actual := fromJSON.Segments[0].Samples[i]; sample == nil && actual != waveform.NoSample || sample != nil && actual != *sample {
				t.Fatalf("sample %d is %d", i, actual)
			}
		}
	})
}

// FuzzDecodeWaveforms checks that whatever is accepted can be encoded and decoded again.
func FuzzDecodeWaveforms(f *testing.F) {
	f.Add([]byte(formatOneSignalMessage(`"samples":[12,-15,null,0.5]`)))
	f.Add([]byte(`[` + formatOneSignalMessage(`"data":"AQD//wCA"`) + `]`))
	f.Add(must.Get(cbor.Marshal(map[string]any{"signals": []any{map[string]any{"name": "a", "rate": 1, "samples": []any{1, nil, 2.5}}}})))
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, block := range waveblock.EncodeMessage("bed-1", waveformArrival, decodeWaveformPayload(text).Segments) {
			must.NoError(t, (&waveblock.Decoder{Span: vitals.AllTime}).Decode(block.Key, block.Data))
		}
	})
}
