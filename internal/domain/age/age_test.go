package age

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestCalculate_BandChangesAtLocalMidnight(t *testing.T) {
	for _, c := range []struct {
		birthDate, zone, birthdayStart string
		before, after                  Band
	}{
		{"2026-01-10", "UTC", "2027-01-10T00:00:00Z", BandUnder1, Band1To4},
		{"2022-01-01", "Pacific/Auckland", "2026-12-31T11:00:00Z", Band1To4, Band5To12},
		{"2014-12-31", "America/Los_Angeles", "2027-12-31T08:00:00Z", Band5To12, Band13To15},
		{"2011-07-01", "Europe/London", "2027-06-30T23:00:00Z", Band13To15, BandAdult},
		{"2024-02-29", "UTC", "2025-03-01T00:00:00Z", BandUnder1, Band1To4},
		{"2012-02-29", "UTC", "2028-02-29T00:00:00Z", Band13To15, BandAdult},
		{"2017-11-04", "America/Sao_Paulo", "2018-11-04T03:00:00Z", BandUnder1, Band1To4}, // a date with no midnight
		{"2024-05-05", "UTC", "2027-05-05T00:00:00Z", Band1To4, Band1To4},
	} {
		zone := must.Get(time.LoadLocation(c.zone))
		start := vitals.FromTime(must.Get(time.Parse(time.RFC3339, c.birthdayStart)))
		before := Calculate(c.birthDate, start-1, zone)
		after := Calculate(c.birthDate, start, zone)
		if before.GetBand() != c.before || after.GetBand() != c.after || after.GetBandBeforeLastBirthday() != c.before || after.Years != before.Years+1 {
			t.Errorf("%+v: got %+v, then %+v", c, before, after)
		}
		if before.IsOutdatedAt(start-1) || !before.IsOutdatedAt(start) || after.IsOutdatedAt(start) || !after.IsOutdatedAt(start-1) {
			t.Errorf("%+v: the spans %+v and %+v do not meet at the birthday", c, before.Span, after.Span)
		}
	}
}

func TestCalculate_HandlesMissingAndFutureBirthDates(t *testing.T) {
	now := vitals.FromTime(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))
	for birthDate, expected := range map[string]Band{"": BandAdult, "1954": BandAdult, "2027-01-02": BandUnder1, "2030-01-01": BandUnder1} {
		if actual := Calculate(birthDate, now, time.UTC); actual.GetBand() != expected || actual.IsOutdatedAt(now) {
			t.Errorf("%q: got %+v, expected the band %s", birthDate, actual, expected)
		}
	}
}
