// Package queueloss detects readings that the store queue confirmed and then
// dropped, as it does under a RabbitMQ policy with drop-head or a TTL.
//
// A bridge numbers its readings, and sends a message only once the previous one
// is confirmed. Each writer stores a receipt for the numbers in a batch before
// it acknowledges the batch. So a number that is below one already received, and
// that has no receipt after the queue has been flushed, was lost.
package queueloss

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// maxCachedBridges limits the number of bridges whose sent reading count a ReceiptRecorder
	// caches.
	maxCachedBridges = 10_000
	receiptsPerPage  = 100
)

// sequenceReceipt lists the reading sequence numbers in one stored batch. Receipts are inserted
// under random ids, so that writers never conflict, and are later merged into
// sequenceProgressCollection.
type sequenceReceipt struct {
	ID                    string                   `json:"id"`
	BridgeProgressEntries []bridgeSequenceProgress `json:"bridges"`
}

var receiptCollection = store.Collection[sequenceReceipt]{Name: "queue_receipts", GetID: func(r sequenceReceipt) string { return r.ID }}

// sequenceProgressCollection holds one record per bridge run. The records are never deleted: a
// parked message may be redelivered at any time, and without its record all earlier sequence
// numbers would seem to be missing.
var sequenceProgressCollection = store.Collection[bridgeSequenceProgress]{
	Name:  "queue_progress",
	GetID: func(p bridgeSequenceProgress) string { return p.BridgeID },
	GetIndexKeys: func(p bridgeSequenceProgress) []string {
		if p.countMissingSequenceNumbers(p.getSentReadingCount()) == 0 {
			return nil
		}
		return []string{store.BuildIndexKey(sequenceGapIndexKey)}
	},
}

const sequenceGapIndexKey = "incomplete"

// A ReceiptRecorder stores, for one writer, a receipt of the reading sequence numbers in each
// batch. It is not safe for concurrent use.
type ReceiptRecorder struct {
	db store.RecordStore
	// sentCountsByBridge holds the last sent reading count recorded for each bridge, so that the
	// heartbeats of an idle bridge cause no store write.
	sentCountsByBridge map[string]int64
}

// NewReceiptRecorder returns a ReceiptRecorder that writes sequence number receipts to db.
func NewReceiptRecorder(db store.RecordStore) *ReceiptRecorder {
	return &ReceiptRecorder{db: db, sentCountsByBridge: map[string]int64{}}
}

// RecordBatch stores a receipt of the reading sequence numbers in messages. It is idempotent.
func (r *ReceiptRecorder) RecordBatch(ctx context.Context, messages []envelope.Envelope) error {
	byBridge := map[string]bridgeSequenceProgress{}
	for i := range messages {
		message := &messages[i]
		isRedundant := len(message.Readings) == 0 && message.PreviouslySentReadingCount <= r.sentCountsByBridge[message.BridgeID]
		if !vitals.IsValidID(message.BridgeID) || message.PreviouslySentReadingCount < 0 || isRedundant {
			continue
		}
		received := byBridge[message.BridgeID]
		received.merge(bridgeSequenceProgress{
			BridgeID:         message.BridgeID,
			ReceivedRanges:   []sequenceRange{{message.PreviouslySentReadingCount, message.PreviouslySentReadingCount + int64(len(message.Readings))}},
			LastSentAtMillis: int64(estimateSendTime(message)),
		})
		byBridge[message.BridgeID] = received
	}
	if len(byBridge) == 0 {
		return nil
	}
	batchReceipt := sequenceReceipt{ID: rand.Text(), BridgeProgressEntries: slices.Collect(maps.Values(byBridge))}
	err := store.RunTransaction(ctx, r.db, func(tx *store.Tx) error {
		receiptCollection.Put(tx, batchReceipt)
		return nil
	})
	if err != nil {
		return fmt.Errorf("store a receipt: %w", err)
	}
	if len(r.sentCountsByBridge) > maxCachedBridges {
		clear(r.sentCountsByBridge)
	}
	for bridge, received := range byBridge {
		r.sentCountsByBridge[bridge] = received.getSentReadingCount()
	}
	return nil
}

// estimateSendTime returns the arrival time of the first reading or reject in message. A message
// with neither is never parked and so was sent recently; the result is then the current time.
func estimateSendTime(message *envelope.Envelope) vitals.Time {
	switch {
	case len(message.Readings) > 0:
		return message.Readings[0].ReceivedAt
	case len(message.Rejects) > 0:
		return message.Rejects[0].ReceivedAt
	}
	return vitals.Now()
}

// mergeReceiptsIntoProgress merges every receipt that was stored before the call into
// sequenceProgressCollection, and deletes the merged receipts. Several processes may call it
// concurrently.
func mergeReceiptsIntoProgress(ctx context.Context, db store.RecordStore) error {
	for after := ""; ; {
		page, err := receiptCollection.List(ctx, db, after, receiptsPerPage)
		if err != nil {
			return err
		}
		ids := make([]string, len(page.Items))
		for i := range page.Items {
			ids[i] = page.Items[i].ID
		}
		if err := store.RunTransaction(ctx, db, func(tx *store.Tx) error { return mergeReceiptsByID(ctx, tx, ids) }); err != nil {
			return fmt.Errorf("merge receipts: %w", err)
		}
		if page.NextCursor == "" {
			return nil
		}
		after = page.NextCursor
	}
}

func mergeReceiptsByID(ctx context.Context, tx *store.Tx, ids []string) error {
	page, err := receiptCollection.GetMany(ctx, tx, ids...)
	if err != nil {
		return err
	}
	byBridge := map[string]bridgeSequenceProgress{}
	for _, pending := range page {
		receiptCollection.Delete(tx, pending.ID)
		for _, received := range pending.BridgeProgressEntries {
			merged := byBridge[received.BridgeID]
			merged.merge(received)
			byBridge[received.BridgeID] = merged
		}
	}
	for bridge, merged := range byBridge {
		stored, err := sequenceProgressCollection.GetOrZero(ctx, tx, bridge)
		if err != nil {
			return err
		}
		stored.merge(merged)
		sequenceProgressCollection.Put(tx, stored)
	}
	return nil
}
