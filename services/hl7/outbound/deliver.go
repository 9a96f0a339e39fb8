package outbound

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// rejectionRetryDelay is the wait before a rejected message is resent, so that retries do not fill
// the receiver's log.
const rejectionRetryDelay = 5 * time.Second

// runDeliveryLoop sends the messages in the outbox, one at a time, until ctx ends.
func (s *Sender) runDeliveryLoop(ctx context.Context) {
	connection := s.newReceiverConnection()
	defer connection.close()
	for ctx.Err() == nil {
		_ = retry.Do(ctx, s.Log, "send results", func() error { // fails only when ctx ends
			m, found, err := hl7log.PeekOldestOutboxMessage(ctx, s.DB)
			if found {
				return s.sendResult(ctx, connection, m)
			}
			if err == nil {
				select {
				case <-s.outboxQueuedSignal:
				case late := <-connection.acks:
					if late.err != nil {
						connection.close()
					}
					s.recordLateAck(ctx, late.ack)
				case <-time.After(time.Second): // polls for retries that the API has queued
				case <-ctx.Done():
				}
			}
			return err
		})
	}
}

// sendResult sends m, and records the acknowledgement. An error ack parks m. A reject ack (AR or
// CR) indicates a problem in the receiver, so m and the messages behind it stay queued.
func (s *Sender) sendResult(ctx context.Context, connection *mllpConnection, m hl7log.Message) error {
	ack, err := connection.sendMessage(ctx, m)
	if err != nil {
		connection.close()
		s.lastSendFailureText.Store("no answer from the receiver: " + err.Error())
		return err
	}
	code := ack.FindSegment("MSA").Field(1).String()
	state, reason, problem := hl7log.StateDone, "", ""
	if code != "AA" && code != "CA" {
		state, reason = hl7log.StateParked, formatNegativeAckReason(ack)
	}
	if code == "AR" || code == "CR" {
		state, problem = hl7log.StateWaiting, "the receiver rejects the oldest waiting message; see its reason"
	}
	s.lastSendFailureText.Store(problem)
	var committed vitals.Time
	if code == "CA" {
		committed = vitals.Now()
	}

	if err := retry.Do(ctx, s.Log, "record the receiver's answer", func() error { return s.saveDeliveryState(ctx, m.ID, state, reason, committed) }); err != nil {
		return err
	}
	if state == hl7log.StateWaiting {
		return cmp.Or(retry.Sleep(ctx, rejectionRetryDelay), fmt.Errorf("the receiver answered %s", code))
	}
	s.lastAckTime.Store(int64(vitals.Now()))
	s.answeredResultCounter.WithLabelValues(string(state)).Inc()
	return nil
}

// recordLateAck stores ack if it is the application acknowledgement of a result that the receiver
// accepted earlier. It retries until it succeeds or ctx ends.
func (s *Sender) recordLateAck(ctx context.Context, ack er7.Message) {
	if !IsApplicationAck(ack) {
		return
	}
	_ = retry.Do(ctx, s.Log, "record the receiver's later answer", func() error { // fails only when ctx ends
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hl7.FeedStatusSaveInterval)
		defer cancel()
		parked, err := RecordApplicationAck(ctx, s.DB, ack)
		if parked {
			s.answeredResultCounter.WithLabelValues(string(hl7log.StateParked)).Inc()
		}
		return err
	})
}

// saveDeliveryState stores state, reason and commitAckAt in the outgoing message messageID. It
// ignores the cancellation of ctx, so that a shutdown does not cause an accepted message to be
// resent.
func (s *Sender) saveDeliveryState(ctx context.Context, messageID string, state hl7log.State, reason string, commitAckAt vitals.Time) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hl7.FeedStatusSaveInterval)
	defer cancel()
	return store.RunTransaction(ctx, s.DB, func(tx *store.Tx) error {
		stored, err := hl7log.MessageCollection.GetMany(ctx, tx, messageID) // it may have been dismissed, or deleted
		if len(stored) == 0 || stored[0].State != hl7log.StateWaiting && state != hl7log.StateDone {
			return err
		}
		m := stored[0]
		m.State = state
		m.StateReason = reason
		m.CommitAckAt = commitAckAt
		return saveOutgoingMessage(ctx, tx, m)
	})
}
