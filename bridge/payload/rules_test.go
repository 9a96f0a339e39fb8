package payload_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
)

// assertUntimedFieldsDecodeToValues decodes each key of expectedValuesByFields as the members of a
// JSON object with no time, and checks that the formatted values equal the map's value.
func assertUntimedFieldsDecodeToValues(t *testing.T, o payload.DecodeOptions, expectedValuesByFields map[string]string) {
	t.Helper()
	for fields, values := range expectedValuesByFields {
		assertDecodeCases(t, o, []decodeCase{{"{" + fields + "}", "~10:00:30 " + values, ""}})
	}
}

func TestDecode_NormalizesFieldNames(t *testing.T) {
	assertUntimedFieldsDecodeToValues(t, payload.DecodeOptions{}, map[string]string{
		`"HEART-RATE":72,"Resp. Rate":16,"SpO₂":97`:       `heart_rate=72 respiratory_rate=16 spo2=97`,
		`"h\u0072":72,"pulseRate":71`:                     `heart_rate=72 pulse=71`,
		`"Temp (°F)":98.6,"weight_lb":150`:                `temperature=37 weight=68.039`,
		`"glucose_mmol_l":5.5`:                            `glucose=99.1`,
		`"data":{"vitals":{"hr":72,"battery":81}}`:        `heart_rate=72 {"battery":81}`,
		`"type":"HR","value":72,"unit":"bpm"`:             `heart_rate=72`,
		`"readings":[{"name":"hr","v":72},{"spo2":97}]`:   `heart_rate=72 | ~10:00:30 spo2=97`,
		`"hr":72,"data":[1,2,NaN],"payload":{"rssi": -3}`: `heart_rate=72 {"data":[1,2,null],"payload":{"rssi":-3}}`,
	})
	assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{{"\uFEFF {\"hr\":72}\n\x00\x00", "~10:00:30 heart_rate=72", ""}})
}

func TestDecode_NeverAssignsValueToWrongMeasure(t *testing.T) {
	assertUntimedFieldsDecodeToValues(t, payload.DecodeOptions{}, map[string]string{
		`"spo2":97,"hr_min":50,"bpm":16,"mean":80,"cpu_temp":40`: `spo2=97 {"hr_min":50,"bpm":16,"mean":80,"cpu_temp":40}`,
		`"hr":72,"pap":{"sys":25,"dia":10},"room":{"temp":21}`:   `heart_rate=72 {"pap":{"sys":25,"dia":10},"room":{"temp":21}}`,
		`"bp":{"sys":120,"dia":80,"mean":93,"pulse":40}`:         `diastolic=80 mean_pressure=93 systolic=120 {"bp.pulse":40}`,
		`"weight":{"value":70,"temp":21}`:                        `weight=70 {"weight.temp":21}`,
		`"temp":{"ambient":21}`:                                  `temperature=null? {"temp":{"ambient":21}}`,
		`"bp":"120/80/70"`:                                       `diastolic=80 systolic=120 {"bp":"120/80/70"}`,
		`"bp":120`:                                               `diastolic=null? systolic=null? {"bp":120}`,
	})
}

func TestDecode_ParsesBloodPressureNotation(t *testing.T) {
	assertUntimedFieldsDecodeToValues(t, payload.DecodeOptions{}, map[string]string{
		`"NIBP":"120 / 80 (93) mmHg"`:             `diastolic=80 mean_pressure=93 systolic=120`,
		`"bp":{"value":"16/10.7","unit":"kPa"}`:   `diastolic=80.3 systolic=120`,
		`"bp":{"sys":16,"dia":10.7,"unit":"kPa"}`: `diastolic=80.3 systolic=120`,
		`"bp_kpa":{"sys":16}`:                     `systolic=120`,
		`"bp":"16/10.7","bp_unit":"kPa"`:          `diastolic=80.3 systolic=120 {"bp_unit":"kPa"}`,
		`"bp":"---/--- (61)"`:                     `diastolic=null mean_pressure=61 systolic=null`,
		`"bp":null`:                               `diastolic=null systolic=null`,
		`"bp":"80/80","hr":72`:                    `diastolic=80? heart_rate=72 systolic=80?`,
		`"sys":-1,"dia":80`:                       `diastolic=80 systolic=-1?`,
	})
}

func TestDecode_AppliesUnitsWithoutGuessing(t *testing.T) {
	assertUntimedFieldsDecodeToValues(t, payload.DecodeOptions{}, map[string]string{
		`"temp":"100.5 °F"`:                       `temperature=38.06`,
		"\"temp\":\"36,6\xb0C\"":                  `temperature=36.6`,
		`"temp":{"v":310.15,"u":"K"}`:             `temperature=37`,
		`"temp":{"value":36.8,"unit":"degF"}`:     `temperature=36.8? {"temp.unit":"degF"}`,
		`"temp_f":{"value":37,"unit":"C"}`:        `temperature=37? {"temp_f.unit":"degF or C"}`,
		`"temp_f":{"value":98.6,"unit":"°F"}`:     `temperature=37`,
		`"weight":{"value":11,"unit":"stone"}`:    `weight=11? {"weight.unit":"stone"}`,
		`"weight":150,"unit":"lb","hr":72`:        `heart_rate=72 weight=68.039 {"unit":"lb"}`,
		`"weight":150,"units":"imperial"`:         `weight=150? {"units":"imperial","weight.unit":"imperial"}`,
		`"weightUnit":"g","data":{"weight":3250}`: `weight=3.25 {"weightUnit":"g"}`,
		`"weight":150,"units":{"weight":"lbs"}`:   `weight=68.039 {"units":{"weight":"lbs"}}`,
		`"hr":72,"unit":"ICU"`:                    `heart_rate=72 {"unit":"ICU"}`,
		`"hr":72,"unit":"mmHg"`:                   `heart_rate=72? {"unit":"mmHg"}`,
		`"spo2":0.97`:                             `spo2=0.97?`,
		`"spo2":"97%"`:                            `spo2=97`,
	})
}

func TestDecode_NonNumericValuesBecomeNull(t *testing.T) {
	for _, none := range []string{`null`, `NaN`, `-nan(ind)`, `Infinity`, `-inf`, `""`, `"--"`, `"-?-"`, `"N/A"`, `"nan"`, `{"value":null}`} {
		assertUntimedFieldsDecodeToValues(t, payload.DecodeOptions{}, map[string]string{`"hr":` + none: `heart_rate=null`})
	}
	for _, odd := range []string{`"LEAD OFF"`, `true`, `[72,73]`, `"0x48"`, `"1,200"`, `"7 2"`, `"72-80"`, `"1_0"`, `1e999`} {
		assertUntimedFieldsDecodeToValues(t, payload.DecodeOptions{}, map[string]string{`"spo2":97,"hr":` + odd: `heart_rate=null? spo2=97 {"hr":` + odd + `}`})
	}
	assertUntimedFieldsDecodeToValues(t, payload.DecodeOptions{}, map[string]string{
		`"hr":8388607,"rr":2047,"spo2":0,"temp":-17.8`: `heart_rate=8.388607e+06? respiratory_rate=2047? spo2=0? temperature=-17.8?`,
		`"hr":-0.0`: `heart_rate=0`,
	})
}

func TestDecode_ConflictingValuesAreDoubtfulAndKept(t *testing.T) {
	assertUntimedFieldsDecodeToValues(t, payload.DecodeOptions{}, map[string]string{
		`"hr":72,"heart_rate":72.0`:   `heart_rate=72`,
		`"temp_c":37,"temp_f":98.6`:   `temperature=37`,
		`"hr":72,"hr":140,"spo2":97`:  `heart_rate=72? spo2=97 {"hr":72,"hr#2":140,"heart_rate.candidates":"72 140"}`,
		`"hr":null,"data":{"HR":72}`:  `heart_rate=null? {"hr":null,"HR":72,"heart_rate.candidates":"72"}`,
		`"hr":72,"a":1,"a#2":2,"a":3`: `heart_rate=72 {"a":1,"a#2":2,"a#3":3}`,
	})
}

func TestDecode_ParsesTimeFormats(t *testing.T) {
	for given, expected := range map[string]string{
		`1796119200123`: "10:00:00.123", `1796119200123999`: "10:00:00.123", `1796119200123999999`: "10:00:00.123",
		`1796119200.123`: "10:00:00.123", `1.7961192e9`: "10:00:00", `"1796119200.5"`: "10:00:00.5",
		`"2026-12-01t10:00:00.123456z"`: "10:00:00.123", `"2026-12-01T10:00:00,5Z"`: "10:00:00.5", `"2026-12-01T10:00Z"`: "10:00:00",
		`"2026-12-01 05:00:00-05"`: "10:00:00", `"2026-12-01 10:00:00 UTC"`: "10:00:00", `"2026-12-01 10:00:00 +0000 UTC"`: "10:00:00",
		`"20261201T100000Z"`: "10:00:00", `"20261201153000+0530"`: "10:00:00", `"Tue, 01 Dec 2026 10:00:00 GMT"`: "10:00:00",
		`"2026-12-01T11:00:00+01:00[Europe/Paris]"`: "10:00:00", `"2026-12-01T06:30:00-0330"`: "10:00:00",
		`"2026-12-01T10:01:30Z"`: "10:01:30", `null`: "~10:00:30",
	} {
		if got := decodeWithDefaultOptions(`{"hr":72,"time":` + given + `}`); !strings.HasPrefix(formatReadings(got.Readings), expected+" heart_rate=72") {
			t.Errorf("%s gave %s %q", given, formatReadings(got.Readings), got.RejectReasons)
		}
	}
	for given, refusal := range map[string]string{
		`"2026-12-01 10:00:00"`: "zone", `20261201100000`: "zone", `"2026-12-01T10:01:30.001Z"`: "clock", `"2019-12-31T23:59:59Z"`: "clock",
		`0`: "clock", `-5`: "clock", `1e300`: "clock", `"01/12/2026 10:00:00Z"`: "cannot be read", `"2026-12-01"`: "cannot be read",
		`"2026-12-01 05:00:00 EST"`: "cannot be read", `"2026-02-30T10:00:00Z"`: "cannot be read", `""`: "cannot be read", `true`: "cannot be read",
		`1796119200,"ts":1796115600`: "different times",
	} {
		assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{{`{"hr":72,"time":` + given + `}`, "", refusal}})
	}
}

func TestDecode_KeepsEachValuesMeasurementTime(t *testing.T) {
	assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{
		{`{"ts":1796119200,"hr":72,"nibp":{"sys":120,"ts":1796118300}}`, "09:45:00 systolic=120 | 10:00:00 heart_rate=72", ""},
		{`{"ts":1796119200,"data":{"hr":72,"ts":1796118300}}`, `09:45:00 heart_rate=72 {"ts":1796119200}`, ""},
		{`{"meta":{"ts":1796118300},"data":{"hr":72}}`, `09:45:00 heart_rate=72 {"meta":{"ts":1796118300}}`, ""},
		{`{"ts":1796119200,"time":"2026-12-01T10:00:00.5Z","t":3,"hr":72}`, `10:00:00.5 heart_rate=72 {"t":3}`, ""},
		{`{"t":1796118300,"hr":72}`, "09:45:00 heart_rate=72", ""},
		{`{"ts":1796119200,"readings":[{"hr":72},{"spo2":97}]}`, `10:00:00 heart_rate=72 {"ts":1796119200} | 10:00:00 spo2=97`, ""},
		{`{"ts":1796119200,"readings":[{"hr":72},{"hr":74}]}`, "", "time of its own"},
		{`[{"hr":72},{"spo2":97}]`, "~10:00:30 heart_rate=72 | ~10:00:30 spo2=97", ""},
		{`[{"spo2":97},{"ts":1796119200,"hr":72},{"ts":1796119201,"hr":73}]`, "10:00:00 heart_rate=72 | 10:00:01 heart_rate=73", "entry 1: it has no time"},
	})
}

func TestDecode_RejectsMessageMixingDevicesOrPatients(t *testing.T) {
	assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{
		{`[{"ts":1796119200,"deviceId":"a","hr":72},{"ts":1796119201,"device_id":"b","hr":90}]`, "", "several devices"},
		{`[{"device":{"id":1},"hr":72},{"device":{"id":2},"spo2":90}]`, "", "several devices"},
		{`{"bed":1,"readings":[{"hr":72},{"bed":2,"spo2":90}]}`, "", "several devices"},
		{`[{"meta":{"mrn":"1"},"hr":72},{"meta":{"mrn":"2"},"time":"soon"}]`, "", "several devices"},
		{`{"a":{"hr":72},"b":{"hr":90}}`, "", "no known measure"},
		{`[{"device":"a","hr":72},{"device":"a","spo2":97}]`, `~10:00:30 heart_rate=72 {"device":"a"} | ~10:00:30 spo2=97 {"device":"a"}`, ""},
	})
}

func TestDecode_RejectHoldsWholeUnparsableMessage(t *testing.T) {
	for text, refusal := range map[string]string{
		`{"hr":72}{"hr":73}`: "array", `{'hr':72}`: "JSON", `{"hr":72,}`: "JSON", `{"hr":072}`: "JSON", `{"hr":72,"a":"\x"}`: "JSON",
		`[{"hr":72},{"hr"`: "cut short", "\xff\xfe{\x00}\x00": "UTF-8", "\r\n\x00": "empty", `[]`: "empty", `null`: "JSON",
		`{}`: "no known measure", `{"values":{"hart":1}}`: "hart", `{"type":"tcpco2","value":35}`: "tcpco2",
	} {
		got := decodeWithDefaultOptions(text)
		decodeCase{text, "", refusal}.assertResult(t, got)
		if got.Reject == nil || string(got.Reject.Payload) != text || got.Reject.ReceivedAt != messageArrivalTime || got.Reject.Device != "bed12" {
			t.Errorf("%q was kept as %+v", text, got.Reject)
		}
	}
}

func TestDecode_AcceptsAtSizeLimitsAndRejectsAbove(t *testing.T) {
	nested := func(depth int) string {
		return `{"hr":72,"a":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
	}
	wide := func(fields int) string { return `{"hr":72` + strings.Repeat(`,"hr":72`, fields-1) + "}" }
	many := func(values int) string { return `{"hr":72,"a":[0` + strings.Repeat(",0", values-4) + "]}" }
	long := func(size int) string { return `{"hr":72}` + strings.Repeat(" ", size-9) }
	for limit, build := range map[int]func(int) string{payload.MaxJSONDepth: nested, payload.MaxFieldsPerEntry: wide, payload.MaxJSONValuesPerMessage: many, ingest.MaxPayloadBytes: long} {
		if got := decodeWithDefaultOptions(build(limit)); len(got.Readings) != 1 || got.Reject != nil {
			t.Errorf("at the limit of %d: %q", limit, got.RejectReasons)
		}
		got := decodeWithDefaultOptions(build(limit + 1))
		decodeCase{strconv.Itoa(limit), "", "limit"}.assertResult(t, got)
		if len(got.Reject.Payload) > ingest.MaxPayloadBytes {
			t.Errorf("kept %d bytes", len(got.Reject.Payload))
		}
	}
}

func TestDecode_ManyInvalidEntriesGiveOneRejectWithFewReasons(t *testing.T) {
	for entries, refused := range map[int]int{100_000: 100_000, 300_000: 1} {
		text := `[{"ts":1796119200,"hr":72}` + strings.Repeat(",{}", entries) + "]"
		got := decodeWithDefaultOptions(text)
		if got.RejectedEntryCount != refused || len(got.RejectReasons) > 9 || len(got.Reject.Reason) > 2000 || len(got.Reject.Payload) > len(text) {
			t.Errorf("%d entries gave %d reasons", entries, len(got.RejectReasons))
		}
	}
	got := decodeWithDefaultOptions("[" + strings.Repeat(`{"ts":1796119200,"hr":-1},`, 99) + `{"ts":1796119200,"hr":-1}]`)
	if len(got.DoubtReasons) != 9 || got.DoubtReasons[8] != "and 92 more" {
		t.Errorf("doubts: %q", got.DoubtReasons)
	}
}
