package outbound

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

const sendingApplication = "WARDWIRE"

// A sentResultRecord holds the values of one outgoing ORU that have not been retracted, so that no
// value is sent twice and any value can be retracted.
type sentResultRecord struct {
	ControlID string        `json:"id"` // also the message's order number
	DeviceID  string        `json:"device"`
	PatientID string        `json:"patient"`
	Values    []resultValue `json:"values"`

	// Demographics and AssigningAuthority are the patient identity that the sent message carried,
	// which a retraction repeats if the record number was wrong.
	Demographics       ward.Demographics `json:"chart"`
	AssigningAuthority string            `json:"authority,omitempty"`
}

type resultValue struct {
	Measure         string      `json:"measure"`
	NumericValue    float64     `json:"number"`
	MeasuredAt      vitals.Time `json:"time"`
	AttributionTime vitals.Time `json:"placed"`
}

// UnmarshalJSON decodes a stored resultValue. Release 1.0 stored an arterial pressure under the cuff's
// name, with a flag.
func (v *resultValue) UnmarshalJSON(data []byte) error {
	type plainValue resultValue // has no UnmarshalJSON method
	stored := struct {
		*plainValue
		IsArterial bool `json:"arterial"`
	}{plainValue: (*plainValue)(v)}
	err := json.Unmarshal(data, &stored)
	if stored.IsArterial {
		v.Measure = vitals.GetArterialMeasure(v.Measure)
	}
	return err
}

// formatContainmentPath returns OBX-4 for d, whose third number tells a further channel from the first.
func formatContainmentPath(d *vitals.MeasureDefinition) er7.EscapedText {
	channel := d.Channel
	if channel == 1 {
		channel = 0
	}
	return er7.EscapedText(fmt.Sprintf("1.0.%d.%d", channel, d.MDCCode))
}

var sentResultCollection = store.Collection[sentResultRecord]{
	Name:  "hl7_reports",
	GetID: func(r sentResultRecord) string { return r.ControlID },
	GetIndexKeys: func(r sentResultRecord) []string {
		keys := []string{store.BuildIndexKey("time", store.FormatTimeKeyPart(r.getLatestMeasurementTime()))}
		for _, v := range r.Values {
			keys = append(keys, store.BuildIndexKey("device", r.DeviceID, store.FormatTimeKeyPart(v.AttributionTime)))
		}
		return keys
	},
}

func (r sentResultRecord) getLatestMeasurementTime() vitals.Time {
	return slices.MaxFunc(r.Values, func(a, b resultValue) int { return cmp.Compare(a.MeasuredAt, b.MeasuredAt) }).MeasuredAt
}

// A patientWithAuthority is a patient together with the assigning authority of their record number,
// as PID-3 needs both.
type patientWithAuthority struct {
	ward.Patient
	assigningAuthority string
}

// buildORU encodes r's values for patient p as an IHE PCD-01 message with controlID. If controlID
// differs from r.ControlID, the message retracts those values.
func (s *Sender) buildORU(catalog *vitals.Catalog, r sentResultRecord, p patientWithAuthority, controlID string, now vitals.Time) string {
	formatTime := func(t vitals.Time) er7.EscapedText { return er7.FormatTime(t.ToTime().In(s.TimeZone)) }
	orderStatus, status := er7.EscapedText("R"), er7.EscapedText("R") // not validated by a person
	if controlID != r.ControlID {
		orderStatus, status = "C", "W" // "post original as wrong, e.g. transmitted for wrong patient"
	}
	receiver, facility, _ := strings.Cut(s.ReceiverAppAndFacility, "@")
	stay, place := findStayAt(p.Patient, r.getLatestMeasurementTime())
	wardName, hospital, _ := strings.Cut(cmp.Or(s.FindWardName(place.WardID), place.WardID), "@")
	order, equipment := er7.JoinComponents(r.ControlID, sendingApplication), er7.JoinComponents(r.DeviceID)
	if observations.IsManualDevice(r.DeviceID) {
		equipment = ""
	}

	segments := []string{er7.FormatSegment("MSH", er7.FieldsByNumber{
		3: sendingApplication, 5: er7.JoinComponents(receiver), 6: er7.JoinComponents(facility), 7: formatTime(now),
		9: "ORU^R01^ORU_R01", 10: er7.EscapedText(controlID), 11: "P", 12: "2.6", 15: "NE", 16: "AL", 18: "UNICODE UTF-8",
		21: "IHE_PCD_001^IHE PCD^1.3.6.1.4.1.19376.1.6.1.1.1^ISO",
	}), er7.FormatSegment("PID", er7.FieldsByNumber{
		1: "1", 3: er7.JoinComponents(p.MRN, "", "", p.assigningAuthority, "MR"),
		5: er7.JoinComponents(p.FamilyName, p.GivenName, "", "", "", "", "L"), 7: er7.EscapedText(strings.ReplaceAll(p.BirthDate, "-", "")),
	}), er7.FormatSegment("PV1", er7.FieldsByNumber{
		1: "1", 2: "I", 3: er7.JoinComponents(wardName, "", place.Bed, hospital), 19: er7.JoinComponents(stay.VisitNumber),
	}), er7.FormatSegment("OBR", er7.FieldsByNumber{
		1: "1", 2: order, 3: order, 4: "182777000^monitoring of patient^SCT", 7: formatTime(r.getLatestMeasurementTime()), 25: orderStatus,
	})}
	for i, v := range r.Values {
		d := catalog.FindOrDefault(v.Measure)
		segments = append(segments, er7.FormatSegment("OBX", er7.FieldsByNumber{
			1: er7.EscapedText(strconv.Itoa(i + 1)), 2: "NM", 3: hl7.FormatObservationID(d, catalog),
			4: formatContainmentPath(d), 5: er7.EscapedText(strconv.FormatFloat(v.NumericValue, 'f', -1, 64)),
			6: hl7.FormatUnit(d), 11: status, 14: formatTime(v.MeasuredAt), 18: equipment,
		}))
	}
	return strings.Join(segments, "")
}

// findStayAt returns p's stay and location at t, or zero values.
func findStayAt(p ward.Patient, t vitals.Time) (ward.Stay, ward.Location) {
	for _, stay := range slices.Backward(p.Stays) {
		for _, m := range slices.Backward(stay.Moves) {
			if m.ArrivedAt <= t && t < cmp.Or(stay.DischargedAt, vitals.Forever) {
				return stay, m.Location
			}
		}
	}
	return ward.Stay{}, ward.Location{}
}
