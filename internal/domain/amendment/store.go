package amendment

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// QueueEntryKind is the kind of the queue entries whose body is a JSON-encoded Amendment.
	QueueEntryKind = "amendment"

	// CacheRetention is how long an amendment stays in the table of NewCacheTable, counted from the
	// measurement time of the amended value.
	CacheRetention = 48 * time.Hour

	maxAmendmentsPerTransaction = 100
)

var amendmentRecords = store.Collection[Amendment]{
	Name:  "amendments",
	GetID: Amendment.formatID,
	GetIndexKeys: func(a Amendment) []string {
		return []string{store.BuildIndexKey("device", a.DeviceID, store.FormatTimeKeyPart(a.MeasuredAt)), store.BuildIndexKey("time", store.FormatTimeKeyPart(a.MeasuredAt))}
	},
}

// Save merges amendments into the stored ones, and records the changes in the export log.
// amendments may be repeated and in any order.
func Save(ctx context.Context, db store.RecordStore, amendments []Amendment) error {
	for batch := range slices.Chunk(amendments, maxAmendmentsPerTransaction) {
		if err := store.RunTransaction(ctx, db, func(tx *store.Tx) error { return saveBatch(ctx, tx, batch) }); err != nil {
			return fmt.Errorf("save amendments: %w", err)
		}
	}
	return nil
}

func saveBatch(ctx context.Context, tx *store.Tx, amendments []Amendment) error {
	var parts []vitals.DevicePeriod
	for _, a := range amendments {
		stored, err := amendmentRecords.GetOrZero(ctx, tx, a.formatID())
		if err != nil {
			return err
		}
		amendmentRecords.Put(tx, a.MergeChanges(stored.Changes))
		parts = append(parts, vitals.DevicePeriod{Device: a.DeviceID, From: a.MeasuredAt.Add(-vitals.MaxDeviceClockLead), To: a.MeasuredAt + 1})
	}
	return exportlog.RecordRevision(ctx, tx, parts)
}

// List returns the amendments to deviceID's values whose measurement times are in span, oldest
// first.
func List(ctx context.Context, db store.RecordStore, deviceID string, span vitals.Span) ([]Amendment, error) {
	page, err := amendmentRecords.Scan(ctx, db, store.NewTimeKeyRange(span, "device", deviceID))
	return page.Items, err
}

// DeleteBefore deletes the amendments to values that were measured before cutoff.
func DeleteBefore(ctx context.Context, db store.RecordStore, cutoff vitals.Time) error {
	_, err := amendmentRecords.DeleteRange(ctx, db, store.NewTimeKeyRange(vitals.Span{To: cutoff}, "time"))
	return err
}

// NewCacheTable registers with c, and returns, a table of the amendments to values measured within
// the last CacheRetention, grouped by device id.
func NewCacheTable(c *cache.Cache) *cache.Table[Amendment] {
	return cache.NewTable(c, amendmentRecords, cache.TableOptions[Amendment]{
		GetKeyRange: func() store.IndexRange {
			return store.NewTimeKeyRange(vitals.Span{From: vitals.Now().Add(-CacheRetention), To: vitals.Forever}, "time")
		},
		GetGroupNames: func(a Amendment) []string { return []string{a.DeviceID} },
	})
}
