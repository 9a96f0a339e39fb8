package inbound

import (
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	alarmHeader   = "MSH|^~\\&|gw|GH|||20270102100000||ORU^R40^ORU_R40|1|P|2.6\r"
	firstAlarmOBR = "OBR|1||a1^GW|196616^MDC_EVT_ALARM^MDC\rOBX|1||69965^MDC_DEV_MON_PHYSIO_MULTI_PARAM_MDS^MDC|1.0.0.0|||||||X|||||||m1\r"
)

var followUpAlarmOBR = "OBR|1||a2^GW|196616^MDC_EVT_ALARM^MDC" + strings.Repeat("|", 25) + "^a1&GW\r"

var alarmRowCases = map[string]struct {
	segments string
	expected devicealarms.Alarm
}{
	"a coded event with flags": {
		firstAlarmOBR + "OBX|2|CWE|196616^MDC_EVT_ALARM^MDC|1.7.4.1.1|199684^MDC_EVT_ECG_ASYSTOLE^MDC^^^^^^***ASYSTOLE|||A~PH~SP\rOBX|3|ST|68481|1.7.4.1.3|start",
		devicealarms.Alarm{Code: "asystole", Text: "***ASYSTOLE", Priority: "high", EventID: "a1"},
	},
	"a limit, with attribute rows": {
		firstAlarmOBR + "OBX|2|ST|196670^MDC_EVT_LO^MDC|1.1.1.1.1|Low SpO2|||L~PL\rOBX|3|NM|150456^MDC_PULS_OXIM_SAT_O2^MDC|1.1.1.1.2|88||90-100\r" +
			"OBX|4|ST|68483|1.1.1.1.5|enabled~audio-paused\rOBX|5|ST|68484|1.1.1.1.6|PM\rOBX|6|ST|68485|1.1.1.1.7|SP",
		devicealarms.Alarm{Code: "spo2_low", Text: "Low SpO2", Priority: "medium", IsSilenced: true, Source: "150456", EventID: "a1"},
	},
	"a vendor's own event": {
		firstAlarmOBR + "OBX|2|ST|0^MDCX_AIR^99X||Air in line|||PH~ST\rOBX|3|ST|68481||tpoint",
		devicealarms.Alarm{Code: "Air in line", Text: "Air in line", Priority: "high", IsTechnical: true, IsExpiring: true, EventID: "a1"},
	},
	"an unknown code": {
		firstAlarmOBR + "OBX|2|CWE|196616|1.0.0.1.1|196940^MDC_EVT_FLUID_LINE_OCCL^MDC",
		devicealarms.Alarm{Code: "196940", Text: "MDC_EVT_FLUID_LINE_OCCL", Priority: "medium", EventID: "a1"},
	},
	"an end, before a waveform": {
		followUpAlarmOBR + "OBX|1|ST|196880|1.1.1.1.1|ECG leads off\rOBX|2|ST|68481|1.1.1.1.3|end\rOBR|2||w|69122\rOBX|1|NA|131330|1.1.1.1|1^2",
		devicealarms.Alarm{Code: "lead_off", Text: "ECG leads off", Priority: "medium", IsTechnical: true, EventID: "a1", IsFollowUp: true, HasEnded: true},
	},
}

func TestParseAlarm_ReadsEachFormOfPCD04(t *testing.T) {
	for name, c := range alarmRowCases {
		reported := listReportedAlarms(must.Get(er7.Parse([]byte(alarmHeader + c.segments))))
		if len(reported) != 1 {
			t.Errorf("%s: got %d alarms, expected 1", name, len(reported))
		} else if got := reported[0].parseAlarm(vitals.BuiltinCatalog); got != c.expected {
			t.Errorf("%s: got %+v, expected %+v", name, got, c.expected)
		}
	}
}

func FuzzParseAlarm(f *testing.F) {
	for _, c := range alarmRowCases {
		f.Add(c.segments)
	}
	f.Fuzz(func(t *testing.T, segments string) {
		m, _ := er7.Parse([]byte(alarmHeader + segments)) // after an error, m holds only the header
		for _, reported := range listReportedAlarms(m) {
			if a := reported.parseAlarm(vitals.BuiltinCatalog); a.Code == "" || a.Text == "" || a.Priority.Rank() == 0 {
				t.Fatalf("%q gave %+v", segments, a)
			}
		}
	})
}
