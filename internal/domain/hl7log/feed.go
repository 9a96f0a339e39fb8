package hl7log

import (
	"cmp"
	"context"

	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Feed holds the address and message counts of one HL7 peer: a hospital system that sends
// messages to Wardwire, or the one system that receives Wardwire's results.
type Feed struct {
	Name          string      `json:"name"`
	Direction     Direction   `json:"direction" enum:"in,out"`
	PeerAddress   string      `json:"address"`
	LastMessageAt vitals.Time `json:"last,omitzero" doc:"When a message last arrived, or was answered."`
	MessageCount  int64       `json:"messages" doc:"How many have arrived, or have left the outbox."`
	UTCOffset     string      `json:"offset,omitempty" doc:"From UTC, of the times that it sends with none. Known once one has matched the host's time."`

	DeliveryErrorMessage string      `json:"problem,omitempty" doc:"Why results are not going out."`
	UnsentResultCount    int64       `json:"waiting,omitempty" doc:"How many results have yet to go."`
	OldestUnsentQueuedAt vitals.Time `json:"oldest,omitzero" doc:"When the first of those was queued."`
	ParkedResultCount    int         `json:"parked,omitempty" doc:"How many results the receiver has refused that are still parked, up to 100."`
	StatusSavedAt        vitals.Time `json:"checked,omitzero" doc:"When an hl7 process last reported on it."`
}

// ID returns the feed's record id. There is only one outgoing feed, so its id does not depend on
// its name.
func (f Feed) ID() string {
	if f.Direction == DirectionOut {
		return string(DirectionOut)
	}
	return string(DirectionIn) + "/" + f.Name
}

var feedCollection = store.Collection[Feed]{
	Name:  "hl7_feeds",
	GetID: Feed.ID,
	GetIndexKeys: func(f Feed) []string {
		return []string{store.BuildIndexKey("last", store.FormatTimeKeyPart(f.StatusSavedAt))}
	},
}

// NewFeedTable registers a table of feeds with the cache c, which must not be running yet.
func NewFeedTable(c *cache.Cache) *cache.Table[Feed] {
	return cache.NewTable(c, feedCollection, cache.TableOptions[Feed]{})
}

// SaveFeedStatus stores the feed status f in transaction tx. For an incoming feed, f.MessageCount
// is added to the stored count; for the outgoing feed, f.MessageCount replaces the stored count.
func SaveFeedStatus(ctx context.Context, tx *store.Tx, f Feed) error {
	old, err := feedCollection.GetOrZero(ctx, tx, f.ID())
	f.LastMessageAt = max(f.LastMessageAt, old.LastMessageAt)
	f.UTCOffset = cmp.Or(f.UTCOffset, old.UTCOffset)
	if f.Direction == DirectionIn {
		f.MessageCount += old.MessageCount
	}
	f.StatusSavedAt = vitals.Now()
	feedCollection.Put(tx, f)
	return err
}

// An outboxSequenceCounter is the store record that assigns sequence numbers to outgoing messages.
type outboxSequenceCounter struct {
	LastSequence int64 `json:"turns"` // the last outbox sequence number assigned
}

const outboxCounterRecordID = "out"

var outboxCounterCollection = store.Collection[outboxSequenceCounter]{Name: "hl7_outbox", GetID: func(outboxSequenceCounter) string { return outboxCounterRecordID }}

// GetLastOutboxSequence returns the sequence number of the newest outgoing message. A transaction
// that calls GetLastOutboxSequence and then EnqueueMessage commits only if no other transaction has
// enqueued a message in between.
func GetLastOutboxSequence(ctx context.Context, getter store.RecordGetter) (int64, error) {
	counter, err := outboxCounterCollection.GetOrZero(ctx, getter, outboxCounterRecordID)
	return counter.LastSequence, err
}

// EnqueueMessage stores m as a waiting outgoing message, with the next sequence number.
func EnqueueMessage(ctx context.Context, tx *store.Tx, m Message) error {
	lastSequence, err := GetLastOutboxSequence(ctx, tx)
	m.OutboxSequence = lastSequence + 1
	m.State = StateWaiting
	m.StateReason = ""
	outboxCounterCollection.Put(tx, outboxSequenceCounter{LastSequence: m.OutboxSequence})
	MessageCollection.Put(tx, m)
	return err
}

// PeekOldestOutboxMessage returns the oldest message in the outbox without removing it. ok is false
// if the outbox is empty.
func PeekOldestOutboxMessage(ctx context.Context, db store.RecordStore) (m Message, ok bool, err error) {
	r := store.NewKeyRange("turn")
	r.Limit = 1
	page, err := MessageCollection.Scan(ctx, db, r)
	if len(page.Items) == 0 {
		return Message{}, false, err
	}
	return page.Items[0], true, nil
}

// CountParkedOutgoingMessages returns how many outgoing messages are parked, up to 100.
func CountParkedOutgoingMessages(ctx context.Context, db store.RecordStore) (int, error) {
	r := store.NewKeyRange("refused")
	r.Limit = 100
	page, err := MessageCollection.Scan(ctx, db, r)
	return len(page.Items), err
}
