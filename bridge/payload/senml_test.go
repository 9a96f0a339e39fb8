package payload_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
)

func TestSenML_ResolvesRecordsPerRFC8428(t *testing.T) {
	assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{
		{`[{"bn":"d1:hr","bt":1796119200,"bu":"1/min","bv":70},{"v":2},{"t":-1.5,"v":0.1},{"bv":0,"t":1,"v":60}]`,
			"09:59:58.5 heart_rate=70.1 | 10:00:00 heart_rate=72 | 10:00:01 heart_rate=60", ""},
		{`[{"n":"hr","t":-10,"v":70},{"n":"hr","v":72},{"n":"spo2","u":"%","v":97}]`, "~10:00:30 heart_rate=72 spo2=97 | ~10:00:20 heart_rate=70", ""},
		{`[{"n":"sys","u":"Pa","v":16000},{"n":"temp","u":"K","v":310.15},{"n":"spo2","u":"/","v":1}]`, "~10:00:30 spo2=100 systolic=120 temperature=37", ""},
		{`[{"n":"spo2","u":"%","v":1}]`, `~10:00:30 spo2=1? {"spo2.unit":"% or ratio"}`, ""},
		{`[{"bu":"Cel","n":"temp","v":37},{"n":"hr","v":72}]`, `~10:00:30 heart_rate=72? temperature=37 {"hr.unit":"Cel"}`, ""},
		{`[{"n":"bp","vs":"120/80"},{"n":"hr","s":900},{"n":"battery","u":"%EL","v":81,"ut":5}]`,
			`~10:00:30 diastolic=80 systolic=120 {"hr":900,"battery":81,"battery.unit":"%EL","battery.ut":5}`, ""},
		{`[{"bn":"d1-","n":"hr","v":72},{"n":"cpu/temp","v":40}]`, `~10:00:30 heart_rate=72 {"cpu/temp":40}`, ""},
		{`[{"bn":"d1/ambient_","n":"temp","v":21}]`, "", "no known measure"},
		{`[{"n":"hr","t":1796119200,"v":72},{"n":"hr","t":1796119200,"v":90}]`, `10:00:00 heart_rate=72? {"hr":72,"hr#2":90,"heart_rate.candidates":"72 90"}`, ""},
		{`[{"n":"hr","v":72},{"n":"hr","v":74}]`, "", "time"},
		{`[{"n":"hr","v":72},{"n":"spo2","v":97,"crit_":1}]`, "", "crit_"},
		{`[{"bver":11,"n":"hr","v":72}]`, "", "version"},
		{`[{"n":"hr","v":72,"vs":"72"}]`, "", "more than one value"},
		{`[{"bt":"soon","n":"hr","v":72}]`, "", "bt must be a number"},
		{`[{"n":"hr","v":72},{"spo2":97}]`, "", "do not mix"},
		{`[{"bn":"d1:"}]`, "", "empty"},
		{`[{"bn":"d1:","n":"hr","v":72},{"bn":"d2:","n":"spo2","v":97}]`, "", "several devices"},
		{`[{"n":"d1/hr","v":72},{"n":"spo2","v":97}]`, "", "several devices"},
		{`[{"bt":36.6,"hr":72}]`, `~10:00:30 heart_rate=72 {"bt":36.6}`, ""},
	})
}

func TestSenML_RejectedRecordsKeepBaseFields(t *testing.T) {
	first := decodeWithDefaultOptions(`[{"bn":"d1:","bt":1796119200,"bu":"degF","n":"temp","v":98.6},{"n":"temp","t":3600,"v":100.4}]`)
	decodeCase{"", "10:00:00 temperature=37", "clock"}.assertResult(t, first)
	decodeCase{"", "09:59:00 temperature=38", ""}.assertResult(t, payload.DecodeRejectedMessage(*first.Reject, payload.DecodeOptions{DeviceClockCorrection: -61 * time.Minute}))
}

func TestSenML_DecodesRFC8428Examples(t *testing.T) {
	// The examples in RFC 8428 date from 2010 and 2011, and most are not vital signs, so the
	// options define a site measure and correct the clock.
	o := payload.DecodeOptions{Catalog: vitals.NewCatalog(vitals.Measure{Name: "current", MeasureSettings: vitals.MeasureSettings{Unit: "A", MaxPossible: 10}})}
	for name, expected := range map[string]decodeCase{
		"5.1.1-a": {expectedRejectReason: "no known measure"},
		"5.1.2-a": {expectedReadings: "18:01:11.001 current=1.2 | 18:01:12.001 current=1.3 | 18:01:13.001 current=1.4 | 18:01:14.001 current=1.5 | " +
			`18:01:15.001 current=1.6 | 18:01:16.001 current=1.7 {"voltage":120.1,"voltage.unit":"V"}`},
		"5.1.3-a": {expectedRejectReason: "no known measure"},
		"5.1.4-a": {expectedRejectReason: "no known measure"},
		"5.1.5-a": {expectedReadings: `~10:00:30 temperature=23.1 {"label":"Machine Room","open":false,"nfv-reader":"aGkgCg"}`},
		"5.1.6-a": {expectedRejectReason: "several devices"},
		"5.1.7-a": {expectedReadings: `~10:00:30 temperature=23.1 {"heat":1,"heat.unit":"/","fan":0,"fan.unit":"/"}`},
		"5.1.7-b": {expectedRejectReason: "no known measure"},
		"5.1.7-c": {expectedRejectReason: "no known measure"},
	} {
		text, err := os.ReadFile(filepath.Join(testenv.FindDataSet(t, "senml-rfc8428"), "section-"+name+".json"))
		if err != nil {
			t.Fatal(err)
		}
		expected.payload = name
		o.DeviceClockCorrection = 4000 * 24 * time.Hour
		expected.assertResult(t, payload.Decode(newDeviceMessage(string(text)), o))
	}
}
