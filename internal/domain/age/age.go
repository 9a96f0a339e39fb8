// Package age calculates a patient's age, and the age band that selects their default alert limits.
package age

import (
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A Band is a range of ages that share default alert limits.
type Band string

// The age bands. Each begins on a birthday.
const (
	BandUnder1 Band = "under_1"
	Band1To4   Band = "1_to_4"
	Band5To12  Band = "5_to_12"
	Band13To15 Band = "13_to_15"
	BandAdult  Band = "adult"
)

// AllBands lists the age bands, youngest first.
var AllBands = []Band{BandUnder1, Band1To4, Band5To12, Band13To15, BandAdult}

// AdultYears is the age at which BandAdult begins.
const AdultYears = 16

// An Age is a patient's age in completed years. The zero value is an unknown age.
type Age struct {
	IsKnown bool
	Years   int
	// Span is the period in which the patient has this age: from one birthday to the next.
	Span vitals.Span
}

// Calculate returns the age at now of a patient born on birthDate, which is formatted as
// 1954-03-27. The age is unknown if birthDate is empty or invalid, and 0 if it is in the future. A
// birthday begins at midnight in zone, and 29 February counts as 1 March in a common year.
func Calculate(birthDate string, now vitals.Time, zone *time.Location) Age {
	born, err := time.Parse(time.DateOnly, birthDate)
	if err != nil {
		return Age{}
	}
	getBirthday := func(years int) vitals.Time {
		date := born.AddDate(years, 0, 0)
		start := time.Date(date.Year(), date.Month(), date.Day(), 0, 0, 0, 0, zone)
		if start.Day() != date.Day() { // daylight saving skips midnight on this date
			_, start = start.ZoneBounds()
		}
		return vitals.FromTime(start)
	}
	years := now.ToTime().In(zone).Year() - born.Year()
	if now < getBirthday(years) {
		years--
	}
	if years <= 0 {
		return Age{IsKnown: true, Span: vitals.Span{To: getBirthday(1)}}
	}
	return Age{IsKnown: true, Years: years, Span: vitals.Span{From: getBirthday(years), To: getBirthday(years + 1)}}
}

// IsOutdatedAt reports whether a birthday lies between the calculation of a and now.
func (a Age) IsOutdatedAt(now vitals.Time) bool { return a.IsKnown && !a.Span.Contains(now) }

// GetBand returns the band of a. An unknown age is in BandAdult.
func (a Age) GetBand() Band {
	switch {
	case !a.IsKnown || a.Years >= AdultYears:
		return BandAdult
	case a.Years >= 13:
		return Band13To15
	case a.Years >= 5:
		return Band5To12
	case a.Years >= 1:
		return Band1To4
	default:
		return BandUnder1
	}
}

// GetBandBeforeLastBirthday returns the band that the patient was in before a.Span began.
func (a Age) GetBandBeforeLastBirthday() Band {
	a.Years--
	return a.GetBand()
}
