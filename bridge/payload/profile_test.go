package payload_test

import (
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/vitals"
)

var siteCatalog = vitals.NewCatalog(vitals.Measure{Name: "tcpco2", MeasureSettings: vitals.MeasureSettings{Unit: "mm[Hg]", MaxPossible: 150}})

func TestDecode_RejectsAndKeepsMessageOnOtherDevicesTopic(t *testing.T) {
	loose := &profile.Profile{TopicRoutes: []profile.Route{{TopicPattern: "+/+/+"}, {TopicPattern: "{id}/all"}}}
	for topic, own := range map[string]bool{
		"": true, "devices/bed12/readings": true, "bed12/all": true, "a/b/c": true,
		"devices/bed13/readings": false, "devices/bed12/errors": false, "bed13/all": false, "readings": false,
	} {
		m := newDeviceMessage(`{"hr":72}`)
		m.Topic = topic
		got := payload.Decode(m, payload.DecodeOptions{Profile: loose})
		if own {
			decodeCase{topic, "~10:00:30 heart_rate=72", ""}.assertResult(t, got)
			continue
		}
		decodeCase{topic, "", "publish on devices/bed12/readings"}.assertResult(t, got)
		if got.Reject.Topic != topic || string(got.Reject.Payload) != `{"hr":72}` {
			t.Errorf("kept %+v", got.Reject)
		}
	}
}

func TestReplay_DecodesBareValuesWithProfile(t *testing.T) {
	o := payload.DecodeOptions{Catalog: siteCatalog, Profile: &profile.Profile{
		TopicRoutes: []profile.Route{
			{TopicPattern: "{id}/hr", BareValueMeasure: "heart_rate"}, {TopicPattern: "{id}/bp", BareValueMeasure: "blood_pressure"},
			{TopicPattern: "{id}/t", BareValueMeasure: "temperature"}, {TopicPattern: "{id}/co2", BareValueMeasure: "tcpco2"},
		},
		DefaultUnitsByMeasure: map[string]string{"temperature": "degF"},
	}}
	for _, e := range []decodeCase{
		{"hr 72\r\n", "~10:00:30 heart_rate=72", ""}, {"hr 072", "~10:00:30 heart_rate=72", ""}, {"hr --", "~10:00:30 heart_rate=null", ""},
		{"hr OFF", `~10:00:30 heart_rate=null? {"heart_rate":"OFF"}`, ""}, {`hr {"value":72,"ts":1796119200}`, "10:00:00 heart_rate=72", ""},
		{`hr {"hr":72}`, "~10:00:30 heart_rate=72", ""}, {`hr {"value":7`, "", "cut short"}, {"hr [72,73]", "", "one value"},
		{"bp 120/80", "~10:00:30 diastolic=80 systolic=120", ""}, {"co2 35 mmHg", "~10:00:30 tcpco2=35", ""},
		{"t 98.6", "~10:00:30 temperature=37", ""}, {"t 37.2 C", "~10:00:30 temperature=37.2", ""}, {"t 37", "~10:00:30 temperature=37?", ""},
	} {
		level, text, _ := strings.Cut(e.payload, " ")
		m := newDeviceMessage(text)
		m.Topic = "bed12/" + level
		e.assertResult(t, payload.DecodeRejectedMessage(*payload.Decode(m, payload.DecodeOptions{}).Reject, o))
	}
}

func TestDecode_AppliesProfileFieldNames(t *testing.T) {
	o := payload.DecodeOptions{Catalog: siteCatalog, Profile: &profile.Profile{TargetsByFieldName: map[string]string{
		"T": "temperature", "pr": "extra", "temp_f": "temperature", "W": "weight", "id": "device", "obs": "values", "gone": "removed",
		"ecg.rate": "heart_rate", "data.hr": "pulse", "head.when": "time",
	}}}
	assertUntimedFieldsDecodeToValues(t, o, map[string]string{
		`"t":36.6,"PR":160,"gone":1`:             `temperature=36.6 {"PR":160,"gone":1}`,
		`"temp_f":98.6`:                          `temperature=37`,
		`"w":150,"w_unit":"lb"`:                  `weight=68.039 {"w_unit":"lb"}`,
		`"obs":{"TcPCO2":35}`:                    `tcpco2=35`,
		`"tcpco2":4.7,"tcpco2_unit":"kPa"`:       `tcpco2=4.7? {"tcpco2_unit":"kPa"}`,
		`"tcpco2":151`:                           `tcpco2=151?`,
		`"data":{"hr":70}`:                       `pulse=70 {"data":{"hr":70}}`,
		`"ecg":{"rate":72},"readings":[{"x":1}]`: `heart_rate=72 {"ecg":{"rate":72},"readings":[{"x":1}]}`,
	})
	assertDecodeCases(t, o, []decodeCase{
		{`{"head":{"when":1796119200},"hr":72}`, `10:00:00 heart_rate=72 {"head":{"when":1796119200}}`, ""},
		{`[{"id":1,"hr":72},{"id":2,"spo2":97}]`, "", "several devices"},
	})
}

func TestDecode_HubClockProfileIgnoresDeviceTimeAndRejectsTimeSeries(t *testing.T) {
	assertDecodeCases(t, payload.DecodeOptions{Profile: &profile.Profile{UsesHubClock: true}}, []decodeCase{
		{`{"time":4312,"hr":72}`, `~10:00:30 heart_rate=72 {"time":4312}`, ""},
		{`[{"time":4312,"hr":72},{"time":4313,"hr":73}]`, "", "time"},
		{`[{"n":"hr","t":946684800,"v":72}]`, `~10:00:30 heart_rate=72 {"hr.time":"946684800"}`, ""},
		{`[{"n":"hr","t":946684800,"v":72},{"n":"hr","t":946684801,"v":72}]`, "", "time"},
	})
}

func TestDecode_ResolvesDSTTimesOnlyWhenUnambiguous(t *testing.T) {
	at := func(local string) string { return `{"hr":72,"time":"` + local + `"}` }
	const twice, skipped = "2026-10-25 01:30:00", "2026-03-29 01:30:00"
	for _, c := range []struct {
		arrival string
		decodeCase
	}{
		{"2026-07-01T12:00:00Z", decodeCase{at("2026-07-01 11:00:00"), "10:00:00 heart_rate=72", ""}},
		{"2026-07-01T12:00:00Z", decodeCase{at("2026-07-01 11:00:00Z"), "11:00:00 heart_rate=72", ""}},
		{"2026-10-25T09:00:00Z", decodeCase{at("2026-10-25 00:59:59"), "23:59:59 heart_rate=72", ""}},
		{"2026-10-25T09:00:00Z", decodeCase{at("2026-10-25 02:00:00"), "02:00:00 heart_rate=72", ""}},
		{"2026-10-25T00:50:00Z", decodeCase{at(twice), "00:30:00 heart_rate=72", ""}},
		{"2026-10-25T01:30:02Z", decodeCase{at(twice), "01:30:00 heart_rate=72", ""}},
		{"2026-10-25T01:30:02Z", decodeCase{"[" + at(twice) + "]", "01:30:00 heart_rate=72", ""}},
		{"2026-10-25T01:40:00Z", decodeCase{at(twice), "", "came twice"}},
		{"2026-10-25T01:30:02Z", decodeCase{"[" + at(twice) + "," + at("2026-10-25 01:45:00") + "]", "00:45:00 heart_rate=72", "came twice"}},
		{"2026-10-25T01:30:02Z", decodeCase{"[" + at("2026-10-25 01:10:00") + "," + at(twice) + "]", "", "came twice"}},
		{"2026-03-29T01:30:02Z", decodeCase{at(skipped), "01:30:00 heart_rate=72", ""}},
		{"2026-03-29T03:00:00Z", decodeCase{at(skipped), "", "was skipped"}},
	} {
		m, o := newDeviceMessage(c.payload), payload.DecodeOptions{Profile: &profile.Profile{TimeZone: "Europe/London"}}
		if err := m.ReceivedAt.UnmarshalText([]byte(c.arrival)); err != nil {
			t.Fatal(err)
		}
		got := payload.Decode(m, o)
		if c.assertResult(t, got); got.Reject != nil {
			decodeCase{"the replay of " + c.payload, "", c.expectedRejectReason}.assertResult(t, payload.DecodeRejectedMessage(*got.Reject, o))
		}
	}
}

func TestReplay_CorrectsClockOfRejectedEntriesOnly(t *testing.T) {
	first := decodeWithDefaultOptions(`{"fw":2,"readings":[{"ts":1796119200,"hr":70}, {"ts":1796122790,"hr":72}]}`)
	if expected := `{"fw":2,"readings":["...",{"ts":1796122790,"hr":72}]}`; string(first.Reject.Payload) != expected {
		t.Fatalf("kept %s", first.Reject.Payload)
	}
	got := payload.DecodeRejectedMessage(*first.Reject, payload.DecodeOptions{DeviceClockCorrection: -time.Hour})
	decodeCase{"", `09:59:50 heart_rate=72 {"fw":2}`, ""}.assertResult(t, got)
	if got.Readings[0].ReceivedAt != messageArrivalTime {
		t.Errorf("received %v", got.Readings[0].ReceivedAt)
	}
}

func TestReplay_StillRejectsAmbiguousEntries(t *testing.T) {
	for _, text := range []string{
		`[{"ts":1796119200,"hr":70},{"hr":72}]`,
		`[{"ts":1796119200,"hr":70},{"ts":5,"hr":72}]`,
		`[{"ts":1796119200,"hr":70},{"n":"hr","v":72}]`,
		`[{"n":"hr","t":1796119200,"v":70},{"n":"hr","t":946684800,"v":72}]`,
	} {
		for _, o := range []payload.DecodeOptions{{}, {Profile: &profile.Profile{UsesHubClock: true}}} {
			got := decodeWithDefaultOptions(text)
			for range 2 {
				got = payload.DecodeRejectedMessage(*got.Reject, o)
				if got.Readings != nil {
					t.Fatalf("%s replayed as %s", text, formatReadings(got.Readings))
				}
			}
		}
	}
}
