package rejects

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// Add stores rejects, and does not modify the slice. Adding a stored reject again has no effect.
// The error wraps store.ErrUnstorable if a retry cannot succeed.
func (b *Store) Add(ctx context.Context, rejects []vitals.Reject) error {
	for _, r := range rejects {
		if r.ID == "" || r.Device == "" {
			return fmt.Errorf("a reject lacks its id or its device: %w", store.ErrUnstorable)
		}
	}
	kept, skippedCountsByDevice := b.selectWithinQuota(rejects)
	for len(kept) > 0 {
		n := 0
		for byteCount := 0; n < min(len(kept), maxRejectsPerBatch) && byteCount < maxBatchBytes; n++ {
			byteCount += computeRejectSize(kept[n])
		}
		if err := b.addBatch(ctx, kept[:n], skippedCountsByDevice); err != nil {
			return fmt.Errorf("store rejects: %w", err)
		}
		kept = kept[n:]
	}
	return nil
}

// selectWithinQuota returns the newest distinct rejects that fit each device's quota, ordered by
// device and then by arrival, and counts the rest in skippedCountsByDevice. The selection bounds
// the store writes for an input of any size.
func (b *Store) selectWithinQuota(rejects []vitals.Reject) (kept []vitals.Reject, skippedCountsByDevice map[string]int) {
	sorted := slices.SortedFunc(slices.Values(rejects), func(a, b vitals.Reject) int {
		return cmp.Or(strings.Compare(a.Device, b.Device), cmp.Compare(a.ReceivedAt, b.ReceivedAt), strings.Compare(a.ID, b.ID))
	})
	sorted = slices.CompactFunc(sorted, func(a, b vitals.Reject) bool { return a.ID == b.ID })

	skippedCountsByDevice = map[string]int{}
	var t Usage
	for _, r := range slices.Backward(sorted) {
		if t.DeviceID != r.Device {
			t = Usage{DeviceID: r.Device}
		}
		if t.add(r); t.RejectCount > 1 && b.isOverQuota(&t) {
			skippedCountsByDevice[r.Device]++
		} else {
			kept = append(kept, r)
		}
	}
	slices.Reverse(kept)
	return kept, skippedCountsByDevice
}

func (b *Store) isOverQuota(usage *Usage) bool {
	return usage.RejectCount > b.maxRejectsPerDevice || usage.ByteCount > b.maxBytesPerDevice
}

// addBatch stores rejects, and trims each affected device to its quota. Each affected device's
// entry in skippedCountsByDevice is added to Usage.DroppedCount, and then deleted from the map.
func (b *Store) addBatch(ctx context.Context, rejects []vitals.Reject, skippedCountsByDevice map[string]int) error {
	var overQuotaDevices []string
	err := b.runQuotaTransaction(ctx, func(l *quotaTransaction) error {
		if err := l.loadUsage(ctx, listDistinctDevices(rejects)); err != nil {
			return err
		}
		newRejects, err := rejectCollection.FilterItemsNotYetStored(ctx, l.tx, rejects)
		if err != nil {
			return err
		}
		for _, r := range newRejects {
			rejectCollection.Put(l.tx, r)
			l.usageByDevice[r.Device].add(r)
		}
		overQuotaDevices = nil
		for device, t := range l.usageByDevice {
			t.DroppedCount += skippedCountsByDevice[device]
			if b.isOverQuota(t) {
				overQuotaDevices = append(overQuotaDevices, device)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, r := range rejects {
		delete(skippedCountsByDevice, r.Device)
	}
	return b.runQuotaTransaction(ctx, func(l *quotaTransaction) error { return b.trimToQuota(ctx, l, overQuotaDevices) })
}

// trimToQuota deletes the oldest rejects of each of deviceIDs until that device is within its
// quota.
func (b *Store) trimToQuota(ctx context.Context, tx *quotaTransaction, deviceIDs []string) error {
	if err := tx.loadUsage(ctx, deviceIDs); err != nil {
		return err
	}
	for device, t := range tx.usageByDevice {
		oldest := store.NewKeyRange("device", device)
		for b.isOverQuota(t) {
			// When the byte quota is exceeded, the number of rejects to delete is unknown, so the
			// scan limit doubles on each pass.
			oldest.Limit = max(t.RejectCount-b.maxRejectsPerDevice, 2*oldest.Limit, 1)
			found, err := store.Scan(ctx, tx.tx, rejectCollection, oldest)
			if err != nil {
				return err
			}
			if len(found) == 0 {
				break // deleted concurrently, so this transaction will be retried
			}
			for ; len(found) > 0 && b.isOverQuota(t); found = found[1:] {
				tx.deleteReject(found[0])
				t.DroppedCount++
			}
		}
	}
	return nil
}
