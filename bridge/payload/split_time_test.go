package payload_test

import (
	"testing"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/profile"
)

func TestDecode_CombinesDateAndTimeOfDay(t *testing.T) {
	const measured = "08:00:00 heart_rate=72"
	const atArrival = "~10:00:30 heart_rate=72"
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{
		`{"hr":72,"sample_date":"2026-12-01","sample_time":"08:00:00Z"}`:                     measured,
		`{"hr":72,"date":"2026/12/01","time":"09:00+01:00"}`:                                 measured,
		`{"hr":72,"date":"2026-12-01","sampleTime":"08:00:00Z","dob":"1950-01-01"}`:          measured,
		`{"hr":72,"meta":{"readingDate":20261201,"reading_time":"080000Z"}}`:                 measured,
		`{"ts":1796119200,"hr":72,"sys":120,"nibp_date":"2026-12-01","nibp_time":"08:00Z"}`:  "08:00:00 systolic=120 | 10:00:00 heart_rate=72",
		`{"hr":72,"ts":1796119200,"sample_date":"2026-12-01","sample_time":"08:00:00Z"}`:     "10:00:00 heart_rate=72",
		`{"hr":72,"cal_date":"2026-11-01","cal_time":"08:00:00Z","sample_interval":"00:05"}`: atArrival,
		`{"hr":72,"sample_date":"2026-12-01"}`:                                               atArrival,
	})
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{Profile: &profile.Profile{TimeZone: "Europe/Berlin"}}, map[string]string{
		`{"hr":72,"sample_date":"2026-12-01","sample_time":"09:00:00"}`: measured,
	})
}

func TestDecode_RefusesAmbiguousDateAndTimeOfDay(t *testing.T) {
	for fields, reason := range map[string]string{
		`"sample_date":"2026-12-01","sample_time":"08:00:00"`:                    "no zone",
		`"sample_date":"01/12/2026","sample_time":"08:00:00Z"`:                   "cannot be read",
		`"sample_date":"2026-12-01","sample_time":"8:00 PM"`:                     "cannot be read",
		`"sample_date":20261201,"sample_time":80000`:                             "cannot be read",
		`"sample_date":"2026-12-01","sample_time":"08:00Z","sent_time":"10:00Z"`: "different times",
		`"datum":"2026-12-01","uhrzeit":"08:00Z"`:                                "another event",
		`"date":"2026-12-01","wake":"07:00Z"`:                                    "another event",
		`"sample_date":"2026-11-30"`:                                             "only the date",
		`"sample_time":"08:00:00Z"`:                                              "only the time of day",
		`"sample_date":"2026-11-20"`:                                             "only the date",
	} {
		text := `{"hr":20,` + fields + "}"
		result := decodeWithDefaultOptions(text)
		decodeCase{text, "", reason}.assertResult(t, result)
		if result.Reject != nil && formatRejectAlertValues(result.Reject) != "heart_rate=20" {
			t.Errorf("%s: the breach cannot alert: %+v", text, result.Reject)
		}
	}
}

func TestDecode_UnusableMeasureTimeMakesValueDoubtful(t *testing.T) {
	for _, fields := range []string{
		`"nibp_time":"06:00Z"`,
		`"nibp_date":"2026-11-20"`,
		`"nibp_date":"2026-12-01","nibp_time":"06:00"`,
		`"nibp_time":"2026-12-01 06:00"`,
	} {
		text := `{"ts":1796119200,"hr":72,"sys":60,` + fields + "}"
		expected := `10:00:00 heart_rate=72 systolic=60? {` + fields + `,"systolic.candidates":"60"}`
		decodeCase{text, expected, ""}.assertResult(t, decodeWithDefaultOptions(text))
	}
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{}, map[string]string{
		`{"sys":60,"nibp_time":"06:00Z"}`:                         "~10:00:30 systolic=60?",
		`{"sys":60,"nibp_date":"2026-12-01"}`:                     "~10:00:30 systolic=60",
		`{"sys":60,"nibp_cycle":"00:15","nibp_timer":"00:04"}`:    "~10:00:30 systolic=60",
		`{"ts":1796119200,"hr":72,"sys":null,"nibp_time":"0:00"}`: "10:00:00 heart_rate=72 systolic=null",
	})
}

func TestDecode_AcceptsTodaysDateInProfileZoneWithoutTime(t *testing.T) {
	assertReadingsIgnoringExtra(t, payload.DecodeOptions{Profile: &profile.Profile{TimeZone: "Pacific/Pago_Pago"}}, map[string]string{
		`{"hr":72,"sample_date":"2026-11-30"}`: "~10:00:30 heart_rate=72",
	})
}
