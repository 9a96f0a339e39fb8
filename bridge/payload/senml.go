package payload

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	maxSupportedSenMLVersion    = 10      // the highest supported bver, RFC 8428 §4.4
	minSenMLAbsoluteTimeSeconds = 1 << 28 // in seconds; a smaller time is relative to now, RFC 8428 §4.5.3
	senMLNameSeparators         = ":/"    // separate the device prefix from the measure in a record's name
)

var senMLBaseFields = []string{"bn", "bt", "bu", "bv", "bs", "bver"}

// senMLRecord is a SenML record with its base fields applied (RFC 8428 §4.6).
type senMLRecord struct {
	objectMember // the value's node, and the name without the device prefix
	recordNode   nodeIndex
	recordNumber int
	measuredAt   parsedTimestamp
	timeSeconds  float64
	unit         string
	baseValue    float64

	siblingFieldUnit, unlabeledUnit string // units inferred from the record's non-SenML fields
}

// senMLBaseValues holds the current values of the SenML base fields bn, bu, bt and bv. Each applies
// to later records until a record sets it again (RFC 8428 §4.1).
type senMLBaseValues struct {
	name, unit  string
	time, value float64
}

// isSenML reports whether the first object in the root array is a SenML record.
func (d *decoder) isSenML() (isSenMLRecord bool) {
	if d.hasOmittedEntriesMarker(rootNode) {
		return false
	}
	for n := range d.iterateChildren(rootNode) {
		if d.nodes[n].kind != nodeKindObject {
			continue
		}
		for child := range d.iterateChildren(n) {
			key := d.getKey(child)
			if field := d.resolveField(key); isMeasureField(field) || field.Role == vitals.FieldRoleReadingContainer {
				return false
			}
			isSenMLRecord = isSenMLRecord || slices.Contains(senMLBaseFields, key) || key == "n" && d.nodes[child].kind == nodeKindString
		}
		break
	}
	return isSenMLRecord
}

// decodeSenML decodes a SenML pack. Records with the same time form one reading, and are accepted
// or rejected together.
func (d *decoder) decodeSenML() (rejectedPayload []byte, err error) {
	records, partial, err := d.resolveSenMLRecords()
	if err != nil {
		return nil, err
	}
	if len(records) == 0 {
		return nil, errors.New("the SenML pack is empty of values")
	}
	slices.SortStableFunc(records, func(a, b senMLRecord) int {
		return cmp.Or(cmp.Compare(a.measuredAt.time, b.measuredAt.time), cmp.Compare(a.measuredAt.origin, b.measuredAt.origin))
	})
	rejected := map[nodeIndex]bool{}
	for len(records) > 0 {
		n := 1
		for n < len(records) && records[n].measuredAt.time == records[0].measuredAt.time && records[n].measuredAt.origin == records[0].measuredAt.origin {
			n++
		}
		if err := d.decodeSameTimeSenMLRecords(records[:n], partial); err != nil {
			d.rejectReasons.add(records[0].recordNumber, "%v", err)
			for _, r := range records[:n] {
				rejected[r.recordNode] = true
			}
		}
		records = records[n:]
	}
	if len(rejected) == 0 {
		return nil, nil
	}
	return d.encodeRejectedRecords(rejected), nil
}

// resolveSenMLRecords returns the pack's records that have a value. isPartialPack is true if the
// pack holds only the rejected records of a longer pack. A malformed record rejects the whole pack,
// since later records may depend on its base fields.
func (d *decoder) resolveSenMLRecords() (records []senMLRecord, isPartialPack bool, err error) {
	var b senMLBaseValues
	records = make([]senMLRecord, 0, len(d.nodes)/4)
	position := 0
	for n := range d.iterateChildren(rootNode) {
		if d.getRawText(n) == omittedEntriesMarker {
			isPartialPack = true
			continue
		}
		position++
		r, err := d.parseSenMLRecord(n, &b)
		if err != nil {
			return nil, false, fmt.Errorf("SenML record %d: %w", position, err)
		}
		r.recordNumber = position
		if r.node != noNode {
			records = append(records, r)
		}
	}
	return records, isPartialPack, nil
}

func (d *decoder) parseSenMLRecord(n nodeIndex, baseValues *senMLBaseValues) (r senMLRecord, err error) {
	if d.nodes[n].kind != nodeKindObject {
		return r, errors.New("it must be a JSON object")
	}
	r.recordNode = n
	r.node = noNode
	var name string
	seen := make([]string, 0, 16)
	sum := noNode
	var foreign []objectMember
	for child := range d.iterateChildren(n) {
		key := d.getKey(child)
		var version float64
		switch key {
		case "bn":
			baseValues.name, err = d.parseSenMLString(child)
		case "n":
			name, err = d.parseSenMLString(child)
		case "bu":
			baseValues.unit = d.getUnitText(child)
		case "u":
			r.unit = d.getUnitText(child)
		case "bt":
			baseValues.time, err = d.parseSenMLNumber(child)
		case "t":
			r.timeSeconds, err = d.parseSenMLNumber(child)
		case "bv":
			baseValues.value, err = d.parseSenMLNumber(child)
		case "bver":
			version, err = d.parseSenMLNumber(child)
			if version > maxSupportedSenMLVersion {
				err = fmt.Errorf("its version is newer than %d, which is RFC 8428", maxSupportedSenMLVersion)
			}
		case "v", "vs", "vb", "vd":
			key = "value"
			r.node = child
		case "s":
			sum = child
		default:
			if strings.HasSuffix(key, "_") { // a trailing underscore marks a must-understand field, RFC 8428 §4.4
				return r, fmt.Errorf("the field %s must be understood, and is not", quoteTruncated(key))
			}
			if isMeasureField(d.resolveField(key)) {
				return r, fmt.Errorf("the field %s belongs in a plain reading; do not mix those with SenML", quoteTruncated(key))
			}
			if len(foreign) == MaxFieldsPerEntry {
				return r, errTooManyFields
			}
			foreign = append(foreign, d.resolveMember(child, &objectScope{}))
			continue
		}
		if err != nil {
			return r, err
		}
		if slices.Contains(seen, key) {
			return r, fmt.Errorf("it has more than one %s", key)
		}
		seen = append(seen, key)
	}

	r.unit = cmp.Or(r.unit, baseValues.unit)
	r.baseValue = baseValues.value
	r.timeSeconds = baseValues.time + r.timeSeconds
	r.measuredAt = d.resolveSenMLTime(r.timeSeconds)
	var source string
	source, r.key, r.FieldInterpretation = d.splitSenMLName(baseValues.name, name)
	valueIndex := slices.IndexFunc(foreign, func(m objectMember) bool { return m.Role == vitals.FieldRoleGenericValue })
	if r.node == noNode && valueIndex >= 0 { // a field that SenML does not define, such as "value"
		r.node = foreign[valueIndex].node
	}
	if r.node == noNode || d.getKey(r.node) == "vd" { // neither a sum nor opaque data is a measurement
		r.node = max(r.node, sum)
		r.FieldInterpretation = vitals.FieldInterpretation{}
	}
	if foreign != nil {
		d.applyNonSenMLFields(&r, foreign)
	}
	switch {
	case isMeasureField(r.FieldInterpretation):
		d.detectConflictingSourceID("SenML name", cmp.Or(source, "/"))
	case r.node != noNode:
		d.recordIfSourceIdentifier(objectMember{FieldInterpretation: d.resolveField(r.key), node: r.node, key: r.key}, &objectScope{})
	case name != "" || foreign != nil: // it has no value, so the record itself is kept
		r.node = n
	}
	return r, nil
}

func (d *decoder) parseSenMLString(n nodeIndex) (string, error) {
	if d.nodes[n].kind != nodeKindString || len(d.getRawText(n)) > maxFieldNameBytes {
		return "", fmt.Errorf("%s must be text, within the limit of %d bytes", d.getKey(n), maxFieldNameBytes)
	}
	return d.getText(n), nil
}

func (d *decoder) parseSenMLNumber(n nodeIndex) (float64, error) {
	given := d.getText(n)
	parsed, err := strconv.ParseFloat(given, 64)
	if err != nil || getNumberPrefixLength(given) != len(given) {
		return 0, fmt.Errorf("%s must be a number; a time is in seconds", d.getKey(n))
	}
	return parsed, nil
}

func (d *decoder) resolveSenMLTime(seconds float64) parsedTimestamp {
	switch {
	case seconds == 0, seconds >= minSenMLAbsoluteTimeSeconds && d.ignoresDeviceClock:
		return parsedTimestamp{}
	case seconds < minSenMLAbsoluteTimeSeconds:
		return d.correctAndValidateTime(timeOriginRelativeToArrival, d.receivedAt+secondsToMilliseconds(seconds))
	}
	return d.correctAndValidateTime(timeOriginDeviceClock, secondsToMilliseconds(seconds))
}

// splitSenMLName divides a record's full name, baseName followed by name, into source, which names
// the device, and key, which may name a measure. field is the measure that key names, or the zero
// Field.
func (d *decoder) splitSenMLName(baseName, name string) (source, key string, field vitals.FieldInterpretation) {
	full := baseName + name
	field = d.resolveField(full)
	if isMeasureField(field) {
		return "", full, field
	}
	cut := strings.LastIndexAny(full, senMLNameSeparators) + 1
	if baseName != "" && name != "" {
		// The base name identifies the device only if it ends in a separator or resembles a serial
		// number. The restriction keeps names such as cpu/temp, or ambient_ followed by temp, from
		// being decoded as the patient's temperature.
		tail := baseName[strings.LastIndexAny(baseName, senMLNameSeparators)+1:]
		serial := strings.ContainsAny(tail, "0123456789") && !isMeasureField(d.resolveField(tail+name))
		if tail == "" || serial || strings.ContainsAny(name[:1], senMLNameSeparators) {
			cut = len(baseName)
		}
	}
	source, key = strings.TrimRight(full[:cut], senMLNameSeparators), strings.TrimLeft(full[cut:], senMLNameSeparators)
	field = d.resolveField(key)
	if !isMeasureField(field) {
		return source, cmp.Or(name, truncateTo64Bytes(key), "value"), vitals.FieldInterpretation{}
	}
	return source, key, field
}

// decodeSameTimeSenMLRecords builds one reading from records, which have the same time.
// isPartialPack is true if the pack holds only the rejected records of a longer pack.
func (d *decoder) decodeSameTimeSenMLRecords(records []senMLRecord, isPartialPack bool) error {
	d.beginEntry(records[0].recordNumber)
	if len(records) > MaxFieldsPerEntry {
		return errTooManyFields
	}
	for i := range records {
		r := &records[i]
		if isMeasureField(r.FieldInterpretation) {
			d.decodeSenMLValue(r)
		} else if !d.decodeSenMLStatus(r) {
			if d.addExtraNode(r.key, r.node); r.unit != "" {
				d.addExtraText(truncateTo64Bytes(r.key)+".unit", r.unit)
			}
		}
		d.keepUnusedSenMLFields(r)
	}
	if len(d.extraFields) > 0 {
		d.entryHasStatus = false // with no measure, only a reject can keep these records
	}
	if records[0].measuredAt.origin == timeOriginNone {
		for i := range d.rawValues {
			repeats := slices.ContainsFunc(d.rawValues[:i], func(f rawValue) bool { return f.measure.Name == d.rawValues[i].measure.Name })
			if repeats || d.ignoresDeviceClock && isPartialPack {
				return d.rejectEntryKeepingAlertValues(errMissingEntryTime)
			}
		}
	}
	return d.convertEntryToReadings()
}

// decodeSenMLStatus decodes r if it gives an alarm, or a battery level in percent. It reports whether
// r must not be kept as an extra field.
func (d *decoder) decodeSenMLStatus(r *senMLRecord) (isConsumed bool) {
	m := r.objectMember
	m.key = m.key[strings.LastIndexAny(m.key, senMLNameSeparators)+1:]
	if r.node == r.recordNode || d.getKey(r.node) == "s" || d.getKey(r.node) == "vd" {
		return false
	}
	if isBatteryFieldName(m.key) {
		number, _ := strconv.ParseFloat(d.getText(r.node), 64) // decodeBatteryField ignores other text
		mayBeRatio := r.unit == "%" && 0 < number && number <= 1
		if mayBeRatio || r.baseValue != 0 || !slices.Contains([]string{"", "%", "%EL", "/100"}, r.unit) {
			return false
		}
	}
	return d.decodeStatusField(m, &objectScope{measuredAt: r.measuredAt})
}

func (d *decoder) decodeSenMLValue(r *senMLRecord) {
	found := len(d.rawValues)
	d.decodeMeasureField(r.objectMember, objectScope{measuredAt: r.measuredAt, parentMeasureUnit: r.unit, siblingFieldUnit: r.siblingFieldUnit, unlabeledUnit: r.unlabeledUnit})
	if len(d.rawValues) != found+1 || d.rawValues[found].kind != rawValueKindNumber {
		return
	}
	f := &d.rawValues[found]
	if r.baseValue != 0 && d.getKey(r.node) == "v" {
		// Rounding to 15 significant digits removes the floating-point error of adding the base
		// value to the record's value.
		sum, err := strconv.ParseFloat(strconv.FormatFloat(r.baseValue+f.number, 'g', 15, 64), 64)
		f.number = sum
		if err != nil || math.IsInf(sum, 0) {
			f.kind = rawValueKindUnreadable
			f.number = 0
		}
	}
	// In SenML, % means a ratio (RFC 8428 §12.1), yet firmware sends percentages such as 97. Only
	// the value 1 is ambiguous.
	if f.measure.Base.Name == vitals.SpO2 && r.unit == "%" && 0 < f.number && f.number <= 1 {
		f.unitsByOrigin[1] = "ratio"
		if f.number == 1 {
			f.unitsByOrigin[1] = mergeUnits("%", "ratio")
		}
	}
}

// keepUnusedSenMLFields keeps, as extra fields, the fields of r that were not used for its reading.
func (d *decoder) keepUnusedSenMLFields(r *senMLRecord) {
	if r.node == r.recordNode {
		return
	}
	for child := range d.iterateChildren(r.recordNode) {
		if key := d.getKey(child); child != r.node && !slices.Contains(senMLBaseFields, key) && !slices.Contains([]string{"n", "u", "t"}, key) && len(d.extraFields) <= MaxFieldsPerEntry {
			d.addExtraNode(truncateTo64Bytes(r.key)+"."+key, child)
		}
	}
	// Keep the record's time as an extra field if the time was not used, or if the value is an
	// object, whose own time field may have overridden it.
	if r.timeSeconds != 0 && (r.measuredAt.origin == timeOriginNone || d.nodes[r.node].kind == nodeKindObject) {
		d.addExtraText(truncateTo64Bytes(r.key)+".time", strconv.FormatFloat(r.timeSeconds, 'f', -1, 64))
	}
}

// encodeRejectedRecords returns a SenML pack of the records in rejected. The base fields of the
// accepted records are kept, so that each rejected record resolves as before. omittedEntriesMarker
// comes last, since a leading marker denotes an array of plain readings.
func (d *decoder) encodeRejectedRecords(rejected map[nodeIndex]bool) []byte {
	if len(d.readings) == 0 {
		return []byte(d.source)
	}
	kept := []byte("[")
	for n := range d.iterateChildren(rootNode) {
		if rejected[n] {
			kept = append(append(kept, d.getRawText(n)...), ',')
			continue
		}
		var fields []string
		for child := range d.iterateChildren(n) {
			if slices.Contains(senMLBaseFields, d.getKey(child)) {
				fields = append(fields, d.source[d.nodes[child].keyRange.start-1:d.nodes[child].end])
			}
		}
		if fields != nil {
			kept = append(kept, "{"+strings.Join(fields, ",")+"},"...)
		}
	}
	return append(kept, omittedEntriesMarker+"]"...)
}

// applyNonSenMLFields applies the fields of a record that SenML does not define, such as "time" and
// "unit", by the rules for a plain reading. SenML's own fields take precedence.
func (d *decoder) applyNonSenMLFields(r *senMLRecord, fields []objectMember) {
	s := objectScope{parentMeasure: r.objectMember, parentMeasureUnit: r.unit}
	for _, m := range fields {
		d.recordIfSourceIdentifier(m, &objectScope{})
	}
	d.resolveObjectTime(fields, &s)
	if r.measuredAt.origin == timeOriginNone {
		r.measuredAt = s.measuredAt
	}
	d.collectDeclaredUnits(fields, &s)
	// A unit field such as temp_unit applies only to the SenML record that contains it, and not to
	// later records.
	for _, c := range d.unitDeclarations {
		if r.Measure != nil && c.appliesToMeasure(r.Measure) {
			s.parentMeasureUnit = mergeUnits(s.parentMeasureUnit, c.unit)
		}
	}
	d.unitDeclarations = d.unitDeclarations[:0]
	if r.unit == "" {
		r.unit = s.parentMeasureUnit
		r.siblingFieldUnit = s.siblingFieldUnit
		r.unlabeledUnit = s.unlabeledUnit
	}
}
