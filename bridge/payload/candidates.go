package payload

import (
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

// isAdditionalSensorArray reports whether node n is a non-empty array of objects that each hold
// exactly one measure, which is the format of vitals.AdditionalSensorsFieldName.
func (d *decoder) isAdditionalSensorArray(n nodeIndex, s *objectScope) bool {
	if d.nodes[n].kind != nodeKindArray || d.nodes[n].subtreeEnd == n+1 {
		return false
	}
	for entry := range d.iterateChildren(n) {
		end := d.nodes[entry].subtreeEnd
		hasOneMember := d.nodes[entry].kind == nodeKindObject && end > entry+1 && d.nodes[entry+1].subtreeEnd == end
		if !hasOneMember || d.resolveMember(entry+1, s).Role != vitals.FieldRoleNamedMeasure {
			return false
		}
	}
	return true
}

// decodeAdditionalSensorValues appends the raw values in the array n, which must satisfy
// isAdditionalSensorArray. Each value takes the time of the first value of the same measure in
// d.rawValues[firstValueIndex:], so that it is an alternative to that value and never a newer
// reading.
func (d *decoder) decodeAdditionalSensorValues(n nodeIndex, s objectScope, firstValueIndex int) {
	othersStart := len(d.rawValues)
	for entry := range d.iterateChildren(n) {
		d.entryFieldCount++
		if d.entryFieldCount <= MaxFieldsPerEntry {
			d.decodeMeasureField(d.resolveMember(entry+1, &s), s)
		}
	}
	values := d.rawValues[firstValueIndex:]
	for i := othersStart; i < len(d.rawValues); i++ {
		other := &d.rawValues[i]
		other.isFromAdditionalSensor = true
		other.measuredAt = values[slices.IndexFunc(values, func(f rawValue) bool { return f.measure.Name == other.measure.Name })].measuredAt
	}
}

// listDistinctUsableValues converts rawValues, which have the same measure and time, and returns
// the distinct usable results, exact or with a comparator. It records no doubt reason and no extra
// field.
func (d *decoder) listDistinctUsableValues(rawValues []rawValue) (candidates []vitals.Bound) {
	doubts := d.doubtReasons
	extraCount := len(d.extraFields)
	for _, f := range rawValues {
		candidate := vitals.Bound{MeasureName: f.measure.Name, Comparator: f.comparator}
		f.comparator = ""
		value := d.convertUnitAndCheckRange(&f)
		candidate.Number = value.Number
		if value.IsUsable() && !slices.Contains(candidates, candidate) {
			candidates = append(candidates, candidate)
		}
	}
	d.doubtReasons = doubts
	d.extraFields = d.extraFields[:extraCount]
	return candidates
}

// alternativeValueSet holds the additional values of the measures that a message reports more than
// once for the same time.
type alternativeValueSet struct {
	extraJSONMembers  []string         // "MEASURE.candidates" members for the primary reading's Extra
	otherSensorValues [][]vitals.Value // the values of each additional sensor's reading
}

// selectPrimarySensorValue returns the primary sensor's value among rawValues, which have the same
// measure and time, and adds the other sensors' values to alternatives.
func (d *decoder) selectPrimarySensorValue(rawValues []rawValue, alternatives *alternativeValueSet) vitals.Value {
	if len(rawValues) == 1 && !rawValues[0].hasUnusableTime {
		return d.mergeDuplicateValues(rawValues)
	}
	primary := slices.DeleteFunc(slices.Clone(rawValues), func(f rawValue) bool { return f.isFromAdditionalSensor })
	others := slices.DeleteFunc(slices.Clone(rawValues), func(f rawValue) bool { return !f.isFromAdditionalSensor })
	if len(primary) == 0 {
		primary = others[:1]
		others = others[1:]
	}
	value := d.mergeDuplicateValues(primary)
	if primary[0].hasUnusableTime && value.IsUsable() {
		d.doubtReasons.add(d.entryNumber, "%s has a time of its own that cannot be used; send a date, a time and a zone, "+
			"or map that field to extra in the model's profile", value.Measure)
		value.IsDoubtful = true // it stays a candidate, so a breach still alerts
	}

	stored := []vitals.Value{value}
	for i := range others {
		exact := d.listDistinctUsableValues(others[i : i+1])
		if len(exact) == 0 || exact[0].Comparator != "" {
			d.addRawValueAsExtraField(&others[i])
			continue
		}
		other := vitals.Value{Measure: value.Measure, Number: exact[0].Number}
		if slices.Contains(stored, other) {
			continue
		}
		index := len(stored) - 1
		if index == len(alternatives.otherSensorValues) {
			alternatives.otherSensorValues = append(alternatives.otherSensorValues, nil)
		}
		alternatives.otherSensorValues[index] = append(alternatives.otherSensorValues[index], other)
		stored = append(stored, other)
	}

	var texts []string
	for _, candidate := range d.listDistinctUsableValues(rawValues) {
		texts = append(texts, candidate.FormatWithComparator())
	}
	if len(texts) > 1 || len(texts) == 1 && !value.IsUsable() {
		alternatives.extraJSONMembers = append(alternatives.extraJSONMembers, vitals.FormatJSONMember(value.Measure+vitals.CandidateValuesKeySuffix, strings.Join(texts, " ")))
	}
	return value
}

// completeLastReading sets Extra of the last reading in d.readings from extraJSON and alternatives,
// and then appends one reading for each additional sensor in alternatives.
func (d *decoder) completeLastReading(extraJSON string, alternatives alternativeValueSet) {
	last := &d.readings[len(d.readings)-1]
	last.Extra = extraJSON
	last.AppendExtraJSONMembers(alternatives.extraJSONMembers...)
	primary := *last
	for _, values := range alternatives.otherSensorValues {
		other := primary
		other.Values = values
		other.Extra = ""
		other.AppendExtraJSONMembers(vitals.AdditionalSensorJSONMember)
		d.allReadingValues = append(d.allReadingValues, values...)
		d.readings = append(d.readings, other)
	}
}
