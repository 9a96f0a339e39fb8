package outbound

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestBuildORU_OmitsDeviceForManualValue(t *testing.T) {
	s := NewSender(SenderConfig{Site: hl7.Site{TimeZone: time.UTC}})
	for device, expected := range map[string]string{"m1": "m1", "by-hand:x": ""} {
		m, _ := er7.Parse([]byte(s.buildORU(vitals.BuiltinCatalog, sentResultRecord{DeviceID: device, Values: []resultValue{{Measure: vitals.Pulse}}}, patientWithAuthority{}, "", 0)))
		if got := m.FindSegment("OBX").Field(18).String(); got != expected {
			t.Errorf("OBX-18 is %q, expected %q", got, expected)
		}
	}
}

func TestBuildORU_NamesWardAndFacilityAsTheSiteDoes(t *testing.T) {
	s := NewSender(SenderConfig{Site: hl7.Site{TimeZone: time.UTC, WardIDsByName: map[string]string{"w@NORTH": "w", "w@SOUTH": "south"}}})
	p := ward.Patient{Stays: []ward.Stay{{Moves: []ward.Move{{Location: ward.Location{WardID: "south", Bed: "1"}}}}}}
	text := s.buildORU(vitals.BuiltinCatalog, sentResultRecord{Values: []resultValue{{Measure: vitals.HeartRate, MeasuredAt: vitals.Now()}}}, patientWithAuthority{Patient: p}, "", 0)
	must.Equal(t, must.Get(er7.Parse([]byte(text))).FindSegment("PV1").Field(3).Raw(), "w^^1^SOUTH")
}

func TestBuildORU_CodesSiteMeasuresChannelsAndStoredArterialValues(t *testing.T) {
	catalog := vitals.NewCatalog(vitals.Measure{Name: "lactate", MeasureSettings: vitals.MeasureSettings{Unit: "mmol/L", Label: "Lactate|a", HL7Codes: []string{"LAC"}}})
	var record sentResultRecord
	must.NoError(t, json.Unmarshal([]byte(`{"values":[{"measure":"systolic","arterial":true,"number":62},{"measure":"spo2_2","number":78},{"measure":"lactate","number":4.2}]}`), &record))
	text := NewSender(SenderConfig{Site: hl7.Site{TimeZone: time.UTC}}).buildORU(catalog, record, patientWithAuthority{}, "", 0)
	for _, expected := range []string{
		"|150033^MDC_PRESS_BLD_ART_SYS^MDC|1.0.0.150033|62|", "|150456^MDC_PULS_OXIM_SAT_O2^MDC|1.0.2.150456|78|", `|LAC^Lactate\F\a^L|1.0.0.0|4.2|266866^`,
	} {
		if !strings.Contains(text, expected) {
			t.Errorf("%q lacks %q", text, expected)
		}
	}
}
