package er7

import (
	"regexp"
	"strings"
	"time"
)

// FormatTime returns t as an HL7 timestamp, to the millisecond and with its offset from UTC.
func FormatTime(t time.Time) EscapedText { return EscapedText(t.Format("20060102150405.999-0700")) }

// timestampPattern matches the digits of a time, any fraction of a second, and any offset.
// Some senders leave out the dot before milliseconds or microseconds.
var timestampPattern = regexp.MustCompile(`^(?:(\d{14})(?:\.(\d{1,9})|(\d{3}|\d{6}))|((?:\d\d){2,7}))(Z|[+-]\d\d(?::?\d\d)?)?$`)

const (
	secondPrecisionLayout     = "20060102150405"
	minutePrecisionDigitCount = len("200601021504")
)

// A timestamp is an HL7 time, split into its normalized parts.
type timestamp struct {
	dateTimeDigits    string // 4 to 14 digits
	fractionalSeconds string // with its dot, or ""
	utcOffset         string // such as -0500, or ""
}

func parseTimestamp(text string) (timestamp, bool) {
	match := timestampPattern.FindStringSubmatch(text)
	if match == nil {
		return timestamp{}, false
	}
	stamp := timestamp{dateTimeDigits: match[1] + match[4]}
	if fraction := match[2] + match[3]; fraction != "" {
		stamp.fractionalSeconds = "." + fraction
	}
	if match[5] != "" {
		stamp.utcOffset = (strings.Replace(strings.Replace(match[5], "Z", "+", 1), ":", "", 1) + "0000")[:len("-0700")]
	}
	_, err := stamp.toTime(time.UTC)
	return stamp, err == nil
}

// toTime returns the first instant that s denotes, such as midnight for a date. It interprets s in
// zone unless s has a UTC offset.
func (s timestamp) toTime(zone *time.Location) (time.Time, error) {
	layout := secondPrecisionLayout[:len(s.dateTimeDigits)]
	if s.utcOffset != "" {
		layout += "-0700"
	}
	return time.ParseInLocation(layout, s.dateTimeDigits+s.fractionalSeconds+s.utcOffset, zone)
}

// IsTimestamp reports whether text is a time of any precision, from a year to a nanosecond.
func IsTimestamp(text string) bool {
	_, ok := parseTimestamp(text)
	return ok
}

// A TimestampParser converts the timestamps of one message to absolute times.
type TimestampParser struct {
	defaultZone *time.Location // nil if MSH-7 is unreadable, since it may have held an offset
	receivedAt  time.Time
}

// NewTimestampParser returns the TimestampParser for m, which arrived at receivedAt. A timestamp
// with no UTC offset takes the offset of MSH-7, as the standard specifies, or else is in siteZone.
func (m Message) NewTimestampParser(siteZone *time.Location, receivedAt time.Time) TimestampParser {
	c := TimestampParser{siteZone, receivedAt}
	text := m.Header().Field(7).String()
	switch sent, ok := parseTimestamp(text); {
	case !ok && text != "":
		c.defaultZone = nil
	case sent.utcOffset != "":
		// If the UTC offset of MSH-7 equals that of siteZone, keep siteZone, so that its daylight
		// saving changes apply to the other timestamps.
		t, _ := sent.toTime(time.UTC) // parseTimestamp has checked it
		_, offset := t.Zone()
		if _, siteOffset := t.In(siteZone).Zone(); offset != siteOffset {
			c.defaultZone = time.FixedZone("", offset)
		}
	}
	return c
}

// ParseTime parses text, an HL7 timestamp, and reports false unless text is precise to the minute
// or better. For a local time that occurs twice at the end of daylight saving, it returns the
// latest occurrence that had passed when the message arrived.
func (c TimestampParser) ParseTime(text string) (time.Time, bool) {
	stamp, ok := parseTimestamp(text)
	if !ok || len(stamp.dateTimeDigits) < minutePrecisionDigitCount || stamp.utcOffset == "" && c.defaultZone == nil {
		return time.Time{}, false
	}
	if stamp.utcOffset != "" {
		t, err := stamp.toTime(time.UTC)
		return t, err == nil
	}
	t, err := stamp.toTime(c.defaultZone)
	same := func(other time.Time) bool { return other.Format(time.DateTime) == t.Format(time.DateTime) }
	if earlier := t.Add(-time.Hour); same(earlier) {
		t = earlier
	}
	if later := t.Add(time.Hour); same(later) && later.Before(c.receivedAt.Add(time.Minute)) {
		t = later
	}
	return t, err == nil
}
