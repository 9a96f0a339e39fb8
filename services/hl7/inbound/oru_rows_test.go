package inbound

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A testOBXRow holds the fields of an OBX that the tests vary.
type testOBXRow struct{ valueType, code, value, unit, flags, status, time, device string }

func (r testOBXRow) String() string {
	return fmt.Sprintf("OBX||%s|%s||%s|%s||%s|||%s|||%s||||%s\r", r.valueType, r.code, r.value, r.unit, r.flags, r.status, r.time, r.device)
}

// decodeORU parses the ORU text in message, and returns the readings that the bridge would store
// and whether the message would be parked.
func decodeORU(message string) (readings []vitals.Reading, parked bool) {
	r := parseTestORU(message)
	parked = len(r.parkReasons) > 0
	for device, entries := range r.groupPayloadFieldsByDevice() {
		body, _ := json.Marshal(entries)
		received := vitals.FromTime(time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC))
		result := payload.Decode(ingest.Message{Device: device, Payload: body, ReceivedAt: received}, payload.DecodeOptions{})
		readings = append(readings, result.Readings...)
		parked = parked || result.Reject != nil
	}
	return readings, parked
}

// formatDecodedORU decodes the ORU text in message, and returns each reading's values, with "?" for
// a doubtful one, and its extra OBX fields. The text ends in "parked" if the message would be
// parked.
func formatDecodedORU(message string) string {
	readings, parked := decodeORU(message)
	var parts []string
	for _, reading := range readings {
		for _, value := range reading.Values {
			switch {
			case value.IsDoubtful:
				parts = append(parts, value.Measure+"=?")
			case value.IsNull:
				parts = append(parts, value.Measure+"=null")
			default:
				parts = append(parts, fmt.Sprint(value.Measure, "=", value.Number))
			}
		}
		var extra map[string]any
		_ = json.Unmarshal([]byte(reading.Extra), &extra) // it is empty if there is none
		var extras []string
		for name, text := range extra {
			if strings.HasPrefix(name, "obx_") {
				extras = append(extras, fmt.Sprintf("[%s %s]", name, text))
			}
		}
		parts = append(parts, slices.Sorted(slices.Values(extras))...)
	}
	if parked {
		parts = append(parts, "parked")
	}
	return strings.Join(parts, " ")
}

func TestParseORU_ConvertsRowsToValues(t *testing.T) {
	heartRate := testOBXRow{valueType: "NM", code: "147842", value: "72"}
	for _, c := range []struct {
		rows     []testOBXRow
		expected string
	}{
		{[]testOBXRow{{code: "85354-9^^LN", valueType: "SN", value: "^68^/^40", unit: "mm[Hg]"}}, "diastolic=40 systolic=68"},
		{[]testOBXRow{{code: "150020", valueType: "ST", value: "68/40 (49) mmHg"}}, "diastolic=40 mean_pressure=49 systolic=68"},
		{[]testOBXRow{{code: "150020", valueType: "NA", value: "16^8^10", unit: "265987"}}, "diastolic=60 mean_pressure=75 systolic=120"},
		{[]testOBXRow{{code: "8480-6", valueType: "ST", value: "68/40"}}, "diastolic=40 systolic=68"},
		{[]testOBXRow{{code: "150020", valueType: "ST", value: "68/40/90"}}, "diastolic=40 systolic=68 [obx_150020 68/40/90]"},
		{[]testOBXRow{{code: "150020", valueType: "NM", value: "68"}}, "diastolic=? systolic=? [obx_150020 68]"},
		{[]testOBXRow{heartRate, {code: "150036", valueType: "NA", value: "60^70^80^90"}}, "heart_rate=72 [obx_150036 60^70^80^90]"},
		{[]testOBXRow{{code: "150456", valueType: "SN", value: "=^85"}}, "spo2=85"},
		{[]testOBXRow{{code: "150456", valueType: "SN", value: "<>^85"}}, "spo2=?"},
		{[]testOBXRow{{code: "150456", valueType: "SN", value: "^85^-^90"}}, "spo2=?"},
		{[]testOBXRow{{code: "147842", valueType: "SN", value: ">^20"}}, "heart_rate=?"},
		{[]testOBXRow{{code: "147842", value: "250", flags: ">"}}, "heart_rate=?"},
		{[]testOBXRow{{code: "147842", flags: ">"}}, "heart_rate=?"},
		{[]testOBXRow{{code: "147842", value: "72~170"}}, "heart_rate=?"},
		{[]testOBXRow{{code: "147842", value: "72&170"}}, "heart_rate=?"},
		{[]testOBXRow{{code: "147842", value: "72", flags: "INV"}}, "heart_rate=null [obx_147842 72; flags INV]"},
		{[]testOBXRow{{code: "149514", value: "71", unit: "264896"}, {code: "8867-4^^LN", value: "70", unit: "{H.B.}/min"}}, "heart_rate=70 pulse=71"},
		{[]testOBXRow{{code: "3141-9^^LN", value: "176", unit: "^^^[lb_av]"}}, "weight=79.832"},
		{[]testOBXRow{{code: "3141-9^^LN", value: "176", unit: "7^pounds^L^[lb_av]"}}, "weight=79.832"},
		{[]testOBXRow{{code: "3141-9^^LN", value: "176", unit: "{lb}"}}, "weight=?"},
		{[]testOBXRow{{code: "149546", value: "70"}, {code: "149530", value: "72"}, {code: "149530", value: "74"}}, "pulse=72 [obx_149530 74] [obx_149546 70] pulse=70 pulse=74"},
		{[]testOBXRow{{code: "149530", value: "72"}, {code: "149522", value: "0"}}, "pulse=72 [obx_149522 0]"},
		{[]testOBXRow{{code: "149530", value: "999"}, {code: "149522", value: "0"}}, "pulse=? [obx_149522 0] pulse=0"},
		{[]testOBXRow{{code: "151562", value: "16"}, {code: "151594", value: "0"}}, "respiratory_rate=16 [obx_151594 0] respiratory_rate=0"},
		{[]testOBXRow{{code: "150019", value: "8"}, {code: "150023", value: "93"}}, "mean_pressure=93 [obx_150019 8]"},
		{[]testOBXRow{{code: "150019", value: "45"}, {code: "150023", value: "93"}}, "mean_pressure=93 [obx_150019 45] mean_pressure=45"},
		{[]testOBXRow{{code: "150344", value: "31", unit: "Cel"}, {code: "188436", value: "37", unit: "Cel"}}, "temperature=37 [obx_150344 31 Cel]"},
		{[]testOBXRow{{code: "150344", value: "41", unit: "Cel"}, {code: "150368", value: "37", unit: "Cel"}}, "temperature=37 temperature_2=41"},
		{[]testOBXRow{{code: "150456", value: "97"}, {code: "150456", value: "78"}}, "spo2=97 [obx_150456 78] spo2=78"},
		{[]testOBXRow{{code: "150456", value: "78"}, {code: "150456", value: "97", status: "C", time: "202601011200"}}, "spo2=97 [obx_150456 78]"},
		{[]testOBXRow{{code: "149530", value: "72", flags: "QUES"}, {code: "149546", value: "30"}}, "pulse=30 [obx_149530 72; flags QUES]"},
		{[]testOBXRow{heartRate, {code: "rhythm", valueType: "ST", value: "AF"}, {code: "rhythm", valueType: "CE", value: "1^Paced"}}, "heart_rate=72 [obx_rhythm AF] [obx_rhythm#2 1^Paced]"},
		{[]testOBXRow{heartRate, {code: "150276", valueType: "NM", value: "4", time: "202601010900"}}, "heart_rate=72 [obx_150276 4; at 2026-01-01T09:00:00Z]"},
		{[]testOBXRow{heartRate, {code: "150388", valueType: "NM", value: "31", unit: "Cel"}}, "heart_rate=72 [obx_150388 31 Cel]"},
		{[]testOBXRow{{code: "150021", value: "120", time: "202601010900"}, {code: "150276", valueType: "NM", value: "90"}}, "systolic=120 parked"},
		{[]testOBXRow{heartRate, {code: "150276", valueType: "NM", value: "90", device: "b"}}, "heart_rate=72 parked"},
		{[]testOBXRow{heartRate, {code: "wave", valueType: "ED", value: strings.Repeat("A", maxExtraBytesPerReading)}}, "heart_rate=72 parked"},
		{[]testOBXRow{heartRate, {code: "150456", value: "60", time: "noon"}}, "heart_rate=72 parked"},
		{[]testOBXRow{{code: "147842", value: "72", device: "linked"}, {code: "150276", valueType: "NM", value: "4", time: "202601010900", device: "linked"}}, "heart_rate=72 parked"},
	} {
		message := testORUHeader
		for _, row := range c.rows {
			if row.device == "" {
				row.device = "a"
			}
			message += row.String()
		}
		if actual := formatDecodedORU(message); actual != c.expected {
			t.Errorf("%.300q gives %q, expected %q", message, actual, c.expected)
		}
	}
}

func TestParseORU_SenderIsDefaultDeviceOnlyIfMonitor(t *testing.T) {
	row := testOBXRow{code: "147842", value: "72"}.String()
	for _, c := range []struct{ sender, segments, expected string }{
		{"a", row, "heart_rate=72"},
		{"linked", "PID\rPV1|||icu^^1\rOBR\r" + row, "heart_rate=72"},
		{"a", "PID\rPV1|||icu^^1\rOBR\r" + row, "parked"},
		{"a", "PID\r" + row + "PID\r" + row, "parked"},
		{"gw", row, "parked"},
		{"unknown", row, "parked"},
	} {
		if actual := formatDecodedORU(strings.Replace(testORUHeader, "gw", c.sender, 1) + c.segments); actual != c.expected {
			t.Errorf("%q from %s gives %q, expected %q", c.segments, c.sender, actual, c.expected)
		}
	}
}

func TestParseCodeIndex_ReadsStandardCodes(t *testing.T) {
	for measure, codes := range map[string]string{
		vitals.RespiratoryRate: "151658 151570 151650 9279-1", vitals.Pulse: "149538 149514 8889-8", vitals.HeartRate: "8867-4",
		vitals.Temperature: "150368 150372 8331-1 8333-7 8328-7 76011-6 8310-5", vitals.SpO2: "2710-2 2708-6 59408-5",
		vitals.Systolic: "150017 76534-7 8480-6", vitals.Diastolic: "150018 8462-4", vitals.MeanPressure: "150019 8478-0",
		vitals.Weight: "3141-9 29463-7", vitals.Glucose: "41653-7 2345-7 14743-9 15074-8 2339-0",
	} {
		for code := range strings.FieldsSeq(codes) {
			row := testOBXRow{code: code, value: "35", unit: vitals.BuiltinCatalog.Find(measure).Unit, device: "a"}
			if actual := formatDecodedORU(testORUHeader + row.String()); actual != measure+"=35" {
				t.Errorf("%s gives %q, expected %s", code, actual, measure)
			}
		}
	}
}

// Each generated number is unique within its message, so the test can search the decoded readings
// for it.
func TestParseORU_EveryValueIsStoredOrParked(t *testing.T) {
	storedCount := 0
	codes := strings.Fields("150020 150032 150044 150344 150368 150019 150037 149522")
	for _, d := range vitals.BuiltinCatalog.ListMeasures() {
		if d.Name != vitals.EtCO2 { // a percentage is converted, so its digits would not be found
			codes = append(codes, strconv.Itoa(d.MDCCode))
		}
	}
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		choose := func(usual string, others ...string) string {
			if random.IntN(4) > 0 {
				return usual
			}
			return others[random.IntN(len(others))]
		}
		var numbers []string
		message := testORUHeader
		for range 1 + random.IntN(8) {
			message += choose("", "PID\r", "OBR|||||||202601011159\r", "OBR\r", "NTE|||note\r", "PV1|||icu^^1\r")
			code := codes[random.IntN(len(codes))]
			value := choose("#", "^#", "=^#", "<^#", ">=^#", "#~#", "#&#", "^#^/^#", "#/#", "#/# (#)", "#/#/#", "#^#", "#^#^#", "#^#^#^#", "^#^-^#", "about #", "~#", "")
			for strings.Contains(value, "#") {
				numbers = append(numbers, fmt.Sprintf("%d.%d7", 20+random.IntN(20), 100+len(numbers)))
				value = strings.Replace(value, "#", numbers[len(numbers)-1], 1)
			}
			message += testOBXRow{
				valueType: choose("NM", "SN", "ST", "NA", "CWE", ""), code: choose(code, "150276", "local", "", "85354-9", "149530"), value: value,
				unit: choose("", "{x}", "furlong", "%"), flags: choose("", "H", "INV", "QUES", "<", ">"), status: choose("F", "R", "X", "P", ""),
				time: choose("", "202601011130", "20260101115930123Z", "202601011200", "202601011130", "soon"), device: choose("a", "a", "b", "", "unknown"),
			}.String()
		}
		readings, parked := decodeORU(message)
		if parked {
			continue
		}
		storedCount++
		stored := fmt.Sprint(readings)
		for _, number := range numbers {
			if !strings.Contains(stored, number) {
				t.Fatalf("seed %d: %s is lost from %q, which gives %s", seed, number, message, stored)
			}
		}
	}
	if storedCount < 1000 {
		t.Errorf("only %d messages were not parked, so the test shows little", storedCount)
	}
}

func TestAddNewestValues_KeepsEverySensorOfAParkedMessage(t *testing.T) {
	message := testORUHeader
	for _, value := range []string{"97", "78", "<^70"} {
		message += testOBXRow{code: "150456", value: value, device: "a"}.String()
	}
	readings, _ := decodeORU(message)
	var reject vitals.Reject
	addNewestValuesToReject(&reject, rejects.DecodeResult{Readings: readings})
	must.Equal(t, fmt.Sprint(reject.InvalidTimeValues, reject.OffScaleValues), "[{spo2 97 false false} {spo2 78 false false}] [{spo2 < 70}]")
}
