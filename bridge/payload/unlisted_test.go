package payload_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/profile"
)

// assertReadingsIgnoringExtra decodes each key of expected as a payload, and checks that the
// formatted readings, without Reading.Extra, equal the map's value.
func assertReadingsIgnoringExtra(t *testing.T, options payload.DecodeOptions, expected map[string]string) {
	t.Helper()
	for text, readings := range expected {
		result := payload.Decode(newDeviceMessage(text), options)
		for i := range result.Readings {
			result.Readings[i].Extra = ""
		}
		decodeCase{payload: text, expectedReadings: readings}.assertResult(t, result)
	}
}

func TestDecode_InfersTimeFromSingleUnrecognizedField(t *testing.T) {
	for _, name := range []string{"captured_at", "reading_time", "sampleTime", "DT", "@timestamp", "last_measured"} {
		for _, value := range []string{`"2026-12-01T08:00:00Z"`, `"Tue, 01 Dec 2026 08:00:00 GMT"`, `"20261201080000Z"`, `1796112000`, `"1796112000000"`} {
			field := fmt.Sprintf("%q:%s", name, value)
			assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{{`{"hr":72,` + field + "}", "08:00:00 heart_rate=72 {" + field + "}", ""}})
		}
	}
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{
		`{"hr":72,"zeitpunkt":"2026-12-01T10:00:00Z","dob":"1950-01-01T00:00:00Z"}`:    "10:00:00 heart_rate=72",
		`{"hr":72,"patient_measured_at":"2026-12-01T08:00:00Z"}`:                       "08:00:00 heart_rate=72",
		`{"hr":72,"utcDateTime":"2026-12-01T08:00:00Z"}`:                               "08:00:00 heart_rate=72",
		`{"hr":72,"time":null,"meta":{"captured_at":1796112000}}`:                      "08:00:00 heart_rate=72",
		`{"hr":72,"DT":1796112000,"sampleTime":"2026-12-01T08:00:00Z"}`:                "08:00:00 heart_rate=72",
		`{"hr":72,"ts":1796119200,"sent_at":1796112000}`:                               "10:00:00 heart_rate=72",
		`{"ts":1796119200,"data":{"hr":72,"other":"2026-12-01T08:00:00Z"}}`:            "10:00:00 heart_rate=72",
		`{"ts":1796119200,"hr":72,"nibp":{"sys":120,"captured_at":1796112000}}`:        "08:00:00 systolic=120 | 10:00:00 heart_rate=72",
		`{"ts":1796119200,"data":[{"hr":1,"DT":1796112000},{"hr":2,"DT":1796112001}]}`: "08:00:00 heart_rate=1 | 08:00:01 heart_rate=2",
		`[{"n":"hr","v":72,"time":1796112000}]`:                                        "08:00:00 heart_rate=72",
	})
	assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{
		{`{"hr":72,"captured_at":1796112000,"sent_at":1796119200}`, "", "different times"},
		{`{"hr":72,"DT":"2026-12-01 08:00:00"}`, "", "no zone"},
		{`{"hr":72,"DT":"01/12/2026 08:00"}`, "", "cannot be read"},
	})
}

func TestDecode_RejectsOldTimeInUnrecognizedField(t *testing.T) {
	for name := range strings.FieldsSeq("wartung patch_applied_at attachedTime powerup_ok last_ping_at_gateway cleaned opened_on") {
		text := fmt.Sprintf(`{"hr":20,%q:"2026-11-01T08:00:00Z"}`, name)
		result := decodeWithDefaultOptions(text)
		isCurrent := len(result.Readings) == 1 && result.Readings[0].IsHubTimestamped
		if isAlerting := result.Readings == nil && len(result.Reject.InvalidTimeValues) == 1; !isCurrent && !isAlerting {
			t.Errorf("%s: the breach cannot alert: %+v", text, result)
		}
	}
	const text = `{"hr":72,"zeitpunkt":"2026-12-01T08:00:00Z"}`
	assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{{text, "", "may be the time of another event"}})
	for target, expected := range map[string]string{"time": "08:00:00 heart_rate=72", "extra": "~10:00:30 heart_rate=72"} {
		assertReadingsIgnoringExtra(t, payload.DecodeOptions{Profile: &profile.Profile{TargetsByFieldName: map[string]string{"zeitpunkt": target}}}, map[string]string{text: expected})
	}
}

func TestDecode_IgnoresTimesOfOtherEvents(t *testing.T) {
	const atArrival = "~10:00:30 heart_rate=72"
	for name := range strings.FieldsSeq("birthDate dateofbirth DOB last_calibration cal_date boot_time fwBuild admitted_at expires last_sync session_start lastSeen") {
		assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{fmt.Sprintf(`{"hr":72,%q:"2026-11-01T08:00:00Z"}`, name): atArrival})
	}
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{
		`{"hr":72,"uptime":1796112000,"seq":1796112001,"order":"20261201080000","day":"2026-12-01","sample_time":250}`: atArrival,
	})
	for _, profile := range []*profile.Profile{{UsesHubClock: true}, {TargetsByFieldName: map[string]string{"DT": "extra"}}} {
		assertReadingsIgnoringExtra(t, payload.DecodeOptions{Profile: profile}, map[string]string{`{"hr":72,"DT":1796112000}`: atArrival})
	}
}

func TestDecode_UnrecognizedUnitFieldConvertsOrMarksDoubtful(t *testing.T) {
	const converted, doubtful = "~10:00:30 weight=79.832", "~10:00:30 weight=176?"
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{
		`{"weight":{"value":176,"unitOfMeasure":"lb"}}`:                converted,
		`{"type":"weight","value":176,"measurement_unit":"lbs"}`:       converted,
		`{"weight":176,"weightUOM":"lb"}`:                              converted,
		`{"weight":176,"unit_of_weight":"lb"}`:                         converted,
		`{"weight":{"value":176,"unit":{"code":"[lb_av]"}}}`:           converted,
		`{"weight":{"value":176,"unit_code":263904,"unit_name":"lb"}}`: converted,
		`{"meta":{"units":{"weight":"lb"}},"weight":176}`:              converted,
		`{"unitOfMeasure":"lb","readings":[{"weight":176}]}`:           converted,
		`[{"n":"weight","value":176,"unit":"lb"}]`:                     converted,
		`{"weight":{"value":176,"unitOfMeasure":"jin"}}`:               doubtful,
		`{"weight":{"value":176,"unit_code":263904}}`:                  doubtful,
		`{"weight":176,"einheit":"lb"}`:                                doubtful,
		`{"weight":176,"display_unit":"lb"}`:                           doubtful,
		`{"weight":176,"unit":"kg","unitOfMeasure":"lb"}`:              doubtful,
		`{"temp":98.6,"temp_scale":"F"}`:                               "~10:00:30 temperature=37",

		// In the following cases the unit-like fields do not give the measure's unit, so the value
		// must be unchanged.
		`{"weight":80,"height_unit":"cm","care_unit":"G","scale":"Seca"}`:      "~10:00:30 weight=80",
		`{"weight":80,"unit":"kg","display_unit":"lb"}`:                        "~10:00:30 weight=80",
		`{"hr":0,"battery_unit":"%","unit_name":"ICU"}`:                        "~10:00:30 heart_rate=0",
		`{"hr":{"value":0,"unit":"bpm","unit_code":264864}}`:                   "~10:00:30 heart_rate=0",
		`{"type":"temp","value":40,"sex":"F","unit_id":"F","unit_name":"ICU"}`: "~10:00:30 temperature=40",
	})
}

func TestDecode_RejectsDifferingSensorIDsInUnrecognizedField(t *testing.T) {
	const pair = `{"data":[{%[1]q:%[2]s,"ts":1796119200,"hr":70},{%[1]q:%[3]s,"ts":1796119201,"hr":150}]}`
	const accepted = "10:00:00 heart_rate=70 | 10:00:01 heart_rate=150"
	for name := range strings.FieldsSeq("ble_mac dmac macAddress sensor_id sn SN imei serialNo tag_id nodeId deviceUuid sensor bed_no") {
		assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{{fmt.Sprintf(pair, name, `"A1"`, `"A2"`), "", "several devices"}})
		assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{fmt.Sprintf(pair, name, `"A1"`, `"A1"`): accepted})
	}
	assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{
		{fmt.Sprintf(pair, "id", `"00:00:5e:00:53:01"`, `"00:00:5e:00:53:02"`), "", "several devices"},
		{fmt.Sprintf(pair, "device_info", `{"sn":1}`, `{"sn":2}`), "", "several devices"},
		{fmt.Sprintf(pair, "patient", "\"\xcd\xf5\"", "\"\xc0\xee\""), "", "several devices"},
		{`[{"n":"hr","v":70,"t":-1,"imei":1},{"n":"hr","v":150,"imei":2}]`, "", "several devices"},
	})
	for name := range strings.FieldsSeq("id seq reading_id uuid msg_sn gateway_mac") {
		assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{fmt.Sprintf(pair, name, "1", "2"): accepted})
	}
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{Profile: &profile.Profile{TargetsByFieldName: map[string]string{"sn": "extra"}}}, map[string]string{fmt.Sprintf(pair, "sn", "1", "2"): accepted})
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{
		`{"hr":{"value":70,"sensor_id":1},"spo2":{"value":97,"sensor_id":2}}`: "~10:00:30 heart_rate=70 spo2=97",
		`[{"sensor":"ecg","hr":70},{"sensor":"oximeter","spo2":97}]`:          "~10:00:30 heart_rate=70 | ~10:00:30 spo2=97",
	})
}

func TestDecode_ReplacesInvalidUTF8AndKeepsValues(t *testing.T) {
	assertUntimedFieldsDecodeToValues(t, payload.DecodeOptions{}, map[string]string{
		"\"hr\":72,\"note\":\"\xcd\xf5\"": "heart_rate=72 {\"note\":\"\uFFFD\"}",
		"\"Temp (\xb0F)\":98.6":           "temperature=37",
		"\"temp\":\"39.9\xa1\xe3C\"":      "temperature=39.9",
	})
}

func TestDecode_RejectsRetainedMessageWithoutTimeEvenOnReplay(t *testing.T) {
	withProfile := payload.DecodeOptions{Profile: &profile.Profile{TargetsByFieldName: map[string]string{"beat": "heart_rate"}}}
	for _, e := range []decodeCase{
		{`{"hr":72}`, "", "age is unknown"},
		{`[{"n":"hr","v":72,"t":-5}]`, "", "age is unknown"},
		{`{"beat":72}`, "", "no known measure"},
		{`[{"ts":1796112000,"hr":72},{"spo2":97}]`, "08:00:00 heart_rate=72", "age is unknown"},
		{`{"ts":1796112000,"hr":72}`, "08:00:00 heart_rate=72", ""},
	} {
		retained := newDeviceMessage(e.payload)
		retained.HasUnknownAge = true
		result := payload.Decode(retained, payload.DecodeOptions{})
		e.assertResult(t, result)
		if result.Reject != nil && payload.DecodeRejectedMessage(*result.Reject, withProfile).Readings != nil {
			t.Errorf("%s gave a reading on replay", e.payload)
		}
	}
}

func TestDecode_PerMeasureTimeFieldAppliesOnlyToItsMeasure(t *testing.T) {
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{
		`{"hr":20,"sys":120,"dia":80,"nibp_time":1796112000}`:           "08:00:00 diastolic=80 systolic=120 | ~10:00:30 heart_rate=20",
		`{"ts":1796119200,"hr":20,"bp":"120/80","bpTime":1796112000}`:   "08:00:00 diastolic=80 systolic=120 | 10:00:00 heart_rate=20",
		`{"hr":20,"temp":37,"temp_measured_at":1796112000}`:             "08:00:00 temperature=37 | ~10:00:30 heart_rate=20",
		`{"heart_rate":20,"heart_rate_time":1796112000}`:                "08:00:00 heart_rate=20",
		`{"hr":20,"sys":null,"nibp_time":"1970-01-01T00:00:00Z"}`:       "~10:00:30 heart_rate=20 systolic=null",
		`{"hr":20,"last_bp_measured":1796112000}`:                       "~10:00:30 heart_rate=20",
		`{"ts":1796119200,"temp":37,"temp_time":"2026-12-01 08:00:00"}`: "10:00:00 temperature=37?",
		`{"hr":20,"prev_sample_time":1796112000}`:                       "~10:00:30 heart_rate=20",
		`{"hr":20,"first_reading_at":1796112000}`:                       "~10:00:30 heart_rate=20",
		`{"hr":20,"sampling_started":"2026-12-01T08:00:00Z"}`:           "~10:00:30 heart_rate=20",
	})
	assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{{`{"hr":72,"captured_at":"/Date(1796112000000)/"}`, "", "cannot be read"}})
}

func TestDecode_RejectsMessageWithDifferingSourceNamesOrAddresses(t *testing.T) {
	for name := range strings.FieldsSeq("addr peer_address clientId bed_name patient_name patient_mrn") {
		text := fmt.Sprintf(`[{%[1]q:"A4C138AA0001","ts":1796119200,"hr":70},{%[1]q:"A4C138AA0002","ts":1796119201,"hr":150}]`, name)
		assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{{text, "", "several devices"}})
	}
}

func TestDecode_ImperialFlagMarksUnitlessWeightDoubtful(t *testing.T) {
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{
		`{"weight":176,"unit_system":"imperial"}`:      "~10:00:30 weight=176?",
		`{"weight":176,"imperial":true}`:               "~10:00:30 weight=176?",
		`{"weight":80,"imperial":false}`:               "~10:00:30 weight=80",
		`{"weight_kg":80,"hr":20,"system":"Imperial"}`: "~10:00:30 heart_rate=20 weight=80",
	})
}

func TestDecode_ParsesInequalityInBloodPressureText(t *testing.T) {
	reading := decodeWithDefaultOptions(`{"bp":">250/120"}`).Readings[0]
	if !strings.Contains(reading.Extra, `"systolic.bound":">250"`) || !reading.Values[0].IsUsable() {
		t.Errorf("got %+v", reading)
	}
}
