package alerts

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// getPatientAttributionTime returns the time that determines whose alert a is: the alert belongs to
// the patient who was linked to its device at that time.
func (a Alert) getPatientAttributionTime() vitals.Time {
	return cmp.Or(a.MeasuredAt, a.ConditionStartTime)
}

// isAttributedByLinks reports whether the alert history assigns a to a patient by the current
// device links. It is false for an open alert, whose patient the monitor determines, and for an
// alert about patient attribution.
func (a Alert) isAttributedByLinks() bool {
	return a.EndedAt != 0 && !conditionRules[a.Condition].isAboutPatientAttribution
}

// NewestFirstSortKey returns a string that sorts alerts by ConditionStartTime, newest first.
func (a Alert) NewestFirstSortKey() string {
	return store.FormatTimeKeyPart(vitals.Forever-a.ConditionStartTime) + a.ID
}

// ListPatientAlerts returns the open and ended alerts of patient p, and of records merged into p,
// whose ConditionStartTime is within span, newest first. Ended alerts follow the current device
// links, as readings do: an alert that a link correction removed from p has EndReasonReassigned,
// and one that it added has IsMovedFromOtherPatient set. An alert that crosses the start or end of
// a link is clipped to the link.
func (s *Service) ListPatientAlerts(ctx context.Context, p ward.Patient, span vitals.Span) ([]Alert, error) {
	onward := vitals.Span{From: span.From, To: vitals.Forever}
	links, err := ward.NewService(s.db).ListPatientLinks(ctx, p.ID, vitals.AllTime)
	if err != nil {
		return nil, err
	}
	var all []Alert
	for _, id := range p.ListOwnAndMergedIDs() {
		own, err := alertRecords.Scan(ctx, s.db, store.NewTimeKeyRange(span, "patient", id))
		if err != nil {
			return nil, err
		}
		all = append(all, own.Items...)
	}
	seenCauses := map[string]bool{}
	for i, a := range all {
		if a.isAttributedByLinks() {
			part, isOwned := a.clipToPatientLinks(links)
			if !isOwned {
				part.EndReason = EndReasonReassigned
			}
			all[i] = part
		}
		all[i].PatientID = p.ID
		seenCauses[all[i].formatDeduplicationKey()] = true
	}
	for _, l := range links {
		if !l.Span().Overlaps(onward) {
			continue
		}
		page, err := alertRecords.Scan(ctx, s.db, store.NewTimeKeyRange(l.Span().Intersect(onward), "device", l.DeviceID))
		if err != nil {
			return nil, err
		}
		for _, a := range page.Items {
			if !slices.Contains(p.ListOwnAndMergedIDs(), a.PatientID) {
				a.StayID = ""
				a.IsMovedFromOtherPatient = true
				a.Notes = nil // they were written about the other patient
			}
			a.PatientID = p.ID
			if part, _ := a.clipToPatientLinks(links); a.isAttributedByLinks() && !seenCauses[part.formatDeduplicationKey()] {
				seenCauses[part.formatDeduplicationKey()] = true
				all = append(all, part)
			}
		}
	}
	all = slices.DeleteFunc(all, func(a Alert) bool { return !span.Contains(a.ConditionStartTime) })
	for i := range all {
		all[i].fillMissingCodes()
	}
	slices.SortFunc(all, func(a, b Alert) int { return strings.Compare(a.NewestFirstSortKey(), b.NewestFirstSortKey()) })
	return all, nil
}

// formatDeduplicationKey returns a key that is equal for an alert and for the copy that was raised
// on another patient after a link correction.
func (a Alert) formatDeduplicationKey() string {
	subject := a.Measure
	if a.Condition == DeviceAlarm {
		subject = string(a.Code)
	}
	return fmt.Sprintln(a.Condition, subject, a.DeviceID, a.getPatientAttributionTime())
}

// EndLostAlerts ends, with EndReasonStateLost, the stored open alerts that were raised before a
// monitor took over at takeoverTime and are not in recoveredIDs. Such alerts exist after a restore
// from a backup.
func (s *Service) EndLostAlerts(ctx context.Context, takeoverTime vitals.Time, recoveredIDs map[string]bool) error {
	open, err := alertRecords.Scan(ctx, s.db, store.NewKeyRange("open"))
	if err != nil {
		return err
	}
	var ids []string
	for _, a := range open.Items {
		if !recoveredIDs[a.ID] {
			ids = append(ids, a.ID)
		}
	}
	for batch := range slices.Chunk(ids, maxAlertsPerTransaction) {
		err := store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
			stored, err := storedAlertRecords.GetMany(ctx, tx, batch...)
			for _, a := range stored {
				if a.EndedAt == 0 && a.RaisedAt < takeoverTime {
					// Store the ended alert as revision 0, so that any revision of it that is still
					// in the queue overwrites this record.
					a.EndedAt = takeoverTime
					a.EndReason = EndReasonStateLost
					a.Revision = 0
					storedAlertRecords.Put(tx, a)
				}
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("end lost alerts: %w", err)
		}
	}
	return nil
}
