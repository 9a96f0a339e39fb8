// Package rejects stores refused messages, so that they can be inspected and replayed. Each device
// has a quota, beyond which its oldest rejects are deleted and counted, so that one device cannot
// fill the disk.
package rejects

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// These constants are the quota of one device: the maximum number and total size of its stored
// rejects.
const (
	MaxRejectsPerDevice = 10_000
	MaxBytesPerDevice   = 16 << 20
)

// These constants approximately limit the number and total size of the rejects in one transaction,
// so that the transaction does not block other writes for long.
const (
	maxRejectsPerBatch = 500
	maxBatchBytes      = 2 << 20
)

var rejectCollection = store.Collection[vitals.Reject]{
	Name:  "rejects",
	GetID: func(r vitals.Reject) string { return r.ID },
	GetIndexKeys: func(r vitals.Reject) []string {
		received := store.FormatTimeKeyPart(r.ReceivedAt)
		return []string{store.BuildIndexKey("device", r.Device, received), store.BuildIndexKey("received", received)}
	},
}

// quotaUsageCollection holds each device's Usage. Every change to a device's rejects also writes
// the device's Usage, which keeps the counts consistent with the rejects under concurrent writers.
var quotaUsageCollection = store.Collection[Usage]{Name: "reject_tallies", GetID: func(t Usage) string { return t.DeviceID }}

// Usage holds the number and total size of one device's stored rejects, which count against the
// device's quota.
type Usage struct {
	DeviceID    string `json:"device"`
	RejectCount int    `json:"count" doc:"How many refused messages are kept."`
	ByteCount   int    `json:"bytes"`
	// DroppedCount can overcount: a reject that the queue redelivers after the quota dropped it is
	// counted again.
	DroppedCount int `json:"dropped" doc:"How many were dropped, oldest first, to stay within the quota."`
}

func computeRejectSize(r vitals.Reject) int { return len(r.Payload) + len(r.Topic) + len(r.Reason) }

func (t *Usage) add(r vitals.Reject) {
	t.RejectCount++
	t.ByteCount += computeRejectSize(r)
}
func (t *Usage) remove(r vitals.Reject) {
	t.RejectCount--
	t.ByteCount -= computeRejectSize(r)
}

// A Store keeps refused messages within per-device quotas. It is safe for concurrent use.
type Store struct {
	db                                     store.RecordStore
	maxRejectsPerDevice, maxBytesPerDevice int
}

// NewStore returns a Store in db, with the default quotas.
func NewStore(db store.RecordStore) *Store {
	return &Store{db: db, maxRejectsPerDevice: MaxRejectsPerDevice, maxBytesPerDevice: MaxBytesPerDevice}
}

// A Query selects one device's rejects.
type Query struct {
	DeviceID      string
	ArrivalSpan   vitals.Span // selects by arrival time; vitals.AllTime for all
	IsNewestFirst bool        // newest first
	PageCursor    string      // the previous page's Next
	PageSize      int         // 0 for all, which the quota bounds
}

// List returns a page of the rejects that q selects, in order of arrival.
func (b *Store) List(ctx context.Context, q Query) (store.Page[vitals.Reject], error) {
	after, err := base64.RawURLEncoding.DecodeString(q.PageCursor)
	if err != nil || len(after) > 0 && !store.NewKeyRange("device", q.DeviceID).Contains(string(after)) {
		return store.Page[vitals.Reject]{}, apperr.Invalid.New("invalid_cursor", "the cursor is not valid: pass the \"next\" of the page before, unchanged")
	}
	r := store.NewTimeKeyRange(q.ArrivalSpan, "device", q.DeviceID)
	r.Reverse = q.IsNewestFirst
	r.AfterCursor = string(after)
	r.Limit = q.PageSize
	page, err := rejectCollection.ScanPage(ctx, b.db, r)
	page.NextCursor = base64.RawURLEncoding.EncodeToString([]byte(page.NextCursor))
	return page, err
}

// Get returns the stored rejects whose ids are in ids, in no particular order. Unknown ids are
// ignored.
func (b *Store) Get(ctx context.Context, ids ...string) ([]vitals.Reject, error) {
	return rejectCollection.GetMany(ctx, b.db, ids...)
}

// GetUsage returns the quota usage of deviceID. All counts are zero if the device has never had a
// reject.
func (b *Store) GetUsage(ctx context.Context, deviceID string) (Usage, error) {
	usage, err := quotaUsageCollection.GetOrZero(ctx, b.db, deviceID)
	usage.DeviceID = deviceID
	return usage, err
}

// RemoveReplayed deletes the rejects whose ids are in ids, and counts them as replayed rather than
// dropped. Unknown ids are ignored.
func (b *Store) RemoveReplayed(ctx context.Context, ids ...string) error {
	for batch := range slices.Chunk(ids, maxRejectsPerBatch) {
		err := b.runQuotaTransaction(ctx, func(l *quotaTransaction) error {
			found, err := rejectCollection.GetMany(ctx, l.tx, slices.Compact(slices.Sorted(slices.Values(batch)))...)
			if err != nil {
				return err
			}
			before, err := GetTotalReplayedCount(ctx, l.tx)
			if err != nil {
				return err
			}
			replayTotalCollection.Put(l.tx, replayTotalRecord{before + len(found)})
			return l.deleteRejects(ctx, found)
		})
		if err != nil {
			return fmt.Errorf("remove rejects: %w", err)
		}
	}
	return nil
}

type replayTotalRecord struct {
	MessageCount int `json:"messages"`
}

const replayTotalRecordID = "site"

var replayTotalCollection = store.Collection[replayTotalRecord]{Name: "replays", GetID: func(replayTotalRecord) string { return replayTotalRecordID }}

// GetTotalReplayedCount returns the total number of rejects that RemoveReplayed has deleted. The
// readings of each counted reject were in the store queue before the reject was deleted.
func GetTotalReplayedCount(ctx context.Context, getter store.RecordGetter) (int, error) {
	count, err := replayTotalCollection.GetOrZero(ctx, getter, replayTotalRecordID)
	return count.MessageCount, err
}

// DeleteBefore deletes the rejects that arrived before cutoff. deletedCount is valid even if err is
// not nil.
func (b *Store) DeleteBefore(ctx context.Context, cutoff vitals.Time) (deletedCount int, err error) {
	old := store.NewTimeKeyRange(vitals.Span{To: cutoff}, "received")
	old.Limit = 50 // small, since each reject may be 1 MiB
	for pageCount := old.Limit; pageCount == old.Limit; deletedCount += pageCount {
		err := b.runQuotaTransaction(ctx, func(l *quotaTransaction) error {
			found, err := store.Scan(ctx, l.tx, rejectCollection, old)
			if err != nil {
				return err
			}
			pageCount = len(found)
			return l.deleteRejects(ctx, found)
		})
		if err != nil {
			return deletedCount, fmt.Errorf("delete old rejects: %w", err)
		}
	}
	return deletedCount, nil
}

// A quotaTransaction is a store transaction together with the Usage records that are written when
// it commits.
type quotaTransaction struct {
	tx            *store.Tx
	usageByDevice map[string]*Usage
}

func (b *Store) runQuotaTransaction(ctx context.Context, change func(*quotaTransaction) error) error {
	return store.RunTransaction(ctx, b.db, func(tx *store.Tx) error {
		l := &quotaTransaction{tx: tx, usageByDevice: map[string]*Usage{}}
		if err := change(l); err != nil {
			return err
		}
		for _, t := range l.usageByDevice {
			quotaUsageCollection.Put(tx, *t)
		}
		return nil
	})
}

// loadUsage reads the Usage of each of deviceIDs into l.usageByDevice, in one store request.
func (l *quotaTransaction) loadUsage(ctx context.Context, deviceIDs []string) error {
	for _, device := range deviceIDs {
		l.usageByDevice[device] = &Usage{DeviceID: device}
	}
	stored, err := quotaUsageCollection.GetMany(ctx, l.tx, deviceIDs...)
	for _, t := range stored {
		*l.usageByDevice[t.DeviceID] = t
	}
	return err
}

func (l *quotaTransaction) deleteReject(r vitals.Reject) {
	rejectCollection.Delete(l.tx, r.ID)
	l.usageByDevice[r.Device].remove(r)
}

func (l *quotaTransaction) deleteRejects(ctx context.Context, rejects []vitals.Reject) error {
	if err := l.loadUsage(ctx, listDistinctDevices(rejects)); err != nil {
		return err
	}
	for _, r := range rejects {
		l.deleteReject(r)
	}
	return nil
}

// listDistinctDevices returns the sorted ids of the devices in rejects, without duplicates.
func listDistinctDevices(rejects []vitals.Reject) []string {
	devices := make([]string, len(rejects))
	for i, r := range rejects {
		devices[i] = r.Device
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}
