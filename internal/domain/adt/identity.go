package adt

import (
	"cmp"
	"context"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/labels"
)

// A messagePatientState pairs what an ADT message states about one patient with that patient's
// stored record and feed state.
type messagePatientState struct {
	*ward.Patient          // nil if the patient is not registered
	messageData            MessagePatient
	mrn                    string // the record number in the message, which may be an alias
	feedState              mrnFeedState
	hasAssigningAuthority  bool // both this message and the earlier ones name the number's authority
	shouldConfirmDeparture bool // the patient was displaced from a bed, and this message sends them elsewhere without one
}

// findAndVerifyPatient looks up a patient by the record number in messageData, and returns an error
// if the stored record appears to describe a different person.
func (e *movementEvaluation) findAndVerifyPatient(ctx context.Context, messageData MessagePatient) (*messagePatientState, error) {
	subject, err := e.findPatient(ctx, messageData)
	if err != nil {
		return nil, err
	}
	return subject, e.checkSamePerson(subject)
}

func (e *movementEvaluation) findPatient(ctx context.Context, messageData MessagePatient) (subject *messagePatientState, err error) {
	id := messageData.Identifier
	if id.InvalidMRNErr != nil {
		return nil, id.InvalidMRNErr
	}
	subject = &messagePatientState{messageData: messageData, mrn: id.MRN}
	subject.feedState, err = loadMRNState(ctx, e.wardTx.Tx, id.MRN)
	if err != nil {
		return nil, err
	}
	if known := subject.feedState.AssigningAuthority; e.AssigningAuthority == "" && known != "" && id.Authority != "" && !strings.EqualFold(known, id.Authority) {
		return nil, apperr.Conflict.New("hl7_authority_changed",
			"record number {mrn:q} came before from {previous_authority:q}, and now from {authority:q}; set --hl7-authority to the one that Wardwire should use",
			id.MRN, known, id.Authority)
	}
	subject.hasAssigningAuthority = id.HasAuthority && subject.feedState.AssigningAuthority != ""
	subject.feedState.AssigningAuthority = cmp.Or(id.Authority, subject.feedState.AssigningAuthority)
	subject.feedState.IsTestOnly = e.IsTestMessage
	subject.Patient, err = e.wardTx.FindPatientByMRN(ctx, id.MRN)
	if subject.Patient == nil {
		return subject, err
	}
	if err := e.rejectTestMessageForRealPatient(ctx, subject.Patient); err != nil {
		return nil, err
	}
	// A patient with aliases has one feed state per record number. Order this message against the
	// newest move in any of those states.
	for _, mrn := range subject.ListMRNs() {
		other, err := loadMRNState(ctx, e.wardTx.Tx, mrn)
		if err != nil {
			return nil, err
		}
		if subject.feedState.LastMoveSortKey.isBefore(other.LastMoveSortKey) {
			subject.feedState.LastMoveSortKey = other.LastMoveSortKey
			subject.feedState.LastMoveTime = other.LastMoveTime
			subject.feedState.LastMoveVisitNumber = other.LastMoveVisitNumber
		}
	}
	return subject, nil
}

// upsertPatient registers subject if the patient is unknown. Otherwise it updates the stored
// demographics, unless a newer message has set them or the record number is an alias.
func (e *movementEvaluation) upsertPatient(ctx context.Context, subject *messagePatientState) (err error) {
	switch {
	case subject.Patient == nil:
		subject.Patient, err = e.wardTx.RegisterPatient(ctx, e.mergeDemographics(ward.Demographics{MRN: subject.mrn}, subject.messageData))
	case e.sortKey.isBefore(subject.feedState.DemographicsSortKey):
		e.AddNote(hl7log.StateDone, "a newer message has given the patient's details, which are kept")
		return nil
	case !strings.EqualFold(subject.MRN, subject.mrn):
		e.AddNote(hl7log.StateDone, "the record number is an alias, so the patient's details are kept")
		return nil
	default:
		err = e.wardTx.UpdateDemographics(ctx, subject.Patient, e.mergeDemographics(subject.Demographics, subject.messageData))
	}
	if err == nil {
		subject.feedState.DemographicsSortKey = e.sortKey
		subject.feedState.FamilyName = subject.FamilyName
		subject.feedState.FirstSendingFacility = cmp.Or(subject.feedState.FirstSendingFacility, e.SendingFacility)
		mrnStateCollection.Put(e.wardTx.Tx, subject.feedState)
	}
	return err
}

// mergeDemographics returns stored with its name and birth date replaced by those that messageData
// contains.
func (e *movementEvaluation) mergeDemographics(stored ward.Demographics, messageData MessagePatient) ward.Demographics {
	if messageData.HasName {
		stored.FamilyName = messageData.Demographics.FamilyName
		stored.GivenName = messageData.Demographics.GivenName
	}
	if messageData.HasBirthDate {
		stored.BirthDate = messageData.Demographics.BirthDate
	}
	if messageData.HasInvalidBirthDate {
		e.AddNote(hl7log.StateDone, "PID-7 is not a whole date in the past, so it is left out")
	}
	return stored
}

// compareDemographics compares the name and the birth date of a and b, skipping any that is missing
// from either. anyMatch is true if at least one is equal, and anyConflict if at least one differs.
func compareDemographics(a, b ward.Demographics) (anyMatch, anyConflict bool) {
	nameConflict := labels.AreBothSetAndDifferent(a.FamilyName, b.FamilyName) || labels.AreBothSetAndDifferent(a.GivenName, b.GivenName)
	nameMatch := a.FamilyName != "" && b.FamilyName != "" && !nameConflict
	birthDateMatch := a.BirthDate != "" && a.BirthDate == b.BirthDate
	return nameMatch || birthDateMatch, nameConflict || labels.AreBothSetAndDifferent(a.BirthDate, b.BirthDate)
}

// checkSamePerson returns a Conflict error if the message's demographics conflict with subject's
// stored ones and no field matches, which suggests a mistyped record number. Naming an unidentified
// patient also conflicts, so a message is accepted if it comes from the facility that issued the
// number, or names the patient's bed.
func (e *movementEvaluation) checkSamePerson(subject *messagePatientState) error {
	if err := e.checkIssuingFacility(subject); err != nil || subject.Patient == nil {
		return err
	}
	anyMatch, anyConflict := compareDemographics(subject.messageData.Demographics, subject.Demographics)
	isIssuer := subject.feedState.DemographicsSortKey != (messageSortKey{}) && (subject.hasAssigningAuthority || strings.EqualFold(subject.feedState.FirstSendingFacility, e.SendingFacility))
	switch {
	case anyMatch || !anyConflict:
	case isIssuer && (strings.EqualFold(subject.MRN, subject.mrn) || strings.EqualFold(subject.messageData.Demographics.FamilyName, subject.feedState.FamilyName)):
	case e.matchesCurrentBed(subject):
	default:
		return apperr.Conflict.New("hl7_identity_mismatch", "record number {mrn:q} leads to patient {patient}, who has another name and birth date; correct that record, then retry", subject.mrn, subject.ID)
	}
	return nil
}

// checkIssuingFacility returns a Conflict error if subject's record number has no assigning
// authority and was first sent by another facility, unless the demographics or the bed show that it
// is the same person.
func (e *movementEvaluation) checkIssuingFacility(subject *messagePatientState) error {
	if subject.Patient == nil || subject.hasAssigningAuthority || !labels.AreBothSetAndDifferent(subject.feedState.FirstSendingFacility, e.SendingFacility) {
		return nil
	}
	if anyMatch, anyConflict := compareDemographics(subject.messageData.Demographics, subject.Demographics); !anyConflict && (anyMatch || e.matchesCurrentBed(subject)) {
		return nil
	}
	return apperr.Conflict.New("hl7_facility_identity_mismatch", "record number {mrn:q} is patient {patient} at facility {facility:q}, and facility {message_facility:q} does not give the same name and birth date; "+
		"have each send its assigning authority in PID-3, or correct that record and retry", subject.mrn, subject.ID, subject.feedState.FirstSendingFacility, e.SendingFacility)
}

// matchesCurrentBed reports whether the message's location (PV1-3) or prior location (PV1-6) is
// subject's current bed.
func (e *movementEvaluation) matchesCurrentBed(subject *messagePatientState) bool {
	return e.matchesBed(subject.messageData.Location, subject.CurrentLocation()) || e.matchesBed(subject.messageData.PriorLocation, subject.CurrentLocation())
}

// rejectTestMessageForRealPatient returns a Conflict error if the message is marked as a test and
// patient p was not registered by a test message.
func (e *movementEvaluation) rejectTestMessageForRealPatient(ctx context.Context, p *ward.Patient) error {
	if !e.IsTestMessage {
		return nil
	}
	state, err := loadMRNState(ctx, e.wardTx.Tx, p.MRN)
	if err == nil && !state.IsTestOnly {
		return apperr.Conflict.New("hl7_test_changes_patient", "MSH-11 marks the message as a test, and it would change patient {patient}, who is real", p.ID)
	}
	return err
}

func (s *messagePatientState) isAdmitted() bool { return s.Patient != nil && s.OpenStay() != nil }

// findLastStay returns the patient's most recent stay. isValid is false if the patient has no stay,
// or if that stay is void.
func (s *messagePatientState) findLastStay() (last ward.Stay, isValid bool) {
	if s.Patient == nil || len(s.Stays) == 0 {
		return last, false
	}
	last = s.Stays[len(s.Stays)-1]
	return last, !last.IsCancelled
}
