package spreadsheet

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/xuri/excelize/v2"
)

var (
	// unambiguousDateLayouts require four-digit years, because a birth year of "26" could be 1926
	// or 2026. Dotted dates that end in the year are always day first.
	unambiguousDateLayouts = []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "20060102", "2006年1月2日", "2.1.2006", "2. 1. 2006",
		"2 Jan 2006", "2-Jan-2006", "2/Jan/2006", "2Jan2006", "2 January 2006",
		"Jan 2 2006", "Jan 2, 2006", "January 2 2006", "January 2, 2006",
	}
	timeOfDayLayouts = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM"}
	timeZoneLayouts  = []string{"", "Z07:00", "Z0700", "Z07", "UTC"}

	dateTimePattern = regexp.MustCompile(`^(.+?),?[T ] *(\d\d?:\d\d.*)$`)

	parseDayFirstDate   = newDateParser("2/1/2006", "2-1-2006")
	parseMonthFirstDate = newDateParser("1/2/2006", "1-2-2006")
)

// newDateParser returns a parser for dates in layouts or unambiguousDateLayouts, with an optional
// time of day.
func newDateParser(layouts ...string) func(string) (dateTime, bool) {
	layouts = slices.Concat(unambiguousDateLayouts, layouts)
	return func(text string) (dateTime, bool) {
		date, clock := text, "00:00"
		if m := dateTimePattern.FindStringSubmatch(text); m != nil {
			date, clock = m[1], strings.ToUpper(strings.Join(strings.Fields(m[2]), ""))
		}
		for _, layout := range layouts {
			if day, err := time.Parse(layout, date); err == nil {
				since, ok := parseTimeOfDay(clock)
				return dateTime{day, since}, ok
			}
		}
		return dateTime{}, false
	}
}

// A dateTime is a parsed date cell. The calendar date is kept separately from the time of day, so
// that a time zone offset cannot change the date.
type dateTime struct {
	dateAtMidnightUTC time.Time
	timeOfDay         time.Duration // offset from dateAtMidnightUTC
}

func parseTimeOfDay(timeText string) (time.Duration, bool) {
	for _, layout := range timeOfDayLayouts {
		for _, zone := range timeZoneLayouts {
			if t, err := time.Parse(layout+zone, timeText); err == nil {
				return t.Sub(time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC)), true
			}
		}
	}
	return 0, false
}

func (r Row) parseDateTime(column string) (dateTime, error) {
	if days, ok := r.getUnformattedNumber(column); ok {
		// Treat a stored number as an Excel date serial only if the cell is formatted as a date.
		// Otherwise the year 1950 would be read as a day in 1905.
		if _, isNumber := parseNumberWithDecimalPoint(r.GetText(column)); !isNumber && days >= 1 {
			if t, err := excelize.ExcelDateToTime(days, r.table.usesDate1904); err == nil && t.Year() <= 9999 {
				day := t.Truncate(24 * time.Hour)
				return dateTime{day, t.Sub(day)}, nil
			}
		}
	}
	return parseCellInferringNotation(r, column, dateParseErrors, parseDayFirstDate, parseMonthFirstDate)
}

// ParseDate parses r's cell in column as a date, and returns midnight UTC of that date. An empty
// cell is an error.
func (r Row) ParseDate(column string) (time.Time, error) {
	i, err := r.parseDateTime(column)
	return i.dateAtMidnightUTC, err
}

// ParseTime returns the date and time in column, as UTC if the cell has no zone.
func (r Row) ParseTime(column string) (time.Time, error) {
	i, err := r.parseDateTime(column)
	return i.dateAtMidnightUTC.Add(i.timeOfDay), err
}
