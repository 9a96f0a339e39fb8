// Package watermark reports the writers' progress through the store queue.
//
// There are two reports, and a writer sends both through a WriterProgressReporter. Stored ticks,
// which are hub heartbeat times, are continuous and cheap, but each describes only the writer that
// sent it: see FollowStoredTicks. A flush is on demand, and covers every writer: see
// FlushStoreQueue.
package watermark

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"

	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/vitals"
)

var errSubscriptionLost = errors.New("the subscription was lost")

// A WriterProgressReporter broadcasts how far one writer's subscription has processed the store
// queue.
type WriterProgressReporter struct {
	eventBus       queue.EventBus
	subscriptionID string
	storesReceipts bool
}

// NewWriterProgressReporter returns the reporter for a new subscription to the store queue.
// storesReceipts is whether the writer stores the sequence number receipts with which lost readings
// are detected.
func NewWriterProgressReporter(events queue.EventBus, storesReceipts bool) WriterProgressReporter {
	return WriterProgressReporter{eventBus: events, subscriptionID: rand.Text(), storesReceipts: storesReceipts}
}

// ReportStoredTick broadcasts that every message received up to the hub heartbeat at tickTime is
// stored or parked. A tickTime of 0 is ignored.
func (r WriterProgressReporter) ReportStoredTick(ctx context.Context, tickTime vitals.Time) {
	if tickTime != 0 {
		_ = r.eventBus.Broadcast(ctx, topology.StoredTickTopic, []byte(tickTime.String())) // if this is lost, another tick follows within a second
	}
}

// ReplyToFlushMarker broadcasts a reply if message is a flush marker, and otherwise does nothing.
// Every earlier message of the subscription must already be stored or parked.
func (r WriterProgressReporter) ReplyToFlushMarker(ctx context.Context, message []byte) {
	var wrapper struct{ Mark flushMarker }
	if !bytes.HasPrefix(message, flushMarkerPrefix) || json.Unmarshal(message, &wrapper) != nil {
		return
	}
	wrapper.Mark.SubscriptionID = r.subscriptionID
	wrapper.Mark.WriterStoresReceipts = r.storesReceipts
	reply, _ := json.Marshal(wrapper.Mark)                               // cannot fail for strings and numbers
	_ = r.eventBus.Broadcast(ctx, topology.FlushMarkerReplyTopic, reply) // if this is lost, the next round sends another marker
}

// FollowStoredTicks calls onTick with each hub heartbeat time that a writer reports as stored,
// until ctx ends or the subscription is lost. The returned error is never nil. Times from different
// writers may be out of order.
func FollowStoredTicks(ctx context.Context, events queue.EventBus, onTick func(vitals.Time)) error {
	bodies, err := events.Listen(ctx, topology.StoredTickTopic)
	if err != nil {
		return err
	}
	for body := range bodies {
		var tick vitals.Time
		if tick.UnmarshalText(body) == nil {
			onTick(tick)
		}
	}
	return errSubscriptionLost
}
