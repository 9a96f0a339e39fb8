package adt

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

var errStayEnded = apperr.Conflict.New("hl7_stay_ended", "the message is about a stay that has ended; check the board, then dismiss it")

// A messageSortKey orders ADT messages: by the time at which the sender recorded the event, then by
// the time at which the message first arrived.
type messageSortKey struct {
	RecordedAt vitals.Time `json:"recorded"`
	ReceivedAt vitals.Time `json:"received"`
}

func (o messageSortKey) isBefore(other messageSortKey) bool {
	return cmp.Or(cmp.Compare(o.RecordedAt, other.RecordedAt), cmp.Compare(o.ReceivedAt, other.ReceivedAt)) < 0
}

// An mrnFeedState records the newest ADT data received for one record number, so that an older
// message cannot undo a newer one.
//
// Events are also compared with the effective times in the patient's stays. Stays alone are not
// enough: this record also exists for numbers with no patient and for events that changed no stay,
// and it holds the sender's timestamps. Only this package reads it.
type mrnFeedState struct {
	UppercaseMRN         string         `json:"id"`
	AssigningAuthority   string         `json:"authority,omitempty"`
	FirstSendingFacility string         `json:"facility,omitempty"` // the first facility that sent the patient's demographics
	LastMoveSortKey      messageSortKey `json:"moved,omitzero"`
	LastMoveTime         vitals.Time    `json:"happened,omitzero"` // when the last move occurred, if stated
	LastMoveVisitNumber  string         `json:"visit,omitempty"`   // the visit number of the last move
	DemographicsSortKey  messageSortKey `json:"described,omitzero"`
	FamilyName           string         `json:"family_name,omitempty"` // as in the last demographics update
	IsTestOnly           bool           `json:"test,omitempty"`        // only test messages have used the number
}

var mrnStateCollection = store.Collection[mrnFeedState]{Name: "hl7_numbers", GetID: func(n mrnFeedState) string { return n.UppercaseMRN }}

// loadMRNState reads the stored feed state of the record number mrn. It returns an empty state if
// no ADT message has used mrn.
func loadMRNState(ctx context.Context, from store.RecordGetter, mrn string) (mrnFeedState, error) {
	id := strings.ToUpper(mrn)
	state, err := mrnStateCollection.GetOrZero(ctx, from, id)
	state.UppercaseMRN = id
	return state, err
}

// GetAssigningAuthority returns the assigning authority that an ADT feed last sent with the record
// number mrn, or "" if there is none.
func GetAssigningAuthority(ctx context.Context, from store.RecordGetter, mrn string) (string, error) {
	state, err := loadMRNState(ctx, from, mrn)
	return state.AssigningAuthority, err
}

func (m Movement) computeSortKey() messageSortKey {
	for _, t := range m.RecordedTimes {
		if t.Year() >= 1970 && vitals.FromTime(t) <= m.ReceivedAt.Add(vitals.MaxDeviceClockLead) {
			return messageSortKey{vitals.FromTime(t), m.ReceivedAt}
		}
	}
	return messageSortKey{m.ReceivedAt, m.ReceivedAt}
}

// getOccurredTime returns the time at which the message says that the event occurred, or 0 if that
// time is missing or in the future. It returns 0 for a cancellation, whose timestamp may be that of
// the cancelled event.
func (e *movementEvaluation) getOccurredTime() vitals.Time {
	if len(e.StatedTimes) == 0 || e.StatedTimes[0].Year() < 1970 || e.kind == eventKindCancellation {
		return 0
	}
	if t := vitals.FromTime(e.StatedTimes[0]); t <= e.ReceivedAt.Add(eventTimeTolerance) {
		return t
	}
	return 0
}

// occurredBefore reports whether the event's stated time is more than eventTimeTolerance before t.
func (e *movementEvaluation) occurredBefore(t vitals.Time) bool {
	return e.getOccurredTime() != 0 && e.getOccurredTime().Add(eventTimeTolerance) < t
}

// isRetryOfLastMove reports whether the message being applied is a retry of the message that last
// moved subject.
func (e *movementEvaluation) isRetryOfLastMove(subject *messagePatientState) bool {
	return e.IsRetry && subject.feedState.LastMoveSortKey == e.sortKey
}

// isSupersededRetry reports whether the message being applied is a retry, and patient p has been
// moved since the message first arrived.
func (e *movementEvaluation) isSupersededRetry(p *ward.Patient) bool {
	return e.IsRetry && p.LastMovementTime() > e.ReceivedAt
}

// recordAsNewestMove stores the message in subject's feed state as the patient's newest move. It
// returns an error if the message is out of date.
func (e *movementEvaluation) recordAsNewestMove(subject *messagePatientState) error {
	if e.sortKey.isBefore(subject.feedState.LastMoveSortKey) {
		return errMoveSuperseded
	}
	if err := e.checkOccurrenceOrder(subject); err != nil {
		return err
	}
	subject.feedState.LastMoveSortKey = e.sortKey
	subject.feedState.LastMoveTime = e.getOccurredTime()
	subject.feedState.LastMoveVisitNumber = subject.messageData.VisitNumber
	mrnStateCollection.Put(e.wardTx.Tx, subject.feedState)
	return nil
}

// checkOccurrenceOrder returns an error if the event occurred before subject's recorded moves, even
// though its message is the newest. Applying the event would put the patient in a bed that they
// have left.
func (e *movementEvaluation) checkOccurrenceOrder(subject *messagePatientState) error {
	visit := subject.messageData.VisitNumber
	last, _ := subject.findLastStay()
	if len(last.Moves) > 0 {
		admittedAt := last.Moves[0].ArrivedAt
		// A stay that was closed by a record merge overlaps the last stay, and its visit is still
		// in progress, so it does not count as an earlier stay.
		earlier := func(stay ward.Stay) bool {
			return stay.VisitNumber == visit && !stay.IsCancelled && stay.DischargedAt <= admittedAt
		}
		isOtherVisit := labels.AreBothSetAndDifferent(visit, last.VisitNumber)
		switch {
		case isOtherVisit && slices.ContainsFunc(subject.Stays, earlier), (isOtherVisit || len(subject.Stays) > 1 && e.kind == eventKindDischarge) && !last.IsCancelled && e.occurredBefore(admittedAt):
			return errStayEnded
		case isOtherVisit: // one visit may begin a little before the last has ended
			return nil
		}
	}
	ended := last.DischargedAt != 0
	switch {
	case e.kind == eventKindDischarge || e.kind == eventKindCancellation:
		return nil
	case ended && e.kind != eventKindAdmission:
		return errStayEnded
	case ended && !last.IsCancelled && (e.occurredBefore(last.DischargedAt) || e.getOccurredTime() == 0 && visit != "" && visit == last.VisitNumber):
		return errStayEnded
	case e.occurredBefore(subject.feedState.LastMoveTime) && !labels.AreBothSetAndDifferent(visit, subject.feedState.LastMoveVisitNumber):
		return errMoveSuperseded
	}
	return nil
}

// eventTimeTolerance is how far out of order an event's time may be and still be accepted. Many
// systems give times to the minute.
const eventTimeTolerance = time.Minute

// resolveEffectiveTime returns the time at which the event takes effect: the first of StatedTimes,
// or else of RecordedTimes, that is consistent with the earlier moves of the moving and displaced
// patients. If none is, it returns the message's arrival time, which reassigns no past reading.
func (e *movementEvaluation) resolveEffectiveTime(moving []*ward.Patient, displaced ...*ward.Patient) (vitals.Time, error) {
	if slices.ContainsFunc(slices.Concat(moving, displaced), e.isSupersededRetry) {
		return 0, errMoveSuperseded
	}
	earliest := vitals.Time(1)
	for _, p := range moving {
		earliest = max(earliest, p.MinNextEventTime())
	}
	for _, p := range displaced {
		earliest = max(earliest, p.LastMovementTime())
	}
	if at, ok := e.findFirstValidTime(e.StatedTimes, earliest); ok && e.hasOption(optionUseOccurrenceTime) {
		return at, nil
	}
	for _, p := range moving {
		if e.hasOption(optionUseOccurrenceTime) && p.OpenStay() != nil && e.occurredBefore(earliest) {
			e.ParkForReview("it is dated before the last move, so it took effect later; "+
				"if patient %s did leave at %s, correct their links, then dismiss this message", p.ID, e.getOccurredTime())
		}
	}
	if at, ok := e.findFirstValidTime(e.RecordedTimes, earliest); ok {
		return at, nil
	}
	e.AddNote(hl7log.StateDone, "its times are missing, in the future or before the last move, so it took effect as it arrived")
	return max(earliest, e.ReceivedAt), nil
}

// findFirstValidTime returns the first of times that is between earliest and the message's arrival,
// within eventTimeTolerance.
func (e *movementEvaluation) findFirstValidTime(times []time.Time, earliest vitals.Time) (vitals.Time, bool) {
	received := e.ReceivedAt
	for _, t := range times {
		if !t.IsZero() && earliest.Add(-eventTimeTolerance) <= vitals.FromTime(t) && vitals.FromTime(t) <= received.Add(eventTimeTolerance) {
			at := min(vitals.FromTime(t), received)
			if at < earliest { // assume that it occurred after earliest, within its stated minute
				at = max(earliest, min(at.Add(eventTimeTolerance), received))
			}
			return at, true
		}
	}
	return 0, false
}
