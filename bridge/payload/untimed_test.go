package payload_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestDecode_InvalidTimeRejectKeepsValuesForAlerts(t *testing.T) {
	for text, expected := range map[string]string{
		`{"time":"2026-12-01T10:01:45Z","heart_rate":0,"spo2":60}`:                                        "heart_rate=0 spo2=60",
		`{"time":"1970-01-01T00:03:10Z","spo2":62}`:                                                       "spo2=62",
		`{"time":"2026-12-01 10:00:00","temperature":104,"unit":"F"}`:                                     "temperature=40",
		`{"time":"soon","heart_rate":20,"spo2":null,"pulse":9000}`:                                        "heart_rate=20",
		`{"time":1796119200,"timestamp":1796119100,"heart_rate":20}`:                                      "heart_rate=20",
		`[{"time":200,"heart_rate":20},{"time":100,"heart_rate":70,"spo2":60}]`:                           "heart_rate=20 spo2=60",
		`[{"time":"2026-12-01 10:00:00","heart_rate":20},{"time":"2026-12-01 09:00:00","heart_rate":70}]`: "heart_rate=20",
		`[{"time":"a","heart_rate":20},{"time":"b","heart_rate":70},{"time":"c","heart_rate":90}]`:        "heart_rate=20 heart_rate=90",
		`[{"time":"a","heart_rate":20},{"time":100,"heart_rate":70}]`:                                     "heart_rate=20 heart_rate=70",
		`[{"heart_rate":70},{"heart_rate":0}]`:                                                            "heart_rate=0 heart_rate=70",
		`[{"time":1796119200,"heart_rate":70},{"time":1796129200,"heart_rate":0}]`:                        "heart_rate=0",
		`[{"n":"heart_rate","t":1896119200,"v":20}]`:                                                      "heart_rate=20",
		`[{"n":"heart_rate","v":20},{"n":"heart_rate","v":70}]`:                                           "heart_rate=20 heart_rate=70",
		`[{"device_id":"a","time":100,"heart_rate":20},{"device_id":"b","time":200,"heart_rate":20}]`:     "heart_rate=20",
		`{"time":"1970-01-01T00:03:10Z","signals":3}`:                                                     "",
	} {
		result := decodeWithDefaultOptions(text)
		if result.Reject == nil {
			t.Errorf("%s: not refused", text)
			continue
		}
		var actual []string
		for _, value := range result.Reject.InvalidTimeValues {
			actual = append(actual, fmt.Sprint(value.Measure, "=", value.Number))
		}
		if strings.Join(actual, " ") != expected || len(result.DoubtReasons) != 0 {
			t.Errorf("%s: got %q and doubts %q, expected %q and no doubts", text, actual, result.DoubtReasons, expected)
		}
	}
}
