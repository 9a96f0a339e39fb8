package inbound

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// patientMatchSaveInterval is how long a match (a record that PID-3 named the device's linked
	// patient) is buffered before it is stored, unless it conflicts with a link sooner.
	patientMatchSaveInterval = 30 * time.Second
	// patientMatchCheckInterval is how often the buffered PID-3 matches are compared with the
	// device links.
	patientMatchCheckInterval = time.Second
)

// A patientMatchBuffer collects matches: the periods in which a message's PID-3 named the patient
// linked to the device. Matches are stored as holds, which take effect if those readings are later
// linked to someone else. Buffering limits the store to one write for each device in
// patientMatchSaveInterval.
type patientMatchBuffer struct {
	mu              sync.Mutex
	matchesByHoldID map[string]bufferedPatientMatch
}

type bufferedPatientMatch struct {
	hold.Hold
	saveDueAt time.Time
}

// add records that PID-3 named patientID for the readings of device at attributionTimes.
func (b *patientMatchBuffer) add(device, patientID string, attributionTimes ...vitals.Time) {
	b.merge(hold.MRNMismatch{DeviceID: device, ReadingTimes: attributionTimes}.BuildHolds(patientID))
}

func (b *patientMatchBuffer) merge(holds []hold.Hold) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.matchesByHoldID == nil {
		b.matchesByHoldID = map[string]bufferedPatientMatch{}
	}
	for _, h := range holds {
		match, exists := b.matchesByHoldID[h.ID]
		if !exists {
			match.saveDueAt = time.Now().Add(patientMatchSaveInterval)
		}
		match.Hold = h.AddPeriods(match.HeldPeriods)
		b.matchesByHoldID[h.ID] = match
	}
}

// remove deletes from b each match for which isSelected returns true, and returns those matches as
// holds.
func (b *patientMatchBuffer) remove(isSelected func(bufferedPatientMatch) bool) (holds []hold.Hold) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id, match := range b.matchesByHoldID {
		if isSelected(match) {
			holds = append(holds, match.Hold)
			delete(b.matchesByHoldID, id)
		}
	}
	return holds
}

// savePatientMatches stores the buffered matches that now conflict with a device link, and those
// whose saveDueAt has passed. If includeAll is true, it stores every match. A match that cannot be
// stored stays in the buffer.
func (l *Listener) savePatientMatches(ctx context.Context, includeAll bool) error {
	conflicting := l.patientMatches.remove(func(match bufferedPatientMatch) bool {
		return slices.ContainsFunc(l.Census.ListDeviceLinks(match.DeviceID), func(link ward.Link) bool {
			return link.PatientID != match.LikelyPatientID && link.Span().Overlaps(match.GetEnclosingSpan())
		})
	})
	saveErr := hold.SaveHolds(ctx, l.DB, conflicting)
	if saveErr != nil {
		l.patientMatches.merge(conflicting)
	}
	due := l.patientMatches.remove(func(match bufferedPatientMatch) bool { return includeAll || time.Now().After(match.saveDueAt) })
	for batch := range slices.Chunk(due, hold.MaxHoldsPerTransaction) {
		if err := hold.SaveWithoutExportRevision(ctx, l.DB, batch); err != nil {
			l.patientMatches.merge(batch)
			saveErr = cmp.Or(saveErr, err)
		}
	}
	return saveErr
}
