package vitals

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

const (
	// AdditionalSensorsFieldName is the message field in which the HL7 listener passes the values
	// of a measure's additional sensors to the bridge. The field is an array of objects, each of
	// which holds exactly one measure.
	AdditionalSensorsFieldName = "wardwire_other_sensors"

	// AdditionalSensorJSONMember is the first member of Extra in a reading that was built from
	// AdditionalSensorsFieldName. The primary reading with the same time lists that reading's
	// values as candidates.
	AdditionalSensorJSONMember = `"wardwire_sensor":"other"`

	// CandidateValuesKeySuffix is appended to a measure name to form the key in Reading.Extra that
	// lists every possible value and bound sent for the measure at one time, in the canonical unit,
	// such as "spo2.candidates":"97 78 <70".
	CandidateValuesKeySuffix = ".candidates"
)

// IsFromAdditionalSensor reports whether r holds an additional sensor's values, which the primary
// reading with the same time already lists as candidates. It returns false for an amended reading,
// which may hold the only copy of a corrected value.
func (r Reading) IsFromAdditionalSensor() bool {
	return r.BeforeAmendment == nil && strings.HasPrefix(r.Extra, "{"+AdditionalSensorJSONMember)
}

// HasCandidateValues reports whether r.Extra may list alternative values for any measure. It is a
// fast substring check that can give a false positive.
func (r Reading) HasCandidateValues() bool {
	return strings.Contains(r.Extra, CandidateValuesKeySuffix)
}

// HasCandidatesFor reports whether r.Extra lists the alternative values that were sent for measure
// at the same time.
func (r Reading) HasCandidatesFor(measure string) bool {
	return r.HasCandidateValues() && strings.Contains(r.Extra, `"`+measure+CandidateValuesKeySuffix+`":`)
}

// SetCandidateValues records in r.Extra that candidates are all the values sent for measure at r's
// time. The new list takes precedence over any earlier list for measure.
func (r *Reading) SetCandidateValues(measure string, candidates []Bound) {
	var texts []string
	for _, candidate := range candidates {
		texts = append(texts, candidate.FormatWithComparator())
	}
	r.AppendExtraJSONMembers(FormatJSONMember(measure+CandidateValuesKeySuffix, strings.Join(texts, " ")))
}

// ListCandidateValues returns all the values that were sent for measure at r's time, or nil if
// r.Extra lists none. An exact value has an empty Comparator. A value that the sender has since
// corrected or withdrawn is omitted.
func (r Reading) ListCandidateValues(measure string) (candidates []Bound) {
	if !r.HasCandidatesFor(measure) {
		return nil
	}
	for text := range strings.FieldsSeq(r.getExtraText(measure + CandidateValuesKeySuffix)) {
		if candidate, ok := parseOffScaleOrExactValue(measure, text); ok {
			candidates = append(candidates, candidate)
		}
	}
	return slices.DeleteFunc(candidates, func(b Bound) bool {
		return b.Comparator == "" && slices.Contains(r.ListSupersededValues(), Value{Measure: measure, Number: b.Number})
	})
}

// FormatWithComparator returns b as it is written in Extra, such as "<30".
func (b Bound) FormatWithComparator() string {
	return string(b.Comparator) + strconv.FormatFloat(b.Number, 'f', -1, 64)
}

// FormatJSONMember returns the JSON object member "key":"value". It does no escaping, so key and
// value must need none.
func FormatJSONMember(key, value string) string { return `"` + key + `":"` + value + `"` }

// AppendExtraJSONMembers appends members, each an encoded "key":value pair, to the JSON object in
// r.Extra.
func (r *Reading) AppendExtraJSONMembers(members ...string) {
	if len(members) == 0 {
		return
	}
	prefix := "{"
	if len(r.Extra) > len("{}") {
		prefix = strings.TrimSuffix(r.Extra, "}") + ","
	}
	r.Extra = prefix + strings.Join(members, ",") + "}"
}

// getExtraText returns the string that r.Extra holds under key, or "".
func (r Reading) getExtraText(key string) string {
	var fields map[string]any
	_ = json.Unmarshal([]byte(r.Extra), &fields) // a field that cannot be decoded holds no text
	text, _ := fields[key].(string)
	return text
}
