package devicealarms

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	maxReportsPerTransaction = 200
	// repeatStorageInterval is how often an unchanged, active alarm is stored again. The stored
	// repeats show which patients' links the alarm lasted into.
	repeatStorageInterval = time.Minute
)

var reportRecords = store.Collection[Report]{
	Name:  "device_reports",
	GetID: func(r Report) string { return computeDigest(r) },
	GetIndexKeys: func(r Report) []string {
		receivedAt := store.FormatTimeKeyPart(r.ReceivedAt)
		return []string{store.BuildIndexKey("device", r.DeviceID, receivedAt), store.BuildIndexKey("received", receivedAt)}
	},
}

// A streamPosition identifies the newest stored report of one stream, so that its repeats need not be
// stored. A device has one stream for its lists, one for its battery, and one for each alarm that it
// reports separately.
type streamPosition struct {
	StreamID      string      `json:"stream"`
	ContentDigest string      `json:"digest"`
	Time          vitals.Time `json:"time"`
	ReceivedAt    vitals.Time `json:"received"`
}

var positionRecords = store.Collection[streamPosition]{
	Name:  "device_report_positions",
	GetID: func(p streamPosition) string { return p.StreamID },
	GetIndexKeys: func(p streamPosition) []string {
		return []string{store.BuildIndexKey("received", store.FormatTimeKeyPart(p.ReceivedAt))}
	},
}

func computeDigest(value any) string {
	encoded, _ := json.Marshal(value) // cannot fail: numbers are finite, and every Time marshals
	return fmt.Sprintf("%.16x", sha256.Sum256(encoded))
}

func (r Report) getStreamPosition() streamPosition {
	alarms := slices.Clone(r.Alarms)
	for i := range alarms {
		alarms[i].EventID = "" // some senders give each repeat a new one
	}
	position := streamPosition{StreamID: r.DeviceID, ContentDigest: computeDigest(alarms), Time: r.Time, ReceivedAt: r.ReceivedAt}
	switch {
	case r.BatteryPercent != nil:
		position.StreamID += "/battery"
		position.ContentDigest = string(GetBatteryPriority(*r.BatteryPercent))
	case !r.IsCompleteList && len(r.Alarms) > 0:
		position.StreamID += "/" + computeDigest(r.Alarms[0].FormatKey())
	}
	return position
}

// isRepeatedBy reports whether r, whose position is next, adds nothing to the stored report at p.
func (p streamPosition) isRepeatedBy(next streamPosition, r Report) bool {
	if r.IsCompleteList && !r.IsRoutineRepeat {
		return false
	}
	return p.StreamID != "" && next.ContentDigest == p.ContentDigest && next.Time >= p.Time && (len(r.Alarms) == 0 || next.Time < p.Time.Add(repeatStorageInterval))
}

// Save stores reports, except for repeats of a device's alarms or of its battery's priority. It is
// idempotent, and reports may be in any order. The error wraps store.ErrUnstorable if a report has
// no valid device id.
func Save(ctx context.Context, db store.RecordStore, reports []Report) error {
	if slices.ContainsFunc(reports, func(r Report) bool { return !vitals.IsValidID(r.DeviceID) }) {
		return fmt.Errorf("a device report has no valid device id: %w", store.ErrUnstorable)
	}
	reports = slices.Clone(reports)
	slices.SortStableFunc(reports, func(a, b Report) int {
		return cmp.Or(cmp.Compare(a.DeviceID, b.DeviceID), cmp.Compare(a.Time, b.Time))
	})
	for batch := range slices.Chunk(reports, maxReportsPerTransaction) {
		if err := store.RunTransaction(ctx, db, func(tx *store.Tx) error { return saveBatch(ctx, tx, batch) }); err != nil {
			return fmt.Errorf("store device reports: %w", err)
		}
	}
	return nil
}

// saveBatch writes those of reports, which are sorted by time for each device, that repeat neither
// the report before them nor the newest stored report of their stream.
func saveBatch(ctx context.Context, tx *store.Tx, reports []Report) error {
	positions := make([]streamPosition, len(reports))
	newestByStream := map[string]streamPosition{}
	for i, r := range reports {
		positions[i] = r.getStreamPosition()
		newestByStream[positions[i].StreamID] = streamPosition{}
	}
	stored, err := positionRecords.GetMany(ctx, tx, slices.Collect(maps.Keys(newestByStream))...)
	if err != nil {
		return err
	}
	for _, position := range stored {
		newestByStream[position.StreamID] = position
	}
	var changes []Report
	previousByStream := map[string]streamPosition{}
	for i, position := range positions {
		previous := newestByStream[position.StreamID]
		isBacklog := position.Time < previous.Time
		if isBacklog {
			previous = previousByStream[position.StreamID]
		}
		if previous.isRepeatedBy(position, reports[i]) {
			continue
		}
		changes = append(changes, reports[i])
		previousByStream[position.StreamID] = position
		if !isBacklog {
			newestByStream[position.StreamID] = position
			positionRecords.Put(tx, position)
		}
	}
	changes, err = reportRecords.FilterItemsNotYetStored(ctx, tx, changes)
	for _, r := range changes {
		reportRecords.Put(tx, r)
	}
	return err
}

// ListReceivedSince returns the stored reports of deviceID that arrived at or after since, in order
// of arrival.
func ListReceivedSince(ctx context.Context, db store.RecordStore, deviceID string, since vitals.Time) ([]Report, error) {
	page, err := reportRecords.Scan(ctx, db, store.NewTimeKeyRange(vitals.Span{From: since, To: vitals.Forever}, "device", deviceID))
	slices.SortStableFunc(page.Items, func(a, b Report) int {
		return cmp.Or(cmp.Compare(a.ReceivedAt, b.ReceivedAt), cmp.Compare(a.Time, b.Time))
	})
	return page.Items, err
}

// DeleteBefore deletes the reports that arrived before cutoff.
func DeleteBefore(ctx context.Context, db store.RecordStore, cutoff vitals.Time) error {
	expired := store.NewTimeKeyRange(vitals.Span{To: cutoff}, "received")
	_, positionsErr := positionRecords.DeleteRange(ctx, db, expired)
	_, reportsErr := reportRecords.DeleteRange(ctx, db, expired)
	return errors.Join(positionsErr, reportsErr)
}
