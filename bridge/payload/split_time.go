package payload

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// maxDateOrTimeOfDayBytes is the maximum length of the JSON text of a date or a time of day.
const maxDateOrTimeOfDayBytes = 48

var errIncompleteTime = errors.New("a field gives only the date or only the time of day of the measurement; " +
	"send both, set a zone for the date, or map the field to extra in the model's profile")

var (
	yearFirstDatePattern = regexp.MustCompile(`^(20\d\d)[-/.]?(0[1-9]|1[0-2])[-/.]?([0-3]\d)$`)
	// anyOrderDatePattern matches a date in any order of day, month and year.
	anyOrderDatePattern = regexp.MustCompile(`(?i)^(?:\d{1,4}[-/. 年](?:\d\d?|[a-z]{3,9})[-/. 月]\d{2,4}日?|\d{4}[-/.年]\d\d?[-/.月]\d日?|[a-z]{3,9} \d\d?,? \d{4})$`)

	timeOfDayPattern = regexp.MustCompile(`(?i)^\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[a-z]{1,4})? ?(?:[-+]\d\d(?::?\d\d)?)?$`)
	// compactTimeOfDayPattern matches a time of day without separators, such as 0800. A match
	// counts as a time of day only if the object also has a date field, since the digits could be a
	// duration.
	compactTimeOfDayPattern = regexp.MustCompile(`^\d{4,6}(?:Z|[-+]\d{4})?$`)

	// durationFieldNamePattern matches the name of a field whose value may look like a time of day but
	// is a duration or a UTC offset.
	durationFieldNamePattern = regexp.MustCompile(`offset|zone|\btz\b|interval|period|remain|averag|timer|shift`)
)

// dateAndTimeParts holds the distinct dates and times of day that are in separate fields of
// one object.
type dateAndTimeParts struct {
	dates, times, compactTimes []string

	hasMeasurementTimeFieldName bool // a date or time of day has a name such as sample_time
	hasKnownTimeOfDayFieldName  bool // the time of day's field name is a known name for a measurement time
}

// collectDateOrTimeOfDay reports whether the member m holds a date or a time of day. If so, the
// value is added to partsByMeasure, under the measure in m's name or under the zero Field if the
// name has no measure.
func (d *decoder) collectDateOrTimeOfDay(partsByMeasure *map[vitals.FieldInterpretation]*dateAndTimeParts, m objectMember, requireMeasurementName bool) bool {
	isListed := m.Role == vitals.FieldRoleTimestamp || m.Role == vitals.FieldRoleFallbackTimestamp
	kind := d.nodes[m.node].kind
	if length := len(d.getRawText(m.node)); kind != nodeKindString && kind != nodeKindNumber || length < len("0800") || length > maxDateOrTimeOfDayBytes || !isListed && !d.isUnrecognizedField(m) {
		return false
	}
	value := d.getText(m.node)
	if !strings.ContainsAny(value, "0123456789") {
		return false
	}
	isDate := yearFirstDatePattern.MatchString(value) || anyOrderDatePattern.MatchString(value)
	isTime := timeOfDayPattern.MatchString(value)
	if !isDate && !isTime && !compactTimeOfDayPattern.MatchString(value) {
		return false
	}
	name := strings.Join(splitFieldNameIntoWords(m.key), " ")
	isMeasurement := measurementTimeNamePattern.MatchString(name)
	isOtherEvent := nonMeasurementTimeNamePattern.MatchString(name) || durationFieldNamePattern.MatchString(name) ||
		!isMeasurement && (requireMeasurementName || earlierEventTimeNamePattern.MatchString(name))
	// A value of only digits and dots could be an id or a version, so it counts as a date or time
	// only if the field's name suggests a time.
	needsTimeName := !strings.ContainsAny(value, ":-/ ")
	if !isListed && (isOtherEvent || needsTimeName && !numericTimeFieldNamePattern.MatchString(name)) {
		return false
	}

	var field vitals.FieldInterpretation
	if !isListed {
		field = d.findMeasureInName(m.key)
	}
	if *partsByMeasure == nil {
		*partsByMeasure = map[vitals.FieldInterpretation]*dateAndTimeParts{}
	}
	if (*partsByMeasure)[field] == nil {
		(*partsByMeasure)[field] = &dateAndTimeParts{}
	}
	split := (*partsByMeasure)[field]
	list := &split.compactTimes
	if isDate {
		list = &split.dates
	} else if isTime {
		list = &split.times
	}
	if !slices.Contains(*list, value) {
		*list = append(*list, value)
	}
	isMeasurement = isMeasurement || isMeasureField(field) && numericTimeFieldNamePattern.MatchString(name)
	split.hasMeasurementTimeFieldName = split.hasMeasurementTimeFieldName || isMeasurement && (isDate || isTime)
	split.hasKnownTimeOfDayFieldName = split.hasKnownTimeOfDayFieldName || !isDate && (isListed || isMeasurement || genericTimeNamePattern.MatchString(name))
	return true
}

// parseSeparateDateAndTime returns the timestamp that members give in separate date and time-of-day
// fields. If members has no such fields, the result is singleFieldTime, the timestamp already
// parsed from a single field.
func (d *decoder) parseSeparateDateAndTime(members []objectMember, role vitals.FieldRole, singleFieldTime, inherited parsedTimestamp) parsedTimestamp {
	var parts map[vitals.FieldInterpretation]*dateAndTimeParts
	for _, m := range members {
		if !d.collectDateOrTimeOfDay(&parts, m, inherited.origin == timeOriginDeviceClock) && m.Role == role && d.nodes[m.node].kind != nodeKindNull {
			return singleFieldTime
		}
		for inner := range d.iterateMetadataMembers(m) {
			d.collectDateOrTimeOfDay(&parts, inner, inherited.origin == timeOriginDeviceClock)
		}
	}
	split := parts[vitals.FieldInterpretation{}]
	if split == nil {
		return singleFieldTime
	}
	if combined := d.combineTimeParts(split); combined.origin != timeOriginNone {
		return combined
	}
	if singleFieldTime.origin == timeOriginNone && inherited.origin != timeOriginDeviceClock && split.hasMeasurementTimeFieldName && !d.isCurrentDate(split) {
		return parsedTimestamp{origin: timeOriginDeviceClock, validationErr: errIncompleteTime}
	}
	return singleFieldTime
}

// isCurrentDate reports whether parts holds exactly one date, and that date could be the day of the
// message's arrival. The date must have begun in some time zone, and not ended in the profile's
// zone, or in UTC if the profile has none.
func (d *decoder) isCurrentDate(parts *dateAndTimeParts) bool {
	if len(parts.dates) != 1 {
		return false
	}
	date, err := time.ParseInLocation(time.DateOnly, yearFirstDatePattern.ReplaceAllString(parts.dates[0], "$1-$2-$3"), cmp.Or(d.zone, time.UTC))
	arrival := d.receivedAt.ToTime()
	return err == nil && arrival.After(date.AddDate(0, 0, -1)) && arrival.Before(date.AddDate(0, 0, 1).Add(vitals.MaxDeviceClockLead))
}

// combineTimeParts parses the date and the time of day in parts as one timestamp. It returns the
// zero timestamp if either is missing.
func (d *decoder) combineTimeParts(parts *dateAndTimeParts) parsedTimestamp {
	times := parts.times
	if len(times) == 0 {
		times = parts.compactTimes
	}
	switch {
	case len(parts.dates) == 0 || len(times) == 0:
		return parsedTimestamp{}
	case len(parts.dates) > 1 || len(times) > 1:
		return parsedTimestamp{origin: timeOriginDeviceClock, validationErr: errConflictingTimeFields}
	}
	date := yearFirstDatePattern.ReplaceAllString(parts.dates[0], "$1-$2-$3")
	if len(parts.times) == 0 {
		date = strings.ReplaceAll(date, "-", "")
	}
	combined := d.parseTimestamp(date + "T" + times[0])
	if combined.validationErr != nil {
		combined.validationErr = fmt.Errorf("the date and the time of day are in separate fields, and together %w", combined.validationErr)
	} else if !parts.hasKnownTimeOfDayFieldName && combined.time < d.receivedAt.Add(-vitals.MaxDeviceClockLead) {
		combined.validationErr = errAmbiguousTimeField
	}
	return combined
}
