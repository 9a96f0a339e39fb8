package queueloss

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// SettingsCollectionName names the store collection whose one record enables the detection of lost
// readings. A restore must leave the collection empty, since a backup's sequence number receipts
// are older than the queue.
const SettingsCollectionName = "queue_loss_settings"

const (
	settingsRecordID = "site"
	// detectionEnableDelay is how long every writer must have stored receipts before
	// detection is enabled on a site that has run without them.
	detectionEnableDelay = 5 * time.Minute
)

type lossDetectionSettings struct {
	IsEnabled bool `json:"enabled"`
	// EnabledAt is when loss detection was enabled, or 0 if the site has always had loss detection.
	// Missing sequence numbers are not counted for a bridge that has sent nothing since EnabledAt.
	EnabledAt vitals.Time `json:"since,omitzero"`
}

var detectionSettingsCollection = store.Collection[lossDetectionSettings]{Name: SettingsCollectionName, GetID: func(lossDetectionSettings) string { return settingsRecordID }}

// InitializeSettings creates the loss detection settings in db if there are none. Detection starts
// enabled only on a new site, because an existing site may have readings that were stored with no
// receipt. Every process must call InitializeSettings before writing any other record.
func InitializeSettings(ctx context.Context, db store.RecordStore) error {
	return store.RunTransaction(ctx, db, func(tx *store.Tx) error {
		if _, err := detectionSettingsCollection.Get(ctx, tx, settingsRecordID); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		collections, err := db.ListCollections(ctx)
		detectionSettingsCollection.Put(tx, lossDetectionSettings{IsEnabled: len(collections) == 0})
		return err
	})
}

// A FlushStoreQueueFunc returns once every message that was in the store queue has been stored or
// dropped. allRecording reports whether every writer stores sequence number receipts.
type FlushStoreQueueFunc func(context.Context) (allRecording bool, err error)

// A Detector counts lost readings: the sequence numbers for which no writer stored a receipt.
// Several detectors can share one store, and each lost reading is counted by only one of them. A
// Detector is not safe for concurrent use.
type Detector struct {
	db              store.RecordStore
	flushStoreQueue FlushStoreQueueFunc

	// lastSentCountsByBridge holds, for each bridge with missing sequence numbers, how many
	// readings the bridge had sent at the last check. Missing numbers above that count are usually
	// in a batch that another writer is storing, and do not justify a queue flush.
	lastSentCountsByBridge       map[string]int64
	allWritersStoreReceiptsSince time.Time
}

// NewDetector returns a Detector for the receipts in db.
func NewDetector(db store.RecordStore, flushStoreQueue FlushStoreQueueFunc) *Detector {
	return &Detector{db: db, flushStoreQueue: flushStoreQueue}
}

// CheckForLoss returns the number of readings newly found to be lost, even with an error. A missing
// sequence number is counted by the second call that finds it.
func (d *Detector) CheckForLoss(ctx context.Context) (lostCount int64, err error) {
	current, err := detectionSettingsCollection.Get(ctx, d.db, settingsRecordID)
	if err != nil {
		return 0, err
	}
	if !current.IsEnabled {
		return 0, d.enableDetectionAfterDelay(ctx)
	}
	incomplete, err := d.listBridgesWithSequenceGaps(ctx)
	if err != nil {
		return 0, err
	}
	limits := map[string]int64{}
	var missingCount int64
	for _, bridge := range incomplete {
		if count := bridge.countMissingSequenceNumbers(d.lastSentCountsByBridge[bridge.BridgeID]); count > 0 {
			limits[bridge.BridgeID] = bridge.getSentReadingCount()
			missingCount += count
		}
	}
	d.lastSentCountsByBridge = getSentCountsByBridge(incomplete)
	if missingCount == 0 {
		return 0, nil
	}
	if _, err := d.flushStoreQueue(ctx); err != nil {
		return 0, fmt.Errorf("%d acknowledged readings have not been stored, and may be lost: %w", missingCount, err)
	}
	return d.countAndCloseSequenceGaps(ctx, limits, current.EnabledAt)
}

func getSentCountsByBridge(bridges []bridgeSequenceProgress) map[string]int64 {
	sentCounts := map[string]int64{}
	for _, bridge := range bridges {
		sentCounts[bridge.BridgeID] = bridge.getSentReadingCount()
	}
	return sentCounts
}

func (d *Detector) listBridgesWithSequenceGaps(ctx context.Context) ([]bridgeSequenceProgress, error) {
	if err := mergeReceiptsIntoProgress(ctx, d.db); err != nil {
		return nil, err
	}
	page, err := sequenceProgressCollection.Scan(ctx, d.db, store.NewKeyRange(sequenceGapIndexKey))
	return page.Items, err
}

// countAndCloseSequenceGaps marks each bridge's sequence numbers below its entry in
// sequenceLimitsByBridge as received. lostCount is how many of those numbers were missing, for the
// bridges that sent a message at or after activeSince.
func (d *Detector) countAndCloseSequenceGaps(ctx context.Context, sequenceLimitsByBridge map[string]int64, activeSince vitals.Time) (lostCount int64, err error) {
	if err := mergeReceiptsIntoProgress(ctx, d.db); err != nil {
		return 0, err
	}
	for bridge, limit := range sequenceLimitsByBridge {
		var missingCount int64
		err := store.RunTransaction(ctx, d.db, func(tx *store.Tx) error {
			stored, err := sequenceProgressCollection.Get(ctx, tx, bridge)
			if err != nil {
				return err
			}
			missingCount = 0
			if stored.LastSentAtMillis >= int64(activeSince) {
				missingCount = stored.countMissingSequenceNumbers(limit)
			}
			stored.merge(bridgeSequenceProgress{BridgeID: bridge, ReceivedRanges: []sequenceRange{{0, limit}}})
			sequenceProgressCollection.Put(tx, stored)
			return nil
		})
		if err != nil {
			return lostCount, err
		}
		lostCount += missingCount
	}
	return lostCount, nil
}

// enableDetectionAfterDelay enables detection once every writer has stored receipts for
// detectionEnableDelay. The sequence numbers missing by then are marked as received, and are not
// counted as lost.
func (d *Detector) enableDetectionAfterDelay(ctx context.Context) error {
	allRecording, flushErr := d.flushStoreQueue(ctx)
	incomplete, listErr := d.listBridgesWithSequenceGaps(ctx)
	if err := errors.Join(flushErr, listErr); err != nil {
		return err
	}
	if !allRecording {
		d.allWritersStoreReceiptsSince = time.Time{}
		return nil
	}
	if d.allWritersStoreReceiptsSince.IsZero() {
		d.allWritersStoreReceiptsSince = time.Now()
	}
	if time.Since(d.allWritersStoreReceiptsSince) < detectionEnableDelay {
		return nil
	}
	if _, err := d.countAndCloseSequenceGaps(ctx, getSentCountsByBridge(incomplete), 0); err != nil {
		return err
	}
	return store.RunTransaction(ctx, d.db, func(tx *store.Tx) error {
		_, err := detectionSettingsCollection.Get(ctx, tx, settingsRecordID)
		detectionSettingsCollection.Put(tx, lossDetectionSettings{IsEnabled: true, EnabledAt: vitals.Now()})
		return err
	})
}
