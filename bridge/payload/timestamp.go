package payload

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// parsedTimestamp is the time of a measurement, with where that time came from and any validation
// error. The zero value means that the message gave no time.
type parsedTimestamp struct {
	origin        timeOrigin
	time          vitals.Time
	validationErr error // why the given time is unusable; time then only orders the entries
}

type timeOrigin uint8

const (
	timeOriginNone              timeOrigin = iota
	timeOriginOuterObject                  // from the object that wraps an array of readings
	timeOriginRelativeToArrival            // an offset from the message's arrival
	timeOriginDeviceClock                  // an absolute time from the device's clock
)

// timeParser parses and validates the timestamps of one message.
type timeParser struct {
	receivedAt         vitals.Time
	clockCorrection    time.Duration
	zone               *time.Location // for times without a zone, or nil
	ignoresDeviceClock bool           // the profile says to ignore the device's clock

	// At a daylight saving transition, an ambiguous local time is resolved by comparing it with the
	// arrival time. The comparison is valid only for a live message, so the following flags detect
	// a backlog.
	hasResolvedDSTByArrivalTime bool // an ambiguous local time was resolved by the arrival time
	hasTimeFarFromArrival       bool // a time in the message is over a minute from the arrival time
	isBacklogMessage            bool // resolving by the arrival time is disabled
}

// parseTimestamp parses text, a Unix time or a formatted date and time, applies the clock
// correction and validates the result. A failure is returned in validationErr.
func (c *timeParser) parseTimestamp(text string) parsedTimestamp {
	t, err := c.parseInstant(text)
	if err != nil {
		return parsedTimestamp{origin: timeOriginDeviceClock, time: t, validationErr: err}
	}
	return c.correctAndValidateTime(timeOriginDeviceClock, t)
}

// correctAndValidateTime returns t plus c.clockCorrection. The result's validationErr is set if the
// corrected time is before 2020, or more than vitals.MaxDeviceClockLead after the message's arrival.
func (c *timeParser) correctAndValidateTime(origin timeOrigin, t vitals.Time) parsedTimestamp {
	s := parsedTimestamp{origin: origin, time: t.Add(c.clockCorrection)}
	switch {
	case s.time < vitals.MinValidTime:
		s.validationErr = fmt.Errorf("the time %v is before 2020, so the device's clock has not been set; set it, or leave the time out", s.time)
	case s.time > c.receivedAt.Add(vitals.MaxDeviceClockLead):
		s.validationErr = fmt.Errorf("the time %v is over a minute ahead of the hub's %v; check the device's clock and its offset from UTC", s.time, c.receivedAt)
	}
	c.hasTimeFarFromArrival = c.hasTimeFarFromArrival || !c.isNearArrivalTime(t)
	return s
}

// isNearArrivalTime reports whether t plus c.clockCorrection is within a minute of the message's
// arrival time.
func (c *timeParser) isNearArrivalTime(t vitals.Time) bool {
	t = t.Add(c.clockCorrection)
	return c.receivedAt.Add(-vitals.MaxDeviceClockLead) <= t && t <= c.receivedAt.Add(vitals.MaxDeviceClockLead)
}

var (
	// zoneSuffixPattern splits a date and time from its optional time zone suffix: a UTC offset and
	// a name such as Z or GMT, in either order, and then a zone name in brackets, as Java prints.
	zoneSuffixPattern = regexp.MustCompile(`^(.*?\d) ?(Z|UTC|GMT)?(?:([+-])(\d\d)(?::?([0-5]\d))?)?(?: UTC)?(?:\[[\w/+-]+\])?$`)

	// timeLayouts lists the accepted time.Parse layouts. Dates such as 01/02/2027 are excluded,
	// since the order of day and month varies by country. Fractional seconds are accepted without a
	// separate layout.
	timeLayouts = []string{
		"2006-01-02T15:04:05", "2006-01-02 15:04:05", "2006-01-02T15:04", "2006-01-02 15:04",
		"20060102T150405", "20060102150405", "2006/01/02 15:04:05", "Mon, 2 Jan 2006 15:04:05",
	}
)

func (c *timeParser) parseInstant(text string) (vitals.Time, error) {
	if t, ok := parseUnixTime(text); ok {
		return t, nil
	}
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return vitals.FromTime(t), nil
	}
	if len(text) <= maxFieldNameBytes {
		if parts := zoneSuffixPattern.FindStringSubmatch(strings.ToUpper(text)); parts != nil {
			for _, layout := range timeLayouts {
				if wall, err := time.Parse(layout, parts[1]); err == nil {
					return c.applyTimeZone(wall, parts[2] != "", parts[3], parts[4], parts[5])
				}
			}
		}
	}
	return 0, fmt.Errorf("the time %s cannot be read; send RFC 3339, such as 2027-01-02T10:00:00Z, or Unix time", quoteTruncated(text))
}

var errMissingTimeZone = errors.New("the time has no zone; end it with Z or an offset such as +01:00, or set a zone in the model's profile")

// applyTimeZone converts wallClockTime, which was parsed as if it were UTC, to an instant. It uses
// the offset in sign, hours and minutes if there is one, else UTC if isUTC is true, else the
// profile's zone.
func (c *timeParser) applyTimeZone(wallClockTime time.Time, isUTC bool, sign, hours, minutes string) (vitals.Time, error) {
	switch {
	case sign != "":
		offset, err := time.ParseDuration(sign + hours + "h0" + minutes + "m")
		if err != nil || offset.Abs() > 24*time.Hour {
			return 0, errors.New("the time's offset from UTC is impossible")
		}
		return vitals.FromTime(wallClockTime.Add(-offset)), nil
	case isUTC:
		return vitals.FromTime(wallClockTime), nil
	case c.zone == nil:
		return vitals.FromTime(wallClockTime), errMissingTimeZone
	}
	return c.resolveLocalTime(wallClockTime)
}

// resolveLocalTime converts a wall-clock time in the profile's zone to an instant, handling times
// that a daylight saving transition skips or repeats.
func (c *timeParser) resolveLocalTime(wallClockTime time.Time) (vitals.Time, error) {
	// withOffsetAt converts wallClockTime to an instant with the UTC offset in effect at
	// wallClockTime+probeOffset. isValid is true if the zone has the same UTC offset at the
	// resulting instant.
	withOffsetAt := func(probeOffset time.Duration) (t vitals.Time, isValid bool) {
		_, offset := wallClockTime.Add(probeOffset).In(c.zone).Zone()
		instant := wallClockTime.Add(-time.Duration(offset) * time.Second)
		_, actual := instant.In(c.zone).Zone()
		return vitals.FromTime(instant), actual == offset
	}
	before, beforeHolds := withOffsetAt(-24 * time.Hour)
	after, afterHolds := withOffsetAt(24 * time.Hour)
	repeated := beforeHolds && afterHolds && before != after

	live, problem := before, "was skipped" // a device that has not yet moved its clock forward
	switch {
	case repeated && after.Add(c.clockCorrection) > c.receivedAt.Add(vitals.MaxDeviceClockLead):
		return before, nil // the second occurrence is still in the future
	case repeated:
		live, problem = after, "came twice"
	case beforeHolds:
		return before, nil
	case afterHolds:
		return after, nil
	}
	if !c.isBacklogMessage && c.isNearArrivalTime(live) {
		c.hasResolvedDSTByArrivalTime = true
		return live, nil
	}
	c.hasTimeFarFromArrival = true
	return live, fmt.Errorf("the time %s %s in the zone %v when the clocks changed; send UTC or an offset", wallClockTime.Format(time.DateTime), problem, c.zone)
}

// parseUnixTime parses text as Unix time in seconds, milliseconds, microseconds or nanoseconds. The
// unit is inferred from the magnitude, since the four ranges do not overlap for dates since 2020.
func parseUnixTime(text string) (vitals.Time, bool) {
	whole, _, _ := strings.Cut(text, ".")
	if getNumberPrefixLength(text) != len(text) || text == "" || len(whole) == len("20060102150405") && strings.HasPrefix(whole, "20") {
		return 0, false
	}
	// Parse Unix time in nanoseconds as an integer, since a float64 cannot hold so many digits
	// exactly.
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= 1e17 {
		return vitals.Time(n / 1e6), true
	}
	n, err := strconv.ParseFloat(text, 64)
	for n >= 1e11 && err == nil && n < 1e20 {
		n /= 1000
	}
	return secondsToMilliseconds(n), err == nil
}

// secondsToMilliseconds converts seconds to whole milliseconds, truncating after float64 error is
// rounded away. An input that would overflow is clamped to a time that validation still rejects.
func secondsToMilliseconds(seconds float64) vitals.Time {
	return vitals.Time(math.Round(max(-1e11, min(seconds, 1e11))*1e6)) / 1000
}
