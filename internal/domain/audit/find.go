package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// actorFilterBatchSize is how many of a patient's entries Find reads at a time when it must also
// filter them by actor.
const actorFilterBatchSize = 500

// A Query selects audit log entries by patient, actor and time, one page at a time. An empty
// PatientID or Actor matches every entry.
type Query struct {
	PatientID       string
	PatientAliasIDs []string // the patient's other ids
	Actor           string   // as in Event.Actor
	Span            vitals.Span
	PageCursor      string
	Limit           int // 0 for no limit
}

// Find returns one page of the entries that match q, newest first. A page has fewer than q.Limit
// entries only if it is the last page, or has reached store.MaxPageBytes.
func (l *Log) Find(ctx context.Context, q Query) (store.Page[Entry], error) {
	if q.PatientID == "" || q.Actor == "" {
		return l.scanIndexes(ctx, q)
	}
	// No index covers both patient and actor, so the patient's entries are read and filtered by
	// actor.
	var page store.Page[Entry]
	byteCount := 0
	batchQuery := q
	batchQuery.Limit = actorFilterBatchSize
	for {
		batch, err := l.scanIndexes(ctx, batchQuery)
		if err != nil {
			return store.Page[Entry]{}, err
		}
		for _, e := range batch.Items {
			if e.Actor != q.Actor {
				continue
			}
			encoded, _ := json.Marshal(e) // cannot fail, since e was decoded from JSON
			byteCount += len(encoded)
			if q.Limit > 0 && len(page.Items) > 0 && (len(page.Items) == q.Limit || byteCount > store.MaxPageBytes) {
				page.NextCursor = page.Items[len(page.Items)-1].formatPageCursor()
				return page, nil
			}
			page.Items = append(page.Items, e)
		}
		if batch.NextCursor == "" {
			return page, nil
		}
		batchQuery.PageCursor = batch.NextCursor
	}
}

// HasActor reports whether the audit log has an entry whose Actor equals actor.
func (l *Log) HasActor(ctx context.Context, actor string) (bool, error) {
	page, err := l.scanIndexes(ctx, Query{Actor: actor, Span: vitals.AllTime, Limit: 1})
	return len(page.Items) > 0, err
}

// formatPageCursor returns e's position for paging: its time and sequence number, which end its key
// in every time-ordered index.
func (e Entry) formatPageCursor() string {
	return store.BuildIndexKey(store.FormatTimeKeyPart(e.Time), formatSeqKey(e.Seq))
}

// scanIndexes returns one page of entries, merged from the indexes in q.listIndexPrefixes.
func (l *Log) scanIndexes(ctx context.Context, q Query) (page store.Page[Entry], err error) {
	hasMore := false
	completeTo := "" // the oldest cursor down to which every index has been read
	for _, index := range q.listIndexPrefixes() {
		r := store.NewTimeKeyRange(q.Span, index...)
		r.Reverse = true
		r.Limit = q.Limit
		if q.PageCursor != "" {
			r.AfterCursor = store.BuildIndexKey(index...) + q.PageCursor
		}
		found, err := entryCollection.ScanPage(ctx, l.db, r)
		if err != nil {
			return store.Page[Entry]{}, err
		}
		page.Items = append(page.Items, found.Items...)
		hasMore = hasMore || found.NextCursor != ""
		if found.NextCursor != "" {
			completeTo = max(completeTo, found.Items[len(found.Items)-1].formatPageCursor())
		}
	}
	page.Items = slices.DeleteFunc(page.Items, func(e Entry) bool { return e.formatPageCursor() < completeTo })
	slices.SortFunc(page.Items, func(a, b Entry) int { return cmp.Or(cmp.Compare(b.Time, a.Time), cmp.Compare(b.Seq, a.Seq)) })
	page.Items = slices.CompactFunc(page.Items, func(a, b Entry) bool { return a.ID == b.ID })
	if hasMore || q.Limit > 0 && len(page.Items) > q.Limit {
		page.Items = page.Items[:min(q.Limit, len(page.Items))]
		page.NextCursor = page.Items[len(page.Items)-1].formatPageCursor()
	}
	return page, nil
}

// listIndexPrefixes returns the key prefix of each index range that q must scan.
func (q Query) listIndexPrefixes() (all [][]string) {
	switch {
	case q.PatientID != "":
		for _, id := range append([]string{q.PatientID}, q.PatientAliasIDs...) {
			all = append(all, []string{"patient", id})
		}
		return all
	case q.Actor != "":
		return [][]string{{"actor", q.Actor}}
	}
	return [][]string{{"time"}}
}
