// Package hl7log stores the HL7 messages that Wardwire exchanges with the hospital's systems, and
// the status of each feed. The hl7 role writes this log, and the API shows the log to the interface
// analyst.
package hl7log

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// MessageRetention is how long a finished message is kept, and therefore how long its duplicates
// are detected. A parked or waiting message is kept indefinitely.
const MessageRetention = 30 * 24 * time.Hour

// A State is the processing status of a message.
type State string

// These constants are the processing states of an HL7 message.
const (
	StateDone      State = "done"
	StateIgnored   State = "ignored"   // Wardwire does not handle this message type
	StateParked    State = "parked"    // awaiting the analyst's review
	StateDismissed State = "dismissed" // an analyst removed it from review
	StateWaiting   State = "waiting"   // queued in the outbox
)

// A Direction distinguishes the HL7 messages that Wardwire receives from those that it sends.
type Direction string

// DirectionIn marks a message that Wardwire received, and DirectionOut a message that Wardwire
// sends.
const (
	DirectionIn  Direction = "in"
	DirectionOut Direction = "out"
)

// A Summary holds the fields of an HL7 message that appear in the message list. A Summary may
// contain patient data.
type Summary struct {
	ID                 string      `json:"id"`
	ReceivedOrQueuedAt vitals.Time `json:"time" doc:"When it arrived, or was queued."`
	Direction          Direction   `json:"direction" enum:"in,out"`
	FeedName           string      `json:"feed"`
	MessageType        string      `json:"type" doc:"As ADT^A01."`
	ControlID          string      `json:"control_id" doc:"MSH-10."`
	State              State       `json:"state" enum:"done,ignored,parked,dismissed,waiting"`
	StateReason        string      `json:"reason,omitempty" doc:"Why it is parked or ignored, or what was unusual."`
	PatientIDs         []string    `json:"patients,omitempty"`
}

// A Message is one HL7 message and its processing outcome.
type Message struct {
	Summary
	DecodedText string `json:"text"` // the message as UTF-8; may be truncated

	RawBytes             []byte `json:"raw,omitempty"`         // the bytes received; kept while the message can be retried
	SenderCertCommonName string `json:"certificate,omitempty"` // common name in the sender's certificate

	NonRetryableReasons []string `json:"tasks,omitempty"` // reasons for parking that a retry cannot clear

	OutboxSequence      int64 `json:"turn,omitempty"`      // the message's position in the outbox
	HasWithdrawnResults bool  `json:"withdrawn,omitempty"` // a later message retracts some of this message's results

	// CommitAckAt is when the receiver sent a commit acknowledgement (MSA-1 "CA"). CommitAckAt is
	// reset to 0 once the application acknowledgement has arrived.
	CommitAckAt vitals.Time `json:"committed,omitzero"`
}

// MessageCollection is the store collection of messages, indexed by time, state and outbox
// sequence.
var MessageCollection = store.Collection[Message]{
	Name:  "hl7_messages",
	GetID: func(m Message) string { return m.ID },
	GetIndexKeys: func(m Message) []string {
		at := store.FormatTimeKeyPart(m.ReceivedOrQueuedAt)
		keys := []string{store.BuildIndexKey("time", at), store.BuildIndexKey("state", string(m.State), at)}
		if m.State == StateWaiting {
			keys = append(keys, store.BuildIndexKey("turn", fmt.Sprintf("%019d", m.OutboxSequence)))
		}
		if m.State == StateParked && m.Direction == DirectionOut {
			keys = append(keys, store.BuildIndexKey("refused", at))
		}
		if m.State == StateDone && m.CommitAckAt != 0 {
			keys = append(keys, store.BuildIndexKey("committed", store.FormatTimeKeyPart(m.CommitAckAt)))
		}
		return keys
	},
}

// SaveMessage writes m with tx, replacing any message with the same id.
func SaveMessage(ctx context.Context, tx *store.Tx, m Message) error {
	if m.State != StateParked {
		m.RawBytes = nil
		m.NonRetryableReasons = nil
	}
	return MessageCollection.Overwrite(ctx, tx, m)
}

// QueueEntryKind is the envelope.Entry kind of the store queue entries whose body is a Message.
const QueueEntryKind = "hl7"

// PublishToStoreQueue sends m to the store through the queue, so that m is durable even while the
// store is down. A stored message with the same id is not replaced.
func PublishToStoreQueue(ctx context.Context, queues queue.DurableQueues, m Message) error {
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return publisher.SendEntriesToStore(ctx, queues, envelope.Entry{Kind: QueueEntryKind, Body: body})
}

// NewQueueEntryHandler returns the function with which the writer role stores, in db, the messages
// that PublishToStoreQueue has queued.
func NewQueueEntryHandler(db store.RecordStore) func(context.Context, []json.RawMessage) error {
	return func(ctx context.Context, bodies []json.RawMessage) error {
		return store.RunTransaction(ctx, db, func(tx *store.Tx) error {
			for _, body := range bodies {
				m, err := MessageCollection.Decode(store.Record{Body: body})
				if err != nil {
					return fmt.Errorf("%w: %w", store.ErrUnstorable, err)
				}
				if existing, err := MessageCollection.GetMany(ctx, tx, m.ID); err != nil {
					return err
				} else if len(existing) == 0 {
					MessageCollection.Put(tx, m)
				}
			}
			return nil
		})
	}
}

// DeleteExpired deletes the finished messages and the inactive feeds that are older than cutoff.
// The returned counts are valid even if err is not nil.
func DeleteExpired(ctx context.Context, db store.RecordStore, cutoff vitals.Time) (messageCount, feedCount int, err error) {
	old := vitals.Span{To: cutoff}
	for _, state := range []State{StateDone, StateIgnored, StateDismissed} {
		count, err := MessageCollection.DeleteRange(ctx, db, store.NewTimeKeyRange(old, "state", string(state)))
		messageCount += count
		if err != nil {
			return messageCount, 0, err
		}
	}
	feedCount, err = feedCollection.DeleteRange(ctx, db, store.NewTimeKeyRange(old, "last"))
	return messageCount, feedCount, err
}
