package device

import (
	"reflect"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestEncode_AlarmsSurviveTheOutbox(t *testing.T) {
	at := time.UnixMilli(1798884000000).UTC()
	for expected, r := range map[string]Reading{
		`{"heart_rate":70,"time":"2027-01-02T10:00:00Z"}`:                                {Values: map[string]float64{"heart_rate": 70}},
		`{"alarms":[],"time":"2027-01-02T10:00:00Z"}`:                                    {Values: map[string]float64{}, Alarms: []Alarm{}},
		`{"alarms":[{"code":"asystole","silenced":true}],"time":"2027-01-02T10:00:00Z"}`: {Values: map[string]float64{}, Alarms: []Alarm{{Code: "asystole", IsSilenced: true}}},
	} {
		r.Time = at
		payload := must.Get(r.encode())
		if decoded := must.Get(decodeReading("", payload)); string(payload) != expected || !reflect.DeepEqual(decoded, r) {
			t.Errorf("%+v was encoded as %s and decoded as %+v, expected %s", r, payload, decoded, expected)
		}
	}
	if _, err := (Reading{Time: at, Alarms: []Alarm{{Text: "Asystole"}}}).encode(); err == nil {
		t.Error("an alarm with no code was encoded")
	}
}
