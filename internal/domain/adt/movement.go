// Package adt decides what a reported admission, discharge, transfer or merge does to patients,
// beds and links. It applies a Movement by the decision table in rules.go, which
// docs/integration.md repeats, using the ward.Transaction operations that the API also uses.
package adt

import (
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Movement is one ADT event, such as an admission, transfer, discharge or merge, reported by the
// hospital's patient administration system.
type Movement struct {
	TriggerEventCode string // the trigger event's code, such as A01
	BodyEventCode    string // the event code in EVN-1; never applied
	SendingFacility  string // the sending facility, from MSH-4
	IsTestMessage    bool
	IsRetry          bool // the message was parked, and is being processed again

	FirstSubject MessagePatient   // the first patient
	Subjects     []MessagePatient // every patient, for a swap or a merge

	// StatedTimes are the message's timestamps for when the event occurred, and RecordedTimes those
	// for when the sender recorded the event. Each slice is in order of preference, and holds the
	// zero time for an unreadable timestamp.
	StatedTimes, RecordedTimes []time.Time
	ReceivedAt                 vitals.Time // when the message first arrived
}

// A MessagePatient holds the identifiers, demographics, locations and visit that an ADT message
// gives for one patient.
type MessagePatient struct {
	Identifier      PatientIdentifier
	PriorIdentifier PatientIdentifier // the number that a merge turns into an alias

	// Demographics holds the message's patient details. Its name replaces the stored name only if
	// HasName is true, and its birth date only if HasBirthDate is true.
	Demographics                               ward.Demographics
	HasName, HasBirthDate, HasInvalidBirthDate bool

	Location, PriorLocation, TemporaryLocation HospitalLocation

	VisitNumber   string
	IsInpatient   bool // also true if the patient class is unspecified
	HasVisitEnded bool
}

// A PatientIdentifier is a medical record number (MRN) and the authority that assigned it.
type PatientIdentifier struct {
	MRN, Authority string
	HasAuthority   bool  // the message itself names the authority
	InvalidMRNErr  error // why the message has no usable record number
}

// A HospitalLocation is a ward, room, bed and facility as an ADT message spells them, before they
// are mapped to Wardwire's ward ids and bed labels.
type HospitalLocation struct{ Ward, Room, Bed, Facility string }

// A MessageOutcome is the result of applying a Movement: the state of its HL7 message, with notes
// and manual tasks for the integration analyst.
type MessageOutcome struct {
	State       hl7log.State
	Notes       []string
	ManualTasks []string
}

// AddNote appends a formatted note for the integration analyst, and sets o.State to state unless
// the message is already Parked. It does not roll back the changes that the event has made.
func (o *MessageOutcome) AddNote(state hl7log.State, format string, args ...any) {
	if o.State != hl7log.StateParked {
		o.State = state
	}
	o.Notes = append(o.Notes, fmt.Sprintf(format, args...))
}

// ParkForReview parks the message until a user dismisses it, and records the formatted text as a
// manual task. The task persists across retries, because a retry would find the event already
// applied and report nothing.
func (o *MessageOutcome) ParkForReview(format string, args ...any) {
	if task := fmt.Sprintf(format, args...); !slices.Contains(o.ManualTasks, task) {
		o.ManualTasks = append(o.ManualTasks, task)
		o.AddNote(hl7log.StateParked, "%s", task)
	}
}
