package hl7

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/adt"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// TranslateADT converts the ADT message m to a Movement. receivedAt is when m first arrived.
func (s Site) TranslateADT(m er7.Message, receivedAt vitals.Time) adt.Movement {
	clock := m.NewTimestampParser(s.TimeZone, receivedAt.ToTime())
	parseTimes := func(texts []string) (times []time.Time) {
		for _, text := range texts {
			t, ok := clock.ParseTime(text)
			if !ok {
				t = time.Time{}
			}
			times = append(times, t)
		}
		return times
	}
	recorded, stated := ListEventTimes(m)
	facility := m.Header().Field(4) // a name, or else a universal id
	movement := adt.Movement{
		TriggerEventCode: getTriggerEvent(m), BodyEventCode: m.FindSegment("EVN").Field(1).String(),
		SendingFacility: labels.Sanitize(cmp.Or(facility.String(), facility.Component(2).String())), IsTestMessage: IsTestMessage(m),
		FirstSubject: s.parseADTSubject(m), StatedTimes: parseTimes(stated), RecordedTimes: parseTimes(recorded), ReceivedAt: receivedAt,
	}
	for _, group := range m.SplitSegmentGroups("PID") {
		movement.Subjects = append(movement.Subjects, s.parseADTSubject(group))
	}
	return movement
}

func getTriggerEvent(m er7.Message) string { return m.Header().Field(9).Component(2).String() }

// ListEventTimes returns the unparsed timestamps of ADT message m: when its event was recorded
// (EVN-2, MSH-7), and when the event occurred (EVN-6, and PV1-45 for a discharge). Each list is in
// order of preference.
func ListEventTimes(m er7.Message) (recordedTimes, occurredTimes []string) {
	evn := m.FindSegment("EVN")
	occurredTimes = []string{evn.Field(6).String()}
	if getTriggerEvent(m) == "A03" {
		occurredTimes = append(occurredTimes, m.FindSegment("PV1").Field(45).String())
	}
	return []string{evn.Field(2).String(), m.Header().Field(7).String()}, slices.DeleteFunc(occurredTimes, func(text string) bool { return text == "" })
}

// IsTestMessage reports whether MSH-11 marks m as training or debugging.
func IsTestMessage(m er7.Message) bool {
	use := m.Header().Field(11).String()
	return use == "T" || use == "D"
}

// inpatientClasses are the values of PV1-2 that mean inpatient or unspecified. In HL7 table 0004, B
// is obstetrics, N is not applicable and U is unknown.
var inpatientClasses = []string{"I", "IP", "INPATIENT", "B", "N", "U", ""}

// parseADTSubject returns the patient identity, locations and visit in the first PID, PV1 and MRG
// segments of group.
func (s Site) parseADTSubject(group er7.Message) adt.MessagePatient {
	pid := group.FindSegment("PID")
	pv1 := group.FindSegment("PV1")
	name := pid.Field(5)
	for other := range name.Repetitions() {
		if other.Component(7).String() == "L" { // the legal name
			name = other
			break
		}
	}
	subject := adt.MessagePatient{
		Identifier: s.SelectPatientIdentifier(pid.Field(3)), PriorIdentifier: s.SelectPatientIdentifier(group.FindSegment("MRG").Field(1)),
		Demographics: ward.Demographics{FamilyName: labels.Sanitize(name.String()), GivenName: labels.Sanitize(name.Component(2).String())},
		HasName:      name.Raw() != "", HasBirthDate: pid.Field(7).IsExplicitNull(),
		Location: ParseLocation(pv1.Field(3)), PriorLocation: ParseLocation(pv1.Field(6)), TemporaryLocation: ParseLocation(pv1.Field(11)),
		VisitNumber: labels.Sanitize(pv1.Field(19).String()), HasVisitEnded: pv1.Field(45).String() != "",
		IsInpatient: slices.Contains(inpatientClasses, strings.ToUpper(pv1.Field(2).String())),
	}
	if born := pid.Field(7).String(); born != "" && !subject.HasBirthDate {
		day, err := time.Parse("20060102", truncate.ToBytes(born, 8))
		subject.HasInvalidBirthDate = err != nil || !day.Before(time.Now().AddDate(0, 0, 1))
		if !subject.HasInvalidBirthDate {
			subject.HasBirthDate = true
			subject.Demographics.BirthDate = day.Format(time.DateOnly)
		}
	}
	return subject
}

// ParseLocation returns the ward, room, bed and facility in locationField, a person location (PL)
// field such as PV1-3.
func ParseLocation(locationField er7.FieldValue) adt.HospitalLocation {
	getPart := func(n int) string { return labels.Sanitize(locationField.Component(n).String()) }
	return adt.HospitalLocation{Ward: getPart(1), Room: getPart(2), Bed: getPart(3), Facility: getPart(4)}
}
