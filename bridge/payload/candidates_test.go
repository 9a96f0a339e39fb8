package payload_test

import (
	"testing"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/vitals"
)

func TestDecode_VendorFieldsDoNotSetSensorFlags(t *testing.T) {
	for _, extra := range []string{
		`"other_sensors":[{"type":"ambient","temp":26}]`,
		`"other_sensors":[{"sensor_id":"a","lux":1},{"sensor_id":"b","lux":2}]`,
		`"other_sensors":{"temp":24.5,"humidity":40}`,
		`"other_sensors":[{"sys":65,"dia":35,"pressure_source":"arterial"}]`,
		`"sensor_role":"other"`,
		`"probe":{"wardwire_sensor":"other"}`,
		`"wardwire_other_sensors":[{"sys":65,"pressure_source":"arterial"}]`,
		`"wardwire_other_sensors":[{"ts":1796119201,"sys":65}]`,
	} {
		text := `{"sys":120,` + extra + "}"
		result := decodeWithDefaultOptions(text)
		decodeCase{text, "~10:00:30 systolic=120 {" + extra + "}", ""}.assertResult(t, result)
		for _, r := range result.Readings {
			if vitals.IsMarkedArterial(r.Extra) || r.IsFromAdditionalSensor() {
				t.Errorf("%s: IsArterial is %v and IsFromOtherSensor is %v, expected false", text, vitals.IsMarkedArterial(r.Extra), r.IsFromAdditionalSensor())
			}
		}
	}
}

func TestDecode_OtherSensorHasTimeOfPrimaryValue(t *testing.T) {
	const expected = `10:00:00 spo2=88 {"spo2.candidates":"88 97"} | 10:00:00 spo2=97 {"wardwire_sensor":"other"}`
	assertDecodeCases(t, payload.DecodeOptions{}, []decodeCase{
		{`{"ts":1796119200,"spo2":88,"wardwire_other_sensors":[{"spo2":97}]}`, expected, ""},
		{`{"ts":1796119200,"spo2":88,"wardwire_other_sensors":[{"spo2":{"ts":1796119201,"value":97}}]}`, expected, ""},
		{`{"wardwire_other_sensors":[{"spo2":97}],"spo2":{"ts":1796119200,"value":88}}`, expected, ""},
	})
}
