package hold

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxGapWithinConflict is the longest gap between two held periods that are listed as one Conflict.
const maxGapWithinConflict = time.Hour

// A Conflict is a period of one device link whose readings are not exported to the health record,
// because the readings may belong to a patient other than the linked one.
type Conflict struct {
	DeviceID        string      `json:"device"`
	Reason          Reason      `json:"reason" enum:"patient_mismatch,slow_clock"`
	HeldFrom        vitals.Time `json:"from"`
	HeldUntil       vitals.Time `json:"to" doc:"The first instant after the period."`
	LinkID          string      `json:"link" doc:"The link to correct, if the readings are another patient's."`
	LinkedPatientID string      `json:"patient" doc:"The patient to whom the readings are linked."`
	LikelyPatientID string      `json:"likely_patient,omitempty" doc:"The patient whom the messages named, or who had the device next."`
}

// FormatSortKey returns a key that sorts conflicts oldest first.
func (c Conflict) FormatSortKey() string {
	return store.BuildIndexKey(store.FormatTimeKeyPart(c.HeldFrom), c.LinkID, string(c.Reason), c.LikelyPatientID)
}

// ListConflicts returns, oldest first, the unresolved conflicts in which patientID
// is the linked patient or the likely one.
func (s *Service) ListConflicts(ctx context.Context, patientID string) ([]Conflict, error) {
	patient, err := s.wardService.GetPatient(ctx, patientID)
	if err != nil {
		return nil, err
	}
	holdsByLink, err := s.findHoldsByPatientLink(ctx, patient.ID, vitals.AllTime)
	if err != nil {
		return nil, err
	}
	if err := s.addLikelyPatientHolds(ctx, patient, holdsByLink); err != nil {
		return nil, err
	}
	conflicts, err := s.buildConflicts(ctx, holdsByLink)
	return mergeConflicts(conflicts), err
}

// ListConflictsOnPatientLinks returns the unresolved conflicts on the links of patientID that
// overlap span, oldest first. The result may include conflicts outside span, and adjacent conflicts
// are not merged.
func (s *Service) ListConflictsOnPatientLinks(ctx context.Context, patientID string, span vitals.Span) ([]Conflict, error) {
	holdsByLink, err := s.findHoldsByPatientLink(ctx, patientID, span)
	if err != nil {
		return nil, err
	}
	return s.buildConflicts(ctx, holdsByLink)
}

func (s *Service) buildConflicts(ctx context.Context, holdsByLink map[ward.Link][]Hold) ([]Conflict, error) {
	var conflicts []Conflict
	for link, holds := range holdsByLink {
		found, err := s.listLinkConflicts(ctx, link, holds)
		if err != nil {
			return nil, err
		}
		conflicts = append(conflicts, found...)
	}
	slices.SortFunc(conflicts, func(a, b Conflict) int { return strings.Compare(a.FormatSortKey(), b.FormatSortKey()) })
	return conflicts, nil
}

// findHoldsByPatientLink returns, for each link of patientID, the holds on the link's device that
// overlap both the link and span.
func (s *Service) findHoldsByPatientLink(ctx context.Context, patientID string, span vitals.Span) (map[ward.Link][]Hold, error) {
	links, err := s.wardService.ListPatientLinks(ctx, patientID, span)
	if err != nil {
		return nil, err
	}
	holdsByLink := map[ward.Link][]Hold{}
	for _, link := range links {
		holds, err := s.listDeviceHolds(ctx, link.DeviceID, link.Span().Intersect(span))
		if err != nil {
			return nil, err
		}
		if len(holds) > 0 {
			holdsByLink[link] = holds
		}
	}
	return holdsByLink, nil
}

// addLikelyPatientHolds adds to holdsByLink the holds whose LikelyPatientID is patient's, under the
// links of the other patients that those holds overlap.
func (s *Service) addLikelyPatientHolds(ctx context.Context, patient ward.Patient, holdsByLink map[ward.Link][]Hold) error {
	linksByDevice := map[string][]ward.Link{}
	for _, id := range patient.ListOwnAndMergedIDs() {
		page, err := holdCollection.Scan(ctx, s.db, store.NewKeyRange("likely", id))
		if err != nil {
			return err
		}
		for _, h := range page.Items {
			if _, isLoaded := linksByDevice[h.DeviceID]; !isLoaded {
				linksByDevice[h.DeviceID], err = s.wardService.ListDeviceLinks(ctx, h.DeviceID, vitals.AllTime)
				if err != nil {
					return err
				}
			}
			for _, link := range linksByDevice[h.DeviceID] {
				if link.PatientID != patient.ID && link.Span().Overlaps(h.GetEnclosingSpan()) {
					holdsByLink[link] = append(holdsByLink[link], h)
				}
			}
		}
	}
	return nil
}

func (s *Service) listLinkConflicts(ctx context.Context, link ward.Link, holds []Hold) ([]Conflict, error) {
	owner, err := s.wardService.GetPatient(ctx, link.PatientID)
	if err != nil {
		return nil, err
	}
	var conflicts []Conflict
	for _, h := range holds {
		for _, span := range h.ListStillHeldSpans(owner.ListOwnAndMergedIDs(), link.Span()) {
			if h.Reason == ReasonSlowClock {
				span.From, err = s.findFirstHeldReadingTime(ctx, h, span)
				if err != nil {
					return nil, err
				}
			}
			if !span.IsEmpty() {
				conflicts = append(conflicts, Conflict{
					DeviceID: h.DeviceID, Reason: h.Reason, HeldFrom: span.From, HeldUntil: span.To,
					LinkID: link.ID, LinkedPatientID: owner.ID, LikelyPatientID: h.LikelyPatientID,
				})
			}
		}
	}
	return conflicts, nil
}

// findFirstHeldReadingTime returns the effective time of the first reading in span that h holds, or
// span.To if there is none. A link correction that starts at the returned time does not reassign
// the earlier patient's own readings.
func (s *Service) findFirstHeldReadingTime(ctx context.Context, h Hold, span vitals.Span) (vitals.Time, error) {
	query := history.Query{DeviceSpans: []history.DeviceSpan{{Device: h.DeviceID, Span: span}}, MeasurementSpan: vitals.AllTime}
	for r, err := range s.readingHistory.IterateReadings(ctx, query) {
		if err != nil || r.ReceivedAt >= h.MinReceivedAt {
			return r.AttributionTime(), err
		}
	}
	return span.To, nil
}

// mergeConflicts joins the conflicts that have the same cause and are at most maxGapWithinConflict
// apart. sortedConflicts must be in order of HeldFrom.
func mergeConflicts(sortedConflicts []Conflict) []Conflict {
	var merged []Conflict
	lastIndexes := map[Conflict]int{}
	for _, c := range sortedConflicts {
		cause := Conflict{LinkID: c.LinkID, Reason: c.Reason}
		if c.Reason == ReasonPatientMismatch {
			cause.LikelyPatientID = c.LikelyPatientID
		}
		if i, ok := lastIndexes[cause]; ok && c.HeldFrom <= merged[i].HeldUntil.Add(maxGapWithinConflict) {
			merged[i].HeldUntil = max(merged[i].HeldUntil, c.HeldUntil)
			merged[i].LikelyPatientID = cmp.Or(merged[i].LikelyPatientID, c.LikelyPatientID)
			continue
		}
		lastIndexes[cause] = len(merged)
		merged = append(merged, c)
	}
	return merged
}

// ConfirmHeldReadings records that the held readings of deviceID within span do belong to
// patientID, the linked patient. Readings that are held later, outside the confirmed periods, need
// another confirmation.
func (s *Service) ConfirmHeldReadings(ctx context.Context, patientID, deviceID string, span vitals.Span) error {
	patient, err := s.wardService.GetPatient(ctx, patientID)
	if err != nil {
		return err
	}
	holdsByLink, err := s.findHoldsByPatientLink(ctx, patient.ID, span)
	if err != nil {
		return err
	}
	confirmedCount := 0
	for link, holds := range holdsByLink {
		for _, h := range holds {
			unresolved := h.ListStillHeldSpans(patient.ListOwnAndMergedIDs(), link.Span().Intersect(span))
			if h.DeviceID != deviceID || len(unresolved) == 0 {
				continue
			}
			if err := s.addConfirmations(ctx, h.ID, patient.ID, unresolved); err != nil {
				return err
			}
			confirmedCount++
		}
	}
	if confirmedCount == 0 {
		return apperr.Conflict.New("no_held_readings", "the patient has no held readings of device {device:q} in that period", deviceID)
	}
	return nil
}

func (s *Service) addConfirmations(ctx context.Context, holdID, patientID string, spans []vitals.Span) error {
	return store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		h, err := holdCollection.Get(ctx, tx, holdID)
		if err != nil {
			return err
		}
		var parts []vitals.DevicePeriod
		for _, span := range spans {
			h.Confirmations = append(h.Confirmations, OwnerConfirmation{Period: vitals.Period(span), PatientID: patientID})
			parts = append(parts, vitals.NewDevicePeriod(h.DeviceID, span))
		}
		holdCollection.Put(tx, h)
		return exportlog.RecordRevision(ctx, tx, parts)
	})
}
