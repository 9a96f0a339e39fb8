package adt

import (
	"context"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// An eventKind is the category of an ADT trigger event. It determines how checkOccurrenceOrder
// compares the event with the patient's earlier events.
type eventKind string

const (
	eventKindAdmission    eventKind = "admission" // may follow a discharge
	eventKindTransfer     eventKind = "transfer"  // vacates the old bed even if the new ward is ambiguous
	eventKindDischarge    eventKind = "discharge"
	eventKindCancellation eventKind = "cancellation" // displaces nobody
	eventKindUpdate       eventKind = "update"
)

// A ruleOption is a set of flags that enable the optional steps of an eventRule.
type ruleOption uint

const (
	optionIgnoreOtherVisit ruleOption = 1 << iota // ignore a message about an admitted patient's other visit
	optionParkIfBedDiffers                        // park the message if PV1-3 is not the patient's current bed
	optionUpdateDemographics
	optionUseOccurrenceTime    // otherwise the event takes effect when it was recorded
	optionBackdateBedDeparture // backdate leaving the old bed, if the patient is already in the new one
)

// An eventRule is one row of the decision table: the actions for one ADT trigger event.
type eventRule struct {
	kind    eventKind
	options ruleOption
	// actionIfNotAdmitted or actionIfAdmitted is called for the message's first patient, depending
	// on whether that patient is admitted. A nil action does nothing.
	actionIfNotAdmitted, actionIfAdmitted func(*movementEvaluation, context.Context, *messagePatientState) error
	// multiPatientAction, if set, is called instead of actionIfNotAdmitted and actionIfAdmitted,
	// and looks up the message's patients itself.
	multiPatientAction func(*movementEvaluation, context.Context) error
}

// rulesByTriggerEvent is the ADT decision table: it maps each supported trigger event code, such as
// A01, to its rule.
var rulesByTriggerEvent = map[string]eventRule{
	"A01": {eventKindAdmission, optionUpdateDemographics | optionUseOccurrenceTime, (*movementEvaluation).placeIfWardNamed, (*movementEvaluation).placeIfWardNamed, nil},
	"A02": {eventKindTransfer, optionIgnoreOtherVisit | optionUseOccurrenceTime | optionBackdateBedDeparture, (*movementEvaluation).placePatient, (*movementEvaluation).placePatient, nil},
	"A03": {eventKindDischarge, optionIgnoreOtherVisit | optionUseOccurrenceTime, (*movementEvaluation).recordAbsence, (*movementEvaluation).dischargePatient, nil},
	"A04": {eventKindUpdate, optionUpdateDemographics, nil, nil, nil},
	"A06": {eventKindTransfer, optionUpdateDemographics | optionUseOccurrenceTime, (*movementEvaluation).placeIfLocationIsNew, (*movementEvaluation).placeIfLocationIsNew, nil},
	"A07": {eventKindTransfer, optionUpdateDemographics | optionUseOccurrenceTime, (*movementEvaluation).placeIfBedNamed, (*movementEvaluation).placeIfLocationIsNew, nil},
	"A08": {eventKindUpdate, optionParkIfBedDiffers | optionUpdateDemographics, nil, nil, nil},
	"A11": {eventKindCancellation, optionIgnoreOtherVisit, (*movementEvaluation).reviewEndedStay, (*movementEvaluation).cancelAdmission, nil},
	"A12": {eventKindCancellation, optionIgnoreOtherVisit | optionUseOccurrenceTime, (*movementEvaluation).ignoreEvent, (*movementEvaluation).cancelTransfer, nil},
	"A13": {eventKindCancellation, optionIgnoreOtherVisit, (*movementEvaluation).resumeStay, (*movementEvaluation).resumeStay, nil},
	"A17": {eventKindTransfer, optionUseOccurrenceTime, nil, nil, (*movementEvaluation).swapBeds},
	"A34": {eventKindUpdate, 0, nil, nil, (*movementEvaluation).mergeRecords},
	"A40": {eventKindUpdate, 0, nil, nil, (*movementEvaluation).mergeRecords},
	"A47": {eventKindUpdate, 0, nil, nil, (*movementEvaluation).mergeRecords},
}

// IsSupportedEvent reports whether the ADT decision table has a rule for eventCode, such as A01.
func IsSupportedEvent(eventCode string) bool { return rulesByTriggerEvent[eventCode].kind != "" }

func (r eventRule) hasOption(o ruleOption) bool { return r.options&o != 0 }

// A Service applies ADT events (Movements) to the patients, beds and device links of one site.
type Service struct {
	Wards                 *ward.Service
	Cache                 *cache.Cache
	Census                *ward.Census      // the cached wards and admitted patients; backed by Cache
	AssigningAuthority    string            // issuer of record numbers; "" if the feed has only one
	WardIDsByHospitalName map[string]string // keyed by WARD or WARD@FACILITY
}

// A movementEvaluation holds the state of one attempt to apply a Movement.
type movementEvaluation struct {
	Service
	Movement
	*MessageOutcome
	eventRule
	wardTx  *ward.Transaction
	sortKey messageSortKey
}

// PrefetchRecords loads into tx, in one store round trip, the records that Apply nearly always
// reads for m, and the caller's record extraRef.
func (s Service) PrefetchRecords(ctx context.Context, tx *ward.Transaction, m Movement, extraRef store.RecordRef) error {
	mrn := m.FirstSubject.Identifier.MRN
	refs := []store.RecordRef{extraRef, mrnStateCollection.NewRecordRef(strings.ToUpper(mrn))}
	wardID, matchCount := s.matchWard(m.FirstSubject.Location)
	if matchCount != 1 { // the ward may be created later in the transaction
		return tx.PrefetchRecords(ctx, s.Census, mrn, "", refs...)
	}
	return tx.PrefetchRecords(ctx, s.Census, mrn, wardID, append(refs, wardFacilityCollection.NewRecordRef(wardID))...)
}

// LoadPatientIntoTransaction reads m's first patient into tx, if that patient is registered, so
// that tx.ListPatientIDs includes the patient's id.
func (s Service) LoadPatientIntoTransaction(ctx context.Context, tx *ward.Transaction, m Movement) {
	_, _ = (&movementEvaluation{Service: s, Movement: m, wardTx: tx}).findPatient(ctx, m.FirstSubject)
}

// Apply applies the ADT event m in tx, and records the message's state, notes and manual tasks in
// outcome. After an error, tx must not be committed.
func (s Service) Apply(ctx context.Context, tx *ward.Transaction, m Movement, outcome *MessageOutcome) error {
	e := &movementEvaluation{Service: s, Movement: m, MessageOutcome: outcome, eventRule: rulesByTriggerEvent[m.TriggerEventCode], wardTx: tx, sortKey: m.computeSortKey()}
	switch {
	case !IsSupportedEvent(m.TriggerEventCode):
		e.ignoreOrParkUnsupportedEvent(ctx)
		return nil
	case e.multiPatientAction != nil:
		return e.multiPatientAction(e, ctx)
	}
	subject, err := e.findAndVerifyPatient(ctx, m.FirstSubject)
	if err != nil || e.hasOption(optionIgnoreOtherVisit) && e.ignoreIfOtherVisit(subject) {
		return err
	}
	if e.hasOption(optionParkIfBedDiffers) {
		e.parkIfBedDiffers(subject)
	}
	if e.hasOption(optionUpdateDemographics) {
		err = e.upsertPatient(ctx, subject)
	}
	action := e.actionIfNotAdmitted
	if subject.isAdmitted() {
		action = e.actionIfAdmitted
	}
	if err != nil || action == nil {
		return err
	}
	return action(e, ctx, subject)
}
