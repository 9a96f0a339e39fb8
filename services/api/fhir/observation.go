package fhir

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/vitals"
)

// An Observation is a FHIR Observation resource. It holds either one measure of one reading, or
// that reading's blood pressure panel.
type Observation struct {
	ResourceHeader
	Meta     *resourceMeta      `json:"meta,omitempty"`
	Status   string             `json:"status"`
	Category []*codeableConcept `json:"category"`
	codedValue
	Subject     reference    `json:"subject"`
	EffectiveAt vitals.Time  `json:"effectiveDateTime"`
	IssuedAt    vitals.Time  `json:"issued"`
	Device      *reference   `json:"device,omitempty"`
	Note        []annotation `json:"note,omitempty"`
	Component   []codedValue `json:"component,omitempty"`

	lastNGroupCode string
}

type resourceMeta struct {
	ProfileURLs []string `json:"profile"`
}

type annotation struct {
	Text string `json:"text"`
}

type codedValue struct {
	Code             codeableConcept  `json:"code"`
	Value            *quantity        `json:"valueQuantity,omitempty"`
	DataAbsentReason *codeableConcept `json:"dataAbsentReason,omitempty"`
}

type quantity struct {
	Value      float64 `json:"value"`
	Unit       string  `json:"unit,omitempty"`
	UnitSystem string  `json:"system,omitempty"`
	UnitCode   string  `json:"code,omitempty"`
}

// buildObservation returns the Observation of kind k in r, and reports false if r has no such
// value.
func (k *observationKind) buildObservation(patientID string, r vitals.Reading) (Observation, bool) {
	if !slices.ContainsFunc(r.Values, func(v vitals.Value) bool { return k.hasMeasure(v.Measure) }) {
		return Observation{}, false
	}
	o := Observation{
		ResourceHeader: ResourceHeader{"Observation", buildObservationID(patientID, r, k)}, Status: "final", Category: []*codeableConcept{k.category},
		codedValue: codedValue{Code: k.code}, Subject: reference{"Patient/" + patientID}, EffectiveAt: r.Time, IssuedAt: r.ReceivedAt,
		lastNGroupCode: k.lastNGroupCode,
	}
	if observations.IsManualDevice(r.Device) {
		o.Note = []annotation{{"Taken by hand."}}
	} else {
		o.Device = &reference{"Device/" + EncodeDeviceID(r.Device)}
	}
	if k.profileURL != "" {
		o.Meta = &resourceMeta{[]string{k.profileURL}}
	}
	if r.IsHubTimestamped {
		o.Note = []annotation{{"The device gave no time. This is when the reading arrived."}}
	}
	if k.isAmended(r) {
		o.Note = append(o.Note, annotation{"The sender has amended an earlier result."})
	}
	if k.components == nil {
		o.codedValue = k.buildCodedValue(r)
	}
	for i, p := range k.components {
		// The profile requires the systolic and diastolic components, even if their values are
		// absent.
		if _, given := r.FindValue(p.measure); given || i < 2 {
			o.Component = append(o.Component, p.buildCodedValue(r))
		}
	}
	return o, true
}

// isAmended reports whether the sender has corrected or withdrawn any of r's values of this kind.
func (k *observationKind) isAmended(r vitals.Reading) bool {
	return slices.ContainsFunc(r.ListSupersededValues(), func(v vitals.Value) bool { return k.hasMeasure(v.Measure) })
}

func (p measureCoding) buildCodedValue(r vitals.Reading) codedValue {
	v, given := r.FindValue(p.measure)
	switch {
	case v.IsDoubtful:
		return codedValue{Code: p.code, DataAbsentReason: newTerminologyConcept("data-absent-reason", "error")}
	case v.IsNull || !given:
		return codedValue{Code: p.code, DataAbsentReason: newTerminologyConcept("data-absent-reason", "unknown")}
	}
	value := quantity{Value: v.Number, Unit: p.unit}
	if p.unitSystem != "" {
		value.UnitSystem = p.unitSystem
		value.UnitCode = p.unit
	}
	return codedValue{Code: p.code, Value: &value}
}

// buildObservationID derives an id from r's device, time and values, so that the id is stable
// across resends and merges. It includes patientID, so that after a link is corrected the old id
// finds nothing instead of another patient's value.
func buildObservationID(patientID string, r vitals.Reading, k *observationKind) string {
	if r.BeforeAmendment != nil && !k.isAmended(r) {
		r = *r.BeforeAmendment // amending another measure does not change this id
	}
	identity := fmt.Appendf(nil, "%s %s", r.Device, k.measure)
	for _, v := range r.Values {
		identity = fmt.Appendf(identity, " %s %b %t %t", v.Measure, v.Number, v.IsNull, v.IsDoubtful)
	}
	return fmt.Sprintf("%s.%s.%.8x", patientID, strconv.FormatInt(int64(r.Time), 36), sha256.Sum256(identity))
}

// ParseObservationID returns the patient id and the time in an Observation's id.
func ParseObservationID(id string) (patientID string, readingTime vitals.Time, ok bool) {
	parts := strings.Split(id, ".")
	if len(parts) != 3 {
		return "", 0, false
	}
	millis, err := strconv.ParseInt(parts[1], 36, 64)
	return parts[0], vitals.Time(millis), err == nil && vitals.AllTime.Contains(vitals.Time(millis))
}
