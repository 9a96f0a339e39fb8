package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// MaxHoldsPerTransaction is the most holds that are saved in one transaction.
const MaxHoldsPerTransaction = 100

var holdCollection = store.Collection[Hold]{
	Name:  "holds",
	GetID: func(h Hold) string { return h.ID },
	GetIndexKeys: func(h Hold) []string {
		end := store.FormatTimeKeyPart(h.GetEnclosingSpan().To)
		keys := []string{store.BuildIndexKey("device", string(h.Reason), h.DeviceID, end), store.BuildIndexKey("end", string(h.Reason), end)}
		if h.LikelyPatientID != "" {
			keys = append(keys, store.BuildIndexKey("likely", h.LikelyPatientID))
		}
		return keys
	},
}

// A Service marks the readings that holds cover, lists the resulting conflicts, and records users'
// confirmations.
type Service struct {
	db             store.RecordStore
	readingHistory *history.History
	wardService    *ward.Service
}

// NewService returns a Service that stores holds in db, and looks up the held readings in
// readingHistory.
func NewService(db store.RecordStore, readingHistory *history.History) *Service {
	return &Service{db: db, readingHistory: readingHistory, wardService: ward.NewService(db)}
}

// SavePatientMismatchHolds stores a hold for each of mismatches whose ReportedMRN is a known
// patient's. mismatches may contain duplicates and be in any order.
func SavePatientMismatchHolds(ctx context.Context, db store.RecordStore, mismatches []MRNMismatch) error {
	var holds []Hold
	patientsByMRN := map[string]string{}
	for _, m := range mismatches {
		if _, isCached := patientsByMRN[m.ReportedMRN]; !isCached {
			patient, err := ward.NewService(db).GetPatientByMRN(ctx, m.ReportedMRN)
			if err != nil && !apperr.NotFound.Is(err) {
				return fmt.Errorf("look up the patient of a mismatch: %w", err)
			}
			patientsByMRN[m.ReportedMRN] = patient.ID
		}
		if patient := patientsByMRN[m.ReportedMRN]; patient != "" {
			holds = append(holds, m.BuildHolds(patient)...)
		}
	}
	return SaveHolds(ctx, db, holds)
}

// SaveSlowClockHolds stores a hold for each owner_uncertain alert in alertRevisions whose patient
// no longer has the alert's device. All other alerts are ignored.
func SaveSlowClockHolds(ctx context.Context, db store.RecordStore, alertRevisions []alerts.Alert) error {
	var holds []Hold
	for _, a := range alertRevisions {
		if a.Condition != alerts.PatientUncertain {
			continue
		}
		nextLinks, err := ward.NewService(db).ListDeviceLinks(ctx, a.DeviceID, vitals.Span{From: a.ConditionEndTime, To: a.ConditionEndTime + 1})
		if err != nil {
			return fmt.Errorf("look up the next patient of device %q: %w", a.DeviceID, err)
		}
		h := Hold{
			ID: formatHoldID(ReasonSlowClock, a.DeviceID, a.PatientID, a.ConditionEndTime), DeviceID: a.DeviceID, Reason: ReasonSlowClock,
			// The device clock's lag varies between readings, so the period starts MaxOnTimeArrivalDelay
			// early. MinReceivedAt keeps this margin from holding the previous patient's own
			// readings.
			HeldPeriods:       []vitals.Period{{From: a.ConditionStartTime.Add(-alerts.MaxOnTimeArrivalDelay), To: a.ConditionEndTime}},
			PreviousPatientID: a.PatientID, MinReceivedAt: a.ConditionEndTime,
		}
		if len(nextLinks) > 0 {
			h.LikelyPatientID = nextLinks[0].PatientID
		}
		if h.LikelyPatientID != h.PreviousPatientID {
			holds = append(holds, h)
		}
	}
	return SaveHolds(ctx, db, holds)
}

// SaveHolds merges each of holds into the stored hold with the same id, and records the changed
// periods in the export log.
func SaveHolds(ctx context.Context, db store.RecordStore, holds []Hold) error {
	return saveHoldsInBatches(ctx, db, holds, true)
}

// SaveWithoutExportRevision is like SaveHolds, but writes nothing to the export log. Use it for
// holds whose LikelyPatientID is the linked patient: such holds cover no reading until a link
// changes, so no exported result needs revision.
func SaveWithoutExportRevision(ctx context.Context, db store.RecordStore, holds []Hold) error {
	return saveHoldsInBatches(ctx, db, holds, false)
}

// ExtendHoldsToReplayedReadings extends each patient mismatch hold that covers the arrival time of
// one of readings to cover that reading's effective time too. Before its replay, a rejected reading
// had only an arrival time.
func (s *Service) ExtendHoldsToReplayedReadings(ctx context.Context, readings []vitals.Reading) error {
	placedByArrival := map[vitals.Time]map[string][]vitals.Time{}
	for _, r := range readings {
		if placedByArrival[r.ReceivedAt] == nil {
			placedByArrival[r.ReceivedAt] = map[string][]vitals.Time{}
		}
		placedByArrival[r.ReceivedAt][r.Device] = append(placedByArrival[r.ReceivedAt][r.Device], r.AttributionTime())
	}
	var added []Hold
	for received, placedByDevice := range placedByArrival {
		arrival := vitals.Span{From: received, To: received + 1}
		for device, placed := range placedByDevice {
			holds, err := s.listDeviceHolds(ctx, device, arrival)
			if err != nil {
				return err
			}
			for _, h := range holds {
				if h.Reason == ReasonPatientMismatch && len(h.ListStillHeldSpans(nil, arrival)) > 0 {
					added = append(added, MRNMismatch{DeviceID: device, ReadingTimes: placed}.BuildHolds(h.LikelyPatientID)...)
				}
			}
		}
	}
	return SaveHolds(ctx, s.db, added)
}

func saveHoldsInBatches(ctx context.Context, db store.RecordStore, holds []Hold, recordsExportRevision bool) error {
	for batch := range slices.Chunk(holds, MaxHoldsPerTransaction) {
		if err := store.RunTransaction(ctx, db, func(tx *store.Tx) error { return saveHoldBatch(ctx, tx, batch, recordsExportRevision) }); err != nil {
			return fmt.Errorf("save holds: %w", err)
		}
	}
	return nil
}

func saveHoldBatch(ctx context.Context, tx *store.Tx, holds []Hold, recordsExportRevision bool) error {
	refs := make([]store.RecordRef, len(holds))
	for i, h := range holds {
		refs[i] = holdCollection.NewRecordRef(h.ID)
	}
	if err := tx.Prefetch(ctx, refs...); err != nil {
		return err
	}
	var parts []vitals.DevicePeriod
	for _, h := range holds {
		// The changed span includes a margin, because AddPeriods also fills a gap of up to
		// maxGapWithinHeldPeriod on either side of the new periods.
		changed := vitals.Span{From: h.GetEnclosingSpan().From.Add(-maxGapWithinHeldPeriod), To: h.GetEnclosingSpan().To.Add(maxGapWithinHeldPeriod)}
		stored, err := holdCollection.Get(ctx, tx, h.ID)
		if err == nil {
			h = stored.AddPeriods(h.HeldPeriods)
		} else if !errors.Is(err, store.ErrNotFound) {
			return err
		}
		if !slices.Equal(h.HeldPeriods, stored.HeldPeriods) {
			holdCollection.Put(tx, h)
			parts = append(parts, vitals.NewDevicePeriod(h.DeviceID, changed))
		}
	}
	if !recordsExportRevision {
		return nil
	}
	return exportlog.RecordRevision(ctx, tx, parts)
}

// listDeviceHolds returns the stored holds on the readings of deviceID that overlap span.
func (s *Service) listDeviceHolds(ctx context.Context, deviceID string, span vitals.Span) ([]Hold, error) {
	var holds []Hold
	for _, reason := range []Reason{ReasonPatientMismatch, ReasonSlowClock} {
		ends := vitals.Span{From: span.From + 1, To: vitals.Forever}
		if reason == ReasonPatientMismatch {
			ends.To = span.To.Add(time.Hour) // a patient mismatch hold spans at most an hour
		}
		page, err := holdCollection.Scan(ctx, s.db, store.NewTimeKeyRange(ends, "device", string(reason), deviceID))
		if err != nil {
			return nil, err
		}
		holds = append(holds, page.Items...)
	}
	return slices.DeleteFunc(holds, func(h Hold) bool { return !h.GetEnclosingSpan().Overlaps(span) }), nil
}

// DeleteBefore deletes the holds that ended before cutoff.
func DeleteBefore(ctx context.Context, db store.RecordStore, cutoff vitals.Time) error {
	for _, reason := range []Reason{ReasonPatientMismatch, ReasonSlowClock} {
		if _, err := holdCollection.DeleteRange(ctx, db, store.NewTimeKeyRange(vitals.Span{To: cutoff}, "end", string(reason))); err != nil {
			return err
		}
	}
	return nil
}

// A MismatchHoldTable is an in-memory cache of the holds with ReasonPatientMismatch that ended no
// more than ward.EndedLinkRetention ago.
type MismatchHoldTable struct{ *cache.Table[Hold] }

// NewMismatchHoldTable registers a table of recent patient mismatch holds with the cache c, which
// must not be running yet.
func NewMismatchHoldTable(c *cache.Cache) MismatchHoldTable {
	return MismatchHoldTable{cache.NewTable(c, holdCollection, cache.TableOptions[Hold]{
		GetKeyRange: func() store.IndexRange {
			return store.NewTimeKeyRange(vitals.Span{From: vitals.Now().Add(-ward.EndedLinkRetention), To: vitals.Forever}, "end", string(ReasonPatientMismatch))
		},
		GetGroupNames: func(h Hold) []string { return []string{"device/" + h.DeviceID, "likely/" + h.LikelyPatientID} },
	})}
}

// ListByDevice returns the cached holds on the readings of deviceID.
func (t MismatchHoldTable) ListByDevice(deviceID string) []Hold {
	return t.ListGroup("device/" + deviceID)
}

// ListByLikelyPatient returns the cached holds whose LikelyPatientID is patientID.
func (t MismatchHoldTable) ListByLikelyPatient(patientID string) []Hold {
	return t.ListGroup("likely/" + patientID)
}
