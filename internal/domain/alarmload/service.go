// Package alarmload reports how many alerts the wards have had, and how they were answered.
//
// The transaction that stores an alert also stores how its occurrence changed. This package moves
// those changes into summaries by ward and period, so that a report reads no alert.
package alarmload

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	maxReportDays = 1100
	// maxConcurrentWardReads is the number of wards that one report reads at a time.
	maxConcurrentWardReads = 4
	// reportBackfillDuration is how long a report works on the backfill of old alerts, which the
	// writers otherwise complete in the background.
	reportBackfillDuration = 250 * time.Millisecond

	// A transaction takes up to maxBatchesPerTransaction pending batches, and no further batch once
	// it has maxChangesPerTransaction changes.
	maxBatchesPerTransaction = 200
	maxChangesPerTransaction = 400
)

// A Service maintains the summaries and builds reports. Any number of processes may share a store.
type Service struct {
	db       store.RecordStore
	timeZone *time.Location
}

// NewService returns a Service on db, whose reports have the hours and days of timeZone.
func NewService(db store.RecordStore, timeZone *time.Location) *Service {
	return &Service{db: db, timeZone: timeZone}
}

// UpdateSummaries applies every pending change to the summaries in db. It also adds old alerts that
// have no occurrence, for about backfillDuration, and reports whether none of those remains. After
// each page of old alerts, it calls throttle with the time that the page took.
func UpdateSummaries(ctx context.Context, db store.RecordStore, backfillDuration time.Duration, throttle func(context.Context, time.Duration) error) (isComplete bool, err error) {
	for deadline := time.Now().Add(backfillDuration); ; {
		startedAt := time.Now()
		isComplete, err = alerts.NewService(db).BackfillOccurrences(ctx)
		if err != nil {
			return false, err
		}
		if err := applyPendingChanges(ctx, db); err != nil {
			return false, fmt.Errorf("update the alert summaries: %w", err)
		}
		if isComplete || !time.Now().Before(deadline) {
			return isComplete, nil
		}
		if err := throttle(ctx, time.Since(startedAt)); err != nil {
			return false, err
		}
	}
}

func applyPendingChanges(ctx context.Context, db store.RecordStore) error {
	for {
		page, err := alerts.PendingOccurrences.List(ctx, db, "", maxBatchesPerTransaction)
		if err != nil {
			return err
		}
		var ids []string
		changeCount := 0
		for i, batch := range page.Items {
			ids = append(ids, batch.ID)
			changeCount += len(batch.Changes)
			if changeCount < maxChangesPerTransaction && i < len(page.Items)-1 {
				continue
			}
			if err := store.RunTransaction(ctx, db, func(tx *store.Tx) error { return applyBatches(ctx, tx, ids) }); err != nil {
				return err
			}
			ids = nil
			changeCount = 0
		}
		if page.NextCursor == "" {
			return nil
		}
	}
}

// applyBatches applies and deletes the pending batches with batchIDs. The deletion conflicts with
// any other transaction that applies one of them, so each is applied once.
func applyBatches(ctx context.Context, tx *store.Tx, batchIDs []string) error {
	batches, err := alerts.PendingOccurrences.GetMany(ctx, tx, batchIDs...)
	if err != nil {
		return err
	}
	var changes []alerts.OccurrenceChange
	for _, batch := range batches {
		changes = append(changes, batch.Changes...)
		alerts.PendingOccurrences.Delete(tx, batch.ID)
	}
	for _, l := range levels {
		if err := l.applyChanges(ctx, tx, changes); err != nil {
			return err
		}
	}
	return nil
}

// A wardLoad is one ward's alerts and occupancy in a report's period.
type wardLoad struct {
	*summary
	wardID       string
	bedDaysByBed map[string]float64
}

// BuildReport returns the report of the alerts that first sounded on wardIDs within span. The ward
// id "" selects the alerts of devices that have no ward. span must not extend into the future, in
// which open stays would count as bed-days.
func (s *Service) BuildReport(ctx context.Context, wardIDs []string, span vitals.Span) (Report, error) {
	if span.To.Sub(span.From) > maxReportDays*24*time.Hour {
		return Report{}, apperr.Invalid.New("report_period_too_long", "a report can cover up to {max} days; give a later from", maxReportDays)
	}
	span = span.Intersect(vitals.AllTime)
	isComplete, err := UpdateSummaries(ctx, s.db, reportBackfillDuration, func(context.Context, time.Duration) error { return nil })
	if err != nil {
		return Report{}, err
	}
	loads := make([]wardLoad, len(wardIDs))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentWardReads)
	for i, wardID := range wardIDs {
		group.Go(func() (err error) {
			loads[i], err = s.loadWard(groupCtx, wardID, span)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Report{}, err
	}
	report := newReport(loads, span, s.timeZone)
	report.IsIncomplete = !isComplete
	return report, nil
}

func (s *Service) loadWard(ctx context.Context, wardID string, span vitals.Span) (load wardLoad, err error) {
	load = wardLoad{wardID: wardID, bedDaysByBed: map[string]float64{}}
	load.summary, err = loadWardSummary(ctx, s.db, wardID, span)
	if err != nil {
		return load, err
	}
	err = ward.NewService(s.db).ForEachOccupant(ctx, wardID, span, func(p ward.Patient) {
		for _, period := range p.ListPeriodsOnWard(wardID, span) {
			load.bedDaysByBed[period.Bed] += period.To.Sub(period.From).Hours() / 24
		}
	})
	return load, err
}
