package payload

import (
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const sampledObservation = `{"resourceType": "Observation", "status": "final", "effectiveDateTime": "2027-01-02T11:00:00.250+01:00",
	"code": {"coding": [{"system": "urn:iso:std:iso:11073:10101", "code": "131330"}]},
	"valueSampledData": {"origin": {"value": -1, "code": "mV"}, "period": 4.001760774740886, "factor": 0.005, "dimensions": 1, "data": "12 E  L U -9"}}`

var sampledObservationStart = time.Date(2027, 1, 2, 10, 0, 0, 250_000_000, time.UTC)

func decodeFHIRWaveforms(payload string) ([]waveform.Segment, error) {
	return decodeWaveformMessage(ingest.Message{Device: "bed", Payload: []byte(payload), ReceivedAt: vitals.FromTime(sampledObservationStart)}, DecodeOptions{})
}

func TestDecodeWaveforms_FHIRBundleGivesEverySignal(t *testing.T) {
	segments, err := decodeFHIRWaveforms(`{"resourceType": "Bundle", "entry": [
		{"resource": {"resourceType": "Device", "status": "active"}},
		{"resource": ` + sampledObservation + `},
		{"resource": {"resourceType": "Observation", "code": {"text": "Panel"}, "component": [
			{"code": {"text": "Chest Motion"}, "valueSampledData": {"period": 500, "dimensions": 2, "data": "1.5 10 2 20"}},
			{"code": {"text": "Pleth"}, "dataAbsentReason": {}}]}}]}`)
	must.NoError(t, err)
	start := waveform.FromTime(sampledObservationStart)
	const gap = waveform.NoSample
	must.Equal(t, segments, []waveform.Segment{
		{Signal: waveform.Signal{Name: "ecg_ii", Rate: 249.89, Unit: "mV", Scale: 0.005, Offset: -1}, Start: start, Samples: []int32{12, gap, gap, gap, -9}},
		{Signal: waveform.Signal{Name: "chest_motion", Rate: 2, Scale: 0.1}, Start: start - waveform.Second, Samples: []int32{15, 20}},
		{Signal: waveform.Signal{Name: "chest_motion_2", Rate: 2, Scale: 1}, Start: start - waveform.Second, Samples: []int32{10, 20}},
	})
}

func TestDecodeWaveforms_InvalidFHIRIsRejectedWithReason(t *testing.T) {
	for _, c := range []struct{ old, replacement, expected string }{
		{"12 E", "12,5 E", `item 1 of data is "12,5"`},
		{`"dimensions": 1`, `"dimensions": 2`, "multiple of dimensions"},
		{`"period"`, `"interval"`, "period must be"},
		{`0.005`, `0`, "scale is 0"},
		{`0.005`, `"0.005"`, "valueSampledData.factor cannot be a JSON string"},
		{"T11:00:00.250+01:00", "", `"2027-01-02"`},
		{"final", "entered-in-error", "cannot be withdrawn"},
		{"valueSampledData", "valueQuantity", "send numbers on the readings topic"},
		{`"status"`, `"component": [` + strings.Repeat("{},", 50_000) + `{}], "status"`, "over the limit of 50000 objects"},
		{"Observation", "Patient", "has no Observation"},
	} {
		_, err := decodeFHIRWaveforms(strings.Replace(sampledObservation, c.old, c.replacement, 1))
		must.ErrorContains(t, err, c.expected)
	}
	untimed := `{"resource": ` + strings.Replace(sampledObservation, "effectiveDateTime", "issued", 1) + `}`
	_, err := decodeFHIRWaveforms(`{"resourceType": "Bundle", "entry": [` + untimed + "," + untimed + `]}`)
	must.ErrorContains(t, err, "each needs an effective time")
}

func FuzzDecodeWaveforms_FHIR(f *testing.F) {
	f.Add(sampledObservation)
	f.Add(`{"resourceType": "Bundle", "entry": [{"resource": ` + sampledObservation + `}]}`)
	f.Fuzz(func(t *testing.T, payload string) {
		segments, err := decodeFHIRWaveforms(payload)
		if (err == nil) == (len(segments) == 0) {
			t.Fatalf("got %d segments and the error %v", len(segments), err)
		}
		for _, segment := range segments {
			must.NoError(t, segment.Signal.Validate())
		}
	})
}
