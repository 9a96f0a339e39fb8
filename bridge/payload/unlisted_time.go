package payload

import (
	"errors"
	"regexp"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

// maxPlausibleUnixTime is the start of 2100. A larger number is not interpreted as Unix time.
const maxPlausibleUnixTime vitals.Time = 4102444800000

var errAmbiguousTimeField = errors.New("the only date and time is over a minute old, and may be the time of another event; " +
	"name the field time, or map it to time or extra in the model's profile")

// The following patterns classify a time field by name. Each is matched against the lower-case
// words of the name, joined by spaces.
var (
	// nonMeasurementTimeNamePattern matches the name of a field that holds the time of something
	// other than a measurement, such as a birth or a calibration.
	nonMeasurementTimeNamePattern = regexp.MustCompile(`birth|calib|manufact|expir|admit|admiss|discharg|surgery|boot|firmware|build|built|compile|` +
		`install|servic|maint|inspect|sync|charg|batt|next|valid|cert|licen|regist|enrol|provision|activat|connect|reset|restart|power|login|` +
		`config|warrant|purchas|replac|chang|schedul|version|releas|since|until|deadline|up ?time|run ?time|duration|elapsed|timeout|prev|first|start|begin|began|` +
		`\b(dob|born|cal|exp|mfg|mfd|fw|sw|due|ntp|paired|pairing|zeroed|qc|lot|meal|dose|alarm|alert|error)\b`)

	// earlierEventTimeNamePattern matches the name of a field that holds the time of an earlier
	// event, such as last_seen. A match of measurementTimeNamePattern takes precedence.
	earlierEventTimeNamePattern = regexp.MustCompile(`last|\b(session|patient|stay|visit)\b`)
	measurementTimeNamePattern  = regexp.MustCompile(`captur|sampl|measur|reading|observ|acqui|taken|collect|recorded|^(dt|tm|when)$`)

	// genericTimeNamePattern matches a field name that denotes a time without naming an event, such
	// as utc_time, or that denotes the message's creation time.
	genericTimeNamePattern = regexp.MustCompile(`^(?: ?(?:time|stamp|date|epoch|utc|gmt|unix|iso|8601|clock|rtc|ts|dt|tm|at|on|[mun]?s|millis|sec|seconds|str|string|` +
		`now|current|local|device|dev|sensor|system|sys|data|value|result|effective|event|record|report|reported|message|msg|packet|sent|created|end))+$`)

	// numericTimeFieldNamePattern matches the field names under which a number is read as a time.
	// Under any other name the number could be a counter or an id.
	numericTimeFieldNamePattern = regexp.MustCompile(`time|stamp|epoch|\b(date|utc|unix|clock|rtc)\b|\b(at|on|ts|dt|tm|when|captured|sampled|measured|observed|taken|recorded)( [mun]?s)?$`)
)

// dateTimePattern matches a date and a time of day in any order of day, month and year, even one
// that parseInstant rejects as ambiguous.
var dateTimePattern = regexp.MustCompile(`(?i)^(?:[a-z]{3,9},? )?(?:\d{1,4}[-/. 年]\w{1,9}[-/. 月]\d{1,4}日?|[a-z]{3,9} +\d\d?(?:,? \d{4})?),?[T _]+\d\d?:\d\d|^\d{8}T\d{4}|^/Date\(\d`)

// compactDateTimePattern matches a date and time without separators, such as 20270102100000. Such
// digits could also be an id.
var compactDateTimePattern = regexp.MustCompile(`^20\d{12}(?:\D|$)`)

// inferTimestamp returns the date and time found in the unrecognized fields among members, for an
// object with no known time field. If inherited is a device time, only a field with a name such as
// "measured" overrides it. If the field's name does not suggest a measurement time, only a time
// near the arrival is accepted, since an older time may belong to another event.
func (d *decoder) inferTimestamp(members []objectMember, inherited parsedTimestamp) (inferred parsedTimestamp) {
	isNameRecognized := false
	consider := func(m objectMember) {
		if d.isInferredTimeField(m, inherited.origin == timeOriginDeviceClock) && !isMeasureField(d.findMeasureInName(m.key)) {
			name := strings.Join(splitFieldNameIntoWords(m.key), " ")
			isNameRecognized = isNameRecognized || measurementTimeNamePattern.MatchString(name) || genericTimeNamePattern.MatchString(name)
			inferred = mergeTimestamps(inferred, d.parseTimestamp(d.getText(m.node)))
		}
	}
	for _, m := range members {
		consider(m)
		for inner := range d.iterateMetadataMembers(m) {
			consider(inner)
		}
	}
	if inferred.origin == timeOriginDeviceClock && inferred.validationErr == nil && !isNameRecognized && inferred.time < d.receivedAt.Add(-vitals.MaxDeviceClockLead) {
		inferred.validationErr = errAmbiguousTimeField
	}
	return inferred
}

// applyPerMeasureTimeFields finds the unrecognized time fields among members that are named after a
// measure, such as nibp_time. Each time is applied to that measure's rawValues whose timestamp
// still equals inherited.
func (d *decoder) applyPerMeasureTimeFields(members []objectMember, rawValues []rawValue, inherited parsedTimestamp) {
	if d.ignoresDeviceClock {
		return
	}
	var parts map[vitals.FieldInterpretation]*dateAndTimeParts
	for _, m := range members {
		if m.Role != vitals.FieldRoleUnrecognized {
			continue
		}
		if !d.isInferredTimeField(m, false) {
			d.collectDateOrTimeOfDay(&parts, m, false)
		} else if field := d.findMeasureInName(m.key); isMeasureField(field) {
			setMeasureTimestamp(field, d.parseTimestamp(d.getText(m.node)), rawValues, inherited)
		}
	}
	for field, split := range parts {
		if !isMeasureField(field) {
			continue
		}
		if own := d.combineTimeParts(split); own.origin != timeOriginNone {
			setMeasureTimestamp(field, own, rawValues, inherited)
		} else if split.hasMeasurementTimeFieldName && !d.isCurrentDate(split) {
			setMeasureTimestamp(field, parsedTimestamp{validationErr: errIncompleteTime}, rawValues, inherited)
		}
	}
}

// setMeasureTimestamp assigns measureTime to each of rawValues that belongs to field and whose
// timestamp equals inherited. If measureTime is incomplete, or is invalid while inherited is a
// device time, hasUnusableTime is set instead, so that the entry's other measures are still stored.
func setMeasureTimestamp(field vitals.FieldInterpretation, measureTime parsedTimestamp, rawValues []rawValue, inherited parsedTimestamp) {
	panel := field.Panel
	if field.Measure != nil {
		panel = field.Measure.Panel
	}
	for i := range rawValues {
		f := &rawValues[i]
		isOfField := f.measure == field.Measure || panel != nil && f.measure.Panel == panel
		switch {
		case !isOfField || f.measuredAt != inherited:
		case measureTime.validationErr != nil && f.kind == rawValueKindNull: // before its first measurement, a monitor sends a placeholder time
		case measureTime.validationErr != nil && (measureTime.origin == timeOriginNone || inherited.origin == timeOriginDeviceClock):
			f.hasUnusableTime = true
		default:
			f.measuredAt = measureTime
		}
	}
}

// findMeasureInName returns the measure that one or two consecutive words of the field name refer
// to, such as nibp in nibp_time, or the zero Field if there is none.
func (d *decoder) findMeasureInName(name string) vitals.FieldInterpretation {
	words := splitFieldNameIntoWords(name)
	if genericTimeNamePattern.MatchString(strings.Join(words, " ")) { // sys_time is not systolic
		return vitals.FieldInterpretation{}
	}
	for _, wordCount := range []int{2, 1} {
		for start := 0; start+wordCount <= len(words); start++ {
			if field := d.resolveField(strings.Join(words[start:start+wordCount], "_")); isMeasureField(field) {
				return field
			}
		}
	}
	return vitals.FieldInterpretation{}
}

func (d *decoder) isInferredTimeField(m objectMember, requireMeasurementName bool) bool {
	if kind := d.nodes[m.node].kind; kind != nodeKindString && kind != nodeKindNumber || len(d.getRawText(m.node)) < len("1798884000") || !d.isUnrecognizedField(m) {
		return false
	}
	value := d.getText(m.node)
	epoch, isEpoch := parseUnixTime(value)
	isNumeric := isEpoch && vitals.MinValidTime <= epoch && epoch < maxPlausibleUnixTime || compactDateTimePattern.MatchString(value)
	if !isNumeric && (len(value) > maxFieldNameBytes || !dateTimePattern.MatchString(value)) {
		return false
	}
	name := strings.Join(splitFieldNameIntoWords(m.key), " ")
	if nonMeasurementTimeNamePattern.MatchString(name) || isNumeric && !numericTimeFieldNamePattern.MatchString(name) {
		return false
	}
	return measurementTimeNamePattern.MatchString(name) || !requireMeasurementName && !earlierEventTimeNamePattern.MatchString(name)
}

// mergeTimestamps combines first and second, the times from two fields of one object. The result
// has a validationErr unless both fall in the same whole second.
func mergeTimestamps(first, second parsedTimestamp) parsedTimestamp {
	switch {
	case first.origin == timeOriginNone || second.validationErr != nil:
		return second
	case first.validationErr != nil:
	case first.time/1000 != second.time/1000:
		first.validationErr = errConflictingTimeFields
	default:
		first.time = max(first.time, second.time) // keep the more precise of the two
	}
	return first
}
