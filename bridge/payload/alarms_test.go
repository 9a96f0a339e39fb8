package payload_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/profile"
)

// formatAlarmReports formats reports as "10:00:00 [code:priority ...]". A ? follows an uncertain time,
// and a + follows a list that is not complete.
func formatAlarmReports(reports []devicealarms.Report) string {
	suffixIf := func(condition bool, suffix string) string { return map[bool]string{true: suffix}[condition] }
	var lines []string
	for _, r := range reports {
		var alarms []string
		for _, a := range r.Alarms {
			alarms = append(alarms, a.Code+":"+string(a.Priority)+suffixIf(a.IsTechnical, ":technical")+suffixIf(a.IsSilenced, ":silenced")+suffixIf(a.IsExpiring, ":expiring"))
		}
		lines = append(lines, fmt.Sprintf("%s%s %v%s", r.Time.ToTime().Format("15:04:05.999"), suffixIf(r.IsTimeUncertain, "?"), alarms, suffixIf(!r.IsCompleteList, "+")))
	}
	return strings.Join(lines, " | ")
}

var alarmCases = []struct {
	payload, expectedReports string
	expectedReadingCount     int
	isRejected               bool
}{
	{`{"time":1796119200,"hr":0,"alarms":[{"code":"asystole","text":"Asystole","priority":"high","kind":"physiological"}]}`, "10:00:00 [asystole:high]", 1, false},
	{`{"alarms":[{"code":"lead_off"},{"code":"x17"},{"code":"x18","priority":"HIGH","kind":"technical","silenced":true}]}`, "10:00:30 [lead_off:medium:technical x17:medium x18:high:technical:silenced]", 0, false},
	{`{"hr":null,"spo2":95,"alarm":"VFIB"}`, "10:00:30 [VFIB:high]", 1, false},
	{`{"alarms":["apnea",{"code":"apnea","priority":"low"},{"code":"pause","active":false}]}`, "10:00:30 [apnea:high]", 0, false},
	{`{"alarms":{"asystole":true,"lead_off":false}}`, "10:00:30 [asystole:high]", 0, false},
	{`{"alarm":true,"seq":4}`, "10:00:30 [alarm:medium]", 0, false},
	{`{"alarms":[{"text":"Asystole"}]}`, "10:00:30 [Asystole:high]", 0, false},
	{`{"data":{"alarms":[]}}`, "10:00:30 []", 0, false},
	{`{"alarm":"asystole","readings":[{"time":1796119200,"hr":0}]}`, "10:00:30 [asystole:high]", 1, false},
	{`{"alarm":"asystole","readings":[]}`, "10:00:30 [asystole:high]", 0, false},
	{`[{"bt":1796119200,"n":"hr","v":0},{"n":"alarm","vs":"asystole"},{"n":"alarm","vs":"pause"},{"n":"alarm","t":1,"vb":false}]`, "10:00:00 [asystole:high pause:medium] | 10:00:01 []", 1, false},
	{`{"hr":70}`, "", 1, false},
	{`{"hr":{"value":70,"alarm":"enabled"}}`, "", 1, false},
	{`[{"time":1796119200,"alarm":"vf"},{"time":1796119201,"alarm":"vf"},{"time":1796119202,"alarm":"vf"},{"time":1796119203,"alarm":0}]`, "10:00:00 [vf:high] | 10:00:02 [vf:high] | 10:00:03 []", 0, false},
	{`[{"alarm":"vf"},{"alarm":0}]`, "10:00:29.999 [vf:high] | 10:00:30 []", 0, false},

	{`{"time":190,"alarm":"pause"}`, "10:00:30? [pause:medium]", 0, false},
	{`{"time":190,"hr":null,"alarm":"pause"}`, "10:00:30? [pause:medium]", 0, true},
	{`{"hrate_x":70,"alarm":"pause"}`, "10:00:30 [pause:medium]", 0, true},
	{`{"alarms":["asystole","pause"],"hr":`, "10:00:30 [asystole:high:expiring]+", 0, true},
	{`{'alarm':'none',}`, "", 0, true},
	{`[{"bed":"1","alarm":"vf"},{"bed":"2","alarm":"none"}]`, "10:00:29.999 [vf:high:expiring]+", 0, true},
}

func TestDecode_ReportsAlarms(t *testing.T) {
	for _, c := range alarmCases {
		got := decodeWithDefaultOptions(c.payload)
		if reports := formatAlarmReports(got.AlarmReports); reports != c.expectedReports || len(got.Readings) != c.expectedReadingCount || (got.Reject != nil) != c.isRejected {
			t.Errorf("%s gave %q, %d readings and the refusals %q; expected %+v", c.payload, reports, len(got.Readings), got.RejectReasons, c)
		}
	}
	for _, value := range []string{`false`, `0`, `null`, `""`, `"none"`, `"OK"`, `[]`} {
		got := decodeWithDefaultOptions(`{"hr":70,"alarm":` + value + `}`)
		if reports := formatAlarmReports(got.AlarmReports); reports != "10:00:30 []" || got.Readings[0].Extra != "" {
			t.Errorf("the alarm %s gave %q and the extra %s, expected an empty list", value, reports, got.Readings[0].Extra)
		}
	}
}

func TestDecode_UndatedRetainedListEndsNoAlarm(t *testing.T) {
	m := newDeviceMessage(`{"alarms":["asystole","pause"]}`)
	m.HasUnknownAge = true
	if got := formatAlarmReports(payload.Decode(m, payload.DecodeOptions{}).AlarmReports); got != "10:00:30? [asystole:high:expiring]+" {
		t.Errorf("got %q", got)
	}
}

func TestDecode_ProfileCanKeepStatusFieldsAsExtra(t *testing.T) {
	options := payload.DecodeOptions{Profile: &profile.Profile{TargetsByFieldName: map[string]string{"alarm": "extra", "battery": "extra"}}}
	got := payload.Decode(newDeviceMessage(`{"hr":70,"alarm":"06:30","battery":3.7}`), options)
	if got.AlarmReports != nil || got.BatteryReport != nil || got.Readings[0].Extra != `{"alarm":"06:30","battery":3.7}` {
		t.Errorf("got %+v", got)
	}
}

func TestDecode_OverlongAlarmListKeepsMostUrgent(t *testing.T) {
	var codes []string
	for n := range 2 * devicealarms.MaxAlarmsPerReport {
		codes = append(codes, fmt.Sprintf(`"a%d"`, n))
	}
	got := decodeWithDefaultOptions(`{"alarms":[` + strings.Join(codes, ",") + `,"vfib"]}`)
	if r := got.AlarmReports[0]; len(r.Alarms) != devicealarms.MaxAlarmsPerReport || r.Alarms[0].Code != "vfib" || r.IsCompleteList || got.DoubtReasons == nil {
		t.Errorf("got %+v", got)
	}
	got = decodeWithDefaultOptions("[" + strings.Repeat(`{"alarm":1},{"alarm":0},`, 6000) + `{"alarm":0}]`)
	if got.Reject == nil || !strings.Contains(got.Reject.Reason, "limit of 10000 alarms") || len(got.AlarmReports) != 10_000 {
		t.Errorf("12,001 lists gave %d reports and the refusals %q", len(got.AlarmReports), got.RejectReasons)
	}
}

func TestDecode_ReportsNewestBatteryLevel(t *testing.T) {
	for text, expected := range map[string]float64{
		`{"hr":70,"battery":2}`: 2, `{"batteryLevel":"81 %"}`: 81, `{"hr":70,"battery":3700}`: -1, `{"hr":70,"battery":"3.7V"}`: -1, `{"hr":70,"battery":"NaN"}`: -1,
		`[{"time":1796119201,"battery":40},{"time":1796119200,"battery":41}]`: 40,

		`[{"n":"hr","v":70},{"n":"d1:battery","u":"%EL","v":8}]`: 8, `[{"bn":"d1:","n":"hr","v":70},{"n":"battery","u":"%","v":9}]`: 9,
		`[{"n":"hr","v":70},{"n":"battery","u":"V","v":3.7}]`: -1, `[{"n":"hr","v":70},{"n":"battery","u":"%","v":0.8}]`: -1,
	} {
		result, got := decodeWithDefaultOptions(text), -1.0
		if result.BatteryReport != nil {
			got = *result.BatteryReport.BatteryPercent
		}
		if got != expected || result.Reject != nil {
			t.Errorf("%s gave the level %v and the refusals %q, expected %v", text, got, result.RejectReasons, expected)
		}
	}
}

func TestSelectRecoveredAlarmReports_OmitsListsAppliedOnArrival(t *testing.T) {
	options := payload.DecodeOptions{Profile: &profile.Profile{TargetsByFieldName: map[string]string{"sn": "extra", "obs": "values", "hrate_x": "heart_rate"}}}
	for text, expected := range map[string]string{
		`[{"time":1796119200,"sn":1,"alarm":"pause"},{"time":1796119201,"sn":2,"alarm":0}]`: "10:00:00 [pause:medium] | 10:00:01 []",

		`{"obs":{"hr":70,"alarm":"pause"}}`: "10:00:30 [pause:medium]",
		`{"hrate_x":70,"alarm":"pause"}`:    "",
		`{"alarm":"asystole","hr":`:         "",
	} {
		reject := *decodeWithDefaultOptions(text).Reject
		if got := formatAlarmReports(payload.SelectRecoveredAlarmReports(reject, payload.DecodeRejectedMessage(reject, options).AlarmReports)); got != expected {
			t.Errorf("%s gave %q, expected %q", text, got, expected)
		}
	}
}

func FuzzDecodeAlarms(f *testing.F) {
	for _, c := range alarmCases {
		f.Add(c.payload)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, r := range decodeWithDefaultOptions(text).AlarmReports {
			isInvalid := func(a devicealarms.Alarm) bool { return a.Code == "" || a.Text == "" || a.Priority.Rank() == 0 }
			if len(r.Alarms) > devicealarms.MaxAlarmsPerReport || slices.ContainsFunc(r.Alarms, isInvalid) || len(r.ToEntry().Body) == 0 {
				t.Fatalf("%q gave %+v", text, r)
			}
		}
	})
}
