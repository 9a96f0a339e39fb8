package outbound

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// maxResultsParkedPerTransaction is the batch size of parkResultsMissingApplicationAck, which
// bounds the size of each store transaction.
const maxResultsParkedPerTransaction = 200

// An applicationAckMarker is a store record that exists once the receiver has sent an application
// acknowledgement after a commit accept (CA). Many receivers send only CA, and for those a missing
// application acknowledgement does not indicate a lost refusal.
type applicationAckMarker struct{}

const applicationAckMarkerID = "sends-application-acks"

var applicationAckMarkerCollection = store.Collection[applicationAckMarker]{Name: "hl7_receiver", GetID: func(applicationAckMarker) string { return applicationAckMarkerID }}

// parkResultsMissingApplicationAck parks each result that has a commit accept (CA) but no
// application acknowledgement, because a refusal may have been lost with the previous sender's
// connection. It covers results accepted since ackTimeout before lastLeaseRenewalAt, the previous
// sender's last renewal. It parks nothing unless an applicationAckMarker exists.
func (s *Sender) parkResultsMissingApplicationAck(ctx context.Context, lastLeaseRenewalAt vitals.Time) {
	query := store.NewTimeKeyRange(vitals.Span{From: lastLeaseRenewalAt.Add(-ackTimeout), To: vitals.Forever}, "committed")
	query.Limit = maxResultsParkedPerTransaction
	for hasMore := lastLeaseRenewalAt != 0; hasMore && ctx.Err() == nil; {
		_ = retry.Do(ctx, s.Log, "park results that have no application acknowledgement", func() error { // fails only when ctx ends
			return store.RunTransaction(ctx, s.DB, func(tx *store.Tx) error {
				hasMore = false
				if traits, err := applicationAckMarkerCollection.GetMany(ctx, tx, applicationAckMarkerID); len(traits) == 0 {
					return err
				}
				messages, err := store.Scan(ctx, tx, hl7log.MessageCollection, query)
				if err != nil {
					return err
				}
				hasMore = len(messages) == query.Limit
				for _, m := range messages {
					m.State = hl7log.StateParked
					m.StateReason = "the receiver answered CA, and Wardwire stopped before its application answered, so a refusal may be lost; " +
						"retry the message, or dismiss it if it is in the health record"
					if err := saveOutgoingMessage(ctx, tx, m); err != nil {
						return err
					}
				}
				return nil
			})
		})
	}
}

// isNegativeAck reports whether MSA-1 of m is an error or reject code: AE, AR, CE or CR.
func isNegativeAck(m er7.Message) bool {
	return slices.Contains([]string{"AE", "AR", "CE", "CR"}, m.FindSegment("MSA").Field(1).String())
}

// IsApplicationAck reports whether m gives the receiver's final outcome for a message: an
// application accept (AA) or any negative acknowledgement.
func IsApplicationAck(m er7.Message) bool {
	return isNegativeAck(m) || m.FindSegment("MSA").Field(1).String() == "AA"
}

// formatNegativeAckReason returns the code and error text in the MSA and ERR segments of ack, as
// the reason to store with the message.
func formatNegativeAckReason(ack er7.Message) string {
	msa := ack.FindSegment("MSA")
	detail := ack.FindSegment("ERR")
	return truncate.ToBytes(labels.JoinNonEmpty(": ", "the receiver answered "+labels.Sanitize(msa.Field(1).String()), msa.Field(3).String(),
		detail.Field(3).Component(2).String(), detail.Field(7).String(), detail.Field(8).String()), hl7.MaxStoredReasonBytes)
}

// RecordApplicationAck stores the outcome in ack for an outgoing result that the receiver had
// already accepted, and reports whether the result became parked. A commit accept (CA) says only
// that the receiver has stored a message; the application acknowledgement follows later, on the
// same connection or on one that the receiver opens.
func RecordApplicationAck(ctx context.Context, db store.RecordStore, ack er7.Message) (parked bool, err error) {
	control := labels.Sanitize(ack.FindSegment("MSA").Field(2).String())
	if control == "" {
		return false, nil
	}
	err = store.RunTransaction(ctx, db, func(tx *store.Tx) error {
		found, err := hl7log.MessageCollection.GetMany(ctx, tx, control)
		parked = false
		if len(found) == 0 || found[0].Direction != hl7log.DirectionOut {
			return err
		}
		m := found[0]
		isUnanswered := m.CommitAckAt != 0 && (m.State == hl7log.StateDone || m.State == hl7log.StateParked)
		switch {
		case isNegativeAck(ack) && (isUnanswered || m.State == hl7log.StateDone):
			parked = m.State == hl7log.StateDone
			m.State = hl7log.StateParked
			m.StateReason = formatNegativeAckReason(ack)
		case isUnanswered:
			m.State = hl7log.StateDone
			m.StateReason = ""
		default:
			return nil
		}
		traits, err := applicationAckMarkerCollection.GetMany(ctx, tx, applicationAckMarkerID)
		if err != nil {
			return err
		}
		if len(traits) == 0 && isUnanswered {
			applicationAckMarkerCollection.Put(tx, applicationAckMarker{})
		}
		m.CommitAckAt = 0
		return saveOutgoingMessage(ctx, tx, m)
	})
	return parked && err == nil, err
}
