// Package exportlog records which already exported ranges of the history must be read again,
// because a reading arrived late or a link changed.
//
// The exporter extends the stored exported span before it reads up to its end, and a writer checks
// that span after it has stored readings. Every reading is therefore either read or recorded in a
// revision, regardless of clock skew. Nothing is recorded until the span exists.
package exportlog

import (
	"context"
	"crypto/rand"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Revision lists device periods whose readings the exporter must read again. The exporter deletes
// the Revision once it has processed them.
type Revision struct {
	ID               string                `json:"id"`    // sorts by time
	RangesToReexport []vitals.DevicePeriod `json:"parts"` // in attribution time; an empty Device means every device
}

// PendingRevisions is the store collection of the revisions that the exporter has not processed.
var PendingRevisions = store.Collection[Revision]{Name: "revisions", GetID: func(r Revision) string { return r.ID }}

const exportedSpanRecordID = "export"

// exportedSpanCollection holds the period of history that the exporter has begun to read.
var exportedSpanCollection = store.Collection[vitals.Period]{Name: "horizons", GetID: func(vitals.Period) string { return exportedSpanRecordID }}

// ExportedSpanRef returns a reference to the record that GetExportedSpan reads, for prefetching.
func ExportedSpanRef() store.RecordRef {
	return exportedSpanCollection.NewRecordRef(exportedSpanRecordID)
}

// GetExportedSpan returns the period that the exporter has begun to read. It is the
// zero Span if there has never been an exporter.
func GetExportedSpan(ctx context.Context, from store.RecordGetter) (vitals.Span, error) {
	horizon, err := exportedSpanCollection.GetOrZero(ctx, from, exportedSpanRecordID)
	return vitals.Span(horizon), err
}

// InitExportedSpan stores an empty exported span at the current time, unless one exists.
func InitExportedSpan(ctx context.Context, tx *store.Tx) error {
	exported, err := GetExportedSpan(ctx, tx)
	if now := vitals.Now(); err == nil && exported.To == 0 {
		exportedSpanCollection.Put(tx, vitals.Period{From: now, To: now})
	}
	return err
}

// ExtendExportedSpan moves the end of the exported span to newEndTime, and records a Revision for
// the added period. currentSpan must have been read in tx.
func ExtendExportedSpan(tx *store.Tx, currentSpan vitals.Span, newEndTime vitals.Time) {
	exportedSpanCollection.Put(tx, vitals.Period{From: currentSpan.From, To: newEndTime})
	putRevision(tx, []vitals.DevicePeriod{{From: currentSpan.To, To: newEndTime}})
}

// RecordRevision records in tx that the readings in ranges, or their patient attribution, have
// changed, so that the exporter reads them again. It does nothing if there has never been an
// exporter.
func RecordRevision(ctx context.Context, tx *store.Tx, ranges []vitals.DevicePeriod) error {
	if len(ranges) == 0 {
		return nil
	}
	// Record a range even if it is beyond the exported span, because the exporter may extend that
	// span before tx commits.
	exported, err := GetExportedSpan(ctx, tx)
	if exported.To != 0 {
		putRevision(tx, ranges)
	}
	return err
}

func putRevision(tx *store.Tx, ranges []vitals.DevicePeriod) {
	PendingRevisions.Put(tx, Revision{ID: store.FormatTimeKeyPart(vitals.Now()) + rand.Text()[:10], RangesToReexport: ranges})
}
