package outbound

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

const (
	// maxOutboxFillInterval is the longest wait between polls for export revisions, such as
	// corrections. It is also the time allowed for readings to reach the store before their
	// interval is reported.
	maxOutboxFillInterval  = 5 * time.Second
	exportRevisionPageSize = 500
)

// runOutboxFillLoop queues results in the outbox until ctx ends. New intervals, late readings and
// corrected links all arrive as revisions, and are processed in the same way.
func (s *Sender) runOutboxFillLoop(ctx context.Context) {
	pollInterval := min(maxOutboxFillInterval, s.ReportingInterval/2)
	for busy := true; busy && ctx.Err() == nil || retry.Sleep(ctx, pollInterval) == nil; {
		_ = retry.Do(ctx, s.Log, "prepare results", func() error { // fails only when ctx ends
			behind, err := s.extendExportedSpan(ctx, s.floorToReportingInterval(vitals.Now().Add(-pollInterval)))
			if err != nil {
				return err
			}
			more, err := s.processExportRevisions(ctx)
			busy = behind || more
			return err
		})
	}
}

// floorToReportingInterval returns the start of the reporting interval that contains t.
func (s *Sender) floorToReportingInterval(t vitals.Time) vitals.Time {
	return t - t%vitals.Time(s.ReportingInterval.Milliseconds())
}

// computeExportBatchEndTime returns the end time of the export batch that starts at t. A batch is
// about an hour of whole reporting intervals.
func (s *Sender) computeExportBatchEndTime(t vitals.Time) vitals.Time {
	return s.floorToReportingInterval(t.Add(max(time.Hour, s.ReportingInterval)))
}

// extendExportedSpan moves the end of the exported time span towards targetTime by at most one
// batch, and reports whether the end is still before targetTime.
func (s *Sender) extendExportedSpan(ctx context.Context, targetTime vitals.Time) (isBehindTarget bool, err error) {
	err = store.RunTransaction(ctx, s.DB, func(tx *store.Tx) error {
		horizon, err := exportlog.GetExportedSpan(ctx, tx)
		if next := min(targetTime, s.computeExportBatchEndTime(horizon.To)); next > horizon.To {
			exportlog.ExtendExportedSpan(tx, horizon, next)
			isBehindTarget = next < targetTime
		}
		return err
	})
	return isBehindTarget, err
}

// processExportRevisions queues the results and retractions for the oldest page of pending export
// revisions, and deletes that page. hasMore reports whether revisions remain.
func (s *Sender) processExportRevisions(ctx context.Context) (hasMore bool, err error) {
	page, err := exportlog.PendingRevisions.List(ctx, s.DB, "", exportRevisionPageSize)
	if len(page.Items) == 0 {
		return false, err
	}
	horizon, err := exportlog.GetExportedSpan(ctx, s.DB)
	if err != nil {
		return false, err
	}
	expired := vitals.Span{From: horizon.From, To: s.floorToReportingInterval(s.RetentionClock.Now().Add(-hl7log.MessageRetention))}
	horizon.From = max(horizon.From, expired.To)
	parts, err := s.listRevisedDevicePeriods(ctx, page.Items, horizon)
	if err != nil {
		return false, err
	}
	for _, p := range parts {
		for from := p.From; from < p.To; from = s.computeExportBatchEndTime(from) {
			if err := s.reconcileDeviceResults(ctx, p.Device, vitals.Span{From: from, To: min(p.To, s.computeExportBatchEndTime(from))}); err != nil {
				return false, err
			}
		}
	}
	ids := make([]string, len(page.Items))
	for i, r := range page.Items {
		ids[i] = r.ID
	}
	return page.NextCursor != "", store.RunTransaction(ctx, s.DB, func(tx *store.Tx) error {
		done, err := exportlog.PendingRevisions.GetMany(ctx, tx, ids...)
		for _, r := range done {
			if err := s.parkNoticeForExpiredPeriods(ctx, tx, r, expired); err != nil {
				return err
			}
			exportlog.PendingRevisions.Delete(tx, r.ID)
		}
		return err
	})
}

// listRevisedDevicePeriods returns the parts of exportedSpan that revisions cover, as
// non-overlapping periods of whole reporting intervals, each for one device.
func (s *Sender) listRevisedDevicePeriods(ctx context.Context, revisions []exportlog.Revision, exportedSpan vitals.Span) (periods []vitals.DevicePeriod, err error) {
	add := func(device string, span vitals.Span) {
		span = span.Intersect(exportedSpan)
		if !span.IsEmpty() {
			whole := vitals.Span{From: s.floorToReportingInterval(span.From), To: s.floorToReportingInterval(span.To - 1).Add(s.ReportingInterval)}
			periods = append(periods, vitals.NewDevicePeriod(device, whole.Intersect(exportedSpan)))
		}
	}
	for _, r := range revisions {
		for _, p := range r.RangesToReexport {
			if p.Device != "" {
				add(p.Device, p.Span())
				continue
			}
			links, err := s.wards.ListLinks(ctx, p.Span())
			if err != nil {
				return nil, err
			}
			for _, l := range links {
				add(l.DeviceID, p.Span())
			}
		}
	}
	slices.SortFunc(periods, func(a, b vitals.DevicePeriod) int {
		return cmp.Or(strings.Compare(a.Device, b.Device), cmp.Compare(a.From, b.From))
	})
	var joined []vitals.DevicePeriod
	for _, p := range periods {
		if n := len(joined) - 1; n >= 0 && joined[n].Device == p.Device && p.From <= joined[n].To {
			joined[n].To = max(joined[n].To, p.To)
		} else {
			joined = append(joined, p)
		}
	}
	return joined, nil
}

// parkNoticeForExpiredPeriods saves a parked message that asks for a manual correction if revision
// r overlaps expiredSpan. The results sent for expiredSpan are no longer on record, and so cannot
// be retracted.
func (s *Sender) parkNoticeForExpiredPeriods(ctx context.Context, tx *store.Tx, r exportlog.Revision, expiredSpan vitals.Span) error {
	notice := hl7log.Message{Summary: hl7log.Summary{
		ID: er7.NewControlID(), ReceivedOrQueuedAt: vitals.Now(), Direction: hl7log.DirectionOut, FeedName: s.getFeedName(), MessageType: "Notice", State: hl7log.StateParked,
	}}
	var periods []string
	for _, part := range r.RangesToReexport {
		span := part.Span().Intersect(expiredSpan)
		if span.IsEmpty() {
			continue
		}
		if part.Device == "" {
			periods = append(periods, fmt.Sprintf("every device from %v to %v", span.From, span.To))
			continue
		}
		periods = append(periods, fmt.Sprintf("device %q from %v to %v", part.Device, span.From, span.To))
		links, err := s.wards.ListDeviceLinks(ctx, part.Device, span)
		if err != nil {
			return err
		}
		for _, link := range links {
			if !slices.Contains(notice.PatientIDs, link.PatientID) {
				notice.PatientIDs = append(notice.PatientIDs, link.PatientID)
			}
		}
	}
	if len(periods) == 0 {
		return nil
	}
	const task = "readings over 30 days old have changed, or changed patient, and Wardwire cannot correct results of that age; " +
		"correct the health record by hand, then dismiss this notice"
	notice.DecodedText = truncate.ToBytes(labels.JoinNonEmpty("\r", periods...), hl7.MaxStoredTextBytes)
	notice.StateReason = truncate.ToBytes(task+": "+labels.JoinNonEmpty(", ", periods...), hl7.MaxStoredReasonBytes)
	notice.NonRetryableReasons = []string{task}
	return hl7log.SaveMessage(ctx, tx, notice)
}
