package hl7log

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// RetryMessageRPC is the RPC method that makes an hl7 process reprocess a parked message. The
// request is the message's id, and the call returns once the new outcome is stored.
var RetryMessageRPC = rpc.Method[string, struct{}]{Name: "hl7.retry", Timeout: 15 * time.Second}

// senderStatusTimeout is the age of the outgoing feed's last status report at which ListFeeds
// reports that no process is sending results. The timeout is many times the report interval.
const senderStatusTimeout = 30 * time.Second

// A MessageService lists HL7 feeds and messages for the analyst, and retries or dismisses messages.
type MessageService struct {
	db        store.RecordStore
	rpcCaller rpc.Caller
}

// NewMessageService returns a MessageService that reads messages from db, and asks an hl7 process
// for retries through rpcCaller.
func NewMessageService(db store.RecordStore, rpcCaller rpc.Caller) *MessageService {
	return &MessageService{db: db, rpcCaller: rpcCaller}
}

// ListFeeds returns a page of up to limit feeds. cursor is "" or the Next of the previous page.
func (d *MessageService) ListFeeds(ctx context.Context, cursor string, limit int) (store.Page[Feed], error) {
	page, err := feedCollection.List(ctx, d.db, cursor, limit)
	for i, f := range page.Items {
		if f.Direction == DirectionOut && vitals.Now().Sub(f.StatusSavedAt) > senderStatusTimeout {
			page.Items[i].DeliveryErrorMessage = "no hl7 process is sending results"
		}
	}
	return page, err
}

// ListMessages returns a page of the messages in state, newest first; an empty state selects all
// messages. cursor is "" or the Next of the previous page. A page may be shorter than limit.
func (d *MessageService) ListMessages(ctx context.Context, state State, cursor string, limit int) (store.Page[Message], error) {
	r := store.NewKeyRange("time")
	if state != "" {
		r = store.NewKeyRange("state", string(state))
	}
	r.Reverse = true
	r.AfterCursor = cursor
	r.Limit = min(limit, 200) // capped at 200, since one message can exceed a megabyte
	return MessageCollection.ScanPage(ctx, d.db, r)
}

// GetMessage returns the HL7 message with the given id, or a NotFound error.
func (d *MessageService) GetMessage(ctx context.Context, id string) (Message, error) {
	return getMessage(ctx, d.db, id)
}

func getMessage(ctx context.Context, getter store.RecordGetter, id string) (Message, error) {
	m, err := MessageCollection.Get(ctx, getter, id)
	if errors.Is(err, store.ErrNotFound) {
		err = apperr.NotFound.New("hl7_message_not_found", "there is no message {id:q}", id)
	}
	return m, err
}

// RetryMessage retries the parked message with the given id, and returns the updated message. An
// incoming message is reprocessed, and an outgoing message is put back in the outbox.
func (d *MessageService) RetryMessage(ctx context.Context, id string) (Message, error) {
	m, err := d.updateMessage(ctx, id, func(tx *store.Tx, m Message) error {
		switch {
		case m.State != StateParked:
			return apperr.Conflict.New("hl7_message_not_parked", "the message is {state}, not parked", m.State)
		case m.HasWithdrawnResults:
			return apperr.Conflict.New("hl7_results_superseded", "a link or record number has been corrected since, so what still stands of these results goes in a new message; dismiss this one")
		case m.Direction == DirectionOut && len(m.NonRetryableReasons) > 0:
			return apperr.Conflict.New("hl7_nothing_to_send", "there is nothing to send: {reason}", m.NonRetryableReasons[0])
		case m.Direction == DirectionOut:
			return EnqueueMessage(ctx, tx, m)
		case m.RawBytes == nil:
			return apperr.Conflict.New("hl7_message_truncated", "the message was not kept whole; have it sent again, and dismiss this one")
		}
		return nil
	})
	if err != nil || m.Direction == DirectionOut {
		return m, err
	}
	switch _, err := RetryMessageRPC.Call(ctx, d.rpcCaller, id); {
	case errors.Is(err, queue.ErrNoWorker):
		return m, apperr.Conflict.New("hl7_listener_not_running", "no process is running with --mllp; start one, then retry")
	case err != nil:
		return m, fmt.Errorf("retry a message: %w", err)
	}
	return d.GetMessage(ctx, id)
}

// DismissMessage sets the message with the given id to StateDismissed, and returns the updated
// message. The message must be parked, or waiting in the outbox.
func (d *MessageService) DismissMessage(ctx context.Context, id string) (Message, error) {
	return d.updateMessage(ctx, id, func(tx *store.Tx, m Message) error {
		if m.State != StateParked && m.State != StateWaiting {
			return apperr.Conflict.New("hl7_message_not_dismissible", "the message is {state}, not parked or waiting", m.State)
		}
		m.State = StateDismissed
		return SaveMessage(ctx, tx, m)
	})
}

func (d *MessageService) updateMessage(ctx context.Context, id string, update func(*store.Tx, Message) error) (m Message, err error) {
	err = store.RunTransaction(ctx, d.db, func(tx *store.Tx) error {
		if m, err = getMessage(ctx, tx, id); err != nil {
			return err
		}
		if err := update(tx, m); err != nil {
			return err
		}
		m, err = getMessage(ctx, tx, id)
		return err
	})
	return m, err
}
