package inbound

import (
	"context"
	"errors"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/adt"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// processADT applies and audits the ADT message a. It commits the message's log record in the same
// transaction as the patient movement, so that a duplicate is detected exactly when the movement
// was applied.
func (l *Listener) processADT(ctx context.Context, a *inboundMessage) error {
	err := l.commitADT(ctx, a, nil)
	if _, isAppError := errors.AsType[*apperr.Error](err); isAppError || errors.Is(err, store.ErrUnstorable) {
		err = l.commitADT(ctx, a, err)
	}
	if err != nil || len(a.PatientIDs) == 0 {
		return err
	}
	outcome := audit.OutcomeDone
	if a.State == hl7log.StateParked {
		outcome = audit.OutcomeFailed
	}
	// A duplicate message is audited too, because the first attempt may have stopped between its
	// commit and its audit event.
	return l.AuditRecorder.Record(ctx, audit.Event{
		Actor: "feed:" + a.FeedName, ClientAddress: a.senderPeer.ipAddress, Action: "hl7-adt", Outcome: outcome,
		PatientIDs: a.PatientIDs, TargetResource: a.ID, Detail: a.MessageType,
	})
}

// commitADT applies the movement in ADT message a and saves the outcome in one transaction, unless
// the message has already been processed. Resending a parked message retries it. If parkErr is not
// nil, commitADT parks the message with that reason instead of applying it. It then publishes the
// message's new vital signs.
func (l *Listener) commitADT(ctx context.Context, a *inboundMessage, parkErr error) error {
	service := adt.Service{Wards: l.wards, Cache: l.Cache, Census: l.Census, AssigningAuthority: l.AssigningAuthority, WardIDsByHospitalName: l.WardIDsByName}
	newRows := l.listUnseenADTVitalSigns(a)
	err := l.wards.Update(ctx, func(c *ward.Transaction) error {
		movement := l.TranslateADT(a.parsed, a.ReceivedOrQueuedAt)
		if err := service.PrefetchRecords(ctx, c, movement, hl7log.MessageCollection.NewRecordRef(a.ID)); err != nil {
			return err
		}
		earlier, err := hl7log.MessageCollection.GetMany(ctx, c.Tx, a.ID)
		if err != nil {
			return err
		}
		outcome := &adt.MessageOutcome{State: hl7log.StateDone}
		if len(earlier) > 0 {
			a.Summary = earlier[0].Summary
			if a.State != hl7log.StateParked {
				return nil
			}
			for _, task := range earlier[0].NonRetryableReasons {
				outcome.ParkForReview("%s", task)
			}
			movement = l.TranslateADT(a.parsed, a.ReceivedOrQueuedAt) // a.Time is now that of the first arrival
			movement.IsRetry = true
		}
		switch isSupported := adt.IsSupportedEvent(movement.TriggerEventCode); {
		case parkErr != nil:
			outcome.AddNote(hl7log.StateParked, "%v", parkErr)
			service.LoadPatientIntoTransaction(ctx, c, movement)
		case isSupported && a.parkReasonErr != nil:
			return a.parkReasonErr
		default:
			if err := service.Apply(ctx, c, movement, outcome); err != nil {
				return err
			}
			if isSupported && outcome.State != hl7log.StateIgnored {
				parkIfNameOrTimeUnreadable(a.parsed, outcome)
			}
			noteUnstoredOBXRows(a.parsed, len(newRows) > 0, outcome)
		}
		a.PatientIDs = c.ListLoadedPatientIDs()
		a.NonRetryableReasons = outcome.ManualTasks
		a.setOutcome(outcome.State, outcome.Notes...)
		return hl7log.SaveMessage(ctx, c.Tx, a.Message)
	})
	if err != nil {
		return err
	}
	return l.publishADTVitalSignsForAlerts(ctx, a, newRows)
}

// parkIfNameOrTimeUnreadable sets outcome to parked if ADT message m has an undecodable patient
// name or an unreadable event time. The event is applied anyway, because skipping it would leave
// the patient linked to their old bed.
func parkIfNameOrTimeUnreadable(m er7.Message, outcome *adt.MessageOutcome) {
	if slices.ContainsFunc(m, func(s er7.Segment) bool { return s.Name() == "PID" && labels.HasUndecodedBytes(s.Field(5).FullText()) }) {
		outcome.AddNote(hl7log.StateParked, "the name in PID-5 is not valid UTF-8, and was applied with \uFFFD for each unreadable letter; %s", adt.EncodingErrorAdvice)
	}
	for _, text := range slices.Concat(hl7.ListEventTimes(m)) {
		if text = labels.Sanitize(text); text != "" && !er7.IsTimestamp(text) {
			outcome.ParkForReview("the time %q cannot be read, so the event was applied without it; check the patient's links, then dismiss this message", text)
		}
	}
}
