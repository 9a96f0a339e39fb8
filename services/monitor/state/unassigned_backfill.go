package state

import (
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

const unassignedBackfillsEntryKind = "unassigned_backfills"

// unassignedBackfills holds the periods of lost input that are still to be evaluated for the
// devices with no link and no ward.OrphanedDevice record. The ranges name no device, because a
// device whose only readings were lost is not in the State.
type unassignedBackfills struct {
	ranges    []alerts.BackfillRange // oldest first; at most two
	isUnsaved bool
}

// addInputGap adds a range for gap. It extends the second range, if there is one, so that the
// first, which may be in progress, never changes.
func (b *unassignedBackfills) addInputGap(gap vitals.Span, now vitals.Time) {
	if len(b.ranges) > 1 {
		gap.From = min(gap.From, b.ranges[1].MinHubReceiptTime)
		gap.To = max(gap.To, b.ranges[1].To)
		b.ranges = b.ranges[:1]
	}
	b.ranges = append(b.ranges, alerts.BackfillRange{DevicePeriod: vitals.DevicePeriod{To: gap.To}, DiscoveredAt: now, MinHubReceiptTime: gap.From})
	b.isUnsaved = true
}

// getEarliestArrivalTime returns the earliest start of b's ranges, or vitals.Forever.
func (b *unassignedBackfills) getEarliestArrivalTime() vitals.Time {
	earliest := vitals.Forever
	for _, r := range b.ranges {
		earliest = min(earliest, r.MinHubReceiptTime)
	}
	return earliest
}

func (b *unassignedBackfills) addJournalEntry(messages *checkpointMessages, isFull bool) {
	if b.isUnsaved || isFull && len(b.ranges) > 0 {
		messages.addEntry(unassignedBackfillsEntryKind, b.ranges)
		b.isUnsaved = false
	}
}

// ListUnassignedBackfills returns the ranges that must be evaluated for each registered device for
// which IsDeviceUnassigned is true. Their Device is empty.
func (state *State) ListUnassignedBackfills() []alerts.BackfillRange {
	return slices.Clone(state.unassignedBackfills.ranges)
}

// CompleteUnassignedBackfill removes completed from the result of ListUnassignedBackfills.
func (state *State) CompleteUnassignedBackfill(completed alerts.BackfillRange) {
	b := &state.unassignedBackfills
	b.ranges = slices.DeleteFunc(b.ranges, func(r alerts.BackfillRange) bool { return r == completed })
	b.isUnsaved = true
}

// IsDeviceUnassigned reports whether device has no link at now and no ward.OrphanedDevice record.
func (state *State) IsDeviceUnassigned(device string, now vitals.Time) bool {
	_, isOrphaned := state.Census.OrphanedDevices.Get(device)
	return !isOrphaned && !state.wasDeviceLinkedAt(device, now)
}

// wasDeviceLinkedAt reports whether the census links device at t to a patient, who may have been
// discharged since.
func (state *State) wasDeviceLinkedAt(device string, t vitals.Time) bool {
	return slices.ContainsFunc(state.Census.ListDeviceLinks(device), func(l ward.Link) bool { return state.doesAdjustedLinkCover(l, t) })
}

// shouldEvaluateStoredUnlinkedMessage reports whether a stored message that arrived from d at
// receivedAt can raise an alert with no patient. For an unassigned device, it must have arrived
// outside every link, and after any dismissal.
func (state *State) shouldEvaluateStoredUnlinkedMessage(d *deviceState, receivedAt, now vitals.Time) bool {
	if !state.IsDeviceUnassigned(d.id, now) {
		return !state.wasDeviceLinkedAt(d.id, now)
	}
	return !state.wasDeviceLinkedAt(d.id, receivedAt) && (d.dismissal == nil || receivedAt > d.dismissal.DismissedAt)
}
